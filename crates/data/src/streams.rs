//! One lane's share of streamed files, read a window at a time.
//!
//! Saved cursors point into the order defined here, so the constants and rules are frozen.

use std::io::{self, BufRead, BufReader, Read};
use std::path::PathBuf;

use crate::DataError;
use crate::files::{Streamed, Text};
use crate::parser::Parser;
use crate::random::permute;
use crate::stored::gather;
use crate::text::{LINE_BREAK, MAX_LINE_BYTES};
use crate::window::Window;

/// All the lanes together draw on about this many files at once, to mix them.
const OPEN_FILES: u64 = 16;
const MAX_OPEN_FILES_PER_LANE: u64 = 8;
/// Lanes that share a file take its chunks in turn. A row belongs to the chunk that it starts in.
const CHUNK_BYTES: u64 = 16 << 10;
const WINDOW_CHUNKS: u64 = 128;
/// A window's number is its group of files, and below these bits its round in that group.
const ROUND_BITS: u32 = 32;

/// What one lane holds in one epoch.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Share {
    pub lane: u64,
    pub lanes: u64,
    /// Without one, files are read one at a time and in order.
    pub seed: Option<u64>,
}

/// Keeps a group of files open from one window to the next.
#[derive(Default)]
pub(crate) struct Streams {
    /// The window that they have come to.
    next: Option<(Share, u64)>,
    open: Vec<Stream>,
}

struct Stream {
    file: usize,
    path: PathBuf,
    reader: BufReader<Box<dyn Read + Send>>,
    rows_start: u64,
    /// Of the next line.
    offset: u64,
    line: u64,
    /// Which of the lanes that share the file this is, and how many they are.
    turn: u64,
    turns: u64,
}

impl Share {
    /// Of the window of this `number`: its group, how many groups there are, and its round.
    pub fn place(self, number: u64, files: u64) -> (u64, u64, u64) {
        let groups = files.saturating_sub(self.lane).div_ceil(self.lanes * self.group_size());
        (number >> ROUND_BITS, groups.max(1), number & ((1 << ROUND_BITS) - 1))
    }

    fn group_size(self) -> u64 {
        self.seed.map_or(1, |_| (OPEN_FILES / self.lanes).clamp(1, MAX_OPEN_FILES_PER_LANE))
    }

    /// Each file of a group, with the lane's turn in it and the number of turns.
    fn group(self, group: u64, files: u64) -> Vec<(usize, u64, u64)> {
        let shuffled = |place| self.seed.map_or(place, |seed| permute(place, files, seed)) as usize;
        if files < self.lanes {
            let place = self.lane % files;
            let turns = (self.lanes - place).div_ceil(files);
            return Vec::from_iter(
                (group == 0).then(|| (shuffled(place), self.lane / files, turns)),
            );
        }
        let size = self.group_size();
        let places = (group * size..(group + 1) * size).map(|at| at * self.lanes + self.lane);
        places.take_while(|&place| place < files).map(|place| (shuffled(place), 0, 1)).collect()
    }
}

impl Streams {
    /// Fills `window` with the one of this `number`, and gives the next one's. `None` past the last.
    pub fn load(
        &mut self,
        (files, parser): (&Streamed, &Parser),
        share: Share,
        number: u64,
        window: &mut Window,
    ) -> Result<Option<u64>, DataError> {
        let (group, _, round) = share.place(number, files.files.len() as u64);
        // After an error they are opened anew, at the place that is then asked for.
        if self.next.take() != Some((share, number)) || self.open.is_empty() {
            self.open.clear();
            let members = share.group(group, files.files.len() as u64);
            self.open = gather(members.len(), true, |at| {
                let (file, turn, turns) = members[at];
                let (text, rows_start) = parser.open_stream(file, files.text(file)?)?;
                Ok(Stream::new(file, text, rows_start, (turn, turns)))
            })?;
        }
        if self.open.is_empty() {
            return Ok(None);
        }
        window.clear();
        let (chunks, mut has_more) = (WINDOW_CHUNKS / self.open.len() as u64, false);
        for stream in &mut self.open {
            for chunk in round * chunks..(round + 1) * chunks {
                stream.read_chunk(chunk, window)?;
            }
            has_more |= !stream.reader.fill_buf().map_err(DataError::io(&stream.path))?.is_empty();
        }
        let next = if has_more { number + 1 } else { (group + 1) << ROUND_BITS };
        if !has_more {
            self.open.clear();
        }
        self.next = Some((share, next));
        Ok(Some(next))
    }
}

impl Stream {
    fn new(file: usize, text: Text<'static>, rows_start: u64, (turn, turns): (u64, u64)) -> Stream {
        let Text { path, reader, is_parquet } = text;
        let (reader, line) = (BufReader::with_capacity(64 << 10, reader), u64::from(!is_parquet));
        Stream { file, path, reader, rows_start, offset: 0, line, turn, turns }
    }

    /// `chunk` counts this lane's own.
    fn read_chunk(&mut self, chunk: u64, window: &mut Window) -> Result<(), DataError> {
        let start = (chunk * self.turns + self.turn).saturating_mul(CHUNK_BYTES);
        let mut passed = Vec::new();
        while self.offset < start.max(self.rows_start) {
            passed.clear();
            let end = start.max(self.rows_start).min(self.offset + CHUNK_BYTES);
            if self.read_lines(end, &mut passed)? == 0 {
                return Ok(());
            }
        }
        let (file, offset, line) = (self.file, self.offset, self.line);
        window.append_lines(file, offset, line, |text| self.read_lines(start + CHUNK_BYTES, text))
    }

    /// Appends the lines that start before `end`, and gives their length.
    fn read_lines(&mut self, end: u64, text: &mut Vec<u8>) -> Result<usize, DataError> {
        let start = text.len();
        let mut read = |text: &mut Vec<u8>| -> io::Result<usize> {
            self.reader.by_ref().take(end.saturating_sub(self.offset)).read_to_end(text)?;
            match text[start..].last() {
                None | Some(b'\n') => Ok(0),
                _ => self.reader.by_ref().take(MAX_LINE_BYTES as u64).read_until(b'\n', text),
            }
        };
        let overhang = read(text).map_err(DataError::io(&self.path))?;
        self.offset += (text.len() - start) as u64;
        self.line += memchr::memchr2_iter(b'\n', LINE_BREAK, &text[start..]).count() as u64;
        if overhang == MAX_LINE_BYTES && text.last() != Some(&b'\n') {
            return Err(DataError::LongLine { path: self.path.clone(), line: self.line });
        }
        Ok(text.len() - start)
    }
}
