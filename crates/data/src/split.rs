//! Which rows are held out for validation.

use serde::{Deserialize, Serialize};

use crate::DataError;
use crate::random::derive_seed;
use crate::window::Row;

/// Keeps the choice of rows apart from every other use of the seed.
const SPLIT_STREAM: u64 = u64::MAX - 1;

#[derive(Clone, Debug, PartialEq)]
pub struct Holdout {
    /// Between 0 and 1.
    pub fraction: f64,
    /// With a column of times, the latest rows are held out. Without, rows chosen by the seed.
    pub time: Option<String>,
    /// Whether the seed chooses row by row even where there are groups, as in a run that began so.
    pub parts_groups: bool,
}

/// One side of a [`Holdout`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Part {
    Training,
    Validation,
}

/// Saved with the model.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "by", rename_all = "snake_case")]
pub(crate) enum Split {
    Chance {
        fraction: f64,
        seed: u64,
        /// The column whose equal values stay together.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        group: Option<String>,
    },
    /// Rows at or after `from` are held out.
    Time { column: String, from: f64 },
}

impl Holdout {
    pub(crate) fn check(&self) -> Result<(), DataError> {
        if self.fraction > 0.0 && self.fraction < 1.0 {
            return Ok(());
        }
        let problem = format!("is {}; use a fraction above 0 and below 1", self.fraction);
        Err(DataError::setting("validation", problem))
    }
}

impl Split {
    pub fn time_column(&self) -> Option<&str> {
        match self {
            Split::Chance { .. } => None,
            Split::Time { column, .. } => Some(column),
        }
    }

    /// A row with no readable time or group goes to training, which reports it as a bad row.
    pub fn part_of<S>(
        &self,
        row: Row,
        scratch: &mut S,
        group_of: impl FnOnce(&mut S) -> Option<u64>,
        time_of: impl FnOnce(&mut S) -> Option<f64>,
    ) -> Part {
        let is_held_out = match *self {
            Split::Chance { fraction, seed, ref group } => {
                let seed = derive_seed(seed, SPLIT_STREAM);
                let hash = match group {
                    Some(_) => group_of(scratch).map(|key| derive_seed(seed, key)),
                    // By the row's place and not its text, or equal rows would all fall on one side.
                    None => Some(derive_seed(derive_seed(seed, row.file as u64), row.offset)),
                };
                hash.is_some_and(|hash| (hash as f64) < fraction * u64::MAX as f64)
            }
            Split::Time { from, .. } => time_of(scratch).is_some_and(|time| time >= from),
        };
        if is_held_out { Part::Validation } else { Part::Training }
    }

    /// Differs between any two choices of rows from the same files.
    pub fn fingerprint(&self, files: u64, part: Part) -> u64 {
        let (first, second) = match self {
            Split::Chance { fraction, seed, .. } => (fraction.to_bits(), *seed),
            Split::Time { column, from } => {
                (from.to_bits(), xxhash_rust::xxh3::xxh3_64(column.as_bytes()))
            }
        };
        [first, second, part as u64].into_iter().fold(files, derive_seed)
    }
}
