//! A pass over the data, for training or for testing, from its first lease to its result.

use std::collections::BTreeSet;
use std::time::Duration;

use oarlock_graph::Mode;
use oarlock_wire::proto::begin_pass::Rule;
use oarlock_wire::proto::{
    Assign, BeginPass, Fence, Pass, PassId, Position, Progress, Report, Resume,
};
use oarlock_wire::{Failure, MAX_LANES, Message, PeerId, batches_per_update};

use crate::barrier::Barrier;
use crate::context::Context;
use crate::effects::{Effects, Job};
use crate::leases::Leases;
use crate::saver::Saver;
use crate::scaling::{batch_size_for, geo_for};
use crate::state::{CallResult, CheckpointState, Cursor};
use crate::tally::Tally;

/// In sync the model depends on the lanes, so their default must not depend on the cluster.
const SYNC_LANES: u32 = 4;
/// How long a pass waits for connected trainers that have yet to ask for it. Later ones get their
/// lanes from the others.
const STRAGGLERS: Duration = Duration::from_secs(2);
/// How often a server that is to terminate waits for the others to come level.
const ATTEMPTS_BEFORE_LEAVING: u32 = 3;

pub(crate) struct RunningPass {
    id: Option<PassId>,
    rule: Rule,
    depth: u32,
    pub tally: Tally,
    pub leases: Leases,
    pub barrier: Barrier,
    /// The servers that have batches left to apply.
    pub unfinished: BTreeSet<usize>,
    /// As last reported, the lanes that owe a push.
    pub awaited: Vec<usize>,
    /// Whether group 0 has paused by itself, and has yet to be answered.
    has_paused: bool,
}

impl RunningPass {
    /// `None` while it waits for more trainers.
    pub fn begin(
        mut pass: Pass,
        job: &mut Context,
        now: Duration,
        out: &mut Effects,
    ) -> Result<Option<Self>, Failure> {
        let Context { config, members, calls, history, generation, saver, watch, .. } = job;
        let makers = calls.makers(history.call()).filter_map(|peer| members.trainers.get(&peer));
        let threads = Vec::from_iter(makers.map(|trainer| trainer.threads));
        if threads.is_empty()
            || (threads.len() < members.trainers.len() && now - calls.last_at < STRAGGLERS)
        {
            return Ok(None);
        }
        let (trainers, threads) =
            (threads.len() as u32, threads.into_iter().fold(0, u32::saturating_add));
        let (is_in_memory, origin) =
            (std::mem::take(&mut history.is_in_memory), history.origin.take());
        let is_opening = history.journal.is_none()
            && !is_in_memory
            && (pass.first_epoch == 0 || history.is_resuming());
        let edit = pass.edit.clone().filter(|_| !history.is_resuming());
        let lanes = match (pass.lanes, history.lanes()) {
            (0, 0) if pass.trains && config.mode == Mode::Sync => SYNC_LANES,
            (0, 0) => threads.min(MAX_LANES),
            (0, lanes) | (lanes, _) => lanes,
        };
        let mut k_steps = None;
        if pass.is_batch_size_free {
            let (usual, rows) = (pass.batch_size, pass.estimated_rows);
            // A run keeps its batch size, even if it goes on with other lanes.
            let lanes = *history.first_lanes.get_or_insert(lanes);
            let geo = geo_for(lanes, usual, rows).filter(|_| pass.is_k_steps_free);
            pass.batch_size = geo.map_or(batch_size_for(lanes, usual, rows), |(size, _)| size);
            let batches = geo.filter(|_| trainers > 1).map(|(_, batches)| batches);
            k_steps = batches.map(|batches| (batches / trainers).max(1));
            pass.fixed.insert("train.batch_size".into(), pass.batch_size.to_string());
        }
        let mut position = history.take_up(&pass)?;
        // A pass that had ended keeps its result.
        if !is_in_memory && position.between_epochs().is_none_or(|epoch| epoch < pass.epochs) {
            position.totals.train_seconds += pass.opening_seconds;
        }
        if lanes as usize != position.cursors.len() {
            let epoch = position.between_epochs().unwrap_or(pass.first_epoch);
            position.cursors = vec![Cursor { epoch, ..Cursor::default() }; lanes as usize];
        }
        if let Some(edit) = &edit {
            position.cursors.iter_mut().for_each(|cursor| cursor.epoch = pass.epochs);
            generation.edit(edit.clone());
            edit.steps.into_iter().for_each(|steps| history.replace_weights(steps));
            saver.break_chain();
            if edit.kind() != oarlock_wire::proto::edit::Kind::Shrink {
                saver.forget_published();
            }
            saver.is_dirty = true;
        }
        if pass.trains && !pass.features.is_empty() {
            history.features = serde_json::from_str(&pass.features).ok();
        }

        let (id, (rule, depth)) = (generation.next_pass(), rule_of(config.mode, &pass));
        let assign = Assign {
            pass: Some(id),
            call: history.call() as u32,
            run: generation.run,
            lanes,
            batch_size: pass.batch_size,
            k_steps,
            grants: Vec::new(),
            rule: rule.into(),
            max_bytes_in_flight: config.max_bytes_in_flight,
        };
        let servers = BTreeSet::from_iter(members.map.servers());
        let running = Self {
            id: Some(id),
            rule,
            depth,
            leases: Leases::new(assign, servers.clone(), pass.is_fed),
            barrier: Barrier::new(id, servers.clone()),
            tally: Tally::new(pass, position, history.summary().train, now),
            unfinished: servers,
            awaited: Vec::new(),
            has_paused: false,
        };
        let pass = &running.tally.pass;
        if pass.trains && (edit.is_some() || running.has_open_lanes() || is_in_memory) {
            let has_file = !pass.job_file.is_empty();
            let rows =
                pass.is_batch_size_free.then(|| format!("batch_size = {}\n", pass.batch_size));
            let (text, rows) = (&pass.job_file, rows.unwrap_or_default());
            let job_file = has_file.then(|| format!("{text}{rows}lanes = {lanes}\n"));
            out.disk(Job::BeginTraining { job_file: job_file.unwrap_or_default() });
            if std::mem::take(&mut history.was_finished) {
                members.note(
                    "resuming from checkpoint, to train the finished run further".into(),
                    out,
                );
            }
            if is_opening && !pass.is_fed && edit.is_none() {
                running
                    .describe(config.mode, (trainers, threads))
                    .for_each(|note| members.note(note, out));
            }
        }
        if pass.trains && pass.edit.is_none() {
            watch.begin_training(&running.tally.position.cursors, pass.epochs);
            watch.epochs = pass.planned_epochs.max(pass.epochs);
        }
        watch.awaited.clear();
        saver.has_short_passes |= pass.is_short;
        if !is_in_memory {
            saver.begin_pass(now, running.tally.steps());
        }
        let origin = origin.or(running.id).filter(|_| pass.trains);
        if pass.trains {
            job.send_progress(&running.progress(job), origin, out)?;
        }
        job.members.to_servers(&running.announcement(job, origin), out);
        Ok(Some(running))
    }

    /// Takes what concerns the pass. Gives whether the job has moved on.
    pub fn on_message(
        &mut self,
        from: PeerId,
        message: Message,
        job: &mut Context,
        now: Duration,
        out: &mut Effects,
    ) -> Result<bool, Failure> {
        match (job.members.holder_of(from), message) {
            (None, Message::Released(released)) => self.leases.on_released(from, &released),
            (Some(_), Message::Report(report)) if report.pass == self.id => {
                return self.on_report(&report, job, now);
            }
            (Some(server), Message::Fenced(fenced)) => self.leases.on_fenced(server, fenced, out),
            (Some(server), Message::PassDone(done)) if done.pass == self.id => {
                job.watch.on_pause(done.longest_pause_seconds);
                self.unfinished.remove(&server);
            }
            (Some(server), Message::Paused(paused)) => {
                let order = self.barrier.on_paused(server, paused, now);
                order.iter().for_each(|order| job.members.to_servers(order, out));
            }
            (Some(server), Message::CaughtUp(caught_up)) => {
                self.barrier.on_caught_up(server, caught_up)
            }
            _ => {}
        }
        Ok(false)
    }

    /// Gives the result once the pass is over, and its last checkpoint written.
    pub fn advance(
        &mut self,
        job: &mut Context,
        has_export: bool,
        now: Duration,
        out: &mut Effects,
    ) -> Result<Option<CallResult>, Failure> {
        let is_over = self.unfinished.is_empty();
        if is_over {
            self.tally.check_bad_rows()?;
        } else {
            self.share_lanes(job, out);
        }
        if self.tally.pass.trains {
            self.save_if_due(job, has_export, now, out)?;
        }
        self.report_progress(job, is_over, now, out);
        let owes_checkpoint =
            job.saver.is_dirty && self.tally.pass.trains && job.history.journal.is_none();
        Ok((is_over && !job.saver.is_busy() && !owes_checkpoint).then(|| self.result(job, out)))
    }

    /// Whether every server has applied the same batches, and will apply no more for now.
    pub fn is_level(&self) -> bool {
        self.barrier.is_level() || self.unfinished.is_empty()
    }

    /// Whether a server that is to terminate has no more to wait for.
    pub fn may_be_left(&self, saver: &Saver) -> bool {
        let is_saved = self.is_level() && !saver.is_dirty;
        let Pass { trains, is_short, .. } = self.tally.pass;
        !trains || (!saver.is_busy() && (is_saved || is_short || self.cannot_level()))
    }

    /// A trainer died between two servers, and none has come to make up for that.
    pub fn cannot_level(&self) -> bool {
        self.keeps_failing_to_level()
            || (self.barrier.is_open() && self.barrier.failures > 0 && !self.leases.has_trainers())
    }

    pub fn keeps_failing_to_level(&self) -> bool {
        self.barrier.is_open() && self.barrier.failures >= ATTEMPTS_BEFORE_LEAVING
    }

    pub fn has_open_lanes(&self) -> bool {
        self.tally.open_lanes().any(|is_open| is_open)
    }

    /// Where the lane is, or will be once the servers are level.
    pub fn cursor(&self, lane: usize) -> Option<Cursor> {
        let target = self.barrier.target(lane).map(Cursor::from);
        target.or_else(|| self.tally.position.cursors.get(lane).copied())
    }

    /// As a checkpoint would hold it now.
    pub fn progress(&self, Context { config, history, watch, .. }: &Context) -> CheckpointState {
        let Tally { pass, position, .. } = &self.tally;
        CheckpointState {
            fixed: pass.fixed.clone(),
            adjustable: pass.adjustable.clone(),
            position: position.clone(),
            reads_in_place: !config.data_rules.caches_parquet,
            streams: !config.data_rules.caches_streams,
            ..history.state(watch)
        }
    }

    fn announcement(&self, job: &Context, origin: Option<PassId>) -> Message {
        let Tally { pass, position, .. } = &self.tally;
        let start = |&Cursor { epoch, window, row }: &Cursor| Position {
            batches: 0,
            epoch,
            window,
            row,
            is_finished: epoch >= pass.epochs,
        };
        Message::BeginPass(BeginPass {
            pass: self.id,
            rule: self.rule.into(),
            lanes: position.cursors.iter().map(start).collect(),
            trains: pass.trains,
            depth: self.depth,
            steps: self.tally.steps(),
            step_offset: job.history.step_offset,
            checkpoint_every_steps: job.config.checkpoints.every_steps,
            origin,
            call: job.history.serial(),
            adapts_rates: pass.adapts_rates,
        })
    }

    fn describe(
        &self,
        mode: Mode,
        (trainers, threads): (u32, u32),
    ) -> impl Iterator<Item = String> {
        let (lanes, rows) = (self.tally.position.cursors.len() as u32, self.tally.pass.batch_size);
        let together = match mode {
            Mode::Sync => lanes,
            Mode::HalfAsync => lanes.div_ceil(trainers),
            _ => self.batches_per_update(lanes.min(threads)),
        };
        let (mode, global) = (mode.name(), u64::from(rows) * u64::from(together));
        let shape = format!(
            "{mode} training: {lanes} lanes of {rows} rows on {threads} threads, global batch size {global}"
        );
        let idle = || {
            format!(
                "warning: {threads} trainer threads but only {lanes} lanes, so some will idle; raise train.lanes, unless a GPU computes"
            )
        };
        std::iter::once(shape).chain((threads > lanes).then(idle))
    }

    fn batches_per_update(&self, concurrency: u32) -> u32 {
        if self.rule == Rule::Merge { batches_per_update(concurrency, self.depth) } else { 1 }
    }

    fn on_report(
        &mut self,
        report: &Report,
        job: &mut Context,
        now: Duration,
    ) -> Result<bool, Failure> {
        let (has_moved, holder) = (self.tally.add(report, now)?, |lane| self.leases.holder(lane));
        let lanes = report.lanes.iter().enumerate();
        self.awaited = lanes.filter(|(_, lane)| lane.is_awaited).map(|(lane, _)| lane).collect();
        self.has_paused |= report.has_paused;
        job.watch.await_only(self.awaited.iter().copied().filter_map(holder), now);
        if self.tally.pass.trains {
            job.watch.on_report(report, self.tally.pass.epochs, holder, now);
            job.saver.is_dirty |= has_moved;
        }
        Ok(has_moved)
    }

    fn share_lanes(
        &mut self,
        Context { members, calls, history, .. }: &Context,
        out: &mut Effects,
    ) {
        let in_pass = calls.makers(history.call());
        let in_pass = in_pass.filter_map(|peer| Some((peer, *members.trainers.get(&peer)?)));
        let Tally { pass, position, .. } = &self.tally;
        let is_open = |lane: usize| position.cursors[lane].epoch < pass.epochs;
        if let Some(fence) = self.leases.share(in_pass.collect(), is_open, out) {
            let batches_per_update = self.batches_per_update(fence.concurrency);
            members.to_servers(&Message::Fence(Fence { batches_per_update, ..fence }), out);
        }
    }

    /// Brings the servers level when a save needs that, and lets them go on afterwards.
    fn save_if_due(
        &mut self,
        job: &mut Context,
        has_export: bool,
        now: Duration,
        out: &mut Effects,
    ) -> Result<(), Failure> {
        let steps = self.tally.steps();
        let is_stopping = job.members.is_stopping && !self.tally.pass.is_short;
        let is_last = self.unfinished.is_empty() && job.history.journal.is_none();
        let is_due = job.saver.is_dirty
            && !job.mover.is_busy()
            && (job.saver.is_due(now, steps) || is_stopping || is_last);
        if is_due && self.is_level() && !job.saver.is_busy() {
            let state = serde_json::to_value(self.progress(job)).map_err(Failure::other)?;
            job.members.to_servers(&job.saver.begin_checkpoint(now, steps, state), out);
        }
        let Context { members, saver, mover, .. } = job;
        let may_pause = !saver.is_busy()
            && members.has_all_servers()
            && self.leases.unfenced().next().is_none();
        let order = if self.barrier.is_level() {
            (!is_stopping && !saver.is_exporting() && !mover.wants_level())
                .then(|| self.barrier.resume(now))
        } else if self.barrier.is_open() {
            let wants = (is_due || is_stopping || has_export || mover.wants_level())
                && !self.unfinished.is_empty();
            (wants && may_pause).then(|| self.barrier.pause(now)).flatten()
        } else {
            self.barrier.give_up_if_late(now)
        };
        order.iter().for_each(|order| members.to_servers(order, out));
        if std::mem::take(&mut self.has_paused) && self.barrier.is_open() {
            let first = members.map.groups[0].primary as usize;
            members.to_each([first], &Message::Resume(Resume { pass: self.id }), out);
        }
        Ok(())
    }

    fn report_progress(
        &mut self,
        job: &mut Context,
        is_over: bool,
        now: Duration,
        out: &mut Effects,
    ) {
        let Some(progress) = self.tally.progress(now, is_over) else { return };
        let (line, is_fed) =
            (metrics_line(&progress, job.generation.number), self.tally.pass.is_fed);
        let has_end = !is_fed && job.history.journal.is_none();
        job.watch.expected_examples = if has_end { progress.expected_examples } else { 0 };
        // A program that feeds batches shows its own progress.
        if !is_fed {
            job.members.to_trainers(&Message::Progress(progress), out);
        }
        job.watch.record_metrics(line, out);
    }

    fn result(
        &mut self,
        Context { history, generation, watch, .. }: &mut Context,
        out: &mut Effects,
    ) -> CallResult {
        let result = self.tally.result();
        if !self.tally.pass.trains && !self.tally.pass.calibrates {
            watch.on_scored(self.tally.plots());
        }
        if let CallResult::Validated(report) = &result {
            let earlier =
                history.results.iter().filter(|result| matches!(result, CallResult::Validated(_)));
            let (key, place) = match self.tally.pass.label.as_str() {
                "" => ("epoch", serde_json::json!(1 + earlier.count())),
                label => ("pass", label.into()),
            };
            let line = serde_json::json!({
                "generation": generation.number,
                key: place,
                "steps": self.tally.steps(),
                "validation": report,
            });
            watch.record_metrics(line, out);
        }
        result
    }
}

/// With how many of a lane's batches may be unapplied.
fn rule_of(mode: Mode, pass: &Pass) -> (Rule, u32) {
    match mode {
        _ if !pass.trains => (Rule::Push, 1),
        Mode::Sync => (Rule::Step, 1),
        // A program that feeds batches may pause after any, so no other batch may wait for it.
        Mode::Async { max_staleness } if !pass.is_fed => (Rule::Merge, max_staleness + 1),
        Mode::Async { .. } | Mode::HalfAsync => (Rule::Push, 1),
        Mode::Geo { .. } => (Rule::Trade, 1),
    }
}

/// After a rollback, lines of a later generation repeat earlier steps.
fn metrics_line(progress: &Progress, generation: u64) -> serde_json::Value {
    serde_json::json!({
        "generation": generation,
        "seconds": progress.seconds,
        "epoch": progress.epoch,
        "steps": progress.steps,
        "examples": progress.examples,
        "examples_per_second": progress.examples_per_second,
        "loss": progress.loss,
        "auc": progress.auc,
    })
}
