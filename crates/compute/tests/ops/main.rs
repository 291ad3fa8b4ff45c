//! The ops, through the same programs that trainers run.

mod gradients;
mod support;
mod values;
