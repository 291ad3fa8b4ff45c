//! A shell command's output as a stream, whose end reports how the command fared.

use std::io::{self, ErrorKind, Read};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, sync_channel};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process_group};

use super::access::{Access, Reader};
use super::pipe::{Pipe, blocks_of};

/// The end of a long trace is what names the cause.
const STDERR_BYTES_KEPT: usize = 2000;
/// A process that the command left behind may hold its standard error open.
const STDERR_GRACE: Duration = Duration::from_secs(2);
const EXIT_POLL: Duration = Duration::from_millis(1);

pub(super) struct CommandOutput {
    /// The job's key and the command, as messages give them.
    described: String,
    timeout: Duration,
    child: Child,
    has_exited: bool,
    stdout: Reader,
    stderr: Arc<Mutex<Vec<u8>>>,
    stderr_closed: Receiver<()>,
    input_error: Receiver<io::Error>,
}

pub(super) enum Given<'a> {
    /// The last argument. The shell never reads it as code.
    Argument(&'a str),
    Input(Reader),
}

impl CommandOutput {
    pub fn start(key: &str, script: &str, given: Given, access: &Access) -> io::Result<Self> {
        let described = format!("`data.{key}` ({script})");
        let mut command = Command::new("sh");
        match &given {
            Given::Argument(path) => {
                let script = format!("{} \"$1\"", script.trim_end());
                command.args(["-c", &script, "sh", path]).stdin(Stdio::null())
            }
            Given::Input(_) => command.args(["-c", script]).stdin(Stdio::piped()),
        };
        if let Some(folder) = &access.command_folder {
            command.current_dir(folder);
        }
        // In a group of its own, so that all of a pipeline can be stopped.
        let spawned =
            command.stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0).spawn();
        let child = spawned
            .map_err(|error| io::Error::other(format!("{described} did not start: {error}")))?;

        let (stderr_open, stderr_closed) = sync_channel(0);
        let (send_input_error, input_error) = sync_channel(1);
        let mut output = CommandOutput {
            described,
            timeout: access.timeout,
            child,
            has_exited: false,
            stdout: Box::new(io::empty()),
            stderr: Arc::default(),
            stderr_closed,
            input_error,
        };
        if let Some(stdout) = output.child.stdout.take() {
            output.stdout = Box::new(Pipe::start(|| Ok(stdout), access)?);
        }
        if let Some(stderr) = output.child.stderr.take() {
            let kept = output.stderr.clone();
            thread::Builder::new().spawn(move || {
                for block in blocks_of(stderr).map_while(Result::ok) {
                    let mut kept = kept.lock();
                    kept.extend(block);
                    let excess = kept.len().saturating_sub(STDERR_BYTES_KEPT);
                    kept.drain(..excess);
                }
                drop(stderr_open);
            })?;
        }
        if let (Given::Input(mut input), Some(mut stdin)) = (given, output.child.stdin.take()) {
            // The error is sent before `stdin` closes, so it is there when the output ends.
            thread::Builder::new().spawn(move || match io::copy(&mut input, &mut stdin) {
                // A command such as `head` may choose to stop reading.
                Err(error) if error.kind() != ErrorKind::BrokenPipe => {
                    send_input_error.send(error).ok();
                }
                _ => {}
            })?;
        }
        Ok(output)
    }

    fn finish(&mut self) -> io::Result<()> {
        let status = self.wait()?;
        if let Ok(error) = self.input_error.try_recv() {
            return Err(error);
        }
        if status.success() {
            return Ok(());
        }
        self.stderr_closed.recv_timeout(STDERR_GRACE).ok();
        Err(self.failure(&match (status.code(), status.signal()) {
            (Some(code), _) => format!("failed with exit status {code}"),
            (None, signal) => format!("was killed by signal {}", signal.unwrap_or(0)),
        }))
    }

    fn wait(&mut self) -> io::Result<ExitStatus> {
        let start = Instant::now();
        while start.elapsed() < self.timeout {
            if let Some(status) = self.child.try_wait()? {
                self.has_exited = true;
                return Ok(status);
            }
            thread::sleep(EXIT_POLL);
        }
        Err(self.silence())
    }

    fn silence(&self) -> io::Error {
        let seconds = self.timeout.as_secs_f64();
        self.failure(&format!(
            "wrote nothing for {seconds} s and was stopped (`data.timeout_seconds` allows more)"
        ))
    }

    fn failure(&self, what: &str) -> io::Error {
        let stderr = self.stderr.lock();
        io::Error::other(match String::from_utf8_lossy(&stderr).trim() {
            "" => format!("{} {what}, with nothing on its standard error", self.described),
            stderr => format!("{} {what}; its standard error ends:\n{stderr}", self.described),
        })
    }
}

impl Read for CommandOutput {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.stdout.read(buffer) {
            Ok(0) if !buffer.is_empty() => self.finish().map(|()| 0),
            Err(error) if error.kind() == ErrorKind::TimedOut => Err(self.silence()),
            read => read,
        }
    }
}

impl Drop for CommandOutput {
    fn drop(&mut self) {
        // Until the child is reaped, its id cannot have passed to another process.
        if !self.has_exited {
            kill_process_group(Pid::from_child(&self.child), Signal::KILL).ok();
            self.wait().ok();
        }
    }
}
