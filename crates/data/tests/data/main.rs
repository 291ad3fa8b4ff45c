//! The crate as its callers see it. One binary, so that it links once.

mod commands;
mod criteo;
mod csv;
mod every_format;
mod extras;
mod files;
mod lanes;
mod libsvm;
mod multislot;
mod parquet_files;
mod parquet_writer;
mod remote;
mod robustness;
mod sample;
mod slot_tokens;
mod support;
