//! A generation begins whenever all servers load the newest whole checkpoint in `output`, and
//! whenever the job goes on without one of them. Only one coordinator can begin each.

use std::collections::BTreeMap;

use oarlock_wire::Message;
use oarlock_wire::proto::call::Request;
use oarlock_wire::proto::{Edit, JobState, Load, PassId, ShardMap};

use crate::calls::Calls;
use crate::effects::{Effects, Job, OpenRequest, Opened};
use crate::members::Members;

#[derive(Default)]
pub(crate) struct Generation {
    /// 0 until this coordinator's first.
    pub number: u64,
    pub run: u64,
    pub probe: u64,
    pub restarts: u64,
    pub rollbacks: u64,
    /// The newest that the holders have been sent, by this coordinator or one before.
    pub state: Option<JobState>,
    /// The newest generation that `output` was found to be past, so that its weights must not be kept.
    pub outdated: Option<u64>,
    /// The newest that this coordinator has opened, even if it then had to gather the servers again.
    pub opened: u64,
    /// Numbers the requests to open `output`, of which only the newest counts.
    ticket: u64,
    answered: u64,
    passes: u64,
    maps: u64,
    /// The checkpoint that is being loaded, or has been.
    checkpoint: String,
    is_loaded: bool,
    /// The settings of an online job, as `output` was last opened with.
    online: Option<BTreeMap<String, String>>,
    /// Checkpoints that a server could not load, each with its fault.
    damaged: Vec<(String, String)>,
}

impl Generation {
    pub fn new(outdated: Option<u64>) -> Self {
        Self { outdated, ..Self::default() }
    }

    pub fn next_pass(&mut self) -> PassId {
        self.passes += 1;
        PassId { generation: self.number, number: self.passes }
    }

    pub fn next_map_version(&mut self) -> u64 {
        self.maps += 1;
        ShardMap::version_of(self.number, self.maps)
    }

    /// Whether the servers may still have weights that the job can go on from.
    pub fn can_fail_over(&self) -> bool {
        !self.is_outdated() && self.state.as_ref().is_some_and(JobState::is_loaded)
    }

    pub fn is_outdated(&self) -> bool {
        self.outdated >= Some(self.of_state())
    }

    pub fn outdate(&mut self) {
        self.outdated = self.outdated.max(Some(self.of_state()));
    }

    fn of_state(&self) -> u64 {
        self.state.as_ref().and_then(|state| state.map.as_ref()).map_or(0, ShardMap::generation)
    }

    pub fn is_online(&self) -> bool {
        self.online.is_some()
    }

    /// In a failover, the servers are to keep their weights.
    pub fn open(
        &mut self,
        is_failover: bool,
        calls: &Calls,
        members: &mut Members,
        out: &mut Effects,
    ) {
        self.ticket += 1;
        let known = self.state.as_ref().filter(|it| it.is_online).map(|it| it.fixed.clone());
        self.online = known.or_else(|| calls.any_proposal().map(|it| it.fixed.clone()));
        let passes = calls.requests.iter().map(|request| match request {
            Request::Pass(pass) => Some(pass.clone()),
            _ => None,
        });
        let request = OpenRequest {
            ticket: self.ticket,
            // A proposal may be for any call, so its pass is checked when it is taken up.
            passes: passes.filter(|_| self.online.is_none() && !is_failover).collect(),
            online: self.online.clone(),
            peer_runs: members.runs.iter().copied().collect(),
            damaged: self.damaged.clone(),
            new_restarts: std::mem::take(&mut members.new_restarts),
            goes_back: !is_failover && std::mem::take(&mut self.is_loaded),
            keeps: is_failover.then(|| members.map.generation()),
        };
        out.disk(Job::Open(request.into()));
    }

    pub fn awaits(&self, ticket: u64) -> bool {
        ticket == self.ticket
    }

    /// With the generation that it began, if it succeeded.
    pub fn on_answer(&mut self, ticket: u64, generation: Option<u64>) {
        (self.answered, self.opened) = (ticket, generation.unwrap_or(self.opened));
    }

    pub fn is_opening(&self) -> bool {
        self.answered < self.ticket
    }

    pub fn begin(&mut self, opened: &Opened, members: &mut Members) {
        let &Opened { run, generation, probe, restarts, rollbacks, .. } = opened;
        (self.run, self.number, self.probe) = (run, generation, probe);
        (self.restarts, self.rollbacks, self.maps) = (restarts, rollbacks, 0);
        self.outdated = None;
        members.runs.insert(run);
    }

    /// Has the holders load what was found.
    pub fn load(&mut self, opened: &Opened, members: &mut Members, out: &mut Effects) {
        let checkpoint = opened.checkpoint.as_ref().map_or("", |(chain, _)| &chain.newest);
        if !checkpoint.is_empty() && !opened.was_finished {
            members.note(format!("resuming from checkpoint {checkpoint}"), out);
        } else if checkpoint.is_empty() && self.state.is_some() {
            members.note("starting again, as there is no checkpoint yet".into(), out);
        }
        opened.warm_start.iter().for_each(|(note, _)| members.note(note.clone(), out));
        (self.checkpoint, self.damaged) = (checkpoint.into(), opened.damaged.clone());
        self.state = None;
        let state = Some(self.next_state(&members.map).clone().into());
        members.set_loaded(false);
        let load = Load { state, probe: self.probe, checkpoint: checkpoint.into() };
        members.to_servers(&Message::Load(load), out);
    }

    pub fn on_damage(&mut self, damage: String) {
        tracing::warn!("{damage}; trying an earlier checkpoint");
        self.damaged.push((self.checkpoint.clone(), damage));
    }

    /// Every server has loaded it.
    pub fn on_loaded(&mut self, members: &Members, out: &mut Effects) {
        let (names, faults): (Vec<String>, Vec<String>) = self.damaged.drain(..).unzip();
        for fault in faults {
            members.note(format!("warning: {fault}; that checkpoint was moved to `damaged`, and an earlier one used"), out);
        }
        out.disk(Job::SetAsideDamaged(names));
    }

    /// The servers make it when they are next sent the state.
    pub fn edit(&mut self, edit: Edit) {
        if let Some(state) = &mut self.state {
            (state.edit, state.edits) = (Some(edit), state.edits.saturating_add(1));
        }
    }

    /// Sends the state as `change` leaves it, to the holders of this map and of the last.
    pub fn send_state(
        &mut self,
        members: &mut Members,
        change: impl FnOnce(&mut JobState),
        out: &mut Effects,
    ) {
        let last = self.state.iter().flat_map(|state| &state.map).flat_map(ShardMap::servers);
        let servers = std::collections::BTreeSet::from_iter(last.chain(members.map.servers()));
        let state = self.next_state(&members.map);
        change(state);
        members.to_each(servers, &Message::JobState(state.clone().into()), out);
        members.set_loaded(true);
        self.is_loaded = true;
    }

    fn next_state(&mut self, map: &ShardMap) -> &mut JobState {
        let state = self.state.get_or_insert_default();
        (state.map, state.number, state.run) =
            (Some(map.clone()), state.number.saturating_add(1), self.run);
        (state.is_online, state.fixed) =
            (self.online.is_some(), self.online.clone().unwrap_or_default());
        state
    }
}
