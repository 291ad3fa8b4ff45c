//! The kernel of each `Grad` op.

use oarlock_graph::OpKind;

use super::random::Draws;
use super::{Operand, Setting, layout, math, norm, random};

/// The gradient of one input of `of`. `operands` are its inputs, its output and that one's gradient.
pub(super) fn run<'a>(
    of: &OpKind,
    input: usize,
    operands: impl Iterator<Item = Operand<'a>> + Clone,
    Setting { rows, shape, scratch, .. }: Setting,
    out: &mut [f32],
) {
    let x = |at: usize| operands.clone().nth(at).expect("autodiff gave every input").values;
    let count = operands.clone().count();
    let (y, dy, columns) = (x(count - 2), x(count - 1), shape.last().unwrap_or(1));
    match (of, input) {
        (&OpKind::Unary { function }, _) => math::unary_grad(function, x(0), y, dy, out),
        (OpKind::Where, _) => math::select_grad(x(0), input == 1, dy, out),
        (OpKind::Gather { axis, indices }, _) => {
            let from = |axis| shape.span(axis..shape.rank(), rows);
            layout::scatter_add(dy, indices, from(axis + 1), out, from(*axis));
        }
        (OpKind::Prelu, 0) => math::leak(x(0), x(1), dy, out),
        (OpKind::Prelu, _) => math::slope_grad(x(0), dy, out),
        (OpKind::Affine, 0) => norm::scale_columns(dy, x(1), out),
        (OpKind::Affine, _) => norm::column_dots(x(0), dy, out),
        (&OpKind::LayerNorm { epsilon }, _) => {
            norm::layer_norm_grad(x(0), y, dy, columns, epsilon, out)
        }
        (&OpKind::Normalize { epsilon }, _) => {
            norm::scale_columns(dy, norm::scales(x(2), epsilon, scratch), out)
        }
        (&OpKind::BatchNorm { epsilon }, _) => {
            norm::batch_norm_grad(y, dy, &x(1)[columns..2 * columns], epsilon, scratch, out)
        }
        (&OpKind::SampleNegatives { stream, .. }, _) => {
            random::sample_negatives_grad(dy, rows, Draws::new(stream, x(1)), out)
        }
        _ => unreachable!("the gradient of `{}` is written with other ops", of.name()),
    }
}
