//! A part of a model's keys, for one process to hold.

use std::fmt;
use std::str::FromStr;

use oarlock_table::sort_key;
use serde::{Deserialize, Serialize};

/// One of `count` equal ranges of sort keys. Its rows so lie together in a sorted file.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Share {
    pub index: u16,
    pub count: u16,
}

impl Share {
    pub const WHOLE: Self = Self { index: 0, count: 1 };

    /// The index of the one of `count` shares that has the key.
    pub fn of(key: u64, count: u16) -> u16 {
        Self::of_sort_key(sort_key(key), count)
    }

    pub fn has(self, key: u64) -> bool {
        Self::of(key, self.count) == self.index
    }

    /// Whether it has any of the sort keys from `first` to `last`.
    pub(super) fn overlaps(self, first: u64, last: u64) -> bool {
        let [first, last] = [first, last].map(|key| Self::of_sort_key(key, self.count));
        (first..=last).contains(&self.index)
    }

    fn of_sort_key(key: u64, count: u16) -> u16 {
        ((u128::from(key) * u128::from(count)) >> 64) as u16
    }
}

impl FromStr for Share {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let read = |(index, count): (&str, &str)| {
            Some(Self { index: index.parse().ok()?, count: count.parse().ok()? })
        };
        let share = text.split_once('/').and_then(read).filter(|it| it.index < it.count);
        share.ok_or("expected INDEX/COUNT with an index from 0, such as 0/3, 1/3 or 2/3")
    }
}

impl fmt::Display for Share {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}/{}", self.index, self.count)
    }
}
