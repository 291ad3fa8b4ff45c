//! Ops that find places along an axis, and take the values there. Places are whole numbers in floats.

use super::{Builder, Built, Var};
use crate::{Dim, GraphError, OpKind};

impl Builder {
    /// The entries of `x` along `axis` that `indices` names: that axis is replaced by those of
    /// `indices`. With a parameter for `x`, it is an embedding whose weights are dense.
    #[doc(alias = "index_select")]
    pub fn take(&mut self, x: Var, axis: usize, indices: Var) -> Built {
        self.axis_len(x, axis)?;
        let axes = [&self.shape(x)?[..axis], &self.shape(indices)?].concat();
        let indices = self.broadcast_to(indices, &axes)?;
        self.emit(OpKind::Take { axis }, &[x, indices])
    }

    /// NumPy's `take_along_axis`: `indices` has the axes of `x`, but any length along `axis`.
    pub fn take_along(&mut self, x: Var, axis: usize, indices: Var) -> Built {
        let last = self.axis_before(x, 0)?;
        let x = if axis == last { x } else { self.transpose(x, axis, last)? };
        self.along(indices, axis, |net, indices| {
            net.emit(OpKind::Take { axis: last }, &[x, indices])
        })
    }

    /// The `count` largest values along `axis`, largest first, and their places. Of equal values,
    /// the earliest comes first.
    pub fn top_k(&mut self, x: Var, axis: usize, count: usize) -> Result<(Var, Var), GraphError> {
        let places = self.along(x, axis, |net, x| net.emit(OpKind::TopK { count }, &[x]))?;
        Ok((self.take_along(x, axis, places)?, places))
    }

    /// The largest value along `axis`, which it drops. Of equal ones, the first gets the gradient.
    pub fn reduce_max(&mut self, x: Var, axis: usize) -> Built {
        let (largest, _) = self.top_k(x, axis, 1)?;
        self.regroup(largest, axis..axis + 1, &[])
    }

    /// The values along the last axis where `mask`, which broadcasts, is not 0. Each run must have
    /// `count` of them, or the batch is refused.
    pub fn masked_select(&mut self, x: Var, mask: Var, count: impl Into<Dim>) -> Built {
        let mask = self.broadcast_to(mask, &self.shape(x)?)?;
        let places = self.emit(OpKind::Nonzero { count: count.into() }, &[mask])?;
        self.take_along(x, self.axis_before(x, 0)?, places)
    }
}
