//! What part one column should play, and why.

use std::cell::OnceCell;
use std::collections::HashSet;

use oarlock_data::{Detected, Sample};

use super::ids::{has_an_ids_name, lie_scattered};
use super::label::Label;
use super::{is_table, signal, times};

/// Fewer rows say nothing of whether values repeat, or of how well they predict.
pub(super) const LEAST_ROWS: usize = 50;
/// Whole numbers this large are not quantities that a float would hold.
const LARGEST_QUANTITY: f64 = 1e14;
/// Larger values that are used unscaled throw training off.
pub(super) const LARGEST_UNSCALED: f64 = 1e3;

pub(super) struct Column {
    pub role: Role,
    /// For the job file's comment.
    pub note: String,
    /// Completes a sentence that begins with the column's name.
    pub warning: Option<String>,
    /// How well it predicts the label by itself.
    pub auc: f64,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Label,
    Dense {
        width: usize,
    },
    /// In a table, a list of numbers.
    Vector {
        width: usize,
    },
    Sparse {
        separator: Option<char>,
    },
    /// Its hour and its day of the week are features.
    Time,
    /// In retrieval, it describes the label's item.
    OfItem,
    Ignore,
}

/// One column of the sample.
pub(super) struct Cells<'a> {
    pub sample: &'a Sample,
    pub name: &'a str,
    all: Vec<&'a str>,
    pub present: Vec<&'a str>,
    pub distinct: usize,
    truths: &'a [Option<bool>],
    pub separator: OnceCell<Option<char>>,
}

impl Column {
    pub fn left_out(why: &str) -> Self {
        Self::new(Role::Ignore, why)
    }

    pub fn new(role: Role, note: impl Into<String>) -> Self {
        Self { role, note: note.into(), warning: None, auc: 0.5 }
    }

    pub fn judge(sample: &Sample, at: usize, label: &Label) -> Self {
        if at == label.column {
            return Self::new(Role::Label, "");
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
            separator: OnceCell::new(),
        };
        if let Some(why) = cells.why_unused(at) {
            return Self::left_out(why);
        }
        if cells.name.ends_with(".key_value.value") || cells.name.ends_with(".map.value") {
            let warning = "is left out: it holds a map's values, which mean nothing without their keys. Save each key as a column";
            return Self { warning: Some(warning.into()), ..Self::left_out("a map's values") };
        }
        if is_table(sample) && distinct > 1 && times::are_times(sample, cells.name, &cells.present)
        {
            return Self::new(Role::Time, format!("such as {:.30}", cells.present[0]));
        }
        if let Some(vector) = cells.as_vector() {
            return vector;
        }
        if let Some(odd) = cells.unreadable_number() {
            let warning = Some(format!(
                "is left out: it holds numbers, but {odd:.60?} is not a plain finite one. Correct or empty such cells, and list it under `dense`"
            ));
            return Self { warning, ..Self::left_out("numbers that cannot all be read") };
        }
        if let Some(why) = cells.why_useless() {
            // Text that is all different may be a list, in a form that is not known here.
            let has_words = |cell: &&str| cell.split(|it: char| !it.is_alphanumeric()).count() > 5;
            let (least, most) = cells.numbers().map_or((0.0, 0.0), |numbers| range(&numbers));
            let is_spread = (10.0 * sample.estimated_rows as f64..1e9).contains(&(most - least));
            let warning = match cells.is_row_id() && !cells.has_an_ids_name() {
                true if cells.present.iter().any(has_words) => Some(
                    "If it holds lists or words, list it under `sparse` and give it `separators`",
                ),
                true if is_spread => Some("If it is a quantity, list it under `dense`"),
                _ => None,
            };
            let warning =
                warning.map(|advice| format!("is left out, as no value occurs twice. {advice}"));
            return Self { warning, ..Self::left_out(why) };
        }
        let (mut column, auc) = match sample.format {
            Detected::Vw => (cells.categories(), signal::of_levels(&cells.all, cells.truths)),
            _ if is_table(sample) => cells.as_table_column(),
            _ => cells.as_slot(),
        };
        column.auc = auc;
        if cells.present.len() < cells.all.len() {
            let missing =
                100.0 * (cells.all.len() - cells.present.len()) as f64 / cells.all.len() as f64;
            column.note += &format!(", {missing:.1}% missing");
        }
        column
    }
}

impl Cells<'_> {
    /// Whatever its values are like.
    fn why_unused(&self, at: usize) -> Option<&'static str> {
        let vector = self.name.rsplit_once('.').map(|(vector, _)| vector);
        if vector.is_some_and(|vector| self.is_spark_vector(vector)) {
            return Some("a part of a vector");
        }
        if self.sample.columns.contains(&format!("{}.values", self.name))
            && !self.is_spark_vector(self.name)
        {
            return Some("a struct, whose fields are listed");
        }
        let is_fixed = self.sample.partitions.contains(&at) && self.distinct < 2;
        is_fixed.then_some("from the folders' names, and the same in all")
    }

    fn why_useless(&self) -> Option<&'static str> {
        // A rare value may lie outside a sample.
        let is_whole = self.all.len() as u64 + self.sample.bad_rows >= self.sample.estimated_rows;
        let is_date = |cell: &&str| {
            times::has_year_last(cell)
                || (self.sample.number(cell).is_none() && self.sample.time(cell).is_some())
        };
        match self.distinct {
            _ if self.name.is_empty() => Some("it has no name"),
            0 if is_whole => Some("always empty"),
            1 if is_whole && self.present.len() == self.all.len() => Some("always the same"),
            1.. if self.present.iter().all(is_date) => {
                Some("a time; with the year first, its hour and weekday would be features")
            }
            _ => self.is_row_id().then_some("a row id: no value occurs twice"),
        }
    }

    /// A cell that keeps a column of many amounts from being read as numbers.
    fn unreadable_number(&self) -> Option<&str> {
        let is_amount = |cell: &&&str| {
            let is_unit = |unit: &str| unit.len() <= 4 && unit.chars().all(char::is_alphabetic);
            let cell =
                cell.rsplit_once(' ').filter(|(_, unit)| is_unit(unit)).map_or(**cell, |it| it.0);
            let digits = cell.trim_matches(|letter: char| "$€£¥%+-() ".contains(letter));
            let is_address = !digits.contains(',') && digits.matches('.').count() > 1;
            self.sample.number(cell).is_some()
                || (!digits.is_empty()
                    && !is_address
                    && digits
                        .chars()
                        .all(|letter| letter.is_ascii_digit() || ".,' ".contains(letter)))
        };
        // By value and not by row, since one word for a gap may fill most of the rows.
        let values = HashSet::<&&str>::from_iter(&self.present);
        let amounts = values.iter().copied().filter(is_amount).count();
        let odd = self.present.iter().copied().find(|cell| self.sample.number(cell).is_none());
        odd.filter(|_| {
            is_table(self.sample)
                && !self.has_an_ids_name()
                && self.distinct > LEAST_ROWS
                && 5 * amounts >= 4 * self.distinct
                && !self.has_lists()
                && !self.are_codes()
        })
    }

    /// Measurements and lists can be all different too, so those must look like ids as well.
    fn is_row_id(&self) -> bool {
        if self.distinct < self.all.len() || self.has_lists() {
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
        let Some(numbers) = self.numbers().filter(|_| !self.has_lists()) else {
            return (self.categories(), as_levels);
        };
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
        let is_whole = numbers.iter().all(|number| number.fract() == 0.0);
        let is_id = self.has_an_ids_name()
            || self.present.iter().any(is_padded)
            || most.max(-least) >= LARGEST_QUANTITY
            || tells_more_unordered
            || self.are_codes();
        if is_whole && is_id {
            let is_doubtful = self.are_codes() && !self.has_an_ids_name() && !recurs;
            let warning = "is taken for ids, as all its numbers are equally long, but that is unsure. If it is a quantity, move it to `dense`";
            return (
                Column { warning: is_doubtful.then(|| warning.into()), ..self.categories() },
                as_levels,
            );
        }
        let is_doubtful = is_whole && self.distinct > 256;
        // A count or an amount crowds towards its low end, or else tells of the label by its order.
        let lower = numbers.iter().filter(|&&number| number < least + (most - least) / 4.0).count();
        // Where values seldom recur, the commonest are so by chance.
        let is_amount = !recurs && 4 * lower > 3 * numbers.len();
        if is_doubtful && !is_amount && lie_scattered(&numbers) && as_levels + 0.02 > as_numbers {
            let warning = "is taken for ids, as its common values lie far apart, but that is unsure. If it is a quantity, move it to `dense`";
            return (Column { warning: Some(warning.into()), ..self.categories() }, as_levels);
        }
        let is_even = (1..=2).contains(&(6 * lower / numbers.len()));
        let warning = (is_doubtful && is_even && as_numbers < 0.55).then(|| {
            "is taken for a quantity, but that is unsure: its whole numbers are spread as ids are. If they are ids, move it to `sparse`".into()
        });
        let warning = warning.or_else(|| self.doubtful_mark());
        (
            Column {
                warning,
                ..Column::new(Role::Dense { width: 1 }, format!("{least} to {most}"))
            },
            as_numbers,
        )
    }

    /// Whole numbers are ids here, as Paddle's are.
    fn as_slot(&self) -> (Column, f64) {
        let values = || self.present.iter().flat_map(|cell| cell.split(Sample::LIST_SEPARATOR));
        if values().all(|value| value.parse::<u64>().is_ok() || value.parse::<i64>().is_ok()) {
            let is_small =
                |value: &str| value.parse().is_ok_and(|it: i64| (-1000..-1).contains(&it));
            let warning = values().any(is_small).then(|| {
                "is taken for ids, though some are negative. If it is a quantity, make it \"dense\"".into()
            });
            let column = Column { warning, ..self.categories() };
            return (column, signal::of_levels(&self.all, self.truths));
        }
        let widths: HashSet<usize> = self
            .all
            .iter()
            .map(|cell| cell.split_terminator(Sample::LIST_SEPARATOR).count())
            .collect();
        let numbers: Option<Vec<f64>> = values().map(|value| self.sample.number(value)).collect();
        let (Some(numbers), &[width]) = (numbers, &Vec::from_iter(widths)[..]) else {
            let why = "neither ids nor a fixed count of numbers";
            let warning = Some(format!("is left out: it holds {why}"));
            return (Column { warning, ..Column::left_out(why) }, 0.5);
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
                auc: 0.5,
                warning: (most.max(-least) > LARGEST_UNSCALED).then(|| {
                    format!("holds {least:e} to {most:e}, which are used unscaled; scale them to about 1")
                }),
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
        Column::new(Role::Sparse { separator: self.separator() }, note)
    }

    /// In a semicolon file, `1.234` and `1,234` are read as fractions.
    fn doubtful_mark(&self) -> Option<String> {
        let decimals = |cell: &str| cell.split_once(['.', ',']).map(|(_, rest)| rest.len());
        let marked = self.present.iter().find(|cell| decimals(cell).is_some())?;
        let may_be_grouped = |cell: &&str| match decimals(cell) {
            Some(decimals) => decimals == 3 && !cell.starts_with('0'),
            None => cell.trim_start_matches('-').len() <= 3,
        };
        (self.sample.delimiter == ";" && self.present.iter().all(may_be_grouped)).then(|| {
            format!("holds {marked:.20?}, which is read as a fraction, but that is unsure. If the mark parts thousands, save the numbers without it")
        })
    }

    /// Whether the cells have the one shape of a long code, such as an ISBN's, rather than an
    /// amount's. Times in seconds or milliseconds are told by their first digit.
    fn are_codes(&self) -> bool {
        let digits = |cell: &str| cell.bytes().filter(u8::is_ascii_alphanumeric).count();
        let Some(first) = self.present.first().filter(|first| digits(first) >= 9) else {
            return false;
        };
        let is_code = |cell: &&str| digits(cell) == digits(first) && !cell.contains(['.', ',']);
        self.present.iter().all(is_code) && !self.present.iter().all(|cell| cell.starts_with('1'))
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
        has_an_ids_name(self.name)
    }
}

pub(super) fn range(numbers: &[f64]) -> (f64, f64) {
    numbers.iter().fold((f64::INFINITY, f64::NEG_INFINITY), |(least, most), &number| {
        (least.min(number), most.max(number))
    })
}
