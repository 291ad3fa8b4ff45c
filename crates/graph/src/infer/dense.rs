//! The shape that each op on dense tensors gives. What depends on the batch's rows is checked once
//! they are known: see `sizing`.

use crate::shape::MAX_INDEXED;
use crate::{Dim, Loss, OpKind, Shape};

pub(super) type Outcome<T> = Result<T, &'static str>;

pub(super) fn require(holds: bool, otherwise: &'static str) -> Outcome<()> {
    if holds { Ok(()) } else { Err(otherwise) }
}

pub(crate) fn dense_shape(kind: &OpKind, inputs: &[&Shape]) -> Outcome<Shape> {
    match (kind, inputs) {
        (OpKind::One | OpKind::Constant { .. }, []) => Ok(Shape::scalar()),
        (OpKind::Fc { .. }, [x, weight, bias]) => {
            let shape = product_shape(x, weight, false)?;
            require(bias.axes() == [last(&shape)?], "the bias has one value an output")?;
            Ok(shape)
        }
        (OpKind::Matmul { transpose_a: false, transpose_b }, [a, b]) => {
            product_shape(a, b, *transpose_b)
        }
        (OpKind::Matmul { transpose_a: true, transpose_b: false }, [a, b]) => {
            let (rows, columns) = (last(a)?, last(b)?);
            require(
                a.axes()[..a.rank() - 1] == b.axes()[..b.rank() - 1],
                "their leading axes differ",
            )?;
            Ok(Shape::from_axes([rows, columns]))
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
            Ok(a.splice(leading.len()..a.rank(), &[rows, columns]))
        }
        (&OpKind::Transpose { first, second }, [x]) => {
            let (first_len, second_len) = (axis_len(x, first)?, axis_len(x, second)?);
            require(first < second, "it swaps two different axes")?;
            Ok(resized(&resized(x, first, second_len), second, first_len))
        }
        (OpKind::Gather { axis, indices }, [x]) => {
            let len = axis_len(x, *axis)?.fixed().unwrap_or(usize::MAX);
            require(indices.iter().all(|&index| index < len), "an index runs past the axis")?;
            Ok(resized(x, *axis, indices.len().into()))
        }
        (OpKind::Values { values }, []) => Ok(Shape::fixed(&[values.len()])),
        (&OpKind::Iota { len }, []) => indexed(len).map(|len| Shape::from_axes([len])),
        (OpKind::Uniform { shape, .. }, [hash]) => {
            one_shape(hash, &[&Shape::fixed(&[4])]).map(|_| shape.clone())
        }
        (&OpKind::Take { axis }, [x, indices]) => {
            indexed(axis_len(x, axis)?)?;
            require(indices.axes().starts_with(&x.axes()[..axis]), "their leading axes differ")?;
            Ok(x.splice(0..axis + 1, indices.axes()))
        }
        (OpKind::TakeGrad { .. }, [x, ..]) => Ok((*x).clone()),
        (&OpKind::TopK { count }, [x]) => places(x, count.into()),
        (&OpKind::Nonzero { count }, [x]) => places(x, count),
        (OpKind::Softmax | OpKind::LayerNorm { .. }, [x]) => along_last(x, &[]),
        (OpKind::Prelu, [x, slope]) => along_last(x, &[slope]),
        (OpKind::Normalize { .. } | OpKind::Affine, [x, a, b])
        | (OpKind::BatchNorm { .. }, [x, _, a, b]) => along_last(x, &[a, b]),
        (OpKind::Moments, [x]) | (OpKind::DataSummary { .. }, [x, _]) => {
            require(x.rank() > 1, "statistics are taken over a batch")?;
            Ok(Shape::fixed(&[3, x.last().ok_or(NO_AXIS)?]))
        }
        (OpKind::BatchHash, []) => Ok(Shape::fixed(&[4])),
        (OpKind::Dropout { .. } | OpKind::Running { .. }, [x, _]) => Ok((*x).clone()),
        (OpKind::SampleNegatives { count, .. }, [x, _]) => {
            axis_len(x, 0).map(|_| x.splice(1..1, &[(*count).into()]))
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
            let mut total = Dim::from(0);
            for part in inputs {
                total = total.plus(axis_len(part, *axis)?).ok_or(UNKNOWN)?;
                require(
                    resized(part, *axis, total) == resized(first, *axis, total),
                    "their other axes differ",
                )?;
            }
            Ok(resized(first, *axis, total))
        }
        (OpKind::Slice { axis, range }, [x]) => {
            let (room, len) = (axis_len(x, *axis)?, range.end.minus(range.start));
            let len = len.filter(|len| len.fixed() != Some(0) && may_fit(range.end, room));
            Ok(resized(x, *axis, len.ok_or("the range is empty or runs past the axis")?))
        }
        (&OpKind::Pad { axis, start, len }, [x]) => {
            let end = start.plus(axis_len(x, axis)?);
            require(end.is_none_or(|end| may_fit(end, len)), "it runs past the axis")?;
            Ok(resized(x, axis, len))
        }
        (OpKind::Reshape { shape }, [x]) => {
            let both = |is: fn(&Shape) -> bool| is(shape) && is(x);
            let is_known = both(Shape::is_batched) || both(Shape::is_fixed);
            require(
                !is_known || shape.width() == x.width(),
                "the new shape must hold as many values",
            )?;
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
            let shape = match (loss, prediction.rank()) {
                (Loss::SoftmaxCrossEntropy, 0) => return Err("the logits need a class axis"),
                (Loss::SoftmaxCrossEntropy, rank) => resized(prediction, rank - 1, 1.into()),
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
const UNKNOWN: &str = "the length of the result cannot be told from the rows of the batch";

fn one_shape(first: &Shape, others: &[&Shape]) -> Outcome<Shape> {
    let agree = others.iter().all(|other| *other == first);
    require(agree, "their shapes differ, and neither repeats to fit the other")?;
    Ok(first.clone())
}

/// For an op that keeps the shape of `x`, and takes `vectors` as long as its last axis.
fn along_last(x: &Shape, vectors: &[&Shape]) -> Outcome<Shape> {
    let len = last(x)?;
    let fit = vectors.iter().all(|vector| vector.axes() == [len]);
    require(fit, "its weights have one value for each entry of the last axis")?;
    Ok(x.clone())
}

/// The leading axes, and the rows and columns of the matrices behind them.
fn matrices(shape: &Shape, transpose: bool) -> Outcome<(&[Dim], Dim, Dim)> {
    match *shape.axes() {
        [ref leading @ .., columns, rows] if transpose => Ok((leading, rows, columns)),
        [ref leading @ .., rows, columns] => Ok((leading, rows, columns)),
        _ => Err("both need two axes"),
    }
}

fn product_shape(a: &Shape, b: &Shape, transpose_b: bool) -> Outcome<Shape> {
    let ([], inner, outer) = matrices(b, transpose_b)? else {
        return Err("the second must be a matrix");
    };
    require(last(a)? == inner, "the last axis of the first must match the rows of the second")?;
    Ok(resized(a, a.rank() - 1, outer))
}

/// `count` places along the last axis.
fn places(x: &Shape, count: Dim) -> Outcome<Shape> {
    require(may_fit(count, indexed(last(x)?)?), "the last axis has fewer values than that")?;
    Ok(resized(x, x.rank() - 1, count))
}

fn indexed(len: Dim) -> Outcome<Dim> {
    let too_long = "the axis is longer than the 2^24 places that a float can number";
    require(may_fit(len, MAX_INDEXED.into()), too_long).map(|()| len)
}

fn may_fit(len: Dim, room: Dim) -> bool {
    len.fixed().zip(room.fixed()).is_none_or(|(len, room)| len <= room)
}

fn last(shape: &Shape) -> Outcome<Dim> {
    shape.axes().last().copied().ok_or("it needs an axis")
}

fn axis_len(shape: &Shape, axis: usize) -> Outcome<Dim> {
    shape.axes().get(axis).copied().ok_or("there is no such axis")
}

fn resized(shape: &Shape, axis: usize, len: Dim) -> Shape {
    shape.splice(axis..axis + 1, &[len])
}
