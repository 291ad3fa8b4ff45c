//! What a server keeps of each lane.

use std::collections::VecDeque;

use oarlock_wire::MAX_IN_FLIGHT;
use oarlock_wire::proto::{self, Position, Vitals};

use super::push::Span;

/// Geo may pull for more batches between two trades, and only the first of them is looked at.
const MAX_TIMED_PULLS: usize = 2 * MAX_IN_FLIGHT;

pub(super) struct Lane {
    /// 0 until the lane is first given out.
    pub lease: u64,
    /// A push that has been received will be applied, whatever becomes of its trainer.
    pub received: Position,
    pub applied: Position,
    /// The applied batches that had rows. Only group 0 knows.
    pub batches: u64,
    /// The pass's updates at the pulls of its batches that are not applied yet.
    pub pulled_at: VecDeque<u64>,
    /// For the batches whose pushes are awaited: each one's number, and its pull's hints by table.
    pub hints: VecDeque<(u64, Vec<Vec<u32>>)>,
    /// For its latest applied batches: how many there then were, and the weights' version.
    versions: VecDeque<(u64, u64)>,
}

/// What a server makes of a push.
#[derive(PartialEq)]
pub(super) enum Arrival {
    New,
    /// A new trainer has sent it again, for the servers that lacked it.
    Repeated,
    /// Its lanes have moved on to another trainer.
    Stale,
}

impl Lane {
    pub fn new(start: Position) -> Self {
        Self {
            lease: 0,
            received: start,
            applied: start,
            batches: 0,
            pulled_at: VecDeque::new(),
            hints: VecDeque::new(),
            versions: VecDeque::new(),
        }
    }

    pub fn receive(&mut self, span: &mut Span) {
        self.received = span.end;
        while let Some((_, hints)) = self.hints.pop_front_if(|it| it.0 < span.end.batches) {
            span.tables.iter_mut().zip(hints).for_each(|(rows, hints)| rows.hints = hints);
        }
    }

    /// `updates` came before the one that holds `span`, which leads to `version`.
    pub fn apply(&mut self, span: &Span, (updates, version): (u64, u64), staleness: &mut Vitals) {
        self.applied = span.end;
        self.batches += span
            .outcome
            .as_ref()
            .map_or(0, |outcome| outcome.batches.min(span.end.batches - span.first));
        self.versions.drain(..self.versions.len().saturating_sub(MAX_IN_FLIGHT));
        self.versions.push_back((span.end.batches, version));
        let pulls = (span.end.batches - span.first).min(self.pulled_at.len() as u64) as usize;
        if let Some(then) = self.pulled_at.drain(..pulls).next().filter(|_| span.examples > 0) {
            staleness.batches += 1;
            staleness.staleness_sum += updates - then;
            staleness.most_staleness = staleness.most_staleness.max(updates - then);
        }
    }

    pub fn note_pull(&mut self, updates: u64) {
        self.pulled_at.extend((self.pulled_at.len() < MAX_TIMED_PULLS).then_some(updates));
    }

    /// The oldest version of the weights that holds so many of its batches.
    pub fn version_with(&mut self, batches: u64) -> u64 {
        while self.versions.pop_front_if(|(applied, _)| *applied < batches).is_some() {}
        self.versions.front().filter(|_| batches > 0).map_or(0, |&(_, version)| version)
    }
}

/// Refuses a push that does not hold its lanes' next batches.
pub(super) fn arrival(lanes: &[Lane], spans: &[proto::Span]) -> Result<Arrival, String> {
    let end = |span: &proto::Span| span.end.map_or(0, |end| end.batches);
    let lane = |span: &proto::Span| &lanes[span.lane as usize];
    if spans.is_empty()
        || spans.iter().any(|span| span.lane as usize >= lanes.len() || span.first >= end(span))
    {
        return Err("it names no batch of this pass".into());
    }
    if spans.iter().any(|span| span.lease != lane(span).lease) {
        return Ok(Arrival::Stale);
    }
    if spans.iter().all(|span| end(span) <= lane(span).received.batches) {
        return Ok(Arrival::Repeated);
    }
    let follows = |run: &[proto::Span]| {
        let Lane { received, .. } = lane(&run[0]);
        !received.is_finished
            && run[0].first == received.batches
            && run
                .is_sorted_by(|a, b| end(a) == b.first && a.end.is_some_and(|end| !end.is_finished))
    };
    if spans.is_sorted_by_key(|span| span.lane)
        && spans.chunk_by(|a, b| a.lane == b.lane).all(follows)
    {
        Ok(Arrival::New)
    } else {
        Err("it does not hold its lanes' next batches".into())
    }
}
