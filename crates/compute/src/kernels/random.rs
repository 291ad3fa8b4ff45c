//! Dropout and other draws. Each draw is a hash of the op's stream, the batch and the draw's
//! number, so the backward op draws again rather than remember. Resumed jobs rely on these hashes.

use multiversion::multiversion;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::embedding::add_scaled;

pub(crate) const MIXERS: [u32; 2] = [0x7feb_352d, 0x846c_a68b];
/// A uniform draw is the middle of one of these, and so never 0 or 1.
pub(crate) const UNIFORM_STEP: f32 = 1.0 / (1 << 23) as f32;

/// Sixteen bits to a float, which holds them exactly.
pub(crate) fn write_batch_hash(hash: u64, out: &mut [f32]) {
    (0..).zip(out).for_each(|(part, out)| *out = f32::from((hash >> (16 * part)) as u16));
}

#[derive(Clone, Copy)]
pub(crate) struct Draws {
    pub first: u32,
    pub step: u32,
}

impl Draws {
    pub fn new(stream: u64, batch_hash: &[f32]) -> Self {
        let batch = batch_hash.iter().fold(0, |hash, &part| hash << 16 | u64::from(part as u16));
        let hash = xxh3_64_with_seed(&batch.to_le_bytes(), stream);
        Self { first: hash as u32, step: (hash >> 32) as u32 | 1 }
    }

    /// In 32 bits, so that eight draws are a few vector instructions.
    #[inline(always)]
    fn bits(self, number: u32) -> u32 {
        let mut bits = self.first.wrapping_add(self.step.wrapping_mul(number));
        for factor in MIXERS {
            bits = (bits ^ (bits >> 16)).wrapping_mul(factor);
        }
        bits
    }

    /// For each of `count` draws by each of `rows` examples, the other example that it falls on.
    pub fn negatives(self, rows: usize, count: usize) -> impl Iterator<Item = usize> {
        (0..rows * count).map(move |draw| {
            let skipped = (u64::from(self.bits(draw as u32)) * (rows as u64 - 1)) >> 32;
            (draw / count + 1 + skipped as usize) % rows
        })
    }
}

/// The least draw that keeps a value.
pub(crate) fn dropout_threshold(rate: f32) -> u32 {
    (f64::from(rate) * 2_f64.powi(32)) as u32
}

#[multiversion(targets("x86_64+avx2"))]
pub(super) fn dropout(x: &[f32], rate: f32, draws: Draws, out: &mut [f32]) {
    let (least, scale) = (dropout_threshold(rate), 1.0 / (1.0 - rate));
    let mut number = 0_u32;
    for (out, x) in out.iter_mut().zip(x) {
        *out = x * if draws.bits(number) >= least { scale } else { 0.0 };
        number = number.wrapping_add(1);
    }
}

#[multiversion(targets("x86_64+avx2"))]
pub(super) fn uniform(draws: Draws, out: &mut [f32]) {
    for (number, out) in out.iter_mut().enumerate() {
        *out = ((draws.bits(number as u32) >> 9) as f32 + 0.5) * UNIFORM_STEP;
    }
}

pub(super) fn sample_negatives(x: &[f32], rows: usize, draws: Draws, out: &mut [f32]) {
    let (width, count) = (x.len() / rows, out.len() / x.len());
    for (out, other) in out.chunks_exact_mut(width).zip(draws.negatives(rows, count)) {
        out.copy_from_slice(&x[other * width..][..width]);
    }
}

#[multiversion(targets("x86_64+avx2"))]
pub(super) fn sample_negatives_grad(dy: &[f32], rows: usize, draws: Draws, out: &mut [f32]) {
    let (width, count) = (out.len() / rows, dy.len() / out.len());
    out.fill(0.0);
    for (dy, other) in dy.chunks_exact(width).zip(draws.negatives(rows, count)) {
        add_scaled(dy, 1.0, &mut out[other * width..][..width]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn draws(stream: u64, batch: u64) -> Draws {
        let mut hash = [0.0; 4];
        write_batch_hash(batch, &mut hash);
        Draws::new(stream, &hash)
    }

    #[test]
    fn dropout_keeps_the_mean_and_draws_anew_for_each_op_and_batch() {
        let masks = [(1, 1), (2, 1), (1, 2), (1, 1 << 63 | 1)].map(|(stream, batch)| {
            let mut out = vec![0.0; 40_000];
            dropout(&vec![3.0; out.len()], 0.25, draws(stream, batch), &mut out);
            assert!(out.iter().all(|&value| value == 0.0 || value == 4.0));
            assert!((out.iter().sum::<f32>() / 40_000.0 - 3.0).abs() < 0.04);
            out
        });
        let shifted = masks[0][1..].to_vec();
        for other in masks[1..].iter().chain([&shifted]) {
            let both = masks[0].iter().zip(other).filter(|(a, b)| *a + *b == 0.0).count();
            assert!((2300..2700).contains(&both), "{both} of 40,000 are dropped by both");
        }
    }

    #[test]
    fn negatives_fall_evenly_on_the_other_examples() {
        let mut hits = [[0; 4]; 4];
        for (draw, other) in draws(1, 1).negatives(4, 3000).enumerate() {
            hits[draw / 3000][other] += 1;
        }
        for (row, hits) in hits.into_iter().enumerate() {
            let is_fair = |other| {
                if other == row { hits[other] == 0 } else { (900..1100).contains(&hits[other]) }
            };
            assert!((0..4).all(is_fair), "{hits:?}");
        }
        assert!(draws(1, 1).negatives(1, 2).eq([0, 0]));
    }
}
