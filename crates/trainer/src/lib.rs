//! The trainer: hosts lanes, runs the trainer program on their batches, and talks to the servers.
//!
//! [`Session`] is the protocol as a state machine that hands out [`Task`]s, with no socket, clock
//! or thread. [`Trainer`] runs one for real, and tests run many under a fake network.

mod calls;
mod communicator;
mod coverage;
mod direct;
mod effort;
mod feed;
mod gpu_use;
mod heter;
mod items;
mod lanes;
mod links;
mod local_steps;
mod lookup;
mod outgoing;
mod predictor;
mod prepared;
mod progress;
mod recommend;
mod schedule;
mod scoring;
mod session;
mod stall;
mod task;
mod threads;
mod trainer;
mod work;

pub use coverage::{ColumnCoverage, Coverage};
pub use direct::{DirectClient, DirectLinks, Pulled, Values};
pub use effort::Effort;
pub use feed::FedOutcome;
pub use heter::{HeterWorker, Pipeline, Stage};
pub use items::{Items, MAX_TOP};
pub use links::Effect;
pub use lookup::Lookup;
pub use predictor::{Attachment, Permutation, PredictError, Predictor, Scores};
pub use recommend::Exclusion;
pub use session::{Session, Timeouts, TrainerConfig};
pub use task::{Finished, Task, Worker};
pub use trainer::Trainer;
pub use work::{Observer, Reading, Work, tasks};
