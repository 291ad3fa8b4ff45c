use std::fmt;
use std::time::Duration;

use crate::proto::Failure;
use crate::proto::failure::Kind;

impl Failure {
    /// A mistake in flags, job file or environment.
    pub fn usage(message: impl ToString) -> Self {
        Self { kind: Kind::Usage.into(), message: message.to_string() }
    }

    pub fn other(message: impl ToString) -> Self {
        Self { kind: Kind::Other.into(), message: message.to_string() }
    }

    /// Trying again is no use.
    pub fn permanent(message: impl ToString) -> Self {
        Self { kind: Kind::Permanent.into(), message: message.to_string() }
    }

    /// The process was told to stop with work left to do.
    pub fn interrupted(message: impl ToString) -> Self {
        Self { kind: Kind::Interrupted.into(), message: message.to_string() }
    }

    /// `who` stayed away for the whole recovery timeout.
    pub fn unanswered(who: impl fmt::Display, timeout: Duration) -> Self {
        let seconds = timeout.as_secs_f64();
        Self::other(format!(
            "{who} did not answer within cluster.recovery_timeout_seconds ({seconds})"
        ))
    }

    /// Says where it happened, for a failure that other processes will show.
    pub fn at(self, place: impl fmt::Display) -> Self {
        Self { message: format!("{place}: {}", self.message), ..self }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Failure {}
