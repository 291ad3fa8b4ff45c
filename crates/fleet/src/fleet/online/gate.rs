//! Judges whether the model may be published, by its scores on passes that it has yet to train on.

use oarlock_metrics::Score;
use serde::{Deserialize, Serialize};

use crate::fleet::OnlineOptions;
use crate::{Error, Result};

/// Fewer rows would open and shut the gate by chance.
const LEAST_POOLED_ROWS: u64 = 1000;

/// The scores of short passes, as sums over their rows. Part of the saved format.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Pooled {
    rows: u64,
    predicted: f64,
    actual: f64,
    /// Of the passes that had both classes.
    ranked_rows: u64,
    auc: f64,
}

/// Why a gate that has judged nothing yet is shut, if there is a gate.
pub(super) fn first_objection(options: &OnlineOptions) -> Option<String> {
    options.min_auc.or(options.calibration_tolerance)?;
    Some(match options.topic {
        Some(_) => {
            format!("the gate has yet to score {LEAST_POOLED_ROWS} rows, in passes of both classes")
        }
        None => "no pass has been scored yet".into(),
    })
}

impl Pooled {
    /// Gives the mean of the scores, and begins again, once there are enough.
    pub fn add(&mut self, score: &Score, options: &OnlineOptions) -> Option<Score> {
        let rows = score.examples;
        let sum = |mean: Option<f64>| mean.unwrap_or(0.0) * rows as f64;
        self.rows += rows;
        (self.predicted, self.actual) =
            (self.predicted + sum(score.predicted_mean), self.actual + sum(score.actual_mean));
        if !crate::model::has_one_class(score) {
            (self.ranked_rows, self.auc) = (self.ranked_rows + rows, self.auc + sum(score.auc));
        }
        let pooled = (self.rows >= LEAST_POOLED_ROWS
            && (self.ranked_rows > 0 || options.min_auc.is_none()))
        .then(|| std::mem::take(self))?;
        let mut mean = *score;
        mean.examples = pooled.rows;
        mean.auc = score.auc.and(Some(pooled.auc / pooled.ranked_rows.max(1) as f64));
        mean.predicted_mean = score.predicted_mean.and(Some(pooled.predicted / pooled.rows as f64));
        mean.actual_mean = score.actual_mean.and(Some(pooled.actual / pooled.rows as f64));
        Some(mean)
    }
}

/// What the gate has against this score.
pub(super) fn objection(score: &Score, options: &OnlineOptions) -> Result<Option<String>> {
    let lacks = |key: &str| {
        Error::usage(format!(
            "`online.{key}` does not apply to the model's first output; remove it"
        ))
    };
    if let Some(least) = options.min_auc {
        let auc = score.auc.ok_or_else(|| lacks("min_auc"))?;
        if auc < least {
            return Ok(Some(format!("an AUC of {auc:.4}, below online.min_auc")));
        }
    }
    if let Some(tolerance) = options.calibration_tolerance {
        let means = score.predicted_mean.zip(score.actual_mean);
        let (predicted, actual) = means.ok_or_else(|| lacks("calibration_tolerance"))?;
        if (predicted - actual).abs() > tolerance * actual.abs() {
            return Ok(Some(format!(
                "a predicted mean of {predicted:.4} against {actual:.4}, beyond online.calibration_tolerance"
            )));
        }
    }
    Ok(None)
}
