use std::fmt;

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

    /// The process was told to stop with work left to do.
    pub fn interrupted(message: impl ToString) -> Self {
        Self { kind: Kind::Interrupted.into(), message: message.to_string() }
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
