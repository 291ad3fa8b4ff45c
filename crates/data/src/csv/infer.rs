//! Works out a table's layout with no job to go by.

use std::cmp::Reverse;
use std::collections::HashSet;

use super::detect::join_lines;
use super::head::RowKind;
use super::object::names_in;
use super::syntax::{Delimiter, Syntax};
use super::{Cells, Head, Layout};
use crate::cell::{Decimal, is_missing};
use crate::chunks::Chunks;
use crate::names::{ColumnIndex, fold, is_number};
use crate::number::commonest;
use crate::window::Window;
use crate::{DataError, Files};

impl Layout {
    /// `head` must not be empty.
    pub fn infer(head: &Head, label: Option<&str>) -> Layout {
        // A number could as well be a cell of a row.
        let wanted = label.filter(|label| !is_number(label.as_bytes())).map(fold);
        let named = Layout::from_header(head, &wanted.iter().cloned().collect());
        if !named.is_delimited() || named.names.iter().any(|name| Some(fold(name)) == wanted) {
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

    /// Adds the fields of objects that come after the head, as far as a sample shows them.
    pub fn add_later_fields(
        &mut self,
        head: &Head,
        files: &Files,
        seed: u64,
    ) -> Result<(), DataError> {
        let mut window = Window::default();
        for spans in
            Chunks::new(files).sample(seed, 1).iter().filter(|_| head.kind == RowKind::Object)
        {
            window.load(files, spans, None)?;
            self.provide(head, names_in((0..window.len()).map(|at| window.row(at).text)).iter());
        }
        Ok(())
    }

    /// Where each file keeps this layout's columns, as `feature_cells`. Also makes each file's rows
    /// begin below its header.
    pub fn of_each_file(&self, files: &mut Files) -> Result<Vec<Layout>, DataError> {
        let wanted: HashSet<String> = self.names.iter().map(|name| fold(name)).collect();
        let guess = |head: &Head| match (&head.lines[..], self.header.is_empty()) {
            ([], _) => Layout::default(),
            (_, true) if self.is_delimited() => {
                Layout::headerless(head, &[self.names[..self.width].to_vec()])
            }
            _ => Layout::from_header(head, &wanted),
        };
        let mut layouts = Vec::new();
        for index in 0..files.sources.len() {
            let (head, mut layout) = join_lines(files, index, &Syntax::default(), guess)?;
            layout.provide(&head, self.names.iter());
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
fn fullest_reading(head: &Head) -> (&Delimiter, Vec<Vec<Vec<u8>>>) {
    let mut cells = Cells::default();
    let readings = head.delimiters.iter().map(|delimiter| {
        let mut split = |line: &[u8]| {
            let is_split = head.split(line, delimiter, &mut cells) > 0;
            is_split.then(|| cells.iter().map(<[u8]>::to_vec).collect::<Vec<_>>())
        };
        let mut rows: Vec<_> = head.lines.iter().filter_map(|line| split(&line.text)).collect();
        rows.retain(|row| row.iter().any(|cell| !cell.is_empty()));
        let width = commonest(rows.iter().map(Vec::len));
        rows.retain(|row| row.len() == width);
        let is_telling = width > 1 && !delimiter.is_space();
        let rank = (is_telling, width > 1, rows.len(), !delimiter.is_rare(), width);
        (Reverse(rank), delimiter, rows)
    });
    let best = readings.min_by_key(|&(rank, ..)| rank);
    best.map(|(_, delimiter, rows)| (delimiter, rows)).expect("there is a delimiter")
}

/// A name is not a number, and does not come again in its column.
fn is_header(first: &[Vec<u8>], rest: &[Vec<Vec<u8>>], delimiter: &Delimiter) -> bool {
    first.iter().enumerate().all(|(column, name)| {
        name.is_empty()
            || !is_missing(name)
                && Decimal::beside(delimiter.text()).read(name).is_err()
                && rest.iter().all(|row| row[column] != *name)
    })
}
