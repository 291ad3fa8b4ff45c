//! Tells each trainer the results of the calls that it has made.

use std::time::Duration;

use oarlock_metrics::Summary;
use oarlock_wire::proto::Done;
use oarlock_wire::proto::call::Request;
use oarlock_wire::{Failure, Message};

use super::cut::{CallResult, other_course, other_settings, summarize};
use super::turns::Journal;
use super::{Coordinator, Stage};
use crate::disk::{DiskJob, Job};
use crate::node::{Effect, Effects, LinkId};

impl Coordinator {
    pub(super) fn answer_calls(&mut self, out: &mut Effects) -> Result<(), Failure> {
        if self.journal.is_some() {
            return Ok(());
        }
        let calls = &self.members.calls;
        let training =
            |call: &Request| if let Request::Pass(pass) = call { pass.trains } else { false };
        for (&link, trainer) in &mut self.members.trainers {
            while trainer.answered < trainer.calls {
                let result = match (self.results.get(trainer.answered), &self.stage) {
                    (Some(result), _) => result
                        .answer(&calls[trainer.answered])
                        .ok_or_else(|| other_course(&self.output, self.resume.as_ref(), calls))?,
                    (None, Stage::Finished { summary }) => summary.clone(),
                    (None, _) => break,
                };
                let training_follows =
                    self.resume.is_some() || calls[trainer.answered + 1..].iter().any(training);
                out.send(
                    link,
                    Message::Done(Done {
                        index: trainer.answered as u32,
                        result,
                        training_follows,
                        standing: None,
                    }),
                );
                trainer.answered += 1;
            }
        }
        Ok(())
    }

    /// Has the summary written, unless it would pass an earlier run's result off as new.
    pub(super) fn finish(&mut self, now: Duration, out: &mut Effects) -> Result<(), Failure> {
        if let Some(change) = self.unapplied.as_ref().filter(|_| self.was_finished) {
            return Err(other_settings(
                &self.output,
                true,
                &format!("{change}, and no more training follows"),
            ));
        }
        if self.was_finished {
            let output = self.output.display();
            self.note(format!("{output} already holds this job, finished; nothing is trained, and the result is the earlier run's"), out);
        }
        let summary = serde_json::to_string_pretty(&self.summary()).map_err(Failure::other)?;
        let has_model = self.results.contains(&CallResult::Saved);
        self.enter(Stage::Finishing { summary: summary.clone() }, now);
        out.push(Effect::Disk(DiskJob(Job::Report(self.status(now).into()))));
        out.push(Effect::Disk(DiskJob(Job::Finish { summary, has_model })));
        Ok(())
    }

    pub(super) fn summary(&self) -> Summary {
        let mut summary =
            self.journal.as_ref().map_or_else(|| summarize(&self.results), Journal::summary);
        summary.mode = self.mode.name().into();
        summary.device = self.watch.device();
        summary.restarts = self.restarts + self.members.new_restarts;
        summary
    }

    /// A trainer that joins a running job and fails before its first call must not end that job.
    pub(super) fn is_bystander(&self, link: LinkId) -> bool {
        let has_called = self
            .members
            .trainers
            .get(&link)
            .is_some_and(|trainer| trainer.calls > 0 || trainer.last_index.is_some());
        self.is_ending()
            || (!has_called && self.generation > 0 && self.members.callers(0).next().is_some())
    }
}
