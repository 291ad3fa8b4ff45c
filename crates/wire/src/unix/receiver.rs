//! Delivers a socket's messages: on its inbox's own threads while they are short, or else on a
//! network thread, which in any case notices silence and the link's end.

use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::io::Interest;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout_at};

use super::reader::Reader;
use super::watch::watch;
use crate::Inbox;
use crate::frames::{CUT, Joiner, SHORT_BYTES, SILENT, WHILE_FULL};
use crate::poller::{Polled, Remaining};

/// A peer that never pauses must not keep a thread from its other links.
const FRAMES_AT_ONCE: usize = 16;
/// How long a network thread keeps a link after a long frame.
const AFTER_LONG_FRAME: Duration = Duration::from_secs(1);

pub(super) struct Receiver {
    stream: Arc<UnixStream>,
    inbox: Arc<dyn Inbox>,
    /// The silence that closes the link.
    patience: Duration,
    state: Mutex<State>,
    /// Notified when the link has ended, or has brought a long frame.
    needs_network: Notify,
}

struct State {
    reader: Reader,
    joiner: Joiner,
    heard_at: Instant,
    long_at: Option<Instant>,
    end: Option<String>,
}

/// No delivery may follow the news that a link has closed.
struct EndOnDrop<'a>(&'a Receiver);

impl Receiver {
    pub fn new(
        stream: Arc<UnixStream>,
        reader: Reader,
        inbox: Arc<dyn Inbox>,
        patience: Duration,
    ) -> Arc<Self> {
        let (joiner, heard_at) = (Joiner::default(), Instant::now());
        let state = Mutex::new(State { reader, joiner, heard_at, long_at: None, end: None });
        Arc::new(Self { stream, inbox, patience, state, needs_network: Notify::new() })
    }

    /// Gives why the link closed.
    pub async fn run(self: Arc<Self>) -> String {
        let _end = EndOnDrop(&self);
        loop {
            let poller = self.inbox.poller();
            let polled = poller.and_then(|poller| poller.watch(self.clone()).ok());
            let can_be_polled = polled.is_some();
            while can_be_polled && !self.has_long_frames() {
                _ = timeout_at(self.deadline().into(), self.needs_network.notified()).await;
                if let Err(reason) = self.check() {
                    return reason;
                }
            }
            drop(polled);
            if let Err(reason) = self.read_while(|| !can_be_polled || self.has_long_frames()).await
            {
                return reason;
            }
        }
    }

    async fn read_while(&self, goes_on: impl Fn() -> bool) -> Result<(), String> {
        let watched = watch(self.stream.clone(), Interest::READABLE).or(Err(CUT))?;
        while goes_on() {
            let ready = timeout_at(self.deadline().into(), watched.readable()).await.ok();
            match (self.check()?, ready.transpose().or(Err(CUT))?) {
                (Remaining::Nothing, Some(mut ready)) => ready.clear_ready(),
                (Remaining::Refused, _) => sleep(WHILE_FULL).await,
                _ => tokio::task::yield_now().await,
            }
        }
        Ok(())
    }

    /// It reads before it judges, since this process may be the one that was frozen.
    fn check(&self) -> Result<Remaining, String> {
        let (now, state) = (Instant::now(), &mut *self.state.lock());
        let remaining = self.deliver(state);
        match &state.end {
            Some(reason) => Err(reason.clone()),
            None if now >= state.heard_at + self.patience => Err(SILENT.into()),
            None => Ok(remaining),
        }
    }

    fn deliver(&self, state: &mut State) -> Remaining {
        state.reader.expect_more();
        let mut deliver_next = || -> Result<Option<Remaining>, String> {
            if state.end.is_some() {
                return Ok(Some(Remaining::Nothing));
            }
            if self.inbox.is_full() {
                return Ok(Some(Remaining::Refused));
            }
            let Some(frame) = state.reader.next(&self.stream)? else {
                return Ok(Some(Remaining::Nothing));
            };
            state.joiner.add(frame)?.into_iter().for_each(|message| self.inbox.deliver(message));
            Ok(None)
        };
        let stop = (0..FRAMES_AT_ONCE).find_map(|_| deliver_next().transpose());
        let remaining = stop.unwrap_or(Ok(Remaining::More)).unwrap_or_else(|reason| {
            state.end = Some(reason);
            Remaining::Nothing
        });
        if std::mem::take(&mut state.reader.has_heard) || remaining == Remaining::Refused {
            state.heard_at = Instant::now();
        }
        if std::mem::take(&mut state.reader.longest) > SHORT_BYTES {
            state.long_at = Some(state.heard_at);
        }
        remaining
    }

    fn deadline(&self) -> Instant {
        self.state.lock().heard_at + self.patience
    }

    fn has_long_frames(&self) -> bool {
        let long_at = &mut self.state.lock().long_at;
        long_at.take_if(|at| at.elapsed() > AFTER_LONG_FRAME);
        long_at.is_some()
    }
}

impl Polled for Receiver {
    fn socket(&self) -> BorrowedFd<'_> {
        self.stream.as_fd()
    }

    fn read(&self, has_hung_up: bool) -> Remaining {
        let state = &mut *self.state.lock();
        let remaining = self.deliver(state);
        if state.end.is_some() || state.long_at.is_some() {
            self.needs_network.notify_one();
        }
        match remaining {
            // The end lies behind what a short read has taken, and no event will tell of it again.
            Remaining::Nothing if has_hung_up && state.end.is_none() => Remaining::More,
            remaining => remaining,
        }
    }
}

impl Drop for EndOnDrop<'_> {
    fn drop(&mut self) {
        self.0.state.lock().end.get_or_insert_default();
    }
}
