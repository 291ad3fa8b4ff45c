//! Whole jobs through the `oarlock` command and the `fleet` API, as real processes on loopback.

mod api;
mod checkpoints;
mod commands;
mod door;
mod errors;
mod fixtures;
mod formats;
mod heter;
mod init;
mod launching;
mod models;
mod numeric;
mod online;
mod own_model;
mod paddle_tables;
mod planted;
mod pslib;
mod recovery;
mod serve;
mod setups;
mod strategy;
mod support;
mod tables;
mod training;
mod util;
mod validation;
