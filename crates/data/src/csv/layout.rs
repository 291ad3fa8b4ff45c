//! Works out, for one file, its delimiter, its columns and where its rows begin.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap, HashSet};

use super::cells::Cells;
use super::derived::{self, Derived};
use super::head::{Head, RowKind};
use super::object;
use super::syntax::{Delimiter, Quoting};
use crate::cell::Decimal;
use crate::error::excerpt;
use crate::names::{fold, is_number};
use crate::parquet::former_name;

/// Where one file keeps the columns of a schema.
#[derive(Default, PartialEq)]
pub(crate) struct Layout {
    pub kind: RowKind,
    pub delimiter: Delimiter,
    /// Without it, each line is read in the first way that gives it a row's cells.
    pub quoting: Option<Quoting>,
    /// The name of every cell in a row: the file's own, and then the derived.
    pub names: Vec<String>,
    /// How many are its own.
    pub width: usize,
    derived: Vec<Derived>,
    /// For objects, the cell of each folded name.
    places: HashMap<String, usize>,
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
    /// For rows that hold just these columns, written as Parquet's are.
    pub fn of_features(names: Vec<String>) -> Layout {
        let (kind, quoting, width) = (RowKind::Parquet, Some(Quoting::Double), names.len());
        let feature_cells = (0..width).collect();
        Layout { kind, quoting, names, width, feature_cells, ..Layout::default() }
    }

    pub(super) fn named(head: &Head, delimiter: &Delimiter, names: Vec<String>) -> Layout {
        let (kind, quoting, delimiter) = (head.kind, head.quoting, delimiter.clone());
        let mut layout = Layout { kind, delimiter, quoting, ..Layout::default() };
        layout.set_names(head, names);
        layout
    }

    fn set_names(&mut self, head: &Head, own: Vec<String>) {
        let (names, derived): (Vec<_>, _) = derived::columns(&head.path, &own).into_iter().unzip();
        if self.kind == RowKind::Object {
            self.places = own.iter().map(|name| fold(name)).zip(0..).collect();
        }
        (self.width, self.derived, self.names) = (own.len(), derived, [own, names].concat());
    }

    /// Gives a cell to each `wanted` name that the file lacks, where its format allows that.
    pub fn provide<'a>(&mut self, head: &Head, wanted: impl Iterator<Item = &'a String>) {
        let mut known: HashSet<String> = self.names.iter().map(|name| fold(name)).collect();
        let mut own = self.names[..self.width].to_vec();
        for name in wanted.filter(|name| known.insert(fold(name))) {
            let former = own.iter_mut().find(|other| fold(&former_name(other)) == fold(name));
            match (self.kind, former) {
                (RowKind::Parquet, Some(former)) => former.clone_from(name),
                (RowKind::Object, _) => own.push(name.clone()),
                _ => {}
            }
        }
        self.set_names(head, own);
    }

    pub fn is_delimited(&self) -> bool {
        self.kind == RowKind::Delimited
    }

    pub(super) fn derived(&self, cell: usize) -> Option<&Derived> {
        self.derived.get(cell.checked_sub(self.width)?)
    }

    pub fn is_partition(&self, cell: usize) -> bool {
        matches!(self.derived(cell), Some(Derived::Partition(_)))
    }

    /// The file's own cells that these are read from.
    pub fn own_cells(&self, cells: &[usize]) -> BTreeSet<usize> {
        let own = |&cell: &usize| self.derived(cell).map_or(vec![cell], |it| it.cells().into());
        cells.iter().flat_map(own).collect()
    }

    #[inline]
    pub fn decimal(&self) -> Decimal {
        Decimal::beside(self.delimiter.text())
    }

    /// A spreadsheet writes a blank row as nothing but delimiters. Where labels are not read, such
    /// a row is one whose values are all missing.
    #[inline]
    pub fn is_empty_row(&self, line: &[u8]) -> bool {
        self.is_delimited()
            && line.iter().all(|byte| self.delimiter.text().contains(byte) || *byte == b' ')
    }

    /// Takes as the header the first line that holds the most of the `wanted` (folded) names.
    /// `head` must not be empty.
    pub fn from_header(head: &Head, wanted: &HashSet<String>) -> Layout {
        if head.kind == RowKind::Object {
            let names = object::names_in(head.lines.iter().map(|line| &line.text[..]));
            return Layout::named(head, &Delimiter::default(), names);
        }
        let (mut cells, mut folded) = (Cells::default(), String::new());
        let readings = head.lines.iter().enumerate().flat_map(|(index, line)| {
            head.delimiters.iter().map(move |delimiter| (index, line, delimiter))
        });
        let (index, line, delimiter) = readings
            .min_by_key(|&(index, line, delimiter)| {
                let width = head.split(&line.text, delimiter, &mut cells);
                let find = |cell| {
                    folded.clear();
                    folded.push_str(&String::from_utf8_lossy(cell));
                    folded.make_ascii_lowercase();
                    wanted.get(&folded)
                };
                let found: HashSet<_> = cells.iter().take(width).filter_map(find).collect();
                // A lone cell that happens to be a column's name is more likely a title.
                let is_doubtful = width < 2 || delimiter.is_rare() && found.len() < 2;
                let blanks = cells.iter().take(width).filter(|cell| cell.is_empty()).count();
                let padding = if delimiter.is_rare() { blanks } else { 0 };
                (
                    Reverse(found.len()),
                    is_doubtful,
                    delimiter.is_rare(),
                    index,
                    padding,
                    Reverse(width),
                )
            })
            .expect("the head has a line");
        let width = head.split(&line.text, delimiter, &mut cells);
        let names = cells.iter().take(width).map(|cell| String::from_utf8_lossy(cell).into_owned());
        Layout {
            header: line.text.clone(),
            rows_start: line.next,
            notes: head.lines[..index].iter().map(|line| line.text.clone()).collect(),
            ..Layout::named(head, delimiter, names.collect())
        }
    }

    /// Picks the delimiter and the list of names that fit the most lines.
    pub(super) fn headerless(head: &Head, shapes: &[Vec<String>]) -> Layout {
        let mut cells = Cells::default();
        let mut readings = Vec::new();
        for delimiter in &head.delimiters {
            let mut width = |text| head.split(text, delimiter, &mut cells);
            let widths: Vec<usize> = head.lines.iter().map(|line| width(&line.text)).collect();
            for names in shapes {
                let fitting = widths.iter().filter(|&&width| width == names.len()).count();
                // Any text fits a single column, so that shape says nothing about the delimiter.
                let cells = widths.iter().sum::<usize>();
                let fits = fitting > 0 && names.len() > 1;
                let rank =
                    (fits && !delimiter.is_space(), fits, fitting, !delimiter.is_rare(), cells);
                readings.push((rank, delimiter, names));
            }
        }
        let best = readings.into_iter().min_by_key(|&(rank, ..)| Reverse(rank));
        let ((_, _, fitting, ..), delimiter, names) =
            best.expect("there is a delimiter and a shape");

        let mut layout = Layout::named(head, delimiter, names.clone());
        // A note is much narrower than a row and holds no number. Anything else is a bad row, as is
        // every line of a file in which nothing fits.
        for line in &head.lines {
            let is_note = fitting > 0
                && (1..=names.len() / 2).contains(&head.split(&line.text, delimiter, &mut cells))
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
        self.split_with(self.quoting, line, cells)
    }

    #[inline]
    pub fn split_with(
        &self,
        quoting: Option<Quoting>,
        line: &[u8],
        cells: &mut Cells,
    ) -> Result<(), String> {
        match (self.kind, quoting) {
            (RowKind::Object, _) => object::split(line, &self.places, self.width, cells),
            (_, Some(quoting)) => self.split_as(quoting, line, cells),
            (_, None) => self.split_as(Quoting::Double, line, cells).or_else(|problem| {
                let mut fits = |quoting| self.split_as(quoting, line, cells).is_ok();
                let is_read = line.contains(&b'\\') && fits(Quoting::Backslash)
                    || !self.delimiter.implies_quoting() && fits(Quoting::None);
                if is_read { Ok(()) } else { Err(problem) }
            }),
        }?;
        self.derived.iter().for_each(|derived| derived.push(cells));
        Ok(())
    }

    /// Into the file's own cells.
    #[inline]
    fn split_as(&self, quoting: Quoting, line: &[u8], cells: &mut Cells) -> Result<(), String> {
        let names = &self.names[..self.width];
        if let Err(fault) = cells.split(line, &self.delimiter, quoting) {
            let name = names.get(fault.cell).map_or("(extra)", String::as_str);
            return Err(format!("column `{name}`: {} in {}", fault.problem, fault.text));
        }
        if cells.len() != names.len() {
            let detail = match names.get(cells.len()) {
                Some(name) => format!("column `{name}` is missing"),
                None => "there are cells after the last column".to_owned(),
            };
            let (expected, found) = (names.len(), cells.len());
            let (delimiter, text) = (excerpt(self.delimiter.text()), excerpt(line));
            return Err(format!(
                "{detail}: expected {expected} cells separated by {delimiter}, found {found} in {text}"
            ));
        }
        if line == self.header && self.is_delimited() {
            return Err("the header is repeated; list the files instead of joining them".to_owned());
        }
        Ok(())
    }
}
