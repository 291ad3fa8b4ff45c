use std::path::PathBuf;
use std::time::Duration;

use chrono::{DateTime, Local, NaiveDate, NaiveDateTime, NaiveTime};
use oarlock_kafka::Place;

use super::{FleetOptions, check};
use crate::{Error, Result};

/// How a Kafka topic is cut into passes. `docs/kafka.md` explains it.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct TopicOptions {
    /// The most messages in a pass. Default 100,000.
    pub pass_rows: u64,
    /// After this long, a pass is made of the messages that there are. Default: a minute.
    pub pass_time: Duration,
    /// Whether the job finishes once it has caught up. Default: false.
    pub stop_at_end: bool,
    /// Where a new job begins: `earliest`, which is the default, `latest`, or a time such as
    /// `2026-03-01T08:00:00Z`. A time with no zone is local.
    pub start: String,
    /// Whether the job goes on when messages have been deleted before it read them. Default: false.
    pub skip_lost: bool,
    /// The consumer group that offsets are committed to. Default: `oarlock-` and the output's name.
    pub group: Option<String>,
    /// A file of librdkafka's settings, as for TLS and SASL.
    pub kafka_config: Option<PathBuf>,
    /// The most deltas that are published on one base. Default 200.
    pub max_deltas: u32,
    /// Another run's `metrics.jsonl`. The job then trains on that run's passes, and finishes.
    pub replay: Option<PathBuf>,
}

impl Default for TopicOptions {
    fn default() -> Self {
        Self {
            pass_rows: 100_000,
            pass_time: Duration::from_secs(60),
            stop_at_end: false,
            start: "earliest".into(),
            skip_lost: false,
            group: None,
            kafka_config: None,
            max_deltas: 200,
            replay: None,
        }
    }
}

impl TopicOptions {
    #[doc(hidden)]
    pub const PASS_ROWS: std::ops::RangeInclusive<u64> = 1..=1 << 32;

    pub(super) fn check(&self) -> Result<()> {
        check("pass_rows", Some(self.pass_rows), Self::PASS_ROWS)?;
        check("pass_time", Some(self.pass_time.as_secs_f64()), FleetOptions::SECONDS)
    }

    pub(super) fn mistake(&self) -> Option<(&'static str, String)> {
        let start = self.first_place().err().map(|problem| ("start", problem.to_string()));
        start.or_else(|| self.group.as_ref()?.is_empty().then(|| ("group", "is empty".into())))
    }

    pub(crate) fn first_place(&self) -> Result<Place> {
        let text = self.start.replacen(' ', "T", 1);
        let local = || {
            let day = text.parse::<NaiveDate>().map(|day| day.and_time(NaiveTime::MIN));
            let time = text.parse::<NaiveDateTime>().or(day).ok()?;
            Some(time.and_local_timezone(Local).earliest()?.timestamp_millis())
        };
        let time = DateTime::parse_from_rfc3339(&text).ok().map(|time| time.timestamp_millis());
        match (&*text, time.or_else(local)) {
            ("earliest", _) => Ok(Place::Earliest),
            ("latest", _) => Ok(Place::Latest),
            (_, Some(time @ 0..)) => Ok(Place::Time(time)),
            _ => Err(Error::usage(format!(
                "is {:.40?}; write \"earliest\", \"latest\", or a time such as 2026-03-01T08:00:00Z",
                self.start
            ))),
        }
    }
}
