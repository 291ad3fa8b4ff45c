//! `oarlock launch`.

mod flags;
mod share;

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::ExitCode;

use clap::Parser;
use oarlock::{Error, ErrorKind, Result, run_main};
use oarlock_launcher::{Launch, Program};

pub use self::flags::LaunchArgs;
use self::share::Share;
use super::args::Command;

pub fn run(args: LaunchArgs) -> ExitCode {
    let mut failure_code = None;
    let code = run_main(|| {
        let program = program(args.command.clone())?;
        let Some(Share { servers, trainers, heter_stages, store, roster: _roster }) =
            Share::of(&args)?
        else {
            return Err(become_only_process(&program));
        };
        let LaunchArgs { max_restart, log_dir, .. } = args;
        let launch =
            Launch { servers, trainers, heter_stages, store, max_restart, log_dir, program };
        launch.run().map_err(|error| {
            failure_code = Some(error.exit_code());
            Error::new(ErrorKind::Other, error)
        })
    });
    failure_code.map_or(code, ExitCode::from)
}

fn program(mut args: Vec<OsString>) -> Result<Program> {
    let extension = Path::new(&args[0]).extension().unwrap_or_default();
    if !extension.eq_ignore_ascii_case("toml") {
        return Ok(Program { path: args.remove(0), args });
    }
    args.insert(0, "train".into());
    // A mistake in the flags is reported once, before anything starts.
    Command::parse_from([OsString::from("oarlock")].iter().chain(&args));
    let path = std::env::current_exe().map_err(|error| {
        Error::new(ErrorKind::Other, format!("cannot find the oarlock program itself: {error}"))
    })?;
    Ok(Program { path: path.into(), args })
}

/// For a pod whose operator has already given it a role. Returns only if it fails.
fn become_only_process(program: &Program) -> Error {
    let error = program.command().exec();
    usage(format!("cannot run `{}`: {error}", program.path.display()))
}

fn usage(message: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Usage, message)
}
