//! `listen_and_serv`: every server hosts shards, and server 0 also coordinates.
//!
//! [`Node`] is the whole protocol as a state machine: it takes events and returns effects, and has
//! no socket, clock or thread. [`Server`] runs one for real, and tests run many under a fake network.

mod coordinator;
mod direct;
mod disk;
mod fingerprint;
mod host;
mod intake;
mod memory;
mod merge;
mod node;
mod server;
mod store;
mod warm_start;
mod weights;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

pub use direct::{DirectConfig, DirectNode, DirectServer};
pub use disk::{
    Disk, DiskEvent, DiskJob, Mirror, began_caching_parquet, go_back, saved_features, saved_setting,
};
pub use fingerprint::MODEL_FINGERPRINT;
pub use memory::{MemoryLimit, Overflow};
pub use node::{Effect, Event, LinkId, Node};
use oarlock_graph::Programs;
use oarlock_table::saved::ParameterInfo;
pub use server::{Server, ServerHandle};
pub use warm_start::WarmStart;
pub use weights::{Gradient, ServerPlan, TableGradient, TablePlan, Weights};

#[derive(Debug, Clone)]
pub struct ServerConfig {
    /// This server's rewritten programs, from which it builds its tables and update rules.
    pub programs: Programs,
    /// All of the model's dense parameters, in name order, for the manifests.
    pub parameters: Vec<ParameterInfo>,
    /// What every peer must agree on: the text of the user's program and strategy.
    pub agreement: String,
    pub output: PathBuf,
    /// Whether to set an earlier run in `output` aside.
    pub fresh: bool,
    /// Names this launch, so that a restarted server 0 does not set its own run aside.
    pub run: u64,
    /// Differs for each process, and is larger for one that started later.
    pub incarnation: u64,
    pub recovery_timeout: Duration,
    pub checkpoints: CheckpointPolicy,
    pub publishing: Publishing,
    pub memory: Option<MemoryLimit>,
    /// What a run starts from until it has a checkpoint.
    pub init_from: Option<PathBuf>,
    /// The name of the dense optimizer, whose saved state fits no other.
    pub dense_rule: String,
    /// By [`began_caching_parquet`]. Server 0 tells the trainers.
    pub caches_parquet: bool,
}

#[derive(Debug, Clone, Default)]
pub struct Publishing {
    /// Each with its deltas; at least one.
    pub keep_bases: usize,
    pub mirror: Option<Arc<dyn Mirror>>,
}

#[derive(Debug, Clone, Copy)]
pub struct CheckpointPolicy {
    pub every_steps: Option<u64>,
    pub every: Duration,
    pub keep: usize,
    /// Daily checkpoints, beside those.
    pub keep_days: usize,
}

impl ServerConfig {
    fn warm_start(&self) -> Option<WarmStart> {
        Some(self.start_from(self.init_from.clone()?, "init_from"))
    }

    fn start_from(&self, folder: PathBuf, asked_by: &'static str) -> WarmStart {
        WarmStart { folder, dense_rule: self.dense_rule.clone(), asked_by }
    }
}
