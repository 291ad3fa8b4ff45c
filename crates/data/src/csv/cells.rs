//! Splits one line into cells.
//!
//! The `csv` crate accepts an unclosed quote and misreads a quote that follows a space. Here the
//! first must be an error, since lines are read out of order, and the second is ordinary data.

use std::ops::Range;

use encoding_rs::WINDOWS_1252;
use memchr::memchr;

use super::syntax::{Delimiter, Quoting};
use crate::error::excerpt;
use crate::text::{LINE_BREAK, restore_breaks};

/// The cells of the last line split: unquoted and trimmed. Reused from row to row.
#[derive(Default)]
pub(crate) struct Cells {
    text: Vec<u8>,
    ranges: Vec<Range<usize>>,
    has_quotes: bool,
    /// For cells that are not found in their order.
    pub(super) unordered: Vec<Vec<u8>>,
}

/// Misplaced quotes in the cell with this index.
pub(crate) struct QuoteFault {
    pub cell: usize,
    /// The line from that cell on, ready to print.
    pub text: String,
    pub problem: &'static str,
}

const UNBALANCED: &str = "unbalanced quote (if cells hold line breaks, set `data.multiline = \
                          true`; if quotes are plain text, `data.quoting = \"none\"`)";
const TEXT_AFTER_QUOTE: &str = "text after the closing quote (write a quote inside a cell twice, \
                                or set `data.quoting = \"none\"`)";

impl Cells {
    /// A line that is not UTF-8 is read as Windows-1252, which is what spreadsheets write.
    pub(crate) fn split(
        &mut self,
        line: &[u8],
        delimiter: &Delimiter,
        quoting: Quoting,
    ) -> Result<(), QuoteFault> {
        if line.is_ascii() || str::from_utf8(line).is_ok() {
            return self.split_utf8(line, delimiter, quoting);
        }
        let line = WINDOWS_1252.decode_without_bom_handling(line).0;
        self.split_utf8(line.as_bytes(), delimiter, quoting)
    }

    fn split_utf8(
        &mut self,
        line: &[u8],
        delimiter: &Delimiter,
        quoting: Quoting,
    ) -> Result<(), QuoteFault> {
        let line = delimiter.trimmed(line);
        self.clear();
        self.text.extend_from_slice(line);
        let mut start = 0;
        while start <= line.len() {
            let cell = self.ranges.len();
            let end = match quoting {
                Quoting::Double => self.push_cell(line, start, delimiter),
                Quoting::Backslash => self.push_escaped(line, start, delimiter),
                Quoting::None => {
                    self.ranges.push(start..delimiter.find(line, start));
                    Ok(self.ranges[cell].end)
                }
            };
            let fault = |problem| QuoteFault { cell, text: excerpt(&line[start..]), problem };
            start = delimiter.skip(line, end.map_err(fault)?);
        }
        if self.has_quotes && memchr(LINE_BREAK, line).is_some() {
            for range in &mut self.ranges {
                range.end = range.start + restore_breaks(&mut self.text[range.clone()]);
            }
        }
        Ok(())
    }

    pub(crate) fn len(&self) -> usize {
        self.ranges.len()
    }

    #[inline]
    pub(crate) fn get(&self, index: usize) -> &[u8] {
        self.text[self.ranges[index].clone()].trim_ascii()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &[u8]> {
        (0..self.len()).map(|index| self.get(index))
    }

    pub(super) fn holds(&self, byte: u8) -> bool {
        memchr(byte, &self.text).is_some()
    }

    pub(super) fn clear(&mut self) {
        self.has_quotes = false;
        self.ranges.clear();
        self.text.clear();
    }

    pub(super) fn push(&mut self, cell: &[u8]) {
        self.ranges.push(self.text.len()..self.text.len() + cell.len());
        self.text.extend_from_slice(cell);
    }

    /// Adds the cell at `start`, and returns where its delimiter is.
    #[inline]
    fn push_cell(
        &mut self,
        line: &[u8],
        start: usize,
        delimiter: &Delimiter,
    ) -> Result<usize, &'static str> {
        let end = delimiter.find(line, start);
        match line[start..end].trim_ascii_start() {
            quoted @ [b'"', ..] => {
                let closed = self.push_quoted(line, end - quoted.len() + 1)?;
                after_quotes(line, closed, delimiter)
            }
            // The tail of a cell that opened on an earlier line must not pass for a row.
            [rest @ .., b'"'] if rest.iter().filter(|&&byte| byte == b'"').count() % 2 == 0 => {
                Err(UNBALANCED)
            }
            _ => {
                self.ranges.push(start..end);
                Ok(end)
            }
        }
    }

    /// Adds the quoted text at `start`, undoubling quotes. Returns the place after its last quote.
    fn push_quoted(&mut self, line: &[u8], start: usize) -> Result<usize, &'static str> {
        self.has_quotes = true;
        let (mut read, mut written) = (start, start);
        loop {
            let quote = read + memchr(b'"', &line[read..]).ok_or(UNBALANCED)?;
            if written < read {
                self.text.copy_within(read..=quote, written);
            }
            written += quote - read;
            if line.get(quote + 1) != Some(&b'"') {
                self.ranges.push(start..written);
                return Ok(quote + 1);
            }
            (read, written) = (quote + 2, written + 1);
        }
    }

    /// Like [`push_cell`](Self::push_cell). A backslash before anything else stays, as in `\N`.
    fn push_escaped(
        &mut self,
        line: &[u8],
        start: usize,
        delimiter: &Delimiter,
    ) -> Result<usize, &'static str> {
        let end = delimiter.find(line, start);
        let cell = line[start..end].trim_ascii_start();
        let is_quoted = cell.starts_with(b"\"");
        self.has_quotes |= is_quoted;
        let (mut read, mut written) = (end - cell.len() + usize::from(is_quoted), start);
        let end = loop {
            match &line[read..] {
                [b'"', ..] if is_quoted => break after_quotes(line, read + 1, delimiter)?,
                [] if is_quoted => return Err(UNBALANCED),
                [] => break read,
                rest if !is_quoted && rest.starts_with(delimiter.text()) => break read,
                [b'\\', b'\\' | b'"', ..] => read += 1,
                [b'\\', rest @ ..] if rest.starts_with(delimiter.text()) => read += 1,
                _ => {}
            }
            self.text[written] = line[read];
            (read, written) = (read + 1, written + 1);
        };
        self.ranges.push(start..written);
        Ok(end)
    }
}

/// Where the delimiter is that follows a closing quote.
fn after_quotes(line: &[u8], closed: usize, delimiter: &Delimiter) -> Result<usize, &'static str> {
    let end = delimiter.find(line, closed);
    if line[closed..end].trim_ascii().is_empty() { Ok(end) } else { Err(TEXT_AFTER_QUOTE) }
}
