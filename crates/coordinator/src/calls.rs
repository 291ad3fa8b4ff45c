//! The calls that trainers make, which must be the same on all, and how far each trainer has come.

use std::collections::BTreeMap;
use std::time::Duration;

use oarlock_storage::saved::is_plain;
use oarlock_wire::proto::call::Request;
use oarlock_wire::proto::{Call, EndDay, Hello, Pass, Proposal, Publish};
use oarlock_wire::{Failure, MAX_LANES, PeerId};

use crate::effects::Effects;
use crate::settings::difference;

#[derive(Default)]
pub(crate) struct Calls {
    /// As the first to make each one gave it.
    pub requests: Vec<Request>,
    /// When the newest was first made.
    pub last_at: Duration,
    pub callers: BTreeMap<PeerId, Caller>,
}

#[derive(Default)]
pub(crate) struct Caller {
    pub index: u32,
    /// How many calls it has made, and how many of those it has been told are done.
    pub made: usize,
    pub answered: usize,
    /// In an online job, its call that has no answer yet, and the index of its newest.
    pub proposal: Option<Call>,
    last_index: Option<u32>,
    keeps_in_step: bool,
}

impl Calls {
    pub fn join(&mut self, peer: PeerId, &Hello { index, keeps_in_step, .. }: &Hello) {
        self.callers.insert(peer, Caller { index, keeps_in_step, ..Caller::default() });
    }

    /// Records a trainer's next call, or refuses the trainer if the others asked for another.
    pub fn take(&mut self, peer: PeerId, call: Call, now: Duration, out: &mut Effects) {
        if let Err(why) = self.try_take(peer, call, now) {
            tracing::warn!("{why}");
            out.close(peer, Some(Failure::usage(why)));
        }
    }

    fn try_take(&mut self, peer: PeerId, call: Call, now: Duration) -> Result<(), String> {
        let Some(caller) = self.callers.get_mut(&peer) else { return Ok(()) };
        let (index, refused) = (call.index as usize, format!("refused trainer {}", caller.index));
        if call.proposal.is_some() {
            (caller.last_index, caller.proposal) = (Some(call.index), Some(call));
            return Ok(());
        }
        let request = call.request.filter(|request| index == caller.made && is_possible(request));
        let request = request.ok_or_else(|| format!("{refused}: its call is malformed"))?;
        match self.requests.get(index) {
            Some(agreed) => compare(agreed, &request).map_or(Ok(()), |change| {
                Err(format!("{refused}: its settings differ from the other trainers' ({change}); give every process the same job file, flags and data"))
            })?,
            None => {
                self.requests.push(request);
                self.last_at = now;
            }
        }
        caller.made += 1;
        Ok(())
    }

    /// The trainers that have made call number `call`.
    pub fn makers(&self, call: usize) -> impl Iterator<Item = PeerId> {
        self.callers.iter().filter(move |(_, caller)| caller.made > call).map(|(peer, _)| *peer)
    }

    /// Among trainers that keep in step, those that a call which another has made must wait for.
    pub fn behind(&self, call: usize) -> impl Iterator<Item = u32> {
        let callers = || self.callers.values();
        let is_asked = callers().any(|caller| caller.made > call && caller.keeps_in_step);
        let here = callers().filter(move |caller| caller.made <= call).map(|caller| caller.index);
        let first = callers().all(|caller| caller.index != 0).then_some(0);
        here.chain(first).filter(move |_| is_asked)
    }

    /// Whether they wait for each other, or each feeds a lane of its own.
    pub fn has_fixed_trainers(&self) -> bool {
        self.callers.values().any(|caller| caller.keeps_in_step)
            || self.requests.iter().any(|call| matches!(call, Request::Pass(pass) if pass.is_fed))
    }

    pub fn has_called(&self, peer: PeerId) -> bool {
        self.callers.get(&peer).is_some_and(|caller| caller.made > 0 || caller.last_index.is_some())
    }

    /// An online job's proposals that wait to be judged, or `also_taken`.
    pub fn proposals(&self, also_taken: bool) -> Vec<(PeerId, Call)> {
        let waiting = self.callers.iter().filter(|(_, caller)| caller.made == 0 || also_taken);
        waiting.filter_map(|(peer, caller)| Some((*peer, caller.proposal.clone()?))).collect()
    }

    pub fn drop_proposal(&mut self, peer: PeerId) {
        self.callers.entry(peer).and_modify(|caller| caller.proposal = None);
    }

    /// Any trainer's, for an online job's settings.
    pub fn any_proposal(&self) -> Option<&Proposal> {
        self.callers.values().find_map(|caller| caller.proposal.as_ref()?.proposal.as_ref())
    }

    /// Leaves only the proposals, to be judged again.
    pub fn forget(&mut self) {
        self.requests.clear();
        self.callers.values_mut().for_each(|caller| caller.made = 0);
    }
}

fn is_possible(request: &Request) -> bool {
    let is_json = |text: &str| serde_json::from_str::<serde_json::Value>(text).is_ok();
    match request {
        Request::Pass(pass) => {
            pass.lanes <= MAX_LANES
                && pass.first_epoch < pass.epochs
                && (pass.edit.is_none() || pass.trains)
                && pass.opening_seconds.is_finite()
        }
        Request::Save(save) => is_json(&save.attachment),
        Request::Publish(Publish { label, attachment, .. }) => {
            is_plain(label) && is_json(attachment)
        }
        Request::EndDay(EndDay { next_day }) => is_plain(next_day),
        Request::Stop(_) | Request::Remember(_) => true,
    }
}

fn compare(agreed: &Request, other: &Request) -> Option<String> {
    let is_fed = |request: &Request| matches!(request, Request::Pass(pass) if pass.is_fed);
    if is_fed(agreed) != is_fed(other) {
        return Some("only some feed batches here, and each must feed one, if of no rows".into());
    }
    let (Request::Pass(agreed), Request::Pass(other)) = (agreed, other) else {
        let are_stops = matches!((agreed, other), (Request::Stop(_), Request::Stop(_)));
        return (agreed != other && !are_stops).then(|| "it makes another call".into());
    };
    let settings = |pass: &Pass| {
        let own = [
            ("training", pass.trains.to_string()),
            ("train.epochs", pass.planned_epochs.max(pass.epochs).to_string()),
            ("the epochs of this pass", format!("{}..{}", pass.first_epoch, pass.epochs)),
            ("train.lanes", pass.lanes.to_string()),
        ];
        let own = own.into_iter().map(|(key, value)| (key.to_owned(), value));
        own.chain(pass.fixed.clone()).chain(pass.adjustable.clone()).collect()
    };
    difference(&settings(agreed), &settings(other))
}
