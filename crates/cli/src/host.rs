//! For the programs that host Oarlock: the binary and the Python package. Not a public API.

use std::ffi::{OsStr, OsString};
use std::path::Path;

pub use oarlock_compute::has_cuda;
pub use oarlock_job::Arguments;
use oarlock_status::log;
use oarlock_storage::saved::{Mapped, Saved};

use crate::{Result, commands, signals};

/// Leaves the signals to an interpreter, and starts the log. Every long call then asks
/// `is_interrupted` on the calling thread, at least ten times a second while it waits.
pub fn embed(is_interrupted: fn() -> bool) {
    *signals::HOST.write() = Some(is_interrupted);
    log::start();
    log::follow_environment().unwrap_or_else(|why| tracing::warn!("{why}"));
}

/// Runs the command, which takes the signals for the rest of the process, and gives its exit code.
/// `python` is the interpreter that runs it, if one does.
pub fn run_command(args: impl IntoIterator<Item = OsString>, python: Option<&OsStr>) -> u8 {
    *signals::HOST.write() = None;
    commands::main(args, python)
}

/// The dense parameters of a model or checkpoint, by name.
pub fn dense_weights(folder: &Path) -> Result<Vec<(String, Vec<f32>)>> {
    let saved = Saved::open(folder)?;
    let mapped = Mapped::open(&saved, None)?;
    let mut values = mapped.dense().iter().copied();
    let parameters = saved.manifest().parameters.iter();
    Ok(parameters
        .map(|info| (info.name.clone(), values.by_ref().take(info.len).collect()))
        .collect())
}

/// A TCP port that no launcher or other actor on this machine will choose while the guard lives.
pub fn claim_port() -> Result<(u16, impl Send + Sync + 'static)> {
    let ports = oarlock_rolemaker::Ports::claim(1)?;
    Ok((ports.numbers[0], ports))
}
