//! Runs a trainer or inference program on one batch at a time, on the CPU or a GPU.
//!
//! The executor knows nothing of files or the network: inputs come from a [`Feed`], and the
//! program's `recv`, `pull_sparse`, `send` and update ops go to a [`Communicator`].

mod cpu;
mod device;
mod executor;
#[cfg(feature = "gpu")]
mod gpu;
mod kernels;
mod plan;

pub use device::{Choice, Device, Precision, has_cuda};
pub use executor::{Communicator, ComputeError, Executor, Feed, Handover, Target};
pub use kernels::{PADDING, RowIndex, multiply};
pub use plan::{InputPlan, Plan, TablePlan};
