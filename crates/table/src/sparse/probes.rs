//! Finds many keys' rows. A large table spends its time waiting for memory, so later keys' slots
//! and rows are fetched while the present ones are worked on.

use super::partition::Partition;
use crate::hash::{mix, partition_of};

/// Keys that are given at once. As many have their rows on the way, and as many their slots.
pub(super) const PROBE_BATCH: usize = 16;

/// A key on its way through the index, by its position in the request.
#[derive(Clone, Copy, Default)]
pub(super) struct Probe {
    pub at: usize,
    pub hash: u64,
    /// Among the full rows.
    pub guess: Option<u32>,
}

pub(super) struct Probes<'a> {
    keys: &'a [u64],
    /// The number of the first partition that `next` is given.
    first: usize,
    ring: [[Probe; PROBE_BATCH]; 4],
    /// Batches whose slots have been asked for.
    started: usize,
}

impl<'a> Probes<'a> {
    #[inline(always)]
    pub fn new(keys: &'a [u64], first: usize) -> Self {
        Self { keys, first, ring: [[Probe::default(); PROBE_BATCH]; 4], started: 0 }
    }

    /// Empty at the end. All keys must fall to `partitions`.
    #[inline(always)]
    pub fn next(&mut self, partitions: &[Partition]) -> &[Probe] {
        loop {
            let (batch, start) = (self.started, self.started * PROBE_BATCH);
            self.started += 1;
            let keys = self.keys.get(start..).unwrap_or_default();
            for ((probe, &key), at) in self.ring[batch % 4].iter_mut().zip(keys).zip(start..) {
                *probe = Probe { at, hash: mix(key), guess: None };
                let partition = &partitions[partition_of(probe.hash) - self.first];
                partition.full.slabs.prefetch_slot(probe.hash);
                if partition.full.shape.is_managed {
                    partition.narrow.slabs.prefetch_slot(probe.hash);
                    partition.bare.slabs.prefetch_slot(probe.hash);
                }
            }
            let Some(batch) = batch.checked_sub(1) else { continue };
            let (len, first) = (self.len_of(batch), self.first);
            for Probe { hash, guess, .. } in &mut self.ring[batch % 4][..len] {
                let partition = &partitions[partition_of(*hash) - first];
                *guess = partition.full.guess(*hash);
                if partition.full.shape.is_managed && guess.is_none() {
                    partition.narrow.guess(*hash).or_else(|| partition.bare.guess(*hash));
                }
            }
            if let Some(batch) = batch.checked_sub(1) {
                return &self.ring[batch % 4][..self.len_of(batch)];
            }
        }
    }

    #[inline(always)]
    fn len_of(&self, batch: usize) -> usize {
        self.keys.len().saturating_sub(batch * PROBE_BATCH).min(PROBE_BATCH)
    }
}
