//! One lane's stream of batches.

use std::sync::Arc;

use crate::parser::Scratch;
use crate::random::derive_seed;
use crate::window::Window;
use crate::{Batch, DataError, Dataset};

/// Reads one lane, epoch after epoch, holding one window of text at a time.
pub struct LaneReader {
    dataset: Arc<Dataset>,
    plan: LanePlan,
    cursor: Cursor,
    window: Window,
    /// Whether `window` is the one that `cursor` points into.
    loaded: bool,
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
        let (window, scratch) = Default::default();
        LaneReader { dataset, plan, cursor, window, loaded: false, scratch }
    }

    /// Refills `batch`, reusing its buffers.
    ///
    /// Every batch is full except the lane's last of an epoch. The call after that gives no rows
    /// (its `skipped` still counts) and moves the cursor to the start of the next epoch.
    pub fn read(&mut self, batch: &mut Batch) -> Result<(), DataError> {
        self.plan.check()?;
        batch.reset(self.dataset.inputs());
        while batch.rows < self.plan.batch_size {
            if !self.loaded && !self.load_window()? {
                if batch.rows == 0 {
                    let epoch = self.cursor.epoch.saturating_add(1);
                    self.cursor = Cursor { epoch, window: 0, row: 0 };
                }
                break;
            }
            if self.cursor.row < self.window.len() as u64 {
                self.read_row(batch)?;
            } else {
                self.cursor = Cursor { window: self.cursor.window + 1, row: 0, ..self.cursor };
                self.loaded = false;
            }
        }
        Ok(())
    }

    /// A reader made from this cursor continues with exactly the same batches.
    pub fn cursor(&self) -> Cursor {
        self.cursor
    }

    /// False when the lane has no more windows in this epoch.
    fn load_window(&mut self) -> Result<bool, DataError> {
        let LanePlan { lane, lanes, seed, shuffle, .. } = self.plan;
        let epoch_seed = shuffle.then(|| derive_seed(seed, self.cursor.epoch.into()));
        let hand = self.dataset.chunks.deal(lane, lanes, epoch_seed);
        let Some(spans) = hand.window(self.cursor.window) else { return Ok(false) };
        self.dataset.load(&mut self.window, &spans)?;
        if let Some(seed) = epoch_seed {
            self.window.shuffle(derive_seed(derive_seed(seed, lane.into()), self.cursor.window));
        }
        self.loaded = true;
        Ok(true)
    }

    fn read_row(&mut self, batch: &mut Batch) -> Result<(), DataError> {
        self.window.prefetch(self.cursor.row as usize + 2);
        let row = self.window.row(self.cursor.row as usize);
        match self.dataset.parser.parse(row, &mut self.scratch, batch) {
            Ok(()) => batch.rows += 1,
            Err(problem) => {
                batch.discard_partial_row(self.dataset.inputs());
                // Finding the line number costs a read, so a batch pays for one at most.
                if batch.bad_row.is_none() {
                    let source = &self.dataset.files.sources[row.file];
                    let line = source.line_number(row.offset)?;
                    let error = DataError::BadRow { path: source.path.clone(), line, problem };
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
