//! What part one column should play, and why.

use std::collections::HashSet;

use oarlock_data::Sample;

use super::label::{Kind, Label};
use super::{is_table, signal};

/// Honest columns seldom reach this AUC by themselves on clicks and conversions.
const SUSPICIOUS_AUC: f64 = 0.8;
/// Quantities and classes often follow one column closely, so they get a higher bar.
const SUSPICIOUS_AUC_OTHERWISE: f64 = 0.98;
/// Fewer rows say nothing of whether values repeat, or of how well they predict.
const LEAST_ROWS: usize = 50;
/// Whole numbers this large are not quantities that a float would hold.
const LARGEST_QUANTITY: f64 = 1e14;

pub(super) struct Column {
    pub role: Role,
    /// For the job file's comment.
    pub note: String,
    /// Completes a sentence that begins with the column's name.
    pub warning: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Label,
    Dense { width: usize },
    Sparse { separator: Option<char> },
    Ignore,
}

/// One column of the sample.
struct Cells<'a> {
    sample: &'a Sample,
    name: &'a str,
    all: Vec<&'a str>,
    present: Vec<&'a str>,
    distinct: usize,
    truths: &'a [Option<bool>],
}

impl Column {
    pub fn left_out(why: &str) -> Self {
        Self { role: Role::Ignore, note: why.into(), warning: None }
    }

    pub fn judge(sample: &Sample, at: usize, label: &Label) -> Self {
        if at == label.column {
            return Self { role: Role::Label, note: String::new(), warning: None };
        }
        let all: Vec<&str> = sample.rows.iter().map(|row| &*row[at]).collect();
        let present: Vec<&str> =
            all.iter().copied().filter(|cell| !Sample::is_missing(cell)).collect();
        let distinct = HashSet::<&&str>::from_iter(&present).len();
        let cells = Cells {
            sample,
            name: &sample.columns[at],
            all,
            present,
            distinct,
            truths: &label.truths,
        };
        if is_table(sample) && cells.name.eq_ignore_ascii_case("dense") {
            let warning = Some(
                "is left out, as the model's numbers go by that name; rename the column".into(),
            );
            return Self { warning, ..Self::left_out("its name is taken") };
        }
        if let Some(odd) = cells.unreadable_number() {
            let warning = Some(format!(
                "is left out: it holds numbers, but {odd:.60?} is not a plain finite one. Correct or empty such cells, and list it under `dense`"
            ));
            return Self { warning, ..Self::left_out("numbers that cannot all be read") };
        }
        if let Some(why) = cells.why_useless() {
            return Self::left_out(why);
        }
        let (mut column, auc) =
            if is_table(sample) { cells.as_table_column() } else { cells.as_slot() };
        let bar = if let Kind::Binary { .. } = label.kind {
            SUSPICIOUS_AUC
        } else {
            SUSPICIOUS_AUC_OTHERWISE
        };
        if auc >= bar && cells.all.len() >= LEAST_ROWS {
            column.warning = Some(format!(
                "predicts the label suspiciously well by itself (AUC {auc:.2}). If it is known only after the outcome, take it out"
            ));
        }
        if cells.present.len() < cells.all.len() {
            let missing =
                100.0 * (cells.all.len() - cells.present.len()) as f64 / cells.all.len() as f64;
            column.note += &format!(", {missing:.1}% missing");
        }
        column
    }
}

impl Cells<'_> {
    fn why_useless(&self) -> Option<&'static str> {
        // A rare value may lie outside a sample.
        let is_whole = self.all.len() as u64 + self.sample.bad_rows >= self.sample.estimated_rows;
        let is_date = |cell: &&str| {
            let parts = cell.split(' ').next().unwrap_or_default().split(['/', '.', '-']);
            let digits: Vec<usize> =
                parts.map(|part| part.parse::<u16>().map_or(0, |_| part.len())).collect();
            matches!(digits[..], [1 | 2, 1 | 2, 4])
                || (self.sample.number(cell).is_none() && self.sample.time(cell).is_some())
        };
        match self.distinct {
            _ if self.name.is_empty() => Some("it has no name"),
            0 if is_whole => Some("always empty"),
            1 if is_whole && self.present.len() == self.all.len() => Some("always the same"),
            1.. if self.present.iter().all(is_date) => {
                Some("a time, which new rows will not repeat; --time validates by it")
            }
            _ => self.is_row_id().then_some("a row id: no value occurs twice"),
        }
    }

    /// A cell that keeps a column of many amounts from being read as numbers.
    fn unreadable_number(&self) -> Option<&str> {
        let is_amount = |cell: &&&str| {
            let digits = cell.trim_matches(|letter: char| "$€£¥%+-() ".contains(letter));
            let is_address = !digits.contains(',') && digits.matches('.').count() > 1;
            self.sample.number(cell).is_some()
                || (!digits.is_empty()
                    && !is_address
                    && digits
                        .chars()
                        .all(|letter| letter.is_ascii_digit() || ".,' ".contains(letter)))
        };
        let amounts = self.present.iter().filter(is_amount).count();
        let odd = self.present.iter().copied().find(|cell| self.sample.number(cell).is_none());
        odd.filter(|_| {
            is_table(self.sample)
                && !self.has_an_ids_name()
                && self.distinct > LEAST_ROWS
                && 5 * amounts >= 4 * self.present.len()
        })
    }

    /// Measurements and lists can be all different too, so those must look like ids as well.
    fn is_row_id(&self) -> bool {
        if self.distinct < self.all.len()
            || self.all.iter().any(|cell| cell.contains(Sample::LIST_SEPARATOR))
            || self.separator().is_some()
        {
            return false;
        }
        let Some(numbers) = self.numbers() else {
            return self.distinct >= LEAST_ROWS || self.has_an_ids_name();
        };
        let (least, most) = range(&numbers);
        let is_counted = numbers.is_sorted()
            || numbers.iter().rev().is_sorted()
            || most - least < 2.0 * self.sample.estimated_rows as f64;
        numbers.iter().all(|number| number.fract() == 0.0)
            && (self.has_an_ids_name()
                || (self.distinct >= LEAST_ROWS
                    && (is_counted || is_table(self.sample) && most >= LARGEST_QUANTITY)))
    }

    fn as_table_column(&self) -> (Column, f64) {
        let as_levels = signal::of_levels(&self.all, self.truths);
        let Some(numbers) = self.numbers() else { return (self.categories(), as_levels) };
        let by_row: Vec<Option<f64>> =
            self.all.iter().map(|cell| self.sample.number(cell)).collect();
        let (as_numbers, (least, most)) =
            (signal::of_numbers(&by_row, self.truths), range(&numbers));
        let is_padded = |cell: &&str| {
            cell.len() > 1
                && cell.starts_with('0')
                && cell.bytes().all(|byte| byte.is_ascii_digit())
        };
        // Buckets already tell apart a few hundred values; beyond that, ids show by predicting better unordered.
        let recurs = 4 * self.distinct <= self.present.len();
        let tells_more_unordered = self.distinct > 256 && recurs && as_levels > as_numbers + 0.02;
        let is_id = numbers.iter().all(|number| number.fract() == 0.0)
            && (self.has_an_ids_name()
                || self.present.iter().any(is_padded)
                || most.max(-least) >= LARGEST_QUANTITY
                || tells_more_unordered);
        if is_id {
            return (self.categories(), as_levels);
        }
        (
            Column {
                role: Role::Dense { width: 1 },
                note: format!("{least} to {most}"),
                warning: None,
            },
            as_numbers,
        )
    }

    /// Whole numbers are ids here, as Paddle's are.
    fn as_slot(&self) -> (Column, f64) {
        let values = || self.present.iter().flat_map(|cell| cell.split(Sample::LIST_SEPARATOR));
        if values().all(|value| value.parse::<u64>().is_ok()) {
            return (self.categories(), signal::of_levels(&self.all, self.truths));
        }
        let widths: HashSet<usize> = self
            .all
            .iter()
            .map(|cell| cell.split_terminator(Sample::LIST_SEPARATOR).count())
            .collect();
        let numbers: Option<Vec<f64>> = values().map(|value| self.sample.number(value)).collect();
        let (Some(numbers), &[width]) = (numbers, &Vec::from_iter(widths)[..]) else {
            return (Column::left_out("neither ids nor a fixed count of numbers"), 0.5);
        };
        let auc = (0..width).map(|at| {
            signal::of_numbers(
                &numbers
                    .iter()
                    .skip(at)
                    .step_by(width)
                    .map(|&number| Some(number))
                    .collect::<Vec<_>>(),
                self.truths,
            )
        });
        let (least, most) = range(&numbers);
        (
            Column {
                role: Role::Dense { width },
                note: format!("{least} to {most}, used unscaled"),
                warning: None,
            },
            auc.fold(0.5, f64::max),
        )
    }

    fn categories(&self) -> Column {
        let example = self
            .present
            .first()
            .map(|cell| cell.replace(Sample::LIST_SEPARATOR, " "))
            .unwrap_or_default();
        let note = format!("{} values, such as {example:.30}", self.distinct);
        Column { role: Role::Sparse { separator: self.separator() }, note, warning: None }
    }

    /// A character that parts many cells into items, which repeat more than the whole cells do.
    fn separator(&self) -> Option<char> {
        ['|', ';'].into_iter().filter(|_| is_table(self.sample)).find(|&separator| {
            let lists = self.present.iter().filter(|cell| cell.contains(separator)).count();
            let items = || {
                self.present
                    .iter()
                    .flat_map(|cell| cell.split(separator))
                    .collect::<HashSet<_>>()
                    .len()
            };
            10 * lists > self.present.len() && items() < self.distinct
        })
    }

    /// `None` unless there are cells, and all are numbers.
    fn numbers(&self) -> Option<Vec<f64>> {
        self.present
            .iter()
            .map(|cell| self.sample.number(cell))
            .collect::<Option<Vec<_>>>()
            .filter(|numbers| !numbers.is_empty())
    }

    fn has_an_ids_name(&self) -> bool {
        let last_word =
            self.name.rsplit(|letter: char| !letter.is_alphanumeric()).next().unwrap_or_default();
        ["id", "uid", "uuid", "key", "code", "zip"]
            .iter()
            .any(|word| last_word.eq_ignore_ascii_case(word))
            || self.name.ends_with("Id")
            || (self.name.ends_with("ID") && self.name.contains(char::is_lowercase))
    }
}

fn range(numbers: &[f64]) -> (f64, f64) {
    numbers.iter().fold((f64::INFINITY, f64::NEG_INFINITY), |(least, most), &number| {
        (least.min(number), most.max(number))
    })
}
