//! Blocks of records in a part file that is mapped into memory.

use std::fs::File;
use std::io::{self, Read};
use std::ops::ControlFlow::Continue;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use memmap2::{Mmap, MmapMut};

use crate::saved::block::{Header, bad_block};
use crate::saved::{Row, Saved, SavedError, Stage, part_path};
use crate::store;
use oarlock_table::sort_key;

/// Folders up to these sizes are copied instead, which makes them immune to being overwritten.
/// Deltas come in hundreds.
const COPIED_BASE_BYTES: u64 = 64 << 20;
const COPIED_DELTA_BYTES: u64 = 1 << 20;

pub(super) struct MappedBlock {
    part: Arc<Part>,
    header: Header,
    /// Of the header.
    position: usize,
    record_bytes: usize,
    is_managed: bool,
    is_whole: OnceLock<bool>,
    pub stage: Stage,
    pub records: usize,
    /// The first record's sort key.
    pub first: u64,
}

struct Part {
    path: PathBuf,
    bytes: Mmap,
}

/// The blocks of records in one part. Reads only their headers and first keys.
pub(super) fn map_blocks(
    saved: &Saved,
    age: usize,
    server: usize,
) -> Result<Vec<MappedBlock>, SavedError> {
    let (folder, manifest) = saved.link(age);
    let path = part_path(folder, server);
    let copied = if manifest.parent.is_some() { COPIED_DELTA_BYTES } else { COPIED_BASE_BYTES };
    let mut file = store::of(&path).fetch(&path).map_err(SavedError::reading(&path))?;
    let bytes = map(&file, manifest.parts[server].bytes as usize, manifest.bytes() <= copied);
    let part = Arc::new(Part { bytes: bytes.map_err(SavedError::reading(&path))?, path });
    let mut blocks = Vec::new();
    saved.walk_part(age, server, &mut file, |header, position, file| {
        let Some(stage) = header.stage().filter(|_| header.len > 0) else {
            return Ok(Continue(()));
        };
        // From the file, because a fault in the mapping would read far ahead.
        let mut key = [0; 8];
        file.read_exact(&mut key).map_err(SavedError::reading(&part.path))?;
        let info = &manifest.tables[header.index as usize];
        blocks.push(MappedBlock {
            part: part.clone(),
            header: *header,
            position: position as usize,
            record_bytes: info.record_bytes(stage),
            is_managed: info.managed.is_some(),
            is_whole: OnceLock::new(),
            stage,
            records: header.len as usize / info.record_bytes(stage),
            first: sort_key(u64::from_le_bytes(key)),
        });
        Ok(Continue(()))
    })?;
    Ok(blocks)
}

#[allow(unsafe_code)]
fn map(mut file: &File, len: usize, is_copied: bool) -> io::Result<Mmap> {
    if is_copied {
        let mut copy = MmapMut::map_anon(len)?;
        file.read_exact(&mut copy)?;
        return copy.make_read_only();
    }
    // SAFETY: the file must not change while it is mapped. A saved folder is written once and then
    // only renamed or unlinked, and neither touches a mapping. docs/serving.md asks the same of users.
    let mapped = unsafe { Mmap::map(file) }?;
    if mapped.len() == len { Ok(mapped) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
}

impl MappedBlock {
    pub fn table(&self) -> usize {
        self.header.index as usize
    }

    /// Must pass before a record is believed. Only the first call reads anything.
    #[inline]
    pub fn verify(&self) -> Result<(), SavedError> {
        let check = || {
            self.header.checksum_of(self.bytes()) == self.header.checksum
                && self.sort_key(0) == self.first
        };
        match self.is_whole.get_or_init(check) {
            true => Ok(()),
            false => Err(bad_block(&self.part.path, self.position as u64)),
        }
    }

    #[inline]
    pub fn sort_key(&self, record: usize) -> u64 {
        sort_key(bytemuck::pod_read_unaligned(&self.bytes()[record * self.record_bytes..][..8]))
    }

    #[inline]
    pub fn row(&self, record: usize) -> Row<'_> {
        let bytes = &self.bytes()[record * self.record_bytes..][..self.record_bytes];
        Row::decode(self.is_managed, self.stage, bytemuck::cast_slice(bytes))
    }

    #[inline]
    fn bytes(&self) -> &[u8] {
        &self.part.bytes[self.position + size_of::<Header>()..][..self.header.len as usize]
    }
}
