//! Saved models.

mod evaluation;
mod retrieval;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use oarlock_compute::Precision;
use oarlock_data::{Batch, Dataset, Files, Labels};
use oarlock_metrics::{Score, Scored, TaskKind, TestReport};
use oarlock_storage::saved::Saved;
use oarlock_trainer::{Coverage, PredictError, Predictor};
use parking_lot::Mutex;

pub use self::evaluation::EvalOptions;
use crate::data::{DataOptions, open_files};
use crate::{Error, Place, Result, signals};

/// A saved model, which predicts in this process. It needs no cluster.
pub struct Model {
    saved: Saved,
    predictor: Predictor,
    /// The outputs that have a label, and the named losses.
    tasks: Vec<(String, TaskKind)>,
    encoding: Option<String>,
    /// Of the files that it read last.
    coverage: Mutex<Coverage>,
}

impl Model {
    /// Opens and verifies an `<output>/model` folder, which may have been moved; a published
    /// version; or the newest in `<output>/published`.
    ///
    /// A large model's rows stay in its files. These may be renamed or deleted while it is open,
    /// but not written to.
    pub fn open(folder: impl AsRef<Path>) -> Result<Self> {
        Self::open_on(folder, Place::Cpu)
    }

    /// Like [`open`](Self::open), for a model that computes on `place`, wherever it was trained.
    pub fn open_on(folder: impl AsRef<Path>, place: Place) -> Result<Self> {
        let device = place.open(0, Precision::F32)?;
        let (saved, predictor) = Predictor::open(folder.as_ref())?;
        let predictor = predictor.on(&device)?;
        let (tasks, coverage) = (oarlock_trainer::tasks(predictor.program()), Mutex::default());
        let encoding = predictor.features().encoding().map(str::to_owned);
        Ok(Self { saved, predictor, tasks, encoding, coverage })
    }

    /// Has it read text in this encoding, such as `utf-8`, and not in that of its training files.
    pub fn with_encoding(self, label: &str) -> Self {
        Self { encoding: Some(label.to_owned()), ..self }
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
        let files = self.open_files(files)?;
        self.predict_rows(
            Arc::new(Dataset::with_ids(
                files,
                self.predictor.features(),
                Labels::Unused,
                &[id.into()],
            )?),
            visit,
        )
    }

    fn run(
        &self,
        dataset: Arc<Dataset>,
        visit: impl FnMut(&Batch, &[Scored]) -> Result<()>,
    ) -> Result<()> {
        let coverage = self.predictor.predict(dataset, None, visit)?;
        let warnings = coverage.columns().filter_map(|it| it.mismatch(self.predictor.features()));
        warnings.for_each(|warning| tracing::warn!("{warning}"));
        *self.coverage.lock() = coverage;
        Ok(())
    }

    fn open_files(&self, files: impl IntoIterator<Item = impl Into<PathBuf>>) -> Result<Files> {
        open_files(
            files,
            &DataOptions { encoding: self.encoding.clone(), ..DataOptions::default() },
        )
    }

    fn predict_rows(
        &self,
        dataset: Arc<Dataset>,
        mut visit: impl FnMut(&str, &[f32]) -> Result<()>,
    ) -> Result<()> {
        let mut row = Vec::new();
        self.run(dataset, |batch, outputs| {
            signals::check()?;
            (0..batch.rows).try_for_each(|at| {
                row.clear();
                for output in &outputs[..self.predictor.program().outputs.len()] {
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
        Ok(Arc::new(Dataset::new(self.open_files(files)?, self.predictor.features(), labels)?))
    }
}

/// For the Python package.
#[doc(hidden)]
impl Model {
    /// As `inspect` prints it. Reads the folder again.
    pub fn digest(&self) -> Result<String> {
        Ok(format!("{:032x}", self.saved.contents()?.digest))
    }

    /// Logs each column's share of missing and unseen values, in the files that it read last.
    pub fn log_coverage(&self) {
        let coverage = self.coverage.lock();
        let lacking = Vec::from_iter(coverage.columns().filter(|it| it.missing + it.unseen > 0));
        for column in &lacking {
            let (unseen, missing) = (100.0 * column.unseen_share(), 100.0 * column.missing_share());
            tracing::info!("column `{}`: {unseen:.1}% unseen, {missing:.1}% missing", column.name);
        }
    }

    /// The columns or slots that prediction reads.
    pub fn columns(&self) -> Vec<String> {
        self.predictor.columns()
    }

    /// Whether it reads Parquet files.
    pub fn reads_tables(&self) -> bool {
        self.predictor.features().reads_tables()
    }

    /// How many values it predicts for a row.
    pub fn width(&self) -> usize {
        let program = self.predictor.program();
        let width = |var| program.var(var).map_or(1, |def| def.shape.width());
        program.outputs.iter().map(|output| width(&output.var)).sum()
    }

    /// Appends, row after row, the values for a request in the form that `serve` takes.
    pub fn predict_json(&self, request: &[u8], values: &mut Vec<f32>) -> Result<()> {
        signals::check()?;
        let outputs = self.predictor.predict_json(request).map_err(|error| match error {
            PredictError::Request(_) => Error::usage(error),
            _ => Error::other(error),
        })?;
        for row in 0..outputs.first().map_or(0, |first| first.values.len() / first.width) {
            for output in &outputs {
                values.extend(&output.values[row * output.width..][..output.width]);
            }
        }
        Ok(())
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
