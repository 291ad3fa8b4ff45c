//! `oarlock launch`.

mod share;

use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::path::Path;

use crate::{Error, Result, process};
use clap::Parser;
use oarlock_launcher::{Launch, METRICS_VARIABLE, Program, STATUS_VARIABLE};
use oarlock_status::log;

use self::share::Share;
use super::args::{self, Cli, Command, LaunchArgs, WatchArgs};

pub fn run(mut args: LaunchArgs, python: Option<&OsStr>) -> u8 {
    let gpu_stages = args.gpu_stages();
    if is_job(&args.command[0]) {
        if !args.gpus.is_empty() && gpu_stages.is_empty() {
            if !args.is_gpu_stage.is_empty() {
                let problem = "--gpus is given, but --heter-devices has no gpu stage; change one";
                return process::run(|| Err(Error::usage(problem)));
            }
            args.command.splice(1..1, ["--set", "train.device=gpu"].map(OsString::from));
        }
        // A mistake in the flags is reported once, before anything starts.
        let train = ["oarlock", "train"].map(OsString::from);
        match Cli::try_parse_from(train.iter().chain(&args.command)) {
            Err(error) => return args::show(&error),
            Ok(Cli {
                command: Command::Train { watch: WatchArgs { metrics: Some(_), .. }, .. },
                ..
            }) => {
                return process::run(|| {
                    Err(Error::usage(
                        "each process needs its own port; give --metrics before the job file",
                    ))
                });
            }
            Ok(_) => {}
        }
    }
    let mut failure_code = None;
    let code = process::run(|| {
        let program = program(args.command.clone(), python)?;
        let status = or_variable(&args.watch.status, STATUS_VARIABLE)?;
        let metrics = or_variable(&args.watch.metrics, METRICS_VARIABLE)?;
        let Some(Share { servers, trainers, heter_stages, store, roster: _roster }) =
            Share::of(&args)?
        else {
            let gpus = Some(args.gpus.join(",")).filter(|gpus| !gpus.is_empty());
            return Err(become_only_process(
                &program,
                [
                    (STATUS_VARIABLE, status),
                    (METRICS_VARIABLE, metrics),
                    ("CUDA_VISIBLE_DEVICES", gpus),
                ],
            ));
        };
        let LaunchArgs { max_restart, log_dir, gpus, .. } = args;
        let launch = Launch {
            servers,
            trainers,
            heter_stages,
            gpu_stages,
            gpus,
            store,
            max_restart,
            log_dir,
            status,
            metrics,
            program,
        };
        launch.run().map_err(|error| {
            failure_code = Some(error.exit_code());
            Error::other(error)
        })
    });
    failure_code.unwrap_or(code)
}

fn or_variable(flag: &Option<String>, variable: &str) -> Result<Option<String>> {
    let text = flag.clone().or(std::env::var(variable).ok()).filter(|text| !text.is_empty());
    let check = |text: String| {
        args::address(&text).map_err(|why| Error::usage(format!("{variable} is {text:?}; {why}")))
    };
    text.map(check).transpose()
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
        Error::other(format!("cannot find the oarlock program itself: {error}"))
    })?;
    Ok(Program { path: path.into(), args })
}

/// For a pod whose operator has already given it a role. Returns only if it fails.
fn become_only_process(program: &Program, variables: [(&str, Option<String>); 3]) -> Error {
    let format = (log::FORMAT_VARIABLE, log::is_json().then(|| "json".into()));
    let variables =
        variables.into_iter().chain([format]).filter_map(|(name, value)| Some((name, value?)));
    let error = program.command().envs(variables).exec();
    Error::usage(format!("cannot run `{}`: {error}", program.path.display()))
}
