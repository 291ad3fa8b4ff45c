//! One deal of the lanes: who holds them, what each server has staged, and what may be committed.

use std::collections::BTreeMap;

use oarlock_wire::proto::{Deal, Push, PushId};

use super::grouping::Grouping;
use crate::node::LinkId;

pub(super) struct Ledger {
    pub deal: Deal,
    /// The trainers that the lanes were dealt among.
    pub trainers: Vec<LinkId>,
    /// Each lane's trainer, or `None` once the lane has finished its last epoch.
    pub holders: Vec<Option<LinkId>>,
    /// The servers that have not yet fenced off the deal before.
    pub unfenced: Vec<usize>,
    /// For each lane, how many batches are committed.
    committed: Vec<u64>,
    pending: BTreeMap<(u32, u64), Pending>,
    servers: usize,
}

struct Pending {
    is_staged_on: Vec<bool>,
    staged: usize,
    /// Server 0's copy, which has the outcome.
    push: Push,
}

impl Ledger {
    /// Deals the `open` lanes in proportion to the trainers' threads.
    pub fn new(
        deal: Deal,
        open: impl Iterator<Item = bool>,
        trainers: &[(LinkId, u32)],
        servers: usize,
    ) -> Self {
        let mut held = vec![0_u32; trainers.len()];
        let mut least_loaded = || {
            let load = |&at: &usize| (u64::from(held[at]) << 20) / u64::from(trainers[at].1);
            let at = (0..trainers.len()).min_by_key(load)?;
            held[at] += 1;
            Some(trainers[at].0)
        };
        let holders = open.map(|is_open| is_open.then(&mut least_loaded).flatten()).collect();
        Self::held_by(deal, holders, trainers, servers)
    }

    pub fn held_by(
        deal: Deal,
        holders: Vec<Option<LinkId>>,
        trainers: &[(LinkId, u32)],
        servers: usize,
    ) -> Self {
        Self {
            deal,
            trainers: trainers.iter().map(|(link, _)| *link).collect(),
            committed: vec![0; holders.len()],
            holders,
            unfenced: (0..servers).collect(),
            pending: BTreeMap::new(),
            servers,
        }
    }

    pub fn stage(&mut self, server: usize, push: Push) {
        let is_new = |lane: u32, batch| {
            self.committed.get(lane as usize).is_some_and(|&committed| batch >= committed)
        };
        let Some(first) = push
            .spans
            .first()
            .filter(|_| push.spans.iter().all(|span| is_new(span.lane, span.first)))
        else {
            return;
        };
        let empty = || Pending {
            is_staged_on: vec![false; self.servers],
            staged: 0,
            push: Push::default(),
        };
        let pending = self.pending.entry((first.lane, first.first)).or_insert_with(empty);
        if !std::mem::replace(&mut pending.is_staged_on[server], true) {
            pending.staged += 1;
            if server == 0 {
                pending.push = push;
            }
        }
    }

    /// The pushes that make the next update, in the order in which to sum them.
    pub fn next(&mut self, grouping: Grouping) -> Option<Vec<(PushId, Push)>> {
        match grouping {
            Grouping::Alone => self.next_alone(),
            Grouping::AllLanes => self.next_step(None),
            Grouping::ByTrainer => {
                (0..self.trainers.len()).find_map(|at| self.next_step(Some(self.trainers[at])))
            }
            Grouping::AsReady { depth } => {
                self.next_ready(grouping.size(self.holders.len(), self.trainers.len()), depth)
            }
        }
    }

    /// The next push that every server has staged.
    fn next_alone(&mut self) -> Option<Vec<(PushId, Push)>> {
        let (&(lane, _), _) = self.pending.iter().find(|&(&(lane, batch), _)| {
            batch == self.committed[lane as usize] && self.head(lane).is_some()
        })?;
        Some(self.take([lane]))
    }

    /// The oldest `wanted` batches that every server has staged, or fewer if no lane can add one.
    ///
    /// `wanted` does not fall as lanes end, and an end-of-epoch push goes alone: either would split
    /// the last batches of an epoch into many updates from one stale model.
    fn next_ready(&mut self, wanted: usize, depth: usize) -> Option<Vec<(PushId, Push)>> {
        let ends_epoch = |&lane: &u32| self.head(lane).is_some_and(|push| push.examples == 0);
        let ending = self.open().map(|(lane, _)| lane).find(ends_epoch);
        if let Some(lane) = ending {
            return Some(self.take([lane]));
        }
        let mut ready = Vec::from_iter(self.open().flat_map(|(lane, _)| {
            let batches = self.ready(lane, depth).take_while(|(_, push)| push.examples > 0);
            batches.map(move |(batch, _)| (batch, lane))
        }));
        if ready.is_empty() || (ready.len() < wanted && self.awaited(depth).next().is_some()) {
            return None;
        }
        ready.sort_unstable();
        Some(self.take(ready.into_iter().take(wanted).map(|(_, lane)| lane)))
    }

    /// The next step of one trainer's open lanes, or of all, once every server has staged it.
    ///
    /// A lane's end-of-epoch push waits for those of all the others, so no step spans epochs.
    fn next_step(&mut self, of: Option<LinkId>) -> Option<Vec<(PushId, Push)>> {
        let open = self.open().filter(|&(_, holder)| of.is_none_or(|of| of == holder));
        let heads: Vec<(u32, bool)> = open
            .map(|(lane, _)| Some((lane, self.head(lane)?.examples > 0)))
            .collect::<Option<_>>()?;
        let has_examples = heads.iter().any(|&(_, has_examples)| has_examples);
        Some(
            self.take(
                heads.into_iter().filter(|head| head.1 == has_examples).map(|(lane, _)| lane),
            ),
        )
        .filter(|step| !step.is_empty())
    }

    pub fn is_idle(&self) -> bool {
        self.pending.is_empty() && self.unfenced.is_empty()
    }

    /// The trainers whose pushes are missing, if a lane owes `depth`, or those that end its epoch.
    pub fn awaited(&self, depth: usize) -> impl Iterator<Item = LinkId> {
        let has_sent_all = move |lane| {
            let mut ready = (1..).zip(self.ready(lane, depth));
            ready.any(|(count, (_, push))| count == depth || push.examples == 0)
        };
        self.open().filter(move |&(lane, _)| !has_sent_all(lane)).map(|(_, holder)| holder)
    }

    /// The lanes that have batches left, with their trainers.
    fn open(&self) -> impl Iterator<Item = (u32, LinkId)> {
        (0..).zip(&self.holders).filter_map(|(lane, holder)| Some((lane, (*holder)?)))
    }

    /// Of a lane's next `depth` batches, the first ones that every server has staged.
    fn ready(&self, lane: u32, depth: usize) -> impl Iterator<Item = (u64, &Push)> {
        let first = self.committed[lane as usize];
        (first..first.saturating_add(depth as u64)).map_while(move |batch| {
            let pending = self.pending.get(&(lane, batch))?;
            (pending.staged == self.servers).then_some((batch, &pending.push))
        })
    }

    fn head(&self, lane: u32) -> Option<&Push> {
        self.ready(lane, 1).next().map(|(_, push)| push)
    }

    fn take(&mut self, lanes: impl IntoIterator<Item = u32>) -> Vec<(PushId, Push)> {
        let take = |lane: u32| {
            let batch = self.committed[lane as usize];
            let push = self.pending.remove(&(lane, batch))?.push;
            push.spans.iter().for_each(|span| self.committed[span.lane as usize] = span.end);
            Some((PushId { lane, batch }, push))
        };
        lanes.into_iter().filter_map(take).collect()
    }
}

#[cfg(test)]
mod tests {
    use oarlock_wire::proto::Span;

    use super::*;

    fn two_lanes_on_two_servers() -> Ledger {
        Ledger::new(Deal::default(), [true, true].into_iter(), &[(LinkId::Accepted(0), 1)], 2)
    }

    fn stage(ledger: &mut Ledger, servers: &[usize], lane: u32, batch: u64, examples: u64) {
        let push = Push {
            spans: vec![Span { lane, first: batch, end: batch + 1 }],
            examples,
            ..Push::default()
        };
        servers.iter().for_each(|&server| ledger.stage(server, push.clone()));
    }

    fn ids(step: Option<Vec<(PushId, Push)>>) -> Vec<(u32, u64)> {
        step.into_iter().flatten().map(|(id, _)| (id.lane, id.batch)).collect()
    }

    #[test]
    fn a_step_needs_every_lane_on_every_server_and_a_repeat_counts_once() {
        let mut ledger = two_lanes_on_two_servers();
        stage(&mut ledger, &[0, 1], 1, 0, 5);
        stage(&mut ledger, &[0, 0], 0, 0, 5);
        assert_eq!(ids(ledger.next(Grouping::AllLanes)), []);
        stage(&mut ledger, &[1], 0, 0, 5);
        assert_eq!(ids(ledger.next(Grouping::AllLanes)), [(0, 0), (1, 0)]);
        stage(&mut ledger, &[0, 1], 0, 0, 5);
        assert!(ledger.pending.is_empty());
    }

    #[test]
    fn a_short_lane_waits_at_the_end_of_its_epoch() {
        let mut ledger = two_lanes_on_two_servers();
        stage(&mut ledger, &[0, 1], 0, 0, 0);
        stage(&mut ledger, &[0, 1], 1, 0, 5);
        assert_eq!(ids(ledger.next(Grouping::AllLanes)), [(1, 0)]);
        stage(&mut ledger, &[0, 1], 1, 1, 0);
        assert_eq!(ids(ledger.next(Grouping::AllLanes)), [(0, 0), (1, 1)]);
    }

    #[test]
    fn a_half_async_step_needs_only_one_trainers_lanes() {
        let trainers = [(LinkId::Accepted(0), 1), (LinkId::Accepted(1), 1)];
        let mut ledger = Ledger::new(Deal::default(), [true; 4].into_iter(), &trainers, 1);
        stage(&mut ledger, &[0], 0, 0, 5);
        stage(&mut ledger, &[0], 1, 0, 5);
        assert_eq!(ids(ledger.next(Grouping::ByTrainer)), []);
        stage(&mut ledger, &[0], 3, 0, 5);
        assert_eq!(ids(ledger.next(Grouping::ByTrainer)), [(1, 0), (3, 0)]);
    }

    /// Three of its batches make an update.
    fn three_async_lanes() -> (Ledger, Grouping) {
        let trainers = [(LinkId::Accepted(0), 1)];
        let ledger = Ledger::new(Deal::default(), [true; 3].into_iter(), &trainers, 2);
        (ledger, Grouping::AsReady { depth: 3 })
    }

    #[test]
    fn an_async_update_takes_the_oldest_batches_and_skips_none_of_a_lane() {
        let (mut ledger, grouping) = three_async_lanes();
        stage(&mut ledger, &[0], 0, 0, 5);
        stage(&mut ledger, &[0, 1], 0, 1, 5);
        stage(&mut ledger, &[0, 1], 2, 0, 5);
        stage(&mut ledger, &[0, 1], 2, 1, 5);
        assert_eq!(ids(ledger.next(grouping)), []);
        stage(&mut ledger, &[1], 0, 0, 5);
        assert_eq!(ids(ledger.next(grouping)), [(0, 0), (2, 0), (0, 1)]);
        assert_eq!(ids(ledger.next(grouping)), []);
    }

    #[test]
    fn the_end_of_an_epoch_goes_alone_and_makes_no_async_update_smaller() {
        let (mut ledger, grouping) = three_async_lanes();
        stage(&mut ledger, &[0, 1], 0, 0, 0);
        stage(&mut ledger, &[0, 1], 1, 0, 5);
        stage(&mut ledger, &[0, 1], 1, 1, 0);
        assert_eq!(ids(ledger.next(grouping)), [(0, 0)]);
        ledger.holders[0] = None;
        assert_eq!((ids(ledger.next(grouping)), ledger.awaited(3).count()), (vec![], 1));
        stage(&mut ledger, &[0, 1], 2, 0, 5);
        assert_eq!((ids(ledger.next(grouping)), ledger.awaited(3).count()), (vec![], 1));
        stage(&mut ledger, &[0, 1], 2, 1, 0);
        assert_eq!(ids(ledger.next(grouping)), [(1, 0), (2, 0)]);
        assert_eq!(ids(ledger.next(grouping)), [(1, 1)]);
    }

    #[test]
    fn lanes_follow_threads() {
        let trainers = [(LinkId::Accepted(0), 1), (LinkId::Accepted(1), 3)];
        let ledger = Ledger::new(Deal::default(), [true; 8].into_iter(), &trainers, 1);
        assert_eq!(
            ledger.holders.iter().filter(|&&holder| holder == Some(trainers[1].0)).count(),
            6
        );
    }
}
