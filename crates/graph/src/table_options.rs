use std::fmt::{self, Display, Formatter};

use crate::{Formula, GraphError, Optimizer, Rule};

/// How a table's rows are admitted, stored, updated and forgotten. `docs/tables.md` explains each
/// setting; pslib's keep their names.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct TableOptions {
    /// In place of the sparse optimizer, whose schedule still applies.
    pub optimizer: Option<Optimizer>,
    /// Sightings before a key gets a row. Default 1.
    pub admit_after: u32,
    /// The chance that a sighting gives a key its row. Default 1.
    pub admit_probability: f32,
    /// Keeps the weights as 16-bit floats.
    pub half_precision: bool,
    /// Rows start uniformly within this, whatever the model says.
    pub initial_range: Option<f32>,
    /// A row holds just its first weight until its score reaches this. Absent weights are zero.
    pub embedx_threshold: Option<f32>,
    /// With `embedx_threshold`, updates the first weight in place of `optimizer`.
    pub embed_optimizer: Option<Optimizer>,
    /// What a show without a click adds to a row's score. Default 0.1.
    pub nonclk_coeff: f32,
    /// What a click adds. Default 1.
    pub click_coeff: f32,
    /// Multiplies the counters at the end of each day. Default 1.
    pub show_click_decay_rate: f32,
    /// Rows that score less are then deleted. Default 0.
    pub delete_threshold: f32,
    /// So are those unseen for longer than this. Default 30.
    pub delete_after_unseen_days: u16,
    /// Rows that score less are not published.
    pub base_threshold: Option<f32>,
    /// A row enters a delta only once it has gained this much score since it was last published.
    pub delta_threshold: Option<f32>,
    /// Rows unseen for longer than this are not published.
    pub delta_keep_days: Option<u16>,
}

impl Default for TableOptions {
    fn default() -> Self {
        Self {
            optimizer: None,
            admit_after: 1,
            admit_probability: 1.0,
            half_precision: false,
            initial_range: None,
            embedx_threshold: None,
            embed_optimizer: None,
            nonclk_coeff: 0.1,
            click_coeff: 1.0,
            show_click_decay_rate: 1.0,
            delete_threshold: 0.0,
            delete_after_unseen_days: 30,
            base_threshold: None,
            delta_threshold: None,
            delta_keep_days: None,
        }
    }
}

impl TableOptions {
    /// pslib's accessor with its defaults, apart from the thresholds for publishing.
    pub fn pslib() -> Self {
        Self {
            optimizer: Some(Optimizer::pslib_adagrad(0.05)),
            initial_range: Some(1e-4),
            embedx_threshold: Some(10.0),
            show_click_decay_rate: 0.98,
            delete_threshold: 0.8,
            ..Self::default()
        }
    }

    /// Whether rows need nothing beyond exact counters, weights and optimizer state.
    #[doc(hidden)]
    pub fn is_plain(&self, rule: Rule) -> bool {
        let storage = Self { optimizer: None, initial_range: None, ..self.clone() };
        storage == Self::default() && !matches!(rule.formula, Formula::Pslib(_))
    }

    /// Names the first setting that is out of range. `minimize` does this too.
    pub fn check(&self) -> Result<(), GraphError> {
        let ranges = [
            ("admit_after", Some(self.admit_after as f32), 1.0, f32::MAX),
            ("admit_probability", Some(self.admit_probability), 0.0, 1.0),
            ("initial_range", self.initial_range, 0.0, f32::MAX),
            ("embedx_threshold", self.embedx_threshold, 0.0, f32::MAX),
            ("nonclk_coeff", Some(self.nonclk_coeff), 0.0, f32::MAX),
            ("click_coeff", Some(self.click_coeff), 0.0, f32::MAX),
            ("show_click_decay_rate", Some(self.show_click_decay_rate), 0.0, 1.0),
            ("delete_threshold", Some(self.delete_threshold), 0.0, f32::MAX),
            ("delete_after_unseen_days", Some(self.delete_after_unseen_days.into()), 0.0, 65_000.0),
            ("base_threshold", self.base_threshold, 0.0, f32::MAX),
            ("delta_threshold", self.delta_threshold, 0.0, f32::MAX),
        ];
        for (name, value, least, most) in ranges {
            if let Some(value) = value.filter(|value| !(least..=most).contains(value)) {
                let upper = if most < f32::MAX { format!("to {most}") } else { "up".into() };
                let problem = format!("is {value}; it must be finite, from {least} {upper}");
                return Err(GraphError::setting(name, problem));
            }
        }
        if self.embed_optimizer.is_some() && self.embedx_threshold.is_none() {
            return Err(GraphError::setting("embed_optimizer", "needs `embedx_threshold`"));
        }
        for optimizer in self.optimizer.iter().chain(&self.embed_optimizer) {
            if optimizer.schedule().is_some() {
                let problem = "is one for all tables; set it on the sparse optimizer";
                return Err(GraphError::setting("schedule", problem));
            }
            Rule::from(optimizer.clone()).check()?;
        }
        Ok(())
    }
}

/// All that is not shown by the table's ops.
impl Display for TableOptions {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "admit_after {}, admit_probability {}",
            self.admit_after, self.admit_probability
        )?;
        write!(f, ", nonclk_coeff {}, click_coeff {}", self.nonclk_coeff, self.click_coeff)?;
        let optional = [
            ("embedx_threshold", self.embedx_threshold),
            ("show_click_decay_rate", Some(self.show_click_decay_rate)),
            ("delete_threshold", Some(self.delete_threshold)),
            ("delete_after_unseen_days", Some(self.delete_after_unseen_days.into())),
            ("base_threshold", self.base_threshold),
            ("delta_threshold", self.delta_threshold),
            ("delta_keep_days", self.delta_keep_days.map(f32::from)),
        ];
        for (name, value) in optional {
            value.iter().try_for_each(|value| write!(f, ", {name} {value}"))?;
        }
        if let Some(rule) = self.embed_optimizer.clone().map(Rule::from) {
            write!(f, ", first weight by {}", rule.name())?;
            rule.settings().iter().try_for_each(|(name, value)| write!(f, " {name} {value}"))?;
        }
        f.write_str(if self.half_precision { ", half_precision" } else { "" })
    }
}
