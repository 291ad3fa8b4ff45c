//! A trainer's sessions with the servers. A link that breaks is dialled again, and loses nothing.

use std::collections::BTreeMap;
use std::time::Duration;

use oarlock_wire::proto::{Hello, Progress};
use oarlock_wire::{ACKNOWLEDGE_EVERY, Connection, Message, Received};

#[derive(Debug)]
pub enum Effect {
    /// Close any link to this server, and dial it. Events of the old link must not be passed on.
    Dial(usize),
    Send(usize, Message),
    Show(Progress),
}

pub(crate) struct Links {
    pub hello: Hello,
    connections: Vec<Connection>,
    /// The servers whose sessions are without a link: since when, and why.
    interrupted: BTreeMap<usize, (Duration, String)>,
    next_acknowledgement: Duration,
    pub effects: Vec<Effect>,
}

impl Links {
    pub fn new(hello: Hello) -> Self {
        Self {
            hello,
            connections: Vec::new(),
            interrupted: BTreeMap::new(),
            next_acknowledgement: Duration::ZERO,
            effects: Vec::new(),
        }
    }

    /// Gives up any sessions, and begins a new one with every server.
    pub fn begin(&mut self) {
        self.hello.session += 1;
        self.connections = (0..self.hello.servers).map(|_| Connection::default()).collect();
        self.interrupted.clear();
        (0..self.connections.len()).for_each(|server| self.dial(server));
    }

    pub fn send(&mut self, server: usize, message: Message) {
        let message = self.connections[server].send(message);
        self.effects.extend(message.map(|message| Effect::Send(server, message)));
    }

    pub fn receive(&mut self, server: usize, message: Message) -> Received {
        let connection = &mut self.connections[server];
        let received =
            connection.receive(message, |reply| self.effects.push(Effect::Send(server, reply)));
        if connection.is_open() {
            self.interrupted.remove(&server);
        }
        received
    }

    pub fn on_closed(&mut self, server: usize, reason: &str, now: Duration) {
        if self.connections[server].is_open() {
            self.interrupted.insert(server, (now, reason.into()));
        }
        self.connections[server].on_closed();
        self.dial(server);
    }

    /// Why the server's link broke, if it has none now.
    pub fn reason(&self, server: usize) -> Option<&str> {
        self.interrupted.get(&server).map(|(_, reason)| reason.as_str())
    }

    /// A server that has been without a link for longer than `grace`.
    pub fn lost(&self, grace: Duration, now: Duration) -> Option<usize> {
        self.interrupted
            .iter()
            .find(|(_, (since, _))| now - *since > grace)
            .map(|(&server, _)| server)
    }

    pub fn is_open(&self, server: usize) -> bool {
        self.connections[server].is_open()
    }

    /// The servers that have yet to welcome these sessions.
    pub fn unwelcomed(&self) -> impl Iterator<Item = usize> {
        (0..self.connections.len()).filter(|&server| !self.connections[server].was_welcomed())
    }

    /// Gives a mark for [`have_arrived`](Self::have_arrived).
    pub fn ask_for_acknowledgements(&mut self) -> Vec<u64> {
        for (server, connection) in
            self.connections.iter_mut().enumerate().filter(|(_, it)| it.is_open())
        {
            self.effects.push(Effect::Send(server, connection.channel.ask_for_acknowledgement()));
        }
        self.connections.iter().map(|connection| connection.channel.sent()).collect()
    }

    /// Whether every server has all that was sent before the mark.
    pub fn have_arrived(&self, mark: &[u64]) -> bool {
        self.connections
            .iter()
            .zip(mark)
            .all(|(connection, &sent)| connection.channel.acknowledged() >= sent)
    }

    pub fn tick(&mut self, now: Duration) {
        if now >= self.next_acknowledgement {
            self.next_acknowledgement = now + ACKNOWLEDGE_EVERY;
            for (server, connection) in self.connections.iter_mut().enumerate() {
                self.effects.extend(
                    connection.overdue_acknowledgement().map(|it| Effect::Send(server, it)),
                );
            }
        }
    }

    fn dial(&mut self, server: usize) {
        let hello = self.connections[server].greet(&self.hello);
        self.effects.extend([Effect::Dial(server), Effect::Send(server, hello)]);
    }
}
