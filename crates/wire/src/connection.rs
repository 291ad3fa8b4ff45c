//! The dialling end of a session. When its link breaks, its owner dials again and greets anew, and
//! the session goes on where it was unless the other side has forgotten it.

use crate::Message;
use crate::channel::Channel;
use crate::proto::{Failure, Hello, Welcome};

#[derive(Default)]
pub struct Connection {
    pub channel: Channel,
    dials: u64,
    was_welcomed: bool,
    /// Whether the present link has been.
    is_open: bool,
}

#[allow(clippy::large_enum_variant, reason = "nearly all are messages")]
pub enum Received {
    Nothing,
    /// The session's first welcome is one of these.
    Message(Message),
    /// The other side is a new process, or gave up waiting.
    Forgotten,
}

impl Connection {
    /// The first message of each link.
    pub fn greet(&mut self, hello: &Hello) -> Message {
        self.dials += 1;
        Message::Hello(Hello { dial: self.dials, resumes: self.was_welcomed, ..hello.clone() })
    }

    /// What to send now, if the link is open. Otherwise it waits for the next.
    pub fn send(&mut self, message: Message) -> Option<Message> {
        Some(self.channel.send(message)).filter(|_| self.is_open)
    }

    /// Likewise, and the other side acknowledges it at once.
    pub fn send_asking(&mut self, message: Message) -> Option<Message> {
        let mut message = self.send(message)?;
        if let Message::Sequenced(sequenced) = &mut message {
            sequenced.wants_acknowledgement = true;
        }
        Some(message)
    }

    /// `send` gets whatever must go out on account of `message`.
    pub fn receive(&mut self, message: Message, mut send: impl FnMut(Message)) -> Received {
        match message {
            Message::Welcome(_) if self.is_open => Received::Nothing,
            Message::Welcome(Welcome { is_forgotten: true, .. }) => Received::Forgotten,
            Message::Welcome(_) => {
                self.is_open = true;
                self.channel.resend().into_iter().for_each(send);
                let is_first = !std::mem::replace(&mut self.was_welcomed, true);
                if is_first { Received::Message(message) } else { Received::Nothing }
            }
            Message::Sequenced(sequenced) => match self.channel.receive(*sequenced, &mut send) {
                Ok(message) => message.map_or(Received::Nothing, Received::Message),
                Err(why) => Received::Message(Message::Failure(Failure::other(why))),
            },
            // A refusal is part of no session.
            message => Received::Message(message),
        }
    }

    pub fn on_closed(&mut self) {
        self.is_open = false;
    }

    pub fn was_welcomed(&self) -> bool {
        self.was_welcomed
    }

    pub fn is_open(&self) -> bool {
        self.is_open
    }

    /// Call it every [`ACKNOWLEDGE_EVERY`](crate::ACKNOWLEDGE_EVERY).
    pub fn overdue_acknowledgement(&mut self) -> Option<Message> {
        self.is_open.then(|| self.channel.overdue_acknowledgement()).flatten()
    }
}
