//! Batches that have been computed and not yet pushed. They go in groups, one message to each
//! server, with their dense gradients summed as far as the mode allows.

use std::collections::VecDeque;
use std::ops::Range;

use oarlock_wire::proto::{DenseSum, Push, Span, TableUpdate};
use oarlock_wire::{Insertion, LaneTree};

use crate::communicator::{DenseGradient, Gradients};

/// A group takes no more batches once it holds this many bytes of rows for one server, or this
/// many dense sums that cannot be added.
const MOST_BYTES: usize = 8 << 20;
const MOST_SUMS: usize = 32;

pub(crate) struct Outgoing {
    /// The job's lanes, in sync and half-async.
    tree_lanes: Option<u32>,
    /// Oldest first. Only the last may be open.
    groups: VecDeque<Group>,
    /// The number of the first.
    first: u64,
    additions: VecDeque<Addition>,
}

pub(crate) struct Group {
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
    pub group: u64,
    pub lanes: Range<u32>,
    pub sum: DenseGradient,
    pub other: Option<DenseGradient>,
}

impl Outgoing {
    pub fn new(tree_lanes: Option<u32>) -> Self {
        Self { tree_lanes, groups: VecDeque::new(), first: 0, additions: VecDeque::new() }
    }

    pub fn add(&mut self, span: Span, gradients: Option<Gradients>) {
        if self.open_batches() == 0 {
            let sums = LaneTree::new(self.tree_lanes.unwrap_or(1));
            self.groups.push_back(Group {
                spans: Vec::new(),
                sums,
                unfinished_additions: 0,
                bytes: 0,
                is_open: true,
            });
        }
        let (at, lane) = (self.groups.len() - 1, self.tree_lanes.map_or(0, |_| span.lane));
        let (tables, dense) = gradients.map(|Gradients { tables, dense }| (tables, dense)).unzip();
        let tables = tables.unwrap_or_default();
        let bytes = |rows: &TableUpdate| {
            2 * rows.keys.len() + rows.values.as_ref().map_or(0, |it| it.values.len())
        };
        self.groups[at].bytes +=
            tables.iter().map(|share| share.iter().map(bytes).sum()).max().unwrap_or(0);
        self.groups[at].spans.push((span, tables));
        dense.into_iter().for_each(|dense| self.insert(at, lane..lane + 1, dense));
    }

    pub fn open_batches(&self) -> usize {
        self.groups.back().filter(|group| group.is_open).map_or(0, |group| group.spans.len())
    }

    pub fn is_full(&self) -> bool {
        self.groups
            .back()
            .is_some_and(|group| group.bytes >= MOST_BYTES || group.sums.sums().len() >= MOST_SUMS)
    }

    /// Later batches go in another group.
    pub fn close(&mut self) {
        self.groups.iter_mut().next_back().into_iter().for_each(|group| group.is_open = false);
    }

    pub fn has_addition(&self) -> bool {
        !self.additions.is_empty()
    }

    pub fn next_addition(&mut self) -> Option<Addition> {
        self.additions.pop_front()
    }

    pub fn finish_addition(&mut self, Addition { group, lanes, sum, .. }: Addition) {
        if let Some(at) = group.checked_sub(self.first).map(|at| at as usize) {
            self.groups[at].unfinished_additions -= 1;
            self.insert(at, lanes, sum);
        }
    }

    /// The oldest group, once it is closed and summed. A lane's batches must arrive in order.
    pub fn pop(&mut self) -> Option<Group> {
        let group =
            self.groups.pop_front_if(|group| !group.is_open && group.unfinished_additions == 0)?;
        self.first += 1;
        Some(group)
    }

    pub fn clear(&mut self) {
        self.first += self.groups.len() as u64;
        self.groups.clear();
        self.additions.clear();
    }

    fn insert(&mut self, at: usize, lanes: Range<u32>, sum: DenseGradient) {
        let group = &mut self.groups[at];
        let held = if self.tree_lanes.is_none() { group.sums.drain().next() } else { None };
        let insertion = match held {
            Some((lanes, other)) => Insertion::Add(lanes, other, sum),
            None => group.sums.insert(lanes, sum),
        };
        if let Insertion::Add(lanes, other, sum) = insertion {
            group.unfinished_additions += 1;
            self.additions.push_back(Addition {
                group: self.first + at as u64,
                lanes,
                sum,
                other: Some(other),
            });
        }
    }
}

impl Group {
    /// One for each server.
    pub fn into_pushes(mut self, servers: usize) -> Vec<Push> {
        self.spans.sort_by_key(|(span, _)| span.lane);
        let mut pushes = vec![Push::default(); servers];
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
            for (push, values) in pushes.iter_mut().zip(sum.into_bytes()) {
                push.dense.push(DenseSum { first_lane: start, end_lane: end, values });
            }
        }
        pushes
    }
}
