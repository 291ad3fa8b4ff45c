//! Fits the features on a job's first pass.

use oarlock_data::{Batch, Cursor, LanePlan, LaneReader};

use super::note::{Action, Pass};
use super::plan::Plan;
use super::source::Source;
use crate::Result;
use crate::data::Dataset;
use crate::fleet::Fleet;
use crate::fleet::options::online::MINUTES_A_DAY;

/// The fewest rows that give numeric columns useful buckets.
const LEAST_TO_FIT: u64 = 1000;

impl Plan {
    /// Fits the features if this is the first pass. They are kept for good, so a pass with too few
    /// rows is taken back, to be joined by the next. False if it was.
    pub fn fit(&mut self, fleet: &Fleet, source: &mut Source) -> Result<bool> {
        let Action::Evaluate(pass) = self.note.action.clone() else { return Ok(true) };
        if self.note.features.is_none() {
            let data = source.dataset(fleet, &pass, None)?;
            let rows = count_rows(&data)?;
            let needs_fit = data.features.is_fitted() && !data.has_earlier_fit;
            let is_enough = rows >= LEAST_TO_FIT || (rows > 0 && !needs_fit);
            if !is_enough && !self.is_at_end && self.note.minute < MINUTES_A_DAY {
                tracing::info!(
                    "pass {} has too few rows to fit the features on; the next joins it",
                    pass.label
                );
                (self.postponed, self.is_decided) = (Some(pass), false);
            } else if rows == 0 {
                pass.folders.iter().for_each(|folder| self.skip(folder, "it holds no rows"));
                self.is_decided = false;
            } else {
                if !is_enough {
                    tracing::warn!(
                        "there are only {rows} rows to fit scaling and buckets on, and they are kept for good; a start with more data would give better ones"
                    );
                }
                warn_of_absent_columns(&data, &pass);
                self.note.features = Some(data.features);
            }
        }
        self.note
            .features
            .iter_mut()
            .for_each(|it| it.set_open_buckets(source.options.open_buckets));
        Ok(self.is_decided)
    }
}

/// Messages have no header to find a misspelled name in.
fn warn_of_absent_columns(data: &Dataset, pass: &Pass) {
    for input in data.features.inputs().iter().filter(|_| pass.is_of_topic()) {
        if data.features.profile(&input.name).is_some_and(|profile| profile.missing >= 1.0) {
            tracing::warn!(
                "no message of the first pass has a value for `{}`; check that name",
                input.name
            );
        }
    }
}

/// Up to `LEAST_TO_FIT`.
fn count_rows(data: &Dataset) -> Result<u64> {
    let plan = LanePlan {
        lane: 0,
        lanes: 1,
        batch_size: LEAST_TO_FIT as usize,
        seed: 0,
        shuffle: false,
        skip_bad_rows: data.options.max_bad_rows > 0.0,
    };
    let mut batch = Batch::default();
    LaneReader::new(data.rows.clone(), plan, Cursor::default()).read(&mut batch)?;
    // No pass will report them while it is put off for want of rows.
    if let Some(example) = batch.bad_row.filter(|_| batch.skipped > batch.rows as u64) {
        tracing::warn!("most of the first rows are bad, such as {example}");
    }
    Ok(batch.rows as u64)
}
