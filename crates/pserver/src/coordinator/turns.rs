//! An online job, which has no end to its calls and so cannot replay them.
//!
//! It goes in numbered turns of one call each. Trainers propose the next turn with a note of their
//! own, which says all that they need to make it and to work out the one after. The first proposal
//! stands. Any other, and every turn that is done, is answered with where the job stands now.

use std::collections::BTreeMap;
use std::time::Duration;

use oarlock_metrics::{Summary, TestReport, TrainReport};
use oarlock_table::saved::Version;
use oarlock_wire::proto::{Call, Done, Publish, Standing, Turn};
use oarlock_wire::{Failure, Message};
use serde::{Deserialize, Serialize};

use super::cut::{CallResult, Cut, difference};
use super::{Coordinator, Stage};
use crate::disk::{DiskJob, Draft, Job};
use crate::node::{Effect, Effects};

/// All that an online job remembers of its turns. Part of the saved format.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Journal {
    /// Turns done.
    turn: u64,
    /// The notes of the turn under way and of the one before.
    current: Option<String>,
    last: Option<String>,
    /// Of the last turn that scored.
    validation: Option<TestReport>,
    test: Option<TestReport>,
    totals: TrainReport,
    pub fixed: BTreeMap<String, String>,
    adjustable: BTreeMap<String, String>,
    /// The version that the rows' marks refer to.
    pub published: Option<String>,
}

impl Journal {
    pub fn summary(&self) -> Summary {
        let mut summary = Summary::default();
        (summary.train, summary.validation, summary.test) =
            (self.totals, self.validation.clone(), self.test.clone());
        summary
    }

    /// Whether this is the turn under way, or becomes it. After a rollback, the same number may
    /// have another history.
    fn takes(&mut self, turn: &Turn, out: &mut Effects) -> bool {
        if (turn.number, &turn.after) != (self.turn, &self.last) {
            return false;
        }
        if self.current.is_none() {
            let events = turn.events.iter().filter_map(|event| serde_json::from_str(event).ok());
            events.for_each(|line| out.push(Effect::Disk(DiskJob(Job::RecordMetrics(line)))));
        }
        *self.current.get_or_insert_with(|| turn.note.clone()) == turn.note
    }

    fn standing(&self) -> Standing {
        let validation =
            self.validation.as_ref().and_then(|report| serde_json::to_string(report).ok());
        Standing {
            turn: self.turn,
            current: self.current.clone(),
            last: self.last.clone(),
            validation,
        }
    }
}

impl Coordinator {
    pub(super) fn take_proposals(&mut self, now: Duration, out: &mut Effects) {
        let summary = match &self.stage {
            Stage::Finished { summary } => Some(summary.clone()),
            Stage::Idle | Stage::Pass(_) | Stage::SavingModel => None,
            _ => return,
        };
        for (link, call) in self.members.proposals(summary.is_some()) {
            let (Some(journal), Call { index, request, turn: Some(turn) }) =
                (&mut self.journal, call)
            else {
                continue;
            };
            let mut done = Done { index, ..Done::default() };
            if let Some(summary) = &summary {
                done.result.clone_from(summary);
            } else if let Some(change) =
                difference(&journal.fixed, &turn.fixed).filter(|_| !journal.fixed.is_empty())
            {
                out.refuse(link, Failure::usage(format!(
                    "this trainer's settings differ from the job's ({change}); give every process the same job file and flags"
                )));
                self.members.answered(link);
                continue;
            } else if request.is_some() && journal.takes(&turn, out) {
                if journal.turn > 0 && self.unapplied.is_none() {
                    self.unapplied = difference(&journal.adjustable, &turn.adjustable);
                }
                (journal.fixed, journal.adjustable) = (turn.fixed, turn.adjustable);
                self.take_call(link, Call { index: 0, request, turn: None }, now, out);
                continue;
            } else {
                done.standing = Some(journal.standing());
            }
            self.members.answered(link);
            out.send(link, Message::Done(done));
        }
    }

    /// Whatever a turn changed is in a checkpoint before the next one begins.
    pub(super) fn end_turn(&mut self, result: CallResult, now: Duration) {
        let Some(journal) = &mut self.journal else { return };
        (journal.turn, journal.last) = (journal.turn + 1, journal.current.take());
        match result {
            CallResult::Trained(report) => {
                journal.totals = [journal.totals, report].into_iter().sum();
                self.saver.is_dirty = true;
            }
            CallResult::Validated(report) => journal.validation = Some(report),
            CallResult::Tested(report) => journal.test = Some(report),
            CallResult::Saved => {}
        }
        self.members.forget_calls();
        self.enter(Stage::Checkpointing, now);
    }

    pub(super) fn checkpoint_between_turns(
        &mut self,
        now: Duration,
        out: &mut Effects,
    ) -> Result<(), Failure> {
        if self.saver.is_busy() {
            return Ok(());
        }
        if self.saver.is_dirty {
            let order = self.saver.begin_checkpoint(
                now,
                self.summary().train.steps,
                self.cut_between_turns()?,
            );
            self.members.to_servers(&order, out);
        } else {
            self.enter(Stage::Idle, now);
        }
        Ok(())
    }

    pub(super) fn end_day(
        &mut self,
        next_day: &str,
        now: Duration,
        out: &mut Effects,
    ) -> Result<(), Failure> {
        self.was_finished = false;
        out.push(Effect::Disk(DiskJob(Job::BeginTraining { job_file: String::new() })));
        self.end_turn(CallResult::Saved, now);
        let order = self.saver.begin_day(now, next_day, self.cut_between_turns()?);
        self.members.to_servers(&order, out);
        Ok(())
    }

    /// A delta is possible only on top of the newest version, and only if the rows' marks refer to it.
    pub(super) fn publish(
        &mut self,
        request: Publish,
        now: Duration,
        out: &mut Effects,
    ) -> Result<(), Failure> {
        let (Some(journal), Some(checkpoint)) = (&self.journal, self.saver.newest_checkpoint())
        else {
            return Err(Failure::other(
                "a model can be published only from an online job's checkpoint",
            ));
        };
        let draft =
            Draft { label: request.label, checkpoint: checkpoint.into(), turn: journal.turn };
        let parent = self.newest_version.as_ref().and_then(|newest| {
            if draft.repeats(newest) {
                return newest.parent.clone();
            }
            journal.published.clone().filter(|name| *name == newest.name && !request.is_base)
        });
        let attachment = serde_json::from_str(&request.attachment).map_err(Failure::other)?;
        let order = self.saver.begin_version(draft, parent, attachment);
        self.members.to_servers(&order, out);
        self.enter(Stage::SavingModel, now);
        Ok(())
    }

    /// `None` if the newest version has turned out to be damaged.
    pub(super) fn on_published(&mut self, version: Option<Version>, out: &mut Effects) {
        let name = version.as_ref().map(|version| version.name.clone());
        let is_new = version != self.newest_version;
        name.iter().filter(|_| is_new).for_each(|name| self.note(format!("published {name}"), out));
        let name = name.filter(|_| self.saver.takes_increments);
        self.journal.iter_mut().for_each(|journal| journal.published.clone_from(&name));
        self.newest_version = version;
    }

    fn cut_between_turns(&self) -> Result<serde_json::Value, Failure> {
        let fixed = self.journal.as_ref().map(|journal| journal.fixed.clone()).unwrap_or_default();
        let cut = Cut {
            fixed,
            features: self.features.clone(),
            journal: self.journal.clone(),
            reads_in_place: true,
            gpus: self.watch.gpus.clone(),
            ..Cut::default()
        };
        serde_json::to_value(cut).map_err(Failure::other)
    }
}
