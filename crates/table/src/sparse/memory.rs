//! Keeps tables within a memory limit. Partitions take turns to give up their coldest rows, so no
//! update waits for more than a small part of the table.

use std::io;

use super::SparseTable;
use super::arena::CHUNK_BYTES;
use super::partition::{Partition, ROWS_AHEAD};
use super::rows::{HOTTEST, Rows};
use super::tier::{Batch, ColdRows};
use crate::error::SavedError;
use crate::hash::PARTITIONS;
use crate::record::Stage;

/// Uses are halved about as often as all of the memory could have been replaced twice.
const TURNS_TO_COOL: usize = 8;
/// What a turn leaves a partition, in eighths of its share. It is as far above that share by its
/// next turn, so a round frees a quarter of all. A call needs the later rounds only if part-filled
/// slabs take much of the room.
const EIGHTHS_BY_ROUND: [usize; 4] = [7, 5, 3, 0];

/// Takes little used rows of all tables out of memory, until at most `room` bytes are left if that
/// can be. No snapshot may be reading their memory.
pub fn make_room(tables: &mut [SparseTable], room: usize) -> Result<(), SavedError> {
    // By all of a table's rows, since one that is not in use has few in memory.
    let rows =
        |table: &SparseTable| table.rows() + table.cold.as_ref().map_or(0, ColdRows::entries);
    let each = room as f64 * 0.75 / tables.iter().map(rows).sum::<usize>().max(1) as f64;
    for eighths in EIGHTHS_BY_ROUND.into_iter().flat_map(|it| [it; PARTITIONS]) {
        if tables.iter().map(SparseTable::bytes).sum::<usize>() <= room {
            break;
        }
        for table in tables.iter_mut() {
            let share = (rows(table) as f64 * each) as usize;
            table.cold.iter_mut().for_each(|cold| cold.set_room(share));
        }
        let for_rows = room.saturating_sub(tables.iter().map(SparseTable::other_bytes).sum());
        let limit = heat_limit(tables, for_rows / PARTITIONS / 8 * eighths);
        tables.iter_mut().try_for_each(|table| table.evict(limit))?;
    }
    Ok(())
}

/// What leaves the partitions whose turn it is `target` bytes in all: a heat, and the share of the
/// rows with that heat that must go.
fn heat_limit(tables: &mut [SparseTable], target: usize) -> (u8, f64) {
    let (mut bytes_by_heat, mut total) = ([0; HOTTEST as usize + 1], 0);
    for rows in tables.iter_mut().flat_map(|it| it.partitions[it.turns % PARTITIONS].stages_mut()) {
        rows.slabs.trim();
        total += rows.bytes();
        (0..rows.slabs.len())
            .for_each(|row| bytes_by_heat[rows.heat(row) as usize] += rows.slabs.row_bytes());
    }
    // The rest of a partition's memory shrinks with its rows.
    let share = total.saturating_sub(target) as f64 / total.max(1) as f64;
    let mut excess = (bytes_by_heat.iter().sum::<usize>() as f64 * share).ceil() as usize;
    for (heat, bytes) in (0..).zip(bytes_by_heat) {
        if bytes >= excess {
            return (heat, excess as f64 / bytes.max(1) as f64);
        }
        excess -= bytes;
    }
    (u8::MAX, 0.0)
}

impl SparseTable {
    /// What it holds beside its rows: the disk tier's indexes, and under a limit, as much as
    /// its arenas may have spare.
    pub(super) fn other_bytes(&self) -> usize {
        let has_chunks = |stage: &Stage| {
            let arena = self.sources[*stage as usize].arena.as_ref();
            self.is_limited && arena.is_some_and(|arena| arena.has_chunks())
        };
        CHUNK_BYTES * Stage::ALL.into_iter().filter(has_chunks).count()
            + self.cold.as_ref().map_or(0, ColdRows::bytes)
            + self.partitions.iter().map(|it| it.absent.bytes()).sum::<usize>()
    }

    /// After rows have gone, gives their memory back to the system.
    pub(super) fn compact(&mut self) {
        for (stage, source) in Stage::ALL.into_iter().zip(&self.sources) {
            if let Some(arena) = &source.arena {
                arena.compact(self.partitions.iter_mut().flat_map(|it| &mut it[stage].slabs.slabs));
            }
        }
    }

    /// Once any row is on disk, brings the disk up to date with all of them.
    pub(super) fn flush(&mut self) -> Result<(), SavedError> {
        let rows = self.rows();
        let Some(cold) = self.cold.as_mut().filter(|cold| cold.is_used()) else { return Ok(()) };
        cold.write(rows, |batch| {
            self.partitions.iter_mut().try_for_each(|partition| partition.write(batch, |_, _| true))
        })
    }

    /// From the partition whose turn it is, takes out the rows below this heat, and this share of
    /// those that have it.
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
        let (rows, turn) = (self.rows(), self.turns);
        let partition = &mut self.partitions[turn % PARTITIONS];
        let leaves = (partition.stages())
            .map(|rows| Vec::from_iter((0..rows.slabs.len()).map(|row| is_cold(rows, row))));
        let has_leavers = leaves.iter().any(|leaves| leaves.contains(&true));
        let leaves = |stage: Stage, row: u32| leaves[stage as usize][row as usize];
        self.turns += 1;
        let is_last = self.turns.is_multiple_of(PARTITIONS);
        if let Some(cold) = self.cold.as_mut().filter(|_| has_leavers || is_last) {
            cold.append(rows, is_last, |batch| partition.write(batch, leaves))?;
        }
        partition.absent.clear();
        for stage in Stage::ALL {
            partition[stage].retain(|row| !leaves(stage, row));
            if (turn / PARTITIONS + 1).is_multiple_of(TURNS_TO_COOL) {
                partition[stage].cool();
            }
        }
        self.compact();
        Ok(())
    }
}

impl Partition {
    /// Writes those of these rows that the disk lacks.
    fn write(&mut self, batch: &mut Batch, takes: impl Fn(Stage, u32) -> bool) -> io::Result<()> {
        self.absent.clear();
        let places = self.sorted(|rows, row| takes(rows.shape.stage, row) && !rows.is_on_disk(row));
        for (at, &(_, (stage, row))) in places.iter().enumerate() {
            if let Some(&(_, (stage, row))) = places.get(at + ROWS_AHEAD) {
                self[stage].slabs.prefetch_row(row);
            }
            batch.add(&self[stage], row)?;
            self[stage].set_on_disk(row);
        }
        Ok(())
    }
}
