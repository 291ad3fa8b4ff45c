//! Works out a table's layout with no job to go by.

use std::cmp::Reverse;
use std::collections::HashSet;

use super::detect::join_lines;
use super::{Cells, Head, Layout};
use crate::cell::{Decimal, is_missing};
use crate::names::{ColumnIndex, fold, is_number};
use crate::number::commonest;
use crate::{DataError, Files};

impl Layout {
    /// `head` must not be empty.
    pub fn infer(head: &Head, label: Option<&str>) -> Layout {
        // A number could as well be a cell of a row.
        let wanted = label.filter(|label| !is_number(label.as_bytes())).map(fold);
        let named = Layout::from_header(head, &wanted.iter().cloned().collect());
        if head.is_parquet || named.names.iter().any(|name| Some(fold(name)) == wanted) {
            return named;
        }
        let (delimiter, rows) = fullest_reading(head);
        let width = rows.first().map_or(1, Vec::len);
        match rows.split_first() {
            Some((first, rest)) if is_header(first, rest, delimiter) => {
                let names = first.iter().map(|name| fold(&String::from_utf8_lossy(name)));
                Layout::from_header(head, &names.collect())
            }
            _ => Layout::headerless(head, &[(1..=width).map(|at| format!("c{at}")).collect()]),
        }
    }

    /// Where each file keeps this layout's columns, as `feature_cells`. Also makes each file's rows
    /// begin below its header.
    pub fn of_each_file(&self, files: &mut Files) -> Result<Vec<Layout>, DataError> {
        let wanted: HashSet<String> = self.names.iter().map(|name| fold(name)).collect();
        let guess = |head: &Head| match (&head.lines[..], self.header.is_empty()) {
            ([], _) => Layout::default(),
            (_, true) => Layout::headerless(head, std::slice::from_ref(&self.names)),
            (_, false) => Layout::from_header(head, &wanted),
        };
        let mut layouts = Vec::new();
        for index in 0..files.sources.len() {
            let (head, mut layout) = join_lines(files, index, None, None, guess)?;
            layout.feature_cells = if head.lines.is_empty() || layout.names == self.names {
                (0..self.names.len()).collect()
            } else {
                ColumnIndex::in_file(&layout.names, &head.path).find_all(&self.names)?
            };
            files.sources[index].rows_start = layout.rows_start;
            layouts.push(layout);
        }
        Ok(layouts)
    }
}

/// The delimiter that cuts the most lines into equally many cells, and those lines' cells.
fn fullest_reading(head: &Head) -> (u8, Vec<Vec<Vec<u8>>>) {
    let mut cells = Cells::default();
    let readings = head.delimiters.iter().map(|&delimiter| {
        let mut split = |line: &[u8]| {
            cells.split(line, delimiter).ok()?;
            Some(cells.iter().map(<[u8]>::to_vec).collect::<Vec<_>>())
        };
        let mut rows: Vec<_> = head.lines.iter().filter_map(|line| split(&line.text)).collect();
        rows.retain(|row| row.iter().any(|cell| !cell.is_empty()));
        let width = commonest(rows.iter().map(Vec::len));
        rows.retain(|row| row.len() == width);
        (Reverse((width > 1, rows.len(), width)), delimiter, rows)
    });
    let best = readings.min_by_key(|&(rank, ..)| rank);
    best.map(|(_, delimiter, rows)| (delimiter, rows)).expect("there is a delimiter")
}

/// A name is not a number, and does not come again in its column.
fn is_header(first: &[Vec<u8>], rest: &[Vec<Vec<u8>>], delimiter: u8) -> bool {
    first.iter().enumerate().all(|(column, name)| {
        name.is_empty()
            || !is_missing(name)
                && Decimal::beside(delimiter).read(name).is_err()
                && rest.iter().all(|row| row[column] != *name)
    })
}
