//! The training API: [`data`] opens files, [`fleet`] plays a role in a job, and [`Model`] predicts
//! with what a job has saved. It knows nothing of job files or the command line.
//!
//! The `oarlock` crate re-exports the released part. Hidden items are for this workspace alone.

#![warn(missing_docs)]

pub mod data;
mod error;
pub mod fleet;
mod model;
mod place;
#[doc(hidden)]
pub mod process;
#[doc(hidden)]
pub mod signals;

pub use error::{Error, ErrorKind, Result};
pub use model::{EvalOptions, Model};
pub use place::Place;
pub use process::run_main;
