//! Makes a model's mean prediction on its training rows equal their mean label.
//!
//! The weights stay as they are. The odds of each probability get a factor in the program that is
//! tested and saved, which leaves the order of the scores alone.

use std::collections::BTreeMap;

use oarlock_graph::{Program, inference_program};
use oarlock_metrics::{Score, TestReport};

use super::Fleet;
use super::requests::Purpose;
use crate::Result;
use crate::data::Dataset;

/// The most that a logit is moved. A model that is further off has another fault.
const MOST_SHIFT: f64 = 2.0;
const LEAST_SHIFT: f64 = 1e-4;

impl Fleet {
    /// Holds until the next training.
    #[doc(hidden)]
    pub fn calibrate(&mut self, dataset: &Dataset) -> Result<()> {
        self.logit_shifts.clear();
        // A shift moves the mean by less than its own size, so a second pass measures by how much.
        let first = gaps(&self.score(dataset, Purpose::Calibration)?);
        if first.is_empty() {
            return Ok(());
        }
        self.logit_shifts = first;
        let left = gaps(&self.score(dataset, Purpose::Calibration)?);
        for (output, shift) in &mut self.logit_shifts {
            let closed = 1.0 - left.get(output).unwrap_or(&0.0) / *shift;
            *shift = (*shift / closed.clamp(0.1, 1.0)).clamp(-MOST_SHIFT, MOST_SHIFT);
            tracing::info!(
                "calibrated `{output}`: its odds are multiplied by {:.3}",
                libm::exp(*shift)
            );
        }
        Ok(())
    }

    /// The program that scores rows with the weights of so many servers.
    pub(super) fn scoring_program(&self, servers: usize) -> Result<Program> {
        let mut program = inference_program(&self.program()?.origin, servers)?;
        for (output, shift) in &self.logit_shifts {
            program.scale_odds(output, libm::exp(*shift) as f32)?;
        }
        Ok(program)
    }
}

/// For each probability, how far the logit of its mean is below that of the labels.
fn gaps(report: &TestReport) -> BTreeMap<String, f64> {
    let logit = |mean: f64| libm::log(mean / (1.0 - mean));
    let gap = |score: &Score| {
        let gap = logit(score.auc.and(score.actual_mean)?) - logit(score.predicted_mean?);
        Some(gap).filter(|gap| (LEAST_SHIFT..f64::INFINITY).contains(&gap.abs()))
    };
    report.tasks.iter().filter_map(|(name, score)| Some((name.clone(), gap(score)?))).collect()
}
