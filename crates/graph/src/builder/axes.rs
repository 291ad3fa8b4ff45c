//! Ops that join, cut, turn and reduce axes. Axis 0 of a batched variable is the batch.

use std::ops::Range;

use super::{Builder, Built, Var};
use crate::{Dim, GraphError, OpKind, Shape};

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
        self.narrow(x, axis, range.start.into()..range.end.into())
    }

    /// Like [`slice`](Self::slice), between places that may depend on the batch.
    pub fn narrow(&mut self, x: Var, axis: usize, range: Range<Dim>) -> Built {
        self.emit(OpKind::Slice { axis, range }, &[x])
    }

    /// Puts zeros before and after `x` along `axis`.
    pub fn pad(&mut self, x: Var, axis: usize, before: usize, after: usize) -> Built {
        let len = self.axis_len(x, axis)?.plus(before.saturating_add(after).into());
        let len = len.ok_or_else(|| self.misfit(x, "and cannot be padded by so much"))?;
        match (before, after) {
            (0, 0) => Ok(x),
            _ => self.emit(OpKind::Pad { axis, start: before.into(), len }, &[x]),
        }
    }

    /// Cuts `x` along `axis` into parts of these `sizes`, which must add up to the axis.
    pub fn split(&mut self, x: Var, axis: usize, sizes: &[usize]) -> Result<Vec<Var>, GraphError> {
        let shape = &self.def(x)?.shape;
        let total = sizes.iter().try_fold(0_usize, |total, &size| total.checked_add(size));
        if total.is_none() || shape.axes().get(axis).and_then(|len| len.fixed()) != total {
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
            if axis > shape.rank() {
                let problem =
                    format!("has shape {shape}, and cannot be stacked on a new axis {axis}");
                return Err(GraphError::variable(self.name(part)?, problem));
            }
            let shape = shape.splice(axis..axis, &[1.into()]);
            widened.push(self.emit(OpKind::Reshape { shape }, &[part])?);
        }
        self.concat(&widened, axis)
    }

    /// The entries of `x` at these `indices` along `axis`, in that order.
    pub fn gather(&mut self, x: Var, axis: usize, indices: &[usize]) -> Built {
        self.emit(OpKind::Gather { axis, indices: indices.to_vec() }, &[x])
    }

    /// Swaps two axes.
    pub fn transpose(&mut self, x: Var, axis: usize, other: usize) -> Built {
        self.emit(OpKind::Transpose { first: axis.min(other), second: axis.max(other) }, &[x])
    }

    /// Reorders the axes: axis `i` of the result is axis `order[i]` of `x`.
    pub fn permute(&mut self, x: Var, order: &[usize]) -> Built {
        let axes = self.shape(x)?;
        if order.len() != axes.len() || !(0..axes.len()).all(|axis| order.contains(&axis)) {
            return Err(self.misfit(x, format_args!("so {order:?} is no order of its axes")));
        }
        // For fewer swaps, axes of 1 are left out, and neighbours that stay so move as one.
        let is_kept = |&axis: &usize| axes[axis] != 1.into();
        let mut wanted: Vec<(Range<usize>, Dim)> = Vec::new();
        for axis in order.iter().copied().filter(is_kept) {
            match (wanted.last_mut(), axes[axis].fixed()) {
                (Some((run, len)), Some(own))
                    if (run.end..axes.len()).find(is_kept) == Some(axis)
                        && let Some(so_far) = len.fixed() =>
                {
                    (run.end, *len) = (axis + 1, (so_far * own).into());
                }
                _ => wanted.push((axis..axis + 1, axes[axis])),
            }
        }
        let mut present = wanted.clone();
        present.sort_by_key(|(run, _)| run.start);
        let mut x = match present == wanted {
            true => x,
            false => self.reshape_to(x, &Vec::from_iter(present.iter().map(|&(_, len)| len)))?,
        };
        for (axis, wanted) in wanted.iter().enumerate() {
            if let Some(at) = (axis + 1..present.len()).find(|&at| present[at] == *wanted) {
                x = self.transpose(x, axis, at)?;
                present.swap(axis, at);
            }
        }
        self.reshape_to(x, &Vec::from_iter(order.iter().map(|&axis| axes[axis])))
    }

    /// The same values with other axes. `dims` leaves out a first axis that depends on the batch,
    /// which stays as it is.
    pub fn reshape(&mut self, x: Var, dims: &[usize]) -> Built {
        let first = self.def(x)?.shape.axes().first().filter(|len| len.fixed().is_none());
        let shape = Shape::fixed(dims).splice(0..0, first.copied().as_slice());
        self.emit(OpKind::Reshape { shape }, &[x])
    }

    /// The same values with all of these axes. A batch for which they hold another number of
    /// values is refused.
    pub fn reshape_to(&mut self, x: Var, axes: &[Dim]) -> Built {
        match Shape::from_axes(axes) {
            shape if shape == self.def(x)?.shape => Ok(x),
            shape => self.emit(OpKind::Reshape { shape }, &[x]),
        }
    }

    /// `x` with `axes` replaced by others that hold as many values.
    pub(super) fn regroup(&mut self, x: Var, axes: Range<usize>, with: &[Dim]) -> Built {
        let shape = self.def(x)?.shape.splice(axes, with);
        self.reshape_to(x, shape.axes())
    }

    /// Applies `build` with `axis` as the last, and then turns its result back.
    pub(super) fn along(
        &mut self,
        x: Var,
        axis: usize,
        build: impl FnOnce(&mut Self, Var) -> Built,
    ) -> Built {
        let last = self.axis_len(x, axis).and(self.axis_before(x, 0))?;
        if axis == last {
            return build(self, x);
        }
        let turned = self.transpose(x, axis, last)?;
        build(self, turned).and_then(|result| self.transpose(result, axis, last))
    }

    /// Multiplies over `axis` and drops it.
    pub fn reduce_prod(&mut self, mut x: Var, axis: usize) -> Built {
        // By halves, so that the gradient divides by nothing.
        while let len @ 2.. = self.fixed_len(x, axis)? {
            let half = len / 2;
            let (low, high) = (self.slice(x, axis, 0..half)?, self.slice(x, axis, half..2 * half)?);
            let mut parts = vec![self.mul(low, high)?];
            parts.extend((len % 2 == 1).then(|| self.slice(x, axis, len - 1..len)).transpose()?);
            x = self.concat(&parts, axis)?;
        }
        self.regroup(x, axis..axis + 1, &[])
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
