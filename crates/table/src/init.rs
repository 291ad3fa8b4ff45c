use oarlock_graph::Distribution;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::hash::mix;

const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;
/// A draw is a whole number from `-DRAWS` to below `DRAWS`.
const DRAWS: f32 = (1 << 23) as f32;
/// The chance that a normal value lies more than two deviations above its mean.
const BEYOND_TWO: f32 = 0.022_75;

/// Starting values as a function of place alone. Saved models predict unseen keys with it, so the
/// function never changes.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Init {
    distribution: Distribution,
    stream: u64,
}

impl Init {
    pub fn new(distribution: Distribution, seed: u64, name: &str) -> Self {
        Self { distribution, stream: xxh3_64_with_seed(name.as_bytes(), seed) }
    }

    pub fn zeros() -> Self {
        Self { distribution: Distribution::Constant(0.0), stream: 0 }
    }

    /// Uniform in [0, 1), by this variable's seed, the key and the step.
    pub(crate) fn chance(&self, key: u64, step: u64) -> f64 {
        (mix(mix(key ^ !self.stream).wrapping_add(step.wrapping_mul(GOLDEN))) >> 11) as f64
            / (1_u64 << 53) as f64
    }

    /// The starting row of `key`.
    #[inline(always)]
    pub fn row(&self, key: u64, out: &mut [f32]) {
        match &self.distribution {
            Distribution::Constant(value) => out.fill(*value),
            Distribution::Uniform(limit) => self.draw(key, out, |draw| draw * (limit / DRAWS)),
            Distribution::Between { low, high } => {
                self.draw(key, out, |draw| low + (draw + DRAWS) * ((high - low) / (2.0 * DRAWS)))
            }
            &Distribution::Normal { mean, std, truncated } => {
                self.normal_row(key, mean, std, truncated, out)
            }
            Distribution::Values(values) => {
                let row = usize::try_from(key)
                    .ok()
                    .and_then(|key| values.chunks_exact(out.len()).nth(key));
                match row {
                    Some(row) => out.copy_from_slice(row),
                    None => out.fill(0.0),
                }
            }
        }
    }

    /// The starting values of a dense parameter from element `offset` on.
    pub fn dense(&self, offset: usize, out: &mut [f32]) {
        for (at, out) in (offset as u64..).zip(out.chunks_exact_mut(1)) {
            self.row(at, out);
        }
    }

    #[inline(always)]
    fn draw(&self, key: u64, out: &mut [f32], value: impl Fn(f32) -> f32) {
        // A cheap 32-bit hash for each value, so that a whole row is one vector operation.
        let hash = mix(key.wrapping_add(GOLDEN) ^ self.stream);
        let (first, step) = (hash as u32, (hash >> 32) as u32 | 1);
        for (at, out) in out.iter_mut().enumerate() {
            let bits = first.wrapping_add(step.wrapping_mul(at as u32));
            let bits = (bits ^ (bits >> 16)).wrapping_mul(0x85eb_ca6b);
            let bits = (bits ^ (bits >> 13)).wrapping_mul(0xc2b2_ae35);
            *out = value((bits as i32 >> 8) as f32);
        }
    }

    /// Out of line, so that the loops around `row` stay small for the other kinds.
    #[inline(never)]
    fn normal_row(&self, key: u64, mean: f32, std: f32, truncated: bool, out: &mut [f32]) {
        let cut = if truncated { BEYOND_TWO } else { 0.0 };
        self.draw(key, out, |draw| {
            let outward = (DRAWS - (draw + 0.5).abs()) / DRAWS;
            let distance = deviations_with_tail(cut + outward * (0.5 - cut));
            mean + std * if truncated { distance.min(2.0) } else { distance }.copysign(draw + 0.5)
        });
    }
}

/// How far out a normal tail of this chance begins, within 0.0005: Hastings's approximation. It
/// calls no mathematics library, whose last bits would differ between machines.
#[inline(always)]
fn deviations_with_tail(chance: f32) -> f32 {
    let exponent = (chance.to_bits() >> 23) as f32 - 127.0;
    let mantissa = f32::from_bits(chance.to_bits() & 0x007f_ffff | 0x3f80_0000);
    let ratio = (mantissa - 1.0) / (mantissa + 1.0);
    let square = ratio * ratio;
    let series = 1.0 + square * (1.0 / 3.0 + square * (1.0 / 5.0 + square * (1.0 / 7.0)));
    let t = (-2.0 * (exponent * std::f32::consts::LN_2 + 2.0 * ratio * series)).sqrt();
    t - (2.515_517 + t * (0.802_853 + t * 0.010_328))
        / (1.0 + t * (1.432_788 + t * (0.189_269 + t * 0.001_308)))
}

#[test]
fn draws_have_their_distributions_quantiles() {
    let normal = |truncated| Distribution::Normal { mean: 1.0, std: 2.0, truncated };
    for (distribution, quantiles) in [
        (Distribution::Between { low: 1.0, high: 3.0 }, [1.02, 1.5, 2.0, 2.8]),
        (normal(false), [-3.653, -0.349, 1.0, 3.563]),
        (normal(true), [-2.696, -0.278, 1.0, 3.368]),
    ] {
        let (init, mut values) = (Init::new(distribution, 1, "t"), vec![0.0; 400_000]);
        (0..).zip(values.chunks_mut(8)).for_each(|(key, row)| init.row(key, row));
        values.sort_by(f32::total_cmp);
        for (percent, wanted) in [1, 25, 50, 90].into_iter().zip(quantiles) {
            let found = values[percent * 4000];
            assert!((found - wanted).abs() < 0.03, "{init:?}: {found} at {percent}%");
        }
    }
}
