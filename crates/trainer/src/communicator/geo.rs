//! A geo trainer's own copy of the dense weights and of the rows that it has met since its last
//! trade. After a trade the rows are forgotten, so each comes back with the others' changes when
//! it is next needed, and rows that are not needed again cost nothing.

use std::ops::Range;

use bytes::Bytes;
use oarlock_compute::{Communicator, Target};
use oarlock_graph::Rule;
use oarlock_table::{Counts, KeyIndex, ShardMap, Workers, update, update_rows};
use oarlock_wire::proto::tensor::Encoding;
use oarlock_wire::proto::{TableUpdate, Tensor};
use oarlock_wire::tensor::{from_bytes, to_bytes};
use parking_lot::Mutex;

use crate::prepared::Prepared;
use crate::work::{DenseMessage, Work};

/// A cache of rows this large is traded before `k_steps` batches have passed.
const MAX_CACHE_BYTES: usize = 64 << 20;
/// Keeps the counters of one trade within 32 bits.
const MAX_SHOWS: u64 = 1 << 30;

pub(crate) struct LocalCopy {
    dense: Mutex<Dense>,
    /// The runs of the dense weights that are running statistics, which travel whole.
    statistics: Vec<Range<usize>>,
    /// By table, then by group.
    tables: Vec<Vec<Mutex<Cache>>>,
    /// The schedules' factors at the last trade: dense, then sparse.
    pub rate_factors: Mutex<[f32; 2]>,
}

struct Dense {
    weights: Vec<f32>,
    /// The weights as they were received.
    base: Vec<f32>,
    /// Each parameter's optimizer state, which lasts across trades.
    states: Vec<Vec<f32>>,
}

/// Rows are numbered in the order in which they were asked for, which is the order of the answers.
struct Cache {
    dim: usize,
    rule: Rule,
    /// What a row's optimizer state starts as.
    state: Vec<f32>,
    index: KeyIndex,
    /// Weights and optimizer state.
    rows: Vec<f32>,
    /// Weights and summed state, as they were received.
    base: Vec<f32>,
    counts: Vec<Counts>,
    shows: u64,
}

impl LocalCopy {
    pub fn new(work: &Work, rules: &[Rule], groups: usize) -> Self {
        let state_of = |name: &str| work.plan.starting_state(name).to_vec();
        let weights = vec![0.0; work.plan.weights_len()];
        let dense = Dense {
            base: weights.clone(),
            weights,
            states: work.plan.parameters.iter().map(|(name, _)| state_of(name)).collect(),
        };
        let cache = |dim, rule, state| Cache {
            dim,
            rule,
            state,
            index: KeyIndex::default(),
            rows: Vec::new(),
            base: Vec::new(),
            counts: Vec::new(),
            shows: 0,
        };
        let caches = |(table, &rule): (&oarlock_compute::TablePlan, &Rule)| {
            (0..groups).map(|_| Mutex::new(cache(table.dim, rule, state_of(&table.name)))).collect()
        };
        let is_statistic =
            |name| work.plan.program.rule_of(name).is_some_and(|rule| rule.is_running());
        let statistics = work.plan.parameters.iter().filter(|(name, _)| is_statistic(name));
        Self {
            dense: Mutex::new(dense),
            statistics: statistics.map(|(_, range)| range.clone()).collect(),
            rate_factors: Mutex::new([1.0; 2]),
            tables: work.plan.tables.iter().zip(rules).map(caches).collect(),
        }
    }

    /// Counts a batch's keys in one group, appends their places to `places`, and returns the keys
    /// that must be pulled.
    pub fn admit(
        &self,
        work: &Work,
        prepared: &Prepared,
        table: usize,
        group: usize,
        places: &mut Vec<u32>,
    ) -> Bytes {
        let (cache, set) = (&mut *self.tables[table][group].lock(), prepared.keys(work, table));
        let (known, first) = (cache.index.keys().len(), places.len());
        cache.index.number_all(&from_bytes(&set.keys(group)).unwrap_or_default(), places);
        cache.counts.resize(cache.index.keys().len(), Counts::default());
        for (&place, counts) in places[first..]
            .iter()
            .zip(&*from_bytes::<Counts>(&set.counts(group)).unwrap_or_default())
        {
            cache.counts[place as usize].show += counts.show;
            cache.counts[place as usize].click += counts.click;
            cache.shows += u64::from(counts.show);
        }
        to_bytes(cache.index.keys()[known..].to_vec())
    }

    /// Floats in each row that a server sends for this table.
    pub fn shared_width(&self, table: usize) -> usize {
        self.tables[table][0].lock().widths().0
    }

    pub fn receive_rows(&self, group: usize, tables: &[Tensor]) {
        for (caches, received) in self.tables.iter().zip(tables) {
            let (cache, received) =
                (&mut *caches[group].lock(), received.decode().unwrap_or_default());
            let (shared, full) = cache.widths();
            cache.base.extend_from_slice(&received);
            if shared == full {
                cache.rows.extend_from_slice(&received);
                continue;
            }
            for row in received.chunks_exact(shared) {
                cache.rows.extend(row.iter().chain(&cache.state[shared - cache.dim..]));
            }
        }
    }

    pub fn receive_dense(&self, work: &Work, message: &DenseMessage) {
        let dense = &mut *self.dense.lock();
        work.place_dense(message, &mut dense.weights, &Workers::default());
        work.place_dense(message, &mut dense.base, &Workers::default());
    }

    pub fn is_full(&self) -> bool {
        let sizes = self.tables.iter().flatten().map(|cache| {
            let cache = cache.lock();
            let (shared, full) = cache.widths();
            (cache.counts.len() * (4 * (shared + full) + 40), cache.shows)
        });
        let (bytes, shows) =
            sizes.fold((0, 0), |(bytes, shows), cache| (bytes + cache.0, cache.1.max(shows)));
        bytes >= MAX_CACHE_BYTES || shows >= MAX_SHOWS
    }

    /// Each group's delta; empties the cache. Weights' movements are scaled by `share`, this
    /// trainer's part of the lanes, so servers get their mean: sums diverge with many trainers.
    pub fn trade(
        &self,
        work: &Work,
        shards: &ShardMap,
        share: f32,
    ) -> Vec<(Vec<TableUpdate>, Bytes)> {
        let dense = self.dense.lock();
        let delta = |group: usize| {
            let mut moved = Vec::with_capacity(work.dense_len(shards.shares(group)));
            for slice in work.slices_of(shards.shares(group)) {
                let now = &dense.weights[slice.clone()];
                if self.statistics.iter().any(|statistic| statistic.contains(&slice.start)) {
                    moved.extend_from_slice(now);
                } else {
                    let base = &dense.base[slice.clone()];
                    moved.extend(now.iter().zip(base).map(|(now, base)| (now - base) * share));
                }
            }
            let tables = self.tables.iter().map(|caches| caches[group].lock().trade(shards, share));
            (tables.collect(), to_bytes(moved))
        };
        (0..shards.groups()).map(delta).collect()
    }
}

impl Cache {
    /// Of a row as it travels, and as it is kept here.
    fn widths(&self) -> (usize, usize) {
        (self.dim + self.rule.summed_state_len(self.dim), self.dim + self.rule.state_len(self.dim))
    }

    fn trade(&mut self, shards: &ShardMap, share: f32) -> TableUpdate {
        let ((shared, full), route) = (self.widths(), shards.route(self.index.keys()));
        let (mut deltas, mut counts) = (vec![0.0; self.base.len()], self.counts.clone());
        let rows = self.base.chunks_exact(shared).zip(self.rows.chunks_exact(full));
        for (((base, row), own), &place) in rows.zip(&self.counts).zip(&route.places) {
            counts[place as usize] = *own;
            let moves = deltas[place as usize * shared..].iter_mut().zip(row.iter().zip(base));
            for (at, (delta, (now, base))) in moves.enumerate() {
                *delta = (now - base) * if at < self.dim { share } else { 1.0 };
            }
        }
        let update = TableUpdate {
            keys: to_bytes(route.keys),
            counts: to_bytes(counts),
            values: Some(Tensor::encode(deltas, Encoding::F32)),
        };
        self.index.clear();
        self.rows.clear();
        self.base.clear();
        self.counts.clear();
        self.shows = 0;
        update
    }
}

/// Runs one batch against the local copy, which the trainer's threads share.
pub(crate) struct GeoCommunicator<'a> {
    pub work: &'a Work,
    pub prepared: &'a Prepared,
    pub copy: &'a LocalCopy,
    /// For each table, the place of each of the batch's keys in its server's cache.
    pub places: &'a [Vec<u32>],
}

impl GeoCommunicator<'_> {
    /// Visits each server's cache with the batch's places in it, and their range in the batch's rows.
    fn for_each_cache(
        &self,
        table: usize,
        mut visit: impl FnMut(&mut Cache, &[u32], Range<usize>),
    ) {
        let (keys, dim) = (self.prepared.keys(self.work, table), self.work.plan.tables[table].dim);
        for (group, cache) in self.copy.tables[table].iter().enumerate() {
            let range = keys.range(group);
            visit(
                &mut cache.lock(),
                &self.places[table][range.clone()],
                range.start * dim..range.end * dim,
            );
        }
    }
}

impl Communicator for GeoCommunicator<'_> {
    fn recv(&mut self, weights: &mut [f32]) -> bool {
        weights.copy_from_slice(&self.copy.dense.lock().weights);
        true
    }

    fn pull_sparse(&mut self, table: usize, rows: &mut [f32]) {
        self.for_each_cache(table, |cache, places, range| {
            let (_, full) = cache.widths();
            for (out, &place) in rows[range].chunks_exact_mut(cache.dim).zip(places) {
                out.copy_from_slice(&cache.rows[place as usize * full..][..cache.dim]);
            }
        });
    }

    fn send(&mut self, _: Target, _: &[f32]) {
        unreachable!("geo programs send deltas, not gradients");
    }

    fn update(&mut self, target: Target, rule: Rule, gradient: &[f32]) {
        let factor = self.copy.rate_factors.lock()[usize::from(matches!(target, Target::Table(_)))];
        let rule = rule.scaled(factor * self.prepared.annealing.unwrap_or(1.0));
        match target {
            Target::Parameter(parameter) => {
                let Dense { weights, states, .. } = &mut *self.copy.dense.lock();
                update(
                    rule,
                    &mut weights[self.work.plan.parameters[parameter].1.clone()],
                    &mut states[parameter],
                    gradient,
                );
            }
            Target::Table(table) => {
                self.for_each_cache(table, |cache, places, range| {
                    update_rows(rule, cache.dim, &mut cache.rows, places, &gradient[range])
                });
            }
        }
    }
}
