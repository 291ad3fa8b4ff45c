//! The keys of categories. Saved models hold them, so nothing here may ever change.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::cell::{is_gap, is_missing};
use crate::number;

/// Which cells are one category. A model keeps the rule that it was trained under.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum KeyRule {
    /// Those of the same text. A model that names no rule has this one.
    #[default]
    Text,
    /// Also `7` and `7.0`, or `True` and `true`. A cell in brackets is a list.
    Value,
}

impl KeyRule {
    pub fn is_text(&self) -> bool {
        *self == KeyRule::Text
    }

    #[inline]
    pub fn is_missing(self, cell: &[u8]) -> bool {
        if self.is_text() { is_missing(cell) } else { is_gap(cell) }
    }

    /// The key of a cell or of a list's item, from any format.
    #[inline]
    pub fn key(self, keys: ColumnKeys, cell: &[u8]) -> u64 {
        let may_have_an_exponent =
            |rest: &[u8]| matches!(rest, [_, b'.', ..] | [_, b'e' | b'E', b'+' | b'-', ..]);
        match cell {
            _ if self.is_missing(cell) => keys.missing(),
            _ if self.is_text() => keys.category(cell),
            b"True" | b"TRUE" => keys.category(b"true"),
            b"False" | b"FALSE" => keys.category(b"false"),
            [b'-', ..] | [.., b'.' | b'0', b'0'] => number_key(keys, cell),
            _ if may_have_an_exponent(cell) => number_key(keys, cell),
            _ => keys.category(cell),
        }
    }
}

/// Spells a float as Parquet's is spelled. `007`, `1.10` and `68e12345` are left as they are.
#[inline(never)]
fn number_key(keys: ColumnKeys, cell: &[u8]) -> u64 {
    let unsigned = cell.strip_prefix(b"-").unwrap_or(cell);
    let digits = unsigned.iter().take_while(|byte| byte.is_ascii_digit()).count();
    let is_zeros = |text: &[u8]| !text.is_empty() && text.iter().all(|&byte| byte == b'0');
    match unsigned.split_at(digits) {
        (b"0", []) => keys.category(b"0"),
        (b"0", [b'.', zeros @ ..]) if is_zeros(zeros) => keys.category(b"0"),
        ([b'1'..=b'9', ..], [b'.', zeros @ ..]) if is_zeros(zeros) => {
            keys.category(&cell[..cell.len() - zeros.len() - 1])
        }
        ([b'1'..=b'9'], rest @ ([b'.', ..] | [b'e' | b'E', b'+' | b'-', ..]))
            if rest.iter().any(|byte| matches!(byte, b'e' | b'E')) =>
        {
            match number::parse(cell).filter(|value: &f64| value.is_normal()) {
                Some(value) => keys.category(value.to_string().as_bytes()),
                None => keys.category(cell),
            }
        }
        _ => keys.category(cell),
    }
}

/// Makes the keys of one column: XXH3-64 of the value, seeded with XXH3-64 of the column's name in
/// ASCII lower case.
#[derive(Clone, Copy)]
pub(crate) struct ColumnKeys {
    seed: u64,
    missing: u64,
}

impl ColumnKeys {
    pub fn new(column: &str) -> ColumnKeys {
        let seed = xxh3_64(column.to_ascii_lowercase().as_bytes());
        ColumnKeys { seed, missing: xxh3_64_with_seed(b"", seed) }
    }

    #[inline]
    pub fn category(self, value: &[u8]) -> u64 {
        xxh3_64_with_seed(value, self.seed)
    }

    pub fn missing(self) -> u64 {
        self.missing
    }

    pub fn bucket(self, index: usize) -> u64 {
        self.category(format!("#{index}").as_bytes())
    }

    pub fn outer_bucket(self, index: i32) -> u64 {
        self.category(format!("#{index:+}").as_bytes())
    }
}
