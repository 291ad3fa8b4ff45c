//! One part of a table: an open-addressed index into slabs of rows.

use std::collections::HashMap;

use super::Counts;
use crate::hash::mix;

/// A row starts with its key (two words), and the low words of its show and click counts.
pub(super) const HEADER: usize = 4;
/// Words in a slab, at most. Slabs never move, so growth copies nothing but the index.
const SLAB_WORDS: usize = 16 * 1024;

pub(super) struct Partition {
    /// 0 if empty; otherwise the row's number plus one, below as many hash bits as fit.
    slots: Vec<u32>,
    slabs: Vec<Box<[u32]>>,
    slab_bits: u32,
    row_words: usize,
    rows: u32,
    /// In 256ths. Partitions differ, so that they do not all rebuild their index at once.
    fullest: usize,
    /// The high words of the few counters that have passed 2^32, by key.
    carries: HashMap<u64, [u32; 2]>,
    /// One bit a row: changed since the last checkpoint began.
    changed: Vec<u64>,
    /// One bit a row: part of the running snapshot, and not yet copied out.
    owed: Vec<u64>,
    /// Floats of each row that the running snapshot takes.
    snapshot_floats: usize,
    /// Records that the snapshot has copied out and its reader has not taken.
    pub copied: Vec<u8>,
}

impl Partition {
    pub fn new(floats: usize, fullest: usize) -> Self {
        let row_words = HEADER + floats;
        Self {
            slots: vec![0; 16],
            slabs: Vec::new(),
            slab_bits: (SLAB_WORDS / row_words).max(1).ilog2(),
            row_words,
            rows: 0,
            fullest,
            carries: HashMap::new(),
            changed: Vec::new(),
            owed: Vec::new(),
            snapshot_floats: 0,
            copied: Vec::new(),
        }
    }

    pub fn len(&self) -> usize {
        self.rows as usize
    }

    #[inline(always)]
    pub fn prefetch_slot(&self, hash: u64) {
        prefetch(&self.slots[hash as usize & (self.slots.len() - 1)]);
    }

    /// The first row whose hash bits match, which is nearly always the key's. Starts fetching it.
    #[inline(always)]
    pub fn guess(&self, hash: u64) -> Option<u32> {
        let row = self.probe(hash, |_| true).ok()?;
        let words = self.row(row);
        prefetch(&words[0]);
        prefetch(&words[words.len() - 1]);
        Some(row)
    }

    #[inline(always)]
    pub fn find(&self, key: u64, hash: u64, guess: Option<u32>) -> Option<u32> {
        match guess {
            Some(row) if self.key(row) == key => Some(row),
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

    /// Adds a row of zeros for a key that has none.
    #[inline(always)]
    pub fn insert(&mut self, key: u64, hash: u64) -> u32 {
        if (self.len() + 1) * 256 > self.slots.len() * self.fullest {
            self.grow_index();
        }
        let row = self.rows;
        if (row >> self.slab_bits) as usize == self.slabs.len() {
            self.slabs.push(vec![0; self.row_words << self.slab_bits].into_boxed_slice());
        }
        if row.is_multiple_of(64) {
            self.changed.push(0);
        }
        self.rows += 1;
        self.row_mut(row)[..2].copy_from_slice(&[key as u32, (key >> 32) as u32]);
        self.link(row, hash);
        row
    }

    #[inline(always)]
    fn link(&mut self, row: u32, hash: u64) {
        if let Err(slot) = self.probe(hash, |_| false) {
            self.slots[slot] = (hash as u32 & !(self.slots.len() as u32 - 1)) | (row + 1);
        }
    }

    #[cold]
    fn grow_index(&mut self) {
        self.slots = vec![0; self.slots.len() * 2];
        const AHEAD: u32 = 16;
        for row in 0..self.rows {
            if row + AHEAD < self.rows {
                self.prefetch_slot(mix(self.key(row + AHEAD)));
            }
            self.link(row, mix(self.key(row)));
        }
    }

    #[inline(always)]
    pub fn floats(&self, row: u32) -> &[f32] {
        bytemuck::cast_slice(&self.row(row)[HEADER..])
    }

    /// Only after [`change`](Self::change).
    #[inline(always)]
    pub fn floats_mut(&mut self, row: u32) -> &mut [f32] {
        bytemuck::cast_slice_mut(&mut self.row_mut(row)[HEADER..])
    }

    /// Counts a row's sightings, once a running snapshot has its old values.
    #[inline(always)]
    pub fn change(&mut self, row: u32, counts: Counts) {
        let (word, bit) = (row as usize / 64, 1 << (row % 64));
        if self.owed.get(word).is_some_and(|owed| owed & bit != 0) {
            self.owed[word] &= !bit;
            self.copy_out(row);
        }
        self.changed[word] |= bit;
        let words = self.row_mut(row);
        let ((show, show_carry), (click, click_carry)) =
            (words[2].overflowing_add(counts.show), words[3].overflowing_add(counts.click));
        (words[2], words[3]) = (show, click);
        if show_carry || click_carry {
            let [show, click] = self.carries.entry(self.key(row)).or_default();
            (*show, *click) = (*show + u32::from(show_carry), *click + u32::from(click_carry));
        }
    }

    /// Sets a row's counters from a file, and lends its floats. The row does not count as changed.
    pub fn restore(&mut self, row: u32, show: u64, click: u64) -> &mut [f32] {
        if (show | click) >> 32 != 0 {
            self.carries.insert(self.key(row), [(show >> 32) as u32, (click >> 32) as u32]);
        }
        let words = self.row_mut(row);
        (words[2], words[3]) = (show as u32, click as u32);
        bytemuck::cast_slice_mut(&mut words[HEADER..])
    }

    pub fn begin_snapshot(&mut self, only_changed: bool, floats: usize) {
        self.snapshot_floats = floats;
        self.owed.clone_from(&self.changed);
        if !only_changed {
            self.owed.fill(u64::MAX);
            if let (Some(last), used @ 1..) = (self.owed.last_mut(), self.rows % 64) {
                *last = (1 << used) - 1;
            }
        }
    }

    pub fn forget_changes(&mut self) {
        self.changed.fill(0);
    }

    /// Copies owed rows out until `copied` holds `bytes`. True if none is owed any more.
    pub fn copy_owed(&mut self, bytes: usize) -> bool {
        while self.copied.len() < bytes
            && let Some(mut word) = self.owed.pop()
        {
            while word != 0 {
                self.copy_out(self.owed.len() as u32 * 64 + word.trailing_zeros());
                word &= word - 1;
            }
        }
        self.owed.is_empty()
    }

    /// Appends the row as a record of the saved format: key, show, click, floats.
    fn copy_out(&mut self, row: u32) {
        let carries = if self.carries.is_empty() { None } else { self.carries.get(&self.key(row)) };
        let [show, click] = carries.copied().unwrap_or_default();
        let mut copied = std::mem::take(&mut self.copied);
        let words = self.row(row);
        copied.extend_from_slice(bytemuck::cast_slice(&[
            words[0], words[1], words[2], show, words[3], click,
        ]));
        copied
            .extend_from_slice(bytemuck::cast_slice(&words[HEADER..HEADER + self.snapshot_floats]));
        self.copied = copied;
    }

    #[inline(always)]
    fn key(&self, row: u32) -> u64 {
        let words = self.row(row);
        u64::from(words[0]) | u64::from(words[1]) << 32
    }

    #[inline(always)]
    fn row(&self, row: u32) -> &[u32] {
        let (slab, start) = self.locate(row);
        &self.slabs[slab][start..start + self.row_words]
    }

    #[inline(always)]
    fn row_mut(&mut self, row: u32) -> &mut [u32] {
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
fn prefetch(word: &u32) {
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
