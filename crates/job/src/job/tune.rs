//! Searches for better settings within a time budget, by stand-alone trials that validation judges.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use oarlock_fleet::{ErrorKind, signals};
use parking_lot::Mutex;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use toml::{Table, Value};

use super::Job;
use crate::fleet::{Course, RoleMaker};
use crate::{Error, Result};

/// Fewer earlier trials give no median to be pruned by.
const LEAST_RIVALS: usize = 3;
const PATIENCE: u32 = 2;

/// What [`Job::tune`] may spend.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct TuneOptions {
    /// For all trials together.
    pub time: Duration,
    /// The most trials, of which the first is the job as it is.
    pub trials: Option<usize>,
}

impl TuneOptions {
    /// With no limit on the trials but this `time`.
    pub fn new(time: Duration) -> Self {
        Self { time, trials: None }
    }
}

/// How one setting is varied.
enum Change {
    /// By up to this factor either way, within these bounds. A setting of 0 starts from the lower.
    Scale(f64, [f64; 2]),
    /// These are TOML.
    Among(&'static [&'static str]),
}

/// Those that the job has are varied.
const SETTINGS: [(&str, Change); 9] = [
    ("optimizer.sparse.learning_rate", Change::Scale(4.0, [1e-4, 1.0])),
    ("optimizer.sparse.initial_accumulator_value", Change::Scale(30.0, [1e-6, 10.0])),
    ("optimizer.sparse.weight_decay", Change::Scale(100.0, [1e-4, 0.1])),
    ("optimizer.dense.learning_rate", Change::Scale(4.0, [1e-5, 1.0])),
    ("optimizer.dense.weight_decay", Change::Scale(30.0, [1e-5, 0.01])),
    ("model.temperature", Change::Scale(1.6, [0.02, 1.0])),
    ("model.embedding_dim", Change::Scale(2.5, [2.0, 256.0])),
    ("model.dropout", Change::Among(&["0.0", "0.1", "0.3", "0.5"])),
    ("model.hidden", Change::Among(&["[32]", "[64, 32]", "[128, 64]", "[256, 128, 64]"])),
];

struct Trial {
    /// As `--set` takes them.
    changes: Vec<String>,
    /// After each epoch, the best validation score so far, turned so that higher is better.
    curve: Vec<f64>,
}

impl Job {
    /// The text of the best job file that a search finds, starting from this one with `overrides`.
    /// It needs validation data, and trains in this process and in a temporary folder.
    pub fn tune(
        path: impl AsRef<Path>,
        overrides: &[&str],
        options: &TuneOptions,
    ) -> Result<String> {
        let load = |changes: &[String]| {
            let changes = changes.iter().map(String::as_str);
            Self::load(&path, &Vec::from_iter(overrides.iter().copied().chain(changes)))
        };
        let (job, mut trials) = (load(&[])?, Vec::<Trial>::new());
        if job.resolved["data"].get("validation").is_none() {
            return Err(Error::usage(
                "tuning judges trials by `data.validation`; set that to files or a fraction",
            ));
        }
        let patience = job.stopping.patience.unwrap_or(PATIENCE);
        let base = vec![format!("train.early_stopping={patience}")];
        let deadline = Instant::now().checked_add(options.time);
        let deadline = deadline.ok_or_else(|| Error::usage("the time to tune for is too long"))?;
        let (mut chance, mut tried) = (SmallRng::seed_from_u64(job.data.options.seed), 0);
        while Instant::now() < deadline && options.trials.is_none_or(|most| tried < most) {
            let mut changes = best(&trials).map_or(base.clone(), |best| best.changes.clone());
            if tried > 0 {
                changes.extend(vary(&load(&changes)?.resolved, &mut chance));
            }
            tried += 1;
            let outcome = load(&changes).and_then(|job| job.try_out(&trials, deadline));
            match outcome {
                Ok(curve) => {
                    let (epochs, score) =
                        (curve.len(), curve.last().map_or(f64::NAN, |it| it.abs()));
                    tracing::info!("trial {tried}: {score:.4} after {epochs} epochs");
                    trials.extend((epochs > 0).then_some(Trial { changes, curve }));
                }
                Err(error) if tried == 1 || error.kind() == ErrorKind::Interrupted => {
                    return Err(error);
                }
                Err(error) => tracing::info!("trial {tried} failed: {error}"),
            }
        }
        let (Some(first), Some(best)) = (trials.first(), best(&trials)) else {
            return Err(Error::usage(
                "the time ran out before the job's first epoch ended; give more",
            ));
        };
        let mut tuned = load(&best.changes)?.resolved;
        let output = job.fleet.output.to_string_lossy();
        tuned.insert("output".into(), format!("{}-tuned", output.trim_end_matches('/')).into());
        let [was, now] = [first, best].map(|trial| trial.score().abs());
        let text = toml::to_string(&tuned).map_err(Error::other)?;
        Ok(format!(
            "# Written by `oarlock tune`: the best of {tried} trials scored {now:.4} in validation, and the job itself {was:.4}.\n{text}"
        ))
    }

    /// Stops once it is worse than the median of the `earlier` ones after as many epochs.
    fn try_out(mut self, earlier: &[Trial], deadline: Instant) -> Result<Vec<f64>> {
        let folder = tempfile::Builder::new().prefix("oarlock-tune-").tempdir()?;
        self.fleet.output = folder.path().join("run");
        (self.data.options.output, self.data.test) = Default::default();
        (self.stopping.refit, self.report) = (false, None);
        let rivals = Vec::from_iter(earlier.iter().map(|trial| trial.curve.clone()));
        let curve = Arc::new(Mutex::new(Vec::<f64>::new()));
        let seen = curve.clone();
        let pruner = move |score: f64| {
            let curve = &mut *seen.lock();
            let score = curve.last().map_or(score, |best| best.max(score));
            curve.push(score);
            !is_behind(curve, &rivals)
        };
        let course = Course { pruner: Some(Arc::new(pruner)), ..Course::default() };
        match signals::until(deadline, || self.train_as(RoleMaker::stand_alone(), course)) {
            Err(error) if Instant::now() < deadline => Err(error),
            _ => Ok(curve.lock().clone()),
        }
    }
}

impl Trial {
    fn score(&self) -> f64 {
        self.curve.last().copied().unwrap_or(f64::NEG_INFINITY)
    }
}

/// Of equal ones, the earliest.
fn best(trials: &[Trial]) -> Option<&Trial> {
    trials.iter().rev().max_by(|a, b| a.score().total_cmp(&b.score()))
}

/// A trial gets two epochs, since settings that learn slowly often end best.
fn is_behind(curve: &[f64], rivals: &[Vec<f64>]) -> bool {
    let at = |rival: &Vec<f64>| rival[curve.len().min(rival.len()) - 1];
    let ahead = rivals.iter().filter(|rival| at(rival) > curve[curve.len() - 1]).count();
    curve.len() >= 2 && rivals.len() >= LEAST_RIVALS && 2 * ahead > rivals.len()
}

/// Changes to a few of the settings that the `resolved` job has.
fn vary(resolved: &Table, chance: &mut SmallRng) -> Vec<String> {
    let root = Value::Table(resolved.clone());
    let present = SETTINGS.iter().filter_map(|(key, change)| {
        Some((key, change, key.split('.').try_fold(&root, |table, part| table.get(part))?))
    });
    let present = Vec::from_iter(present);
    let count = chance.random_range(1..=3);
    let chosen =
        Vec::from_iter((0..count).map(|_| &present[chance.random_range(0..present.len())]));
    let change = |&(key, change, now): &(&&str, &Change, &Value)| match *change {
        Change::Among(values) => format!("{key}={}", values[chance.random_range(0..values.len())]),
        Change::Scale(factor, [least, most]) => {
            let start = super::section::number_of(now).unwrap_or(0.0).max(least);
            let value = (start * factor.powf(chance.random_range(-1.0..1.0))).clamp(least, most);
            match key.ends_with("_dim") {
                true => format!("{key}={}", 2 * (value / 2.0).round() as u64),
                false => format!("{key}={value:.1e}"),
            }
        }
    };
    chosen.into_iter().map(change).collect()
}

#[test]
fn a_trial_is_pruned_once_most_others_were_ahead_of_it() {
    let rivals = [vec![0.6, 0.7, 0.8], vec![0.5, 0.65], vec![0.62]];
    assert!(!is_behind(&[0.1], &rivals), "its first epoch");
    assert!(is_behind(&[0.1, 0.64], &rivals));
    assert!(!is_behind(&[0.1, 0.66, 0.66], &rivals));
    assert!(!is_behind(&[0.1, 0.1], &rivals[..2]), "too few to judge by");
}
