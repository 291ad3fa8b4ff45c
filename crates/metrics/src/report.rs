//! These serialize to `summary.json`, and checkpoints hold them, so their keys never change.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// What a whole job did: the contents of `summary.json`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Summary {
    /// `sync`, `async` or `geo`.
    pub mode: String,
    /// All training passes together.
    #[serde(flatten)]
    pub train: TrainReport,
    /// The last test pass.
    pub test: Option<TestReport>,
    /// How often a process came back, or the job was resumed.
    pub restarts: u64,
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
}

/// How well one output predicts its label.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Score {
    /// Rows scored.
    pub examples: u64,
    /// The area under the ROC curve; 0.5 if either class is absent.
    pub auc: f64,
    /// The mean negative log likelihood.
    pub log_loss: f64,
}

impl FromIterator<(String, Score)> for TestReport {
    fn from_iter<I: IntoIterator<Item = (String, Score)>>(tasks: I) -> Self {
        let mut tasks = tasks.into_iter().peekable();
        let score = tasks.peek().map(|(_, score)| *score).unwrap_or_default();
        Self { score, skipped_rows: 0, tasks: tasks.collect() }
    }
}

impl std::iter::Sum for TrainReport {
    fn sum<I: Iterator<Item = Self>>(passes: I) -> Self {
        let mut all = Self::default();
        for pass in passes {
            all.examples += pass.examples;
            all.steps += pass.steps;
            all.train_seconds += pass.train_seconds;
            all.skipped_rows += pass.skipped_rows;
        }
        if all.train_seconds > 0.0 {
            all.examples_per_second = all.examples as f64 / all.train_seconds;
        }
        all
    }
}
