//! Splits one line into cells.
//!
//! The `csv` crate accepts an unclosed quote and misreads a quote that follows a space. Here the
//! first must be an error, since lines are read out of order, and the second is ordinary data.

use std::ops::Range;

use encoding_rs::WINDOWS_1252;
use memchr::memchr;

use super::breaks;
use crate::error::excerpt;
use crate::text::LINE_BREAK;

/// The cells of the last line split: unquoted and trimmed. Reused from row to row.
#[derive(Default)]
pub(crate) struct Cells {
    text: Vec<u8>,
    ranges: Vec<Range<usize>>,
    has_quotes: bool,
}

/// Misplaced quotes in the cell with this index.
pub(crate) struct QuoteFault {
    pub cell: usize,
    /// The line from that cell on, ready to print.
    pub text: String,
    pub problem: &'static str,
}

const UNBALANCED: &str =
    "unbalanced quote (if cells hold line breaks, set `data.multiline = true`)";

impl Cells {
    /// A line that is not UTF-8 is read as Windows-1252, which is what spreadsheets write.
    pub(crate) fn split(&mut self, line: &[u8], delimiter: u8) -> Result<(), QuoteFault> {
        if line.is_ascii() || str::from_utf8(line).is_ok() {
            return self.split_utf8(line, delimiter);
        }
        self.split_utf8(WINDOWS_1252.decode_without_bom_handling(line).0.as_bytes(), delimiter)
    }

    fn split_utf8(&mut self, line: &[u8], delimiter: u8) -> Result<(), QuoteFault> {
        self.has_quotes = false;
        self.ranges.clear();
        self.text.clear();
        self.text.extend_from_slice(line);
        let mut start = 0;
        while start <= line.len() {
            let cell = self.ranges.len();
            let end = self.push_cell(line, start, delimiter);
            start =
                end.map_err(|problem| QuoteFault { cell, text: excerpt(&line[start..]), problem })?
                    + 1;
        }
        if self.has_quotes && memchr(LINE_BREAK, line).is_some() {
            for range in &mut self.ranges {
                range.end = range.start + breaks::restore(&mut self.text[range.clone()]);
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

    /// Adds the cell at `start`, and returns where its delimiter is.
    #[inline]
    fn push_cell(
        &mut self,
        line: &[u8],
        start: usize,
        delimiter: u8,
    ) -> Result<usize, &'static str> {
        let find_delimiter = |from: usize| {
            line[from..].iter().position(|&byte| byte == delimiter).map_or(line.len(), |n| from + n)
        };
        let end = find_delimiter(start);
        match line[start..end].trim_ascii_start() {
            quoted @ [b'"', ..] => {
                let closed = self.push_quoted(line, end - quoted.len() + 1)?;
                let end = find_delimiter(closed);
                match line[closed..end].trim_ascii() {
                    [] => Ok(end),
                    _ => Err("text after the closing quote (write a quote inside a cell twice)"),
                }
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
}
