use std::collections::HashSet;
use std::io::SeekFrom;
use std::ops::ControlFlow::{self, Break, Continue};
use std::path::{Path, PathBuf};

use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use super::block::{Header, MAX_BLOCK, RECORDS, SCALARS, bad_block};
use super::{Manifest, Row, SavedError, Stage, TableInfo, Versions, part_path};
use crate::store::{self, Reader};

/// A model, or a checkpoint with the earlier ones that it builds on.
pub struct Saved {
    /// Newest first.
    chain: Vec<(PathBuf, Manifest)>,
}

/// Where a block lies.
#[derive(Clone, Copy)]
pub(super) struct Origin {
    /// 0 is the newest folder of the chain.
    pub age: usize,
    pub server: usize,
}

impl Saved {
    /// What pslib's donefiles add to the folder that a script saves a base or a delta to.
    pub const PSLIB_FOLDER: &str = "000";

    /// Whether `folder` holds any file of a model or checkpoint, whole or not.
    pub fn is_begun_in(folder: &Path) -> bool {
        Manifest::exists_in(folder)
            || matches!(store::of(folder).stat(&part_path(folder, 0)), Ok(Some(_)))
    }

    /// `folder`, or the one in it that holds a base or a delta in pslib's layout.
    pub fn within(folder: &Path) -> PathBuf {
        let inner = folder.join(Self::PSLIB_FOLDER);
        let has_inner =
            || matches!(store::of(folder).stat(&Manifest::path_in(&inner)), Ok(Some(_)));
        if !Manifest::exists_in(folder) && has_inner() { inner } else { folder.into() }
    }

    /// The newest version's folder if `folder` is a `published` one, and otherwise its one save.
    pub fn newest_in(folder: &Path) -> Result<PathBuf, SavedError> {
        let newest = Versions::read(folder)?.versions.pop();
        Ok(newest.map_or_else(|| Self::within(folder), |version| folder.join(version.name)))
    }

    /// Reads the manifests and checks that the parts are there. Blocks are checked as they are read.
    pub fn open(folder: &Path) -> Result<Self, SavedError> {
        let mut chain: Vec<(PathBuf, Manifest)> = Vec::new();
        let mut next = Some(folder.to_owned());
        while let Some(folder) = next {
            let manifest = Manifest::read(&folder)?;
            manifest.check_parts(&folder)?;
            let fits = |(_, child): &(PathBuf, Manifest)| {
                child
                    .tables
                    .iter()
                    .map(TableInfo::layout)
                    .eq(manifest.tables.iter().map(TableInfo::layout))
            };
            let is_repeat = |(_, child): &(_, Manifest)| {
                child.parent == manifest.parent && child.parts == manifest.parts
            };
            if !chain.last().is_none_or(fits) || chain.iter().any(is_repeat) {
                return Err(SavedError::damaged(
                    &folder,
                    "it is not what a later checkpoint or delta builds on",
                ));
            }
            next = manifest.parent_of(&folder);
            chain.push((folder, manifest));
        }
        Ok(Self { chain })
    }

    pub fn folder(&self) -> &Path {
        &self.chain[0].0
    }

    pub fn manifest(&self) -> &Manifest {
        &self.chain[0].1
    }

    /// This folder's manifest, then those that it builds on.
    pub fn manifests(&self) -> impl Iterator<Item = &Manifest> {
        self.chain.iter().map(|(_, manifest)| manifest)
    }

    /// Of the parts of all those folders.
    pub fn bytes(&self) -> u64 {
        self.manifests().fold(0, |sum, manifest| sum.saturating_add(manifest.bytes()))
    }

    /// A hash of the same parts' contents.
    pub fn fingerprint(&self) -> u64 {
        let parts = self.manifests().flat_map(|manifest| &manifest.parts);
        xxh3_64(&Vec::from_iter(parts.flat_map(|part| part.checksum.to_le_bytes())))
    }

    /// The full checkpoint or base that it builds on, which may be itself.
    pub fn base(&self) -> &Path {
        &self.chain[self.chain.len() - 1].0
    }

    /// Visits the newest record of every key of one table, in no particular order.
    pub fn for_each_row(&self, table: usize, mut visit: impl FnMut(Row)) -> Result<(), SavedError> {
        let mut newer = HashSet::new();
        let wanted =
            |_, header: &Header| header.stage().is_some() && header.index as usize == table;
        self.read_blocks(0..self.chain.len(), wanted, |origin, header, floats| {
            let is_base = origin.age + 1 == self.chain.len();
            let is_newest = |&Row { head, .. }: &Row| {
                if is_base { !newer.contains(&head.key) } else { newer.insert(head.key) }
            };
            let rows = header
                .stage()
                .into_iter()
                .flat_map(|stage| self.manifest().tables[table].rows(stage, floats));
            rows.filter(is_newest).for_each(&mut visit);
            Ok(())
        })
    }

    /// Visits the wanted blocks of these folders, each after its checksum has been verified.
    pub(super) fn read_blocks(
        &self,
        ages: impl Iterator<Item = usize>,
        wanted: impl Fn(Origin, &Header) -> bool,
        mut visit: impl FnMut(Origin, &Header, &[f32]) -> Result<(), SavedError>,
    ) -> Result<(), SavedError> {
        let mut floats: Vec<f32> = Vec::new();
        for age in ages {
            let (folder, manifest) = self.link(age);
            for server in 0..manifest.parts.len() {
                let path = part_path(folder, server);
                let origin = Origin { age, server };
                let wants_rows = (0..manifest.tables.len() as u32).any(|index| {
                    let header = |plane| Header { index, plane, ..Header::default() };
                    RECORDS.into_iter().any(|plane| wanted(origin, &header(plane)))
                });
                // Dense blocks come first, and in S3 passing over the rest would download it.
                let ends_at_rows = !wants_rows && store::is_s3(&path);
                let mut file = store::of(&path).open(&path).map_err(SavedError::reading(&path))?;
                self.walk_part(age, server, &mut *file, |header, position, file| {
                    if ends_at_rows && header.stage().is_some() {
                        return Ok(Break(()));
                    }
                    if !wanted(origin, header) {
                        return Ok(Continue(()));
                    }
                    floats.resize(header.len as usize / 4, 0.0);
                    let bytes = bytemuck::cast_slice_mut(&mut floats);
                    file.read_exact(bytes).map_err(SavedError::reading(&path))?;
                    if header.checksum_of(bytes) != header.checksum {
                        return Err(bad_block(&path, position));
                    }
                    let unpacked = manifest.compact.zip(header.stage()).map(|(compact, stage)| {
                        compact.unpack(&manifest.tables[header.index as usize], stage, bytes)
                    });
                    visit(origin, header, unpacked.as_ref().unwrap_or(&floats)).map(Continue)
                })?;
            }
        }
        Ok(())
    }

    /// One folder of the chain, where 0 is the newest.
    pub(super) fn link(&self, age: usize) -> &(PathBuf, Manifest) {
        &self.chain[age]
    }

    /// Visits each block's header and position, with the file just past that header.
    pub(super) fn walk_part(
        &self,
        age: usize,
        server: usize,
        file: &mut dyn Reader,
        mut visit: impl FnMut(&Header, u64, &mut dyn Reader) -> Result<ControlFlow<()>, SavedError>,
    ) -> Result<(), SavedError> {
        let (folder, manifest) = self.link(age);
        let (path, part) = (part_path(folder, server), manifest.parts[server]);
        let failed = SavedError::reading(&path);
        file.rewind().map_err(&failed)?;
        let (mut position, mut headers) = (0, Xxh3::new());
        while position < part.bytes {
            let mut header = Header::default();
            file.read_exact(bytemuck::bytes_of_mut(&mut header)).map_err(&failed)?;
            headers.update(bytemuck::bytes_of(&header));
            let end = (position + size_of::<Header>() as u64).saturating_add(header.len);
            if !is_possible(manifest, &header) || end > part.bytes {
                return Err(bad_block(&path, position));
            }
            if visit(&header, position, file)?.is_break() {
                return Ok(());
            }
            position = file.seek(SeekFrom::Start(end)).map_err(&failed)?;
        }
        if headers.digest() != part.checksum {
            return Err(SavedError::damaged(&path, "its checksum does not match the manifest's"));
        }
        Ok(())
    }
}

fn is_possible(manifest: &Manifest, header: &Header) -> bool {
    let index = header.index as usize;
    let fits = match header.stage() {
        Some(stage) => manifest.tables.get(index).is_some_and(|info| {
            (stage == Stage::Full || info.managed.is_some())
                && header.len % (manifest.record_bytes(info, stage) as u64) < 4
        }),
        None if header.plane == SCALARS => index < manifest.parameters.len() && header.offset == 0,
        None => manifest
            .parameters
            .get(index)
            .is_some_and(|info| header.offset.saturating_add(header.len / 4) <= info.len as u64),
    };
    fits && header.len <= MAX_BLOCK as u64 && header.len.is_multiple_of(4)
}
