//! Heter jobs: trainers read data and look up rows, and stages of heter workers run the dense ops.
//!
//! A batch goes from its trainer to each stage and back. A worker keeps only its stage's weights,
//! which the trainer sends when they change, so when one is lost its batches just start again on
//! another. While some of a trainer's threads wait for a stage, the others fill the pipeline.

mod route;
#[cfg(test)]
mod tests;
mod weights;
mod worker;

pub(crate) use route::{Interruption, Routes};
pub use route::{Pipeline, Stage};
pub use worker::HeterWorker;
