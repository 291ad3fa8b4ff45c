//! The keys of categories. Saved models hold them, so nothing here may ever change.

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

/// Makes the keys of one column: XXH3-64 of the value, seeded with XXH3-64 of the column's name in
/// ASCII lower case.
#[derive(Clone, Copy)]
pub(crate) struct ColumnKeys {
    seed: u64,
}

impl ColumnKeys {
    pub fn new(column: &str) -> ColumnKeys {
        ColumnKeys { seed: xxh3_64(column.to_ascii_lowercase().as_bytes()) }
    }

    #[inline]
    pub fn category(self, value: &[u8]) -> u64 {
        xxh3_64_with_seed(value, self.seed)
    }

    pub fn missing(self) -> u64 {
        self.category(b"")
    }

    pub fn bucket(self, index: usize) -> u64 {
        self.category(format!("#{index}").as_bytes())
    }
}
