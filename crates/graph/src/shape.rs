use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::Dim;

/// The most elements in one dense tensor, or in one example's part of a batched one (1 GiB).
pub(crate) const MAX_ELEMENTS: usize = 1 << 28;

/// The longest axis whose places a float can number.
pub(crate) const MAX_INDEXED: usize = 1 << 24;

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

/// A row-major shape.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    axes: Vec<Dim>,
}

impl Shape {
    pub fn scalar() -> Self {
        Self { axes: Vec::new() }
    }

    pub fn fixed(dims: &[usize]) -> Self {
        Self { axes: dims.iter().map(|&len| len.into()).collect() }
    }

    /// The batch axis followed by `dims`.
    pub(crate) fn batched(dims: &[usize]) -> Self {
        Self::fixed(dims).splice(0..0, &[Dim::ROWS])
    }

    pub(crate) fn from_axes(axes: impl Into<Vec<Dim>>) -> Self {
        Self { axes: axes.into() }
    }

    pub fn axes(&self) -> &[Dim] {
        &self.axes
    }

    /// The lengths of the axes that do not depend on the batch.
    pub fn fixed_axes(&self) -> Vec<usize> {
        self.axes.iter().filter_map(|axis| axis.fixed()).collect()
    }

    pub fn rank(&self) -> usize {
        self.axes.len()
    }

    /// Whether it holds the same number of values for each example, one example after another.
    pub fn is_batched(&self) -> bool {
        self.axes.first() == Some(&Dim::ROWS) && self.is_fixed_from(1)
    }

    pub fn is_fixed(&self) -> bool {
        self.is_fixed_from(0)
    }

    pub(crate) fn is_fixed_from(&self, axis: usize) -> bool {
        self.axes.iter().skip(axis).all(|axis| axis.fixed().is_some())
    }

    /// Elements in one example of a batched tensor, or in all of a fixed one.
    pub fn width(&self) -> usize {
        self.axes.iter().fold(1, |len, axis| len.saturating_mul(axis.fixed().unwrap_or(1)))
    }

    /// Elements in a batch of `rows`.
    pub fn len(&self, rows: usize) -> usize {
        self.span(0..self.rank(), rows)
    }

    /// The product of these axes in a batch of `rows`.
    pub fn span(&self, axes: Range<usize>, rows: usize) -> usize {
        self.axes[axes].iter().fold(1, |len, axis| len.saturating_mul(axis.of(rows).unwrap_or(0)))
    }

    /// The last axis, if there is one and it does not depend on the batch.
    pub fn last(&self) -> Option<usize> {
        self.axes.last()?.fixed()
    }

    /// This shape with `axes` replaced by `with`.
    pub(crate) fn splice(&self, axes: Range<usize>, with: &[Dim]) -> Self {
        Self { axes: [&self.axes[..axes.start], with, &self.axes[axes.end..]].concat() }
    }

    pub(crate) fn check(&self) -> Result<(), String> {
        if (1..=MAX_ELEMENTS).contains(&self.width()) {
            return Ok(());
        }
        Err(format!("would have shape {self}; a tensor holds 1 to {MAX_ELEMENTS} values"))
    }
}
