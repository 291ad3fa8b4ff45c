//! Finds the pages of one column of a row group, and reads on from any of them.

use std::ops::Range;
use std::sync::Arc;

use parquet::basic::Encoding;
use parquet::column::page::{Page, PageMetadata, PageReader};
use parquet::errors::Result;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::page_index::index_reader::decode_offset_index;
use parquet::file::reader::ChunkReader;
use parquet::file::serialized_reader::SerializedPageReader;

use super::blocks::Blocks;
use super::guard::{checked, inconsistent};
use super::levels::rows_in_page;
use crate::stored::Stored;

pub(super) struct ColumnChunk<'a> {
    pub stored: &'a Stored,
    pub described: &'a ColumnChunkMetaData,
}

/// A data page that begins with a whole row.
#[derive(Clone, Copy, Debug)]
pub(super) struct Mark {
    pub row: u64,
    pub offset: u64,
}

/// Data pages, with the dictionary before the first that needs it. A column of many values
/// outgrows its dictionary, and its later pages do without.
pub(super) struct Pages {
    data: SerializedPageReader<Blocks>,
    dictionary: Option<SerializedPageReader<Blocks>>,
    /// Follows the dictionary.
    waiting: Option<Page>,
    is_list: bool,
}

impl ColumnChunk<'_> {
    /// All the pages.
    pub fn pages(&self) -> Result<Pages> {
        self.pages_from(self.bytes().start, None)
    }

    /// The pages from one of this column's `marks` on.
    pub fn pages_at(&self, marks: &[Mark], mark: usize) -> Result<Pages> {
        self.pages_from(marks[mark].offset, Some(self.bytes().start..marks[0].offset))
    }

    /// In order, from row 0. They come from the file's index if it has one, and else from a pass
    /// over the pages' headers.
    pub fn marks(&self) -> Result<Vec<Mark>> {
        let marks = match self.described.offset_index_range() {
            Some(index) => self.indexed_marks(index)?,
            None => self.walked_marks()?,
        };
        let is_sound = marks.first().is_some_and(|first| first.row == 0)
            && marks.is_sorted_by(|a, b| a.row <= b.row && a.offset < b.offset)
            && marks.iter().all(|mark| self.bytes().contains(&mark.offset));
        if is_sound { Ok(marks) } else { Err(inconsistent("a column's pages are out of place")) }
    }

    fn indexed_marks(&self, index: Range<u64>) -> Result<Vec<Mark>> {
        let count = (index.end - index.start).try_into()?;
        let index = Blocks::new(self.stored, index.end).get_bytes(index.start, count)?;
        let index = decode_offset_index(&index)?;
        let marks = index.page_locations().iter().map(|page| {
            Ok(Mark { row: page.first_row_index.try_into()?, offset: page.offset.try_into()? })
        });
        marks.collect()
    }

    fn walked_marks(&self) -> Result<Vec<Mark>> {
        let (blocks, mut pages) = self.reader(self.bytes())?;
        let max_repetition = self.described.column_descr().max_rep_level();
        let (mut marks, mut row) = (Vec::new(), 0);
        while let Some(header) = pages.peek_next_page()? {
            let mark = Mark { row, offset: blocks.last_header() };
            let stated = header.num_rows.or(header.num_levels.filter(|_| max_repetition == 0));
            if header.is_dict {
                pages.skip_next_page()?;
            } else if let Some(rows) = stated {
                marks.push(mark);
                row += rows as u64;
                pages.skip_next_page()?;
            } else {
                let page = pages.get_next_page()?;
                let Some(found) = page.and_then(|page| rows_in_page(&page, max_repetition)) else {
                    // Later rows are reached by reading up to them.
                    marks.extend(marks.is_empty().then_some(mark));
                    break;
                };
                marks.extend((found.begins_with_a_row || marks.is_empty()).then_some(mark));
                row += found.rows;
            }
        }
        Ok(marks)
    }

    fn bytes(&self) -> Range<u64> {
        let (start, len) = self.described.byte_range();
        start..start + len
    }

    fn pages_from(&self, offset: u64, dictionary: Option<Range<u64>>) -> Result<Pages> {
        Ok(Pages {
            data: self.reader(offset..self.bytes().end)?.1,
            dictionary: dictionary.map(|bytes| self.reader(bytes)).transpose()?.map(|read| read.1),
            waiting: None,
            is_list: self.described.column_descr().max_rep_level() > 0,
        })
    }

    fn reader(&self, bytes: Range<u64>) -> Result<(Arc<Blocks>, SerializedPageReader<Blocks>)> {
        let part = (self.described.clone().into_builder())
            .set_dictionary_page_offset(None)
            .set_data_page_offset(bytes.start.try_into()?)
            .set_total_compressed_size((bytes.end - bytes.start).try_into()?);
        let blocks = Arc::new(Blocks::new(self.stored, bytes.end));
        Ok((blocks.clone(), SerializedPageReader::new(blocks, &part.build()?, 0, None)?))
    }
}

impl PageReader for Pages {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        if let Some(page) = self.waiting.take() {
            return Ok(Some(page));
        }
        let page = checked(self.data.get_next_page()?, self.is_list)?;
        let needs_dictionary = page.as_ref().is_some_and(|page| {
            matches!(page.encoding(), Encoding::PLAIN_DICTIONARY | Encoding::RLE_DICTIONARY)
        });
        let Some(mut dictionary) = self.dictionary.take_if(|_| needs_dictionary) else {
            return Ok(page);
        };
        self.waiting = page;
        let dictionary = checked(dictionary.get_next_page()?, self.is_list)?;
        let dictionary = dictionary.filter(Page::is_dictionary_page);
        dictionary.map(Some).ok_or_else(|| inconsistent("a column lacks its dictionary"))
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        self.data.peek_next_page()
    }

    fn skip_next_page(&mut self) -> Result<()> {
        self.data.skip_next_page()
    }
}

impl Iterator for Pages {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Result<Page>> {
        self.get_next_page().transpose()
    }
}
