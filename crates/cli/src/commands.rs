//! Runs the command that the arguments name.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::Path;

use crate::fleet::{GeneralOptions, RoleMaker};
use crate::process::run;
use crate::{Error, Job, Result};
use clap::FromArgMatches;
use oarlock_rolemaker::{KvServer, Role, environment, token};
use oarlock_status::log;

use super::args::{self, Cli, Command, Dialect, JobArgs, LogFormat, Maker, WatchArgs};
use super::{
    compare, convert, demo, examples, init, inspect, launch, scoring, stdout, table_server, tune,
};

/// `args` begin with the program's name. `python` is the interpreter that runs the command, if one
/// does. Gives the exit code.
pub fn main(args: impl IntoIterator<Item = OsString>, python: Option<&OsStr>) -> u8 {
    let matches = examples::command().try_get_matches_from(args);
    let Cli { command, log_format } = match matches.and_then(|found| Cli::from_arg_matches(&found))
    {
        Ok(cli) => cli,
        Err(error) => return args::show(&error),
    };
    match log_format {
        Some(format) => log::set_json(format == LogFormat::Json),
        None if let Err(why) = log::follow_environment() => return run(|| Err(Error::usage(why))),
        None => {}
    }
    if let Err(why) = oarlock_compute::Instructions::chosen() {
        return run(|| Err(Error::usage(why)));
    }
    match command {
        Command::Train { job, fresh, maker, watch } => run(|| train(&job, fresh, maker, watch)),
        Command::Status { address, json } => run(|| status(&address, json)),
        Command::Compare { outputs, json } => run(|| compare::run(&outputs, json)),
        Command::Launch(args) => launch::run(*args, python),
        Command::Resize { log_dir, server_num, trainer_num } => {
            run(|| crate::fleet::resize(log_dir, server_num, trainer_num))
        }
        Command::Init(args) => run(|| init::run(args)),
        Command::GoBack { output, day } => run(|| go_back(&output, &day)),
        Command::Demo => run(demo::run),
        Command::Explain { job, server_num, trainer_num, heter_stages, passes } => {
            let mut options = crate::ExplainOptions::default();
            (options.servers, options.trainers) = (server_num, trainer_num);
            (options.heter_stages, options.passes) = (heter_stages, passes);
            run(|| stdout::text(&job.load()?.explain(&options)?))
        }
        Command::Role { maker } => run(|| role(maker)),
        Command::KvServer { listen, dialect } => run(|| kv_server(&listen, dialect)),
        Command::TableServer(args) => run(|| table_server::run(args)),
        Command::Predict(args) => run(|| scoring::predict(args)),
        Command::Recommend(args) => run(|| scoring::recommend(args)),
        Command::Eval(args) => run(|| scoring::eval(args)),
        Command::Tune { job, search } => run(|| tune::run(&job.job, &job.set, search)),
        Command::Serve { model, listen, threads, share, holders } => {
            let role = match share {
                Some(share) => oarlock_serve::Role::Holder(share),
                None if holders.is_empty() => oarlock_serve::Role::Whole,
                None => oarlock_serve::Role::Front(holders),
            };
            run(|| Ok(oarlock_serve::serve(&model, &listen, threads, role)?))
        }
        Command::Export(args) => run(|| convert::export(args)),
        Command::ImportPaddle(args) => run(|| convert::import(args)),
        Command::Inspect { path, rows } => run(|| inspect::run(&path, rows.as_deref())),
        Command::Completions { shell } => run(|| completions(shell)),
    }
}

impl JobArgs {
    fn load(&self) -> Result<Job> {
        Job::load(&self.job, &self.set.iter().map(String::as_str).collect::<Vec<_>>())
    }
}

fn train(job: &JobArgs, fresh: bool, maker: Option<Maker>, watch: WatchArgs) -> Result<()> {
    let job = job.load()?.fresh(fresh).watched_at(watch.status, watch.metrics);
    let summary = job.train(match maker {
        None => RoleMaker::from_env()?,
        Some(Maker::Cloud) => RoleMaker::cloud()?,
        Some(Maker::General) => RoleMaker::general(&GeneralOptions::default())?,
    })?;
    summary.map_or(Ok(()), |summary| stdout::json(&summary))
}

fn status(address: &str, as_json: bool) -> Result<()> {
    let address = args::address(address.trim_start_matches("http://").trim_end_matches('/'))
        .map_err(|why| Error::usage(format!("{address:?} is no address; {why}")))?;
    let status = oarlock_status::fetch(&address, token().as_deref())
        .map_err(|why| Error::other(format!("no status from {address}: {why}")))?;
    if as_json { stdout::json(&status) } else { stdout::text(&status.to_string()) }
}

fn completions(shell: clap_complete::Shell) -> Result<()> {
    // The generator would panic on a closed pipe, so it writes to memory.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut examples::command(), "oarlock", &mut script);
    stdout::text(&String::from_utf8_lossy(&script))
}

fn go_back(output: &Path, day: &str) -> Result<()> {
    let aside = oarlock_storage::checkpoints::go_back(output, &day.replace('-', ""))?;
    tracing::info!(
        "the job will go on from the start of {day}, and publish a new base once its gate is open; what came later is in {}. List bad folders in online.skip before you run it",
        aside.display()
    );
    Ok(())
}

fn role(maker: Option<Maker>) -> Result<()> {
    let vars = environment();
    stdout::json(&match maker {
        None => Role::from_vars(&vars)?,
        Some(Maker::Cloud) => Role::cloud(&vars)?,
        Some(Maker::General) => Role::general(&vars, &GeneralOptions::default())?,
    })
}

fn kv_server(listen: &str, dialect: Dialect) -> Result<()> {
    let token = token();
    let store = match dialect {
        Dialect::Scoped => KvServer::new(BTreeMap::new()),
        Dialect::Prefix => KvServer::prefix(),
    };
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let listener = tokio::net::TcpListener::bind(listen).await.map_err(|error| {
            Error::usage(format!(
                "cannot listen on {listen}: {error}; give --listen a free HOST:PORT of this machine"
            ))
        })?;
        let address = listener.local_addr()?;
        if token.is_none() && !address.ip().is_loopback() {
            tracing::warn!("anyone who can reach {address} can use this store; set OARLOCK_TOKEN");
        }
        tracing::info!("listening on {address}");
        store.with_token(token.as_deref()).serve(listener).await;
        Ok(())
    })
}
