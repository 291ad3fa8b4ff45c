//! Scaling and buckets for a column of numbers.

use std::hint::select_unpredictable;

use serde::{Deserialize, Serialize};

/// Scaled values are clipped to this size. Saved models rely on it.
const CLIP: f64 = 3.0;
/// A column with no more distinct values than this, which recur, gets a bucket for each.
const FEW_VALUES: usize = 256;
const QUANTILES: usize = 32;
/// A value is frequent if it holds one in this many of the rows.
const FREQUENT_ONE_IN: usize = 200;
/// Fewer rows than this say too little to be worth a bucket.
const MIN_BUCKET_ROWS: usize = 8;

/// Saved with the model.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Numeric {
    center: f64,
    scale: f64,
    /// Ascending. A value's bucket is the number of edges at or below it.
    edges: Vec<f64>,
    /// Whether a value past the outermost edges also gets an [outer bucket](Self::outer_bucket).
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_open: bool,
}

impl Numeric {
    pub fn fit(values: Vec<f64>) -> Numeric {
        Numeric::fit_with(values, None)
    }

    /// If some values are fractions, `quantiles` replaces the usual rule. Those are measurements,
    /// whose exact values would tell a model little but which rows belong together.
    pub fn fit_with(mut values: Vec<f64>, quantiles: Option<usize>) -> Numeric {
        let quantiles = quantiles.filter(|_| values.iter().any(|value| value.fract() != 0.0));
        values.sort_unstable_by(f64::total_cmp);
        let center = values.get(values.len() / 2).copied().unwrap_or(0.0);
        // Values at the median are left out, or a column of mostly zeros would have no spread.
        let mut distances: Vec<f64> =
            values.iter().map(|value| (value - center).abs()).filter(|&gap| gap > 0.0).collect();
        distances.sort_unstable_by(f64::total_cmp);
        let scale = distances.get(distances.len() * 9 / 10).copied().unwrap_or(1.0);
        Numeric { center, scale, edges: bucket_edges(&values, quantiles), is_open: false }
    }

    pub fn without_buckets(self) -> Numeric {
        Numeric { edges: Vec::new(), ..self }
    }

    #[inline]
    pub fn scaled(&self, value: f64) -> f32 {
        ((value - self.center) / self.scale).clamp(-CLIP, CLIP) as f32
    }

    /// Several binary searches in step, so that none waits for its own comparisons.
    #[inline]
    pub fn buckets_of<const N: usize>(&self, values: [f64; N]) -> [usize; N] {
        let (edges, mut buckets, mut left) = (&self.edges[..], [0; N], self.edges.len() + 1);
        while left > 1 {
            let half = left / 2;
            for (bucket, value) in buckets.iter_mut().zip(values) {
                let is_above = edges[*bucket + half - 1] <= value;
                *bucket = select_unpredictable(is_above, *bucket + half, *bucket);
            }
            left -= half;
        }
        buckets
    }

    /// Buckets that go on without end, counted outwards from 1 and from -1. There are eight to each
    /// doubling of the distance. They need no fit, so no value ever moves to another.
    #[inline]
    pub fn outer_bucket(&self, value: f64) -> Option<i32> {
        let [least, most] =
            [self.edges.first(), self.edges.last()].map(|it| *it.unwrap_or(&self.center));
        if !self.is_open || (least..=most).contains(&value) {
            return None;
        }
        let distance = (value - most).max(least - value) / self.scale;
        // A float's exponent, and the first three bits of its fraction.
        let bucket = (((1.0 + distance).to_bits() - 1.0_f64.to_bits()) >> 49) as i32;
        (bucket > 0).then_some(if value > most { bucket } else { -bucket })
    }

    pub fn buckets(&self) -> usize {
        self.edges.len() + 1
    }

    pub fn is_sound(&self) -> bool {
        self.scale > 0.0
            && [self.center, self.scale].iter().chain(&self.edges).all(|value| value.is_finite())
            && self.edges.is_sorted_by(|a, b| a < b)
    }
}

/// Gives each frequent value a bucket to itself, and cuts the rest into quantiles.
fn bucket_edges(sorted: &[f64], quantiles: Option<usize>) -> Vec<f64> {
    let runs: Vec<&[f64]> = sorted.chunk_by(|a, b| a == b).collect();
    let counts = || runs.iter().map(|run| run.len());
    let frequent = if let Some(quantiles) = quantiles {
        (sorted.len() / quantiles.max(1)).max(MIN_BUCKET_ROWS)
    } else if runs.len() <= FEW_VALUES.min(sorted.len() / MIN_BUCKET_ROWS) {
        1
    } else {
        // The commonest value, often zero, would otherwise hide the spikes among the others.
        let others = sorted.len() - counts().max().unwrap_or(0);
        (others / FREQUENT_ONE_IN).max(MIN_BUCKET_ROWS)
    };
    let scattered: usize = counts().filter(|&count| count < frequent).sum();
    let quantile_rows =
        scattered.div_ceil(quantiles.unwrap_or(QUANTILES).max(1)).max(MIN_BUCKET_ROWS);

    let mut edges = Vec::new();
    let mut rows_in_bucket = 0;
    for (run, next) in runs.iter().zip(runs.iter().skip(1)) {
        rows_in_bucket += run.len();
        if run.len().max(next.len()) >= frequent || rows_in_bucket >= quantile_rows {
            // Halfway, so that a value outside the sample joins its nearest neighbour.
            edges.push(run[0].midpoint(next[0]).max(run[0].next_up()));
            rows_in_bucket = 0;
        }
    }
    edges
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Numeric {
        fn bucket(&self, value: f64) -> usize {
            self.buckets_of([value])[0]
        }
    }

    #[test]
    fn a_bucket_counts_the_edges_at_or_below_its_value() {
        for count in 0..40 {
            let edges = Vec::from_iter((0..count).map(f64::from));
            let numeric = Numeric { edges, ..Numeric::fit(Vec::new()) };
            let values: [f64; 85] = std::array::from_fn(|at| at as f64 / 2.0 - 1.0);
            let counted =
                values.map(|value| numeric.edges.iter().filter(|&&it| it <= value).count());
            assert_eq!(numeric.buckets_of(values), counted);
        }
    }

    fn is_alone(numeric: &Numeric, value: f64) -> bool {
        [value - 1.0, value + 1.0].iter().all(|&near| numeric.bucket(near) != numeric.bucket(value))
    }

    #[test]
    fn few_values_get_a_bucket_each() {
        let numeric = Numeric::fit((0..5000).map(|row| f64::from(row % 100)).collect());
        assert_eq!(numeric.buckets(), 100);
        assert!(is_alone(&numeric, 50.0));
    }

    #[test]
    fn continuous_values_get_quantiles() {
        let numeric = Numeric::fit((0..32_000).map(|row| f64::from(row).sqrt()).collect());
        assert_eq!(numeric.buckets(), QUANTILES);
    }

    #[test]
    fn only_fractions_get_the_quantiles_that_are_asked_for() {
        let values = |step| Vec::from_iter((0..5000).map(|row| f64::from(row % 100) * step));
        assert_eq!(Numeric::fit_with(values(0.1), Some(10)).buckets(), 10);
        assert_eq!(Numeric::fit_with(values(1.0), Some(10)).buckets(), 100);
        let mostly_zeros = Numeric::fit_with([values(0.1), vec![0.0; 90_000]].concat(), Some(9));
        assert_eq!((mostly_zeros.buckets(), mostly_zeros.bucket(0.1)), (10, 1));
    }

    #[test]
    fn spikes_stand_alone_among_mostly_zeros() {
        let amounts = (1..2000).map(f64::from).chain([999.0; 40]).chain(vec![0.0; 90_000]);
        let numeric = Numeric::fit(amounts.collect());
        assert!(is_alone(&numeric, 999.0));
        assert_ne!(numeric.bucket(0.0), numeric.bucket(1.0));
        assert!(numeric.buckets() < QUANTILES + 5);
        assert!((0.5..0.6).contains(&numeric.scaled(999.0)));
        assert_eq!((numeric.scaled(0.0), numeric.scaled(1e30)), (0.0, 3.0));
    }

    #[test]
    fn open_buckets_tell_values_apart_beyond_the_fitted_ones() {
        let winter = Numeric::fit((0..5000).map(|row| 15.0 + f64::from(row) / 125.0).collect());
        let open = Numeric { is_open: true, ..winter.clone() };
        let values = [-40.0, 0.0, 35.0, 60.0, 80.0, 98.0];
        assert_eq!(values.map(|it| winter.outer_bucket(it)), [None; 6]);
        assert_eq!(values.map(|it| open.outer_bucket(it).unwrap_or(0)), [-16, -7, 0, 2, 9, 13]);
        assert!(open.outer_bucket(f32::MAX.into()) > open.outer_bucket(1e30));
    }

    #[test]
    fn degenerate_columns_are_sound() {
        let neighbours = [[1.0; 20], [1f64.next_up(); 20], [-0.0; 20], [0.0; 20], [5e-324; 20]];
        for values in [vec![], vec![7.0; 50], neighbours.concat()] {
            assert!(Numeric::fit(values).is_sound());
        }
    }
}
