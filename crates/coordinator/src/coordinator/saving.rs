//! When the coordinator begins an export, and what it does once a save has succeeded or failed.

use std::cmp::Ordering;
use std::time::Duration;

use oarlock_storage::saved::Version;
use oarlock_wire::Failure;
use oarlock_wire::proto::{Export, write_part};

use super::Coordinator;
use crate::context::Context;
use crate::effects::{Effects, Job};
use crate::stage::Stage;
use crate::state::CallResult;

impl Coordinator {
    /// Begins the first export that is due. Gives whether one waits for the servers to come level.
    pub(super) fn advance_exports(
        &mut self,
        now: Duration,
        out: &mut Effects,
    ) -> Result<bool, Failure> {
        let Context { members, calls, history, generation, mover, saver, .. } = &mut self.job;
        if saver.is_busy() || members.is_stopping {
            return Ok(false);
        }
        let training = self.stage.training();
        let moment =
            (generation.number, history.call(), training.map_or(0, |pass| pass.tally.steps()));
        let place = |peer, export: &Export| {
            let caller = calls.callers.get(&peer);
            caller.map_or(Ordering::Less, |caller| self.stage.place(history, caller, export.fed))
        };
        let Some(export) = self.exports.next(moment, place, out) else { return Ok(false) };
        if mover.is_busy() || training.is_some_and(|pass| !pass.is_level()) {
            return Ok(true);
        }
        let mut attachment: serde_json::Value =
            serde_json::from_str(&export.attachment).map_err(Failure::other)?;
        if let Some(fields) =
            attachment.as_object_mut().filter(|_| export.kind() == write_part::Kind::Full)
        {
            fields.extend(history.features.clone().map(|features| ("features".into(), features)));
            let steps = training.map_or(history.summary().train.steps, |pass| pass.tally.steps());
            fields.insert("steps".into(), steps.saturating_add_signed(history.step_offset).into());
        }
        members.to_servers(&saver.begin_export(&export, attachment), out);
        self.exports.begin(export, moment);
        self.deadlines.moved_at = now;
        Ok(false)
    }

    pub(super) fn on_saved(
        &mut self,
        name: &str,
        is_whole: bool,
        version: Option<Version>,
        now: Duration,
        out: &mut Effects,
    ) -> Result<(), Failure> {
        let Context { members, history, saver, watch, .. } = &mut self.job;
        if let Some((checkpoint, begun_at)) = saver.describe(name, now).filter(|_| is_whole) {
            watch.on_checkpoint(checkpoint, begun_at);
        }
        if !saver.completed(name, is_whole) {
            return Ok(());
        }
        // With no version, the newest has turned out to be damaged.
        if version.is_some() || !is_whole {
            let name = version.as_ref().map(|version| version.name.clone());
            let new = name.iter().filter(|_| version != history.newest_version);
            new.for_each(|name| members.note(format!("published {name}"), out));
            let name = name.filter(|_| saver.takes_increments());
            history.journal.iter_mut().for_each(|journal| journal.published.clone_from(&name));
            history.newest_version = version;
        }
        // A delta without its parent is asked for again, and is then a base.
        if is_whole {
            return self.complete(CallResult::Saved, now, out);
        }
        self.enter(Stage::Idle, now);
        Ok(())
    }

    pub(super) fn on_not_saved(
        &mut self,
        name: String,
        failure: Failure,
        now: Duration,
        out: &mut Effects,
    ) -> Result<(), Failure> {
        let Some(was_awaited) = self.job.saver.on_failure(&name, failure, now)? else {
            return Ok(());
        };
        out.disk(Job::Discard(name));
        if was_awaited {
            self.enter(Stage::Idle, now);
        }
        Ok(())
    }
}
