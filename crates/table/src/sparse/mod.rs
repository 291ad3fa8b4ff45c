//! A table of rows under u64 keys. Rows hold their whole key, so no two keys ever share one.

mod partition;

use std::convert::Infallible;

use multiversion::multiversion;
use oarlock_graph::{Formula, Rule};

use self::partition::Partition;
use crate::hash::{below_shard, mix};
use crate::rule::{is_finite, settle, step, with_constant_dim};
use crate::saved::Row;
use crate::{Init, Workers, initial_state};

/// Partitions grow one at a time, and are what threads share out.
const PARTITION_BITS: u32 = 6;
/// Keys whose memory is fetched together.
const PROBE_BATCH: usize = 64;
/// The fewest keys that repay waking another thread.
const KEYS_PER_THREAD: usize = 2048;

pub struct SparseTable {
    spec: Spec,
    partitions: Vec<Partition>,
}

struct Spec {
    dim: usize,
    rule: Rule,
    init: Init,
}

/// How often a key was seen, and how many of those rows were clicks.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Counts {
    pub show: u32,
    pub click: u32,
}

impl Counts {
    pub fn checked_add(self, other: Self) -> Option<Self> {
        Some(Self {
            show: self.show.checked_add(other.show)?,
            click: self.click.checked_add(other.click)?,
        })
    }
}

/// What a push holds for each key.
#[derive(Clone, Copy)]
pub struct Change<'a> {
    pub keys: &'a [u64],
    pub counts: &'a [Counts],
    /// A gradient of `dim` floats, or if `is_delta`, [`SparseTable::shared_width`] floats to add.
    pub values: &'a [f32],
    pub is_delta: bool,
}

/// The update of this key overflowed. The table must not be read or saved afterwards.
#[derive(Debug, PartialEq, Eq)]
pub struct NotFinite(pub u64);

impl SparseTable {
    pub fn new(dim: usize, rule: Rule, init: Init) -> Self {
        let floats = dim + rule.state_len(dim);
        let partitions =
            (0..1 << PARTITION_BITS).map(|at| Partition::new(floats, 160 + at * 3 / 4)).collect();
        Self { spec: Spec { dim, rule, init }, partitions }
    }

    pub fn rows(&self) -> usize {
        self.partitions.iter().map(Partition::len).sum()
    }

    pub fn dim(&self) -> usize {
        self.spec.dim
    }

    /// The weights and the state that geo trainers add up.
    pub fn shared_width(&self) -> usize {
        self.spec.dim + self.spec.rule.summed_state_len(self.spec.dim)
    }

    /// The weights and all state.
    pub fn full_width(&self) -> usize {
        self.spec.dim + self.spec.rule.state_len(self.spec.dim)
    }

    /// Memory for one row, with its share of a typically full index.
    pub fn bytes_per_row(dim: usize, rule: Rule) -> usize {
        4 * (partition::HEADER + dim + rule.state_len(dim)) + 8
    }

    /// Reads the first `width` floats of each key's row. An absent key gives its starting values
    /// and stays absent.
    pub fn pull(&self, workers: &Workers, keys: &[u64], width: usize, out: &mut [f32]) {
        let per_part = keys.len().div_ceil(workers.parts(keys.len(), KEYS_PER_THREAD)).max(1);
        let parts = keys.chunks(per_part).zip(out.chunks_mut(per_part * width));
        let Ok(()) = workers.try_each(parts, |(keys, out)| {
            pull(self, keys, width, out);
            Ok::<(), Infallible>(())
        });
    }

    /// Replaces the rule's learning rate, for a schedule.
    pub fn set_rate(&mut self, rate: f32) {
        self.spec.rule.rate = rate;
    }

    /// Updates each key's row, creating it if need be.
    pub fn apply(&mut self, workers: &Workers, change: Change) -> Result<(), NotFinite> {
        let per_part =
            self.partitions.len().div_ceil(workers.parts(change.keys.len(), KEYS_PER_THREAD));
        let parts = self.partitions.chunks_mut(per_part).enumerate();
        workers.try_each(parts, |(part, partitions)| {
            apply(&self.spec, partitions, part * per_part, change)
        })
    }

    /// Puts back a saved row of at most [`full_width`](Self::full_width) floats.
    pub fn restore(&mut self, row: Row) {
        let hash = mix(row.key);
        let partition = &mut self.partitions[partition_of(hash)];
        let at =
            partition.find(row.key, hash, None).unwrap_or_else(|| partition.insert(row.key, hash));
        partition.restore(at, row.show, row.click)[..row.floats.len()].copy_from_slice(row.floats);
    }

    /// Fixes the rows as they are now for `read_snapshot`. Updates may go on: each first copies
    /// out the row that it is about to change.
    pub(crate) fn begin_snapshot(&mut self, only_changed: bool, is_checkpoint: bool) {
        let floats = if is_checkpoint { self.full_width() } else { self.dim() };
        for partition in &mut self.partitions {
            partition.begin_snapshot(only_changed, floats);
            if is_checkpoint {
                partition.forget_changes();
            }
        }
    }

    /// Bytes that updates have copied out ahead of the snapshot's reader.
    pub(crate) fn snapshot_backlog(&self) -> usize {
        self.partitions.iter().map(|partition| partition.copied.len()).sum()
    }

    /// About `bytes` of the snapshot's records, backlog first, or none once all have been read.
    pub(crate) fn read_snapshot(&mut self, bytes: usize) -> Vec<u8> {
        let mut records = Vec::new();
        for scans in [false, true] {
            for partition in &mut self.partitions {
                if records.len() >= bytes {
                    return records;
                }
                if scans {
                    partition.copied = records;
                    partition.copy_owed(bytes);
                    records = std::mem::take(&mut partition.copied);
                } else {
                    records.append(&mut std::mem::take(&mut partition.copied));
                }
            }
            records.reserve(bytes.saturating_sub(records.len()));
        }
        records
    }
}

#[inline(always)]
fn partition_of(hash: u64) -> usize {
    (below_shard(hash) >> (64 - PARTITION_BITS)) as usize
}

/// A key on its way through the index, by its position in the request.
#[derive(Clone, Copy, Default)]
struct Probe {
    at: usize,
    hash: u64,
    guess: Option<u32>,
}

/// Takes the next keys that fall to `partitions`, and starts fetching their slots, then their rows.
#[inline(always)]
fn next_probes<'a>(
    partitions: &[Partition],
    first: usize,
    keys: &mut impl Iterator<Item = (usize, u64)>,
    probes: &'a mut [Probe; PROBE_BATCH],
) -> &'a [Probe] {
    let mut len = 0;
    while len < PROBE_BATCH
        && let Some((at, key)) = keys.next()
    {
        let hash = mix(key);
        if let Some(partition) = partitions.get(partition_of(hash).wrapping_sub(first)) {
            partition.prefetch_slot(hash);
            probes[len] = Probe { at, hash, guess: None };
            len += 1;
        }
    }
    for probe in &mut probes[..len] {
        probe.guess = partitions[partition_of(probe.hash) - first].guess(probe.hash);
    }
    &probes[..len]
}

#[multiversion(targets("x86_64+avx2"))]
fn pull(table: &SparseTable, keys: &[u64], width: usize, out: &mut [f32]) {
    with_constant_dim!(pull_rows(table.spec.dim, table, keys, width, out));
}

#[inline(always)]
fn pull_rows(dim: usize, table: &SparseTable, keys: &[u64], width: usize, out: &mut [f32]) {
    let (mut remaining, mut probes) =
        (keys.iter().copied().enumerate(), [Probe::default(); PROBE_BATCH]);
    while let probes @ [_, ..] = next_probes(&table.partitions, 0, &mut remaining, &mut probes) {
        for &Probe { at, hash, guess } in probes {
            let (weights, state) = out[at * width..][..width].split_at_mut(dim);
            let partition = &table.partitions[partition_of(hash)];
            // Nothing is inserted meanwhile, so no guess means no row.
            let found = if guess.is_some() { partition.find(keys[at], hash, guess) } else { None };
            match found {
                Some(row) => {
                    let floats = partition.floats(row);
                    weights.copy_from_slice(&floats[..dim]);
                    if width > dim {
                        state.copy_from_slice(&floats[dim..width]);
                    }
                }
                None => table.spec.start_row(keys[at], weights, state),
            }
        }
    }
}

#[multiversion(targets("x86_64+avx2"))]
fn apply(
    spec: &Spec,
    partitions: &mut [Partition],
    first: usize,
    change: Change,
) -> Result<(), NotFinite> {
    with_constant_dim!(apply_rows(spec.dim, spec, partitions, first, change))
}

#[inline(always)]
fn apply_rows(
    dim: usize,
    spec: &Spec,
    partitions: &mut [Partition],
    first: usize,
    change: Change,
) -> Result<(), NotFinite> {
    let (mut remaining, mut probes) =
        (change.keys.iter().copied().enumerate(), [Probe::default(); PROBE_BATCH]);
    let mut places = [Place::default(); PROBE_BATCH];
    while let probes @ [_, ..] = next_probes(partitions, first, &mut remaining, &mut probes) {
        for (&Probe { at, hash, guess }, place) in probes.iter().zip(&mut places) {
            let (key, number) = (change.keys[at], partition_of(hash) - first);
            let partition = &mut partitions[number];
            let found = partition.find(key, hash, guess);
            let row = found.unwrap_or_else(|| partition.insert(key, hash));
            partition.change(row, change.counts[at]);
            if found.is_none() {
                let (weights, state) = partition.floats_mut(row).split_at_mut(dim);
                spec.start_row(key, weights, state);
            }
            *place = Place { at, partition: number, row };
        }
        // A short loop of its own lets several rows' roots and divisions overlap, and the default
        // rule gets one with no choice left in it.
        let (places, rule) = (&places[..probes.len()], spec.rule);
        match rule.formula {
            Formula::Adagrad { per_row: true, epsilon, initial } => {
                let formula = Formula::Adagrad { per_row: true, epsilon, initial };
                update_places(dim, Rule { formula, ..rule }, partitions, places, change)
            }
            _ => update_places(dim, rule, partitions, places, change),
        }?;
    }
    Ok(())
}

/// Where the row of the request's key number `at` is.
#[derive(Clone, Copy, Default)]
struct Place {
    at: usize,
    partition: usize,
    row: u32,
}

#[inline(always)]
fn update_places(
    dim: usize,
    rule: Rule,
    partitions: &mut [Partition],
    places: &[Place],
    change: Change,
) -> Result<(), NotFinite> {
    for &Place { at, partition, row } in places {
        let floats = &mut partitions[partition].floats_mut(row)[..dim + rule.state_len(dim)];
        let (weights, state) = floats.split_at_mut(dim);
        if change.is_delta {
            let width = dim + rule.summed_state_len(dim);
            let (of_weights, of_state) = change.values[at * width..][..width].split_at(dim);
            weights.iter_mut().zip(of_weights).for_each(|(weight, delta)| *weight += delta);
            state.iter_mut().zip(of_state).for_each(|(state, delta)| *state += delta);
            settle(rule, weights, state);
        } else {
            step(rule, weights, state, &change.values[at * dim..][..dim]);
        }
        if !(is_finite(weights) & is_finite(state)) {
            return Err(NotFinite(change.keys[at]));
        }
    }
    Ok(())
}

impl Spec {
    #[inline(always)]
    fn start_row(&self, key: u64, weights: &mut [f32], state: &mut [f32]) {
        self.init.row(key, weights);
        state.fill(initial_state(self.rule));
    }
}
