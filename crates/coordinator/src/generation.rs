//! A generation begins whenever all servers load the newest whole checkpoint in `output`.

use oarlock_table::ShardMap;
use oarlock_wire::Message;
use oarlock_wire::proto::call::Request;
use oarlock_wire::proto::{self, Load, PassId};

use crate::calls::Calls;
use crate::effects::{Effects, Job, OpenRequest, Opened};
use crate::members::Members;

pub(crate) struct Generation {
    /// 0 until the first.
    pub number: u64,
    pub run: u64,
    pub restarts: u64,
    pub rollbacks: u64,
    shards: ShardMap,
    /// Numbers the requests to open `output`, of which only the newest counts.
    ticket: u64,
    passes: u64,
    /// The checkpoint that is being loaded, or has been.
    checkpoint: String,
    is_loaded: bool,
    /// Checkpoints that a server could not load, each with its fault.
    damaged: Vec<(String, String)>,
}

impl Generation {
    pub fn new(servers: usize) -> Self {
        Self {
            number: 0,
            run: 0,
            restarts: 0,
            rollbacks: 0,
            shards: ShardMap::even(servers),
            ticket: 0,
            passes: 0,
            checkpoint: String::new(),
            is_loaded: false,
            damaged: Vec::new(),
        }
    }

    pub fn shard_map(&self) -> proto::ShardMap {
        proto::ShardMap { version: self.shards.version, holders: self.shards.holders().to_vec() }
    }

    pub fn next_pass(&mut self) -> PassId {
        self.passes += 1;
        PassId { generation: self.number, number: self.passes }
    }

    pub fn open(&mut self, calls: &Calls, members: &mut Members, out: &mut Effects) {
        self.ticket += 1;
        let online = calls.any_proposal().map(|proposal| proposal.fixed.clone());
        let passes = calls.requests.iter().map(|request| match request {
            Request::Pass(pass) => Some(pass.clone()),
            _ => None,
        });
        let request = OpenRequest {
            ticket: self.ticket,
            // A proposal may be for any call, so its pass is checked when it is taken up.
            passes: passes.filter(|_| online.is_none()).collect(),
            online,
            peer_runs: members.runs.iter().copied().collect(),
            damaged: self.damaged.clone(),
            new_restarts: std::mem::take(&mut members.new_restarts),
            goes_back: std::mem::take(&mut self.is_loaded),
        };
        out.disk(Job::Open(request.into()));
    }

    pub fn awaits(&self, opened: &Opened) -> bool {
        opened.ticket == self.ticket
    }

    /// Has every server load what was found.
    pub fn begin(&mut self, opened: &Opened, members: &Members, out: &mut Effects) {
        let &Opened { run, generation, probe, restarts, rollbacks, .. } = opened;
        let checkpoint = opened.checkpoint.as_ref().map_or("", |(chain, _)| &chain.newest);
        if !checkpoint.is_empty() && !opened.was_finished {
            members.note(format!("resuming from checkpoint {checkpoint}"), out);
        } else if checkpoint.is_empty() && self.number > 0 {
            members.note("starting again, as there is no checkpoint yet".into(), out);
        }
        opened.warm_start.iter().for_each(|note| members.note(note.clone(), out));
        (self.run, self.number, self.restarts, self.rollbacks) =
            (run, generation, restarts, rollbacks);
        (self.checkpoint, self.damaged) = (checkpoint.into(), opened.damaged.clone());
        let shard_map = Some(self.shard_map());
        let load = Load { generation, run, probe, checkpoint: checkpoint.into(), shard_map };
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
        self.is_loaded = true;
    }
}
