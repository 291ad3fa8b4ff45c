//! A block of records in a part that is mapped into memory.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use oarlock_table::{prefetch, sort_key};

use super::directory::Directory;
use crate::saved::block::{Header, bad_block};
use crate::saved::{Compact, Manifest, SavedError, Stage};

const CACHE_LINE: usize = 64;

pub(super) struct Part {
    pub path: Arc<Path>,
    pub bytes: Bytes,
}

/// Where a block lies.
pub(super) struct Place {
    pub header: Header,
    pub stage: Stage,
    /// Of the header, in the file.
    pub position: u64,
    /// Of the records, in the mapping.
    pub start: usize,
    /// The first record's sort key.
    pub first: u64,
}

pub(super) struct MappedBlock {
    path: Arc<Path>,
    /// Its records.
    bytes: Bytes,
    pub place: Place,
    pub records: usize,
    record_bytes: usize,
    /// Where a record's weights begin, unless it is compact, and how many it has.
    head_bytes: usize,
    weights: usize,
    compact: Option<Compact>,
    /// `None` if the block is damaged.
    directory: OnceLock<Option<Directory>>,
}

impl MappedBlock {
    pub fn new(part: &Part, manifest: &Manifest, place: Place) -> Self {
        let info = &manifest.tables[place.header.index as usize];
        let record_bytes = manifest.record_bytes(info, place.stage);
        Self {
            path: part.path.clone(),
            bytes: part.bytes.slice(place.start..place.start + place.header.len as usize),
            records: place.header.len as usize / record_bytes,
            record_bytes,
            head_bytes: info.record_bytes(Stage::Bare),
            weights: info.weights(place.stage),
            compact: manifest.compact,
            directory: OnceLock::new(),
            place,
        }
    }

    /// Must pass before a record is believed.
    pub fn verify(&self) -> Result<(), SavedError> {
        let Place { header, first, .. } = self.place;
        let is_whole = header.checksum_of(&self.bytes) == header.checksum;
        if is_whole && self.sort_key(0) == first { Ok(()) } else { Err(self.damage()) }
    }

    /// Of a sorted block, which the first call verifies.
    #[inline(always)]
    pub fn directory(&self) -> Result<&Directory, SavedError> {
        let make =
            || self.verify().ok().map(|()| Directory::new(self.records, |at| self.sort_key(at)));
        self.directory.get_or_init(make).as_ref().ok_or_else(|| self.damage())
    }

    /// Starts fetching that record, if there is one. The processor follows a long one by itself.
    #[inline(always)]
    pub fn prefetch(&self, record: usize) {
        let start = record * self.record_bytes;
        if let Some([first, .., last]) =
            self.bytes.get(start..start + self.record_bytes.min(CACHE_LINE + 1))
        {
            prefetch(first);
            prefetch(last);
        }
    }

    #[inline(always)]
    pub fn key(&self, record: usize) -> u64 {
        bytemuck::pod_read_unaligned(&self.record(record)[..8])
    }

    #[inline(always)]
    pub fn sort_key(&self, record: usize) -> u64 {
        sort_key(self.key(record))
    }

    /// Sets `out`, one table row wide, to a record's weights. A narrow row's others are zero.
    #[inline(always)]
    pub fn fill(&self, record: usize, out: &mut [f32]) {
        let (record, (own, rest)) = (self.record(record), out.split_at_mut(self.weights));
        match self.compact {
            Some(compact) => compact.decode(record, own),
            None => copy_short(&record[self.head_bytes..], bytemuck::cast_slice_mut(own)),
        }
        if !rest.is_empty() {
            rest.fill(0.0);
        }
    }

    #[inline(always)]
    fn record(&self, record: usize) -> &[u8] {
        &self.bytes[record * self.record_bytes..][..self.record_bytes]
    }

    #[cold]
    fn damage(&self) -> SavedError {
        bad_block(&self.path, self.place.position)
    }
}

/// The usual widths are copied with no call, which would cost more than they do.
#[inline(always)]
fn copy_short(from: &[u8], to: &mut [u8]) {
    match to.len() {
        32 => copy_array::<32>(from, to),
        64 => copy_array::<64>(from, to),
        len => to.copy_from_slice(&from[..len]),
    }
}

#[inline(always)]
fn copy_array<const LEN: usize>(from: &[u8], to: &mut [u8]) {
    if let (Some(from), Some(to)) = (from.first_chunk::<LEN>(), to.first_chunk_mut()) {
        *to = *from;
    }
}
