//! One pass in every group that a server holds, as primary or as standby. It answers the
//! coordinator once for all of them.

use std::collections::BTreeMap;
use std::time::Duration;

use oarlock_table::Workers;
use oarlock_wire::proto::{
    BeginPass, CaughtUp, Exchange, Fenced, Forward, PassDone, PassId, Paused, Position, ShardMap,
    Vitals,
};
use oarlock_wire::{Failure, MAX_LANES, Message, PeerId};

use super::running::Pass;
use super::standby::Standby;
use super::workplace::{Place, Workplace};
use crate::service::Actions;
use crate::store::Store;

pub(crate) struct Groups {
    begin: BeginPass,
    primaries: BTreeMap<u32, Pass>,
    standbys: BTreeMap<u32, Standby>,
    /// What the coordinator is told once the standbys have every update.
    owed: Option<Message>,
    is_done: bool,
}

impl Groups {
    pub fn new(
        begin: BeginPass,
        own: usize,
        map: &ShardMap,
        work: &mut Workplace,
    ) -> Result<Self, Failure> {
        if !(1..=MAX_LANES as usize).contains(&begin.lanes.len()) {
            return Err(Failure::other(
                "the coordinator began a pass with an impossible number of lanes",
            ));
        }
        let (mut primaries, mut standbys) = (BTreeMap::new(), BTreeMap::new());
        for (number, group) in (0..).zip(&map.groups).filter(|(_, it)| it.is_held_by(own)) {
            let (shares, is_alone) = (map.shares_of(number), map.groups.len() == 1);
            let place = Place { group: number, shares, is_alone, began_at: work.now };
            if group.primary as usize == own {
                primaries.insert(number, Pass::new(&begin, place, work));
            } else {
                standbys.insert(number, Standby::new(&begin, place, group.primary as usize));
            }
        }
        work.pauses.begin(begin.call);
        Ok(Self { begin, primaries, standbys, owed: None, is_done: false })
    }

    /// `None` for a test pass, which a failover begins again.
    pub fn origin(&self) -> Option<PassId> {
        self.begin.origin
    }

    pub fn pass(&self, group: u32) -> Option<&Pass> {
        self.primaries.get(&group)
    }

    /// Takes over the groups that this map gives it, and waits for [`resume`](Self::resume).
    pub fn fail_over(
        &mut self,
        own: usize,
        map: &ShardMap,
        work: &mut Workplace,
    ) -> Result<(), Failure> {
        for (number, standby) in std::mem::take(&mut self.standbys) {
            match map.groups.get(number as usize) {
                Some(group) if group.primary as usize == own => {
                    self.primaries.insert(number, standby.promote(&self.begin, work)?);
                }
                Some(group) if group.is_held_by(own) => _ = self.standbys.insert(number, standby),
                _ => {}
            }
        }
        Ok(())
    }

    /// Goes on under another id. All lanes are fenced next.
    pub fn resume(&mut self, id: Option<PassId>) {
        (self.begin.pass, self.owed, self.is_done) = (id, None, false);
        self.primaries.values_mut().for_each(|pass| pass.resume(id));
    }

    /// The pass is over, and its standbys catch up.
    pub fn finish(self, work: &mut Workplace) -> Result<(), Failure> {
        self.standbys.into_values().try_for_each(|mut standby| standby.apply_last(work))
    }

    /// One of another pass is dropped: its trainer has been, or will be, given other lanes.
    pub fn take(
        &mut self,
        from: PeerId,
        exchange: Exchange,
        work: &mut Workplace,
    ) -> Result<(), Failure> {
        let pass = self.primaries.get_mut(&exchange.group).filter(|pass| pass.id == exchange.pass);
        pass.map_or(Ok(()), |pass| pass.take(from, exchange, work))
    }

    pub fn follow(
        &mut self,
        from: usize,
        update: Forward,
        work: &mut Workplace,
    ) -> Result<(), Failure> {
        let is_its = |it: &&mut Standby| (it.primary, self.begin.origin) == (from, update.origin);
        let standby = self.standbys.get_mut(&update.group).filter(is_its);
        standby.map_or(Ok(()), |standby| standby.take(update, work))
    }

    pub fn obey(&mut self, order: Message, work: &mut Workplace) -> Result<(), Failure> {
        let (pass, primaries) = (self.begin.pass, self.primaries.values_mut());
        match order {
            Message::Fence(fence) if fence.pass == pass => {
                let (least, most) = extremes(primaries.map(|pass| pass.fence(&fence)));
                let most = most.iter().map(|position| position.batches).collect();
                work.out.report(Message::Fenced(Fenced { pass, lease: fence.lease, least, most }));
            }
            Message::Pause(pause) if pause.pass == pass => {
                let applied: Vec<_> =
                    primaries.map(|it| it.pause(work)).collect::<Result<_, _>>()?;
                let (least, applied) = extremes(applied.into_iter());
                let (number, is_uneven) = (pause.number, least != applied);
                self.owed = Some(Message::Paused(Paused { pass, number, applied, is_uneven }));
            }
            Message::CatchUp(order)
                if order.pass == pass && order.batches.len() == self.begin.lanes.len() =>
            {
                primaries.for_each(|pass| pass.catch_up(order.batches.clone()));
                self.owed = Some(Message::CaughtUp(CaughtUp { pass, number: order.number }));
            }
            Message::Resume(resume) if resume.pass == pass => {
                self.owed = None;
                primaries.for_each(Pass::open);
            }
            _ => {}
        }
        Ok(())
    }

    /// Applies and answers all that it can.
    pub fn advance(&mut self, work: &mut Workplace) -> Result<(), Failure> {
        self.primaries.values_mut().try_for_each(|pass| pass.advance(work))?;
        if !work.streams.have_updates_arrived() {
            return Ok(());
        }
        let is_level = self.primaries.values().all(Pass::has_caught_up);
        let owed = self.owed.take_if(|owed| is_level || matches!(owed, Message::Paused(_)));
        let is_done = !self.is_done && self.primaries.values().all(Pass::is_done);
        let done = is_done.then(|| {
            let longest_pause_seconds = work.pauses.longest.as_secs_f64();
            Message::PassDone(PassDone { pass: self.begin.pass, longest_pause_seconds })
        });
        self.is_done |= is_done;
        for message in owed.into_iter().chain(done) {
            self.primaries.values_mut().for_each(|pass| pass.report(false, work.now, work.out));
            work.out.report(message);
        }
        Ok(())
    }

    pub fn fetch_ahead(&mut self, store: &mut Store, workers: &Workers) -> Result<(), Failure> {
        self.primaries.values_mut().try_for_each(|pass| pass.fetch_ahead(store, workers))
    }

    pub fn report_if_due(&mut self, now: Duration, out: &mut Actions) {
        self.primaries.values_mut().for_each(|pass| pass.report_if_due(now, out));
    }

    pub fn forget(&mut self, trainer: PeerId) {
        self.primaries.values_mut().for_each(|pass| pass.forget(trainer));
    }

    pub fn take_vitals(&mut self) -> Vitals {
        let all = self.primaries.values_mut().map(Pass::take_vitals);
        all.min_by_key(|vitals| vitals.step.map(|step| step.batches)).unwrap_or_default()
    }
}

/// For each lane, the least and the most that any group has come.
fn extremes(mut groups: impl Iterator<Item = Vec<Position>>) -> (Vec<Position>, Vec<Position>) {
    let mut least = groups.next().unwrap_or_default();
    let mut most = least.clone();
    for lanes in groups {
        for ((least, most), lane) in least.iter_mut().zip(&mut most).zip(lanes) {
            *least = std::cmp::min_by_key(*least, lane, |it| it.batches);
            *most = std::cmp::max_by_key(*most, lane, |it| it.batches);
        }
    }
    (least, most)
}
