//! The coordinator during a pass over the data, for training or for testing.

use std::time::Duration;

use oarlock_graph::Mode;
use oarlock_wire::proto::{Deal, Fence, Pass, Progress};
use oarlock_wire::{Failure, MAX_LANES, Message};

use super::cut::{CallResult, Cursor, Cut, Position};
use super::grouping::Grouping;
use super::running::RunningPass;
use super::tally::Tally;
use super::{Coordinator, Stage};
use crate::disk::{DiskJob, Job};
use crate::node::{Effect, Effects};

/// In sync the model depends on the lanes, so their default must not depend on the cluster.
const SYNC_LANES: u32 = 4;
/// How long a pass waits for connected trainers that have yet to ask for it. Later ones get their
/// lanes by a new deal.
const STRAGGLERS: Duration = Duration::from_secs(2);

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
                self.describe_training(pass, lanes, (trainers, threads), out);
            }
        }
        if pass.trains && pass.edit.is_none() {
            self.watch.begin_training(&tally.position.cursors, pass.epochs);
            self.watch.epochs = pass.planned_epochs.max(pass.epochs);
        }
        self.saver.begin_pass(now, tally.steps());
        self.enter(Stage::Pass(Box::new(RunningPass::new(call as u32, tally, self.mode))), now);
        Ok(())
    }

    fn describe_training(
        &self,
        pass: &Pass,
        lanes: u32,
        (trainers, threads): (u32, u32),
        out: &mut Effects,
    ) {
        let together = Grouping::of(self.mode, pass).size(lanes as usize, trainers as usize);
        let (mode, rows) = (self.mode.name(), pass.batch_size);
        let global = u64::from(rows) * together as u64;
        self.note(format!("{mode} training: {lanes} lanes of {rows} rows on {threads} threads, global batch size {global}"), out);
        if threads > lanes {
            self.note(format!("warning: {threads} trainer threads but only {lanes} lanes, so some will idle; raise train.lanes"), out);
        }
    }

    pub(super) fn advance_pass(&mut self, now: Duration, out: &mut Effects) -> Result<(), Failure> {
        let is_over = self.commit_ready(now, out)?;
        self.report_progress(is_over, now, out);
        if is_over && !self.saver.is_busy() {
            self.end_pass(now, out);
        } else if !is_over && self.leaving.is_empty() {
            self.deal_if_needed(now, out);
        }
        Ok(())
    }

    /// Commits all that is ready, with any checkpoint that falls due. True once no lane is open.
    fn commit_ready(&mut self, now: Duration, out: &mut Effects) -> Result<bool, Failure> {
        let Stage::Pass(pass) = &mut self.stage else { return Ok(false) };
        let trains = pass.tally.pass.trains;
        let (saver, is_stopping) = (&mut self.saver, !self.leaving.is_empty());
        loop {
            let is_due = |steps| trains && !saver.is_busy() && saver.is_due(now, steps);
            // While a server waits to leave, nothing may be added to what its checkpoint holds.
            let commit = if is_stopping || saver.is_exporting() {
                None
            } else {
                let epochs = pass.tally.pass.epochs;
                pass.commit(now, is_due, |push, holder| {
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
                    gpus: self.watch.gpus.clone(),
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
                return Ok(is_over);
            }
        }
    }

    fn report_progress(&mut self, is_over: bool, now: Duration, out: &mut Effects) {
        let Stage::Pass(pass) = &mut self.stage else { return };
        let Some(progress) = pass.tally.progress(now, is_over) else { return };
        let line = metrics_line(&progress, self.generation);
        let has_end = !pass.tally.pass.is_fed && self.journal.is_none();
        self.watch.expected_examples = if has_end { progress.expected_examples } else { 0 };
        // A program that feeds batches shows its own progress.
        if !pass.tally.pass.is_fed {
            self.members.to_trainers(&Message::Progress(progress), out);
        }
        self.record_metrics(line, out);
    }

    fn end_pass(&mut self, now: Duration, out: &mut Effects) {
        let Stage::Pass(pass) = &mut self.stage else { return };
        let result = pass.tally.result();
        if !pass.tally.pass.trains {
            self.watch.on_scored(pass.tally.plots());
        }
        if let CallResult::Validated(report) = &result {
            let earlier =
                self.results.iter().filter(|result| matches!(result, CallResult::Validated(_)));
            let (key, place) = match pass.tally.pass.label.as_str() {
                "" => ("epoch", serde_json::json!(1 + earlier.count())),
                label => ("pass", label.into()),
            };
            let line = serde_json::json!({
                "generation": self.generation,
                key: place,
                "steps": pass.tally.steps(),
                "validation": report,
            });
            self.record_metrics(line, out);
        }
        self.complete(result, now);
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
        let deal = Deal { generation: self.generation, lease: self.lease + 1 };
        let Some(ledger) = pass.deal_among(&self.members, deal) else { return };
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
