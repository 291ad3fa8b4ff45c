use oarlock_graph::Rule;

use crate::{Init, all_finite, initial_state, update};

/// The run of one dense parameter that a server holds, with its optimizer state.
pub struct DenseSlice {
    pub parameter: usize,
    pub offset: usize,
    pub weights: Vec<f32>,
    pub(crate) state: Vec<f32>,
    /// `None` where trainers run the optimizer and send deltas.
    rule: Option<Rule>,
}

impl DenseSlice {
    pub fn new(
        parameter: usize,
        offset: usize,
        len: usize,
        init: &Init,
        rule: Option<Rule>,
    ) -> Self {
        let mut weights = vec![0.0; len];
        init.dense(offset, &mut weights);
        let state =
            rule.map_or_else(Vec::new, |rule| vec![initial_state(rule); rule.state_len(len)]);
        Self { parameter, offset, weights, state, rule }
    }

    /// Applies a gradient at `factor` times the learning rate, or adds a delta. False if a weight
    /// or its state stopped being finite.
    #[must_use]
    pub fn apply(&mut self, values: &[f32], factor: f32) -> bool {
        match self.rule {
            Some(rule) => update(rule.scaled(factor), &mut self.weights, &mut self.state, values),
            None => {
                self.weights.iter_mut().zip(values).for_each(|(weight, delta)| *weight += delta)
            }
        }
        all_finite(&self.weights) && all_finite(&self.state)
    }

    /// Floats of state that the whole parameter shares; the rest is one float a weight, in planes.
    pub(crate) fn scalars(&self) -> usize {
        self.rule.map_or(0, |rule| rule.state_len(0))
    }
}
