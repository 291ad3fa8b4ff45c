//! The first lines of a file, from which its layout is worked out.

use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use crate::DataError;
use crate::files::{OpenSource, Source, stream_text};
use crate::window::{MAX_LINE_BYTES, is_blank, without_line_ending};

const HEAD_LINES: usize = 50;

pub(super) struct Head {
    pub path: PathBuf,
    /// Those that are not blank.
    pub lines: Vec<HeadLine>,
}

pub(super) struct HeadLine {
    pub text: Vec<u8>,
    /// The offset of the line that follows.
    pub next: u64,
}

impl Head {
    pub fn of_source(source: &Source) -> Result<Head, DataError> {
        let reader = SourceReader { file: source.open()?, offset: 0 };
        Head::read(&source.path, reader)?
            .map_err(|error| error.downcast().unwrap_or_else(DataError::io(&source.path)))
    }

    /// Unpacks no more of the file than its head.
    pub fn of_path(path: &Path) -> Result<Head, DataError> {
        if !path.metadata().map_err(DataError::io(path))?.is_file() {
            let problem = "can be read only once, so its header cannot give the inputs; set \
                           `data.sparse` or `data.columns`";
            return Err(DataError::unreadable(path, problem));
        }
        let mut stream = stream_text(path)?;
        Head::read(path, &mut stream.reader)?.map_err(|cause| stream.error(path, cause))
    }

    /// The inner error is the reader's, for the caller to explain.
    fn read(path: &Path, reader: impl Read) -> Result<io::Result<Head>, DataError> {
        let mut reader = BufReader::new(reader);
        let mut lines = Vec::new();
        let (mut next, mut held_bytes, mut line) = (0, 0, 0);
        while lines.len() < HEAD_LINES && held_bytes < MAX_LINE_BYTES {
            let mut text = Vec::new();
            match reader.by_ref().take(MAX_LINE_BYTES as u64 + 1).read_until(b'\n', &mut text) {
                Ok(0) => break,
                Ok(count) => (next, line) = (next + count as u64, line + 1),
                Err(cause) => return Ok(Err(cause)),
            }
            text.truncate(without_line_ending(&text).len());
            if text.len() > MAX_LINE_BYTES {
                return Err(DataError::LongLine { path: path.to_owned(), line });
            }
            if !is_blank(&text) {
                held_bytes += text.len();
                lines.push(HeadLine { text, next });
            }
        }
        Ok(Ok(Head { path: path.to_owned(), lines }))
    }
}

struct SourceReader<'a> {
    file: OpenSource<'a>,
    offset: u64,
}

impl Read for SourceReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = (self.file.source.len - self.offset).min(buffer.len() as u64);
        self.file.read_at(self.offset, &mut buffer[..count as usize]).map_err(io::Error::other)?;
        self.offset += count;
        Ok(count as usize)
    }
}
