//! How the text of one cell is read, in any format.

use chrono::format::{Parsed, StrftimeItems, parse};
use chrono::{NaiveDate, NaiveDateTime, NaiveTime};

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
    pub fn beside(delimiter: &[u8]) -> Decimal {
        if delimiter == b";" { Decimal::PointOrComma } else { Decimal::Point }
    }

    /// Reads a cell that is not missing. The error says what was expected.
    #[inline]
    pub fn read(self, cell: &[u8]) -> Result<f64, &'static str> {
        let value = match number::leading_integer(cell, 0) {
            Some((value, end)) if end == cell.len() => Some(value as f64),
            _ => number::parse(cell).or_else(|| self.read_unusual(cell)),
        };
        match value {
            Some(value) if value.abs() <= f32::MAX.into() => Ok(value),
            None if cell.contains(&b',') => {
                Err("a number (commas part its thousands, unless `;` stands between the cells)")
            }
            None if cell.contains(&LIST_SEPARATOR) => {
                Err("one number (give a list of numbers, with its length, in `data.vectors`)")
            }
            _ => Err("a finite number"),
        }
    }

    /// A decimal comma, or thousands in groups.
    #[cold]
    fn read_unusual(self, cell: &[u8]) -> Option<f64> {
        let text = str::from_utf8(cell).ok()?;
        let grouped = |mark: char, point: char| {
            let (whole, fraction) = text.split_once(point).unwrap_or((text, "0"));
            let mut groups = whole.strip_prefix(['-', '+']).unwrap_or(whole).split(mark);
            let first = groups.next()?;
            let is_grouped = (1..=3).contains(&first.len())
                && !first.starts_with('0')
                && groups.all(|group| group.len() == 3);
            is_grouped.then(|| format!("{}.{fraction}", whole.replace(mark, "")).parse().ok())?
        };
        let has_comma = self == Decimal::PointOrComma;
        let marks = || [',', ' ', '\u{a0}', '\u{202f}', '\'', '\u{2019}'].into_iter();
        let with_comma = || {
            let mut marks = marks().skip(1).chain(['.']);
            number::with_decimal_comma(cell).or_else(|| marks.find_map(|mark| grouped(mark, ',')))
        };
        has_comma.then(with_comma).flatten().or_else(|| marks().find_map(|mark| grouped(mark, '.')))
    }
}

/// Part of what a saved model means, so this list never changes. It is all that a label may lack.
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

/// [`is_missing`], or a gap as Python and spreadsheets write it. This list never changes either.
#[inline]
pub(crate) fn is_gap(cell: &[u8]) -> bool {
    const DASHES: [&[u8]; 2] = ["\u{2013}".as_bytes(), "\u{2014}".as_bytes()];
    cell.len() <= 4
        && (is_missing(cell)
            || matches!(cell, b"None" | b"<NA>" | b"NaT" | b"-" | b"--")
            || DASHES.contains(&cell))
}

/// A number as it is, or a date as seconds since 1970. A time without a zone counts as UTC.
pub(crate) fn read_time(cell: &[u8], decimal: Decimal) -> Result<f64, &'static str> {
    decimal.read(cell).or_else(|_| {
        let time = str::from_utf8(cell).ok().and_then(iso_time);
        let seconds = time.map(|time| time.and_utc().timestamp_micros() as f64 / 1e6);
        seconds.ok_or("a number, or a time with the year first such as 2024-01-31 13:45:00")
    })
}

/// In seconds. Numbers such as a spreadsheet's 45352.5, or 20240301, would pass for times soon
/// after 1970, with the wrong hour and day.
pub(crate) fn read_unix_time(cell: &[u8], decimal: Decimal) -> Result<f64, &'static str> {
    match read_time(cell, decimal)? {
        1e4..1e8 if decimal.read(cell).is_ok() => Err(
            "a Unix time after 1973, or a time such as 2024-01-31 13:45:00, not a spreadsheet's count of days or a date without dashes",
        ),
        time => Ok(seconds_of(time)),
    }
}

/// A time since 1970 in seconds, from one in seconds or in their thousandths, millionths or billionths.
pub(crate) fn seconds_of(mut time: f64) -> f64 {
    // As seconds, this is in the year 5138.
    while time.abs() >= 1e11 {
        time /= 1e3;
    }
    time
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
    let time = rest.strip_prefix(['T', ' '])?;
    let (time, zone) = NaiveTime::parse_and_remainder(time, "%H:%M:%S%.f")
        .or_else(|_| NaiveTime::parse_and_remainder(time, "%H:%M"))
        .ok()?;
    let mut parsed = Parsed::new();
    match zone.trim_start() {
        "" | "UTC" => return Some(date.and_time(time)),
        zone => parse(&mut parsed, zone, StrftimeItems::new("%#z")).ok()?,
    }
    date.and_time(time).checked_sub_offset(parsed.to_fixed_offset().ok()?)
}

/// The problem of a bad row.
#[cold]
pub(crate) fn unexpected(column: &str, expected: &str, found: &[u8]) -> String {
    format!("column `{column}`: expected {expected}, found {}", excerpt(found))
}
