//! `distributed_optimizer` and `minimize`.

use oarlock_graph::{Builder, DistributedStrategy, Layout, Mode, Optimizer, Var};

use super::{Distributed, Fleet};
use crate::{Error, Result};

/// Completes a model and rewrites it for the cluster.
#[must_use = "call `minimize`"]
pub struct DistributedOptimizer<'a> {
    fleet: &'a mut Fleet,
    dense: Optimizer,
    sparse: Optimizer,
    strategy: DistributedStrategy,
}

impl Fleet {
    /// `optimizer` updates the dense parameters, and the tables unless they are given their own.
    pub fn distributed_optimizer(
        &mut self,
        optimizer: Optimizer,
        strategy: DistributedStrategy,
    ) -> DistributedOptimizer<'_> {
        DistributedOptimizer { fleet: self, dense: optimizer, sparse: optimizer, strategy }
    }

    pub(super) fn program(&self) -> Result<&Distributed> {
        self.program
            .as_ref()
            .ok_or_else(|| Error::usage("call `distributed_optimizer(..).minimize(..)` first"))
    }
}

impl DistributedOptimizer<'_> {
    /// Gives the tables' rows an optimizer of their own.
    pub fn sparse_optimizer(mut self, optimizer: Optimizer) -> Self {
        self.sparse = optimizer;
        self
    }

    /// Adds the backward and update ops that lower `loss`, a single number for the batch.
    pub fn minimize(self, model: Builder, loss: Var) -> Result<()> {
        let Self { fleet, dense, sparse, strategy } = self;
        if fleet.program.is_some() {
            return Err(Error::usage("`minimize` was already called; a job trains one model"));
        }
        let mode = Mode::of(&strategy)?;
        let (servers, trainers) = (fleet.server_num(), fleet.worker_num());
        let layout = Layout { mode, servers, trainers, server_threads: fleet.server_threads(mode) };
        fleet.program = Some(Distributed::new(
            model,
            loss,
            (dense, sparse),
            layout,
            fleet.options.half_precision,
        )?);
        Ok(())
    }
}
