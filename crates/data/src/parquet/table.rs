//! A Parquet file read in place, a run of rows at a time.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;
use parquet::errors::Result;

use super::column::{self, ColumnText};
use super::footer::Footer;
use super::guard::{damaged, without_panic};
use super::pages::{ColumnChunk, Mark};
use super::{DELIMITER, ParquetText};
use crate::DataError;
use crate::stored::{Stored, gather};
use crate::text::{MAX_LINE_BYTES, quote_from};

/// Bounds the rows of a window.
const MIN_ROW_BYTES: u64 = 32;
/// Far above a window's nominal size, and within the reach of its index.
const MAX_TEXT_BYTES: usize = 1 << 30;
/// Over more pages than this, it is quicker to begin again than to read each header.
const MAX_SKIPPED_PAGES: usize = 4;
const ROWS_PER_SIZE_CHECK: u64 = 64;

/// To be cut as text is, a table counts as rows of one nominal size.
#[derive(Clone, Debug)]
pub(crate) struct Table {
    stored: Stored,
    footer: Arc<Footer>,
    /// For each group and column that has been read from beyond its first row.
    marks: Arc<Mutex<KnownMarks>>,
    /// The columns to decode, in order. The cells of the others are left empty.
    used: Vec<usize>,
    row_bytes: u64,
}

type KnownMarks = HashMap<(usize, usize), Arc<[Mark]>>;

/// One column's cells, each with the delimiter that follows it.
#[derive(Default)]
struct Cells {
    text: Vec<u8>,
    ends: Vec<u32>,
}

impl Table {
    /// Reads only the footer.
    pub fn open(stored: Stored) -> Result<Table, DataError> {
        let footer = Arc::new(Footer::read(&stored.open()?)?);
        let (marks, used) = Default::default();
        let mut table = Table { stored, footer, marks, used, row_bytes: 0 };
        table.use_columns(|_| true);
        Ok(table)
    }

    pub fn use_columns(&mut self, is_used: impl Fn(usize) -> bool) {
        let widths = &self.footer.cell_bytes;
        self.used = (0..widths.len()).filter(|&column| is_used(column)).collect();
        let bytes = self.used.iter().map(|&column| widths[column]).sum::<u64>();
        self.row_bytes = (bytes + widths.len() as u64).clamp(MIN_ROW_BYTES, MAX_LINE_BYTES as u64);
    }

    pub fn rows(&self) -> u64 {
        self.footer.rows()
    }

    pub fn nominal_bytes(&self) -> u64 {
        self.rows() * self.row_bytes
    }

    /// The header and all the rows, with every column.
    pub fn text(&self) -> Result<ParquetText, DataError> {
        Ok(ParquetText::new(self.stored.open()?, self.footer.clone()))
    }

    /// Appends to `text` the rows that start in `spans` of nominal bytes, which are in order, and
    /// tells `visit` the number of each and where it lies.
    pub fn read(
        &self,
        spans: impl Iterator<Item = Range<u64>>,
        text: &mut Vec<u8>,
        mut visit: impl FnMut(u64, Range<usize>),
    ) -> Result<(), DataError> {
        let row_at = |offset: u64| offset.div_ceil(self.row_bytes);
        let runs =
            spans.flat_map(|span| self.footer.by_group(row_at(span.start)..row_at(span.end)));
        let (runs, stored) = (runs.collect::<Vec<_>>(), self.stored.open()?);
        for runs in runs.chunk_by(|a, b| a.0 == b.0) {
            let (group, runs) = (runs[0].0, Vec::from_iter(runs.iter().map(|run| run.1.clone())));
            // Column by column, so that only one's dictionary and page are held.
            let held = AtomicUsize::new(text.len());
            let columns = gather(self.used.len(), stored.is_remote(), |index| {
                let read = || self.cells(&stored, group, self.used[index], &runs, &held);
                without_panic(read).map_err(damaged(&stored.path))?.ok_or_else(|| self.too_wide())
            })?;
            for (index, row) in runs.into_iter().flatten().enumerate() {
                let (start, row) = (text.len(), self.footer.first_rows[group] + row);
                self.join(&columns, index, text);
                if text.len() - start > MAX_LINE_BYTES {
                    return Err(DataError::LongLine {
                        path: stored.path.to_path_buf(),
                        line: row + 1,
                    });
                }
                visit(row, start..text.len() - 1);
            }
        }
        Ok(())
    }

    /// Of `runs` of the group's rows. `None` once the bytes `held` are too many.
    fn cells(
        &self,
        stored: &Stored,
        group: usize,
        column: usize,
        runs: &[Range<u64>],
        held: &AtomicUsize,
    ) -> Result<Option<Cells>> {
        let described = self.footer.metadata.row_group(group).column(column);
        let chunk = ColumnChunk { stored, described };
        let open = |pages| column::open(described.column_descr_ptr(), pages);
        let (mut cells, mut counted) = (Cells::default(), 0);
        let (mut reader, mut next_row): (Box<dyn ColumnText>, _) = (open(chunk.pages()?), 0);
        for run in runs {
            if run.start > next_row {
                let marks = self.marks(&chunk, (group, column))?;
                let mark_of = |row| marks.partition_point(|mark| mark.row <= row) - 1;
                let mark = mark_of(run.start);
                if next_row == 0 || mark > mark_of(next_row) + MAX_SKIPPED_PAGES {
                    (reader, next_row) = (open(chunk.pages_at(&marks, mark)?), marks[mark].row);
                }
                reader.skip(run.start - next_row)?;
            }
            for row in run.clone() {
                let start = cells.text.len();
                reader.write_next(run.end - row, &mut cells.text)?;
                quote_from(&mut cells.text, start, DELIMITER, false);
                cells.text.push(DELIMITER);
                cells.ends.push(cells.text.len() as u32);
                let added = cells.text.len() - counted;
                if row % ROWS_PER_SIZE_CHECK == 0 || added > MAX_LINE_BYTES {
                    counted += added;
                    if held.fetch_add(added, Ordering::Relaxed) + added > MAX_TEXT_BYTES {
                        return Ok(None);
                    }
                }
            }
            next_row = run.end;
        }
        if next_row == self.footer.rows_in(group) {
            reader.expect_end()?;
        }
        held.fetch_add(cells.text.len() - counted, Ordering::Relaxed);
        Ok(Some(cells))
    }

    fn marks(&self, chunk: &ColumnChunk, place: (usize, usize)) -> Result<Arc<[Mark]>> {
        if let Some(marks) = self.marks.lock().get(&place) {
            return Ok(marks.clone());
        }
        let marks: Arc<[Mark]> = chunk.marks()?.into();
        self.marks.lock().insert(place, marks.clone());
        Ok(marks)
    }

    /// Appends the row, and one delimiter more.
    fn join(&self, columns: &[Cells], index: usize, text: &mut Vec<u8>) {
        let mut next = 0;
        for (Cells { text: cells, ends }, &column) in columns.iter().zip(&self.used) {
            text.resize(text.len() + column - next, DELIMITER);
            let start = index.checked_sub(1).map_or(0, |before| ends[before]);
            text.extend_from_slice(&cells[start as usize..ends[index] as usize]);
            next = column + 1;
        }
        text.resize(text.len() + self.footer.cell_bytes.len() - next, DELIMITER);
    }

    fn too_wide(&self) -> DataError {
        let problem = "has rows far longer than its footer suggests; write it without \
                       dictionaries, or set `data.pipe_command = \"cat\"` to read it through the cache";
        DataError::unreadable(&self.stored.path, problem)
    }
}
