//! AUC and calibration, from the weight of each class at each score.

use serde::{Deserialize, Serialize};

/// Bins of equal weight over which the calibration error is taken.
const CALIBRATION_BINS: f64 = 10.0;
/// How far a ROC curve moves, in both rates together, between two of its points.
const ROC_SPACING: f64 = 0.01;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Curves {
    /// The false and the true positive rate, as the threshold falls.
    pub roc: Vec<(f64, f64)>,
    /// The predicted and the actual rate, in tenths of the rows by score.
    pub calibration: Vec<(f64, f64)>,
}

/// Exact up to a given number of distinct scores. Beyond that, scores lose low mantissa bits until
/// they fit, which keeps the resolution of small probabilities.
#[derive(Debug, Clone)]
pub(crate) struct Ranking {
    buckets: Vec<Bucket>,
    most_buckets: usize,
    dropped_bits: u32,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Bucket {
    pub score: u32,
    negatives: f64,
    positives: f64,
}

#[derive(Clone, Copy, Default)]
struct Bin {
    weight: f64,
    positives: f64,
    /// The positives that were predicted, less those that came.
    gap: f64,
}

impl Bucket {
    pub fn new(score: f32, is_positive: bool, weight: f64) -> Self {
        // Bits that sort as the floats do.
        let bits = (score + 0.0).to_bits();
        let (negatives, positives) = if is_positive { (0.0, weight) } else { (weight, 0.0) };
        Self { score: if bits >> 31 == 0 { bits | 1 << 31 } else { !bits }, negatives, positives }
    }

    pub fn weight(&self) -> f64 {
        self.negatives + self.positives
    }
}

impl Ranking {
    pub fn new(most_buckets: usize) -> Self {
        Self { buckets: Vec::new(), most_buckets: most_buckets.max(2), dropped_bits: 0 }
    }

    pub fn add(&mut self, bucket: Bucket) {
        if self.buckets.len() >= 2 * self.most_buckets {
            self.compact();
        }
        self.buckets.push(Bucket { score: bucket.score >> self.dropped_bits, ..bucket });
    }

    /// `None` if either class is absent.
    pub fn auc(&mut self) -> Option<f64> {
        self.compact();
        auc(&self.buckets)
    }

    /// The mean over the positives of the precision at each one's score. `None` if there is none.
    pub fn average_precision(&mut self) -> Option<f64> {
        self.compact();
        let (mut positives, mut all, mut sum) = (0.0, 0.0, 0.0);
        for bucket in self.buckets.iter().rev().filter(|bucket| bucket.weight() > 0.0) {
            (positives, all) = (positives + bucket.positives, all + bucket.weight());
            sum += bucket.positives * positives / all;
        }
        (positives > 0.0).then(|| sum / positives)
    }

    /// The mean gap between the predicted and the actual rate, over tenths of the rows by score.
    pub fn calibration_error(&mut self) -> f64 {
        let (bins, total) = self.bins();
        bins.iter().map(|bin| bin.gap.abs()).sum::<f64>() / total.max(f64::MIN_POSITIVE)
    }

    /// `None` if either class is absent.
    pub fn curves(&mut self) -> Option<Curves> {
        self.auc()?;
        let bins = self.bins().0.into_iter().filter(|bin| bin.weight > 0.0);
        let calibration =
            bins.map(|bin| ((bin.gap + bin.positives) / bin.weight, bin.positives / bin.weight));
        let total = |of: fn(&Bucket) -> f64| self.buckets.iter().map(of).sum::<f64>();
        let (negatives, positives) =
            (total(|bucket| bucket.negatives), total(|bucket| bucket.positives));
        let (mut roc, mut rates, mut due) = (vec![(0.0, 0.0)], (0.0, 0.0), ROC_SPACING);
        for bucket in self.buckets.iter().skip(1).rev() {
            rates =
                (rates.0 + bucket.negatives / negatives, rates.1 + bucket.positives / positives);
            if rates.0 + rates.1 >= due {
                roc.push((rates.0.min(1.0), rates.1.min(1.0)));
                due = rates.0 + rates.1 + ROC_SPACING;
            }
        }
        roc.push((1.0, 1.0));
        Some(Curves { roc, calibration: calibration.collect() })
    }

    /// With the weight of all rows.
    fn bins(&mut self) -> ([Bin; CALIBRATION_BINS as usize], f64) {
        self.compact();
        let total: f64 = self.buckets.iter().map(Bucket::weight).sum();
        let (mut bins, mut below) = ([Bin::default(); CALIBRATION_BINS as usize], 0.0);
        for bucket in &self.buckets {
            let middle = (u64::from(bucket.score) * 2 + 1) << self.dropped_bits >> 1;
            let predicted =
                middle.checked_sub(1 << 31).map_or(0.0, |bits| f32::from_bits(bits as u32));
            let bin = &mut bins
                [((CALIBRATION_BINS * below / total) as usize).min(CALIBRATION_BINS as usize - 1)];
            bin.gap += f64::from(predicted.min(1.0)) * bucket.weight() - bucket.positives;
            (bin.weight, bin.positives) =
                (bin.weight + bucket.weight(), bin.positives + bucket.positives);
            below += bucket.weight();
        }
        (bins, total)
    }

    /// Coarsens the scores until they fit.
    fn compact(&mut self) {
        loop {
            merge(&mut self.buckets);
            if self.buckets.len() <= self.most_buckets {
                return;
            }
            self.dropped_bits += 1;
            self.buckets.iter_mut().for_each(|bucket| bucket.score >>= 1);
        }
    }
}

/// Sorts the buckets, and joins those of one score.
pub(crate) fn merge(buckets: &mut Vec<Bucket>) {
    buckets.sort_unstable_by_key(|bucket| bucket.score);
    buckets.dedup_by(|next, kept| {
        if next.score == kept.score {
            kept.negatives += next.negatives;
            kept.positives += next.positives;
        }
        next.score == kept.score
    });
}

/// Of merged buckets.
pub(crate) fn auc(buckets: &[Bucket]) -> Option<f64> {
    histogram_auc(buckets.iter().map(|bucket| [bucket.positives, bucket.negatives]))
}

/// From the weights of the positives and the negatives at each score, as it rises. Ties count one
/// half. `None` if either class is absent.
pub fn histogram_auc(histogram: impl IntoIterator<Item = [f64; 2]>) -> Option<f64> {
    let (mut all_positives, mut all_negatives, mut wins) = (0.0, 0.0, 0.0);
    for [positives, negatives] in histogram {
        wins += positives * (all_negatives + negatives / 2.0);
        all_positives += positives;
        all_negatives += negatives;
    }
    let pairs = all_negatives * all_positives;
    (pairs > 0.0).then(|| wins / pairs)
}
