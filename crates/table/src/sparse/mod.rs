//! A table of rows under u64 keys. Rows hold their whole key, so no two keys ever share one.

mod absent;
mod arena;
mod copying;
mod fetching;
mod life;
mod managed;
mod memory;
mod partition;
mod plain;
mod probes;
mod reading;
mod rows;
mod slabs;
mod spec;
mod tier;

use std::ops::Range;

use parking_lot::Mutex;

pub use copying::Purge;
pub use life::Publication;
pub use memory::make_room;
pub(crate) use probes::NO_ROW;
pub use reading::{Reading, SnapshotKind};
pub use slabs::prefetch;
pub use spec::Spec;
pub use tier::{DiskTier, raise_open_files_limit};

use self::absent::AbsentKeys;
use self::partition::Partition;
use self::rows::Rows;
use self::slabs::{SlabSource, Slabs};
use self::tier::ColdRows;
use crate::error::SavedError;
use crate::hash::{PARTITIONS, mix, partition_of};
use crate::record::{Row, Stage};
use crate::workers::{KEYS_PER_THREAD, Workers};

pub struct SparseTable {
    spec: Spec,
    partitions: Vec<Partition>,
    /// Whether rows' uses are counted, so that the coldest can be told.
    is_limited: bool,
    /// How many partitions have had their turn to give up rows.
    turns: usize,
    /// By stage.
    sources: [SlabSource; 3],
    cold: Option<ColdRows>,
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

/// What one step holds for each key.
#[derive(Clone, Copy, Default)]
pub struct Change<'a> {
    pub keys: &'a [u64],
    pub counts: &'a [Counts],
    /// What a pull of these keys gave, or nothing.
    pub hints: &'a [u32],
    /// A mean gradient of `dim` floats, or if `is_delta`, [`Spec::shared_width`] floats to add.
    pub values: &'a [f32],
    pub is_delta: bool,
    /// How many the mean was taken over.
    pub examples: f32,
    /// The job's steps before this one. Seeds admission and rounding.
    pub step: u64,
    /// Whether to give the updated rows, for another holder. They cost least while they are cached.
    pub gives_records: bool,
}

/// By stage, rows as a checkpoint has them.
pub type StageRecords = [Vec<u8>; 3];

/// Where a pull puts its keys' floats, and their hints.
type Pulled<'a> = (&'a mut [f32], &'a mut [u32]);

/// The table must not be read or saved afterwards.
#[derive(Debug)]
pub enum UpdateError {
    /// The update of this key overflowed.
    NotFinite(u64),
    Disk(SavedError),
}

impl SparseTable {
    pub fn new(spec: Spec) -> Self {
        Self::empty(spec, None, None)
    }

    /// A table that [`make_room`] can take rows from: to `tier`, or with none, for good.
    /// `bytes` is about the most memory that it will get.
    pub fn limited(spec: Spec, bytes: usize, tier: Option<&DiskTier>) -> Self {
        let cold = tier.map(|tier| ColdRows::new(tier, &spec));
        Self::empty(spec, Some(bytes), cold)
    }

    fn empty(spec: Spec, limit: Option<usize>, cold: Option<ColdRows>) -> Self {
        let sources = Stage::ALL.map(|stage| SlabSource::new(spec.shape(stage).words(), limit));
        let partition = |at: usize| {
            let [full, narrow, bare] = Stage::ALL.map(|stage| {
                let slabs = Slabs::new(sources[stage as usize].clone(), 160 + at * 3 / 4);
                Rows::new(spec.shape(stage), slabs, limit.is_some())
            });
            Partition { full, narrow, bare, absent: AbsentKeys::default() }
        };
        Self {
            partitions: (0..PARTITIONS).map(partition).collect(),
            spec,
            is_limited: limit.is_some(),
            turns: 0,
            sources,
            cold,
        }
    }

    pub fn spec(&self) -> &Spec {
        &self.spec
    }

    /// Those in memory, at any stage.
    pub fn rows(&self) -> usize {
        self.partitions.iter().map(Partition::rows).sum()
    }

    /// The memory that it holds.
    pub fn bytes(&self) -> usize {
        self.all_rows().map(Rows::bytes).sum::<usize>() + self.other_bytes()
    }

    /// Reads the first `width` floats of each key's row. An absent key gives its starting values
    /// and stays absent. Gives a hint for each key, by which an update finds its row sooner.
    pub fn pull(
        &mut self,
        workers: &Workers,
        keys: &[u64],
        width: usize,
        out: &mut [f32],
    ) -> Result<Vec<u32>, SavedError> {
        let mut hints = vec![0; keys.len()];
        if self.is_limited {
            return self.pull_limited(workers, keys, width, (out, &mut hints)).map(|()| hints);
        }
        let per_part = keys.len().div_ceil(workers.parts(keys.len(), KEYS_PER_THREAD)).max(1);
        let outs = out.chunks_mut(per_part * width).zip(hints.chunks_mut(per_part));
        workers.try_each(keys.chunks(per_part).zip(outs), |(keys, out)| {
            pull_part(&self.spec, &self.partitions, 0, keys, width, out);
            Ok::<(), SavedError>(())
        })?;
        Ok(hints)
    }

    /// Multiplies the learning rates from now on, for a schedule.
    pub fn set_rate_factor(&mut self, factor: f32) {
        self.spec.rate_factor = factor;
    }

    /// How many steps have trained it before the next update, for lazy Adam.
    pub fn set_steps(&mut self, steps: u64) {
        self.spec.steps = steps;
    }

    /// Updates each key's row, creating it if need be.
    /// Only keys in order of partition are shared out among threads.
    pub fn apply(
        &mut self,
        workers: &Workers,
        change: Change,
    ) -> Result<StageRecords, UpdateError> {
        let record_bytes = if change.gives_records { self.record_bytes(Stage::Full) } else { 0 };
        let (spec, parts) = (&self.spec, Mutex::new(Vec::new()));
        let width = if change.is_delta { spec.shared_width() } else { spec.dim };
        let cold = fetching::in_use(&mut self.cold).map_err(UpdateError::Disk)?;
        share_out(workers, &mut self.partitions, change.keys, |partitions, first, own| {
            let mut records = [Vec::with_capacity(own.len() * record_bytes), vec![], vec![]];
            let mut apply = |partitions: &mut [Partition], block: Range<usize>| {
                let change = Change {
                    keys: &change.keys[block.clone()],
                    counts: &change.counts[block.clone()],
                    hints: change.hints.get(block.clone()).unwrap_or_default(),
                    values: &change.values[block.start * width..block.end * width],
                    ..change
                };
                match &spec.policy {
                    None => plain::apply(spec, partitions, first, change, &mut records[0]),
                    Some(it) => managed::apply(spec, it, partitions, first, change, &mut records),
                }
            };
            if self.is_limited {
                // The pull has brought in nearly all, so few reads lose by going block by block.
                for block in fetching::blocks(own) {
                    let hints = change.hints.get(block.clone()).unwrap_or_default();
                    fetching::fetch(cold, partitions, first, &change.keys[block.clone()], hints)
                        .map_err(UpdateError::Disk)?;
                    apply(partitions, block)?;
                }
            } else {
                apply(partitions, own)?;
            }
            parts.lock().push((first, records));
            Ok(())
        })?;
        // In order of partition, so that the other holder can share them out too.
        let mut parts = parts.into_inner();
        parts.sort_by_key(|&(first, _)| first);
        let join = |mut all: StageRecords, more: StageRecords| {
            all.iter_mut().zip(more).for_each(|(all, more)| all.extend(more));
            all
        };
        Ok(parts.into_iter().map(|(_, records)| records).reduce(join).unwrap_or_default())
    }

    /// Puts back a saved row, in place of any that its key has. If its floats are only weights,
    /// the optimizer state starts anew. It does not count as changed.
    pub fn restore(&mut self, row: Row) -> Result<(), SavedError> {
        let (key, hash) = (row.head.key, mix(row.head.key));
        let partition = &mut self.partitions[partition_of(hash)];
        let found = partition.find(key, hash, None);
        if row.stage == Stage::Bare && self.spec.policy.is_none() {
            found.into_iter().for_each(|(stage, row)| partition[stage].remove(row));
            return self.cold.as_mut().map_or(Ok(()), |cold| cold.remove(key));
        }
        partition.put(&self.spec, row, hash, found);
        Ok(())
    }

    fn all_rows(&self) -> impl Iterator<Item = &Rows> {
        self.partitions.iter().flat_map(Partition::stages)
    }

    fn all_rows_mut(&mut self) -> impl Iterator<Item = &mut Rows> {
        self.partitions.iter_mut().flat_map(Partition::stages_mut)
    }
}

fn pull_part(
    spec: &Spec,
    partitions: &[Partition],
    first: usize,
    keys: &[u64],
    width: usize,
    out: Pulled,
) {
    match spec.policy {
        None => plain::pull(spec, partitions, first, keys, width, out),
        Some(_) => managed::pull(spec, partitions, first, keys, width, out),
    }
}

/// Gives each thread a run of partitions, the number of its first, and its own run of `keys`.
fn share_out<E: Send>(
    workers: &Workers,
    partitions: &mut [Partition],
    keys: &[u64],
    work: impl Fn(&mut [Partition], usize, Range<usize>) -> Result<(), E> + Sync,
) -> Result<(), E> {
    let per_part = workers.partitions_per_part(keys.len());
    if per_part >= partitions.len() {
        return work(partitions, 0, 0..keys.len());
    }
    let mut runs = Vec::from_iter(Workers::runs(keys, per_part).map(Some));
    let parts = partitions.chunks_mut(per_part).zip(&mut runs).enumerate();
    workers.try_each(parts, |(part, (partitions, run))| {
        let is_own = |&key: &u64| partition_of(mix(key)).wrapping_sub(part * per_part) < per_part;
        let own = run.take_if(|run| keys[run.clone()].iter().all(is_own));
        own.map_or(Ok(()), |own| work(partitions, part * per_part, own))
    })?;
    // These held keys that were out of order.
    runs.into_iter().flatten().try_for_each(|run| work(partitions, 0, run))
}
