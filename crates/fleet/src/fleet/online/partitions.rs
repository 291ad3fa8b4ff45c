//! Cuts a topic into passes, and reads them.

use std::path::Path;
use std::time::{Duration, Instant};

use oarlock_data::{Access, Files, Format, Messages};
use oarlock_kafka::{Options, Place, Ranges, Topic, TopicError};

use super::note::{Action, Pass, Reached};
use super::plan::Plan;
use super::record::Record;
use crate::fleet::{OnlineOptions, TopicOptions};
use crate::{Error, Result};

const SHORTEST_POLL: Duration = Duration::from_millis(50);
const LONGEST_POLL: Duration = Duration::from_secs(1);
const DELETED: &str = "they were deleted";
const SKIP_ADVICE: &str = "set `online.skip_lost = true` to go on without them";

pub(super) struct Partitions<'a> {
    pub topic: Topic,
    url: String,
    options: &'a TopicOptions,
    replayed: Option<Vec<Pass>>,
    /// When the last pass was cut, as far as this trainer can tell.
    cut_at: Instant,
    has_awaited_start: bool,
    /// Offsets that went between the cutting of their pass and its reading, until a plan records them.
    pub lost_since_cut: Vec<String>,
    /// The messages that were left at the last look, until the coordinator has been told.
    pub lag: Option<u64>,
}

/// Why a reading ended.
enum Unread {
    Topic(TopicError),
    Other(Error),
}

impl From<TopicError> for Unread {
    fn from(error: TopicError) -> Self {
        Self::Topic(error)
    }
}

impl<'a> Partitions<'a> {
    pub fn open(
        url: &Path,
        options: &'a TopicOptions,
        output: &Path,
        access: &Access,
    ) -> Result<Self> {
        let usual = format!("oarlock-{}", output.file_name().unwrap_or_default().display());
        let client = Options {
            group: options.group.as_ref().unwrap_or(&usual),
            settings: options.kafka_config.as_deref(),
            timeout: access.timeout,
            is_interrupted: access.is_interrupted,
        };
        let url = url.to_string_lossy().into_owned();
        let replayed = options.replay.as_deref().map(Record::read_passes).transpose()?;
        Ok(Self {
            topic: Topic::open(&url, &client)?,
            url,
            options,
            replayed,
            cut_at: Instant::now(),
            has_awaited_start: false,
            lost_since_cut: Vec::new(),
            lag: None,
        })
    }

    pub fn time_to_next_look(&self) -> Duration {
        let left = self.options.pass_time.saturating_sub(self.cut_at.elapsed());
        let usual = (self.options.pass_time / 10).clamp(SHORTEST_POLL, LONGEST_POLL);
        if left.is_zero() { usual } else { usual.min(left) }
    }

    /// Decides on the next pass, or that the job ends. False if it has to wait for messages.
    pub fn find_pass(&mut self, plan: &mut Plan, online: &OnlineOptions) -> Result<bool> {
        self.lost_since_cut.drain(..).for_each(|lost| plan.skip(&lost, DELETED));
        let is_new = !plan.is_decided && plan.note.topic.is_none() && self.replayed.is_none();
        if is_new && !self.begin(plan)? {
            return Ok(false);
        }
        if plan.is_decided {
            return Ok(true);
        }
        // A pass that is put off has its number already.
        let next = plan.note.topic.as_ref().map_or(0, |it| it.passes)
            + u64::from(plan.postponed.is_none());
        let found = match &self.replayed {
            Some(passes) => {
                plan.is_at_end = true;
                passes.get(next as usize - 1).cloned()
            }
            None => self.cut(plan)?.map(|ranges| Pass { ranges, ..Pass::default() }),
        };
        let reached = plan.note.topic.get_or_insert_default();
        match found {
            Some(mut pass) => {
                for (partition, earlier) in plan.postponed.take().unwrap_or_default().ranges {
                    pass.ranges.entry(partition).or_insert(earlier.clone()).start = earlier.start;
                }
                reached
                    .offsets
                    .extend(pass.ranges.iter().map(|(&partition, it)| (partition, it.end)));
                (reached.passes, pass.label) = (next, format!("pass-{next:08}"));
                plan.note.minute = 0;
                plan.decide(Action::Evaluate(pass));
            }
            None if !plan.is_at_end => {}
            None if let Some(pass) = plan.postponed.take() => plan.decide(Action::Evaluate(pass)),
            None => {
                let label = format!("pass-{:08}", reached.passes);
                if plan.note.passes_since_publishing > 0 && plan.note.withheld.is_none() {
                    plan.publish(label, online);
                } else {
                    plan.decide(Action::Save);
                }
            }
        }
        Ok(plan.is_decided)
    }

    /// Also gives the time of the latest message, in milliseconds.
    pub fn read(
        &mut self,
        ranges: &Ranges,
        format: &Format,
        access: &Access,
    ) -> Result<(Files, Option<i64>)> {
        self.cut_at = Instant::now();
        let mut ranges = ranges.clone();
        loop {
            let start = |(&partition, range): (&i32, &std::ops::Range<i64>)| {
                let path = format!("{}, partition {partition}", self.url).into();
                (
                    partition,
                    Messages::new(path, range.start as u64, format.breaks_in_messages(), access),
                )
            };
            let (mut texts, mut latest) =
                (std::collections::BTreeMap::from_iter(ranges.iter().map(start)), None);
            let read = self.topic.read(&ranges, |message| {
                latest = latest.max(message.time);
                let text = texts.get_mut(&message.partition).into_iter();
                let pushed = text.map(|it| it.push(message.offset as u64, message.value)).next();
                pushed.unwrap_or(Ok(())).map_err(|error| Unread::Other(error.into()))
            });
            match read {
                Ok(()) => {
                    return Ok((
                        Files::of_messages(texts.into_values().collect(), access)?,
                        latest,
                    ));
                }
                Err(Unread::Topic(lost @ TopicError::Lost(_))) => {
                    let earliest = self.topic.offsets(Place::Earliest)?;
                    let mut has_skipped = false;
                    for (&partition, range) in &mut ranges {
                        let first =
                            earliest.get(&partition).map_or(range.start, |&it| it.min(range.end));
                        if first > range.start {
                            self.lost_since_cut.push(self.lost(partition, range.start, first)?);
                            (range.start, has_skipped) = (first, true);
                        }
                    }
                    if !has_skipped {
                        return Err(Error::other(format!(
                            "{lost}; by partition, its offsets are {ranges:?}"
                        )));
                    }
                }
                Err(Unread::Topic(error)) => return Err(error.into()),
                Err(Unread::Other(error)) => return Err(error),
            }
        }
    }

    /// Finds the first offsets, or gives false if their time has yet to come.
    fn begin(&mut self, plan: &mut Plan) -> Result<bool> {
        let place = self.options.first_place()?;
        if matches!(place, Place::Time(time) if time > chrono::Utc::now().timestamp_millis()) {
            if !std::mem::replace(&mut self.has_awaited_start, true) {
                tracing::info!("waiting for {}, which is online.start", self.options.start);
            }
            return Ok(false);
        }
        plan.note.topic =
            Some(Reached { offsets: self.topic.offsets(place)?, ..Reached::default() });
        // By a restart, the end would be elsewhere.
        if place == Place::Latest {
            plan.decide(Action::Begin);
        }
        Ok(true)
    }

    /// `None` if no pass is due.
    fn cut(&mut self, plan: &mut Plan) -> Result<Option<Ranges>> {
        let TopicOptions { pass_rows, pass_time, stop_at_end, .. } = *self.options;
        if stop_at_end {
            self.topic.forget_partitions();
        }
        let ends = self.topic.offsets(Place::Latest)?;
        let reached = &plan.note.topic.get_or_insert_default().offsets;
        let start = |partition| reached.get(partition).map_or(0, |it| *it);
        let mut left = Ranges::from_iter(ends.iter().map(|(it, &end)| (*it, start(it)..end)));
        let (lag, is_cut_back) = (rows_in(&left), left.values().any(|it| it.start > it.end));
        let is_due =
            lag >= pass_rows || (lag > 0 && (stop_at_end || self.cut_at.elapsed() >= pass_time));
        if is_due || is_cut_back {
            self.pass_over_losses(plan, &mut left)?;
        }
        (self.lag, plan.is_at_end) = (Some(rows_in(&left)), stop_at_end && rows_in(&left) == 0);
        Ok(Some(first_rows(&left, pass_rows)).filter(|ranges| is_due && !ranges.is_empty()))
    }

    /// Moves the job past offsets that are gone, if it may.
    fn pass_over_losses(&mut self, plan: &mut Plan, left: &mut Ranges) -> Result<()> {
        let earliest = self.topic.offsets(Place::Earliest)?;
        for (&partition, range) in left {
            let Some(&first) = earliest.get(&partition) else { continue };
            if range.start > range.end {
                let (url, start, end) = (&self.url, range.start, range.end);
                let why = format!(
                    "partition {partition} of {url} ends at offset {end}, and the job has come to {start}"
                );
                if !self.options.skip_lost {
                    return Err(Error::other(format!(
                        "{why}: the topic was made anew, or lost its end. Start a new run from this one with train.init_from, or set `online.skip_lost = true` to go on from that end"
                    )));
                }
                plan.skip(&format!("back to offset {end}"), &why);
                range.start = end;
            } else if range.start < first {
                let first = first.min(range.end);
                plan.skip(&self.lost(partition, range.start, first)?, DELETED);
                range.start = first;
            } else {
                continue;
            }
            plan.note.topic.get_or_insert_default().offsets.insert(partition, range.start);
        }
        Ok(())
    }

    /// Names offsets that are gone, and fails unless the job may do without them.
    fn lost(&self, partition: i32, start: i64, end: i64) -> Result<String> {
        let lost =
            format!("offsets {start} to {} of partition {partition} of {}", end - 1, self.url);
        if self.options.skip_lost {
            return Ok(lost);
        }
        Err(Error::other(format!(
            "{lost} were deleted, as by retention, before they were trained on; {SKIP_ADVICE}"
        )))
    }
}

fn rows_in(ranges: &Ranges) -> u64 {
    ranges.values().map(|it| (it.end - it.start).max(0) as u64).fold(0, u64::saturating_add)
}

/// Up to `rows` in all. Each partition gives in proportion to what it has, so that they stay level in time.
fn first_rows(left: &Ranges, rows: u64) -> Ranges {
    let (total, mut before) = (u128::from(rows_in(left).max(1)), 0);
    let share = |so_far: u128| (so_far * u128::from(rows).min(total) / total) as i64;
    let ranges = left.iter().filter(|(_, range)| !range.is_empty()).map(|(&partition, range)| {
        let taken = share(before);
        before += (range.end - range.start) as u128;
        (partition, range.start..range.start + share(before) - taken)
    });
    ranges.filter(|(_, range)| !range.is_empty()).collect()
}

#[test]
fn a_pass_takes_from_each_partition_in_proportion() {
    let left = Ranges::from([(0, 10..910), (1, 5..5), (2, 0..99), (3, 7..8)]);
    assert_eq!(first_rows(&left, 100), Ranges::from([(0, 10..100), (2, 0..9), (3, 7..8)]));
    assert_eq!(rows_in(&first_rows(&left, 1)), 1);
    assert_eq!(rows_in(&first_rows(&left, 5000)), 1000);
}
