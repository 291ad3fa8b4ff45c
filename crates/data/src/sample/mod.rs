//! A look at files of any format, for a program that writes a job for them.

mod detect;

use std::collections::HashMap;

pub use self::detect::Detected;
use self::detect::{detect_table, detect_tokens};
use crate::cell::{Decimal, is_missing, read_time};
use crate::chunks::Chunks;
use crate::csv::{Cells, Head, Layout};
use crate::label::{LabelRule, class_spelling};
use crate::libsvm::{Parts, is_comment};
use crate::lines::tokens;
use crate::slot_tokens::name_and_value;
use crate::text::LIST_SEPARATOR;
use crate::window::{Row, Window};
use crate::{DataError, Files, Task, criteo, number};

/// The sample grows by whole windows until it meets a limit.
const WINDOWS: u64 = 4;
const ENOUGH_ROWS: usize = 50_000;
const MAX_CELLS: usize = 4_000_000;
const MAX_COLUMNS: usize = 10_000;

/// Rows drawn from across the files, as text.
#[derive(Clone, Debug)]
pub struct Sample {
    pub format: Detected,
    /// A csv without a header has `c1`, `c2`... and a multislot file `slot1`, `slot2`...
    /// For libsvm and libffm there is only `label`.
    pub columns: Vec<String>,
    /// In file order, each with a cell for every column. The values of a slot, and the items of a
    /// Parquet list, are joined by [`Sample::LIST_SEPARATOR`].
    pub rows: Vec<Vec<String>>,
    /// Lines of the sample that did not fit the columns.
    pub bad_rows: u64,
    /// In all the files. Exact if the sample covers them.
    pub estimated_rows: u64,
}

impl Sample {
    pub const LIST_SEPARATOR: char = LIST_SEPARATOR as char;

    /// `label`, if it is a column's name, helps to find the header. It need not be there.
    pub fn draw(files: &Files, label: Option<&str>, seed: u64) -> Result<Sample, DataError> {
        let head = Head::first(files.texts(), None)?
            .ok_or_else(|| DataError::setting("train", "holds only empty files"))?;
        let mut files = files.clone();
        let (format, mut columns, layouts) = match detect_tokens(&head) {
            Some(format) => (format, Vec::new(), Vec::new()),
            None => {
                let first = Layout::infer(&head, label);
                let layouts = first.of_each_file(&mut files)?;
                (detect_table(&head, &first), first.names, layouts)
            }
        };
        if format == Detected::Criteo {
            columns = criteo::column_names();
        }
        let (mut cells, mut places) = (Cells::default(), HashMap::new());
        let mut read = |row: Row| match format {
            Detected::Libsvm | Detected::Libffm => Some(vec![text(Parts::of(row.text).label?)]),
            Detected::MultiSlot => counted_slots(row.text),
            Detected::Slot { reversed } => named_slots(row.text, reversed, &mut places),
            _ => {
                let layout: &Layout = &layouts[row.file];
                layout.split(row.text, &mut cells).ok()?;
                Some(layout.feature_cells.iter().map(|&cell| text(cells.get(cell))).collect())
            }
        };

        let (chunks, mut window) = (Chunks::new(&files), Window::default());
        let (mut rows, mut lines, mut bytes, mut held_cells) = (Vec::new(), 0, 0, 0);
        let has_comments = matches!(format, Detected::Libsvm | Detected::Libffm);
        let mut bad_rows = 0;
        for spans in chunks.sample(seed, WINDOWS) {
            window.load(&files, &spans)?;
            window.retain(|row| match layouts.get(row.file) {
                Some(layout) => !layout.is_empty_row(row.text),
                None => !(has_comments && is_comment(row.text)),
            });
            // Shuffled, so that a sample which fills up is still from everywhere.
            window.shuffle(seed);
            lines += window.len() as u128;
            bytes += spans.iter().map(|span| span.bytes.end - span.bytes.start).sum::<u64>();
            for row in (0..window.len()).map(|index| window.row(index)) {
                match read(row) {
                    _ if held_cells >= MAX_CELLS => break,
                    Some(cells) => {
                        held_cells += cells.len();
                        rows.push(((row.file, row.offset), cells));
                    }
                    None => bad_rows += 1,
                }
            }
            if rows.len() >= ENOUGH_ROWS || held_cells >= MAX_CELLS {
                break;
            }
        }
        rows.sort_unstable_by_key(|&(place, _)| place);
        let rows = rows.into_iter().map(|(_, cells)| cells).collect();
        let scaled = lines * u128::from(files.total_bytes()) / u128::from(bytes.max(1));
        let estimated_rows = files.stated_rows().unwrap_or(scaled as u64);
        let mut sample = Sample { format, columns, rows, bad_rows, estimated_rows };
        sample.name_columns(places);
        Ok(sample)
    }

    pub fn is_missing(cell: &str) -> bool {
        is_missing(cell.as_bytes())
    }

    /// What a `dense` column would make of the cell.
    pub fn number(&self, cell: &str) -> Option<f64> {
        self.decimal().read(cell.as_bytes()).ok()
    }

    /// What a split by time would make of the cell.
    pub fn time(&self, cell: &str) -> Option<f64> {
        read_time(cell.as_bytes(), self.decimal()).ok()
    }

    /// What a binary label would be, in a job that does not set `positive`.
    pub fn truth(cell: &str) -> Option<bool> {
        let label = LabelRule::new(&Task::Binary, &[]).read(cell.as_bytes(), Decimal::Point).ok();
        label.map(|label| label == 1.0)
    }

    /// The same for all the cells that a job reads as one class.
    pub fn class(cell: &str) -> Vec<u8> {
        class_spelling(cell.trim().as_bytes())
    }

    fn decimal(&self) -> Decimal {
        match self.format {
            Detected::Csv { delimiter, .. } => Decimal::beside(delimiter as u8),
            _ => Decimal::Point,
        }
    }

    /// For the formats whose columns show only in the rows.
    fn name_columns(&mut self, slot_places: HashMap<String, usize>) {
        match self.format {
            Detected::Libsvm | Detected::Libffm => self.columns = vec!["label".into()],
            Detected::MultiSlot => {
                let (count, drawn) =
                    (number::commonest(self.rows.iter().map(Vec::len)), self.rows.len());
                self.rows.retain(|row| row.len() == count);
                self.bad_rows += (drawn - self.rows.len()) as u64;
                self.columns = (1..=count).map(|slot| format!("slot{slot}")).collect();
            }
            Detected::Slot { .. } => {
                // Numbered slots in their order, after those with names.
                let mut slots: Vec<_> = slot_places.into_iter().collect();
                slots.sort_by_key(|(name, _)| (name.parse::<u64>().ok(), name.clone()));
                self.rows.truncate(MAX_CELLS / slots.len().max(1));
                for row in &mut self.rows {
                    let mut take = |place| row.get_mut(place).map(std::mem::take);
                    *row =
                        slots.iter().map(|&(_, place)| take(place).unwrap_or_default()).collect();
                }
                self.columns = slots.into_iter().map(|(name, _)| name).collect();
            }
            _ => {}
        }
    }
}

fn counted_slots(line: &[u8]) -> Option<Vec<String>> {
    let (mut tokens, mut slots) = (tokens(line), Vec::new());
    while let Some(count) = tokens.next() {
        let values: Option<Vec<_>> = (0..number::id(count)?).map(|_| tokens.next()).collect();
        slots.push(text(&values?.join(&LIST_SEPARATOR)));
    }
    (slots.len() <= MAX_COLUMNS).then_some(slots)
}

/// `places` gives each slot's cell, and grows as new ones are met.
fn named_slots(
    line: &[u8],
    reversed: bool,
    places: &mut HashMap<String, usize>,
) -> Option<Vec<String>> {
    let mut cells = Vec::new();
    for token in tokens(line) {
        let (name, value) = name_and_value(token, reversed)?;
        let (name, next) = (text(name), places.len());
        if next == MAX_COLUMNS && !places.contains_key(&name) {
            return None;
        }
        let place = *places.entry(name).or_insert(next);
        cells.resize(cells.len().max(place + 1), String::new());
        if !cells[place].is_empty() {
            cells[place].push(Sample::LIST_SEPARATOR);
        }
        cells[place] += &text(value);
    }
    Some(cells)
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}
