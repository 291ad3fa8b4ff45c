//! What a server is started with.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use oarlock_coordinator::{CheckpointPolicy, CoordinatorConfig};
use oarlock_graph::{Programs, TableOptions};
use oarlock_storage::WarmStart;
use oarlock_storage::published::Publishing;
use oarlock_storage::saved::ParameterInfo;
use oarlock_wire::Failure;
use oarlock_wire::proto::direct::Definition;

use crate::memory::{MemoryLimit, Overflow};
use crate::weights::ServerPlan;

/// Of a server whose weights a job's programs define.
#[derive(Clone)]
pub struct JobConfig {
    pub index: usize,
    /// Of the servers that this one was told of, itself among them.
    pub addresses: Vec<String>,
    /// How many servers the job began with. Each has its share of the dense weights, and its own
    /// rewritten programs, which make that share and the tables and update them.
    pub shares: usize,
    pub programs: Arc<dyn Fn(usize) -> Result<Programs, Failure> + Send + Sync>,
    /// How many servers hold each shard: 1 or 2.
    pub replicas: usize,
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
    /// The silence after which a peer counts as lost. `None` if the only one is in this process.
    pub timeout: Option<Duration>,
    pub recovery_timeout: Duration,
    pub checkpoints: CheckpointPolicy,
    pub publishing: Publishing,
    pub memory: Option<MemoryLimit>,
    /// Without that limit, the most rows that a move may leave it with, in bytes.
    pub room: Option<u64>,
    /// What a run starts from until it has a checkpoint.
    pub init_from: Option<PathBuf>,
    /// The name of the dense optimizer, whose saved state fits no other.
    pub dense_rule: String,
    /// The parameters that follow no gradient.
    pub untrained: Vec<String>,
    /// By [`data_rules`](oarlock_coordinator::data_rules).
    pub data_rules: oarlock_wire::proto::DataRules,
}

/// Of a server whose tables direct clients define.
#[derive(Clone)]
pub struct TablesConfig {
    /// Differs for each process.
    pub incarnation: u64,
    pub threads: usize,
    pub memory: Option<MemoryLimit>,
    /// Reads a definition's settings. The result has an optimizer.
    pub read: fn(&Definition) -> Result<TableOptions, Failure>,
}

impl JobConfig {
    pub(crate) fn warm_start(&self) -> Option<WarmStart> {
        Some(self.start_from(self.init_from.clone()?, "init_from"))
    }

    pub(crate) fn start_from(&self, folder: PathBuf, asked_by: &'static str) -> WarmStart {
        let (dense_rule, untrained) = (self.dense_rule.clone(), self.untrained.clone());
        WarmStart { folder, dense_rule, untrained, asked_by }
    }

    /// That of a server which holds these dense shares.
    pub(crate) fn plan(&self, shares: &[usize]) -> Result<ServerPlan, Failure> {
        let compile = |share| ServerPlan::compile(&(self.programs)(share)?, &self.parameters);
        let plans = shares.iter().map(|&share| compile(share)).collect::<Result<_, _>>()?;
        Ok(compile(0)?.with_slices_of(self.index, plans))
    }

    pub(crate) fn coordinator(&self, plan: &ServerPlan) -> CoordinatorConfig {
        CoordinatorConfig {
            mode: plan.mode,
            addresses: self.addresses.clone(),
            shares: self.shares,
            replicas: self.replicas,
            timeout: self.timeout.unwrap_or_default(),
            tables: plan.table_infos(true),
            model_tables: plan.table_infos(false),
            parameters: self.parameters.clone(),
            output: self.output.clone(),
            fresh: self.fresh,
            run: self.run,
            incarnation: self.incarnation,
            recovery_timeout: self.recovery_timeout,
            is_stand_alone: self.timeout.is_none(),
            checkpoints: self.checkpoints,
            takes_increments: self
                .memory
                .as_ref()
                .is_none_or(|limit| limit.overflow != Overflow::Evict),
            publishing: self.publishing.clone(),
            warm_start: self.warm_start(),
            data_rules: self.data_rules,
            max_bytes_in_flight: self.memory.as_ref().map(|limit| limit.in_flight),
        }
    }
}
