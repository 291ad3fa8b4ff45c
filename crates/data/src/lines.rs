//! Reads a file's lines in order, for a look at its beginning.

use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use crate::DataError;
use crate::files::Texts;
use crate::text::MAX_LINE_BYTES;
use crate::window::{is_blank, without_line_ending};

pub(crate) struct Lines<R> {
    path: PathBuf,
    reader: BufReader<R>,
    text: Vec<u8>,
    /// Of the last line, from 1.
    pub number: u64,
    /// Where the next line begins.
    pub offset: u64,
}

impl<R: Read> Lines<R> {
    pub fn new(path: &Path, reader: R) -> Lines<R> {
        let reader = BufReader::new(reader);
        Lines { path: path.to_owned(), reader, text: Vec::new(), number: 0, offset: 0 }
    }

    /// The next line that is not blank, without its ending.
    pub fn next(&mut self) -> Result<Option<&[u8]>, DataError> {
        loop {
            self.text.clear();
            let mut limited = self.reader.by_ref().take(MAX_LINE_BYTES as u64 + 1);
            match limited.read_until(b'\n', &mut self.text).map_err(DataError::io(&self.path))? {
                0 => return Ok(None),
                count => (self.offset, self.number) = (self.offset + count as u64, self.number + 1),
            }
            self.text.truncate(without_line_ending(&self.text).len());
            if self.text.len() > MAX_LINE_BYTES {
                return Err(DataError::LongLine { path: self.path.clone(), line: self.number });
            }
            if !is_blank(&self.text) {
                return Ok(Some(&self.text));
            }
        }
    }
}

/// Shows `visit` the lines in about the first `bytes` of files that are not tables, for as long as
/// it returns true.
pub(crate) fn visit_first(
    texts: Texts,
    mut bytes: usize,
    mut visit: impl FnMut(&[u8]) -> bool,
) -> Result<(), DataError> {
    for text in texts {
        let text = text?.refuse_parquet()?;
        let mut lines = Lines::new(&text.path, text.reader);
        while let Some(line) = lines.next()? {
            bytes = bytes.saturating_sub(line.len());
            if !visit(line) || bytes == 0 {
                return Ok(());
            }
        }
    }
    Ok(())
}

/// The runs of a line that hold no space or tab.
#[inline]
pub(crate) fn tokens(mut line: &[u8]) -> impl Iterator<Item = &[u8]> + Clone {
    std::iter::from_fn(move || {
        line = line.trim_ascii_start();
        let token;
        (token, line) = line.split_at(memchr::memchr2(b' ', b'\t', line).unwrap_or(line.len()));
        (!token.is_empty()).then_some(token)
    })
}

/// What comes before the first colon, and what comes after it.
#[inline]
pub(crate) fn split_at_colon(token: &[u8]) -> Option<(&[u8], &[u8])> {
    let colon = token.iter().position(|&byte| byte == b':')?;
    Some((&token[..colon], &token[colon + 1..]))
}
