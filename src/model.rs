use std::path::{Path, PathBuf};
use std::sync::Arc;

use oarlock_data::{Dataset, Features, Labels};
use oarlock_graph::Program;
use oarlock_metrics::{Score, Scorer, TaskKind, TestReport};
use oarlock_table::saved::{Manifest, Saved, SavedError};
use oarlock_trainer::Predictor;
use serde::{Deserialize, Serialize};

use crate::data::{DataOptions, open_files};
use crate::{Error, Result};

/// A saved model, held in this process's memory. It needs no cluster.
pub struct Model {
    predictor: Predictor,
    features: Features,
    outputs: usize,
    /// The outputs that have a label, and the named losses.
    tasks: Vec<(String, TaskKind)>,
}

/// What a model's manifest holds beside the weights. Part of the saved format.
#[derive(Serialize, Deserialize)]
pub(crate) struct Attachment {
    pub program: Program,
    pub features: Features,
}

impl Model {
    /// Reads and verifies an `<output>/model` folder, which may have been moved.
    pub fn open(folder: impl AsRef<Path>) -> Result<Self> {
        let folder = folder.as_ref();
        let not_a_model = |what: &str| {
            Error::usage(format!(
                "{} {what}; give the `model` folder in a job's `output`",
                folder.display()
            ))
        };
        if !Saved::is_begun_in(folder) {
            return Err(not_a_model(if Manifest::exists_in(&folder.join("model")) {
                "is a job's output"
            } else {
                "holds no model"
            }));
        }
        let saved = Saved::open(folder)?;
        let attachment = &saved.manifest().attachment;
        if attachment.get("program").is_none() {
            return Err(not_a_model("is a checkpoint"));
        }
        let Attachment { program, features } = Attachment::deserialize(attachment)
            .map_err(|error| SavedError::damaged(folder, error))?;
        let (outputs, tasks) = (program.outputs.len(), oarlock_trainer::tasks(&program));
        Ok(Self { predictor: Predictor::load(folder, &saved, program)?, features, outputs, tasks })
    }

    /// Calls `visit` for each row of the files, in order, with the values of all of its outputs.
    pub fn predict(
        &self,
        files: impl IntoIterator<Item = impl Into<PathBuf>>,
        mut visit: impl FnMut(&[f32]) -> Result<()>,
    ) -> Result<()> {
        self.predict_rows(self.dataset(files, Labels::Unused)?, |_, values| visit(values))
    }

    /// Like [`predict`](Self::predict), and also gives each row's text in the column `id`.
    pub fn predict_with_ids(
        &self,
        files: impl IntoIterator<Item = impl Into<PathBuf>>,
        id: &str,
        visit: impl FnMut(&str, &[f32]) -> Result<()>,
    ) -> Result<()> {
        let files = open_files(files, &DataOptions::default())?;
        self.predict_rows(
            Arc::new(Dataset::with_ids(files, &self.features, Labels::Unused, id)?),
            visit,
        )
    }

    /// Scores the model against the files' labels.
    pub fn evaluate(
        &self,
        files: impl IntoIterator<Item = impl Into<PathBuf>>,
    ) -> Result<TestReport> {
        if self.tasks.is_empty() {
            return Err(Error::usage(
                "the model has no output with a label, so there is nothing to score",
            ));
        }
        let mut scorers: Vec<Scorer> =
            self.tasks.iter().map(|(_, kind)| Scorer::exact(*kind)).collect();
        self.predictor.predict(self.dataset(files, Labels::Required)?, |_, outputs| {
            let tasks = outputs.iter().filter(|output| !output.labels.is_empty());
            scorers.iter_mut().zip(tasks).for_each(|(scorer, rows)| scorer.add(*rows));
            Ok::<(), Error>(())
        })?;
        let names = self.tasks.iter().map(|(name, _)| name.clone());
        let report = oarlock_metrics::test_report(names, &mut scorers);
        warn_of_one_class(&report, "given");
        Ok(report)
    }

    fn predict_rows(
        &self,
        dataset: Arc<Dataset>,
        mut visit: impl FnMut(&str, &[f32]) -> Result<()>,
    ) -> Result<()> {
        let mut row = Vec::new();
        self.predictor.predict(dataset, |batch, outputs| {
            (0..batch.rows).try_for_each(|at| {
                row.clear();
                for output in &outputs[..self.outputs] {
                    let width = output.predictions.len() / batch.rows;
                    row.extend(&output.predictions[at * width..][..width]);
                }
                visit(batch.ids.get(at).map_or("", String::as_str), &row)
            })
        })
    }

    fn dataset(
        &self,
        files: impl IntoIterator<Item = impl Into<PathBuf>>,
        labels: Labels,
    ) -> Result<Arc<Dataset>> {
        Ok(Arc::new(Dataset::new(
            open_files(files, &DataOptions::default())?,
            &self.features,
            labels,
        )?))
    }
}

pub(crate) fn has_one_class(score: &Score) -> bool {
    score.examples > 0 && score.auc.is_some() && matches!(score.actual_mean, Some(0.0 | 1.0))
}

pub(crate) fn warn_of_one_class(report: &TestReport, data: &str) {
    for (task, score) in report.tasks.iter().filter(|(_, score)| has_one_class(score)) {
        let class = score.actual_mean.unwrap_or_default();
        tracing::warn!(
            "`{task}` reads as {class} in every row of the {data} data, so its AUC of 0.5 says nothing; check the labels' spelling, or use more rows"
        );
    }
}
