//! What the coordinator notes only to show it. No decision depends on any of it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use oarlock_status::{Checkpoint, Curve, Lane, Plots};
use oarlock_wire::proto::{Push, Vitals};

use super::cut::{Cursor, Cut};

/// Older work counts for this much after each second, in the recent figures.
const FADING: f64 = 0.7;
const MAX_CHECKPOINTS: usize = 5;
const MAX_GPU_NAMES: usize = 8;

#[derive(Default)]
pub(super) struct Watch {
    pub recent: Account,
    pub whole: Account,
    /// Since `counted_at`: whether the job has been training, and the one trainer that a step awaits.
    state: Option<Option<u32>>,
    counted_at: Duration,
    faded_at: Duration,
    /// When each trainer last had a batch staged or committed, or was dealt its lanes.
    pub heard_of: BTreeMap<u32, Duration>,
    pub vitals: BTreeMap<usize, (Vitals, Duration)>,
    /// Of the latest training pass, with its epochs and expected examples.
    pub lanes: Vec<Lane>,
    pub epochs: u32,
    pub expected_examples: u64,
    pub curve: Curve,
    /// Each with the time of its cut.
    pub checkpoints: VecDeque<(Checkpoint, Duration)>,
    pub plots: Vec<Plots>,
    pub reported_at: Duration,
    pub was_stopping: bool,
    /// The kinds that have trained; until any batch has, those of the checkpoint.
    pub gpus: BTreeSet<String>,
    has_trained: bool,
}

/// Seconds of training, and what was done in them.
#[derive(Default)]
pub(super) struct Account {
    pub seconds: f64,
    pub trainers: BTreeMap<u32, Spent>,
    /// Each server's seconds at work, and those that its reports cover.
    pub busy: BTreeMap<usize, [f64; 2]>,
    /// The sum over batches, their number, and the most.
    pub staleness: [f64; 3],
}

#[derive(Default, Clone, Copy)]
pub(super) struct Spent {
    pub examples: f64,
    pub reading: f64,
    pub computing: f64,
    /// Part of `computing`.
    pub gpu: f64,
    pub holding_up: f64,
}

impl Watch {
    /// `state` holds from now until the next call.
    pub fn pass_time(&mut self, now: Duration, state: Option<Option<u32>>) {
        let seconds = (now - std::mem::replace(&mut self.counted_at, now)).as_secs_f64();
        let Some(awaited) = std::mem::replace(&mut self.state, state) else {
            self.faded_at = now;
            return;
        };
        for account in [&mut self.recent, &mut self.whole] {
            account.seconds += seconds;
            awaited.iter().for_each(|&trainer| {
                account.trainers.entry(trainer).or_default().holding_up += seconds
            });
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

    pub fn committed(&mut self, push: &Push, trainer: u32, epochs: u32, now: Duration) {
        let Some(outcome) = &push.outcome else { return };
        for (span, &cursor) in push.spans.iter().zip(&outcome.cursors) {
            if let Some(lane) = self.lanes.get_mut(span.lane as usize) {
                let batches =
                    if push.examples > 0 { span.end.saturating_sub(span.first) } else { 0 };
                (lane.trainer, lane.batches) =
                    (Some(trainer), lane.batches.saturating_add(batches));
                place(lane, cursor.into(), epochs);
            }
        }
        for account in [&mut self.recent, &mut self.whole] {
            let spent = account.trainers.entry(trainer).or_default();
            spent.examples += push.examples as f64;
            spent.reading += seconds_in(outcome.reading_seconds);
            spent.computing += seconds_in(outcome.computing_seconds);
            spent.gpu += outcome.gpus.iter().map(|gpu| seconds_in(gpu.seconds)).sum::<f64>();
        }
        self.heard_of.insert(trainer, now);
        if push.examples > 0 && !std::mem::replace(&mut self.has_trained, true) {
            self.gpus.clear();
        }
        for gpu in &outcome.gpus {
            if self.gpus.len() < MAX_GPU_NAMES && !self.gpus.contains(&gpu.name) {
                self.gpus.insert(format!("{:.256}", gpu.name));
            }
        }
    }

    pub fn resume(&mut self, cut: Option<&Cut>) {
        if let Some(cut) = cut.filter(|_| !self.has_trained) {
            self.gpus.clone_from(&cut.gpus);
        }
    }

    pub fn device(&self) -> String {
        self.gpus
            .iter()
            .cloned()
            .reduce(|all, next| format!("{all}, {next}"))
            .unwrap_or("cpu".into())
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

    pub fn on_checkpoint(&mut self, checkpoint: Checkpoint, cut_at: Duration) {
        self.checkpoints.drain(..(self.checkpoints.len() + 1).saturating_sub(MAX_CHECKPOINTS));
        self.checkpoints.push_back((checkpoint, cut_at));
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
