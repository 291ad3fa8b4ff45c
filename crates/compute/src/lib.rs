//! Runs a trainer or inference program on one batch at a time, on the CPU or a GPU.
//!
//! A start-up program makes a [`Scope`], in which the main program is planned and then run.
//! The executor knows nothing of files or the network: inputs come from a [`Feed`], and the
//! program's `recv`, `pull_sparse`, `send` and update ops go to a [`Communicator`].

mod cpu;
mod device;
mod error;
mod executor;
#[cfg(feature = "gpu")]
mod gpu;
mod kernels;
mod plan;
mod precision;
mod startup;
mod surroundings;

pub use device::{Device, has_cuda};
pub use error::ComputeError;
pub use executor::{Executor, Handover};
pub use kernels::{Epilogue, Instructions, Matrix, Multiplier, PADDING, Packed, Product, RowIndex};
pub use plan::backend::Choice;
pub use plan::{InputPlan, Plan, TablePlan};
pub use precision::Precision;
pub use startup::Scope;
pub use surroundings::{Communicator, Feed, Target};
