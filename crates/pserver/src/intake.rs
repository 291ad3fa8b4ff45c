//! The queue in front of a server's thread. Posting never blocks; links stop reading while it is full.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

const MAX_WAITING: usize = 256;

pub(crate) struct Intake<T> {
    sender: Sender<T>,
    waiting: Arc<AtomicUsize>,
}

pub(crate) struct Backlog<T> {
    receiver: Receiver<T>,
    waiting: Arc<AtomicUsize>,
}

pub(crate) fn intake<T>() -> (Intake<T>, Backlog<T>) {
    let ((sender, receiver), waiting) = (mpsc::channel(), Arc::new(AtomicUsize::new(0)));
    (Intake { sender, waiting: waiting.clone() }, Backlog { receiver, waiting })
}

impl<T> Intake<T> {
    pub fn post(&self, input: T) {
        self.waiting.fetch_add(1, Relaxed);
        if self.sender.send(input).is_err() {
            self.waiting.fetch_sub(1, Relaxed);
        }
    }

    pub fn is_full(&self) -> bool {
        self.waiting.load(Relaxed) >= MAX_WAITING
    }
}

impl<T> Backlog<T> {
    pub fn next(&self) -> Option<T> {
        self.taken(self.receiver.recv().ok())
    }

    pub fn next_within(&self, time: Duration) -> Option<T> {
        self.taken(self.receiver.recv_timeout(time).ok())
    }

    pub fn next_waiting(&self) -> Option<T> {
        self.taken(self.receiver.try_recv().ok())
    }

    fn taken(&self, input: Option<T>) -> Option<T> {
        self.waiting.fetch_sub(usize::from(input.is_some()), Relaxed);
        input
    }
}
