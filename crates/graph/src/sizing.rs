//! Programs whose ops work along the batch. Kernels take the batch only as a leading axis that they
//! leave alone, so such a program is given fixed shapes for each number of rows.

use crate::infer::dense_shape;
use crate::{Dim, GraphError, Loss, Op, OpKind, Program, Shape};

impl Program {
    /// Whether it can run only in the form that [`for_rows`](Self::for_rows) gives.
    pub fn works_along_batch(&self) -> bool {
        let is_plain = |shape: &Shape| shape.is_batched() || shape.is_fixed();
        !self.vars.values().all(|def| is_plain(&def.shape))
            || self.ops().iter().any(|op| self.reads_across_examples(op))
    }

    /// With every length as it is in a batch of `rows`. It must have been verified.
    pub fn for_rows(&self, rows: usize) -> Result<Self, GraphError> {
        let mut sized = self.clone();
        for (index, op) in self.ops().iter().enumerate() {
            sized.fix_lengths(index, rows).map_err(|reason| {
                let (op, inputs) = (self.describe(op), format!("a batch of {rows} rows"));
                GraphError::Operands { op, inputs, reason }
            })?;
        }
        Ok(sized)
    }

    fn reads_across_examples(&self, op: &Op) -> bool {
        let shape = |name: &String| &self.vars[name].shape;
        let is_open = |name: &String, axis: usize| !shape(name).is_fixed_from(axis);
        let ends_open = |name: &String| shape(name).last().is_none();
        match (&op.kind, &op.inputs[..]) {
            (
                &(OpKind::Slice { axis, .. }
                | OpKind::Pad { axis, .. }
                | OpKind::Concat { axis }
                | OpKind::Gather { axis, .. }
                | OpKind::Transpose { first: axis, .. }),
                inputs,
            ) => inputs.iter().chain(&op.outputs).any(|name| is_open(name, axis)),
            (&OpKind::Take { axis }, [x, _]) => is_open(x, axis),
            (OpKind::Reshape { shape: new }, [x]) => new.is_fixed() != shape(x).is_fixed(),
            (OpKind::Matmul { transpose_a: false, .. } | OpKind::Fc { .. }, [_, b, ..]) => {
                is_open(b, 0)
            }
            (OpKind::BatchMatmul { .. }, both) => {
                both.iter().any(|name| is_open(name, shape(name).rank() - 2))
            }
            (
                OpKind::Softmax
                | OpKind::MaskedSoftmax
                | OpKind::LayerNorm { .. }
                | OpKind::TopK { .. }
                | OpKind::Nonzero { .. }
                | OpKind::Loss { loss: Loss::SoftmaxCrossEntropy },
                [x, ..],
            ) => ends_open(x),
            _ => false,
        }
    }

    /// Of one op and its results, once those of the earlier ops are fixed.
    fn fix_lengths(&mut self, index: usize, rows: usize) -> Result<(), String> {
        let fix = |dim: &mut Dim| {
            let value = dim.of(rows).ok_or(format!("`{dim}` is negative or a fraction"));
            value.map(|value| *dim = value.into())
        };
        let fix_shape = |shape: &mut Shape| {
            let mut axes = shape.axes().to_vec();
            axes.iter_mut().try_for_each(fix)?;
            *shape = Shape::from_axes(axes);
            if shape.width() == 0 { Err("its result would be empty".to_owned()) } else { Ok(()) }
        };
        let Op { kind, inputs, outputs, .. } = &mut self.blocks[0].ops[index];
        match kind {
            OpKind::Slice { range, .. } => fix(&mut range.start).and(fix(&mut range.end))?,
            OpKind::Pad { start, len, .. } => fix(start).and(fix(len))?,
            OpKind::Iota { len } | OpKind::Nonzero { count: len } => fix(len)?,
            OpKind::Reshape { shape }
            | OpKind::Expand { shape, .. }
            | OpKind::Uniform { shape, .. } => fix_shape(shape)?,
            _ => {}
        }
        for name in outputs.iter() {
            self.vars.get_mut(name).map_or(Ok(()), |def| fix_shape(&mut def.shape))?;
        }
        // The rules of other ops hold for any batch once they hold for one.
        if let OpKind::Slice { .. }
        | OpKind::Pad { .. }
        | OpKind::Reshape { .. }
        | OpKind::Gather { .. }
        | OpKind::Take { .. }
        | OpKind::Iota { .. }
        | OpKind::TopK { .. }
        | OpKind::Nonzero { .. } = kind
        {
            let shapes = Vec::from_iter(inputs.iter().map(|name| &self.vars[name].shape));
            dense_shape(kind, &shapes)?;
        }
        Ok(())
    }
}
