//! Takes the trainers' calls in turn. `recovery` keeps a holder with weights for every shard.
//!
//! Events only record facts. `advance` then does whatever those facts allow.

mod recovery;
mod resizing;
mod saving;
#[cfg(test)]
mod tests;

use std::time::Duration;

use oarlock_status::Status;
use oarlock_wire::proto::call::Request;
use oarlock_wire::proto::hello::Kind;
use oarlock_wire::proto::{Edit, Hello, Holder, Rank, Release, ShardMap, Welcome, edit};
use oarlock_wire::{Failure, Message, PeerId};

use crate::calls::Calls;
use crate::config::CoordinatorConfig;
use crate::context::Context;
use crate::deadlines::Deadlines;
use crate::effects::{Effect, Effects, Job, Outcome, OutputEvent, OutputJob};
use crate::exports::Exports;
use crate::generation::Generation;
use crate::history::History;
use crate::members::Members;
use crate::mover::Mover;
use crate::pass::RunningPass;
use crate::saver::Saver;
use crate::stage::Stage;
use crate::state::CallResult;
use crate::status::{describe, summarize};
use crate::watch::Watch;
use crate::{online, placement};

/// How long a finished job waits for trainers that are connected but have not asked to stop.
const FAREWELL: Duration = Duration::from_secs(30);
/// So that a job that fails, or never ends, has a report too.
const REPORT_EVERY: Duration = Duration::from_secs(60);

const FINISHED: Message = Message::Release(Release { is_finished: true, is_drained: false });

pub struct Coordinator {
    stage: Stage,
    job: Context,
    exports: Exports,
    deadlines: Deadlines,
    /// Whether the start-up barrier has passed, in this process or before it.
    is_gathered: bool,
    /// Whether a trainer has looked weights up, which it may do before any call.
    has_lookup: bool,
    /// Servers that held nothing and have gone, which a move may have counted on.
    lost_spares: Vec<usize>,
}

impl Coordinator {
    /// `own` is the greeting of the server that it runs on.
    pub fn new(
        config: CoordinatorConfig,
        own: &Hello,
        outdated: Option<u64>,
        now: Duration,
    ) -> Self {
        let holder = |address: &String| Holder { address: address.clone(), incarnation: 0 };
        let listed = (0..).zip(config.addresses.iter().map(holder)).collect();
        let job = Context {
            members: Members::new(placement::even(0, listed, config.shares, config.replicas)),
            calls: Calls::default(),
            history: History::new(config.output.clone()),
            generation: Generation::new(outdated),
            mover: Mover::default(),
            saver: Saver::new(config.clone()),
            watch: Watch::default(),
            config,
        };
        let mut coordinator = Self {
            stage: Stage::Gathering,
            job,
            exports: Exports::default(),
            deadlines: Deadlines { moved_at: now, asked_at: now },
            is_gathered: false,
            has_lookup: false,
            lost_spares: Vec::new(),
        };
        // Nobody is here yet, so it is neither refused nor in anyone's place.
        coordinator.join(PeerId::OWN, own, now, &mut Effects::default()).ok();
        coordinator
    }

    /// Another server has a better claim to the role. Also gives the generation that `output` is
    /// known to be past, for this server's next coordinator. Otherwise two servers could take the
    /// role from each other for ever, each while it tries to open that one again.
    pub fn resign(self) -> (OutputJob, Option<u64>) {
        (OutputJob(Job::Resign), self.job.generation.outdated)
    }

    /// Once it has opened a generation, no other can go on from the weights of the one before.
    pub fn rank(&self) -> Rank {
        let Context { members, generation, .. } = &self.job;
        let is_running = !matches!(self.stage, Stage::Gathering);
        let opened = ShardMap::version_of(generation.opened, 0);
        Rank { map_version: members.map.version.max(opened), is_running }
    }

    /// Whether there may be another coordinator: a holder is away, or `output` has a later generation.
    /// Never while it opens one, since a generation that nobody goes on with outdates all weights.
    pub fn may_give_way(&self) -> bool {
        let Context { members, generation, .. } = &self.job;
        let is_committed = self.stage.is_ending() || generation.is_opening();
        !is_committed && (!members.has_all_links() || generation.is_outdated())
    }

    pub fn is_started(&self) -> bool {
        self.is_gathered
    }

    /// Whether a server that has gone out of reach is waited for with its weights.
    fn keeps_servers(&self) -> bool {
        !self.stage.is_ending() && !self.job.members.is_stopping
    }

    /// Those of all passes so far.
    pub fn examples(&self) -> u64 {
        let current = if let Stage::Pass(pass) = &self.stage {
            pass.tally.position.totals.examples
        } else {
            0
        };
        self.job.history.summary().train.examples.saturating_add(current)
    }

    pub fn status(&self, now: Duration) -> Status {
        describe(&self.stage, &self.job, now)
    }

    /// A new session. A server may have missed orders before it.
    pub fn join(
        &mut self,
        peer: PeerId,
        hello: &Hello,
        now: Duration,
        out: &mut Effects,
    ) -> Result<Welcome, String> {
        self.job.members.join(peer, hello, out)?;
        self.is_gathered |= hello.is_rejoining;
        match hello.kind() {
            Kind::Server => self.on_server(hello, now, out),
            Kind::Trainer => self.job.calls.join(peer, hello),
            Kind::Heter | Kind::Client | Kind::Primary => {}
        }
        if self.job.generation.number > 0 {
            tracing::info!("{hello} has joined");
        }
        Ok(Welcome {
            is_started: self.is_gathered,
            is_finished: self.stage.is_ending(),
            data_rules: Some(self.job.config.data_rules),
            shard_map: Some(self.job.members.map.clone()),
            ..Welcome::default()
        })
    }

    pub fn on_lookup(&mut self, now: Duration) {
        (self.has_lookup, self.deadlines.asked_at) = (true, now);
    }

    pub fn on_gathered(&mut self, result: Result<(), Failure>) -> Result<(), Failure> {
        if std::mem::replace(&mut self.is_gathered, true) { Ok(()) } else { result }
    }

    /// A session has ended: for this reason, or with none, as its peer wished.
    pub fn on_closed(&mut self, peer: PeerId, reason: Option<&str>, now: Duration) {
        let Some(who) = self.job.members.name(peer) else { return };
        let (server, holder) = (self.job.members.server_of(peer), self.job.members.holder_of(peer));
        let is_news =
            server.is_none_or(|server| self.job.members.is_here(server)) && self.keeps_servers();
        match reason.filter(|_| is_news) {
            Some(reason) => tracing::warn!("lost {who}: {reason}"),
            None if is_news => tracing::info!("{who} has left"),
            None => {}
        }
        let Members { trainers, departed, .. } = &mut self.job.members;
        departed.extend(trainers.get(&peer).filter(|_| reason.is_none()).map(|it| it.index));
        self.job.members.remove(peer);
        self.exports.remove(peer);
        let was_trainer = self.job.calls.callers.remove(&peer).is_some();
        if holder.is_some() {
            self.gather(now);
        } else if let Some(server) = server {
            self.job.members.changed_at = now;
            self.lost_spares.push(server);
        } else if was_trainer && self.job.members.trainers.is_empty() && !self.stage.is_ending() {
            self.deadlines.moved_at = now;
        }
    }

    pub fn on_message(
        &mut self,
        peer: PeerId,
        message: Message,
        now: Duration,
        out: &mut Effects,
    ) -> Result<(), Failure> {
        let (is_bystander, is_loaded) = (self.is_bystander(peer), self.stage.is_loaded());
        let Context { members, calls, generation, mover, saver, watch, .. } = &mut self.job;
        match (members.server_of(peer), message, &mut self.stage) {
            (None, Message::Call(call), _) => {
                self.deadlines.asked_at = now;
                calls.take(peer, *call, now, out);
            }
            (None, Message::Export(export), _) => self.exports.take(peer, export),
            (None, Message::Stall(stall), _) => members.on_stall(peer, &stall.cause),
            (None, Message::Failure(failure), _) if is_bystander => {
                tracing::warn!("a trainer failed before it could take part: {failure}");
                out.close(peer, None);
            }
            (Some(server), Message::Failure(failure), _) if !members.map.holds(server) => {
                tracing::warn!("a server failed before it held any shard: {failure}");
                out.close(peer, None);
            }
            (_, Message::Failure(failure), _) => return Err(failure),
            (Some(server), Message::Loaded(loaded), Stage::Loading { awaited })
                if loaded.generation == generation.number =>
            {
                awaited.remove(&server);
                if !loaded.damage.is_empty() {
                    generation.on_damage(loaded.damage);
                    self.gather(now);
                }
            }
            (Some(server), Message::PartWritten(part), _) if is_loaded => {
                if let Some(failure) = part.failure {
                    return self.on_not_saved(part.name, failure, now, out);
                }
                generation.restarts += std::mem::take(&mut members.new_restarts);
                let job = saver.part_written(server, &part, generation.restarts, now);
                job.into_iter().for_each(|job| out.disk(job));
            }
            (Some(server), Message::Moved(moved), _) => {
                let has_advanced = mover.on_moved(server, moved);
                self.deadlines.moved_at = if has_advanced { now } else { self.deadlines.moved_at };
            }
            (Some(server), Message::Unreachable(report), _) if is_loaded => {
                self.on_unreachable(server, report, now, out)
            }
            (Some(server), Message::Vitals(vitals), stage) => {
                watch.on_vitals(server, vitals, stage.training().is_some(), now)
            }
            (Some(server), Message::Leaving(leaving), _) => {
                self.on_leaving(server, leaving.failure, now, out)
            }
            (_, message, Stage::Pass(pass)) => {
                let has_moved = pass.on_message(peer, message, &mut self.job, now, out)?;
                self.deadlines.moved_at = if has_moved { now } else { self.deadlines.moved_at };
            }
            // From a pass or a generation that is over.
            _ => {}
        }
        Ok(())
    }

    pub fn on_disk(
        &mut self,
        OutputEvent(outcome): OutputEvent,
        now: Duration,
        out: &mut Effects,
    ) -> Result<(), Failure> {
        match &outcome {
            Outcome::Opened(it) => self.job.generation.on_answer(it.ticket, Some(it.generation)),
            Outcome::TakenOver(_, Some(ticket)) => self.job.generation.on_answer(*ticket, None),
            _ => {}
        }
        match (outcome, &mut self.stage) {
            (Outcome::Failed(failure), _) => return Err(failure),
            (Outcome::TakenOver(failure, ticket), _) => {
                return self.on_taken_over(failure, ticket, now, out);
            }
            (Outcome::Opened(opened), Stage::Opening { failover })
                if self.job.generation.awaits(opened.ticket) =>
            {
                let failover = failover.take();
                return self.begin_generation(*opened, failover.map(|map| *map), now, out);
            }
            (Outcome::NotSaved { name, failure }, stage) if stage.is_loaded() => {
                return self.on_not_saved(name, failure, now, out);
            }
            (Outcome::Completed { name, is_whole, version }, stage) if stage.is_loaded() => {
                return self.on_saved(&name, is_whole, version, now, out);
            }
            (Outcome::Finished, Stage::Finishing { summary }) => {
                let summary = std::mem::take(summary);
                self.enter(Stage::Finished { summary }, now);
                out.0.push_back(Effect::Finished);
            }
            _ => {}
        }
        Ok(())
    }

    /// Call it after every event, and several times a second.
    pub fn advance(&mut self, now: Duration, out: &mut Effects) -> Result<(), Failure> {
        let place = |this: &Self| (std::mem::discriminant(&this.stage), this.job.history.call());
        self.job
            .saver
            .tick(now)
            .or_else(|stall| if self.stage.is_loaded() { Err(stall) } else { Ok(()) })?;
        loop {
            let (before, Context { calls, history, watch, .. }) = (place(self), &mut self.job);
            if matches!(
                self.stage,
                Stage::Idle | Stage::Pass(_) | Stage::SavingModel | Stage::Finished { .. }
            ) {
                online::take_proposals(
                    calls,
                    history,
                    &mut watch.lag,
                    self.stage.summary(),
                    now,
                    out,
                );
            }
            self.recover(now, out);
            self.resize(now, out)?;
            let has_export = self.advance_exports(now, out)?;
            self.advance_stage(has_export, now, out)?;
            if before == place(self) {
                break;
            }
        }
        if matches!(self.stage, Stage::Finished { .. } | Stage::Released) {
            self.job.members.release_heters(out);
        }
        self.job.history.answer(&mut self.job.calls, self.stage.summary(), out)?;
        let is_training = self.stage.training().is_some_and(RunningPass::has_open_lanes);
        self.job.watch.pass_time(now, is_training);
        if is_training && now - self.job.watch.reported_at >= REPORT_EVERY {
            self.report(now, out);
        }
        self.release_leaving(now, out)?;
        self.deadlines.check(&self.stage, &self.job, self.is_gathered, now)
    }

    fn advance_stage(
        &mut self,
        has_export: bool,
        now: Duration,
        out: &mut Effects,
    ) -> Result<(), Failure> {
        let Context { members, calls, history, generation, mover, saver, watch, .. } =
            &mut self.job;
        let is_busy = saver.is_busy() || mover.is_busy();
        let is_late = now - self.deadlines.moved_at > FAREWELL;
        match &mut self.stage {
            Stage::Loading { awaited } if awaited.is_empty() => {
                generation.on_loaded(members, out);
                self.job.send_state(out)?;
                self.enter(Stage::Idle, now);
            }
            Stage::Idle if !is_busy && calls.behind(history.call()).next().is_none() => {
                if let Some(request) = calls.requests.get(history.call()).cloned() {
                    self.begin_call(request, now, out)?;
                }
            }
            Stage::Pass(pass) => {
                if let Some(result) = pass.advance(&mut self.job, has_export, now, out)? {
                    self.complete(result, now, out)?;
                }
            }
            Stage::Checkpointing if is_busy => {}
            Stage::Checkpointing if saver.is_dirty => {
                let state = serde_json::to_value(history.state(watch)).map_err(Failure::other)?;
                members.to_servers(
                    &saver.begin_checkpoint(now, history.summary().train.steps, state),
                    out,
                );
            }
            Stage::Checkpointing => {
                self.job.send_state(out)?;
                self.enter(Stage::Idle, now)
            }
            Stage::Finished { .. }
                if (members.trainers.is_empty() && members.heters.is_empty()) || is_late =>
            {
                members.other_servers().for_each(|peer| out.send(peer, FINISHED));
                self.enter(Stage::Released, now);
            }
            // Once they have gone, the other servers are known to have heard.
            Stage::Released if members.other_servers().next().is_none() || is_late => {
                members.to_each(members.servers(), &FINISHED, out);
            }
            _ => {}
        }
        Ok(())
    }

    fn begin_call(
        &mut self,
        request: Request,
        now: Duration,
        out: &mut Effects,
    ) -> Result<(), Failure> {
        let Context { members, calls, history, generation, saver, .. } = &mut self.job;
        match request {
            Request::Save(_) | Request::Stop(_) if history.is_resuming() => {
                return Err(history.other_course(&calls.requests));
            }
            Request::Save(save) => {
                let attachment = serde_json::from_str(&save.attachment).map_err(Failure::other)?;
                members.to_servers(&saver.begin_model(attachment), out);
                self.enter(Stage::SavingModel, now);
            }
            Request::Stop(stop) => {
                history.add_details(&stop.details);
                self.finish(now, out)?
            }
            _ if members.is_stopping && !history.is_in_memory => {}
            Request::Pass(pass) => {
                if let Some(pass) = RunningPass::begin(pass, &mut self.job, now, out)? {
                    self.enter(Stage::Pass(pass.into()), now);
                }
            }
            Request::EndDay(_) | Request::Remember(_) => {
                (history.was_finished, saver.is_dirty) = (false, true);
                out.disk(Job::BeginTraining { job_file: String::new() });
                if let Request::EndDay(end) = request {
                    generation.edit(Edit { kind: edit::Kind::Shrink.into(), ..Edit::default() });
                    saver.day = Some(end.next_day);
                }
                self.complete(CallResult::Saved, now, out)?;
            }
            Request::Publish(request) => {
                let order = online::publish(&request, history, saver)?;
                // Should it not be completed, the rows' marks may refer to no version.
                history.journal.iter_mut().for_each(|journal| journal.published = None);
                self.job.send_state(out)?;
                self.job.members.to_servers(&order, out);
                self.enter(Stage::SavingModel, now);
            }
        }
        Ok(())
    }

    /// In an online job, whatever a call changed is in a checkpoint before the next one begins.
    fn complete(
        &mut self,
        result: CallResult,
        now: Duration,
        out: &mut Effects,
    ) -> Result<(), Failure> {
        let is_online = self.job.history.journal.is_some();
        if is_online {
            self.job.saver.is_dirty |= matches!(result, CallResult::Trained(_));
            self.job.calls.forget();
        }
        self.job.history.complete(result);
        self.enter(if is_online { Stage::Checkpointing } else { Stage::Idle }, now);
        self.job.send_state(out)
    }

    fn finish(&mut self, now: Duration, out: &mut Effects) -> Result<(), Failure> {
        let Context { config, members, history, .. } = &self.job;
        history.check_finish()?;
        if history.was_finished {
            let output = config.output.display();
            members.note(format!("{output} already holds this job, finished; nothing is trained, and the result is the earlier run's"), out);
        }
        let summary =
            serde_json::to_string_pretty(&summarize(&self.job)).map_err(Failure::other)?;
        let has_model = history.results.contains(&CallResult::Saved);
        self.enter(Stage::Finishing { summary: summary.clone() }, now);
        self.report(now, out);
        out.disk(Job::Finish { summary, has_model });
        Ok(())
    }

    /// A trainer that joins a running job and fails before its first call must not end that job.
    fn is_bystander(&self, peer: PeerId) -> bool {
        let Context { calls, generation, .. } = &self.job;
        self.stage.is_ending()
            || (!calls.has_called(peer)
                && generation.number > 0
                && calls.makers(0).next().is_some())
    }

    fn report(&mut self, now: Duration, out: &mut Effects) {
        self.job.watch.reported_at = now;
        out.disk(Job::Report(self.status(now).into()));
    }

    fn enter(&mut self, stage: Stage, now: Duration) {
        (self.stage, self.deadlines.moved_at) = (stage, now);
    }
}
