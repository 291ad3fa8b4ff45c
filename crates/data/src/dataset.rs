//! Files joined with the parser for their rows.

use std::sync::Arc;

use crate::chunks::{Chunks, Span, WINDOW_BYTES};
use crate::parser::{Parser, Purpose, Scratch};
use crate::retrieval::Candidates;
use crate::split::Split;
use crate::window::{Row, Window};
use crate::{DataError, Features, Files, Input, Labels, Part};

/// A sample grows by whole windows until it meets either limit.
const SAMPLE_WINDOWS: u64 = 8;
pub(crate) const SAMPLE_ROWS: usize = 200_000;

/// Data that is ready to be read, shared by all the lanes of a process.
pub struct Dataset {
    pub(crate) files: Files,
    pub(crate) chunks: Chunks,
    pub(crate) parser: Parser,
    /// Which rows of the files belong here, if not all.
    part: Option<(Split, Part)>,
    /// In the training rows of a retrieval.
    pub(crate) candidates: Option<Candidates>,
    inputs: Vec<Input>,
    estimated_rows: u64,
    /// Of streamed files, the part that samples are drawn from.
    sampled: Option<Arc<Dataset>>,
}

impl Dataset {
    /// All the rows of `files`.
    pub fn new(files: Files, features: &Features, labels: Labels) -> Result<Self, DataError> {
        Dataset::open(files, features, Purpose { labels, time: None, ids: &[] }, None)
    }

    /// All the rows, with the text of the columns `ids`, parted by tabs, in [`Batch::ids`](crate::Batch::ids).
    pub fn with_ids(
        files: Files,
        features: &Features,
        labels: Labels,
        ids: &[String],
    ) -> Result<Self, DataError> {
        Dataset::open(files, features, Purpose { labels, time: None, ids }, None)
    }

    /// One side of the split of the files that `features` was fitted on. With no split, all rows.
    pub fn part(files: Files, features: &Features, part: Part) -> Result<Self, DataError> {
        let split = features.saved.split.as_ref();
        let time = split.and_then(Split::time_column);
        let purpose = Purpose { labels: Labels::Required, time, ids: &[] };
        Dataset::open(files, features, purpose, split.map(|split| (split.clone(), part)))
    }

    pub(crate) fn timed(files: Files, features: &Features, time: &str) -> Result<Self, DataError> {
        let purpose = Purpose { labels: Labels::Required, time: Some(time), ids: &[] };
        Dataset::open(files, features, purpose, None)
    }

    fn open(
        mut files: Files,
        features: &Features,
        purpose: Purpose,
        part: Option<(Split, Part)>,
    ) -> Result<Self, DataError> {
        let open_sample = || Dataset::open(files.sampled(), features, purpose, part.clone());
        let sampled = files.is_streamed().then(open_sample).transpose()?.map(Arc::new);
        let parser = Parser::new(features, &mut files, purpose)?;
        let (chunks, inputs) = (Chunks::new(&files), features.inputs());
        let (candidates, estimated_rows) = (None, 0);
        let dataset =
            Dataset { files, chunks, parser, part, candidates, inputs, estimated_rows, sampled };
        Ok(Dataset { estimated_rows: dataset.estimate_rows()?, ..dataset })
    }

    /// Has its batches hold all that training needs.
    pub fn for_training(self, features: &Features) -> Self {
        let task = features.task().retrieval();
        Dataset { candidates: task.and_then(|task| Candidates::new(task, &self.inputs)), ..self }
    }

    /// For tests, which must show that the cutting changes no row. Neither number may be 0.
    pub fn with_chunk_size(self, chunk_bytes: u64, chunks_per_window: u64) -> Self {
        Dataset { chunks: Chunks::sized(&self.files, chunk_bytes, chunks_per_window), ..self }
    }

    pub fn files(&self) -> &Files {
        &self.files
    }

    pub fn is_streamed(&self) -> bool {
        self.files.is_streamed()
    }

    pub fn inputs(&self) -> &[Input] {
        &self.inputs
    }

    /// A hash of each file's size and of its two ends, in order, and of the choice of rows. Paths
    /// and times play no part.
    pub fn fingerprint(&self) -> u64 {
        let files = self.files.fingerprint();
        self.part.as_ref().map_or(files, |(split, part)| split.fingerprint(files, *part))
    }

    /// Exact for files that fit one window (4 MiB), and scaled up from a sample otherwise.
    pub fn estimated_rows(&self) -> u64 {
        self.estimated_rows
    }

    /// One that is quick to read anywhere: this, or else the beginnings of its files.
    pub(crate) fn sampled(self: &Arc<Self>) -> Arc<Dataset> {
        self.sampled.as_ref().unwrap_or(self).clone()
    }

    /// Fills `window` with those rows in `spans` that belong to this data set. Those of tables
    /// can be parsed after [`encode`](Self::encode).
    pub(crate) fn load(&self, window: &mut Window, spans: &[Span]) -> Result<(), DataError> {
        window.load(&self.files, spans, self.parser.of_tables().map(|parser| parser as _))?;
        self.keep_own_rows(window)
    }

    pub(crate) fn encode(&self, window: &mut Window) -> Result<(), DataError> {
        self.parser.of_tables().map_or(Ok(()), |parser| window.encode(parser))
    }

    /// Like [`load`](Self::load), with each row as text.
    fn load_text(&self, window: &mut Window, spans: &[Span]) -> Result<(), DataError> {
        window.load(&self.files, spans, None)?;
        self.keep_own_rows(window)
    }

    pub(crate) fn keep_own_rows(&self, window: &mut Window) -> Result<(), DataError> {
        if self.parser.of_tables().is_some() {
            window.check_encoding(&self.files)?;
        }
        self.parser.drop_non_rows(window);
        if let Some((split, part)) = &self.part {
            let mut scratch = Scratch::default();
            window.retain(|row| {
                let group = |scratch: &mut _| self.parser.group(row, scratch);
                let time = |scratch: &mut _| self.parser.time(row, scratch).ok();
                split.part_of(row, &mut scratch, group, time) == *part
            });
        }
        Ok(())
    }

    /// Shows `visit` a bounded sample from across the rows. It says whether it could use each.
    pub(crate) fn sample(
        &self,
        seed: u64,
        mut visit: impl FnMut(Row) -> bool,
    ) -> Result<(), DataError> {
        let (mut window, mut used) = (Window::default(), 0);
        for spans in self.chunks.sample(seed, SAMPLE_WINDOWS) {
            self.load_text(&mut window, &spans)?;
            used += (0..window.len()).filter(|&index| visit(window.row(index))).count();
            if used >= SAMPLE_ROWS {
                break;
            }
        }
        Ok(())
    }

    fn estimate_rows(&self) -> Result<u64, DataError> {
        if let Some(sampled) = &self.sampled {
            return Ok(self.files.scaled(sampled.estimated_rows));
        }
        if let Some(rows) = self.files.stated_rows()
            && self.files.total_bytes() > WINDOW_BYTES
        {
            let share = |share: f64| Ok((rows as f64 * share) as u64);
            match self.part {
                None => return Ok(rows),
                Some((Split::Chance { fraction, .. }, Part::Validation)) => return share(fraction),
                Some((Split::Chance { fraction, .. }, Part::Training)) => {
                    return share(1.0 - fraction);
                }
                Some((Split::Time { .. }, _)) => {}
            }
        }
        // The rows of a span of time lie together, so one window is too few places to count them.
        let windows = if matches!(self.part, Some((Split::Time { .. }, _))) { 4 } else { 1 };
        let (mut window, mut rows, mut bytes) = (Window::default(), 0, 0);
        for spans in self.chunks.sample(0, windows) {
            self.load(&mut window, &spans)?;
            // Damage to a file that is only for testing would otherwise show after the training.
            self.encode(&mut window)?;
            rows += window.len() as u128;
            bytes += spans.iter().map(|span| span.bytes.end - span.bytes.start).sum::<u64>();
        }
        Ok((rows * u128::from(self.files.total_bytes()) / u128::from(bytes.max(1))) as u64)
    }
}
