//! Decides an online job's next turn from its last.

use std::path::PathBuf;

use chrono::{NaiveDate, NaiveTime, TimeDelta};
use oarlock_data::Features;
use oarlock_metrics::Score;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::OnlineOptions;
use super::arrivals::Arrivals;
use super::options::{MINUTES_A_DAY, folder_name, parse_day};
use crate::model::has_one_class;
use crate::{Error, Result};

/// One turn, with all that the job carries from turn to turn. Part of the saved format.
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

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Pass {
    /// `YYYYMMDD-HHMM`
    pub label: String,
    /// Those that it has files from, as `YYYYMMDD/HHMM`.
    pub folders: Vec<String>,
    pub files: Vec<PathBuf>,
}

/// The next turn, while it is being worked out.
pub(super) struct Plan {
    pub note: Note,
    /// Whether the action is decided, or is to be whatever the data brings.
    is_decided: bool,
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
        };
        Self { note, is_decided: false, events: Vec::new() }
    }

    /// `score` is that of the latest pass.
    pub fn after(
        last: Note,
        score: &Score,
        options: &OnlineOptions,
        has_test: bool,
    ) -> Result<Self> {
        let mut plan = Self { note: last, is_decided: false, events: Vec::new() };
        let note = &mut plan.note;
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
                self.decide(Action::Evaluate(Pass { label, folders, files: arrived.files }));
            }
        }
        Ok(true)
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
