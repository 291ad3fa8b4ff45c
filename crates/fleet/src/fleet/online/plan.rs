//! Decides an online job's next call from its last.

use std::path::PathBuf;

use chrono::{NaiveDate, NaiveTime, TimeDelta};
use oarlock_data::{Batch, Cursor, Features, LanePlan, LaneReader};
use oarlock_metrics::Score;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::arrivals::Arrivals;
use super::{OnlineOptions, Stream};
use crate::data::Dataset;
use crate::fleet::options::online::{MINUTES_A_DAY, folder_name, parse_day};
use crate::model::has_one_class;
use crate::{Error, Result};

/// The fewest rows that give numeric columns useful buckets.
const LEAST_TO_FIT: u64 = 1000;

/// One call, with all that the job carries from call to call. Part of the saved format.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Note {
    pub action: Action,
    /// The day, and its first minute that no pass has covered.
    pub day: String,
    minute: u32,
    /// Fitted on the first pass.
    pub features: Option<Features>,
    passes_since_publishing: u32,
    days_since_base: u32,
    /// Why the gate is shut, if it is.
    withheld: Option<String>,
    /// `online.skip`, as it was then.
    skip: Vec<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Action {
    Evaluate(Pass),
    Train(Pass),
    /// `day` is then the one that begins.
    EndDay,
    Publish {
        label: String,
        is_base: bool,
    },
    Save,
    Test,
    Stop,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Pass {
    /// `YYYYMMDD-HHMM`
    pub label: String,
    /// Those that it has files from, as `YYYYMMDD/HHMM`.
    pub folders: Vec<String>,
    pub files: Vec<PathBuf>,
}

/// The next call, while it is being worked out.
pub(super) struct Plan {
    pub note: Note,
    /// Whether the action is decided, or is to be whatever the data brings.
    is_decided: bool,
    /// A first pass that was too small to fit features on, and joins the next.
    postponed: Option<Pass>,
    /// For `metrics.jsonl`.
    pub events: Vec<Value>,
}

impl Plan {
    pub fn first(options: &OnlineOptions) -> Self {
        let has_gate = options.min_auc.or(options.calibration_tolerance).is_some();
        let note = Note {
            action: Action::Stop,
            day: options.start_day.clone(),
            minute: 0,
            features: None,
            passes_since_publishing: 0,
            days_since_base: 0,
            withheld: has_gate.then(|| "no pass has been scored yet".into()),
            skip: options.skip.clone(),
        };
        Self { note, is_decided: false, postponed: None, events: Vec::new() }
    }

    /// `score` is that of the latest pass.
    pub fn after(
        last: Note,
        score: &Score,
        options: &OnlineOptions,
        has_test: bool,
    ) -> Result<Self> {
        let mut plan = Self { note: last, is_decided: false, postponed: None, events: Vec::new() };
        let note = &mut plan.note;
        let reached = format!("{}/{}", note.day, folder_name(note.minute));
        for entry in options.skip.iter().filter(|entry| !note.skip.contains(entry)) {
            if format!("{entry}/0000")[..reached.len()] < *reached {
                tracing::warn!(
                    "online.skip now holds {entry}, which the job is already past; what it learnt from there stays until you undo it with `oarlock go-back`"
                );
            }
        }
        note.skip.clone_from(&options.skip);
        match note.action.clone() {
            Action::Evaluate(pass) => {
                tracing::info!("pass {}, before training on it: {score}", pass.label);
                if score.examples > 0 && !has_one_class(score) {
                    note.withheld = objection(score, options)?
                        .map(|why| format!("pass {} had {why}", pass.label));
                }
                plan.decide(Action::Train(pass));
            }
            Action::Train(Pass { label, .. }) => {
                note.passes_since_publishing = note.passes_since_publishing.saturating_add(1);
                let is_due =
                    (1..=note.passes_since_publishing).contains(&options.save_delta_frequency);
                // The day's last pass is published after the shrink.
                if is_due && note.minute < MINUTES_A_DAY {
                    plan.publish(label, options);
                }
            }
            Action::EndDay if note.features.is_some() => {
                note.days_since_base = note.days_since_base.saturating_add(1);
                let label = note.day.clone();
                plan.publish(label, options);
            }
            Action::EndDay | Action::Publish { .. } => {}
            Action::Save if has_test => plan.decide(Action::Test),
            Action::Save | Action::Test | Action::Stop => plan.decide(Action::Stop),
        }
        Ok(plan)
    }

    /// Goes on through the days and folders. False if it has to wait for one.
    pub fn advance(&mut self, arrivals: &mut Arrivals) -> Result<bool> {
        let options = arrivals.options;
        while !self.is_decided {
            let (Note { day, minute, .. }, date) = (&self.note, self.date()?);
            if options.end_day.as_ref().is_some_and(|end| day > end) {
                self.decide(Action::Save);
                break;
            }
            let minutes = options.folder_minutes().filter(|start| start >= minute);
            let minutes: Vec<u32> = minutes.take(options.split_per_pass as usize).collect();
            let (Some(&first), Some(last)) = (minutes.first(), minutes.last()) else {
                if let Some(pass) = self.postponed.take() {
                    self.decide(Action::Evaluate(pass));
                    break;
                }
                let off_grid = format!(
                    "it is not one of the folders {} minutes apart (online.split_interval)",
                    options.split_interval
                );
                arrivals.strays(day).iter().for_each(|folder| self.skip(folder, &off_grid));
                (self.note.day, self.note.minute) =
                    ((date + TimeDelta::days(1)).format("%Y%m%d").to_string(), 0);
                self.decide(Action::EndDay);
                break;
            };
            let (label, end) =
                (format!("{day}-{}", folder_name(first)), last + options.split_interval);
            let folders = minutes.iter().map(|&minute| format!("{day}/{}", folder_name(minute)));
            let (listed, mut folders): (Vec<_>, Vec<_>) =
                folders.partition(|folder| options.skips(folder));
            let end_time = date.and_time(NaiveTime::MIN) + TimeDelta::minutes(end.into());
            let Some(arrived) = arrivals.look(&folders, end_time)? else { return Ok(false) };
            folders.retain(|folder| !arrived.late.contains(folder));
            listed.iter().for_each(|folder| self.skip(folder, "it is in online.skip"));
            arrived.late.iter().for_each(|folder| self.skip(folder, "it is late"));
            self.note.minute = end;
            if arrived.files.is_empty() {
                folders.iter().for_each(|folder| self.skip(folder, "it holds no data"));
            } else {
                let mut pass = self.postponed.take().unwrap_or(Pass { label, ..Pass::default() });
                pass.folders.extend(folders);
                pass.files.extend(arrived.files);
                self.decide(Action::Evaluate(pass));
            }
        }
        Ok(true)
    }

    /// Fits the features if this is the first pass. They are kept for good, so a pass with too few
    /// rows is taken back, to be joined by the day's next. False if it was.
    pub fn fit(&mut self, fleet: &crate::fleet::Fleet, stream: &Stream) -> Result<bool> {
        let (Action::Evaluate(pass), None) = (self.note.action.clone(), &self.note.features) else {
            return Ok(true);
        };
        let data = Dataset::open(stream.format, &pass.files, stream.options.clone())?;
        let data = fleet.as_resumed(&data)?;
        let rows = count_rows(&data)?;
        let is_enough = rows >= LEAST_TO_FIT || (rows > 0 && !data.features.is_fitted());
        if !is_enough && self.note.minute < MINUTES_A_DAY {
            tracing::info!(
                "pass {} has too few rows to fit the features on; the next joins it",
                pass.label
            );
            (self.postponed, self.is_decided) = (Some(pass), false);
        } else if rows == 0 {
            pass.folders.iter().for_each(|folder| self.skip(folder, "it holds no rows"));
            self.is_decided = false;
        } else {
            if !is_enough {
                tracing::warn!(
                    "the first day has only {rows} rows to fit scaling and buckets on, and they are kept for good; a later `start_day` would give better ones"
                );
            }
            self.note.features = Some(data.features);
        }
        Ok(self.is_decided)
    }

    fn publish(&mut self, label: String, options: &OnlineOptions) {
        let note = &mut self.note;
        if let Some(why) = &note.withheld {
            tracing::warn!("not publishing {label}, as {why}");
            return self.events.push(json!({ "withheld": label, "reason": why }));
        }
        let is_base = note.days_since_base >= options.base_every_days;
        note.passes_since_publishing = 0;
        if is_base {
            note.days_since_base = 0;
        }
        self.decide(Action::Publish { label, is_base });
    }

    fn skip(&mut self, folder: &str, why: &str) {
        tracing::warn!("skipping {folder}, as {why}");
        self.events.push(json!({ "skipped": folder, "reason": why }));
    }

    fn decide(&mut self, action: Action) {
        (self.note.action, self.is_decided) = (action, true);
    }

    fn date(&self) -> Result<NaiveDate> {
        let day = &self.note.day;
        parse_day(day)
            .ok_or_else(|| Error::other(format!("the job has come to {day:.40?}, which is no day")))
    }
}

/// Up to `LEAST_TO_FIT`.
fn count_rows(data: &Dataset) -> Result<u64> {
    let plan = LanePlan {
        lane: 0,
        lanes: 1,
        batch_size: LEAST_TO_FIT as usize,
        seed: 0,
        shuffle: false,
        skip_bad_rows: data.options.max_bad_rows > 0.0,
    };
    let mut batch = Batch::default();
    LaneReader::new(data.rows.clone(), plan, Cursor::default()).read(&mut batch)?;
    Ok(batch.rows as u64)
}

/// What the gate has against this score.
fn objection(score: &Score, options: &OnlineOptions) -> Result<Option<String>> {
    let lacks = |key: &str| {
        Error::usage(format!(
            "`online.{key}` does not apply to the model's first output; remove it"
        ))
    };
    if let Some(least) = options.min_auc {
        let auc = score.auc.ok_or_else(|| lacks("min_auc"))?;
        if auc < least {
            return Ok(Some(format!("an AUC of {auc:.4}, below online.min_auc")));
        }
    }
    if let Some(tolerance) = options.calibration_tolerance {
        let means = score.predicted_mean.zip(score.actual_mean);
        let (predicted, actual) = means.ok_or_else(|| lacks("calibration_tolerance"))?;
        if (predicted - actual).abs() > tolerance * actual.abs() {
            return Ok(Some(format!(
                "a predicted mean of {predicted:.4} against {actual:.4}, beyond online.calibration_tolerance"
            )));
        }
    }
    Ok(None)
}
