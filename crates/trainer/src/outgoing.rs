//! Batches that have been computed and not yet pushed. They go in bundles, one message to each
//! server, with their dense gradients summed as far as the mode allows.

use std::collections::VecDeque;
use std::ops::Range;

use oarlock_table::ShardMap;
use oarlock_wire::proto::{DenseSum, Push, Span, TableUpdate};
use oarlock_wire::{Insertion, LaneTree, PIECE_BYTES};

use crate::communicator::{DenseGradient, Gradients};

/// A bundle takes no more batches once it holds this many bytes of rows for one server, at most, or
/// this many dense sums that cannot be added.
const MOST_BYTES: usize = 8 << 20;
const MOST_SUMS: usize = 32;

pub(crate) struct Outgoing {
    /// The job's lanes, in sync and half-async.
    tree_lanes: Option<u32>,
    most_bytes: usize,
    /// Oldest first. Only the last may be open.
    bundles: VecDeque<Bundle>,
    /// The number of the first.
    first: u64,
    additions: VecDeque<Addition>,
}

pub(crate) struct Bundle {
    /// Each with its rows' gradients, by server.
    spans: Vec<(Span, Vec<Vec<TableUpdate>>)>,
    /// In async any two sums may be added, and all stand in the first lane's place.
    sums: LaneTree<DenseGradient>,
    unfinished_additions: usize,
    bytes: usize,
    is_open: bool,
}

/// Work for a compute thread.
pub(crate) struct Addition {
    pub bundle: u64,
    pub lanes: Range<u32>,
    pub sum: DenseGradient,
    pub other: Option<DenseGradient>,
}

impl Outgoing {
    /// `dense_bytes` is the most that one server takes of a dense gradient.
    pub fn new(tree_lanes: Option<u32>, dense_bytes: usize) -> Self {
        // Most of a step's bundles fit one frame, unless the dense sums that each adds would cost more.
        // In async a bundle is an update, so it is not cut for speed.
        let least = tree_lanes.map_or(MOST_BYTES, |_| PIECE_BYTES / 2);
        let most_bytes = (8 * dense_bytes).clamp(least, MOST_BYTES);
        Self {
            tree_lanes,
            most_bytes,
            bundles: VecDeque::new(),
            first: 0,
            additions: VecDeque::new(),
        }
    }

    pub fn add(&mut self, span: Span, gradients: Option<Gradients>) {
        if self.open_batches() == 0 {
            let sums = LaneTree::new(self.tree_lanes.unwrap_or(1));
            self.bundles.push_back(Bundle {
                spans: Vec::new(),
                sums,
                unfinished_additions: 0,
                bytes: 0,
                is_open: true,
            });
        }
        let (at, lane) = (self.bundles.len() - 1, self.tree_lanes.map_or(0, |_| span.lane));
        let (tables, dense) = gradients.map(|Gradients { tables, dense }| (tables, dense)).unzip();
        let tables = tables.unwrap_or_default();
        let bytes = |rows: &TableUpdate| {
            2 * rows.keys.len() + rows.values.as_ref().map_or(0, |it| it.values.len())
        };
        self.bundles[at].bytes +=
            tables.iter().map(|share| share.iter().map(bytes).sum()).max().unwrap_or(0);
        self.bundles[at].spans.push((span, tables));
        dense.into_iter().for_each(|dense| self.insert(at, lane..lane + 1, dense));
    }

    pub fn open_batches(&self) -> usize {
        self.bundles.back().filter(|bundle| bundle.is_open).map_or(0, |bundle| bundle.spans.len())
    }

    pub fn is_full(&self) -> bool {
        self.bundles.back().is_some_and(|bundle| {
            bundle.bytes >= self.most_bytes || bundle.sums.sums().len() >= MOST_SUMS
        })
    }

    /// Later batches go in another bundle.
    pub fn close(&mut self) {
        self.bundles.iter_mut().next_back().into_iter().for_each(|bundle| bundle.is_open = false);
    }

    pub fn has_addition(&self) -> bool {
        !self.additions.is_empty()
    }

    pub fn next_addition(&mut self) -> Option<Addition> {
        self.additions.pop_front()
    }

    pub fn finish_addition(&mut self, Addition { bundle, lanes, sum, .. }: Addition) {
        if let Some(at) = bundle.checked_sub(self.first).map(|at| at as usize) {
            self.bundles[at].unfinished_additions -= 1;
            self.insert(at, lanes, sum);
        }
    }

    /// The oldest bundle, once it is closed and summed. A lane's batches must arrive in order.
    pub fn pop(&mut self) -> Option<Bundle> {
        let bundle = self
            .bundles
            .pop_front_if(|bundle| !bundle.is_open && bundle.unfinished_additions == 0)?;
        self.first += 1;
        Some(bundle)
    }

    pub fn clear(&mut self) {
        self.first += self.bundles.len() as u64;
        self.bundles.clear();
        self.additions.clear();
    }

    fn insert(&mut self, at: usize, lanes: Range<u32>, sum: DenseGradient) {
        let bundle = &mut self.bundles[at];
        let held = if self.tree_lanes.is_none() { bundle.sums.drain().next() } else { None };
        let insertion = match held {
            Some((lanes, other)) => Insertion::Add(lanes, other, sum),
            None => bundle.sums.insert(lanes, sum),
        };
        if let Insertion::Add(lanes, other, sum) = insertion {
            bundle.unfinished_additions += 1;
            self.additions.push_back(Addition {
                bundle: self.first + at as u64,
                lanes,
                sum,
                other: Some(other),
            });
        }
    }
}

impl Bundle {
    /// One for each of the map's groups.
    pub fn into_pushes(mut self, shards: &ShardMap) -> Vec<Push> {
        self.spans.sort_by_key(|(span, _)| span.lane);
        let mut pushes = vec![Push::default(); shards.groups()];
        for (mut span, tables) in self.spans {
            let (mut outcome, mut tables) = (span.outcome.take(), tables.into_iter());
            for push in &mut pushes {
                push.spans.push(Span {
                    outcome: outcome.take(),
                    tables: tables.next().unwrap_or_default(),
                    ..span.clone()
                });
            }
        }
        for (Range { start, end }, sum) in self.sums.drain() {
            let by_share = sum.into_bytes();
            for (at, push) in pushes.iter_mut().enumerate() {
                let values = match shards.shares(at)[..] {
                    [share] => by_share[share].clone(),
                    ref shares => {
                        Vec::from_iter(shares.iter().map(|&it| &by_share[it][..])).concat().into()
                    }
                };
                push.dense.push(DenseSum { first_lane: start, end_lane: end, values });
            }
        }
        pushes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_steps_bundles_fit_one_frame_unless_its_dense_sums_are_large() {
        let most_bytes =
            |tree_lanes, dense_bytes| Outgoing::new(tree_lanes, dense_bytes).most_bytes;
        assert_eq!(most_bytes(Some(1024), 0), 2 << 20);
        assert_eq!(most_bytes(Some(1024), 512 << 10), 4 << 20);
        assert_eq!(most_bytes(Some(1024), 12 << 20), 8 << 20);
        assert_eq!(most_bytes(None, 0), 8 << 20);
    }
}
