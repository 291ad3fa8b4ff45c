//! A whole Parquet file as the csv that holds the same table.

use std::io::{self, Cursor, Read};
use std::sync::Arc;

use parquet::errors::Result;

use super::DELIMITER;
use super::footer::Footer;
use super::guard::{damaged, without_panic};
use super::leaf::{ColumnChunk, LeafReader};
use super::values::Values;
use crate::DataError;
use crate::stored::Stored;
use crate::text::{MAX_LINE_BYTES, quote_from};

const BLOCK_BYTES: usize = 256 << 10;
const BATCH_ROWS: usize = 256;

/// Holds one page of each column at a time. Its errors hold a [`DataError`].
pub(crate) struct ParquetText {
    stored: Stored,
    footer: Arc<Footer>,
    next_group: usize,
    readers: Vec<LeafReader>,
    columns: Vec<Values>,
    /// In `columns`.
    next_row: usize,
    rows_written: u64,
    block: Cursor<Vec<u8>>,
}

impl ParquetText {
    pub(super) fn new(stored: Stored, footer: Arc<Footer>) -> ParquetText {
        let mut header = Vec::new();
        for (index, leaf) in footer.leaves.iter().enumerate() {
            let start = header.len();
            header.extend(leaf.name.bytes());
            end_cell(&mut header, start, index + 1 == footer.leaves.len());
        }
        ParquetText {
            stored,
            footer,
            next_group: 0,
            readers: Vec::new(),
            columns: Vec::new(),
            next_row: 0,
            rows_written: 0,
            block: Cursor::new(header),
        }
    }

    /// Leaves `text` empty at the end of the file.
    fn write_rows(&mut self, text: &mut Vec<u8>) -> Result<Result<(), DataError>> {
        while text.len() < BLOCK_BYTES && self.has_row()? {
            let (row_start, last) = (text.len(), self.columns.len() - 1);
            for (index, column) in self.columns.iter().enumerate() {
                let start = text.len();
                column.write(self.next_row, text);
                end_cell(text, start, index == last);
                if text.len() - row_start > MAX_LINE_BYTES {
                    let (path, line) = (self.stored.path.to_path_buf(), self.rows_written + 1);
                    return Ok(Err(DataError::LongLine { path, line }));
                }
            }
            self.next_row += 1;
            self.rows_written += 1;
        }
        Ok(Ok(()))
    }

    fn has_row(&mut self) -> Result<bool> {
        while self.columns.first().is_none_or(|column| self.next_row == column.rows()) {
            let columns = self.readers.iter_mut().filter_map(|reader| reader.next().transpose());
            (self.columns, self.next_row) = (columns.collect::<Result<_>>()?, 0);
            if !self.columns.is_empty() {
                continue;
            }
            let (stored, footer, group) = (&self.stored, &*self.footer, self.next_group);
            if group == footer.metadata.num_row_groups() {
                return Ok(false);
            }
            let rows = 0..footer.rows_in(group);
            let columns = (0..footer.leaves.len()).filter(|_| !rows.is_empty());
            let chunks = columns.map(|column| ColumnChunk { stored, footer, group, column });
            let readers = chunks.map(|chunk| chunk.read(std::slice::from_ref(&rows), BATCH_ROWS));
            self.readers = readers.collect::<Result<_>>()?;
            self.next_group += 1;
        }
        Ok(true)
    }
}

impl Read for ParquetText {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.block.position() == self.block.get_ref().len() as u64 {
            let mut text = std::mem::take(&mut self.block).into_inner();
            text.clear();
            let written = without_panic(|| self.write_rows(&mut text));
            written.map_err(damaged(&self.stored.path)).flatten().map_err(io::Error::other)?;
            self.block = Cursor::new(text);
        }
        self.block.read(buffer)
    }
}

fn end_cell(text: &mut Vec<u8>, start: usize, is_last: bool) {
    // A row of one empty cell must not be taken for a blank line.
    let is_alone = is_last && (start == 0 || text[start - 1] == b'\n');
    quote_from(text, start, DELIMITER, is_alone);
    text.push(if is_last { b'\n' } else { DELIMITER });
}
