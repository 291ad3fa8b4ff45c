//! The ops, through the same programs that trainers run.

mod fusion;
#[cfg(feature = "gpu")]
mod gpu;
mod gradients;
mod support;
mod values;
