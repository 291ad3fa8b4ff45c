//! Checkpoints, models and published versions: their files, where those lie in a job's `output`,
//! which are kept, and the store that holds them.
//! This crate knows nothing of training.

pub mod checkpoints;
mod folders;
pub mod mirror;
mod probe;
pub mod published;
pub mod saved;
pub mod store;
mod warm_start;

pub use folders::{Folders, START_ANEW, cannot, discard, exists, failure, move_to, read, write};
pub use warm_start::{PADDLE_DENSE_TABLES, Report, WarmStart};
