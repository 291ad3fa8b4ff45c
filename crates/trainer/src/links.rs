//! A trainer's sessions with the servers. A link that breaks is dialled again, and loses nothing.
//!
//! It keeps one with every server that it has heard of, since any may come to coordinate or to hold
//! shards, but only the coordinator and the primaries are needed.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use oarlock_wire::proto::{Hello, Progress, ShardMap};
use oarlock_wire::{ACKNOWLEDGE_EVERY, Connection, MAX_SERVERS, Message, Received};

#[derive(Debug)]
pub enum Effect {
    /// Close any link to this server, and dial it at this address. Events of the old link must not
    /// be passed on.
    Dial(usize, String),
    Send(usize, Message),
    Show(Progress),
}

pub(crate) struct Links {
    pub hello: Hello,
    servers: BTreeMap<usize, Server>,
    /// Server 0, until another says that it coordinates.
    pub coordinator: usize,
    /// By group.
    primaries: Vec<usize>,
    needed: BTreeSet<usize>,
    /// The servers whose sessions are without a link: since when, and why.
    interrupted: BTreeMap<usize, (Duration, String)>,
    next_acknowledgement: Duration,
    pub effects: Vec<Effect>,
}

#[derive(Default)]
struct Server {
    address: String,
    connection: Connection,
    /// Whether this session has been that with the coordinator.
    has_coordinated: bool,
}

impl Links {
    pub fn new(hello: Hello, addresses: Vec<String>) -> Self {
        let primaries = Vec::from_iter(0..addresses.len());
        let servers = addresses.into_iter().map(|address| Server { address, ..Server::default() });
        Self {
            hello,
            servers: servers.enumerate().collect(),
            coordinator: 0,
            needed: primaries.iter().copied().collect(),
            primaries,
            interrupted: BTreeMap::new(),
            next_acknowledgement: Duration::ZERO,
            effects: Vec::new(),
        }
    }

    /// Gives up any sessions, and begins a new one with every server.
    pub fn begin(&mut self) {
        self.hello.session += 1;
        Vec::from_iter(self.servers.keys().copied()).into_iter().for_each(|it| self.begin_with(it));
    }

    /// Only with a server that has forgotten the last.
    pub fn begin_with(&mut self, server: usize) {
        let known = self.servers.entry(server).or_default();
        (known.connection, known.has_coordinated) = Default::default();
        self.interrupted.remove(&server);
        self.dial(server);
    }

    /// Dials those that are new. If they are `from_map`, a known server may have a new address.
    pub fn learn(&mut self, addresses: BTreeMap<u32, String>, from_map: bool) {
        for (server, address) in addresses.into_iter().filter(|(index, _)| *index < MAX_SERVERS) {
            let known = self.servers.get(&(server as usize));
            if known.is_none_or(|it| from_map && it.address != address && !it.connection.is_open())
            {
                self.servers.entry(server as usize).or_default().address = address;
                self.dial(server as usize);
            }
        }
    }

    /// Whether calls have gone to that server in this session, and have since gone to another.
    pub fn has_left(&self, server: usize) -> bool {
        self.servers.get(&server).is_some_and(|it| it.has_coordinated)
    }

    pub fn follow(&mut self, coordinator: usize, map: &ShardMap, now: Duration) {
        self.learn(map.addresses(), map.version > 0);
        self.servers.entry(coordinator).or_default().has_coordinated = true;
        self.primaries = map.groups.iter().map(|group| group.primary as usize).collect();
        let needed = BTreeSet::from_iter(map.servers().chain([coordinator]));
        // A server that has just come back may not have been dialled since.
        for &server in
            needed.difference(&self.needed).filter(|&it| !self.servers[it].connection.is_open())
        {
            self.interrupted.insert(server, (now, "it does not answer".into()));
        }
        (self.coordinator, self.needed) = (coordinator, needed);
    }

    pub fn needs(&self, server: usize) -> bool {
        self.needed.contains(&server)
    }

    pub fn is_primary(&self, server: usize, group: u32) -> bool {
        self.primaries.get(group as usize) == Some(&server)
    }

    pub fn send_to_coordinator(&mut self, message: Message) {
        self.send(self.coordinator, message);
    }

    pub fn send_to_group(&mut self, group: usize, message: Message) {
        self.send(self.primaries[group], message);
    }

    pub fn receive(&mut self, server: usize, message: Message) -> Received {
        let connection = &mut self.servers.entry(server).or_default().connection;
        let received =
            connection.receive(message, |reply| self.effects.push(Effect::Send(server, reply)));
        if connection.is_open() {
            self.interrupted.remove(&server);
        }
        received
    }

    pub fn on_closed(&mut self, server: usize, reason: &str, now: Duration) {
        let connection = &mut self.servers.entry(server).or_default().connection;
        if connection.is_open() {
            self.interrupted.insert(server, (now, reason.into()));
        }
        connection.on_closed();
        self.dial(server);
    }

    /// Why the server's link broke, if it has none now.
    pub fn reason(&self, server: usize) -> Option<&str> {
        self.interrupted.get(&server).map(|(_, reason)| reason.as_str())
    }

    /// A needed server that has been without a link for longer than `grace`.
    pub fn lost(&self, grace: Duration, now: Duration) -> Option<usize> {
        self.interrupted
            .iter()
            .find(|&(&server, (since, _))| self.needs(server) && now - *since > grace)
            .map(|(&server, _)| server)
    }

    pub fn coordinator_address(&self) -> &str {
        self.servers.get(&self.coordinator).map_or("", |it| &it.address)
    }

    pub fn reaches_coordinator(&self) -> bool {
        self.servers.get(&self.coordinator).is_some_and(|it| it.connection.is_open())
    }

    /// The needed servers that have yet to welcome these sessions.
    pub fn unwelcomed(&self) -> impl Iterator<Item = usize> {
        self.needed.iter().copied().filter(|it| !self.servers[it].connection.was_welcomed())
    }

    /// Gives a mark for [`have_arrived`](Self::have_arrived).
    pub fn ask_for_acknowledgements(&mut self) -> Vec<(usize, u64)> {
        let needed = self.servers.iter_mut().filter(|(server, _)| self.needed.contains(server));
        let ask = |(&server, Server { connection, .. }): (&usize, &mut Server)| {
            if connection.is_open() {
                self.effects
                    .push(Effect::Send(server, connection.channel.ask_for_acknowledgement()));
            }
            (server, connection.channel.sent())
        };
        needed.map(ask).collect()
    }

    /// Whether every server has all that was sent before the mark.
    pub fn have_arrived(&self, mark: &[(usize, u64)]) -> bool {
        mark.iter()
            .all(|(server, sent)| self.servers[server].connection.channel.acknowledged() >= *sent)
    }

    pub fn tick(&mut self, now: Duration) {
        if now >= self.next_acknowledgement {
            self.next_acknowledgement = now + ACKNOWLEDGE_EVERY;
            for (&server, Server { connection, .. }) in &mut self.servers {
                self.effects.extend(
                    connection.overdue_acknowledgement().map(|it| Effect::Send(server, it)),
                );
            }
        }
    }

    fn send(&mut self, server: usize, message: Message) {
        let message = self.servers.entry(server).or_default().connection.send(message);
        self.effects.extend(message.map(|message| Effect::Send(server, message)));
    }

    fn dial(&mut self, server: usize) {
        let Server { address, connection, .. } = self.servers.entry(server).or_default();
        let hello = connection.greet(&self.hello);
        self.effects.extend([Effect::Dial(server, address.clone()), Effect::Send(server, hello)]);
    }
}
