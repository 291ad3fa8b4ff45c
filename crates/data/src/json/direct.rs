//! Puts a row's JSON values straight into a batch, in the formats whose columns are read apart.
//!
//! That spares writing a line and parsing it, and lets `context` be read once for all rows. What is
//! unusual or wrong is left to the line, which also words the error.

use std::ops::Range;

use super::line::write_cell;
use crate::features::Schema;
use crate::json_value::{for_each_item, text};
use crate::parser::{FormatParser, Parser};
use crate::text::LIST_SEPARATOR;
use crate::{Batch, Column, Input, InputKind, Task, number};

pub(super) struct Direct {
    labels: Vec<usize>,
    /// One for each of a request's columns.
    targets: Vec<Target>,
}

/// The inputs that a column's keys and floats go to.
struct Target {
    keys: Option<usize>,
    /// With the input's width, and the column's part of that.
    floats: Option<(usize, usize, Range<usize>)>,
}

/// What one value came to.
#[derive(Clone, Default)]
pub(super) struct Values {
    keys: Vec<u64>,
    floats: Vec<f32>,
}

/// Lasts for the rows of one batch.
#[derive(Default)]
pub(super) struct Memory {
    /// By column, once a row has taken it from `context`.
    shared: Vec<Option<Values>>,
    text: Vec<u8>,
}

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
        Some(Self { labels: places(InputKind::is_label).map(|(at, _)| at).collect(), targets })
    }

    /// Appends a row with these `cells` of its own. `None` may leave a part of it in the batch.
    #[inline]
    pub fn push(
        &self,
        parser: &Parser,
        cells: &[Option<&str>],
        memory: &mut Memory,
        batch: &mut Batch,
    ) -> Option<()> {
        self.labels.iter().for_each(|&label| batch.columns[label].floats_mut().push(0.0));
        for (column, (target, cell)) in self.targets.iter().zip(cells).enumerate() {
            let mut none = Values::default();
            let (keys, floats) = target.lists(&mut batch.columns, &mut none);
            match (*cell, &parser.format) {
                (None, _) => {
                    let shared = memory.shared.get(column)?.as_ref()?;
                    keys.extend(&shared.keys);
                    floats.extend(&shared.floats);
                }
                (Some(json), FormatParser::Csv(parser)) => {
                    memory.text.clear();
                    write_cell(json, parser.is_number(column), &mut memory.text).ok()?;
                    // Other control characters do not come through a line as they are.
                    memory.text.iter().all(|&byte| byte >= LIST_SEPARATOR).then_some(())?;
                    parser.push_cell(column, memory.text.trim_ascii(), floats, keys)?;
                }
                (Some(json), _) => match &target.floats {
                    None => push_all(json, number::signed_id, keys).map(drop)?,
                    Some((_, width, _)) => {
                        (push_all(json, number::float, floats)? == *width).then_some(())?
                    }
                },
            }
            target.keys.into_iter().for_each(|input| batch.columns[input].end_row());
        }
        parser.push_unlabelled(batch).ok()
    }

    /// Notes what the batch's last row has in the columns that it had no cell of its own for.
    pub fn remember(&self, cells: &[Option<&str>], memory: &mut Memory, batch: &mut Batch) {
        memory.shared.resize(cells.len(), None);
        let columns = self.targets.iter().zip(cells).zip(&mut memory.shared);
        for ((target, _), shared) in
            columns.filter(|((_, cell), it)| cell.is_none() && it.is_none())
        {
            let values = shared.insert(Values::default());
            values.keys.extend(target.keys.iter().flat_map(|&at| batch.columns[at].last_row().0));
            if let Some((input, width, part)) = target.floats.clone() {
                let all = batch.columns[input].floats_mut();
                values.floats.extend(&all[all.len() - width..][part]);
            }
        }
    }
}

impl Target {
    /// Its keys and its floats, with those of `none` for what it lacks.
    #[inline(always)]
    fn lists<'a>(
        &self,
        columns: &'a mut [Column],
        none: &'a mut Values,
    ) -> (&'a mut Vec<u64>, &'a mut Vec<f32>) {
        match (self.keys, &self.floats) {
            (Some(keys), Some((floats, ..))) => {
                // A table's dense input comes before its features.
                let (before, rest) = columns.split_at_mut(keys);
                (rest[0].ids_mut().1, before[*floats].floats_mut())
            }
            (Some(keys), None) => (columns[keys].ids_mut().1, &mut none.floats),
            (None, Some((floats, ..))) => (&mut none.keys, columns[*floats].floats_mut()),
            (None, None) => (&mut none.keys, &mut none.floats),
        }
    }
}

/// Of a slot. Gives how many values it had.
#[inline(always)]
fn push_all<T>(json: &str, read: impl Fn(&[u8]) -> Option<T>, out: &mut Vec<T>) -> Option<usize> {
    if json.as_bytes().first()?.is_ascii_digit() {
        out.push(read(json.as_bytes())?);
        return Some(1);
    }
    let before = out.len();
    let push = |item| {
        out.push(read(text(item)?.as_bytes().trim_ascii()).ok_or_else(String::new)?);
        Ok(())
    };
    for_each_item(json, push).ok().map(|()| out.len() - before)
}
