//! What a job shows of itself: the status page, Prometheus metrics, TensorBoard's files and the log.
//! It knows nothing of how the figures come about.

mod client;
mod curve;
mod figures;
mod listener;
pub mod log;
mod page;
mod routes;
mod status;
mod tables;
mod tensorboard;
mod text;
mod verdict;

pub use client::fetch;
pub use curve::{Curve, Point};
pub use figures::{Figure, METRICS_TYPE, exposition, resident_bytes};
pub use listener::Listener;
pub use routes::Source;
pub use status::{
    Checkpoint, Lane, Phase, Placement, Plots, Process, Role, Shares, Staleness, State, Status,
};
pub use tables::Table;
pub use tensorboard::EventFile;
