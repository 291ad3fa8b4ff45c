//! A model's weights as prediction reads them, with the rows left in their files.

mod block;
mod directory;
mod part;
mod run;
mod share;

use std::sync::Arc;

use oarlock_table::{SHARDS, prefetch, shard_of_key, sort_key};

use self::block::MappedBlock;
use self::directory::Directory;
use self::part::map_blocks;
use self::run::Run;
pub use self::share::Share;
use super::{PartInfo, Saved, SavedError, Stage, TableInfo};

/// Enough for their waits for memory to overlap, and few enough that what they fetch stays cached.
const KEYS_AT_ONCE: usize = 128;

/// Where prediction gets the rows of a model's tables.
pub trait Rows: Send + Sync {
    /// Fills one row of `rows` for each key.
    fn pull(&self, table: usize, keys: &[u64], rows: &mut [f32]) -> Result<(), SavedError>;
    /// Whether each key has weights of its own.
    fn has(&self, table: usize, keys: &[u64]) -> Result<Vec<bool>, SavedError>;
}

/// A sorted base is searched where it lies. All that builds on it, and a base that is not sorted,
/// shares one index, so a lookup costs the same however long the chain is.
pub struct Mapped {
    /// Each folder's parts, oldest first. Their checksums stand for their contents.
    chain: Vec<Vec<PartInfo>>,
    dense: Vec<f32>,
    tables: Vec<MappedTable>,
    share: Option<Share>,
}

struct MappedTable {
    info: TableInfo,
    /// By part and stage, the sorted base's blocks.
    base: Arc<[[Run; 3]]>,
    /// For each shard, its part of the base.
    parts: Arc<[u32]>,
    indexed: Vec<Arc<MappedBlock>>,
    /// The newest record of each key in `indexed`, in order.
    index: Vec<Entry>,
    directory: Directory,
}

#[derive(Clone, Copy)]
struct Entry {
    sort_key: u64,
    block: u32,
    record: u32,
}

/// A key's block, and its record there.
type Found<'a> = Option<(&'a MappedBlock, usize)>;

fn has_weights((block, _): &(&MappedBlock, usize)) -> bool {
    block.place.stage != Stage::Bare
}

impl Mapped {
    /// Reads the dense weights and whatever is indexed. The base's blocks are each checked before
    /// their first use. If `saved` builds on `earlier`, only what it adds is read.
    pub fn open(saved: &Saved, earlier: Option<&Self>) -> Result<Self, SavedError> {
        Self::open_share(saved, earlier, Some(Share::WHOLE))
    }

    /// Likewise for the rows of one share, or of none. It must not be asked for any others.
    pub fn open_share(
        saved: &Saved,
        earlier: Option<&Self>,
        share: Option<Share>,
    ) -> Result<Self, SavedError> {
        let mut chain = Vec::from_iter(saved.manifests().map(|manifest| manifest.parts.clone()));
        chain.reverse();
        let infos = &saved.manifest().tables;
        let earlier = earlier.filter(|earlier| {
            chain.starts_with(&earlier.chain)
                && earlier.share == share
                && earlier.tables.iter().map(|table| &table.info).eq(infos)
        });
        let mut tables = Vec::from_iter(infos.iter().enumerate().map(|(at, info)| MappedTable {
            info: info.clone(),
            base: earlier.map_or(Arc::default(), |earlier| earlier.tables[at].base.clone()),
            parts: earlier.map_or(Arc::default(), |earlier| earlier.tables[at].parts.clone()),
            indexed: earlier.map_or(Vec::new(), |earlier| earlier.tables[at].indexed.clone()),
            index: Vec::new(),
            directory: Directory::default(),
        }));
        let added = chain.len() - earlier.map_or(0, |earlier| earlier.chain.len());
        if let Some(share) = share {
            (0..added).try_for_each(|age| add_folder(&mut tables, saved, age, share))?;
        }
        for (at, table) in tables.iter_mut().enumerate() {
            table.merge_index(earlier.map_or(&[], |earlier| &earlier.tables[at].index));
        }
        Ok(Self { chain, dense: dense_weights(saved)?, tables, share })
    }

    /// Checks the blocks that have not been used yet.
    pub fn verify(&self) -> Result<(), SavedError> {
        let runs = self.tables.iter().flat_map(|table| table.base.as_flattened());
        runs.zip(self.share.iter().cycle()).try_for_each(|(run, &share)| run.verify(share))
    }

    /// All parameters, in the manifest's order.
    pub fn dense(&self) -> &[f32] {
        &self.dense
    }

    /// The weights in a row, if there is such a table.
    pub fn dim(&self, table: usize) -> Option<usize> {
        Some(self.tables.get(table)?.info.dim)
    }
}

impl Rows for Mapped {
    fn pull(&self, table: usize, keys: &[u64], rows: &mut [f32]) -> Result<(), SavedError> {
        let table = &self.tables[table];
        let dim = table.info.dim;
        for (keys, rows) in keys.chunks(KEYS_AT_ONCE).zip(rows.chunks_mut(KEYS_AT_ONCE * dim)) {
            let mut found = [None; KEYS_AT_ONCE];
            table.find(keys, &mut found)?;
            for ((&key, &record), out) in keys.iter().zip(&found).zip(rows.chunks_exact_mut(dim)) {
                match record.filter(has_weights) {
                    Some((block, record)) => block.fill(record, out),
                    None => table.info.init.row(key, out),
                }
            }
        }
        Ok(())
    }

    fn has(&self, table: usize, keys: &[u64]) -> Result<Vec<bool>, SavedError> {
        let mut has = Vec::with_capacity(keys.len());
        for keys in keys.chunks(KEYS_AT_ONCE) {
            let mut found = [None; KEYS_AT_ONCE];
            self.tables[table].find(keys, &mut found)?;
            has.extend(found[..keys.len()].iter().map(|it| it.filter(has_weights).is_some()));
        }
        Ok(has)
    }
}

/// Newer folders come first.
fn add_folder(
    tables: &mut [MappedTable],
    saved: &Saved,
    age: usize,
    share: Share,
) -> Result<(), SavedError> {
    let (_, manifest) = saved.link(age);
    let is_searched = manifest.is_sorted && manifest.parent.is_none();
    let runs = || Vec::from_iter(manifest.parts.iter().map(|_| <[Vec<MappedBlock>; 3]>::default()));
    let mut bases = Vec::from_iter(tables.iter().map(|_| runs()));
    for (server, _) in manifest.parts.iter().enumerate() {
        for block in map_blocks(saved, (age, server), share)? {
            let table = block.place.header.index as usize;
            if is_searched {
                bases[table][server][block.place.stage as usize].push(block);
            } else {
                tables[table].add_to_index(block, share)?;
            }
        }
    }
    if is_searched {
        let parts = Arc::<[u32]>::from_iter((0..SHARDS).map(|it| manifest.part_of(it) as u32));
        for (table, base) in tables.iter_mut().zip(bases) {
            table.base = base.into_iter().map(|stages| stages.map(Run::new)).collect();
            table.parts = parts.clone();
        }
    }
    Ok(())
}

impl MappedTable {
    fn add_to_index(&mut self, block: MappedBlock, share: Share) -> Result<(), SavedError> {
        block.verify()?;
        let number = self.indexed.len() as u32;
        let entries = (0..block.records).map(|record| Entry {
            sort_key: block.sort_key(record),
            block: number,
            record: record as u32,
        });
        self.index.extend(entries.filter(|it| share.overlaps(it.sort_key, it.sort_key)));
        self.indexed.push(block.into());
        Ok(())
    }

    /// Puts the entries that were added in order, among the `older` ones.
    fn merge_index(&mut self, mut older: &[Entry]) {
        // Newer entries come first and the sort is stable. It merges runs that are in order.
        self.index.sort_by_key(|entry| entry.sort_key);
        self.index.dedup_by_key(|entry| entry.sort_key);
        let mut merged = Vec::with_capacity(self.index.len() + older.len());
        for &entry in &self.index {
            let before = older.iter().take_while(|it| it.sort_key < entry.sort_key).count();
            let is_replaced = older.get(before).is_some_and(|it| it.sort_key == entry.sort_key);
            merged.extend_from_slice(&older[..before]);
            merged.push(entry);
            older = &older[before + usize::from(is_replaced)..];
        }
        merged.extend_from_slice(older);
        self.directory = Directory::new(merged.len(), |at| merged[at].sort_key);
        self.index = merged;
    }

    /// Up to `KEYS_AT_ONCE`. Here and in the base, each step is taken for all keys while the next
    /// one's memory is fetched.
    fn find<'a>(&'a self, keys: &[u64], found: &mut [Found<'a>]) -> Result<(), SavedError> {
        if !self.index.is_empty() {
            self.find_in_index(keys, found);
        }
        let is_used = |stage: &Stage| self.base.iter().any(|it| !it[*stage as usize].is_empty());
        Stage::ALL.into_iter().filter(is_used).try_for_each(|it| self.find_in_base(it, keys, found))
    }

    fn find_in_index<'a>(&'a self, keys: &[u64], found: &mut [Found<'a>]) {
        let begin = |key| (key, self.directory.bucket(key), None);
        let mut searches = Vec::from_iter(keys.iter().copied().map(sort_key).map(begin));
        for (key, bucket, guess) in &mut searches {
            *guess = bucket.guess(*key);
            guess.and_then(|at| self.index.get(at)).into_iter().for_each(prefetch);
        }
        for (found, (key, _, guess)) in found.iter_mut().zip(searches) {
            let find = |guess| self.directory.find(key, guess, |at| self.index[at].sort_key);
            if let Some(at) = guess.and_then(find) {
                let Entry { block, record, .. } = self.index[at];
                let (block, record) = (&*self.indexed[block as usize], record as usize);
                block.prefetch(record);
                *found = Some((block, record));
            }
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
        let mut searches = Vec::with_capacity(keys.len());
        for (&key, found) in keys.iter().zip(found).filter(|(_, found)| found.is_none()) {
            let part = if self.base.len() > 1 { self.parts[shard_of_key(key)] as usize } else { 0 };
            let wanted = sort_key(key);
            if let blocks @ [block, ..] = self.base[part][stage as usize].blocks_from(wanted) {
                searches.push((wanted, blocks, block.directory()?.bucket(wanted), found));
            }
        }
        for (wanted, blocks, bucket, found) in &mut searches {
            **found = bucket.guess(*wanted).map(|guess| (&blocks[0], guess));
            found.iter().for_each(|(block, guess)| block.prefetch(*guess));
        }
        for (wanted, blocks, _, found) in searches {
            if let Some((block, guess)) = *found
                && (guess >= block.records || block.sort_key(guess) != wanted)
            {
                let record = block.directory()?.find(wanted, guess, |at| block.sort_key(at));
                *found = record.map(|record| (block, record));
            }
            if let (None, [_, next, ..]) = (found, blocks) {
                next.directory()?;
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
