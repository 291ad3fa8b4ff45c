//! What the coordinator notes to show it. Only whether a move would fit is decided from it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use oarlock_status::{Checkpoint, Curve, Lane, Plots};
use oarlock_table::SHARDS;
use oarlock_wire::proto::{Report, ShardMap, Vitals};

use crate::effects::{Effects, Job};
use crate::placement;
use crate::state::{CheckpointState, Cursor};

/// Older work counts for this much after each second, in the recent figures.
const FADING: f64 = 0.7;
const MAX_CHECKPOINTS: usize = 5;
const MAX_GPU_NAMES: usize = 8;

#[derive(Default)]
pub(crate) struct Watch {
    pub recent: Account,
    pub whole: Account,
    /// Whether the job has been training since `counted_at`.
    is_training: bool,
    counted_at: Duration,
    faded_at: Duration,
    /// The trainers that owe a push, each with the time since which none of its own has been applied.
    pub awaited: BTreeMap<u32, Duration>,
    pub vitals: BTreeMap<usize, (Vitals, Duration)>,
    /// Of the latest training pass, with its epochs and expected examples.
    pub lanes: Vec<Lane>,
    pub epochs: u32,
    pub expected_examples: u64,
    pub curve: Curve,
    /// Each with the time at which it was begun.
    pub checkpoints: VecDeque<(Checkpoint, Duration)>,
    pub plots: Vec<Plots>,
    pub reported_at: Duration,
    pub longest_pause_seconds: f64,
    /// The messages of a topic that have yet to be trained on.
    pub lag: Option<u64>,
    /// The kinds that have trained; until any batch has, those of the checkpoint.
    pub gpus: BTreeSet<String>,
    has_trained: bool,
}

/// Seconds of training, and what was done in them.
#[derive(Default)]
pub(crate) struct Account {
    pub seconds: f64,
    pub trainers: BTreeMap<u32, Spent>,
    /// Each server's seconds at work, and those that its reports cover.
    pub busy: BTreeMap<usize, [f64; 2]>,
    /// The sum over batches, their number, and the most.
    pub staleness: [f64; 3],
}

#[derive(Default, Clone, Copy)]
pub(crate) struct Spent {
    pub examples: f64,
    pub reading: f64,
    pub computing: f64,
    /// Part of `computing`.
    pub gpu: f64,
    pub holding_up: f64,
}

impl Watch {
    /// `is_training` holds from now until the next call.
    pub fn pass_time(&mut self, now: Duration, is_training: bool) {
        let seconds = (now - std::mem::replace(&mut self.counted_at, now)).as_secs_f64();
        if !std::mem::replace(&mut self.is_training, is_training) {
            self.faded_at = now;
            return;
        }
        for account in [&mut self.recent, &mut self.whole] {
            account.seconds += seconds;
            for &trainer in self.awaited.keys().filter(|_| self.awaited.len() == 1) {
                account.trainers.entry(trainer).or_default().holding_up += seconds;
            }
        }
        if now - self.faded_at >= Duration::from_secs(1) {
            self.recent.fade();
            self.faded_at = now;
        }
    }

    pub fn begin_training(&mut self, cursors: &[Cursor], epochs: u32) {
        self.lanes = vec![Lane::default(); cursors.len()];
        self.lanes.iter_mut().zip(cursors).for_each(|(lane, cursor)| place(lane, *cursor, epochs));
    }

    /// `holder` gives the index of a lane's trainer.
    pub fn on_report(
        &mut self,
        report: &Report,
        epochs: u32,
        holder: impl Fn(usize) -> Option<u32>,
        now: Duration,
    ) {
        for (number, (lane, reported)) in self.lanes.iter_mut().zip(&report.lanes).enumerate() {
            (lane.trainer, lane.batches) = (holder(number).or(lane.trainer), reported.batches);
            place(lane, reported.applied.unwrap_or_default().into(), epochs);
        }
        for outcome in &report.outcomes {
            for account in [&mut self.recent, &mut self.whole] {
                let spent = account.trainers.entry(outcome.trainer).or_default();
                spent.examples += outcome.examples as f64;
                spent.reading += seconds_in(outcome.reading_seconds);
                spent.computing += seconds_in(outcome.computing_seconds);
                spent.gpu += outcome.gpus.iter().map(|gpu| seconds_in(gpu.seconds)).sum::<f64>();
            }
            self.awaited.entry(outcome.trainer).and_modify(|since| *since = now);
            if outcome.examples > 0 && !std::mem::replace(&mut self.has_trained, true) {
                self.gpus.clear();
            }
            for gpu in &outcome.gpus {
                if self.gpus.len() < MAX_GPU_NAMES && !self.gpus.contains(&gpu.name) {
                    self.gpus.insert(format!("{:.256}", gpu.name));
                }
            }
        }
    }

    /// These are now the trainers that owe a push.
    pub fn await_only(&mut self, trainers: impl Iterator<Item = u32>, now: Duration) {
        let since = |trainer| (trainer, self.awaited.get(&trainer).copied().unwrap_or(now));
        self.awaited = trainers.map(since).collect();
    }

    pub fn resume(&mut self, state: Option<&CheckpointState>) {
        self.on_pause(state.map_or(0.0, |state| state.longest_pause_seconds));
        if let Some(state) = state.filter(|_| !self.has_trained) {
            self.gpus.clone_from(&state.gpus);
        }
    }

    pub fn device(&self) -> String {
        self.gpus
            .iter()
            .cloned()
            .reduce(|all, next| format!("{all}, {next}"))
            .unwrap_or("cpu".into())
    }

    /// In sync, the lane that a server lacks for a step which another has applied, by the servers
    /// that have spoken `since`. Its trainer stopped between the two, and all others wait for it.
    pub fn lane_behind(&self, since: Duration) -> Option<usize> {
        let recent = self.vitals.values().filter(|(_, heard_at)| *heard_at >= since);
        let mut steps = recent.filter_map(|(vitals, _)| vitals.step);
        let last = steps.clone().min_by_key(|step| step.batches)?;
        steps.any(|step| step.batches > last.batches).then_some(last.awaited_lane as usize)
    }

    pub fn on_vitals(&mut self, server: usize, vitals: Vitals, is_training: bool, now: Duration) {
        let since = self.vitals.get(&server).map_or(Duration::ZERO, |(_, then)| *then);
        for account in [&mut self.recent, &mut self.whole].into_iter().filter(|_| is_training) {
            let [busy, seconds] = account.busy.entry(server).or_default();
            (*busy, *seconds) =
                (*busy + seconds_in(vitals.busy_seconds), *seconds + (now - since).as_secs_f64());
            let [sum, batches, most] = &mut account.staleness;
            (*sum, *batches) =
                (*sum + vitals.staleness_sum as f64, *batches + vitals.batches as f64);
            *most = most.max(vitals.most_staleness as f64);
        }
        self.vitals.insert(server, (vitals, now));
    }

    /// The bytes of one copy of all rows, and the least that any holder has room for.
    pub fn usage(&self, map: &ShardMap) -> (u64, Option<u64>) {
        let loads = placement::loads(map);
        let known =
            || loads.iter().filter_map(|(server, load)| Some((self.vitals.get(server)?.0, load)));
        // A server may also have rows that it is about to drop, so the leanest is believed.
        let whole = |(vitals, [one, other]): (Vitals, &[u32; 2])| {
            (vitals.table_bytes as f64 / f64::from(one + other) * SHARDS as f64) as u64
        };
        (known().map(whole).min().unwrap_or(0), known().filter_map(|(vitals, _)| vitals.room).min())
    }

    pub fn on_pause(&mut self, seconds: f64) {
        self.longest_pause_seconds = self.longest_pause_seconds.max(seconds_in(seconds as f32));
    }

    pub fn record_metrics(&mut self, line: serde_json::Value, out: &mut Effects) {
        self.curve.add(&line);
        out.disk(Job::RecordMetrics(line));
    }

    pub fn on_checkpoint(&mut self, checkpoint: Checkpoint, begun_at: Duration) {
        self.checkpoints.drain(..(self.checkpoints.len() + 1).saturating_sub(MAX_CHECKPOINTS));
        self.checkpoints.push_back((checkpoint, begun_at));
    }

    /// A test's plots are not replaced by a validation's.
    pub fn on_scored(&mut self, plots: Vec<Plots>) {
        let is_test = |plots: &[Plots]| plots.iter().any(|plots| plots.data == "test");
        if is_test(&plots) || !is_test(&self.plots) {
            self.plots = plots;
        }
    }
}

impl Account {
    fn fade(&mut self) {
        let trainers = self.trainers.values_mut().flat_map(|spent| {
            [
                &mut spent.examples,
                &mut spent.reading,
                &mut spent.computing,
                &mut spent.gpu,
                &mut spent.holding_up,
            ]
        });
        let figures = trainers
            .chain(self.busy.values_mut().flatten())
            .chain(&mut self.staleness[..2])
            .chain([&mut self.seconds]);
        figures.for_each(|figure| *figure *= FADING);
    }
}

fn place(lane: &mut Lane, Cursor { epoch, window, row }: Cursor, epochs: u32) {
    (lane.epoch, lane.is_finished) = (epoch.saturating_add(1).min(epochs), epoch >= epochs);
    (lane.window, lane.row) = (window, row);
}

/// A peer's figure may be anything.
fn seconds_in(figure: f32) -> f64 {
    if (0.0..1e9).contains(&figure) { figure.into() } else { 0.0 }
}

#[test]
fn a_lane_is_behind_only_if_a_live_server_lacks_what_another_has_applied() {
    let mut watch = Watch::default();
    let mut hear = |server, (batches, awaited_lane), seconds| {
        let step = Some(oarlock_wire::proto::OpenStep { batches, awaited_lane });
        let (vitals, now) = (Vitals { step, ..Vitals::default() }, Duration::from_secs(seconds));
        watch.on_vitals(server, vitals, true, now);
        watch.lane_behind(now - Duration::from_secs(3))
    };
    assert_eq!([hear(0, (8, 2), 10), hear(1, (8, 2), 10)], [None, None]);
    assert_eq!([hear(0, (12, 0), 11), hear(0, (12, 0), 20)], [Some(2), None]);
}
