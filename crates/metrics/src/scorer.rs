use crate::Score;

/// Log loss is summed in fixed point, so that the order of the examples changes no bit.
const LOSS_UNIT: f64 = (1_u64 << 40) as f64;
/// A prediction counts as at least this far from being certainly wrong.
const LEAST_LIKELIHOOD: f64 = 1e-7;

/// Scores predictions against 0/1 labels, in bounded memory and whatever their order.
///
/// AUC is exact up to a given number of distinct scores. Beyond that, scores lose low mantissa bits
/// until they fit, which keeps the resolution of small probabilities.
#[derive(Debug, Clone)]
pub struct Scorer {
    buckets: Vec<Bucket>,
    most_buckets: usize,
    dropped_bits: u32,
    examples: u64,
    loss: u128,
}

#[derive(Debug, Clone, Copy)]
struct Bucket {
    score: u32,
    negatives: u64,
    positives: u64,
}

impl Scorer {
    /// For test results: exact up to a million distinct scores, in at most 48 MiB.
    pub fn exact() -> Self {
        Self::with_buckets(1 << 20)
    }

    pub fn with_buckets(most_buckets: usize) -> Self {
        Self {
            buckets: Vec::new(),
            most_buckets: most_buckets.max(2),
            dropped_bits: 0,
            examples: 0,
            loss: 0,
        }
    }

    pub fn add(&mut self, probabilities: &[f32], labels: &[f32]) {
        for (&probability, &label) in probabilities.iter().zip(labels) {
            if self.buckets.len() >= 2 * self.most_buckets {
                self.compact();
            }
            let is_positive = label > 0.0;
            let likelihood =
                if is_positive { f64::from(probability) } else { 1.0 - f64::from(probability) };
            self.loss +=
                u128::from((-likelihood.clamp(LEAST_LIKELIHOOD, 1.0).ln() * LOSS_UNIT) as u64);
            self.examples += 1;
            let score = ordered_bits(probability) >> self.dropped_bits;
            self.buckets.push(Bucket {
                score,
                negatives: u64::from(!is_positive),
                positives: u64::from(is_positive),
            });
        }
    }

    pub fn examples(&self) -> u64 {
        self.examples
    }

    pub fn score(&mut self) -> Score {
        self.compact();
        let (mut negatives, mut positives, mut doubled_wins) = (0_u128, 0_u128, 0_u128);
        for bucket in &self.buckets {
            doubled_wins +=
                u128::from(bucket.positives) * (2 * negatives + u128::from(bucket.negatives));
            negatives += u128::from(bucket.negatives);
            positives += u128::from(bucket.positives);
        }
        let pairs = negatives * positives;
        Score {
            examples: self.examples,
            auc: if pairs == 0 { 0.5 } else { doubled_wins as f64 / (2 * pairs) as f64 },
            log_loss: self.loss as f64 / LOSS_UNIT / self.examples.max(1) as f64,
        }
    }

    /// Sorts the buckets and merges equal scores, coarsening them until they fit.
    fn compact(&mut self) {
        self.buckets.sort_unstable_by_key(|bucket| bucket.score);
        loop {
            self.buckets.dedup_by(|next, kept| {
                if next.score == kept.score {
                    kept.negatives += next.negatives;
                    kept.positives += next.positives;
                }
                next.score == kept.score
            });
            if self.buckets.len() <= self.most_buckets {
                return;
            }
            self.dropped_bits += 1;
            self.buckets.iter_mut().for_each(|bucket| bucket.score >>= 1);
        }
    }
}

/// Bits that sort as the floats do.
fn ordered_bits(value: f32) -> u32 {
    let bits = (value + 0.0).to_bits();
    if bits >> 31 == 0 { bits | 1 << 31 } else { !bits }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn score(buckets: usize, pairs: impl Iterator<Item = (f32, f32)>) -> Score {
        let mut scorer = Scorer::with_buckets(buckets);
        pairs.for_each(|(probability, label)| scorer.add(&[probability], &[label]));
        scorer.score()
    }

    #[test]
    fn ties_count_one_half() {
        let found = score(100, [(0.1, 0.0), (0.4, 1.0), (0.4, 0.0), (0.8, 1.0)].into_iter());
        assert_eq!((found.examples, found.auc), (4, 0.875));
        assert!((found.log_loss + (0.9_f64 * 0.4 * 0.6 * 0.8).ln() / 4.0).abs() < 1e-7);
        assert_eq!(score(100, [(0.3, 1.0)].into_iter()).auc, 0.5);
    }

    #[test]
    fn coarse_buckets_stay_close_and_ignore_the_order() {
        let pairs =
            (1..20_000_u32).map(|at| (at as f32 * 1e-8, f32::from(at * 7919 % 20_011 < at)));
        let coarse = score(256, pairs.clone());
        assert_eq!(coarse, score(256, pairs.clone().rev()));
        assert!((coarse.auc - score(1 << 20, pairs).auc).abs() < 1e-3);
    }
}
