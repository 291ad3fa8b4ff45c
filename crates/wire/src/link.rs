//! A link carries messages both ways, in order, until it closes. It loses messages only by closing.

use std::sync::Arc;

use crate::{Message, Poller};

/// The sending end of a link. Dropping it closes the link after what was sent.
pub trait Outbox: Send {
    /// Never blocks. A link whose queue is full closes instead.
    fn send(&self, message: Message);
}

/// The receiving end of a link. Calls must return quickly: they run on network threads.
pub trait Inbox: Send + Sync {
    fn deliver(&self, message: Message);
    /// Called once, after the last delivery.
    fn closed(&self, reason: &str);
    /// Nothing listens at the address that is being dialled, so the process that did has ended.
    /// Dialling goes on.
    fn refused(&self) {}
    /// While true the link stops reading, which slows the sender down.
    fn is_full(&self) -> bool {
        false
    }
    /// One that its owner polls whenever it wants messages. Deliveries may then come from there.
    fn poller(&self) -> Option<&Poller> {
        None
    }
}

/// Opens links to servers.
pub trait Dialer: Send + Sync {
    /// Never blocks or calls `inbox` before returning. Keeps trying until the server answers or the
    /// outbox is dropped; what is sent meanwhile waits.
    fn dial(&self, server: usize, inbox: Box<dyn Inbox>) -> Box<dyn Outbox>;

    /// Likewise, for a server that it need not have been made with.
    fn dial_at(&self, server: usize, _address: &str, inbox: Box<dyn Inbox>) -> Box<dyn Outbox> {
        self.dial(server, inbox)
    }
}

/// A server, as its links see it.
pub trait Acceptor: Send + Sync {
    fn accept(&self, outbox: Box<dyn Outbox>) -> Box<dyn Inbox>;
}

/// Joins a trainer to a server in the same process, with no socket and no copy.
pub struct LocalDialer(pub Arc<dyn Acceptor>);

struct LocalOutbox(Arc<dyn Inbox>);

impl Dialer for LocalDialer {
    fn dial(&self, _: usize, inbox: Box<dyn Inbox>) -> Box<dyn Outbox> {
        Box::new(LocalOutbox(self.0.accept(Box::new(LocalOutbox(inbox.into()))).into()))
    }
}

impl Outbox for LocalOutbox {
    fn send(&self, message: Message) {
        self.0.deliver(message);
    }
}

impl Drop for LocalOutbox {
    fn drop(&mut self) {
        // Not on this thread, which may be inside `dial` and hold the inbox's lock.
        let inbox = self.0.clone();
        if std::thread::Builder::new().spawn(move || inbox.closed("it closed the link")).is_err() {
            self.0.closed("it closed the link");
        }
    }
}
