//! A model's weights as prediction reads them, with the rows left in their files.

mod block;
mod search;

use std::sync::Arc;

use self::block::{MappedBlock, map_blocks};
use self::search::{find, find_in_run};
use super::{PartInfo, Row, Saved, SavedError, Stage, TableInfo};
use crate::{server_of, sort_key};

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
            indexed: earlier.map_or(Vec::new(), |earlier| earlier.tables[at].indexed.clone()),
            index: Vec::new(),
        }));
        let added = chain.len() - earlier.map_or(0, |earlier| earlier.chain.len());
        for (age, manifest) in saved.manifests().enumerate().take(added) {
            let is_searched = manifest.is_sorted && manifest.parent.is_none();
            if is_searched {
                let parts = manifest.parts.len();
                tables.iter_mut().for_each(|table| table.base = vec![Default::default(); parts]);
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

    /// Fills one row of `rows` for each key.
    pub fn pull(&self, table: usize, keys: &[u64], rows: &mut [f32]) -> Result<(), SavedError> {
        let table = &self.tables[table];
        for (&key, out) in keys.iter().zip(rows.chunks_exact_mut(table.info.dim)) {
            match table.row(key)?.filter(|row| row.stage != Stage::Bare) {
                Some(row) => row.fill(out),
                None => table.info.init.row(key, out),
            }
        }
        Ok(())
    }
}

impl MappedTable {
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

    fn row(&self, key: u64) -> Result<Option<Row<'_>>, SavedError> {
        let (wanted, index) = (sort_key(key), &self.index);
        if let Some(at) = find(wanted, index.len(), (0, u64::MAX), |at| index[at].sort_key) {
            let Entry { block, record, .. } = index[at];
            return Ok(Some(self.indexed[block as usize].row(record as usize)));
        }
        let part = self.base.get(server_of(key, self.base.len().max(1)));
        part.into_iter().flatten().find_map(|run| find_in_run(run, wanted).transpose()).transpose()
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
