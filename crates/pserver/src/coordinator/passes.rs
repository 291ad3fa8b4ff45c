//! The coordinator during a pass over the data, for training or for testing.

use std::time::Duration;

use oarlock_graph::Mode;
use oarlock_wire::proto::{Commit, Deal, Fence, Grant, Pass, Progress, Push, Staged, Step};
use oarlock_wire::{Failure, MAX_LANES, Message};

use super::cut::{CallResult, Cursor, Cut, Position};
use super::ledger::Ledger;
use super::members::Members;
use super::tally::Tally;
use super::{Coordinator, Stage};
use crate::disk::{DiskJob, Job};
use crate::node::{Effect, Effects, LinkId};

/// In sync the model depends on the lanes, so their default must not depend on the cluster.
const SYNC_LANES: u32 = 4;
/// How long a pass waits for connected trainers that have yet to ask for it. Later ones get their
/// lanes by a new deal.
const STRAGGLERS: Duration = Duration::from_secs(2);

pub(super) struct RunningPass {
    call: u32,
    pub tally: Tally,
    pub ledger: Option<Ledger>,
}

impl RunningPass {
    /// Once no server would take an older deal's push, the trainers may have their lanes.
    pub fn on_fenced(&mut self, server: usize, deal: Option<Deal>, run: u64, out: &mut Effects) {
        let Some(ledger) = self
            .ledger
            .as_mut()
            .filter(|ledger| deal == Some(ledger.deal) && ledger.unfenced.contains(&server))
        else {
            return;
        };
        ledger.unfenced.retain(|&other| other != server);
        if !ledger.unfenced.is_empty() {
            return;
        }
        let cursors = &self.tally.position.cursors;
        for &trainer in &ledger.trainers {
            let held = (0..)
                .zip(cursors)
                .zip(&ledger.holders)
                .filter(|(_, holder)| **holder == Some(trainer));
            let held = held.map(|((lane, &cursor), _)| (lane, cursor.into())).collect();
            out.send(
                trainer,
                Message::Grant(Grant {
                    deal,
                    call: self.call,
                    lanes: cursors.len() as u32,
                    cursors: held,
                    run,
                }),
            );
        }
    }

    pub fn on_staged(&mut self, server: usize, staged: Staged) {
        if let Some(ledger) = self.ledger.as_mut().filter(|ledger| staged.deal == Some(ledger.deal))
        {
            staged.pushes.into_iter().for_each(|push| ledger.stage(server, push));
        }
    }

    /// In a fed pass, the open lanes whose trainers are not in it.
    pub fn unfed_lanes(&self, members: &Members) -> impl Iterator<Item = u32> {
        let open = (0..)
            .zip(self.tally.open_lanes())
            .filter(|&(_, is_open)| is_open && self.tally.pass.is_fed);
        open.map(|(lane, _)| lane).filter(|&lane| self.feeder(lane, members).is_none())
    }

    /// The newest, if a trainer's old link has yet to time out.
    fn feeder(&self, lane: u32, members: &Members) -> Option<LinkId> {
        let callers = members.callers(self.call as usize);
        callers.filter(|(_, trainer)| trainer.index == lane).map(|(link, _)| link).last()
    }

    /// Takes every step that is ready, and stops early at one after which a checkpoint is due.
    fn commit(
        &mut self,
        mode: Option<Mode>,
        now: Duration,
        is_due: impl Fn(u64) -> bool,
        mut note: impl FnMut(&Push, LinkId),
    ) -> Result<Option<Commit>, Failure> {
        let Some(ledger) = &mut self.ledger else { return Ok(None) };
        let mut steps = Vec::new();
        while let Some(step) = ledger.next(mode) {
            self.tally.commit(step.iter().map(|(_, push)| push), now)?;
            for (id, push) in &step {
                ledger.holders[id.lane as usize].into_iter().for_each(|holder| note(push, holder));
            }
            for lane in step.iter().flat_map(|(_, push)| &push.spans).map(|span| span.lane as usize)
            {
                if self.tally.position.cursors[lane].epoch >= self.tally.pass.epochs {
                    ledger.holders[lane] = None;
                }
            }
            steps.push(Step {
                pushes: step.into_iter().map(|(id, _)| id).collect(),
                steps: self.tally.steps(),
            });
            if is_due(self.tally.steps()) {
                break;
            }
        }
        Ok((!steps.is_empty()).then_some(Commit { deal: Some(ledger.deal), steps }))
    }
}

impl Coordinator {
    pub(super) fn begin_pass(
        &mut self,
        pass: Pass,
        now: Duration,
        out: &mut Effects,
    ) -> Result<(), Failure> {
        let call = self.results.len();
        let threads: Vec<u32> =
            self.members.callers(call).map(|(_, trainer)| trainer.threads).collect();
        if threads.is_empty()
            || (threads.len() < self.members.trainers.len()
                && now - self.members.last_call_at < STRAGGLERS)
        {
            return Ok(());
        }
        let trainers = threads.len() as u32;
        let threads = threads.into_iter().fold(0, u32::saturating_add);
        let (mut position, is_opening) = (
            Position::default(),
            self.journal.is_none() && (pass.first_epoch == 0 || self.resume.is_some()),
        );
        let edit = pass.edit.clone().filter(|_| self.resume.is_none());
        if let Some(cut) = self.resume.take() {
            self.unapplied = cut.check_resume(&pass, self.was_finished, &self.output)?;
            position = cut.position;
        }
        let lanes = match (pass.lanes, position.cursors.len() as u32) {
            (0, 0) if pass.trains && self.mode == Mode::Sync => SYNC_LANES,
            (0, 0) => threads.min(MAX_LANES),
            (0, lanes) | (lanes, _) => lanes,
        };
        if lanes as usize != position.cursors.len() {
            position.cursors = vec![
                Cursor {
                    epoch: position.between_epochs().unwrap_or(pass.first_epoch),
                    ..Cursor::default()
                };
                lanes as usize
            ];
        }
        if let Some(edit) = &edit {
            position.cursors.iter_mut().for_each(|cursor| cursor.epoch = pass.epochs);
            self.members.to_servers(&Message::Edit(edit.clone()), out);
            self.saver.break_chain();
            self.saver.is_dirty = true;
        }

        if pass.trains && !pass.features.is_empty() {
            self.features = serde_json::from_str(&pass.features).ok();
        }
        let tally = Tally::new(pass, position, self.summary().train, now);
        let pass = &tally.pass;
        if pass.trains && (edit.is_some() || tally.open_lanes().any(|is_open| is_open)) {
            let job_file = if pass.job_file.is_empty() {
                String::new()
            } else {
                format!("{}lanes = {lanes}\n", pass.job_file)
            };
            out.push(Effect::Disk(DiskJob(Job::BeginTraining { job_file })));
            if std::mem::take(&mut self.was_finished) {
                self.note(
                    "resuming from checkpoint, to train the finished run further".into(),
                    out,
                );
            }
            if is_opening && !pass.is_fed && edit.is_none() {
                self.describe_training(lanes, pass.batch_size, (trainers, threads), out);
            }
        }
        if pass.trains && pass.edit.is_none() {
            self.watch.begin_training(&tally.position.cursors, pass.epochs);
            self.watch.epochs = pass.planned_epochs.max(pass.epochs);
        }
        self.saver.begin_pass(now, tally.steps());
        self.enter(
            Stage::Pass(Box::new(RunningPass { call: call as u32, tally, ledger: None })),
            now,
        );
        Ok(())
    }

    fn describe_training(
        &self,
        lanes: u32,
        rows: u32,
        (trainers, threads): (u32, u32),
        out: &mut Effects,
    ) {
        let together = match self.mode {
            Mode::Sync => lanes,
            Mode::HalfAsync => lanes.div_ceil(trainers),
            _ => 1,
        };
        let (mode, global) = (self.mode.name(), u64::from(rows) * u64::from(together));
        self.note(format!("{mode} training: {lanes} lanes of {rows} rows on {threads} threads, global batch size {global}"), out);
        if threads > lanes {
            self.note(format!("warning: {threads} trainer threads but only {lanes} lanes, so some will idle; raise train.lanes"), out);
        }
    }

    pub(super) fn advance_pass(&mut self, now: Duration, out: &mut Effects) -> Result<(), Failure> {
        let Stage::Pass(pass) = &mut self.stage else { return Ok(()) };
        let trains = pass.tally.pass.trains;
        let (saver, is_stopping) = (&mut self.saver, !self.leaving.is_empty());
        let is_over = loop {
            let is_due = |steps| trains && !saver.is_busy() && saver.is_due(now, steps);
            // While a server waits to leave, nothing may be added to what its checkpoint holds.
            let commit = if is_stopping || saver.is_exporting() {
                None
            } else {
                let epochs = pass.tally.pass.epochs;
                pass.commit(trains.then_some(self.mode), now, is_due, |push, holder| {
                    if let Some(trainer) = self.members.trainers.get(&holder).filter(|_| trains) {
                        self.watch.committed(push, trainer.index, epochs, now);
                    }
                })?
            };
            let (steps, is_over) =
                (pass.tally.steps(), !pass.tally.open_lanes().any(|is_open| is_open));
            let (has_committed, is_due) = (commit.is_some(), is_due(steps));
            if let Some(commit) = commit {
                self.members.to_servers(&Message::Commit(commit), out);
                self.moved_at = now;
                saver.is_dirty |= trains;
            }
            if is_over {
                pass.tally.check_bad_rows()?;
            }
            if saver.is_dirty
                && !saver.is_busy()
                && (is_due || is_stopping || (is_over && self.journal.is_none()))
            {
                let Tally { pass: spec, position, .. } = &pass.tally;
                let cut = Cut {
                    call: pass.call,
                    results: self.results.clone(),
                    fixed: spec.fixed.clone(),
                    adjustable: spec.adjustable.clone(),
                    position: position.clone(),
                    features: self.features.clone(),
                    journal: self.journal.clone(),
                    reads_in_place: !self.caches_parquet,
                };
                self.members.to_servers(
                    &saver.begin_checkpoint(
                        now,
                        steps,
                        serde_json::to_value(cut).map_err(Failure::other)?,
                    ),
                    out,
                );
            }
            if !has_committed {
                break is_over;
            }
        };

        let mut lines = Vec::new();
        if let Some(progress) = pass.tally.progress(now, is_over) {
            lines.push(metrics_line(&progress, self.generation));
            let has_end = !pass.tally.pass.is_fed && self.journal.is_none();
            self.watch.expected_examples = if has_end { progress.expected_examples } else { 0 };
            // A program that feeds batches shows its own progress.
            if !pass.tally.pass.is_fed {
                self.members.to_trainers(&Message::Progress(progress), out);
            }
        }
        if is_over && !self.saver.is_busy() {
            let result = pass.tally.result();
            if let CallResult::Validated(report) = &result {
                let epoch = 1 + self
                    .results
                    .iter()
                    .filter(|result| matches!(result, CallResult::Validated(_)))
                    .count();
                let (key, place) = match pass.tally.pass.label.as_str() {
                    "" => ("epoch", serde_json::json!(epoch)),
                    label => ("pass", label.into()),
                };
                let line = serde_json::json!({ "generation": self.generation, key: place, "steps": pass.tally.steps(), "validation": report });
                lines.push(line);
            }
            if !trains {
                self.watch.on_scored(pass.tally.plots());
            }
            self.complete(result, now);
        } else if !is_over && !is_stopping {
            self.deal_if_needed(now, out);
        }
        lines.into_iter().for_each(|line| self.record_metrics(line, out));
        Ok(())
    }

    /// Whenever a trainer comes or goes, all lanes are dealt anew from their committed cursors.
    /// What was staged is dropped and computed again, so nothing is applied twice or not at all.
    fn deal_if_needed(&mut self, now: Duration, out: &mut Effects) {
        let Stage::Pass(pass) = &mut self.stage else { return };
        let callers = || self.members.callers(pass.call as usize);
        if callers()
            .map(|(link, _)| link)
            .eq(pass.ledger.iter().flat_map(|ledger| ledger.trainers.iter().copied()))
        {
            return;
        }
        let trainers: Vec<(LinkId, u32)> =
            callers().map(|(link, trainer)| (link, trainer.threads)).collect();
        let (deal, servers) = (
            Deal { generation: self.generation, lease: self.lease + 1 },
            self.members.servers.len(),
        );
        let ledger = if pass.tally.pass.is_fed {
            // No other trainer has a fed lane's batches, so the deal waits for its own.
            if pass.unfed_lanes(&self.members).next().is_some() {
                return;
            }
            let holders = (0..)
                .zip(pass.tally.open_lanes())
                .map(|(lane, is_open)| pass.feeder(lane, &self.members).filter(|_| is_open));
            Ledger::held_by(deal, holders.collect(), &trainers, servers)
        } else {
            Ledger::new(deal, pass.tally.open_lanes(), &trainers, servers)
        };
        self.watch.heard_of = callers().map(|(_, trainer)| (trainer.index, now)).collect();
        (self.lease, pass.ledger) = (deal.lease, Some(ledger));
        self.members.to_servers(
            &Message::Fence(Fence {
                deal: Some(deal),
                lanes: pass.tally.position.cursors.len() as u32,
                steps: pass.tally.steps(),
            }),
            out,
        );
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
