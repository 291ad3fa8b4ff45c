//! A look at files of any format, for a program that writes a job for them.

mod detect;

use std::collections::HashMap;

pub use self::detect::Detected;
use self::detect::{detect_table, detect_tokens};
use crate::cell::{Decimal, is_gap, is_missing, read_time};
use crate::chunks::Chunks;
use crate::csv::{Cells, Head, Layout, Quoting, Syntax};
use crate::keys::{ColumnKeys, KeyRule};
use crate::label::{LabelRule, class_spelling};
use crate::libsvm::{Parts, is_comment};
use crate::lines::tokens;
use crate::list;
use crate::slot_tokens::name_and_value;
use crate::text::LIST_SEPARATOR;
use crate::window::{Row, Window};
use crate::{DataError, Files, Task, criteo, number, vw};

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
    /// For libsvm and libffm there is only `label`, and for vw that and the namespaces, whose cells are
    /// their features.
    pub columns: Vec<String>,
    /// In file order, each with a cell for every column. The values of a slot, and the items of a
    /// Parquet list, are joined by [`Sample::LIST_SEPARATOR`].
    pub rows: Vec<Vec<String>>,
    /// Lines of the sample that did not fit the columns.
    pub bad_rows: u64,
    /// In all the files. Exact if the sample covers them.
    pub estimated_rows: u64,
    /// Of a csv.
    pub delimiter: String,
    /// Whether a csv's rows all fit only if its quotes are plain text. They were then read so.
    pub is_unquoted: bool,
    /// Whether objects are TFRecord's, going by the file's name. The two are read alike.
    pub is_tfrecord: bool,
    /// The columns that come from the names of folders.
    pub partitions: Vec<usize>,
    /// Whether any label of libsvm, libffm or vw has a weight.
    pub has_weights: bool,
    /// Of those formats, the value that is farthest from 0.
    pub largest_value: f32,
}

impl Sample {
    pub const LIST_SEPARATOR: char = LIST_SEPARATOR as char;

    /// `label`, if it is a column's name, helps to find the header. It need not be there.
    pub fn draw(files: &Files, label: Option<&str>, seed: u64) -> Result<Sample, DataError> {
        let head = Head::first(files.texts(), &Syntax::default())?
            .ok_or_else(|| DataError::setting("train", "holds only empty files"))?;
        let (all, mut files, mut first) = (files, files.sampled(), Layout::default());
        let ((format, is_weighted), layouts) = match detect_tokens(&head) {
            Some(format) => (format, Vec::new()),
            None => {
                first = Layout::infer(&head, label);
                first.add_later_fields(&head, &files, seed)?;
                ((detect_table(&head, &first), false), first.of_each_file(&mut files)?)
            }
        };
        let mut columns = first.names.clone();
        if format == Detected::Criteo {
            columns = criteo::column_names();
        }
        let (mut cells, mut places) = (Cells::default(), HashMap::new());
        let (mut has_weights, mut largest_value) = (is_weighted, 0f32);
        let mut note = |value: f32| {
            largest_value = if value.abs() > largest_value.abs() { value } else { largest_value }
        };
        let (mut unquoted_rows, mut fits_unquoted) = (Vec::new(), first.is_delimited());
        let mut read = |row: Row| match format {
            Detected::Libsvm(dialect) => {
                dialect.values(Parts::of(row.text, is_weighted)).for_each(&mut note);
                Some(vec![text(Parts::of(row.text, is_weighted).label?)])
            }
            Detected::Vw => {
                let parts = vw::Parts::of(row.text)?;
                has_weights |= !parts.weight.is_empty();
                namespaces(&parts, &mut places, &mut note)
            }
            Detected::MultiSlot => counted_slots(row.text),
            Detected::Slot { reversed } => named_slots(row.text, reversed, &mut places),
            _ => {
                let layout: &Layout = &layouts[row.file];
                let mut split = |quoting| {
                    layout.split_with(quoting, row.text, &mut cells).ok()?;
                    Some(layout.feature_cells.iter().map(|&cell| text(cells.get(cell))).collect())
                };
                let found = split(layout.quoting);
                if fits_unquoted && (found.is_none() || row.text.contains(&b'"')) {
                    let unquoted = split(Some(Quoting::None));
                    // Quotes around a whole cell are how a csv is written.
                    fits_unquoted = unquoted.is_some() && (found.is_none() || found == unquoted);
                    unquoted_rows.extend(
                        unquoted
                            .filter(|_| found.is_none())
                            .map(|cells| ((row.file, row.offset), cells)),
                    );
                }
                found
            }
        };

        let (chunks, mut window) = (Chunks::new(&files), Window::default());
        let (mut rows, mut lines, mut bytes, mut held_cells) = (Vec::new(), 0, 0, 0);
        let has_comments = matches!(format, Detected::Libsvm(_));
        let mut bad_rows = 0;
        for spans in chunks.sample(seed, WINDOWS) {
            window.load(&files, &spans, None)?;
            if !layouts.is_empty() {
                window.check_encoding(&files)?;
            }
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
        let is_unquoted = fits_unquoted && !unquoted_rows.is_empty();
        if is_unquoted {
            bad_rows -= unquoted_rows.len() as u64;
            rows.append(&mut unquoted_rows);
        }
        rows.sort_unstable_by_key(|&(place, _)| place);
        let rows = rows.into_iter().map(|(_, cells)| cells).collect();
        let scaled = lines * u128::from(files.total_bytes()) / u128::from(bytes.max(1));
        let estimated_rows = all.scaled(files.stated_rows().unwrap_or(scaled as u64));
        let mut sample = Sample {
            format,
            columns,
            rows,
            bad_rows,
            estimated_rows,
            delimiter: text(first.delimiter.text()),
            is_unquoted,
            is_tfrecord: head.path.to_string_lossy().contains("tfrecord"),
            partitions: (0..first.names.len()).filter(|&cell| first.is_partition(cell)).collect(),
            has_weights,
            largest_value,
        };
        sample.name_columns(places);
        Ok(sample)
    }

    pub fn is_missing_label(cell: &str) -> bool {
        is_missing(cell.as_bytes())
    }

    pub fn is_missing(cell: &str) -> bool {
        is_gap(cell.as_bytes())
    }

    /// What a sparse column with this separator would make of the cell, without its gaps.
    pub fn items(cell: &str, separator: Option<char>) -> Vec<&str> {
        let mut items = Vec::new();
        list::visit_items(cell.as_bytes(), separator.map(|separator| separator as u8), |item| {
            items.extend(str::from_utf8(item).ok().filter(|item| !Sample::is_missing(item)))
        });
        items
    }

    /// Equal for the spellings of one category, such as `7` and `7.0`.
    pub fn key(item: &str) -> u64 {
        KeyRule::Value.key(ColumnKeys::new(""), item.as_bytes())
    }

    /// What a vector would make of the cell, with NaN for a gap.
    pub fn vector(&self, cell: &str) -> Option<Vec<f64>> {
        let read =
            |item| if is_gap(item) { Some(f64::NAN) } else { self.decimal().read(item).ok() };
        list::numbers(cell.as_bytes(), None).map(read).collect()
    }

    /// What a `dense` column would make of the cell.
    pub fn number(&self, cell: &str) -> Option<f64> {
        self.decimal().read(cell.as_bytes()).ok()
    }

    /// What a split by time would make of the cell.
    pub fn time(&self, cell: &str) -> Option<f64> {
        read_time(cell.as_bytes(), self.decimal()).ok()
    }

    /// A [`time`](Self::time) since 1970 in seconds, whatever its unit.
    pub fn seconds(time: f64) -> f64 {
        crate::cell::seconds_of(time)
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
        Decimal::beside(self.delimiter.as_bytes())
    }

    /// For the formats whose columns show only in the rows.
    fn name_columns(&mut self, slot_places: HashMap<String, usize>) {
        match self.format {
            Detected::Libsvm(_) => self.columns = vec!["label".into()],
            Detected::MultiSlot => {
                let (count, drawn) =
                    (number::commonest(self.rows.iter().map(Vec::len)), self.rows.len());
                self.rows.retain(|row| row.len() == count);
                self.bad_rows += (drawn - self.rows.len()) as u64;
                self.columns = (1..=count).map(|slot| format!("slot{slot}")).collect();
            }
            Detected::Vw => {
                let mut names = Vec::from_iter(slot_places);
                names.sort_by_key(|&(_, place)| place);
                self.columns = ["label".into()]
                    .into_iter()
                    .chain(names.into_iter().map(|(name, _)| name))
                    .collect();
                self.rows.truncate(MAX_CELLS / self.columns.len());
                self.rows.iter_mut().for_each(|row| row.resize(self.columns.len(), String::new()));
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
        add_value(&mut cells, places, name, value)?;
    }
    Some(cells)
}

/// The label, and then each namespace's features at its place in `places`.
fn namespaces(
    parts: &vw::Parts,
    places: &mut HashMap<String, usize>,
    mut visit: impl FnMut(f32),
) -> Option<Vec<String>> {
    let mut cells = Vec::new();
    for namespace in parts.namespaces() {
        for feature in namespace.features() {
            let (feature, value) = feature.ok()?;
            visit(value);
            add_value(&mut cells, places, namespace.name, feature)?;
        }
    }
    cells.insert(0, text(parts.label));
    Some(cells)
}

fn add_value(
    cells: &mut Vec<String>,
    places: &mut HashMap<String, usize>,
    name: &[u8],
    value: &[u8],
) -> Option<()> {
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
    Some(())
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}
