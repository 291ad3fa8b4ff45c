//! A model's weights as prediction reads them, with the rows left in their files.

mod block;
mod search;

use std::sync::Arc;

use self::block::{MappedBlock, map_blocks};
use self::search::{Search, run_all};
use super::{PartInfo, Saved, SavedError, Stage, TableInfo};
use oarlock_table::{SHARDS, shard_of_key, sort_key};

/// Few enough that the rows which their searches reach are still cached when they are copied.
const KEYS_AT_ONCE: usize = 128;

/// A sorted base is searched where it lies. All that builds on it, and a base that is not sorted,
/// shares one index, so a lookup costs the same however long the chain is.
pub struct Mapped {
    /// Each folder's parts, oldest first. Their checksums stand for their contents.
    chain: Vec<Vec<PartInfo>>,
    dense: Vec<f32>,
    tables: Vec<MappedTable>,
}

struct MappedTable {
    info: TableInfo,
    /// By part and stage, the sorted base's blocks.
    base: Vec<[Vec<Arc<MappedBlock>>; 3]>,
    /// For each shard, its part of the base.
    parts: Arc<[usize]>,
    indexed: Vec<Arc<MappedBlock>>,
    /// The newest record of each key in `indexed`, in order.
    index: Vec<Entry>,
}

#[derive(Clone, Copy)]
struct Entry {
    sort_key: u64,
    block: u32,
    record: u32,
}

/// A key's block, and its record there.
type Found<'a> = Option<(&'a MappedBlock, usize)>;

impl Mapped {
    /// Reads the dense weights and whatever is indexed. The base's blocks are each checked before
    /// their first use. If `saved` builds on `earlier`, only what it adds is read.
    pub fn open(saved: &Saved, earlier: Option<&Self>) -> Result<Self, SavedError> {
        let mut chain = Vec::from_iter(saved.manifests().map(|manifest| manifest.parts.clone()));
        chain.reverse();
        let infos = &saved.manifest().tables;
        let earlier = earlier.filter(|earlier| {
            chain.starts_with(&earlier.chain)
                && earlier.tables.iter().map(|table| &table.info).eq(infos)
        });
        let mut tables = Vec::from_iter(infos.iter().enumerate().map(|(at, info)| MappedTable {
            info: info.clone(),
            base: earlier.map_or(Vec::new(), |earlier| earlier.tables[at].base.clone()),
            parts: earlier.map_or(Arc::default(), |earlier| earlier.tables[at].parts.clone()),
            indexed: earlier.map_or(Vec::new(), |earlier| earlier.tables[at].indexed.clone()),
            index: Vec::new(),
        }));
        let added = chain.len() - earlier.map_or(0, |earlier| earlier.chain.len());
        for (age, manifest) in saved.manifests().enumerate().take(added) {
            let is_searched = manifest.is_sorted && manifest.parent.is_none();
            if is_searched {
                let parts = Arc::from_iter((0..SHARDS).map(|shard| manifest.part_of(shard)));
                for table in &mut tables {
                    table.base = vec![Default::default(); manifest.parts.len()];
                    table.parts = Arc::clone(&parts);
                }
            }
            for server in 0..manifest.parts.len() {
                for block in map_blocks(saved, age, server)? {
                    let table = &mut tables[block.table()];
                    if is_searched {
                        table.base[server][block.stage as usize].push(block.into());
                    } else {
                        table.add_to_index(block)?;
                    }
                }
            }
        }
        for (at, table) in tables.iter_mut().enumerate() {
            table.index.extend(earlier.iter().flat_map(|earlier| &earlier.tables[at].index));
            // Newer entries come first and the sort is stable. It merges runs that are in order.
            table.index.sort_by_key(|entry| entry.sort_key);
            table.index.dedup_by_key(|entry| entry.sort_key);
            table.index.shrink_to_fit();
        }
        Ok(Self { chain, dense: dense_weights(saved)?, tables })
    }

    /// Checks the blocks that have not been used yet.
    pub fn verify(&self) -> Result<(), SavedError> {
        let parts = self.tables.iter().flat_map(|table| &table.base);
        parts.flatten().flatten().try_for_each(|block| block.verify())
    }

    /// All parameters, in the manifest's order.
    pub fn dense(&self) -> &[f32] {
        &self.dense
    }

    /// How many of the keys have no weights of their own.
    pub fn count_absent(&self, table: usize, keys: &[u64]) -> Result<usize, SavedError> {
        keys.chunks(KEYS_AT_ONCE).try_fold(0, |count, keys| {
            let found = &mut [None; KEYS_AT_ONCE][..keys.len()];
            self.tables[table].find(keys, found)?;
            Ok(count + found.iter().filter(|found| found.is_none()).count())
        })
    }

    /// Fills one row of `rows` for each key.
    pub fn pull(&self, table: usize, keys: &[u64], rows: &mut [f32]) -> Result<(), SavedError> {
        let table = &self.tables[table];
        let dim = table.info.dim;
        for (keys, rows) in keys.chunks(KEYS_AT_ONCE).zip(rows.chunks_mut(KEYS_AT_ONCE * dim)) {
            let found = &mut [None; KEYS_AT_ONCE][..keys.len()];
            table.find(keys, found)?;
            for ((&key, record), out) in keys.iter().zip(found).zip(rows.chunks_exact_mut(dim)) {
                match *record {
                    Some((block, record)) => block.row(record).fill(out),
                    None => table.info.init.row(key, out),
                }
            }
        }
        Ok(())
    }
}

impl MappedTable {
    /// A key that has no weights counts as not found.
    fn find<'a>(&'a self, keys: &[u64], found: &mut [Found<'a>]) -> Result<(), SavedError> {
        self.find_in_index(keys, found);
        Stage::ALL.into_iter().try_for_each(|stage| self.find_in_base(stage, keys, found))?;
        found.iter_mut().for_each(|it| *it = it.filter(|(block, _)| block.stage != Stage::Bare));
        Ok(())
    }

    fn add_to_index(&mut self, block: MappedBlock) -> Result<(), SavedError> {
        block.verify()?;
        let number = self.indexed.len() as u32;
        self.index.extend((0..block.records).map(|record| Entry {
            sort_key: block.sort_key(record),
            block: number,
            record: record as u32,
        }));
        self.indexed.push(block.into());
        Ok(())
    }

    fn find_in_index<'a>(&'a self, keys: &[u64], found: &mut [Found<'a>]) {
        let Some(len) = Some(self.index.len()).filter(|&len| len > 0) else { return };
        let search = |place| Search::new(place, sort_key(keys[place]), (), len, [0, u64::MAX]);
        let mut searches = Vec::from_iter((0..keys.len()).map(search));
        run_all(&mut searches, |(), at| self.index[at].sort_key);
        for search in searches {
            let entry = search.found().map(|at| self.index[at]);
            found[search.place] =
                entry.map(|entry| (&*self.indexed[entry.block as usize], entry.record as usize));
        }
    }

    /// For the keys that are not found yet. Blocks are chosen by first keys that may not have been
    /// checked, so an absence is believed only once the blocks on both sides of it have been.
    fn find_in_base<'a>(
        &'a self,
        stage: Stage,
        keys: &[u64],
        found: &mut [Found<'a>],
    ) -> Result<(), SavedError> {
        if self.base.iter().all(|part| part[stage as usize].is_empty()) {
            return Ok(());
        }
        let mut searches = Vec::with_capacity(keys.len());
        for (place, &key) in keys.iter().enumerate().filter(|&(place, _)| found[place].is_none()) {
            let (run, wanted) =
                (&self.base[self.parts[shard_of_key(key)]][stage as usize], sort_key(key));
            let (before, after) = run.split_at(run.partition_point(|block| block.first <= wanted));
            let next = after.first().map(|next| &**next);
            let Some(block) = before.last() else {
                next.map_or(Ok(()), MappedBlock::verify)?;
                continue;
            };
            block.verify()?;
            let bounds = [block.first, next.map_or(u64::MAX, |next| next.first)];
            searches.push(Search::new(place, wanted, (&**block, next), block.records, bounds));
        }
        run_all(&mut searches, |(block, _), at| block.sort_key(at));
        for search in searches {
            match (search.found(), search.list) {
                (Some(record), (block, _)) => found[search.place] = Some((block, record)),
                (None, (_, next)) => next.map_or(Ok(()), MappedBlock::verify)?,
            }
        }
        Ok(())
    }
}

fn dense_weights(saved: &Saved) -> Result<Vec<f32>, SavedError> {
    let (mut starts, mut len) = (Vec::new(), 0);
    for parameter in &saved.manifest().parameters {
        starts.push(len);
        len += parameter.len;
    }
    let (mut weights, mut filled) = (vec![0.0; len], 0);
    saved.read_blocks(
        0..1,
        |_, header| header.plane == 0,
        |_, header, floats| {
            let start = starts[header.index as usize] + header.offset as usize;
            weights[start..][..floats.len()].copy_from_slice(floats);
            filled += floats.len();
            Ok(())
        },
    )?;
    if filled != len {
        return Err(SavedError::damaged(saved.folder(), "it lacks some dense weights"));
    }
    Ok(weights)
}
