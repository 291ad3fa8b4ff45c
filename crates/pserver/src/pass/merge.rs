//! Outside sync, pushes are summed in the order in which they arrive, until they make an update.

use std::collections::VecDeque;
use std::time::Duration;

use oarlock_table::Workers;
use oarlock_wire::{PeerId, sum_subtrees};

use super::lane::Lane;
use super::push::{Push, Span, Update};
use crate::sums::{Floats, TableSum};

/// Servers get pushes in different orders, so each may wait for a lane that another holds up. A
/// lane that can go no further therefore waits only until no push has come for this long.
const PATIENCE: Duration = Duration::from_millis(100);

pub(super) struct Merge {
    /// Pushes wait here only while the server is paused, or catching up.
    queue: VecDeque<Push>,
    update: Update,
    /// The batches with rows in `update`, and how many make it whole. With 0, any push does.
    batches: u64,
    pub batches_per_update: u64,
    /// For each lane, the batches that are applied or in `update`.
    taken: Vec<u64>,
    /// How many of a lane's batches may be unapplied, and whether any lane has that many.
    depth: u64,
    has_blocked_lane: bool,
    taken_at: Duration,
}

impl Merge {
    pub fn new(lanes: &[Lane], depth: u32) -> Self {
        Self {
            queue: VecDeque::new(),
            update: Update::default(),
            batches: 0,
            batches_per_update: 0,
            taken: lanes.iter().map(|lane| lane.applied.batches).collect(),
            depth: depth.into(),
            has_blocked_lane: false,
            taken_at: Duration::ZERO,
        }
    }

    pub fn add(&mut self, push: Push) {
        self.queue.push_back(push);
    }

    /// Sums waiting pushes until the update is whole. With `limits`, takes no lane further.
    pub fn sum(
        &mut self,
        lanes: &[Lane],
        limits: Option<&[u64]>,
        sums: &mut [TableSum],
        workers: &Workers,
        now: Duration,
    ) {
        while !self.is_whole() {
            let is_within = |run: &[Span], limits: &[u64]| {
                run[0].first == self.taken[run[0].lane]
                    && run.iter().all(|span| span.end.batches <= limits[span.lane])
            };
            let is_next = |push: &Push| {
                limits.is_none_or(|limits| {
                    push.spans.chunk_by(|a, b| a.lane == b.lane).all(|run| is_within(run, limits))
                })
            };
            let Some(push) =
                self.queue.iter().position(is_next).and_then(|at| self.queue.remove(at))
            else {
                return;
            };
            for mut span in push.spans {
                sums.iter_mut().zip(span.tables.drain(..)).for_each(|(sum, rows)| sum.add(rows));
                self.taken[span.lane] = span.end.batches;
                self.has_blocked_lane |=
                    span.end.batches - lanes[span.lane].applied.batches >= self.depth;
                self.batches += u64::from(span.examples > 0);
                self.update.spans.push(span);
            }
            let add = |one: Floats, other| one.add(other, workers);
            let dense = [self.update.dense.take(), sum_subtrees(push.dense, &add)];
            self.update.dense = dense.into_iter().flatten().reduce(add);
            self.update.steps = self.update.steps.saturating_add(push.steps);
            self.update.pushes.push((push.from, push.number));
            self.taken_at = now;
        }
    }

    /// The update, if it is whole, if the `open` lanes can add no more to it, or `at_once`.
    pub fn take(&mut self, open: usize, at_once: bool, now: Duration) -> Option<Update> {
        let is_stuck = self.update.spans.len() as u64 >= open as u64 * self.depth
            || (self.has_blocked_lane && now - self.taken_at >= PATIENCE);
        if self.update.spans.is_empty() || !(self.is_whole() || is_stuck || at_once) {
            return None;
        }
        (self.batches, self.has_blocked_lane) = (0, false);
        Some(std::mem::take(&mut self.update))
    }

    pub fn forget_senders(&mut self) {
        self.queue.iter_mut().for_each(|push| push.from = PeerId::OWN);
        self.update.pushes.clear();
    }

    pub fn bytes(&self) -> usize {
        self.queue.iter().map(Push::bytes).map(|(rows, dense)| rows + dense).sum()
    }

    fn is_whole(&self) -> bool {
        !self.update.spans.is_empty() && self.batches >= self.batches_per_update
    }
}
