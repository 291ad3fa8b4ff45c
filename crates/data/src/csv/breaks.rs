//! Line breaks inside quoted cells.
//!
//! Lanes read lines out of order, so a file with such breaks is copied with a stand-in for each,
//! which puts every row on one line.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use memchr::memchr;

use crate::text::{LINE_BREAK, MAX_LINE_BYTES};

const BLOCK_BYTES: usize = 64 << 10;

/// The same text, of the same length, with the stand-ins. A quote that does not close properly is
/// left as it is, to be a bad row.
pub(super) struct Joined<R> {
    reader: BufReader<R>,
    delimiters: Vec<u8>,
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
    /// Any of the `delimiters` may stand between cells.
    pub fn new(reader: R, delimiters: Vec<u8>) -> Joined<R> {
        let reader = BufReader::with_capacity(BLOCK_BYTES, reader);
        let (pending, block) = Default::default();
        Joined { reader, delimiters, pending, block, has_joined: false }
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
        if last > start && ending == Ending::Outside {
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
        Ok(self.reader.by_ref().take(MAX_LINE_BYTES as u64 + 1).read_until(b'\n', text)? > 0)
    }

    fn ending(&self, line: &[u8], mut is_quoted: bool) -> Ending {
        let is_padding = |byte: &&u8| byte.is_ascii_whitespace() && !self.delimiters.contains(byte);
        let is_edge = |byte: Option<&u8>| byte.is_none_or(|byte| self.delimiters.contains(byte));
        let mut next = 0;
        while let Some(quote) = memchr(b'"', &line[next..]).map(|gap| next + gap) {
            next = quote + 1;
            if !is_quoted {
                is_quoted = is_edge(line[..quote].iter().rfind(|byte| !is_padding(byte)));
            } else if line.get(next) == Some(&b'"') {
                next += 1;
            } else if is_edge(line[next..].iter().find(|byte| !is_padding(byte))) {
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

/// Puts the line breaks back in `cell`, each as a bare newline. Returns its new length.
#[cold]
pub(super) fn restore(cell: &mut [u8]) -> usize {
    let mut len = 0;
    for at in 0..cell.len() {
        if cell[at] != b'\r' || cell.get(at + 1) != Some(&LINE_BREAK) {
            cell[len] = if cell[at] == LINE_BREAK { b'\n' } else { cell[at] };
            len += 1;
        }
    }
    len
}
