//! Softmax and the losses, with their gradients.

use oarlock_graph::Loss;

use super::elementwise::{sigmoid, zip_with};
use super::exp_log::{exp, ln};
use super::indexing::check_indices;

#[multiversion::multiversion(targets("x86_64+avx2"))]
pub(super) fn softmax(x: &[f32], classes: usize, out: &mut [f32]) {
    for (x, out) in x.chunks_exact(classes).zip(out.chunks_exact_mut(classes)) {
        let largest = x.iter().copied().fold(f32::NEG_INFINITY, f32::max);
        out.iter_mut().zip(x).for_each(|(out, x)| *out = x - largest);
    }
    // All rows at once, since one may be too short to fill a vector.
    out.iter_mut().for_each(|out| *out = exp(*out));
    for out in out.chunks_exact_mut(classes) {
        let sum: f32 = out.iter().sum();
        out.iter_mut().for_each(|out| *out /= sum);
    }
}

pub(super) fn softmax_grad(y: &[f32], dy: &[f32], classes: usize, out: &mut [f32]) {
    let rows = y.chunks_exact(classes).zip(dy.chunks_exact(classes));
    for ((y, dy), out) in rows.zip(out.chunks_exact_mut(classes)) {
        let dot: f32 = y.iter().zip(dy).map(|(y, dy)| y * dy).sum();
        zip_with(y, dy, out, |y, dy| y * (dy - dot));
    }
}

/// Fails with the first label that is not one of the classes.
pub(super) fn forward(loss: Loss, x: &[f32], labels: &[f32], out: &mut [f32]) -> Result<(), f32> {
    match loss {
        Loss::Log => zip_with(x, labels, out, |p, y| {
            -y * ln(p + Loss::LOG_EPSILON) - (1.0 - y) * ln(1.0 - p + Loss::LOG_EPSILON)
        }),
        Loss::Logit => {
            zip_with(x, labels, out, |z, y| z.max(0.0) - z * y + libm::log1pf(exp(-z.abs())))
        }
        Loss::SquaredError => zip_with(x, labels, out, |x, y| (x - y) * (x - y)),
        Loss::SoftmaxCrossEntropy => {
            check_indices(labels, x.len() / labels.len())?;
            let rows = x.chunks_exact(x.len() / labels.len());
            for ((logits, &class), out) in rows.zip(labels).zip(out) {
                let (largest, sum) = shifted_exp_sum(logits);
                *out = ln(sum) - (logits[class as usize] - largest);
            }
        }
    }
    Ok(())
}

pub(super) fn backward(loss: Loss, x: &[f32], labels: &[f32], dy: &[f32], out: &mut [f32]) {
    let width = x.len() / labels.len();
    match loss {
        Loss::Log => zip_with(x, labels, out, |p, y| {
            -y / (p + Loss::LOG_EPSILON) + (1.0 - y) / (1.0 - p + Loss::LOG_EPSILON)
        }),
        Loss::Logit => zip_with(x, labels, out, |z, y| sigmoid(z) - y),
        Loss::SquaredError => zip_with(x, labels, out, |x, y| 2.0 * (x - y)),
        Loss::SoftmaxCrossEntropy => {
            softmax(x, width, out);
            // The forward op has checked the classes.
            out.chunks_exact_mut(width)
                .zip(labels)
                .for_each(|(out, &class)| out[class as usize] -= 1.0);
        }
    }
    for (out, dy) in out.chunks_exact_mut(width).zip(dy) {
        out.iter_mut().for_each(|out| *out *= dy);
    }
}

/// The largest logit, and the sum of `exp(logit - largest)`.
fn shifted_exp_sum(logits: &[f32]) -> (f32, f32) {
    let largest = logits.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    (largest, logits.iter().map(|x| exp(x - largest)).sum())
}
