//! The weights that one server holds, built from its programs' optimize blocks.

use std::borrow::Cow;
use std::convert::Infallible;

use bytes::Bytes;
use oarlock_table::saved::{Held, SavedError, TableInfo};
use oarlock_table::{Change, Counts, DenseSlice, DiskTier, NotFinite, SparseTable, Workers};
use oarlock_wire::proto::{Pull, Push, TableUpdate, Tensor, Update};
use oarlock_wire::tensor::{Buffers, from_bytes, to_bytes};
use oarlock_wire::{Failure, MAX_MESSAGE_BYTES};

use crate::MemoryLimit;
use crate::blueprint::{Blueprint, Optimized};
use crate::memory::Budget;
use crate::merge::{
    FLOATS_PER_THREAD, Merged, OVERFLOW_ADVICE, Parts, add_weighted, admit_floats, key_count,
};

/// Dense weights that are updated together, few enough to stay in a core's cache with their state.
const BLOCK: usize = 1 << 14;

pub(crate) struct Store {
    blueprint: Blueprint,
    pub dense: Vec<DenseSlice>,
    pub tables: Vec<SparseTable>,
    /// The dense weights as a message, until they next change.
    encoded_dense: Option<Bytes>,
    buffers: Buffers,
    merged: Merged,
    pub budget: Option<Budget>,
    /// Under a memory limit, where rows go, if anywhere.
    tier: Option<Option<DiskTier>>,
}

impl Store {
    /// Starts from the seed.
    pub fn new(
        blueprint: Blueprint,
        limit: Option<&MemoryLimit>,
        generation: u64,
    ) -> Result<Self, SavedError> {
        let dense = blueprint.slices.iter().map(Optimized::new_slice).collect();
        let tier = limit.map(|limit| limit.open_tier(blueprint.server, generation)).transpose()?;
        let tables = blueprint
            .tables
            .iter()
            .map(|table| table.new_table(tier.as_ref()))
            .collect::<Result<_, _>>()?;
        let budget = limit.map(|limit| Budget::new(limit.clone(), blueprint.dense_len()));
        Ok(Self {
            blueprint,
            dense,
            tables,
            encoded_dense: None,
            buffers: Buffers::default(),
            merged: Merged::default(),
            budget,
            tier,
        })
    }

    /// Takes these tables and parameters, by their numbers, back to their starting values.
    pub fn reset(
        &mut self,
        is_table: impl Fn(usize) -> bool,
        is_parameter: impl Fn(usize) -> bool,
    ) -> Result<(), SavedError> {
        self.encoded_dense = None;
        let slices = self.dense.iter_mut().zip(&self.blueprint.slices);
        slices
            .filter(|(slice, _)| is_parameter(slice.parameter))
            .for_each(|(slice, spec)| *slice = spec.new_slice());
        for index in (0..self.tables.len()).filter(|&index| is_table(index)) {
            let empty = self.blueprint.tables[index].new_table(self.tier.as_ref())?;
            std::mem::replace(&mut self.tables[index], empty).discard()?;
        }
        Ok(())
    }

    pub fn table_infos(&self, with_state: bool) -> Vec<TableInfo> {
        self.blueprint.table_infos(with_state)
    }

    /// Lets `load` fill it, within the memory limit.
    pub fn fill(
        &mut self,
        load: impl FnOnce(Held) -> Result<(), SavedError>,
    ) -> Result<(), SavedError> {
        let Self { blueprint: Blueprint { server, servers, .. }, dense, tables, budget, .. } = self;
        let make_room = &|tables: &mut [SparseTable]| {
            budget.as_ref().map_or(Ok(()), |budget| budget.enforce(tables))
        };
        load(Held { server: *server, servers: *servers, dense, tables, make_room })
    }

    pub fn check_pull(&self, pull: &Pull) -> Result<(), String> {
        if pull.keys.len() != self.tables.len() {
            return Err(format!(
                "it names {} tables, and the model has {}",
                pull.keys.len(),
                self.tables.len()
            ));
        }
        let mut reply_bytes = 4 * self.blueprint.dense_len();
        for (keys, table) in pull.keys.iter().zip(&self.tables) {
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
        pull.keys.iter().zip(&mut self.tables).map(rows).collect()
    }

    pub fn dense_bytes(&mut self, workers: &Workers) -> Bytes {
        let encode = || {
            let mut flat = self.buffers.take();
            flat.resize(self.blueprint.dense_len(), 0.0);
            let workers =
                if flat.len() > FLOATS_PER_THREAD { workers } else { &Workers::default() };
            let mut rest = &mut flat[..];
            let runs = self.dense.iter().flat_map(|slice| slice.weights.chunks(BLOCK));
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
        if update.tables.len() != self.tables.len()
            || update.dense.len() != 4 * self.blueprint.dense_len()
        {
            return Err("its tables or dense weights are not this model's".into());
        }
        admit_floats(workers, &mut update.dense, "the dense parameters")?;
        for ((update, table), spec) in
            update.tables.iter_mut().zip(&self.tables).zip(&self.blueprint.tables)
        {
            let keys = key_count(&update.keys)?;
            let width =
                if spec.adds_deltas { table.spec().shared_width() } else { table.spec().dim };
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
        let [dense_factor, sparse_factor] = self.blueprint.rate_factors(steps);
        self.apply_dense(workers, &updates, dense_factor)?;
        for (index, (table, spec)) in self.tables.iter_mut().zip(&self.blueprint.tables).enumerate()
        {
            let (keys, counts, values) = if let [(update, _)] = updates[..] {
                parts(&update.tables[index])
            } else {
                let lanes =
                    updates.iter().map(|(update, weight)| (parts(&update.tables[index]), *weight));
                self.merged.sum(table.spec().dim, lanes)?
            };
            table.set_rate_factor(sparse_factor);
            table.fetch(workers, &keys).map_err(Failure::other)?;
            let change = Change {
                keys: &keys,
                counts: &counts,
                values: &values,
                is_delta: spec.adds_deltas,
                examples: examples as f32,
                step: steps,
            };
            table.apply(workers, change).map_err(|NotFinite(key)| {
                Failure::other(format!(
                    "the {} update of key {key} in table `{}` is not finite; {OVERFLOW_ADVICE}",
                    spec.rule.name(),
                    spec.name
                ))
            })?;
        }
        Ok(())
    }

    fn apply_dense(
        &mut self,
        workers: &Workers,
        updates: &[(&Update, f32)],
        factor: f32,
    ) -> Result<(), Failure> {
        let lanes: Vec<_> = updates
            .iter()
            .map(|(update, weight)| (from_bytes::<f32>(&update.dense).unwrap_or_default(), *weight))
            .collect();
        let is_large = self.blueprint.dense_len() * lanes.len() > FLOATS_PER_THREAD;
        let (mut blocks, mut end) = (Vec::new(), 0);
        for (slice, spec) in self.dense.iter_mut().zip(&self.blueprint.slices) {
            blocks.extend(slice.blocks(BLOCK).into_iter().map(|block| {
                let start = end;
                end += block.weights.len();
                (block, spec, start..end)
            }));
        }
        let workers = if is_large { workers } else { &Workers::default() };
        workers.try_each(blocks.into_iter(), |(block, spec, range)| {
            let is_finite = match &lanes[..] {
                [(only, _)] => block.apply(&only[range], factor),
                lanes => {
                    let mut mean = vec![0.0; range.len()];
                    lanes.iter().for_each(|(values, weight)| {
                        add_weighted(&values[range.clone()], *weight, &mut mean)
                    });
                    block.apply(&mean, factor)
                }
            };
            let overflow = || {
                format!(
                    "the {} update of `{}` is not finite; {OVERFLOW_ADVICE}",
                    spec.rule.name(),
                    spec.name
                )
            };
            if is_finite { Ok(()) } else { Err(Failure::other(overflow())) }
        })
    }
}

fn parts(update: &TableUpdate) -> Parts<'_> {
    let values = update.values.as_ref().and_then(Tensor::decode);
    (
        from_bytes(&update.keys).unwrap_or_default(),
        from_bytes(&update.counts).unwrap_or_default(),
        values.unwrap_or_default(),
    )
}
