//! `distributed_optimizer` and `minimize`.

use oarlock_graph::{
    Builder, DistributedStrategy, GradientClip, Layout, Mode, Optimizer, TableOptions, Training,
    Var,
};

use super::{Distributed, Fleet};
use crate::{Error, Result};

/// Completes a model and rewrites it for the cluster.
#[must_use = "call `minimize`"]
pub struct DistributedOptimizer<'a> {
    fleet: &'a mut Fleet,
    training: Training,
    strategy: DistributedStrategy,
}

impl Fleet {
    /// `optimizer` updates the dense parameters, and the tables unless they are given their own.
    pub fn distributed_optimizer(
        &mut self,
        optimizer: Optimizer,
        strategy: DistributedStrategy,
    ) -> DistributedOptimizer<'_> {
        self.distributed_training(Training::new(optimizer.clone(), optimizer), strategy)
    }

    #[doc(hidden)]
    pub fn distributed_training(
        &mut self,
        training: Training,
        strategy: DistributedStrategy,
    ) -> DistributedOptimizer<'_> {
        DistributedOptimizer { fleet: self, training, strategy }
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
        self.training.sparse = optimizer;
        self
    }

    /// For every table that has no options of its own.
    pub fn tables(mut self, options: TableOptions) -> Self {
        self.training.table = options;
        self
    }

    /// For the table of this name.
    pub fn table(mut self, name: &str, options: TableOptions) -> Self {
        self.training.tables.insert(name.into(), options);
        self
    }

    /// Clips each batch's gradients, dense and sparse.
    pub fn grad_clip(mut self, clip: GradientClip) -> Self {
        self.training.clip = Some(clip);
        self
    }

    /// Multiplies the learning rate of this parameter or table.
    pub fn rate_factor(mut self, name: &str, factor: f32) -> Self {
        self.training.rate_factors.insert(name.into(), factor);
        self
    }

    /// Gives this parameter or table a weight decay in place of its optimizer's.
    pub fn weight_decay(mut self, name: &str, decay: f32) -> Self {
        self.training.weight_decays.insert(name.into(), decay);
        self
    }

    /// Adds `factor` times each weight's sign to the gradient of this parameter, or of the rows of
    /// this table that a batch reads.
    pub fn l1_decay(mut self, name: &str, factor: f32) -> Self {
        self.training.l1_decays.insert(name.into(), factor);
        self
    }

    /// Names the parameters that stand for Paddle's sparse embeddings.
    #[doc(hidden)]
    pub fn sparse_gradients(mut self, names: &[String]) -> Self {
        self.training.sparse_gradients = names.into();
        self
    }

    /// Trains only these parameters and tables. The rest keep their values.
    pub fn parameter_list(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.training.parameter_list = Some(names.into_iter().map(Into::into).collect());
        self
    }

    /// Leaves these parameters and tables as they are.
    pub fn no_grad_set(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.training.no_grad_set = names.into_iter().map(Into::into).collect();
        self
    }

    /// Adds the backward and update ops that lower `loss`, a single number for the batch.
    pub fn minimize(self, model: Builder, loss: Var) -> Result<()> {
        let Self { fleet, training, strategy } = self;
        if fleet.program.is_some() {
            return Err(Error::usage("`minimize` was already called; a job trains one model"));
        }
        let mode = Mode::of(&strategy)?;
        let (servers, trainers) = (fleet.first_servers, fleet.worker_num());
        let layout = Layout { mode, servers, trainers, server_threads: fleet.server_threads(mode) };
        fleet.program = Some(Distributed::new(
            model,
            loss,
            training,
            fleet.tuned(strategy),
            layout,
            &fleet.options,
        )?);
        Ok(())
    }
}
