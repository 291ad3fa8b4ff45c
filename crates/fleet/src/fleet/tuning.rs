//! The variables with which Paddle's users tune a job.

use std::sync::Once;

use oarlock_rolemaker::Environment;

use super::{DistributedStrategy, Fleet, FleetOptions};
use crate::{Error, Result};

/// They size queues and thread pools that Oarlock does not have.
const MOOT_PREFIXES: [&str; 2] = ["FLAGS_communicator_", "FLAGS_rpc_"];

pub(super) struct Tuning {
    /// `CPU_NUM`.
    pub threads: Option<usize>,
    /// `FLAGS_LAUNCH_BARRIER`.
    launch_barrier: bool,
}

impl Tuning {
    /// Also reports, once in a process, the variables that have no effect.
    pub fn read(vars: &Environment) -> Result<Self> {
        static REPORTED: Once = Once::new();
        REPORTED.call_once(|| report_moot(vars));
        let (low, high) = FleetOptions::THREADS.into_inner();
        let threads = parsed(vars, "CPU_NUM", &format!("a number from {low} to {high}"), |text| {
            text.parse().ok().filter(|threads| FleetOptions::THREADS.contains(threads))
        })?;
        let launch_barrier =
            parsed(vars, "FLAGS_LAUNCH_BARRIER", "1 or 0", |text| text.parse::<i64>().ok())?;
        Ok(Self { threads, launch_barrier: launch_barrier != Some(0) })
    }
}

impl Fleet {
    /// The launch barrier holds only if both the strategy and the environment want it.
    pub(super) fn tuned(&self, mut strategy: DistributedStrategy) -> DistributedStrategy {
        strategy.launch_barrier &= self.tuning.launch_barrier;
        if let Some(network) = self.network.as_ref().filter(|_| !strategy.launch_barrier) {
            network.waive_launch_barrier();
        }
        strategy
    }
}

fn parsed<T>(
    vars: &Environment,
    name: &str,
    wanted: &str,
    parse: impl Fn(&str) -> Option<T>,
) -> Result<Option<T>> {
    let text = vars.get(name).map(|text| text.trim()).filter(|text| !text.is_empty());
    let wrong = |text| Error::usage(format!("{name} is {text:?}; set it to {wanted}, or unset it"));
    text.map(|text| parse(text).ok_or_else(|| wrong(text))).transpose()
}

fn report_moot(vars: &Environment) {
    for name in vars.keys().filter(|name| MOOT_PREFIXES.iter().any(|at| name.starts_with(at))) {
        let instead = nearest_setting(name).map(|key| format!("; the nearest setting is {key}"));
        tracing::warn!("{name} has no effect{}", instead.unwrap_or_default());
    }
}

fn nearest_setting(variable: &str) -> Option<&'static str> {
    match variable {
        "FLAGS_communicator_send_queue_size" | "FLAGS_communicator_max_merge_var_num" => {
            Some("strategy.max_staleness, or in geo strategy.k_steps")
        }
        "FLAGS_rpc_deadline" => Some("cluster.timeout_seconds"),
        "FLAGS_rpc_retry_times" => Some("cluster.recovery_timeout_seconds"),
        _ => variable.ends_with("_thread_num").then_some("cluster.server_threads"),
    }
}
