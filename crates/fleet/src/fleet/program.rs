use std::path::PathBuf;

use oarlock_graph::{
    Builder, DistributedStrategy, Layout, Programs, Training, Var, VarKind, place_dense,
};
use oarlock_storage::WarmStart;
use oarlock_storage::saved::ParameterInfo;
use oarlock_wire::MAX_MESSAGE_BYTES;
use serde::Serialize;
use xxhash_rust::xxh3::xxh3_64;

use super::FleetOptions;
use crate::{Error, Result};

/// Leaves half of a message for the rows that travel with the dense weights.
const MAX_DENSE_BYTES: usize = MAX_MESSAGE_BYTES / 2;

/// A minimized program, with all that decides how it is rewritten.
#[doc(hidden)]
pub struct Distributed {
    pub origin: Programs,
    /// Of the program before fusion, so that a change to that pass is none to the model.
    pub fingerprint: String,
    pub layout: Layout,
    pub training: Training,
    /// `k_steps` is below 0 until `auto` has been settled.
    pub strategy: DistributedStrategy,
    pub half_precision: bool,
}

impl Distributed {
    pub fn new(
        model: Builder,
        loss: Var,
        mut training: Training,
        strategy: DistributedStrategy,
        layout: Layout,
        options: &FleetOptions,
    ) -> Result<Self> {
        let half_precision = options.half_precision;
        training.is_online = options.online.is_some();
        if half_precision && layout.mode.is_geo() {
            return Err(Error::usage(
                "`half_precision` is for sync and async: geo trades the differences of weights, which rounding would spoil; turn it off",
            ));
        }
        let unfused = Programs::minimize_unfused(&model, loss, &training)?;
        let fingerprint = fingerprint(&unfused.main.to_string());
        let origin = Programs::minimize_with(model, loss, &training)?;
        let program = Self { origin, fingerprint, layout, training, strategy, half_precision };
        if layout.mode.is_geo() {
            program.check_geo()?;
        }
        let most_weights = program.dense_weights().into_iter().max().unwrap_or(0);
        options.memory().iter().try_for_each(|limit| limit.check(most_weights))?;
        match 4 * most_weights {
            bytes if bytes > MAX_DENSE_BYTES => Err(Error::usage(format!(
                "a server would hold {bytes} bytes of dense weights, and the most is {MAX_DENSE_BYTES}; use smaller layers or more servers"
            ))),
            _ => Ok(program),
        }
    }

    /// How many each server holds.
    pub fn dense_weights(&self) -> Vec<usize> {
        let mut weights = vec![0; self.layout.servers];
        place_dense(&self.origin.main, self.layout.servers)
            .iter()
            .for_each(|slice| weights[slice.server] += slice.len);
        weights
    }

    pub fn parameters(&self) -> Vec<ParameterInfo> {
        let parameters = self.origin.main.vars_of(VarKind::Parameter);
        parameters
            .map(|(name, def)| ParameterInfo { name: name.clone(), len: def.shape.width() })
            .collect()
    }

    pub fn warm_start(&self, folder: PathBuf, asked_by: &'static str) -> WarmStart {
        let dense_rule = self.training.rules().0.name().into();
        WarmStart { folder, dense_rule, untrained: self.untrained(), asked_by }
    }

    /// The parameters that follow no gradient.
    pub fn untrained(&self) -> Vec<String> {
        let is_statistic = |name| self.origin.main.rule_of(name).is_some_and(|it| it.is_running());
        let names = self.origin.main.vars_of(VarKind::Parameter).map(|(name, _)| name);
        names.filter(|&name| !self.training.trains(name) || is_statistic(name)).cloned().collect()
    }

    /// What all of a job's processes must have in common. It leaves out the number of trainers, so
    /// that one can be added.
    pub fn agreement(&self) -> String {
        format!("{}\nhalf_precision {}\n{}", self.layout.mode, self.half_precision, self.origin)
    }
}

#[doc(hidden)]
pub fn fingerprint(value: &impl Serialize) -> String {
    format!("{:016x}", xxh3_64(&serde_json::to_vec(value).unwrap_or_default()))
}
