//! Heter jobs: trainers read data and look up rows, and stages of heter workers run the dense ops.
//!
//! A batch goes from its trainer to each stage and back, with the weights that the stage needs.
//! Workers keep nothing beyond the batch, so when one is lost its batches just start again on
//! another. While some of a trainer's threads wait for a stage, the others fill the pipeline.

mod route;
mod worker;

pub(crate) use route::{Interruption, Routes};
pub use route::{Pipeline, Stage};
pub use worker::HeterWorker;
