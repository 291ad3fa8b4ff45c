//! How a process tells its launcher that it is alive, how the job stands, and that it is done.
//!
//! Messages are loopback datagrams, which never block a sender and leave no file behind. Each
//! carries a random key that only one start of one process knows, so neither a stranger nor a
//! replaced process can speak for it.

use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, UdpSocket};
use std::process::Command;
use std::time::Duration;

use oarlock_status::Placement;
use socket2::SockRef;

const HOST: Ipv4Addr = Ipv4Addr::LOCALHOST;
/// Holds `BEAT_PORT:FINISH_PORT:KEY`.
const VARIABLE: &str = "OARLOCK_HEARTBEAT";
const QUEUE_BYTES: usize = 4 << 20;
/// A flood must not keep the launcher from its other work.
const MAX_READ_AT_ONCE: usize = 16_384;

/// The key, the kind of message, and what that holds.
type Words = [u64; 8];
const BEAT: u64 = 0;
const STANDING: u64 = 1;
const FINISHED: u64 = 2;
const DRAINED: u64 = 3;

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
        self.send(self.beat_port, &[BEAT, millis, progress]);
    }

    /// From the coordinator, while the job runs. Like a beat, it may be lost.
    pub fn describe(&self, job: &Placement) {
        let flags = u64::from(job.is_settled) | u64::from(job.has_fixed_trainers) << 1;
        let (servers, room) = (job.holders.len() as u64, job.room_bytes.unwrap_or(u64::MAX));
        let words = [
            STANDING,
            flags,
            job.replicas.into(),
            servers,
            job.trainers.into(),
            job.table_bytes,
            room,
        ];
        if job.is_running {
            self.send(self.beat_port, &words);
        }
    }

    /// Says that the job goes on without this server.
    pub fn drained(&self) {
        self.send(self.finish_port, &[DRAINED]);
    }

    /// Says that the job is complete and its results are on disk.
    pub fn finished(&self) {
        self.send(self.finish_port, &[FINISHED]);
    }

    fn parse(text: &str) -> Option<Heartbeat> {
        let mut fields = text.split(':');
        let (beat_port, finish_port) = (fields.next()?.parse().ok()?, fields.next()?.parse().ok()?);
        let key = fields.next()?.parse().ok()?;
        Some(Heartbeat { socket: open_socket().ok()?, beat_port, finish_port, key })
    }

    fn send(&self, port: u16, message: &[u64]) {
        let mut words: Words = [self.key, 0, 0, 0, 0, 0, 0, 0];
        words[1..=message.len()].copy_from_slice(message);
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
    Standing(Standing),
    Finished,
    Drained,
}

/// Of a job whose every shard has a holder.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Standing {
    /// Whether no shards are to move.
    pub is_settled: bool,
    pub has_fixed_trainers: bool,
    pub replicas: u64,
    pub servers: u64,
    pub trainers: u64,
    /// Of one copy of all rows, and the most that a server has room for.
    pub table_bytes: u64,
    pub room_bytes: u64,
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
        let read = |words: Words| match words[1..] {
            [BEAT, millis, progress, ..] => {
                Some(Report::Beat { timeout: Duration::from_millis(millis), progress })
            }
            [STANDING, flags, replicas, servers, trainers, table_bytes, room_bytes] => {
                let (is_settled, has_fixed_trainers) = (flags & 1 != 0, flags & 2 != 0);
                Some(Report::Standing(Standing {
                    is_settled,
                    has_fixed_trainers,
                    replicas,
                    servers,
                    trainers,
                    table_bytes,
                    room_bytes,
                }))
            }
            [FINISHED, ..] => Some(Report::Finished),
            [DRAINED, ..] => Some(Report::Drained),
            _ => None,
        };
        let all = waiting(&self.beats).chain(waiting(&self.finishes));
        all.filter_map(move |words| Some((words[0], read(words)?)))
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

fn waiting(socket: &UdpSocket) -> impl Iterator<Item = Words> {
    let receive = || {
        let mut words = [[0; 8]; 8];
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
