//! Tells each trainer the results of the calls that it has made.

use oarlock_metrics::Summary;
use oarlock_wire::proto::Done;
use oarlock_wire::{Failure, Message};

use super::cut::{other_course, summarize};
use super::{Coordinator, Stage};
use crate::node::{Effects, LinkId};

impl Coordinator {
    pub(super) fn answer_calls(&mut self, out: &mut Effects) -> Result<(), Failure> {
        for (&link, trainer) in &mut self.members.trainers {
            while trainer.answered < trainer.calls {
                let result = match (self.results.get(trainer.answered), &self.stage) {
                    (Some(result), _) => result
                        .answer(&self.members.calls[trainer.answered])
                        .ok_or_else(|| other_course(&self.output))?,
                    (None, Stage::Finished { summary }) => summary.clone(),
                    (None, _) => break,
                };
                out.send(link, Message::Done(Done { index: trainer.answered as u32, result }));
                trainer.answered += 1;
            }
        }
        Ok(())
    }

    pub(super) fn summary(&self) -> Summary {
        let mut summary = summarize(&self.results);
        summary.mode = self.mode.name().into();
        summary.restarts = self.restarts + self.members.new_restarts;
        summary
    }

    /// A trainer that joins a running job and fails before its first call must not end that job.
    pub(super) fn is_bystander(&self, link: LinkId) -> bool {
        let has_called = self.members.trainers.get(&link).is_some_and(|trainer| trainer.calls > 0);
        self.is_ending()
            || (!has_called && self.generation > 0 && self.members.callers(0).next().is_some())
    }
}
