//! Feeds one server's part of a checkpoint or model to the disk, a few blocks at a time.

use std::path::PathBuf;

use oarlock_storage::failure;
use oarlock_storage::saved::{PartInfo, Snapshot, SnapshotKind};
use oarlock_table::SparseTable;
use oarlock_wire::Failure;

use crate::disk::{DiskJob, PartEvent};
use crate::events::Effect;
use crate::service::Actions;
use crate::store::Store;

/// Blocks on their way to the disk at once.
const BLOCKS_IN_FLIGHT: usize = 4;

#[derive(Default)]
pub(crate) struct Saving {
    /// Of the newest part. What the disk says of any other is passed over.
    number: u64,
    /// Until its last block has been given.
    snapshot: Option<(Snapshot, SnapshotKind)>,
    in_flight: usize,
}

impl Saving {
    pub fn begin(
        &mut self,
        store: &mut Store,
        kind: SnapshotKind,
        folder: PathBuf,
        out: &mut Actions,
    ) -> Result<(), Failure> {
        self.abandon();
        let snapshot = Snapshot::begin(kind, &store.weights.dense, &mut store.weights.tables);
        self.snapshot = Some((snapshot.map_err(failure)?, kind));
        let (number, server) = (self.number, store.weights.plan().server);
        out.effect(Effect::Disk(DiskJob::BeginPart { number, folder, server }));
        self.write_blocks(store, out)
    }

    /// Only together with the store that it was reading.
    pub fn abandon(&mut self) {
        *self = Self { number: self.number + 1, ..Self::default() };
    }

    /// Gives what was written, once the part is whole. After a failure the store is as if it were.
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
            Err(error) => {
                // Rows are set aside for a snapshot until it has been read to its end.
                if let Some((mut snapshot, _)) = self.snapshot.take() {
                    while snapshot.next_block(&mut store.weights.tables).map_err(failure)?.is_some()
                    {
                    }
                }
                Err(error)
            }
            written => written,
        }
    }

    /// Whether rows may not leave memory yet.
    pub fn holds_memory(&self) -> bool {
        self.snapshot.as_ref().is_some_and(|(snapshot, _)| snapshot.holds_memory())
    }

    /// Whether updates must wait for the disk, as they would take memory that cannot be freed yet.
    pub fn is_congested(&self, store: &Store) -> bool {
        self.snapshot.is_some()
            && (Snapshot::backlog(&store.weights.tables) > store.backlog_limit()
                || (self.holds_memory() && store.is_over_limit()))
    }

    fn write_blocks(&mut self, store: &mut Store, out: &mut Actions) -> Result<(), Failure> {
        let tables = &mut store.weights.tables;
        while let Some((snapshot, kind)) =
            self.snapshot.as_mut().filter(|_| self.in_flight < BLOCKS_IN_FLIGHT)
        {
            if let Some(block) = snapshot.next_block(tables).map_err(failure)? {
                self.in_flight += 1;
                out.effect(Effect::Disk(DiskJob::WriteBlock(block)));
                continue;
            }
            // If the publication then fails, the marks go with the generation.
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
