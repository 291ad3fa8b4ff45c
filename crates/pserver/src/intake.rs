//! The queue in front of a server's thread. Posting never blocks; links stop reading while it is full.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

const MAX_WAITING_BYTES: usize = 16 << 20;
/// What any input counts as, so that no more than a few hundred wait.
const LEAST_BYTES: usize = MAX_WAITING_BYTES / 256;

pub(crate) struct Intake<T> {
    sender: Sender<(T, usize)>,
    waiting: Arc<AtomicUsize>,
}

pub(crate) struct Backlog<T> {
    receiver: Receiver<(T, usize)>,
    waiting: Arc<AtomicUsize>,
}

pub(crate) fn intake<T>() -> (Intake<T>, Backlog<T>) {
    let ((sender, receiver), waiting) = (mpsc::channel(), Arc::new(AtomicUsize::new(0)));
    (Intake { sender, waiting: waiting.clone() }, Backlog { receiver, waiting })
}

impl<T> Intake<T> {
    pub fn post(&self, input: T, bytes: usize) {
        let bytes = bytes.max(LEAST_BYTES);
        self.waiting.fetch_add(bytes, Relaxed);
        if self.sender.send((input, bytes)).is_err() {
            self.waiting.fetch_sub(bytes, Relaxed);
        }
    }

    pub fn is_full(&self) -> bool {
        self.waiting.load(Relaxed) >= MAX_WAITING_BYTES
    }
}

impl<T> Backlog<T> {
    pub fn next_within(&self, time: Duration) -> Option<T> {
        let (input, bytes) = self.receiver.recv_timeout(time).ok()?;
        self.waiting.fetch_sub(bytes, Relaxed);
        Some(input)
    }
}

impl<T> Drop for Backlog<T> {
    /// No link may go on waiting for a server that has ended.
    fn drop(&mut self) {
        while self.next_within(Duration::ZERO).is_some() {}
    }
}
