//! What follows from the call that has just been done.

use oarlock_metrics::Score;
use serde_json::json;

use super::OnlineOptions;
use super::gate::objection;
use super::note::{Action, Note, Pass};
use super::plan::Plan;
use super::record::Record;
use super::source::Source;
use crate::Result;
use crate::fleet::options::online::{MINUTES_A_DAY, folder_name};
use crate::model::has_one_class;

impl Plan {
    /// `score` is that of the latest pass.
    pub fn after(last: Note, score: &Score, source: &mut Source) -> Result<Self> {
        let (mut plan, options) = (Self::undecided(last), source.options);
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
