//! The weights that one server holds, as messages read and change them.

use std::borrow::Cow;
use std::convert::Infallible;

use bytes::Bytes;
use oarlock_table::saved::{Held, SavedError, TableInfo};
use oarlock_table::{Counts, SparseTable, Workers};
use oarlock_wire::proto::{Pull, Push, TableUpdate, Tensor, Update};
use oarlock_wire::tensor::{Buffers, from_bytes, to_bytes};
use oarlock_wire::{Failure, MAX_MESSAGE_BYTES};

use crate::MemoryLimit;
use crate::memory::Budget;
use crate::merge::{Merged, Parts, add_weighted, admit_floats, key_count};
use crate::weights::{BLOCK, FLOATS_PER_THREAD, Gradient, ServerPlan, Weights};

pub(crate) struct Store {
    pub weights: Weights,
    /// The dense weights as a message, until they next change.
    encoded_dense: Option<Bytes>,
    buffers: Buffers,
    merged: Vec<Merged>,
    mean: Vec<f32>,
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
            merged: plan.tables.iter().map(|_| Merged::default()).collect(),
            mean: Vec::new(),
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

    pub fn table_infos(&self, with_state: bool) -> Vec<TableInfo> {
        self.weights.plan().table_infos(with_state)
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

    pub fn check_pull(&self, pull: &Pull) -> Result<(), String> {
        if pull.keys.len() != self.weights.tables.len() {
            return Err(format!(
                "it names {} tables, and the model has {}",
                pull.keys.len(),
                self.weights.tables.len()
            ));
        }
        let mut reply_bytes = 4 * self.weights.plan().dense_len();
        for (keys, table) in pull.keys.iter().zip(&self.weights.tables) {
            reply_bytes += 4 * key_count(keys)? * table.spec().shared_width();
        }
        if reply_bytes > MAX_MESSAGE_BYTES {
            return Err(format!(
                "its answer would pass the limit of {MAX_MESSAGE_BYTES} bytes; use a smaller batch_size"
            ));
        }
        Ok(())
    }

    /// The rows of a checked pull.
    pub fn pull(&mut self, workers: &Workers, pull: &Pull) -> Result<Vec<Tensor>, Failure> {
        let rows = |(keys, table): (&Bytes, &mut SparseTable)| {
            let keys = from_bytes::<u64>(keys).unwrap_or_default();
            let width =
                if pull.with_state { table.spec().shared_width() } else { table.spec().dim };
            let mut rows = vec![0.0; keys.len() * width];
            table.fetch(workers, &keys).map_err(Failure::other)?;
            table.pull(workers, &keys, width, &mut rows);
            Ok(Tensor::encode(rows, pull.encoding()))
        };
        pull.keys.iter().zip(&mut self.weights.tables).map(rows).collect()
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

    /// Checks an update's sizes and values, and puts it in the form that `apply` reads in place.
    pub fn admit(&self, workers: &Workers, update: &mut Update) -> Result<(), String> {
        if update.tables.len() != self.weights.tables.len()
            || update.dense.len() != 4 * self.weights.plan().dense_len()
        {
            return Err("its tables or dense weights are not this model's".into());
        }
        admit_floats(workers, &mut update.dense, "the dense parameters")?;
        for (update, spec) in update.tables.iter_mut().zip(&self.weights.plan().tables) {
            let (keys, width) = (key_count(&update.keys)?, spec.push_width());
            let values = update.values.get_or_insert_default();
            if update.counts.len() != keys * size_of::<Counts>()
                || values.floats() != Some(keys * width)
            {
                return Err(format!(
                    "table `{}` takes two counts and {width} floats for each of its {keys} keys",
                    spec.name
                ));
            }
            if let Some(Cow::Owned(decoded)) = values.decode() {
                *values = Tensor { values: to_bytes(decoded), ..Tensor::default() };
            }
            admit_floats(workers, &mut values.values, &format!("table `{}`", spec.name))?;
        }
        Ok(())
    }

    /// Applies admitted pushes as one update: their example-weighted mean, summed in order.
    /// `steps` have come before it.
    pub fn apply(&mut self, workers: &Workers, pushes: &[Push], steps: u64) -> Result<(), Failure> {
        let examples: f64 = pushes.iter().map(|push| push.examples as f64).sum();
        let weighted = pushes.iter().filter_map(|push| {
            Some((push.update.as_ref()?, (push.examples as f64 / examples) as f32))
        });
        let updates: Vec<(&Update, f32)> = weighted.collect();
        if updates.is_empty() {
            return Ok(());
        }
        self.encoded_dense = None;
        let lanes = Vec::from_iter(updates.iter().map(|(update, weight)| {
            (from_bytes::<f32>(&update.dense).unwrap_or_default(), *weight)
        }));
        let dense = match &lanes[..] {
            [(only, _)] => only,
            lanes => mean_of(workers, lanes, &mut self.mean),
        };
        let mut tables = Vec::new();
        for (index, (merged, table)) in self.merged.iter_mut().zip(&self.weights.tables).enumerate()
        {
            tables.push(if let [(update, _)] = updates[..] {
                parts(&update.tables[index])
            } else {
                let lanes =
                    updates.iter().map(|(update, weight)| (parts(&update.tables[index]), *weight));
                merged.sum(table.spec().dim, lanes)?
            });
        }
        let tables = Vec::from_iter(tables.iter().map(|(k, c, v)| (&k[..], &c[..], &v[..])));
        let gradient = Gradient { dense, tables: &tables, scale: 1.0, examples: examples as f32 };
        self.weights.optimize(workers, gradient, steps)
    }
}

fn mean_of<'a>(
    workers: &Workers,
    lanes: &[(Cow<[f32]>, f32)],
    mean: &'a mut Vec<f32>,
) -> &'a [f32] {
    mean.resize(lanes[0].0.len(), 0.0);
    let is_large = mean.len() * lanes.len() > FLOATS_PER_THREAD;
    let workers = if is_large { workers } else { &Workers::default() };
    let Ok(()) = workers.try_each(mean.chunks_mut(BLOCK).enumerate(), |(at, mean)| {
        mean.fill(0.0);
        lanes
            .iter()
            .for_each(|(values, weight)| add_weighted(&values[at * BLOCK..], *weight, mean));
        Ok::<(), Infallible>(())
    });
    mean
}

fn parts(update: &TableUpdate) -> Parts<'_> {
    let values = update.values.as_ref().and_then(Tensor::decode);
    (
        from_bytes(&update.keys).unwrap_or_default(),
        from_bytes(&update.counts).unwrap_or_default(),
        values.unwrap_or_default(),
    )
}
