//! One file's text, read at any offset.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use memchr::memchr2_iter;
use parking_lot::Mutex;

use super::patterns::Listed;
use super::spool::Spool;
use super::stream::{InPlace, TextStream};
use super::{Access, Text, is_remote};
use crate::DataError;
use crate::parquet::Table;
use crate::stored::{Stored, gather};
use crate::text::LINE_BREAK;

/// Offsets count bytes of unpacked text, after any byte-order mark. A [`Table`]'s length is
/// nominal, and its offsets count rows.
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
    pub table: Option<Table>,
    /// The file at `path`, or the spool if that cannot be read in place.
    stored: Stored,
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
    /// A header, and then the rows of a Parquet file, in place or spooled.
    Parquet,
    /// One for each offset of a topic's partition, from this one on.
    Messages {
        first: u64,
    },
}

/// What the log may say of a file.
pub(crate) enum Remark {
    Title,
    WholeNumbers,
}

pub(crate) struct OpenSource<'a> {
    pub source: &'a Source,
    stored: Stored,
}

impl Source {
    /// `None` for each file that can only be read in order.
    pub(super) fn in_place(
        files: &[Listed],
        access: &Access,
    ) -> Result<Vec<Option<Source>>, DataError> {
        gather(files.len(), files.iter().any(|file| is_remote(&file.path)), |at| {
            let path = &files[at].path;
            if (access.is_interrupted)() {
                return Err(DataError::Interrupted);
            }
            if !access.may_read_in_place(path) {
                return Ok(None);
            }
            let TextStream { in_place, is_parquet, .. } = TextStream::open(path, access)?;
            in_place.map(|in_place| Source::at(in_place, is_parquet)).transpose()
        })
    }

    pub(super) fn whole(stored: Stored, is_parquet: bool) -> Result<Source, DataError> {
        Source::at(InPlace { stored, base: 0, table: None }, is_parquet)
    }

    pub(super) fn spooled(
        path: &Path,
        text: impl Read,
        is_parquet: bool,
        spool: &mut Spool,
    ) -> Result<Source, DataError> {
        let (stored, base) = spool.append(path, text)?;
        Source::at(InPlace { stored, base, table: None }, is_parquet)
    }

    fn at(InPlace { stored, base, table }: InPlace, is_parquet: bool) -> Result<Source, DataError> {
        // The file may have been emptied since its first bytes were seen.
        let base = base.min(stored.len);
        Ok(Source {
            path: stored.path.to_path_buf(),
            len: table.as_ref().map_or(stored.len - base, Table::nominal_bytes),
            rows_start: 0,
            digest: stored.open()?.digest(base)?,
            form: if is_parquet { Form::Parquet } else { Form::Lines },
            joined: Arc::default(),
            table,
            stored,
            base,
            newlines_before: Arc::new(Mutex::new(vec![0])),
            is_mentioned: Arc::default(),
        })
    }

    /// Lets a table leave the other cells of its rows empty.
    pub fn use_cells(&mut self, is_used: impl Fn(usize) -> bool) {
        if let Some(table) = &mut self.table {
            table.use_columns(is_used);
            self.len = table.nominal_bytes();
        }
    }

    pub fn is_remote(&self) -> bool {
        self.stored.is_remote()
    }

    /// This source with `text`, of the same length, in the place of its own.
    pub fn with_joined_lines(
        &self,
        text: impl Read,
        spool: &mut Spool,
    ) -> Result<Source, DataError> {
        let (stored, base) = spool.append(&self.path, text)?;
        Ok(Source {
            form: Form::JoinedLines,
            joined: Arc::new(None.into()),
            stored,
            base,
            newlines_before: Arc::new(Mutex::new(vec![0])),
            ..self.clone()
        })
    }

    pub fn text(&self) -> Result<Text<'_>, DataError> {
        let reader: Box<dyn Read + Send> = match &self.table {
            Some(table) => Box::new(table.text()?),
            None => Box::new(self.stored.open()?.reader(self.base)),
        };
        Ok(Text { path: self.path.clone(), reader, is_parquet: self.form == Form::Parquet })
    }

    /// Not for a table.
    pub fn open(&self) -> Result<OpenSource<'_>, DataError> {
        Ok(OpenSource { source: self, stored: self.stored.open()? })
    }

    /// True once, so that a file which several data sets share is logged once.
    pub fn is_first_mention(&self, remark: Remark) -> bool {
        !self.is_mentioned[remark as usize].swap(true, Ordering::Relaxed)
    }

    /// The line that holds `offset`, counting from 1. In a Parquet file, the row; in a topic, the message.
    pub fn line_number(&self, offset: u64) -> Result<u64, DataError> {
        if self.table.is_some() {
            return Ok(offset + 1);
        }
        let file = self.open()?;
        let mut buffer = Vec::new();
        let stand_in = if self.form == Form::JoinedLines { LINE_BREAK } else { b'\n' };
        let mut newlines_in = |start: u64, len: u64| {
            buffer.resize(len as usize, 0);
            file.read_at(start, &mut buffer)
                .map(|()| memchr2_iter(b'\n', stand_in, &buffer).count() as u64)
        };
        let stride =
            (self.len / 1024).clamp(if self.is_remote() { 1 << 20 } else { 4 << 10 }, 1 << 20);
        let mark = (offset / stride) as usize;
        let mut before = self.newlines_before.lock();
        for known in before.len() - 1..mark {
            let newlines = before[known] + newlines_in(known as u64 * stride, stride)?;
            before.push(newlines);
        }
        let first = match self.form {
            Form::Parquet => 0,
            Form::Messages { first } => first,
            Form::Lines | Form::JoinedLines => 1,
        };
        Ok(first + before[mark] + newlines_in(mark as u64 * stride, offset % stride)?)
    }
}

impl OpenSource<'_> {
    /// Fills `buffer`, which must not reach past the end of the text.
    pub fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<(), DataError> {
        self.stored.read_at(self.source.base + offset, buffer)
    }
}
