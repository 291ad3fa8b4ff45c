//! Why a try failed, and whether another may fare better.

use std::error::Error;
use std::time::Duration;
use std::{fmt, io, iter};

use object_store::client::HttpError;

/// S3 sends these with status 200 or 400.
const PASSING_CODES: [&str; 3] = ["InternalError", "SlowDown", "RequestTimeout"];

#[derive(Debug)]
pub(crate) enum Fault {
    Silent(Duration),
    Client(object_store::Error),
    Final(io::Error),
}

impl Fault {
    pub fn may_pass(&self) -> bool {
        match self {
            Self::Silent(_) => true,
            Self::Client(error) => {
                causes(error).any(|cause| cause.is::<HttpError>())
                    || PASSING_CODES.iter().any(|code| self.has_code(code))
            }
            Self::Final(_) => false,
        }
    }

    /// Whether the key has no object. A missing bucket is another matter.
    pub fn is_absence(&self) -> bool {
        matches!(self, Self::Client(object_store::Error::NotFound { .. }))
            && !self.has_code("NoSuchBucket")
    }

    /// The key in a listing that the client has no path for.
    pub fn unreadable_key(&self) -> Option<String> {
        use object_store::path::Error::{BadSegment, EmptySegment};
        let Self::Client(object_store::Error::InvalidPath { source }) = self else { return None };
        let (EmptySegment { path } | BadSegment { path, .. }) = source else { return None };
        Some(path.clone())
    }

    pub fn is_unmet_condition(&self) -> bool {
        use object_store::Error::{AlreadyExists, Precondition};
        matches!(self, Self::Client(AlreadyExists { .. } | Precondition { .. }))
    }

    pub fn is_unimplemented(&self) -> bool {
        matches!(self, Self::Client(object_store::Error::NotImplemented { .. }))
            || self.has_code("NotImplemented")
            || self.to_string().contains("501 Not Implemented")
    }

    fn has_code(&self, code: &str) -> bool {
        self.to_string().contains(&format!("<Code>{code}<"))
    }
}

fn causes(error: &object_store::Error) -> impl Iterator<Item = &(dyn Error + 'static)> {
    iter::successors(Some(error as &dyn Error), |&error| error.source())
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Silent(time) => write!(f, "the server was silent for {} s", time.as_secs_f32()),
            Self::Client(error) => {
                let message = error.to_string();
                match causes(error).last().map(ToString::to_string) {
                    Some(cause) if !message.contains(&cause) => write!(f, "{message} ({cause})"),
                    _ => f.write_str(&message),
                }
            }
            Self::Final(error) => error.fmt(f),
        }
    }
}

impl From<Fault> for io::Error {
    fn from(fault: Fault) -> Self {
        let kind = match fault {
            Fault::Final(error) => return error,
            Fault::Client(object_store::Error::PermissionDenied { .. }) => {
                io::ErrorKind::PermissionDenied
            }
            _ if fault.is_absence() => io::ErrorKind::NotFound,
            _ => io::ErrorKind::Other,
        };
        let advice = "check the bucket, the credentials, AWS_REGION and AWS_ENDPOINT_URL";
        io::Error::new(kind, format!("{fault}; {advice}"))
    }
}

/// Callers report this kind as a mistake in the job or its environment.
pub(crate) fn mistake(problem: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, problem.to_string())
}

/// `None` if there is no such object.
pub(crate) fn found<T>(outcome: Result<T, Fault>) -> io::Result<Option<T>> {
    match outcome {
        Err(fault) if fault.is_absence() => Ok(None),
        outcome => Ok(Some(outcome?)),
    }
}
