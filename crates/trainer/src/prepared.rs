//! A batch with its keys deduplicated once, for the pull, the pooling and the push alike.

use std::ops::Range;

use bytes::Bytes;
use oarlock_compute::{Feed, PADDING, RowIndex};
use oarlock_data::{Batch, Column, Cursor, LaneReader};
use oarlock_table::{Counts, KeyIndex, Route, ShardMap};
use oarlock_wire::Failure;
use oarlock_wire::tensor::to_bytes;
use xxhash_rust::xxh3::xxh3_64;

use crate::work::{Exchange, Work, data_failure};

/// Its buffers are reused from batch to batch.
#[derive(Default)]
pub(crate) struct Prepared {
    pub batch: Batch,
    pub lane: u32,
    pub epoch: u32,
    /// Where the lane goes on after this batch.
    pub next: Cursor,
    /// What annealing multiplies the learning rates by.
    pub annealing: Option<f32>,
    pub reading_seconds: f32,
    /// One for each table; empty for a table that shares another's.
    sets: Vec<KeySet>,
}

#[derive(Default)]
pub(crate) struct KeySet {
    /// The distinct keys and their counts, sorted by group.
    keys: Bytes,
    counts: Bytes,
    /// Without its keys.
    route: Route,
    /// The number of each occurrence's key, lookup after lookup.
    rows: Vec<u32>,
    lookup_starts: Vec<usize>,
}

/// A prepared batch as the executor sees it.
pub(crate) struct Fed<'a>(pub &'a Work, pub &'a Prepared);

impl Prepared {
    /// Reads the lane's next batch, which has no rows at the end of an epoch.
    pub fn read(
        &mut self,
        work: &Work,
        reader: &mut LaneReader,
        shards: &ShardMap,
        index: &mut KeyIndex,
    ) -> Result<(), Failure> {
        self.epoch = reader.cursor().epoch;
        reader.read(&mut self.batch).map_err(data_failure)?;
        self.next = reader.cursor();
        self.annealing = work.anneals.then(|| annealing(reader.progress()));
        self.number_keys(work, Some(shards), index);
        Ok(())
    }

    /// Deduplicates the keys of the batch that it holds. With no map, they are all of one group.
    pub fn number_keys(&mut self, work: &Work, shards: Option<&ShardMap>, index: &mut KeyIndex) {
        self.sets.resize_with(work.key_sets.len(), KeySet::default);
        for (table, set) in
            self.sets.iter_mut().enumerate().filter(|(table, _)| work.key_sets[*table] == *table)
        {
            set.fill(work, table, &self.batch, shards, index);
        }
    }

    pub fn keys(&self, work: &Work, table: usize) -> &KeySet {
        &self.sets[work.key_sets[table]]
    }
}

impl KeySet {
    pub fn range(&self, group: usize) -> Range<usize> {
        self.route.range(group)
    }

    pub fn keys(&self, group: usize) -> Bytes {
        share(&self.keys, self.range(group))
    }

    pub fn counts(&self, group: usize) -> Bytes {
        share(&self.counts, self.range(group))
    }

    fn fill(
        &mut self,
        work: &Work,
        table: usize,
        batch: &Batch,
        shards: Option<&ShardMap>,
        index: &mut KeyIndex,
    ) {
        let lookups = &work.plan.tables[table].lookups;
        index.clear();
        self.rows.clear();
        self.lookup_starts.clear();
        for &(input, padding) in lookups {
            self.lookup_starts.push(self.rows.len());
            let (_, keys) = ids(batch, work.columns[input]);
            for (at, run) in keys.split(|&key| Some(key) == padding).enumerate() {
                self.rows.extend((at > 0).then_some(PADDING));
                index.number_all(run, &mut self.rows);
            }
        }
        self.route =
            shards.map_or_else(|| Route::unsorted(index.keys()), |it| it.route(index.keys()));
        let (keys, places) = (std::mem::take(&mut self.route.keys), &self.route.places);
        self.rows
            .iter_mut()
            .for_each(|row| *row = places.get(*row as usize).copied().unwrap_or(PADDING));

        if work.exchange != Exchange::Nothing {
            let mut counts = vec![Counts::default(); keys.len()];
            let clicks = work.click.map(|column| floats(batch, column));
            for (&(input, _), &start) in lookups.iter().zip(&self.lookup_starts) {
                count(ids(batch, work.columns[input]).0, &self.rows[start..], clicks, &mut counts);
            }
            self.counts = to_bytes(counts);
        }
        self.keys = to_bytes(keys);
    }
}

/// The full rates for half of an epoch, and then less and less. So each epoch ends with weights that
/// its last batches have hardly moved, as an average of many would be.
fn annealing(progress: f64) -> f32 {
    (1.0 / (1.0 + 50.0 * (2.0 * progress - 1.0).max(0.0).powi(2))) as f32
}

fn count(offsets: &[u32], rows: &[u32], clicks: Option<&[f32]>, counts: &mut [Counts]) {
    for (example, bounds) in offsets.windows(2).enumerate() {
        let click = clicks.is_some_and(|clicks| clicks[example] > 0.0);
        for &row in &rows[bounds[0] as usize..bounds[1] as usize] {
            // Padding is past the end.
            if let Some(counts) = counts.get_mut(row as usize) {
                counts.show += 1;
                counts.click += u32::from(click);
            }
        }
    }
}

/// Keys and counts are both eight bytes each.
fn share(bytes: &Bytes, range: Range<usize>) -> Bytes {
    bytes.slice(8 * range.start..8 * range.end)
}

fn ids(batch: &Batch, column: usize) -> (&[u32], &[u64]) {
    match &batch.columns[column] {
        Column::Ids { offsets, keys, .. } => (offsets, keys),
        Column::Floats(_) => unreachable!("`Work::new` has matched the columns' kinds"),
    }
}

fn floats(batch: &Batch, column: usize) -> &[f32] {
    match &batch.columns[column] {
        Column::Floats(values) => values,
        Column::Ids { .. } => unreachable!("`Work::new` has matched the columns' kinds"),
    }
}

impl Feed for Fed<'_> {
    fn rows(&self) -> usize {
        self.1.batch.rows
    }

    fn floats(&self, input: usize) -> &[f32] {
        match &self.1.batch.columns[self.0.columns[input]] {
            Column::Floats(values) => values,
            Column::Ids { .. } => &[],
        }
    }

    fn distinct_keys(&self, table: usize) -> usize {
        self.1.keys(self.0, table).keys.len() / 8
    }

    /// A lane's cursors are the same whoever reads it, and however often it moves.
    fn batch_hash(&self) -> u64 {
        let Prepared { lane, epoch, next, .. } = *self.1;
        let place = [lane.into(), epoch.into(), next.window, next.row];
        xxh3_64(place.map(u64::to_le_bytes).as_flattened())
    }

    fn row_index(&self, table: usize, lookup: usize) -> RowIndex<'_> {
        let (set, (input, _)) =
            (self.1.keys(self.0, table), self.0.plan.tables[table].lookups[lookup]);
        let column = self.0.columns[input];
        RowIndex {
            offsets: ids(&self.1.batch, column).0,
            weights: self.1.batch.columns[column].weights(),
            rows: &set.rows[set.lookup_starts[lookup]..],
        }
    }
}
