//! Keeps a job's members, leases, shard map, passes and checkpoints. It knows nothing of rows or
//! gradients, and hears of no single batch.
//!
//! [`Coordinator`] is a state machine with no socket, clock or thread. Its work on the disk goes to
//! an [`Output`].

mod barrier;
mod calls;
mod config;
mod context;
mod coordinator;
mod deadlines;
mod effects;
mod exports;
mod fingerprint;
mod generation;
mod history;
mod journal;
mod leases;
mod members;
mod mover;
mod online;
mod output;
mod pass;
mod placement;
mod records;
mod saver;
mod scaling;
mod settings;
mod stage;
mod state;
mod status;
mod tally;
mod watch;

pub use config::{CheckpointPolicy, CoordinatorConfig};
pub use coordinator::Coordinator;
pub use effects::{Effect, Effects, OutputEvent, OutputJob};
pub use fingerprint::MODEL_FINGERPRINT;
pub use journal::TOPIC;
pub use output::{Hold, Output};
pub use state::{data_rules, saved_features, saved_setting, saved_steps};
