//! How well one column predicts the label by itself.

use std::collections::HashMap;
use std::hash::Hash;

use oarlock_metrics::{Scored, Scorer, TaskKind};

const BINS: usize = 32;

/// The AUC of each level's rate in one half of the rows, on the other half.
pub(super) fn of_levels<T: Hash + Eq>(levels: &[T], truths: &[Option<bool>]) -> f64 {
    // Runs of rows, as alternate rows may well alternate in their labels too.
    let half = |at: usize| at / 7 % 2;
    let rows = || {
        levels
            .iter()
            .zip(truths)
            .enumerate()
            .filter_map(|(at, (level, truth))| Some((half(at), level, f32::from((*truth)?))))
    };
    let prior = rows().map(|(_, _, label)| label).sum::<f32>() / rows().count().max(1) as f32;
    let mut seen = HashMap::<(usize, &T), (f32, f32)>::new();
    for (half, level, label) in rows() {
        let (positives, count) = seen.entry((half, level)).or_default();
        (*positives, *count) = (*positives + label, *count + 1.0);
    }
    let mut scorer = Scorer::exact(TaskKind::Binary);
    for (half, level, label) in rows() {
        let (positives, count) = seen.get(&(1 - half, level)).copied().unwrap_or_default();
        scorer.add(Scored {
            predictions: &[(positives + prior) / (count + 1.0)],
            labels: &[label],
            ..Scored::default()
        });
    }
    scorer.score().auc.unwrap_or(0.5)
}

/// With the numbers' quantiles as the levels.
pub(super) fn of_numbers(numbers: &[Option<f64>], truths: &[Option<bool>]) -> f64 {
    let mut sorted: Vec<f64> = numbers.iter().flatten().copied().collect();
    sorted.sort_by(f64::total_cmp);
    let bin = |number: f64| sorted.partition_point(|&other| other < number) * BINS / sorted.len();
    of_levels(&numbers.iter().map(|number| number.map(bin)).collect::<Vec<_>>(), truths)
}
