//! One server's side of the protocol. Pushes are only staged until the coordinator commits them,
//! so every server applies the same updates in the same order, and any point in that order is a
//! consistent cut.

mod edits;
mod loading;
mod peeks;
mod round;
mod saving;

use std::collections::{BTreeMap, VecDeque};

use oarlock_table::Workers;
use oarlock_table::saved::SavedError;
use oarlock_wire::proto::{
    Applied, Commit, Deal, Fence, Fenced, Leaving, Pull, Push, Rows, Staged, Vitals,
};
use oarlock_wire::{Failure, MAX_LANES, Message};

use self::round::Round;
use self::saving::Writing;
use crate::ServerConfig;
use crate::memory::size_of_tables;
use crate::node::{Effects, LinkId};
use crate::store::Store;
use crate::weights::{ServerPlan, Weights};

pub(crate) struct Host {
    blueprint: ServerPlan,
    config: ServerConfig,
    workers: Workers,
    generation: u64,
    /// `None` until a generation is loaded.
    store: Option<Store>,
    round: Option<Round>,
    /// The coordinator's orders, which wait here while a snapshot's backlog is too large.
    orders: VecDeque<Message>,
    peeks: BTreeMap<LinkId, Pull>,
    writing: Option<Writing>,
    /// Names sort by age.
    last_part: String,
    /// Whether the coordinator has been told that the rows do not fit.
    is_full: bool,
    /// Its staleness, since it was last taken.
    vitals: Vitals,
}

impl Host {
    pub fn new(blueprint: ServerPlan, config: ServerConfig) -> Self {
        let threads = match blueprint.threads {
            0 => std::thread::available_parallelism().map_or(1, usize::from),
            threads => threads,
        };
        Self {
            blueprint,
            config,
            workers: Workers::new(threads),
            generation: 0,
            store: None,
            round: None,
            orders: VecDeque::new(),
            peeks: BTreeMap::new(),
            writing: None,
            last_part: String::new(),
            is_full: false,
            vitals: Vitals::default(),
        }
    }

    pub fn pull(&mut self, from: LinkId, pull: Pull, out: &mut Effects) -> Result<(), Failure> {
        let lane = pull.lane as usize;
        let is_parked = self
            .park(from, pull)
            .map_err(|why| Failure::other(format!("refused a pull: {why}")))?;
        if is_parked { self.answer_pulls(lane, out) } else { Ok(()) }
    }

    /// A repeated pull is dropped, and so is a stale one: its trainer has been, or will be, dealt other lanes.
    fn park(&mut self, from: LinkId, pull: Pull) -> Result<bool, String> {
        let (Some(store), Some(round)) =
            (&self.store, self.round.as_mut().filter(|round| pull.deal == Some(round.deal)))
        else {
            return Ok(false);
        };
        store.check_pull(&pull)?;
        round.park(from, pull)
    }

    pub fn push(&mut self, from: LinkId, mut push: Push) -> Result<(), String> {
        let (Some(store), Some(round)) =
            (&mut self.store, self.round.as_mut().filter(|round| push.deal == Some(round.deal)))
        else {
            return Ok(());
        };
        if !round.is_next(&push)? {
            return Ok(());
        }
        if let Some(update) = &mut push.update {
            if push.examples == 0 {
                return Err("it has an update but no examples".into());
            }
            store.admit(&self.workers, update)?;
        }
        round.stage(from, push);
        store.budget.iter_mut().for_each(|budget| budget.note_staged(round.staged_bytes));
        Ok(())
    }

    pub fn take_vitals(&mut self) -> Vitals {
        let (rows, table_bytes) =
            self.store.as_ref().map_or((0, 0), |store| size_of_tables(&store.weights.tables));
        Vitals { rows, table_bytes, ..std::mem::take(&mut self.vitals) }
    }

    /// One report of all that was staged since the last, so that a busy server sends few.
    pub fn take_staged(&mut self) -> Option<Message> {
        let round = self.round.as_mut().filter(|round| !round.unreported.is_empty())?;
        Some(Message::Staged(Staged {
            deal: Some(round.deal),
            pushes: std::mem::take(&mut round.unreported),
        }))
    }

    pub fn order(&mut self, order: Message, out: &mut Effects) -> Result<(), Failure> {
        if let Message::Load(load) = &order {
            self.load(load, out)?;
        } else {
            self.orders.push_back(order);
        }
        self.obey(out)
    }

    /// The link to the coordinator broke, so a new generation will follow.
    pub fn stand_by(&mut self) {
        (self.round, self.writing, self.store) = (None, None, None);
        (self.generation, self.last_part, self.is_full) = (0, String::new(), false);
        self.orders.clear();
    }

    fn obey(&mut self, out: &mut Effects) -> Result<(), Failure> {
        while !self.is_congested()
            && let Some(order) = self.orders.pop_front()
        {
            match order {
                Message::Fence(fence) => self.fence(fence, out),
                Message::Commit(commit) => self.commit(commit, out)?,
                Message::Edit(edit) => self.edit(&edit)?,
                Message::WritePart(part) => self.write_part(part, out)?,
                _ => {
                    return Err(Failure::other(
                        "the coordinator sent a message that is not for servers",
                    ));
                }
            }
        }
        self.answer_peeks(out)
    }

    fn fence(&mut self, Fence { deal, lanes, steps }: Fence, out: &mut Effects) {
        let is_newer = |deal: &Deal| {
            deal.generation == self.generation
                && self.round.as_ref().is_none_or(|round| deal.lease > round.deal.lease)
        };
        let Some(deal) = deal.filter(is_newer) else { return };
        self.round = Some(Round::new(deal, lanes.min(MAX_LANES) as usize, steps));
        out.report(Message::Fenced(Fenced { deal: Some(deal) }));
    }

    fn commit(&mut self, commit: Commit, out: &mut Effects) -> Result<(), Failure> {
        let (Some(store), Some(round)) =
            (&mut self.store, self.round.as_mut().filter(|round| commit.deal == Some(round.deal)))
        else {
            return Ok(());
        };
        let mut lanes = Vec::new();
        for step in commit.steps {
            let mut pushes = Vec::new();
            // A push that is no longer staged was committed by an earlier copy of this message.
            for id in &step.pushes {
                let Some((from, push)) = round.take(id, &mut self.vitals) else { continue };
                lanes.extend(push.spans.iter().map(|span| span.lane as usize));
                pushes.push(push);
                if self.blueprint.mode.is_geo() {
                    out.send(
                        from,
                        Message::Applied(Applied { deal: commit.deal, push: Some(*id) }),
                    );
                }
            }
            round.updates += u64::from(pushes.iter().any(|push| push.update.is_some()));
            store.apply(&self.workers, &pushes, round.job_steps)?;
            round.job_steps = step.steps.max(round.job_steps);
        }
        lanes.into_iter().try_for_each(|lane| self.answer_pulls(lane, out))
    }

    fn answer_pulls(&mut self, lane: usize, out: &mut Effects) -> Result<(), Failure> {
        let (Some(store), Some(round)) = (&mut self.store, &mut self.round) else { return Ok(()) };
        while let Some((from, pull)) = round.next_answerable(lane) {
            let wants_dense = round.sends_dense(from, &pull);
            let factors = (wants_dense && pull.with_state)
                .then(|| self.blueprint.rate_factors(round.job_steps));
            let (tables, dense) = (
                store.pull(&self.workers, &pull)?,
                wants_dense.then(|| store.dense_bytes(&self.workers)),
            );
            out.send(
                from,
                Message::Rows(Rows {
                    deal: pull.deal,
                    lane: pull.lane,
                    batch: pull.batch,
                    tables,
                    dense,
                    rate_factors: factors.map_or_else(Vec::new, Vec::from),
                    is_peek: false,
                }),
            );
        }
        self.keep_within_limit(out)
    }

    fn keep_within_limit(&mut self, out: &mut Effects) -> Result<(), Failure> {
        let is_free = !self.writing.as_ref().is_some_and(Writing::holds_memory);
        let store = self.store.as_mut().filter(|_| !self.is_full);
        let Some(Store { budget: Some(budget), weights: Weights { tables, .. }, .. }) = store
        else {
            return Ok(());
        };
        budget.note_growth(tables);
        if !is_free {
            return Ok(());
        }
        match budget.enforce(tables) {
            Err(SavedError::NoRoom(why)) => {
                let why = format!("{why}. Running the job again resumes it from its checkpoint");
                let failure =
                    Failure::other(why).at(format_args!("server {}", self.blueprint.server));
                out.report(Message::Leaving(Leaving { failure: Some(failure) }));
                self.is_full = true;
                Ok(())
            }
            enforced => {
                budget.note_growth(tables);
                enforced.map_err(Failure::other)
            }
        }
    }
}
