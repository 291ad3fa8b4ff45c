//! Which pushes make each update.
//!
//! A client stages its push on the other servers before it gives it to server 0, which closes a
//! round with the first `quorum` workers. Every later request carries that roster, and the others
//! apply it before they answer. So all take the same pushes, whichever client dies.

use std::collections::BTreeMap;

use oarlock_wire::proto::direct::{Membership, Round, Ticket};
use oarlock_wire::{Failure, MAX_LANES};

use super::tables::{Push, Tables, malformed};

/// Clients whose newest applied push is remembered. Those that started first are forgotten first.
pub(super) const MAX_CLIENTS: usize = 1 << 16;
/// Each worker's push, and one more from a process that has replaced it.
const MAX_STAGED: usize = 2 * MAX_LANES as usize;

pub(super) struct Rounds {
    decides: bool,
    last: Round,
    /// The open round's pushes, by client and number.
    staged: BTreeMap<(u64, u64), Push>,
    /// On server 0, each worker's first push in it.
    reported: BTreeMap<u32, (Ticket, Membership)>,
    applied: BTreeMap<u64, u64>,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Verdict {
    Counted,
    /// Or, on another server than 0, only staged.
    Dropped,
    Failed(Failure),
}

impl Rounds {
    pub fn new(server: usize, version: u64) -> Self {
        Self {
            decides: server == 0,
            last: Round { version, roster: Vec::new() },
            staged: BTreeMap::new(),
            reported: BTreeMap::new(),
            applied: BTreeMap::new(),
        }
    }

    pub fn last(&self) -> &Round {
        &self.last
    }

    pub fn reported(&self) -> Vec<u32> {
        self.reported.keys().copied().collect()
    }

    /// The pushes that have had no answer.
    pub fn into_waiting(self) -> impl Iterator<Item = Ticket> {
        self.staged
            .into_keys()
            .filter(move |_| self.decides)
            .map(|(client, number)| Ticket { client, number })
    }

    /// A round that follows a `load` which its client has yet to hear of names no staged push.
    pub fn catch_up(&mut self, round: &Round, tables: &mut Tables) -> Result<(), Failure> {
        let is_next = !self.decides && round.version.checked_sub(1) == Some(self.last.version);
        let is_staged = |ticket: &Ticket| self.staged.contains_key(&key(ticket));
        if is_next && !round.roster.is_empty() && round.roster.iter().all(is_staged) {
            return self.close(round.roster.clone(), tables);
        }
        Ok(())
    }

    /// `version` is the round that an admitted push was computed for.
    pub fn push(
        &mut self,
        ticket: Ticket,
        version: u64,
        push: Push,
        tables: &mut Tables,
    ) -> Result<Vec<(Ticket, Verdict)>, Failure> {
        let alone = |verdict| Ok(vec![(ticket, verdict)]);
        if self.applied.get(&ticket.client).is_some_and(|&number| number >= ticket.number) {
            return alone(Verdict::Counted);
        }
        let Some(membership) = push.membership else {
            self.note_applied(ticket);
            return tables.apply(vec![push]).and_then(|()| alone(Verdict::Counted));
        };
        if version != self.last.version {
            return alone(Verdict::Dropped);
        }
        self.check(membership)?;
        self.staged.insert(key(&ticket), push);
        if !self.decides {
            return alone(Verdict::Dropped);
        }
        self.reported.entry(membership.worker).or_insert((ticket, membership));
        if self.reported.len() < membership.quorum as usize {
            return Ok(Vec::new());
        }
        let roster = Vec::from_iter(self.reported.values().map(|(ticket, _)| *ticket));
        let waiting =
            Vec::from_iter(self.staged.keys().map(|&(client, number)| Ticket { client, number }));
        let closed = self.close(roster, tables);
        let verdict = |ticket| match &closed {
            Err(failure) => (ticket, Verdict::Failed(failure.clone())),
            Ok(()) if self.last.roster.contains(&ticket) => (ticket, Verdict::Counted),
            Ok(()) => (ticket, Verdict::Dropped),
        };
        Ok(waiting.into_iter().map(verdict).collect())
    }

    fn check(&self, Membership { worker, workers, quorum }: Membership) -> Result<(), Failure> {
        if worker >= workers || !(1..=workers).contains(&quorum) || workers > MAX_LANES {
            return Err(malformed());
        }
        if self.staged.len() >= MAX_STAGED {
            return Err(Failure::other(format!("{MAX_STAGED} pushes already wait for this round")));
        }
        match self.reported.values().next() {
            Some((_, other)) if (other.workers, other.quorum) != (workers, quorum) => {
                Err(Failure::usage(format!(
                    "worker {worker} waits for {quorum} of {workers} workers, and worker {} for {} of {}; give all the same",
                    other.worker, other.quorum, other.workers
                )))
            }
            _ => Ok(()),
        }
    }

    fn close(&mut self, roster: Vec<Ticket>, tables: &mut Tables) -> Result<(), Failure> {
        let mut staged = std::mem::take(&mut self.staged);
        let pushes = Vec::from_iter(roster.iter().filter_map(|ticket| staged.remove(&key(ticket))));
        self.reported.clear();
        roster.iter().for_each(|&ticket| self.note_applied(ticket));
        self.last = Round { version: self.last.version.saturating_add(1), roster };
        tables.apply(pushes)
    }

    fn note_applied(&mut self, ticket: Ticket) {
        if self.applied.len() >= MAX_CLIENTS {
            self.applied.pop_first();
        }
        self.applied.insert(ticket.client, ticket.number);
    }
}

fn key(ticket: &Ticket) -> (u64, u64) {
    (ticket.client, ticket.number)
}
