//! Links between processes of one host, over Unix sockets, which cost far less than HTTP/2 on TCP.
//!
//! A socket's name is abstract, and is made of the TCP address that it stands for. So it is found
//! only in its own network namespace, and ends with its process.
//!
//! A short message is written by the thread that sends it, and read by the one that wants it, if
//! that has a [`Poller`](crate::Poller). Network threads move the long ones, and ping.

mod pieces;
mod reader;
mod receiver;
mod watch;
mod writer;

use std::io;
use std::net::SocketAddr;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::io::Interest;
use tokio::net::UnixListener;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use self::reader::Reader;
use self::receiver::Receiver;
use self::watch::watch;
use self::writer::Writer;
use crate::Inbox;
use crate::frames::{CUT, MALFORMED, MAX_FRAME_BYTES, Outgoing, SILENT};
use crate::proto::Frame;
use crate::proto::frame::Content;

pub(crate) struct Socket {
    stream: Arc<UnixStream>,
    reader: Reader,
    writer: Arc<Writer>,
    timeout: Duration,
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
        let stream = Arc::new(stream.into_std().ok()?);
        let writer = Arc::new(Writer::new(stream.clone()));
        Some(Self { stream, reader: Reader::default(), writer, timeout })
    }

    /// Each side begins with one: the dialler with its token, and the other with nothing.
    pub async fn greet(&self, greeting: Bytes) -> io::Result<()> {
        let frame = Frame { content: Some(Content::Piece(greeting)) };
        timeout(self.timeout, self.writer.write(&frame)).await?
    }

    pub async fn greeting(&mut self) -> Result<Bytes, &'static str> {
        let watched = watch(self.stream.clone(), Interest::READABLE).or(Err(CUT))?;
        let first = async {
            loop {
                let mut ready = watched.readable().await.or(Err(CUT))?;
                match self.reader.next(&self.stream)? {
                    Some(Frame { content: Some(Content::Piece(greeting)) }) => return Ok(greeting),
                    Some(_) => return Err(MALFORMED),
                    None => ready.clear_ready(),
                }
            }
        };
        timeout(self.timeout, first).await.or(Err(SILENT))?
    }

    /// Sends what is `outgoing` and delivers what comes, until the link closes. Gives why it did.
    pub async fn run(self, outgoing: Outgoing, inbox: Arc<dyn Inbox>) -> String {
        let Self { stream, reader, writer, timeout } = self;
        let (_is_receiving, has_ended) = oneshot::channel::<()>();
        tokio::spawn(async move {
            tokio::select! {
                _ = writer.run(outgoing, timeout / 5) => {}
                // The grace lets the last messages out.
                () = async { _ = has_ended.await; sleep(timeout).await } => {}
            }
            writer.shut_down();
        });
        Receiver::new(stream, reader, inbox, timeout * 9 / 10).run().await
    }
}
