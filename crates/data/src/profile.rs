//! What the training rows were like, so that prediction can tell when its own are not.

use serde::{Deserialize, Serialize};

use crate::Column;

/// Of one sparse input. Saved with the model.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Profile {
    pub name: String,
    /// The share of rows that had no value.
    pub missing: f32,
    /// The share of values that came only once in a sample. At most about as many of new rows'
    /// values should be unseen.
    pub unseen: f32,
}

impl Column {
    /// Appends the keys of every `step`-th row, and gives how many of those rows have no value.
    pub fn present_keys(&self, missing: Option<u64>, step: usize, present: &mut Vec<u64>) -> usize {
        let Column::Ids { offsets, keys, .. } = self else { return 0 };
        let rows =
            offsets.windows(2).step_by(step).map(|ends| &keys[ends[0] as usize..ends[1] as usize]);
        let is_missing = |row: &&[u64]| row.is_empty() || *row == missing.as_slice();
        present.extend(rows.clone().filter(|row| !is_missing(row)).flatten());
        rows.filter(is_missing).count()
    }
}
