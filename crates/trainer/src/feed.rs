//! A pass over batches that the user's program hands over one by one, to this trainer's own lane.
//!
//! The lane's cursor counts the batches, and holds a hash of them all. So a restarted program that
//! feeds them again has the trained ones passed over, and is told if they are not the same.

use std::collections::VecDeque;
use std::sync::Arc;

use oarlock_data::{Batch, Column, Cursor};
use oarlock_wire::Failure;
use xxhash_rust::xxh3::Xxh3;

use crate::work::Work;

/// The newest batches are kept up to this size, to be trained again if the servers go back.
const MAX_KEPT_BYTES: usize = 256 << 20;
const END: Cursor = Cursor { epoch: 1, window: 0, row: 0 };

pub(crate) struct FedBatch {
    pub work: Arc<Work>,
    pub batch: Batch,
    /// The lane's cursors before and after it.
    from: Cursor,
    pub next: Cursor,
}

/// What became of a batch.
#[derive(Debug, Clone, PartialEq)]
pub enum FedOutcome {
    /// With the values of its work's `fetch`.
    Trained(Vec<Vec<f32>>),
    TrainedBefore,
}

pub(crate) struct Feed {
    /// Its pass's place among the calls.
    pub call: usize,
    /// Where the lane is once all that was fed is trained.
    fed: Cursor,
    /// Where the servers had it when it was last assigned.
    assigned: Option<Cursor>,
    kept: VecDeque<Arc<FedBatch>>,
    kept_bytes: usize,
    max_kept_bytes: usize,
    /// Of the newest batch.
    pub outcome: Option<FedOutcome>,
}

impl Feed {
    pub fn new(call: usize, may_go_back: bool) -> Self {
        Self {
            call,
            fed: Cursor::default(),
            assigned: None,
            kept: VecDeque::new(),
            kept_bytes: 0,
            max_kept_bytes: if may_go_back { MAX_KEPT_BYTES } else { 0 },
            outcome: None,
        }
    }

    /// `None` ends the lane. Gives the batch back if the lane is held, and has yet to train it.
    pub fn add(&mut self, work: Arc<Work>, batch: Option<Batch>) -> Option<Arc<FedBatch>> {
        let from = self.fed;
        self.fed = batch.as_ref().map_or(END, |batch| Cursor {
            epoch: 0,
            window: hash(from.window, batch),
            row: from.row + 1,
        });
        let batch = batch.unwrap_or_else(|| work.empty_batch());
        let added = Arc::new(FedBatch { work, batch, from, next: self.fed });
        self.kept_bytes += added.bytes();
        self.kept.push_back(added.clone());
        while self.kept_bytes > self.max_kept_bytes
            && self.kept.len() > 1
            && let Some(oldest) = self.kept.pop_front()
        {
            self.kept_bytes -= oldest.bytes();
        }
        self.outcome = None;
        let assigned = self.assigned?;
        self.pass_over(assigned);
        self.outcome.is_none().then_some(added)
    }

    /// The batches to train from `cursor` on.
    pub fn assign(&mut self, cursor: Cursor) -> Result<VecDeque<Arc<FedBatch>>, Failure> {
        self.assigned = Some(cursor);
        self.pass_over(cursor);
        if self.kept.front().is_some_and(|oldest| is_past(oldest.from, cursor)) {
            return Err(lost_batches());
        }
        Ok(self.kept.iter().filter(|kept| is_past(kept.next, cursor)).cloned().collect())
    }

    pub fn computed(&mut self, next: Cursor, fetched: Vec<Vec<f32>>) {
        if next == self.fed {
            self.outcome.get_or_insert(FedOutcome::Trained(fetched));
        }
    }

    /// The batches so far, unless the lane has ended.
    pub fn count(&self) -> Option<u64> {
        (self.fed != END).then_some(self.fed.row)
    }

    /// The whole pass is done.
    pub fn finish(&mut self) {
        self.assigned = Some(END);
        self.pass_over(END);
    }

    pub fn forget_lane(&mut self) {
        self.assigned.take_if(|assigned| *assigned != END);
    }

    fn pass_over(&mut self, trained: Cursor) {
        if is_past(self.fed, trained) || self.outcome.is_some() {
            return;
        }
        self.outcome = Some(FedOutcome::TrainedBefore);
        if self.fed.row == 1 {
            tracing::warn!(
                "the job has already trained the first batches that this worker feeds; they are passed over"
            );
        }
        if (self.fed.epoch, self.fed.row) == (trained.epoch, trained.row) && self.fed != trained {
            tracing::warn!(
                "the {} batches passed over are not those that were trained, so examples may be missed or repeated; feed them in a seeded order",
                trained.row
            );
        }
    }
}

impl FedBatch {
    fn bytes(&self) -> usize {
        let columns = self.batch.columns.iter().flat_map(bytes_of);
        size_of::<Self>() + columns.map(|bytes| bytes.len() + size_of::<Column>()).sum::<usize>()
    }
}

/// Ends only this process: its launcher starts it again, and the job goes on.
pub(crate) fn lost_batches() -> Failure {
    Failure::other(
        "the servers went back to a checkpoint from before the fed batches that this worker still holds; start the worker again, and it goes on from there",
    )
}

fn is_past(cursor: Cursor, other: Cursor) -> bool {
    (cursor.epoch, cursor.row) > (other.epoch, other.row)
}

fn hash(earlier: u64, batch: &Batch) -> u64 {
    let mut hasher = Xxh3::with_seed(earlier);
    batch.columns.iter().flat_map(bytes_of).for_each(|bytes| hasher.update(bytes));
    hasher.digest()
}

fn bytes_of(column: &Column) -> [&[u8]; 2] {
    match column {
        Column::Floats(values) => [bytemuck::cast_slice(values), &[]],
        Column::Ids { offsets, keys, .. } => {
            [bytemuck::cast_slice(offsets), bytemuck::cast_slice(keys)]
        }
    }
}
