use std::ops::Range;

use oarlock_graph::{Rule, slice_len};
use xxhash_rust::xxh3::xxh3_64;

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

/// The run of a dense table that a server holds, where no program has placed it. It may be empty.
pub fn dense_span(name: &str, len: usize, (server, servers): (usize, usize)) -> Range<usize> {
    let (first, piece) =
        ((xxh3_64(name.as_bytes()) % servers as u64) as usize, slice_len(len, servers));
    let start = len.min((server + servers - first) % servers * piece);
    start..len.min(start + piece)
}
