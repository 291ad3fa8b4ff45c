//! What the executor's caller provides: a batch, and a way to the weights.

use oarlock_graph::Rule;

use crate::kernels::{RowIndex, all_finite};

/// One batch, with its keys already deduplicated. Numbers refer to the [`Plan`]'s lists.
pub trait Feed {
    fn rows(&self) -> usize;
    /// `rows * width` values.
    fn floats(&self, input: usize) -> &[f32];
    fn distinct_keys(&self, table: usize) -> usize;
    fn row_index(&self, table: usize, lookup: usize) -> RowIndex<'_>;
    /// Stands for the batch's place in the job, from which training's random ops draw.
    fn batch_hash(&self) -> u64 {
        0
    }
}

/// Carries out the ops that reach beyond the batch. Gradients passed to it are finite.
pub trait Communicator {
    /// Brings the flat dense weights up to date. They are as the last call left them. False if they
    /// have not changed, which spares a GPU their copy.
    fn recv(&mut self, weights: &mut [f32]) -> bool;
    /// Fills one row for each distinct key.
    fn pull_sparse(&mut self, table: usize, rows: &mut [f32]);
    /// Adds a gradient to the batch's push.
    fn send(&mut self, target: Target, gradient: &[f32]);
    /// Applies a gradient to this trainer's own copy.
    fn update(&mut self, target: Target, rule: Rule, gradient: &[f32]);
    /// How results are checked, which a caller with threads to spare can do faster.
    fn all_finite(&self, values: &[f32]) -> bool {
        all_finite(values)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Target {
    Parameter(usize),
    Table(usize),
}
