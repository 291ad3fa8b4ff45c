//! Rows on their way between tables: from a primary to its standby, or to a shard's next holder.

use super::partition::{Partition, Place};
use super::probes::{Probe, Probes};
use super::tier::Scan;
use super::{SparseTable, Spec, fetching, plain, share_out};
use crate::error::SavedError;
use crate::hash::partition_of;
use crate::record::{Row, Stage};
use crate::shard_map::ShardSet;
use crate::workers::Workers;

/// The rows that one step of a purge looks at, so that it holds the server up only briefly.
const PURGE_ROWS_IN_MEMORY: usize = 100_000;
const PURGE_ROWS_ON_DISK: usize = 8192;

impl SparseTable {
    /// In a checkpoint.
    pub fn record_bytes(&self, stage: Stage) -> usize {
        self.spec.info("", true).record_bytes(stage)
    }

    /// `None` unless `records` are whole ones, of a stage that this table's rows can have.
    pub fn keys_in(&self, stage: Stage, records: &[f32]) -> Option<Vec<u64>> {
        let len = self.record_bytes(stage) / 4;
        let key = |record: &[f32]| bytemuck::pod_read_unaligned(bytemuck::cast_slice(&record[..2]));
        (records.len().is_multiple_of(len) && (stage == Stage::Full || self.spec.policy.is_some()))
            .then(|| records.chunks_exact(len).map(key).collect())
    }

    /// Puts in the records that [`keys_in`](Self::keys_in) gave these keys of. Unless it `replaces`,
    /// rows that are here stay as they are.
    pub fn put_records(
        &mut self,
        workers: &Workers,
        (stage, records): (Stage, &[f32]),
        keys: &[u64],
        replaces: bool,
    ) -> Result<(), SavedError> {
        let (len, spec) = (self.record_bytes(stage) / 4, &self.spec);
        let cold = fetching::in_use(&mut self.cold)?;
        share_out(workers, &mut self.partitions, keys, |partitions, first, own| {
            let (keys, records) = (&keys[own.clone()], &records[own.start * len..own.end * len]);
            if replaces && spec.policy.is_none() {
                plain::replace(spec, partitions, first, keys, records);
                return Ok(());
            }
            if !replaces && self.is_limited {
                fetching::fetch(cold, partitions, first, keys, &[])?;
            }
            let mut probes = Probes::new(keys, first);
            while let probes @ [_, ..] = probes.next(partitions) {
                for &Probe { at, hash, guess } in probes {
                    let partition = &mut partitions[partition_of(hash) - first];
                    let found = partition.find(keys[at], hash, guess);
                    if replaces || found.is_none() {
                        let record = &records[at * len..][..len];
                        partition.put(
                            spec,
                            Row::decode(spec.policy.is_some(), stage, record),
                            hash,
                            found,
                        );
                    }
                }
            }
            Ok(())
        })
    }
}

impl Partition {
    /// If the row's floats are only weights, its optimizer state starts anew.
    #[inline]
    pub(super) fn put(&mut self, spec: &Spec, row: Row, hash: u64, found: Option<Place>) {
        let stage = match row.stage {
            Stage::Narrow if !spec.has_narrow_rows() => Stage::Full,
            stage => stage,
        };
        let at = self.settle(row.head.key, hash, found, stage);
        let (shape, rows) = (self[stage].shape, &mut self[stage]);
        if row.floats.len() == shape.floats() && stage == row.stage {
            rows.put(at, row.head, row.floats);
        } else {
            let mut floats = vec![0.0; shape.floats()];
            floats[..row.floats.len()].copy_from_slice(row.floats);
            spec.start_state(&mut floats[shape.weights..]);
            rows.put(at, row.head, &floats);
        }
        rows.restored(at, row.head.show);
    }
}

/// Removes the rows of shards that have gone elsewhere, a few at a time. No snapshot may be reading
/// the tables during a step, and a shrink between two steps calls for a new purge.
#[derive(Default)]
pub struct Purge {
    table: usize,
    partition: usize,
    /// After the memory, since rows may move from there to the disk meanwhile.
    scan: Option<Scan>,
}

impl Purge {
    /// Gives whether only rows of `kept` are left.
    pub fn step(
        &mut self,
        tables: &mut [SparseTable],
        kept: &ShardSet,
    ) -> Result<bool, SavedError> {
        let mut seen = 0;
        while let Some(table) = tables.get_mut(self.table) {
            while let Some(partition) = table.partitions.get_mut(self.partition) {
                if seen >= PURGE_ROWS_IN_MEMORY {
                    return Ok(false);
                }
                for rows in partition.stages_mut() {
                    seen += rows.slabs.len() as usize;
                    // Backwards, as the last row fills each gap.
                    for row in (0..rows.slabs.len()).rev() {
                        if !kept.has_key(rows.slabs.key(row)) {
                            rows.remove(row);
                        }
                    }
                    rows.slabs.trim();
                }
                table.compact();
                self.partition += 1;
            }
            if let Some(cold) = table.cold.as_mut().filter(|cold| cold.is_used()) {
                let scan = self.scan.take().map_or_else(|| cold.scan(false), Ok)?;
                let scan = self.scan.insert(scan);
                let mut left = PURGE_ROWS_ON_DISK;
                while let Some(key) =
                    scan.next(|_, _, record| bytemuck::pod_read_unaligned(&record[..8]))?
                {
                    if !kept.has_key(key) {
                        cold.remove(key)?;
                    }
                    left -= 1;
                    if left == 0 {
                        return Ok(false);
                    }
                }
            }
            *self = Self { table: self.table + 1, ..Self::default() };
        }
        Ok(true)
    }
}

#[test]
fn an_updates_records_give_another_table_the_same_rows() {
    use oarlock_graph::{Optimizer, TableOptions};

    use crate::{Change, Counts, Init, ShardMap};

    let mut admitting = TableOptions::default();
    admitting.admit_after = 2;
    for (policy, threads) in [(None, 1), (None, 4), (Some(admitting), 4)] {
        let spec = Spec::new(1, Optimizer::adagrad(0.1).into(), Init::zeros(), policy);
        let [mut primary, mut standby] = [(); 2].map(|()| SparseTable::new(spec.clone()));
        let workers = Workers::new(threads);
        for first in [0, 5000] {
            let keys = ShardMap::even(1).route(&Vec::from_iter(first..first + 10_000)).keys;
            let values = Vec::from_iter(keys.iter().map(|&key| (key as f32).cos()));
            let (keys, values, counts) = (&keys, &values, &[Counts { show: 1, click: 0 }; 10_000]);
            let change = Change { keys, counts, values, gives_records: true, ..Change::default() };
            let records = primary.apply(&workers, change).unwrap();
            for (stage, bytes) in Stage::ALL.into_iter().zip(records).filter(|it| !it.1.is_empty())
            {
                let floats = bytemuck::pod_collect_to_vec(&bytes);
                let keys = standby.keys_in(stage, &floats).unwrap();
                standby.put_records(&workers, (stage, &floats), &keys, true).unwrap();
            }
        }
        let [wanted, found] = [&mut primary, &mut standby].map(|table| {
            let mut rows = vec![0.0; 30_000];
            table.pull(&workers, &Vec::from_iter(0..15_000), 2, &mut rows).unwrap();
            (table.rows(), rows)
        });
        assert!(found == wanted && found.0 == 15_000 && found.1[2 * 7000] != 0.0);
    }
}
