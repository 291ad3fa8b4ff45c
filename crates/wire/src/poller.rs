//! Lets a thread that has nothing to do wait on its links' sockets itself. A message then wakes that
//! thread alone, and none if it is busy.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::SeqCst};
use std::time::Duration;

use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Registry, Token, Waker};
use parking_lot::Mutex;

const WAKER: Token = Token(usize::MAX);
const EVENTS_AT_ONCE: usize = 256;

const IDLE: u8 = 0;
const WAITING: u8 = 1;
const WOKEN: u8 = 2;

pub struct Poller {
    polling: Mutex<Polling>,
    registry: Registry,
    waker: Waker,
    state: AtomicU8,
    /// By descriptor.
    links: Mutex<BTreeMap<Token, Arc<dyn Polled>>>,
}

struct Polling {
    poll: Poll,
    events: Events,
    /// The links that may have more to read, each with whether its peer has hung up.
    ready: VecDeque<(Token, bool)>,
}

pub(crate) trait Polled: Send + Sync {
    fn socket(&self) -> BorrowedFd<'_>;
    /// Delivers some of what has come.
    fn read(&self, has_hung_up: bool) -> Remaining;
}

/// What a read has left in a socket.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Remaining {
    Nothing,
    More,
    /// The inbox is full.
    Refused,
}

/// Dropping it takes a link out of its poller.
pub(crate) struct Watch<'a>(&'a Poller, Token);

impl Poller {
    pub fn new() -> io::Result<Self> {
        let poll = Poll::new()?;
        let (registry, waker) = (poll.registry().try_clone()?, Waker::new(poll.registry(), WAKER)?);
        let (events, ready) = (Events::with_capacity(EVENTS_AT_ONCE), VecDeque::new());
        let polling = Mutex::new(Polling { poll, events, ready });
        Ok(Self { polling, registry, waker, state: AtomicU8::new(IDLE), links: Mutex::default() })
    }

    /// Waits for a message or a [`wake`](Self::wake), and delivers what has come, on this thread.
    /// It may return early. Wakes until it returns are spent, so look for work afterwards.
    pub fn poll(&self, timeout: Duration) {
        let Polling { poll, events, ready } = &mut *self.polling.lock();
        let waits =
            !timeout.is_zero() && ready.is_empty() && self.state.swap(WAITING, SeqCst) == IDLE;
        // It fails only when a signal interrupts it.
        if (waits || self.has_links())
            && poll.poll(events, Some(if waits { timeout } else { Duration::ZERO })).is_ok()
        {
            for event in events.iter().filter(|event| event.token() != WAKER) {
                match ready.iter_mut().find(|(token, _)| *token == event.token()) {
                    Some((_, has_hung_up)) => *has_hung_up |= event.is_read_closed(),
                    None => ready.push_back((event.token(), event.is_read_closed())),
                }
            }
        }
        self.state.store(WOKEN, SeqCst);
        for _ in 0..ready.len() {
            let Some((token, has_hung_up)) = ready.pop_front() else { break };
            let link = self.links.lock().get(&token).cloned();
            match link.map_or(Remaining::Nothing, |link| link.read(has_hung_up)) {
                Remaining::Nothing => {}
                Remaining::More => ready.push_back((token, has_hung_up)),
                Remaining::Refused => {
                    // First next time, lest the links before it starve it.
                    ready.push_front((token, has_hung_up));
                    break;
                }
            }
        }
        self.state.store(IDLE, SeqCst);
    }

    /// Ends the present wait, or else the next.
    pub fn wake(&self) {
        if self.state.swap(WOKEN, SeqCst) == WAITING {
            // At worst the wait runs to its end.
            let _ = self.waker.wake();
        }
    }

    /// Whether any link relies on it.
    pub fn has_links(&self) -> bool {
        !self.links.lock().is_empty()
    }

    pub(crate) fn watch(&self, link: Arc<dyn Polled>) -> io::Result<Watch<'_>> {
        let socket = link.socket().as_raw_fd();
        let watch = Watch(self, Token(socket as usize));
        self.links.lock().insert(watch.1, link);
        self.registry.register(&mut SourceFd(&socket), watch.1, Interest::READABLE)?;
        Ok(watch)
    }
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        let link = self.0.links.lock().remove(&self.1);
        if let Some(link) = link {
            // It fails only if the link was never registered.
            let _ = self.0.registry.deregister(&mut SourceFd(&link.socket().as_raw_fd()));
        }
    }
}
