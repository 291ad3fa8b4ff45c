//! Who is in the job now.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use oarlock_wire::proto::hello::Kind;
use oarlock_wire::proto::{Hello, Holder, Progress, Release, ShardMap};
use oarlock_wire::{Arithmetics, Failure, MAX_LANES, Message, PeerId};

use crate::effects::Effects;
use crate::placement::{self, Holders};

pub(crate) struct Members {
    /// The servers in it are the job's holders. Any other waits to be given shards.
    pub map: ShardMap,
    /// Each server's session, which lasts until another process takes its place.
    servers: BTreeMap<usize, Server>,
    indices: BTreeMap<PeerId, usize>,
    /// The holders that are not here, each with the time from which the job may go on without it.
    missing: BTreeMap<usize, Duration>,
    /// The servers whose links have closed, however briefly.
    unlinked: BTreeSet<usize>,
    /// Pairs of a primary and a standby that it cannot reach.
    pub cut_off: BTreeSet<(usize, usize)>,
    /// When a server last came, or asked to go.
    pub changed_at: Duration,
    pub trainers: BTreeMap<PeerId, Trainer>,
    /// Heter workers only wait to hear how the job ends: each one's index, and whether it has heard.
    pub heters: BTreeMap<PeerId, (u32, bool)>,
    /// Servers that are to terminate, each with whether it has been told that it may.
    pub leaving: BTreeMap<usize, bool>,
    /// Whether the others cannot take their shards, so that the job checkpoints and stands still.
    pub is_stopping: bool,
    /// What the job then fails with, if one of them is leaving because it is full.
    pub halt: Option<Failure>,
    /// The runs that members have worked on.
    pub runs: BTreeSet<u64>,
    /// Processes that came back and are not yet counted on disk.
    pub new_restarts: u64,
    /// The indices of trainers that have left of their own accord.
    pub departed: BTreeSet<u32>,
    /// The newest process in each place, by its kind and index.
    incarnations: BTreeMap<(Kind, u32), u64>,
    /// Of the trainers.
    arithmetics: Arithmetics,
}

struct Server {
    peer: PeerId,
    holder: Holder,
    /// Whether it has the weights that go with the newest state that it was sent.
    is_loaded: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Trainer {
    pub index: u32,
    pub threads: u32,
    /// Whether it has said that a thread of its own is stuck.
    pub is_stalled: bool,
}

impl Members {
    pub fn new(map: ShardMap) -> Self {
        Self {
            missing: map.servers().map(|server| (server, Duration::MAX)).collect(),
            map,
            servers: BTreeMap::new(),
            indices: BTreeMap::new(),
            unlinked: BTreeSet::new(),
            cut_off: BTreeSet::new(),
            changed_at: Duration::ZERO,
            trainers: BTreeMap::new(),
            heters: BTreeMap::new(),
            leaving: BTreeMap::new(),
            is_stopping: false,
            halt: None,
            runs: BTreeSet::new(),
            new_restarts: 0,
            departed: BTreeSet::new(),
            incarnations: BTreeMap::new(),
            arithmetics: Arithmetics::default(),
        }
    }

    /// Holders that are not here are waited for `until` then.
    pub fn follow(&mut self, map: ShardMap, until: Duration) {
        let absent = map.servers().filter(|&server| !self.is_here(server));
        let until = |server| self.missing.get(&server).map_or(until, |&known| known.min(until));
        self.missing = absent.map(|server| (server, until(server))).collect();
        for (&server, holder) in map.holders.iter().filter(|_| map.version > 0) {
            self.incarnations.entry((Kind::Server, server)).or_insert(holder.incarnation);
        }
        self.cut_off.clear();
        self.map = map;
    }

    pub fn join(&mut self, peer: PeerId, hello: &Hello, out: &mut Effects) -> Result<(), String> {
        let (place, index) = ((hello.kind(), hello.index), hello.index as usize);
        let taken = self.servers.get(&index).filter(|_| place.0 == Kind::Server);
        if taken.is_some_and(|server| server.holder.incarnation > hello.incarnation) {
            return Err("a newer process has taken its place".into());
        }
        let taken = taken.map(|server| server.peer);
        let earlier = self.incarnations.insert(place, hello.incarnation);
        self.new_restarts += u64::from(earlier.is_some_and(|earlier| earlier != hello.incarnation));
        self.runs.extend((hello.run != 0).then_some(hello.run));
        match place.0 {
            Kind::Heter => _ = self.heters.insert(peer, (hello.index, false)),
            Kind::Server => {
                if let Some(old) = taken {
                    self.remove(old);
                    out.close(old, None);
                }
                let holder =
                    Holder { address: hello.address.clone(), incarnation: hello.incarnation };
                let is_loaded = hello.state.as_ref().is_some_and(|state| state.is_loaded());
                self.servers.insert(index, Server { peer, holder, is_loaded });
                self.indices.insert(peer, index);
                self.missing.remove(&index);
            }
            Kind::Trainer | Kind::Client | Kind::Primary => {
                self.arithmetics.compare(hello, &hello.arithmetic);
                self.departed.remove(&hello.index);
                let threads = hello.threads.clamp(1, MAX_LANES);
                self.trainers
                    .insert(peer, Trainer { index: hello.index, threads, is_stalled: false });
            }
        }
        Ok(())
    }

    pub fn has_other_servers(&self) -> bool {
        self.other_servers().next().is_some()
    }

    pub fn has_had_other_servers(&self) -> bool {
        self.incarnations.keys().filter(|(kind, _)| *kind == Kind::Server).count() > 1
    }

    pub fn remove(&mut self, peer: PeerId) {
        if let Some(server) = self.indices.remove(&peer) {
            self.servers.remove(&server);
            self.unlinked.remove(&server);
            self.leaving.remove(&server);
            self.lose(server, Duration::ZERO);
        }
        self.trainers.remove(&peer);
        self.heters.remove(&peer);
    }

    /// The next map says which of the others are waited for.
    pub fn forget_servers_but(&mut self, server: usize, out: &mut Effects) {
        self.close_servers(Some(server), out);
        self.missing.clear();
    }

    /// Has the other servers join anew, apart from `kept`.
    pub fn close_servers(&mut self, kept: Option<usize>, out: &mut Effects) {
        for peer in Vec::from_iter(self.other_servers()) {
            if self.server_of(peer) != kept {
                self.remove(peer);
                out.close(peer, None);
            }
        }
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

    pub fn on_link(&mut self, server: usize, is_up: bool) {
        _ = if is_up { self.unlinked.remove(&server) } else { self.unlinked.insert(server) };
    }

    pub fn is_linked(&self, server: usize) -> bool {
        self.servers.contains_key(&server) && !self.unlinked.contains(&server)
    }

    /// From `at` on, the job may go on without this holder. Gives whether it was here till now.
    pub fn lose(&mut self, server: usize, at: Duration) -> bool {
        let is_news = self.map.holds(server) && !self.missing.contains_key(&server);
        if is_news {
            self.missing.insert(server, at);
        }
        is_news
    }

    /// Its process is known to have ended.
    pub fn give_up(&mut self, server: usize) {
        self.missing.entry(server).and_modify(|at| *at = Duration::ZERO);
    }

    /// Gives whether it was missing. Others that are may be coming back too, and have `until` then.
    pub fn find(&mut self, server: usize, until: Duration) -> bool {
        let was_missing = self.missing.remove(&server).is_some();
        let waited_for = self.missing.values_mut().filter(|at| was_missing && !at.is_zero());
        waited_for.for_each(|at| *at = until.max(*at));
        was_missing
    }

    pub fn server_of(&self, peer: PeerId) -> Option<usize> {
        self.indices.get(&peer).copied()
    }

    pub fn holder_of(&self, peer: PeerId) -> Option<usize> {
        self.server_of(peer).filter(|&server| self.map.holds(server))
    }

    pub fn is_here(&self, server: usize) -> bool {
        self.servers.contains_key(&server) && !self.missing.contains_key(&server)
    }

    pub fn missing(&self) -> impl Iterator<Item = usize> {
        self.missing.keys().copied()
    }

    pub fn has_all_servers(&self) -> bool {
        self.missing.is_empty()
    }

    pub fn has_all_links(&self) -> bool {
        self.has_all_servers() && !self.unlinked.iter().any(|&server| self.map.holds(server))
    }

    /// The holders, and the servers that wait to become one.
    pub fn servers(&self) -> BTreeSet<usize> {
        self.map.servers().chain(self.servers.keys().copied()).collect()
    }

    /// Those that a new map is to have.
    pub fn staying(&self) -> Holders {
        let stays = |server: usize| {
            (self.map.holds(server) || self.is_linked(server))
                && !self.leaving.contains_key(&server)
        };
        let servers = self.servers.iter().filter(|&(&server, _)| stays(server));
        servers.map(|(&server, it)| (server as u32, it.holder.clone())).collect()
    }

    /// Whether a holder is missing that may not be given up yet.
    pub fn is_waiting(&self, now: Duration) -> bool {
        self.missing.values().any(|&at| now < at)
    }

    /// The map in which every group has a holder with its weights, once nobody else is waited for.
    pub fn failed_over(&self, now: Duration) -> Option<ShardMap> {
        if self.is_waiting(now) {
            return None;
        }
        placement::failed_over(&self.map, |group, server| {
            let has_weights = |it: &Server| {
                it.is_loaded
                    && self.map.holders[&(server as u32)].incarnation == it.holder.incarnation
            };
            self.is_here(server)
                && has_weights(&self.servers[&server])
                && !(self.cut_off.contains(&(group.primary as usize, server))
                    && self.is_here(group.primary as usize))
        })
    }

    /// Notes who has weights, once the holders have been sent a state with or without them.
    pub fn set_loaded(&mut self, is_loaded: bool) {
        for (&server, it) in &mut self.servers {
            it.is_loaded = is_loaded && self.map.holds(server);
        }
    }

    /// The sessions of all but the coordinator's own.
    pub fn other_servers(&self) -> impl Iterator<Item = PeerId> {
        self.indices.keys().copied().filter(|&peer| peer != PeerId::OWN)
    }

    /// To the holders.
    pub fn to_servers(&self, message: &Message, out: &mut Effects) {
        self.to_each(self.map.servers(), message, out);
    }

    pub fn to_each(
        &self,
        servers: impl IntoIterator<Item = usize>,
        message: &Message,
        out: &mut Effects,
    ) {
        let mut peers =
            Vec::from_iter(servers.into_iter().filter_map(|it| Some(self.servers.get(&it)?.peer)));
        // The coordinator's own last, so that the others work while it does.
        peers.sort_by_key(|&peer| peer == PeerId::OWN);
        peers.into_iter().for_each(|peer| out.send(peer, message.clone()));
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
                out.send(peer, Message::Release(Release { is_finished: true, is_drained: false }));
            }
        }
    }

    /// The indices of all of this kind that have ever been here.
    pub fn known(&self, kind: Kind) -> impl Iterator<Item = u32> {
        self.incarnations.keys().filter(move |place| place.0 == kind).map(|&(_, index)| index)
    }
}
