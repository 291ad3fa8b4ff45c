//! For the programs that host Oarlock: the binary and the Python package. Not a public API.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

pub use oarlock_compute::has_cuda;
use oarlock_convert::paddle;
pub use oarlock_fleet::fleet::Publish;
pub use oarlock_job::Arguments;
use oarlock_status::log;
use oarlock_storage::{Folders, WarmStart};

use crate::{Error, InitOptions, Job, Result, commands, signals};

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

/// The job that `init` would write, as JSON.
pub fn suggested_job(files: Vec<PathBuf>, options: &InitOptions) -> Result<String> {
    let job: toml::Table = Job::suggest(files, options)?.parse().map_err(Error::other)?;
    serde_json::to_string(&job).map_err(Error::other)
}

/// The dense parameters of a model or checkpoint, by name.
pub fn dense_weights(folder: &Path) -> Result<Vec<(String, Vec<f32>)>> {
    let saved = WarmStart::open(folder)?;
    let parameters = saved.manifest().parameters.iter().enumerate();
    parameters.map(|(index, info)| Ok((info.name.clone(), saved.parameter(index)?))).collect()
}

/// The names of the tables of a model or checkpoint.
pub fn table_names(folder: &Path) -> Result<Vec<String>> {
    Ok(WarmStart::open(folder)?.manifest().tables.iter().map(|info| info.name.clone()).collect())
}

/// What `import-paddle` does with the file of `static.save`.
pub fn import_paddle(file: &Path, out: &Path) -> Result<()> {
    let options = paddle::ImportOptions { tables: Vec::new(), is_partial: false };
    Ok(paddle::import(file, out, &options).map(drop)?)
}

/// The folder of the newest checkpoint in a job's `output`.
pub fn newest_checkpoint(output: &Path) -> Result<Option<PathBuf>> {
    let folders = Folders::new(output.into());
    Ok(folders.checkpoints()?.first().map(|name| folders.checkpoint(name)).transpose()?)
}

/// The text of a finished job's `summary.json`.
pub fn saved_summary(output: &Path) -> Result<String> {
    let path = output.join("summary.json");
    let text = oarlock_storage::read(&path)?.and_then(|bytes| String::from_utf8(bytes).ok());
    text.ok_or_else(|| Error::other(format!("{} is missing or damaged", path.display())))
}

/// A TCP port that no launcher or other actor on this machine will choose while the guard lives.
pub fn claim_port() -> Result<(u16, impl Send + Sync + 'static)> {
    let ports = oarlock_rolemaker::Ports::claim(1)?;
    Ok((ports.numbers[0], ports))
}
