//! Under a memory limit, each use of a row is counted, and brings it back from disk.

use std::ops::Range;

use parking_lot::Mutex;

use super::partition::Partition;
use super::probes::{NO_ROW, Probe, Probes};
use super::tier::ColdRows;
use super::{Pulled, SparseTable, pull_part, share_out};
use crate::Workers;
use crate::error::SavedError;
use crate::hash::{mix, partition_of};
use crate::record::Stage;

/// So many keys' rows are still in the cache when their uses have been counted, or are to be.
const BLOCK_KEYS: usize = 512;

impl SparseTable {
    /// Brings these keys' rows in for a pull that is to come, if reads have lately had to wait for
    /// the disk. From the page cache, that pull gets them at less cost itself.
    pub fn fetch_ahead(&mut self, workers: &Workers, keys: &[u64]) -> Result<(), SavedError> {
        let Some(cold) = in_use(&mut self.cold)?.filter(|cold| cold.is_slow()) else {
            return Ok(());
        };
        share_out(workers, &mut self.partitions, keys, |partitions, first, own| {
            fetch(Some(cold), partitions, first, &keys[own], &[])
        })
    }

    pub(super) fn pull_limited(
        &mut self,
        workers: &Workers,
        keys: &[u64],
        width: usize,
        out: Pulled,
    ) -> Result<(), SavedError> {
        let (spec, cold, out) = (&self.spec, in_use(&mut self.cold)?, Mutex::new(out));
        share_out(workers, &mut self.partitions, keys, |partitions, first, own| {
            let read = |partitions: &[Partition], keys: &[u64]| {
                let (mut rows, mut hints) = (vec![0.0; keys.len() * width], vec![0; keys.len()]);
                pull_part(spec, partitions, first, keys, width, (&mut rows, &mut hints));
                (rows, hints)
            };
            let mut missed = Vec::new();
            for block in blocks(own) {
                let (rows, hints) = read(partitions, &keys[block.clone()]);
                for (at, &hint) in block.clone().zip(&hints) {
                    let hash = mix(keys[at]);
                    let partition = &mut partitions[partition_of(hash) - first];
                    let found = match hint {
                        NO_ROW => partition.find_lesser(keys[at], hash),
                        row => Some((Stage::Full, row)),
                    };
                    match found {
                        Some((stage, row)) => partition[stage].warm(row),
                        None => missed.push(at),
                    }
                }
                let out = &mut *out.lock();
                out.0[block.start * width..block.end * width].copy_from_slice(&rows);
                out.1[block].copy_from_slice(&hints);
            }
            // All at once, so that the disk has many reads to overlap.
            let found = bring_in(cold, partitions, first, keys, missed)?;
            let (rows, hints) = read(partitions, &Vec::from_iter(found.iter().map(|&at| keys[at])));
            let out = &mut *out.lock();
            for ((at, row), hint) in found.into_iter().zip(rows.chunks(width)).zip(hints) {
                out.0[at * width..][..width].copy_from_slice(row);
                out.1[at] = hint;
            }
            Ok(())
        })
    }
}

/// The disk tier, once any row may be there.
pub(super) fn in_use(cold: &mut Option<ColdRows>) -> Result<Option<&ColdRows>, SavedError> {
    cold.as_mut().map_or(Ok(()), ColdRows::poll)?;
    Ok(cold.as_ref().filter(|cold| cold.is_used()))
}

pub(super) fn blocks(keys: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    keys.clone().step_by(BLOCK_KEYS).map(move |start| start..keys.end.min(start + BLOCK_KEYS))
}

/// Counts a use of each of these keys, and brings its row in if it is on disk.
pub(super) fn fetch(
    cold: Option<&ColdRows>,
    partitions: &mut [Partition],
    first: usize,
    keys: &[u64],
    hints: &[u32],
) -> Result<(), SavedError> {
    let (mut probes, mut missed) = (Probes::hinted(keys, hints, first), Vec::new());
    while let probes @ [_, ..] = probes.next(partitions) {
        for &Probe { at, hash, guess } in probes {
            let partition = &mut partitions[partition_of(hash) - first];
            match partition.find(keys[at], hash, guess) {
                Some((stage, row)) => partition[stage].warm(row),
                None => missed.push(at),
            }
        }
    }
    bring_in(cold, partitions, first, keys, missed).map(drop)
}

/// Gives those of the positions `missed` whose rows were on disk, and are now in memory.
fn bring_in(
    cold: Option<&ColdRows>,
    partitions: &mut [Partition],
    first: usize,
    keys: &[u64],
    mut missed: Vec<usize>,
) -> Result<Vec<usize>, SavedError> {
    let mut found = Vec::new();
    let Some(cold) = cold else { return Ok(found) };
    missed.retain(|&at| {
        let hash = mix(keys[at]);
        !partitions[partition_of(hash) - first].absent.has(hash)
    });
    let absent = cold.get(keys, missed, |at, saved| {
        let (key, hash) = (keys[at], mix(keys[at]));
        let partition = &mut partitions[partition_of(hash) - first];
        // A key may be listed twice.
        if partition.find(key, hash, None).is_none() {
            let rows = &mut partition[saved.stage];
            let row = rows.insert(key, hash);
            rows.put(row, saved.head, saved.floats);
            rows.restored(row, saved.head.show);
            rows.set_on_disk(row);
            rows.warm(row);
        }
        found.push(at);
    })?;
    for hash in absent.into_iter().map(|at| mix(keys[at])) {
        let partition = &mut partitions[partition_of(hash) - first];
        partition.absent.add(hash, partition.rows());
    }
    Ok(found)
}
