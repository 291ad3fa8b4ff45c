//! Line breaks inside quoted cells.
//!
//! Lanes read lines out of order, so a file with such breaks is copied with a stand-in for each,
//! which puts every row on one line.

use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::path::{Path, PathBuf};

use memchr::{memchr, memmem};

use super::syntax::{Delimiter, Quoting, Syntax};
use crate::text::{LINE_BREAK, MAX_LINE_BYTES, Warned};

const BLOCK_BYTES: usize = 64 << 10;

/// The same text, of the same length, with the stand-ins. A quote that does not close properly is
/// left as it is, to be a bad row.
pub(super) struct Joined<R> {
    reader: BufReader<R>,
    /// The bytes that a delimiter may begin or end with.
    delimiters: Vec<u8>,
    /// The delimiter and the number of cells of a row, unless every quote is to be trusted.
    rows: Option<(Delimiter, usize)>,
    quoting: Option<Quoting>,
    path: PathBuf,
    /// How many lines have been read.
    lines: usize,
    /// A line that was read and is still to be looked at.
    pending: Vec<u8>,
    block: Cursor<Vec<u8>>,
    has_joined: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Ending {
    Outside,
    InQuotes,
    Malformed,
}

impl<R: Read> Joined<R> {
    /// For rows of `width` cells.
    pub fn new(
        reader: R,
        path: &Path,
        (delimiter, width): (&Delimiter, usize),
        syntax: &Syntax,
    ) -> Joined<R> {
        let rows = (delimiter.clone(), width);
        Joined {
            rows: Some(rows).filter(|rows| rows.1 > 1 && syntax.multiline.is_none()),
            quoting: syntax.quoting,
            path: path.into(),
            ..Joined::with_any(reader, std::slice::from_ref(delimiter))
        }
    }

    /// Any of the `delimiters` may stand between cells.
    pub fn with_any(reader: R, delimiters: &[Delimiter]) -> Joined<R> {
        // Spaces are everywhere, so they count only if they are known to be the delimiter.
        let likely = delimiters.iter().filter(|it| !it.is_space() || it == &&delimiters[0]);
        Joined {
            reader: BufReader::with_capacity(BLOCK_BYTES, reader),
            delimiters: likely.flat_map(|delimiter| delimiter.text().to_vec()).collect(),
            rows: None,
            quoting: None,
            path: PathBuf::new(),
            lines: 0,
            pending: Vec::new(),
            block: Cursor::default(),
            has_joined: false,
        }
    }

    /// Appends a line and those that continue it. False at the end of the text.
    fn push_row(&mut self, text: &mut Vec<u8>) -> io::Result<bool> {
        let start = text.len();
        if !self.push_line(text)? {
            return Ok(false);
        }
        let (mut last, mut ending) = (start, self.ending(&text[start..], false));
        while ending == Ending::InQuotes && text.len() - start <= MAX_LINE_BYTES {
            last = text.len();
            if !self.push_line(text)? {
                return Ok(true);
            }
            ending = self.ending(&text[last..], true);
        }
        if last > start && ending == Ending::Outside && !self.are_rows(&text[start..]) {
            let breaks = text[start..last].iter_mut().filter(|byte| **byte == b'\n');
            breaks.for_each(|byte| *byte = LINE_BREAK);
            self.has_joined = true;
        } else if last > start {
            // The quote that spoiled this row may open a sound cell of its own.
            self.pending = text.split_off(last);
        }
        Ok(true)
    }

    fn push_line(&mut self, text: &mut Vec<u8>) -> io::Result<bool> {
        if !self.pending.is_empty() {
            text.append(&mut self.pending);
            return Ok(true);
        }
        self.lines += 1;
        Ok(self.reader.by_ref().take(MAX_LINE_BYTES as u64 + 1).read_until(b'\n', text)? > 0)
    }

    /// Whether the lines are rows of their own, between two stray quotes.
    fn are_rows(&self, text: &[u8]) -> bool {
        let Some((delimiter, width)) = &self.rows else { return false };
        let lines = text.split(|&byte| byte == b'\n').filter(|line| !line.trim_ascii().is_empty());
        let fitting = lines.clone().filter(|line| delimiter.count_cells(line) == *width);
        let fitting = fitting.count();
        // A cell that was quoted on purpose may hold a few commas, and doubles its own quotes.
        let may_be_chance = delimiter.implies_quoting() && fitting * (width - 1) < 4
            || fitting < 4 && memmem::find(text, b"\"\"").is_some();
        let are_rows = 2 * fitting > lines.count() && !may_be_chance;
        static WARNED: Warned = Warned::new();
        if !are_rows && fitting > 1 && WARNED.is_first_for(&self.path) {
            let count = text.trim_ascii_end().split(|&byte| byte == b'\n').count();
            tracing::warn!(
                "{}:{}: a quote makes one row of {count} lines, of which {fitting} look like rows of \
                 their own; set `data.quoting = \"none\"` if they are, or else `data.multiline = true`",
                self.path.display(),
                self.lines + 1 - count
            );
        }
        are_rows
    }

    /// Whether a quote that follows `before` is part of its cell. Unless the job says that
    /// backslashes escape, it is only if nothing else would fit.
    fn is_escaped(&self, before: &[u8], fits_unescaped: bool) -> bool {
        let backslashes = before.iter().rev().take_while(|&&byte| byte == b'\\').count();
        backslashes % 2 == 1 && self.quoting.map_or(!fits_unescaped, |it| it == Quoting::Backslash)
    }

    fn ending(&self, line: &[u8], mut is_quoted: bool) -> Ending {
        let is_padding = |byte: &&u8| byte.is_ascii_whitespace() && !self.delimiters.contains(byte);
        let is_edge = |byte: Option<&u8>| byte.is_none_or(|byte| self.delimiters.contains(byte));
        let ends_a_cell = |at: usize| is_edge(line[at..].iter().find(|byte| !is_padding(byte)));
        let mut next = 0;
        while let Some(quote) = memchr(b'"', &line[next..]).map(|gap| next + gap) {
            next = quote + 1;
            let is_doubled = line.get(next) == Some(&b'"');
            let fits = ends_a_cell(next) || is_doubled && !ends_a_cell(next + 1);
            if !is_quoted {
                is_quoted = is_edge(line[..quote].iter().rfind(|byte| !is_padding(byte)));
            } else if self.is_escaped(&line[..quote], fits) {
                continue;
            } else if is_doubled {
                next += 1;
            } else if fits {
                is_quoted = false;
            } else {
                return Ending::Malformed;
            }
        }
        if is_quoted { Ending::InQuotes } else { Ending::Outside }
    }

    /// Reads on until a row has been joined or the text ends.
    pub fn finds_a_break(mut self) -> io::Result<bool> {
        let mut row = Vec::new();
        while !self.has_joined && self.push_row(&mut row)? {
            row.clear();
        }
        Ok(self.has_joined)
    }
}

impl<R: Read> Read for Joined<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.block.position() == self.block.get_ref().len() as u64 {
            let mut text = std::mem::take(&mut self.block).into_inner();
            text.clear();
            while text.len() < buffer.len().min(BLOCK_BYTES) && self.push_row(&mut text)? {}
            self.block = Cursor::new(text);
        }
        self.block.read(buffer)
    }
}
