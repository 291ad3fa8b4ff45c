//! Counts what a pass has applied: cursors, examples, bad rows and scores.

use std::time::Duration;

use oarlock_metrics::{Scored, Scorer, TaskKind, TrainReport, test_report};
use oarlock_status::Plots;
use oarlock_wire::Failure;
use oarlock_wire::proto::task::Kind;
use oarlock_wire::proto::{Pass, Progress, Report, Skipped};
use oarlock_wire::tensor::from_bytes;

use crate::state::{CallResult, PassState};

/// Training AUC is only for watching, so it is kept coarse.
const PROGRESS_BUCKETS: usize = 2048;
/// Examples scored for each report while training.
const PROGRESS_SAMPLE: u64 = 20_000;

pub(crate) struct Tally {
    pub pass: Pass,
    pub position: PassState,
    /// The training of the job's earlier passes.
    before: TrainReport,
    /// When this process took the pass up, and the seconds that it had run by then.
    taken_up: (Duration, f64),
    scorers: Vec<Scorer>,
    window: Window,
    bad_row: String,
}

/// What has happened since the last progress report.
#[derive(Default)]
struct Window {
    start: Duration,
    /// When its last examples were reported. They come in lumps, so a rate must end there too.
    end: Duration,
    examples: u64,
    loss_sum: f64,
}

impl Tally {
    pub fn new(pass: Pass, position: PassState, before: TrainReport, now: Duration) -> Self {
        let taken_up = (now, position.totals.train_seconds);
        let scorers = if pass.trains {
            vec![Scorer::with_buckets(TaskKind::Binary, PROGRESS_BUCKETS)]
        } else {
            let kinds = pass.tasks.iter().map(|task| match task.kind() {
                Kind::Binary => TaskKind::Binary,
                Kind::Regression => TaskKind::Regression,
                Kind::Multiclass => TaskKind::Multiclass,
                Kind::Loss => TaskKind::Loss,
                Kind::Retrieval => TaskKind::Retrieval,
            });
            kinds.map(Scorer::exact).collect()
        };
        Self {
            pass,
            position,
            before,
            taken_up,
            scorers,
            window: Window { start: now, ..Window::default() },
            bad_row: String::new(),
        }
    }

    /// The job's training steps so far.
    pub fn steps(&self) -> u64 {
        self.before.steps.saturating_add(if self.pass.trains {
            self.position.totals.steps
        } else {
            0
        })
    }

    /// Whether each lane has batches left.
    pub fn open_lanes(&self) -> impl Iterator<Item = bool> {
        self.position.cursors.iter().map(|cursor| cursor.epoch < self.pass.epochs)
    }

    /// Gives whether the report holds any batch.
    pub fn add(&mut self, report: &Report, now: Duration) -> Result<bool, Failure> {
        for (cursor, lane) in self.position.cursors.iter_mut().zip(&report.lanes) {
            *cursor = lane.applied.unwrap_or_default().into();
        }
        if let Some(earlier) = &report.earlier {
            earlier.skipped.iter().try_for_each(|skipped| self.skip(skipped))?;
            let totals = &mut self.position.totals;
            totals.examples = totals.examples.saturating_add(earlier.examples);
            let seconds = Some(report.earlier_seconds).filter(|it| (0.0..1e9).contains(it));
            self.taken_up = (now, self.taken_up.1 + seconds.unwrap_or(0.0));
        }
        for outcome in &report.outcomes {
            for scores in &outcome.scores {
                let scorer = self.scorers.get_mut(scores.task as usize);
                let wants =
                    |scorer: &&mut Scorer| !self.pass.trains || scorer.examples() < PROGRESS_SAMPLE;
                if let Some(scorer) = scorer.filter(wants) {
                    scorer.add(Scored {
                        predictions: &from_bytes(&scores.predictions).unwrap_or_default(),
                        labels: &from_bytes(&scores.labels).unwrap_or_default(),
                        weights: &from_bytes(&scores.weights).unwrap_or_default(),
                        groups: &from_bytes(&scores.groups).unwrap_or_default(),
                    });
                }
            }
            outcome.skipped.iter().try_for_each(|skipped| self.skip(skipped))?;
            let totals = &mut self.position.totals;
            totals.examples = totals.examples.saturating_add(outcome.examples);
            self.window.examples = self.window.examples.saturating_add(outcome.examples);
            self.window.loss_sum += outcome.loss_sum;
            self.window.end = now;
        }
        if report.outcomes.is_empty() && report.earlier.is_none() {
            return Ok(false);
        }
        // Not before, since the report may hold bad rows of an epoch that all lanes have now left.
        let first_epoch = self.first_epoch();
        self.position.skipped.retain(|&epoch, _| epoch.saturating_add(1) >= first_epoch);
        self.position.totals.steps = report.steps.saturating_sub(self.before.steps);
        self.position.totals.train_seconds =
            self.taken_up.1 + (now - self.taken_up.0).as_secs_f64();
        Ok(true)
    }

    /// Reports come less often as a job grows old, so that a month of them stays small.
    pub fn progress(&mut self, now: Duration, is_last: bool) -> Option<Progress> {
        let interval = ((now - self.taken_up.0) / 50)
            .clamp(Duration::from_millis(250), Duration::from_secs(10));
        let Window { start, end, examples, .. } = self.window;
        if !self.pass.trains || examples == 0 || !(is_last || end.saturating_sub(start) >= interval)
        {
            return None;
        }
        let window =
            std::mem::replace(&mut self.window, Window { start: end, ..Window::default() });
        let score = std::mem::replace(
            &mut self.scorers[0],
            Scorer::with_buckets(TaskKind::Binary, PROGRESS_BUCKETS),
        )
        .score();
        let totals: TrainReport = [self.before, self.position.totals].into_iter().sum();
        let epochs = self.pass.planned_epochs.max(self.pass.epochs);
        let expected = self
            .pass
            .estimated_rows
            .saturating_mul((epochs - self.pass.first_epoch).into())
            .saturating_add(self.before.examples);
        Some(Progress {
            epoch: self.first_epoch().saturating_add(1).min(self.pass.epochs),
            epochs,
            examples: totals.examples,
            expected_examples: if is_last && epochs == self.pass.epochs {
                totals.examples
            } else {
                expected.max(totals.examples.saturating_add(1))
            },
            steps: totals.steps,
            seconds: totals.train_seconds,
            examples_per_second: examples as f64 / (end - start).as_secs_f64().max(1e-6),
            loss: window.loss_sum / examples as f64,
            auc: score.auc.filter(|_| score.examples > 0),
            note: String::new(),
        })
    }

    /// Once every lane is done, the share of bad rows is known exactly.
    pub fn check_bad_rows(&self) -> Result<(), Failure> {
        let (totals, limit) = (self.position.totals, self.pass.max_bad_rows);
        let rows = totals.examples.saturating_add(totals.skipped_rows);
        if limit < 1.0 && totals.skipped_rows as f64 > limit * rows as f64 {
            return Err(self.too_many_bad_rows(
                totals.skipped_rows / u64::from(self.pass.epochs - self.pass.first_epoch),
            ));
        }
        Ok(())
    }

    pub fn result(&mut self) -> CallResult {
        if self.pass.trains {
            return CallResult::Trained([self.position.totals].into_iter().sum());
        }
        let mut report =
            test_report(self.pass.tasks.iter().map(|task| task.name.clone()), &mut self.scorers);
        report.skipped_rows = self.position.totals.skipped_rows;
        match self.pass {
            Pass { validates: true, .. } => CallResult::Validated(report),
            Pass { calibrates: true, .. } => CallResult::Calibrated(report),
            _ => CallResult::Tested(report),
        }
    }

    /// Of a test pass's outputs.
    pub fn plots(&mut self) -> Vec<Plots> {
        let data = if self.pass.validates { "validation" } else { "test" };
        let scorers = self.pass.tasks.iter().zip(&mut self.scorers);
        scorers
            .filter_map(|(task, scorer)| {
                Some(Plots { data: data.into(), task: task.name.clone(), curves: scorer.curves()? })
            })
            .collect()
    }

    fn skip(&mut self, skipped: &Skipped) -> Result<(), Failure> {
        if self.bad_row.is_empty() {
            tracing::warn!("skipping bad rows, such as {}", skipped.example);
        }
        self.bad_row.clone_from(&skipped.example);
        self.position.totals.skipped_rows =
            self.position.totals.skipped_rows.saturating_add(skipped.rows);
        let in_epoch = self.position.skipped.entry(skipped.epoch).or_default();
        *in_epoch = in_epoch.saturating_add(skipped.rows);
        let (in_epoch, limit) = (*in_epoch, self.pass.max_bad_rows);
        // A fraction stops the pass early only if the estimate of the rows leaves no doubt.
        let rows = (2.0 * self.pass.estimated_rows as f64)
            .max(self.position.totals.examples as f64 + in_epoch as f64)
            + 1000.0;
        if in_epoch as f64 > if limit < 1.0 { limit * rows } else { limit } {
            return Err(self.too_many_bad_rows(in_epoch));
        }
        Ok(())
    }

    fn too_many_bad_rows(&self, found: u64) -> Failure {
        let (limit, bad_row) = (self.pass.max_bad_rows, &self.bad_row);
        Failure::other(format!(
            "{found} bad rows in one pass are more than data.max_bad_rows ({limit}) allows. One of them: {bad_row}"
        ))
    }

    fn first_epoch(&self) -> u32 {
        self.position.cursors.iter().map(|cursor| cursor.epoch).min().unwrap_or(0)
    }
}

#[test]
fn a_steady_job_shows_a_steady_rate_however_its_reports_fall() {
    let pass = Pass { trains: true, epochs: 1, ..Pass::default() };
    let mut tally = Tally::new(pass, PassState::default(), TrainReport::default(), Duration::ZERO);
    let outcome = oarlock_wire::proto::Outcome { examples: 1000, ..Default::default() };
    let (report, mut rates) = (Report { outcomes: vec![outcome], ..Report::default() }, Vec::new());
    for milliseconds in (10..2000).step_by(10) {
        let now = Duration::from_millis(milliseconds);
        if milliseconds % 100 == 0 {
            tally.add(&report, now).unwrap();
        }
        rates.extend(tally.progress(now, false).map(|it| it.examples_per_second.round()));
    }
    assert_eq!(rates, [10_000.0; 6]);
}
