//! Turns Parquet's columns into inputs, with no line of text between.

use super::CsvParser;
use super::derived::{self, Derived};
use super::encoder::{Encoder, Spelling};
use super::feature::FeatureKind;
use super::integer_keys::IntegerKeys;
use super::layout::Layout;
use super::numeric::Numeric;
use crate::DataError;
use crate::cell::{Decimal, unexpected};
use crate::encoded::{Encoded, EncodedColumn};
use crate::label::LabelRule;
use crate::parquet::{Rows, Scalars, Values};
use crate::text::{LINE_BREAK, LIST_SEPARATOR, MAX_LINE_BYTES, restore_breaks};
use crate::window::TableEncoder;

const PLAIN: Spelling = Spelling { decimal: Decimal::Point, has_lists: false };

/// One label or feature of some rows.
struct Reading<'a> {
    rows: &'a Rows<'a>,
    name: &'a str,
    role: Role<'a>,
    derived: Option<&'a Derived>,
    integers: IntegerKeys,
    column: EncodedColumn,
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

    fn encode(&self, file: usize, rows: &Rows) -> Result<Encoded, DataError> {
        let (layout, labels) = (self.layout(file), self.label_rules.len());
        let columns = rows.each(labels + self.encoders.len(), |index| {
            match (index.checked_sub(labels), layout.label_cells.get(index)) {
                (Some(at), _) => encode(
                    rows,
                    layout,
                    layout.feature_cells[at],
                    Role::Feature(&self.encoders[at]),
                ),
                (None, Some(&cell)) => {
                    encode(rows, layout, cell, Role::Label(&self.label_rules[index]))
                }
                (None, None) => {
                    let mut unused = EncodedColumn::default();
                    unused.floats.resize(rows.len(), 0.0);
                    Ok(unused)
                }
            }
        })?;
        Ok(Encoded::new(columns, labels, rows.len()))
    }
}

fn encode(
    rows: &Rows,
    layout: &Layout,
    cell: usize,
    role: Role,
) -> Result<EncodedColumn, DataError> {
    let (name, derived) = (&layout.names[cell], layout.derived(cell));
    let (integers, column, text) = Default::default();
    let mut reading = Reading { rows, name, role, derived, integers, column, text };
    if let Role::Feature(encoder) = role {
        rows.hold(rows.len() * encoder.kind.width() * size_of::<f32>())?;
        reading.column.keys.reserve(rows.len());
        reading.column.floats.reserve(rows.len() * encoder.kind.width());
    }
    if let Some(Derived::Partition(value)) = derived {
        (0..rows.len())
            .for_each(|_| push_text(&mut reading.column, name, role, value.as_bytes(), PLAIN));
        return Ok(reading.column);
    }
    rows.read(derived.map_or(&[cell], Derived::cells), |values| reading.push_all(values))?;
    Ok(reading.column)
}

impl Reading<'_> {
    /// Each kind of column has a loop of its own, with no choice left in it.
    fn push_all(&mut self, values: &[Values]) -> Result<(), DataError> {
        let (Role::Feature(encoder), None) = (self.role, self.derived) else {
            return (0..values[0].rows()).try_for_each(|row| self.push_spelled(values, row));
        };
        let own = &values[0];
        match (&encoder.kind, own.scalars()) {
            (FeatureKind::Category, Some(scalars)) if !encoder.has_separator() => match scalars {
                Scalars::Int32(items) => self.push_integers(own, encoder, items),
                Scalars::Int64(items) => self.push_integers(own, encoder, items),
                Scalars::Text(items) => self.push_each(values, |reading, row| {
                    let key = match own.is_null(row) {
                        true => encoder.keys.missing(),
                        false => encoder.plain_key(items.value(row))?,
                    };
                    reading.column.keys.push(key);
                    Some(())
                })?,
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
                        let EncodedColumn { floats, keys, .. } = &mut reading.column;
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
                let EncodedColumn { floats, keys, .. } = &mut reading.column;
                encoder.push_vector(items, numbers.into_iter(), floats, keys);
                Some(())
            })?,
            _ => self.push_each(values, |_, _| None)?,
        }
        Ok(())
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
        let EncodedColumn { floats, keys, .. } = &mut self.column;
        let first = floats.len();
        floats.extend(items.iter().map(|&item| numeric.scaled(number(item))));
        own.nulls().for_each(|row| floats[first + row] = 0.0);
        keys.extend(items.iter().map(|&item| encoder.bucket_key(numeric, number(item))));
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
            return Err(self.rows.too_long(self.column.rows));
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
        push_text(&mut self.column, self.name, self.role, &self.text, spelling);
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
