//! An open-addressed index into slabs of equal rows, each of which starts with its key.

use std::sync::Arc;

use super::arena::{Arena, CHUNK_BYTES, Slab};
use crate::hash::mix;

const FEWEST_SLOTS: usize = 16;
const SLAB_WORDS: usize = 16 * 1024;
const FEWEST_SLAB_WORDS: usize = 1024;
/// A limited table has about this many slabs. Its part-filled ones, of which each partition has one
/// for each stage, then waste under 2%, and the list of them stays in the cache.
const LIMITED_SLABS: usize = 12 * 1024;
/// Under a lower limit, the chunks that an arena has spare would take too much of it.
const LEAST_FOR_HUGE_PAGES: usize = 32 * CHUNK_BYTES;

/// Where one stage's rows get their memory, in all of a table's partitions.
#[derive(Clone)]
pub(super) struct SlabSource {
    pub arena: Option<Arc<Arena>>,
    slab_bits: u32,
    row_words: usize,
}

impl SlabSource {
    /// For a table of at most `limit` bytes.
    pub fn new(row_words: usize, limit: Option<usize>) -> Self {
        let limit = limit.unwrap_or(usize::MAX);
        let most_words = (limit / 4 / LIMITED_SLABS).clamp(FEWEST_SLAB_WORDS, SLAB_WORDS);
        let slab_bits = (most_words / row_words).max(1).ilog2();
        let arena = (limit >= LEAST_FOR_HUGE_PAGES).then(|| Arena::new(row_words << slab_bits));
        Self { arena, slab_bits, row_words }
    }
}

/// Rows are numbered from 0 without gaps. Growth copies the index, and no slab but the first.
pub(super) struct Slabs {
    /// 0 if empty; otherwise the row's number plus one, below as many hash bits as fit.
    slots: Vec<u32>,
    pub slabs: Vec<Slab>,
    arena: Option<Arc<Arena>>,
    slab_bits: u32,
    row_words: usize,
    rows: u32,
    /// In 256ths. Partitions differ, so that they do not all rebuild their index at once.
    fullest: usize,
}

impl Slabs {
    pub fn new(SlabSource { arena, slab_bits, row_words }: SlabSource, fullest: usize) -> Self {
        let slots = vec![0; FEWEST_SLOTS];
        Self { slots, slabs: Vec::new(), arena, slab_bits, row_words, rows: 0, fullest }
    }

    pub fn len(&self) -> u32 {
        self.rows
    }

    pub fn bytes(&self) -> usize {
        4 * (self.slots.len() + self.slabs.len() * (self.row_words << self.slab_bits))
    }

    pub fn row_bytes(&self) -> usize {
        4 * self.row_words
    }

    #[inline(always)]
    pub fn prefetch_slot(&self, hash: u64) {
        prefetch(&self.slots[hash as usize & (self.slots.len() - 1)]);
    }

    /// The first row whose hash bits match, which is nearly always the key's. Starts fetching it.
    #[inline(always)]
    pub fn guess(&self, hash: u64) -> Option<u32> {
        let row = self.probe(hash, |_| true).ok()?;
        self.prefetch_row(row);
        Some(row)
    }

    #[inline(always)]
    pub fn prefetch_row(&self, row: u32) {
        let words = self.row(row);
        prefetch(&words[0]);
        prefetch(&words[words.len() - 1]);
    }

    #[inline(always)]
    pub fn find(&self, key: u64, hash: u64, guess: Option<u32>) -> Option<u32> {
        match guess {
            Some(row) if row < self.rows && self.key(row) == key => Some(row),
            _ => self.probe(hash, |row| self.key(row) == key).ok(),
        }
    }

    /// The first matching row that `accept` takes, or else the empty slot that ends the search.
    #[inline(always)]
    fn probe(&self, hash: u64, accept: impl Fn(u32) -> bool) -> Result<u32, usize> {
        let mask = self.slots.len() - 1;
        let mut slot = hash as usize & mask;
        loop {
            let entry = self.slots[slot];
            if entry == 0 {
                return Err(slot);
            }
            let row = (entry & mask as u32) - 1;
            if (entry ^ hash as u32) & !(mask as u32) == 0 && accept(row) {
                return Ok(row);
            }
            slot = (slot + 1) & mask;
        }
    }

    /// Adds a row for a key that has none. The words after the key are the caller's to set.
    #[inline(always)]
    pub fn insert(&mut self, key: u64, hash: u64) -> u32 {
        if (self.rows as usize + 1) * 256 > self.slots.len() * self.fullest {
            self.rebuild_index(self.slots.len() * 2);
        }
        let row = self.rows;
        if (row >> self.slab_bits) as usize == self.slabs.len() {
            self.add_slab();
        }
        self.rows += 1;
        self.row_mut(row)[..2].copy_from_slice(&[key as u32, (key >> 32) as u32]);
        self.link(row, hash);
        // The processor does not foresee the growth of so many partitions.
        let (slab, start) = self.locate(row);
        self.slabs[slab].get(start + 2 * self.row_words - 1).into_iter().for_each(prefetch);
        row
    }

    #[cold]
    fn add_slab(&mut self) {
        match (&self.arena, &mut self.slabs[..]) {
            // A small table would leave most of a huge page empty.
            (None, _) | (_, []) => self.slabs.push(Slab::on_heap(self.row_words << self.slab_bits)),
            (Some(arena), held) => {
                // The first rows are the most used.
                if let [first] = held {
                    arena.adopt(first);
                }
                self.slabs.push(arena.take());
            }
        }
    }

    /// The last row takes the removed one's number.
    pub fn remove(&mut self, row: u32) {
        let (mask, last) = (self.slots.len() - 1, self.rows - 1);
        let mut hole = self.slot_of(row);
        let mut next = (hole + 1) & mask;
        // Moves back every entry whose search would otherwise end at the hole.
        while let entry @ 1.. = self.slots[next] {
            let home = mix(self.key((entry & mask as u32) - 1)) as usize;
            if next.wrapping_sub(home) & mask >= next.wrapping_sub(hole) & mask {
                (self.slots[hole], hole) = (entry, next);
            }
            next = (next + 1) & mask;
        }
        self.slots[hole] = 0;
        if row != last {
            let slot = self.slot_of(last);
            self.slots[slot] -= last - row;
            self.copy_row(last, row);
        }
        self.rows = last;
    }

    /// Leaves the index wrong, until [`truncate`](Self::truncate) or the caller mends it.
    #[inline(always)]
    pub fn copy_row(&mut self, from: u32, to: u32) {
        let ((from_slab, from), (to_slab, to)) = (self.locate(from), self.locate(to));
        let from = from..from + self.row_words;
        match self.slabs.get_disjoint_mut([from_slab, to_slab]) {
            Ok([source, target]) => target[to..][..from.len()].copy_from_slice(&source[from]),
            Err(_) => self.slabs[to_slab].copy_within(from, to),
        }
    }

    /// Keeps the first rows, and indexes them anew.
    pub fn truncate(&mut self, rows: u32) {
        self.rows = rows;
        self.rebuild_index(self.slots.len().min(self.roomy_slots()));
        self.trim();
    }

    fn roomy_slots(&self) -> usize {
        (4 * self.rows as usize).next_power_of_two().max(FEWEST_SLOTS)
    }

    /// Gives back the memory of removed rows.
    pub fn trim(&mut self) {
        self.slabs.truncate((self.rows as usize).div_ceil(1 << self.slab_bits));
        if self.roomy_slots() < self.slots.len() {
            self.rebuild_index(self.roomy_slots());
        }
    }

    fn slot_of(&self, row: u32) -> usize {
        let mask = self.slots.len() - 1;
        let mut slot = mix(self.key(row)) as usize & mask;
        while self.slots[slot] & mask as u32 != row + 1 {
            slot = (slot + 1) & mask;
        }
        slot
    }

    #[inline(always)]
    fn link(&mut self, row: u32, hash: u64) {
        if let Err(slot) = self.probe(hash, |_| false) {
            self.slots[slot] = (hash as u32 & !(self.slots.len() as u32 - 1)) | (row + 1);
        }
    }

    #[cold]
    fn rebuild_index(&mut self, slots: usize) {
        self.slots = vec![0; slots];
        const AHEAD: u32 = 16;
        for row in 0..self.rows {
            if row + AHEAD < self.rows {
                self.prefetch_slot(mix(self.key(row + AHEAD)));
            }
            self.link(row, mix(self.key(row)));
        }
    }

    #[inline(always)]
    pub fn key(&self, row: u32) -> u64 {
        let words = self.row(row);
        u64::from(words[0]) | u64::from(words[1]) << 32
    }

    #[inline(always)]
    pub fn row(&self, row: u32) -> &[u32] {
        let (slab, start) = self.locate(row);
        &self.slabs[slab][start..start + self.row_words]
    }

    #[inline(always)]
    pub fn row_mut(&mut self, row: u32) -> &mut [u32] {
        let (slab, start) = self.locate(row);
        &mut self.slabs[slab][start..start + self.row_words]
    }

    #[inline(always)]
    fn locate(&self, row: u32) -> (usize, usize) {
        (
            (row >> self.slab_bits) as usize,
            (row & ((1 << self.slab_bits) - 1)) as usize * self.row_words,
        )
    }
}

// A table far larger than the cache spends its time waiting for memory; `benches/table.rs` shows it.
#[allow(unsafe_code)]
#[inline(always)]
pub fn prefetch<T>(word: &T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch reads and writes nothing, and every x86-64 processor has it.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(
            std::ptr::from_ref(word).cast(),
        );
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = word;
}
