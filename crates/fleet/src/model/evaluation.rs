//! Scores a saved model against labels: in all, by segment, and with each column shuffled.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use oarlock_data::{Batch, Dataset, Labels};
use oarlock_metrics::{Scored, Scorer, TaskKind, TestReport};
use oarlock_trainer::Permutation;

use super::{Model, warn_of_one_class};
use crate::{Error, Result, signals};

const MAX_SEGMENTS: usize = 1000;
/// Each column costs a reading of so many.
const IMPORTANCE_ROWS: usize = 50_000;

/// What [`Model::evaluate_with`] reports beside the scores.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct EvalOptions {
    /// A column, for each of whose values the first output is also scored.
    pub by: Option<String>,
    /// Whether to measure what shuffling each column costs, on up to 50,000 of the rows.
    pub importance: bool,
    /// For retrieval, how many items recall and NDCG look at. Default: as in training.
    pub top: Option<u32>,
}

impl Model {
    /// Scores the model against the files' labels.
    pub fn evaluate(
        &self,
        files: impl IntoIterator<Item = impl Into<PathBuf>>,
    ) -> Result<TestReport> {
        self.evaluate_with(files, &EvalOptions::default())
    }

    /// Like [`evaluate`](Self::evaluate), with more in the report.
    pub fn evaluate_with(
        &self,
        files: impl IntoIterator<Item = impl Into<PathBuf>>,
        options: &EvalOptions,
    ) -> Result<TestReport> {
        let Some(&(_, kind)) = self.tasks.first() else {
            return Err(Error::usage(
                "the model has no output with a label, so there is nothing to score",
            ));
        };
        if let Some(top) = options.top {
            self.items_for(top as usize)?;
        }
        let (files, features) = (self.open_files(files)?, self.predictor.features());
        let dataset = Dataset::with_ids(files, features, Labels::Required, options.by.as_slice())?;
        let (dataset, mut segments) = (Arc::new(dataset), BTreeMap::new());
        let mut scorers = Vec::from_iter(self.tasks.iter().map(|(_, kind)| Scorer::exact(*kind)));
        self.run(dataset.clone(), |batch, outputs| {
            self.with_tasks(batch, outputs, options.top, |tasks| {
                scorers.iter_mut().zip(tasks).for_each(|(scorer, rows)| scorer.add(*rows));
                add_to_segments(&mut segments, kind, &batch.ids, tasks[0])
            })
        })?;
        let names = self.tasks.iter().map(|(name, _)| name.clone());
        let mut report = oarlock_metrics::test_report(names, &mut scorers);
        warn_of_one_class(&report, "given");
        report.segments = segments.into_iter().map(|(name, mut it)| (name, it.score())).collect();
        if options.importance {
            report.importance = self.importance(&dataset, kind, options.top)?;
        }
        Ok(report)
    }

    fn importance(
        &self,
        dataset: &Arc<Dataset>,
        kind: TaskKind,
        top: Option<u32>,
    ) -> Result<BTreeMap<String, f64>> {
        let merit = |column: Option<&str>| -> Result<f64> {
            let (mut scorer, rows) = (Scorer::exact(kind), IMPORTANCE_ROWS);
            self.predictor.predict(
                dataset.clone(),
                Some(Permutation { rows, column }),
                |batch, outputs| {
                    self.with_tasks(batch, outputs, top, |tasks| {
                        scorer.add(tasks[0]);
                        Ok(())
                    })
                },
            )?;
            let score = scorer.score();
            let value = score.main_metric().of(&score).or(score.predicted_mean).unwrap_or(0.0);
            Ok(if score.main_metric().is_a_loss() { -value } else { value })
        };
        let (whole, columns) = (merit(None)?, self.predictor.features().permutable());
        columns.into_iter().map(|name| Ok((name.clone(), whole - merit(Some(&name))?))).collect()
    }

    /// Shows `visit` the outputs that have a label, with ranks in place of a retrieval's queries.
    fn with_tasks(
        &self,
        batch: &Batch,
        outputs: &[Scored],
        top: Option<u32>,
        visit: impl FnOnce(&[Scored]) -> Result<()>,
    ) -> Result<()> {
        signals::check()?;
        if let Ok(items) = self.predictor.items() {
            let ranks = items.ranks(batch, outputs[0]).within(top.unwrap_or(items.task.top));
            return visit(&[ranks.scored(outputs[0])]);
        }
        visit(&Vec::from_iter(outputs.iter().copied().filter(|output| !output.labels.is_empty())))
    }
}

/// `values` are those of the rows, if there are to be segments.
fn add_to_segments(
    segments: &mut BTreeMap<String, Scorer>,
    kind: TaskKind,
    values: &[String],
    rows: Scored,
) -> Result<()> {
    for (at, value) in values.iter().enumerate() {
        segments.entry(value.clone()).or_insert_with(|| Scorer::exact(kind)).add(rows.row(at));
        if segments.len() > MAX_SEGMENTS {
            return Err(Error::usage(format!(
                "the column to score by has over {MAX_SEGMENTS} values; choose one with fewer"
            )));
        }
    }
    Ok(())
}
