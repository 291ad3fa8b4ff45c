//! Reads a label cell as 0 or 1.

use super::cells::is_missing;
use crate::number;

pub(super) struct LabelRule {
    /// Each value that means 1, and the number that it spells, if any.
    positive: Vec<(Vec<u8>, Option<f64>)>,
}

impl LabelRule {
    pub fn new(positive: &[String]) -> LabelRule {
        let values = positive.iter().map(|value| without_full_stop(value.trim().as_bytes()));
        LabelRule { positive: values.map(|value| (value.to_vec(), read_number(value))).collect() }
    }

    /// Case, a trailing full stop and the spelling of a number (`1`, `1.0`) make no difference.
    /// The error says what was expected.
    pub fn read(&self, cell: &[u8]) -> Result<bool, &'static str> {
        if is_missing(cell) {
            return Err("a label, which may not be missing");
        }
        let text = without_full_stop(cell);
        if !self.positive.is_empty() {
            return Ok(self.positive.iter().any(|(value, number)| {
                text.eq_ignore_ascii_case(value) || number.is_some() && *number == read_number(text)
            }));
        }
        let is_any = |words: [&[u8]; 3]| words.iter().any(|word| text.eq_ignore_ascii_case(word));
        if is_any([b"0", b"no", b"false"]) {
            return Ok(false);
        }
        if is_any([b"1", b"yes", b"true"]) {
            return Ok(true);
        }
        match read_number(text) {
            Some(0.0) => Ok(false),
            Some(1.0) => Ok(true),
            _ => {
                Err("0/1, yes/no or true/false (or list the values that mean 1 in `data.positive`)")
            }
        }
    }
}

fn without_full_stop(text: &[u8]) -> &[u8] {
    text.strip_suffix(b".").unwrap_or(text)
}

fn read_number(text: &[u8]) -> Option<f64> {
    number::parse(text).or_else(|| number::with_decimal_comma(text))
}
