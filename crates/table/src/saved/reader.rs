use std::collections::HashSet;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use xxhash_rust::xxh3::{Xxh3, xxh3_64, xxh3_128_with_seed};

use super::block::{Header, MAX_BLOCK, RECORD_HEADER, RECORDS, SCALARS};
use super::{Manifest, Row, SavedError, part_path};
use crate::{DenseSlice, SparseTable, server_of};

/// A model, or a checkpoint with the earlier ones that it builds on.
pub struct Saved {
    /// Newest first.
    chain: Vec<(PathBuf, Manifest)>,
}

/// What `inspect` reports.
#[derive(Debug, PartialEq)]
pub struct Contents {
    /// Of all weights, whatever their order in the files and however many servers wrote them.
    pub digest: u128,
    pub tables: Vec<TableTotals>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct TableTotals {
    pub rows: u64,
    pub shows: u64,
    pub clicks: u64,
}

/// Where a block lies.
#[derive(Clone, Copy)]
struct Origin {
    /// 0 is the newest folder of the chain.
    age: usize,
    server: usize,
    servers: usize,
}

impl Saved {
    /// Whether `folder` holds any file of a model or checkpoint, whole or not.
    pub fn is_begun_in(folder: &Path) -> bool {
        Manifest::exists_in(folder) || part_path(folder, 0).exists()
    }

    /// Reads the manifests and checks that the parts are there. Blocks are checked as they are read.
    pub fn open(folder: &Path) -> Result<Self, SavedError> {
        let mut chain: Vec<(PathBuf, Manifest)> = Vec::new();
        let mut next = Some(folder.to_owned());
        while let Some(folder) = next {
            let manifest = Manifest::read(&folder)?;
            for (server, part) in manifest.parts.iter().enumerate() {
                let path = part_path(&folder, server);
                let bytes = path.metadata().map_err(SavedError::reading(&path))?.len();
                if bytes != part.bytes {
                    return Err(SavedError::damaged(
                        &path,
                        format!("it has {bytes} bytes instead of {}", part.bytes),
                    ));
                }
            }
            let fits = |(_, child): &(PathBuf, Manifest)| {
                child.tables == manifest.tables
                    && (manifest.parent.is_none() || manifest.parent < child.parent)
            };
            if !chain.last().is_none_or(fits) {
                return Err(SavedError::damaged(
                    &folder,
                    "it is not the checkpoint that a later one builds on",
                ));
            }
            let beside = |parent: &String| {
                if folder.file_name().is_some() {
                    folder.with_file_name(parent)
                } else {
                    folder.join("..").join(parent)
                }
            };
            next = manifest.parent.as_ref().map(beside);
            chain.push((folder, manifest));
        }
        Ok(Self { chain })
    }

    pub fn manifest(&self) -> &Manifest {
        &self.chain[0].1
    }

    /// This folder's manifest, then those that it builds on.
    pub fn manifests(&self) -> impl Iterator<Item = &Manifest> {
        self.chain.iter().map(|(_, manifest)| manifest)
    }

    /// Fills what `server` of `servers` holds, however many servers wrote the files.
    pub fn restore(
        &self,
        server: usize,
        servers: usize,
        dense: &mut [DenseSlice],
        tables: &mut [SparseTable],
    ) -> Result<(), SavedError> {
        let (folder, manifest) = &self.chain[0];
        let widths = manifest.tables.iter().map(|table| (table.dim, table.dim + table.state));
        let other_model = |difference: &str| SavedError::OtherModel {
            path: folder.clone(),
            difference: difference.into(),
        };
        if !widths.eq(tables.iter().map(|table| (table.dim(), table.full_width()))) {
            return Err(other_model("its tables or their optimizer differ"));
        }
        let held: Vec<_> = dense
            .iter()
            .map(|slice| {
                (slice.parameter, slice.offset as u64, (slice.offset + slice.weights.len()) as u64)
            })
            .collect();
        let wanted = |origin: Origin, header: &Header| match header.plane {
            RECORDS => origin.servers != servers || origin.server == server,
            plane => {
                origin.age == 0
                    && held.iter().any(|&(parameter, start, end)| {
                        let overlaps = header.offset < end
                            && start < header.offset.saturating_add(header.len / 4);
                        parameter == header.index as usize && (overlaps || plane == SCALARS)
                    })
            }
        };
        let mut missing: usize =
            dense.iter().map(|slice| slice.weights.len() + slice.state.len()).sum();
        self.read_blocks((0..self.chain.len()).rev(), wanted, |_, header, floats| {
            let index = header.index as usize;
            if header.plane == RECORDS {
                let own =
                    self.records(index, floats).filter(|row| server_of(row.key, servers) == server);
                own.for_each(|row| tables[index].restore(row));
            } else {
                for slice in dense.iter_mut().filter(|slice| slice.parameter == index) {
                    missing = missing.wrapping_sub(restore_dense(slice, header, floats));
                }
            }
        })?;
        if missing == 0 {
            Ok(())
        } else {
            Err(other_model("its dense parameters or their optimizer differ"))
        }
    }

    /// Visits the newest record of every key of one table, in no particular order.
    pub fn for_each_row(&self, table: usize, mut visit: impl FnMut(Row)) -> Result<(), SavedError> {
        let mut newer = HashSet::new();
        let wanted = |_, header: &Header| header.plane == RECORDS && header.index as usize == table;
        self.read_blocks(0..self.chain.len(), wanted, |origin, _, floats| {
            let is_base = origin.age + 1 == self.chain.len();
            let is_newest =
                |row: &Row| if is_base { !newer.contains(&row.key) } else { newer.insert(row.key) };
            self.records(table, floats).filter(is_newest).for_each(&mut visit);
        })
    }

    /// Reads and checks every byte.
    pub fn contents(&self) -> Result<Contents, SavedError> {
        let manifest = self.manifest();
        let seeds: Vec<u64> =
            manifest.parameters.iter().map(|info| xxh3_64(info.name.as_bytes())).collect();
        // A sum of hashes, one for each dense weight and each row, does not depend on their order.
        let mut digest = 0_u128;
        let mut add = |name_hash: u64, place: u64, weights: &[f32]| {
            let seed = crate::hash::mix(name_hash ^ crate::hash::mix(place));
            digest = digest.wrapping_add(xxh3_128_with_seed(bytemuck::cast_slice(weights), seed));
        };
        self.read_blocks(
            0..self.chain.len(),
            |_, header| header.plane != RECORDS,
            |origin, header, floats| {
                if origin.age == 0 && header.plane == 0 {
                    (header.offset..)
                        .zip(floats.chunks(1))
                        .for_each(|(at, weight)| add(seeds[header.index as usize], at, weight));
                }
            },
        )?;
        let mut tables = vec![TableTotals::default(); manifest.tables.len()];
        for (index, (info, totals)) in manifest.tables.iter().zip(&mut tables).enumerate() {
            let name_hash = xxh3_64(info.name.as_bytes());
            self.for_each_row(index, |row| {
                add(name_hash, row.key, &row.floats[..info.dim]);
                totals.rows += 1;
                totals.shows = totals.shows.saturating_add(row.show);
                totals.clicks = totals.clicks.saturating_add(row.click);
            })?;
        }
        Ok(Contents { digest, tables })
    }

    fn records<'a>(
        &self,
        table: usize,
        floats: &'a [f32],
    ) -> impl Iterator<Item = Row<'a>> + use<'a> {
        floats.chunks_exact(record_bytes(self.manifest(), table) / 4).map(|record| {
            let (header, floats) = record.split_at(RECORD_HEADER / 4);
            let [key, show, click]: [u64; 3] =
                bytemuck::pod_read_unaligned(bytemuck::cast_slice(header));
            Row { key, show, click, floats }
        })
    }

    /// Visits the wanted blocks of these folders, each after its checksum has been verified.
    fn read_blocks(
        &self,
        ages: impl Iterator<Item = usize>,
        wanted: impl Fn(Origin, &Header) -> bool,
        mut visit: impl FnMut(Origin, &Header, &[f32]),
    ) -> Result<(), SavedError> {
        let mut floats: Vec<f32> = Vec::new();
        for age in ages {
            let (folder, manifest) = &self.chain[age];
            for (server, part) in manifest.parts.iter().enumerate() {
                let (path, origin) = (
                    part_path(folder, server),
                    Origin { age, server, servers: manifest.parts.len() },
                );
                let failed = SavedError::reading(&path);
                let mut file = File::open(&path).map_err(&failed)?;
                let (mut position, mut headers) = (0, Xxh3::new());
                while position < part.bytes {
                    let mut header = Header::default();
                    file.read_exact(bytemuck::bytes_of_mut(&mut header)).map_err(&failed)?;
                    headers.update(bytemuck::bytes_of(&header));
                    let bad_block = || {
                        SavedError::damaged(
                            &path,
                            format!("the block at byte {position} fails its check"),
                        )
                    };
                    if !is_possible(manifest, &header) {
                        return Err(bad_block());
                    }
                    if wanted(origin, &header) {
                        floats.resize(header.len as usize / 4, 0.0);
                        file.read_exact(bytemuck::cast_slice_mut(&mut floats)).map_err(&failed)?;
                        if header.checksum_of(bytemuck::cast_slice(&floats)) != header.checksum {
                            return Err(bad_block());
                        }
                        visit(origin, &header, &floats);
                    }
                    position += size_of::<Header>() as u64 + header.len;
                    file.seek(SeekFrom::Start(position)).map_err(&failed)?;
                }
                if headers.digest() != part.checksum {
                    return Err(SavedError::damaged(
                        &path,
                        "its checksum does not match the manifest's",
                    ));
                }
            }
        }
        Ok(())
    }
}

fn record_bytes(manifest: &Manifest, table: usize) -> usize {
    RECORD_HEADER + 4 * (manifest.tables[table].dim + manifest.tables[table].state)
}

fn is_possible(manifest: &Manifest, header: &Header) -> bool {
    let index = header.index as usize;
    let fits = match header.plane {
        RECORDS => {
            index < manifest.tables.len()
                && header.len.is_multiple_of(record_bytes(manifest, index) as u64)
        }
        SCALARS => index < manifest.parameters.len() && header.offset == 0,
        _ => manifest
            .parameters
            .get(index)
            .is_some_and(|info| header.offset.saturating_add(header.len / 4) <= info.len as u64),
    };
    fits && header.len <= MAX_BLOCK as u64 && header.len.is_multiple_of(4)
}

/// Copies the part of a dense block that falls in `slice`, and returns how many floats that was.
fn restore_dense(slice: &mut DenseSlice, header: &Header, floats: &[f32]) -> usize {
    let (len, planes) = (slice.weights.len(), slice.state.len() - slice.scalars());
    let (target, first) = match header.plane {
        0 => (Some(&mut slice.weights[..]), slice.offset),
        SCALARS => (Some(&mut slice.state[planes..]), 0),
        plane => (slice.state[..planes].chunks_mut(len).nth(plane as usize - 1), slice.offset),
    };
    let offset = header.offset as usize;
    let to = target
        .and_then(|target| target.get_mut(offset.saturating_sub(first)..))
        .unwrap_or_default();
    let from = floats.get(first.saturating_sub(offset)..).unwrap_or_default();
    let copied = to.len().min(from.len());
    to[..copied].copy_from_slice(&from[..copied]);
    copied
}
