//! Describes the job as it is now.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use oarlock_graph::Mode;
use oarlock_status::{Checkpoint, Phase, Process, Role, Shares, Staleness, State, Status};
use oarlock_wire::proto::hello::Kind;

use super::running::RunningPass;
use super::watch::{Account, Spent};
use super::{Coordinator, Stage};
use crate::disk::{DiskJob, Job};
use crate::node::{Effect, Effects};

/// Servers report twice a second, and most batches take far less.
const SILENCE: Duration = Duration::from_secs(3);
/// So that a job that fails, or never ends, has a report too.
const REPORT_EVERY: Duration = Duration::from_secs(60);

impl Coordinator {
    pub fn status(&self, now: Duration) -> Status {
        let (phase, watch, mut summary) = (self.phase(), &self.watch, self.summary());
        let account = if phase == Phase::Finished { &watch.whole } else { &watch.recent };
        if let Some(pass) = self.training() {
            summary.train = [summary.train, pass.tally.position.totals].into_iter().sum();
        }
        let total = |of: fn(&Spent) -> f64| account.trainers.values().map(of).sum::<f64>();
        let mut processes = Vec::from_iter(
            (0..self.members.servers.len()).map(|index| self.server_status(index, account, now)),
        );
        processes.extend(self.trainer_statuses(account, now));
        // A trainer that has gone no longer waits.
        let threads = processes
            .iter()
            .filter(|process| process.state != State::Missing)
            .filter_map(|process| process.threads);
        let available = account.seconds * threads.map(f64::from).sum::<f64>();
        if phase == Phase::Finished {
            processes.iter_mut().for_each(|process| process.state = State::Finished);
        }
        let [sum, batches, _] = account.staleness;
        let aged = |(checkpoint, cut_at): &(Checkpoint, Duration)| Checkpoint {
            age_seconds: (now - *cut_at).as_secs_f64(),
            ..checkpoint.clone()
        };
        let status = Status {
            output: self.output.display().to_string(),
            phase,
            verdict: String::new(),
            summary,
            epoch: watch.lanes.iter().map(|lane| lane.epoch).min().unwrap_or(0),
            epochs: watch.epochs,
            expected_examples: watch.expected_examples,
            curve: watch.curve.points(),
            validation_auc: watch.curve.validation_auc.clone(),
            time: Shares::of(
                total(|spent| spent.reading),
                total(|spent| spent.computing),
                total(|spent| spent.gpu),
                available,
            )
            .filter(|_| total(|spent| spent.examples) > 0.0),
            processes,
            lanes: watch.lanes.clone(),
            staleness: Staleness {
                mean: sum / batches.max(1.0),
                max: watch.whole.staleness[2] as u64,
            },
            checkpoints: watch.checkpoints.iter().map(aged).collect(),
            plots: watch.plots.clone(),
        };
        status.judged()
    }

    /// Call it whenever anything may have changed.
    pub(super) fn keep_watch(&mut self, now: Duration, out: &mut Effects) {
        let ledger = self
            .training()
            .filter(|pass| pass.tally.open_lanes().any(|is_open| is_open))
            .and_then(|pass| pass.ledger.as_ref());
        let state = ledger.map(|ledger| {
            let mut awaited = ledger.awaited(1);
            let first = (self.mode == Mode::Sync && ledger.trainers.len() > 1)
                .then(|| awaited.next())
                .flatten();
            first
                .filter(|&first| awaited.all(|other| other == first))
                .and_then(|link| Some(self.members.trainers.get(&link)?.index))
        });
        self.watch.pass_time(now, state);
        let is_stopping = self.is_ready_to_leave();
        let has_stopped = !std::mem::replace(&mut self.watch.was_stopping, is_stopping)
            && is_stopping
            && self.generation > 0;
        if has_stopped || (state.is_some() && now - self.watch.reported_at >= REPORT_EVERY) {
            self.watch.reported_at = now;
            out.push(Effect::Disk(DiskJob(Job::Report(self.status(now).into()))));
        }
    }

    pub(super) fn record_metrics(&mut self, line: serde_json::Value, out: &mut Effects) {
        self.watch.curve.add(&line);
        out.push(Effect::Disk(DiskJob(Job::RecordMetrics(line))));
    }

    pub(super) fn training(&self) -> Option<&RunningPass> {
        match &self.stage {
            Stage::Pass(pass) if pass.tally.pass.trains => Some(pass),
            _ => None,
        }
    }

    fn phase(&self) -> Phase {
        match &self.stage {
            Stage::Gathering => Phase::Starting,
            Stage::Opening | Stage::Loading { .. } => Phase::Loading,
            _ if self.saver.is_exporting() => Phase::Saving,
            Stage::Idle => Phase::Idle,
            Stage::Pass(pass) if !pass.tally.pass.trains => Phase::Scoring,
            Stage::Pass(pass) if pass.tally.open_lanes().any(|is_open| is_open) => Phase::Training,
            Stage::Pass(_) | Stage::SavingModel | Stage::Checkpointing => Phase::Saving,
            Stage::Finishing { .. } | Stage::Finished { .. } | Stage::Released => Phase::Finished,
        }
    }

    fn server_status(&self, index: usize, account: &Account, now: Duration) -> Process {
        let (vitals, heard_at) = self.watch.vitals.get(&index).copied().unzip();
        let is_here = self.members.servers[index].is_some();
        let silent_seconds =
            silence(heard_at.filter(|_| is_here && self.phase() == Phase::Training), now);
        Process {
            role: Role::Server,
            index: index as u32,
            state: state(
                is_here,
                silent_seconds,
                !matches!(self.phase(), Phase::Starting | Phase::Idle),
            ),
            silent_seconds,
            rows: vitals.map(|vitals| vitals.rows),
            table_bytes: vitals.map(|vitals| vitals.table_bytes),
            resident_bytes: vitals.map(|vitals| vitals.resident_bytes).filter(|&bytes| bytes > 0),
            busy: account.busy.get(&index).and_then(|&[busy, seconds]| share(busy, seconds)),
            ..Process::default()
        }
    }

    fn trainer_statuses(&self, account: &Account, now: Duration) -> Vec<Process> {
        let ledger = if let Stage::Pass(pass) = &self.stage { pass.ledger.as_ref() } else { None };
        let holders = BTreeSet::from_iter(
            ledger.iter().flat_map(|ledger| ledger.holders.iter().flatten().copied()),
        );
        // A geo trainer is heard of only when it trades.
        let is_timed = self.phase() == Phase::Training && !self.mode.is_geo();
        let timed = self.training().filter(|_| is_timed);
        let awaited = BTreeSet::from_iter(timed.into_iter().flat_map(RunningPass::awaited));
        let here = BTreeMap::from_iter(
            self.members
                .trainers
                .iter()
                .map(|(link, trainer)| (trainer.index, (link, trainer.threads))),
        );
        let trainers = self.members.known(Kind::Trainer).map(|index| {
            let ((link, threads), spent) =
                (here.get(&index).copied().unzip(), account.trainers.get(&index));
            let heard_at = self
                .watch
                .heard_of
                .get(&index)
                .filter(|_| link.is_some_and(|link| awaited.contains(link)));
            let silent_seconds = silence(heard_at.copied(), now);
            Process {
                role: Role::Trainer,
                index,
                state: state(
                    link.is_some(),
                    silent_seconds,
                    link.is_some_and(|link| holders.contains(link)),
                ),
                silent_seconds,
                threads,
                examples_per_second: spent
                    .filter(|_| account.seconds > 0.0)
                    .map(|spent| spent.examples / account.seconds),
                time: spent.zip(threads).and_then(|(spent, threads)| {
                    Shares::of(
                        spent.reading,
                        spent.computing,
                        spent.gpu,
                        account.seconds * f64::from(threads),
                    )
                }),
                holding_up: spent
                    .filter(|_| self.mode == Mode::Sync && here.len() > 1 && link.is_some())
                    .and_then(|spent| share(spent.holding_up, account.seconds)),
                ..Process::default()
            }
        });
        let heters = self.members.known(Kind::Heter).map(|index| {
            let is_here = self.members.heters.values().any(|&(other, _)| other == index);
            Process {
                role: Role::HeterWorker,
                index,
                state: state(is_here, None, self.phase() == Phase::Training),
                ..Process::default()
            }
        });
        trainers.chain(heters).collect()
    }
}

fn share(part: f64, seconds: f64) -> Option<f64> {
    (seconds > 0.0).then(|| (part / seconds).min(1.0))
}

fn silence(heard_at: Option<Duration>, now: Duration) -> Option<f64> {
    Some(now - heard_at?).filter(|&time| time >= SILENCE).map(|time| time.as_secs_f64())
}

fn state(is_here: bool, silent_seconds: Option<f64>, has_work: bool) -> State {
    match (is_here, silent_seconds, has_work) {
        (false, ..) => State::Missing,
        (_, Some(_), _) => State::Silent,
        (.., true) => State::Working,
        _ => State::Idle,
    }
}
