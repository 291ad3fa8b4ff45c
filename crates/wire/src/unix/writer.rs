//! Writes frames to a socket: short ones at once on the sender's thread, and on a network thread
//! those that were queued, whatever did not fit, and pings.

use std::io::{self, ErrorKind, IoSlice, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use bytes::Buf;
use parking_lot::Mutex;
use tokio::io::Interest;
use tokio::sync::Notify;
use tokio::time::{MissedTickBehavior, interval};

use super::pieces::{END, PING, Pieces};
use super::watch::watch;
use crate::frames::{Bypass, Outgoing};
use crate::proto::Frame;

const SLICES_PER_WRITE: usize = 64;

pub(super) struct Writer {
    stream: Arc<UnixStream>,
    state: Mutex<State>,
    /// Notified when a sender has left bytes unwritten.
    has_rest: Notify,
}

#[derive(Default)]
struct State {
    unwritten: Pieces,
    /// How many frames have come from the queue.
    dequeued: u64,
}

impl Writer {
    pub fn new(stream: Arc<UnixStream>) -> Self {
        Self { stream, state: Mutex::default(), has_rest: Notify::new() }
    }

    pub async fn write(&self, frame: &Frame) -> io::Result<()> {
        self.add(Pieces::of(frame), 0);
        self.flush().await
    }

    /// Until the outbox is dropped.
    pub async fn run(self: &Arc<Self>, outgoing: Outgoing, ping_every: Duration) -> io::Result<()> {
        let Outgoing { mut frames, bypass, .. } = outgoing;
        bypass.get_or_init(|| Arc::downgrade(self) as _);
        let mut pings = interval(ping_every.max(Duration::from_millis(1)));
        pings.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                biased;
                frame = frames.recv() => match frame {
                    Some(frame) => self.add(Pieces::of(&frame), 1),
                    None => break,
                },
                () = self.has_rest.notified() => {}
                _ = pings.tick() => self.add(Pieces::signal(PING), 0),
            }
            self.flush().await?;
        }
        self.add(Pieces::signal(END), 0);
        self.flush().await
    }

    /// Whatever went wrong, the peer reads the end, and hangs up.
    pub fn shut_down(&self) {
        let _ = self.stream.shutdown(Shutdown::Write);
    }

    fn add(&self, pieces: Pieces, dequeued: u64) {
        let state = &mut *self.state.lock();
        state.unwritten.append(pieces);
        state.dequeued += dequeued;
    }

    async fn flush(&self) -> io::Result<()> {
        loop {
            let written = self.write_some(&mut self.state.lock().unwritten);
            match written {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    let watched = watch(self.stream.try_clone()?.into(), Interest::WRITABLE)?;
                    watched.writable().await?.retain_ready();
                }
                written => return written,
            }
        }
    }

    fn write_some(&self, bytes: &mut Pieces) -> io::Result<()> {
        while bytes.has_remaining() {
            let mut slices = [IoSlice::new(&[]); SLICES_PER_WRITE];
            let count = bytes.chunks_vectored(&mut slices);
            match (&*self.stream).write_vectored(&slices[..count]) {
                Ok(written) => bytes.advance(written),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

impl Bypass for Writer {
    fn offer(&self, frame: &Frame, queued: u64) -> bool {
        let is_next = |state: &State| state.dequeued == queued && !state.unwritten.has_remaining();
        let Some(mut state) = self.state.try_lock().filter(|state| is_next(state)) else {
            return false;
        };
        state.unwritten = Pieces::of(frame);
        // The network thread meets any error again.
        if self.write_some(&mut state.unwritten).is_err() {
            self.has_rest.notify_one();
        }
        true
    }
}
