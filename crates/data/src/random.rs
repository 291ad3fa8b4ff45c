//! Seeded orders. Written out here, not borrowed, because saved cursors need them never to change.

const GOLDEN_GAMMA: u64 = 0x9e37_79b9_7f4a_7c15;
const FEISTEL_ROUNDS: u64 = 6;

/// Output number `index` of SplitMix64, started from the mixed `seed`.
pub(crate) fn derive_seed(seed: u64, index: u64) -> u64 {
    mix(mix(seed).wrapping_add(index.wrapping_add(1).wrapping_mul(GOLDEN_GAMMA)))
}

/// Where `index` goes in a seeded permutation of `0..count`, found without a table: a Feistel
/// network over the next power of four, repeated until the result is in range.
pub(crate) fn permute(mut index: u64, count: u64, seed: u64) -> u64 {
    let half_bits = (u64::BITS - (count - 1).leading_zeros()).div_ceil(2);
    let mask = (1 << half_bits) - 1;
    loop {
        let (mut left, mut right) = (index >> half_bits, index & mask);
        for round in 0..FEISTEL_ROUNDS {
            (left, right) = (right, left ^ (derive_seed(seed, right << 8 | round) & mask));
        }
        index = left << half_bits | right;
        if index < count {
            return index;
        }
    }
}

/// Fisher-Yates.
pub(crate) fn shuffle<T>(items: &mut [T], seed: u64) {
    for last in (1..items.len()).rev() {
        let draw = u128::from(derive_seed(seed, last as u64));
        items.swap(last, ((draw * (last as u128 + 1)) >> 64) as usize);
    }
}

fn mix(mut bits: u64) -> u64 {
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}
