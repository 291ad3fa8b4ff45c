//! How the text of one cell is read, in any format.

use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime};

use crate::error::excerpt;
use crate::number;
use crate::text::LIST_SEPARATOR;

/// The characters that may stand between a number's whole part and its fraction.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Decimal {
    Point,
    PointOrComma,
}

impl Decimal {
    /// For a table with this delimiter.
    #[inline]
    pub fn beside(delimiter: u8) -> Decimal {
        if delimiter == b';' { Decimal::PointOrComma } else { Decimal::Point }
    }

    /// Reads a cell that is not missing. The error says what was expected.
    #[inline]
    pub fn read(self, cell: &[u8]) -> Result<f64, &'static str> {
        let value = match number::leading_integer(cell, 0) {
            Some((value, end)) if end == cell.len() => Some(value as f64),
            _ if self == Decimal::Point => number::parse(cell),
            _ => number::parse(cell).or_else(|| number::with_decimal_comma(cell)),
        };
        match value {
            Some(value) if value.abs() <= f32::MAX.into() => Ok(value),
            None if cell.contains(&b',') => Err(
                "a number without thousands separators (a decimal comma needs `;` between cells)",
            ),
            None if cell.contains(&LIST_SEPARATOR) => Err("one number (a list can only be sparse)"),
            _ => Err("a finite number"),
        }
    }
}

/// Part of what a saved model means, so this list never changes.
#[inline]
pub(crate) fn is_missing(cell: &[u8]) -> bool {
    matches!(
        cell,
        b"" | b"?"
            | b"NA"
            | b"N/A"
            | b"n/a"
            | b"#N/A"
            | b"null"
            | b"NULL"
            | b"\\N"
            | b"nan"
            | b"NaN"
    )
}

/// A number as it is, or a date as seconds since 1970. A time without a zone counts as UTC.
pub(crate) fn read_time(cell: &[u8], decimal: Decimal) -> Result<f64, &'static str> {
    decimal.read(cell).or_else(|_| {
        let time = str::from_utf8(cell).ok().and_then(iso_time);
        let seconds = time.map(|time| time.and_utc().timestamp_micros() as f64 / 1e6);
        seconds.ok_or("a number, or a time with the year first such as 2024-01-31 13:45:00")
    })
}

fn iso_time(text: &str) -> Option<NaiveDateTime> {
    // Other orders are ambiguous, and chrono would read the 01 of 01/02/24 as a year.
    if !text.as_bytes().get(..4)?.iter().all(u8::is_ascii_digit) {
        return None;
    }
    let (date, rest) = NaiveDate::parse_and_remainder(text, "%Y-%m-%d")
        .or_else(|_| NaiveDate::parse_and_remainder(text, "%Y/%m/%d"))
        .ok()?;
    if rest.is_empty() {
        return Some(date.and_time(NaiveTime::MIN));
    }
    match rest.strip_prefix(['T', ' '])?.parse() {
        Ok(time) => Some(date.and_time(time)),
        Err(_) => text.parse::<DateTime<chrono::FixedOffset>>().ok().map(|time| time.naive_utc()),
    }
}

/// The problem of a bad row.
#[cold]
pub(crate) fn unexpected(column: &str, expected: &str, found: &[u8]) -> String {
    format!("column `{column}`: expected {expected}, found {}", excerpt(found))
}
