//! Cuts files into byte ranges and deals them to lanes, by arithmetic alone.
//!
//! Saved cursors point into the order defined here, so the constants and rules are frozen.

use std::ops::Range;

use crate::Files;
use crate::random::{derive_seed, permute};

/// Enough chunks that lanes get even shares of a small file and windows mix a sorted one.
const TARGET_CHUNKS: u64 = 2048;
const MIN_CHUNK_BYTES: u64 = 16;
/// Large enough to read efficiently, and small enough that a window draws on 64 places.
const MAX_CHUNK_BYTES: u64 = 64 << 10;
pub(crate) const WINDOW_BYTES: u64 = 4 << 20;

/// To reach a row of a table costs a page and a dictionary of each column, so its chunks are long.
const TARGET_TABLE_CHUNKS: u64 = 512;
const MAX_TABLE_CHUNK_BYTES: u64 = 2 << 20;
const TABLE_WINDOW_BYTES: u64 = 32 << 20;
/// A sample of tables is one window, from at least this many places.
const TABLE_SAMPLE_CHUNKS: u64 = 64;

/// The chunks of all the files, numbered in file order. A row belongs to the chunk it starts in.
#[derive(Clone)]
pub(crate) struct Chunks {
    files: Vec<FileChunks>,
    count: u64,
    chunk_bytes: u64,
    chunks_per_window: u64,
    has_tables: bool,
}

#[derive(Clone)]
struct FileChunks {
    first_chunk: u64,
    bytes: u64,
}

/// The chunks that one lane holds in one epoch.
pub(crate) struct Hand<'a> {
    chunks: &'a Chunks,
    lane: u64,
    lanes: u64,
    seed: Option<u64>,
}

/// A run of adjacent chunks.
pub(crate) struct Span {
    pub file: usize,
    pub bytes: Range<u64>,
}

impl Chunks {
    pub fn new(files: &Files) -> Chunks {
        let (target, most, window) = match files.has_tables() {
            true => (TARGET_TABLE_CHUNKS, MAX_TABLE_CHUNK_BYTES, TABLE_WINDOW_BYTES),
            false => (TARGET_CHUNKS, MAX_CHUNK_BYTES, WINDOW_BYTES),
        };
        let bytes = (files.total_bytes() / target).clamp(MIN_CHUNK_BYTES, most);
        Chunks::sized(files, bytes, window / bytes)
    }

    pub fn sized(files: &Files, chunk_bytes: u64, chunks_per_window: u64) -> Chunks {
        let has_tables = files.has_tables();
        let files = files.sources.iter().map(|file| FileChunks { first_chunk: 0, bytes: file.len });
        let files = files.collect();
        Chunks { files, count: 0, chunk_bytes, chunks_per_window, has_tables }.numbered()
    }

    fn numbered(mut self) -> Chunks {
        self.count = 0;
        for file in &mut self.files {
            file.first_chunk = self.count;
            self.count += file.bytes.div_ceil(self.chunk_bytes);
        }
        self
    }

    /// Permutes the chunks if there is a seed, and gives `lane` every `lanes`-th of them.
    pub fn deal(&self, lane: u32, lanes: u32, seed: Option<u64>) -> Hand<'_> {
        Hand { chunks: self, lane: lane.into(), lanes: lanes.into(), seed }
    }

    /// Up to `most` windows, drawn in an order that is no epoch's.
    pub fn sample(&self, seed: u64, most: u64) -> Vec<Vec<Span>> {
        let draw = |chunks: &Chunks, most| {
            let hand = chunks.deal(0, 1, Some(derive_seed(seed, u64::MAX)));
            (0..most).map_while(|index| hand.window(index)).collect()
        };
        if !self.has_tables {
            return draw(self, most);
        }
        let chunk_bytes = self.chunk_bytes.min(TABLE_WINDOW_BYTES / TABLE_SAMPLE_CHUNKS);
        let chunks_per_window = TABLE_WINDOW_BYTES / chunk_bytes;
        draw(&Chunks { chunk_bytes, chunks_per_window, ..self.clone() }.numbered(), 1)
    }

    fn span(&self, chunk: u64) -> Span {
        let file = self.files.partition_point(|file| file.first_chunk <= chunk) - 1;
        let start = (chunk - self.files[file].first_chunk) * self.chunk_bytes;
        Span { file, bytes: start..self.files[file].bytes.min(start + self.chunk_bytes) }
    }
}

impl Hand<'_> {
    /// What to read for a window, in file order; `None` past the last window.
    pub fn window(&self, window: u64) -> Option<Vec<Span>> {
        let mut chunks = match self.seed {
            Some(seed) if self.chunks.has_tables => self.one_of_each_stretch(window, seed),
            _ => self.in_turn(window),
        }?;
        chunks.sort_unstable();

        let mut spans: Vec<Span> = Vec::new();
        for span in chunks.into_iter().map(|chunk| self.chunks.span(chunk)) {
            match spans.last_mut() {
                Some(last) if last.file == span.file && last.bytes.end == span.bytes.start => {
                    last.bytes.end = span.bytes.end;
                }
                _ => spans.push(span),
            }
        }
        Some(spans)
    }

    pub fn windows(&self) -> u64 {
        let is_by_stretch = self.seed.is_some() && self.chunks.has_tables;
        let held = if is_by_stretch { self.chunks.count.div_ceil(self.lanes) } else { self.held() };
        held.div_ceil(self.chunks.chunks_per_window)
    }

    fn held(&self) -> u64 {
        self.chunks.count.saturating_sub(self.lane).div_ceil(self.lanes)
    }

    fn in_turn(&self, window: u64) -> Option<Vec<u64>> {
        let (held, windows) = (self.held(), self.windows());
        if window >= windows {
            return None;
        }
        // Windows are equal in size, because a short last one would be poorly mixed.
        let first = |window| (u128::from(window) * u128::from(held) / u128::from(windows)) as u64;
        let chunks = (first(window)..first(window + 1))
            .map(|turn| turn * self.lanes + self.lane)
            .map(|place| self.seed.map_or(place, |seed| permute(place, self.chunks.count, seed)));
        Some(chunks.collect())
    }

    /// A window of a few long chunks, drawn at random, could miss a whole part of sorted data. So
    /// the data is divided into stretches that each have a chunk for every window, and the lanes
    /// share out neighbouring stretches.
    fn one_of_each_stretch(&self, window: u64, seed: u64) -> Option<Vec<u64>> {
        let (count, lanes, windows) = (self.chunks.count, self.lanes, self.windows());
        if window >= windows {
            return None;
        }
        let chunks = (0..count.div_ceil(windows).div_ceil(lanes)).map(|part| {
            let seed = derive_seed(seed, part);
            // By rotation, so that the lanes take turns at the last part, which may be short.
            let stretch = part * lanes + permute((self.lane + window) % lanes, lanes, seed);
            stretch * windows + permute(window, windows, derive_seed(seed, stretch))
        });
        Some(chunks.filter(|&chunk| chunk < count).collect())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::window::Window;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn any_chunking_yields_each_line_once(
            texts in prop::collection::vec("[a-e\n]{0,200}", 1..4),
            chunk_bytes in 1..50u64, per_window in 1..9u64, lanes in 1..9u32, seed: Option<u64>,
        ) {
            let folder = tempfile::tempdir().unwrap();
            for (index, text) in texts.iter().enumerate() {
                std::fs::write(folder.path().join(index.to_string()), text).unwrap();
            }
            let files = Files::open(&[folder.path().to_owned()], 0).unwrap();
            let chunks = Chunks::sized(&files, chunk_bytes, per_window);
            let (mut window, mut seen) = (Window::default(), Vec::new());
            for hand in (0..lanes).map(|lane| chunks.deal(lane, lanes, seed)) {
                for spans in (0..).map_while(|index| hand.window(index)) {
                    window.load(&files, &spans, None).unwrap();
                    let rows = (0..window.len()).map(|index| window.row(index));
                    seen.extend(rows.map(|row| (row.file, row.offset, row.text.to_vec())));
                }
            }
            seen.sort();
            let lines = texts.iter().flat_map(|text| text.split_whitespace()).map(str::as_bytes);
            prop_assert!(seen.iter().map(|(.., text)| text).eq(lines));
        }
    }
}
