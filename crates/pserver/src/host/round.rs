//! What a server keeps for one deal of the lanes: pulls that wait, and pushes that are staged.

use std::collections::{BTreeMap, VecDeque};

use oarlock_wire::MAX_IN_FLIGHT;
use oarlock_wire::proto::pull::Dense;
use oarlock_wire::proto::{Deal, Pull, Push, PushId, Vitals};

use crate::node::LinkId;

/// Geo may pull for more batches between two trades, and only the first of them is looked at.
const MAX_TIMED_PULLS: usize = 2 * MAX_IN_FLIGHT;

pub(super) struct Round {
    pub deal: Deal,
    /// For each lane, how many batches have been pulled for, applied, and staged or applied.
    pulled: Vec<u64>,
    pub applied: Vec<u64>,
    received: Vec<u64>,
    staged: BTreeMap<(u32, u64), (LinkId, Push)>,
    pub staged_bytes: usize,
    pub unreported: Vec<Push>,
    parked: Vec<VecDeque<(LinkId, Pull)>>,
    /// The job's steps, and the updates of this deal.
    pub job_steps: u64,
    pub updates: u64,
    /// The pushes that made those updates.
    updating_pushes: u64,
    /// For each lane, `updates` at the pulls of its batches that are not applied yet.
    pulled_at: Vec<VecDeque<u64>>,
    /// For each trainer, `updating_pushes` and `applied` when it last got the dense weights.
    dense_sent: BTreeMap<LinkId, (u64, Vec<u64>)>,
}

impl Round {
    pub fn new(deal: Deal, lanes: usize, job_steps: u64) -> Self {
        Self {
            deal,
            pulled: vec![0; lanes],
            applied: vec![0; lanes],
            received: vec![0; lanes],
            staged: BTreeMap::new(),
            staged_bytes: 0,
            unreported: Vec::new(),
            parked: vec![VecDeque::new(); lanes],
            job_steps,
            updates: 0,
            updating_pushes: 0,
            pulled_at: vec![VecDeque::new(); lanes],
            dense_sent: BTreeMap::new(),
        }
    }

    /// False for a repeat.
    pub fn park(&mut self, from: LinkId, pull: Pull) -> Result<bool, String> {
        let lane = pull.lane as usize;
        let parked = self.parked.get_mut(lane).ok_or("its lane does not exist")?;
        if pull.batch < self.pulled[lane] {
            return Ok(false);
        }
        self.pulled[lane] = pull.batch.saturating_add(1);
        if parked.len() >= MAX_IN_FLIGHT {
            return Err(format!("its lane already has {MAX_IN_FLIGHT} pulls waiting"));
        }
        parked.push_back((from, pull));
        Ok(true)
    }

    /// A lane's oldest pull, once the batches that it waits for are applied.
    pub fn next_answerable(&mut self, lane: usize) -> Option<(LinkId, Pull)> {
        let next = self.parked[lane].pop_front_if(|(_, pull)| pull.after <= self.applied[lane])?;
        if self.pulled_at[lane].len() < MAX_TIMED_PULLS {
            self.pulled_at[lane].push_back(self.updates);
        }
        Some(next)
    }

    /// Whether the answer to `pull` holds the dense weights. If so, they count as sent.
    pub fn sends_dense(&mut self, to: LinkId, pull: &Pull) -> bool {
        let sends = match (pull.dense(), self.dense_sent.get(&to)) {
            (Dense::Never, _) => false,
            (Dense::IfStale, Some((pushes, applied))) => {
                // Once in as many batches as there are lanes, and whenever the bound demands it.
                let missed = self.updating_pushes - pushes;
                missed > 0
                    && (applied[pull.lane as usize] < pull.after || missed >= applied.len() as u64)
            }
            _ => true,
        };
        if sends {
            self.dense_sent.insert(to, (self.updating_pushes, self.applied.clone()));
        }
        sends
    }

    /// Whether `push` may be staged. False for a repeat.
    pub fn is_next(&self, push: &Push) -> Result<bool, String> {
        let first = push.spans.first().ok_or("it names no batch")?;
        let received = |lane: u32| self.received.get(lane as usize).copied();
        if received(first.lane).is_some_and(|received| first.end <= received) {
            return Ok(false);
        }
        if !push.spans.is_sorted_by(|a, b| a.lane < b.lane)
            || !push
                .spans
                .iter()
                .all(|span| span.first < span.end && received(span.lane) == Some(span.first))
        {
            return Err("it does not hold its lanes' next batches".into());
        }
        if self.staged.range((first.lane, 0)..=(first.lane, u64::MAX)).count() >= MAX_IN_FLIGHT {
            return Err(format!("its lane already has {MAX_IN_FLIGHT} pushes waiting"));
        }
        Ok(true)
    }

    pub fn stage(&mut self, from: LinkId, mut push: Push) {
        let Some(&first) = push.spans.first() else { return };
        push.spans.iter().for_each(|span| self.received[span.lane as usize] = span.end);
        self.unreported.push(Push {
            spans: push.spans.clone(),
            examples: push.examples,
            outcome: push.outcome.take(),
            ..Push::default()
        });
        self.staged_bytes += bytes_of(&push);
        self.staged.insert((first.lane, first.first), (from, push));
    }

    /// A staged push and its sender. From now on it counts as applied.
    pub fn take(&mut self, id: &PushId, vitals: &mut Vitals) -> Option<(LinkId, Push)> {
        let (from, push) = self.staged.remove(&(id.lane, id.batch))?;
        push.spans.iter().for_each(|span| self.applied[span.lane as usize] = span.end);
        self.staged_bytes -= bytes_of(&push);
        self.updating_pushes += u64::from(push.update.is_some());
        self.note_staleness(&push, vitals);
        Some((from, push))
    }

    fn note_staleness(&mut self, push: &Push, vitals: &mut Vitals) {
        for span in &push.spans {
            let pulls = &mut self.pulled_at[span.lane as usize];
            let batches = (span.end - span.first).min(pulls.len() as u64) as usize;
            if let Some(then) = pulls.drain(..batches).next().filter(|_| push.update.is_some()) {
                vitals.batches += 1;
                vitals.staleness_sum += self.updates - then;
                vitals.most_staleness = vitals.most_staleness.max(self.updates - then);
            }
        }
    }
}

fn bytes_of(push: &Push) -> usize {
    push.update.as_ref().map_or(0, |update| {
        let values =
            update.tables.iter().flat_map(|table| &table.values).map(|values| values.values.len());
        let keys = update.tables.iter().map(|table| table.keys.len() + table.counts.len());
        update.dense.len() + values.chain(keys).sum::<usize>()
    })
}
