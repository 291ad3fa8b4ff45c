//! An online job's data: folders that arrive, or a topic.

use std::time::{Duration, Instant};

use chrono::{DateTime, Local};
use oarlock_data::{Access, Features, Files};
use oarlock_kafka::{Offsets, Ranges};

use super::arrivals::Arrivals;
use super::note::Pass;
use super::partitions::Partitions;
use super::plan::Plan;
use super::{Fleet, OnlineOptions, Stream};
use crate::data::{Dataset, open_files};
use crate::{Error, Result};

pub(super) struct Source<'a> {
    pub stream: Stream<'a>,
    pub options: &'a OnlineOptions,
    access: Access,
    arrivals: Arrivals<'a>,
    partitions: Option<Partitions<'a>>,
    /// A pass is fitted on, scored and trained on, and is read once for all of those.
    opened: Option<Opened>,
}

struct Opened {
    place: (Vec<std::path::PathBuf>, Ranges),
    files: Files,
    /// Of its latest message, in milliseconds.
    time: Option<i64>,
    dataset: Option<Dataset>,
}

impl<'a> Source<'a> {
    pub fn open(stream: Stream<'a>, options: &'a OnlineOptions, fleet: &Fleet) -> Result<Self> {
        let (root, access) = (stream.root, stream.options.access()?);
        let open = |topic| Partitions::open(root, topic, &fleet.options.output, &access);
        let partitions = options.topic.as_ref().map(open).transpose()?;
        let arrivals = Arrivals { root, access: access.clone(), options, waiting: None };
        Ok(Self { stream, options, access, arrivals, partitions, opened: None })
    }

    pub fn topic_name(&self) -> Option<&str> {
        Some(self.partitions.as_ref()?.topic.name())
    }

    /// Has the plan decided on, or else gives how long to wait before the next try.
    pub fn advance(&mut self, plan: &mut Plan) -> Result<Option<Duration>> {
        Ok(match &mut self.partitions {
            Some(it) => (!it.find_pass(plan, self.options)?).then(|| it.time_to_next_look()),
            None => (!plan.find_folders(&mut self.arrivals)?).then_some(self.options.data_sleep),
        })
    }

    /// Another trainer has planned the next call, and has recorded them.
    pub fn forget_losses(&mut self) {
        self.partitions.iter_mut().for_each(|it| it.lost_since_cut.clear());
    }

    pub fn take_lag(&mut self) -> Option<u64> {
        self.partitions.as_mut()?.lag.take()
    }

    pub fn commit(&mut self, offsets: &Offsets) -> Result<()> {
        // A replay would move the offsets of the run that it follows.
        let is_own = self.options.topic.as_ref().is_some_and(|it| it.replay.is_none());
        Ok(self
            .partitions
            .iter_mut()
            .filter(|_| is_own)
            .try_for_each(|it| it.topic.commit(offsets))?)
    }

    /// That of its latest message, by this machine's time zone. A wrong clock cannot end days that
    /// have yet to come.
    pub fn day_of(&mut self, pass: &Pass) -> Result<String> {
        if let Some(day) = &pass.day {
            return Ok(day.clone());
        }
        let time = self.opened(pass)?.time.and_then(DateTime::from_timestamp_millis);
        let time = time.map_or(Local::now(), |time| time.with_timezone(&Local).min(Local::now()));
        Ok(time.format("%Y%m%d").to_string())
    }

    /// With no `features`, they are fitted to it.
    pub fn dataset(
        &mut self,
        fleet: &Fleet,
        pass: &Pass,
        features: Option<&Features>,
    ) -> Result<Dataset> {
        if let Some(folder) = pass.folders.iter().find(|folder| self.options.skips(folder)) {
            return Err(Error::usage(format!(
                "online.skip holds {folder}, but the newest checkpoint has trained on part of it; undo that with `oarlock go-back`, or on the first day with --fresh"
            )));
        }
        let (start, Stream { format, options, .. }) = (Instant::now(), self.stream);
        let opened = self.opened(pass)?;
        if let Some(dataset) = opened.dataset.as_ref().filter(|it| Some(&it.features) == features) {
            return Ok(dataset.clone());
        }
        let dataset =
            Dataset::of_opened((opened.files.clone(), start), (format, features), options)?;
        let dataset = fleet.as_resumed(&dataset)?;
        opened.dataset = features.map(|_| dataset.clone());
        Ok(dataset)
    }

    pub fn test(&self, features: &Features) -> Result<Dataset> {
        let (start, Stream { format, options, test, .. }) = (Instant::now(), self.stream);
        Dataset::of_opened((open_files(test, options)?, start), (format, Some(features)), options)
    }

    fn opened(&mut self, pass: &Pass) -> Result<&mut Opened> {
        let place = (pass.files.clone(), pass.ranges.clone());
        if let Some(opened) = self.opened.take().filter(|opened| opened.place == place) {
            return Ok(self.opened.insert(opened));
        }
        let (files, time) = match self.partitions.as_mut().filter(|_| pass.is_of_topic()) {
            Some(it) => it.read(&pass.ranges, &self.stream.format.0.format, &self.access)?,
            None => (open_files(&pass.files, self.stream.options)?, None),
        };
        Ok(self.opened.insert(Opened { place, files, time, dataset: None }))
    }
}
