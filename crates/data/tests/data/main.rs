//! The crate as its callers see it. One binary, so that it links once.

mod criteo;
mod csv;
mod extras;
mod files;
mod lanes;
mod multislot;
mod robustness;
mod support;
