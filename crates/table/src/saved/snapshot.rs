use std::collections::VecDeque;

use super::Block;
use super::block::{MAX_BLOCK, RECORD_HEADER, RECORDS, SCALARS};
use crate::{DenseSlice, SparseTable};

/// Copying a block holds up the server for about a tenth of a millisecond.
const BLOCK_BYTES: usize = 512 * 1024;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SnapshotKind {
    /// Weights and counters.
    Model,
    /// Optimizer state too.
    Full,
    /// Like `Full`, but only the rows that changed since the last checkpoint.
    Incremental,
}

/// A server's weights as they were at one moment, read block by block while updates go on.
pub struct Snapshot {
    ready: VecDeque<Block>,
    is_checkpoint: bool,
}

impl Snapshot {
    /// Copies the dense slices and marks the rows. The tables' last snapshot must have been read.
    pub fn begin(kind: SnapshotKind, dense: &[DenseSlice], tables: &mut [SparseTable]) -> Self {
        let is_checkpoint = kind != SnapshotKind::Model;
        let mut snapshot = Self { ready: VecDeque::new(), is_checkpoint };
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
        tables.iter_mut().for_each(|table| {
            table.begin_snapshot(kind == SnapshotKind::Incremental, is_checkpoint)
        });
        snapshot
    }

    /// Bytes of old rows that updates have set aside and `next_block` has not yet given.
    pub fn backlog(tables: &[SparseTable]) -> usize {
        tables.iter().map(SparseTable::snapshot_backlog).sum()
    }

    /// `None` once everything has been given.
    pub fn next_block(&mut self, tables: &mut [SparseTable]) -> Option<Block> {
        let mut order: Vec<usize> = (0..tables.len()).collect();
        order.sort_by_key(|&index| std::cmp::Reverse(tables[index].snapshot_backlog()));
        for index in order {
            if !self.ready.is_empty() {
                break;
            }
            let table = &mut tables[index];
            let record = RECORD_HEADER
                + 4 * if self.is_checkpoint { table.full_width() } else { table.dim() };
            let mut bytes = table.read_snapshot(BLOCK_BYTES);
            while !bytes.is_empty() {
                let rest = bytes.split_off(bytes.len().min(MAX_BLOCK / record * record));
                self.ready.push_back(Block {
                    index: index as u32,
                    plane: RECORDS,
                    offset: 0,
                    bytes,
                });
                bytes = rest;
            }
        }
        self.ready.pop_front()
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
