//! One part of a table, with its rows at each stage of their life, and the batched search for them.

use std::ops::{Index, IndexMut};

use super::rows::Rows;
use crate::hash::{mix, partition_of, sort_key};
use crate::record::Stage;

/// Keys whose memory is fetched together.
pub(super) const PROBE_BATCH: usize = 64;

/// A key is in one stage at most. A plain table has only full rows.
pub(super) struct Partition {
    pub full: Rows,
    pub narrow: Rows,
    pub bare: Rows,
}

/// Where a row is in its partition.
pub(super) type Place = (Stage, u32);

impl Partition {
    #[inline(always)]
    pub fn find(&self, key: u64, hash: u64, guess: Option<u32>) -> Option<Place> {
        if let Some(row) = self.full.slabs.find(key, hash, guess) {
            return Some((Stage::Full, row));
        }
        let lesser = [Stage::Narrow, Stage::Bare].into_iter();
        lesser
            .filter(|&stage| self[stage].slabs.len() > 0)
            .find_map(|stage| Some((stage, self[stage].slabs.find(key, hash, None)?)))
    }

    /// The key's row in `stage`, which it is moved to or made in. A new row's words are unset.
    pub fn settle(&mut self, key: u64, hash: u64, found: Option<Place>, stage: Stage) -> u32 {
        match found {
            Some((was, row)) if was == stage => row,
            _ => {
                found.into_iter().for_each(|(was, row)| self[was].remove(row));
                self[stage].insert(key, hash)
            }
        }
    }

    /// The rows that `takes`, in the order of sorted files and of the disk tier.
    pub fn sorted(&self, mut takes: impl FnMut(&Rows, u32) -> bool) -> Vec<(u64, Place)> {
        let mut places = Vec::new();
        for stage in Stage::ALL {
            let rows = &self[stage];
            let taken = (0..rows.slabs.len()).filter(|&row| takes(rows, row));
            places.extend(taken.map(|row| (sort_key(rows.slabs.key(row)), (stage, row))));
        }
        places.sort_unstable_by_key(|&(order, _)| order);
        places
    }

    pub fn stages(&self) -> [&Rows; 3] {
        [&self.full, &self.narrow, &self.bare]
    }

    pub fn stages_mut(&mut self) -> [&mut Rows; 3] {
        [&mut self.full, &mut self.narrow, &mut self.bare]
    }
}

impl Index<Stage> for Partition {
    type Output = Rows;

    #[inline(always)]
    fn index(&self, stage: Stage) -> &Rows {
        self.stages()[stage as usize]
    }
}

impl IndexMut<Stage> for Partition {
    #[inline(always)]
    fn index_mut(&mut self, stage: Stage) -> &mut Rows {
        match stage {
            Stage::Full => &mut self.full,
            Stage::Narrow => &mut self.narrow,
            Stage::Bare => &mut self.bare,
        }
    }
}

/// A key on its way through the index, by its position in the request.
#[derive(Clone, Copy, Default)]
pub(super) struct Probe {
    pub at: usize,
    pub hash: u64,
    /// Among the full rows.
    pub guess: Option<u32>,
}

/// Takes the next keys, which all fall to `partitions`, and starts fetching their slots, then their rows.
#[inline(always)]
pub(super) fn next_probes<'a>(
    partitions: &[Partition],
    first: usize,
    keys: &mut impl Iterator<Item = (usize, u64)>,
    probes: &'a mut [Probe; PROBE_BATCH],
) -> &'a [Probe] {
    let mut len = 0;
    while len < PROBE_BATCH
        && let Some((at, key)) = keys.next()
    {
        let hash = mix(key);
        partitions[partition_of(hash) - first].full.slabs.prefetch_slot(hash);
        probes[len] = Probe { at, hash, guess: None };
        len += 1;
    }
    for probe in &mut probes[..len] {
        probe.guess = partitions[partition_of(probe.hash) - first].full.slabs.guess(probe.hash);
    }
    &probes[..len]
}
