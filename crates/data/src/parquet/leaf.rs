//! Has the Arrow reader decode one column of a row group.

use std::ops::Range;
use std::sync::Arc;

use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, RowGroups, RowSelection};
use parquet::column::page::{PageIterator, PageReader};
use parquet::errors::Result;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData, RowGroupMetaData};
use parquet::file::page_index::index_reader::decode_offset_index;
use parquet::file::reader::ChunkReader;
use parquet::file::serialized_reader::SerializedPageReader;

use super::blocks::Blocks;
use super::footer::Footer;
use super::guard::{CheckedPages, inconsistent};
use super::spelling::Meaning;
use super::values::Values;
use crate::stored::Stored;

/// Holds the column's dictionary and one of its pages.
pub(super) struct LeafReader {
    batches: ParquetRecordBatchReader,
    meaning: Meaning,
    batch_rows: usize,
    rows_left: usize,
    /// Whether nothing may follow those.
    reads_all: bool,
    source: Arc<Blocks>,
}

pub(super) struct ColumnChunk<'a> {
    pub stored: &'a Stored,
    pub footer: &'a Footer,
    pub group: usize,
    pub column: usize,
}

struct Input<'a> {
    chunk: &'a ColumnChunk<'a>,
    described: ColumnChunkMetaData,
    source: Arc<Blocks>,
    skips: bool,
}

struct OneChunk(Option<Box<dyn PageReader>>);

impl ColumnChunk<'_> {
    /// For `runs` of the group's rows, which are in order.
    pub fn read(&self, runs: &[Range<u64>], batch_rows: usize) -> Result<LeafReader> {
        let described = self.footer.metadata.row_group(self.group).column(self.column);
        // Some writers put 0 for a dictionary that is absent, or that lies at the data's offset.
        let dictionary = described.dictionary_page_offset().filter(|&offset| offset > 0);
        let described =
            described.clone().into_builder().set_dictionary_page_offset(dictionary).build()?;
        let (start, len) = described.byte_range();
        let source = Arc::new(Blocks::new(self.stored, start.saturating_add(len)));
        let meaning = Meaning::of(described.column_descr());

        let all = self.footer.rows_in(self.group) as usize;
        let runs = runs.iter().map(|run| run.start as usize..run.end as usize);
        let rows_left = runs.clone().map(|run| run.len()).sum();
        let selection = (rows_left < all).then(|| RowSelection::from_consecutive_ranges(runs, all));
        let input =
            Input { chunk: self, described, source: source.clone(), skips: selection.is_some() };
        let levels = self.footer.leaves[self.column].levels()?;
        let reads_all = selection.is_none();
        let batches = ParquetRecordBatchReader::try_new_with_row_groups(
            &levels, &input, batch_rows, selection,
        )?;
        Ok(LeafReader { batches, meaning, batch_rows, rows_left, reads_all, source })
    }
}

impl LeafReader {
    /// Each has as many rows as were asked for, but the last.
    pub fn next(&mut self) -> Result<Option<Values>> {
        let wanted = self.rows_left.min(self.batch_rows);
        if wanted == 0 && !self.reads_all {
            return Ok(None);
        }
        let batch = self.batches.next().transpose().map_err(|error| self.source.blame(error))?;
        if batch.as_ref().map_or(0, |batch| batch.num_rows()) != wanted {
            return Err(inconsistent("a column has more or fewer values than its group has rows"));
        }
        self.rows_left -= wanted;
        batch.map(|batch| Values::new(batch.column(0), self.meaning)).transpose()
    }
}

impl RowGroups for Input<'_> {
    fn num_rows(&self) -> usize {
        self.chunk.footer.rows_in(self.chunk.group) as usize
    }

    fn column_chunks(&self, _: usize) -> Result<Box<dyn PageIterator>> {
        let locations = |index: Range<u64>| -> Result<_> {
            let blocks = Blocks::new(self.chunk.stored, index.end);
            let bytes = blocks.get_bytes(index.start, (index.end - index.start).try_into()?);
            let bytes = bytes.map_err(|error| blocks.blame(error))?;
            Ok(decode_offset_index(&bytes)?.page_locations().to_vec())
        };
        let index = self.described.offset_index_range().filter(|_| self.skips);
        let locations = index.map(locations).transpose()?;
        let pages = SerializedPageReader::new(
            self.source.clone(),
            &self.described,
            self.num_rows(),
            locations,
        )?;
        let level_bits = u16::BITS - self.described.column_descr().max_rep_level().leading_zeros();
        let values_left = self.described.num_values().try_into()?;
        Ok(Box::new(OneChunk(Some(Box::new(CheckedPages { pages, level_bits, values_left })))))
    }

    fn row_groups(&self) -> Box<dyn Iterator<Item = &RowGroupMetaData> + '_> {
        Box::new(std::iter::once(self.metadata().row_group(self.chunk.group)))
    }

    fn metadata(&self) -> &ParquetMetaData {
        &self.chunk.footer.metadata
    }
}

impl Iterator for OneChunk {
    type Item = Result<Box<dyn PageReader>>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.take().map(Ok)
    }
}

impl PageIterator for OneChunk {}
