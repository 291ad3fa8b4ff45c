use std::f64::consts::PI;
use std::fmt;

use crate::GraphError;

/// Scales a learning rate by a factor that depends only on `t`, the steps applied so far.
///
/// ```
/// # use oarlock_graph::{Optimizer, Schedule};
/// let schedule = Schedule::exponential(1000, 0.9).staircase().warmup(100);
/// let adam = Optimizer::adam(0.001).with_schedule(schedule)?;
/// # Ok::<(), oarlock_graph::GraphError>(())
/// ```
#[derive(Debug, Clone, PartialEq)]
pub struct Schedule {
    curve: Curve,
    /// The steps in which the curve's `x` grows by 1.
    steps: u64,
    staircase: bool,
    warmup: u64,
}

#[derive(Debug, Clone, PartialEq)]
enum Curve {
    Constant,
    Exponential(f64),
    NaturalExp(f64),
    InverseTime(f64),
    Polynomial { end: f64, power: f64 },
    Cosine { end: f64 },
    Noam,
    Piecewise(Vec<(u64, f64)>),
}

impl Schedule {
    /// 1, for use with [`warmup`](Self::warmup).
    pub fn constant() -> Self {
        Self::new(Curve::Constant, 1)
    }

    /// `decay_rate ^ (t / decay_steps)`
    pub fn exponential(decay_steps: u64, decay_rate: f64) -> Self {
        Self::new(Curve::Exponential(decay_rate), decay_steps)
    }

    /// `exp(-decay_rate * t / decay_steps)`
    pub fn natural_exp(decay_steps: u64, decay_rate: f64) -> Self {
        Self::new(Curve::NaturalExp(decay_rate), decay_steps)
    }

    /// `1 / (1 + decay_rate * t / decay_steps)`
    pub fn inverse_time(decay_steps: u64, decay_rate: f64) -> Self {
        Self::new(Curve::InverseTime(decay_rate), decay_steps)
    }

    /// Falls from 1 to `end_factor` as `(1 - t / decay_steps) ^ power`, and stays there.
    pub fn polynomial(decay_steps: u64, end_factor: f64, power: f64) -> Self {
        Self::new(Curve::Polynomial { end: end_factor, power }, decay_steps)
    }

    /// Falls from 1 to `end_factor` along half a cosine wave of `decay_steps`, and stays there.
    pub fn cosine(decay_steps: u64, end_factor: f64) -> Self {
        Self::new(Curve::Cosine { end: end_factor }, decay_steps)
    }

    /// Rises in a line to 1 at step `decay_steps`, and then falls as the inverse square root.
    pub fn noam(decay_steps: u64) -> Self {
        Self::new(Curve::Noam, decay_steps)
    }

    /// 1 at first, and each factor from its step on.
    pub fn piecewise(factors: impl IntoIterator<Item = (u64, f64)>) -> Self {
        Self::new(Curve::Piecewise(factors.into_iter().collect()), 1)
    }

    /// Changes the factor only once in every `decay_steps`.
    pub fn staircase(self) -> Self {
        Self { staircase: true, ..self }
    }

    /// Also multiplies by `(t + 1) / steps` during the first `steps`.
    pub fn warmup(self, steps: u64) -> Self {
        Self { warmup: steps, ..self }
    }

    /// The factor of the update that follows `t` others.
    pub fn factor(&self, t: u64) -> f64 {
        let steps = self.steps.max(1);
        let held = if self.staircase { t - t % steps } else { t };
        let (x, fall) =
            (held as f64 / steps as f64, |end: f64, left: f64| end + (1.0 - end) * left);
        let factor = match self.curve {
            Curve::Constant => 1.0,
            Curve::Exponential(rate) => libm::pow(rate, x),
            Curve::NaturalExp(rate) => libm::exp(-rate * x),
            Curve::InverseTime(rate) => 1.0 / (1.0 + rate * x),
            Curve::Polynomial { end, power } => fall(end, libm::pow(1.0 - x.min(1.0), power)),
            Curve::Cosine { end } => fall(end, (1.0 + libm::cos(PI * x.min(1.0))) / 2.0),
            Curve::Noam => {
                let x = (held as f64 + 1.0) / steps as f64;
                x.min(x.sqrt().recip())
            }
            Curve::Piecewise(ref factors) => {
                factors.iter().rfind(|(from, _)| t >= *from).map_or(1.0, |(_, factor)| *factor)
            }
        };
        if t < self.warmup { factor * (t + 1) as f64 / self.warmup as f64 } else { factor }
    }

    pub(crate) fn check(&self) -> Result<(), GraphError> {
        let require = |name, value: f64, holds: bool, wanted| match holds && value.is_finite() {
            true => Ok(()),
            false => Err(GraphError::setting(name, format!("is {value}; it must be {wanted}"))),
        };
        let factor = |name, value| require(name, value, value >= 0.0, "finite and 0 or more");
        require("decay_steps", self.steps as f64, self.steps > 0, "1 or more")?;
        match self.curve {
            Curve::Constant | Curve::Noam => Ok(()),
            Curve::Exponential(rate) => {
                require("decay_rate", rate, rate > 0.0 && rate <= 1.0, "above 0 and at most 1")
            }
            Curve::NaturalExp(rate) | Curve::InverseTime(rate) => factor("decay_rate", rate),
            Curve::Cosine { end } => factor("end_factor", end),
            Curve::Polynomial { end, power } => {
                factor("end_factor", end).and(require("power", power, power > 0.0, "above 0"))
            }
            Curve::Piecewise(ref factors) if factors.is_sorted_by(|a, b| a.0 < b.0) => {
                factors.iter().try_for_each(|&(_, value)| factor("factors", value))
            }
            Curve::Piecewise(_) => Err(GraphError::setting("boundaries", "must be rising steps")),
        }
    }

    fn new(curve: Curve, steps: u64) -> Self {
        Self { curve, steps, staircase: false, warmup: 0 }
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let steps = self.steps;
        match &self.curve {
            Curve::Constant => write!(f, "constant"),
            Curve::Exponential(rate) => write!(f, "exponential, {rate} in {steps} steps"),
            Curve::NaturalExp(rate) => write!(f, "natural_exp, {rate} in {steps} steps"),
            Curve::InverseTime(rate) => write!(f, "inverse_time, {rate} in {steps} steps"),
            Curve::Polynomial { end, power } => {
                write!(f, "polynomial of power {power}, to {end} in {steps} steps")
            }
            Curve::Cosine { end } => write!(f, "cosine, to {end} in {steps} steps"),
            Curve::Noam => write!(f, "noam, highest at step {steps}"),
            Curve::Piecewise(factors) => write!(f, "piecewise {factors:?}"),
        }?;
        f.write_str(if self.staircase { ", staircase" } else { "" })?;
        if self.warmup > 0 { write!(f, ", warm-up {}", self.warmup) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn factors_follow_their_formulas() {
        for (schedule, t, wanted) in [
            (Schedule::exponential(10, 0.25), 15, 0.125),
            (Schedule::exponential(10, 0.25).staircase(), 15, 0.25),
            (Schedule::natural_exp(10, 2.0), 5, (-1.0_f64).exp()),
            (Schedule::inverse_time(10, 2.0), 15, 0.25),
            (Schedule::polynomial(10, 0.2, 2.0), 5, 0.4),
            (Schedule::cosine(10, 0.2), 5, 0.6),
            (Schedule::cosine(10, 0.2), u64::MAX, 0.2),
            (Schedule::noam(10), 4, 0.5),
            (Schedule::noam(10), 39, 0.5),
            (Schedule::piecewise([(3, 0.5), (7, 0.1)]), 2, 1.0),
            (Schedule::piecewise([(3, 0.5), (7, 0.1)]), 7, 0.1),
            (Schedule::constant().warmup(4), 0, 0.25),
            (Schedule::constant().warmup(4), 4, 1.0),
        ] {
            assert!((schedule.factor(t) - wanted).abs() < 1e-12, "{schedule} at {t}");
        }
    }
}
