//! Metrics of the whole job, from each worker's own totals, as in Paddle's `fleet.metrics`.
//!
//! Each function is one [`Fleet::all_reduce`] among the workers. A mean over no examples is NaN.

use super::{Fleet, ReduceOp, World};
use crate::{Error, Result};

/// The sum of each element.
pub fn sum(fleet: &mut Fleet, values: &[f64]) -> Result<Vec<f64>> {
    fleet.all_reduce(values, ReduceOp::Sum, World::Worker)
}

/// The largest of each element.
pub fn max(fleet: &mut Fleet, values: &[f64]) -> Result<Vec<f64>> {
    fleet.all_reduce(values, ReduceOp::Max, World::Worker)
}

/// The smallest of each element.
pub fn min(fleet: &mut Fleet, values: &[f64]) -> Result<Vec<f64>> {
    fleet.all_reduce(values, ReduceOp::Min, World::Worker)
}

/// The mean absolute error, from this worker's sum of absolute errors.
pub fn mae(fleet: &mut Fleet, absolute_error: f64, examples: u64) -> Result<f64> {
    mean(fleet, absolute_error, examples)
}

/// The mean squared error, from this worker's sum of squared errors.
pub fn mse(fleet: &mut Fleet, squared_error: f64, examples: u64) -> Result<f64> {
    mean(fleet, squared_error, examples)
}

/// The root of [`mse`].
pub fn rmse(fleet: &mut Fleet, squared_error: f64, examples: u64) -> Result<f64> {
    mse(fleet, squared_error, examples).map(f64::sqrt)
}

/// The share of examples that were classified correctly.
pub fn acc(fleet: &mut Fleet, correct: u64, examples: u64) -> Result<f64> {
    mean(fleet, correct as f64, examples)
}

/// The area under the ROC curve, or 0.5 if a class is empty.
///
/// The two histograms count this worker's examples of each class by rising score. Paddle's have
/// 4,096 buckets, with a probability `p` in bucket `floor(p * 4095)`.
pub fn auc(fleet: &mut Fleet, positives: &[u64], negatives: &[u64]) -> Result<f64> {
    if positives.len() != negatives.len() {
        return Err(Error::usage(format!(
            "`auc` got {} buckets of positives and {} of negatives; give both the same number",
            positives.len(),
            negatives.len()
        )));
    }
    let pairs = positives.iter().zip(negatives);
    let counts: Vec<f64> = pairs.flat_map(|(&up, &down)| [up as f64, down as f64]).collect();
    let counts = sum(fleet, &counts)?;
    Ok(oarlock_metrics::histogram_auc(counts.as_chunks().0.iter().copied()).unwrap_or(0.5))
}

fn mean(fleet: &mut Fleet, total: f64, examples: u64) -> Result<f64> {
    Ok(match sum(fleet, &[total, examples as f64])?[..] {
        [total, examples] if examples > 0.0 => total / examples,
        _ => f64::NAN,
    })
}
