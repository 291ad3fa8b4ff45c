//! The weights that one server holds, as messages read and change them.

use std::convert::Infallible;

use bytes::Bytes;
use oarlock_storage::saved::{Held, SavedError};
use oarlock_table::{SparseTable, Workers};
use oarlock_wire::proto::Tensor;
use oarlock_wire::proto::tensor::Encoding;
use oarlock_wire::tensor::{Buffers, from_bytes, to_bytes};
use oarlock_wire::{Failure, MAX_MESSAGE_BYTES};

use crate::memory::{Budget, MemoryLimit, backlog_limit, size_of_tables};
use crate::sums::key_count;
use crate::weights::{BLOCK, FLOATS_PER_THREAD, Gradient, ServerPlan, Weights};

pub(crate) struct Store {
    pub weights: Weights,
    /// The dense weights as a message, until they next change.
    encoded_dense: Option<Bytes>,
    buffers: Buffers,
    pub budget: Option<Budget>,
}

impl Store {
    /// Starts from the seed.
    pub fn new(
        plan: ServerPlan,
        limit: Option<&MemoryLimit>,
        generation: u64,
    ) -> Result<Self, SavedError> {
        let tier = limit.map(|limit| limit.open_tier(plan.server, generation)).transpose()?;
        Ok(Self {
            encoded_dense: None,
            buffers: Buffers::default(),
            budget: limit.map(|limit| Budget::new(limit.clone(), plan.dense_len())),
            weights: Weights::start(plan, tier)?,
        })
    }

    /// Takes these tables and parameters, by their numbers, back to their starting values.
    pub fn reset(
        &mut self,
        is_table: impl Fn(usize) -> bool,
        is_parameter: impl Fn(usize) -> bool,
    ) -> Result<(), SavedError> {
        self.encoded_dense = None;
        self.weights.reset(is_table, is_parameter)
    }

    /// Lets `load` fill it, within the memory limit.
    pub fn fill(
        &mut self,
        load: impl FnOnce(Held) -> Result<(), SavedError>,
    ) -> Result<(), SavedError> {
        let ServerPlan { server, servers, .. } = *self.weights.plan();
        let Self { weights: Weights { dense, tables, .. }, budget, .. } = self;
        let make_room = &|tables: &mut [SparseTable]| {
            budget.as_ref().map_or(Ok(()), |budget| budget.enforce(tables))
        };
        load(Held { server, servers, dense, tables, make_room })
    }

    /// `keys` are for each table in turn.
    pub fn check_pull(&self, keys: &[Bytes]) -> Result<(), String> {
        let tables = self.weights.tables.len();
        if keys.len() != tables {
            return Err(format!("it names {} tables, and the model has {tables}", keys.len()));
        }
        keys.iter().try_for_each(|keys| key_count(keys).map(drop))?;
        if 4 * self.weights.plan().dense_len() + self.row_bytes(keys) > MAX_MESSAGE_BYTES {
            return Err(format!(
                "its answer would pass the limit of {MAX_MESSAGE_BYTES} bytes; use a smaller batch_size"
            ));
        }
        Ok(())
    }

    /// The most that the rows of these keys take in a message.
    pub fn row_bytes(&self, keys: &[Bytes]) -> usize {
        let tables = keys.iter().zip(&self.weights.plan().tables);
        tables.map(|(keys, table)| keys.len() / 2 * table.push_width()).sum()
    }

    /// The rows of a checked pull.
    pub fn pull(
        &mut self,
        workers: &Workers,
        keys: &[Bytes],
        with_state: bool,
        encoding: Encoding,
    ) -> Result<Vec<Tensor>, Failure> {
        let rows = |(table, keys): (usize, &Bytes)| {
            Ok(Tensor::encode(self.rows(workers, table, keys, with_state)?, encoding))
        };
        keys.iter().enumerate().map(rows).collect()
    }

    pub fn rows(
        &mut self,
        workers: &Workers,
        table: usize,
        keys: &[u8],
        with_state: bool,
    ) -> Result<Vec<f32>, Failure> {
        let (table, keys) =
            (&mut self.weights.tables[table], from_bytes::<u64>(keys).unwrap_or_default());
        let width = if with_state { table.spec().shared_width() } else { table.spec().dim };
        let mut rows = vec![0.0; keys.len() * width];
        table.fetch(workers, &keys).map_err(Failure::other)?;
        table.pull(workers, &keys, width, &mut rows);
        Ok(rows)
    }

    pub fn dense_bytes(&mut self, workers: &Workers) -> Bytes {
        let encode = || {
            let mut flat = self.buffers.take();
            flat.resize(self.weights.plan().dense_len(), 0.0);
            let workers =
                if flat.len() > FLOATS_PER_THREAD { workers } else { &Workers::default() };
            let mut rest = &mut flat[..];
            let runs = self.weights.dense.iter().flat_map(|slice| slice.weights.chunks(BLOCK));
            let copies = Vec::from_iter(runs.map(|run| (run, rest.split_off_mut(..run.len()))));
            let Ok(()) = workers.try_each(copies.into_iter(), |(from, to)| {
                to.into_iter().for_each(|to| to.copy_from_slice(from));
                Ok::<(), Infallible>(())
            });
            // Under a memory limit, no spare copy is kept.
            if self.budget.is_some() { to_bytes(flat) } else { self.buffers.lend(flat) }
        };
        self.encoded_dense.get_or_insert_with(encode).clone()
    }

    /// `steps` have come before this update.
    pub fn optimize(
        &mut self,
        workers: &Workers,
        gradient: Gradient,
        steps: u64,
    ) -> Result<(), Failure> {
        self.encoded_dense = None;
        self.weights.optimize(workers, gradient, steps)
    }

    /// The rows in memory, and their bytes.
    pub fn size(&self) -> (u64, u64) {
        size_of_tables(&self.weights.tables)
    }

    pub fn note_message(&mut self, bytes: usize) {
        self.budget.iter_mut().for_each(|budget| budget.note_message(bytes));
    }

    /// Of gradients and answers that are kept between two messages.
    pub fn note_held(&mut self, bytes: usize) {
        self.budget.iter_mut().for_each(|budget| budget.note_held(bytes));
    }

    pub fn is_over_limit(&self) -> bool {
        self.budget.as_ref().is_some_and(|budget| budget.is_exceeded(&self.weights.tables))
    }

    pub fn backlog_limit(&self) -> usize {
        backlog_limit(self.budget.as_ref().map(|budget| &budget.limit))
    }

    /// Moves rows out of memory if need be, unless a snapshot `holds_memory`.
    pub fn keep_within_limit(&mut self, holds_memory: bool) -> Result<(), SavedError> {
        let (Some(budget), tables) = (&mut self.budget, &mut self.weights.tables) else {
            return Ok(());
        };
        budget.note_growth(tables);
        if !holds_memory {
            budget.enforce(tables)?;
            budget.note_growth(tables);
        }
        Ok(())
    }
}
