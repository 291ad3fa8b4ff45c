//! Lookups as products with a sparse matrix that the host makes from a batch's index.
//!
//! A row of the matrix names the rows that one result adds up. Gradients go back through its
//! transpose, so no two threads add to one float, and the order is that of the examples.

use super::count::{Count, Unit};
use super::reduce::SUM;
use super::steps::{Lowering, Selection, Step};
use super::trace::Tensor;
use crate::Feed;
use crate::kernels::sequence::{Sequences, for_each_id};
use crate::kernels::{Draws, weighted};

/// The most terms of a key's gradient that one thread adds, lest a common key hold all up.
const RUN: usize = 32;

/// Compressed sparse rows. The values are floats' bits.
#[derive(Default, Clone)]
pub(super) struct Csr {
    pub offsets: Vec<u32>,
    pub columns: Vec<u32>,
    pub values: Vec<u32>,
}

impl Csr {
    pub fn select<'a>(
        &mut self,
        selection: &Selection,
        feed: &dyn Feed,
        host: impl Fn(usize) -> &'a [f32],
    ) {
        [&mut self.offsets, &mut self.columns, &mut self.values].into_iter().for_each(Vec::clear);
        self.end_row();
        match *selection {
            Selection::Bags { table, ref lookups, ref slots } => {
                let indices = Vec::from_iter(lookups.iter().map(|&at| feed.row_index(table, at)));
                for example in 0..feed.rows() {
                    for (index, slot) in indices.iter().zip(slots) {
                        let bag =
                            index.offsets[example] as usize..index.offsets[example + 1] as usize;
                        let weights = index.weights.get(bag.clone()).unwrap_or_default();
                        weighted(&index.rows[bag], weights, slot.pooling)
                            .for_each(|(row, weight)| self.push(row, weight));
                        self.end_row();
                    }
                }
            }
            Selection::Places { table, lookup, max_len } => {
                let sequences = Sequences { dim: 1, max_len, index: feed.row_index(table, lookup) };
                for_each_id(&sequences, |place, row, weight| {
                    self.offsets.resize(place + 1, self.columns.len() as u32);
                    self.push(row, weight);
                });
                self.offsets.resize(feed.rows() * max_len + 1, self.columns.len() as u32);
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
        matrix.columns.iter().for_each(|&column| next[column as usize] += 1);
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
        self.columns.resize(start as usize, 0);
        self.values.resize(start as usize, 0);
        for (row, bounds) in (0..).zip(matrix.offsets.windows(2)) {
            for entry in bounds[0] as usize..bounds[1] as usize {
                let next = &mut next[matrix.columns[entry] as usize];
                (self.columns[*next as usize], self.values[*next as usize]) =
                    (row, matrix.values[entry]);
                *next += 1;
            }
        }
    }

    fn push(&mut self, column: usize, value: f32) {
        self.columns.push(column as u32);
        self.values.push(value.to_bits());
    }

    fn end_row(&mut self) {
        self.offsets.push(self.columns.len() as u32);
    }
}

impl Lowering<'_> {
    /// `len` floats of results, from the rows of `x`, which are `dim` wide.
    pub fn select(&mut self, selection: Selection, x: Tensor, dim: usize, len: Count) -> Tensor {
        let matrix = self.matrix(selection);
        self.sparse_product(matrix, x, dim, len)
    }

    /// 1 for each result that takes any row, and else 0.
    pub fn select_mask(&mut self, selection: Selection, len: Count) -> Tensor {
        let [offsets, ..] = self.matrix(selection);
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
        let selection = self.number(selection);
        if !self.transposes.contains_key(&selection) {
            let tensors = [(); 4].map(|()| self.tensor(0));
            let to = tensors.map(|tensor| tensor.buffer);
            self.push(Step::Transpose { selection, columns: len / dim, to });
            self.transposes.insert(selection, tensors);
        }
        let [offsets, columns, values, rows] = self.transposes[&selection];
        let runs = Count::from(Unit::Runs(offsets.buffer)) * dim;
        let runs = self.sparse_product([offsets, columns, values], dy, dim, runs);
        self.map(len, |at| {
            let (start, end) = (rows.uint(at / dim), rows.uint(at / dim + 1));
            SUM.over(start, end, 1, |run| runs.at(run * dim + at % dim))
        })
    }

    fn sparse_product(&mut self, matrix: [Tensor; 3], x: Tensor, dim: usize, len: Count) -> Tensor {
        let [offsets, columns, values] = matrix;
        self.map(len, |at| {
            SUM.over(offsets.uint(at / dim), offsets.uint(at / dim + 1), 1, |entry| {
                values.at(entry) * x.at(columns.uint(entry) * dim + at % dim)
            })
        })
    }

    fn matrix(&mut self, selection: Selection) -> [Tensor; 3] {
        let selection = self.number(selection);
        if !self.matrices.contains_key(&selection) {
            let tensors = [(); 3].map(|()| self.tensor(0));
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
