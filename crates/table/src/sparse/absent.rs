//! A new key is looked for on disk by its pull, and would be again by its update.

/// Enough for the new keys of a few batches.
const MOST_SLOTS: usize = 1024;
const ROWS_PER_SLOT: usize = 16;

/// Some of a partition's keys that the disk tier does not have, by their hashes, which are unique.
/// It must be cleared before the partition writes a row.
#[derive(Default)]
pub(super) struct AbsentKeys {
    /// A hash has one slot, and displaces what was there. 0 is an empty one.
    slots: Vec<u64>,
}

impl AbsentKeys {
    pub fn has(&self, hash: u64) -> bool {
        hash != 0 && self.slots.get(self.slot(hash)) == Some(&hash)
    }

    /// The partition's `rows` set how many it keeps.
    pub fn add(&mut self, hash: u64, rows: usize) {
        if self.slots.is_empty() {
            self.slots = vec![0; (rows / ROWS_PER_SLOT).next_power_of_two().min(MOST_SLOTS)];
        }
        let slot = self.slot(hash);
        self.slots[slot] = hash;
    }

    pub fn clear(&mut self) {
        self.slots = Vec::new();
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.slots[..])
    }

    fn slot(&self, hash: u64) -> usize {
        hash as usize & self.slots.len().wrapping_sub(1)
    }
}
