use crate::exact_sum::ExactSum;
use crate::groups::Groups;
use crate::ranking::{Bucket, Ranking};
use crate::{Curves, Score, TestReport};

/// A prediction counts as at least this far from being certainly wrong.
const LEAST_LIKELIHOOD: f64 = 1e-7;

/// What an output is, beside its label.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TaskKind {
    /// The probability of a label above 0.
    Binary,
    /// An estimate of the label.
    Regression,
    /// A probability for each class.
    Multiclass,
    /// A named loss, given as both prediction and label.
    Loss,
    /// How many items are ahead of the right one. The label is how many are recommended.
    Retrieval,
}

/// One output's rows. `weights` and `groups` may be empty.
#[derive(Debug, Clone, Copy, Default)]
pub struct Scored<'a> {
    pub predictions: &'a [f32],
    pub labels: &'a [f32],
    pub weights: &'a [f32],
    pub groups: &'a [u64],
}

impl Scored<'_> {
    pub fn row(self, at: usize) -> Self {
        let width = self.predictions.len() / self.labels.len();
        Self {
            predictions: &self.predictions[at * width..][..width],
            labels: &self.labels[at..=at],
            weights: self.weights.get(at..=at).unwrap_or_default(),
            groups: self.groups.get(at..=at).unwrap_or_default(),
        }
    }
}

#[derive(Debug, Clone)]
pub struct Scorer {
    kind: TaskKind,
    examples: u64,
    ranking: Ranking,
    /// Once a row has come with one.
    groups: Option<Groups>,
    most_rows: usize,
    /// These are weighted: 1, the two errors that the kind has, the prediction and the label.
    sums: [ExactSum; 5],
}

/// The scores of a test, by the names of its outputs and losses.
pub fn test_report(names: impl IntoIterator<Item = String>, scorers: &mut [Scorer]) -> TestReport {
    let (losses, tasks): (Vec<_>, Vec<_>) =
        names.into_iter().zip(scorers).partition(|(_, scorer)| scorer.kind == TaskKind::Loss);
    let tasks = Vec::from_iter(tasks.into_iter().map(|(name, scorer)| (name, scorer.score())));
    let score = tasks.first().map(|(_, score)| *score).unwrap_or_default();
    let mut report =
        TestReport { score, tasks: tasks.into_iter().collect(), ..TestReport::default() };
    for (name, scorer) in losses {
        report.score.examples = scorer.examples;
        report.losses.insert(name, scorer.score().predicted_mean.unwrap_or_default());
    }
    report
}

impl Scorer {
    /// For test results: AUC is exact up to a million distinct scores, and group AUC up to four
    /// million rows.
    pub fn exact(kind: TaskKind) -> Self {
        Self::with_buckets(kind, 1 << 20)
    }

    pub fn with_buckets(kind: TaskKind, most_buckets: usize) -> Self {
        let (ranking, sums) = (Ranking::new(most_buckets), Default::default());
        Self { kind, examples: 0, ranking, groups: None, most_rows: 4 * most_buckets, sums }
    }

    pub fn add(&mut self, Scored { predictions, labels, weights, groups }: Scored) {
        let surprise = |likelihood: f64| -likelihood.clamp(LEAST_LIKELIHOOD, 1.0).ln();
        let rows = predictions.chunks_exact((predictions.len() / labels.len().max(1)).max(1));
        for (at, (row, &label)) in rows.zip(labels).enumerate() {
            let weight = weights.get(at).map_or(1.0, |&weight| weight.into());
            let (predicted, actual) = (f64::from(row[0]), f64::from(label));
            let terms = match self.kind {
                TaskKind::Binary => {
                    let bucket = Bucket::new(row[0], label > 0.0, weight);
                    self.ranking.add(bucket);
                    if let Some(&group) = groups.get(at) {
                        self.groups
                            .get_or_insert_with(|| Groups::new(self.most_rows))
                            .add(group, bucket);
                    }
                    let likelihood = if label > 0.0 { predicted } else { 1.0 - predicted };
                    [1.0, surprise(likelihood), 0.0, predicted, f64::from(label > 0.0)]
                }
                TaskKind::Regression => [
                    1.0,
                    (predicted - actual).powi(2),
                    (predicted - actual).abs(),
                    predicted,
                    actual,
                ],
                TaskKind::Retrieval => {
                    let is_found = f64::from(predicted < actual);
                    [1.0, is_found, is_found / (predicted + 2.0).log2(), 0.0, actual]
                }
                TaskKind::Loss => [1.0, 0.0, 0.0, predicted, actual],
                TaskKind::Multiclass => {
                    let chosen = (0..row.len()).rev().max_by(|&a, &b| row[a].total_cmp(&row[b]));
                    let likelihood =
                        row.get(label as usize).map_or(0.0, |&likelihood| likelihood.into());
                    [1.0, surprise(likelihood), f64::from(chosen == Some(label as usize)), 0.0, 0.0]
                }
            };
            self.sums.iter_mut().zip(terms).for_each(|(sum, term)| sum.add(weight * term));
            self.examples += 1;
        }
    }

    pub fn examples(&self) -> u64 {
        self.examples
    }

    /// Only a binary output with both classes has them.
    pub fn curves(&mut self) -> Option<Curves> {
        self.ranking.curves()
    }

    pub fn score(&mut self) -> Score {
        let weight = self.sums[0].total().max(f64::MIN_POSITIVE);
        let [_, first, second, predicted, actual] =
            self.sums.each_ref().map(|sum| Some(sum.total() / weight + 0.0));
        let mut score = Score { examples: self.examples, ..Score::default() };
        match self.kind {
            TaskKind::Binary => {
                (score.auc, score.log_loss) = (self.ranking.auc().or(Some(0.5)), first);
                let entropy = |rate: f64| -rate * rate.ln() - (1.0 - rate) * (-rate).ln_1p();
                let entropy = actual.map(entropy).filter(|&entropy| entropy > 0.0);
                score.normalized_entropy = first.zip(entropy).map(|(loss, entropy)| loss / entropy);
                score.auprc = self.ranking.average_precision();
                score.calibration_error = Some(self.ranking.calibration_error());
                if let Some((auc, groups)) = self.groups.as_mut().map(Groups::auc) {
                    (score.group_auc, score.groups) = (auc, Some(groups));
                }
            }
            TaskKind::Regression => (score.rmse, score.mae) = (first.map(f64::sqrt), second),
            TaskKind::Multiclass => return Score { log_loss: first, accuracy: second, ..score },
            TaskKind::Retrieval => {
                let top = actual.map(|top| top.round() as u32);
                return Score { recall: first, ndcg: second, top, ..score };
            }
            TaskKind::Loss => {}
        }
        Score { predicted_mean: predicted, actual_mean: actual, ..score }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Prediction, label, weight and group.
    type Row = (f32, f32, f32, u64);

    fn score(kind: TaskKind, buckets: usize, rows: impl IntoIterator<Item = Row>) -> Score {
        let mut scorer = Scorer::with_buckets(kind, buckets);
        for (prediction, label, weight, group) in rows {
            scorer.add(Scored {
                predictions: &[prediction],
                labels: &[label],
                weights: &[weight],
                groups: &[group],
            });
        }
        scorer.score()
    }

    #[track_caller]
    fn assert_near<const N: usize>(found: [Option<f64>; N], wanted: [f64; N]) {
        assert!(
            found.iter().zip(wanted).all(|(found, wanted)| (found.unwrap() - wanted).abs() < 1e-6),
            "{found:?}"
        );
    }

    #[test]
    fn binary_scores_follow_their_definitions() {
        let rows = [(0.1, 0.0, 1.0, 1), (0.4, 1.0, 1.0, 1), (0.4, 0.0, 1.0, 2), (0.8, 1.0, 1.0, 3)];
        let found = score(TaskKind::Binary, 100, rows);
        let log_loss = -(0.9_f64 * 0.4 * 0.6 * 0.8).ln() / 4.0;
        assert_near([found.auc, found.log_loss, found.group_auc], [0.875, log_loss, 1.0]);
        assert_near(
            [found.predicted_mean, found.actual_mean, found.calibration_error],
            [0.425, 0.5, 0.125],
        );
        assert_eq!((found.examples, found.groups), (4, Some(1)));
        assert_eq!(score(TaskKind::Binary, 100, [(0.3, 1.0, 1.0, 0)]).auc, Some(0.5));
    }

    #[test]
    fn the_curves_follow_their_definitions() {
        let mut scorer = Scorer::exact(TaskKind::Binary);
        scorer.add(Scored {
            predictions: &[0.25, 0.5, 0.5, 0.75],
            labels: &[0.0, 1.0, 0.0, 1.0],
            ..Scored::default()
        });
        let Curves { roc, calibration } = scorer.curves().unwrap();
        assert_eq!(roc, [(0.0, 0.0), (0.0, 0.5), (0.5, 1.0), (1.0, 1.0)]);
        assert_eq!(calibration, [(0.25, 0.0), (0.5, 0.5), (0.75, 1.0)]);
    }

    #[test]
    fn a_weight_counts_as_that_many_rows() {
        let rows = [
            (0.1, 0.0, 2.0, 1),
            (0.2, 1.0, 3.0, 1),
            (0.3, 0.0, 1.0, 1),
            (0.9, 0.0, 0.0, 1),
            (0.5, 1.0, 1.0, 2),
            (0.6, 0.0, 1.0, 2),
        ];
        let repeated = rows.iter().flat_map(|row| vec![(row.0, row.1, 1.0, row.3); row.2 as usize]);
        let (weighted, repeated) =
            (score(TaskKind::Binary, 100, rows), score(TaskKind::Binary, 100, repeated));
        assert_near(
            [weighted.auc, weighted.log_loss, weighted.group_auc],
            [repeated.auc.unwrap(), repeated.log_loss.unwrap(), 0.5],
        );
    }

    #[test]
    fn regression_and_classes_have_their_own_scores() {
        let found = score(TaskKind::Regression, 2, [(1.0, 4.0, 1.0, 0), (-2.0, -6.0, 1.0, 0)]);
        assert_near([found.rmse, found.mae, found.actual_mean], [12.5_f64.sqrt(), 3.5, -1.0]);
        let mut scorer = Scorer::exact(TaskKind::Multiclass);
        scorer.add(Scored {
            predictions: &[0.2, 0.5, 0.3, 0.7, 0.1, 0.2],
            labels: &[1.0, 2.0],
            ..Scored::default()
        });
        let found = scorer.score();
        assert_near([found.accuracy, found.log_loss], [0.5, -(0.1_f64.ln()) / 2.0]);
        assert_eq!(found.auc, None);
    }

    #[test]
    fn bounded_scores_stay_close_and_ignore_the_order() {
        let row = |at: u32| {
            (at as f32 * 1e-8, f32::from(at * 7919 % 20_011 < at), 1.0, u64::from(at % 499))
        };
        let rows = (1..20_000).map(row);
        let (coarse, exact) = (
            score(TaskKind::Binary, 512, rows.clone()),
            score(TaskKind::Binary, 1 << 20, rows.clone()),
        );
        assert_eq!(coarse, score(TaskKind::Binary, 512, rows.rev()));
        assert!((coarse.auc.unwrap() - exact.auc.unwrap()).abs() < 1e-3);
        assert!(
            coarse.groups < Some(52)
                && (coarse.group_auc.unwrap() - exact.group_auc.unwrap()).abs() < 0.03
        );
    }
}
