//! The crate as its callers see it. One binary, so that it links once.

mod commands;
mod criteo;
mod csv;
mod dialects;
mod every_format;
mod extras;
mod files;
mod folders;
mod lanes;
mod libsvm;
mod multislot;
mod objects;
mod parquet_files;
mod parquet_writer;
mod remote;
mod robustness;
mod sample;
mod slot_tokens;
mod streams;
mod support;
mod vw;
