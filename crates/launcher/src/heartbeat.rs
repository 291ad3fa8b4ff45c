//! How a process tells its launcher that it is alive, and that the job is done.
//!
//! Messages are loopback datagrams, which never block a sender and leave no file behind. Each
//! carries a random key that only one start of one process knows, so neither a stranger nor a
//! replaced process can speak for it.

use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, UdpSocket};
use std::process::Command;
use std::time::Duration;

use socket2::SockRef;

const HOST: Ipv4Addr = Ipv4Addr::LOCALHOST;
/// Holds `BEAT_PORT:FINISH_PORT:KEY`.
const VARIABLE: &str = "OARLOCK_HEARTBEAT";
const QUEUE_BYTES: usize = 4 << 20;
/// A flood must not keep the launcher from its other work.
const MAX_READ_AT_ONCE: usize = 16_384;

/// A process's line to the launcher that started it.
pub struct Heartbeat {
    socket: UdpSocket,
    beat_port: u16,
    finish_port: u16,
    key: u64,
}

impl Heartbeat {
    /// Gives `None` when this process is not under the launcher.
    pub fn from_env() -> Option<Heartbeat> {
        Heartbeat::parse(&std::env::var(VARIABLE).ok()?)
    }

    /// Says that this process is alive, and is to be replaced if it is silent for `timeout`.
    /// Never blocks or fails. Call it about every fifth of `timeout`, and at least once a second.
    ///
    /// A `progress` above any reported before in the launch renews every process's restarts.
    pub fn beat(&self, timeout: Duration, progress: u64) {
        let millis = u64::try_from(timeout.as_millis()).unwrap_or(u64::MAX);
        self.send(self.beat_port, [self.key, millis, progress]);
    }

    /// Says that the job is complete and its results are on disk.
    pub fn finished(&self) {
        self.send(self.finish_port, [self.key, 0, 0]);
    }

    fn parse(text: &str) -> Option<Heartbeat> {
        let mut fields = text.split(':');
        let (beat_port, finish_port) = (fields.next()?.parse().ok()?, fields.next()?.parse().ok()?);
        let key = fields.next()?.parse().ok()?;
        Some(Heartbeat { socket: open_socket().ok()?, beat_port, finish_port, key })
    }

    fn send(&self, port: u16, words: [u64; 3]) {
        self.socket.send_to(words.map(u64::to_le_bytes).as_flattened(), (HOST, port)).ok();
    }
}

/// The launcher's end of every [`Heartbeat`].
pub(crate) struct Listener {
    beats: UdpSocket,
    /// A queue of its own, since beats fill theirs while the launcher is suspended.
    finishes: UdpSocket,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Report {
    Beat { timeout: Duration, progress: u64 },
    Finished,
}

impl Listener {
    pub fn open() -> io::Result<Listener> {
        let listener = Listener { beats: open_socket()?, finishes: open_socket()? };
        for socket in [&listener.beats, &listener.finishes] {
            // The system's default serves all but the largest clusters.
            SockRef::from(socket).set_recv_buffer_size(QUEUE_BYTES).ok();
        }
        Ok(listener)
    }

    /// Tells a process where to report, and gives the key that its reports will carry.
    pub fn invite(&self, command: &mut Command) -> io::Result<u64> {
        let key = getrandom::u64().map_err(io::Error::other)?;
        command.env(VARIABLE, self.address(key)?);
        Ok(key)
    }

    /// The reports that have arrived, each with its key.
    pub fn reports(&self) -> impl Iterator<Item = (u64, Report)> {
        let beats = waiting(&self.beats).map(|[key, millis, progress]| {
            (key, Report::Beat { timeout: Duration::from_millis(millis), progress })
        });
        beats.chain(waiting(&self.finishes).map(|[key, ..]| (key, Report::Finished)))
    }

    fn address(&self, key: u64) -> io::Result<String> {
        let (beats, finishes) = (self.beats.local_addr()?, self.finishes.local_addr()?);
        Ok(format!("{}:{}:{key}", beats.port(), finishes.port()))
    }
}

fn open_socket() -> io::Result<UdpSocket> {
    let socket = UdpSocket::bind((HOST, 0))?;
    socket.set_nonblocking(true)?;
    Ok(socket)
}

fn waiting(socket: &UdpSocket) -> impl Iterator<Item = [u64; 3]> {
    let receive = || {
        let mut words = [[0; 8]; 3];
        match socket.recv(words.as_flattened_mut()) {
            Ok(length) if length == size_of_val(&words) => {
                Some(Some(words.map(u64::from_le_bytes)))
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => None,
            _ => Some(None),
        }
    };
    std::iter::from_fn(receive).take(MAX_READ_AT_ONCE).flatten()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_queue_full_of_beats_neither_blocks_nor_loses_the_finish() {
        let listener = Listener::open().unwrap();
        let heartbeat = Heartbeat::parse(&listener.address(7).unwrap()).unwrap();
        heartbeat.socket.send_to(b"junk", (HOST, heartbeat.beat_port)).unwrap();
        heartbeat.beat(Duration::MAX, 3);
        (0..30_000).for_each(|_| heartbeat.beat(Duration::ZERO, 0));
        heartbeat.finished();
        std::thread::sleep(Duration::from_millis(200));
        let reports: Vec<_> = listener.reports().collect();
        let timeout = Duration::from_millis(u64::MAX);
        assert_eq!(reports.first(), Some(&(7, Report::Beat { timeout, progress: 3 })));
        assert_eq!(reports.last(), Some(&(7, Report::Finished)));
    }

    #[test]
    fn a_malformed_address_means_no_launcher() {
        for text in ["", "1:2", "1:99999:3", "a:b:c"] {
            assert!(Heartbeat::parse(text).is_none());
        }
    }
}
