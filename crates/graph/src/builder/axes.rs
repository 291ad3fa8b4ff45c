//! Ops that join, cut, turn and reduce axes. Axis 0 of a batched variable is the batch.

use std::ops::Range;

use super::{Builder, Built, Var};
use crate::{GraphError, OpKind, Shape};

impl Builder {
    /// Joins `parts` along `axis`.
    pub fn concat(&mut self, parts: &[Var], axis: usize) -> Built {
        match parts {
            [only] if axis < self.def(*only)?.shape.rank() => Ok(*only),
            _ => self.emit(OpKind::Concat { axis }, parts),
        }
    }

    /// The part of `x` at `range` along `axis`.
    pub fn slice(&mut self, x: Var, axis: usize, range: Range<usize>) -> Built {
        self.emit(OpKind::Slice { axis, range }, &[x])
    }

    /// Cuts `x` along `axis` into parts of these `sizes`, which must add up to the axis.
    pub fn split(&mut self, x: Var, axis: usize, sizes: &[usize]) -> Result<Vec<Var>, GraphError> {
        let shape = &self.def(x)?.shape;
        let total = sizes.iter().try_fold(0_usize, |total, &size| total.checked_add(size));
        if total.is_none() || shape.axes().get(axis) != Some(&total) {
            let problem =
                format!("has shape {shape}, so axis {axis} does not split into {sizes:?}");
            return Err(GraphError::variable(self.name(x)?, problem));
        }
        let mut end = 0;
        let part = |size: &usize| {
            end += size;
            self.slice(x, axis, end - size..end)
        };
        sizes.iter().map(part).collect()
    }

    /// Joins `parts` of one shape along a new axis, which becomes `axis`.
    pub fn stack(&mut self, parts: &[Var], axis: usize) -> Built {
        let mut widened = Vec::new();
        for &part in parts {
            let shape = &self.def(part)?.shape;
            if !(usize::from(shape.is_batched())..=shape.rank()).contains(&axis) {
                let problem =
                    format!("has shape {shape}, and cannot be stacked on a new axis {axis}");
                return Err(GraphError::variable(self.name(part)?, problem));
            }
            let shape = shape.splice(axis..axis, &[Some(1)]);
            widened.push(self.emit(OpKind::Reshape { shape }, &[part])?);
        }
        self.concat(&widened, axis)
    }

    /// The entries of `x` at these `indices` along `axis`, in that order.
    pub fn gather(&mut self, x: Var, axis: usize, indices: &[usize]) -> Built {
        self.emit(OpKind::Gather { axis, indices: indices.to_vec() }, &[x])
    }

    /// Swaps two axes, of which neither is the batch.
    pub fn transpose(&mut self, x: Var, axis: usize, other: usize) -> Built {
        self.emit(OpKind::Transpose { first: axis.min(other), second: axis.max(other) }, &[x])
    }

    /// The same values with other axes. `dims` leaves out the batch, which stays as it is.
    pub fn reshape(&mut self, x: Var, dims: &[usize]) -> Built {
        let shape =
            if self.def(x)?.shape.is_batched() { Shape::batched(dims) } else { Shape::fixed(dims) };
        self.emit(OpKind::Reshape { shape }, &[x])
    }

    /// Sums over `axis` and drops it.
    pub fn reduce_sum(&mut self, x: Var, axis: usize) -> Built {
        self.emit(OpKind::Reduce { axes: axis..axis.saturating_add(1), mean: false }, &[x])
    }

    /// Averages over `axis` and drops it.
    pub fn reduce_mean(&mut self, x: Var, axis: usize) -> Built {
        self.emit(OpKind::Reduce { axes: axis..axis.saturating_add(1), mean: true }, &[x])
    }

    /// The sum of all values in the batch.
    pub fn sum(&mut self, x: Var) -> Built {
        self.emit(OpKind::Reduce { axes: 0..self.def(x)?.shape.rank(), mean: false }, &[x])
    }

    /// The mean of all values in the batch.
    pub fn mean(&mut self, x: Var) -> Built {
        self.emit(OpKind::Reduce { axes: 0..self.def(x)?.shape.rank(), mean: true }, &[x])
    }
}
