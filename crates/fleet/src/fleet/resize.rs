use std::path::Path;

use oarlock_launcher::{Resize, ResizeError};

use super::signals;
use crate::{Error, Result};

/// Changes the size of the job that `oarlock launch` is running with this log folder, and returns
/// once that is done. `None` leaves a role as it is. A size that the job cannot have is an error of
/// kind [`Usage`](crate::ErrorKind::Usage), and changes nothing.
pub fn resize(
    log_dir: impl AsRef<Path>,
    servers: Option<usize>,
    trainers: Option<usize>,
) -> Result<()> {
    let answer = Resize { servers, trainers }.request(log_dir.as_ref(), signals::host_interrupts);
    answer.or_else(|error| match error {
        ResizeError::Refused(why) => Err(Error::usage(why)),
        ResizeError::Failed(why) => signals::check().and(Err(Error::other(why))),
    })
}
