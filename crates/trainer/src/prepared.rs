//! A batch with its keys deduplicated once, for the pull, the pooling and the push alike.

use std::ops::Range;

use bytes::Bytes;
use oarlock_compute::{Feed, PADDING, RowIndex};
use oarlock_data::{Batch, Column, Cursor, LaneReader};
use oarlock_table::{Counts, KeyIndex, server_of};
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
    pub reading_seconds: f32,
    /// One for each table; empty for a table that shares another's.
    sets: Vec<KeySet>,
}

#[derive(Default)]
pub(crate) struct KeySet {
    /// The distinct keys and their counts, grouped by server.
    keys: Bytes,
    counts: Bytes,
    /// Server `s` has keys `bounds[s]..bounds[s + 1]`.
    bounds: Vec<usize>,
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
        index: &mut KeyIndex,
    ) -> Result<(), Failure> {
        self.epoch = reader.cursor().epoch;
        reader.read(&mut self.batch).map_err(data_failure)?;
        self.next = reader.cursor();
        self.number_keys(work, index);
        Ok(())
    }

    /// Deduplicates the keys of the batch that it holds.
    pub fn number_keys(&mut self, work: &Work, index: &mut KeyIndex) {
        self.sets.resize_with(work.key_sets.len(), KeySet::default);
        for (table, set) in
            self.sets.iter_mut().enumerate().filter(|(table, _)| work.key_sets[*table] == *table)
        {
            set.fill(work, table, &self.batch, index);
        }
    }

    pub fn keys(&self, work: &Work, table: usize) -> &KeySet {
        &self.sets[work.key_sets[table]]
    }
}

impl KeySet {
    pub fn range(&self, server: usize) -> Range<usize> {
        self.bounds[server]..self.bounds[server + 1]
    }

    pub fn keys(&self, server: usize) -> Bytes {
        share(&self.keys, self.range(server))
    }

    pub fn counts(&self, server: usize) -> Bytes {
        share(&self.counts, self.range(server))
    }

    fn fill(&mut self, work: &Work, table: usize, batch: &Batch, index: &mut KeyIndex) {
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
        let keys = group_by_server(index.keys(), work.servers(), &mut self.bounds, &mut self.rows);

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

/// Keeps the keys' order within each server, and renumbers the occurrences in `rows` to match.
pub(crate) fn group_by_server(
    keys: &[u64],
    servers: usize,
    bounds: &mut Vec<usize>,
    rows: &mut [u32],
) -> Vec<u64> {
    bounds.clear();
    if servers == 1 {
        bounds.extend([0, keys.len()]);
        return keys.to_vec();
    }
    let mut places: Vec<u32> = keys.iter().map(|&key| server_of(key, servers) as u32).collect();
    bounds.resize(servers + 1, 0);
    places.iter().for_each(|&server| bounds[server as usize + 1] += 1);
    (0..servers).for_each(|server| bounds[server + 1] += bounds[server]);
    let (mut next, mut grouped) = (bounds.clone(), vec![0; keys.len()]);
    for (place, &key) in places.iter_mut().zip(keys) {
        let at = &mut next[*place as usize];
        (grouped[*at], *place) = (key, *at as u32);
        *at += 1;
    }
    rows.iter_mut().for_each(|row| *row = places.get(*row as usize).copied().unwrap_or(PADDING));
    grouped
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

    /// A lane's cursors are the same whoever reads it, and however often it is dealt anew.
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
