//! Feeds one server's part of a checkpoint or model to the disk, a few blocks at a time.

use oarlock_table::saved::{Snapshot, SnapshotKind};
use oarlock_table::{Publication, SparseTable};
use oarlock_wire::Failure;
use oarlock_wire::proto::WritePart;
use oarlock_wire::proto::write_part::Kind;

use super::Host;
use crate::disk::{DiskJob, Folders, failure};
use crate::memory::{backlog_limit, release_freed_memory};
use crate::node::{Effect, Effects};

/// Blocks on their way to the disk at once.
const BLOCKS_IN_FLIGHT: usize = 4;

pub(super) struct Writing {
    snapshot: Snapshot,
    kind: SnapshotKind,
    in_flight: usize,
}

impl Writing {
    pub fn holds_memory(&self) -> bool {
        self.snapshot.holds_memory()
    }
}

impl Host {
    pub fn is_writing(&self, name: &str) -> bool {
        self.store.is_some() && self.last_part == name
    }

    pub fn block_written(&mut self, name: &str, out: &mut Effects) -> Result<(), Failure> {
        if let Some(writing) = self.writing.as_mut().filter(|_| self.last_part == name) {
            writing.in_flight -= 1;
            self.write_blocks(out)?;
        }
        self.obey(out)
    }

    /// Whether updates must wait for the disk, as they would take memory that cannot be freed yet.
    pub(super) fn is_congested(&self) -> bool {
        let (Some(store), Some(writing)) = (&self.store, &self.writing) else { return false };
        let is_over_limit = || {
            store.budget.as_ref().is_some_and(|budget| budget.is_exceeded(&store.weights.tables))
        };
        Snapshot::backlog(&store.weights.tables) > backlog_limit(self.config.memory.as_ref())
            || (writing.holds_memory() && is_over_limit())
    }

    pub(super) fn write_part(&mut self, part: WritePart, out: &mut Effects) -> Result<(), Failure> {
        let Some(store) = self.store.as_mut().filter(|_| part.name > self.last_part) else {
            return Ok(());
        };
        let kind = match part.kind() {
            Kind::Model => SnapshotKind::Model,
            Kind::Base => SnapshotKind::Published(Publication::Base),
            Kind::Delta => SnapshotKind::Published(Publication::Delta),
            Kind::Full => SnapshotKind::Full,
            Kind::Incremental => SnapshotKind::Incremental,
            Kind::Shrunk => {
                store
                    .weights
                    .tables
                    .iter_mut()
                    .try_for_each(SparseTable::shrink)
                    .map_err(failure)?;
                release_freed_memory();
                SnapshotKind::Full
            }
        };
        let folder = Folders::new(self.config.output.clone()).partial(&part.name)?;
        let snapshot = Snapshot::begin(kind, &store.weights.dense, &mut store.weights.tables)
            .map_err(failure)?;
        self.writing = Some(Writing { snapshot, kind, in_flight: 0 });
        self.last_part.clone_from(&part.name);
        out.push(Effect::Disk(DiskJob::begin_part(part.name, folder, self.blueprint.server)));
        self.write_blocks(out)
    }

    fn write_blocks(&mut self, out: &mut Effects) -> Result<(), Failure> {
        let (Some(store), Some(writing)) = (&mut self.store, &mut self.writing) else {
            return Ok(());
        };
        while writing.in_flight < BLOCKS_IN_FLIGHT {
            let Some(block) =
                writing.snapshot.next_block(&mut store.weights.tables).map_err(failure)?
            else {
                // If the publication then fails, the marks go with the generation.
                if let SnapshotKind::Published(publication) = writing.kind {
                    let mark = |table: &mut SparseTable| table.mark_published(publication);
                    store.weights.tables.iter_mut().try_for_each(mark).map_err(failure)?;
                }
                self.writing = None;
                out.push(Effect::Disk(DiskJob::finish_part()));
                break;
            };
            writing.in_flight += 1;
            out.push(Effect::Disk(DiskJob::write_block(block)));
        }
        Ok(())
    }
}
