//! What the coordinator does when a holder is lost, and when it has itself taken another's place.
//!
//! It gathers the servers. If those that have their weights hold every shard, standbys take over and
//! nothing goes back. Otherwise it waits for all of them, and they load the newest checkpoint.

use std::time::Duration;

use oarlock_storage::checkpoints::DAY;
use oarlock_wire::proto::{Hello, ShardMap, Unreachable};
use oarlock_wire::{Failure, Message, PeerId, redial_grace};

use super::Coordinator;
use crate::context::Context;
use crate::effects::{Effect, Effects, Opened};
use crate::journal::Journal;
use crate::placement;
use crate::stage::Stage;
use crate::state::CheckpointState;

impl Coordinator {
    /// A session's link has just closed, or it has a new one.
    pub fn on_link(&mut self, peer: PeerId, is_up: bool) {
        let members = &mut self.job.members;
        members.server_of(peer).into_iter().for_each(|server| members.on_link(server, is_up));
    }

    /// A session has been without a link for a while, for this reason, or has one again. Gives
    /// whether to keep it.
    pub fn on_interruption(&mut self, peer: PeerId, reason: Option<&str>, now: Duration) -> bool {
        let server = self.job.members.holder_of(peer);
        let Some(server) = server.filter(|_| reason.is_none() || self.keeps_servers()) else {
            return false;
        };
        let (members, grace) = (&mut self.job.members, redial_grace(self.job.config.timeout));
        match reason {
            Some(reason) if members.lose(server, now) => {
                tracing::warn!("lost server {server}: {reason}")
            }
            None if members.find(server, now + grace) => {
                tracing::info!("server {server} is back, with its weights")
            }
            _ => {}
        }
        true
    }

    /// That server has been given up by those that dialled it.
    pub fn on_gone(&mut self, server: usize, now: Duration) {
        let keeps_servers = self.keeps_servers();
        let members = &mut self.job.members;
        if keeps_servers && !members.is_linked(server) {
            if members.lose(server, now) {
                tracing::warn!("lost server {server}: its process has ended");
            }
            members.give_up(server);
        }
    }

    /// A server has joined, perhaps with a state that this coordinator never had.
    pub(super) fn on_server(&mut self, hello: &Hello, now: Duration, out: &mut Effects) {
        let Context { config, members, generation, mover, .. } = &mut self.job;
        let (server, known) = (hello.index as usize, generation.state.as_ref().map(|it| it.age()));
        let state = hello.state.as_deref().filter(|state| Some(state.age()) > known);
        let map =
            state.and_then(|state| state.map.clone()).filter(|map| map.is_sound(config.shares));
        let was_holder = members.map.holds(server);
        members.changed_at = now;
        if mover.involves(server) {
            mover.abandon(members, now, out);
        }
        if let Some(map) = map.filter(|_| !self.stage.is_ending()) {
            // Another has coordinated since this one, which was frozen or cut off. Its sessions may
            // be with servers that have died, or that have been given other weights.
            if (1..map.generation()).contains(&generation.number)
                && members.map.generation() == generation.number
            {
                members.forget_servers_but(server, out);
            }
            generation.state = state.cloned();
            members.follow(map, now + config.timeout);
        } else if !was_holder {
            return;
        }
        self.gather(now);
    }

    pub(super) fn on_unreachable(
        &mut self,
        from: usize,
        report: Unreachable,
        now: Duration,
        out: &mut Effects,
    ) {
        let (Context { config, members, mover, .. }, to) = (&mut self.job, report.server as usize);
        let is_moving = mover.target().is_some_and(|map| map.version == report.map_version);
        if is_moving || report.map_version == members.map.version {
            tracing::warn!(
                "server {from} cannot reach server {to}, which is to hold copies of its shards"
            );
            mover.abandon(members, now + config.timeout, out);
            let is_it = |group: &oarlock_wire::proto::Group| group.holders().eq([from, to]);
            if members.map.groups.iter().any(is_it) {
                members.cut_off.insert((from, to));
            }
        }
    }

    /// What is known of the servers may be from before a long freeze, so they must all join anew.
    pub(super) fn on_taken_over(
        &mut self,
        failure: Failure,
        ticket: Option<u64>,
        now: Duration,
        out: &mut Effects,
    ) -> Result<(), Failure> {
        let Context { config, members, generation, .. } = &mut self.job;
        let is_current = match self.stage {
            Stage::Gathering => false,
            Stage::Opening { .. } => ticket.is_some_and(|ticket| generation.awaits(ticket)),
            _ => true,
        };
        if !is_current {
            return Ok(());
        }
        if config.addresses.len() == 1 && !members.has_had_other_servers() {
            return Err(failure);
        }
        if self.stage.is_ending() {
            out.0.push_front(Effect::Exit(failure));
            return Ok(());
        }
        tracing::warn!("{failure}");
        members.close_servers(None, out);
        // No other holder would make its workers dial a newer process at this address.
        if members.map.holders.len() == 1 {
            let workers = members.trainers.keys().chain(members.heters.keys());
            workers.for_each(|&peer| out.close(peer, None));
        }
        if ticket.is_some() {
            generation.outdate();
        }
        self.gather(now);
        Ok(())
    }

    /// Stops whatever the job is doing.
    pub(super) fn gather(&mut self, now: Duration) {
        if !self.stage.is_ending() {
            self.enter(Stage::Gathering, now);
        }
    }

    /// Opens `output` for a new generation, once one is needed and can begin.
    pub(super) fn recover(&mut self, now: Duration, out: &mut Effects) {
        let Context { config, members, calls, history, generation, mover, .. } = &mut self.job;
        let is_gathering = matches!(self.stage, Stage::Gathering);
        let is_short = !members.has_all_servers() || !members.cut_off.is_empty();
        if !self.is_gathered
            || members.is_stopping
            || !(is_gathering || (is_short && self.stage.is_loaded()))
        {
            return;
        }
        let failover = generation.can_fail_over().then(|| members.failed_over(now)).flatten();
        // An online job's calls are only its proposers'.
        let has_call =
            history.journal.is_none() && !(calls.requests.is_empty() && self.exports.is_empty());
        let is_wanted = generation.state.is_some()
            || calls.any_proposal().is_some()
            || has_call
            || self.has_lookup;
        // Servers that it has never heard of may hold the later generation's weights. And until one
        // has dialled it, a newer process may have its address, and the right to `output`.
        let patience = config.timeout.min(config.recovery_timeout / 2);
        // Each that comes or goes begins the wait anew, but one that keeps restarting not for ever.
        let began_at = self.deadlines.moved_at;
        let latest = began_at.saturating_add(config.recovery_timeout);
        let since = members.changed_at.clamp(began_at, latest);
        let awaits_others =
            generation.is_outdated() && (now < since + patience || !members.has_other_servers());
        let can_load = is_gathering
            && is_wanted
            && !awaits_others
            && members.has_all_servers()
            && members.leaving.is_empty();
        if failover.is_some() || can_load {
            mover.abandon(members, now, out);
            generation.open(failover.is_some(), calls, members, out);
            self.enter(Stage::Opening { failover: failover.map(Box::new) }, now);
        }
    }

    pub(super) fn begin_generation(
        &mut self,
        mut opened: Opened,
        failover: Option<ShardMap>,
        now: Duration,
        out: &mut Effects,
    ) -> Result<(), Failure> {
        let Context { config, members, generation, .. } = &mut self.job;
        generation.begin(&opened, members);
        let (version, keeps_weights) = (generation.next_map_version(), failover.is_some());
        let map = failover.unwrap_or_else(|| {
            let mut holders = members.staying();
            // One that has asked to leave since must not be left out, as it may be the only one.
            members
                .map
                .holders
                .iter()
                .for_each(|(&at, it)| _ = holders.entry(at).or_insert(it.clone()));
            placement::even(0, holders, config.shares, config.replicas)
        });
        for server in members.map.servers().filter(|&server| !map.holds(server)) {
            let note = format!("going on without server {server}; others hold all of its shards");
            tracing::warn!("{note}");
            members.note(note, out);
        }
        self.follow(ShardMap { version, ..map }, now, out);

        let Context { members, calls, history, generation, saver, watch, .. } = &mut self.job;
        if !keeps_weights {
            generation.load(&opened, members, out);
        }
        let (chain, saved) = opened.checkpoint.take().unzip();
        watch.curve = opened.curve;
        saver.begin_generation(generation.number, chain);
        history.journal = generation.is_online().then(Journal::default);
        (history.was_finished, history.newest_version) =
            (opened.was_finished, opened.newest_version);
        if generation.is_online() {
            calls.forget();
        }
        let Some(state) = generation.state.clone().filter(|_| keeps_weights) else {
            watch.resume(saved.as_ref());
            history.restore(saved);
            opened.warm_start.iter().for_each(|&(_, steps)| history.replace_weights(steps));
            history
                .journal
                .iter_mut()
                .for_each(|it| _ = it.published.take_if(|_| !saver.takes_increments()));
            let awaited = members.map.servers().collect();
            self.enter(Stage::Loading { awaited }, now);
            return Ok(());
        };
        let progress: CheckpointState =
            serde_json::from_str(&state.progress).map_err(Failure::other)?;
        watch.resume(Some(&progress));
        history.inherit(progress, state.pass);
        // The checkpoint may have been completed after the state was sent.
        let is_kept = |day: &String| {
            saver.newest_checkpoint().is_some_and(|it| it.ends_with(&format!("{DAY}{day}")))
        };
        (saver.day, saver.is_dirty) = (state.day.filter(|day| !is_kept(day)), state.is_dirty);
        saver.break_chain();
        generation.send_state(members, |_| {}, out);
        let is_between_calls = generation.is_online() && !history.is_resuming();
        self.enter(if is_between_calls { Stage::Checkpointing } else { Stage::Idle }, now);
        Ok(())
    }

    /// Trainers hear of it before they are given any lane under it.
    pub(super) fn follow(&mut self, map: ShardMap, now: Duration, out: &mut Effects) {
        let Context { config, members, saver, .. } = &mut self.job;
        saver.follow(&map);
        members.to_trainers(&Message::ShardMap(map.clone()), out);
        members.follow(map, now + config.timeout);
    }
}
