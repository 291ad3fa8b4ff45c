//! Links between processes of one host, over Unix sockets, which cost far less than HTTP/2 on TCP.
//!
//! A socket's name is abstract, and is made of the TCP address that it stands for. So it is found
//! only in its own network namespace, and ends with its process.

mod pieces;

use std::io::{self, ErrorKind, IoSlice, Write};
use std::net::{Shutdown, SocketAddr};
use std::os::unix::net::UnixStream;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes};
use rustix::buffer::spare_capacity;
use rustix::io::Errno;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::net::UnixListener;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, MissedTickBehavior, Sleep, interval, sleep};

use self::pieces::Pieces;
use crate::Inbox;
use crate::frames::{self, CLOSED, CUT, Frames, MALFORMED, MAX_FRAME_BYTES, SILENT};
use crate::proto::Frame;
use crate::proto::frame::Content;

/// Two lengths that no frame has.
const PING: u32 = 0;
const END: u32 = u32::MAX;
/// A frame, with the lengths and padding of its pieces.
const MAX_BODY_BYTES: usize = 2 * MAX_FRAME_BYTES;
const SLICES_PER_WRITE: usize = 64;

pub(crate) struct Socket {
    /// Watched only for reading, or else every read by the peer would wake this side.
    stream: Arc<AsyncFd<UnixStream>>,
    timeout: Duration,
    silence: Pin<Box<Sleep>>,
}

/// `None` where the system has no abstract names.
pub(crate) fn listen(address: SocketAddr) -> Option<UnixListener> {
    UnixListener::bind(name_of(address)).ok()
}

fn name_of(address: SocketAddr) -> String {
    format!("\0oarlock/{address}")
}

impl Socket {
    pub async fn connect(address: SocketAddr, timeout: Duration) -> Option<Self> {
        Self::new(tokio::net::UnixStream::connect(name_of(address)).await.ok()?, timeout)
    }

    /// `None` if the peer is another user's: anyone may take an abstract name, and get the token.
    pub fn new(stream: tokio::net::UnixStream, timeout: Duration) -> Option<Self> {
        if stream.peer_cred().ok()?.uid() != rustix::process::geteuid().as_raw() {
            return None;
        }
        // The system grants what it can.
        let _ = socket2::SockRef::from(&stream).set_send_buffer_size(MAX_FRAME_BYTES);
        let stream = watch(stream.into_std().ok()?, Interest::READABLE).ok()?;
        Some(Self { stream: stream.into(), timeout, silence: Box::pin(sleep(timeout)) })
    }

    /// Each side begins with one: the dialler with its token, and the other with nothing.
    pub async fn greet(&self, greeting: Bytes) -> io::Result<()> {
        let frame = Frame { content: Some(Content::Piece(greeting)) };
        let written = write(self.stream.get_ref(), Pieces::of(&frame));
        tokio::time::timeout(self.timeout, written).await?
    }

    pub async fn greeting(&mut self) -> Result<Bytes, String> {
        let frame = tokio::time::timeout(self.timeout, self.next()).await.or(Err(SILENT))??;
        let Some(Content::Piece(greeting)) = frame.content else { return Err(MALFORMED.into()) };
        Ok(greeting)
    }

    /// Sends `frames` and delivers what comes, until the link closes. Gives why it did.
    pub async fn run(self, frames: mpsc::Receiver<Frame>, inbox: &dyn Inbox) -> String {
        let (stream, timeout) = (self.stream.clone(), self.timeout);
        let (_is_receiving, has_ended) = oneshot::channel::<()>();
        tokio::spawn(async move {
            tokio::select! {
                _ = send(stream.get_ref(), frames, timeout) => {}
                // The grace lets the last messages out.
                () = async { _ = has_ended.await; sleep(timeout).await } => {}
            }
            // Whatever went wrong, the peer reads the end, and hangs up.
            let _ = stream.get_ref().shutdown(Shutdown::Write);
        });
        frames::receive(self, inbox).await
    }

    async fn read(&mut self, len: usize) -> Result<Bytes, &'static str> {
        let mut bytes = Vec::with_capacity(len);
        while bytes.len() < len {
            self.silence.as_mut().reset(Instant::now() + self.timeout * 9 / 10);
            let ready = tokio::select! {
                biased;
                ready = self.stream.readable() => Some(ready.or(Err(CUT))?),
                // It reads once more, since this process may be the one that was frozen.
                () = &mut self.silence => None,
            };
            match rustix::io::read(self.stream.get_ref(), spare_capacity(&mut bytes)) {
                Ok(1..) | Err(Errno::INTR) => {}
                Err(Errno::AGAIN) => ready.ok_or(SILENT)?.clear_ready(),
                _ => return Err(CUT),
            }
        }
        Ok(bytes.into())
    }
}

impl Frames for Socket {
    async fn next(&mut self) -> Result<Frame, String> {
        loop {
            // A peer that never pauses must not keep this thread from its other links.
            tokio::task::coop::consume_budget().await;
            let frame = match self.read(size_of::<u32>()).await?.get_u32_le() {
                PING => continue,
                END => return Err(CLOSED.into()),
                len if len as usize > MAX_BODY_BYTES => None,
                len => Pieces::decode(self.read(len as usize).await?),
            };
            return Ok(frame.ok_or(MALFORMED)?);
        }
    }
}

async fn send(
    stream: &UnixStream,
    mut frames: mpsc::Receiver<Frame>,
    timeout: Duration,
) -> io::Result<()> {
    let mut pings = interval((timeout / 5).max(Duration::from_millis(1)));
    pings.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            biased;
            frame = frames.recv() => match frame {
                Some(frame) => write(stream, Pieces::of(&frame)).await?,
                None => return write(stream, &END.to_le_bytes()[..]).await,
            },
            _ = pings.tick() => write(stream, &PING.to_le_bytes()[..]).await?,
        }
    }
}

async fn write(mut stream: &UnixStream, mut bytes: impl Buf) -> io::Result<()> {
    while bytes.has_remaining() {
        let mut slices = [IoSlice::new(&[]); SLICES_PER_WRITE];
        let count = bytes.chunks_vectored(&mut slices);
        match stream.write_vectored(&slices[..count]) {
            Ok(written) => bytes.advance(written),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                let watched = watch(stream.try_clone()?, Interest::WRITABLE)?;
                watched.writable().await?.retain_ready();
            }
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

// Tokio's own sockets are always watched for writing too. `scripts/bench shapes` shows what wake-ups cost.
#[allow(unsafe_code)]
fn watch(stream: UnixStream, interest: Interest) -> io::Result<AsyncFd<UnixStream>> {
    // SAFETY: the stream owns its descriptor, and nothing here takes it out or replaces it.
    Ok(unsafe { AsyncFd::register_with_interest(stream, interest) }?)
}
