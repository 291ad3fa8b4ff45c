//! Ops whose chance is a hash of the seed, the op and the batch's place in its lane, so that a
//! batch draws the same on any cluster and after any restart.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Builder, Built, Var};
use crate::{Dim, GraphError, OpKind, Shape};

impl Builder {
    /// In training, zeroes each value with the chance `rate` and divides the rest by `1 - rate`.
    /// Inference passes `x` through.
    pub fn dropout(&mut self, x: Var, rate: f32) -> Built {
        if !(0.0..1.0).contains(&rate) {
            let problem = format!("is {rate}; it must be at least 0 and below 1");
            return Err(GraphError::setting("dropout", problem));
        }
        if rate == 0.0 {
            return self.def(x).map(|_| x);
        }
        self.emit_random(&[x], |stream| OpKind::Dropout { rate, stream })
    }

    /// For each example, the values of `count` others in its batch, drawn with replacement:
    /// `[batch, dim]` gives `[batch, count, dim]`. An example alone in its batch draws itself.
    ///
    /// It is for the loss only: no output may depend on it.
    pub fn sample_negatives(&mut self, x: Var, count: usize) -> Built {
        if !self.def(x)?.shape.is_batched() {
            return Err(self.misfit(x, "but negatives are drawn from a batch"));
        }
        self.emit_random(&[x], |stream| OpKind::SampleNegatives { count, stream })
    }

    /// Draws from between 0 and 1. Outside training, every batch draws the same.
    pub fn uniform(&mut self, axes: &[Dim]) -> Built {
        self.emit_random(&[], |stream| OpKind::Uniform { shape: Shape::from_axes(axes), stream })
    }

    /// Draws `count` places along the last axis, with chances in proportion to `weights`.
    pub fn multinomial(&mut self, weights: Var, count: usize, with_replacement: bool) -> Built {
        let (last, mut axes) = (self.axis_before(weights, 0)?, self.shape(weights)?);
        let mut weights = self.stop_gradient(weights)?;
        if with_replacement {
            weights = self.regroup(weights, last..last, &[1.into()])?;
            axes.insert(last, count.into());
        }
        // Each place arrives after an exponential time at its weight's rate, and the first win.
        let logs = self.uniform(&axes).and_then(|draws| self.log(draws))?;
        let times = self.scale(logs, -1.0, 0.0)?;
        let speeds = self.div(weights, times)?;
        let winners = if with_replacement { 1 } else { count };
        let (_, places) = self.top_k(speeds, axes.len() - 1, winners)?;
        self.regroup(places, last..axes.len(), &[count.into()])
    }

    fn emit_random(&mut self, inputs: &[Var], kind: impl FnOnce(u64) -> OpKind) -> Built {
        let ops = self.main().ops();
        // Counts only random ops, so that other changes to how a model is written change no draw.
        let is_random = |kind: &OpKind| {
            matches!(
                kind,
                OpKind::Dropout { .. } | OpKind::SampleNegatives { .. } | OpKind::Uniform { .. }
            )
        };
        let earlier = ops.iter().filter(|op| is_random(&op.kind)).count() as u64;
        let hash = match ops.iter().find(|op| op.kind == OpKind::BatchHash) {
            Some(op) => self.handle(op.outputs[0].clone()),
            None => self.emit(OpKind::BatchHash, &[])?,
        };
        self.emit(
            kind(xxh3_64_with_seed(&earlier.to_le_bytes(), self.seed)),
            &[inputs, &[hash]].concat(),
        )
    }
}
