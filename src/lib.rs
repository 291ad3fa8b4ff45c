//! Parameter-server training for click-through and recommendation models.
//!
//! - [`Job`] runs a job file, as `oarlock train` does.
//! - [`graph`], [`data`] and [`fleet`] train a model of your own; `examples/own_model.rs` shows how.
//! - [`Model`] predicts with what either has saved.

#![warn(missing_docs)]

/// Describes and opens data files. `docs/data.md` gives each format's rules.
pub mod data {
    pub use oarlock_fleet::data::{
        Batch, Batches, Csv, DataOptions, Dataset, Format, Holdout, Quoting, Slot, Task,
    };
}

pub mod fleet {
    //! Distributed training in Paddle Fleet's vocabulary.
    //!
    //! Every process of a job runs the same program: [`init`], [`Fleet::distributed_optimizer`] and
    //! `minimize`, and then its role's calls.
    //!
    //! | Role | Calls |
    //! |---|---|
    //! | Server | `init_server`, `run_server` |
    //! | Worker | `init_worker`; any of `train_from_dataset`, `run`, `evaluate` and `save`; `stop_worker` |
    //! | Worker of an online job | `init_worker`, `train_online` |
    //!
    //! All workers make the same calls in the same order, and each call returns the whole job's result.
    //! A worker that was restarted just makes them again: those that are done return at once. With no
    //! role variables the process is the only worker, and holds the server too.

    pub use oarlock_fleet::fleet::{
        Compact, DistributedOptimizer, DistributedStrategy, Fleet, FleetOptions, GeneralOptions,
        Late, OnlineOptions, Precision, ReduceOp, RoleMaker, Step, TlsFiles, TopicOptions,
        TrainOptions, UserDefinedRole, Validation, WhenFull, World, init, metrics, resize,
    };
}

/// Writes models as programs.
pub mod graph {
    pub use oarlock_graph::{
        Activation, Builder, DType, Device, Dim, GradientClip, GraphError, Initializer, Lookup,
        Optimizer, Pooling, Schedule, Table, TableOptions, Var, Window,
    };
}

#[doc(hidden)]
pub use oarlock_cli::host;
pub use oarlock_fleet::{Error, ErrorKind, EvalOptions, Model, Place, Result, run_main};
#[doc(hidden)]
pub use oarlock_job::direct;
pub use oarlock_job::{ExplainOptions, InitOptions, Job, TuneOptions};
pub use oarlock_metrics::{Metric, Score, Summary, TestReport, TrainReport};
