//! Turns Parquet's columns into inputs, with no line of text between.

use arrow_array::BinaryViewArray;
use parking_lot::Mutex;

use super::CsvParser;
use super::derived::{self, Derived};
use super::encoder::{Encoder, Spelling};
use super::feature::FeatureKind;
use super::integer_keys::IntegerKeys;
use super::numeric::Numeric;
use crate::DataError;
use crate::cell::{Decimal, unexpected};
use crate::encoded::{Encoded, EncodedColumn};
use crate::label::LabelRule;
use crate::parquet::{Rows, Scalars, Values};
use crate::stored::gather;
use crate::text::{LINE_BREAK, LIST_SEPARATOR, MAX_LINE_BYTES, restore_breaks};
use crate::window::TableEncoder;

const PLAIN: Spelling = Spelling { decimal: Decimal::Point, has_lists: false };

/// One label or feature of some rows.
struct Reading<'a> {
    rows: &'a Rows,
    /// The place of the first of them in the column.
    first: usize,
    name: &'a str,
    role: Role<'a>,
    derived: Option<&'a Derived>,
    integers: &'a mut IntegerKeys,
    column: &'a mut EncodedColumn,
    text: Vec<u8>,
}

#[derive(Clone, Copy)]
enum Role<'a> {
    Label(&'a LabelRule),
    Feature(&'a Encoder),
}

impl TableEncoder for CsvParser {
    fn named_cells(&self, file: usize) -> Vec<usize> {
        let layout = self.layout(file);
        layout.own_cells(&layout.named_cells).into_iter().collect()
    }

    /// A column at a time, so that only a few dictionaries and pages are held at once.
    fn encode(
        &self,
        tables: &[(usize, Rows)],
        order: &[u32],
        spare: Encoded,
    ) -> Result<Encoded, DataError> {
        let spare = Mutex::new(spare.into_columns());
        let is_remote = tables.iter().any(|(_, rows)| rows.is_remote());
        let columns = gather(self.label_rules.len() + self.encoders.len(), is_remote, |index| {
            let spare = spare.lock().get_mut(index).map(std::mem::take).unwrap_or_default();
            Ok(self.encode_column(tables, index)?.in_order(order, spare))
        });
        columns.map(Encoded::new)
    }
}

impl CsvParser {
    /// `index` counts the labels, and then the features.
    fn encode_column(
        &self,
        tables: &[(usize, Rows)],
        index: usize,
    ) -> Result<EncodedColumn, DataError> {
        let (mut column, mut integers) = (EncodedColumn::default(), IntegerKeys::default());
        let feature = index.checked_sub(self.label_rules.len());
        if let Some(width) = feature.map(|at| self.encoders[at].kind.width()) {
            let all = || tables.iter().map(|(_, rows)| rows);
            all().try_for_each(|rows| rows.hold(rows.len() * width * size_of::<f32>()))?;
            let rows = all().map(Rows::len).sum();
            column.keys.reserve(rows);
            column.floats.reserve(rows * width);
        }
        for (file, rows) in tables {
            let layout = self.layout(*file);
            let (cell, role) = match (feature, layout.label_cells.get(index)) {
                (Some(at), _) => (layout.feature_cells[at], Role::Feature(&self.encoders[at])),
                (None, Some(&cell)) => (cell, Role::Label(&self.label_rules[index])),
                (None, None) => {
                    column.rows += rows.len();
                    column.floats.resize(column.rows, 0.0);
                    continue;
                }
            };
            let (name, derived) = (&layout.names[cell], layout.derived(cell));
            if let Some(Derived::Partition(value)) = derived {
                let value = value.as_bytes();
                (0..rows.len()).for_each(|_| push_text(&mut column, name, role, value, PLAIN));
                continue;
            }
            let (first, column, integers) = (column.rows, &mut column, &mut integers);
            let mut reading =
                Reading { rows, first, name, role, derived, integers, column, text: Vec::new() };
            rows.read(derived.map_or(&[cell], Derived::cells), |values| reading.push_all(values))?;
        }
        Ok(column)
    }
}

impl Reading<'_> {
    /// Each kind of column has a loop of its own, with no choice left in it.
    fn push_all(&mut self, values: &[Values]) -> Result<(), DataError> {
        let encoder = match self.role {
            _ if self.derived.is_some() => return self.push_each(values, |_, _| None),
            Role::Label(_) if values[0].is_list() => return self.push_each(values, |_, _| None),
            Role::Label(rule) => return self.push_labels(values, rule),
            Role::Feature(encoder) => encoder,
        };
        let own = &values[0];
        match (&encoder.kind, own.scalars()) {
            (FeatureKind::Category, Some(scalars)) if !encoder.has_separator() => match scalars {
                Scalars::Int32(items) => self.push_integers(own, encoder, items),
                Scalars::Int64(items) => self.push_integers(own, encoder, items),
                Scalars::Text(items) => self.push_texts(values, encoder, items)?,
                Scalars::Float64(_) => self.push_each(values, |_, _| None)?,
            },
            (FeatureKind::Number(numeric), scalars) if !own.is_list() => {
                let is_finite = |number: &f64| number.abs() <= f32::MAX.into();
                let fit = (encoder, numeric);
                match scalars.filter(|_| !numeric.is_open) {
                    Some(Scalars::Int32(items)) => self.push_numbers(own, fit, items, f64::from),
                    Some(Scalars::Int64(items)) => {
                        self.push_numbers(own, fit, items, |it| it as f64)
                    }
                    Some(Scalars::Float64(items)) if items.iter().all(is_finite) => {
                        self.push_numbers(own, fit, items, |it| it)
                    }
                    _ => self.push_each(values, |reading, row| {
                        let EncodedColumn { floats, keys, .. } = reading.column;
                        match own.is_null(row) {
                            true => encoder.push_gap(floats, keys),
                            false => encoder.push_number(numeric, own.number(row)?, floats, keys),
                        }
                        Some(())
                    })?,
                }
            }
            (FeatureKind::Vector { items }, _) => self.push_each(values, |reading, row| {
                let numbers =
                    Option::<Vec<f64>>::from_iter(own.items(row).map(|at| own.number(at)));
                let numbers = numbers.filter(|numbers| numbers.len() == items.len())?;
                let EncodedColumn { floats, keys, .. } = reading.column;
                encoder.push_vector(items, numbers.into_iter(), floats, keys);
                Some(())
            })?,
            _ => self.push_each(values, |_, _| None)?,
        }
        Ok(())
    }

    /// Most are 0 or 1, which need not be spelled each time.
    fn push_labels(&mut self, values: &[Values], rule: &LabelRule) -> Result<(), DataError> {
        let labels = [b"0", b"1"].map(|text| rule.read(text, Decimal::Point).ok());
        self.push_each(values, |reading, row| {
            let number = values[0].number(row)?;
            let is_one = number == 1.0;
            let is_plain = number.to_bits() == f64::from(is_one).to_bits();
            reading.column.floats.push(labels[usize::from(is_one)].filter(|_| is_plain)?);
            Some(())
        })
    }

    #[inline(never)]
    fn push_texts(
        &mut self,
        values: &[Values],
        encoder: &Encoder,
        items: &BinaryViewArray,
    ) -> Result<(), DataError> {
        let (own, mut is_plain) = (&values[0], true);
        let first = self.column.keys.len();
        self.column.keys.extend(items.bytes_iter().enumerate().map(|(row, cell)| {
            encoder.plain_key(cell).unwrap_or_else(|| {
                is_plain &= own.is_null(row);
                0
            })
        }));
        if is_plain {
            self.end_rows(own, encoder);
            return Ok(());
        }
        let keys = self.column.keys.split_off(first);
        self.push_each(values, |reading, row| {
            let key = Some(keys[row]).filter(|&key| key != 0 && !own.is_null(row))?;
            reading.column.keys.push(key);
            Some(())
        })
    }

    fn push_integers(&mut self, own: &Values, encoder: &Encoder, items: &[impl Copy + Into<i64>]) {
        self.integers.extend(encoder.keys, items, &mut self.column.keys);
        self.end_rows(own, encoder);
    }

    /// Each must be finite, and get one bucket.
    fn push_numbers<T: Copy>(
        &mut self,
        own: &Values,
        (encoder, numeric): (&Encoder, &Numeric),
        items: &[T],
        number: impl Fn(T) -> f64,
    ) {
        let EncodedColumn { floats, keys, .. } = self.column;
        let first = floats.len();
        floats.extend(items.iter().map(|&item| numeric.scaled(number(item))));
        own.nulls().for_each(|row| floats[first + row] = 0.0);
        let (eights, rest) = items.as_chunks::<8>();
        for items in eights {
            keys.extend(encoder.bucket_keys(numeric, items.map(&number)));
        }
        keys.extend(rest.iter().flat_map(|&item| encoder.bucket_keys(numeric, [number(item)])));
        self.end_rows(own, encoder);
    }

    /// For rows that have been given one key each, the nulls among them too.
    fn end_rows(&mut self, own: &Values, encoder: &Encoder) {
        let first = self.column.keys.len() - own.rows();
        own.nulls().for_each(|row| self.column.keys[first + row] = encoder.keys.missing());
        self.column.end_rows(own.rows());
    }

    /// `push` gives `None` for a value that must be spelled to be read.
    #[inline(never)]
    fn push_each(
        &mut self,
        values: &[Values],
        mut push: impl FnMut(&mut Self, usize) -> Option<()>,
    ) -> Result<(), DataError> {
        for row in 0..values[0].rows() {
            match push(self, row) {
                Some(()) => self.column.end_row(),
                None => self.push_spelled(values, row)?,
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn push_spelled(&mut self, values: &[Values], row: usize) -> Result<(), DataError> {
        self.text.clear();
        if self.derived.is_some() {
            let mut fields = vec![Vec::new(); values.len()];
            values.iter().zip(&mut fields).for_each(|(values, text)| values.write(row, text));
            self.text = derived::vector(&Vec::from_iter(fields.iter().map(Vec::as_slice)));
        } else {
            values[0].write(row, &mut self.text);
        }
        if self.text.len() > MAX_LINE_BYTES {
            return Err(self.rows.too_long(self.column.rows - self.first));
        }
        let has_controls = self.text.iter().fold(false, |found, &byte| found | (byte < b' '));
        // As in a csv, a cell's line endings are all alike.
        if has_controls && self.text.contains(&b'\n') {
            self.text.iter_mut().filter(|byte| **byte == b'\n').for_each(|byte| *byte = LINE_BREAK);
            let len = restore_breaks(&mut self.text);
            self.text.truncate(len);
        }
        let has_lists = has_controls && self.text.contains(&LIST_SEPARATOR);
        let (spelling, before) = (Spelling { has_lists, ..PLAIN }, self.column.keys.len());
        push_text(self.column, self.name, self.role, &self.text, spelling);
        match self.column.keys.len() - before {
            ..=1 => Ok(()),
            keys => self.rows.hold(keys * size_of::<u64>()),
        }
    }
}

#[inline]
fn push_text(column: &mut EncodedColumn, name: &str, role: Role, text: &[u8], spelling: Spelling) {
    let (text, EncodedColumn { floats, keys, .. }) = (text.trim_ascii(), &mut *column);
    let pushed = match role {
        Role::Label(rule) => {
            let label = rule.read(text, spelling.decimal);
            floats.push(label.unwrap_or_default());
            label.map(drop)
        }
        Role::Feature(encoder) => encoder
            .push(text, spelling, floats, keys)
            .inspect_err(|_| encoder.push_gap(floats, keys)),
    };
    if let Err(expected) = pushed {
        column.problems.push((column.rows, unexpected(name, expected, text)));
    }
    column.end_row();
}
