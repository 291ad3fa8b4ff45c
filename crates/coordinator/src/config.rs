use std::path::PathBuf;
use std::time::Duration;

use oarlock_graph::Mode;
use oarlock_storage::WarmStart;
use oarlock_storage::published::Publishing;
use oarlock_storage::saved::{ParameterInfo, TableInfo};
use oarlock_wire::proto::DataRules;

#[derive(Debug, Clone)]
pub struct CoordinatorConfig {
    pub mode: Mode,
    /// Of the servers that this one was told of. A job with no earlier map waits for them all.
    pub addresses: Vec<String>,
    /// How many the job began with.
    pub shares: usize,
    pub replicas: usize,
    /// The silence after which a peer counts as lost.
    pub timeout: Duration,
    /// As a checkpoint's manifest lists them, and as a model's does.
    pub tables: Vec<TableInfo>,
    pub model_tables: Vec<TableInfo>,
    pub parameters: Vec<ParameterInfo>,
    pub output: PathBuf,
    /// Whether to set an earlier run in `output` aside.
    pub fresh: bool,
    /// Names this launch, so that a restarted server 0 does not set its own run aside.
    pub run: u64,
    pub incarnation: u64,
    pub recovery_timeout: Duration,
    /// Whether the one trainer is in this process, so that nothing waits while it runs its own code.
    pub is_stand_alone: bool,
    pub checkpoints: CheckpointPolicy,
    /// Neither an increment nor a delta can say that a row was evicted.
    pub takes_increments: bool,
    pub publishing: Publishing,
    /// What a run starts from until it has a checkpoint.
    pub warm_start: Option<WarmStart>,
    pub data_rules: DataRules,
    /// What a server has room for, under a memory limit.
    pub max_bytes_in_flight: Option<u64>,
}

#[derive(Debug, Clone, Copy)]
pub struct CheckpointPolicy {
    pub every_steps: Option<u64>,
    pub every: Duration,
    pub keep: usize,
    /// Daily checkpoints, beside those.
    pub keep_days: usize,
}

#[cfg(test)]
impl CoordinatorConfig {
    pub(crate) fn for_tests(folder: &std::path::Path, run: u64) -> Self {
        Self {
            mode: Mode::Sync,
            addresses: Vec::new(),
            shares: 1,
            replicas: 1,
            timeout: Duration::ZERO,
            tables: Vec::new(),
            model_tables: Vec::new(),
            parameters: Vec::new(),
            output: folder.into(),
            fresh: false,
            run,
            incarnation: 1,
            recovery_timeout: Duration::ZERO,
            is_stand_alone: false,
            checkpoints: CheckpointPolicy {
                every_steps: None,
                every: Duration::ZERO,
                keep: 2,
                keep_days: 0,
            },
            takes_increments: true,
            publishing: Default::default(),
            warm_start: None,
            data_rules: Default::default(),
            max_bytes_in_flight: None,
        }
    }
}
