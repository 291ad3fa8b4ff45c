//! A sync step, which is whole once every open lane has pushed.
//!
//! Gradients are summed as they arrive: dense ones by the lanes' tree, and rows in lane order. A
//! lane's empty batch, which ends its epoch, waits for those of all others, so no step spans epochs.

use std::ops::Range;

use oarlock_table::Workers;
use oarlock_wire::{Insertion, LaneTree};

use super::lane::Lane;
use super::push::{Push, Span, Update};
use crate::sums::{Floats, TableSum};

pub(super) struct Step {
    /// Each lane's batch.
    spans: Vec<Option<Span>>,
    /// A lane without examples counts as `None`.
    tree: LaneTree<Option<Floats>>,
    missing: usize,
    /// The rows of the lanes before this one are in the sums.
    pub summed: usize,
    /// The bytes of the rows that wait for an earlier lane.
    unsummed_bytes: usize,
}

impl Step {
    pub fn new(lanes: &[Lane], workers: &Workers) -> Self {
        let (spans, tree) =
            (lanes.iter().map(|_| None).collect(), LaneTree::new(lanes.len() as u32));
        let mut step = Self { spans, tree, missing: 0, summed: 0, unsummed_bytes: 0 };
        step.begin(lanes, workers);
        step
    }

    pub fn check(&self, push: &Push) -> Result<(), String> {
        let is_next =
            |span: &Span| self.spans[span.lane].is_none() && span.end.batches == span.first + 1;
        let with_examples =
            push.spans.iter().filter(|span| span.examples > 0).map(|span| span.lane as u32);
        let fits = push.spans.is_sorted_by(|a, b| a.lane < b.lane)
            && push
                .spans
                .iter()
                .all(|span| is_next(span) && (span.examples > 0 || span.tables.is_empty()))
            && push.dense.iter().all(|(lanes, _)| self.tree.is_subtree(lanes))
            && push.dense.iter().flat_map(|(lanes, _)| lanes.clone()).eq(with_examples);
        fits.then_some(()).ok_or_else(|| "it is not part of this step".into())
    }

    pub fn add(&mut self, push: Push, workers: &Workers) {
        push.dense.into_iter().for_each(|(lanes, sum)| self.insert(lanes, Some(sum), workers));
        for span in push.spans {
            let lane = span.lane;
            if span.examples == 0 {
                self.insert(lane as u32..lane as u32 + 1, None, workers);
            }
            (self.missing, self.unsummed_bytes) =
                (self.missing - 1, self.unsummed_bytes + span.bytes());
            self.spans[lane] = Some(span);
        }
    }

    /// Moves the rows that are next in lane order into `sums`.
    pub fn sum_rows(&mut self, lanes: &[Lane], sums: &mut [TableSum]) {
        while let Some(span) = self.spans.get_mut(self.summed) {
            match span {
                Some(span) => {
                    self.unsummed_bytes -= span.bytes();
                    sums.iter_mut()
                        .zip(span.tables.drain(..))
                        .for_each(|(sum, rows)| sum.add(rows));
                }
                None if lanes[self.summed].applied.is_finished => {}
                None => break,
            }
            self.summed += 1;
        }
    }

    /// Once the step is whole. [`begin`](Self::begin) must follow its application.
    pub fn take(&mut self) -> Option<Update> {
        if self.missing > 0 || self.spans.iter().all(Option::is_none) {
            return None;
        }
        let dense = self.tree.drain().find_map(|(_, sum)| sum);
        let is_taken = |span: &mut Span| (span.examples > 0) == dense.is_some();
        let spans = self.spans.iter_mut().filter_map(|span| span.take_if(is_taken)).collect();
        Some(Update { spans, steps: dense.is_some().into(), dense, pushes: Vec::new() })
    }

    pub fn begin(&mut self, lanes: &[Lane], workers: &Workers) {
        (self.missing, self.summed) = (0, 0);
        for (number, lane) in (0..).zip(lanes) {
            if lane.applied.is_finished || self.spans[number as usize].is_some() {
                self.insert(number..number + 1, None, workers);
            } else {
                self.missing += 1;
            }
        }
    }

    pub fn bytes(&self) -> usize {
        self.unsummed_bytes
            + self.tree.sums().flatten().map(|sum| size_of_val(sum.get())).sum::<usize>()
    }

    fn insert(&mut self, lanes: Range<u32>, sum: Option<Floats>, workers: &Workers) {
        let mut insertion = self.tree.insert(lanes, sum);
        while let Insertion::Add(lanes, one, other) = insertion {
            let sum = one.into_iter().chain(other).reduce(|one, other| one.add(other, workers));
            insertion = self.tree.insert(lanes, sum);
        }
    }
}
