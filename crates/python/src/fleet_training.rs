//! What `minimize` is told, read from the dataclasses of `oarlock._trace.training`.

use std::collections::BTreeMap;

use oarlock::fleet::{DistributedOptimizer, DistributedStrategy, Fleet};
use oarlock::graph::{GradientClip, Optimizer, Schedule, TableOptions};
use pyo3::prelude::*;

use crate::errors::{misuse, raise};

#[derive(FromPyObject)]
pub struct Training {
    dense: Rule,
    sparse: Rule,
    tables: BTreeMap<String, Table>,
    clip: Option<(String, f32)>,
    frozen: Vec<String>,
    rate_factors: BTreeMap<String, f32>,
    weight_decays: BTreeMap<String, f32>,
    l1_decays: BTreeMap<String, f32>,
    sparse_gradients: Vec<String>,
    mode: Mode,
}

#[derive(FromPyObject)]
struct Mode {
    a_sync: bool,
    k_steps: i64,
    half_async: bool,
    max_staleness: u32,
    launch_barrier: bool,
}

#[derive(FromPyObject)]
struct Rule {
    kind: String,
    rate: f32,
    numbers: BTreeMap<String, f32>,
    flags: BTreeMap<String, bool>,
    schedule: Option<Curve>,
}

#[derive(FromPyObject)]
pub struct Curve {
    kind: String,
    steps: u64,
    numbers: Vec<f64>,
    pieces: Vec<(u64, f64)>,
    warmup: u64,
}

#[derive(FromPyObject)]
struct Table {
    numbers: BTreeMap<String, f64>,
    optimizer: Option<Rule>,
    embed_optimizer: Option<Rule>,
}

/// What a schedule multiplies the rate by, after so many of its steps.
#[pyfunction]
pub fn rate_factor(curve: Curve, steps: u64) -> PyResult<f64> {
    let checked = Optimizer::sgd(1.0).with_schedule(curve.schedule()?).map_err(raise)?;
    Ok(checked.schedule().map_or(1.0, |schedule| schedule.factor(steps)))
}

impl Training {
    pub fn optimizer<'a>(&self, fleet: &'a mut Fleet) -> PyResult<DistributedOptimizer<'a>> {
        let mut optimizer = fleet
            .distributed_optimizer(self.dense.optimizer()?, self.mode.strategy())
            .sparse_optimizer(self.sparse.optimizer()?)
            .sparse_gradients(&self.sparse_gradients)
            .no_grad_set(&self.frozen);
        for (name, table) in &self.tables {
            optimizer = optimizer.table(name, table.options()?);
        }
        for (name, &factor) in &self.rate_factors {
            optimizer = optimizer.rate_factor(name, factor);
        }
        for (name, &decay) in &self.weight_decays {
            optimizer = optimizer.weight_decay(name, decay);
        }
        for (name, &factor) in &self.l1_decays {
            optimizer = optimizer.l1_decay(name, factor);
        }
        let Some((kind, limit)) = &self.clip else { return Ok(optimizer) };
        Ok(optimizer.grad_clip(match kind.as_str() {
            "value" => GradientClip::Value(*limit),
            "norm" => GradientClip::Norm(*limit),
            "global_norm" => GradientClip::GlobalNorm(*limit),
            _ => return Err(misuse(format!("there is no clipping by `{kind}`"))),
        }))
    }
}

impl Mode {
    fn strategy(&self) -> DistributedStrategy {
        let mut strategy = DistributedStrategy::sync();
        strategy.a_sync = self.a_sync;
        strategy.k_steps = self.k_steps;
        strategy.half_async = self.half_async;
        strategy.max_staleness = self.max_staleness;
        strategy.launch_barrier = self.launch_barrier;
        strategy
    }
}

impl Rule {
    fn optimizer(&self) -> PyResult<Optimizer> {
        let make = match self.kind.as_str() {
            "sgd" => Optimizer::sgd,
            "momentum" => Optimizer::momentum,
            "adagrad" => Optimizer::adagrad,
            "std_adagrad" => Optimizer::std_adagrad,
            "adam" => Optimizer::lazy_adam,
            "rmsprop" => Optimizer::rmsprop,
            "pslib_naive" => Optimizer::pslib_naive,
            "pslib_adagrad" => Optimizer::pslib_adagrad,
            "pslib_std_adagrad" => Optimizer::pslib_std_adagrad,
            "pslib_adagrad_v2" => Optimizer::pslib_adagrad_v2,
            "pslib_adam" => Optimizer::pslib_adam,
            "pslib_shared_adam" => Optimizer::pslib_shared_adam,
            kind => return Err(misuse(format!("there is no optimizer `{kind}`"))),
        };
        let mut optimizer = make(self.rate);
        for (setting, &value) in &self.numbers {
            optimizer = optimizer.with(setting, value).map_err(raise)?;
        }
        for (setting, &value) in &self.flags {
            optimizer = optimizer.with_flag(setting, value).map_err(raise)?;
        }
        match &self.schedule {
            Some(curve) => optimizer.with_schedule(curve.schedule()?).map_err(raise),
            None => Ok(optimizer),
        }
    }
}

impl Curve {
    fn schedule(&self) -> PyResult<Schedule> {
        let steps = self.steps;
        let schedule = match (self.kind.as_str(), &self.numbers[..]) {
            ("exponential", &[rate]) => Schedule::exponential(steps, rate).staircase(),
            ("natural_exp", &[rate]) => Schedule::natural_exp(steps, rate).staircase(),
            ("inverse_time", &[rate]) => Schedule::inverse_time(steps, rate).staircase(),
            ("polynomial", &[end, power]) => Schedule::polynomial(steps, end, power),
            ("cosine", &[end]) => Schedule::cosine(steps, end),
            ("noam", []) => Schedule::noam(steps),
            ("piecewise", []) => Schedule::piecewise(self.pieces.iter().copied()),
            (kind, _) => return Err(misuse(format!("there is no schedule `{kind}`"))),
        };
        Ok(schedule.warmup(self.warmup))
    }
}

impl Table {
    fn options(&self) -> PyResult<TableOptions> {
        let mut options = TableOptions::default();
        options.optimizer = self.optimizer.as_ref().map(Rule::optimizer).transpose()?;
        options.embed_optimizer = self.embed_optimizer.as_ref().map(Rule::optimizer).transpose()?;
        for (setting, &value) in &self.numbers {
            let number = value as f32;
            match setting.as_str() {
                "admit_after" => options.admit_after = value as u32,
                "admit_probability" => options.admit_probability = number,
                "initial_range" => options.initial_range = Some(number),
                "embedx_threshold" => options.embedx_threshold = Some(number),
                "nonclk_coeff" => options.nonclk_coeff = number,
                "click_coeff" => options.click_coeff = number,
                "show_click_decay_rate" => options.show_click_decay_rate = number,
                "delete_threshold" => options.delete_threshold = number,
                "delete_after_unseen_days" => options.delete_after_unseen_days = value as u16,
                "base_threshold" => options.base_threshold = Some(number),
                "delta_threshold" => options.delta_threshold = Some(number),
                "delta_keep_days" => options.delta_keep_days = Some(value as u16),
                _ => return Err(misuse(format!("a table has no setting `{setting}`"))),
            }
        }
        Ok(options)
    }
}
