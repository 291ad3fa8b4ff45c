//! One end of a session: numbers its messages, so that each arrives once and in order over any
//! number of links.

use std::collections::VecDeque;
use std::time::Duration;

use crate::Message;
use crate::proto::{self, Sequenced};

/// How often to call [`Channel::overdue_acknowledgement`].
pub const ACKNOWLEDGE_EVERY: Duration = Duration::from_millis(500);
/// Far more than a peer that reads its messages leaves unacknowledged.
const MAX_UNACKNOWLEDGED: usize = 1 << 16;

/// Names a session among those of one server. Later ones are larger.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PeerId(pub u64);

impl PeerId {
    /// The server that the coordinator runs on, as the coordinator sees it.
    pub const OWN: Self = Self(0);
}

#[derive(Default)]
pub struct Channel {
    unacknowledged: VecDeque<Message>,
    /// How many of this end's messages the other has.
    acknowledged: u64,
    /// How many of the other end's have arrived, and how many of those it has been told of.
    received: u64,
    told: u64,
    /// `received` at the last look for an overdue acknowledgement.
    due: u64,
}

impl Channel {
    /// Keeps `message`, and gives it in the form to send.
    pub fn send(&mut self, message: Message) -> Message {
        self.unacknowledged.push_back(message.clone());
        self.wrap(self.sent(), Some(message), false)
    }

    /// Gives a message the first time that it arrives. `reply` gets any acknowledgement that is asked for.
    pub fn receive(
        &mut self,
        Sequenced { number, message, received, wants_acknowledgement }: Sequenced,
        reply: impl FnOnce(Message),
    ) -> Result<Option<Message>, &'static str> {
        let message = message.and_then(|message| message.body);
        if received > self.sent() || (message.is_some() && number > self.received + 1) {
            return Err("its messages are out of order");
        }
        self.unacknowledged.drain(..received.saturating_sub(self.acknowledged) as usize);
        self.acknowledged = self.acknowledged.max(received);
        let is_new = message.is_some() && number > self.received;
        self.received += u64::from(is_new);
        if wants_acknowledgement {
            reply(self.wrap(0, None, false));
        }
        Ok(message.filter(|_| is_new))
    }

    /// What a new link begins with.
    pub fn resend(&mut self) -> Vec<Message> {
        let kept = Vec::from_iter((self.acknowledged + 1..).zip(self.unacknowledged.clone()));
        let again =
            kept.into_iter().map(|(number, message)| self.wrap(number, Some(message), false));
        let mut messages = Vec::from_iter(again);
        messages.extend((!messages.is_empty()).then(|| self.ask_for_acknowledgement()));
        messages
    }

    pub fn ask_for_acknowledgement(&mut self) -> Message {
        self.wrap(0, None, true)
    }

    /// Most acknowledgements travel with a message. This is for those that have found none.
    pub fn overdue_acknowledgement(&mut self) -> Option<Message> {
        let due = std::mem::replace(&mut self.due, self.received);
        (self.told < due).then(|| self.wrap(0, None, false))
    }

    pub fn sent(&self) -> u64 {
        self.acknowledged + self.unacknowledged.len() as u64
    }

    pub fn acknowledged(&self) -> u64 {
        self.acknowledged
    }

    /// Whether the session must end, as the other side has stopped reading.
    pub fn is_overflowing(&self) -> bool {
        self.unacknowledged.len() > MAX_UNACKNOWLEDGED
    }

    fn wrap(&mut self, number: u64, body: Option<Message>, wants_acknowledgement: bool) -> Message {
        self.told = self.received;
        let message = body.map(|body| Box::new(proto::Message { body: Some(body) }));
        let received = self.received;
        Message::Sequenced(Sequenced { number, message, received, wants_acknowledgement }.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::proto::Exported;

    fn numbered(number: u64) -> Message {
        Message::Exported(Exported { number, is_past: false })
    }

    /// Gives what was delivered, and what was replied.
    fn deliver(to: &mut Channel, messages: Vec<Message>) -> (Vec<Message>, Vec<Message>) {
        let (mut delivered, mut replies) = (Vec::new(), Vec::new());
        for message in messages {
            let Message::Sequenced(message) = message else { panic!("it has no number") };
            delivered.extend(to.receive(*message, |reply| replies.push(reply)).unwrap());
        }
        (delivered, replies)
    }

    #[test]
    fn what_a_broken_link_lost_arrives_once_over_the_next() {
        for arrived in 0..=3 {
            let (mut sender, mut receiver) = (Channel::default(), Channel::default());
            let mut sent = Vec::from_iter((0..3).map(|number| sender.send(numbered(number))));
            sent.truncate(arrived);
            let (first, _) = deliver(&mut receiver, sent);
            let (rest, replies) = deliver(&mut receiver, sender.resend());
            assert_eq!([first, rest].concat(), [0, 1, 2].map(numbered));
            deliver(&mut sender, replies);
            assert_eq!((sender.acknowledged(), sender.resend()), (3, Vec::new()));
        }
    }

    #[test]
    fn an_acknowledgement_goes_alone_only_if_no_message_has_carried_it() {
        let (mut sender, mut receiver) = (Channel::default(), Channel::default());
        deliver(&mut receiver, vec![sender.send(numbered(0))]);
        assert_eq!(receiver.overdue_acknowledgement(), None);
        assert!(receiver.overdue_acknowledgement().is_some());
        deliver(&mut receiver, vec![sender.send(numbered(1))]);
        assert_eq!(receiver.overdue_acknowledgement(), None);
        receiver.send(numbered(2));
        assert_eq!(receiver.overdue_acknowledgement(), None);
    }
}
