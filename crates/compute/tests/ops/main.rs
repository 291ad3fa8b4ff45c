//! The ops, through the same programs that trainers run.

#[cfg(feature = "gpu")]
mod gpu;
mod gradients;
mod support;
mod values;
