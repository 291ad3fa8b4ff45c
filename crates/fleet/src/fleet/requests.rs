//! Builds what a worker asks of the coordinator, and the work that goes with it.

use std::path::PathBuf;
use std::sync::Arc;

use oarlock_compute::Scope;
use oarlock_data::Features;
use oarlock_graph::{Program, Programs, split_trainer_programs};
use oarlock_metrics::TaskKind;
use oarlock_pserver::Overflow;
use oarlock_trainer::{Observer, Reading, Work, tasks};
use oarlock_wire::proto::call::Request;
use oarlock_wire::proto::{Pass, Task, task};

use super::{Fleet, Settings, TrainOptions};
use crate::data::Dataset;
use crate::{Error, Result};

/// Scores do not depend on it.
const TEST_BATCH_SIZE: usize = 512;

pub(super) type Call = (Request, Option<Work>);

/// What a scoring pass is for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    Validation,
    Test,
    Calibration,
}

/// What a training pass is part of.
#[derive(Clone, Default)]
#[doc(hidden)]
pub struct Course {
    /// The settings and the text of the job file that asked for it.
    pub settings: Settings,
    pub job_file: String,
    /// Counted from 0, if the pass is just that one of the epochs.
    pub only_epoch: Option<u32>,
    /// In place of the default for the data's size.
    pub usual_batch_size: Option<usize>,
    /// Programs that also compute these variables, in place of the job's.
    pub observed: Option<(Arc<Programs>, Vec<String>, Observer)>,
    /// Whether a model is calibrated before it is saved.
    pub calibrates: bool,
    /// Is told each epoch's validation score, turned so that higher is better. Says whether to go on.
    pub pruner: Option<Arc<dyn Fn(f64) -> bool + Send + Sync>>,
}

impl Course {
    pub(super) fn of_epoch(epoch: u32) -> Result<Self> {
        super::options::check("epoch", Some(epoch), 0..=TrainOptions::EPOCHS.end() - 1)?;
        Ok(Self { only_epoch: Some(epoch), ..Self::default() })
    }
}

impl Fleet {
    pub(super) fn scoring_call(&self, dataset: &Dataset, purpose: Purpose) -> Result<Call> {
        let program = self.scoring_program(self.first_servers)?;
        let (validates, calibrates) =
            (purpose == Purpose::Validation, purpose == Purpose::Calibration);
        if tasks(&program).is_empty() {
            return Err(Error::usage(
                "`evaluate` needs an output with a label; see `Builder::output`",
            ));
        }
        let reading = reading(dataset, TEST_BATCH_SIZE, false);
        let scope = Scope::for_inference(&program, &self.program()?.origin.main.tables());
        self.pass(
            (program, scope),
            dataset,
            reading,
            Settings::default(),
            Pass { epochs: 1, validates, calibrates, ..Pass::default() },
            None,
        )
    }

    /// For a model's manifest.
    pub(super) fn attachment(&self, features: &Features) -> Result<String> {
        let program = fitted(self.scoring_program(1)?, features)?;
        serde_json::to_string(&oarlock_trainer::Attachment { program, features: features.clone() })
            .map_err(Error::other)
    }

    /// Adds the settings that do not depend on the data.
    pub(super) fn add_settings(&self, settings: &mut Settings) -> Result<()> {
        settings.add_program(self.program()?);
        settings.add_tables(self.program()?);
        if let Some(folder) = &self.options.init_from {
            // Only its end, so that a job can be moved with all that is beside it.
            let end: PathBuf =
                folder.iter().skip(folder.iter().count().saturating_sub(2)).collect();
            settings.fix("train.init_from", end.display());
        }
        if self.options.memory().is_some_and(|limit| limit.overflow == Overflow::Evict) {
            settings.note(
                "the limit that rows are evicted at",
                self.options.memory_limit.unwrap_or_default(),
            );
        }
        Ok(())
    }

    pub(super) fn training_call(
        &self,
        dataset: &Dataset,
        options: &TrainOptions,
        Course { mut settings, job_file, only_epoch, usual_batch_size, observed, .. }: Course,
    ) -> Result<Call> {
        let program = self.program()?;
        let reading = reading(
            dataset,
            usual_batch_size.unwrap_or(options.batch_size_for(dataset.rows.estimated_rows())),
            options.shuffle,
        );
        settings.fix("train.batch_size", reading.batch_size);
        settings.fix("train.shuffle", reading.shuffle);
        for (key, is_on) in [("anneal", options.anneal), ("adapt_rates", options.adapt_rates)] {
            if is_on {
                settings.note(format!("train.{key}"), true);
            }
        }
        let pass = Pass {
            trains: true,
            first_epoch: only_epoch.unwrap_or(0),
            epochs: only_epoch.map_or(options.epochs, |epoch| epoch + 1),
            planned_epochs: options.epochs,
            lanes: options.lanes.unwrap_or(0),
            is_batch_size_free: options.batch_size.is_none() && self.options.online.is_none(),
            is_k_steps_free: options.is_k_steps_free,
            adapts_rates: options.adapt_rates,
            job_file,
            features: serde_json::to_string(&dataset.features.without_catalogue())
                .map_err(Error::other)?,
            ..Pass::default()
        };
        let origin = observed.as_ref().map_or(&program.origin, |(programs, ..)| programs);
        let Programs { main, startup } =
            split_trainer_programs(origin, program.layout, self.heter_stages())?.programs;
        let (request, work) = self.pass(
            (main, Scope::start(&startup).map_err(Error::other)?),
            dataset,
            reading,
            settings,
            pass,
            observed.map(|(_, fetch, observer)| (fetch, observer)),
        )?;
        Ok((request, work.map(|work| work.annealed(options.anneal))))
    }

    fn pass(
        &self,
        (main, scope): (Program, Scope),
        dataset: &Dataset,
        reading: Reading,
        mut settings: Settings,
        pass: Pass,
        observed: Option<(Vec<String>, Observer)>,
    ) -> Result<Call> {
        let task = |(name, kind)| {
            let kind = match kind {
                TaskKind::Binary => task::Kind::Binary,
                TaskKind::Regression => task::Kind::Regression,
                TaskKind::Multiclass => task::Kind::Multiclass,
                TaskKind::Loss => task::Kind::Loss,
                TaskKind::Retrieval => task::Kind::Retrieval,
            };
            Task { name, kind: kind.into() }
        };
        let (program, tasks) = (self.program()?, tasks(&main).into_iter().map(task).collect());
        let work = Work::new(
            fitted(main, &dataset.features)?,
            scope,
            self.first_servers,
            dataset.rows.clone(),
            reading,
            program.half_precision,
        )?;
        work.set_rate_factor(self.rate_factor);
        let work = observed.into_iter().fold(work, |work, (fetch, it)| work.observed(fetch, it));
        let work = work.on(&if pass.trains { self.training_device() } else { self.device() }?)?;
        settings.add_data(dataset);
        let pass = Pass {
            batch_size: reading.batch_size as u32,
            estimated_rows: dataset.rows.estimated_rows(),
            max_bad_rows: dataset.options.max_bad_rows,
            tasks,
            fixed: settings.fixed,
            adjustable: settings.adjustable,
            opening_seconds: if pass.first_epoch == 0 {
                dataset.opening.as_secs_f64()
            } else {
                0.0
            },
            ..pass
        };
        Ok((Request::Pass(pass), Some(work)))
    }
}

pub(super) fn fitted(mut program: Program, features: &Features) -> Result<Program> {
    let inputs = features.inputs();
    let scales =
        || inputs.iter().filter(|input| input.kind.is_label()).zip(features.label_scales());
    program.fit_scales(|name| {
        scales()
            .find(|(input, _)| input.is_called(name))
            .map(|(_, scale)| (scale.mean, scale.spread))
    })?;
    Ok(program)
}

fn reading(dataset: &Dataset, batch_size: usize, shuffle: bool) -> Reading {
    Reading {
        batch_size,
        seed: dataset.options.seed,
        shuffle,
        skip_bad_rows: dataset.options.max_bad_rows > 0.0,
    }
}
