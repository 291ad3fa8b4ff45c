//! Parquet, read as the csv that holds the same table.
//!
//! Going through text gives a value the same key in either format. A [`Table`] gives any run of
//! rows, and a [`ParquetText`] the whole file in order.

mod blocks;
mod column;
mod footer;
mod guard;
mod levels;
mod pages;
mod table;
mod value;

use std::io::{self, Cursor, Read};
use std::sync::Arc;

use parquet::errors::Result;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::schema::types::SchemaDescriptor;

use self::column::ColumnText;
use self::footer::Footer;
use self::guard::{damaged, without_panic};
use self::pages::ColumnChunk;
pub(crate) use self::table::Table;
use crate::DataError;
use crate::stored::Stored;
use crate::text::{MAX_LINE_BYTES, quote_from};

pub(crate) const DELIMITER: u8 = b',';
const BLOCK_BYTES: usize = 256 << 10;

/// Holds one page of each column at a time. Its errors hold a [`DataError`].
pub(crate) struct ParquetText {
    stored: Stored,
    footer: Arc<Footer>,
    next_group: usize,
    columns: Vec<Box<dyn ColumnText>>,
    rows_left_in_group: u64,
    rows_written: u64,
    block: Cursor<Vec<u8>>,
}

impl ParquetText {
    fn new(stored: Stored, footer: Arc<Footer>) -> ParquetText {
        let (schema, mut header) = (footer.metadata.file_metadata().schema_descr(), Vec::new());
        for index in 0..schema.num_columns() {
            let start = header.len();
            header.extend(column_name(schema, index).bytes());
            end_cell(&mut header, start, index + 1 == schema.num_columns());
        }
        ParquetText {
            stored,
            footer,
            next_group: 0,
            columns: Vec::new(),
            rows_left_in_group: 0,
            rows_written: 0,
            block: Cursor::new(header),
        }
    }

    /// Leaves `text` empty at the end of the file.
    fn write_rows(&mut self, text: &mut Vec<u8>) -> Result<Result<(), DataError>> {
        while text.len() < BLOCK_BYTES && self.has_row()? {
            let (row_start, last) = (text.len(), self.columns.len() - 1);
            for (index, column) in self.columns.iter_mut().enumerate() {
                let start = text.len();
                column.write_next(self.rows_left_in_group, text)?;
                end_cell(text, start, index == last);
                if text.len() - row_start > MAX_LINE_BYTES {
                    let (path, line) = (self.stored.path.to_path_buf(), self.rows_written + 1);
                    return Ok(Err(DataError::LongLine { path, line }));
                }
            }
            self.rows_left_in_group -= 1;
            self.rows_written += 1;
        }
        Ok(Ok(()))
    }

    fn has_row(&mut self) -> Result<bool> {
        while self.rows_left_in_group == 0 {
            self.columns.iter_mut().try_for_each(|column| column.expect_end())?;
            if self.next_group == self.footer.metadata.num_row_groups() {
                return Ok(false);
            }
            let open = |described: &ColumnChunkMetaData| {
                let pages = ColumnChunk { stored: &self.stored, described }.pages()?;
                Ok(column::open(described.column_descr_ptr(), pages))
            };
            let group = self.footer.metadata.row_group(self.next_group);
            self.columns = group.columns().iter().map(open).collect::<Result<_>>()?;
            self.rows_left_in_group = self.footer.rows_in(self.next_group);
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

/// A list has its own name, and the field of a struct has a dotted one.
fn column_name(schema: &SchemaDescriptor, index: usize) -> String {
    let column = schema.column(index);
    let is_wrapper = |part: &&str| {
        column.max_rep_level() > 0
            && matches!(*part, "list" | "element" | "item" | "array" | "bag" | "array_element")
    };
    let mut parts = column.path().parts().iter().map(String::as_str);
    match parts.next() {
        // A data frame's row number, which has no name in a csv either.
        Some(name) if name.starts_with("__index_level_") => String::new(),
        first => first
            .into_iter()
            .chain(parts.filter(|part| !is_wrapper(part)))
            .collect::<Vec<_>>()
            .join("."),
    }
}
