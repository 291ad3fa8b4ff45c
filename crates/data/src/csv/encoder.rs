//! Turns one column's values into keys and scaled numbers.

use super::feature::{Feature, FeatureKind};
use super::numeric::Numeric;
use crate::cell::{Decimal, is_gap, read_unix_time};
use crate::keys::{ColumnKeys, KeyRule};
use crate::list;

const HOURS: usize = 24;
const WEEKDAYS: usize = 7;

pub(super) struct Encoder {
    pub keys: ColumnKeys,
    rule: KeyRule,
    /// What stands between the items of a list, besides Parquet's own.
    separator: Option<u8>,
    pub kind: FeatureKind,
    /// The key of each bucket. A vector has one.
    bucket_keys: Vec<u64>,
    /// What a vector's cell must hold.
    expected: String,
}

/// What a row's file says of how its cells are written.
#[derive(Clone, Copy)]
pub(super) struct Spelling {
    pub decimal: Decimal,
    /// Whether a cell may hold a list of the format's own.
    pub has_lists: bool,
}

impl Encoder {
    pub fn new(feature: &Feature, rule: KeyRule) -> Encoder {
        let keys = feature.keys();
        let buckets = match &feature.kind {
            FeatureKind::Number(numeric) => numeric.buckets(),
            FeatureKind::Time => HOURS + WEEKDAYS,
            _ => 1,
        };
        Encoder {
            keys,
            rule,
            separator: feature.separator.map(|separator| separator as u8),
            kind: feature.kind.clone(),
            bucket_keys: (0..buckets).map(|bucket| keys.bucket(bucket)).collect(),
            expected: format!("a list of {} finite numbers", feature.kind.width()),
        }
    }

    /// Appends at least one key, and as many floats as the column is wide. The error says what was
    /// expected.
    #[inline]
    pub fn push(
        &self,
        cell: &[u8],
        spelling: Spelling,
        floats: &mut Vec<f32>,
        keys: &mut Vec<u64>,
    ) -> Result<(), &str> {
        match &self.kind {
            FeatureKind::Category if self.may_be_a_list(cell, spelling) => {
                self.push_list(cell, keys)
            }
            FeatureKind::Category => keys.push(self.rule.key(self.keys, cell)),
            _ if is_gap(cell) => self.push_gap(floats, keys),
            FeatureKind::Number(numeric) => {
                self.push_number(numeric, spelling.decimal.read(cell)?, floats, keys)
            }
            FeatureKind::Time => {
                let hours = (read_unix_time(cell, spelling.decimal)? / 3600.0).floor() as i64;
                let (hour, day) = (hours.rem_euclid(HOURS as i64), hours.div_euclid(HOURS as i64));
                let buckets = [hour as usize, HOURS + day.rem_euclid(WEEKDAYS as i64) as usize];
                keys.extend(buckets.map(|bucket| self.bucket_keys[bucket]));
            }
            FeatureKind::Vector { .. } if list::in_brackets(cell) == Some(b"") => {
                self.push_gap(floats, keys)
            }
            FeatureKind::Vector { items } => {
                let numbers = vector(cell, self.separator, items.len(), spelling.decimal);
                self.push_vector(items, numbers.ok_or(&*self.expected)?.into_iter(), floats, keys)
            }
        }
        Ok(())
    }

    pub fn has_separator(&self) -> bool {
        self.separator.is_some()
    }

    /// The key of a category's cell that is printable ASCII, and neither padded nor in brackets.
    #[inline(always)]
    pub fn plain_key(&self, cell: &[u8]) -> Option<u64> {
        if is_short_word(cell) {
            Some(self.keys.category(cell))
        } else {
            self.other_plain_key(cell)
        }
    }

    #[inline(never)]
    fn other_plain_key(&self, cell: &[u8]) -> Option<u64> {
        let is_bare = !matches!(cell, [b' ' | b'[', ..] | [.., b' ']);
        (is_bare && is_printable(cell)).then(|| self.rule.key(self.keys, cell))
    }

    #[inline]
    pub fn push_number(
        &self,
        numeric: &Numeric,
        value: f64,
        floats: &mut Vec<f32>,
        keys: &mut Vec<u64>,
    ) {
        floats.push(numeric.scaled(value));
        keys.extend(self.bucket_keys(numeric, [value]));
        if let Some(bucket) = numeric.outer_bucket(value) {
            keys.push(self.keys.outer_bucket(bucket));
        }
    }

    #[inline]
    pub fn bucket_keys<const N: usize>(&self, numeric: &Numeric, values: [f64; N]) -> [u64; N] {
        numeric.buckets_of(values).map(|bucket| self.bucket_keys[bucket])
    }

    /// There must be a value for each of the `items`, which is NaN if it is missing.
    pub fn push_vector(
        &self,
        items: &[Numeric],
        values: impl Iterator<Item = f64>,
        floats: &mut Vec<f32>,
        keys: &mut Vec<u64>,
    ) {
        let scaled = |(item, value): (&Numeric, f64)| match value.is_nan() {
            true => 0.0,
            false => item.scaled(value),
        };
        floats.extend(items.iter().zip(values).map(scaled));
        keys.push(self.bucket_keys[0]);
    }

    #[inline]
    pub fn push_gap(&self, floats: &mut Vec<f32>, keys: &mut Vec<u64>) {
        floats.extend(std::iter::repeat_n(0.0, self.kind.width()));
        keys.push(self.keys.missing());
    }

    #[inline]
    fn may_be_a_list(&self, cell: &[u8], spelling: Spelling) -> bool {
        spelling.has_lists || self.separator.is_some() || cell.first() == Some(&b'[')
    }

    /// Missing items are left out, and a list of none is a missing value.
    fn push_list(&self, cell: &[u8], keys: &mut Vec<u64>) {
        let before = keys.len();
        let push = |item| {
            if !self.rule.is_missing(item) {
                keys.push(self.rule.key(self.keys, item));
            }
        };
        match self.rule {
            _ if self.rule.is_missing(cell) => {}
            KeyRule::Text => list::items(cell, self.separator).for_each(push),
            KeyRule::Value => list::visit_items(cell, self.separator, push),
        }
        if keys.len() == before {
            keys.push(self.keys.missing());
        }
    }
}

/// Whether it has 6 to 16 bytes from `0` to 0x7f, and is no list. So it is too long for a gap or a
/// truth value, has no sign or point, and is its own key under either rule.
#[inline(always)]
fn is_short_word(cell: &[u8]) -> bool {
    let strays =
        |word: u64| (word | word.wrapping_sub(0x3030_3030_3030_3030)) & 0x8080_8080_8080_8080;
    let word = |at: usize| u64::from_le_bytes(cell[at..at + 8].try_into().unwrap_or_default());
    let half = |at: usize| u32::from_le_bytes(cell[at..at + 4].try_into().unwrap_or_default());
    match cell.len() {
        len @ 6..=8 => {
            strays(u64::from(half(0)) << 32 | u64::from(half(len - 4))) == 0 && cell[0] != b'['
        }
        len @ 9..=16 => strays(word(0)) | strays(word(len - 8)) == 0 && cell[0] != b'[',
        _ => false,
    }
}

/// Whether every byte is from 0x20 to 0x7f.
#[inline]
fn is_printable(text: &[u8]) -> bool {
    let is_word = |bytes: &[u8; 8]| {
        let word = u64::from_le_bytes(*bytes);
        (word | word.wrapping_sub(0x2020_2020_2020_2020)) & 0x8080_8080_8080_8080 == 0
    };
    match text.first_chunk().zip(text.last_chunk()) {
        Some((first, last)) if text.len() <= 16 => is_word(first) && is_word(last),
        _ => text.iter().fold(true, |is_plain, byte| is_plain & (byte.cast_signed() >= 0x20)),
    }
}

/// The cell's `width` numbers, with NaN for one that is missing.
pub(super) fn vector(
    cell: &[u8],
    separator: Option<u8>,
    width: usize,
    decimal: Decimal,
) -> Option<Vec<f64>> {
    let read = |item| if is_gap(item) { Some(f64::NAN) } else { decimal.read(item).ok() };
    let numbers: Vec<f64> =
        list::numbers(cell, separator).take(width + 1).map(read).collect::<Option<_>>()?;
    (numbers.len() == width).then_some(numbers)
}

#[test]
fn a_short_word_is_its_own_key_under_either_rule() {
    let (keys, mut words) = (ColumnKeys::new("id"), 0);
    for seed in 0..200_000 {
        let draw = |at| crate::random::derive_seed(seed, at) as usize;
        let alphabet = [&b"01"[..], b"001eE.+-", b"019aeF[ \x1f\x80/"][draw(0) % 3];
        let cell = Vec::from_iter(
            (0..draw(1) as u64 % 18).map(|at| alphabet[draw(2 + at) % alphabet.len()]),
        );
        if is_short_word(&cell) {
            words += 1;
            assert!(is_printable(&cell) && cell[0] != b'[' && !cell.contains(&b' '));
            for rule in [KeyRule::Text, KeyRule::Value] {
                assert_eq!(rule.key(keys, &cell), keys.category(&cell), "{cell:?}");
            }
        }
    }
    assert!(words > 10_000, "{words}");
}
