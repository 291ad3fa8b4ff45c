//! CPU kernels. Every sum runs in one fixed order, so results never depend on the threads.

mod backward;
mod batch_product;
mod clip;
mod elementwise;
mod embedding;
mod exp_log;
mod indexing;
mod layout;
mod loss;
mod math;
mod norm;
mod product;
mod random;
pub(crate) mod sequence;

use oarlock_graph::{Dim, OpKind, Shape};

pub(crate) use elementwise::{activate_all, all_finite};
pub(crate) use embedding::{Slots, pool, scatter};
pub(crate) use random::{Draws, write_batch_hash};
#[cfg(feature = "gpu")]
pub(crate) use {
    embedding::weighted,
    indexing::check_indices,
    random::{MIXERS, UNIFORM_STEP, dropout_threshold},
};

pub use embedding::{PADDING, RowIndex};
pub use product::{Epilogue, Instructions, Matrix, Multiplier, Packed, Product};

#[derive(Clone, Copy)]
pub(crate) struct Operand<'a> {
    pub values: &'a [f32],
    pub shape: &'a Shape,
}

/// What a kernel needs beside its operands.
pub(crate) struct Setting<'a> {
    pub rows: usize,
    /// Of the result.
    pub shape: &'a Shape,
    /// Holds nothing between ops.
    pub scratch: &'a mut Vec<f32>,
}

/// A value that an op cannot take.
pub(crate) enum Misfit {
    Class(f32),
    Index(f32),
    /// Of values that a mask selects.
    Count(usize),
}

/// Runs a dense op whose shapes `Program::verify` has accepted.
pub(crate) fn run<'a>(
    kind: &OpKind,
    mut operands: impl Iterator<Item = Operand<'a>> + Clone,
    setting: Setting,
    out: &mut [f32],
) -> Result<(), Misfit> {
    if let OpKind::Grad { of, input } = kind {
        backward::run(of, *input, operands, setting, out);
        return Ok(());
    }
    let Setting { rows, shape, scratch } = setting;
    // Values from this axis on, in one entry of the axes before it.
    let from = |shape: &Shape, axis: usize| shape.span(axis..shape.rank(), rows);
    if let OpKind::Concat { axis } = *kind {
        let mut start = 0;
        for part in operands {
            let width = from(part.shape, axis);
            layout::place(part.values, width, out, from(shape, axis), start);
            start += width;
        }
        return Ok(());
    }
    if let OpKind::Norm = kind {
        out.fill(clip::norm(operands.flat_map(|x| x.values.chunks(x.shape.last().unwrap_or(1)))));
        return Ok(());
    }
    if let OpKind::TakeGrad { axis } = *kind {
        let (len, inner) = (shape.span(axis..axis + 1, rows), from(shape, axis + 1));
        out.fill(0.0);
        operands.next();
        while let Some((indices, dy)) = operands.next().zip(operands.next()) {
            indexing::take_grad(dy.values, indices.values, len, inner, out);
        }
        return Ok(());
    }
    let place = |dim: Dim| dim.of(rows).unwrap_or(0);
    let mut next = || operands.next().expect("verify counted the inputs");
    let columns = shape.last().unwrap_or(1);
    match kind {
        OpKind::One => out.fill(1.0),
        &OpKind::Constant { value } => out.fill(value),
        OpKind::Values { values } => out.copy_from_slice(values),
        OpKind::Iota { .. } => (0..).zip(out).for_each(|(at, out)| *out = at as f32),
        &OpKind::Uniform { stream, .. } => random::uniform(Draws::new(stream, next().values), out),
        &OpKind::Take { axis } => {
            let (x, indices) = (next(), next().values);
            let (len, inner) = (x.shape.span(axis..axis + 1, rows), from(x.shape, axis + 1));
            indexing::check_indices(indices, len).map_err(Misfit::Index)?;
            indexing::take(x.values, indices, len, inner, out);
        }
        OpKind::TopK { .. } => indexing::top_k(next().values, columns, out),
        OpKind::Nonzero { .. } => {
            indexing::nonzero(next().values, columns, out).map_err(Misfit::Count)?
        }
        &OpKind::L1Decay { factor } => math::add_signs(next().values, factor, next().values, out),
        OpKind::NoGrad => out.fill(0.0),
        &OpKind::ClipByNorm { limit } => clip::by_norm(next().values, next().values[0], limit, out),
        &OpKind::ClipByValue { limit } => clip::by_value(next().values, limit, out),
        &OpKind::BatchMatmul { transpose_a, transpose_b } => {
            let (a, b, n) = (next(), next(), columns);
            let m = from(shape, shape.rank() - 2) / n;
            let k = from(a.shape, shape.rank() - 2) / m;
            let product = batch_product::Product { m, k, n, transpose_a, transpose_b };
            batch_product::multiply(product, a.values, b.values, scratch, out);
        }
        &OpKind::Unary { function } => math::unary(function, next().values, out),
        OpKind::Where => math::select(next().values, next().values, next().values, out),
        OpKind::Prelu => {
            let x = next().values;
            math::leak(x, next().values, x, out);
        }
        &OpKind::Transpose { first, second } => {
            let x = next();
            let spans =
                [first..first + 1, first + 1..second, second..second + 1, second + 1..shape.rank()];
            layout::transpose(x.values, spans.map(|axes| x.shape.span(axes, rows)), out);
        }
        OpKind::Gather { axis, indices } => {
            let x = next();
            layout::gather(x.values, from(x.shape, *axis), indices, from(shape, axis + 1), out);
        }
        &OpKind::LayerNorm { epsilon } => norm::layer_norm(next().values, columns, epsilon, out),
        &OpKind::Normalize { epsilon } => norm::normalize(
            next().values,
            next().values,
            norm::scales(next().values, epsilon, scratch),
            out,
        ),
        &OpKind::BatchNorm { epsilon } => {
            let (x, (means, rest)) = (next().values, next().values.split_at(columns));
            norm::normalize(x, means, norm::scales(&rest[..columns], epsilon, scratch), out);
        }
        OpKind::Affine => norm::affine(next().values, next().values, next().values, out),
        OpKind::Moments => norm::moments(next().values, out),
        &OpKind::DataSummary { epsilon } => {
            norm::data_summary(next().values, next().values, epsilon, out)
        }
        &OpKind::Dropout { rate, stream } => {
            random::dropout(next().values, rate, Draws::new(stream, next().values), out)
        }
        &OpKind::SampleNegatives { stream, .. } => {
            random::sample_negatives(next().values, rows, Draws::new(stream, next().values), out)
        }
        &OpKind::Binary { function } => {
            elementwise::binary(function, next().values, next().values, out)
        }
        &OpKind::Scale { scale, bias } => elementwise::scale(next().values, scale, bias, out),
        OpKind::Cast { .. } => {
            out.iter_mut().zip(next().values).for_each(|(out, x)| *out = x.trunc())
        }
        &OpKind::Activate { activation } => {
            out.copy_from_slice(next().values);
            activate_all(activation, out);
        }
        &OpKind::ActivateGrad { activation } => {
            elementwise::activate_grad(activation, next().values, next().values, out)
        }
        OpKind::Slice { axis, range } => {
            let x = next();
            let start = place(range.start) * from(shape, axis + 1);
            layout::take(x.values, from(x.shape, *axis), start, out, from(shape, *axis));
        }
        &OpKind::Pad { axis, start, .. } => {
            let x = next();
            out.fill(0.0);
            layout::place(
                x.values,
                from(x.shape, axis),
                out,
                from(shape, axis),
                place(start) * from(shape, axis + 1),
            );
        }
        OpKind::Reduce { axes, mean } => {
            let x = next();
            layout::reduce(
                x.values,
                x.shape.span(axes.clone(), rows),
                from(x.shape, axes.end),
                *mean,
                out,
            );
        }
        OpKind::Expand { axes, mean, .. } => {
            layout::expand(
                next().values,
                shape.span(axes.clone(), rows),
                from(shape, axes.end),
                *mean,
                out,
            );
        }
        OpKind::Softmax => loss::softmax(next().values, columns, out),
        OpKind::MaskedSoftmax => math::masked_softmax(next().values, next().values, columns, out),
        OpKind::SoftmaxGrad => loss::softmax_grad(next().values, next().values, columns, out),
        &OpKind::Loss { loss } => {
            loss::forward(loss, next().values, next().values, out).map_err(Misfit::Class)?
        }
        &OpKind::LossGrad { loss } => {
            loss::backward(loss, next().values, next().values, next().values, out)
        }
        _ => unreachable!("`{}` is planned as another action", kind.name()),
    }
    Ok(())
}
