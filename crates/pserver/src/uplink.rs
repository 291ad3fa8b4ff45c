//! A server's session with the coordinator, when that is on another server.

use std::time::Duration;

use oarlock_wire::proto::{Hello, Holder};
use oarlock_wire::{ACKNOWLEDGE_EVERY, Connection, Message, Received};

use crate::events::{Effect, LinkId};
use crate::service::Actions;

pub(crate) struct Uplink {
    pub server: usize,
    address: String,
    hello: Hello,
    pub connection: Connection,
    next_acknowledgement: Duration,
    /// The newest process at `address` that the coordinator has been told of.
    replacement: u64,
}

impl Uplink {
    pub fn open(server: usize, address: String, hello: Hello, out: &mut Actions) -> Self {
        let (connection, next_acknowledgement, replacement) = Default::default();
        let mut uplink =
            Self { server, address, hello, connection, next_acknowledgement, replacement };
        uplink.dial(out);
        uplink
    }

    pub fn dial(&mut self, out: &mut Actions) {
        self.connection.on_closed();
        out.effect(Effect::Dial(self.link(), self.address.clone()));
        out.effect(Effect::Send(self.link(), self.connection.greet(&self.hello)));
    }

    pub fn close(self, out: &mut Actions) {
        out.effect(Effect::Close(self.link()));
    }

    /// Gives whether it went out now.
    pub fn send(&mut self, message: Message, out: &mut Actions) -> bool {
        self.connection.send(message).map(|it| out.effect(Effect::Send(self.link(), it))).is_some()
    }

    pub fn receive(&mut self, message: Message, out: &mut Actions) -> Received {
        let link = self.link();
        self.connection.receive(message, |reply| out.effect(Effect::Send(link, reply)))
    }

    /// A process that has been given the coordinator's address cannot reach it, and neither can any
    /// other that dials from now on. So those that still have a link must tell it.
    pub fn note_server(&mut self, server: Holder, out: &mut Actions) {
        if server.address == self.address && server.incarnation > self.replacement {
            self.replacement = server.incarnation;
            out.report(Message::Replacement(server));
        }
    }

    pub fn tick(&mut self, now: Duration, out: &mut Actions) {
        if now >= self.next_acknowledgement {
            self.next_acknowledgement = now + ACKNOWLEDGE_EVERY;
            let overdue = self.connection.overdue_acknowledgement();
            overdue.into_iter().for_each(|it| out.effect(Effect::Send(self.link(), it)));
        }
    }

    fn link(&self) -> LinkId {
        LinkId::Uplink(self.server)
    }
}
