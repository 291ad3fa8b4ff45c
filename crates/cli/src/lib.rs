//! The `oarlock` command, which both the binary and the Python package run through [`host`].

mod args;
mod commands;
mod compact;
mod compare;
mod convert;
mod demo;
mod examples;
pub mod host;
mod init;
mod inspect;
mod launch;
mod scoring;
mod stdout;
mod table_server;
mod tune;

use oarlock_fleet::{Error, EvalOptions, Model, Place, Result, fleet, process, signals};
use oarlock_job::{ExplainOptions, InitOptions, Job, TuneOptions, direct};
