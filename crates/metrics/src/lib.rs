//! AUC and log loss, and the reports that carry them to the user.

mod report;
mod scorer;

pub use report::{Score, Summary, TestReport, TrainReport};
pub use scorer::Scorer;
