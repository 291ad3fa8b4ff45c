//! The worker's calls.

use std::path::PathBuf;
use std::sync::Arc;

use oarlock_data::Features;
use oarlock_graph::{Program, inference_program, split_trainer_programs};
use oarlock_metrics::{Summary, TaskKind, TestReport, TrainReport};
use oarlock_pserver::Overflow;
use oarlock_trainer::{Reading, Trainer, TrainerConfig, Work, tasks};
use oarlock_wire::proto::call::Request;
use oarlock_wire::proto::{Pass, Save, Stop, Task, task};
use oarlock_wire::{Dialer, LocalDialer};
use serde::de::DeserializeOwned;

use super::network::warn_of;
use super::{Fleet, Settings, TrainOptions, signals};
use crate::data::Dataset;
use crate::model::warn_of_one_class;
use crate::{Error, Result};

/// Scores do not depend on it.
const TEST_BATCH_SIZE: usize = 512;

pub(super) type Call = (Request, Option<Work>);

/// What a training pass is part of.
#[derive(Clone, Default)]
pub(crate) struct Course {
    /// The settings and the text of the job file that asked for it.
    pub settings: Settings,
    pub job_file: String,
    /// Counted from 0, if the pass is just that one of the epochs.
    pub only_epoch: Option<u32>,
}

impl Fleet {
    /// Starts the compute threads, and waits until every server has accepted this program.
    pub fn init_worker(&mut self) -> Result<()> {
        if !self.is_worker() || self.trainer.is_some() {
            return Err(Error::usage("call `init_worker` once, and only if `is_worker`"));
        }
        self.settle_mode()?;
        let pipeline = self.pipeline()?;
        let config = TrainerConfig {
            index: self.index(),
            servers: self.server_num(),
            // One set of threads for each stage that a batch may be waiting on.
            threads: self.threads() * (1 + self.role.heter_stages().len()),
            agreement: self.program()?.agreement(),
            incarnation: self.incarnation,
            recovery_timeout: self.network.as_ref().map(|_| self.options.recovery_timeout),
            keeps_in_step: self.options.keep_in_step,
        };
        let dialer: Arc<dyn Dialer> = match &self.network {
            Some(network) => network.dialer(),
            None => {
                let server = self.start_server(0)?;
                server.gathered(Ok(()));
                Arc::new(LocalDialer(Arc::new(server)))
            }
        };
        let meets_all = self.program()?.strategy.launch_barrier;
        let trainer = self.trainer.insert(Trainer::start(config, dialer, pipeline.as_ref())?);
        trainer.is_interrupted = signals::host_interrupts;
        self.exposure.parts.trainer.get_or_init(|| trainer.effort());
        let connected = trainer.meet_coordinator().map_err(Error::from).and_then(|()| {
            let is_started = trainer.started_probe();
            if let Some(network) = self.network.as_ref().filter(|_| !is_started()) {
                self.monitor.cancel_once_started(network.gather(warn_of)?, is_started);
            }
            pipeline.iter().filter(|_| meets_all).try_for_each(|pipeline| {
                pipeline.meet_all(|| trainer.is_past_start() || signals::host_interrupts())
            })?;
            Ok(trainer.connect()?)
        });
        connected.map_err(|error| self.fail(error))
    }

    /// Trains until every lane has finished its last epoch, and ends with a checkpoint. If `output`
    /// holds one of this call, training goes on from there.
    pub fn train_from_dataset(
        &mut self,
        dataset: &Dataset,
        options: &TrainOptions,
    ) -> Result<TrainReport> {
        self.train(dataset, options, Course::default())
    }

    /// One pass over the data, in the order that `epoch`, counted from 0, has in
    /// [`train_from_dataset`](Self::train_from_dataset). `options.epochs` is only shown.
    pub fn train_epoch(
        &mut self,
        dataset: &Dataset,
        options: &TrainOptions,
        epoch: u32,
    ) -> Result<TrainReport> {
        super::options::check("epoch", Some(epoch), 0..=TrainOptions::EPOCHS.end() - 1)?;
        self.train(dataset, options, Course { only_epoch: Some(epoch), ..Course::default() })
    }

    /// Scores the outputs that have a label. Changes nothing in the model.
    pub fn evaluate(&mut self, dataset: &Dataset) -> Result<TestReport> {
        self.score(dataset, false)
    }

    pub(super) fn score(&mut self, dataset: &Dataset, validates: bool) -> Result<TestReport> {
        let report =
            self.call(|fleet| fleet.scoring_call(&fleet.as_fitted(dataset)?, validates))?;
        warn_of_one_class(&report, if validates { "validation" } else { "test" });
        Ok(report)
    }

    pub(super) fn scoring_call(&self, dataset: &Dataset, validates: bool) -> Result<Call> {
        let program = inference_program(&self.program()?.origin, self.server_num())?;
        if tasks(&program).is_empty() {
            return Err(Error::usage(
                "`evaluate` needs an output with a label; see `Builder::output`",
            ));
        }
        let reading = reading(dataset, TEST_BATCH_SIZE, false);
        self.pass(
            program,
            dataset,
            reading,
            Settings::default(),
            Pass { epochs: 1, validates, ..Pass::default() },
        )
    }

    /// Writes `<output>/model`. Prediction will read its files as `dataset` does.
    pub fn save(&mut self, dataset: &Dataset) -> Result<()> {
        self.call(|fleet| {
            let attachment = fleet.attachment(&fleet.as_fitted(dataset)?.features)?;
            Ok((Request::Save(Save { attachment }), None))
        })
    }

    /// For a model's manifest.
    pub(super) fn attachment(&self, features: &Features) -> Result<String> {
        let program = fitted(inference_program(&self.program()?.origin, 1)?, features)?;
        serde_json::to_string(&oarlock_trainer::Attachment { program, features: features.clone() })
            .map_err(Error::other)
    }

    /// Finishes the job: `summary.json` is written, and the servers end.
    pub fn stop_worker(&mut self) -> Result<Summary> {
        let summary = self.call(|_| Ok((Request::Stop(Stop {}), None)))?;
        self.finish().map(|()| summary)
    }

    pub(super) fn finish(&mut self) -> Result<()> {
        self.monitor.finished();
        self.trainer = None;
        Ok(self.server.take().map_or(Ok(()), |server| server.wait())?)
    }

    pub(crate) fn train(
        &mut self,
        dataset: &Dataset,
        options: &TrainOptions,
        mut course: Course,
    ) -> Result<TrainReport> {
        self.call(|fleet| {
            options.check()?;
            if dataset.features.is_fitted() && dataset.options.init_from != fleet.options.init_from {
                return Err(Error::usage("give `DataOptions` the `init_from` of `FleetOptions`, so that the data keeps the scaling that the weights were trained with"));
            }
            fleet.add_settings(&mut course.settings)?;
            fleet.training_call(&fleet.as_resumed(dataset)?, options, course)
        })
    }

    /// Those that do not depend on the data.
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
        Course { mut settings, job_file, only_epoch }: Course,
    ) -> Result<Call> {
        let program = self.program()?;
        let reading = reading(
            dataset,
            options.batch_size_for(dataset.rows.estimated_rows()),
            options.shuffle,
        );
        settings.fix("train.batch_size", reading.batch_size);
        settings.fix("train.shuffle", reading.shuffle);
        let pass = Pass {
            trains: true,
            first_epoch: only_epoch.unwrap_or(0),
            epochs: only_epoch.map_or(options.epochs, |epoch| epoch + 1),
            planned_epochs: options.epochs,
            lanes: options.lanes.unwrap_or(0),
            job_file,
            features: serde_json::to_string(&dataset.features).map_err(Error::other)?,
            ..Pass::default()
        };
        self.pass(
            split_trainer_programs(
                &program.origin,
                program.layout,
                self.role.heter_stages().len(),
            )?
            .programs
            .main,
            dataset,
            reading,
            settings,
            pass,
        )
    }

    fn pass(
        &self,
        main: Program,
        dataset: &Dataset,
        reading: Reading,
        mut settings: Settings,
        pass: Pass,
    ) -> Result<Call> {
        let task = |(name, kind)| {
            let kind = match kind {
                TaskKind::Binary => task::Kind::Binary,
                TaskKind::Regression => task::Kind::Regression,
                TaskKind::Multiclass => task::Kind::Multiclass,
                TaskKind::Loss => task::Kind::Loss,
            };
            Task { name, kind: kind.into() }
        };
        let (program, tasks) = (self.program()?, tasks(&main).into_iter().map(task).collect());
        let work = Work::new(
            fitted(main, &dataset.features)?,
            &program.origin.main.tables(),
            self.server_num(),
            dataset.rows.clone(),
            reading,
            program.half_precision,
        )?;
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

    pub(super) fn trainer(&mut self) -> Result<&mut Trainer> {
        self.trainer
            .as_mut()
            .ok_or_else(|| Error::usage("no worker is running; call `init_worker` first"))
    }

    pub(super) fn check_not_online(&self) -> Result<()> {
        match self.options.online {
            Some(_) => Err(Error::usage("an online job's only call is `train_online`")),
            None => Ok(()),
        }
    }

    /// Any error ends the job, since the other workers would wait for this call.
    pub(super) fn call<T: DeserializeOwned>(
        &mut self,
        prepare: impl FnOnce(&Self) -> Result<Call>,
    ) -> Result<T> {
        self.trainer()?;
        let call = self.check_not_online().and_then(|()| prepare(self));
        let result = call.and_then(|(request, work)| {
            serde_json::from_str(&self.trainer()?.call(request, work)?).map_err(Error::other)
        });
        result.map_err(|error| self.fail(error))
    }
}

pub(super) fn fitted(mut program: Program, features: &Features) -> Result<Program> {
    let inputs = features.inputs();
    let scales =
        || inputs.iter().filter(|input| input.kind.is_label()).zip(features.label_scales());
    program.fit_scales(|name| {
        scales().find(|(input, _)| input.name == name).map(|(_, scale)| (scale.mean, scale.spread))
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
