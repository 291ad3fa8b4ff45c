//! Normalisation, and the running statistics that servers keep for it.

use super::{Builder, Built, Var};
use crate::{OpKind, Rule};

/// PyTorch's, for layer and batch norm.
const EPSILON: f32 = 1e-5;
const BATCH_NORM_RULE: Rule = Rule::running(0.9, 0.1);

/// pslib's. The summary starts as if it had seen `PRIOR_ROWS` values of mean 0 and variance 1.
const SUMMARY_EPSILON: f32 = 1e-4;
const SUMMARY_RULE: Rule = Rule::running(0.999_999_9, 1.0);
const PRIOR_ROWS: f32 = 1e4;

impl Builder {
    /// Gives each run of the last axis a mean of 0 and a variance of 1, and then multiplies by the
    /// new parameter `NAME.gain` (1) and adds `NAME.bias` (0).
    pub fn layer_norm(&mut self, name: &str, x: Var) -> Built {
        let normal = self.normalize_last(x, EPSILON)?;
        self.affine(name, normal)
    }

    /// [`layer_norm`](Self::layer_norm) without its parameters.
    #[doc(hidden)]
    pub fn normalize_last(&mut self, x: Var, epsilon: f32) -> Built {
        self.emit(OpKind::LayerNorm { epsilon }, &[x])
    }

    /// [`batch_norm`](Self::batch_norm) as Paddle has it, before its gain and bias. Each step keeps
    /// `momentum` of the running mean and variance. With none, they are used and stay as they are.
    #[doc(hidden)]
    pub fn normalize_batch(
        &mut self,
        [x, mean, variance]: [Var; 3],
        momentum: Option<f32>,
        epsilon: f32,
    ) -> Built {
        let Some(keep) = momentum else {
            return self.emit(OpKind::Normalize { epsilon }, &[x, mean, variance]);
        };
        let (moments, rule) = (self.emit(OpKind::Moments, &[x])?, Rule::running(keep, 1.0 - keep));
        let mean = self.follow(mean, moments, 0, rule)?;
        let variance = self.follow(variance, moments, 1, rule)?;
        self.emit(OpKind::BatchNorm { epsilon }, &[x, moments, mean, variance])
    }

    /// `x * gain + bias`, with one of each for each entry of the last axis.
    #[doc(hidden)]
    pub fn scale_last(&mut self, x: Var, gain: Var, bias: Var) -> Built {
        self.emit(OpKind::Affine, &[x, gain, bias])
    }

    /// Gives each entry of the last axis a mean of 0 and a variance of 1 over a lane's batch, and
    /// then applies `NAME.gain` and `NAME.bias`. Inference uses the running `NAME.mean` and
    /// `NAME.variance`, which each step moves a tenth of the way to the batch's.
    pub fn batch_norm(&mut self, name: &str, x: Var) -> Built {
        let moments = self.emit(OpKind::Moments, &[x])?;
        let [mean, variance] =
            [("mean", 0.0, 0), ("variance", 1.0, 2)].map(|(part, start, row)| {
                let statistic = self.vector_for(x, &format!("{name}.{part}"), start)?;
                self.follow(statistic, moments, row, BATCH_NORM_RULE)
            });
        let inputs = [x, moments, mean?, variance?];
        let normal = self.emit(OpKind::BatchNorm { epsilon: EPSILON }, &inputs)?;
        self.affine(name, normal)
    }

    /// pslib's `data_norm`: standardises each entry of the last axis by a summary of the earlier
    /// batches, in training and inference alike. The summary is `NAME.batch_size`, `NAME.batch_sum`
    /// and `NAME.batch_square_sum`.
    pub fn data_norm(&mut self, name: &str, x: Var) -> Built {
        let size = self.vector_for(x, &format!("{name}.batch_size"), PRIOR_ROWS)?;
        let sum = self.vector_for(x, &format!("{name}.batch_sum"), 0.0)?;
        let squares = self.vector_for(x, &format!("{name}.batch_square_sum"), PRIOR_ROWS)?;
        let mean = self.div(sum, size)?;
        let summary = self.emit(OpKind::DataSummary { epsilon: SUMMARY_EPSILON }, &[x, mean])?;
        let [size, sum, squares] = [(size, 0), (sum, 1), (squares, 2)]
            .map(|(statistic, row)| self.follow(statistic, summary, row, SUMMARY_RULE));
        let size = size?;
        let (mean, variance) = (self.div(sum?, size)?, self.div(squares?, size)?);
        self.emit(OpKind::Normalize { epsilon: 0.0 }, &[x, mean, variance])
    }

    fn affine(&mut self, name: &str, x: Var) -> Built {
        let gain = self.vector_for(x, &format!("{name}.gain"), 1.0)?;
        let bias = self.vector_for(x, &format!("{name}.bias"), 0.0)?;
        self.scale_last(x, gain, bias)
    }

    /// Makes the parameter `statistic` follow one row of `observed`.
    fn follow(&mut self, statistic: Var, observed: Var, row: usize, rule: Rule) -> Built {
        let observation = self.slice(observed, 0, row..row + 1)?;
        self.emit(OpKind::Running { rule }, &[statistic, observation])
    }
}
