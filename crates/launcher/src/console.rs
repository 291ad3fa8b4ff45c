//! Relays a process's output to the launcher's own, without ever making that process wait.

use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal, PipeReader, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use oarlock_status::log::{self, Level};

use crate::progress::ProgressLine;

const CHUNK_BYTES: usize = 8 << 10;
/// How far a slow reader may fall behind before it misses output. The log never misses any.
const MAX_BACKLOG_BYTES: usize = 16 << 20;
/// At the end, how long to wait for a reader that takes nothing, or a pipe that stays open.
const STALL_DEADLINE: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_micros(500);
const DEFAULT_WIDTH: u16 = 80;
/// No read gives an empty chunk, so one can mark the end.
const END_OF_OUTPUT: &[u8] = &[];

/// The launcher's standard output and standard error.
pub(crate) struct Console {
    stdout: Outlet,
    stderr: Outlet,
    pumps: Vec<JoinHandle<()>>,
}

/// A queue to a thread that writes one stream, and so takes any blocking upon itself.
#[derive(Clone)]
struct Outlet {
    /// Bounded by `backlog`, in bytes, since chunks differ in size a thousandfold.
    queue: Sender<Vec<u8>>,
    backlog: Arc<Backlog>,
}

#[derive(Default)]
struct Backlog {
    bytes: AtomicUsize,
    has_overflowed: AtomicBool,
}

impl Console {
    pub fn open() -> io::Result<Console> {
        // Copies of the descriptors, because a stalled write must not hold the standard locks.
        let stdout = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        let stderr = File::from(io::stderr().as_fd().try_clone_to_owned()?);
        let redraws = stderr.is_terminal() && std::env::var_os("TERM").is_none_or(|t| t != "dumb");
        let share_screen = redraws && stdout.metadata()?.rdev() == stderr.metadata()?.rdev();
        let stderr = Outlet::start(stderr, redraws.then(ProgressLine::default))?;
        // On one screen, results must clear the progress line too.
        let stdout = if share_screen { stderr.clone() } else { Outlet::start(stdout, None)? };
        Ok(Console { stdout, stderr, pumps: Vec::new() })
    }

    /// Gives a child's stdout and stderr, which lead both to `log` and to the launcher's own.
    pub fn relay(&mut self, log: File) -> io::Result<(Stdio, Stdio)> {
        let stdout = self.start_pump(log.try_clone()?, self.stdout.clone())?;
        Ok((stdout, self.start_pump(log, self.stderr.clone())?))
    }

    /// Writes a line of the launcher's own to standard error.
    pub fn say(&self, line: &str) {
        self.stderr.send(own_line(line).as_bytes());
    }

    /// Waits for the last output of a child that has ended to reach its log.
    pub fn await_end_of_relay(&mut self) {
        wait_for_zero(|| self.pumps.iter().filter(|pump| !pump.is_finished()).count());
        self.pumps.clear();
    }

    /// Delivers what is left, for as long as it is being read. Call it once the child has ended.
    pub fn finish(mut self) {
        self.await_end_of_relay();
        self.stderr.send(END_OF_OUTPUT);
        if !self.stdout.drain() {
            self.stderr.send(
                log::line(
                    Level::INFO,
                    "some output was not read in time; workerlog.0 has all of it",
                )
                .as_bytes(),
            );
        }
        self.stderr.drain();
    }

    fn start_pump(&mut self, log: File, outlet: Outlet) -> io::Result<Stdio> {
        let (reader, writer) = io::pipe()?;
        self.pumps.push(thread::Builder::new().spawn(move || pump(reader, log, outlet))?);
        Ok(writer.into())
    }
}

pub(crate) fn own_line(text: &str) -> String {
    log::line(Level::INFO, format_args!("launcher: {text}"))
}

fn pump(mut pipe: PipeReader, mut log: File, outlet: Outlet) {
    let mut buffer = [0; CHUNK_BYTES];
    loop {
        match pipe.read(&mut buffer) {
            Ok(length @ 1..) => {
                // A full disk is no reason to stop showing the output.
                log.write_all(&buffer[..length]).ok();
                outlet.send(&buffer[..length]);
            }
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            _ => return,
        }
    }
}

impl Outlet {
    fn start(stream: File, progress: Option<ProgressLine>) -> io::Result<Outlet> {
        let (queue, chunks) = channel();
        let outlet = Outlet { queue, backlog: Arc::default() };
        let backlog = Arc::clone(&outlet.backlog);
        thread::Builder::new().spawn(move || deliver(chunks, &backlog, stream, progress))?;
        Ok(outlet)
    }

    fn send(&self, chunk: &[u8]) {
        if self.backlog.bytes.load(SeqCst) >= MAX_BACKLOG_BYTES {
            self.backlog.has_overflowed.store(true, SeqCst);
            return;
        }
        self.backlog.bytes.fetch_add(cost_of(chunk), SeqCst);
        self.queue.send(chunk.to_vec()).ok();
    }

    /// Waits for the queue to empty, and says whether nothing was lost to a slow reader.
    fn drain(&self) -> bool {
        wait_for_zero(|| self.backlog.bytes.load(SeqCst))
            && !self.backlog.has_overflowed.load(SeqCst)
    }
}

fn deliver(
    chunks: Receiver<Vec<u8>>,
    backlog: &Backlog,
    mut stream: File,
    mut progress: Option<ProgressLine>,
) {
    for chunk in chunks {
        let redrawn = progress.as_mut().map(|line| match chunk.as_slice() {
            END_OF_OUTPUT => line.finish(),
            chunk => line.render(chunk, width_of(&stream)),
        });
        // A closed stream means that its reader has seen enough, as `head` does.
        stream.write_all(redrawn.as_ref().unwrap_or(&chunk)).ok();
        backlog.bytes.fetch_sub(cost_of(&chunk), SeqCst);
    }
}

/// The memory that a queued chunk takes.
fn cost_of(chunk: &[u8]) -> usize {
    chunk.len() + size_of::<Vec<u8>>()
}

fn width_of(terminal: &File) -> usize {
    let columns = rustix::termios::tcgetwinsize(terminal).map(|size| size.ws_col);
    columns.ok().filter(|&columns| columns > 0).unwrap_or(DEFAULT_WIDTH).into()
}

/// Gives up, with `false`, once `remaining` has not fallen for [`STALL_DEADLINE`].
fn wait_for_zero(remaining: impl Fn() -> usize) -> bool {
    let (mut lowest, mut since) = (usize::MAX, Instant::now());
    while since.elapsed() < STALL_DEADLINE {
        match remaining() {
            0 => return true,
            now if now < lowest => (lowest, since) = (now, Instant::now()),
            _ => thread::sleep(POLL),
        }
    }
    false
}
