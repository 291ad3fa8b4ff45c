//! The type and shape rule of every computing op. The builder, autodiff and `verify` share it.

use crate::{DType, GraphError, Loss, Op, OpKind, Program, Shape, VarDef, VarKind};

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

type Outcome<T> = Result<T, &'static str>;

fn require(holds: bool, otherwise: &'static str) -> Outcome<()> {
    if holds { Ok(()) } else { Err(otherwise) }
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
        (OpKind::Binary { .. }, [a, b]) if matches!(a.kind, VarKind::Rows { .. }) => {
            require(a == b, "rows combine only with rows of the same table")?;
            Ok((*a).clone())
        }
        (OpKind::Norm, _) => Ok(tensor(Shape::scalar())),
        (OpKind::NoGrad | OpKind::ClipByValue { .. }, [x])
        | (OpKind::ClipByNorm { .. }, [x, _]) => Ok(match x.kind {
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
                OpKind::Reshape { .. } | OpKind::Slice { .. } => inputs[0].dtype,
                _ => DType::F32,
            };
            require(dtype != DType::Ids, "nothing can be cast to ids")?;
            Ok(VarDef { dtype, ..tensor(shape) })
        }
    }
}

fn takes_integers(kind: &OpKind, input: usize) -> bool {
    match kind {
        OpKind::Cast { .. } | OpKind::Reshape { .. } | OpKind::Slice { .. } => true,
        OpKind::Loss { .. } | OpKind::LossGrad { .. } => input == 1,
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

fn dense_shape(kind: &OpKind, inputs: &[&Shape]) -> Outcome<Shape> {
    match (kind, inputs) {
        (OpKind::One, []) => Ok(Shape::scalar()),
        (OpKind::Fc { .. }, [x, weight, bias]) => {
            let shape = product_shape(x, weight, false)?;
            require(bias.axes() == [shape.last()], "the bias has one value an output")?;
            Ok(shape)
        }
        (OpKind::Matmul { transpose_a: false, transpose_b }, [a, b]) => {
            product_shape(a, b, *transpose_b)
        }
        (OpKind::Matmul { transpose_a: true, transpose_b: false }, [a, b]) => {
            let (Some(rows), Some(columns)) = (a.last(), b.last()) else {
                return Err("both need a last axis");
            };
            require(
                a.axes()[..a.rank() - 1] == b.axes()[..b.rank() - 1],
                "their leading axes differ",
            )?;
            Ok(Shape::fixed(&[rows, columns]))
        }
        (OpKind::Binary { .. } | OpKind::ActivateGrad { .. } | OpKind::SoftmaxGrad, [a, b]) => {
            require(a == b, "their shapes differ, and neither repeats to fit the other")?;
            Ok((*a).clone())
        }
        (
            OpKind::Scale { .. }
            | OpKind::Standardize { .. }
            | OpKind::Cast { .. }
            | OpKind::Activate { .. },
            [x],
        ) => Ok((*x).clone()),
        (OpKind::Softmax, [x]) => {
            x.last().map(|_| (*x).clone()).ok_or("it needs an axis besides the batch")
        }
        (OpKind::Concat { axis }, [first, ..]) => {
            let mut total = 0_usize;
            for part in inputs {
                total = total.saturating_add(axis_len(part, *axis)?);
                require(
                    resized(part, *axis, 1) == resized(first, *axis, 1),
                    "their other axes differ",
                )?;
            }
            Ok(resized(first, *axis, total))
        }
        (OpKind::Slice { axis, range }, [x]) => {
            require(
                range.start < range.end && range.end <= axis_len(x, *axis)?,
                "the range is empty or runs past the axis",
            )?;
            Ok(resized(x, *axis, range.len()))
        }
        (OpKind::Pad { axis, start, len }, [x]) => {
            require(start.saturating_add(axis_len(x, *axis)?) <= *len, "it runs past the axis")?;
            Ok(resized(x, *axis, *len))
        }
        (OpKind::Reshape { shape }, [x]) => {
            let fits = shape.is_batched() == x.is_batched() && shape.width() == x.width();
            require(fits, "the new shape must hold as many values for each example")?;
            Ok(shape.clone())
        }
        (OpKind::Reduce { axes, .. }, [x]) => {
            require(axes.start <= axes.end && axes.end <= x.rank(), "there is no such axis")?;
            Ok(x.splice(axes.clone(), &[]))
        }
        (OpKind::Expand { axes, shape, .. }, [x]) => {
            require(axes.start <= axes.end && axes.end <= shape.rank(), "there is no such axis")?;
            require(shape.splice(axes.clone(), &[]) == **x, "it does not repeat to that shape")?;
            Ok(shape.clone())
        }
        (OpKind::Loss { loss }, [prediction, label]) => {
            let shape = match (loss, prediction.last()) {
                (Loss::SoftmaxCrossEntropy, Some(_)) => {
                    resized(prediction, prediction.rank() - 1, 1)
                }
                (Loss::SoftmaxCrossEntropy, None) => return Err("the logits need a class axis"),
                _ => (*prediction).clone(),
            };
            require(shape == **label, "there must be one label for each prediction")?;
            Ok(shape)
        }
        (OpKind::LossGrad { .. }, [prediction, _, _]) => Ok((*prediction).clone()),
        _ => Err("it takes another number of inputs"),
    }
}

fn product_shape(a: &Shape, b: &Shape, transpose_b: bool) -> Outcome<Shape> {
    let &[Some(rows), Some(columns)] = b.axes() else {
        return Err("the second must be a matrix without a batch axis");
    };
    let (inner, outer) = if transpose_b { (columns, rows) } else { (rows, columns) };
    require(
        a.last() == Some(inner),
        "the last axis of the first must match the rows of the second",
    )?;
    Ok(resized(a, a.rank() - 1, outer))
}

fn axis_len(shape: &Shape, axis: usize) -> Outcome<usize> {
    shape.axes().get(axis).ok_or("there is no such axis")?.ok_or("that axis is the batch")
}

fn resized(shape: &Shape, axis: usize, len: usize) -> Shape {
    shape.splice(axis..axis + 1, &[Some(len)])
}
