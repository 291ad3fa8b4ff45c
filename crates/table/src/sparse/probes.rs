//! Finds many keys' rows. A large table spends its time waiting for memory, so later keys' slots
//! and rows are fetched while the present ones are worked on.

use super::partition::Partition;
use crate::hash::{mix, partition_of};

/// Keys that are given at once. As many have their rows on the way, and as many their slots.
pub(super) const PROBE_BATCH: usize = 16;

/// In place of the number of a key's full row, if it has none in memory.
pub(crate) const NO_ROW: u32 = u32::MAX;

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
    /// Where the keys' rows were found earlier, or nothing.
    hints: &'a [u32],
    /// The number of the first partition that `next` is given.
    first: usize,
    ring: [[Probe; PROBE_BATCH]; 4],
    /// Batches whose slots have been asked for.
    started: usize,
}

impl<'a> Probes<'a> {
    #[inline(always)]
    pub fn new(keys: &'a [u64], first: usize) -> Self {
        Self::hinted(keys, &[], first)
    }

    /// A key with a hint skips the index. A wrong hint costs only time.
    #[inline(always)]
    pub fn hinted(keys: &'a [u64], hints: &'a [u32], first: usize) -> Self {
        Self { keys, hints, first, ring: [[Probe::default(); PROBE_BATCH]; 4], started: 0 }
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
                if let Some(&row) = self.hints.get(at)
                    && partition.full.prefetch(row)
                {
                    probe.guess = Some(row);
                    continue;
                }
                partition.full.slabs.prefetch_slot(probe.hash);
                if partition.full.shape.is_managed {
                    partition.narrow.slabs.prefetch_slot(probe.hash);
                    partition.bare.slabs.prefetch_slot(probe.hash);
                }
            }
            let Some(batch) = batch.checked_sub(1) else { continue };
            let (len, first) = (self.len_of(batch), self.first);
            let unguessed = self.ring[batch % 4][..len].iter_mut().filter(|it| it.guess.is_none());
            for Probe { hash, guess, .. } in unguessed {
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

#[test]
fn hints_change_no_bit_even_if_they_are_wrong() {
    use oarlock_graph::{Optimizer, TableOptions};

    use crate::{Change, Counts, Init, SparseTable, Spec, Workers};

    let weights = |policy: Option<TableOptions>, spoil: fn(&mut Vec<u32>)| {
        let spec = Spec::new(11, Optimizer::adagrad(0.1).into(), Init::zeros(), policy);
        let (mut table, workers) = (SparseTable::new(spec), Workers::default());
        let (counts, mut rows) = (&[Counts { show: 1, click: 0 }; 900], vec![0.0; 900 * 11]);
        for first in [0, 300, 600, 300] {
            let keys = &Vec::from_iter(first..first + 900);
            let mut hints = table.pull(&workers, keys, 11, &mut rows).unwrap();
            spoil(&mut hints);
            let (values, hints) = (&Vec::from_iter(rows.iter().map(|it| it.cos())), &hints);
            table
                .apply(&workers, Change { keys, counts, values, hints, ..Change::default() })
                .unwrap();
        }
        (table.rows(), rows)
    };
    let spoilers: [fn(&mut Vec<u32>); 4] =
        [|_| (), |it| it.reverse(), |it| it.fill(1 << 20), |it| it.truncate(7)];
    for policy in [None, Some(TableOptions::default())] {
        let wanted = weights(policy.clone(), Vec::clear);
        assert!(wanted.0 == 1500 && wanted.1[0] != 0.0);
        assert!(spoilers.iter().all(|&spoil| weights(policy.clone(), spoil) == wanted));
    }
}
