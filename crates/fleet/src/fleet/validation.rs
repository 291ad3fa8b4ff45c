//! Training an epoch at a time, with a validation pass after each.
//!
//! Every decision here follows from the results of earlier calls, and checkpoints keep those. So a
//! restarted worker replays its way to the same best epoch and the same patience left.

use oarlock_metrics::{Metric, TestReport};
use oarlock_trainer::Trainer;

use super::requests::{Course, Purpose};
use super::{Fleet, TrainOptions};
use crate::data::Dataset;
use crate::model::has_one_class;
use crate::{Error, Result};

/// What [`Fleet::train_and_validate`] scores, and which epoch's weights it saves.
#[derive(Clone)]
#[non_exhaustive]
pub struct Validation {
    /// Scored after every epoch.
    pub data: Dataset,
    /// Scored with the weights that are saved.
    pub test: Option<Dataset>,
    /// Stops once this many epochs in a row have brought no new best, and saves the best epoch's
    /// weights. By default every epoch runs, and the last is saved.
    pub early_stopping: Option<u32>,
    /// Judges the epochs, as a mean over the outputs. Default: its
    /// [main metric](oarlock_metrics::Score::main_metric).
    pub metric: Option<Metric>,
    /// With `early_stopping`, then trains anew for the best number of epochs, on the training rows
    /// and on those that were held out of them, and saves that.
    pub refit: bool,
}

impl Validation {
    /// The defaults, with this `data`.
    pub fn new(data: Dataset) -> Self {
        Self { data, test: None, early_stopping: None, metric: None, refit: false }
    }

    /// The metric, and its value turned so that higher is better.
    fn judge(&self, report: &TestReport) -> Result<(Metric, f64)> {
        let of = |metric: Metric| {
            let telling = report
                .tasks
                .values()
                .filter(|score| !(metric == Metric::Auc && has_one_class(score)));
            telling.filter_map(|score| metric.of(score)).collect::<Vec<f64>>()
        };
        let usual = Metric::USUAL.into_iter().find(|&metric| !of(metric).is_empty());
        let metric = self.metric.or(usual).unwrap_or(Metric::LogLoss);
        let values = of(metric);
        if values.is_empty() {
            return Err(Error::usage(format!(
                "validation gives no {metric} to stop by; choose another train.early_stopping_metric from {}",
                report.score
            )));
        }
        let mean = values.iter().sum::<f64>() / values.len() as f64;
        Ok((metric, if metric.is_a_loss() { -mean } else { mean }))
    }
}

impl Fleet {
    /// Trains as `train_from_dataset` does, scores `validation` after each epoch, and writes
    /// `<output>/model` as `save` does. Gives the validation result of the saved weights.
    pub fn train_and_validate(
        &mut self,
        dataset: &Dataset,
        options: &TrainOptions,
        validation: &Validation,
    ) -> Result<TestReport> {
        self.validated_course(dataset, options, validation, Course::default())
            .map_err(|error| self.fail(error))
    }

    #[doc(hidden)]
    pub fn validated_course(
        &mut self,
        dataset: &Dataset,
        options: &TrainOptions,
        validation: &Validation,
        mut course: Course,
    ) -> Result<TestReport> {
        options.check()?;
        let validation = &self.validation_as_resumed(validation)?;
        if validation.early_stopping == Some(0) {
            return Err(Error::usage("`early_stopping` is 0; it must be 1 or more"));
        }
        let stopping =
            validation.metric.map_or("early".into(), |metric| format!("early, by {metric}"));
        course
            .settings
            .fix("the fingerprint of the validation data", validation.data.fingerprint());
        course.settings.fix(
            "the stopping rule",
            if validation.early_stopping.is_some() { &stopping } else { "none" },
        );
        validation
            .early_stopping
            .iter()
            .for_each(|patience| course.settings.note("train.early_stopping", patience));
        // The best epoch's test may be long past, and cannot be repeated on other files.
        if let Some(test) = validation.test.as_ref().filter(|_| validation.early_stopping.is_some())
        {
            course.settings.fix("the fingerprint of data.test", test.fingerprint());
        }

        if validation.refit {
            if validation.early_stopping.is_none() || !dataset.features.has_split() {
                return Err(Error::usage("`refit` needs `early_stopping`, and a `Holdout`"));
            }
            // Where the search ended decides all that follows.
            let rule = (options.epochs, validation.early_stopping.unwrap_or_default());
            course
                .settings
                .fix("with train.refit, the epochs and the patience", format!("{rule:?}"));
        }
        let (mut kept, mut best) = (TestReport::default(), (0, f64::NEG_INFINITY));
        for epoch in 1..=options.epochs {
            self.train(dataset, options, Course { only_epoch: Some(epoch - 1), ..course.clone() })?;
            let report = self.score(&validation.data, Purpose::Validation)?;
            if report.score.examples == 0 {
                return Err(Error::usage(
                    "the validation data holds no rows; give it more, or leave it out",
                ));
            }
            let judged =
                validation.early_stopping.map(|_| validation.judge(&report)).transpose()?;
            let is_kept = judged.map_or(epoch == options.epochs, |(_, value)| value > best.1);
            let remark = if judged.is_some() && is_kept { "; the best so far" } else { "" };
            tracing::info!("validation after epoch {epoch}: {}{remark}", report.score);
            if course.pruner.as_ref().zip(judged).is_some_and(|(goes_on, (_, it))| !goes_on(it)) {
                break;
            }
            if is_kept {
                (kept, best) = (report, (epoch, judged.map_or(0.0, |(_, value)| value)));
                if course.calibrates && !validation.refit {
                    self.calibrate(dataset)?;
                }
                self.save(dataset)?;
                // Now, as the servers will not hold these weights again.
                let mut tests = validation.test.iter().filter(|_| !validation.refit);
                tests.try_for_each(|test| self.evaluate(test).map(drop))?;
            } else if let Some(((metric, _), patience)) = judged.zip(validation.early_stopping)
                && epoch - best.0 >= patience
                // An earlier run with more patience has already gone on.
                && (validation.refit || !self.trainer.as_ref().is_some_and(Trainer::training_follows))
            {
                tracing::info!(
                    "stopping early: {metric} was best after epoch {}, and that is the saved model",
                    best.0
                );
                break;
            }
        }
        if validation.refit {
            self.refit(
                dataset,
                &TrainOptions { epochs: best.0.max(1), ..options.clone() },
                course,
            )?;
            validation.test.iter().try_for_each(|test| self.evaluate(test).map(drop))?;
        }
        Ok(kept)
    }

    fn refit(&mut self, dataset: &Dataset, options: &TrainOptions, course: Course) -> Result<()> {
        tracing::info!(
            "training anew up to epoch {}, with the validation rows too",
            options.epochs
        );
        self.clear()?;
        if let Some(folder) = self.options.init_from.clone() {
            self.load(folder, None)?;
        }
        // The default follows the rows that chose the epochs.
        let batch_size = options.batch_size_for(dataset.rows.estimated_rows());
        let course = Course { usual_batch_size: Some(batch_size), ..course };
        let (all, calibrates) = (self.as_resumed(dataset)?.with_held_out()?, course.calibrates);
        self.train(&all, options, course)?;
        if calibrates {
            self.calibrate(&all)?;
        }
        self.save(dataset)
    }

    fn validation_as_resumed(&self, validation: &Validation) -> Result<Validation> {
        let test = validation.test.as_ref().map(|test| self.as_resumed(test)).transpose()?;
        Ok(Validation { data: self.as_resumed(&validation.data)?, test, ..*validation })
    }
}
