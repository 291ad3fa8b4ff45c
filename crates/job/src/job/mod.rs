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
mod tune;

use std::path::Path;

use oarlock_fleet::{EvalOptions, Model};
use oarlock_graph::Training;
use oarlock_metrics::{Summary, TestReport};
use toml::{Table, Value};

pub use self::arguments::Arguments;
use self::data::DataSpec;
pub use self::explain::ExplainOptions;
use self::model::ModelSpec;
use self::section::Section;
use self::settings::Stopping;
use self::source::Source;
pub use self::tune::TuneOptions;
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
    stopping: Stopping,
    calibrates: bool,
    /// What the report has of the test data, beside its scores.
    report: Option<EvalOptions>,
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
        let model = root.section("model", |model| ModelSpec::read(model, data.retrieval()))?;
        let is_topic = data.train.iter().any(|path| oarlock_data::is_topic(path));
        if is_topic || root.peek("online").is_some() {
            fleet.online = Some(root.section("online", |online| online::read(online, is_topic))?);
        }
        let is_pslib = tables::is_pslib(root.peek("table"));
        let mut training =
            root.section("optimizer", |section| optimizer::read(section, is_pslib))?;
        tables::read(&mut root, &mut training, &mut fleet)?;
        let (strategy, is_k_steps_free) =
            root.section("strategy", |strategy| settings::strategy(strategy, &mut fleet))?;
        root.section("checkpoint", |checkpoint| settings::checkpoint(checkpoint, &mut fleet))?;
        root.section("cluster", |cluster| settings::cluster(cluster, &mut fleet))?;
        let has_report = root.peek("report").is_some();
        let report = has_report.then(|| root.section("report", settings::report)).transpose()?;
        if has_report && (data.test.is_empty() || fleet.online.is_some()) {
            return Err(root.error("report", "needs `data.test`, in a job that is not online"));
        }
        if fleet.online.is_some() && data.retrieval().is_some() {
            return Err(
                root.error("online", "is not for retrieval, whose items are found at the start")
            );
        }
        let (mut train, stopping, calibrates) = root.section("train", |train| {
            Ok((
                settings::train(train, &mut fleet)?,
                settings::stopping(train, validates, data.format.0.holdout.is_some())?,
                settings::calibrates(train, data.format.0.extras.task.is_binary(), &fleet)?,
            ))
        })?;
        train.is_k_steps_free = is_k_steps_free;
        if fleet.online.is_some() && (validates || data.train.len() != 1) {
            let problem = "needs `data.train` to be one topic, or the one folder that holds YYYYMMDD/HHMM, and no `data.validation`: each pass is scored before it is trained on";
            return Err(root.error("online", problem));
        }
        if stopping.refit && (training.dense.schedule().or(training.sparse.schedule())).is_some() {
            let problem =
                "has `refit`, which would not begin an optimizer's `schedule` again; remove one";
            return Err(root.error("train", problem));
        }
        if is_topic {
            data.format.0.check_for_messages()?;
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
            calibrates,
            report,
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
        self.train_as(role, Course::default())
    }

    fn train_as(&self, role: RoleMaker, course: Course) -> Result<Option<Summary>> {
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
        let summary = self.work(&mut fleet, course).map_err(|error| fleet.fail(error))?;
        Ok(fleet.is_first_worker().then_some(summary))
    }

    fn work(&self, fleet: &mut Fleet, course: Course) -> Result<Summary> {
        if self.fleet.online.is_some() {
            return self.work_online(fleet);
        }
        // The test files are opened now, so that a wrong path does not wait for the end to show.
        let data::Opened { train, validation, test } = self.data.open(fleet)?;
        let mut settings = Settings::default();
        self.model.describe(&mut settings);
        self.data.describe(validation.as_ref(), test.as_ref(), &mut settings);
        let (job_file, calibrates) = (self.resolved_text(fleet.threads())?, self.calibrates);
        if calibrates {
            settings.fix("train.calibrate", true);
        }
        let course = Course { settings, job_file, calibrates, ..course };
        if let Some(data) = validation {
            let mut validation = Validation::new(data);
            validation.test = test;
            Stopping {
                patience: validation.early_stopping,
                metric: validation.metric,
                refit: validation.refit,
            } = self.stopping;
            fleet.validated_course(&train, &self.train, &validation, course)?;
        } else {
            fleet.train(&train, &self.train, course)?;
            if calibrates {
                fleet.calibrate(&train)?;
            }
            fleet.save(&train)?;
            test.iter().try_for_each(|test| fleet.evaluate(test).map(drop))?;
        }
        let summary = fleet.stop_with(self.details().as_ref())?;
        if summary.train.examples == 0 {
            tracing::warn!("data.train holds no rows, so the model keeps its starting values");
        }
        Ok(summary)
    }

    /// A model that has been saved is worth more than its report, so a failure is only warned of.
    fn details(&self) -> Option<TestReport> {
        let options = self.report.as_ref()?;
        let model = Model::open(self.fleet.output.join("model"));
        let details = model.and_then(|model| model.evaluate_with(&self.data.test, options));
        details
            .inspect_err(|why| tracing::warn!("the report lacks what [report] asks for: {why}"))
            .ok()
    }

    fn work_online(&self, fleet: &mut Fleet) -> Result<Summary> {
        let mut settings = online::data_settings(&self.resolved);
        self.model.describe(&mut settings);
        let job_file = self.resolved_text(fleet.threads())?;
        let course = Course { settings, job_file, ..Course::default() };
        let DataSpec { format, train, options, test, .. } = &self.data;
        fleet.online_course(Stream { format, root: &train[0], options, test }, &self.train, course)
    }

    /// Ends in the `[train]` table, to which the coordinator adds `lanes` and a default `batch_size`.
    fn resolved_text(&self, threads: usize) -> Result<String> {
        let mut resolved = self.resolved.clone();
        if let Some(Value::Table(train)) = resolved.get_mut("train") {
            train.insert("threads".into(), (threads as i64).into());
            train.remove("lanes");
        }
        toml::to_string(&resolved).map_err(Error::other)
    }
}
