//! One child process, tied to the launcher's life together with all that it starts.

use std::io::{self, ErrorKind, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::process::{
    Pid, Signal, WaitId, WaitIdOptions, kill_process_group, test_kill_process_group, waitid,
};

use crate::error::Cause;
use crate::exit::Exit;

/// The guardian leads the child's process group and reads a pipe that only the launcher holds.
/// However the launcher dies, the pipe closes and the guardian kills the group, and the child's
/// own group if it has made one (as `timeout` does).
const GUARDIAN_SCRIPT: &str =
    r#"trap '' HUP INT TERM; read -r child; read -r _; kill -s KILL -- ${child:+"-$child"} 0"#;

/// How long killed processes get to vanish and free their ports. It is used up where init is
/// slow to reap orphans, which count as members of their group until then.
const VANISH_DEADLINE: Duration = Duration::from_secs(1);

/// A child and its descendants. Dropping it kills them all.
///
/// Neither child nor guardian is reaped before then, so their ids cannot pass to a stranger while
/// they may still be signalled.
pub(crate) struct Process {
    child: Child,
    guardian: Child,
    killed_at: Option<Instant>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum State {
    Running,
    /// Held by a signal such as SIGSTOP.
    Stopped,
    Ended(Exit),
}

impl Process {
    pub fn start(mut command: Command) -> Result<Process, Cause> {
        let mut guardian = start_guardian().map_err(Cause::system("start /bin/sh"))?;
        match command.process_group(Pid::from_child(&guardian).as_raw_pid()).spawn() {
            Ok(child) => {
                if let Some(pipe) = &mut guardian.stdin {
                    pipe.write_all(format!("{}\n", child.id()).as_bytes()).ok();
                }
                Ok(Process { child, guardian, killed_at: None })
            }
            Err(error) => {
                guardian.kill().and_then(|()| guardian.wait()).ok();
                Err(cannot_start(&command, error))
            }
        }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn state(&self) -> io::Result<State> {
        let changes = WaitIdOptions::EXITED | WaitIdOptions::STOPPED;
        let peek = changes | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let Some(status) = waitid(WaitId::Pid(Pid::from_child(&self.child)), peek)? else {
            return Ok(State::Running);
        };
        let killed = status.terminating_signal().map(Exit::Signal);
        Ok(status.exit_status().map(Exit::Code).or(killed).map_or(State::Stopped, State::Ended))
    }

    /// Signals the child and its descendants, and wakes any that are stopped so that they can act.
    pub fn signal(&self, signal: Signal) {
        // These fail only when there is nobody left to signal.
        for signal in [signal, Signal::CONT] {
            for group in self.groups() {
                kill_process_group(group, signal).ok();
            }
        }
    }

    /// Kills whatever is left of the child and its descendants, and says when that was first done.
    pub fn kill(&mut self) -> Instant {
        self.signal(Signal::KILL);
        *self.killed_at.get_or_insert_with(Instant::now)
    }

    fn groups(&self) -> [Pid; 2] {
        [Pid::from_child(&self.guardian), Pid::from_child(&self.child)]
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let deadline = self.kill() + VANISH_DEADLINE;
        loop {
            self.child.try_wait().ok();
            self.guardian.try_wait().ok();
            let is_empty = |group| test_kill_process_group(group).is_err();
            if self.groups().into_iter().all(is_empty) || Instant::now() >= deadline {
                break;
            }
            thread::sleep(Duration::from_micros(200));
        }
    }
}

fn start_guardian() -> io::Result<Child> {
    Command::new("/bin/sh")
        .args(["-c", GUARDIAN_SCRIPT, "launch-guardian"])
        .env_clear()
        .process_group(0)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
}

/// Tells a wrong program from a machine that is out of memory or processes.
fn cannot_start(command: &Command, error: io::Error) -> Cause {
    use ErrorKind::{InvalidFilename, InvalidInput, NotADirectory, NotFound, PermissionDenied};
    let is_unusable = Errno::from_io_error(&error) == Some(Errno::NOEXEC)
        || [NotFound, PermissionDenied, NotADirectory, InvalidFilename, InvalidInput]
            .contains(&error.kind());
    if is_unusable {
        Cause::Program { program: command.get_program().display().to_string(), error }
    } else {
        Cause::System { action: "start a process", error }
    }
}
