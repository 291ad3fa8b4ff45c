//! Every op on a GPU, as a formula for the value at each position of its result.
//!
//! `map` computes such a formula, `sum` and `max` reduce one along an axis, `product` multiplies
//! matrices and `select` takes rows. A new op is one more arm here.

use oarlock_graph::{Loss, OpKind, Shape};

use super::count::{Count, Unit};
use super::functions::{
    activate, activate_grad, binary, clip, loss_and_grad, scale, slope, unary, unary_grad,
};
use super::product::Matrix;
use super::reduce::{Axis, SUM};
use super::steps::Selection;
use super::steps::{Lowering, Step};
use super::trace::Tensor;
use super::trace::value::{Float, Uint};
use crate::kernels::{MIXERS, UNIFORM_STEP, dropout_threshold};
use crate::plan::{Action, Instruction};

/// So many that each entry of a gradient can look through them all.
const FEW_INDICES: usize = 64;

/// The result of an op with inputs `x`, which is `len` long. `None` if it has no kernel here.
pub(super) fn lower(
    gpu: &mut Lowering,
    instruction: &Instruction,
    kind: &OpKind,
    x: &[Tensor],
    len: Count,
) -> Option<Tensor> {
    let shapes = Vec::from_iter(instruction.inputs.iter().map(|input| &input.shape));
    match (&instruction.action, kind) {
        (Action::Lookup { table, lookups }, _) => lookup(gpu, kind, *table, lookups, x[0], len),
        (Action::Compute(shape), OpKind::Grad { of, input }) => {
            backward(gpu, of, *input, x, &shapes, shape)
        }
        (Action::Compute(shape), _) => forward(gpu, kind, x, &shapes, shape, len),
        _ => None,
    }
}

fn lookup(
    gpu: &mut Lowering,
    kind: &OpKind,
    table: usize,
    lookups: &[usize],
    x: Tensor,
    len: Count,
) -> Option<Tensor> {
    let (dim, table) = (gpu.plan.tables[table].dim, gpu.plan.first_alike(table));
    let bags =
        |slots: &[_]| Selection::Bags { table, lookups: lookups.into(), slots: slots.into() };
    let sequence = |max_len| Selection::Places { table, lookup: lookups[0], max_len };
    Some(match kind {
        OpKind::Embedding { slots } => gpu.select(bags(slots), x, dim, len),
        OpKind::EmbeddingGrad { slots } => gpu.select_grad(bags(slots), x, dim, len),
        OpKind::Sequence { places } => gpu.select(sequence(places.max_len), x, dim, len),
        OpKind::SequenceMask { places } => gpu.select_mask(sequence(places.max_len), len),
        OpKind::SequenceGrad { places } => gpu.select_grad(sequence(places.max_len), x, dim, len),
        _ => return None,
    })
}

fn forward(
    gpu: &mut Lowering,
    kind: &OpKind,
    x: &[Tensor],
    shapes: &[&Shape],
    shape: &Shape,
    len: Count,
) -> Option<Tensor> {
    let columns = shape.last().unwrap_or(1);
    let width = |input: usize| shapes[input].last().unwrap_or(1);
    let matrix =
        |at: usize, is_transposed| Matrix { tensor: x[at], width: width(at), is_transposed };
    Some(match *kind {
        OpKind::One => gpu.map(len, |_| Float::from(1.0)),
        OpKind::NoGrad => gpu.map(len, |_| Float::from(0.0)),
        OpKind::Constant { value } => gpu.map(len, |_| Float::from(value)),
        OpKind::Values { ref values } => {
            gpu.constant(values.iter().map(|it| it.to_bits()).collect())
        }
        OpKind::Iota { .. } => gpu.map(len, |at| at.float()),
        OpKind::Scale { scale, bias } => gpu.map(len, |at| x[0].at(at) * scale + bias),
        OpKind::Cast { .. } => gpu.map(len, |at| x[0].at(at).trunc()),
        OpKind::Unary { function } => gpu.map(len, |at| unary(function, x[0].at(at))),
        OpKind::Binary { function } => {
            gpu.map(len, |at| binary(function, x[0].at(at), x[1].at(at)))
        }
        OpKind::Where => {
            gpu.map(len, |at| x[0].at(at).ne(0.0).select::<Float>(x[1].at(at), x[2].at(at)))
        }
        OpKind::Activate { activation } => gpu.map(len, |at| activate(activation, x[0].at(at))),
        OpKind::ActivateGrad { activation } => {
            gpu.map(len, |at| activate_grad(activation, x[0].at(at), x[1].at(at)))
        }
        OpKind::Prelu => gpu.map(len, |at| x[0].at(at) * slope(x[0].at(at), x[1].at(at % columns))),

        OpKind::Fc { activation } => {
            let finish = |sum, column| activate(activation, sum + x[2].at(column));
            gpu.product(matrix(0, false), matrix(1, false), Some(&finish))
        }
        OpKind::Matmul { transpose_a, transpose_b } => {
            gpu.product(matrix(0, transpose_a), matrix(1, transpose_b), None)
        }
        OpKind::BatchMatmul { transpose_a, transpose_b } => {
            let (m, n) = (from(shape, shape.rank() - 2) / columns, columns);
            let k = from(shapes[0], shape.rank() - 2) / m;
            gpu.map(len, |at| {
                let (example, row, column) = (at / (m * n), at / n % m, at % n);
                SUM.over(0.into(), k.into(), 1, |term| {
                    let a = if transpose_a { term * m + row } else { row * k + term };
                    let b = if transpose_b { column * k + term } else { term * n + column };
                    x[0].at(example * (m * k) + a) * x[1].at(example * (k * n) + b)
                })
            })
        }

        OpKind::Concat { axis } => {
            let (output, whole, mut start) = (gpu.tensor(len), from(shape, axis), 0);
            for (part, shape) in x.iter().zip(shapes) {
                let width = from(shape, axis);
                gpu.for_each(part.len, output, |at| {
                    output.set(at / width * whole + at % width + start, part.at(at));
                });
                start += width;
            }
            output
        }
        OpKind::Slice { axis, ref range } => {
            let (whole, width) = (from(shapes[0], axis), from(shape, axis));
            let start = range.start.fixed()? * from(shape, axis + 1);
            gpu.map(len, |at| x[0].at(at / width * whole + at % width + start))
        }
        OpKind::Pad { axis, start, .. } if let Some(start) = start.fixed() => gpu.map(len, |at| {
            let (whole, width) = (from(shape, axis), from(shapes[0], axis));
            // Wraps to a large number before the start.
            let column = at % whole - start * from(shape, axis + 1);
            column.lt(width).then(x[0].at(at / whole * width + column.min(width - 1)))
        }),
        OpKind::Transpose { first, second } => gpu.map(len, |at| {
            let [a, between, b, inner] =
                [first..first + 1, first + 1..second, second..second + 1, second + 1..shape.rank()]
                    .map(|axes| shapes[0].span(axes, 1));
            let (outer, i) = (at / (b * between * a * inner), at / inner % a);
            let (j, k) = (at / (a * inner) % between, at / (between * a * inner) % b);
            x[0].at((((outer * a + i) * between + j) * b + k) * inner + at % inner)
        }),
        OpKind::Gather { axis, ref indices } => {
            let (inner, count) = (from(shape, axis + 1), indices.len());
            let indices = gpu.constant(indices.iter().map(|&index| index as u32).collect());
            gpu.map(len, |at| {
                let (outer, entry) = (at / (count * inner), indices.uint(at / inner % count));
                x[0].at(outer * from(shapes[0], axis) + entry * inner + at % inner)
            })
        }
        OpKind::Take { axis } => {
            let (inner, last) = (from(shapes[0], axis + 1), shapes[0].span(axis..axis + 1, 1) - 1);
            let count = Count::span(shapes[1], axis..shapes[1].rank());
            gpu.map(len, |at| {
                // The host refuses an index that is no place, once the batch is done.
                let (outer, entry) = (at / inner / count, x[1].at(at / inner).uint().min(last));
                x[0].at(outer * from(shapes[0], axis) + entry * inner + at % inner)
            })
        }
        OpKind::TakeGrad { axis } => {
            let count = Count::span(shapes[1], axis..shapes[1].rank()).fixed();
            let count = count.filter(|&count| count <= FEW_INDICES && x.len() == 3)?;
            let (inner, entries) = (from(shape, axis + 1), shape.span(axis..axis + 1, 1));
            gpu.map(len, |at| {
                let (first, entry) = (at / (entries * inner) * count, at / inner % entries);
                SUM.over(first, first + count, 1, |taker| {
                    x[1].at(taker).uint().eq(entry).then(x[2].at(taker * inner + at % inner))
                })
            })
        }
        OpKind::TopK { count: 1 } => {
            let rows = Axis::of_rows(x[0].len, width(0));
            let largest = gpu.max(rows, |at| x[0].at(at));
            let earliest = gpu.max(rows, |at| {
                let is_less = x[0].at(at).lt(largest.at(at / width(0)));
                is_less.select::<Float>(1.0 - width(0) as f32, -(at % width(0)).float())
            });
            gpu.map(len, |at| earliest.at(at).abs())
        }
        OpKind::Reduce { ref axes, mean } => {
            let axis = along(shapes[0], axes);
            gpu.sum(axis, |at| share(x[0].at(at), mean, axis.count))
        }
        OpKind::Expand { ref axes, mean, .. } => gpu.map(len, |at| {
            let Axis { count, inner, .. } = along(shape, axes);
            share(x[0].at(at / inner / count * inner + at % inner), mean, count)
        }),

        OpKind::Softmax => {
            let (largest, sum) = shifted_exp_sum(gpu, x[0], columns);
            gpu.map(len, |at| (x[0].at(at) - largest.at(at / columns)).exp() / sum.at(at / columns))
        }
        OpKind::MaskedSoftmax => {
            let (rows, is_kept) = (Axis::of_rows(len, columns), |at| x[1].at(at).ne(0.0));
            let largest = gpu.max(rows, |at| is_kept(at).select(x[0].at(at), f32::MIN));
            let exp = |at| is_kept(at).then((x[0].at(at) - largest.at(at / columns)).exp());
            let sum = gpu.sum(rows, exp);
            gpu.map(len, |at| exp(at) / sum.at(at / columns).max(1.0))
        }
        OpKind::SoftmaxGrad => {
            let dot = gpu.sum(Axis::of_rows(len, columns), |at| x[0].at(at) * x[1].at(at));
            gpu.map(len, |at| x[0].at(at) * (x[1].at(at) - dot.at(at / columns)))
        }
        OpKind::Loss { loss: Loss::SoftmaxCrossEntropy } => {
            let (largest, sum) = shifted_exp_sum(gpu, x[0], width(0));
            gpu.map(len, |at| {
                // The host refuses a label that is no class, once the batch is done.
                let class = x[1].at(at).uint().min(width(0) - 1);
                sum.at(at).ln() - (x[0].at(at * width(0) + class) - largest.at(at))
            })
        }
        OpKind::LossGrad { loss: Loss::SoftmaxCrossEntropy } => {
            let (largest, sum) = shifted_exp_sum(gpu, x[0], columns);
            gpu.map(len, |at| {
                let (row, class) = (at / columns, at % columns);
                let probability = (x[0].at(at) - largest.at(row)).exp() / sum.at(row);
                (probability - class.eq(x[1].at(row).uint()).then(1.0)) * x[2].at(row)
            })
        }
        OpKind::Loss { loss } => gpu.map(len, |at| loss_and_grad(loss, x[0].at(at), x[1].at(at)).0),
        OpKind::LossGrad { loss } => {
            gpu.map(len, |at| loss_and_grad(loss, x[0].at(at), x[1].at(at)).1 * x[2].at(at))
        }

        OpKind::LayerNorm { epsilon } => {
            let (mean, variance) = row_moments(gpu, x[0], columns);
            gpu.map(len, |at| {
                (x[0].at(at) - mean.at(at / columns)) * scale(variance.at(at / columns), epsilon)
            })
        }
        OpKind::Normalize { epsilon } => gpu.map(len, |at| {
            (x[0].at(at) - x[1].at(at % columns)) * scale(x[2].at(at % columns), epsilon)
        }),
        OpKind::BatchNorm { epsilon } => gpu.map(len, |at| {
            (x[0].at(at) - x[1].at(at % columns)) * scale(x[1].at(at % columns + columns), epsilon)
        }),
        OpKind::Affine => {
            gpu.map(len, |at| x[0].at(at) * x[1].at(at % columns) + x[2].at(at % columns))
        }
        OpKind::Moments => {
            let axis = Axis::of_columns(x[0].len, columns);
            let mean = gpu.sum(axis, |at| share(x[0].at(at), true, axis.count));
            let squares = gpu.sum(axis, |at| (x[0].at(at) - mean.at(at % columns)).square());
            three_rows(gpu, axis, |column, count| {
                let squares = squares.at(column);
                [mean.at(column), squares / count, squares / (count - 1.0).max(1.0)]
            })
        }
        OpKind::DataSummary { epsilon } => {
            let axis = Axis::of_columns(x[0].len, columns);
            let sum = gpu.sum(axis, |at| x[0].at(at));
            let squares = gpu.sum(axis, |at| (x[0].at(at) - x[1].at(at % columns)).square());
            three_rows(gpu, axis, |column, count| {
                [count, sum.at(column), squares.at(column) + count * epsilon]
            })
        }

        OpKind::Dropout { rate, stream } => {
            let bits = draws(gpu, stream, x[1])?;
            gpu.map(len, |at| {
                x[0].at(at) * bits(at).ge(dropout_threshold(rate) as usize).then(1.0 / (1.0 - rate))
            })
        }
        OpKind::Uniform { stream, .. } => {
            let bits = draws(gpu, stream, x[0])?;
            gpu.map(len, |at| ((bits(at) >> 9).float() + 0.5) * UNIFORM_STEP)
        }
        OpKind::SampleNegatives { count, stream } => {
            let negatives = Selection::Negatives { count, stream, hash: hash(gpu, x[1])? };
            gpu.select(negatives, x[0], from(shapes[0], 1), len)
        }

        OpKind::Norm => gpu.norm(&Vec::from_iter((0..x.len()).map(|at| (x[at], width(at))))),
        OpKind::ClipByNorm { limit } => gpu.map(len, |at| {
            let norm = x[1].at(0);
            x[0].at(at) * norm.gt(limit).select::<Float>(Float::from(limit) / norm, 1.0)
        }),
        OpKind::L1Decay { factor } => gpu.map(len, |at| {
            x[1].at(at) + (x[0].at(at).gt(0.0).then(factor) - x[0].at(at).lt(0.0).then(factor))
        }),
        OpKind::ClipByValue { limit } => gpu.map(len, |at| {
            let value = x[0].at(at);
            value.is_finite().select::<Float>(clip(value, -limit, limit), value)
        }),
        _ => return None,
    })
}

/// The gradient of one input of `of`. `x` holds its inputs, its output and that one's gradient.
fn backward(
    gpu: &mut Lowering,
    of: &OpKind,
    input: usize,
    x: &[Tensor],
    shapes: &[&Shape],
    shape: &Shape,
) -> Option<Tensor> {
    let (y, dy, len) = (x[x.len() - 2], x[x.len() - 1], x[input].len);
    let columns = shape.last().unwrap_or(1);
    Some(match (of, input) {
        (&OpKind::Unary { function }, _) => {
            gpu.map(len, |at| unary_grad(function, x[0].at(at), y.at(at), dy.at(at)))
        }
        (OpKind::Where, 1) => gpu.map(len, |at| x[0].at(at).ne(0.0).then(dy.at(at))),
        (OpKind::Where, _) => gpu.map(len, |at| x[0].at(at).eq(0.0).then(dy.at(at))),
        (&OpKind::Gather { axis, ref indices }, _) => {
            let (inner, entries) = (from(shape, axis + 1), shape.span(axis..axis + 1, 1));
            let mut takers = Vec::from_iter(0..indices.len() as u32);
            takers.sort_by_key(|&taker| indices[taker as usize]);
            let start = |entry| takers.partition_point(|&at| indices[at as usize] < entry) as u32;
            let offsets = gpu.constant((0..=entries).map(start).collect());
            let takers = gpu.constant(takers);
            gpu.map(len, |at| {
                let (outer, entry) = (at / (entries * inner), at / inner % entries);
                SUM.over(offsets.uint(entry), offsets.uint(entry + 1), 1, |taker| {
                    dy.at((outer * indices.len() + takers.uint(taker)) * inner + at % inner)
                })
            })
        }
        (OpKind::Prelu, 0) => {
            gpu.map(len, |at| dy.at(at) * slope(x[0].at(at), x[1].at(at % columns)))
        }
        (OpKind::Prelu, _) => gpu.sum(Axis::of_columns(dy.len, columns), |at| {
            dy.at(at) * x[0].at(at).gt(0.0).select::<Float>(0.0, x[0].at(at))
        }),
        (OpKind::Affine, 0) => gpu.map(len, |at| dy.at(at) * x[1].at(at % columns)),
        (OpKind::Affine, _) => {
            gpu.sum(Axis::of_columns(dy.len, columns), |at| x[0].at(at) * dy.at(at))
        }
        (&OpKind::Normalize { epsilon }, _) => {
            gpu.map(len, |at| dy.at(at) * scale(x[2].at(at % columns), epsilon))
        }
        (&OpKind::LayerNorm { epsilon }, _) => {
            let (_, variance) = row_moments(gpu, x[0], columns);
            let scale = |row| scale(variance.at(row), epsilon);
            norm_grad(gpu, Axis::of_rows(len, columns), y, dy, |at| at / columns, scale)
        }
        (&OpKind::BatchNorm { epsilon }, _) => {
            let scale = |column| scale(x[1].at(column + columns), epsilon);
            norm_grad(gpu, Axis::of_columns(len, columns), y, dy, |at| at % columns, scale)
        }
        (&OpKind::SampleNegatives { count, stream }, _) => {
            let negatives = Selection::Negatives { count, stream, hash: hash(gpu, x[1])? };
            let width = from(shapes[0], 1);
            gpu.select_grad(negatives, dy, width, Count::from(Unit::Rows) * width)
        }
        _ => return None,
    })
}

/// Values from this axis on, in one entry of the axes before it.
fn from(shape: &Shape, axis: usize) -> usize {
    shape.span(axis..shape.rank(), 1)
}

fn along(shape: &Shape, axes: &std::ops::Range<usize>) -> Axis {
    let [outer, count, inner] =
        [0..axes.start, axes.clone(), axes.end..shape.rank()].map(|axes| Count::span(shape, axes));
    Axis { outer, count, inner }
}

/// The host's buffer that holds the batch's hash.
fn hash(gpu: &Lowering, tensor: Tensor) -> Option<usize> {
    (tensor.buffer < gpu.plan.buffers).then_some(tensor.buffer)
}

/// The random bits of each position.
fn draws(gpu: &mut Lowering, stream: u64, batch: Tensor) -> Option<impl Fn(Uint) -> Uint + use<>> {
    let seeds = gpu.tensor(2);
    gpu.push(Step::Draws { stream, hash: hash(gpu, batch)?, to: seeds.buffer });
    let mix = |bits: Uint, factor: u32| (bits ^ (bits >> 16)) * factor as usize;
    Some(move |at| MIXERS.into_iter().fold(seeds.uint(0) + seeds.uint(1) * at, mix))
}

fn share(value: Float, is_mean: bool, count: Count) -> Float {
    if is_mean { value / Uint::from(count).float() } else { value }
}

/// The largest of each row, and the sum of `exp(x - largest)`.
fn shifted_exp_sum(gpu: &mut Lowering, x: Tensor, width: usize) -> (Tensor, Tensor) {
    let rows = Axis::of_rows(x.len, width);
    let largest = gpu.max(rows, |at| x.at(at));
    (largest, gpu.sum(rows, |at| (x.at(at) - largest.at(at / width)).exp()))
}

/// The mean and the variance of each row.
fn row_moments(gpu: &mut Lowering, x: Tensor, width: usize) -> (Tensor, Tensor) {
    let rows = Axis::of_rows(x.len, width);
    let mean = gpu.sum(rows, |at| x.at(at) / width as f32);
    (mean, gpu.sum(rows, |at| (x.at(at) - mean.at(at / width)).square() / width as f32))
}

/// Includes what flows through the mean and the variance along `axis`. `group` takes a position to
/// the number of its mean.
fn norm_grad(
    gpu: &mut Lowering,
    axis: Axis,
    y: Tensor,
    dy: Tensor,
    group: impl Fn(Uint) -> Uint,
    scale: impl Fn(Uint) -> Float,
) -> Tensor {
    let shift = gpu.sum(axis, |at| share(dy.at(at), true, axis.count));
    let tilt = gpu.sum(axis, |at| share(y.at(at) * dy.at(at), true, axis.count));
    gpu.map(y.len, |at| {
        let group = group(at);
        (dy.at(at) - shift.at(group) - y.at(at) * tilt.at(group)) * scale(group)
    })
}

/// `rows` is given a column, and how many values it has.
fn three_rows(gpu: &mut Lowering, axis: Axis, rows: impl Fn(Uint, Float) -> [Float; 3]) -> Tensor {
    gpu.map(axis.inner * 3, |at| {
        let [first, second, third] = rows(at % axis.inner, Uint::from(axis.count).float());
        let row = at / axis.inner;
        row.eq(0).select::<Float>(first, row.eq(1).select::<Float>(second, third))
    })
}
