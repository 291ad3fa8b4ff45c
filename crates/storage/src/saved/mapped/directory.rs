//! Finds a sort key among others. They are spread evenly, so its size says where to look.

use oarlock_table::{SHARDS, prefetch};

/// The keys in a bucket, on average, and the most that it has fingerprints of.
const KEYS_PER_BUCKET: usize = 4;
const FINGERPRINTS: usize = 8;
/// Past so many, the keys are evidently bunched, and the search goes on by halves.
const MOST_STEPS: usize = 8;

/// Cuts the range of some ascending keys into equal stretches, with a bucket for each.
#[derive(Default)]
pub(super) struct Directory {
    stretches: Stretches,
    buckets: Vec<Bucket>,
    len: usize,
}

/// Equal parts of a range of keys.
#[derive(Clone, Copy, Default)]
pub(super) struct Stretches {
    least: u64,
    /// A key's distance from the least, times this and over 2^64, is its stretch.
    scale: u64,
}

#[derive(Clone, Copy)]
pub(super) struct Bucket {
    /// The position of its first key.
    start: u32,
    /// Of its first keys, and then zeros. They spare reading any key but the one that is wanted.
    fingerprints: [u8; FINGERPRINTS],
}

impl Directory {
    pub fn new(len: usize, key_at: impl Fn(usize) -> u64) -> Self {
        let Some(last) = len.checked_sub(1) else { return Self::default() };
        let count = len.div_ceil(KEYS_PER_BUCKET);
        let stretches = Stretches::new(key_at(0), key_at(last), count);
        let mut directory = Self { stretches, buckets: vec![Bucket::EMPTY; count], len };
        for at in 0..len {
            let key = key_at(at);
            let stretch = stretches.of(key).min(count - 1);
            let Bucket { start, fingerprints } = &mut directory.buckets[stretch];
            if fingerprints[0] == 0 {
                *start = at as u32;
            }
            if let Some(place) = fingerprints.get_mut(at - *start as usize) {
                *place = fingerprint(key);
            }
        }
        directory
    }

    /// Starts fetching it.
    #[inline(always)]
    pub fn bucket(&self, key: u64) -> &Bucket {
        let bucket = self.buckets.get(self.stretches.of(key)).unwrap_or(&Bucket::EMPTY);
        prefetch(bucket);
        prefetch(&bucket.fingerprints[FINGERPRINTS - 1]);
        bucket
    }

    #[inline(always)]
    pub fn find(&self, key: u64, guess: usize, key_at: impl Fn(usize) -> u64) -> Option<usize> {
        let (mut start, mut end, mut steps) = (guess, self.len, 0);
        while start < end {
            let at = if steps < MOST_STEPS { start } else { start.midpoint(end) };
            match key_at(at).cmp(&key) {
                std::cmp::Ordering::Equal => return Some(at),
                std::cmp::Ordering::Less => start = at + 1,
                std::cmp::Ordering::Greater => end = at,
            }
            steps += 1;
        }
        None
    }
}

impl Stretches {
    pub fn new(least: u64, most: u64, count: usize) -> Self {
        let width = u128::from(most.saturating_sub(least)) + 1;
        Self { least, scale: (((count as u128) << 64) / width).try_into().unwrap_or(u64::MAX) }
    }

    /// It goes on counting past the range's end.
    #[inline(always)]
    pub fn of(self, key: u64) -> usize {
        ((u128::from(key.saturating_sub(self.least)) * u128::from(self.scale)) >> 64) as usize
    }
}

impl Bucket {
    const EMPTY: Self = Self { start: 0, fingerprints: [0; FINGERPRINTS] };

    /// A position that the key is not before, and nearly always at. `None` if it is surely absent.
    #[inline(always)]
    pub fn guess(&self, key: u64) -> Option<usize> {
        const ONES: u64 = u64::from_le_bytes([1; FINGERPRINTS]);
        let Self { start, fingerprints } = *self;
        let differences = u64::from_le_bytes(fingerprints) ^ (ONES * u64::from(fingerprint(key)));
        // The lowest of these bits is in the first byte that is zero.
        let zeros = differences.wrapping_sub(ONES) & !differences & ONES << 7;
        let is_full = fingerprints[FINGERPRINTS - 1] != 0;
        (zeros != 0 || is_full).then_some(start as usize + zeros.trailing_zeros() as usize / 8)
    }
}

/// Never zero. A sort key's lowest bits are its shard, of which a part may have only a few.
#[inline(always)]
fn fingerprint(key: u64) -> u8 {
    ((key / SHARDS as u64) as u8).max(1)
}

#[test]
fn keys_are_found_however_they_are_spread() {
    let even = (0..5000).map(|key| oarlock_table::sort_key(key) & !1).collect();
    let bunched = (0..5000).map(|key| 2 * key).chain([u64::MAX - 1]).collect();
    for mut keys in [vec![], vec![0], vec![8, 10], even, bunched] {
        keys.sort_unstable();
        let directory = Directory::new(keys.len(), |at| keys[at]);
        let find = |key| directory.find(key, directory.bucket(key).guess(key)?, |at| keys[at]);
        assert!(
            (0..keys.len()).all(|at| find(keys[at]) == Some(at) && find(keys[at] + 1).is_none())
        );
        assert_eq!((find(1), find(u64::MAX)), (None, None));
    }
}
