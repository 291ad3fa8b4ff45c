//! A Parquet file read in place, some runs of rows at a time.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::DELIMITER;
use super::footer::Footer;
use super::guard::{damaged, without_panic};
use super::leaf::ColumnChunk;
use super::text::ParquetText;
use super::values::Values;
use crate::DataError;
use crate::stored::{Stored, gather};
use crate::text::{MAX_LINE_BYTES, quote_from};

/// Bounds the rows of a window.
const MIN_ROW_BYTES: u64 = 32;
/// Far above a window's nominal size, and within the reach of its index.
const MAX_DECODED_BYTES: usize = 1 << 30;
/// Few enough that they are still cached when they are used.
const BATCH_ROWS: usize = 4096;

/// To be cut as text is, a table counts as rows of one nominal size.
#[derive(Clone, Debug)]
pub(crate) struct Table {
    stored: Stored,
    footer: Arc<Footer>,
    /// The columns that anything reads, in order.
    pub used: Vec<usize>,
    row_bytes: u64,
}

/// Some runs of the rows of one row group.
pub(crate) struct Rows {
    stored: Stored,
    footer: Arc<Footer>,
    group: usize,
    runs: Vec<Range<u64>>,
    /// By the whole window.
    held_bytes: Arc<AtomicUsize>,
}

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
        let mut table = Table { stored, footer, used: Vec::new(), row_bytes: 0 };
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

    /// The rows that start in `spans` of nominal bytes, which are in order.
    pub fn rows_in(
        &self,
        spans: impl Iterator<Item = Range<u64>>,
        stays_open: bool,
        held_bytes: &Arc<AtomicUsize>,
    ) -> Result<Vec<Rows>, DataError> {
        let stored = if stays_open { self.stored.open()? } else { self.stored.clone() };
        let row_at = |offset: u64| offset.div_ceil(self.row_bytes);
        let runs =
            spans.flat_map(|span| self.footer.by_group(row_at(span.start)..row_at(span.end)));
        let runs = Vec::from_iter(runs);
        let groups = runs.chunk_by(|a, b| a.0 == b.0).map(|runs| Rows {
            stored: stored.clone(),
            footer: self.footer.clone(),
            group: runs[0].0,
            runs: runs.iter().map(|run| run.1.clone()).collect(),
            held_bytes: held_bytes.clone(),
        });
        Ok(groups.collect())
    }
}

impl Rows {
    /// As the whole file numbers them.
    pub fn runs(&self) -> impl Iterator<Item = Range<u64>> {
        let first = self.footer.first_rows[self.group];
        self.runs.iter().map(move |run| first + run.start..first + run.end)
    }

    pub fn len(&self) -> usize {
        self.runs.iter().map(|run| (run.end - run.start) as usize).sum()
    }

    pub fn is_remote(&self) -> bool {
        self.stored.is_remote()
    }

    /// Shows `visit` these columns' values, batch after batch.
    pub fn read(
        &self,
        columns: &[usize],
        mut visit: impl FnMut(&[Values]) -> Result<(), DataError>,
    ) -> Result<(), DataError> {
        let (stored, footer, group) = (&self.stored.open()?, &*self.footer, self.group);
        let open =
            |&column| ColumnChunk { stored, footer, group, column }.read(&self.runs, BATCH_ROWS);
        let readers = without_panic(|| columns.iter().map(open).collect());
        let mut readers: Vec<_> = readers.map_err(damaged(&stored.path))?;
        loop {
            let values = without_panic(|| readers.iter_mut().map(|reader| reader.next()).collect());
            let values: Option<Vec<Values>> = values.map_err(damaged(&stored.path))?;
            let Some(values) = values else { return Ok(()) };
            visit(&values)?;
        }
    }

    /// Counts what has been made of the values, and fails once the window has too much.
    pub fn hold(&self, bytes: usize) -> Result<(), DataError> {
        if self.held_bytes.fetch_add(bytes, Ordering::Relaxed) + bytes <= MAX_DECODED_BYTES {
            return Ok(());
        }
        let problem = "has rows far longer than its footer suggests; write it without \
                       dictionaries, or set `data.pipe_command = \"cat\"` to read it as text";
        Err(DataError::unreadable(&self.stored.path, problem))
    }

    /// For the row at this place among them.
    pub fn too_long(&self, index: usize) -> DataError {
        let line = self.runs().flatten().nth(index).unwrap_or_default() + 1;
        DataError::LongLine { path: self.stored.path.to_path_buf(), line }
    }

    /// Appends each row as a line of csv in which only `columns`, which are in order, are filled,
    /// and tells `visit` where it lies.
    pub fn write(
        &self,
        columns: &[usize],
        text: &mut Vec<u8>,
        mut visit: impl FnMut(Range<usize>),
    ) -> Result<(), DataError> {
        let cells = gather(columns.len(), self.is_remote(), |index| self.cells(columns[index]))?;
        for index in 0..self.len() {
            let (start, mut next) = (text.len(), 0);
            for (Cells { text: cells, ends }, &column) in cells.iter().zip(columns) {
                text.resize(text.len() + column - next, DELIMITER);
                let start = index.checked_sub(1).map_or(0, |before| ends[before]);
                text.extend_from_slice(&cells[start as usize..ends[index] as usize]);
                next = column + 1;
            }
            text.resize(text.len() + self.footer.leaves.len() - next, DELIMITER);
            if text.len() - start > MAX_LINE_BYTES {
                return Err(self.too_long(index));
            }
            visit(start..text.len() - 1);
        }
        Ok(())
    }

    fn cells(&self, column: usize) -> Result<Cells, DataError> {
        let (mut cells, mut counted) = (Cells::default(), 0);
        self.read(&[column], |values| {
            for row in 0..values[0].rows() {
                let start = cells.text.len();
                values[0].write(row, &mut cells.text);
                quote_from(&mut cells.text, start, DELIMITER, false);
                cells.text.push(DELIMITER);
                cells.ends.push(cells.text.len() as u32);
                if cells.text.len() - counted > MAX_LINE_BYTES {
                    self.hold(
                        cells.text.len() - std::mem::replace(&mut counted, cells.text.len()),
                    )?;
                }
            }
            Ok(())
        })?;
        self.hold(cells.text.len() - counted).map(|()| cells)
    }
}
