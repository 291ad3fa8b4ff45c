//! Which trainer holds each lane of a pass.
//!
//! A lane moves in three steps. Its trainer hands it back, or is lost. Every server is fenced with
//! a new lease for it, and says how far its pushes had come. The new trainer starts from the lowest.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use oarlock_wire::proto::begin_pass::Rule;
use oarlock_wire::proto::{Assign, Fence, Fenced, Grant, Released, Revoke};
use oarlock_wire::{Message, PeerId};

use crate::effects::Effects;
use crate::members::Trainer;

pub(crate) struct Leases {
    /// What every assignment of the pass says.
    assign: Assign,
    servers: BTreeSet<usize>,
    /// Each trainer feeds the lane of its own index, which no other can take.
    is_fed: bool,
    lanes: Vec<Option<Lease>>,
    /// Those that the lanes are shared among.
    trainers: BTreeMap<PeerId, Trainer>,
    /// By lease: the servers that have yet to answer, and what the others have said.
    fences: BTreeMap<u64, (BTreeSet<usize>, Vec<Grant>)>,
    newest: u64,
    has_free_lanes: bool,
}

#[derive(Clone, Copy)]
struct Lease {
    holder: PeerId,
    number: u64,
    stage: Stage,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Fencing,
    Held,
    Revoked,
}

impl Leases {
    pub fn new(assign: Assign, servers: BTreeSet<usize>, is_fed: bool) -> Self {
        Self {
            lanes: vec![None; assign.lanes as usize],
            assign,
            servers,
            is_fed,
            trainers: BTreeMap::new(),
            fences: BTreeMap::new(),
            newest: 0,
            has_free_lanes: true,
        }
    }

    /// Shares the lanes among the trainers that are `in_pass`, moving as few as it can. Gives the
    /// fence for those that move now, without its `batches_per_update`.
    pub fn share(
        &mut self,
        in_pass: BTreeMap<PeerId, Trainer>,
        is_open: impl Fn(usize) -> bool,
        out: &mut Effects,
    ) -> Option<Fence> {
        let trainers = self.choose(&in_pass);
        if trainers.keys().eq(self.trainers.keys()) && !self.has_free_lanes {
            return None;
        }
        for &gone in self.trainers.keys().filter(|peer| !trainers.contains_key(peer)) {
            if in_pass.contains_key(&gone) {
                out.send(
                    gone,
                    Message::Revoke(Revoke { pass: self.assign.pass, lanes: Vec::new() }),
                );
            }
        }
        for &new in trainers.keys().filter(|peer| !self.trainers.contains_key(peer)) {
            out.send(new, Message::Assign(self.assign.clone()));
        }
        // All of a trainer's lanes are then fenced at once, as one push may hold several.
        self.lanes
            .iter_mut()
            .for_each(|lane| _ = lane.take_if(|lease| !trainers.contains_key(&lease.holder)));
        (self.trainers, self.has_free_lanes) = (trainers, false);
        let moves = if self.is_fed { self.to_feeders() } else { self.balance(is_open, out) };
        if moves.is_empty() {
            return None;
        }
        self.newest += 1;
        let lease = self.newest;
        for &(lane, holder) in &moves {
            self.lanes[lane] = Some(Lease { holder, number: lease, stage: Stage::Fencing });
        }
        let lanes = Vec::from_iter(moves.iter().map(|&(lane, _)| lane as u32));
        let grants = lanes.iter().map(|&lane| Grant { lane, lease, ..Grant::default() }).collect();
        self.fences.insert(lease, (self.servers.clone(), grants));
        let concurrency = self.concurrency();
        Some(Fence { pass: self.assign.pass, lease, lanes, concurrency, batches_per_update: 1 })
    }

    /// Once no server would take an older lease's push, the trainers may have those lanes.
    pub fn on_fenced(&mut self, server: usize, fenced: Fenced, out: &mut Effects) {
        let fence = self.fences.get_mut(&fenced.lease).filter(|_| fenced.pass == self.assign.pass);
        let Some((awaited, grants)) = fence else { return };
        awaited.remove(&server);
        for (grant, (received, most)) in
            grants.iter_mut().zip(fenced.least.into_iter().zip(fenced.most))
        {
            grant.replay_until = grant.replay_until.max(most);
            if grant.from.is_none_or(|lowest| received.batches < lowest.batches) {
                grant.from = Some(received);
            }
        }
        if !awaited.is_empty() {
            return;
        }
        let mut by_trainer = BTreeMap::<PeerId, Vec<Grant>>::new();
        for grant in self.fences.remove(&fenced.lease).into_iter().flat_map(|(_, grants)| grants) {
            let lease = self.lanes[grant.lane as usize].as_mut();
            if let Some(lease) = lease.filter(|lease| lease.number == grant.lease) {
                lease.stage = Stage::Held;
                by_trainer.entry(lease.holder).or_default().push(grant);
            }
        }
        for (trainer, grants) in by_trainer {
            out.send(trainer, Message::Assign(Assign { grants, ..self.assign.clone() }));
        }
    }

    pub fn on_released(&mut self, trainer: PeerId, released: &Released) {
        for (&lane, &number) in released.leases.iter().filter(|_| released.pass == self.assign.pass)
        {
            let is_it = |lease: &mut Lease| (lease.holder, lease.number) == (trainer, number);
            let lease = self.lanes.get_mut(lane as usize).and_then(|lane| lane.take_if(is_it));
            self.has_free_lanes |= lease.is_some();
        }
    }

    /// The index of the lane's trainer.
    pub fn holder(&self, lane: usize) -> Option<u32> {
        Some(self.trainers.get(&self.lanes.get(lane).copied()??.holder)?.index)
    }

    pub fn has_trainers(&self) -> bool {
        !self.trainers.is_empty()
    }

    /// The servers that a move waits for.
    pub fn unfenced(&self) -> impl Iterator<Item = usize> {
        self.fences.values().flat_map(|(awaited, _)| awaited.iter().copied())
    }

    /// Leaves out stalled trainers while there are others, and all but the newest feeder of a lane.
    fn choose(&self, in_pass: &BTreeMap<PeerId, Trainer>) -> BTreeMap<PeerId, Trainer> {
        let all = || in_pass.iter().map(|(&peer, &trainer)| (peer, trainer));
        if self.is_fed {
            return BTreeMap::from_iter(all().map(|entry| (entry.1.index, entry)))
                .into_values()
                .collect();
        }
        let mut chosen = BTreeMap::from_iter(all().filter(|(_, trainer)| !trainer.is_stalled));
        if chosen.is_empty() {
            chosen.extend(all().filter(|(peer, _)| self.trainers.contains_key(peer)));
        }
        if chosen.is_empty() { in_pass.clone() } else { chosen }
    }

    fn to_feeders(&self) -> Vec<(usize, PeerId)> {
        let feeders = self.trainers.iter().map(|(&peer, trainer)| (trainer.index as usize, peer));
        let mut moves =
            Vec::from_iter(feeders.filter(|&(lane, _)| matches!(self.lanes.get(lane), Some(None))));
        moves.sort_unstable();
        moves
    }

    /// Asks trainers with more than their share for the rest, and gives out the free lanes: in
    /// turn, or in sync in runs, which make whole subtrees.
    fn balance(
        &mut self,
        is_open: impl Fn(usize) -> bool,
        out: &mut Effects,
    ) -> Vec<(usize, PeerId)> {
        let mut held = BTreeMap::from_iter(self.trainers.keys().map(|&peer| (peer, Vec::new())));
        let mut open = 0;
        for (lane, lease) in self.lanes.iter().enumerate() {
            // A free lane may look finished, and yet have batches that some server lacks.
            open += usize::from(lease.is_none() || is_open(lane));
            if let Some(lease) =
                lease.filter(|lease| is_open(lane) && lease.stage != Stage::Revoked)
            {
                held.entry(lease.holder).or_default().push(lane);
            }
        }
        let mut wanting = Vec::new();
        for (peer, share) in self.shares(open, &held) {
            let (own, mut lanes) = (&held[&peer], Vec::new());
            wanting.extend((own.len()..share).map(|held| (held, peer)));
            for &lane in own.iter().skip(share) {
                // It has yet to hear of a lane that is being fenced.
                self.lanes[lane].take_if(|lease| lease.stage == Stage::Fencing);
                if let Some(lease) = &mut self.lanes[lane] {
                    lease.stage = Stage::Revoked;
                    lanes.push(lane as u32);
                }
            }
            if !lanes.is_empty() {
                out.send(peer, Message::Revoke(Revoke { pass: self.assign.pass, lanes }));
            }
        }
        if self.assign.rule() != Rule::Step {
            wanting.sort_unstable();
        }
        let free = (0..self.lanes.len()).filter(|&lane| self.lanes[lane].is_none());
        free.zip(wanting).map(|(lane, (_, peer))| (lane, peer)).collect()
    }

    /// In proportion to the trainers' threads. A tie goes to one that holds a lane for it already.
    fn shares(&self, lanes: usize, held: &BTreeMap<PeerId, Vec<usize>>) -> BTreeMap<PeerId, usize> {
        let load = |peer: PeerId, share: usize| {
            let load = ((share as u64) << 20) / u64::from(self.trainers[&peer].threads);
            Reverse((load, share >= held[&peer].len(), peer, share))
        };
        let mut loads = BinaryHeap::from_iter(self.trainers.keys().map(|&peer| load(peer, 0)));
        for _ in 0..lanes {
            let Some(Reverse((.., peer, share))) = loads.pop() else { break };
            loads.push(load(peer, share + 1));
        }
        loads.into_iter().map(|Reverse((.., peer, share))| (peer, share)).collect()
    }

    /// How many batches the trainers can compute at once.
    fn concurrency(&self) -> u32 {
        let mut held = BTreeMap::<PeerId, u32>::new();
        self.lanes.iter().flatten().for_each(|lease| *held.entry(lease.holder).or_default() += 1);
        held.iter().map(|(peer, &lanes)| lanes.min(self.trainers[peer].threads)).sum()
    }
}

#[cfg(test)]
mod tests {
    use oarlock_wire::proto::Position;

    use super::*;
    use crate::effects::Effect;

    fn eight_lanes() -> Leases {
        Leases::new(
            Assign { lanes: 8, rule: Rule::Step.into(), ..Assign::default() },
            [0, 1].into(),
            false,
        )
    }

    /// Shares among trainers with these threads, where 0 is one that is gone. Both servers answer
    /// any fence. Gives the lanes that moved, and what the trainers were sent.
    fn share(leases: &mut Leases, threads: &[u32]) -> (Vec<u32>, Vec<Message>) {
        let trainers = (0..).zip(threads).filter(|(_, threads)| **threads > 0);
        let trainers = trainers.map(|(index, &threads)| {
            (PeerId(index.into()), Trainer { index, threads, is_stalled: false })
        });
        let mut out = Effects::default();
        let Fence { lease, lanes, .. } =
            leases.share(trainers.collect(), |_| true, &mut out).unwrap_or_default();
        for server in 0..2 {
            let least = vec![Position { batches: 6 - server, ..Position::default() }; lanes.len()];
            let most = vec![6 - server; lanes.len()];
            leases.on_fenced(server as usize, Fenced { pass: None, lease, least, most }, &mut out);
        }
        let sent = out.0.into_iter().filter_map(|effect| match effect {
            Effect::Send(_, message) => Some(message),
            _ => None,
        });
        (lanes, sent.collect())
    }

    fn holders(leases: &Leases) -> Vec<u32> {
        (0..8).filter_map(|lane| leases.holder(lane)).collect()
    }

    #[test]
    fn lanes_follow_threads_in_runs_and_start_from_the_lowest_server() {
        let mut leases = eight_lanes();
        let (_, sent) = share(&mut leases, &[1, 3]);
        assert_eq!(holders(&leases), [0, 0, 1, 1, 1, 1, 1, 1]);
        let Some(Message::Assign(Assign { grants, .. })) = sent.last() else { panic!() };
        assert_eq!((grants[0].from.unwrap().batches, grants[0].replay_until), (5, 6));
    }

    #[test]
    fn a_lost_trainer_moves_only_its_own_lanes() {
        let mut leases = eight_lanes();
        share(&mut leases, &[1, 1, 1, 1]);
        assert_eq!(share(&mut leases, &[1, 0, 1, 1]).0, [2, 3]);
        assert_eq!(holders(&leases), [0, 0, 0, 2, 2, 2, 3, 3]);
    }

    #[test]
    fn a_new_trainer_gets_only_lanes_that_were_handed_back() {
        let mut leases = eight_lanes();
        share(&mut leases, &[1]);
        let (moved, sent) = share(&mut leases, &[1, 1]);
        assert!(moved.is_empty());
        assert!(sent.contains(&Message::Revoke(Revoke { pass: None, lanes: vec![4, 5, 6, 7] })));
        let released = Released { pass: None, leases: (4..8).map(|lane| (lane, 1)).collect() };
        leases.on_released(PeerId(0), &released);
        assert_eq!(share(&mut leases, &[1, 1]).0, [4, 5, 6, 7]);
        assert_eq!(holders(&leases), [0, 0, 0, 0, 1, 1, 1, 1]);
    }
}
