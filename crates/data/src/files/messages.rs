//! A topic's messages as text, with one line for each offset.

use std::io::{BufWriter, Seek, Write};
use std::path::PathBuf;

use tempfile::SpooledTempFile;

use super::spool::cannot_write;
use super::{Access, Encoding, Files, Form, Source, Spool, tfrecord};
use crate::DataError;
use crate::text::{LINE_BREAK, MAX_LINE_BYTES};

/// Of one partition, past which its text goes to disk.
const MOST_BYTES_IN_MEMORY: usize = 1 << 20;

/// A range of one partition.
pub struct Messages {
    path: PathBuf,
    first: u64,
    next: u64,
    breaks: Breaks,
    encoding: Option<Encoding>,
    text: BufWriter<SpooledTempFile>,
}

/// What a line break inside a message is.
#[derive(Clone, Copy, PartialEq)]
pub enum Breaks {
    /// As in JSON.
    Spaces,
    /// Part of a quoted cell.
    InCells,
    Mistakes,
}

impl Messages {
    /// `path` names the partition, and its range begins at the offset `first`.
    pub fn new(path: PathBuf, first: u64, breaks: Breaks, access: &Access) -> Self {
        let text = BufWriter::new(SpooledTempFile::new(MOST_BYTES_IN_MEMORY));
        Self { path, first, next: first, breaks, encoding: access.encoding, text }
    }

    /// Offsets must ascend. One with no message gets a blank line, so that lines count as they do.
    pub fn push(&mut self, offset: u64, message: &[u8]) -> Result<(), DataError> {
        let gap = offset.saturating_sub(std::mem::replace(&mut self.next, offset + 1));
        let line = self.line(message);
        let blanks = (0..gap).map(|_| &b"\n"[..]);
        let written = blanks.chain([&line[..], b"\n"]).try_for_each(|it| self.text.write_all(it));
        written.map_err(cannot_write(&self.path))
    }

    /// A message that can be no row becomes words that no format reads, and so a bad row.
    fn line(&self, message: &[u8]) -> Vec<u8> {
        // The byte that begins a `tf.Example`.
        let may_be_example = self.breaks == Breaks::Spaces && message.starts_with(b"\n");
        let example = may_be_example.then(|| tfrecord::as_json(message)).flatten();
        let mut line = example.unwrap_or_else(|| match self.encoding {
            Some(encoding) => encoding.0.decode(message).0.into_owned().into(),
            None => message.strip_prefix("\u{feff}".as_bytes()).unwrap_or(message).into(),
        });
        while line.pop_if(|last| matches!(last, b'\n' | b'\r')).is_some() {}
        if line.len() >= MAX_LINE_BYTES {
            return format!("(a-message-of-over-{}-MiB)", MAX_LINE_BYTES >> 20).into();
        }
        if self.breaks == Breaks::Mistakes && memchr::memchr2(b'\n', b'\r', &line).is_some() {
            return b"(a-message-of-several-lines)".into();
        }
        let stand_in = if self.breaks == Breaks::Spaces { b' ' } else { LINE_BREAK };
        line.iter_mut().filter(|byte| **byte == b'\n').for_each(|byte| *byte = stand_in);
        line
    }
}

impl Files {
    pub fn of_messages(partitions: Vec<Messages>, access: &Access) -> Result<Files, DataError> {
        let mut spool = Spool::new(access);
        let sources = partitions.into_iter().map(|Messages { path, first, text, .. }| {
            let text = text.into_inner().map_err(|error| error.into_error());
            let text = text.and_then(|mut text| text.rewind().map(|()| text));
            let mut source =
                Source::spooled(&path, text.map_err(cannot_write(&path))?, false, &mut spool)?;
            source.form = Form::Messages { first };
            Ok(source)
        });
        let sources = sources.collect::<Result<_, DataError>>()?;
        Ok(Files { sources, spool: std::sync::Arc::new(spool.into()), streamed: None })
    }

    pub(crate) fn are_messages(&self) -> bool {
        self.sources.iter().any(|source| matches!(source.form, Form::Messages { .. }))
    }
}
