//! Who is in the job now, and which calls the trainers have made.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use oarlock_table::saved::is_plain;
use oarlock_wire::proto::call::Request;
use oarlock_wire::proto::hello::Kind;
use oarlock_wire::proto::{Call, EndDay, Export, Hello, Pass, Publish, Release, Turn};
use oarlock_wire::{MAX_LANES, Message};

use super::cut::difference;
use crate::node::{Effect, Effects, LinkId};

pub(super) struct Members {
    /// Each server's link while it is here.
    pub servers: Vec<Option<LinkId>>,
    pub trainers: BTreeMap<LinkId, Trainer>,
    /// Heter workers only wait to hear how the job ends: each one's index, and whether it has heard.
    pub heters: BTreeMap<LinkId, (u32, bool)>,
    /// The calls that all trainers make, as the first to make each one gave it.
    pub calls: Vec<Request>,
    /// When the newest call was first made.
    pub last_call_at: Duration,
    /// The runs that members have worked on.
    pub runs: BTreeSet<u64>,
    /// Processes that came back and are not yet counted on disk.
    pub new_restarts: u64,
    /// The newest process in each place, by its kind and index.
    incarnations: BTreeMap<(Kind, u32), u64>,
}

pub(super) struct Trainer {
    pub index: u32,
    pub threads: u32,
    /// How many calls it has made, and how many of those it has been told are done.
    pub calls: usize,
    pub answered: usize,
    /// In an online job, its call that has no answer yet, and the index of its newest.
    pub proposal: Option<Call>,
    pub last_index: Option<u32>,
    /// Until it is answered.
    pub export: Option<Export>,
    exports: u64,
    keeps_in_step: bool,
}

impl Members {
    pub fn new(servers: usize) -> Self {
        Self {
            servers: (0..servers).map(|server| (server == 0).then_some(LinkId::Uplink)).collect(),
            trainers: BTreeMap::new(),
            heters: BTreeMap::new(),
            calls: Vec::new(),
            last_call_at: Duration::ZERO,
            runs: BTreeSet::new(),
            new_restarts: 0,
            incarnations: BTreeMap::new(),
        }
    }

    pub fn join(&mut self, link: LinkId, hello: &Hello, out: &mut Effects) -> Result<(), String> {
        let place = (hello.kind(), hello.index);
        let is_taken = place.0 == Kind::Server && self.servers[hello.index as usize].is_some();
        if is_taken
            && self.incarnations.get(&place).is_some_and(|&holder| holder > hello.incarnation)
        {
            return Err("a newer process has taken its place".into());
        }
        let earlier = self.incarnations.insert(place, hello.incarnation);
        self.new_restarts += u64::from(earlier.is_some_and(|earlier| earlier != hello.incarnation));
        self.runs.extend((hello.run != 0).then_some(hello.run));
        if place.0 == Kind::Heter {
            self.heters.insert(link, (hello.index, false));
        } else if place.0 == Kind::Trainer {
            let threads = hello.threads.clamp(1, MAX_LANES);
            self.trainers.insert(
                link,
                Trainer {
                    index: hello.index,
                    threads,
                    calls: 0,
                    answered: 0,
                    proposal: None,
                    last_index: None,
                    export: None,
                    exports: 0,
                    keeps_in_step: hello.keeps_in_step,
                },
            );
        } else if let Some(old) = self.servers[hello.index as usize].replace(link) {
            out.push(Effect::Close(old));
        }
        Ok(())
    }

    /// Records a trainer's next call, unless it differs from what the others asked for.
    pub fn call(&mut self, link: LinkId, call: Call, now: Duration) -> Result<(), String> {
        let Some(trainer) = self.trainers.get_mut(&link) else { return Ok(()) };
        let (index, refused) = (call.index as usize, format!("refused trainer {}", trainer.index));
        if call.turn.is_some() {
            if Some(call.index) > trainer.last_index {
                (trainer.last_index, trainer.proposal) = (Some(call.index), Some(call));
            }
            return Ok(());
        }
        if index < trainer.calls {
            return Ok(());
        }
        let request = call.request.filter(|request| index == trainer.calls && is_possible(request));
        let request = request.ok_or_else(|| format!("{refused}: its call is malformed"))?;
        match self.calls.get(index) {
            Some(agreed) => compare(agreed, &request).map_or(Ok(()), |change| {
                Err(format!("{refused}: its settings differ from the other trainers' ({change}); give every process the same job file, flags and data"))
            })?,
            None => {
                self.calls.push(request);
                self.last_call_at = now;
            }
        }
        trainer.calls += 1;
        Ok(())
    }

    pub fn take_export(&mut self, link: LinkId, export: Export) {
        if let Some(trainer) =
            self.trainers.get_mut(&link).filter(|trainer| export.number > trainer.exports)
        {
            (trainer.exports, trainer.export) = (export.number, Some(export));
        }
    }

    /// Among trainers that keep in step, those that a call which another has made must wait for.
    pub fn behind(&self, call: usize) -> impl Iterator<Item = u32> {
        let is_asked = self.callers(call).any(|(_, trainer)| trainer.keeps_in_step);
        let here = self
            .trainers
            .values()
            .filter(move |trainer| trainer.calls <= call)
            .map(|trainer| trainer.index);
        let first = self.trainers.values().all(|trainer| trainer.index != 0).then_some(0);
        here.chain(first).filter(move |_| is_asked)
    }

    /// Whether it is known what the trainers want. An online job's calls are only its proposers'.
    pub fn has_call(&self, is_online: bool) -> bool {
        let exports = self.trainers.values().any(|trainer| trainer.export.is_some());
        self.proposed_turn().is_some() || (!is_online && (exports || !self.calls.is_empty()))
    }

    /// An online job's proposals that wait to be judged, or `also_taken`.
    pub fn proposals(&self, also_taken: bool) -> Vec<(LinkId, Call)> {
        let waiting = self.trainers.iter().filter(|(_, trainer)| trainer.calls == 0 || also_taken);
        waiting.filter_map(|(link, trainer)| Some((*link, trainer.proposal.clone()?))).collect()
    }

    pub fn answered(&mut self, link: LinkId) {
        self.trainers.entry(link).and_modify(|trainer| trainer.proposal = None);
    }

    /// An online job's settings, by any trainer's proposal.
    pub fn proposed_turn(&self) -> Option<&Turn> {
        self.trainers.values().find_map(|trainer| trainer.proposal.as_ref()?.turn.as_ref())
    }

    /// Leaves only the proposals, to be judged again.
    pub fn forget_calls(&mut self) {
        self.calls.clear();
        self.trainers.values_mut().for_each(|trainer| trainer.calls = 0);
    }

    pub fn server_of(&self, link: LinkId) -> Option<usize> {
        self.servers.iter().position(|server| *server == Some(link))
    }

    pub fn to_servers(&self, message: &Message, out: &mut Effects) {
        // Server 0's own host last, so that the others work while it does.
        self.servers.iter().rev().flatten().for_each(|&link| out.send(link, message.clone()));
    }

    pub fn to_trainers(&self, message: &Message, out: &mut Effects) {
        self.trainers.keys().for_each(|&link| out.send(link, message.clone()));
    }

    pub fn release_heters(&mut self, out: &mut Effects) {
        for (&link, (_, has_heard)) in &mut self.heters {
            if !std::mem::replace(has_heard, true) {
                out.send(link, Message::Release(Release { is_finished: true }));
            }
        }
    }

    /// The trainers that have made call number `call`.
    pub fn callers(&self, call: usize) -> impl Iterator<Item = (LinkId, &Trainer)> {
        self.trainers
            .iter()
            .filter(move |(_, trainer)| trainer.calls > call)
            .map(|(link, trainer)| (*link, trainer))
    }

    pub fn missing_servers(&self) -> impl Iterator<Item = usize> {
        (0..self.servers.len()).filter(|&server| self.servers[server].is_none())
    }

    /// The indices of all of this kind that have ever been here.
    pub fn known(&self, kind: Kind) -> impl Iterator<Item = u32> {
        self.incarnations.keys().filter(move |place| place.0 == kind).map(|&(_, index)| index)
    }

    /// The trainers that were here once and are not now.
    pub fn missing_trainers(&self) -> impl Iterator<Item = u32> {
        self.known(Kind::Trainer)
            .filter(|&index| self.trainers.values().all(|trainer| trainer.index != index))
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
        Request::Stop(_) => true,
    }
}

fn compare(agreed: &Request, other: &Request) -> Option<String> {
    let is_fed = |request: &Request| matches!(request, Request::Pass(pass) if pass.is_fed);
    if is_fed(agreed) != is_fed(other) {
        return Some("only some feed batches here, and each must feed one, if of no rows".into());
    }
    let (Request::Pass(agreed), Request::Pass(other)) = (agreed, other) else {
        return (agreed != other).then(|| "it makes another call".into());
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
