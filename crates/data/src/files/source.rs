//! One file's text, read at any offset.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use memchr::memchr2_iter;
use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::spool::Spool;
use super::stream::TextStream;
use super::{Access, Text};
use crate::DataError;
use crate::csv::LINE_BREAK;

/// How much of each end of a file goes into its digest.
const DIGEST_BYTES: u64 = 4 << 10;

/// Offsets count bytes of unpacked text, after any byte-order mark.
#[derive(Clone, Debug)]
pub(crate) struct Source {
    pub path: PathBuf,
    pub len: u64,
    /// Where rows begin, below any title and header.
    pub rows_start: u64,
    pub digest: u64,
    pub form: Form,
    /// This source with each quoted cell on one line, once it is known whether that differs.
    pub joined: Arc<OnceLock<Option<Source>>>,
    /// Holds the text, if the file at `path` cannot be read in place.
    spool: Option<Arc<File>>,
    /// Where the text begins in the file that holds it.
    base: u64,
    /// Newlines before each multiple of a stride. Grown only when a message needs a line number,
    /// and kept so that many bad rows cost one pass over the file.
    newlines_before: Arc<Mutex<Vec<u64>>>,
    /// One for each [`Remark`].
    is_mentioned: Arc<[AtomicBool; 2]>,
}

/// What the lines of a source's text are.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Form {
    Lines,
    /// Some stand for several lines of the file.
    JoinedLines,
    /// A header, and then the rows of a Parquet file.
    Parquet,
}

/// What the log may say of a file.
pub(crate) enum Remark {
    Title,
    WholeNumbers,
}

struct SourceReader<'a> {
    file: OpenSource<'a>,
    offset: u64,
}

pub(crate) struct OpenSource<'a> {
    pub source: &'a Source,
    file: Arc<File>,
}

impl Source {
    pub(super) fn new(
        path: PathBuf,
        access: &Access,
        spool: &mut Spool,
    ) -> Result<Source, DataError> {
        let TextStream { reader, in_place, is_parquet } = TextStream::open(&path, access)?;
        let (spool, bytes) = match in_place {
            Some(start) => (None, start..fs::metadata(&path).map_err(DataError::io(&path))?.len()),
            None => spool.append(&path, reader).map(|(file, bytes)| (Some(file), bytes))?,
        };
        let mut source = Source {
            path,
            len: bytes.end.saturating_sub(bytes.start),
            rows_start: 0,
            digest: 0,
            form: if is_parquet { Form::Parquet } else { Form::Lines },
            joined: Arc::default(),
            spool,
            base: bytes.start,
            newlines_before: Arc::new(Mutex::new(vec![0])),
            is_mentioned: Arc::default(),
        };
        source.digest = source.open()?.digest()?;
        Ok(source)
    }

    /// This source with `text`, of the same length, in the place of its own.
    pub fn with_joined_lines(
        &self,
        text: impl Read,
        spool: &mut Spool,
    ) -> Result<Source, DataError> {
        let (file, bytes) = spool.append(&self.path, text)?;
        Ok(Source {
            form: Form::JoinedLines,
            joined: Arc::new(None.into()),
            spool: Some(file),
            base: bytes.start,
            newlines_before: Arc::new(Mutex::new(vec![0])),
            ..self.clone()
        })
    }

    pub fn text(&self) -> Result<Text<'_>, DataError> {
        let reader = Box::new(SourceReader { file: self.open()?, offset: 0 });
        Ok(Text { path: self.path.clone(), reader, is_parquet: self.form == Form::Parquet })
    }

    /// Files are opened only while they are read, so a data set may have any number of them.
    pub fn open(&self) -> Result<OpenSource<'_>, DataError> {
        let file = match &self.spool {
            Some(spool) => spool.clone(),
            None => Arc::new(File::open(&self.path).map_err(DataError::io(&self.path))?),
        };
        let open = OpenSource { source: self, file };
        open.check_size().map(|()| open)
    }

    /// True once, so that a file which several data sets share is logged once.
    pub fn is_first_mention(&self, remark: Remark) -> bool {
        !self.is_mentioned[remark as usize].swap(true, Ordering::Relaxed)
    }

    /// The line that holds `offset`, counting from 1. In a Parquet file, the row.
    pub fn line_number(&self, offset: u64) -> Result<u64, DataError> {
        let file = self.open()?;
        let mut buffer = Vec::new();
        let stand_in = if self.form == Form::JoinedLines { LINE_BREAK } else { b'\n' };
        let mut newlines_in = |start: u64, len: u64| {
            buffer.resize(len as usize, 0);
            file.read_at(start, &mut buffer)
                .map(|()| memchr2_iter(b'\n', stand_in, &buffer).count() as u64)
        };
        let stride = (self.len / 1024).clamp(4 << 10, 1 << 20);
        let mark = (offset / stride) as usize;
        let mut before = self.newlines_before.lock();
        for known in before.len() - 1..mark {
            let newlines = before[known] + newlines_in(known as u64 * stride, stride)?;
            before.push(newlines);
        }
        Ok(u64::from(self.form != Form::Parquet)
            + before[mark]
            + newlines_in(mark as u64 * stride, offset % stride)?)
    }
}

impl Read for SourceReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = (self.file.source.len - self.offset).min(buffer.len() as u64);
        self.file.read_at(self.offset, &mut buffer[..count as usize]).map_err(io::Error::other)?;
        self.offset += count;
        Ok(count as usize)
    }
}

impl OpenSource<'_> {
    /// Fills `buffer`, which must not reach past the end of the text.
    pub fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<(), DataError> {
        self.file.read_exact_at(buffer, self.source.base + offset).or_else(|cause| {
            self.check_size()?;
            Err(DataError::io(&self.source.path)(cause))
        })
    }

    fn check_size(&self) -> Result<(), DataError> {
        let Source { path, base, len, spool: None, .. } = self.source else { return Ok(()) };
        let (was, now) = (base + len, self.file.metadata().map_err(DataError::io(path))?.len());
        if was == now { Ok(()) } else { Err(DataError::Changed { path: path.clone(), was, now }) }
    }

    fn digest(&self) -> Result<u64, DataError> {
        let len = self.source.len;
        let mut end = vec![0; len.min(DIGEST_BYTES) as usize];
        [0, len.saturating_sub(DIGEST_BYTES)].into_iter().try_fold(len, |digest, offset| {
            self.read_at(offset, &mut end).map(|()| xxh3_64_with_seed(&end, digest))
        })
    }
}
