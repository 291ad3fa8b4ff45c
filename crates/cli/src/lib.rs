//! The `oarlock` command, which both the binary and the Python package run through [`host`].

mod args;
mod commands;
mod compare;
mod convert;
mod demo;
mod examples;
pub mod host;
mod init;
mod inspect;
mod launch;
mod stdout;
mod table_server;

use oarlock_fleet::{Error, Model, Place, Result, fleet, process, signals};
use oarlock_job::{ExplainOptions, InitOptions, Job, direct};
