//! Finds a sort key among others. They are spread evenly, so its size says where to look.

use oarlock_table::prefetch;

/// The keys between two entries, on average.
const KEYS_PER_ENTRY: usize = 2;
/// Past so many, the keys are evidently bunched, and the search goes on by halves.
const MOST_STEPS: usize = 8;

/// Cuts the range of some ascending keys into equal stretches, and knows where each begins.
#[derive(Default)]
pub(super) struct Directory {
    least: u64,
    /// A key's distance from the least, times this and over 2^64, is its stretch.
    scale: u64,
    starts: Vec<u32>,
    len: usize,
}

impl Directory {
    pub fn new(len: usize, key_at: impl Fn(usize) -> u64) -> Self {
        let Some(last) = len.checked_sub(1) else { return Self::default() };
        let (least, entries) = (key_at(0), len.div_ceil(KEYS_PER_ENTRY));
        let width = u128::from(key_at(last).saturating_sub(least)) + 1;
        let scale = (((entries as u128) << 64) / width).try_into().unwrap_or(u64::MAX);
        let mut directory = Self { least, scale, starts: Vec::with_capacity(entries), len };
        for at in 0..len {
            let end = directory.stretch(key_at(at)).min(entries - 1) + 1;
            directory.starts.resize(end.max(directory.starts.len()), at as u32);
        }
        directory
    }

    /// Starts fetching what [`start`](Self::start) reads.
    #[inline(always)]
    pub fn prefetch(&self, key: u64) {
        self.starts.get(self.stretch(key)).into_iter().for_each(prefetch);
    }

    /// A position that the key is not before.
    #[inline(always)]
    pub fn start(&self, key: u64) -> usize {
        self.starts.get(self.stretch(key)).map_or(self.len, |&start| start as usize)
    }

    #[inline(always)]
    pub fn find(&self, key: u64, start: usize, key_at: impl Fn(usize) -> u64) -> Option<usize> {
        let (mut start, mut end, mut steps) = (start, self.len, 0);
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

    #[inline(always)]
    fn stretch(&self, key: u64) -> usize {
        ((u128::from(key.saturating_sub(self.least)) * u128::from(self.scale)) >> 64) as usize
    }
}

#[test]
fn keys_are_found_however_they_are_spread() {
    let even = (0..5000).map(|key| oarlock_table::sort_key(key) & !1).collect();
    let bunched = (0..5000).map(|key| 2 * key).chain([u64::MAX - 1]).collect();
    for mut keys in [vec![], vec![0], vec![8, 10], even, bunched] {
        keys.sort_unstable();
        let directory = Directory::new(keys.len(), |at| keys[at]);
        let find = |key| directory.find(key, directory.start(key), |at| keys[at]);
        assert!(
            (0..keys.len()).all(|at| find(keys[at]) == Some(at) && find(keys[at] + 1).is_none())
        );
        assert_eq!((find(1), find(u64::MAX)), (None, None));
    }
}
