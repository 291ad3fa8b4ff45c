//! What every Oarlock program does around its work: logs, the last message and the exit code.

use std::io::Write;
use std::process::ExitCode;

use oarlock_status::log::{self, Level};

use crate::{Error, ErrorKind, Result, signals};

/// Runs `work` as a program's `main`, with Oarlock's log on standard error.
///
/// An error is printed, and gives the exit code that launchers expect: 2 for a mistake in usage,
/// 128 plus the signal for an interruption, and otherwise 1.
pub fn run_main(work: impl FnOnce() -> Result<()>) -> ExitCode {
    run(|| log::follow_environment().map_err(Error::usage).and_then(|()| work())).into()
}

pub fn run(work: impl FnOnce() -> Result<()>) -> u8 {
    log::start();
    let Err(error) = work() else { return 0 };
    let _ = std::io::stderr().write_all(log::line(Level::ERROR, &error).as_bytes());
    match error.kind() {
        ErrorKind::Usage => 2,
        ErrorKind::Interrupted => signals::received().map_or(1, |signal| 128 + signal),
        ErrorKind::Other => 1,
    }
}
