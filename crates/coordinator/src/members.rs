//! Who is in the job now.

use std::collections::{BTreeMap, BTreeSet};

use oarlock_wire::proto::hello::Kind;
use oarlock_wire::proto::{Hello, Progress, Release};
use oarlock_wire::{Failure, MAX_LANES, Message, PeerId};

use crate::effects::Effects;

pub(crate) struct Members {
    /// Each server's session, which lasts until another process takes its place.
    servers: Vec<Option<PeerId>>,
    indices: BTreeMap<PeerId, usize>,
    /// The servers whose sessions have been without a link for a while.
    unreachable: BTreeSet<usize>,
    pub trainers: BTreeMap<PeerId, Trainer>,
    /// Heter workers only wait to hear how the job ends: each one's index, and whether it has heard.
    pub heters: BTreeMap<PeerId, (u32, bool)>,
    /// Servers that wait for a checkpoint before they terminate.
    pub leaving: BTreeSet<PeerId>,
    /// What the job then fails with, if one of them is leaving because it is full.
    pub halt: Option<Failure>,
    /// The runs that members have worked on.
    pub runs: BTreeSet<u64>,
    /// Processes that came back and are not yet counted on disk.
    pub new_restarts: u64,
    /// The newest process in each place, by its kind and index.
    incarnations: BTreeMap<(Kind, u32), u64>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Trainer {
    pub index: u32,
    pub threads: u32,
    /// Whether it has said that a thread of its own is stuck.
    pub is_stalled: bool,
}

impl Members {
    pub fn new(servers: usize) -> Self {
        Self {
            servers: (0..servers).map(|server| (server == 0).then_some(PeerId::OWN)).collect(),
            indices: BTreeMap::from([(PeerId::OWN, 0)]),
            unreachable: BTreeSet::new(),
            trainers: BTreeMap::new(),
            heters: BTreeMap::new(),
            leaving: BTreeSet::new(),
            halt: None,
            runs: BTreeSet::new(),
            new_restarts: 0,
            incarnations: BTreeMap::new(),
        }
    }

    pub fn join(&mut self, peer: PeerId, hello: &Hello, out: &mut Effects) -> Result<(), String> {
        let (place, index) = ((hello.kind(), hello.index), hello.index as usize);
        let is_taken = place.0 == Kind::Server && self.servers[index].is_some();
        if is_taken
            && self.incarnations.get(&place).is_some_and(|&holder| holder > hello.incarnation)
        {
            return Err("a newer process has taken its place".into());
        }
        let earlier = self.incarnations.insert(place, hello.incarnation);
        self.new_restarts += u64::from(earlier.is_some_and(|earlier| earlier != hello.incarnation));
        self.runs.extend((hello.run != 0).then_some(hello.run));
        match place.0 {
            Kind::Heter => _ = self.heters.insert(peer, (hello.index, false)),
            Kind::Server => {
                if let Some(old) = self.servers[index] {
                    self.remove(old);
                    out.close(old, None);
                }
                self.servers[index] = Some(peer);
                self.indices.insert(peer, index);
            }
            Kind::Trainer | Kind::Client => {
                let threads = hello.threads.clamp(1, MAX_LANES);
                self.trainers
                    .insert(peer, Trainer { index: hello.index, threads, is_stalled: false });
            }
        }
        Ok(())
    }

    pub fn remove(&mut self, peer: PeerId) {
        if let Some(server) = self.indices.remove(&peer) {
            self.servers[server] = None;
            self.unreachable.remove(&server);
        }
        self.trainers.remove(&peer);
        self.heters.remove(&peer);
        self.leaving.remove(&peer);
    }

    pub fn name(&self, peer: PeerId) -> Option<String> {
        let server = self.server_of(peer).map(|index| format!("server {index}"));
        let trainer = || Some(format!("trainer {}", self.trainers.get(&peer)?.index));
        let heter = || Some(format!("heter worker {}", self.heters.get(&peer)?.0));
        server.or_else(trainer).or_else(heter)
    }

    /// `cause` is empty once the trainer is no longer stuck.
    pub fn on_stall(&mut self, peer: PeerId, cause: &str) {
        let Some(trainer) = self.trainers.get_mut(&peer) else { return };
        trainer.is_stalled = !cause.is_empty();
        match (trainer.index, trainer.is_stalled) {
            (index, true) => tracing::warn!(
                "trainer {index} makes no progress: {cause:.300}; its lanes go to any trainer that can take them"
            ),
            (index, false) => tracing::info!("trainer {index} makes progress again"),
        }
    }

    /// Gives whether that is news.
    pub fn set_reachable(&mut self, server: usize, is_reachable: bool) -> bool {
        if is_reachable {
            self.unreachable.remove(&server)
        } else {
            self.unreachable.insert(server)
        }
    }

    pub fn servers(&self) -> usize {
        self.servers.len()
    }

    pub fn server_of(&self, peer: PeerId) -> Option<usize> {
        self.indices.get(&peer).copied()
    }

    pub fn is_here(&self, server: usize) -> bool {
        self.servers[server].is_some() && !self.unreachable.contains(&server)
    }

    pub fn has_all_servers(&self) -> bool {
        self.indices.len() == self.servers.len() && self.unreachable.is_empty()
    }

    /// All but server 0.
    pub fn other_servers(&self) -> impl Iterator<Item = PeerId> {
        self.servers.iter().skip(1).flatten().copied()
    }

    pub fn to_servers(&self, message: &Message, out: &mut Effects) {
        // Server 0 last, so that the others work while it does.
        self.servers.iter().rev().flatten().for_each(|&peer| out.send(peer, message.clone()));
    }

    pub fn to_trainers(&self, message: &Message, out: &mut Effects) {
        self.trainers.keys().for_each(|&peer| out.send(peer, message.clone()));
    }

    /// Users mostly watch a trainer's log, so that is where notes go.
    pub fn note(&self, note: String, out: &mut Effects) {
        self.to_trainers(&Message::Progress(Progress { note, ..Progress::default() }), out);
    }

    pub fn release_heters(&mut self, out: &mut Effects) {
        for (&peer, (_, has_heard)) in &mut self.heters {
            if !std::mem::replace(has_heard, true) {
                out.send(peer, Message::Release(Release { is_finished: true }));
            }
        }
    }

    /// The indices of all of this kind that have ever been here.
    pub fn known(&self, kind: Kind) -> impl Iterator<Item = u32> {
        self.incarnations.keys().filter(move |place| place.0 == kind).map(|&(_, index)| index)
    }
}
