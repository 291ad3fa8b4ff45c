//! What a Parquet file says of itself.
//!
//! The sizes here decide how it is cut, and saved cursors point into that, so their rules are frozen.

use std::ops::Range;

use parquet::basic::Type;
use parquet::errors::Result;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData, ParquetMetaDataReader};

use super::blocks::Blocks;
use super::guard::{damaged, inconsistent, without_panic};
use super::schema::{Leaf, leaves};
use crate::DataError;
use crate::stored::Stored;
use crate::text::MAX_LINE_BYTES;

/// More than any file holds, and few enough that their nominal bytes do not overflow.
const MAX_ROWS: u64 = 1 << 36;
/// About the text of a value whose size the footer does not show.
const VALUE_BYTES: u64 = 8;

#[derive(Debug)]
pub(super) struct Footer {
    pub metadata: ParquetMetaData,
    pub leaves: Vec<Leaf>,
    /// Of each group, and then the number of rows.
    pub first_rows: Vec<u64>,
    /// For each column, about how long its text is in a row.
    pub cell_bytes: Vec<u64>,
}

impl Footer {
    pub fn read(stored: &Stored) -> Result<Footer, DataError> {
        let blocks = Blocks::new(stored, stored.len);
        without_panic(|| Footer::new(ParquetMetaDataReader::new().parse_and_finish(&blocks)?))
            .map_err(|error| damaged(&stored.path)(blocks.blame(error)))
    }

    fn new(metadata: ParquetMetaData) -> Result<Footer> {
        let columns = metadata.file_metadata().schema_descr().num_columns();
        let (mut first_rows, mut rows, mut bytes) = (vec![0], 0, vec![0u64; columns]);
        for group in metadata.row_groups() {
            let has_values = group.columns().iter().any(|column| column.num_values() > 0);
            rows += if columns == 0 { 0 } else { u64::try_from(group.num_rows())? };
            if rows > MAX_ROWS || group.num_rows() == 0 && has_values {
                return Err(inconsistent("a row group has an impossible number of rows"));
            }
            first_rows.push(rows);
            for (sum, column) in bytes.iter_mut().zip(group.columns()) {
                *sum = sum.saturating_add(text_bytes(column)?);
            }
        }
        let per_row = |bytes: u64| bytes.div_ceil(rows.max(1)).min(MAX_LINE_BYTES as u64);
        let cell_bytes = bytes.into_iter().map(per_row).collect();
        let leaves = leaves(metadata.file_metadata().schema_descr());
        Ok(Footer { metadata, leaves, first_rows, cell_bytes })
    }

    pub fn rows(&self) -> u64 {
        self.first_rows[self.first_rows.len() - 1]
    }

    pub fn rows_in(&self, group: usize) -> u64 {
        self.first_rows[group + 1] - self.first_rows[group]
    }

    /// Each group that holds some of `rows`, and those as it numbers them.
    pub fn by_group(&self, rows: Range<u64>) -> impl Iterator<Item = (usize, Range<u64>)> {
        let first = self.first_rows.partition_point(|&first| first <= rows.start) - 1;
        let groups = (first..).zip(self.first_rows[first..].windows(2));
        (groups.take_while(move |(_, ends)| ends[0] < rows.end))
            .map(move |(group, ends)| {
                (group, rows.start.saturating_sub(ends[0])..rows.end.min(ends[1]) - ends[0])
            })
            .filter(|(_, rows)| !rows.is_empty())
    }
}

fn text_bytes(column: &ColumnChunkMetaData) -> Result<u64> {
    let values = u64::try_from(column.num_values())?;
    let stored = u64::try_from(column.uncompressed_size())?;
    let value_bytes = match (column.column_type(), column.unencoded_byte_array_data_bytes()) {
        (Type::BYTE_ARRAY, Some(bytes)) => return Ok(u64::try_from(bytes)?.saturating_add(values)),
        // A dictionary hides how long strings are, but the least and the greatest are a hint.
        (Type::BYTE_ARRAY, None) => {
            let bounds = column.statistics().map(|of| [of.min_bytes_opt(), of.max_bytes_opt()]);
            let lengths = bounds.into_iter().flatten().flatten().map(|bound| bound.len() as u64);
            lengths.fold(VALUE_BYTES, u64::max)
        }
        _ => VALUE_BYTES,
    };
    Ok(stored.max(values.saturating_mul(value_bytes)))
}
