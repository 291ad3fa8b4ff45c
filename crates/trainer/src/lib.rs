//! The trainer: hosts lanes, runs the trainer program on their batches, and talks to the servers.
//!
//! [`Session`] is the protocol as a state machine that hands out [`Task`]s, with no socket, clock
//! or thread. [`Trainer`] runs one for real, and tests run many under a fake network.

mod communicator;
mod direct;
mod effort;
mod feed;
mod heter;
mod peek;
mod predictor;
mod prepared;
mod progress;
mod round;
mod schedule;
mod scoring;
mod session;
mod task;
mod trainer;
mod work;

pub use direct::{DirectClient, DirectLinks, Pulled, Values};
pub use effort::Effort;
pub use feed::Fate;
pub use heter::{HeterWorker, Pipeline, Stage};
pub use peek::Peek;
pub use predictor::{Attachment, PredictError, Predictor, Scores};
pub use scoring::tasks;
pub use session::{Effect, Session, TrainerConfig};
pub use task::{Finished, Task, Worker};
pub use trainer::Trainer;
pub use work::{Reading, Work};
