//! Values that are neither fed nor trained, and the masks that are made of them.

use super::{Builder, Built, Var};
use crate::{Dim, GraphError, OpKind, Shape};

impl Builder {
    /// One number that is not trained, to broadcast against other variables.
    pub fn constant(&mut self, value: f32) -> Built {
        check_finite(&[value])?;
        self.emit(OpKind::Constant { value }, &[])
    }

    /// A tensor of these values, row by row.
    pub fn values(&mut self, dims: &[usize], values: &[f32]) -> Built {
        check_finite(values)?;
        let flat = self.emit(OpKind::Values { values: values.into() }, &[])?;
        self.reshape_to(flat, Shape::fixed(dims).axes())
    }

    /// 0, 1, 2 and so on, `len` in all.
    pub fn arange(&mut self, len: impl Into<Dim>) -> Built {
        self.emit(OpKind::Iota { len: len.into() }, &[])
    }

    /// A length as a number to compute with.
    pub fn length(&mut self, len: Dim) -> Built {
        if let Some(len) = len.fixed() {
            return self.constant(len as f32);
        }
        let ones = self.constant(1.0).and_then(|one| self.broadcast_to(one, &[len]))?;
        self.sum(ones)
    }

    /// Adds an axis of `max_len`, with 1 in as many first places as `lengths` says, and 0 after.
    pub fn sequence_mask(&mut self, lengths: Var, max_len: impl Into<Dim>) -> Built {
        let rank = self.def(lengths)?.shape.rank();
        let (lengths, places) =
            (self.regroup(lengths, rank..rank, &[1.into()])?, self.arange(max_len)?);
        self.greater(lengths, places)
    }

    /// Zeroes what lies above a diagonal of the last two axes. The main one is 0, and those above
    /// it count upwards.
    pub fn tril(&mut self, x: Var, diagonal: i64) -> Built {
        let (is_above, zero) = (self.above(x, diagonal as f32)?, self.constant(0.0)?);
        self.select(is_above, zero, x)
    }

    /// Zeroes what lies below that diagonal.
    pub fn triu(&mut self, x: Var, diagonal: i64) -> Built {
        let (is_kept, zero) = (self.above(x, diagonal as f32 - 1.0)?, self.constant(0.0)?);
        self.select(is_kept, x, zero)
    }

    fn above(&mut self, x: Var, diagonal: f32) -> Built {
        let first = self.axis_before(x, 1)?;
        let (rows, columns) = (self.axis_len(x, first)?, self.axis_len(x, first + 1)?);
        let bounds = self.arange(rows).and_then(|row| self.scale(row, 1.0, diagonal))?;
        let (bounds, columns) =
            (self.reshape_to(bounds, &[rows, 1.into()])?, self.arange(columns)?);
        self.greater(columns, bounds)
    }
}

fn check_finite(values: &[f32]) -> Result<(), GraphError> {
    match values.iter().find(|value| !value.is_finite()) {
        Some(value) => {
            Err(GraphError::setting("constant", format!("is {value}; it must be finite")))
        }
        None => Ok(()),
    }
}
