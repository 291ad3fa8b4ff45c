//! Starts a cluster's processes on this machine, restarts them, and sees that none outlives it.
//!
//! The launcher knows the `PADDLE_*` variables and nothing about training, so it runs any
//! program. One that sends a [`Heartbeat`] is also replaced when it freezes. Unix only.

mod clock;
mod cluster;
mod console;
mod error;
mod exit;
mod gpus;
mod heartbeat;
mod identity;
mod layout;
mod logs;
mod member;
mod process;
mod progress;
mod requests;
mod signals;
mod supervisor;
mod watching;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use cluster::Cluster;
use console::Console;
pub use error::LaunchError;
use error::{Cause, Failure};
pub use heartbeat::Heartbeat;
pub use identity::users_token;
use layout::Layout;
pub use layout::{FIRST_SERVERS_VARIABLE, Places, StorePort};
use logs::LogDir;
pub use member::MAX_PER_ROLE;
pub use requests::{Resize, ResizeError};
use signals::Signals;
use supervisor::{Death, Verdict};
pub use watching::{METRICS_VARIABLE, STATUS_VARIABLE};

/// A cluster, or the share of one that is to run on this machine.
#[derive(Clone, Debug)]
pub struct Launch {
    /// The job's servers.
    pub servers: Places,
    /// The job's trainers.
    pub trainers: Places,
    /// The job's heter workers, stage by stage.
    pub heter_stages: Vec<Places>,
    /// The stages, counted from 1, whose workers compute on GPUs.
    pub gpu_stages: Vec<usize>,
    /// This machine's GPUs to hand out, as `CUDA_VISIBLE_DEVICES` names them. With none, every
    /// process sees what the launcher does.
    pub gpus: Vec<String>,
    /// Where server 0 hosts the KV store.
    pub store: StorePort,
    /// How often each killed or frozen process is started again while the job makes no progress.
    pub max_restart: usize,
    /// Receives `serverlog.i`, `workerlog.i`, `heterlog.i` and `pids.json`.
    pub log_dir: PathBuf,
    /// The `HOST:PORT` of the status page. Port 0 takes a free one.
    pub status: Option<String>,
    /// That of the first process's metrics, which the others' follow.
    pub metrics: Option<String>,
    /// What every process runs.
    pub program: Program,
}

/// A program and its arguments.
#[derive(Clone, Debug)]
pub struct Program {
    /// A `.py` script runs through `python3`, and anything else directly.
    pub path: OsString,
    /// What follows it on the command line.
    pub args: Vec<OsString>,
}

impl Launch {
    /// Runs the cluster to its end. It succeeds if every process exits 0 in the end, or if the job
    /// is reported [finished](Heartbeat::finished) and no process that said so fails by itself.
    ///
    /// The output of the first trainer here, or else of the first process, is relayed as it comes.
    /// SIGINT and SIGTERM stop the cluster; they do not get their default action back afterwards,
    /// so the caller should exit soon.
    pub fn run(&self) -> Result<(), LaunchError> {
        let mut layout = Layout::new(self)?;
        let mut logs = LogDir::create(&self.log_dir, layout.members())?;
        let signals = Signals::watch().map_err(Cause::system("watch for signals"))?;
        let mut console = Console::open().map_err(Cause::system("relay output"))?;

        let verdict = Cluster::start(self, &mut layout, &mut logs, &mut console)
            .and_then(|cluster| cluster.supervise(&signals));
        console.finish();
        Ok(explain(verdict?, &logs)?)
    }
}

impl Program {
    /// The command that runs it.
    pub fn command(&self) -> Command {
        if Path::new(&self.path).extension().is_some_and(|extension| extension == "py") {
            let mut command = Command::new("python3");
            command.arg("-u").arg(&self.path).args(&self.args);
            command
        } else {
            let mut command = Command::new(&self.path);
            command.args(&self.args);
            command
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
            let with_log = |death: Death| Failure {
                death,
                log: logs.path_of(death.member),
                tail: logs.tail(death.member),
            };
            Err(Cause::Failed(failures.into_iter().map(with_log).collect()))
        }
    }
}
