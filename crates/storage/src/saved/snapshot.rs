use std::collections::VecDeque;

use oarlock_table::{DenseSlice, Reading, ShardSet, SnapshotKind, SparseTable, Stage};

use super::block::{MAX_BLOCK, RECORDS, SCALARS};
use super::{Block, SavedError};

/// Copying a block holds up the server for about a tenth of a millisecond.
const BLOCK_BYTES: usize = 512 * 1024;

/// A server's weights as they were at one moment, read block by block while updates go on.
pub struct Snapshot {
    ready: VecDeque<Block>,
    is_checkpoint: bool,
    readings: Vec<Reading>,
}

impl Block {
    /// The table and stage of its records, and those. `None` for a block of dense floats.
    pub fn records(&self) -> Option<(usize, Stage, &[u8])> {
        let stage = Stage::ALL.into_iter().find(|&stage| RECORDS[stage as usize] == self.plane)?;
        Some((self.index as usize, stage, &self.bytes))
    }
}

impl Snapshot {
    /// Copies the dense slices and marks the rows. The tables' last snapshot must have been read.
    pub fn begin<'a>(
        kind: SnapshotKind,
        dense: impl IntoIterator<Item = &'a DenseSlice>,
        tables: &mut [SparseTable],
    ) -> Result<Self, SavedError> {
        let is_checkpoint = kind.is_checkpoint();
        let readings =
            tables.iter_mut().map(|table| Reading::begin(kind, table)).collect::<Result<_, _>>()?;
        let mut snapshot = Self { ready: VecDeque::new(), is_checkpoint, readings };
        for slice in dense {
            let state = if is_checkpoint { &slice.state[..] } else { &[] };
            let (planes, scalars) = state.split_at(state.len().saturating_sub(slice.scalars()));
            for (plane, values) in (0..)
                .zip([&slice.weights[..]].into_iter().chain(planes.chunks(slice.weights.len())))
            {
                snapshot.add_floats(slice.parameter, plane, slice.offset, values);
            }
            if slice.offset == 0 {
                snapshot.add_floats(slice.parameter, SCALARS, 0, scalars);
            }
        }
        Ok(snapshot)
    }

    /// Leaves out the rows of other shards.
    pub fn only(mut self, shards: Option<ShardSet>) -> Self {
        self.readings.iter_mut().for_each(|reading| reading.shards.clone_from(&shards));
        self
    }

    /// Whether rows may not leave memory yet.
    pub fn holds_memory(&self) -> bool {
        self.readings.iter().any(Reading::holds_memory)
    }

    /// Bytes of old rows that updates have set aside and `next_block` has not yet given.
    pub fn backlog(tables: &[SparseTable]) -> usize {
        tables.iter().map(Reading::backlog).sum()
    }

    /// `None` once everything has been given. A block may be empty, so that no call takes long.
    pub fn next_block(&mut self, tables: &mut [SparseTable]) -> Result<Option<Block>, SavedError> {
        let unread = (0..tables.len()).rev().filter(|&index| !self.readings[index].is_done());
        let urgency = |&index: &usize| {
            (self.readings[index].holds_memory(), Reading::backlog(&tables[index]))
        };
        if let Some(index) = unread.max_by_key(urgency).filter(|_| self.ready.is_empty()) {
            for (stage, mut bytes) in
                self.readings[index].advance(&mut tables[index], BLOCK_BYTES)?
            {
                let record = tables[index].spec().info("", self.is_checkpoint).record_bytes(stage);
                while !bytes.is_empty() {
                    let rest = bytes.split_off(bytes.len().min(MAX_BLOCK / record * record));
                    self.ready.push_back(Block {
                        index: index as u32,
                        plane: RECORDS[stage as usize],
                        offset: 0,
                        bytes,
                    });
                    bytes = rest;
                }
            }
            return Ok(Some(self.ready.pop_front().unwrap_or_default()));
        }
        Ok(self.ready.pop_front())
    }

    fn add_floats(&mut self, parameter: usize, plane: u32, first: usize, values: &[f32]) {
        let floats = BLOCK_BYTES / 4;
        for (offset, values) in (first as u64..).step_by(floats).zip(values.chunks(floats)) {
            self.ready.push_back(Block {
                index: parameter as u32,
                plane,
                offset,
                bytes: bytemuck::cast_slice(values).to_vec(),
            });
        }
    }
}
