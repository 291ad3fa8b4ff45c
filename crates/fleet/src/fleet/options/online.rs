use std::path::PathBuf;
use std::time::Duration;

use chrono::NaiveDate;
use oarlock_storage::published::Publishing;
use oarlock_storage::saved::Compact;

use super::{FleetOptions, TopicOptions, check};
use crate::{Error, Result};

pub(crate) const MINUTES_A_DAY: u32 = 24 * 60;

/// The day and pass loop, over data in `<root>/<YYYYMMDD>/<HHMM>/`. `docs/online.md` explains it;
/// PaddleRec's settings keep their names.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct OnlineOptions {
    /// As `YYYYMMDD`.
    pub start_day: String,
    /// The last day. By default there is none.
    pub end_day: Option<String>,
    /// Minutes from one folder to the next. Default 60.
    pub split_interval: u32,
    /// Folders in a pass. Default 1.
    pub split_per_pass: u32,
    /// The file that says that a folder is complete. Default `_SUCCESS`; with none, any file does.
    pub data_donefile: Option<String>,
    /// The time between two looks for a folder. Default: ten seconds.
    pub data_sleep: Duration,
    /// How long to wait for a folder whose time is over, before it is late. Default: an hour.
    pub late_after: Duration,
    /// What happens then.
    pub late: Late,
    /// Days (`YYYYMMDD`) and folders (`YYYYMMDD/HHMM`) not to train on.
    pub skip: Vec<String>,
    /// Passes between two deltas. Default 1; with 0, the job publishes only at the end of a day.
    pub save_delta_frequency: u32,
    /// Days between two bases. Default 1.
    pub base_every_days: u32,
    /// Published bases to keep, each with its deltas. Default 3.
    pub keep_bases: usize,
    /// Daily checkpoints to keep. Default 7.
    pub keep_days: usize,
    /// An `s3://` folder that gets a copy of `<output>/published`.
    pub publish_to: Option<String>,
    /// Nothing is published while the latest pass, before it was trained on, had a lower AUC.
    pub min_auc: Option<f64>,
    /// Nor while its predicted rate was off by more than this fraction of the actual one.
    pub calibration_tolerance: Option<f64>,
    /// How published rows are written, if not in f32 and with their counters.
    pub compact: Option<Compact>,
    /// Whether numbers beyond those of the first pass get buckets of their own. Default: only for a
    /// topic.
    pub open_buckets: bool,
    /// Makes the data a Kafka topic. The settings for folders, up to `skip`, must then stay as
    /// [`for_topic`](Self::for_topic) gives them.
    pub topic: Option<TopicOptions>,
}

/// What an online job does about a late folder.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Late {
    /// Warns, and waits as long again.
    #[default]
    Wait,
    /// Goes on without it, for good.
    Skip,
    /// Fails; the job can be run again.
    Fail,
}

impl OnlineOptions {
    /// For the server that publishes.
    pub(in crate::fleet) fn publishing(&self) -> Result<Publishing> {
        let mirror = self.publish_to.as_ref().map(PathBuf::from);
        mirror.iter().try_for_each(|place| oarlock_storage::mirror::check(place))?;
        Ok(Publishing { keep_bases: self.keep_bases, mirror })
    }

    /// The defaults, from this day on.
    pub fn new(start_day: &str) -> Self {
        Self {
            start_day: start_day.into(),
            end_day: None,
            split_interval: 60,
            split_per_pass: 1,
            data_donefile: Some("_SUCCESS".into()),
            data_sleep: Duration::from_secs(10),
            late_after: Duration::from_secs(3600),
            late: Late::Wait,
            skip: Vec::new(),
            save_delta_frequency: 1,
            base_every_days: 1,
            keep_bases: 3,
            keep_days: 7,
            publish_to: None,
            min_auc: None,
            calibration_tolerance: None,
            compact: None,
            open_buckets: false,
            topic: None,
        }
    }

    /// The defaults, for a topic.
    pub fn for_topic(topic: TopicOptions) -> Self {
        Self { topic: Some(topic), open_buckets: true, ..Self::new("") }
    }

    pub(in crate::fleet) fn check(&self) -> Result<()> {
        check("split_interval", Some(self.split_interval), 1..=MINUTES_A_DAY)?;
        check("split_per_pass", Some(self.split_per_pass), 1..=MINUTES_A_DAY)?;
        check("data_sleep", Some(self.data_sleep.as_secs_f64()), FleetOptions::SECONDS)?;
        check("late_after", Some(self.late_after.as_secs_f64()), FleetOptions::SECONDS)?;
        check("base_every_days", Some(self.base_every_days), 1..=u32::MAX)?;
        check("keep_bases", Some(self.keep_bases), 1..=usize::MAX)?;
        check("min_auc", self.min_auc, 0.0..=1.0)?;
        check("calibration_tolerance", self.calibration_tolerance, 0.0..=1e6)?;
        self.topic.iter().try_for_each(TopicOptions::check)?;
        self.mistake()
            .map_or(Ok(()), |(key, problem)| Err(Error::usage(format!("`{key}` {problem}"))))
    }

    /// A setting whose text or whose relation to another is wrong.
    #[doc(hidden)]
    pub fn mistake(&self) -> Option<(&'static str, String)> {
        let not_a_day = |key, day: &String| {
            parse_day(day)
                .is_none()
                .then(|| (key, format!("is {day:.40?}; write a day as YYYYMMDD")))
        };
        let is_folder = |entry: &String| match entry.split_once('/') {
            Some((day, time)) => {
                parse_day(day).is_some()
                    && self.folder_minutes().any(|minute| folder_name(minute) == time)
            }
            None => parse_day(entry).is_some(),
        };
        let wrong =
            |key, is_wrong: bool, problem: &str| is_wrong.then(|| (key, problem.to_owned()));
        let interval = self.split_interval;
        let of_source = match &self.topic {
            Some(topic) => topic.mistake().or_else(|| {
                let usual = Self::new("");
                let is_wrong = self.for_folders() != usual.for_folders();
                wrong("topic", is_wrong, "goes with none of the settings for folders")
            }),
            None => not_a_day("start_day", &self.start_day),
        };
        of_source
            .or_else(|| not_a_day("end_day", self.end_day.as_ref()?))
            .or_else(|| wrong("end_day", *self.end_day.as_ref()? < self.start_day, "is before `start_day`"))
            .or_else(|| wrong("split_interval", !MINUTES_A_DAY.is_multiple_of(interval), "must divide a day's 1440 minutes"))
            .or_else(|| wrong("data_donefile", self.data_donefile.as_ref()?.contains(['/', '*', '?', '[']), "must be a file's name"))
            .or_else(|| wrong("publish_to", !self.publish_to.as_ref()?.starts_with("s3://"), "must be s3://BUCKET/FOLDER; <output>/published is always written"))
            .or_else(|| {
                let entry = self.skip.iter().find(|entry| !is_folder(entry))?;
                Some(("skip", format!("holds {entry:.40?}; write YYYYMMDD, or YYYYMMDD/HHMM for one of the folders, which are {interval} minutes apart")))
            })
    }

    fn for_folders(&self) -> impl PartialEq {
        let days = (&self.start_day, &self.end_day, &self.skip);
        let waits = (&self.data_donefile, self.data_sleep, self.late_after, self.late);
        (days, waits, self.split_interval, self.split_per_pass)
    }

    pub(crate) fn folder_minutes(&self) -> impl Iterator<Item = u32> + use<> {
        (0..MINUTES_A_DAY).step_by(self.split_interval as usize)
    }

    pub(crate) fn skips(&self, folder: &str) -> bool {
        self.skip.iter().any(|entry| folder.starts_with(entry))
    }
}

pub(crate) fn parse_day(day: &str) -> Option<NaiveDate> {
    let is_digits = day.len() == 8 && day.bytes().all(|byte| byte.is_ascii_digit());
    NaiveDate::parse_from_str(day, "%Y%m%d").ok().filter(|_| is_digits)
}

pub(crate) fn folder_name(minute: u32) -> String {
    format!("{:02}{:02}", minute / 60, minute % 60)
}
