//! Rows of tables that have been turned into inputs column by column, and wait for their batches.
//!
//! A column is put in the order of the batches while it is still cached, so a batch is one run of each.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use crate::Column;

/// One label's or feature's part of some rows.
#[derive(Default)]
pub(crate) struct EncodedColumn {
    /// The same number for each row.
    pub floats: Vec<f32>,
    /// None for a label.
    pub keys: Vec<u64>,
    /// Where each row's keys end, or nothing while each has had one.
    ends: Vec<u32>,
    pub rows: usize,
    /// Each bad row, with what is wrong. It has floats and a key all the same.
    pub problems: Vec<(usize, String)>,
}

#[derive(Default)]
pub(crate) struct Encoded {
    /// The labels, and then the features.
    columns: Vec<EncodedColumn>,
    problems: BTreeMap<usize, String>,
}

impl EncodedColumn {
    /// For a feature, whose keys have been pushed.
    #[inline]
    pub fn end_row(&mut self) {
        self.rows += 1;
        if self.keys.len() > self.rows {
            self.ends.extend(self.ends.len() as u32 + 1..self.rows as u32);
            self.ends.push(self.keys.len() as u32);
        }
    }

    /// Likewise for so many rows, of one key each.
    pub fn end_rows(&mut self, rows: usize) {
        self.rows += rows;
        if self.keys.len() > self.rows {
            self.ends.extend((self.keys.len() - rows) as u32 + 1..=self.keys.len() as u32);
        }
    }

    /// The rows that `order` names, in the memory of `spare`.
    pub fn in_order(self, order: &[u32], spare: EncodedColumn) -> EncodedColumn {
        let EncodedColumn { mut floats, mut keys, mut ends, .. } = spare;
        let rows = || order.iter().map(|&row| row as usize);
        floats.clear();
        match self.width() {
            0 => {}
            1 => floats.extend(rows().map(|row| self.floats[row])),
            width => rows().for_each(|row| floats.extend(&self.floats[row * width..][..width])),
        }
        keys.clear();
        ends.clear();
        if !self.ends.is_empty() {
            ends.extend(rows().map(|row| {
                keys.extend(&self.keys[self.keys_of(row..row + 1)]);
                keys.len() as u32
            }));
        } else if !self.keys.is_empty() {
            keys.extend(rows().map(|row| self.keys[row]));
        }
        let mut problems = Vec::new();
        if !self.problems.is_empty() {
            let mut by_row = HashMap::<_, _>::from_iter(self.problems);
            problems
                .extend((0..).zip(rows()).flat_map(|(at, row)| Some((at, by_row.remove(&row)?))));
        }
        EncodedColumn { floats, keys, ends, rows: order.len(), problems }
    }

    fn width(&self) -> usize {
        self.floats.len() / self.rows.max(1)
    }

    /// In a column of lists.
    fn keys_of(&self, rows: Range<usize>) -> Range<usize> {
        let start = |row: usize| row.checked_sub(1).map_or(0, |before| self.ends[before] as usize);
        start(rows.start)..start(rows.end)
    }

    #[inline]
    fn push_keys(&self, rows: Range<usize>, column: &mut Column) {
        let (offsets, keys) = column.ids_mut();
        let before = keys.len() as u32;
        if self.ends.is_empty() {
            offsets.extend(before + 1..before + rows.len() as u32 + 1);
            return keys.extend(&self.keys[rows]);
        }
        let own = self.keys_of(rows.clone());
        offsets.extend(self.ends[rows].iter().map(|end| before + (end - own.start as u32)));
        keys.extend(&self.keys[own]);
    }
}

impl Encoded {
    pub fn new(mut columns: Vec<EncodedColumn>) -> Encoded {
        let mut problems = BTreeMap::new();
        // A row is blamed on its first bad column.
        columns.iter_mut().rev().for_each(|column| problems.extend(column.problems.drain(..)));
        Encoded { columns, problems }
    }

    /// For their memory.
    pub fn into_columns(self) -> Vec<EncodedColumn> {
        self.columns
    }

    /// The first bad one of these rows, and what is wrong with it.
    #[inline]
    pub fn problem(&self, rows: Range<usize>) -> Option<(usize, &String)> {
        self.problems.range(rows).next().map(|(&row, problem)| (row, problem))
    }

    /// Appends at least one row. `dense` is empty if no feature is a number.
    pub fn push_rows(
        &self,
        rows: Range<usize>,
        (labels, dense, sparse): (&mut [Column], &mut [Column], &mut [Column]),
    ) {
        let (own_labels, features) = self.columns.split_at(labels.len());
        for (own, column) in own_labels.iter().zip(labels) {
            column.floats_mut().extend(&own.floats[rows.clone()]);
        }
        features.iter().zip(sparse).for_each(|(own, column)| own.push_keys(rows.clone(), column));

        let Some(floats) = dense.first_mut().map(Column::floats_mut) else { return };
        let numbers = || features.iter().filter(|own| !own.floats.is_empty());
        let (mut start, width) = (floats.len(), numbers().map(EncodedColumn::width).sum::<usize>());
        floats.resize(start + rows.len() * width, 0.0);
        for own in numbers() {
            let (each, targets) = (own.width(), floats[start..].chunks_mut(width));
            let values = &own.floats[rows.start * each..rows.end * each];
            match each {
                1 => targets.zip(values).for_each(|(row, &value)| row[0] = value),
                _ => (targets.zip(values.chunks_exact(each)))
                    .for_each(|(row, values)| row[..each].copy_from_slice(values)),
            }
            start += each;
        }
    }
}
