//! Turns Parquet's columns into inputs, with no line of text between.

use super::CsvParser;
use super::derived::{self, Derived};
use super::encoder::{Encoder, Spelling};
use super::feature::FeatureKind;
use super::layout::Layout;
use crate::DataError;
use crate::cell::{Decimal, unexpected};
use crate::encoded::{Encoded, EncodedColumn};
use crate::label::LabelRule;
use crate::parquet::{Rows, Values};
use crate::text::{LINE_BREAK, LIST_SEPARATOR, MAX_LINE_BYTES, restore_breaks};
use crate::window::TableEncoder;

const PLAIN: Spelling = Spelling { decimal: Decimal::Point, has_lists: false };

/// One label or feature of some rows.
struct Reading<'a> {
    name: &'a str,
    derived: Option<&'a Derived>,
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
    let mut reading = Reading { name, derived, column: EncodedColumn::default(), text: Vec::new() };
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
    rows.read(derived.map_or(&[cell], Derived::cells), |values| {
        for row in 0..values[0].rows() {
            if !reading.push_typed(role, &values[0], row) {
                let keys = reading.column.keys.len();
                reading
                    .push_spelled(role, values, row)
                    .ok_or_else(|| rows.too_long(reading.column.rows))?;
                if reading.column.keys.len() > keys + 1 {
                    rows.hold((reading.column.keys.len() - keys) * size_of::<u64>())?;
                }
            }
        }
        Ok(())
    })?;
    Ok(reading.column)
}

impl Reading<'_> {
    /// False if the value must be spelled to be read.
    #[inline]
    fn push_typed(&mut self, role: Role, values: &Values, row: usize) -> bool {
        let (Role::Feature(encoder), None) = (role, self.derived) else { return false };
        let EncodedColumn { floats, keys, .. } = &mut self.column;
        match &encoder.kind {
            FeatureKind::Category => {
                let mut digits = itoa::Buffer::new();
                let integer = values.integer(row).map(|integer| digits.format(integer).as_bytes());
                let Some(text) = integer.or_else(|| values.plain_text(row)) else { return false };
                return encoder
                    .push(text.trim_ascii(), PLAIN, floats, keys)
                    .map(|()| self.column.end_row())
                    .is_ok();
            }
            FeatureKind::Number(_) if values.is_list() => return false,
            FeatureKind::Number(_) if values.is_null(row) => encoder.push_gap(floats, keys),
            FeatureKind::Number(numeric) => {
                let Some(value) = values.number(row) else { return false };
                encoder.push_number(numeric, value, floats, keys);
            }
            FeatureKind::Vector { items } => {
                let numbers: Option<Vec<f64>> =
                    values.items(row).map(|at| values.number(at)).collect();
                let Some(numbers) = numbers.filter(|it| it.len() == items.len()) else {
                    return false;
                };
                encoder.push_vector(items, numbers.into_iter(), floats, keys);
            }
        }
        self.column.end_row();
        true
    }

    /// `None` if the cell is longer than a line may be.
    fn push_spelled(&mut self, role: Role, values: &[Values], row: usize) -> Option<()> {
        self.text.clear();
        if self.derived.is_some() {
            let mut fields = vec![Vec::new(); values.len()];
            values.iter().zip(&mut fields).for_each(|(values, text)| values.write(row, text));
            self.text = derived::vector(&Vec::from_iter(fields.iter().map(Vec::as_slice)));
        } else {
            values[0].write(row, &mut self.text);
        }
        if self.text.len() > MAX_LINE_BYTES {
            return None;
        }
        let has_controls = self.text.iter().fold(false, |found, &byte| found | (byte < b' '));
        // As in a csv, a cell's line endings are all alike.
        if has_controls && self.text.contains(&b'\n') {
            self.text.iter_mut().filter(|byte| **byte == b'\n').for_each(|byte| *byte = LINE_BREAK);
            let len = restore_breaks(&mut self.text);
            self.text.truncate(len);
        }
        let has_lists = has_controls && self.text.contains(&LIST_SEPARATOR);
        push_text(&mut self.column, self.name, role, &self.text, Spelling { has_lists, ..PLAIN });
        Some(())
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
