//! Element-wise functions whose gradients need their inputs.

use multiversion::multiversion;
use oarlock_graph::Unary;

use super::elementwise::zip_with;
use super::exp_log::{exp, ln};

#[multiversion(targets("x86_64+avx2"))]
pub(super) fn unary(function: Unary, x: &[f32], out: &mut [f32]) {
    match function {
        Unary::Exp => map(x, out, exp),
        Unary::Log => map(x, out, ln),
        Unary::Sqrt => map(x, out, f32::sqrt),
        Unary::Pow { exponent } => power(x, exponent, out),
        // Not `clamp`, which panics on the bounds of a damaged program.
        Unary::Clip { min, max } => map(x, out, |x| {
            if x < min {
                min
            } else if x > max {
                max
            } else {
                x
            }
        }),
    }
}

#[multiversion(targets("x86_64+avx2"))]
pub(super) fn unary_grad(function: Unary, x: &[f32], y: &[f32], dy: &[f32], out: &mut [f32]) {
    match function {
        Unary::Exp => zip_with(y, dy, out, |y, dy| dy * y),
        Unary::Log => zip_with(x, dy, out, |x, dy| dy / x),
        Unary::Sqrt => zip_with(y, dy, out, |y, dy| 0.5 * dy / y),
        Unary::Pow { exponent: 0.0 } => out.fill(0.0),
        Unary::Pow { exponent } => {
            power(x, exponent - 1.0, out);
            out.iter_mut().zip(dy).for_each(|(out, dy)| *out *= exponent * dy);
        }
        Unary::Clip { min, max } => {
            zip_with(x, dy, out, |x, dy| if (min <= x) & (x <= max) { dy } else { 0.0 })
        }
    }
}

/// The usual exponents, and those of their gradients, are a vector instruction or three.
#[inline(always)]
fn power(x: &[f32], exponent: f32, out: &mut [f32]) {
    match exponent {
        1.0 => out.copy_from_slice(x),
        2.0 => map(x, out, |x| x * x),
        3.0 => map(x, out, |x| x * x * x),
        0.5 => map(x, out, f32::sqrt),
        -0.5 => map(x, out, |x| 1.0 / x.sqrt()),
        -1.0 => map(x, out, |x| 1.0 / x),
        -1.5 => map(x, out, |x| 1.0 / (x * x.sqrt())),
        -2.0 => map(x, out, |x| 1.0 / (x * x)),
        _ => map(x, out, |x| libm::powf(x, exponent)),
    }
}

#[multiversion(targets("x86_64+avx2"))]
pub(super) fn select(condition: &[f32], a: &[f32], b: &[f32], out: &mut [f32]) {
    for (((out, &condition), &a), &b) in out.iter_mut().zip(condition).zip(a).zip(b) {
        *out = if condition != 0.0 { a } else { b };
    }
}

/// For the side that is chosen where the condition's truth is `side`.
#[multiversion(targets("x86_64+avx2"))]
pub(super) fn select_grad(condition: &[f32], side: bool, dy: &[f32], out: &mut [f32]) {
    zip_with(condition, dy, out, |condition, dy| if (condition != 0.0) == side { dy } else { 0.0 });
}

/// Takes the exponentials in one run, since rows may be shorter than a vector.
#[multiversion(targets("x86_64+avx2"))]
pub(super) fn masked_softmax(x: &[f32], mask: &[f32], width: usize, out: &mut [f32]) {
    zip_with(x, mask, out, |x, mask| if mask != 0.0 { x } else { f32::MIN });
    for row in out.chunks_exact_mut(width) {
        let largest = row.iter().copied().fold(f32::MIN, f32::max);
        row.iter_mut().for_each(|x| *x -= largest);
    }
    for (out, &mask) in out.iter_mut().zip(mask) {
        // Masked values skip the range where results are subnormal, and slow.
        let (x, factor) = if mask != 0.0 { (*out, 1.0) } else { (0.0, 0.0) };
        *out = exp(x) * factor;
    }
    for row in out.chunks_exact_mut(width) {
        // The largest gives 1, so only a row that is all masked sums to less.
        let scale = 1.0 / row.iter().sum::<f32>().max(1.0);
        row.iter_mut().for_each(|x| *x *= scale);
    }
}

/// `values`, times their column's slope where `x` is not above 0. With `x` for the values it is
/// PReLU, and with the output's gradient it is the gradient of `x`.
#[multiversion(targets("x86_64+avx2"))]
pub(super) fn leak(x: &[f32], slopes: &[f32], values: &[f32], out: &mut [f32]) {
    let width = slopes.len();
    let rows = x.chunks_exact(width).zip(values.chunks_exact(width));
    for ((x, values), out) in rows.zip(out.chunks_exact_mut(width)) {
        for (((out, &x), &value), &slope) in out.iter_mut().zip(x).zip(values).zip(slopes) {
            *out = value * if x > 0.0 { 1.0 } else { slope };
        }
    }
}

#[multiversion(targets("x86_64+avx2"))]
pub(super) fn slope_grad(x: &[f32], dy: &[f32], out: &mut [f32]) {
    sum_columns(x, dy, out, |x, dy| dy * if x > 0.0 { 0.0 } else { x });
}

/// `gradient`, with `factor` times the sign of each of `weights`.
#[multiversion(targets("x86_64+avx2"))]
pub(super) fn add_signs(weights: &[f32], factor: f32, gradient: &[f32], out: &mut [f32]) {
    zip_with(weights, gradient, out, |w, g| g + factor * (f32::from(w > 0.0) - f32::from(w < 0.0)));
}

/// Sums `term` over rows as wide as `out`.
#[inline(always)]
pub(super) fn sum_columns(a: &[f32], b: &[f32], out: &mut [f32], term: impl Fn(f32, f32) -> f32) {
    out.fill(0.0);
    for (a, b) in a.chunks_exact(out.len()).zip(b.chunks_exact(out.len())) {
        out.iter_mut().zip(a).zip(b).for_each(|((out, &a), &b)| *out += term(a, b));
    }
}

#[inline(always)]
pub(super) fn map(x: &[f32], out: &mut [f32], function: impl Fn(f32) -> f32) {
    out.iter_mut().zip(x).for_each(|(out, &x)| *out = function(x));
}
