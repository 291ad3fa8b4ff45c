//! An online job's next call, while it is being worked out.

use serde_json::{Value, json};

use super::OnlineOptions;
use super::gate::first_objection;
use super::note::{Action, Note, Pass};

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
        Self::undecided(Note {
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

    pub fn undecided(note: Note) -> Self {
        Self { note, is_decided: false, postponed: None, is_at_end: false, events: Vec::new() }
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
}
