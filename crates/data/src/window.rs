//! A few megabytes of raw text or of encoded columns, with an index of their rows.

use std::ops::Range;
use std::sync::Arc;

use memchr::{memchr, memchr2_iter};

use crate::chunks::Span;
use crate::encoded::Encoded;
use crate::fetched::Fetched;
use crate::files::OpenSource;
use crate::parquet::Rows;
use crate::text::{LINE_BREAK, MAX_LINE_BYTES, warn_of_encoding};
use crate::{DataError, Files, random};

/// Read past a span's end, in the hope of finishing its last line without a second read.
const READ_AHEAD_BYTES: usize = 1 << 10;
/// Tables beyond so many are opened anew for each column.
const MOST_OPEN_TABLES: usize = 32;
const CACHE_LINE_BYTES: usize = 64;
const PREFETCHED_CACHE_LINES: usize = 8;

#[derive(Default)]
pub(crate) struct Window {
    /// Never shrinks, so that it is zeroed only once. `text[..filled]` is in use.
    text: Vec<u8>,
    filled: usize,
    pieces: Vec<Piece>,
    lines: Vec<Line>,
    /// Those that are yet to be encoded, each with its file.
    tables: Vec<(usize, Rows)>,
    encoded: Encoded,
    /// For each line, its place in `encoded` if it has one. Empty if none has.
    places: Vec<Option<u32>>,
}

/// A line that is not blank, without its line ending.
#[derive(Clone, Copy)]
pub(crate) struct Row<'a> {
    pub text: &'a [u8],
    pub file: usize,
    /// In a table, the number of the row.
    pub offset: u64,
    /// Its inputs and its place among them, if they are made already. The text then holds only the
    /// cells that are wanted as text.
    pub encoded: Option<(&'a Encoded, usize)>,
}

impl Row<'_> {
    /// One that is in no file.
    pub fn of(text: &[u8]) -> Row<'_> {
        Row { text, file: 0, offset: 0, encoded: None }
    }
}

/// Makes inputs of a table's columns, with no text between.
pub(crate) trait TableEncoder {
    /// Gives the rows that `order` names, counting through all the `tables`, in the memory of `spare`.
    fn encode(
        &self,
        tables: &[(usize, Rows)],
        order: &[u32],
        spare: Encoded,
    ) -> Result<Encoded, DataError>;
    /// The file's cells that are still wanted as text, in order.
    fn named_cells(&self, file: usize) -> Vec<usize>;
}

/// Shows its argument a bounded sample of some rows. That says whether it could use each.
pub(crate) type Sampler<'a> = &'a dyn Fn(&mut dyn FnMut(Row) -> bool) -> Result<(), DataError>;

/// Says that `text[start..]` was read from `offset` in `file`.
#[derive(Clone, Copy)]
struct Piece {
    start: usize,
    file: usize,
    offset: u64,
    origin: Origin,
}

#[derive(Clone, Copy)]
enum Origin {
    Stored,
    /// From this line on.
    Streamed(u64),
    /// From this row on, counting through all the window's `tables`.
    Table(u32),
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
    /// Replaces the contents by the rows that start in `spans`. Holds few files open at a time.
    /// Tables become text, unless there is an `encoder` that is to [`encode`](Self::encode) them.
    pub fn load(
        &mut self,
        files: &Files,
        spans: &[Span],
        encoder: Option<&dyn TableEncoder>,
    ) -> Result<(), DataError> {
        self.clear();
        let (fetched, held_bytes) = (Fetched::new(files, spans)?, Arc::default());
        let mut table_rows = 0;
        for (count, spans) in spans.chunk_by(|a, b| a.file == b.file).enumerate() {
            let (file, source) = (spans[0].file, &files.sources[spans[0].file]);
            let Some(table) = &source.table else {
                let file = Input { open: source.open()?, fetched: &fetched };
                spans.iter().try_for_each(|span| self.append(&file, span))?;
                continue;
            };
            let spelled = encoder.map_or(table.used.clone(), |encoder| encoder.named_cells(file));
            let stays_open = encoder.is_none() || count < MOST_OPEN_TABLES;
            let spans = spans.iter().map(|span| span.bytes.clone());
            for rows in table.rows_in(spans, stays_open, &held_bytes)? {
                self.append_rows(file, &rows, &spelled, encoder.map(|_| table_rows))?;
                table_rows += rows.len() as u32;
                self.tables.extend(encoder.map(|_| (file, rows)));
            }
        }
        Ok(())
    }

    /// Makes the inputs of the tables' rows, once the lines have their final order.
    pub fn encode(&mut self, encoder: &dyn TableEncoder) -> Result<(), DataError> {
        let tables = std::mem::take(&mut self.tables);
        if tables.is_empty() {
            return Ok(());
        }
        let mut order = Vec::with_capacity(self.lines.len());
        self.places.extend(self.lines.iter().map(|line| {
            let Origin::Table(first) = self.pieces[line.piece as usize].origin else { return None };
            order.push(first + line.beyond);
            Some(order.len() as u32 - 1)
        }));
        self.encoded = encoder.encode(&tables, &order, std::mem::take(&mut self.encoded))?;
        Ok(())
    }

    pub fn clear(&mut self) {
        self.filled = 0;
        self.pieces.clear();
        self.lines.clear();
        self.tables.clear();
        self.places.clear();
    }

    /// Adds the whole lines that `read` appends, which begin at this `offset` and `line` of a stream.
    pub fn append_lines(
        &mut self,
        file: usize,
        offset: u64,
        line: u64,
        read: impl FnOnce(&mut Vec<u8>) -> Result<usize, DataError>,
    ) -> Result<(), DataError> {
        let piece = Piece { start: self.filled, file, offset, origin: Origin::Streamed(line) };
        self.text.truncate(self.filled);
        self.filled += read(&mut self.text)?;
        let mut start = piece.start;
        while start < self.filled {
            let end = self.newline_after(start).unwrap_or(self.filled);
            self.push_line(piece, start, end);
            start = end + 1;
        }
        self.pieces.push(piece);
        Ok(())
    }

    /// The line that the row begins on, counting from 1. In a Parquet file, the row.
    pub fn line_number(&self, files: &Files, index: usize) -> Result<u64, DataError> {
        let (line, row) = (&self.lines[index], self.row(index));
        let piece = &self.pieces[line.piece as usize];
        let Origin::Streamed(first) = piece.origin else {
            return files.sources[row.file].line_number(row.offset);
        };
        let before = &self.text[piece.start..line.start as usize];
        Ok(first + memchr2_iter(b'\n', LINE_BREAK, before).count() as u64)
    }

    /// Warns of the first row that is not UTF-8.
    pub fn check_encoding(&self, files: &Files) -> Result<(), DataError> {
        if self.text[..self.filled].is_ascii() {
            return Ok(());
        }
        let Some(index) = (0..self.len()).find(|&at| str::from_utf8(self.row(at).text).is_err())
        else {
            return Ok(());
        };
        warn_of_encoding(files.path(self.row(index).file), || self.line_number(files, index))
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
        let place = self.places.get(index).copied().flatten();
        let encoded = place.map(|place| (&self.encoded, place as usize));
        Row { encoded, ..self.row_at(&self.lines[index]) }
    }

    /// The places of the first of `rows`, for as long as those are encoded and sound.
    #[inline]
    pub fn encoded_run(&self, rows: Range<usize>) -> Option<(&Encoded, Range<usize>)> {
        let places = self.places.get(rows)?;
        let first = (*places.first()?)? as usize;
        let bad = self.encoded.problem(first..first + places.len());
        let sound = &places[..bad.map_or(places.len(), |(bad, _)| bad - first)];
        let end = first + sound.iter().take_while(|place| place.is_some()).count();
        (first < end).then_some((&self.encoded, first..end))
    }

    #[inline]
    fn row_at(&self, line: &Line) -> Row<'_> {
        let piece = &self.pieces[line.piece as usize];
        let text = &self.text[line.start as usize..line.end as usize];
        Row { text, file: piece.file, offset: piece.offset + u64::from(line.beyond), encoded: None }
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

    /// `before` counts the rows that are to be encoded before these, if these are.
    fn append_rows(
        &mut self,
        file: usize,
        rows: &Rows,
        spelled: &[usize],
        before: Option<u32>,
    ) -> Result<(), DataError> {
        let (first, start) = (self.lines.len(), self.filled);
        for run in rows.runs() {
            let (piece, done) = (self.pieces.len() as u32, (self.lines.len() - first) as u32);
            let origin = before.map_or(Origin::Stored, |before| Origin::Table(before + done));
            self.pieces.push(Piece { start, file, offset: run.start, origin });
            let lines = (0..(run.end - run.start) as u32).map(|beyond| Line {
                start: 0,
                end: 0,
                piece,
                beyond,
            });
            self.lines.extend(lines);
        }
        if before.is_none() || !spelled.is_empty() {
            let mut lines = self.lines[first..].iter_mut();
            self.text.truncate(start);
            rows.write(spelled, &mut self.text, |place| {
                if let Some(line) = lines.next() {
                    (line.start, line.end) = (place.start as u32, place.end as u32);
                }
            })?;
            self.filled = self.text.len();
        }
        Ok(())
    }

    /// For the piece that is pushed next.
    #[inline]
    fn push_line(&mut self, piece: Piece, start: usize, end: usize) {
        let line = without_line_ending(&self.text[start..end]);
        if !is_blank(line) {
            let beyond = (start - piece.start) as u32;
            let (start, piece) = (start as u32, self.pieces.len() as u32);
            self.lines.push(Line { start, end: start + line.len() as u32, piece, beyond });
        }
    }

    fn append(&mut self, file: &Input<'_>, span: &Span) -> Result<(), DataError> {
        let first = span.bytes.start.max(file.open.source.rows_start);
        if first >= span.bytes.end {
            return Ok(());
        }
        // The byte before the span tells whether a line starts on its first byte.
        let piece = Piece {
            start: self.filled,
            file: span.file,
            offset: first.saturating_sub(1),
            origin: Origin::Stored,
        };
        let span_end = piece.start + (span.bytes.end - piece.offset) as usize;
        self.read_more(file, piece, span_end - piece.start + READ_AHEAD_BYTES)?;
        let mut start = match first {
            0 => piece.start,
            _ => self.newline_after(piece.start).map_or(span_end, |newline| newline + 1),
        };
        while start < span_end {
            let end = self.finish_line(file, piece, start)?;
            self.push_line(piece, start, end);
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
fn prefetch(value: &u8) {
    use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
    // SAFETY: every x86-64 processor has SSE, and a prefetch changes no memory and cannot fault.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(std::ptr::from_ref(value).cast()) }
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
