//! Checkpoints, models and published versions: their files, where those lie in a job's `output`,
//! and which are kept.
//! This crate knows nothing of training.

pub mod checkpoints;
mod folders;
pub mod published;
pub mod saved;
mod warm_start;

pub use folders::{Folders, START_ANEW, cannot, discard, failure, move_to};
pub use warm_start::{Report, WarmStart};
