//! What memory holds of a run: which keys it may have, and where. Either part can be halved, so
//! that a table of any size keeps to its limit and only gets slower.

use std::ops::Range;

use crate::hash::{PARTITIONS, mix, sort_key};
use crate::sparse::slabs::prefetch;

/// At 16 bits a key, one in 200 absent keys costs a read.
const KEYS_PER_WORD: usize = 4;
/// How far from its estimate a fence is looked for, before all are searched.
const NEAR_FENCES: usize = 4;
/// How many keys before its turn a key's part of the filter is fetched.
const KEYS_AHEAD: usize = 16;

pub(super) struct Index {
    /// A Bloom filter of one word a key. Words follow the order of the keys, so that a run fills
    /// them one after another, and two neighbours can become one.
    filter: Vec<u64>,
    /// The first sort key of every `stride`th block, and its place in the file.
    fences: Vec<(u64, u64)>,
    stride: usize,
    blocks: usize,
    most_fences: usize,
}

impl Index {
    /// For at most so many keys, in at most so many bytes.
    pub fn new(keys: usize, bytes: usize) -> Self {
        let words = keys.div_ceil(KEYS_PER_WORD).min(bytes / 4 * 3 / 8).max(1);
        // Only its highest bits, so that it can be halved many times.
        let dropped = words.ilog2().saturating_sub(3);
        let (filter, most_fences) = (vec![0; words >> dropped << dropped], (bytes / 4 / 16).max(2));
        Self { filter, fences: Vec::new(), stride: 1, blocks: 0, most_fences }
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.filter[..]) + 16 * self.fences.capacity()
    }

    #[inline(always)]
    pub fn add_key(&mut self, key: u64) {
        let (word, bits) = self.place(key);
        self.filter[word] |= bits;
    }

    pub fn add_block(&mut self, first: u64, offset: u64) {
        if self.fences.len() > self.most_fences {
            self.halve_fences();
        }
        if self.blocks.is_multiple_of(self.stride) {
            self.fences.push((first, offset));
        }
        self.blocks += 1;
    }

    /// Gives back what was set aside for more than these keys.
    pub fn fit(&mut self, keys: usize) {
        // A run of only some partitions uses only their part of the filter.
        let is_used = |part: &&[u64]| part.iter().any(|&word| word != 0);
        let parts = self.filter.chunks(self.filter.len().div_ceil(PARTITIONS));
        let keys = keys * parts.len() / parts.filter(is_used).count().max(1);
        while self.filter.len() * KEYS_PER_WORD > keys * 3 / 2 && self.halve_filter() {}
        self.fences.shrink_to_fit();
    }

    /// Halves its larger part, and gives whether it could.
    pub fn shrink(&mut self) -> bool {
        let before = self.bytes();
        if !(self.filter.len() > 2 * self.fences.len() && self.halve_filter()) {
            self.halve_fences();
        }
        self.bytes() < before
    }

    /// Takes out those of the positions `wanted` whose keys the run may have, each with the part of
    /// the file that would hold it. No system call comes between them, so their cache misses overlap.
    pub fn take_located(&self, keys: &[u64], wanted: &mut Vec<usize>) -> Vec<(usize, Range<u64>)> {
        let fetch = |&at: &usize| prefetch(&self.filter[self.place(keys[at]).0]);
        wanted.iter().take(KEYS_AHEAD).for_each(fetch);
        let (mut taken, mut left) = (Vec::new(), 0);
        for turn in 0..wanted.len() {
            wanted.get(turn + KEYS_AHEAD).into_iter().for_each(fetch);
            match wanted[turn] {
                at if self.may_have(keys[at]) => taken.push(at),
                at => (wanted[left], left) = (at, left + 1),
            }
        }
        wanted.truncate(left);
        let estimates = Vec::from_iter(taken.iter().map(|&at| self.estimate(sort_key(keys[at]))));
        estimates.into_iter().for_each(|at| self.fences.get(at).into_iter().for_each(prefetch));
        taken.into_iter().map(|at| (at, self.locate(sort_key(keys[at])))).collect()
    }

    #[inline(always)]
    pub fn may_have(&self, key: u64) -> bool {
        let (word, bits) = self.place(key);
        self.filter[word] & bits == bits
    }

    /// The part of the file that would hold this sort key. The last has no end.
    fn locate(&self, order: u64) -> Range<u64> {
        let near = self.near(order);
        let after = near.start + self.fences[near].partition_point(|&(first, _)| first <= order);
        let after = after.max(1);
        self.fences[after - 1].1..self.fences.get(after).map_or(u64::MAX, |&(_, offset)| offset)
    }

    /// Of this sort key's fence. Sort keys are spread evenly, so two interpolations come close,
    /// where a bisection would miss the cache at most of its steps.
    fn estimate(&self, order: u64) -> usize {
        let fences_in = |distance: i128| ((distance * self.fences.len() as i128) >> 64) as isize;
        let at = fences_in(order.into()) as usize;
        at.saturating_add_signed(fences_in(order as i128 - self.fences[at].0 as i128))
    }

    /// Fences that include this sort key's.
    fn near(&self, order: u64) -> Range<usize> {
        let (len, at) = (self.fences.len(), self.estimate(order));
        let near = at.saturating_sub(NEAR_FENCES).min(len - 1)..(at + NEAR_FENCES).min(len);
        let is_within = self.fences[near.start].0 <= order
            && self.fences.get(near.end).is_none_or(|&(first, _)| first > order);
        if is_within { near } else { 0..len }
    }

    #[inline(always)]
    fn place(&self, key: u64) -> (usize, u64) {
        let order = sort_key(key);
        let (word, hash) = ((u128::from(order) * self.filter.len() as u128) >> 64, mix(order));
        (word as usize, (0..5).fold(0, |bits, at| bits | 1 << (hash >> (6 * at) & 63)))
    }

    fn halve_filter(&mut self) -> bool {
        let (pairs, []) = self.filter.as_chunks() else { return false };
        self.filter = pairs.iter().map(|[first, second]| first | second).collect();
        true
    }

    fn halve_fences(&mut self) {
        self.fences = self.fences.iter().copied().step_by(2).collect();
        self.fences.shrink_to_fit();
        self.stride = self.stride.saturating_mul(2);
    }
}

#[test]
fn a_key_is_located_however_the_blocks_are_spread() {
    for (blocks, shift) in [(1, 0), (3, 0), (5000, 0), (5000, 1), (5000, 30)] {
        let mut firsts = Vec::from_iter((1..=blocks).map(|at| mix(at) >> shift));
        firsts.sort();
        let mut index = Index::new(1, usize::MAX);
        (0..).zip(&firsts).for_each(|(offset, &first)| index.add_block(first, offset));
        let edges = firsts.iter().flat_map(|&first| [first - 1, first]);
        for order in edges.chain([0, u64::MAX]) {
            let block = firsts.partition_point(|&first| first <= order).saturating_sub(1);
            assert_eq!(index.locate(order).start, block as u64);
        }
    }
}
