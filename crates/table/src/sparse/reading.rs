//! Reads a table's rows, as they were at one moment, as the records of a saved folder.

use super::life::Publication;
use super::partition::{Place, ROWS_AHEAD};
use super::tier::Scan;
use super::{SparseTable, Spec};
use crate::error::SavedError;
use crate::record::{Head, Stage};
use crate::shard_map::ShardSet;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SnapshotKind {
    /// Weights and counters, sorted. No update may come while it is read.
    Model,
    /// Like `Model`, but only the rows that the publication takes.
    Published(Publication),
    /// Optimizer state too.
    Full,
    /// Like `Full`, but only the rows that changed since the last checkpoint.
    Incremental,
}

impl SnapshotKind {
    pub fn is_checkpoint(self) -> bool {
        matches!(self, Self::Full | Self::Incremental)
    }
}

/// Rows that one call looks at on disk, so that it returns soon even if it takes none.
const SCAN_STEP: usize = 16 * 1024;

pub struct Reading {
    kind: SnapshotKind,
    /// Those whose rows it takes, unless it takes every row.
    pub shards: Option<ShardSet>,
    source: Source,
    /// By stage, records that do not yet fill a block.
    records: [Vec<u8>; 3],
}

enum Source {
    /// Updates go on, and each first copies out the row that it is about to change.
    CopyOnWrite,
    /// No update may come. `left` is the rest of the partition before `next`, last row first.
    Sorted {
        next: usize,
        left: Vec<(u64, Place)>,
    },
    Disk(Scan),
    Done,
}

impl Reading {
    pub fn begin(kind: SnapshotKind, table: &mut SparseTable) -> Result<Self, SavedError> {
        table.flush()?;
        let source = match table.cold.as_mut().filter(|cold| cold.is_used()) {
            Some(cold) => {
                let scan = cold.scan(kind == SnapshotKind::Incremental)?;
                if kind.is_checkpoint() {
                    cold.begin_period();
                }
                Source::Disk(scan)
            }
            None if kind.is_checkpoint() => {
                let only_changed = kind == SnapshotKind::Incremental;
                table.all_rows_mut().for_each(|rows| rows.begin_checkpoint(only_changed));
                Source::CopyOnWrite
            }
            None => Source::Sorted { next: 0, left: Vec::new() },
        };
        Ok(Self { kind, shards: None, source, records: Default::default() })
    }

    /// Ends any reading of the table, so that updates set no more rows aside. The next checkpoint
    /// must be a full one.
    pub fn abandon(table: &mut SparseTable) {
        table.all_rows_mut().for_each(super::Rows::abandon_checkpoint);
    }

    /// Whether the table's rows must stay in memory for now.
    pub fn holds_memory(&self) -> bool {
        matches!(self.source, Source::CopyOnWrite | Source::Sorted { .. })
    }

    pub fn is_done(&self) -> bool {
        matches!(self.source, Source::Done)
    }

    /// Bytes that updates have copied out ahead of the reader.
    pub fn backlog(table: &SparseTable) -> usize {
        table.all_rows().map(|rows| rows.copied.len()).sum()
    }

    /// Reads on a little, and gives each stage's records once they are `bytes` long, or the last.
    pub fn advance(
        &mut self,
        table: &mut SparseTable,
        bytes: usize,
    ) -> Result<Vec<(Stage, Vec<u8>)>, SavedError> {
        let Self { kind, shards, source, records } = self;
        // Sorting costs most, so there other shards' rows are left out first.
        let among = shards.as_ref().filter(|_| !matches!(source, Source::Sorted { .. }));
        let is_full = |records: &[Vec<u8>; 3]| records.iter().any(|records| records.len() >= bytes);
        let mut is_done = true;
        match source {
            Source::CopyOnWrite => {
                for rows in table.all_rows_mut() {
                    let records = &mut records[rows.shape.stage as usize];
                    if records.len() < bytes {
                        records.append(&mut std::mem::take(&mut rows.copied));
                    }
                }
                for rows in table.all_rows_mut() {
                    rows.copy_owed(bytes, &mut records[rows.shape.stage as usize]);
                }
                is_done = !is_full(records);
            }
            Source::Sorted { next, left } => {
                if left.is_empty() {
                    let taken = |rows: &super::Rows, row| {
                        shards.as_ref().is_none_or(|it| it.has_key(rows.slabs.key(row)))
                            && kind.takes(&table.spec, rows.shape.stage, || rows.head(row))
                    };
                    let partition = &table.partitions[*next];
                    *left = match (*kind, &table.spec.policy) {
                        (SnapshotKind::Published(Publication::Delta), Some(_)) => partition
                            .sorted_among(|it| {
                                it.unpublished().filter(|&row| taken(it, row)).collect()
                            }),
                        _ => partition.sorted(taken),
                    };
                    left.reverse();
                    *next += 1;
                }
                let partition = &table.partitions[*next - 1];
                while !is_full(records)
                    && let Some((_, (stage, row))) = left.pop()
                {
                    if let Some(&(_, (stage, row))) = left.iter().nth_back(ROWS_AHEAD) {
                        partition[stage].slabs.prefetch_row(row);
                    }
                    partition[stage].write_record(row, false, &mut records[stage as usize]);
                }
                is_done = left.is_empty() && *next == table.partitions.len();
            }
            Source::Disk(scan) => {
                for _ in 0..SCAN_STEP {
                    let take = |is_changed, stage, record: &[u8]| {
                        let part = kind.part_of(&table.spec, is_changed, stage, record);
                        records[stage as usize].extend_from_slice(part);
                    };
                    is_done = scan.next(take)?.is_none();
                    if is_done || is_full(records) {
                        break;
                    }
                }
            }
            Source::Done => {}
        }
        if is_done {
            *source = Source::Done;
        }
        let least = if is_done { 1 } else { bytes };
        let ready =
            Stage::ALL.into_iter().zip(records).filter(|(_, records)| records.len() >= least);
        let take = |(stage, records): (Stage, &mut Vec<u8>)| {
            let (records, info) =
                (std::mem::take(records), || table.spec.info("", kind.is_checkpoint()));
            match among {
                Some(shards) => (stage, shards.select(&records, info().record_bytes(stage))),
                None => (stage, records),
            }
        };
        Ok(ready.map(take).collect())
    }
}

impl SnapshotKind {
    /// For a model of any kind.
    fn takes(self, spec: &Spec, stage: Stage, head: impl FnOnce() -> Head) -> bool {
        match (self, &spec.policy) {
            (Self::Published(publication), Some(policy)) => {
                publication.takes(policy, &head(), stage)
            }
            _ => stage != Stage::Bare,
        }
    }

    /// What this snapshot holds of a row on disk.
    fn part_of<'a>(
        self,
        spec: &Spec,
        is_changed: bool,
        stage: Stage,
        record: &'a [u8],
    ) -> &'a [u8] {
        let head = || bytemuck::pod_read_unaligned(&record[..size_of::<Head>()]);
        match self {
            Self::Full => record,
            Self::Incremental if is_changed => record,
            Self::Model | Self::Published(_) if self.takes(spec, stage, head) => {
                &record[..record.len() - 4 * spec.shape(stage).state]
            }
            _ => &[],
        }
    }
}
