//! `oarlock launch`.

mod flags;
mod share;

use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::path::Path;

use crate::{Error, ErrorKind, Result, process};
use clap::Parser;
use oarlock_launcher::{Launch, Program};

pub use self::flags::LaunchArgs;
use self::share::Share;
use super::args::Command;

pub fn run(args: LaunchArgs, python: Option<&OsStr>) -> u8 {
    if is_job(&args.command[0]) {
        // A mistake in the flags is reported once, before anything starts.
        let train = ["oarlock", "train"].map(OsString::from);
        if let Err(error) = Command::try_parse_from(train.iter().chain(&args.command)) {
            return super::show(&error);
        }
    }
    let mut failure_code = None;
    let code = process::run(|| {
        let program = program(args.command.clone(), python)?;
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
    failure_code.unwrap_or(code)
}

fn is_job(program: &OsStr) -> bool {
    Path::new(program).extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml"))
}

fn program(mut args: Vec<OsString>, python: Option<&OsStr>) -> Result<Program> {
    if let Some(python) = python {
        let with = |first: &[&str]| {
            let args = first.iter().map(OsString::from).chain(args.iter().cloned()).collect();
            Ok(Program { path: python.into(), args })
        };
        if is_job(&args[0]) {
            return with(&["-m", "oarlock", "train"]);
        }
        if Path::new(&args[0]).extension().is_some_and(|extension| extension == "py") {
            return with(&["-u"]);
        }
    }
    if !is_job(&args[0]) {
        return Ok(Program { path: args.remove(0), args });
    }
    args.insert(0, "train".into());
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
