//! Keeps tables within a memory limit: the coldest rows leave.

use std::io;

use super::SparseTable;
use super::partition::{Partition, ROWS_AHEAD};
use super::rows::{HOTTEST, Rows};
use super::tier::{Batch, ColdRows};
use crate::error::SavedError;
use crate::record::Stage;

/// Uses are halved about as often as all of the memory could have been replaced twice.
const OVERFLOWS_TO_COOL: u64 = 8;

/// Takes the least used rows of all tables out of memory, until about `target` bytes are left.
/// No snapshot may be reading their memory.
pub fn make_room(tables: &mut [SparseTable], target: usize) -> Result<(), SavedError> {
    let total = |tables: &[SparseTable]| tables.iter().map(SparseTable::bytes).sum::<usize>();
    // By all of a table's rows, since one that is not in use has few in memory.
    let rows =
        |table: &SparseTable| table.rows() + table.cold.as_ref().map_or(0, ColdRows::entries);
    let each = target as f64 / tables.iter().map(rows).sum::<usize>().max(1) as f64;
    for table in tables.iter_mut() {
        table.all_rows_mut().for_each(|rows| rows.slabs.trim());
        let share = (rows(table) as f64 * each) as usize;
        table.cold.iter_mut().for_each(|cold| cold.set_room(share));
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
    /// Once any row is on disk, brings the disk up to date with all of them.
    pub(super) fn flush(&mut self) -> Result<(), SavedError> {
        let rows = self.rows();
        let Some(cold) = self.cold.as_mut().filter(|cold| cold.is_used()) else { return Ok(()) };
        cold.write(rows, |batch| {
            self.partitions.iter_mut().try_for_each(|partition| partition.write(batch, |_, _| true))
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
        let rows = self.rows();
        let mut take_out = |mut batch: Option<&mut Batch>| {
            self.partitions.iter_mut().try_for_each(|partition| {
                let leaves = partition.stages().map(|rows| {
                    Vec::from_iter((0..rows.slabs.len()).map(|row| is_cold(rows, row)))
                });
                let leaves = |stage: Stage, row: u32| leaves[stage as usize][row as usize];
                batch.as_mut().map_or(Ok(()), |batch| partition.write(batch, leaves))?;
                for stage in Stage::ALL {
                    partition[stage].retain(|row| !leaves(stage, row));
                }
                Ok(())
            })
        };
        match &mut self.cold {
            Some(cold) => cold.write(rows, |batch| take_out(Some(batch))),
            None => {
                take_out(None).expect("nothing is written");
                Ok(())
            }
        }
    }
}

impl Partition {
    /// Writes those of these rows that the disk lacks.
    fn write(&mut self, batch: &mut Batch, takes: impl Fn(Stage, u32) -> bool) -> io::Result<()> {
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
