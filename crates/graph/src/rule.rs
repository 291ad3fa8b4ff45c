use crate::field::{Bound, Field};
use crate::{GraphError, Pslib};

/// What an `Update` op applies.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Rule {
    pub formula: Formula,
    pub rate: f32,
    /// This much of each weight is added to its gradient.
    pub weight_decay: f32,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Formula {
    Sgd,
    Momentum {
        momentum: f32,
        nesterov: bool,
    },
    Adagrad {
        epsilon: f32,
        initial: f32,
        per_row: bool,
    },
    Adam {
        beta1: f32,
        beta2: f32,
        epsilon: f32,
        /// `1 - beta^t` for the job's step `t`, if rows count that and not their own updates.
        of_step: Option<[f32; 2]>,
    },
    RmsProp {
        rho: f32,
        epsilon: f32,
        momentum: f32,
        centered: bool,
    },
    Ftrl {
        l1: f32,
        l2: f32,
        beta: f32,
    },
    Pslib(Pslib),
    /// For a running statistic, whose gradient is an observation: `w = keep * w + share * g`.
    Running {
        keep: f32,
        share: f32,
    },
}

impl Rule {
    /// Leaves weights as they are.
    pub(crate) const FROZEN: Self = Self { formula: Formula::Sgd, rate: 0.0, weight_decay: 0.0 };

    /// It has no learning rate, so schedules leave it alone.
    pub(crate) const fn running(keep: f32, share: f32) -> Self {
        Self { formula: Formula::Running { keep, share }, ..Self::FROZEN }
    }

    pub fn is_running(&self) -> bool {
        matches!(self.formula, Formula::Running { .. })
    }

    /// With the learning rate multiplied by a schedule's factor.
    pub fn scaled(self, factor: f32) -> Self {
        Self { rate: self.rate * factor, ..self }
    }

    /// For a table's update, when so many have come before. Paddle's sparse Adam advances its
    /// powers of beta before it uses them, and so is a step ahead of the dense one.
    pub fn after(mut self, steps: u64) -> Self {
        if let Formula::Adam { beta1, beta2, of_step: Some(seen), .. } = &mut self.formula {
            let step = steps as f64 + 2.0;
            *seen = [*beta1, *beta2].map(|beta| (1.0 - libm::pow(beta.into(), step)) as f32);
        }
        self
    }

    pub fn name(&self) -> &'static str {
        match self.formula {
            Formula::Sgd => "sgd",
            Formula::Momentum { .. } => "momentum",
            Formula::Adagrad { per_row: true, .. } => "adagrad",
            Formula::Adagrad { per_row: false, .. } => "std_adagrad",
            Formula::Adam { .. } => "adam",
            Formula::RmsProp { .. } => "rmsprop",
            Formula::Ftrl { .. } => "ftrl",
            Formula::Pslib(pslib) => pslib.name(),
            Formula::Running { .. } => "running_update",
        }
    }

    /// Every setting's name, and its value as TOML.
    pub fn settings(mut self) -> Vec<(&'static str, String)> {
        let text = |field| match field {
            Field::Number(value, _) => format!("{value:?}"),
            Field::Flag(value) => value.to_string(),
        };
        self.fields().into_iter().map(|(name, field)| (name, text(field))).collect()
    }

    /// Floats of state beside a row or slice of `weights`.
    #[inline]
    pub fn state_len(&self, weights: usize) -> usize {
        match self.formula {
            Formula::Sgd | Formula::Running { .. } => 0,
            Formula::Adagrad { per_row: true, .. } => 1,
            Formula::Momentum { .. } | Formula::Adagrad { .. } => weights,
            Formula::Adam { .. } => 2 * weights + 2,
            Formula::RmsProp { centered, .. } => (2 + usize::from(centered)) * weights,
            Formula::Ftrl { .. } => 2 * weights,
            Formula::Pslib(pslib) => pslib.state_len(weights),
        }
    }

    /// The value that all of its state starts at.
    #[inline]
    pub fn initial_state(&self) -> f32 {
        match self.formula {
            Formula::Adagrad { initial, .. } => initial,
            _ => 0.0,
        }
    }

    /// The floats of state that are running sums, which geo trainers can add up: all or none.
    #[inline]
    pub fn summed_state_len(&self, weights: usize) -> usize {
        match self.formula {
            Formula::Adagrad { .. } | Formula::Ftrl { .. } => self.state_len(weights),
            _ => 0,
        }
    }

    /// The form for dense parameters, which have no rows.
    pub fn per_weight(mut self) -> Self {
        match &mut self.formula {
            Formula::Adagrad { per_row, .. } => *per_row = false,
            Formula::Adam { of_step, .. } => *of_step = None,
            _ => {}
        }
        self
    }

    pub(crate) fn check(mut self) -> Result<(), GraphError> {
        for (name, field) in self.fields() {
            let Field::Number(&mut value, bound) = field else { continue };
            let (holds, wanted) = match bound {
                Bound::Positive => (value > 0.0, "above 0"),
                Bound::NotNegative => (value >= 0.0, "0 or more"),
                Bound::NotPositive => (value <= 0.0, "0 or less"),
                Bound::Fraction => ((0.0..1.0).contains(&value), "at least 0 and below 1"),
            };
            if !(holds && value.is_finite()) {
                return Err(GraphError::setting(
                    name,
                    format!("is {value}; it must be finite and {wanted}"),
                ));
            }
        }
        Ok(())
    }

    pub(crate) fn fields(&mut self) -> Vec<(&'static str, Field<'_>)> {
        use Bound::{Fraction, NotNegative, Positive};
        use Field::{Flag, Number};
        let decays = !matches!(self.formula, Formula::Pslib(_));
        let own = match &mut self.formula {
            Formula::Pslib(pslib) => pslib.fields(),
            Formula::Running { keep, share } => {
                return vec![("keep", Number(keep, Fraction)), ("share", Number(share, Positive))];
            }
            Formula::Sgd => vec![],
            Formula::Momentum { momentum, nesterov } => {
                vec![("momentum", Number(momentum, Fraction)), ("use_nesterov", Flag(nesterov))]
            }
            Formula::Adagrad { epsilon, initial, .. } => vec![
                ("epsilon", Number(epsilon, Positive)),
                ("initial_accumulator_value", Number(initial, NotNegative)),
            ],
            Formula::Adam { beta1, beta2, epsilon, .. } => vec![
                ("beta1", Number(beta1, Fraction)),
                ("beta2", Number(beta2, Fraction)),
                ("epsilon", Number(epsilon, Positive)),
            ],
            Formula::RmsProp { rho, epsilon, momentum, centered } => vec![
                ("rho", Number(rho, Fraction)),
                ("epsilon", Number(epsilon, Positive)),
                ("momentum", Number(momentum, Fraction)),
                ("centered", Flag(centered)),
            ],
            Formula::Ftrl { l1, l2, beta } => vec![
                ("l1", Number(l1, NotNegative)),
                ("l2", Number(l2, NotNegative)),
                ("beta", Number(beta, Positive)),
            ],
        };
        let rate = ("learning_rate", Number(&mut self.rate, NotNegative));
        let decay = ("weight_decay", Number(&mut self.weight_decay, NotNegative));
        [rate].into_iter().chain(own).chain(decays.then_some(decay)).collect()
    }
}
