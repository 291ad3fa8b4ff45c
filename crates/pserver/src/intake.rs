//! The queue in front of a server's thread. Posting never blocks; links stop reading while it is full.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use oarlock_wire::Poller;

const MAX_WAITING_BYTES: usize = 16 << 20;
/// What any input counts as, so that no more than a few hundred wait.
const LEAST_BYTES: usize = MAX_WAITING_BYTES / 256;

pub(crate) struct Intake<T> {
    sender: Sender<(T, usize)>,
    waiting: Arc<AtomicUsize>,
    pub poller: Arc<Poller>,
}

pub(crate) struct Backlog<T> {
    receiver: Receiver<(T, usize)>,
    /// What had come by the last poll. No stream of other inputs can so starve the polled links.
    polled: VecDeque<(T, usize)>,
    waiting: Arc<AtomicUsize>,
    poller: Arc<Poller>,
}

pub(crate) fn intake<T>() -> io::Result<(Intake<T>, Backlog<T>)> {
    let ((sender, receiver), waiting) = (mpsc::channel(), Arc::new(AtomicUsize::new(0)));
    let poller = Arc::new(Poller::new()?);
    let intake = Intake { sender, waiting: waiting.clone(), poller: poller.clone() };
    Ok((intake, Backlog { receiver, polled: VecDeque::new(), waiting, poller }))
}

impl<T> Intake<T> {
    pub fn post(&self, input: T, bytes: usize) {
        let bytes = bytes.max(LEAST_BYTES);
        self.waiting.fetch_add(bytes, Relaxed);
        if self.sender.send((input, bytes)).is_err() {
            self.waiting.fetch_sub(bytes, Relaxed);
        }
        self.poller.wake();
    }

    pub fn is_full(&self) -> bool {
        self.waiting.load(Relaxed) >= MAX_WAITING_BYTES
    }
}

impl<T> Backlog<T> {
    /// It may give up sooner.
    pub fn next_within(&mut self, time: Duration) -> Option<T> {
        if self.polled.is_empty() {
            self.poller.poll(time);
            self.polled.extend(self.receiver.try_iter());
        }
        let (input, bytes) = self.polled.pop_front()?;
        self.waiting.fetch_sub(bytes, Relaxed);
        Some(input)
    }
}

impl<T> Drop for Backlog<T> {
    /// No link may go on waiting for a server that has ended.
    fn drop(&mut self) {
        for (_, bytes) in self.polled.drain(..).chain(self.receiver.try_iter()) {
            self.waiting.fetch_sub(bytes, Relaxed);
        }
    }
}
