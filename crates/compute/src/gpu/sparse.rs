//! Lookups as products with a sparse matrix that the host makes from a batch's index.
//!
//! A row of the matrix names the rows that one result adds up. Gradients go back through its
//! transpose, so no two threads add to one float, and the order is that of the matrix's rows.
//! Those are slot after slot, as the index has them, though results are example after example.

use oarlock_graph::Pooling;

use super::count::{Count, Unit};
use super::reduce::SUM;
use super::steps::{Lowering, Selection, Step};
use super::trace::Tensor;
use super::trace::value::Uint;
use crate::kernels::sequence::{Sequences, for_each_id};
use crate::kernels::{Draws, weighted};
use crate::{Feed, PADDING, RowIndex};

/// The most terms of a key's gradient that one thread adds, lest a common key hold all up.
const RUN: usize = 32;

/// Compressed sparse rows.
#[derive(Default, Clone)]
pub(super) struct Csr {
    pub offsets: Vec<u32>,
    /// Each is a column, and the bits of a float.
    pub entries: Vec<[u32; 2]>,
}

impl Csr {
    pub fn select<'a>(
        &mut self,
        selection: &Selection,
        feed: &dyn Feed,
        host: impl Fn(usize) -> &'a [f32],
    ) {
        self.offsets.clear();
        self.entries.clear();
        self.end_row();
        match *selection {
            Selection::Bags { table, ref lookups, ref slots } => {
                for (&lookup, slot) in lookups.iter().zip(slots) {
                    self.push_bags(feed.row_index(table, lookup), feed.rows(), slot.pooling);
                }
            }
            Selection::Places { table, lookup, max_len } => {
                let sequences = Sequences { dim: 1, max_len, index: feed.row_index(table, lookup) };
                for_each_id(&sequences, |place, row, weight| {
                    self.offsets.resize(place + 1, self.entries.len() as u32);
                    self.push(row, weight);
                });
                self.offsets.resize(feed.rows() * max_len + 1, self.entries.len() as u32);
            }
            Selection::Negatives { count, stream, hash } => {
                for other in Draws::new(stream, host(hash)).negatives(feed.rows(), count) {
                    self.push(other, 1.0);
                    self.end_row();
                }
            }
        }
    }

    /// Becomes the transpose of `matrix`, with long rows cut into runs. Row `r` is the sum of runs
    /// `rows[r]..rows[r + 1]`.
    pub fn transpose(&mut self, matrix: &Self, columns: usize, rows: &mut Vec<u32>) {
        let mut next = vec![0_u32; columns];
        matrix.entries.iter().for_each(|&[column, _]| next[column as usize] += 1);
        self.offsets.clear();
        rows.clear();
        let mut start = 0;
        for next in &mut next {
            let end = start + std::mem::replace(next, start);
            rows.push(self.offsets.len() as u32);
            self.offsets.extend((start..end).step_by(RUN));
            start = end;
        }
        rows.push(self.offsets.len() as u32);
        self.offsets.push(start);
        // Filling it in order brings it into the cache far faster than the scattered writes would.
        self.entries.clear();
        self.entries.resize(start as usize, [0; 2]);
        for (row, bounds) in (0..).zip(matrix.offsets.windows(2)) {
            for &[column, value] in &matrix.entries[bounds[0] as usize..bounds[1] as usize] {
                let next = &mut next[column as usize];
                self.entries[*next as usize] = [row, value];
                *next += 1;
            }
        }
    }

    /// A row for each example.
    fn push_bags(&mut self, index: RowIndex, examples: usize, pooling: Pooling) {
        let offsets = &index.offsets[..=examples];
        let rows = &index.rows[offsets[0] as usize..offsets[examples] as usize];
        if pooling == Pooling::Sum && index.weights.is_empty() && !rows.contains(&PADDING) {
            let start = self.entries.len() as u32;
            self.offsets.extend(offsets[1..].iter().map(|end| start + (end - offsets[0])));
            return self.entries.extend(rows.iter().map(|&row| [row, 1_f32.to_bits()]));
        }
        for bag in offsets.windows(2).map(|bounds| bounds[0] as usize..bounds[1] as usize) {
            let weights = index.weights.get(bag.clone()).unwrap_or_default();
            weighted(&index.rows[bag], weights, pooling).for_each(|(row, it)| self.push(row, it));
            self.end_row();
        }
    }

    fn push(&mut self, column: usize, value: f32) {
        self.entries.push([column as u32, value.to_bits()]);
    }

    fn end_row(&mut self) {
        self.offsets.push(self.entries.len() as u32);
    }
}

impl Lowering<'_> {
    /// `len` floats of results, from the rows of `x`, which are `dim` wide.
    pub fn select(&mut self, selection: Selection, x: Tensor, dim: usize, len: Count) -> Tensor {
        let (slots, matrix) = (selection.slots(), self.matrix(selection));
        let row = |result: Uint| result % slots * (len / (slots * dim)) + result / slots;
        self.sparse_product(matrix, x, (dim, len), row, |column| column)
    }

    /// 1 for each result that takes any row, and else 0.
    pub fn select_mask(&mut self, selection: Selection, len: Count) -> Tensor {
        let [offsets, _] = self.matrix(selection);
        self.map(len, |at| offsets.uint(at).lt(offsets.uint(at + 1)).then(1.0))
    }

    /// The `len` floats of the gradient of [`select`](Self::select)'s `x`.
    pub fn select_grad(
        &mut self,
        selection: Selection,
        dy: Tensor,
        dim: usize,
        len: Count,
    ) -> Tensor {
        let (slots, selection) = (selection.slots(), self.number(selection));
        if !self.transposes.contains_key(&selection) {
            let tensors = [(); 3].map(|()| self.tensor(0));
            let to = tensors.map(|tensor| tensor.buffer);
            self.push(Step::Transpose { selection, columns: len / dim, to });
            self.transposes.insert(selection, tensors);
        }
        let [offsets, entries, rows] = self.transposes[&selection];
        let runs = Count::from(Unit::Runs(offsets.buffer)) * dim;
        let in_slot = dy.len / (slots * dim);
        let result = |row: Uint| row % in_slot * slots + row / in_slot;
        let runs = self.sparse_product([offsets, entries], dy, (dim, runs), |run| run, result);
        self.map(len, |at| {
            let (start, end) = (rows.uint(at / dim), rows.uint(at / dim + 1));
            SUM.over(start, end, 1, |run| runs.at(run * dim + at % dim))
        })
    }

    /// `row` takes a result to its row of the matrix, and `source` a column to its row of `x`.
    fn sparse_product(
        &mut self,
        [offsets, entries]: [Tensor; 2],
        x: Tensor,
        (dim, len): (usize, Count),
        row: impl Fn(Uint) -> Uint,
        source: impl Fn(Uint) -> Uint,
    ) -> Tensor {
        self.map(len, |at| {
            let row = row(at / dim);
            SUM.over(offsets.uint(row), offsets.uint(row + 1), 1, |entry| {
                let (column, value) = (entries.uint(entry * 2), entries.uint(entry * 2 + 1));
                value.as_float_bits() * x.at(source(column) * dim + at % dim)
            })
        })
    }

    fn matrix(&mut self, selection: Selection) -> [Tensor; 2] {
        let selection = self.number(selection);
        if !self.matrices.contains_key(&selection) {
            let tensors = [(); 2].map(|()| self.tensor(0));
            self.push(Step::Matrix { selection, to: tensors.map(|tensor| tensor.buffer) });
            self.matrices.insert(selection, tensors);
        }
        self.matrices[&selection]
    }

    fn number(&mut self, selection: Selection) -> usize {
        self.done.selections.iter().position(|known| *known == selection).unwrap_or_else(|| {
            self.push(Step::Select(self.done.selections.len()));
            self.done.selections.push(selection);
            self.done.selections.len() - 1
        })
    }
}
