//! Scores predictions in bounded memory and whatever their order, and the reports that carry the
//! results to the user.

mod exact_sum;
mod groups;
mod ranking;
mod report;
mod scorer;

pub use ranking::{Curves, histogram_auc};
pub use report::{Metric, Score, Summary, TestReport, TrainReport};
pub use scorer::{Scored, Scorer, TaskKind, test_report};
