//! Job files: reading them, and running them through the `fleet` API.

mod arguments;
mod columns;
mod data;
pub(crate) mod direct;
mod explain;
mod formats;
mod keys;
mod model;
mod online;
mod optimizer;
mod schedule;
mod section;
mod settings;
mod source;
mod tables;

use std::path::Path;

use oarlock_graph::Training;
use oarlock_metrics::{Metric, Summary};
use toml::{Table, Value};

pub use self::arguments::Arguments;
use self::data::DataSpec;
pub use self::explain::ExplainOptions;
use self::model::ModelSpec;
use self::section::Section;
use self::source::Source;
use crate::data::Dataset;
use crate::fleet::{
    self, Course, DistributedStrategy, Fleet, FleetOptions, RoleMaker, Settings, Stream,
    TrainOptions, Validation,
};
use crate::{Error, Result};

/// A checked job file. `docs/job.md` lists its keys.
pub struct Job {
    data: DataSpec,
    model: ModelSpec,
    training: Training,
    strategy: DistributedStrategy,
    fleet: FleetOptions,
    train: TrainOptions,
    /// The patience, and what it waits for.
    stopping: (Option<u32>, Option<Metric>),
    /// Every setting that applies, with its default if it was not given.
    resolved: Table,
}

impl Job {
    /// Reads a job file, and applies `KEY=VALUE` settings over it, as `--set` does.
    pub fn load(path: impl AsRef<Path>, overrides: &[&str]) -> Result<Self> {
        let (source, table) = Source::read(path.as_ref(), overrides)?;
        Self::read(&source, table)
    }

    /// Reads a job whose settings are values of another language.
    #[doc(hidden)]
    pub fn from_arguments(arguments: &Arguments) -> Result<Self> {
        let (source, table) = arguments.read()?;
        Self::read(&source, table)
    }

    /// Every setting that applies.
    #[doc(hidden)]
    pub fn settings(&self) -> &impl serde::Serialize {
        &self.resolved
    }

    fn read(source: &Source, table: Table) -> Result<Self> {
        let validates = table.get("data").is_some_and(|data| {
            data.get("validation")
                .is_some_and(|files| files.as_array().is_none_or(|files| !files.is_empty()))
        });
        let mut root = Section::root(source, table)?;
        let output = root.place("output")?;
        let mut fleet = FleetOptions::new(root.required("output", output)?);
        let seed = root.within("seed", 0..=i64::MAX as u64)?;
        let seed = root.default("seed", seed, 1);
        let mut data = root.section("data", |data| DataSpec::read(data, seed))?;
        let model = root.section("model", ModelSpec::read)?;
        if root.peek("online").is_some() {
            fleet.online = Some(root.section("online", online::read)?);
        }
        let is_pslib = tables::is_pslib(root.peek("table"));
        let mut training =
            root.section("optimizer", |section| optimizer::read(section, is_pslib))?;
        tables::read(&mut root, &mut training, &mut fleet)?;
        let strategy =
            root.section("strategy", |strategy| settings::strategy(strategy, &mut fleet))?;
        root.section("checkpoint", |checkpoint| settings::checkpoint(checkpoint, &mut fleet))?;
        root.section("cluster", |cluster| settings::cluster(cluster, &mut fleet))?;
        let (train, stopping) = root.section("train", |train| {
            Ok((settings::train(train, &mut fleet)?, settings::stopping(train, validates)?))
        })?;
        if fleet.online.is_some() && (validates || data.train.len() != 1) {
            let problem = "needs `data.train` to be the one folder that holds YYYYMMDD/HHMM, and no `data.validation`: each pass is scored before it is trained on";
            return Err(root.error("online", problem));
        }
        data.options.init_from.clone_from(&fleet.init_from);
        data.options.output = Some(fleet.output.clone());
        Ok(Self {
            data,
            model,
            training,
            strategy,
            fleet,
            train,
            stopping,
            resolved: root.finish()?,
        })
    }

    /// Makes [`train`](Self::train) set an earlier run in `output` aside, as `--fresh` does.
    pub fn fresh(mut self, fresh: bool) -> Self {
        self.fleet.fresh = fresh;
        self.data.options.output = (!fresh).then(|| self.fleet.output.clone());
        self
    }

    #[doc(hidden)]
    pub fn watched_at(mut self, status: Option<String>, metrics: Option<String>) -> Self {
        (self.fleet.status, self.fleet.metrics) = (status, metrics);
        self
    }

    /// Plays `role` to the end of the job. The first worker gets the summary.
    pub fn train(&self, role: RoleMaker) -> Result<Option<Summary>> {
        let mut fleet = fleet::init(role, self.fleet.clone())?;
        let (net, loss) = self.model.build(&self.data)?;
        fleet
            .distributed_training(self.training.clone(), self.strategy.clone())
            .minimize(net, loss)?;
        if fleet.is_heter_worker() {
            return fleet.run_heter_worker().map(|()| None);
        }
        if fleet.is_server() {
            fleet.init_server()?;
            return fleet.run_server().map(|()| None);
        }
        fleet.training_device()?;
        fleet.init_worker()?;
        let summary = self.work(&mut fleet).map_err(|error| fleet.fail(error))?;
        Ok(fleet.is_first_worker().then_some(summary))
    }

    fn work(&self, fleet: &mut Fleet) -> Result<Summary> {
        if self.fleet.online.is_some() {
            return self.work_online(fleet);
        }
        // The test files are opened now, so that a wrong path does not wait for the end to show.
        let data::Opened { train, validation, test } = self.data.open(fleet)?;
        let mut settings = Settings::default();
        self.model.describe(&mut settings);
        self.data.describe(validation.as_ref(), test.as_ref(), &mut settings);
        let course = Course {
            settings,
            job_file: self.resolved_text(Some(&train), fleet.threads())?,
            only_epoch: None,
            observed: None,
        };
        if let Some(data) = validation {
            let mut validation = Validation::new(data);
            validation.test = test;
            (validation.early_stopping, validation.metric) = self.stopping;
            fleet.validated_course(&train, &self.train, &validation, course)?;
        } else {
            fleet.train(&train, &self.train, course)?;
            fleet.save(&train)?;
            test.iter().try_for_each(|test| fleet.evaluate(test).map(drop))?;
        }
        let summary = fleet.stop_worker()?;
        if summary.train.examples == 0 {
            tracing::warn!("data.train holds no rows, so the model keeps its starting values");
        }
        Ok(summary)
    }

    fn work_online(&self, fleet: &mut Fleet) -> Result<Summary> {
        let mut settings = online::data_settings(&self.resolved);
        self.model.describe(&mut settings);
        let course = Course {
            settings,
            job_file: self.resolved_text(None, fleet.threads())?,
            only_epoch: None,
            observed: None,
        };
        let DataSpec { format, train, options, test, .. } = &self.data;
        fleet.online_course(Stream { format, root: &train[0], options, test }, &self.train, course)
    }

    /// Ends in the `[train]` table, to which the coordinator adds `lanes`.
    fn resolved_text(&self, dataset: Option<&Dataset>, threads: usize) -> Result<String> {
        let mut resolved = self.resolved.clone();
        if let Some(Value::Table(train)) = resolved.get_mut("train") {
            let batch_size =
                dataset.map(|dataset| self.train.batch_size_for(dataset.rows.estimated_rows()));
            train.extend(batch_size.map(|rows| ("batch_size".into(), (rows as i64).into())));
            train.insert("threads".into(), (threads as i64).into());
            train.remove("lanes");
        }
        toml::to_string(&resolved).map_err(Error::other)
    }
}
