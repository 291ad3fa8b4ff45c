//! These serialize to `summary.json`, and checkpoints hold them, so their keys never change.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

/// What a whole job did: the contents of `summary.json`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Summary {
    /// `sync`, `async`, `geo` or `half_async`.
    pub mode: String,
    /// All training passes together.
    #[serde(flatten)]
    pub train: TrainReport,
    /// The validation pass of the saved weights.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub validation: Option<TestReport>,
    /// The epoch after which that pass ran, counted from 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub saved_epoch: Option<u32>,
    /// The last test pass.
    pub test: Option<TestReport>,
    /// How often a process came back, or the job was resumed.
    pub restarts: u64,
    /// How often the servers went back to a checkpoint while the job ran.
    #[serde(default)]
    pub rollbacks: u64,
    /// The longest time within a training pass in which a server applied no update.
    #[serde(default)]
    pub longest_pause_seconds: f64,
    /// `cpu`, or the name of the GPU that computed. Several kinds are parted by commas.
    #[serde(default)]
    pub device: String,
}

/// What training did, over all trainers, epochs and restarts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TrainReport {
    /// Rows trained on, each counted once an epoch.
    pub examples: u64,
    /// Updates in sync; batches in async and geo.
    pub steps: u64,
    /// From the first byte read to the last update.
    pub train_seconds: f64,
    /// `examples / train_seconds`
    pub examples_per_second: f64,
    /// Bad rows passed over, each counted once an epoch.
    pub skipped_rows: u64,
}

/// How well a model predicts a test set.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TestReport {
    /// Of the first output that has a label.
    #[serde(flatten)]
    pub score: Score,
    /// Bad rows passed over.
    pub skipped_rows: u64,
    /// Of every output that has a label.
    pub tasks: BTreeMap<String, Score>,
    /// The mean of each loss that the model names.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub losses: BTreeMap<String, f64>,
    /// If they were asked for, the first output's scores for each value of one column.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub segments: BTreeMap<String, Score>,
    /// If it was asked for, how much worse that output's [main metric](Score::main_metric) is when
    /// each column's values are shuffled among the rows.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub importance: BTreeMap<String, f64>,
}

/// How well one output predicts its label. What does not apply to its kind is `None`, and means
/// are weighted if the rows are.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Score {
    /// Rows scored.
    pub examples: u64,
    /// The area under the ROC curve; 0.5 if either class is absent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub auc: Option<f64>,
    /// The mean negative log likelihood.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub log_loss: Option<f64>,
    /// The mean AUC, weighted by rows, of the groups that hold both classes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group_auc: Option<f64>,
    /// How many groups that is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub groups: Option<u64>,
    /// The share of rows whose likeliest class is the right one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub accuracy: Option<f64>,
    /// The root of the mean squared error.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rmse: Option<f64>,
    /// The mean absolute error.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mae: Option<f64>,
    /// The mean prediction: for clicks, the predicted rate.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub predicted_mean: Option<f64>,
    /// The mean label: for clicks, the actual rate.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub actual_mean: Option<f64>,
    /// The mean gap between those two rates, over tenths of the rows by score.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub calibration_error: Option<f64>,
    /// The log loss, over that of always predicting the actual rate. Below 1, the model has learnt.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub normalized_entropy: Option<f64>,
    /// The area under the curve of precision against recall, as average precision.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub auprc: Option<f64>,
    /// The share of rows whose item is among the `top` best of the whole catalogue.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub recall: Option<f64>,
    /// The same, with an item at rank r counting 1 / log₂(r + 1).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ndcg: Option<f64>,
    /// How many items those two look at.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub top: Option<u32>,
}

impl Score {
    /// What judges this kind of output by default: AUC, NDCG, RMSE, or for classes the log loss.
    pub fn main_metric(&self) -> Metric {
        Metric::USUAL
            .into_iter()
            .find(|metric| metric.of(self).is_some())
            .unwrap_or(Metric::LogLoss)
    }
}

/// A figure of a [`Score`] that says which of two models is better.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each is the field of `Score` with the same name")]
pub enum Metric {
    Auc,
    GroupAuc,
    Accuracy,
    LogLoss,
    Rmse,
    Mae,
    NormalizedEntropy,
    Auprc,
    Recall,
    Ndcg,
}

impl Metric {
    /// A model is judged by the first of these that it has.
    #[doc(hidden)]
    pub const USUAL: [Self; 3] = [Self::Auc, Self::Ndcg, Self::Rmse];

    /// Every one, under its name in job files and reports.
    pub const ALL: &[(&str, Self)] = &[
        ("auc", Self::Auc),
        ("group_auc", Self::GroupAuc),
        ("accuracy", Self::Accuracy),
        ("log_loss", Self::LogLoss),
        ("rmse", Self::Rmse),
        ("mae", Self::Mae),
        ("normalized_entropy", Self::NormalizedEntropy),
        ("auprc", Self::Auprc),
        ("recall", Self::Recall),
        ("ndcg", Self::Ndcg),
    ];

    /// `None` if it does not apply to that kind of output.
    pub fn of(self, score: &Score) -> Option<f64> {
        match self {
            Self::Auc => score.auc,
            Self::GroupAuc => score.group_auc,
            Self::Accuracy => score.accuracy,
            Self::LogLoss => score.log_loss,
            Self::Rmse => score.rmse,
            Self::Mae => score.mae,
            Self::NormalizedEntropy => score.normalized_entropy,
            Self::Auprc => score.auprc,
            Self::Recall => score.recall,
            Self::Ndcg => score.ndcg,
        }
    }

    /// Whether lower is better.
    pub fn is_a_loss(self) -> bool {
        matches!(self, Self::LogLoss | Self::Rmse | Self::Mae | Self::NormalizedEntropy)
    }
}

impl fmt::Display for Metric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Self::ALL
            .iter()
            .filter(|(_, metric)| metric == self)
            .try_for_each(|(name, _)| f.write_str(name))
    }
}

/// The metrics that apply, on one line.
impl fmt::Display for Score {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let figures = Metric::ALL
            .iter()
            .filter_map(|(name, metric)| Some(format!("{name} {:.4}", metric.of(self)?)));
        f.write_str(&figures.collect::<Vec<_>>().join(", "))
    }
}

impl std::iter::Sum for TrainReport {
    fn sum<I: Iterator<Item = Self>>(passes: I) -> Self {
        let mut all = Self::default();
        for pass in passes {
            all.examples = all.examples.saturating_add(pass.examples);
            all.steps = all.steps.saturating_add(pass.steps);
            all.train_seconds += pass.train_seconds;
            all.skipped_rows = all.skipped_rows.saturating_add(pass.skipped_rows);
        }
        if all.train_seconds > 0.0 {
            all.examples_per_second = all.examples as f64 / all.train_seconds;
        }
        all
    }
}
