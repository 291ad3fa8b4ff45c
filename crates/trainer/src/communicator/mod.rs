//! What the executor's `recv`, `pull_sparse`, `send` and update ops do in each mode.
//!
//! Sync and async share one communicator, and differ only in how stale a pull may be. Geo keeps a
//! copy of the weights.

mod geo;
mod gradients;

pub(crate) use geo::{GeoCommunicator, LocalCopy};
pub(crate) use gradients::{DenseGradient, GradientCommunicator, Gradients};
