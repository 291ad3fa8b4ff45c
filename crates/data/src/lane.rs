//! One lane's stream of batches.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::parser::Scratch;
use crate::random::derive_seed;
use crate::streams::{Share, Streams};
use crate::window::Window;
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
                self.next_window = self.load_window()?;
            }
            let Some(next_window) = self.next_window else {
                if batch.rows == 0 {
                    let epoch = self.cursor.epoch.saturating_add(1);
                    self.cursor = Cursor { epoch, window: 0, row: 0 };
                }
                break;
            };
            if self.cursor.row < self.window.len() as u64 {
                self.read_row(batch)?;
            } else {
                self.cursor = Cursor { window: next_window, row: 0, ..self.cursor };
                self.next_window = None;
            }
        }
        Ok(())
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
