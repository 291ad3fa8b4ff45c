use std::fmt;

use oarlock_data::DataError;
use oarlock_graph::GraphError;
use oarlock_kafka::TopicError;
use oarlock_rolemaker::{ExchangeError, RoleError};
use oarlock_storage::saved::SavedError;
use oarlock_wire::Failure;
use oarlock_wire::proto::failure::Kind;

/// A result with Oarlock's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, in words that name the place and the way out.
#[derive(Debug, Clone)]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// What a caller can do about an [`Error`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A mistake in flags, job file, model or environment.
    Usage,
    /// The process was told to stop with work left. Running the job again resumes it.
    Interrupted,
    /// Any other failure.
    Other,
}

impl Error {
    /// An error of your own, for [`run_main`](crate::run_main) to report.
    pub fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self { kind, message: message.to_string() }
    }

    /// What a caller can do about it.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    #[doc(hidden)]
    pub fn usage(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Usage, message)
    }

    #[doc(hidden)]
    pub fn other(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Other, message)
    }

    #[doc(hidden)]
    pub fn to_failure(&self) -> Failure {
        match self.kind {
            ErrorKind::Usage => Failure::usage(self),
            ErrorKind::Interrupted => Failure::interrupted(self),
            ErrorKind::Other => Failure::other(self),
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl From<GraphError> for Error {
    fn from(error: GraphError) -> Self {
        if matches!(error, GraphError::Pass { .. }) {
            Self::other(error)
        } else {
            Self::usage(error)
        }
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::other(error)
    }
}

#[doc(hidden)]
impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        let kind = match failure.kind() {
            Kind::Usage => ErrorKind::Usage,
            Kind::Interrupted => ErrorKind::Interrupted,
            Kind::Other | Kind::Permanent => ErrorKind::Other,
        };
        Self { kind, message: failure.message }
    }
}

#[doc(hidden)]
impl From<DataError> for Error {
    fn from(error: DataError) -> Self {
        match error {
            DataError::Interrupted => Self::new(ErrorKind::Interrupted, error),
            _ if error.is_usage() => Self::usage(error),
            _ => Self::other(error),
        }
    }
}

#[doc(hidden)]
impl From<TopicError> for Error {
    fn from(error: TopicError) -> Self {
        match error {
            TopicError::Setting(_) => Self::usage(error),
            TopicError::Interrupted => Self::new(ErrorKind::Interrupted, error),
            TopicError::Lost(_) | TopicError::Failed(_) => Self::other(error),
        }
    }
}

#[doc(hidden)]
impl From<ExchangeError> for Error {
    fn from(error: ExchangeError) -> Self {
        match error {
            ExchangeError::Mismatch(_) => Self::usage(error),
            _ => Self::other(error),
        }
    }
}

#[doc(hidden)]
impl From<RoleError> for Error {
    fn from(error: RoleError) -> Self {
        Self::usage(error)
    }
}

#[doc(hidden)]
impl From<SavedError> for Error {
    fn from(error: SavedError) -> Self {
        match error {
            SavedError::Io { .. } => oarlock_storage::failure(error).into(),
            _ => Self::other(error),
        }
    }
}
