//! One file of the tier: entries in the order of `sort_key`, which never change once written.
//!
//! The file is a row of blocks. Each is its length, its checksum and whole entries. An entry is a
//! tag, and then a checkpoint's record or, for a deletion, only the key.

use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use tempfile::NamedTempFile;
use xxhash_rust::xxh3::xxh3_64;

use super::index::Index;
use crate::hash::sort_key;
use crate::record::Stage;

/// A block ends with the entry that takes it past this.
const BLOCK_BYTES: usize = 2048;
const BLOCK_HEADER: usize = 8;
const WRITE_BYTES: usize = 256 << 10;
/// A tag is the period of the row's last change, and below that its stage or `DELETED`.
const STAGE_BITS: u32 = 2;
const DELETED: usize = 3;

/// The bytes of a table's records, by stage.
#[derive(Clone, Copy)]
pub(super) struct Lengths(pub [usize; 3]);

#[derive(Clone, Copy)]
pub(super) struct Entry<'a> {
    pub period: u32,
    /// `None` for a deletion.
    pub stage: Option<Stage>,
    pub record: &'a [u8],
}

impl Entry<'_> {
    #[inline(always)]
    pub fn key(&self) -> u64 {
        bytemuck::pod_read_unaligned(&self.record[..8])
    }

    pub fn bytes(&self) -> usize {
        4 + self.record.len()
    }
}

impl Lengths {
    /// The first of some entries that [`next_block`] has checked.
    #[inline(always)]
    pub fn first(self, entries: &[u8]) -> Entry<'_> {
        let tag: u32 = bytemuck::pod_read_unaligned(&entries[..4]);
        let stage = (tag % (1 << STAGE_BITS)) as usize;
        let record = &entries[4..][..self.0.get(stage).copied().unwrap_or(8)];
        Entry { period: tag >> STAGE_BITS, stage: Stage::ALL.get(stage).copied(), record }
    }

    /// The most that a block can take.
    pub fn block_bytes(self) -> usize {
        BLOCK_HEADER + BLOCK_BYTES + 4 + self.0[Stage::Full as usize]
    }
}

/// The entries of the block that `bytes` begin with, and what follows it.
pub(super) fn next_block(bytes: &[u8]) -> io::Result<(&[u8], &[u8])> {
    let whole = bytes.split_first_chunk::<BLOCK_HEADER>().and_then(|(header, rest)| {
        let [len, sum]: [u32; 2] = bytemuck::cast(*header);
        rest.split_at_checked(len as usize).filter(|(entries, _)| xxh3_64(entries) as u32 == sum)
    });
    whole.ok_or_else(|| io::Error::other("a file does not hold what was written to it"))
}

/// What scans and merges read. The file goes with its last user.
pub(super) struct Sorted {
    pub file: NamedTempFile,
    pub bytes: u64,
    pub entries: usize,
    /// No entry has changed in a later period.
    pub newest_period: u32,
}

pub(super) struct Run {
    pub sorted: Arc<Sorted>,
    pub index: Index,
}

impl Sorted {
    /// Reads these blocks into `buffer`. Unless it `waits`, it gives `None`
    /// if they are not in the page cache, and has the disk start on them.
    pub fn read<'a>(
        &self,
        range: Range<u64>,
        waits: bool,
        buffer: &'a mut Vec<u32>,
    ) -> io::Result<Option<&'a [u8]>> {
        let (file, len) = (self.file.as_file(), (range.end.min(self.bytes) - range.start) as usize);
        buffer.resize(buffer.len().max(len / 4), 0);
        let bytes = &mut bytemuck::cast_slice_mut(buffer)[..len];
        #[cfg(target_os = "linux")]
        if !waits {
            let (parts, at_once) =
                (&mut [io::IoSliceMut::new(bytes)], rustix::io::ReadWriteFlags::NOWAIT);
            let is_read = rustix::io::preadv2(file, parts, range.start, at_once) == Ok(len);
            return Ok(is_read.then_some(bytes));
        }
        file.read_exact_at(bytes, range.start)?;
        Ok(Some(bytes))
    }
}

pub(super) fn find(mut blocks: &[u8], lengths: Lengths, key: u64) -> io::Result<Option<Entry<'_>>> {
    while !blocks.is_empty() {
        let mut entries;
        (entries, blocks) = next_block(blocks)?;
        while !entries.is_empty() {
            let entry = lengths.first(entries);
            if sort_key(entry.key()) >= sort_key(key) {
                return Ok((entry.key() == key).then_some(entry));
            }
            entries = &entries[entry.bytes()..];
        }
    }
    Ok(None)
}

/// Makes a run of entries that come in order.
pub(super) struct Writer {
    pub sorted: Sorted,
    pub index: Index,
    buffer: Vec<u8>,
    /// Where in `buffer` the open block begins.
    block: Option<usize>,
}

impl Writer {
    pub fn new(folder: &Path, index: Index) -> io::Result<Self> {
        let file = tempfile::Builder::new().prefix("rows-").tempfile_in(folder)?;
        let sorted = Sorted { file, bytes: 0, entries: 0, newest_period: 0 };
        Ok(Self { sorted, index, buffer: Vec::new(), block: None })
    }

    /// `record` appends the entry's record.
    #[inline(always)]
    pub fn add(
        &mut self,
        key: u64,
        (period, stage): (u32, Option<Stage>),
        record: impl FnOnce(&mut Vec<u8>),
    ) -> io::Result<()> {
        let block = *self.block.get_or_insert_with(|| {
            self.index.add_block(sort_key(key), self.sorted.bytes + self.buffer.len() as u64);
            self.buffer.extend([0; BLOCK_HEADER]);
            self.buffer.len() - BLOCK_HEADER
        });
        self.index.add_key(key);
        self.sorted.entries += 1;
        self.sorted.newest_period = self.sorted.newest_period.max(period);
        let stage = stage.map_or(DELETED, |stage| stage as usize);
        self.buffer.extend((period << STAGE_BITS | stage as u32).to_le_bytes());
        record(&mut self.buffer);
        if self.buffer.len() - block >= BLOCK_BYTES { self.end_block(WRITE_BYTES) } else { Ok(()) }
    }

    #[inline(always)]
    pub fn copy(&mut self, entry: Entry) -> io::Result<()> {
        let record = |out: &mut Vec<u8>| out.extend_from_slice(entry.record);
        self.add(entry.key(), (entry.period, entry.stage), record)
    }

    /// Lets all its entries so far be read.
    pub fn flush(&mut self) -> io::Result<()> {
        self.end_block(0).map(|()| self.buffer = Vec::new())
    }

    /// `None` if it has no entries.
    pub fn finish(mut self) -> io::Result<Option<Run>> {
        self.end_block(0)?;
        self.index.fit(self.sorted.entries);
        let run = Run { sorted: Arc::new(self.sorted), index: self.index };
        Ok((run.sorted.entries > 0).then_some(run))
    }

    /// Writes the buffer out if it holds `least` bytes.
    fn end_block(&mut self, least: usize) -> io::Result<()> {
        if let Some(block) = self.block.take() {
            let (header, entries) = self.buffer[block..].split_at_mut(BLOCK_HEADER);
            header.copy_from_slice(bytemuck::bytes_of(&[
                entries.len() as u32,
                xxh3_64(entries) as u32,
            ]));
        }
        if self.buffer.len() >= least {
            self.sorted.file.as_file().write_all(&self.buffer)?;
            self.sorted.bytes += self.buffer.len() as u64;
            self.buffer.clear();
        }
        Ok(())
    }
}
