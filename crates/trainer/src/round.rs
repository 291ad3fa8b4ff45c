//! The batches that a geo trainer computes between two trades.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use oarlock_wire::proto::{Cursor, Outcome, PushId, Span, Update};
use oarlock_wire::tensor::to_bytes;

use crate::communicator::LocalCopy;
use crate::effort::add_gpu_use;
use crate::prepared::Prepared;
use crate::work::{Exchange, Work};

/// Bytes of predictions that a trade carries, which are only for the progress display.
const SCORE_BYTES: usize = 64 * 1024;

pub(crate) struct Round {
    pub copy: Arc<LocalCopy>,
    k_steps: u64,
    /// This trainer's part of the job's lanes.
    share: f32,
    /// The lanes that have epochs left, and those of them that are not waiting at an epoch's end.
    unfinished: BTreeSet<u32>,
    running: BTreeSet<u32>,
    /// Batches begun, of those the ones with rows, and the ones computed.
    begun: u64,
    begun_with_rows: u64,
    computed: u64,
    /// Each lane's run of batches, and where it goes on.
    spans: BTreeMap<u32, (Span, Cursor)>,
    examples: u64,
    outcome: Outcome,
    /// The delta that has been sent, and the servers that have yet to apply it.
    trading: Option<(PushId, Vec<usize>)>,
}

impl Round {
    /// `None` unless the work is geo.
    pub fn for_work(work: &Work, lanes: BTreeSet<u32>, all_lanes: u32) -> Option<Self> {
        let Exchange::Deltas { k_steps, rules, .. } = &work.exchange else { return None };
        Some(Self {
            copy: Arc::new(LocalCopy::new(work, rules)),
            k_steps: (*k_steps).into(),
            share: lanes.len() as f32 / all_lanes.max(1) as f32,
            unfinished: lanes.clone(),
            running: lanes,
            begun: 0,
            begun_with_rows: 0,
            computed: 0,
            spans: BTreeMap::new(),
            examples: 0,
            outcome: Outcome::default(),
            trading: None,
        })
    }

    /// Whether this lane's next batch may join the round.
    pub fn admits(&self, lane: u32) -> bool {
        self.running.contains(&lane)
    }

    /// Call once the batch's keys are in the copy.
    pub fn begin_batch(&mut self, lane: u32, prepared: &Prepared, epochs: u32) {
        self.begun += 1;
        if prepared.batch.rows == 0 {
            self.running.remove(&lane);
        } else {
            self.begun_with_rows += 1;
        }
        if prepared.next.epoch >= epochs {
            self.unfinished.remove(&lane);
        }
        if self.begun_with_rows >= self.k_steps || self.copy.is_full() {
            self.running.clear();
        }
    }

    /// Until a batch has begun, the copy lacks the dense weights that the last trade led to.
    pub fn is_fresh(&self) -> bool {
        self.begun == 0
    }

    pub fn add(&mut self, span: Span, examples: u64, outcome: Outcome) {
        let cursor = outcome.cursors.first().copied().unwrap_or_default();
        let (run, next) = self.spans.entry(span.lane).or_insert((span, cursor));
        (run.end, *next) = (span.end, cursor);
        self.computed += 1;
        self.examples += examples;
        self.outcome.batches += outcome.batches;
        self.outcome.loss_sum += outcome.loss_sum;
        self.outcome.reading_seconds += outcome.reading_seconds;
        self.outcome.computing_seconds += outcome.computing_seconds;
        outcome.gpus.into_iter().for_each(|gpu| add_gpu_use(&mut self.outcome.gpus, gpu));
        for skipped in outcome.skipped {
            match self.outcome.skipped.iter_mut().find(|known| known.epoch == skipped.epoch) {
                Some(known) => known.rows += skipped.rows,
                None => self.outcome.skipped.push(skipped),
            }
        }
        match (self.outcome.scores.first_mut(), outcome.scores.into_iter().next()) {
            (Some(known), Some(more)) if known.labels.len() < SCORE_BYTES => {
                known.predictions = to_bytes([&known.predictions[..], &more.predictions].concat());
                known.labels = to_bytes([&known.labels[..], &more.labels].concat());
            }
            (None, Some(first)) => self.outcome.scores.push(first),
            _ => {}
        }
    }

    /// What to push, once no batch may join and every one that did is computed.
    pub fn trade(&mut self, work: &Work) -> Option<(Vec<Span>, u64, Outcome, Vec<Update>)> {
        let (&lane, &(first, _)) = self
            .spans
            .first_key_value()
            .filter(|_| self.running.is_empty() && self.computed == self.begun)?;
        self.trading = Some((PushId { lane, batch: first.first }, (0..work.servers()).collect()));
        let (spans, cursors) = std::mem::take(&mut self.spans).into_values().unzip();
        let (examples, outcome) = (
            std::mem::take(&mut self.examples),
            Outcome { cursors, ..std::mem::take(&mut self.outcome) },
        );
        Some((
            spans,
            examples,
            outcome,
            if examples > 0 { self.copy.trade(work, self.share) } else { Vec::new() },
        ))
    }

    pub fn on_applied(&mut self, server: usize, push: Option<PushId>) {
        let Some((_, awaited)) = self.trading.as_mut().filter(|(sent, _)| push == Some(*sent))
        else {
            return;
        };
        awaited.retain(|&other| other != server);
        if awaited.is_empty() {
            (self.trading, self.begun, self.begun_with_rows, self.computed) = (None, 0, 0, 0);
            self.running.clone_from(&self.unfinished);
        }
    }
}
