//! pslib's update formulas. Their state is laid out as in Paddle's saved tables.

use oarlock_graph::{Pslib, PslibKind};

use crate::planes::Planes;
use crate::subnormal::flush;

/// Adam's last two floats are the powers of its betas; all else starts at zero.
pub(crate) fn start(rule: Pslib, state: &mut [f32]) {
    state.fill(0.0);
    if let (PslibKind::Adam { beta1, beta2, .. }, [.., first, second]) = (rule.kind, state) {
        (*first, *second) = (beta1, beta2);
    }
}

/// What turns the mean gradient of a step's `examples` into the one that the rule takes.
#[inline(always)]
pub(crate) fn gradient_scale(rule: Pslib, examples: f32, shows: u32) -> f32 {
    match rule.kind {
        PslibKind::Adagrad { show_scale: true, .. } | PslibKind::AdagradV2 { show_scale: true } => {
            examples / shows.max(1) as f32
        }
        _ => examples,
    }
}

#[inline(never)]
pub(crate) fn step<'a>(
    rule: Pslib,
    rate: f32,
    weights: &mut [f32],
    state: impl Planes<'a>,
    gradient: &[f32],
) {
    step_scaled(rule, rate, weights, state, (gradient, 1.0));
}

#[inline(always)]
pub(crate) fn step_scaled<'a>(
    rule: Pslib,
    rate: f32,
    weights: &mut [f32],
    mut state: impl Planes<'a>,
    (gradient, scale): (&[f32], f32),
) {
    let len = weights.len();
    let gradient = gradient[..len].iter().map(|g| g * scale);
    let mean_square = || gradient.clone().map(|g| g * g).sum::<f32>() / len as f32;
    let pairs = weights.iter_mut().zip(gradient.clone());
    match rule.kind {
        PslibKind::Naive => pairs.for_each(|(w, g)| *w -= rate * g),
        PslibKind::Adagrad { initial_g2sum: c, per_row: true, .. } => {
            let sum = &mut state.cut(1)[0];
            let rate = rate * (c / (c + *sum)).sqrt();
            pairs.for_each(|(w, g)| *w -= rate * g);
            *sum += mean_square();
        }
        PslibKind::Adagrad { initial_g2sum: c, per_row: false, .. } => {
            for ((w, g), sum) in pairs.zip(state.cut(len)) {
                *w -= rate * (c / (c + *sum)).sqrt() * g;
                *sum += g * g;
            }
        }
        PslibKind::AdagradV2 { .. } => {
            let sum = &mut state.cut(1)[0];
            *sum += mean_square();
            let rate = rate / (sum.sqrt() + 1e-8);
            pairs.for_each(|(w, g)| *w -= rate * g);
        }
        PslibKind::Adam { beta1, beta2, epsilon, per_row } => {
            let kept = if per_row { 1 } else { len };
            let (first, second, powers) = (state.cut(kept), state.cut(kept), state.cut(2));
            let rate = rate * (1.0 - powers[1]).sqrt() / (1.0 - powers[0]);
            let mut sums = (0.0, 0.0);
            for (at, (w, g)) in pairs.enumerate() {
                let m = beta1 * first[at % kept] + (1.0 - beta1) * g;
                let v = beta2 * second[at % kept] + (1.0 - beta2) * g * g;
                *w -= rate * m / (v.sqrt() + epsilon);
                sums = (sums.0 + m, sums.1 + v);
                if !per_row {
                    (first[at], second[at]) = (flush(m), flush(v));
                }
            }
            if per_row {
                (first[0], second[0]) = (flush(sums.0 / len as f32), flush(sums.1 / len as f32));
            }
            (powers[0], powers[1]) = (flush(powers[0] * beta1), flush(powers[1] * beta2));
        }
    }
    weights.iter_mut().for_each(|w| *w = w.clamp(rule.min_bound, rule.max_bound));
}
