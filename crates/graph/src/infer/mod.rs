//! The type and shape rule of every computing op. The builder, autodiff and `verify` share it.

mod dense;

pub(crate) use self::dense::dense_shape;
use self::dense::{Outcome, require};
use crate::{Binary, DType, GraphError, Op, OpKind, Program, Shape, VarDef, VarKind};

impl Program {
    /// Appends a computing op and declares its result as `output`.
    pub(crate) fn emit(
        &mut self,
        kind: OpKind,
        inputs: &[&str],
        output: String,
    ) -> Result<String, GraphError> {
        let op = Op::new(kind, inputs, [&output]);
        self.declare(&output, infer(self, &op)?)?;
        self.ops_mut().push(op);
        Ok(output)
    }

    /// Appends an op that works on gradients.
    pub(crate) fn emit_backward(
        &mut self,
        kind: OpKind,
        inputs: &[&str],
    ) -> Result<String, GraphError> {
        let output = format!("{}@grad{}", kind.name(), self.ops().len());
        self.emit(kind, inputs, output)
    }
}

/// What `op` gives, or why it cannot take its inputs.
pub(crate) fn infer(program: &Program, op: &Op) -> Result<VarDef, GraphError> {
    let inputs = op.inputs.iter().map(|name| program.var(name)).collect::<Result<Vec<_>, _>>()?;
    result_of(op, &inputs).map_err(|reason| {
        let described: Vec<String> = (op.inputs.iter().zip(&inputs))
            .map(|(name, def)| format!("`{name}` {}{}", def.dtype, def.shape))
            .collect();
        let (op, inputs) = (op.kind.name().to_owned(), described.join(", "));
        GraphError::Operands { op, inputs, reason: reason.to_owned() }
    })
}

fn result_of(op: &Op, inputs: &[&VarDef]) -> Outcome<VarDef> {
    let tensor = |shape| VarDef::new(VarKind::Tensor, shape);
    match (&op.kind, inputs) {
        (OpKind::Embedding { slots }, [table, ids @ ..]) => {
            let dim = lookup_width(table, ids, slots.len())?;
            Ok(tensor(Shape::batched(&[dim.saturating_mul(ids.len())])))
        }
        (OpKind::PullSparse { padding }, [table, ids @ ..]) => {
            require(table.kind == VarKind::Table, "rows come from a table")?;
            lookup_width(table, ids, padding.len())?;
            Ok(rows_of(&op.inputs[0], table))
        }
        (OpKind::EmbeddingGrad { slots }, [table, ids @ .., _]) => {
            lookup_width(table, ids, slots.len())?;
            Ok(rows_of(&op.inputs[0], table))
        }
        (OpKind::Sequence { places }, [table, ids]) => {
            Ok(tensor(Shape::batched(&[places.max_len, lookup_width(table, &[ids], 1)?])))
        }
        (OpKind::SequenceMask { places }, [table, ids]) => {
            lookup_width(table, &[ids], 1).map(|_| tensor(Shape::batched(&[places.max_len])))
        }
        (OpKind::SequenceGrad { .. }, [table, ids, _]) => {
            lookup_width(table, &[ids], 1).map(|_| rows_of(&op.inputs[0], table))
        }
        (OpKind::Grad { input, .. }, _) => Ok(tensor(inputs[*input].shape.clone())),
        (OpKind::Binary { .. }, [a, b]) if matches!(a.kind, VarKind::Rows { .. }) => {
            require(a == b, "rows combine only with rows of the same table")?;
            Ok((*a).clone())
        }
        (OpKind::Norm, _) => Ok(tensor(Shape::scalar())),
        (OpKind::NoGrad | OpKind::ClipByValue { .. }, [x])
        | (OpKind::ClipByNorm { .. } | OpKind::L1Decay { .. }, [x, _]) => Ok(match x.kind {
            VarKind::Table | VarKind::Rows { .. } => rows_of(&op.inputs[0], x),
            _ => tensor(x.shape.clone()),
        }),
        (kind, _) => {
            for (at, def) in inputs.iter().enumerate() {
                let is_dense = matches!(def.kind, VarKind::Tensor | VarKind::Parameter);
                require(
                    is_dense && def.dtype != DType::Ids,
                    "ids and tables go through `embedding`",
                )?;
                require(
                    def.dtype == DType::F32 || takes_integers(kind, at),
                    "`cast` whole numbers to f32 first",
                )?;
            }
            let shapes: Vec<&Shape> = inputs.iter().map(|def| &def.shape).collect();
            let shape = dense_shape(kind, &shapes)?;
            let dtype = match kind {
                OpKind::Cast { dtype } => *dtype,
                OpKind::Reshape { .. } | OpKind::Slice { .. } | OpKind::Expand { .. } => {
                    inputs[0].dtype
                }
                _ => DType::F32,
            };
            require(dtype != DType::Ids, "nothing can be cast to ids")?;
            Ok(VarDef { dtype, ..tensor(shape) })
        }
    }
}

fn takes_integers(kind: &OpKind, input: usize) -> bool {
    match kind {
        OpKind::Cast { .. }
        | OpKind::Reshape { .. }
        | OpKind::Slice { .. }
        | OpKind::Expand { .. }
        | OpKind::TakeGrad { .. }
        | OpKind::TopK { .. }
        | OpKind::Nonzero { .. } => true,
        OpKind::Loss { .. } | OpKind::LossGrad { .. } => input == 1,
        OpKind::Where => input == 0,
        OpKind::MaskedSoftmax | OpKind::Take { .. } => input == 1,
        OpKind::Binary { function: Binary::Greater | Binary::Equal } => true,
        _ => false,
    }
}

fn lookup_width(table: &VarDef, ids: &[&VarDef], slots: usize) -> Outcome<usize> {
    require(
        matches!(table.kind, VarKind::Table | VarKind::Rows { .. }),
        "the first input is the table",
    )?;
    require(!ids.is_empty() && ids.len() == slots, "it needs at least one slot")?;
    require(ids.iter().all(|def| def.dtype == DType::Ids), "slots are inputs made by `ids`")?;
    Ok(table.shape.width())
}

fn rows_of(name: &str, table: &VarDef) -> VarDef {
    match table.kind {
        VarKind::Table => {
            VarDef::new(VarKind::Rows { table: name.to_owned() }, table.shape.clone())
        }
        _ => table.clone(),
    }
}
