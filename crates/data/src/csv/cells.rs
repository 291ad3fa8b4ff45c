//! Splits one line into cells.
//!
//! The `csv` crate accepts an unclosed quote and misreads a quote that follows a space. Here the
//! first must be an error, since lines are read out of order, and the second is ordinary data.

use std::ops::Range;

use memchr::memchr;

/// The cells of the last line split: unquoted and trimmed. Reused from row to row.
#[derive(Default)]
pub(crate) struct Cells {
    text: Vec<u8>,
    ranges: Vec<Range<usize>>,
}

/// Misplaced quotes in the cell with this index, which begins at this byte of the line.
pub(super) struct QuoteFault {
    pub cell: usize,
    pub start: usize,
    pub problem: &'static str,
}

const UNBALANCED: &str = "unbalanced quote (line breaks inside a quoted cell are not supported)";

impl Cells {
    pub(super) fn split(&mut self, line: &[u8], delimiter: u8) -> Result<(), QuoteFault> {
        self.ranges.clear();
        self.text.clear();
        self.text.extend_from_slice(line);
        let mut start = 0;
        while start <= line.len() {
            let cell = self.ranges.len();
            let end = self.push_cell(line, start, delimiter);
            start = end.map_err(|problem| QuoteFault { cell, start, problem })? + 1;
        }
        Ok(())
    }

    pub(super) fn len(&self) -> usize {
        self.ranges.len()
    }

    #[inline]
    pub(super) fn get(&self, index: usize) -> &[u8] {
        self.text[self.ranges[index].clone()].trim_ascii()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &[u8]> {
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
