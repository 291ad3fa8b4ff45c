use crate::GraphError;

/// An update rule with its settings. `docs/training.md` gives each formula.
///
/// ```
/// # use oarlock_graph::Optimizer;
/// let adam = Optimizer::adam(0.001).with("beta2", 0.99)?;
/// let nesterov = Optimizer::momentum(0.01).with_flag("use_nesterov", true)?;
/// # Ok::<(), oarlock_graph::GraphError>(())
/// ```
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Optimizer(Rule);

/// The formula that an `Update` op applies.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Rule {
    Sgd { rate: f32 },
    Momentum { rate: f32, momentum: f32, nesterov: bool },
    Adagrad { rate: f32, epsilon: f32, initial: f32, per_row: bool },
    Adam { rate: f32, beta1: f32, beta2: f32, epsilon: f32 },
    RmsProp { rate: f32, rho: f32, epsilon: f32, momentum: f32, centered: bool },
    Ftrl { rate: f32, l1: f32, l2: f32, beta: f32 },
}

impl Optimizer {
    /// Plain gradient descent.
    pub fn sgd(learning_rate: f32) -> Self {
        Self(Rule::Sgd { rate: learning_rate })
    }

    /// Settings: `momentum` (0.9) and the flag `use_nesterov`.
    pub fn momentum(learning_rate: f32) -> Self {
        Self(Rule::Momentum { rate: learning_rate, momentum: 0.9, nesterov: false })
    }

    /// Keeps one accumulator per dense weight, and one per sparse row.
    /// Settings: `epsilon` (1e-6), `initial_accumulator_value` (0).
    pub fn adagrad(learning_rate: f32) -> Self {
        Self(Rule::Adagrad { rate: learning_rate, epsilon: 1e-6, initial: 0.0, per_row: true })
    }

    /// Like [`adagrad`](Self::adagrad), with one accumulator per weight in sparse rows too.
    pub fn std_adagrad(learning_rate: f32) -> Self {
        Self(Self::adagrad(learning_rate).0.per_weight())
    }

    /// Settings: `beta1` (0.9), `beta2` (0.999), `epsilon` (1e-8).
    pub fn adam(learning_rate: f32) -> Self {
        Self(Rule::Adam { rate: learning_rate, beta1: 0.9, beta2: 0.999, epsilon: 1e-8 })
    }

    /// Settings: `rho` (0.95), `epsilon` (1e-6), `momentum` (0) and the flag `centered`.
    pub fn rmsprop(learning_rate: f32) -> Self {
        Self(Rule::RmsProp {
            rate: learning_rate,
            rho: 0.95,
            epsilon: 1e-6,
            momentum: 0.0,
            centered: false,
        })
    }

    /// FTRL-proximal, for sparse rows only. Settings: `l1` (0), `l2` (0), `beta` (1e-6).
    pub fn ftrl(learning_rate: f32) -> Self {
        Self(Rule::Ftrl { rate: learning_rate, l1: 0.0, l2: 0.0, beta: 1e-6 })
    }

    /// Changes a numeric setting, named as in the job file.
    pub fn with(mut self, setting: &str, value: f32) -> Result<Self, GraphError> {
        match self.0.fields().into_iter().find(|(name, _)| *name == setting) {
            Some((_, Field::Number(field, _))) => *field = value,
            Some(_) => return Err(GraphError::setting(setting, "is true or false, not a number")),
            None => return Err(self.unknown(setting)),
        }
        self.0.check().map(|()| self)
    }

    /// Changes a true-or-false setting, named as in the job file.
    pub fn with_flag(mut self, setting: &str, value: bool) -> Result<Self, GraphError> {
        match self.0.fields().into_iter().find(|(name, _)| *name == setting) {
            Some((_, Field::Flag(field))) => *field = value,
            Some(_) => return Err(GraphError::setting(setting, "is a number, not true or false")),
            None => return Err(self.unknown(setting)),
        }
        Ok(self)
    }

    fn unknown(self, setting: &str) -> GraphError {
        let known: Vec<&str> = self.0.settings().into_iter().map(|(name, _)| name).collect();
        let problem =
            format!("is not a setting of {}, which has {}", self.0.name(), known.join(", "));
        GraphError::setting(setting, problem)
    }
}

impl From<Optimizer> for Rule {
    fn from(optimizer: Optimizer) -> Self {
        optimizer.0
    }
}

enum Field<'a> {
    Number(&'a mut f32, Bound),
    Flag(&'a mut bool),
}

#[derive(Clone, Copy)]
enum Bound {
    Positive,
    NotNegative,
    Fraction,
}

impl Rule {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Sgd { .. } => "sgd",
            Self::Momentum { .. } => "momentum",
            Self::Adagrad { per_row: true, .. } => "adagrad",
            Self::Adagrad { per_row: false, .. } => "std_adagrad",
            Self::Adam { .. } => "adam",
            Self::RmsProp { .. } => "rmsprop",
            Self::Ftrl { .. } => "ftrl",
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
    pub fn state_len(&self, weights: usize) -> usize {
        match self {
            Self::Sgd { .. } => 0,
            Self::Adagrad { per_row: true, .. } => 1,
            Self::Momentum { .. } | Self::Adagrad { .. } => weights,
            Self::Adam { .. } => 2 * weights + 2,
            Self::RmsProp { centered, .. } => (2 + usize::from(*centered)) * weights,
            Self::Ftrl { .. } => 2 * weights,
        }
    }

    /// The floats of state that are running sums, which geo trainers can add up: all or none.
    pub fn summed_state_len(&self, weights: usize) -> usize {
        match self {
            Self::Adagrad { .. } | Self::Ftrl { .. } => self.state_len(weights),
            _ => 0,
        }
    }

    /// The form for dense parameters, which have no rows.
    pub fn per_weight(mut self) -> Self {
        if let Self::Adagrad { per_row, .. } = &mut self {
            *per_row = false;
        }
        self
    }

    pub(crate) fn check(mut self) -> Result<(), GraphError> {
        for (name, field) in self.fields() {
            let Field::Number(&mut value, bound) = field else { continue };
            let (holds, wanted) = match bound {
                Bound::Positive => (value > 0.0, "above 0"),
                Bound::NotNegative => (value >= 0.0, "0 or more"),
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

    fn fields(&mut self) -> Vec<(&'static str, Field<'_>)> {
        use Bound::{Fraction, NotNegative, Positive};
        use Field::{Flag, Number};
        let (rate, mut fields) = match self {
            Self::Sgd { rate } => (rate, vec![]),
            Self::Momentum { rate, momentum, nesterov } => (
                rate,
                vec![("momentum", Number(momentum, Fraction)), ("use_nesterov", Flag(nesterov))],
            ),
            Self::Adagrad { rate, epsilon, initial, .. } => (
                rate,
                vec![
                    ("epsilon", Number(epsilon, Positive)),
                    ("initial_accumulator_value", Number(initial, NotNegative)),
                ],
            ),
            Self::Adam { rate, beta1, beta2, epsilon } => (
                rate,
                vec![
                    ("beta1", Number(beta1, Fraction)),
                    ("beta2", Number(beta2, Fraction)),
                    ("epsilon", Number(epsilon, Positive)),
                ],
            ),
            Self::RmsProp { rate, rho, epsilon, momentum, centered } => (
                rate,
                vec![
                    ("rho", Number(rho, Fraction)),
                    ("epsilon", Number(epsilon, Positive)),
                    ("momentum", Number(momentum, Fraction)),
                    ("centered", Flag(centered)),
                ],
            ),
            Self::Ftrl { rate, l1, l2, beta } => (
                rate,
                vec![
                    ("l1", Number(l1, NotNegative)),
                    ("l2", Number(l2, NotNegative)),
                    ("beta", Number(beta, Positive)),
                ],
            ),
        };
        fields.insert(0, ("learning_rate", Number(rate, NotNegative)));
        fields
    }
}
