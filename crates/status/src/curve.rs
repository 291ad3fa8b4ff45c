//! The training figures over a whole job, in bounded memory.

use serde::{Deserialize, Serialize};
use serde_json::Value;

const MAX_POINTS: usize = 600;

/// A training line of `metrics.jsonl`, or the mean of several.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Point {
    pub steps: u64,
    pub examples_per_second: f64,
    pub loss: f64,
    pub auc: Option<f64>,
}

type Series = (&'static str, fn(&Point) -> Option<f64>);

impl Point {
    pub(crate) const SERIES: [Series; 3] = [
        ("Loss", |point| Some(point.loss)),
        ("AUC", |point| point.auc),
        ("Throughput", |point| Some(point.examples_per_second)),
    ];
}

#[derive(Debug, Clone, Default)]
pub struct Curve {
    /// Each with the number of lines in it.
    points: Vec<(Point, f64)>,
    pub validation_auc: Vec<(u64, f64)>,
}

impl Curve {
    /// Takes any line of `metrics.jsonl`. One that repeats earlier steps replaces what came since.
    pub fn add(&mut self, line: &Value) {
        if let Some((steps, auc)) = line["steps"].as_u64().zip(line["validation"]["auc"].as_f64()) {
            self.validation_auc.retain(|&(earlier, _)| earlier < steps);
            if self.validation_auc.len() >= MAX_POINTS {
                self.validation_auc = self.validation_auc.iter().copied().step_by(2).collect();
            }
            self.validation_auc.push((steps, auc));
        }
        let Ok(point) = Point::deserialize(line) else { return };
        self.points
            .truncate(self.points.partition_point(|(earlier, _)| earlier.steps < point.steps));
        self.validation_auc.retain(|&(earlier, _)| earlier < point.steps);
        self.points.push((point, 1.0));
        if self.points.len() > MAX_POINTS {
            self.thin_out(1 + point.steps / (MAX_POINTS as u64 / 2));
        }
    }

    pub fn points(&self) -> Vec<Point> {
        self.points.iter().map(|(point, _)| *point).collect()
    }

    fn thin_out(&mut self, spacing: u64) {
        self.points.dedup_by(|(next, added), (kept, lines)| {
            let joins = next.steps / spacing == kept.steps / spacing;
            if joins {
                *lines += *added;
                let mean = |old: f64, new: f64| old + (new - old) * *added / *lines;
                *kept = Point {
                    steps: next.steps,
                    examples_per_second: mean(kept.examples_per_second, next.examples_per_second),
                    loss: mean(kept.loss, next.loss),
                    auc: kept.auc.zip(next.auc).map(|(old, new)| mean(old, new)),
                };
            }
            joins
        });
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_long_job_stays_evenly_covered_and_a_rollback_replaces_its_end() {
        let mut curve = Curve::default();
        let line =
            |steps: u64| json!({ "steps": steps, "examples_per_second": 1, "loss": steps % 2 });
        (1..=20_000).for_each(|steps| curve.add(&line(steps)));
        let points = curve.points();
        assert!(
            points.len() <= MAX_POINTS
                && points.windows(2).all(|pair| pair[1].steps - pair[0].steps < 20_000 / 50)
        );
        assert!((points[10].loss - 0.5).abs() < 0.05);
        curve.add(&line(5000));
        assert_eq!(curve.points().iter().map(|point| point.steps).max(), Some(5000));
    }
}
