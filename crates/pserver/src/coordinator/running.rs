//! A pass that is under way: its deal of the lanes, and what it commits.

use std::time::Duration;

use oarlock_graph::Mode;
use oarlock_wire::proto::{Commit, Deal, Grant, Push, Staged, Step};
use oarlock_wire::{Failure, Message};

use super::grouping::Grouping;
use super::ledger::Ledger;
use super::members::Members;
use super::tally::Tally;
use crate::node::{Effects, LinkId};

pub(super) struct RunningPass {
    pub call: u32,
    grouping: Grouping,
    pub tally: Tally,
    pub ledger: Option<Ledger>,
}

impl RunningPass {
    pub fn new(call: u32, tally: Tally, mode: Mode) -> Self {
        Self { call, grouping: Grouping::of(mode, &tally.pass), tally, ledger: None }
    }

    /// Once no server would take an older deal's push, the trainers may have their lanes.
    pub fn on_fenced(&mut self, server: usize, deal: Option<Deal>, run: u64, out: &mut Effects) {
        let Some(ledger) = self
            .ledger
            .as_mut()
            .filter(|ledger| deal == Some(ledger.deal) && ledger.unfenced.contains(&server))
        else {
            return;
        };
        ledger.unfenced.retain(|&other| other != server);
        if !ledger.unfenced.is_empty() {
            return;
        }
        let cursors = &self.tally.position.cursors;
        for &trainer in &ledger.trainers {
            let held = (0..)
                .zip(cursors)
                .zip(&ledger.holders)
                .filter(|(_, holder)| **holder == Some(trainer));
            let held = held.map(|((lane, &cursor), _)| (lane, cursor.into())).collect();
            out.send(
                trainer,
                Message::Grant(Grant {
                    deal,
                    call: self.call,
                    lanes: cursors.len() as u32,
                    cursors: held,
                    run,
                }),
            );
        }
    }

    /// Gives `heard_of` the trainer of each push.
    pub fn on_staged(&mut self, server: usize, staged: Staged, mut heard_of: impl FnMut(LinkId)) {
        let Some(ledger) = self.ledger.as_mut().filter(|ledger| staged.deal == Some(ledger.deal))
        else {
            return;
        };
        for push in staged.pushes {
            let holder =
                push.spans.first().and_then(|span| *ledger.holders.get(span.lane as usize)?);
            holder.into_iter().for_each(&mut heard_of);
            ledger.stage(server, push);
        }
    }

    /// The trainers that owe a push, once for each lane.
    pub fn awaited(&self) -> impl Iterator<Item = LinkId> {
        self.ledger.iter().flat_map(|ledger| ledger.awaited(self.grouping.depth()))
    }

    /// In a fed pass, the open lanes whose trainers are not in it.
    pub fn unfed_lanes(&self, members: &Members) -> impl Iterator<Item = u32> {
        let open = (0..)
            .zip(self.tally.open_lanes())
            .filter(|&(_, is_open)| is_open && self.tally.pass.is_fed);
        open.map(|(lane, _)| lane).filter(|&lane| self.feeder(lane, members).is_none())
    }

    /// The ledger of a new deal among the trainers that are in the pass, if it can be made yet.
    pub fn deal_among(&self, members: &Members, deal: Deal) -> Option<Ledger> {
        let callers = members.callers(self.call as usize);
        let trainers = Vec::from_iter(callers.map(|(link, trainer)| (link, trainer.threads)));
        let servers = members.servers.len();
        if !self.tally.pass.is_fed {
            return Some(Ledger::new(deal, self.tally.open_lanes(), &trainers, servers));
        }
        // No other trainer has a fed lane's batches, so the deal waits for its own.
        if self.unfed_lanes(members).next().is_some() {
            return None;
        }
        let holders = (0..)
            .zip(self.tally.open_lanes())
            .map(|(lane, is_open)| self.feeder(lane, members).filter(|_| is_open));
        Some(Ledger::held_by(deal, holders.collect(), &trainers, servers))
    }

    /// The newest, if a trainer's old link has yet to time out.
    fn feeder(&self, lane: u32, members: &Members) -> Option<LinkId> {
        let callers = members.callers(self.call as usize);
        callers.filter(|(_, trainer)| trainer.index == lane).map(|(link, _)| link).last()
    }

    /// Takes every step that is ready, and stops early at one after which a checkpoint is due.
    pub fn commit(
        &mut self,
        now: Duration,
        is_due: impl Fn(u64) -> bool,
        mut note: impl FnMut(&Push, LinkId),
    ) -> Result<Option<Commit>, Failure> {
        let Some(ledger) = &mut self.ledger else { return Ok(None) };
        let mut steps = Vec::new();
        while let Some(step) = ledger.next(self.grouping) {
            self.tally.commit(step.iter().map(|(_, push)| push), self.grouping, now)?;
            for (id, push) in &step {
                ledger.holders[id.lane as usize].into_iter().for_each(|holder| note(push, holder));
            }
            for lane in step.iter().flat_map(|(_, push)| &push.spans).map(|span| span.lane as usize)
            {
                if self.tally.position.cursors[lane].epoch >= self.tally.pass.epochs {
                    ledger.holders[lane] = None;
                }
            }
            steps.push(Step {
                pushes: step.into_iter().map(|(id, _)| id).collect(),
                steps: self.tally.steps(),
            });
            if is_due(self.tally.steps()) {
                break;
            }
        }
        Ok((!steps.is_empty()).then_some(Commit { deal: Some(ledger.deal), steps }))
    }
}
