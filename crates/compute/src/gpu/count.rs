//! Sizes that are planned before any batch is seen.

use std::ops::{Div, Mul, Range};

use oarlock_graph::{Dim, Shape};

/// Stands for whatever depends on the batch, when a kernel's form is chosen.
const TYPICAL: usize = 4096;

/// A multiple of something that only the batch tells.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Count {
    pub factor: usize,
    pub unit: Unit,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Unit {
    One,
    Rows,
    /// The distinct keys of this table.
    Keys(usize),
    /// The runs that the offsets in this buffer mark.
    Runs(usize),
}

impl Count {
    /// The product of these axes.
    pub fn span(shape: &Shape, axes: Range<usize>) -> Self {
        let has_batch = shape.axes()[axes.clone()].contains(&Dim::ROWS);
        let unit = if has_batch { Unit::Rows } else { Unit::One };
        Self { factor: shape.span(axes, 1), unit }
    }

    pub fn fixed(self) -> Option<usize> {
        (self.unit == Unit::One).then_some(self.factor)
    }

    pub fn typical(self) -> usize {
        self.fixed().unwrap_or(self.factor.saturating_mul(TYPICAL))
    }
}

impl From<usize> for Count {
    fn from(factor: usize) -> Self {
        Self { factor, unit: Unit::One }
    }
}

impl From<Unit> for Count {
    fn from(unit: Unit) -> Self {
        Self { factor: 1, unit }
    }
}

/// A tensor has one batch axis at most, so one of the two is fixed.
impl<T: Into<Count>> Mul<T> for Count {
    type Output = Self;

    fn mul(self, other: T) -> Self {
        let other = other.into();
        debug_assert!(self.unit == Unit::One || other.unit == Unit::One);
        let unit = if self.unit == Unit::One { other.unit } else { self.unit };
        Self { factor: self.factor.saturating_mul(other.factor), unit }
    }
}

/// By a length that divides the factor.
impl Div<usize> for Count {
    type Output = Self;

    fn div(self, divisor: usize) -> Self {
        Self { factor: self.factor / divisor, ..self }
    }
}
