//! Decides an online job's next call from its last.

use oarlock_data::{Batch, Cursor, LanePlan, LaneReader};
use oarlock_metrics::Score;
use serde_json::{Value, json};

use super::OnlineOptions;
use super::gate::{first_objection, objection};
use super::note::{Action, Note, Pass};
use super::record::Record;
use super::source::Source;
use crate::Result;
use crate::data::Dataset;
use crate::fleet::Fleet;
use crate::fleet::options::online::{MINUTES_A_DAY, folder_name};
use crate::model::has_one_class;

/// The fewest rows that give numeric columns useful buckets.
const LEAST_TO_FIT: u64 = 1000;

/// The next call, while it is being worked out.
pub(super) struct Plan {
    pub note: Note,
    /// Whether the action is decided, or is to be whatever the data brings.
    pub is_decided: bool,
    /// A first pass that was too small to fit features on, and joins the next.
    pub postponed: Option<Pass>,
    /// Whether no more data can join that.
    pub is_at_end: bool,
    /// For `metrics.jsonl`.
    pub events: Vec<Value>,
}

impl Plan {
    pub fn first(options: &OnlineOptions) -> Self {
        Self::from(Note {
            action: Action::Stop,
            day: options.start_day.clone(),
            minute: 0,
            features: None,
            passes_since_publishing: 0,
            days_since_base: 0,
            withheld: first_objection(options),
            skip: options.skip.clone(),
            topic: None,
        })
    }

    fn from(note: Note) -> Self {
        Self { note, is_decided: false, postponed: None, is_at_end: false, events: Vec::new() }
    }

    /// `score` is that of the latest pass.
    pub fn after(last: Note, score: &Score, source: &mut Source) -> Result<Self> {
        let (mut plan, options) = (Self::from(last), source.options);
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
            Action::Evaluate(mut pass) => {
                tracing::info!("pass {}, before training on it: {score}", pass.label);
                plan.judge(&pass, score, options)?;
                if let Some(reached) = plan.note.topic.as_ref().filter(|_| pass.is_of_topic()) {
                    pass.day = Some(source.day_of(&pass)?);
                    plan.events.push(json!(Record::of(reached.passes, &pass)));
                }
                plan.decide(Action::Train(pass));
            }
            Action::Train(Pass { label, day, .. }) => {
                note.passes_since_publishing = note.passes_since_publishing.saturating_add(1);
                let is_due =
                    (1..=note.passes_since_publishing).contains(&options.save_delta_frequency);
                // The pass is in a checkpoint by now.
                note.topic.iter().try_for_each(|reached| source.commit(&reached.offsets))?;
                let ends_day =
                    day.as_ref().is_some_and(|day| !note.day.is_empty() && *day > note.day);
                let is_days_last = day.is_none() && note.minute >= MINUTES_A_DAY;
                note.day = day.unwrap_or_default().max(std::mem::take(&mut note.day));
                // The day's last pass is published after the shrink.
                if ends_day {
                    plan.decide(Action::EndDay);
                } else if is_due && !is_days_last {
                    plan.publish(label, options);
                }
            }
            Action::EndDay if note.features.is_some() => {
                note.days_since_base = note.days_since_base.saturating_add(1);
                let label = note.day.clone();
                plan.publish(label, options);
            }
            Action::Begin | Action::EndDay | Action::Publish { .. } => {}
            Action::Save if !source.stream.test.is_empty() => plan.decide(Action::Test),
            Action::Save | Action::Test | Action::Stop => plan.decide(Action::Stop),
        }
        Ok(plan)
    }

    /// Fits the features if this is the first pass. They are kept for good, so a pass with too few
    /// rows is taken back, to be joined by the next. False if it was.
    pub fn fit(&mut self, fleet: &Fleet, source: &mut Source) -> Result<bool> {
        let Action::Evaluate(pass) = self.note.action.clone() else { return Ok(true) };
        if self.note.features.is_none() {
            let data = source.dataset(fleet, &pass, None)?;
            let rows = count_rows(&data)?;
            let needs_fit = data.features.is_fitted() && !data.has_earlier_fit;
            let is_enough = rows >= LEAST_TO_FIT || (rows > 0 && !needs_fit);
            if !is_enough && !self.is_at_end && self.note.minute < MINUTES_A_DAY {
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
                        "there are only {rows} rows to fit scaling and buckets on, and they are kept for good; a start with more data would give better ones"
                    );
                }
                warn_of_absent_columns(&data, &pass);
                self.note.features = Some(data.features);
            }
        }
        self.note
            .features
            .iter_mut()
            .for_each(|it| it.set_open_buckets(source.options.open_buckets));
        Ok(self.is_decided)
    }

    pub fn publish(&mut self, label: String, options: &OnlineOptions) {
        let note = &mut self.note;
        if let Some(why) = &note.withheld {
            tracing::warn!("not publishing {label}, as {why}");
            return self.events.push(json!({ "withheld": label, "reason": why }));
        }
        let mut is_base = note.days_since_base >= options.base_every_days;
        note.passes_since_publishing = 0;
        if is_base {
            note.days_since_base = 0;
        }
        if let Some((reached, topic)) = note.topic.as_mut().zip(options.topic.as_ref()) {
            is_base |= reached.deltas >= topic.max_deltas;
            reached.deltas = if is_base { 0 } else { reached.deltas + 1 };
        }
        self.decide(Action::Publish { label, is_base });
    }

    pub fn skip(&mut self, what: &str, why: &str) {
        tracing::warn!("skipping {what}, as {why}");
        self.events.push(json!({ "skipped": what, "reason": why }));
    }

    pub fn decide(&mut self, action: Action) {
        (self.note.action, self.is_decided) = (action, true);
    }

    fn judge(&mut self, pass: &Pass, score: &Score, options: &OnlineOptions) -> Result<()> {
        let judged = match self.note.topic.as_mut().filter(|_| score.examples > 0) {
            Some(reached) => reached.unjudged.add(score, options),
            None => Some(*score),
        };
        if let Some(score) = judged.filter(|it| it.examples > 0 && !has_one_class(it)) {
            let why = objection(&score, options)?;
            self.note.withheld = why.map(|why| format!("pass {} had {why}", pass.label));
        }
        Ok(())
    }
}

/// Messages have no header to find a misspelled name in.
fn warn_of_absent_columns(data: &Dataset, pass: &Pass) {
    for input in data.features.inputs().iter().filter(|_| pass.is_of_topic()) {
        if data.features.profile(&input.name).is_some_and(|profile| profile.missing >= 1.0) {
            tracing::warn!(
                "no message of the first pass has a value for `{}`; check that name",
                input.name
            );
        }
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
    // No pass will report them while it is put off for want of rows.
    if let Some(example) = batch.bad_row.filter(|_| batch.skipped > batch.rows as u64) {
        tracing::warn!("most of the first rows are bad, such as {example}");
    }
    Ok(batch.rows as u64)
}
