//! One lane's stream of batches.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::parser::Scratch;
use crate::random::derive_seed;
use crate::streams::{Share, Streams};
use crate::window::{Row, Window};
use crate::{Batch, DataError, Dataset};

/// Reads one lane, epoch after epoch, holding one window of text at a time.
pub struct LaneReader {
    dataset: Arc<Dataset>,
    plan: LanePlan,
    cursor: Cursor,
    window: Window,
    /// The number of the window after it, if `window` is the one that `cursor` points into.
    next_window: Option<u64>,
    /// The lock only lets a reader be shared.
    streams: Mutex<Streams>,
    scratch: Scratch,
}

#[derive(Clone, Copy, Debug)]
pub struct LanePlan {
    pub lane: u32,
    pub lanes: u32,
    pub batch_size: usize,
    pub seed: u64,
    /// Without it, a single lane reads the files in order.
    pub shuffle: bool,
    pub skip_bad_rows: bool,
}

/// A place in a lane. `row` counts the window's rows already used, bad ones included.
#[derive(Clone, Copy, Default, Debug, PartialEq)]
pub struct Cursor {
    pub epoch: u32,
    pub window: u64,
    pub row: u64,
}

impl LaneReader {
    /// Reads nothing until the first batch is asked for.
    pub fn new(dataset: Arc<Dataset>, plan: LanePlan, cursor: Cursor) -> LaneReader {
        let (window, streams, scratch) = Default::default();
        LaneReader { dataset, plan, cursor, window, next_window: None, streams, scratch }
    }

    /// Refills `batch`, reusing its buffers.
    ///
    /// Every batch is full except the lane's last of an epoch. The call after that gives no rows
    /// (its `skipped` still counts) and moves the cursor to the start of the next epoch.
    pub fn read(&mut self, batch: &mut Batch) -> Result<(), DataError> {
        self.plan.check()?;
        batch.reset(self.dataset.inputs());
        while batch.rows < self.plan.batch_size {
            if self.next_window.is_none() {
                let next = self.load_window()?;
                self.dataset.encode(&mut self.window)?;
                self.next_window = next;
            }
            let Some(next_window) = self.next_window else {
                if batch.rows == 0 {
                    let epoch = self.cursor.epoch.saturating_add(1);
                    self.cursor = Cursor { epoch, window: 0, row: 0 };
                }
                break;
            };
            if self.cursor.row < self.window.len() as u64 {
                self.read_rows(batch)?;
            } else {
                self.cursor = Cursor { window: next_window, row: 0, ..self.cursor };
                self.next_window = None;
            }
        }
        if let Some(candidates) = &self.dataset.candidates {
            let Cursor { epoch, window, row } = self.cursor;
            let place = [self.plan.lane.into(), epoch.into(), window, row];
            candidates.add(batch, place.into_iter().fold(self.plan.seed, derive_seed));
        }
        Ok(())
    }

    /// Shows `visit` every row, in order.
    pub(crate) fn scan(
        dataset: &Arc<Dataset>,
        mut visit: impl FnMut(Row),
    ) -> Result<(), DataError> {
        let (shuffle, skip_bad_rows) = (false, false);
        let plan = LanePlan { lane: 0, lanes: 1, batch_size: 1, seed: 0, shuffle, skip_bad_rows };
        let mut reader = LaneReader::new(dataset.clone(), plan, Cursor::default());
        while let Some(next) = reader.load_window()? {
            dataset.files.spool.lock().check_interruption()?;
            (0..reader.window.len()).for_each(|row| visit(reader.window.row(row)));
            reader.cursor.window = next;
        }
        Ok(())
    }

    /// The share of the lane's epoch that lies before its cursor, after a batch that had rows. For
    /// streamed files it is an estimate. It depends on nothing but the cursor.
    pub fn progress(&self) -> f64 {
        let (LanePlan { lane, lanes, shuffle, .. }, dataset) = (self.plan, &*self.dataset);
        if self.next_window.is_none() {
            return 1.0;
        }
        let Cursor { window, row, .. } = self.cursor;
        let (rows, seed) = (self.window.len().max(1) as f64, shuffle.then_some(0));
        let Some(streamed) = &dataset.files.streamed else {
            let windows = dataset.chunks.deal(lane, lanes, seed).windows();
            return (window as f64 + row as f64 / rows) / windows.max(1) as f64;
        };
        let share = Share { lane: lane.into(), lanes: lanes.into(), seed };
        let (group, groups, round) = share.place(window, streamed.files.len() as u64);
        let in_group = dataset.estimated_rows().max(1) as f64 / f64::from(lanes) / groups as f64;
        (group as f64 + ((round as f64 * rows + row as f64) / in_group).min(1.0)) / groups as f64
    }

    /// A reader made from this cursor continues with exactly the same batches.
    pub fn cursor(&self) -> Cursor {
        self.cursor
    }

    /// Gives the number of the window that follows. `None` when the lane has no more in this epoch.
    fn load_window(&mut self) -> Result<Option<u64>, DataError> {
        let (LanePlan { lane, lanes, seed, shuffle, .. }, dataset) = (self.plan, &*self.dataset);
        let epoch_seed = shuffle.then(|| derive_seed(seed, self.cursor.epoch.into()));
        let (number, window) = (self.cursor.window, &mut self.window);
        let next = match &dataset.files.streamed {
            Some(files) => {
                let share = Share { lane: lane.into(), lanes: lanes.into(), seed: epoch_seed };
                let next =
                    self.streams.get_mut().load((files, &dataset.parser), share, number, window)?;
                next.map(|next| dataset.keep_own_rows(window).map(|()| next))
            }
            None => (dataset.chunks.deal(lane, lanes, epoch_seed).window(number))
                .map(|spans| dataset.load(window, &spans).map(|()| number + 1)),
        };
        if let (Some(seed), Some(Ok(_))) = (epoch_seed, &next) {
            window.shuffle(derive_seed(derive_seed(seed, lane.into()), number));
        }
        next.transpose()
    }

    fn read_rows(&mut self, batch: &mut Batch) -> Result<(), DataError> {
        let first = self.cursor.row as usize;
        let end = self.window.len().min(first + (self.plan.batch_size - batch.rows));
        match self.dataset.parser.gather(&self.window, first..end, batch) {
            0 => return self.read_row(batch),
            rows => (batch.rows, self.cursor.row) = (batch.rows + rows, (first + rows) as u64),
        }
        Ok(())
    }

    fn read_row(&mut self, batch: &mut Batch) -> Result<(), DataError> {
        self.window.prefetch(self.cursor.row as usize + 3);
        let row = self.window.row(self.cursor.row as usize);
        match self.dataset.parser.parse(row, &mut self.scratch, batch) {
            Ok(()) => batch.rows += 1,
            Err(problem) => {
                batch.discard_partial_row(self.dataset.inputs());
                // Finding the line number costs a read, so a batch pays for one at most.
                if batch.bad_row.is_none() {
                    let files = &self.dataset.files;
                    let line = self.window.line_number(files, self.cursor.row as usize)?;
                    let path = files.path(row.file).into();
                    let error = DataError::BadRow { path, line, problem };
                    if !self.plan.skip_bad_rows {
                        return Err(error);
                    }
                    batch.bad_row = Some(error.to_string());
                }
                batch.skipped += 1;
            }
        }
        self.cursor.row += 1;
        Ok(())
    }
}

impl LanePlan {
    fn check(&self) -> Result<(), DataError> {
        if self.lane < self.lanes && self.batch_size > 0 {
            return Ok(());
        }
        Err(DataError::Plan { lane: self.lane, lanes: self.lanes, batch_size: self.batch_size })
    }
}
