//! The vectors at four bits a number, an eighth of their size, so that one query can read them all.
//!
//! Unlike a graph or clusters, this takes no time to build when a model is replaced, and finds as
//! much among vectors that have no structure, as those of rare items have none.

use multiversion::multiversion;

use crate::best::Best;

/// Items side by side. With only a vector's worth, the compiler unrolls the loop into scalar code.
const BLOCK: usize = 256;
/// Items that are passed over together, if none is good enough.
const RUN: usize = 32;
/// Numbers in a word, and the levels of each.
const NIBBLES: usize = 4;
const LEVELS: f32 = 16.0;
/// The levels span this many standard deviations on each side of the mean.
const REACH: f32 = 3.0;

pub(crate) struct Codes {
    items: usize,
    /// Between two levels, for each of the vectors' numbers.
    steps: Vec<f32>,
    /// Block after block, the words of its items' first four numbers, of their next four, and so on.
    words: Vec<[u16; BLOCK]>,
}

impl Codes {
    pub fn new(values: &[f32], dim: usize) -> Self {
        let (items, mut sums) = (values.len() / dim, vec![[0.0; 2]; dim]);
        for vector in values.chunks(dim) {
            for ([sum, squares], &value) in sums.iter_mut().zip(vector) {
                (*sum, *squares) = (*sum + f64::from(value), *squares + f64::from(value * value));
            }
        }
        let fit = |sums: &[f64; 2]| {
            let [mean, square] = sums.map(|sum| sum / items as f64);
            let spread = ((square - mean * mean).max(1e-20).sqrt() as f32) * REACH;
            (mean as f32 - spread, 2.0 * spread / LEVELS)
        };
        let (starts, steps): (Vec<f32>, Vec<f32>) = sums.iter().map(fit).unzip();
        let depth = dim.div_ceil(NIBBLES);
        let mut words = vec![[0; BLOCK]; items.div_ceil(BLOCK) * depth];
        for (item, vector) in values.chunks(dim).enumerate() {
            for (at, value) in vector.iter().enumerate() {
                let level = ((value - starts[at]) / steps[at]).clamp(0.0, LEVELS - 1.0) as u16;
                words[item / BLOCK * depth + at / NIBBLES][item % BLOCK] |=
                    level << (at % NIBBLES * 4);
            }
        }
        Self { items, steps, words }
    }

    /// Gives `best` a rough score of each item, in units of its own.
    pub fn rate(&self, query: &[f32], best: &mut Best) {
        let factors = || query.iter().zip(&self.steps).map(|(value, step)| value * step);
        // As large as no sum of them overflows, with rounding.
        let room = (f32::from(i16::MAX) / (LEVELS - 1.0) - query.len() as f32 / 2.0).max(1.0);
        let scale = room / factors().map(f32::abs).sum::<f32>().max(f32::MIN_POSITIVE);
        let mut whole = Vec::from_iter(factors().map(|factor| (factor * scale).round() as i16));
        whole.resize(whole.len().next_multiple_of(NIBBLES), 0);
        scan(self, whole.as_chunks().0, best);
    }
}

#[multiversion(targets("x86_64+avx2"))]
fn scan(codes: &Codes, factors: &[[i16; NIBBLES]], best: &mut Best) {
    for (first, block) in (0..).step_by(BLOCK).zip(codes.words.chunks_exact(factors.len())) {
        let mut sums = [0_i16; BLOCK];
        for (words, &[a, b, c, d]) in block.iter().zip(factors) {
            for (sum, &word) in sums.iter_mut().zip(words) {
                let term = |shift: u16, factor| ((word >> shift & 15) as i16).wrapping_mul(factor);
                let terms = [term(0, a), term(4, b), term(8, c), term(12, d)];
                *sum = terms.into_iter().fold(*sum, i16::wrapping_add);
            }
        }
        for (first, run) in (first..codes.items).step_by(RUN).zip(sums.as_chunks::<RUN>().0) {
            if run.iter().copied().max() >= Some(best.bar as i16) {
                best.add(first as u32, &run.map(f32::from)[..RUN.min(codes.items - first)]);
            }
        }
    }
}
