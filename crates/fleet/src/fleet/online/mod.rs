//! The day and pass loop.
//!
//! A worker keeps nothing here that the job needs. It asks server 0 where the job stands, joins the
//! call that is under way or proposes the next, and asks again.

mod after;
mod arrivals;
mod days;
mod fit;
mod gate;
mod note;
mod partitions;
mod plan;
mod record;
mod source;

use std::ops::ControlFlow::{self, Break, Continue};
use std::path::{Path, PathBuf};

use oarlock_data::is_topic;
use oarlock_metrics::{Summary, TestReport};
use oarlock_wire::proto::call::Request;
use oarlock_wire::proto::{EndDay, Proposal, Publish, Remember, Save, Standing, Stop};
use serde::de::DeserializeOwned;

use self::note::{Action, Note};
use self::plan::Plan;
use self::source::Source;
use super::requests::{Call, Course, Purpose};
use super::{Fleet, OnlineOptions, Settings, TrainOptions};
use crate::data::{DataOptions, Format};
use crate::{Error, Result};

/// The data of an online job.
#[doc(hidden)]
#[derive(Clone, Copy)]
pub struct Stream<'a> {
    pub format: &'a Format,
    pub root: &'a Path,
    pub options: &'a DataOptions,
    /// Scored after the last day.
    pub test: &'a [PathBuf],
}

struct Loop<'a> {
    source: Source<'a>,
    train: &'a TrainOptions,
    course: Course,
}

impl Fleet {
    /// Runs the day and pass loop of [`FleetOptions::online`](super::FleetOptions::online) over the
    /// folders in `root`, or over the topic that it names as `kafka://HOST:PORT/TOPIC`. It is a worker's
    /// only call after `init_worker`. After `end_day`, or with `stop_at_end`, it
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
        stream.check(online)?;
        self.add_settings(&mut course.settings)?;
        let source = Source::open(stream, online, self)?;
        describe(&source, train, &mut course.settings);
        let mut run = Loop { source, train, course };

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
                run.source.forget_losses();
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
                                &mut run.source,
                            )?
                        }
                    };
                let wait = run.source.advance(&mut plan)?;
                wait.into_iter()
                    .try_for_each(|time| Ok::<_, Error>(self.trainer()?.idle(time)?))?;
                if !(wait.is_none() && plan.fit(self, &mut run.source)?) {
                    planned = Some((standing, plan));
                    answer = self.propose(run.proposal(), None)?;
                    continue;
                }
                proposal.note = serde_json::to_string(&plan.note).map_err(Error::other)?;
                proposal.lag = run.source.take_lag();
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
    fn check(&self, online: &OnlineOptions) -> Result<()> {
        if self.format.0.holdout.is_some() {
            return Err(Error::usage(
                "an online job holds no rows out, since it scores each pass before training on it; remove `data.validation`",
            ));
        }
        if is_topic(self.root) != online.topic.is_some() {
            return Err(Error::usage(
                "a kafka:// topic goes with `OnlineOptions::for_topic`, and folders with `OnlineOptions::new`",
            ));
        }
        if is_topic(self.root) {
            self.format.0.check_for_messages()?;
            if self.options.pipe_command.is_some() {
                return Err(Error::usage(
                    "`data.pipe_command` is for files, and not for a topic; remove it",
                ));
            }
        } else if !oarlock_data::is_remote(self.root) && !self.root.is_dir() {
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
    fn proposal(&mut self) -> Proposal {
        let Settings { fixed, adjustable } = self.course.settings.clone();
        Proposal { fixed, adjustable, lag: self.source.take_lag(), ..Proposal::default() }
    }

    fn call(&mut self, fleet: &Fleet, note: &Note) -> Result<Call> {
        let (root, online) = (self.source.stream.root.display(), self.source.options);
        let features = || {
            note.features.as_ref().ok_or_else(|| match online.topic {
                Some(_) => Error::other(format!(
                    "{root} has no rows to train on, from `online.start` to its end"
                )),
                None => Error::other(format!(
                    "no folder of {root} had data from `start_day` to `end_day`"
                )),
            })
        };
        let request = match &note.action {
            Action::Evaluate(pass) => {
                let dataset = self.source.dataset(fleet, pass, Some(features()?))?;
                let (mut request, work) = fleet.scoring_call(&dataset, Purpose::Validation)?;
                if let Request::Pass(scoring) = &mut request {
                    scoring.label.clone_from(&pass.label);
                }
                return Ok((request, work));
            }
            Action::Train(pass) => {
                let dataset = self.source.dataset(fleet, pass, Some(features()?))?;
                let (mut request, work) =
                    fleet.training_call(&dataset, self.train, self.course.clone())?;
                if let Request::Pass(training) = &mut request {
                    training.is_short = pass.is_of_topic();
                }
                return Ok((request, work));
            }
            Action::Test => {
                return fleet.scoring_call(&self.source.test(features()?)?, Purpose::Test);
            }
            Action::Begin => Request::Remember(Remember {}),
            Action::EndDay => Request::EndDay(EndDay { next_day: note.day.clone() }),
            Action::Publish { label, is_base } => Request::Publish(Publish {
                label: label.clone(),
                is_base: *is_base,
                attachment: fleet.attachment(features()?)?,
                compact: online.compact.map_or(0, |compact| compact.message().into()),
            }),
            Action::Save => Request::Save(Save { attachment: fleet.attachment(features()?)? }),
            Action::Stop => Request::Stop(Stop::default()),
        };
        Ok((request, None))
    }
}

fn describe(source: &Source, train: &TrainOptions, settings: &mut Settings) {
    let Source { stream, options: online, .. } = source;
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
    online.compact.iter().for_each(|it| settings.note("online.compact", format!("{it:?}")));
    if online.open_buckets {
        settings.note("online.open_buckets", true);
    }
    settings.note(
        "the settings of [train]",
        format!("{:?}", (train.epochs, train.batch_size, train.lanes, train.shuffle)),
    );
    if let Some((name, topic)) = source.topic_name().zip(online.topic.as_ref()) {
        settings.fix(oarlock_coordinator::TOPIC, name);
        return settings.fix("online.start", &topic.start);
    }
    settings.fix("online.start_day", &online.start_day);
    settings.fix("online.split_interval", online.split_interval);
    online.end_day.iter().for_each(|day| settings.note("online.end_day", day));
    settings.note("online.skip", online.skip.join(", "));
    settings.note("online.split_per_pass", online.split_per_pass);
}

fn parse<T: DeserializeOwned>(json: &str) -> Result<T> {
    serde_json::from_str(json).map_err(|error| {
        Error::other(format!("the job's record of its days cannot be read: {error}"))
    })
}
