use std::ops::Range;

use serde::{Deserialize, Serialize};

/// The most elements in one dense tensor, or in one example's part of a batched one (1 GiB).
pub(crate) const MAX_ELEMENTS: usize = 1 << 28;

/// The element type of a variable.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum DType {
    /// 32-bit floats.
    F32,
    /// Whole numbers such as labels and classes, exact up to 2^24.
    Int,
    /// Any number of u64 keys for each example.
    Ids,
}

/// A row-major shape. Only axis 0 can be unknown, and it is then the batch.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    /// One entry an axis; `None` is the batch.
    axes: Vec<Option<usize>>,
}

impl Shape {
    pub fn scalar() -> Self {
        Self { axes: Vec::new() }
    }

    pub fn fixed(dims: &[usize]) -> Self {
        Self { axes: dims.iter().copied().map(Some).collect() }
    }

    /// The batch axis followed by `dims`.
    pub(crate) fn batched(dims: &[usize]) -> Self {
        Self { axes: [None].into_iter().chain(dims.iter().copied().map(Some)).collect() }
    }

    pub(crate) fn from_axes(axes: Vec<Option<usize>>) -> Self {
        Self { axes }
    }

    pub fn axes(&self) -> &[Option<usize>] {
        &self.axes
    }

    pub fn rank(&self) -> usize {
        self.axes.len()
    }

    pub fn is_batched(&self) -> bool {
        self.axes.first() == Some(&None)
    }

    /// Elements in one example, or in all of a tensor without a batch axis.
    pub fn width(&self) -> usize {
        self.len(1)
    }

    /// Elements in a batch of `rows`.
    pub fn len(&self, rows: usize) -> usize {
        self.span(0..self.rank(), rows)
    }

    /// The product of these axes in a batch of `rows`.
    pub fn span(&self, axes: Range<usize>, rows: usize) -> usize {
        self.axes[axes].iter().fold(1, |len, axis| len.saturating_mul(axis.unwrap_or(rows)))
    }

    /// The last axis, if there is one and it is not the batch.
    pub fn last(&self) -> Option<usize> {
        self.axes.last().copied().flatten()
    }

    /// This shape with `axes` replaced by `with`.
    pub(crate) fn splice(&self, axes: Range<usize>, with: &[Option<usize>]) -> Self {
        Self { axes: [&self.axes[..axes.start], with, &self.axes[axes.end..]].concat() }
    }

    pub(crate) fn check(&self) -> Result<(), String> {
        if self.axes.iter().skip(1).any(Option::is_none) {
            Err(format!("would have shape {self}, but only the first axis can be the batch"))
        } else if !(1..=MAX_ELEMENTS).contains(&self.width()) {
            Err(format!("would have shape {self}; a tensor holds 1 to {MAX_ELEMENTS} values"))
        } else {
            Ok(())
        }
    }
}
