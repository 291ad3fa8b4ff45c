//! The worker's calls.

use std::sync::Arc;
use std::time::Duration;

use oarlock_metrics::{Summary, TestReport, TrainReport};
use oarlock_trainer::{Timeouts, Trainer, TrainerConfig};
use oarlock_wire::proto::call::Request;
use oarlock_wire::proto::{Save, Stop};
use oarlock_wire::{Dialer, Failure, LocalDialer};
use serde::de::DeserializeOwned;

use super::network::warn_of;
use super::requests::{Call, Course, Purpose};
use super::{Fleet, TrainOptions, signals};
use crate::data::Dataset;
use crate::model::warn_of_one_class;
use crate::{Error, Result};

impl Fleet {
    /// Starts the compute threads, and waits until every server has accepted this program.
    pub fn init_worker(&mut self) -> Result<()> {
        if !self.is_worker() || self.trainer.is_some() {
            return Err(Error::usage("call `init_worker` once, and only if `is_worker`"));
        }
        // A missing GPU shows now, before any server waits for this worker.
        let arithmetic = self.training_device()?.arithmetic();
        self.settle_mode()?;
        let pipeline = self.pipeline()?;
        let config = TrainerConfig {
            index: self.index(),
            addresses: self.addresses(),
            shares: self.first_servers,
            // One set of threads for each stage that a batch may be waiting on.
            threads: self.threads() * (1 + self.heter_stages()),
            agreement: self.program()?.agreement(),
            arithmetic,
            incarnation: self.incarnation,
            timeouts: self.network.as_ref().map(|_| Timeouts {
                silence: self.options.timeout,
                recovery: self.options.recovery_timeout,
            }),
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
        self.network.iter().for_each(|network| network.follow_store(trainer.coordinator_probe()));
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

    /// Whether `init_worker` has been called, and no error or `stop_worker` has ended the job since.
    pub fn has_worker(&self) -> bool {
        self.trainer.is_some()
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
        self.train(dataset, options, Course::of_epoch(epoch)?)
    }

    /// Scores the outputs that have a label. Changes nothing in the model.
    pub fn evaluate(&mut self, dataset: &Dataset) -> Result<TestReport> {
        self.score(dataset, Purpose::Test)
    }

    pub(super) fn score(&mut self, dataset: &Dataset, purpose: Purpose) -> Result<TestReport> {
        let items = self.items(&dataset.features).map_err(|error| self.fail(error))?;
        let report = self.call(|fleet| {
            let (request, work) = fleet.scoring_call(&fleet.as_resumed(dataset)?, purpose)?;
            Ok((request, work.map(|work| work.ranking(items))))
        })?;
        match purpose {
            Purpose::Validation => warn_of_one_class(&report, "validation"),
            Purpose::Test => warn_of_one_class(&report, "test"),
            Purpose::Calibration => {}
        }
        Ok(report)
    }

    /// Writes `<output>/model`. Prediction will read its files as `dataset` does.
    pub fn save(&mut self, dataset: &Dataset) -> Result<()> {
        self.call(|fleet| {
            let attachment = fleet.attachment(&fleet.as_resumed(dataset)?.features)?;
            Ok((Request::Save(Save { attachment }), None))
        })
    }

    /// Finishes the job: `summary.json` is written, and the servers end.
    pub fn stop_worker(&mut self) -> Result<Summary> {
        self.stop_with(None)
    }

    /// The segments and the importance of `details` are added to the last test's report.
    #[doc(hidden)]
    pub fn stop_with(&mut self, details: Option<&TestReport>) -> Result<Summary> {
        let details = details.map(serde_json::to_string).transpose().map_err(Error::other)?;
        let stop = Stop { details: details.unwrap_or_default() };
        let summary = self.call(|_| Ok((Request::Stop(stop), None)))?;
        self.finish().map(|()| summary)
    }

    pub(super) fn finish(&mut self) -> Result<()> {
        self.monitor.finished();
        self.trainer = None;
        Ok(self.server.take().map_or(Ok(()), |server| server.wait())?)
    }

    #[doc(hidden)]
    pub fn train(
        &mut self,
        dataset: &Dataset,
        options: &TrainOptions,
        mut course: Course,
    ) -> Result<TrainReport> {
        self.logit_shifts.clear();
        self.call(|fleet| {
            options.check()?;
            if dataset.features.is_fitted() && dataset.options.init_from != fleet.options.init_from {
                return Err(Error::usage("give `DataOptions` the `init_from` of `FleetOptions`, so that the data keeps the scaling that the weights were trained with"));
            }
            fleet.add_settings(&mut course.settings)?;
            fleet.training_call(&fleet.as_resumed(dataset)?, options, course)
        })
    }

    pub(super) fn trainer(&mut self) -> Result<&mut Trainer> {
        self.trainer
            .as_mut()
            .ok_or_else(|| Error::usage("no worker is running; call `init_worker` first"))
    }

    /// Meanwhile SIGINT and SIGTERM make a worker of a cluster hand its lanes over, and then fail.
    pub(super) fn while_watching<T>(
        &mut self,
        wait: impl FnOnce(&mut Trainer) -> Result<T, Failure>,
    ) -> Result<T> {
        if self.network.is_none() {
            return Ok(wait(self.trainer()?)?);
        }
        let (trainer, watch) = (self.trainer()?, signals::Watch::begin()?);
        trainer.is_interrupted = || signals::received().is_some();
        let result = wait(trainer);
        drop(watch);
        // One that came just too late for the wait must not be lost.
        let result = result.and_then(|value| trainer.idle(Duration::ZERO).map(|()| value));
        trainer.is_interrupted = signals::host_interrupts;
        Ok(result?)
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
        self.calls += 1;
        if let Some(network) = self.network.as_ref().filter(|_| self.options.keep_in_step) {
            network.announce_calls(self.calls);
        }
        let result = call.and_then(|(request, work)| {
            serde_json::from_str(&self.while_watching(|trainer| trainer.call(request, work))?)
                .map_err(Error::other)
        });
        result.map_err(|error| self.fail(error))
    }
}
