//! The day and pass loop.
//!
//! A worker keeps nothing here that the job needs. It asks server 0 where the job stands, joins the
//! call that is under way or proposes the next, and asks again.

mod arrivals;
mod plan;

use std::ops::ControlFlow::{self, Break, Continue};
use std::path::{Path, PathBuf};

use oarlock_data::Features;
use oarlock_metrics::{Summary, TestReport};
use oarlock_wire::proto::call::Request;
use oarlock_wire::proto::{EndDay, Proposal, Publish, Save, Standing, Stop};
use serde::de::DeserializeOwned;

use self::arrivals::Arrivals;
use self::plan::{Action, Note, Pass, Plan};
use super::requests::{Call, Course};
use super::{Fleet, OnlineOptions, Settings, TrainOptions};
use crate::data::{DataOptions, Dataset, Format};
use crate::{Error, Result};

/// The data of an online job.
#[doc(hidden)]
pub struct Stream<'a> {
    pub format: &'a Format,
    pub root: &'a Path,
    pub options: &'a DataOptions,
    /// Scored after the last day.
    pub test: &'a [PathBuf],
}

struct Loop<'a> {
    stream: Stream<'a>,
    online: &'a OnlineOptions,
    train: &'a TrainOptions,
    course: Course,
    /// A pass is scored and then trained on, and is opened once for both.
    opened: Option<(Pass, Dataset)>,
}

impl Fleet {
    /// Runs the day and pass loop of [`FleetOptions::online`](super::FleetOptions::online) over the
    /// folders in `root`. It is a worker's only call after `init_worker`. After `end_day`, it
    /// writes `<output>/model` and finishes the job as `stop_worker` does.
    pub fn train_online(
        &mut self,
        format: &Format,
        root: impl AsRef<Path>,
        data: &DataOptions,
        options: &TrainOptions,
    ) -> Result<Summary> {
        let data = &DataOptions { init_from: self.options.init_from.clone(), ..data.clone() };
        let stream = Stream { format, root: root.as_ref(), options: data, test: &[] };
        self.online_course(stream, options, Course::default()).map_err(|error| self.fail(error))
    }

    #[doc(hidden)]
    pub fn online_course(
        &mut self,
        stream: Stream,
        train: &TrainOptions,
        mut course: Course,
    ) -> Result<Summary> {
        let online = &self
            .options
            .online
            .clone()
            .ok_or_else(|| Error::usage("`train_online` needs `FleetOptions::online`"))?;
        train.check()?;
        stream.check()?;
        self.add_settings(&mut course.settings)?;
        describe(online, &stream, train, &mut course.settings);
        let (root, access, has_test) =
            (stream.root, stream.options.access()?, !stream.test.is_empty());
        let mut arrivals = Arrivals { root, access, options: online, waiting: None };
        let mut run = Loop { stream, online, train, course, opened: None };

        let mut planned: Option<(Standing, Plan)> = None;
        let mut answer = self.propose(run.proposal(), None)?;
        let summary = loop {
            let standing = match answer {
                Continue(standing) => standing,
                Break(summary) => break parse(&summary)?,
            };
            let mut proposal =
                Proposal { number: standing.call, after: standing.last.clone(), ..run.proposal() };
            let note = if let Some(current) = &standing.current {
                proposal.note.clone_from(current);
                parse(current)?
            } else {
                let mut plan =
                    match (planned.take().filter(|(from, _)| *from == standing), &standing.last) {
                        (Some((_, plan)), _) => plan,
                        (None, None) => Plan::first(online),
                        (None, Some(last)) => {
                            let report: Option<TestReport> =
                                standing.validation.as_deref().map(parse).transpose()?;
                            Plan::after(
                                parse(last)?,
                                &report.unwrap_or_default().score,
                                online,
                                has_test,
                            )?
                        }
                    };
                let has_arrived = plan.advance(&mut arrivals)?;
                if !has_arrived {
                    self.trainer()?.idle(online.data_sleep)?;
                }
                if !(has_arrived && plan.fit(self, &run.stream)?) {
                    planned = Some((standing, plan));
                    answer = self.propose(run.proposal(), None)?;
                    continue;
                }
                proposal.note = serde_json::to_string(&plan.note).map_err(Error::other)?;
                proposal.events = plan.events.iter().map(ToString::to_string).collect();
                plan.note
            };
            let call = run.call(self, &note)?;
            answer = self.propose(proposal, Some(call))?;
        };
        self.finish().map(|()| summary)
    }

    fn propose(
        &mut self,
        proposal: Proposal,
        call: Option<Call>,
    ) -> Result<ControlFlow<String, Standing>> {
        let (request, work) = call.unzip();
        self.while_watching(|trainer| trainer.propose(proposal, request, work.flatten()))
    }
}

impl Stream<'_> {
    fn check(&self) -> Result<()> {
        if self.format.0.holdout.is_some() {
            return Err(Error::usage(
                "an online job holds no rows out, since it scores each pass before training on it; remove `data.validation`",
            ));
        }
        if !oarlock_data::is_remote(self.root) && !self.root.is_dir() {
            let root = self.root.display();
            return Err(Error::usage(format!(
                "{root} is not a folder; an online job's `data.train` is the one that holds YYYYMMDD/HHMM"
            )));
        }
        self.options.check()?;
        Ok(self.options.access()?.resolve(self.test).map(drop)?)
    }
}

impl Loop<'_> {
    fn proposal(&self) -> Proposal {
        let Settings { fixed, adjustable } = self.course.settings.clone();
        Proposal { fixed, adjustable, ..Proposal::default() }
    }

    fn call(&mut self, fleet: &Fleet, note: &Note) -> Result<Call> {
        let features = || {
            let root = self.stream.root.display();
            note.features.as_ref().ok_or_else(|| {
                Error::other(format!("no folder of {root} had data from `start_day` to `end_day`"))
            })
        };
        let request = match &note.action {
            Action::Evaluate(pass) => {
                let (mut request, work) =
                    fleet.scoring_call(&self.open(fleet, pass, features()?)?, true)?;
                if let Request::Pass(scoring) = &mut request {
                    scoring.label.clone_from(&pass.label);
                }
                return Ok((request, work));
            }
            Action::Train(pass) => {
                let dataset = self.open(fleet, pass, features()?)?;
                return fleet.training_call(&dataset, self.train, self.course.clone());
            }
            Action::Test => {
                let test =
                    Dataset::with_features(self.stream.test, features()?, self.stream.options)?;
                return fleet.scoring_call(&test, false);
            }
            Action::EndDay => Request::EndDay(EndDay { next_day: note.day.clone() }),
            Action::Publish { label, is_base } => Request::Publish(Publish {
                label: label.clone(),
                is_base: *is_base,
                attachment: fleet.attachment(features()?)?,
            }),
            Action::Save => Request::Save(Save { attachment: fleet.attachment(features()?)? }),
            Action::Stop => Request::Stop(Stop::default()),
        };
        Ok((request, None))
    }

    fn open(&mut self, fleet: &Fleet, pass: &Pass, features: &Features) -> Result<Dataset> {
        if let Some(folder) = pass.folders.iter().find(|folder| self.online.skips(folder)) {
            return Err(Error::usage(format!(
                "online.skip holds {folder}, but the newest checkpoint has trained on part of it; undo that with `oarlock go-back`, or on the first day with --fresh"
            )));
        }
        let dataset = match self.opened.take().filter(|(opened, _)| opened == pass) {
            Some((_, dataset)) => dataset,
            None => fleet.as_resumed(&Dataset::with_features(
                &pass.files,
                features,
                self.stream.options,
            )?)?,
        };
        self.opened = Some((pass.clone(), dataset.clone()));
        Ok(dataset)
    }
}

fn describe(
    online: &OnlineOptions,
    stream: &Stream,
    train: &TrainOptions,
    settings: &mut Settings,
) {
    settings.fix("seed", stream.options.seed);
    let names = |paths: &[PathBuf]| {
        format!("{:?}", Vec::from_iter(paths.iter().filter_map(|path| path.file_name())))
    };
    settings.note("data.train", names(&[stream.root.into()]));
    settings.note("data.test", names(stream.test));
    settings.note("online.save_delta_frequency", online.save_delta_frequency);
    settings.note("online.base_every_days", online.base_every_days);
    for (key, limit) in
        [("min_auc", online.min_auc), ("calibration_tolerance", online.calibration_tolerance)]
    {
        limit.iter().for_each(|limit| settings.note(format!("online.{key}"), limit));
    }
    settings.fix("online.start_day", &online.start_day);
    settings.fix("online.split_interval", online.split_interval);
    online.end_day.iter().for_each(|day| settings.note("online.end_day", day));
    settings.note("online.skip", online.skip.join(", "));
    settings.note("online.split_per_pass", online.split_per_pass);
    settings.note(
        "the settings of [train]",
        format!("{:?}", (train.epochs, train.batch_size, train.lanes, train.shuffle)),
    );
}

fn parse<T: DeserializeOwned>(json: &str) -> Result<T> {
    serde_json::from_str(json).map_err(|error| {
        Error::other(format!("the job's record of its days cannot be read: {error}"))
    })
}
