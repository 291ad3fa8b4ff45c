//! Finds sort keys among others. They are spread evenly, so a few guesses reach each.

use std::hint::select_unpredictable as select;

/// After this many guesses the keys are evidently not even, and a search goes on by halves.
const GUESSES: usize = 10;

/// For one key, in a list `L` whose keys ascend.
#[derive(Clone, Copy)]
pub(super) struct Search<L> {
    /// The caller's number for the key.
    pub place: usize,
    pub list: L,
    wanted: u64,
    /// What is left of the list, and bounds on the keys there.
    start: usize,
    end: usize,
    least: u64,
    most: u64,
    /// The last guess, and the key that was there.
    at: usize,
    key: u64,
}

impl<L> Search<L> {
    /// The list is not empty, and its keys are within `least..=most`.
    pub fn new(place: usize, wanted: u64, list: L, len: usize, [least, most]: [u64; 2]) -> Self {
        Self { place, list, wanted, start: 0, end: len, least, most, at: 0, key: 0 }
    }

    /// The key's position, once the search has ended.
    pub fn found(&self) -> Option<usize> {
        (self.key == self.wanted).then_some(self.at)
    }

    #[inline(always)]
    fn guess(&mut self, is_even: bool) {
        // Halved, because signed numbers become floats in one instruction.
        let distance = |key: u64| (key.saturating_sub(self.least) >> 1) as i64 as f32;
        let share = if is_even { distance(self.wanted) / distance(self.most) } else { 0.5 };
        let len = self.end - self.start;
        self.at = self.start + ((share * len as i64 as f32) as u32 as usize).min(len - 1);
    }

    /// Returns whether the search goes on.
    #[inline(always)]
    fn narrow(&mut self) -> bool {
        let is_above = self.wanted > self.key;
        self.start = select(is_above, self.at + 1, self.start);
        self.end = select(is_above, self.end, self.at);
        self.least = select(is_above, self.key, self.least);
        self.most = select(is_above, self.most, self.key);
        (self.key != self.wanted) & (self.start < self.end)
    }
}

/// Takes all searches to their ends in step and without branches, so that their waits for memory
/// overlap.
#[inline]
pub(super) fn run_all<L: Copy>(searches: &mut [Search<L>], key_at: impl Fn(L, usize) -> u64) {
    let (mut open, mut guesses) = (Vec::from_iter(0..searches.len()), 0);
    while !open.is_empty() {
        open.iter().for_each(|&number| searches[number].guess(guesses < GUESSES));
        for &number in &open {
            let search = &mut searches[number];
            search.key = key_at(search.list, search.at);
        }
        let mut kept = 0;
        for at in 0..open.len() {
            open[kept] = open[at];
            kept += usize::from(searches[open[at]].narrow());
        }
        open.truncate(kept);
        guesses += 1;
    }
}

#[test]
fn keys_are_found_however_they_are_spread() {
    let even = (0..5000).map(|key| oarlock_table::sort_key(key) & !1).collect();
    let bunched = (0..5000).map(|key| 2 * key).chain([u64::MAX - 1]).collect();
    for mut keys in [vec![0], even, bunched] {
        keys.sort_unstable();
        let search = |wanted| Search::new(0, wanted, (), keys.len(), [0, u64::MAX]);
        let mut searches = Vec::from_iter(keys.iter().flat_map(|&key| [key, key + 1]).map(search));
        run_all(&mut searches, |(), at| keys[at]);
        let expected = (0..keys.len()).flat_map(|at| [Some(at), None]);
        assert!(searches.iter().map(Search::found).eq(expected));
    }
}
