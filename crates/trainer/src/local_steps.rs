//! The batches that a geo trainer computes between two trades.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use oarlock_table::ShardMap;
use oarlock_wire::proto::{DenseSum, Outcome, Push, Span};

use crate::communicator::LocalCopy;
use crate::work::{Exchange, Work};

/// Bytes of predictions that a trade carries, which are only for the progress display.
const SCORE_BYTES: usize = 128 << 10;

pub(crate) struct LocalSteps {
    pub copy: Arc<LocalCopy>,
    k_steps: u64,
    /// Whether the rates rise with the number of trainers.
    scales_rates: bool,
    /// This trainer's part of the job's lanes.
    share: f32,
    /// The lanes whose next batches may join. None may, once the trade is due.
    running: BTreeSet<u32>,
    /// Batches begun, of those the ones with rows, and the ones computed.
    begun: u64,
    begun_with_rows: u64,
    computed: u64,
    /// Each lane's run of batches.
    spans: BTreeMap<u32, Span>,
    outcome: Outcome,
    score_room: usize,
    /// The number of the push that has been sent, and the groups that have yet to apply it.
    trading: Option<(u64, BTreeSet<usize>)>,
}

impl LocalSteps {
    /// `None` unless the work is geo. `most_steps` is `Assign::k_steps`.
    pub fn for_work(work: &Work, shards: &ShardMap, most_steps: Option<u32>) -> Option<Self> {
        let Exchange::Deltas { k_steps, rules, .. } = &work.exchange else { return None };
        Some(Self {
            copy: Arc::new(LocalCopy::new(work, rules, shards.groups())),
            k_steps: most_steps.unwrap_or(u32::MAX).min(*k_steps).into(),
            scales_rates: most_steps.is_some(),
            share: 1.0,
            running: BTreeSet::new(),
            begun: 0,
            begun_with_rows: 0,
            computed: 0,
            spans: BTreeMap::new(),
            outcome: Outcome::default(),
            score_room: SCORE_BYTES,
            trading: None,
        })
    }

    /// Until a batch has begun, the copy lacks the dense weights that the last trade led to.
    pub fn is_fresh(&self) -> bool {
        self.begun == 0
    }

    /// Only while it is fresh.
    pub fn open(&mut self, lanes: BTreeSet<u32>, share: f32) {
        (self.running, self.share) = (lanes, share);
    }

    /// Takes the schedules' factors. A mean of n trainers' steps has the noise of one that is the
    /// root of n times as short, so the rates may be that much higher.
    pub fn set_rate_factors(&self, factors: [f32; 2]) {
        let scale = if self.scales_rates && self.share > 0.0 { self.share.sqrt() } else { 1.0 };
        *self.copy.rate_factors.lock() = factors.map(|factor| factor / scale);
    }

    /// Makes the trade due.
    pub fn close(&mut self) {
        self.running.clear();
    }

    pub fn admits(&self, lane: u32) -> bool {
        self.running.contains(&lane)
    }

    /// Call once the batch's keys are in the copy. A lane waits at the end of its epoch.
    pub fn begin_batch(&mut self, lane: u32, has_rows: bool) {
        (self.begun, self.begun_with_rows) =
            (self.begun + 1, self.begun_with_rows + u64::from(has_rows));
        if !has_rows {
            self.running.remove(&lane);
        }
        if self.begun_with_rows >= self.k_steps || self.copy.is_full() {
            self.close();
        }
    }

    pub fn add(&mut self, mut span: Span) {
        self.computed += 1;
        self.outcome.add(span.outcome.take().unwrap_or_default(), &mut self.score_room);
        let run = self.spans.entry(span.lane).or_insert(Span { examples: 0, ..span.clone() });
        (run.end, run.examples) = (span.end, run.examples + span.examples);
    }

    /// What to push to each group, once no batch may join and every one that did is computed.
    pub fn trade(&mut self, work: &Work, shards: &ShardMap, number: u64) -> Option<Vec<Push>> {
        if self.spans.is_empty() || !self.running.is_empty() || self.computed < self.begun {
            return None;
        }
        self.trading = Some((number, (0..shards.groups()).collect()));
        let (outcome, spans) = (std::mem::take(&mut self.outcome), std::mem::take(&mut self.spans));
        let push = Push {
            number,
            spans: spans.into_values().collect(),
            dense: Vec::new(),
            steps: outcome.batches,
        };
        let mut pushes = vec![push; shards.groups()];
        if outcome.examples > 0 {
            for (push, (tables, values)) in
                pushes.iter_mut().zip(self.copy.trade(work, shards, self.share))
            {
                push.spans[0].tables = tables;
                push.dense.push(DenseSum { values, ..DenseSum::default() });
            }
        }
        (pushes[0].spans[0].outcome, self.score_room) = (Some(outcome), SCORE_BYTES);
        Some(pushes)
    }

    /// Gives whether it is fresh again.
    pub fn on_applied(&mut self, group: usize, push: u64) -> bool {
        let Some((_, awaited)) = self.trading.as_mut().filter(|(sent, _)| push == *sent) else {
            return false;
        };
        awaited.remove(&group);
        if awaited.is_empty() {
            (self.trading, self.begun, self.begun_with_rows, self.computed) = (None, 0, 0, 0);
        }
        self.trading.is_none()
    }
}
