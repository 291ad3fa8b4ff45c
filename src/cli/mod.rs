mod args;
mod demo;
mod inspect;
mod stdout;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Parser;
use oarlock::fleet::RoleMaker;
use oarlock::{Error, ErrorKind, Job, Model, Result, run_main};
use oarlock_launcher::Launch;
use oarlock_rolemaker::{KvServer, Role};

use self::args::{Command, JobArgs, LaunchArgs};

pub fn main() -> ExitCode {
    match Command::parse() {
        Command::Train { job, fresh } => run_main(|| train(&job, fresh)),
        Command::Launch(args) => launch(args),
        Command::Demo => run_main(demo::run),
        Command::Explain { job, server_num, trainer_num, heter_stages, passes } => {
            let mut options = oarlock::ExplainOptions::default();
            (options.servers, options.trainers) = (server_num, trainer_num);
            (options.heter_stages, options.passes) = (heter_stages, passes);
            run_main(|| stdout::text(&job.load()?.explain(&options)?))
        }
        Command::Role { maker: _ } => run_main(|| stdout::json(&Role::from_env()?)),
        Command::KvServer { listen, dialect: _ } => run_main(|| kv_server(&listen)),
        Command::Predict { model, files } => run_main(|| predict(&model, &files)),
        Command::Eval { model, files } => {
            run_main(|| stdout::json(&Model::open(model)?.evaluate(files)?))
        }
        Command::Inspect { path, rows } => run_main(|| inspect::run(&path, rows.as_deref())),
    }
}

impl JobArgs {
    fn load(&self) -> Result<Job> {
        Job::load(&self.job, &self.set.iter().map(String::as_str).collect::<Vec<_>>())
    }
}

fn train(job: &JobArgs, fresh: bool) -> Result<()> {
    let summary = job.load()?.fresh(fresh).train(RoleMaker::from_env()?)?;
    summary.map_or(Ok(()), |summary| stdout::json(&summary))
}

fn launch(
    LaunchArgs { server_num, trainer_num, heter_worker_num, log_dir, max_restart, command }: LaunchArgs,
) -> ExitCode {
    let fail = |error: &dyn std::fmt::Display, code: u8| {
        let _ = writeln!(std::io::stderr(), "error: {error}");
        ExitCode::from(code)
    };
    let mut args: Vec<OsString> = command;
    let program = if Path::new(&args[0])
        .extension()
        .is_some_and(|extension| extension.eq_ignore_ascii_case("toml"))
    {
        args.insert(0, "train".into());
        // A mistake in the flags is reported once, before anything starts.
        Command::parse_from([OsString::from("oarlock")].iter().chain(&args));
        match std::env::current_exe() {
            Ok(program) => program.into(),
            Err(error) => {
                return fail(&format_args!("cannot find the oarlock program itself: {error}"), 1);
            }
        }
    } else {
        args.remove(0)
    };
    let launch = Launch {
        servers: server_num,
        trainers: trainer_num,
        heter_stages: heter_worker_num,
        max_restart,
        log_dir,
        program,
        args,
    };
    launch.run().map_or_else(|error| fail(&error, error.exit_code()), |()| ExitCode::SUCCESS)
}

fn kv_server(listen: &str) -> Result<()> {
    let token = std::env::var_os("OARLOCK_TOKEN")
        .map(|token| token.to_string_lossy().into_owned())
        .filter(|token| !token.is_empty());
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let listener = tokio::net::TcpListener::bind(listen).await.map_err(|error| {
            Error::new(ErrorKind::Usage, format!("cannot listen on {listen}: {error}; give --listen a free HOST:PORT of this machine"))
        })?;
        let address = listener.local_addr()?;
        if token.is_none() && !address.ip().is_loopback() {
            tracing::warn!("anyone who can reach {address} can use this store; set OARLOCK_TOKEN");
        }
        tracing::info!("listening on {address}");
        KvServer::new(BTreeMap::new()).with_token(token.as_deref()).serve(listener).await;
        Ok(())
    })
}

fn predict(model: &Path, files: &[PathBuf]) -> Result<()> {
    let model = Model::open(model)?;
    stdout::stream(|out| {
        model.predict(files, |values| {
            for (at, value) in values.iter().enumerate() {
                write!(out, "{}{value}", if at == 0 { "" } else { "\t" })?;
            }
            Ok(writeln!(out)?)
        })
    })
}
