//! The shape that each op on dense tensors gives.

use crate::{Loss, OpKind, Shape};

pub(super) type Outcome<T> = Result<T, &'static str>;

pub(super) fn require(holds: bool, otherwise: &'static str) -> Outcome<()> {
    if holds { Ok(()) } else { Err(otherwise) }
}

pub(super) fn dense_shape(kind: &OpKind, inputs: &[&Shape]) -> Outcome<Shape> {
    match (kind, inputs) {
        (OpKind::One | OpKind::Constant { .. }, []) => Ok(Shape::scalar()),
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
            one_shape(a, &[b])
        }
        (OpKind::Where, [condition, a, b]) => one_shape(condition, &[a, b]),
        (OpKind::MaskedSoftmax, [x, mask]) => along_last(x, &[]).and(one_shape(x, &[mask])),
        (&OpKind::BatchMatmul { transpose_a, transpose_b }, [a, b]) => {
            let ((leading, rows, inner), (b_leading, b_rows, columns)) =
                (matrices(a, transpose_a)?, matrices(b, transpose_b)?);
            require(leading == b_leading, "their leading axes differ")?;
            require(inner == b_rows, "the columns of the first must match the rows of the second")?;
            Ok(a.splice(leading.len()..a.rank(), &[Some(rows), Some(columns)]))
        }
        (&OpKind::Transpose { first, second }, [x]) => {
            let (first_len, second_len) = (axis_len(x, first)?, axis_len(x, second)?);
            require(first < second, "it swaps two different axes")?;
            Ok(resized(&resized(x, first, second_len), second, first_len))
        }
        (OpKind::Gather { axis, indices }, [x]) => {
            let len = axis_len(x, *axis)?;
            require(indices.iter().all(|&index| index < len), "an index runs past the axis")?;
            Ok(resized(x, *axis, indices.len()))
        }
        (OpKind::Softmax | OpKind::LayerNorm { .. }, [x]) => along_last(x, &[]),
        (OpKind::Prelu, [x, slope]) => along_last(x, &[slope]),
        (OpKind::Normalize { .. } | OpKind::Affine, [x, a, b])
        | (OpKind::BatchNorm { .. }, [x, _, a, b]) => along_last(x, &[a, b]),
        (OpKind::Moments, [x]) | (OpKind::DataSummary { .. }, [x, _]) => {
            require(x.is_batched(), "statistics are taken over a batch")?;
            Ok(Shape::fixed(&[3, x.last().ok_or(NO_AXIS)?]))
        }
        (OpKind::BatchHash, []) => Ok(Shape::fixed(&[4])),
        (OpKind::Dropout { .. } | OpKind::Running { .. }, [x, _]) => Ok((*x).clone()),
        (OpKind::SampleNegatives { count, .. }, [x, _]) => {
            require(x.is_batched(), "negatives are drawn from a batch")?;
            Ok(x.splice(1..1, &[Some(*count)]))
        }
        (
            OpKind::Scale { .. }
            | OpKind::Standardize { .. }
            | OpKind::Cast { .. }
            | OpKind::Unary { .. }
            | OpKind::StopGradient
            | OpKind::Activate { .. },
            [x],
        ) => Ok((*x).clone()),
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

const NO_AXIS: &str = "it needs an axis besides the batch";

fn one_shape(first: &Shape, others: &[&Shape]) -> Outcome<Shape> {
    let agree = others.iter().all(|other| *other == first);
    require(agree, "their shapes differ, and neither repeats to fit the other")?;
    Ok(first.clone())
}

/// For an op that keeps the shape of `x`, and takes `vectors` as long as its last axis.
fn along_last(x: &Shape, vectors: &[&Shape]) -> Outcome<Shape> {
    let len = x.last().ok_or(NO_AXIS)?;
    let fit = vectors.iter().all(|vector| vector.axes() == [Some(len)]);
    require(fit, "its weights have one value for each entry of the last axis")?;
    Ok(x.clone())
}

/// The leading axes, and the rows and columns of the matrices behind them.
fn matrices(shape: &Shape, transpose: bool) -> Outcome<(&[Option<usize>], usize, usize)> {
    match *shape.axes() {
        [ref leading @ .., Some(columns), Some(rows)] if transpose => Ok((leading, rows, columns)),
        [ref leading @ .., Some(rows), Some(columns)] => Ok((leading, rows, columns)),
        _ => Err("both need two axes besides the batch"),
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
