use crate::field::Field;
use crate::{Formula, GraphError, Pslib, PslibKind, Rule, Schedule};

/// An update rule with its settings. `docs/training.md` gives each formula. All have
/// the setting `weight_decay` (0).
///
/// ```
/// # use oarlock_graph::Optimizer;
/// let adam = Optimizer::adam(0.001).with("beta2", 0.99)?;
/// let nesterov = Optimizer::momentum(0.01).with_flag("use_nesterov", true)?;
/// # Ok::<(), oarlock_graph::GraphError>(())
/// ```
#[derive(Debug, Clone, PartialEq)]
pub struct Optimizer {
    rule: Rule,
    schedule: Option<Schedule>,
}

impl Optimizer {
    /// Plain gradient descent.
    pub fn sgd(learning_rate: f32) -> Self {
        Self::new(learning_rate, Formula::Sgd)
    }

    /// Settings: `momentum` (0.9) and the flag `use_nesterov`.
    pub fn momentum(learning_rate: f32) -> Self {
        Self::new(learning_rate, Formula::Momentum { momentum: 0.9, nesterov: false })
    }

    /// Keeps one accumulator per dense weight, and one per sparse row.
    /// Settings: `epsilon` (1e-6), `initial_accumulator_value` (0).
    pub fn adagrad(learning_rate: f32) -> Self {
        Self::new(learning_rate, Formula::Adagrad { epsilon: 1e-6, initial: 0.0, per_row: true })
    }

    /// Like [`adagrad`](Self::adagrad), with one accumulator per weight in sparse rows too.
    pub fn std_adagrad(learning_rate: f32) -> Self {
        Self { rule: Self::adagrad(learning_rate).rule.per_weight(), schedule: None }
    }

    /// Settings: `beta1` (0.9), `beta2` (0.999), `epsilon` (1e-8).
    pub fn adam(learning_rate: f32) -> Self {
        Self::adam_with(learning_rate, None)
    }

    /// Paddle's Adam with `lazy_mode`. Where [`adam`](Self::adam) corrects a row's bias by the
    /// row's own updates, this does so by the job's steps.
    #[doc(hidden)]
    pub fn lazy_adam(learning_rate: f32) -> Self {
        Self::adam_with(learning_rate, Some([0.0; 2]))
    }

    fn adam_with(rate: f32, of_step: Option<[f32; 2]>) -> Self {
        Self::new(rate, Formula::Adam { beta1: 0.9, beta2: 0.999, epsilon: 1e-8, of_step })
    }

    /// Settings: `rho` (0.95), `epsilon` (1e-6), `momentum` (0) and the flag `centered`.
    pub fn rmsprop(learning_rate: f32) -> Self {
        Self::new(
            learning_rate,
            Formula::RmsProp { rho: 0.95, epsilon: 1e-6, momentum: 0.0, centered: false },
        )
    }

    /// FTRL-proximal, for sparse rows only. Settings: `l1` (0), `l2` (0), `beta` (1e-6).
    pub fn ftrl(learning_rate: f32) -> Self {
        Self::new(learning_rate, Formula::Ftrl { l1: 0.0, l2: 0.0, beta: 1e-6 })
    }

    /// Changes a numeric setting, named as in the job file.
    pub fn with(mut self, setting: &str, value: f32) -> Result<Self, GraphError> {
        match self.rule.fields().into_iter().find(|(name, _)| *name == setting) {
            Some((_, Field::Number(field, _))) => *field = value,
            Some(_) => return Err(GraphError::setting(setting, "is true or false, not a number")),
            None => return Err(self.unknown(setting)),
        }
        self.rule.check().map(|()| self)
    }

    /// Changes a true-or-false setting, named as in the job file.
    pub fn with_flag(mut self, setting: &str, value: bool) -> Result<Self, GraphError> {
        match self.rule.fields().into_iter().find(|(name, _)| *name == setting) {
            Some((_, Field::Flag(field))) => *field = value,
            Some(_) => return Err(GraphError::setting(setting, "is a number, not true or false")),
            None => return Err(self.unknown(setting)),
        }
        Ok(self)
    }

    /// Scales the learning rate as training goes on. Not for `ftrl`, whose state depends on the rate.
    pub fn with_schedule(self, schedule: Schedule) -> Result<Self, GraphError> {
        if matches!(self.rule.formula, Formula::Ftrl { .. }) {
            return Err(GraphError::setting(
                "schedule",
                "is not for ftrl, which lowers each weight's rate by itself; leave it out",
            ));
        }
        schedule.check().map(|()| Self { schedule: Some(schedule), ..self })
    }

    /// The schedule, if it has one.
    pub fn schedule(&self) -> Option<&Schedule> {
        self.schedule.as_ref()
    }

    fn new(rate: f32, formula: Formula) -> Self {
        Self { rule: Rule { formula, rate, weight_decay: 0.0 }, schedule: None }
    }

    fn unknown(&self, setting: &str) -> GraphError {
        let known: Vec<&str> = self.rule.settings().into_iter().map(|(name, _)| name).collect();
        let problem =
            format!("is not a setting of {}, which has {}", self.rule.name(), known.join(", "));
        GraphError::setting(setting, problem)
    }
}

impl From<Optimizer> for Rule {
    fn from(optimizer: Optimizer) -> Self {
        optimizer.rule
    }
}

/// pslib's rules, for sparse rows in sync and async. All have `min_bound` (-10) and `max_bound`
/// (10), and none has `weight_decay`.
impl Optimizer {
    /// `SparseNaiveSGDRule`.
    pub fn pslib_naive(learning_rate: f32) -> Self {
        Self::pslib(learning_rate, PslibKind::Naive)
    }

    /// `SparseAdaGradSGDRule`. Settings: `initial_g2sum` (3) and the flag `show_scale` (on).
    pub fn pslib_adagrad(learning_rate: f32) -> Self {
        Self::pslib(learning_rate, PslibKind::adagrad(true))
    }

    /// `StdAdaGradSGDRule`, with the same settings.
    pub fn pslib_std_adagrad(learning_rate: f32) -> Self {
        Self::pslib(learning_rate, PslibKind::adagrad(false))
    }

    /// `SparseAdaGradV2SGDRule`. Has the flag `show_scale` (on).
    pub fn pslib_adagrad_v2(learning_rate: f32) -> Self {
        Self::pslib(learning_rate, PslibKind::AdagradV2 { show_scale: true })
    }

    /// `SparseAdamSGDRule`. Settings: `beta1` (0.9), `beta2` (0.999), `epsilon` (1e-8).
    pub fn pslib_adam(learning_rate: f32) -> Self {
        Self::pslib(learning_rate, PslibKind::adam(false))
    }

    /// `SparseSharedAdamSGDRule`, with the same settings.
    pub fn pslib_shared_adam(learning_rate: f32) -> Self {
        Self::pslib(learning_rate, PslibKind::adam(true))
    }

    fn pslib(rate: f32, kind: PslibKind) -> Self {
        Self::new(rate, Formula::Pslib(Pslib { kind, min_bound: -10.0, max_bound: 10.0 }))
    }
}
