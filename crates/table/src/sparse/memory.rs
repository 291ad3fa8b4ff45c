//! Keeps tables within a memory limit: the coldest rows leave, and come back from disk on use.

use super::partition::{PROBE_BATCH, Partition, Place, Probe, next_probes};
use super::rows::{HOTTEST, Rows};
use super::{SparseTable, share_out};
use crate::Workers;
use crate::error::SavedError;
use crate::hash::partition_of;

/// Uses are halved about as often as all of the memory could have been replaced twice.
const OVERFLOWS_TO_COOL: u64 = 8;

/// Takes the least used rows of all tables out of memory, until about `target` bytes are left.
/// No snapshot may be reading their memory.
pub fn make_room(tables: &mut [SparseTable], target: usize) -> Result<(), SavedError> {
    let total = |tables: &[SparseTable]| tables.iter().map(SparseTable::bytes).sum::<usize>();
    let kept = target as f64 / total(tables).max(1) as f64;
    for table in tables.iter_mut() {
        table.all_rows_mut().for_each(|rows| rows.slabs.trim());
        let share = (table.bytes() as f64 * kept) as usize;
        table.cold.iter_mut().for_each(|cold| cold.begin_use(share));
    }

    let mut bytes_by_heat = [0; HOTTEST as usize + 1];
    for rows in tables.iter().flat_map(SparseTable::all_rows) {
        (0..rows.slabs.len())
            .for_each(|row| bytes_by_heat[rows.heat(row) as usize] += rows.slabs.row_bytes());
    }
    let (mut excess, mut limit) = (total(tables).saturating_sub(target), (u8::MAX, 0.0));
    for (heat, bytes) in (0..).zip(bytes_by_heat) {
        if bytes >= excess {
            limit = (heat, excess as f64 / bytes.max(1) as f64);
            break;
        }
        excess -= bytes;
    }
    for table in tables {
        table.evict(limit)?;
        table.overflows += 1;
        if table.overflows.is_multiple_of(OVERFLOWS_TO_COOL) {
            table.all_rows_mut().for_each(Rows::cool);
        }
    }
    Ok(())
}

impl SparseTable {
    /// In a limited table, counts a use of each key, and brings its row in if it is on disk.
    pub fn fetch(&mut self, workers: &Workers, keys: &[u64]) -> Result<(), SavedError> {
        if !self.is_limited {
            return Ok(());
        }
        let cold = self.cold.as_ref().filter(|cold| cold.is_used());
        share_out(workers, &mut self.partitions, keys, |partitions, first, own| {
            let keys = &keys[own];
            let (mut remaining, mut probes) =
                (keys.iter().copied().enumerate(), [Probe::default(); PROBE_BATCH]);
            let (mut missed, mut record) = (Vec::new(), Vec::new());
            while let probes @ [_, ..] = next_probes(partitions, first, &mut remaining, &mut probes)
            {
                for &Probe { at, hash, guess } in probes {
                    let partition = &mut partitions[partition_of(hash) - first];
                    match (partition.find(keys[at], hash, guess), cold) {
                        (Some((stage, row)), _) => partition[stage].warm(row),
                        (None, Some(cold)) => {
                            cold.prefetch(hash);
                            missed.push((keys[at], hash));
                        }
                        (None, None) => {}
                    }
                }
                let Some(cold) = cold else { continue };
                for (key, hash) in missed.drain(..) {
                    let partition = &mut partitions[partition_of(hash) - first];
                    let is_managed = partition.full.shape.is_managed;
                    // A key may be listed twice.
                    if let Some(saved) = cold.get(key, hash, is_managed, &mut record)?
                        && partition.find(key, hash, None).is_none()
                    {
                        let rows = &mut partition[saved.stage];
                        let row = rows.insert(key, hash);
                        rows.put(row, saved.head, saved.floats);
                        rows.restored(row, saved.head.show);
                        rows.set_on_disk(row);
                        rows.warm(row);
                    }
                }
            }
            Ok(())
        })
    }

    /// Once any row is on disk, brings the disk up to date with all of them.
    pub(super) fn flush(&mut self) -> Result<(), SavedError> {
        let Some(cold) = self.cold.as_mut().filter(|cold| cold.is_used()) else { return Ok(()) };
        cold.write(|batch| {
            for partition in &mut self.partitions {
                for (_, (stage, row)) in partition.sorted(|rows, row| !rows.is_on_disk(row)) {
                    batch.add(&partition[stage], row)?;
                    partition[stage].set_on_disk(row);
                }
            }
            Ok(())
        })
    }

    /// Takes out the rows below this heat, and this share of those that have it.
    fn evict(&mut self, (heat, share): (u8, f64)) -> Result<(), SavedError> {
        let mut owed = 0.0;
        let mut is_cold = |rows: &Rows, row: u32| {
            if rows.heat(row) != heat {
                return rows.heat(row) < heat;
            }
            owed += share;
            let is_due = owed >= 1.0;
            owed -= f64::from(is_due);
            is_due
        };
        let Some(cold) = &mut self.cold else {
            for partition in &mut self.partitions {
                let leaving = partition.sorted(&mut is_cold);
                partition.take_out(leaving);
            }
            return Ok(());
        };
        cold.write(|batch| {
            for partition in &mut self.partitions {
                let leaving = partition.sorted(&mut is_cold);
                for &(_, (stage, row)) in &leaving {
                    if !partition[stage].is_on_disk(row) {
                        batch.add(&partition[stage], row)?;
                    }
                }
                partition.take_out(leaving);
            }
            Ok(())
        })
    }
}

impl Partition {
    fn take_out(&mut self, mut leaving: Vec<(u64, Place)>) {
        // Last first, so that the rest keep their numbers.
        leaving.sort_unstable_by_key(|&(_, place)| std::cmp::Reverse(place));
        leaving.into_iter().for_each(|(_, (stage, row))| self[stage].remove(row));
        self.stages_mut().into_iter().for_each(|rows| rows.slabs.trim());
    }
}
