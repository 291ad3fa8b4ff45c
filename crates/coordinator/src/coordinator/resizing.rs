//! What the coordinator does when a server comes, or is to go.
//!
//! One that is to go is drained. If no others can take its shards, the job writes a checkpoint, lets
//! it go, and waits for it to come back.

use std::time::Duration;

use oarlock_wire::proto::call::Request;
use oarlock_wire::proto::{Release, ShardMap};
use oarlock_wire::{Failure, Message};

use super::Coordinator;
use crate::context::Context;
use crate::effects::Effects;
use crate::pass::RunningPass;
use crate::stage::Stage;

impl Coordinator {
    pub(super) fn on_leaving(
        &mut self,
        server: usize,
        halt: Option<Failure>,
        now: Duration,
        out: &mut Effects,
    ) {
        let Context { config, members, mover, saver, .. } = &mut self.job;
        members.leaving.insert(server, false);
        (members.halt, members.changed_at) = (members.halt.take().or(halt), now);
        // Its supervisor may kill it before it is drained.
        saver.is_urgent |= config.replicas == 1 && members.map.holds(server);
        if mover.target().is_some_and(|target| target.holds(server)) {
            mover.abandon(members, now, out);
        }
    }

    /// Begins a move if the servers call for one, and takes it on.
    pub(super) fn resize(&mut self, now: Duration, out: &mut Effects) -> Result<(), Failure> {
        self.decide_whether_to_stop();
        let Context { config, members, calls, history, generation, mover, saver, watch } =
            &mut self.job;
        let has_lost_one = self.lost_spares.drain(..).filter(|&it| mover.involves(it)).count() > 0;
        if has_lost_one || (members.is_stopping && mover.is_busy()) {
            mover.abandon(members, now, out);
        }
        // After a failover the servers are in the middle of a pass, until trainers take it up again.
        if !self.stage.is_loaded() || history.origin.is_some() {
            return Ok(());
        }
        let training = self.stage.training();
        let is_ending = matches!(calls.requests.get(history.call()), Some(Request::Stop(_)));
        let is_saving =
            saver.is_busy() || (training.is_some() && saver.is_urgent && saver.is_dirty);
        if !(is_saving || is_ending || members.is_stopping)
            && members.has_all_servers()
            && let Some(target) = mover.plan(members, (watch, config.replicas), now)
        {
            let target = ShardMap { version: generation.next_map_version(), ..target };
            mover.begin(target, generation.probe, members, out);
            saver.break_chain();
        }
        let (is_level, is_limited) =
            (training.is_none_or(RunningPass::is_level), config.max_bytes_in_flight.is_some());
        match mover.advance(members, (is_level, is_limited), out) {
            Some(map) => self.switch(map, now, out),
            None => Ok(()),
        }
    }

    /// The pass begins again under the new map: a training pass where it stands, and a test anew.
    fn switch(&mut self, map: ShardMap, now: Duration, out: &mut Effects) -> Result<(), Failure> {
        if let Some(progress) = self.stage.training().map(|pass| pass.progress(&self.job)) {
            self.job.history.suspend(progress);
        }
        if let Stage::Pass(_) = self.stage {
            self.enter(Stage::Idle, now);
        }
        let servers = Vec::from_iter(map.servers().map(|server| server.to_string())).join(", ");
        self.job.members.note(format!("the shards are now on servers {servers}"), out);
        self.job.watch.vitals.clear();
        self.follow(map, now, out);
        self.job.send_state(out)
    }

    fn decide_whether_to_stop(&mut self) {
        let Context { members, mover, history, .. } = &mut self.job;
        let is_needed = members.leaving.keys().any(|&server| members.map.holds(server));
        let is_stuck = match &self.stage {
            // The failover comes first, as only then can a checkpoint be written.
            Stage::Gathering | Stage::Opening { failover: Some(_) } => false,
            _ if members.staying().is_empty() => true,
            // A drain is not given up at once for lack of trainers, as they may only be restarting.
            Stage::Pass(pass) if pass.keeps_failing_to_level() => true,
            Stage::Idle if history.origin.is_some() => members.trainers.is_empty(),
            stage => !stage.is_loaded() || !members.has_all_servers() || mover.is_settled(members),
        };
        members.is_stopping =
            is_needed && (members.is_stopping || members.halt.is_some() || is_stuck);
    }

    /// Lets the servers that are to terminate go, once they are drained or their checkpoint is written.
    pub(super) fn release_leaving(
        &mut self,
        now: Duration,
        out: &mut Effects,
    ) -> Result<(), Failure> {
        let Context { members, mover, saver, generation, history, .. } = &self.job;
        let is_saved = match &self.stage {
            Stage::Gathering => !(generation.can_fail_over() && members.is_waiting(now)),
            _ if !members.is_stopping => false,
            // A pass that was suspended is taken up again, for its checkpoint.
            Stage::Idle if history.is_in_memory && !members.trainers.is_empty() => false,
            Stage::Idle => !saver.is_busy(),
            Stage::Pass(pass) => pass.may_be_left(saver),
            Stage::SavingModel | Stage::Checkpointing => !saver.is_busy() && !saver.is_dirty,
            stage => !stage.is_ending(),
        };
        let waiting = members.leaving.iter().filter(|(_, is_released)| !**is_released);
        let (holders, mut drained): (Vec<usize>, _) =
            waiting.map(|(&server, _)| server).partition(|&server| members.map.holds(server));
        // Until the holders have the new map, the job still needs it.
        drained.retain(|&server| !self.stage.is_ending() && !mover.involves(server));
        let holders = if is_saved { holders } else { Vec::new() };
        if !holders.is_empty() {
            if self.stage.training().is_some_and(RunningPass::cannot_level) {
                tracing::warn!(
                    "a trainer died with a batch on only some servers, so no checkpoint can be written now; the job will resume from the last one"
                );
            }
            if generation.number > 0 {
                self.report(now, out);
            }
            self.job.members.halt.take().map_or(Ok(()), Err)?;
        }
        let members = &mut self.job.members;
        // The coordinator's own server goes last: once it has gone, nobody could tell the others.
        let own = members.server_of(oarlock_wire::PeerId::OWN);
        let mut going = [holders, drained].concat();
        going.sort_by_key(|&server| Some(server) == own);
        for server in going {
            let release = Release { is_finished: false, is_drained: !members.map.holds(server) };
            members.to_each([server], &Message::Release(release), out);
            members.leaving.insert(server, true);
        }
        Ok(())
    }
}
