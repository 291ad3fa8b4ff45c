//! Job files: [`Job`] reads, runs, explains and suggests them. It knows nothing of the command line.
//!
//! Direct servers and clients are here because their settings are a job file's keys.

#![warn(missing_docs)]

#[doc(hidden)]
pub mod direct;
mod init;
mod job;

pub use init::InitOptions;
pub use job::{Arguments, ExplainOptions, Job, TuneOptions};
use oarlock_fleet::{Error, Place, Result, data, fleet};
use oarlock_metrics::Metric;
use oarlock_zoo as zoo;
