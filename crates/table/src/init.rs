use oarlock_graph::Distribution;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::hash::mix;

const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;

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
            Distribution::Uniform(limit) => {
                // A cheap 32-bit hash for each value, so that a whole row is one vector operation.
                let hash = mix(key.wrapping_add(GOLDEN) ^ self.stream);
                let (first, step) = (hash as u32, (hash >> 32) as u32 | 1);
                for (at, out) in out.iter_mut().enumerate() {
                    let bits = first.wrapping_add(step.wrapping_mul(at as u32));
                    let bits = (bits ^ (bits >> 16)).wrapping_mul(0x85eb_ca6b);
                    let bits = (bits ^ (bits >> 13)).wrapping_mul(0xc2b2_ae35);
                    *out = (bits as i32 >> 8) as f32 * (limit / (1 << 23) as f32);
                }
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
}
