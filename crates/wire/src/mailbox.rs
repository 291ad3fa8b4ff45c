//! Links for a thread that would rather wait for messages than be called with them.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::Instant;

use crate::{Dialer, Inbox, Message, Outbox};

/// Peers answer one request at a time, so this many unread messages mean that one has gone wrong.
const MAX_UNREAD: usize = 4096;

/// A link's number, with its next message or why it closed.
pub type Mail = (u64, Result<Message, String>);

pub struct Mailbox {
    sender: SyncSender<Mail>,
    receiver: Receiver<Mail>,
    dials: u64,
}

struct Slot {
    link: u64,
    sender: SyncSender<Mail>,
    has_overflowed: AtomicBool,
}

impl Default for Mailbox {
    fn default() -> Self {
        let (sender, receiver) = mpsc::sync_channel(MAX_UNREAD);
        Self { sender, receiver, dials: 0 }
    }
}

impl Mailbox {
    /// Opens a link with `greeting`, and gives the number that its mail will carry.
    pub fn dial(
        &mut self,
        dialer: &dyn Dialer,
        peer: usize,
        greeting: Message,
    ) -> (u64, Box<dyn Outbox>) {
        self.dials += 1;
        let slot = Slot {
            link: self.dials,
            sender: self.sender.clone(),
            has_overflowed: AtomicBool::new(false),
        };
        let outbox = dialer.dial(peer, Box::new(slot));
        outbox.send(greeting);
        (self.dials, outbox)
    }

    /// `None` once the deadline has passed.
    pub fn next(&self, deadline: Instant) -> Option<Mail> {
        self.receiver.recv_timeout(deadline.saturating_duration_since(Instant::now())).ok()
    }
}

impl Inbox for Slot {
    /// Nothing may follow a gap, so the reader meets its deadline instead.
    fn deliver(&self, message: Message) {
        if self.has_overflowed.load(Relaxed)
            || self.sender.try_send((self.link, Ok(message))).is_err()
        {
            self.has_overflowed.store(true, Relaxed);
        }
    }

    fn closed(&self, reason: &str) {
        // Likewise.
        let _ = self.sender.try_send((self.link, Err(reason.to_owned())));
    }
}
