//! Turns Parquet's columns into inputs, with no line of text between.

use super::CsvParser;
use super::derived::{self, Derived};
use super::encoder::{Encoder, Spelling};
use super::feature::FeatureKind;
use super::layout::Layout;
use super::numeric::Numeric;
use crate::DataError;
use crate::cell::{Decimal, unexpected};
use crate::encoded::{Encoded, EncodedColumn};
use crate::keys::IntegerKeys;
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
                Scalars::Int32(items) => self.push_keys(values, encoder, |integers, row| {
                    Some(integers.key(encoder.keys, items[row].into()))
                }),
                Scalars::Int64(items) => self.push_keys(values, encoder, |integers, row| {
                    Some(integers.key(encoder.keys, items[row]))
                }),
                Scalars::Text(items) => {
                    self.push_keys(values, encoder, |_, row| encoder.plain_key(items.value(row)))
                }
                Scalars::Float64(_) => self.push_keys(values, encoder, |_, _| None),
            },
            (FeatureKind::Number(numeric), scalars) if !own.is_list() => {
                let fit = (encoder, numeric);
                match scalars {
                    Some(Scalars::Int32(items)) => {
                        self.push_numbers(values, fit, |row| Some(items[row].into()))
                    }
                    Some(Scalars::Int64(items)) => {
                        self.push_numbers(values, fit, |row| Some(items[row] as f64))
                    }
                    Some(Scalars::Float64(items)) => self.push_numbers(values, fit, |row| {
                        Some(items[row]).filter(|number| number.abs() <= f32::MAX.into())
                    }),
                    _ => self.push_numbers(values, fit, |row| own.number(row)),
                }
            }
            (FeatureKind::Vector { items }, _) => self.push_each(values, |reading, row| {
                let numbers =
                    Option::<Vec<f64>>::from_iter(own.items(row).map(|at| own.number(at)));
                let numbers = numbers.filter(|numbers| numbers.len() == items.len())?;
                let EncodedColumn { floats, keys, .. } = &mut reading.column;
                encoder.push_vector(items, numbers.into_iter(), floats, keys);
                Some(())
            }),
            _ => self.push_each(values, |_, _| None),
        }
    }

    fn push_keys(
        &mut self,
        values: &[Values],
        encoder: &Encoder,
        key: impl Fn(&mut IntegerKeys, usize) -> Option<u64>,
    ) -> Result<(), DataError> {
        self.push_each(values, |reading, row| {
            let is_null = values[0].is_null(row);
            let key =
                if is_null { encoder.keys.missing() } else { key(&mut reading.integers, row)? };
            reading.column.keys.push(key);
            Some(())
        })
    }

    fn push_numbers(
        &mut self,
        values: &[Values],
        (encoder, numeric): (&Encoder, &Numeric),
        number: impl Fn(usize) -> Option<f64>,
    ) -> Result<(), DataError> {
        self.push_each(values, |reading, row| {
            let EncodedColumn { floats, keys, .. } = &mut reading.column;
            match values[0].is_null(row) {
                true => encoder.push_gap(floats, keys),
                false => encoder.push_number(numeric, number(row)?, floats, keys),
            }
            Some(())
        })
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
