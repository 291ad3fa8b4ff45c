//! A few megabytes of raw text, with an index of its rows.

use memchr::memchr;

use crate::chunks::Span;
use crate::fetched::Fetched;
use crate::files::OpenSource;
use crate::parquet::Table;
use crate::text::MAX_LINE_BYTES;
use crate::{DataError, Files, random};

/// Read past a span's end, in the hope of finishing its last line without a second read.
const READ_AHEAD_BYTES: usize = 1 << 10;
const CACHE_LINE_BYTES: usize = 64;
const PREFETCHED_CACHE_LINES: usize = 8;

#[derive(Default)]
pub(crate) struct Window {
    /// Never shrinks, so that it is zeroed only once. `text[..filled]` is in use.
    text: Vec<u8>,
    filled: usize,
    pieces: Vec<Piece>,
    lines: Vec<Line>,
}

/// A line that is not blank, without its line ending.
#[derive(Clone, Copy)]
pub(crate) struct Row<'a> {
    pub text: &'a [u8],
    pub file: usize,
    /// In a table, the number of the row.
    pub offset: u64,
}

/// Shows its argument a bounded sample of some rows. That says whether it could use each.
pub(crate) type Sampler<'a> = &'a dyn Fn(&mut dyn FnMut(Row) -> bool) -> Result<(), DataError>;

/// Says that `text[start..]` was read from `offset` in `file`.
#[derive(Clone, Copy)]
struct Piece {
    start: usize,
    file: usize,
    offset: u64,
}

/// The limits on windows and lines keep all of these far below 2^32.
struct Line {
    start: u32,
    end: u32,
    piece: u32,
    /// How far the offset is beyond that of the piece.
    beyond: u32,
}

struct Input<'a> {
    open: OpenSource<'a>,
    fetched: &'a Fetched,
}

impl Window {
    /// Replaces the contents by the rows that start in `spans`. Holds one file open at a time.
    pub fn load(&mut self, files: &Files, spans: &[Span]) -> Result<(), DataError> {
        self.filled = 0;
        self.pieces.clear();
        self.lines.clear();
        let fetched = Fetched::new(files, spans)?;
        for spans in spans.chunk_by(|a, b| a.file == b.file) {
            let source = &files.sources[spans[0].file];
            if let Some(table) = &source.table {
                self.append_rows(table, spans)?;
            } else {
                let file = Input { open: source.open()?, fetched: &fetched };
                spans.iter().try_for_each(|span| self.append(&file, span))?;
            }
        }
        Ok(())
    }

    pub fn shuffle(&mut self, seed: u64) {
        random::shuffle(&mut self.lines, seed);
    }

    pub fn retain(&mut self, mut keep: impl FnMut(Row<'_>) -> bool) {
        let mut lines = std::mem::take(&mut self.lines);
        lines.retain(|line| keep(self.row_at(line)));
        self.lines = lines;
    }

    pub fn len(&self) -> usize {
        self.lines.len()
    }

    #[inline]
    pub fn row(&self, index: usize) -> Row<'_> {
        self.row_at(&self.lines[index])
    }

    #[inline]
    fn row_at(&self, line: &Line) -> Row<'_> {
        let piece = &self.pieces[line.piece as usize];
        let text = &self.text[line.start as usize..line.end as usize];
        Row { text, file: piece.file, offset: piece.offset + u64::from(line.beyond) }
    }

    /// Starts fetching a row that will be parsed soon. A window outgrows the nearest caches, and
    /// the processor cannot guess a shuffled order.
    #[inline]
    pub fn prefetch(&self, index: usize) {
        if let Some(line) = self.lines.get(index) {
            let text = &self.text[line.start as usize..line.end as usize];
            text.iter().step_by(CACHE_LINE_BYTES).take(PREFETCHED_CACHE_LINES).for_each(prefetch);
        }
    }

    fn append_rows(&mut self, table: &Table, spans: &[Span]) -> Result<(), DataError> {
        let Window { text, pieces, lines, filled } = self;
        text.truncate(*filled);
        let mut next = None;
        table.read(spans.iter().map(|span| span.bytes.clone()), text, |row, place| {
            if next.replace(row + 1) != Some(row) {
                pieces.push(Piece { start: place.start, file: spans[0].file, offset: row });
            }
            let piece = pieces.len() - 1;
            let beyond = (row - pieces[piece].offset) as u32;
            let (start, end) = (place.start as u32, place.end as u32);
            lines.push(Line { start, end, piece: piece as u32, beyond });
        })?;
        *filled = text.len();
        Ok(())
    }

    fn append(&mut self, file: &Input<'_>, span: &Span) -> Result<(), DataError> {
        let first = span.bytes.start.max(file.open.source.rows_start);
        if first >= span.bytes.end {
            return Ok(());
        }
        // The byte before the span tells whether a line starts on its first byte.
        let piece = Piece { start: self.filled, file: span.file, offset: first.saturating_sub(1) };
        let span_end = piece.start + (span.bytes.end - piece.offset) as usize;
        self.read_more(file, piece, span_end - piece.start + READ_AHEAD_BYTES)?;
        let mut start = match first {
            0 => piece.start,
            _ => self.newline_after(piece.start).map_or(span_end, |newline| newline + 1),
        };
        while start < span_end {
            let end = self.finish_line(file, piece, start)?;
            let line = without_line_ending(&self.text[start..end]);
            if !is_blank(line) {
                let beyond = (start - piece.start) as u32;
                let (start, piece) = (start as u32, self.pieces.len() as u32);
                self.lines.push(Line { start, end: start + line.len() as u32, piece, beyond });
            }
            start = end + 1;
        }
        self.pieces.push(piece);
        self.filled = self.filled.min(start);
        Ok(())
    }

    /// Finds the end of the line at `start`, reading more of the file if need be.
    fn finish_line(
        &mut self,
        file: &Input<'_>,
        piece: Piece,
        start: usize,
    ) -> Result<usize, DataError> {
        loop {
            let newline = self.newline_after(start);
            let end = newline.unwrap_or(self.filled);
            if end - start > MAX_LINE_BYTES {
                let line = file.open.source.line_number(piece.offset_of(start))?;
                return Err(DataError::LongLine { path: file.open.source.path.clone(), line });
            }
            if newline.is_some() || self.read_more(file, piece, end - start)? == 0 {
                return Ok(end);
            }
        }
    }

    fn newline_after(&self, start: usize) -> Option<usize> {
        memchr(b'\n', &self.text[start..self.filled]).map(|length| start + length)
    }

    /// Extends `piece` by `wanted` bytes, or to the end of the file. Returns how many it read.
    fn read_more(
        &mut self,
        file: &Input<'_>,
        piece: Piece,
        wanted: usize,
    ) -> Result<usize, DataError> {
        let offset = piece.offset_of(self.filled);
        let count = (file.open.source.len - offset).min(wanted as u64) as usize;
        let end = self.filled + count;
        if self.text.len() < end {
            self.text.resize(end, 0);
        }
        match file.fetched.get(piece.file, offset, count) {
            Some(text) => self.text[self.filled..end].copy_from_slice(text),
            None => file.open.read_at(offset, &mut self.text[self.filled..end])?,
        }
        self.filled = end;
        Ok(count)
    }
}

impl Piece {
    fn offset_of(&self, position: usize) -> u64 {
        self.offset + (position - self.start) as u64
    }
}

/// Saves about a fifth of the time that a shuffled multislot row takes to parse.
#[cfg(target_arch = "x86_64")]
#[allow(unsafe_code)]
fn prefetch(byte: &u8) {
    use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
    // SAFETY: every x86-64 processor has SSE, and a prefetch changes no memory and cannot fault.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(std::ptr::from_ref(byte).cast()) }
}

#[cfg(not(target_arch = "x86_64"))]
fn prefetch(_: &u8) {}

pub(crate) fn without_line_ending(mut line: &[u8]) -> &[u8] {
    while let [rest @ .., b'\r' | b'\n'] = line {
        line = rest;
    }
    line
}

/// Tabs do not count as blank: a line of them is a row whose cells are all missing.
pub(crate) fn is_blank(line: &[u8]) -> bool {
    line.iter().all(|&byte| byte == b' ')
}
