//! The weights that one server holds, as messages read and change them.

use std::borrow::Cow;
use std::collections::BTreeMap;

use bytes::Bytes;
use oarlock_storage::saved::{Held, SavedError};
use oarlock_table::{DenseSlice, Purge, ShardSet, SparseTable, Stage, Workers};
use oarlock_wire::proto::tensor::Encoding;
use oarlock_wire::proto::{Records, Tensor};
use oarlock_wire::tensor::{Buffers, from_bytes, to_bytes};
use oarlock_wire::{Failure, MAX_MESSAGE_BYTES};

use crate::memory::{
    Budget, MemoryLimit, backlog_limit, keep_freed_memory, release_freed_memory, size_of_tables,
};
use crate::sums::key_count;
use crate::weights::{Gradient, Room, ServerPlan, Weights};

pub(crate) struct Store {
    pub weights: Weights,
    /// Those whose rows it keeps. Until `purge` is done, it has some of others too.
    pub shards: ShardSet,
    purge: Option<Purge>,
    /// Some shares' dense weights as a message, until they next change.
    encoded_dense: BTreeMap<Vec<usize>, Bytes>,
    buffers: Buffers,
    pub budget: Option<Budget>,
}

pub(crate) struct Incoming<'a> {
    pub table: usize,
    stage: Stage,
    pub keys: Vec<u64>,
    floats: Cow<'a, [f32]>,
}

impl Store {
    /// Starts from the seed.
    pub fn new(
        plan: ServerPlan,
        limit: Option<&MemoryLimit>,
        generation: u64,
    ) -> Result<Self, SavedError> {
        let tier = limit.map(|limit| limit.open_tier(plan.server, generation)).transpose()?;
        let room = limit.zip(tier).map(|(limit, tier)| Room { bytes: limit.bytes as usize, tier });
        if limit.is_none() {
            keep_freed_memory();
        }
        Ok(Self {
            shards: ShardSet::even(plan.server, plan.servers),
            purge: None,
            encoded_dense: BTreeMap::new(),
            buffers: Buffers::default(),
            budget: limit.map(|limit| Budget::new(limit.clone(), plan.dense_len())),
            weights: Weights::start(plan, room),
        })
    }

    /// Takes these tables and parameters, by their numbers, back to their starting values.
    pub fn reset(
        &mut self,
        is_table: impl Fn(usize) -> bool,
        is_parameter: impl Fn(usize) -> bool,
    ) {
        self.encoded_dense.clear();
        self.restart_purge();
        self.weights.reset(is_table, is_parameter);
    }

    /// From now on it keeps these shards, and the dense shares of this plan.
    pub fn hold(&mut self, shards: ShardSet, plan: ServerPlan) {
        if self.shards.shards().any(|shard| !shards.has(shard)) {
            self.purge = Some(Purge::default());
        }
        self.shards = shards;
        self.encoded_dense.clear();
        self.budget.iter_mut().for_each(|budget| budget.set_dense_weights(plan.dense_len()));
        self.weights.follow(plan);
    }

    pub fn is_purging(&self) -> bool {
        self.purge.is_some()
    }

    /// Drops some more of the rows that it no longer keeps. No snapshot may be running.
    pub fn purge(&mut self) -> Result<(), SavedError> {
        let Some(purge) = &mut self.purge else { return Ok(()) };
        if purge.step(&mut self.weights.tables, &self.shards)? {
            self.purge = None;
            release_freed_memory();
        }
        Ok(())
    }

    /// Ends a day.
    pub fn shrink(&mut self) -> Result<(), SavedError> {
        self.restart_purge();
        self.weights.tables.iter_mut().try_for_each(SparseTable::shrink)
    }

    fn restart_purge(&mut self) {
        self.purge.iter_mut().for_each(|purge| *purge = Purge::default());
    }

    /// Those of the records that are of these shards.
    pub fn select(&self, records: &[Records], shards: &ShardSet) -> Vec<Records> {
        let select = |records: &Records| {
            let table = &self.weights.tables[records.table as usize];
            let len = table.record_bytes(Stage::ALL[records.stage as usize]);
            Records { bytes: shards.select(&records.bytes, len).into(), ..*records }
        };
        records.iter().map(select).filter(|records| !records.bytes.is_empty()).collect()
    }

    /// The keys of records from another server, with their table and their floats.
    pub fn read_records<'a>(&self, records: &'a Records) -> Result<Incoming<'a>, Failure> {
        let read = || {
            let (table, stage) = (records.table as usize, *Stage::ALL.get(records.stage as usize)?);
            let floats = from_bytes(&records.bytes)?;
            let keys = self.weights.tables.get(table)?.keys_in(stage, &floats)?;
            Some(Incoming { table, stage, keys, floats })
        };
        read().ok_or_else(|| Failure::other("another server sent rows that are not this model's"))
    }

    /// Unless it `replaces`, rows that are here already stay as they are.
    pub fn put_records(
        &mut self,
        workers: &Workers,
        records: &[Records],
        replaces: bool,
    ) -> Result<(), Failure> {
        for records in records {
            let Incoming { table, stage, keys, floats } = self.read_records(records)?;
            let table = &mut self.weights.tables[table];
            if !replaces {
                self.budget.iter_mut().for_each(Budget::forget_size);
            }
            table
                .put_records(workers, (stage, &floats), &keys, replaces)
                .map_err(Failure::other)?;
        }
        Ok(())
    }

    pub fn slices<'a>(
        &'a self,
        shares: &'a [usize],
    ) -> impl Iterator<Item = &'a DenseSlice> + Clone {
        shares.iter().flat_map(|&share| &self.weights.dense[self.weights.plan().slices_of(share)])
    }

    /// Its weights and optimizer state.
    pub fn share(&self, share: usize) -> Bytes {
        let shares = [share];
        let floats =
            self.slices(&shares).flat_map(|slice| slice.weights.iter().chain(&slice.state));
        to_bytes(Vec::from_iter(floats.copied()))
    }

    pub fn put_share(&mut self, share: usize, bytes: &[u8]) -> Result<(), Failure> {
        self.encoded_dense.clear();
        let (floats, slices) =
            (from_bytes::<f32>(bytes).unwrap_or_default(), self.weights.plan().slices_of(share));
        let slices = &mut self.weights.dense[slices];
        if floats.len() != slices.iter().map(|it| it.weights.len() + it.state.len()).sum::<usize>()
        {
            return Err(Failure::other(
                "another server sent dense weights that are not this model's",
            ));
        }
        let places = slices.iter_mut().flat_map(|it| it.weights.iter_mut().chain(&mut it.state));
        places.zip(&*floats).for_each(|(place, float)| *place = *float);
        Ok(())
    }

    /// Lets `load` fill it, within the memory limit.
    pub fn fill(
        &mut self,
        load: impl FnOnce(Held) -> Result<(), SavedError>,
    ) -> Result<(), SavedError> {
        let Self { weights: Weights { dense, tables, .. }, budget, shards, .. } = self;
        let make_room = &|tables: &mut [SparseTable]| {
            budget.as_ref().map_or(Ok(()), |budget| budget.enforce_while_loading(tables))
        };
        load(Held { shards: shards.clone(), dense, tables, make_room })
            .map(|()| release_freed_memory())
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

    /// The rows of a checked pull, and each table's hints for their update.
    pub fn pull(
        &mut self,
        workers: &Workers,
        keys: &[Bytes],
        with_state: bool,
        encoding: Encoding,
    ) -> Result<(Vec<Tensor>, Vec<Vec<u32>>), Failure> {
        let rows = |(table, keys): (usize, &Bytes)| {
            let (rows, hints) = self.rows(workers, table, keys, with_state)?;
            Ok((Tensor::encode(rows, encoding), hints))
        };
        keys.iter().enumerate().map(rows).collect()
    }

    pub fn rows(
        &mut self,
        workers: &Workers,
        table: usize,
        keys: &[u8],
        with_state: bool,
    ) -> Result<(Vec<f32>, Vec<u32>), Failure> {
        let (table, keys) =
            (&mut self.weights.tables[table], from_bytes::<u64>(keys).unwrap_or_default());
        let width = if with_state { table.spec().shared_width() } else { table.spec().dim };
        let mut rows = vec![0.0; keys.len() * width];
        let hints = table.pull(workers, &keys, width, &mut rows).map_err(Failure::other)?;
        Ok((rows, hints))
    }

    /// Brings in from disk the rows of a checked pull that cannot be answered yet.
    pub fn fetch_ahead(&mut self, workers: &Workers, keys: &[Bytes]) -> Result<(), Failure> {
        self.weights.tables.iter_mut().zip(keys).try_for_each(|(table, keys)| {
            let keys = from_bytes(keys).unwrap_or_default();
            table.fetch_ahead(workers, &keys).map_err(Failure::other)
        })
    }

    pub fn dense_bytes(&mut self, workers: &Workers, shares: &[usize]) -> Bytes {
        if let Some(bytes) = self.encoded_dense.get(shares) {
            return bytes.clone();
        }
        let mut flat = self.buffers.take();
        workers.concat(self.slices(shares).map(|slice| &slice.weights[..]), &mut flat);
        // Under a memory limit, no spare copy is kept.
        let bytes = if self.budget.is_some() { to_bytes(flat) } else { self.buffers.lend(flat) };
        self.encoded_dense.insert(shares.into(), bytes.clone());
        bytes
    }

    /// `steps` have come before this update.
    pub fn optimize(
        &mut self,
        workers: &Workers,
        shares: &[usize],
        gradient: Gradient,
        steps: u64,
    ) -> Result<Vec<Records>, Failure> {
        self.encoded_dense.remove(shares);
        self.weights.optimize(workers, shares, gradient, steps)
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

    pub fn has_large_steps(&self) -> bool {
        self.budget.as_ref().is_some_and(Budget::has_large_steps)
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
