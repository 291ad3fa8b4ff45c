//! Starts a cluster's processes on this machine, and sees that none outlives it.
//!
//! The launcher knows the `PADDLE_*` variables and nothing about training, so it runs any
//! program. Unix only.

mod console;
mod error;
mod layout;
mod logs;
mod ports;
mod process;
mod progress;
mod signals;
mod supervisor;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

use console::Console;
pub use error::LaunchError;
use error::{Cause, Failure};
use layout::{Layout, Member};
use logs::LogDir;
use process::Process;
use signals::Signals;
use supervisor::{Order, Supervisor, Verdict};

/// A cluster to run on this machine.
#[derive(Clone, Debug)]
pub struct Launch {
    /// How many server processes to start.
    pub servers: usize,
    /// How many trainer processes to start.
    pub trainers: usize,
    /// Receives `serverlog.i`, `workerlog.i` and `pids.json`.
    pub log_dir: PathBuf,
    /// What every process runs: a `.py` script through `python3`, anything else directly.
    pub program: OsString,
    /// The program's arguments.
    pub args: Vec<OsString>,
}

impl Launch {
    /// Runs the cluster to its end, and succeeds only if every process exits 0.
    ///
    /// Trainer 0's output is relayed as it comes. SIGINT and SIGTERM stop the cluster; they do
    /// not get their default action back afterwards, so the caller should exit soon.
    pub fn run(&self) -> Result<(), LaunchError> {
        let layout = Layout::new(self.servers, self.trainers)?;
        let logs = LogDir::create(&self.log_dir)?;
        let signals = Signals::watch().map_err(Cause::system("watch for signals"))?;
        let mut console = Console::open().map_err(Cause::system("relay output"))?;

        let mut processes = Vec::new();
        for member in layout.members() {
            processes.push(self.start(member, &layout, &logs, &mut console)?);
        }
        logs.write_pids(&processes)?;
        let verdict = supervise(processes, &signals);
        console.finish();
        Ok(explain(verdict?, &logs)?)
    }

    fn start(
        &self,
        member: Member,
        layout: &Layout,
        logs: &LogDir,
        console: &mut Console,
    ) -> Result<Process, Cause> {
        let mut command = self.command();
        layout.set_variables(&mut command, member, logs.path());
        // Others write straight to their logs, where nothing that the launcher does can block them.
        let log = logs.open(member)?;
        let streams = if member == Member::Trainer(0) {
            console.relay(log)
        } else {
            log.try_clone().map(|copy| (Stdio::from(copy), Stdio::from(log)))
        };
        let (stdout, stderr) = streams.map_err(Cause::system("connect a log"))?;
        command.stdin(Stdio::null()).stdout(stdout).stderr(stderr);
        Process::start(member, command)
    }

    fn command(&self) -> Command {
        if Path::new(&self.program).extension().is_some_and(|extension| extension == "py") {
            let mut command = Command::new("python3");
            command.arg("-u").arg(&self.program).args(&self.args);
            command
        } else {
            let mut command = Command::new(&self.program);
            command.args(&self.args);
            command
        }
    }
}

/// Feeds exits and signals to the supervisor, and carries out its orders, until all have ended.
fn supervise(mut running: Vec<Process>, signals: &Signals) -> Result<Verdict, Cause> {
    let mut supervisor = Supervisor::new(running.iter().map(Process::member).collect());
    // Dropping a process waits for its descendants to vanish, which must not delay the others.
    let mut ended = Vec::new();
    loop {
        for mut process in std::mem::take(&mut running) {
            match process.exit().map_err(Cause::system("watch a process"))? {
                Some(exit) => {
                    supervisor.exited(process.member(), exit, Instant::now());
                    process.kill();
                    ended.push(process);
                }
                None => running.push(process),
            }
        }
        match supervisor.next_order(Instant::now()) {
            Some(Order::Signal(signal)) => running.iter().for_each(|each| each.signal(signal)),
            Some(Order::Finish) => return Ok(supervisor.verdict()),
            None => {}
        }
        if let Some(signal) = signals.wait() {
            supervisor.interrupted(signal, Instant::now());
        }
    }
}

/// Adds what the logs say to a verdict.
fn explain(verdict: Verdict, logs: &LogDir) -> Result<(), Cause> {
    match verdict {
        Verdict::Succeeded => Ok(()),
        Verdict::Interrupted(signal) => Err(Cause::Interrupted(signal)),
        Verdict::Lingered(servers) => {
            Err(Cause::Lingered { servers, log_dir: logs.path().to_owned() })
        }
        Verdict::Failed(failures) => {
            let with_log = |(member, exit)| Failure {
                member,
                exit,
                log: logs.path_of(member),
                tail: logs.tail(member),
            };
            Err(Cause::Failed(failures.into_iter().map(with_log).collect()))
        }
    }
}
