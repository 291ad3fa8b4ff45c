//! For retrieval: which column is the history, and which describe the item instead of the row.

use std::collections::{HashMap, HashSet};

use oarlock_data::Sample;

use super::column::{Column, LEAST_ROWS, Role};
use super::label::History;
use super::lists::SEPARATORS;

/// Rows whose lists are looked at, to choose among the columns and separators.
const TRIED_ROWS: usize = 2000;
/// With fewer rows for each of its values, an id only learns its own rows by heart.
const LEAST_ROWS_PER_ID: f64 = 50.0;

/// Also changes the columns' roles.
pub(super) fn survey(sample: &Sample, label: usize, columns: &mut [Column]) -> Option<History> {
    let found = find_history(sample, label);
    for (at, column) in columns.iter_mut().enumerate().filter(|(at, _)| *at != label) {
        let values = HashSet::<&String>::from_iter(sample.rows.iter().map(|row| &row[at])).len();
        match (found, column.role) {
            (Some((history, separator)), _) if history == at => {
                *column = Column::new(Role::Sparse { separator }, "the earlier items")
            }
            (_, Role::Ignore) => {}
            _ if follows_item(sample, label, at) => {
                *column = Column::new(Role::OfItem, format!("{values} values"))
            }
            (Some(_), Role::Sparse { separator: None })
                if values >= LEAST_ROWS
                    && (sample.rows.len() as f64) < LEAST_ROWS_PER_ID * values as f64 =>
            {
                *column = Column::left_out("too few rows for each value, and the history says more")
            }
            _ => {}
        }
    }
    found.map(|(column, separator)| describe(sample, label, column, separator))
}

/// The column of lists in which most items are labels too, with its separator.
fn find_history(sample: &Sample, label: usize) -> Option<(usize, Option<char>)> {
    let labels = HashSet::<u64>::from_iter(sample.rows.iter().map(|row| Sample::key(&row[label])));
    let tried = || sample.rows.iter().step_by(sample.rows.len().div_ceil(TRIED_ROWS));
    let overlap = |(column, separator): (usize, Option<char>)| {
        let lists = tried().map(|row| keys(&row[column], separator));
        let items = Vec::from_iter(lists.filter(|items| items.len() > 1).flatten());
        let known = items.iter().filter(|item| labels.contains(item)).count();
        let share = known as f64 / items.len() as f64;
        (share >= 0.1 && 10 * items.len() >= tried().count())
            .then_some(((column, separator), share))
    };
    let columns = (0..sample.columns.len()).filter(|&column| column != label);
    let separators = || [None].into_iter().chain(SEPARATORS.map(Some));
    let readings = columns.flat_map(|column| separators().map(move |it| (column, it)));
    // Of equal ones, the first.
    readings.filter_map(overlap).min_by(|a, b| b.1.total_cmp(&a.1)).map(|(reading, _)| reading)
}

fn describe(sample: &Sample, label: usize, column: usize, separator: Option<char>) -> History {
    let lists =
        sample.rows.iter().map(|row| (keys(&row[column], separator), Sample::key(&row[label])));
    let lists = Vec::from_iter(lists);
    let repeats = lists.iter().filter(|(items, label)| items.contains(label)).count();
    let asked = lists.iter().filter_map(|(items, label)| Some([*items.last()?, *label]));
    let asked = HashSet::<[u64; 2]>::from_iter(asked);
    let ends = Vec::from_iter(lists.iter().filter_map(|(items, _)| items.last_chunk::<2>()));
    // If every item had a row, the sample would hold its share of those.
    let sampled = (sample.rows.len() as f64 / sample.estimated_rows.max(1) as f64).min(1.0);
    let found = ends.iter().filter(|pair| asked.contains(**pair)).count() as f64;
    let items = lists.iter().map(|(items, _)| items.len()).sum::<usize>() as f64;
    let unasked = (found < 0.5 * sampled * ends.len() as f64).then(|| items / lists.len() as f64);
    History { column, repeats: 100 * repeats > lists.len(), unasked }
}

fn keys(cell: &str, separator: Option<char>) -> Vec<u64> {
    Sample::items(cell, separator).into_iter().map(Sample::key).collect()
}

/// Whether rows of one item agree in this column, far more than any two rows do.
fn follows_item(sample: &Sample, label: usize, column: usize) -> bool {
    let (mut first, mut pairs, mut agreeing) = (HashMap::new(), 0, 0);
    let mut counts = HashMap::<&String, usize>::new();
    for row in &sample.rows {
        *counts.entry(&row[column]).or_default() += 1;
        if let Some(earlier) = first.insert(Sample::key(&row[label]), &row[column]) {
            (pairs, agreeing) = (pairs + 1, agreeing + usize::from(*earlier == row[column]));
        }
    }
    let by_chance: f64 =
        counts.values().map(|&it| (it as f64 / sample.rows.len() as f64).powi(2)).sum();
    pairs >= LEAST_ROWS && ((pairs - agreeing) as f64) < 0.05 * (1.0 - by_chance) * pairs as f64
}
