//! The update formulas, for a sparse row or a run of dense weights alike.
//!
//! State is laid out in planes of one float a weight, followed by any scalars. No formula fuses a
//! multiply with an add, so vector and scalar code round alike and slicing changes no bit.

use multiversion::multiversion;
use oarlock_graph::{Formula, Rule};

use crate::planes::Planes;
use crate::subnormal::flush;

/// Applies one gradient. `state` is [`Rule::state_len`] long.
#[multiversion(targets("x86_64+avx2"))]
pub fn update(rule: Rule, weights: &mut [f32], state: &mut [f32], gradient: &[f32]) {
    step(rule, weights, state, gradient);
}

/// Likewise for some of a parameter's weights, with their part of each plane and then the scalars.
#[multiversion(targets("x86_64+avx2"))]
pub(crate) fn update_part(
    rule: Rule,
    weights: &mut [f32],
    planes: &mut [&mut [f32]],
    gradient: &[f32],
) {
    let mut planes = Vec::from_iter(planes.iter_mut().map(|plane| &mut **plane));
    step(rule, weights, &mut planes[..], gradient);
}

/// Applies gradient `i` to row `rows[i]` of `table`, whose rows are `dim` weights and their state.
#[multiversion(targets("x86_64+avx2"))]
pub fn update_rows(rule: Rule, dim: usize, table: &mut [f32], rows: &[u32], gradients: &[f32]) {
    self::with_constant_dim!(update_each(dim, rule, table, rows, gradients));
}

#[inline(always)]
fn update_each(dim: usize, rule: Rule, table: &mut [f32], rows: &[u32], gradients: &[f32]) {
    let width = dim + rule.state_len(dim);
    for (&row, gradient) in rows.iter().zip(gradients.chunks_exact(dim)) {
        let (weights, state) = table[row as usize * width..][..width].split_at_mut(dim);
        step(rule, weights, state, gradient);
    }
}

/// Makes `out` the `values` times `scale`.
#[multiversion(targets("x86_64+avx2"))]
pub fn scale_into(values: &[f32], scale: f32, out: &mut [f32]) {
    out.iter_mut().zip(values).for_each(|(out, value)| *out = value * scale);
}

#[multiversion(targets("x86_64+avx2"))]
pub fn all_finite(values: &[f32]) -> bool {
    is_finite(values)
}

/// No early exit, so that the loop is vectorised.
#[inline(always)]
pub(crate) fn is_finite(values: &[f32]) -> bool {
    values.iter().fold(true, |all, value| all & (value.abs() < f32::INFINITY))
}

#[inline(always)]
pub(crate) fn step<'a>(
    rule: Rule,
    weights: &mut [f32],
    mut state: impl Planes<'a>,
    gradient: &[f32],
) {
    let (len, rate) = (weights.len(), rule.rate);
    let gradient = &gradient[..len];
    let decayed = |w: f32, g: f32| g + rule.weight_decay * w;
    let pairs = weights.iter_mut().zip(gradient).map(|(w, &g)| (decayed(*w, g), w));
    match rule.formula {
        Formula::Sgd => pairs.for_each(|(g, w)| *w -= rate * g),
        Formula::Momentum { momentum, nesterov } => {
            for ((g, w), u) in pairs.zip(state.cut(len)) {
                *u = flush(momentum * *u + g);
                *w -= rate * if nesterov { g + momentum * *u } else { *u };
            }
        }
        Formula::Adagrad { epsilon, per_row: true, .. } => {
            let sum = &mut state.cut(1)[0];
            *sum += row_adagrad::mean_square(rule, weights, gradient);
            row_adagrad::descend(rule, row_adagrad::rate(rule, *sum, epsilon), weights, gradient);
        }
        Formula::Adagrad { epsilon, per_row: false, .. } => {
            for ((g, w), sum) in pairs.zip(state.cut(len)) {
                *sum += g * g;
                *w -= rate * g / (sum.sqrt() + epsilon);
            }
        }
        Formula::Adam { beta1, beta2, epsilon, of_step } => {
            let (first, second, scalars) = (state.cut(len), state.cut(len), state.cut(2));
            let seen = count_update([beta1, beta2], of_step, scalars);
            let (rate, unbias) = (rate / seen[0], 1.0 / seen[1]);
            for (((g, w), m), v) in pairs.zip(first).zip(second) {
                *m = flush(beta1 * *m + (1.0 - beta1) * g);
                *v = flush(beta2 * *v + (1.0 - beta2) * g * g);
                *w -= rate * *m / ((*v * unbias).sqrt() + epsilon);
            }
        }
        Formula::RmsProp { rho, epsilon, momentum, centered } => {
            let (squares, velocities) = (state.cut(len), state.cut(len));
            let means = if centered { state.cut(len) } else { &mut [] };
            for (at, (((g, w), r), u)) in pairs.zip(squares).zip(velocities).enumerate() {
                *r = flush(rho * *r + (1.0 - rho) * g * g);
                let mut spread = *r;
                if centered {
                    means[at] = flush(rho * means[at] + (1.0 - rho) * g);
                    // Rounding can leave a steady gradient's variance just below zero.
                    spread = (spread - means[at] * means[at]).max(0.0);
                }
                *u = flush(momentum * *u + rate * g / (spread + epsilon).sqrt());
                *w -= *u;
            }
        }
        Formula::Running { keep, share } => {
            pairs.for_each(|(g, w)| *w = flush(keep * *w + share * g))
        }
        Formula::Pslib(pslib) => crate::pslib::step(pslib, rate, weights, state, gradient),
        Formula::Ftrl { .. } => {
            // z is kept multiplied by the rate, so that a rate of 0 divides nothing.
            let (linear, squares) = (state.cut(len), state.cut(len));
            for (((g, w), z), n) in pairs.zip(&mut *linear).zip(&mut *squares) {
                let before = n.sqrt();
                *n += g * g;
                *z += rate * g - (n.sqrt() - before) * *w;
            }
            settle(rule, weights, linear, squares);
        }
    }
}

/// The parts of Adagrad with one sum of squares for a row.
pub(crate) mod row_adagrad {
    use oarlock_graph::Rule;

    #[inline(always)]
    pub fn mean_square(rule: Rule, weights: &[f32], gradient: &[f32]) -> f32 {
        let pairs = weights.iter().zip(&gradient[..weights.len()]);
        let decayed = pairs.map(|(w, g)| g + rule.weight_decay * w);
        decayed.map(|g| g * g).sum::<f32>() / weights.len() as f32
    }

    #[inline(always)]
    pub fn rate(rule: Rule, sum: f32, epsilon: f32) -> f32 {
        rule.rate / (sum.sqrt() + epsilon)
    }

    #[inline(always)]
    pub fn descend(rule: Rule, rate: f32, weights: &mut [f32], gradient: &[f32]) {
        let moved = |w: f32, g: f32| w - rate * (g + rule.weight_decay * w);
        let (gradient, last) = gradient[..weights.len()].as_chunks::<8>();
        let (weights, rest) = weights.as_chunks_mut::<8>();
        // By value, or the compiler fears that the two overlap and goes weight by weight.
        for (w, &g) in weights.iter_mut().zip(gradient) {
            *w = std::array::from_fn(|at| moved(w[at], g[at]));
        }
        rest.iter_mut().zip(last).for_each(|(w, &g)| *w = moved(*w, g));
    }
}

/// Adam's two `1 - beta^t`, which `scalars` keep, and which start at 0 like the rest of the state.
///
/// They are kept negative in a row that follows the job's step, so a saved row that has counted its
/// own updates goes on doing so. A row that comes from a longer job does not start again.
#[inline(always)]
fn count_update(betas: [f32; 2], of_step: Option<[f32; 2]>, scalars: &mut [f32]) -> [f32; 2] {
    let of_step = of_step.filter(|_| scalars[0] <= 0.0);
    std::array::from_fn(|at| {
        let own = betas[at] * scalars[at].abs() + (1.0 - betas[at]);
        scalars[at] = of_step.map_or(own, |of_step| -own.max(of_step[at]));
        scalars[at].abs()
    })
}

/// Sets weights that are a function of the state, after a step or after geo deltas were added.
#[inline(always)]
pub(crate) fn settle(rule: Rule, weights: &mut [f32], linear: &[f32], squares: &[f32]) {
    let Formula::Ftrl { l1, l2, beta } = rule.formula else { return };
    let rate = rule.rate;
    // A weight that has had no gradient keeps its starting value.
    for ((w, z), n) in weights.iter_mut().zip(linear).zip(squares).filter(|(_, n)| **n > 0.0) {
        *w = if z.abs() <= rate * l1 {
            0.0
        } else {
            (z.signum() * rate * l1 - z) / (beta + n.sqrt() + rate * l2)
        };
    }
}

/// Calls `$kernel` with the common row widths as constants, which turns its inner loops into
/// single vector instructions.
macro_rules! with_constant_dim {
    ($kernel:ident($dim:expr, $($argument:expr),*)) => {
        match $dim {
            1 => $kernel(1, $($argument),*),
            8 => $kernel(8, $($argument),*),
            16 => $kernel(16, $($argument),*),
            dim => $kernel(dim, $($argument),*),
        }
    };
}
pub(crate) use with_constant_dim;

#[cfg(test)]
mod tests {
    use oarlock_graph::Optimizer;

    use super::*;

    fn after(optimizer: Optimizer, mut weights: Vec<f32>, gradients: &[&[f32]]) -> Vec<f32> {
        let rule = Rule::from(optimizer);
        let mut state = vec![rule.initial_state(); rule.state_len(weights.len())];
        gradients.iter().for_each(|gradient| update(rule, &mut weights, &mut state, gradient));
        weights
    }

    fn assert_close(found: &[f32], wanted: &[f32]) {
        assert!(
            found.iter().zip(wanted).all(|(a, b)| (a - b).abs() < 1e-5),
            "{found:?} against {wanted:?}"
        );
    }

    #[test]
    fn row_adagrad_shares_the_mean_square() {
        // G = (1 + 49) / 2 = 25.
        assert_close(&after(Optimizer::adagrad(0.5), vec![0.0, 1.0], &[&[1.0, 7.0]]), &[-0.1, 0.3]);
    }

    #[test]
    fn weight_decay_joins_the_gradient_before_the_rule() {
        let decaying = Optimizer::adagrad(0.5).with("weight_decay", 0.5).unwrap();
        assert_close(&after(decaying, vec![0.0, 2.0], &[&[1.0, 6.0]]), &[-0.1, 1.3]);
    }

    #[test]
    fn lazy_adam_counts_the_jobs_steps_unless_a_row_has_counted_its_own() {
        let moved = |rules: &[Rule]| {
            let (mut weights, mut state) = ([0.0], [0.0; 4]);
            rules.iter().for_each(|&rule| update(rule, &mut weights, &mut state, &[1.0]));
            weights[0]
        };
        let (own, lazy) = (Rule::from(Optimizer::adam(1.0)), Rule::from(Optimizer::lazy_adam(1.0)));
        // At t = 10, (0.1 / (1 - 0.9^t)) / sqrt(0.001 / (1 - 0.999^t)).
        assert_close(&[moved(&[own.after(9)]), moved(&[lazy.after(8)])], &[-1.0, -0.484_426]);
        assert_eq!(moved(&[own, lazy.after(9)]), moved(&[own, own]));
    }

    #[test]
    fn ftrl_follows_its_formula_and_zeroes_small_weights() {
        let ftrl = Optimizer::ftrl(0.5)
            .with("l1", 1.0)
            .and_then(|o| o.with("l2", 2.0))
            .and_then(|o| o.with("beta", 1.0));
        // First z = 3, n = 9, w = -2 / (4 / 0.5 + 2); then z = 3 + 4 + (2 / 0.5) * 0.2, n = 25.
        let weights = after(ftrl.unwrap(), vec![0.0, 0.0], &[&[3.0, 0.5], &[4.0, 0.25]]);
        assert_close(&weights, &[-6.8 / 14.0, 0.0]);
        assert_eq!(weights[1], 0.0);
    }
}
