//! Does whatever the facts that events have recorded allow, until nothing more can be done.

use std::time::Duration;

use oarlock_wire::proto::Release;
use oarlock_wire::proto::call::Request;
use oarlock_wire::{Failure, Message};

use super::cut::other_course;
use super::{Coordinator, Stage};
use crate::disk::{DiskJob, Job};
use crate::node::{Effect, Effects};

/// How long a finished job waits for trainers that are connected but have not asked to stop.
const FAREWELL: Duration = Duration::from_secs(30);

impl Coordinator {
    pub fn advance(&mut self, now: Duration, out: &mut Effects) -> Result<(), Failure> {
        loop {
            let before = (std::mem::discriminant(&self.stage), self.results.len());
            self.take_proposals(now, out);
            self.advance_exports(now, out)?;
            self.advance_stage(now, out)?;
            if before == (std::mem::discriminant(&self.stage), self.results.len()) {
                break;
            }
        }
        if matches!(self.stage, Stage::Finished { .. } | Stage::Released) {
            self.members.release_heters(out);
        }
        self.advance_exports(now, out)?;
        self.answer_calls(out)?;
        if self.is_ready_to_leave() {
            self.halt.take().map_or(Ok(()), Err)?;
            // Server 0 last: once it has gone, nobody could tell the others.
            self.leaving
                .iter()
                .rev()
                .for_each(|&link| out.send(link, Message::Release(Release { is_finished: false })));
        }
        self.keep_watch(now, out);
        self.check_deadlines(now)
    }

    fn advance_stage(&mut self, now: Duration, out: &mut Effects) -> Result<(), Failure> {
        match &self.stage {
            Stage::Gathering
                if self.is_gathered
                    && self.members.missing_servers().next().is_none()
                    && (self.members.has_call(self.journal.is_some()) || self.is_peeked_at)
                    && self.leaving.is_empty() =>
            {
                self.open(now, out);
            }
            Stage::Loading { awaited, .. } if awaited.is_empty() => {
                let (names, faults): (Vec<String>, Vec<String>) = self.damaged.drain(..).unzip();
                for fault in faults {
                    self.note(format!("warning: {fault}; that checkpoint was moved to `damaged`, and an earlier one used"), out);
                }
                out.push(Effect::Disk(DiskJob(Job::SetAsideDamaged(names))));
                self.enter(Stage::Idle, now);
            }
            Stage::Idle
                if self.saver.is_busy()
                    || self.members.behind(self.results.len()).next().is_some() => {}
            Stage::Idle => match self.members.calls.get(self.results.len()) {
                Some(Request::Pass(pass)) if self.leaving.is_empty() => {
                    self.begin_pass(pass.clone(), now, out)?
                }
                Some(Request::Save(_) | Request::Stop(_)) if self.resume.is_some() => {
                    return Err(other_course(
                        &self.output,
                        self.resume.as_ref(),
                        &self.members.calls,
                    ));
                }
                Some(Request::Save(save)) => {
                    let order = self.saver.begin_model(
                        serde_json::from_str(&save.attachment).map_err(Failure::other)?,
                    );
                    self.members.to_servers(&order, out);
                    self.enter(Stage::SavingModel, now);
                }
                Some(Request::EndDay(end)) if self.leaving.is_empty() => {
                    self.end_day(&end.next_day.clone(), now, out)?
                }
                Some(Request::Publish(request)) if self.leaving.is_empty() => {
                    self.publish(request.clone(), now, out)?
                }
                Some(Request::Stop(_)) => self.finish(now, out)?,
                _ => {}
            },
            Stage::Pass(_) => self.advance_pass(now, out)?,
            Stage::Checkpointing => self.checkpoint_between_turns(now, out)?,
            Stage::Finished { .. }
                if (self.members.trainers.is_empty() && self.members.heters.is_empty())
                    || now - self.moved_at > FAREWELL =>
            {
                self.members.servers.iter().skip(1).flatten().for_each(|&link| {
                    out.send(link, Message::Release(Release { is_finished: true }))
                });
                self.enter(Stage::Released, now);
            }
            // Once they have hung up, the other servers are known to have heard.
            Stage::Released
                if self.members.servers.iter().flatten().count() == 1
                    || now - self.moved_at > FAREWELL =>
            {
                self.members.to_servers(&Message::Release(Release { is_finished: true }), out);
            }
            _ => {}
        }
        Ok(())
    }

    /// Whether a server wants to terminate, and its checkpoint is written.
    pub(super) fn is_ready_to_leave(&self) -> bool {
        !self.leaving.is_empty() && !self.saver_has_work() && !self.is_ending()
    }

    fn saver_has_work(&self) -> bool {
        match self.stage {
            Stage::Idle => self.saver.is_busy(),
            Stage::Pass(_) | Stage::SavingModel | Stage::Checkpointing => {
                self.saver.is_busy() || self.saver.is_dirty
            }
            _ => false,
        }
    }
}
