//! Parquet, streamed as the csv that holds the same table.
//!
//! Going through text gives a value the same key in either format. It also lets lanes cut and mix
//! rows far more finely than row groups would, and one group may be a whole file.

mod column;
mod guard;
mod value;

use std::fs::File;
use std::io::{self, Cursor, Read};
use std::path::{Path, PathBuf};

use parquet::errors::{ParquetError, Result};
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::schema::types::SchemaDescriptor;

use self::column::ColumnText;
use self::guard::without_panic;
use crate::DataError;
use crate::csv::quote_from;
use crate::window::MAX_LINE_BYTES;

pub(crate) const DELIMITER: u8 = b',';
/// ASCII's unit separator stands between the items of a list.
pub(crate) const LIST_SEPARATOR: u8 = 0x1f;
const BLOCK_BYTES: usize = 256 << 10;

/// Holds one page of each column at a time. Its errors hold a [`DataError`].
pub(crate) struct ParquetText {
    path: PathBuf,
    file: SerializedFileReader<File>,
    next_group: usize,
    columns: Vec<Box<dyn ColumnText>>,
    rows_left_in_group: u64,
    rows_written: u64,
    block: Cursor<Vec<u8>>,
}

impl ParquetText {
    pub fn new(path: &Path, file: File) -> Result<ParquetText, DataError> {
        let file = without_panic(|| SerializedFileReader::new(file)).map_err(damaged(path))?;
        let (schema, mut header) = (file.metadata().file_metadata().schema_descr(), Vec::new());
        for index in 0..schema.num_columns() {
            let start = header.len();
            header.extend(column_name(schema, index).bytes());
            end_cell(&mut header, start, index + 1 == schema.num_columns());
        }
        Ok(ParquetText {
            path: path.to_owned(),
            file,
            next_group: 0,
            columns: Vec::new(),
            rows_left_in_group: 0,
            rows_written: 0,
            block: Cursor::new(header),
        })
    }

    /// Leaves `text` empty at the end of the file.
    fn write_rows(&mut self, text: &mut Vec<u8>) -> Result<Result<(), DataError>> {
        while text.len() < BLOCK_BYTES && self.has_row()? {
            let (row_start, last) = (text.len(), self.columns.len() - 1);
            for (index, column) in self.columns.iter_mut().enumerate() {
                let start = text.len();
                column.write_next(text)?;
                end_cell(text, start, index == last);
                if text.len() - row_start > MAX_LINE_BYTES {
                    let (path, line) = (self.path.clone(), self.rows_written + 1);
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
            if self.next_group == self.file.num_row_groups() {
                return Ok(false);
            }
            let group = self.file.get_row_group(self.next_group)?;
            let open = |index| {
                let described = group.metadata().column(index).column_descr_ptr();
                Ok(column::open(described, group.get_column_page_reader(index)?))
            };
            self.columns = (0..group.num_columns()).map(open).collect::<Result<_>>()?;
            if !self.columns.is_empty() {
                self.rows_left_in_group = group.metadata().num_rows().try_into()?;
            }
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
            written.map_err(damaged(&self.path)).flatten().map_err(io::Error::other)?;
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

fn damaged(path: &Path) -> impl Fn(ParquetError) -> DataError {
    |cause| DataError::Parquet { path: path.to_owned(), cause: cause.to_string() }
}
