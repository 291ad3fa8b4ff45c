//! Works out, for one file, its delimiter, its columns and where its rows begin.

use std::cmp::Reverse;
use std::collections::HashSet;

use super::cells::Cells;
use super::head::Head;
use crate::cell::Decimal;
use crate::error::excerpt;
use crate::names::is_number;

/// Where one file keeps the columns of a schema.
#[derive(Default, PartialEq)]
pub(crate) struct Layout {
    pub delimiter: u8,
    pub is_parquet: bool,
    /// The name of every cell in a row.
    pub names: Vec<String>,
    /// The header line, or nothing.
    pub header: Vec<u8>,
    /// The cell of each label. Empty when labels are unused.
    pub label_cells: Vec<usize>,
    pub feature_cells: Vec<usize>,
    /// The cell of each other column whose text is wanted.
    pub named_cells: Vec<usize>,
    pub rows_start: u64,
    /// Lines above the header or the first row.
    pub notes: Vec<Vec<u8>>,
}

impl Layout {
    #[inline]
    pub fn decimal(&self) -> Decimal {
        Decimal::beside(self.delimiter)
    }

    /// A spreadsheet writes a blank row as nothing but delimiters. Where labels are not read, such
    /// a row is one whose values are all missing.
    #[inline]
    pub fn is_empty_row(&self, line: &[u8]) -> bool {
        !self.is_parquet && line.iter().all(|&byte| byte == self.delimiter || byte == b' ')
    }

    /// Takes as the header the first line that holds the most of the `wanted` (folded) names.
    /// `head` must not be empty.
    pub fn from_header(head: &Head, wanted: &HashSet<String>) -> Layout {
        let (mut cells, mut folded) = (Cells::default(), String::new());
        let readings = head.lines.iter().enumerate().flat_map(|(index, line)| {
            head.delimiters.iter().map(move |&delimiter| (index, line, delimiter))
        });
        let (index, line, delimiter) = readings
            .min_by_key(|&(index, line, delimiter)| {
                let width = cells.split(&line.text, delimiter).map_or(0, |()| cells.len());
                let find = |cell| {
                    folded.clear();
                    folded.push_str(&String::from_utf8_lossy(cell));
                    folded.make_ascii_lowercase();
                    wanted.get(&folded)
                };
                let found: HashSet<_> = cells.iter().take(width).filter_map(find).collect();
                // A lone cell that happens to be a column's name is more likely a title.
                (Reverse(found.len()), width < 2, index, Reverse(width))
            })
            .expect("the head has a line");
        Layout {
            delimiter,
            is_parquet: head.is_parquet,
            names: names_in(&line.text, delimiter, &mut cells),
            header: line.text.clone(),
            rows_start: line.next,
            notes: head.lines[..index].iter().map(|line| line.text.clone()).collect(),
            ..Layout::default()
        }
    }

    /// Picks the delimiter and the list of names that fit the most lines.
    pub(super) fn headerless(head: &Head, shapes: &[Vec<String>]) -> Layout {
        let mut cells = Cells::default();
        let mut readings = Vec::new();
        for &delimiter in &head.delimiters {
            let mut width = |text| cells.split(text, delimiter).map_or(0, |()| cells.len());
            let widths: Vec<usize> = head.lines.iter().map(|line| width(&line.text)).collect();
            for names in shapes {
                let fitting = widths.iter().filter(|&&width| width == names.len()).count();
                // Any text fits a single column, so that shape says nothing about the delimiter.
                let rank = (fitting > 0 && names.len() > 1, fitting, widths.iter().sum::<usize>());
                readings.push((rank, delimiter, names));
            }
        }
        let best = readings.into_iter().min_by_key(|&(rank, ..)| Reverse(rank));
        let ((_, fitting, _), delimiter, names) = best.expect("there is a delimiter and a shape");

        let mut layout = Layout { delimiter, names: names.clone(), ..Layout::default() };
        // A note is much narrower than a row and holds no number. Anything else is a bad row, as is
        // every line of a file in which nothing fits.
        for line in &head.lines {
            let is_note = fitting > 0
                && cells.split(&line.text, delimiter).is_ok()
                && cells.len() <= names.len() / 2
                && !cells.iter().any(is_number);
            if !is_note {
                break;
            }
            layout.notes.push(line.text.clone());
            layout.rows_start = line.next;
        }
        layout
    }

    /// Splits a row into exactly as many cells as there are names.
    #[inline]
    pub fn split(&self, line: &[u8], cells: &mut Cells) -> Result<(), String> {
        if let Err(fault) = cells.split(line, self.delimiter) {
            let name = self.names.get(fault.cell).map_or("(extra)", String::as_str);
            return Err(format!("column `{name}`: {} in {}", fault.problem, fault.text));
        }
        if cells.len() != self.names.len() {
            let detail = match self.names.get(cells.len()) {
                Some(name) => format!("column `{name}` is missing"),
                None => "there are cells after the last column".to_owned(),
            };
            let (expected, found) = (self.names.len(), cells.len());
            let (delimiter, text) = (excerpt(&[self.delimiter]), excerpt(line));
            return Err(format!(
                "{detail}: expected {expected} cells separated by {delimiter}, found {found} in {text}"
            ));
        }
        if line == self.header && !self.is_parquet {
            return Err("the header is repeated; list the files instead of joining them".to_owned());
        }
        Ok(())
    }
}

fn names_in(line: &[u8], delimiter: u8, cells: &mut Cells) -> Vec<String> {
    match cells.split(line, delimiter) {
        Ok(()) => cells.iter().map(|cell| String::from_utf8_lossy(cell).into_owned()).collect(),
        Err(_) => Vec::new(),
    }
}
