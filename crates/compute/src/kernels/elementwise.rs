use multiversion::multiversion;
use oarlock_graph::{Activation, Binary};

use super::exp_log::{exp, tanh};

#[multiversion(targets("x86_64+avx2"))]
pub(crate) fn all_finite(values: &[f32]) -> bool {
    // No early exit, so that the loop is vectorised.
    values.iter().fold(0, |most, value| (value.to_bits() & 0x7fff_ffff).max(most))
        < f32::INFINITY.to_bits()
}

#[multiversion(targets("x86_64+avx2"))]
pub(super) fn binary(function: Binary, a: &[f32], b: &[f32], out: &mut [f32]) {
    match function {
        Binary::Add => zip_with(a, b, out, |a, b| a + b),
        Binary::Sub => zip_with(a, b, out, |a, b| a - b),
        Binary::Mul => zip_with(a, b, out, |a, b| a * b),
        Binary::Div => zip_with(a, b, out, |a, b| a / b),
        Binary::Greater => zip_with(a, b, out, |a, b| f32::from(a > b)),
        Binary::Equal => zip_with(a, b, out, |a, b| f32::from(a == b)),
    }
}

#[multiversion(targets("x86_64+avx2"))]
pub(super) fn scale(x: &[f32], scale: f32, bias: f32, out: &mut [f32]) {
    out.iter_mut().zip(x).for_each(|(out, x)| *out = x * scale + bias);
}

#[multiversion(targets("x86_64+avx2"))]
pub(crate) fn activate_all(activation: Activation, values: &mut [f32]) {
    match activation {
        // `max` would hide a NaN, and a branch becomes a masked store, which is slow on AMD.
        Activation::Relu => values.iter_mut().for_each(|x| {
            *x = f32::from_bits(x.to_bits() & u32::from(*x < 0.0).wrapping_sub(1));
        }),
        Activation::Sigmoid => values.iter_mut().for_each(|x| *x = sigmoid(*x)),
        Activation::Tanh => values.iter_mut().for_each(|x| *x = tanh(*x)),
        _ => {}
    }
}

#[multiversion(targets("x86_64+avx2"))]
pub(super) fn activate_grad(activation: Activation, y: &[f32], dy: &[f32], out: &mut [f32]) {
    match activation {
        Activation::Relu => zip_with(y, dy, out, |y, dy| if y > 0.0 { dy } else { 0.0 }),
        Activation::Sigmoid => zip_with(y, dy, out, |y, dy| dy * y * (1.0 - y)),
        Activation::Tanh => zip_with(y, dy, out, |y, dy| dy * (1.0 - y * y)),
        _ => out.copy_from_slice(dy),
    }
}

#[inline(always)]
pub(super) fn sigmoid(x: f32) -> f32 {
    1.0 / (1.0 + exp(-x))
}

#[inline(always)]
pub(super) fn zip_with(a: &[f32], b: &[f32], out: &mut [f32], function: impl Fn(f32, f32) -> f32) {
    for ((out, a), b) in out.iter_mut().zip(a).zip(b) {
        *out = function(*a, *b);
    }
}
