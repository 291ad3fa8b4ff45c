//! Reads a server's one snapshot, a few blocks at a time: for the disk, as its part of a checkpoint
//! or model, or for servers that are to hold its shards.

use std::path::PathBuf;
use std::time::Duration;

use oarlock_storage::failure;
use oarlock_storage::saved::{Compact, PartInfo, Snapshot, SnapshotKind};
use oarlock_table::{Reading, ShardSet, SparseTable};
use oarlock_wire::Failure;
use oarlock_wire::proto::Records;

use crate::disk::{DiskJob, PartEvent};
use crate::events::Effect;
use crate::service::Actions;
use crate::store::Store;

/// Blocks on their way to the disk at once.
const BLOCKS_IN_FLIGHT: usize = 4;
/// A disk that is this slow at making a part durable does not count as stalled.
const SLOWEST_BYTES_PER_SECOND: u64 = 5 << 20;

#[derive(Default)]
pub(crate) struct Saving {
    /// Of the newest part. What the disk says of any other is passed over.
    number: u64,
    /// Until its last block has been given.
    snapshot: Option<(Snapshot, SnapshotKind)>,
    in_flight: usize,
    bytes: u64,
}

/// What one server writes of a saved folder.
pub(crate) struct Part<'a> {
    pub kind: SnapshotKind,
    pub compact: Option<Compact>,
    pub folder: PathBuf,
    pub number: usize,
    pub shards: ShardSet,
    pub shares: &'a [usize],
}

impl Saving {
    pub fn begin(
        &mut self,
        store: &mut Store,
        part: Part,
        out: &mut Actions,
    ) -> Result<(), Failure> {
        self.take_snapshot(store, part.kind, part.shards, part.shares)?;
        let (number, folder, server) = (self.number, part.folder, part.number);
        let compact = part.compact.map(|it| (it, store.weights.plan().table_infos(false)));
        out.effect(Effect::Disk(DiskJob::BeginPart { number, folder, server, compact }));
        self.write_blocks(store, out)
    }

    /// The rows of these shards then come from [`next_copied`](Self::next_copied).
    pub fn begin_copy(&mut self, store: &mut Store, shards: ShardSet) -> Result<(), Failure> {
        self.take_snapshot(store, SnapshotKind::Full, shards, &[])
    }

    /// `None` once all have been given.
    pub fn next_copied(&mut self, store: &mut Store) -> Result<Option<Vec<Records>>, Failure> {
        let Some((snapshot, _)) = &mut self.snapshot else { return Ok(None) };
        let Some(block) = snapshot.next_block(&mut store.weights.tables).map_err(failure)? else {
            self.snapshot = None;
            return Ok(None);
        };
        let records = block.records().map(|(table, stage, bytes)| Records {
            table: table as u32,
            stage: stage as u32,
            bytes: bytes.to_vec().into(),
        });
        Ok(Some(Vec::from_iter(records)))
    }

    /// If a checkpoint was being read, the next must be a full one.
    pub fn abandon(&mut self, store: Option<&mut Store>) {
        let read = store.filter(|_| self.snapshot.is_some());
        read.into_iter().flat_map(|store| &mut store.weights.tables).for_each(Reading::abandon);
        *self = Self { number: self.number + 1, ..Self::default() };
    }

    /// Whether the disk speaks of the part that is being written.
    pub fn is_current(&self, event: &PartEvent) -> bool {
        event.0 == self.number
    }

    /// Gives what was written, once the part is whole. After a failure it has been abandoned.
    pub fn on_disk(
        &mut self,
        store: &mut Store,
        PartEvent(number, outcome): PartEvent,
        out: &mut Actions,
    ) -> Result<Option<PartInfo>, Failure> {
        match outcome {
            _ if number != self.number => Ok(None),
            Ok(None) => {
                self.in_flight -= 1;
                self.write_blocks(store, out).map(|()| None)
            }
            written => written.inspect_err(|_| self.abandon(Some(store))),
        }
    }

    /// How much longer than for a block the disk may take over its next step.
    pub fn time_to_finish(&self) -> Duration {
        let unsynced = if self.snapshot.is_some() { 0 } else { self.bytes };
        Duration::from_secs(unsynced / SLOWEST_BYTES_PER_SECOND)
    }

    pub fn is_reading(&self) -> bool {
        self.snapshot.is_some()
    }

    /// Whether rows may not leave memory yet.
    pub fn holds_memory(&self) -> bool {
        self.snapshot.as_ref().is_some_and(|(snapshot, _)| snapshot.holds_memory())
    }

    /// Whether updates must wait for the reader, as they would take memory that cannot be freed yet.
    pub fn is_congested(&self, store: &Store) -> bool {
        self.snapshot.is_some()
            && (Snapshot::backlog(&store.weights.tables) > store.backlog_limit()
                || (self.holds_memory() && store.is_over_limit()))
    }

    fn take_snapshot(
        &mut self,
        store: &mut Store,
        kind: SnapshotKind,
        shards: ShardSet,
        shares: &[usize],
    ) -> Result<(), Failure> {
        self.abandon(Some(store));
        let has_others = store.is_purging() || store.shards != shards;
        let slices = Vec::from_iter(shares.iter().map(|&it| store.weights.plan().slices_of(it)));
        let dense = slices.into_iter().flat_map(|slices| &store.weights.dense[slices]);
        let snapshot = Snapshot::begin(kind, dense, &mut store.weights.tables).map_err(failure)?;
        self.snapshot = Some((snapshot.only(has_others.then_some(shards)), kind));
        Ok(())
    }

    fn write_blocks(&mut self, store: &mut Store, out: &mut Actions) -> Result<(), Failure> {
        let tables = &mut store.weights.tables;
        while let Some((snapshot, kind)) =
            self.snapshot.as_mut().filter(|_| self.in_flight < BLOCKS_IN_FLIGHT)
        {
            if let Some(block) = snapshot.next_block(tables).map_err(failure)? {
                self.in_flight += 1;
                self.bytes += block.records().map_or(0, |(.., bytes)| bytes.len() as u64);
                out.effect(Effect::Disk(DiskJob::WriteBlock(block)));
                continue;
            }
            // If the publication then fails, the next one is a base.
            if let SnapshotKind::Published(publication) = *kind {
                let mark = |table: &mut SparseTable| table.mark_published(publication);
                tables.iter_mut().try_for_each(mark).map_err(failure)?;
            }
            self.snapshot = None;
            out.effect(Effect::Disk(DiskJob::FinishPart));
        }
        Ok(())
    }
}
