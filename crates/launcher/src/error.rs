//! Why a launch failed, in words and as an exit code.

use std::path::PathBuf;
use std::{fmt, io};

use crate::exit::Exit;
use crate::member::{MAX_PER_ROLE, Member};
use crate::signals::signal_name;
use crate::supervisor::{Death, SERVER_LINGER};

/// Peers mostly repeat one another, so a few of them say enough.
const MAX_PEERS_SHOWN: usize = 4;

/// Why a launch did not succeed.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct LaunchError(#[from] Cause);

impl LaunchError {
    /// The code that the launcher should exit with: 2 for a mistake in using it, 128 plus the
    /// signal that interrupted it, the failing process's own code, or else 1.
    pub fn exit_code(&self) -> u8 {
        let code = match &self.0 {
            Cause::Count { .. } | Cause::Program { .. } | Cause::LogDir { .. } => 2,
            Cause::Interrupted(signal) => 128 + signal,
            Cause::Failed(failures) => match failures.first().map(|failure| failure.death.exit) {
                Some(Exit::Code(code)) => code,
                _ => 1,
            },
            Cause::Lingered { .. } | Cause::System { .. } => 1,
        };
        u8::try_from(code).unwrap_or(1)
    }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Cause {
    #[error("{flag} is {count}; it must be from 1 to {MAX_PER_ROLE}")]
    Count { flag: &'static str, count: usize },
    #[error(
        "cannot run `{program}`: {error}; give an executable on PATH, or a path such as ./train.sh"
    )]
    Program { program: String, error: io::Error },
    #[error("cannot write {}: {error}; choose another --log-dir", .path.display())]
    LogDir { path: PathBuf, error: io::Error },
    #[error("the launcher cannot {action}: {error}")]
    System { action: &'static str, error: io::Error },
    #[error("stopped by {}", signal_name(*.0))]
    Interrupted(i32),
    #[error(
        "every trainer finished, but {SERVER_LINGER:?} later the launcher had to stop {}; \
         see the logs in {}",
        .servers.iter().map(Member::to_string).collect::<Vec<_>>().join(", "),
        .log_dir.display()
    )]
    Lingered { servers: Vec<Member>, log_dir: PathBuf },
    /// The cause comes first, then the peers that failed before they were told to stop.
    #[error(fmt = describe_failures)]
    Failed(Vec<Failure>),
}

/// A process that failed, and its last words.
#[derive(Debug)]
pub(crate) struct Failure {
    pub death: Death,
    pub log: PathBuf,
    pub tail: Vec<String>,
}

impl Cause {
    pub fn system(action: &'static str) -> impl FnOnce(io::Error) -> Cause {
        move |error| Cause::System { action, error }
    }
}

fn describe_failures(failures: &[Failure], f: &mut fmt::Formatter) -> fmt::Result {
    let Some((cause, peers)) = failures.split_first() else { return Ok(()) };
    let ending = if cause.tail.is_empty() { "is empty" } else { "ends:" };
    write!(f, "{}; its log, {}, {ending}", cause.death, cause.log.display())?;
    for line in &cause.tail {
        write!(f, "\n    {line}")?;
    }
    let (echoes, others): (Vec<_>, Vec<_>) = peers.iter().partition(|peer| peer.echoes(cause));
    // A process can take longer to exit than the peers that it brings down, so theirs count too.
    for peer in others.iter().take(MAX_PEERS_SHOWN) {
        write!(f, "\nalso, {}", peer.death)?;
        if let Some(last_line) = peer.tail.last() {
            write!(f, ": {last_line}")?;
        }
    }
    match echoes.as_slice() {
        [] => Ok(()),
        [peer] => write!(f, "\n{} ended the same way", peer.death.member),
        _ => write!(f, "\n{} other processes ended the same way", echoes.len()),
    }
}

impl Failure {
    fn echoes(&self, other: &Failure) -> bool {
        self.death.exit == other.death.exit && self.tail.last() == other.tail.last()
    }
}

impl fmt::Display for Death {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let froze = if self.was_frozen { "froze and " } else { "" };
        write!(f, "{} {froze}{}", self.member, self.exit)?;
        match self.spent_restarts {
            None => Ok(()),
            Some(0) => write!(f, ", and --max-restart is 0"),
            Some(limit) => {
                write!(f, ", and has used up its restarts without progress (--max-restart {limit})")
            }
        }
    }
}
