//! Which columns hold times, and which of them says when each row happened.

use std::collections::HashSet;
use std::ops::RangeInclusive;

use oarlock_data::Sample;

use super::ids::words;

const TIME_WORDS: [&str; 8] =
    ["time", "timestamp", "ts", "date", "datetime", "epoch", "unixtime", "at"];
/// A time of the user's or the item's life says nothing of the row's place among the others.
const OTHER_EVENTS: [&str; 12] = [
    "birth",
    "birthday",
    "birthdate",
    "dob",
    "born",
    "signup",
    "registered",
    "registration",
    "joined",
    "release",
    "expiry",
    "expires",
];
/// Fewer cannot be parted near a tenth.
const LEAST_DISTINCT: usize = 5;

/// Dates with the year first; or under a time's name, numbers that are times from 1995 to 2065.
pub(super) fn are_times(sample: &Sample, name: &str, cells: &[&str]) -> bool {
    let is_named = has_any(name, &TIME_WORDS);
    cells.iter().all(|cell| match sample.number(cell) {
        Some(number) => {
            is_named
                && [1.0, 1e3, 1e6, 1e9].iter().any(|unit| (8e8..3e9).contains(&(number / unit)))
        }
        None => sample.time(cell).is_some(),
    })
}

/// Of these columns of `times`, and with one in every row, the one whose times are latest.
pub(super) fn of_rows(sample: &Sample, times: impl Iterator<Item = usize>) -> Option<usize> {
    let median = |at: usize| {
        let times = sample.rows.iter().map(|row| sample.time(&row[at]).map(Sample::seconds));
        let mut times = times.collect::<Option<Vec<f64>>>()?;
        times.sort_by(f64::total_cmp);
        let distinct = HashSet::<u64>::from_iter(times.iter().map(|time| time.to_bits())).len();
        (distinct >= LEAST_DISTINCT).then(|| (at, times[times.len() / 2]))
    };
    let is_fit = |&at: &usize| !has_any(&sample.columns[at], &OTHER_EVENTS);
    let medians = times.filter(is_fit).filter_map(median);
    medians.max_by(|a, b| a.1.total_cmp(&b.1)).map(|(at, _)| at)
}

/// Whether the column holds such as `31/01/2024`, which cannot be read, as day and month may swap.
pub(super) fn have_year_last(sample: &Sample, column: usize) -> bool {
    let cells = || sample.rows.iter().map(|row| &row[column]).filter(|cell| !cell.is_empty());
    2 * cells().filter(|cell| has_year_last(cell)).count() > cells().count()
}

pub(super) fn has_year_last(cell: &str) -> bool {
    let mut parts = cell.split(['/', '.', '-', ' ', ',']).filter(|part| !part.is_empty());
    let [Some(first), Some(second), Some(year)] = [(); 3].map(|()| parts.next()) else {
        return false;
    };
    let is_in =
        |part: &str, range: RangeInclusive<u32>| part.parse().is_ok_and(|it| range.contains(&it));
    let is_month = |part: &str| is_in(part, 1..=12) || part.chars().all(char::is_alphabetic);
    let are_day_and_month = |day, month| is_in(day, 1..=31) && is_month(month);
    is_in(year, 1900..=2100)
        && (are_day_and_month(first, second) || are_day_and_month(second, first))
}

fn has_any(name: &str, known: &[&str]) -> bool {
    words(name).iter().any(|word| known.contains(&word.as_str()))
}

#[test]
fn dates_with_the_year_last_are_told_from_other_text() {
    let dates = ["31/01/2024", "1/31/2024 9:15", "31.01.2024", "31-Jan-2024", "January 31, 2024"];
    assert!(dates.into_iter().all(has_year_last));
    assert!(
        !["2024-01-31", "31/31/2024", "1.2.3", "Star Wars 1977", ""].into_iter().any(has_year_last)
    );
}
