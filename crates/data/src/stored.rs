//! A file's bytes as they are stored, read at any offset.

use std::fmt::Debug;
use std::fs::{self, File};
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::panic::resume_unwind;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use bytes::{Buf, Bytes};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::DataError;

/// How much of each end of a file goes into its digest.
const DIGEST_BYTES: u64 = 4 << 10;
/// A read in order starts small, since most want only a header, and doubles up to the second size.
const FIRST_BLOCK_BYTES: u64 = 64 << 10;
const MAX_BLOCK_BYTES: u64 = 8 << 20;
const PARALLEL_REQUESTS: usize = 16;

#[derive(Clone, Debug)]
pub(crate) struct Stored {
    pub path: Arc<Path>,
    pub len: u64,
    place: Place,
}

#[derive(Clone, Debug)]
enum Place {
    /// Files are opened only while they are read, so a data set may have any number of them.
    Closed,
    Open(Arc<File>),
    Spool(Arc<File>),
    Remote(Arc<dyn Object>),
    Memory(Bytes),
}

/// A file of a [`Store`](crate::Store), as it was when it was opened. Several threads read it at once.
pub trait Object: Debug + Send + Sync {
    fn size(&self) -> u64;
    /// Fills `buffer`, which is not empty and ends within the file. Fails if the file has changed.
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()>;
}

/// Its errors hold a [`DataError`].
struct InOrder {
    stored: Stored,
    next: u64,
    block: Bytes,
    block_bytes: u64,
}

impl Stored {
    pub fn local(path: &Path) -> Result<Stored, DataError> {
        let len = fs::metadata(path).map_err(DataError::io(path))?.len();
        Ok(Stored { path: path.into(), len, place: Place::Closed })
    }

    pub fn remote(path: &Path, object: Arc<dyn Object>) -> Stored {
        Stored { path: path.into(), len: object.size(), place: Place::Remote(object) }
    }

    /// The first `len` bytes of a temporary file, which end in what came from `path`.
    pub fn spooled(path: &Path, file: Arc<File>, len: u64) -> Stored {
        Stored { path: path.into(), len, place: Place::Spool(file) }
    }

    pub fn in_memory(path: &Path, bytes: Bytes) -> Stored {
        Stored { path: path.into(), len: bytes.len() as u64, place: Place::Memory(bytes) }
    }

    pub fn is_remote(&self) -> bool {
        matches!(self.place, Place::Remote(_))
    }

    /// The same bytes, kept open for many reads.
    pub fn open(&self) -> Result<Stored, DataError> {
        let Place::Closed = self.place else { return Ok(self.clone()) };
        let file = File::open(&self.path).map_err(DataError::io(&self.path))?;
        self.check_size(&file)?;
        Ok(Stored { place: Place::Open(file.into()), ..self.clone() })
    }

    /// Fills `buffer`, which must not reach past the end.
    pub fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<(), DataError> {
        let failed = DataError::io(&self.path);
        match &self.place {
            _ if buffer.is_empty() => Ok(()),
            Place::Closed => self.open()?.read_at(offset, buffer),
            Place::Open(file) => file
                .read_exact_at(buffer, offset)
                .or_else(|cause| self.check_size(file).and(Err(failed(cause)))),
            Place::Spool(file) => file.read_exact_at(buffer, offset).map_err(failed),
            Place::Remote(object) => object.read_at(offset, buffer).map_err(failed),
            Place::Memory(bytes) => (&bytes[offset as usize..]).read_exact(buffer).map_err(failed),
        }
    }

    pub fn read(&self, bytes: Range<u64>) -> Result<Bytes, DataError> {
        let mut buffer = vec![0; (bytes.end - bytes.start) as usize];
        self.read_at(bytes.start, &mut buffer).map(|()| buffer.into())
    }

    /// From `start` to the end.
    pub fn reader(self, start: u64) -> impl Read + Send + use<> {
        InOrder { stored: self, next: start, block: Bytes::new(), block_bytes: FIRST_BLOCK_BYTES }
    }

    /// Of the length and the two ends of what follows `start`.
    pub fn digest(&self, start: u64) -> Result<u64, DataError> {
        let len = self.len - start;
        let mut end = vec![0; len.min(DIGEST_BYTES) as usize];
        [0, len.saturating_sub(DIGEST_BYTES)].into_iter().try_fold(len, |digest, offset| {
            self.read_at(start + offset, &mut end).map(|()| xxh3_64_with_seed(&end, digest))
        })
    }

    fn check_size(&self, file: &File) -> Result<(), DataError> {
        let (path, was) = (&self.path, self.len);
        let now = file.metadata().map_err(DataError::io(path))?.len();
        if was == now {
            Ok(())
        } else {
            Err(DataError::Changed { path: path.to_path_buf(), was, now })
        }
    }
}

impl Read for InOrder {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.block.is_empty() {
            let end = self.stored.len.min(self.next + self.block_bytes);
            self.block = self.stored.read(self.next..end).map_err(io::Error::other)?;
            self.next = end;
            if self.stored.is_remote() {
                self.block_bytes = MAX_BLOCK_BYTES.min(2 * self.block_bytes);
            }
        }
        (&mut self.block).reader().read(buffer)
    }
}

/// The results of `work` for `0..count`, or its first error. Remote work mostly waits for answers,
/// so several threads share it.
pub(crate) fn gather<T: Send>(
    count: usize,
    is_remote: bool,
    work: impl Fn(usize) -> Result<T, DataError> + Sync,
) -> Result<Vec<T>, DataError> {
    let next = AtomicUsize::new(0);
    let take_turns = || {
        let turns = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        let give_up = |_: &DataError| next.store(count, Ordering::Relaxed);
        let turns = turns.take_while(|&turn| turn < count);
        turns.map(|turn| (turn, work(turn).inspect_err(give_up))).collect::<Vec<_>>()
    };
    let mut results = thread::scope(|scope| {
        let threads = if is_remote { count.min(PARALLEL_REQUESTS) } else { 1 };
        // A thread that cannot start leaves its turns to the others.
        let start = |_| thread::Builder::new().spawn_scoped(scope, take_turns).ok();
        let others: Vec<_> = (1..threads).filter_map(start).collect();
        let mut results = take_turns();
        for other in others {
            results.extend(other.join().unwrap_or_else(|panic| resume_unwind(panic)));
        }
        results
    });
    results.sort_unstable_by_key(|&(turn, _)| turn);
    results.into_iter().map(|(_, result)| result).collect()
}
