//! Parameter-server training for click-through and recommendation models.
//!
//! - [`Job`] runs a job file, as `oarlock train` does.
//! - [`graph`], [`data`] and [`fleet`] train a model of your own; `examples/own_model.rs` shows how.
//! - [`Model`] predicts with what either has saved.

#![warn(missing_docs)]

mod cli;
pub mod data;
#[doc(hidden)]
pub mod direct;
mod error;
pub mod fleet;
#[doc(hidden)]
pub mod host;
mod init;
mod job;
mod model;
mod place;
mod process;
mod zoo;

/// Writes models as programs.
pub mod graph {
    pub use oarlock_graph::{
        Activation, Builder, DType, Device, GradientClip, GraphError, Initializer, Lookup,
        Optimizer, Pooling, Schedule, Table, TableOptions, Var,
    };
}

pub use error::{Error, ErrorKind, Result};
pub use init::InitOptions;
pub use job::{ExplainOptions, Job};
pub use model::Model;
pub use oarlock_metrics::{Metric, Score, Summary, TestReport, TrainReport};
pub use place::Place;
pub use process::run_main;
