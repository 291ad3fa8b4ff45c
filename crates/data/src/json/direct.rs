//! Puts rows' JSON values straight into a batch, in the formats whose columns are read apart.
//!
//! That spares writing a line and parsing it, and lets `context` be read once for all rows. What is
//! unusual or wrong is left to the line, which also words the error.

use std::ops::Range;

use super::MAX_REQUEST_VALUES;
use super::line::write_cell;
use super::request::Cell;
use crate::features::Schema;
use crate::json_value::{for_each_item, text};
use crate::parser::{FormatParser, Parser};
use crate::text::LIST_SEPARATOR;
use crate::{Batch, Column, Input, InputKind, Task, number};

/// Enough to repay a loop for each column, and few enough that their cells stay cached.
const ROWS_AT_ONCE: usize = 32;

pub(super) struct Direct {
    labels: Vec<usize>,
    /// One for each of a request's columns.
    targets: Vec<Target>,
    /// Whether keys are the ids that a row gives, and not hashes of its values.
    has_ids: bool,
}

/// The inputs that a column's keys and floats go to.
struct Target {
    keys: Option<usize>,
    /// With the input's width, and the column's part of that.
    floats: Option<(usize, usize, Range<usize>)>,
}

/// What one value came to.
#[derive(Default)]
pub(super) struct Values {
    keys: Vec<u64>,
    floats: Vec<f32>,
}

/// By column, what `context` came to, unless it lacks that column or must be read in a line.
pub(super) struct Context(Vec<Option<Values>>);

impl Direct {
    pub fn new(schema: &Schema, task: &Task) -> Option<Self> {
        let inputs = schema.inputs(task);
        let places = |is_it: fn(InputKind) -> bool| {
            (inputs.iter().enumerate()).filter(move |(_, input)| is_it(input.kind))
        };
        let dense = |(at, input): (usize, &Input)| Some((at, input.kind.width()?));
        let targets = match schema {
            Schema::MultiSlot { .. } => {
                Vec::from_iter(places(|kind| !kind.is_label()).map(|place| {
                    let floats = dense(place).map(|(at, width)| (at, width, 0..width));
                    Target { keys: floats.is_none().then_some(place.0), floats }
                }))
            }
            Schema::Csv(schema) => {
                let all = places(|kind| matches!(kind, InputKind::Dense { .. })).find_map(dense);
                Vec::from_iter(places(|kind| kind == InputKind::Sparse).map(|(at, input)| Target {
                    keys: Some(at),
                    floats: all.map(|(at, width)| (at, width, schema.dense_range(&input.name))),
                }))
            }
            _ => return None,
        };
        let labels = places(InputKind::is_label).map(|(at, _)| at).collect();
        Some(Self { labels, targets, has_ids: matches!(schema, Schema::MultiSlot { .. }) })
    }

    pub fn read_context(&self, parser: &Parser, cells: &[Cell]) -> Context {
        let mut columns = Vec::from_iter(self.targets.iter().map(|_| None));
        for cell in cells {
            let (mut values, mut text) = (Values::default(), Vec::new());
            let read = self.read(parser, cell, (&mut values.keys, &mut values.floats), &mut text);
            columns[cell.column] = read.map(|()| values);
        }
        Context(columns)
    }

    /// A cross is made of one row at a time, and a large context must not fill the memory.
    pub fn rows_at_once(&self, parser: &Parser, context: &Context, batch: &Batch) -> usize {
        let values = context.0.iter().flatten().map(|it| it.keys.len() + it.floats.len());
        let fits = values.sum::<usize>() <= MAX_REQUEST_VALUES / ROWS_AT_ONCE;
        if fits && !parser.adds_to(batch) { ROWS_AT_ONCE } else { 1 }
    }

    /// Appends so many rows, a column at a time. `None` may leave a part of them in the batch.
    pub fn push(
        &self,
        parser: &Parser,
        (rows, cells): (usize, &[Option<&Cell>]),
        context: &Context,
        batch: &mut Batch,
    ) -> Option<()> {
        let (all, mut own, mut text) = (batch.rows + rows, Values::default(), Vec::new());
        self.labels.iter().for_each(|&label| batch.columns[label].floats_mut().resize(all, 0.0));
        for (column, (target, shared)) in self.targets.iter().zip(&context.0).enumerate() {
            let cells = cells.chunks_exact(self.targets.len()).map(|row| row[column]);
            if let Some(input) = target.keys.filter(|_| self.has_ids)
                && push_ids(cells.clone(), shared.as_ref(), &mut batch.columns[input])
            {
                continue;
            }
            for (row, cell) in (batch.rows..).zip(cells) {
                let keys = target.keys.map_or(&mut own.keys, |it| batch.columns[it].ids_mut().1);
                own.floats.clear();
                let floats = match cell {
                    Some(cell) => {
                        self.read(parser, cell, (keys, &mut own.floats), &mut text)?;
                        &own.floats
                    }
                    None => &shared.as_ref().inspect(|it| keys.extend(&it.keys))?.floats,
                };
                target.keys.into_iter().for_each(|input| batch.columns[input].end_row());
                if let Some((input, width, part)) = target.floats.clone() {
                    let dense = batch.columns[input].floats_mut();
                    dense.resize(all * width, 0.0);
                    dense[row * width..][part].copy_from_slice(floats);
                }
            }
        }
        parser.push_unlabelled(batch).ok()
    }

    #[inline]
    fn read(
        &self,
        parser: &Parser,
        &Cell { column, json, .. }: &Cell,
        (keys, floats): (&mut Vec<u64>, &mut Vec<f32>),
        text: &mut Vec<u8>,
    ) -> Option<()> {
        match (&parser.format, &self.targets[column].floats) {
            (FormatParser::Csv(parser), _) => {
                text.clear();
                write_cell(json, parser.is_number(column), text).ok()?;
                // Other control characters do not come through a line as they are.
                text.iter().all(|&byte| byte >= LIST_SEPARATOR).then_some(())?;
                parser.push_cell(column, text.trim_ascii(), floats, keys)
            }
            (_, None) => push_all(json, number::signed_id, keys).map(drop),
            (_, Some((_, width, _))) => {
                (push_all(json, number::float, floats)? == *width).then_some(())
            }
        }
    }
}

/// Does nothing, and says so, unless each row has one id.
fn push_ids<'a>(
    cells: impl ExactSizeIterator<Item = Option<&'a Cell<'a>>>,
    shared: Option<&Values>,
    column: &mut Column,
) -> bool {
    let shared = shared.filter(|it| it.keys.len() == 1).map(|it| it.keys[0]);
    let ((offsets, keys), mut has_all) = (column.ids_mut(), true);
    let before = keys.len();
    keys.extend(cells.map(|cell| {
        let id = cell.map_or(shared, |cell| cell.integer);
        has_all &= id.is_some();
        id.unwrap_or(0)
    }));
    keys.truncate(if has_all { keys.len() } else { before });
    offsets.extend(before as u32 + 1..keys.len() as u32 + 1);
    has_all
}

/// Of a slot. Gives how many values it had.
#[inline(always)]
fn push_all<T>(json: &str, read: impl Fn(&[u8]) -> Option<T>, out: &mut Vec<T>) -> Option<usize> {
    let before = out.len();
    let push = |item| {
        out.push(read(text(item)?.as_bytes().trim_ascii()).ok_or_else(String::new)?);
        Ok(())
    };
    for_each_item(json, push).ok().map(|()| out.len() - before)
}
