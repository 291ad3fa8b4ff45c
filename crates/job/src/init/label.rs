//! What kind of label a column is.

use std::collections::{BTreeMap, HashSet};

use oarlock_data::Sample;

use super::is_table;
use crate::{Error, Result};

/// Whole numbers with more values than this are a quantity rather than classes.
const MOST_NUMBERED_CLASSES: usize = 20;
const MOST_CLASSES: usize = 1000;

const NEGATIVE_WORDS: [&str; 9] =
    ["no", "not", "non", "none", "false", "neg", "negative", "never", "-"];

const ONE_CLASS: &str =
    "has only one class in the sample; choose another --label or --positive, or more data";

pub(super) struct Label {
    pub column: usize,
    pub kind: Kind,
    /// A yes-or-no form of each row's label, by which columns are judged. `None` if it is missing.
    pub truths: Vec<Option<bool>>,
}

pub(super) enum Kind {
    /// With no `positive` if the values speak for themselves.
    Binary {
        positive: Vec<String>,
    },
    Regression,
    Multiclass {
        classes: Vec<String>,
    },
    /// With its history, if it has one.
    Retrieval(Option<History>),
}

pub(super) struct History {
    pub column: usize,
    /// Whether labels are often in their own rows' histories.
    pub repeats: bool,
    /// Whether its items seldom have rows of their own, and then how many it holds in the mean.
    pub unasked: Option<f64>,
}

impl Label {
    pub fn of_items(sample: &Sample, column: usize, positive: &[String]) -> Result<Self> {
        let present =
            sample.rows.iter().map(|row| &row[column]).filter(|it| !Sample::is_missing(it));
        let problem = match HashSet::<&String>::from_iter(present).len() {
            _ if !is_table(sample) => "needs named columns: csv, Parquet or JSON lines",
            _ if !positive.is_empty() => "has no positive label; leave --positive out",
            ..=2 => "needs a --label that is the column of items, and this one has hardly any",
            _ => {
                let truth = |row: &Vec<String>| (!Sample::is_missing(&row[column])).then_some(true);
                let truths = sample.rows.iter().map(truth).collect();
                return Ok(Self { column, kind: Kind::Retrieval(None), truths });
            }
        };
        Err(Error::usage(format!("retrieval {problem}")))
    }

    pub fn read(sample: &Sample, column: usize, positive: &[String]) -> Result<Self> {
        let refuse = |problem: String| {
            Err(Error::usage(format!("the label `{}` {problem}", sample.columns[column])))
        };
        let all = || sample.rows.iter().map(|row| &*row[column]);
        // `None` may be a class, but hardly beside yes and no.
        let is_binary = all().all(|cell| Sample::is_missing(cell) || Sample::truth(cell).is_some());
        let is_gap = if is_binary { Sample::is_missing } else { Sample::is_missing_label };
        let cells = Vec::from_iter(all().map(|cell| Some(cell).filter(|cell| !is_gap(cell))));
        if let Some(gap) = cells.iter().flatten().find(|cell| Sample::is_missing(cell)) {
            tracing::warn!(
                "the label {gap:?} is taken for a value; if it marks a missing one, empty those cells"
            );
        }
        let mut values = BTreeMap::<Vec<u8>, (usize, &str)>::new();
        cells
            .iter()
            .flatten()
            .for_each(|cell| values.entry(Sample::class(cell)).or_insert((0, cell)).0 += 1);
        let mut values: Vec<(usize, &str)> = values.into_values().collect();
        let numbers: Option<Vec<f64>> =
            values.iter().map(|(_, cell)| sample.number(cell)).collect();
        let with = |kind, is_so: &dyn Fn(&str) -> bool| {
            let truths: Vec<_> = cells.iter().map(|cell| cell.map(is_so)).collect();
            if matches!(kind, Kind::Binary { .. })
                && !(truths.contains(&Some(true)) && truths.contains(&Some(false)))
            {
                return refuse(ONE_CLASS.into());
            }
            Ok(Self { column, kind, truths })
        };
        let binary = |positive: Vec<String>| {
            let classes: Vec<_> = positive.iter().map(|value| Sample::class(value)).collect();
            with(Kind::Binary { positive }, &|cell| classes.contains(&Sample::class(cell)))
        };

        if !positive.is_empty() {
            return if is_table(sample) {
                binary(positive.to_vec())
            } else {
                refuse("is not in a csv or Parquet file, so leave --positive out".into())
            };
        }
        // A stray cell, such as a spreadsheet's total, makes a bad row rather than another class.
        let strays: usize = values
            .iter()
            .filter(|(_, cell)| Sample::truth(cell).is_none())
            .map(|(count, _)| count)
            .sum();
        let is_signed_triple = numbers
            .as_ref()
            .is_some_and(|numbers| numbers.contains(&-1.0) && numbers.contains(&0.0));
        if values.len() < 2
            || (strays <= 2 || 1000 * strays <= cells.len())
                && 10 * strays <= cells.len()
                && !is_signed_triple
        {
            let label = with(Kind::Binary { positive: Vec::new() }, &|cell| {
                Sample::truth(cell) == Some(true)
            })?;
            let truths: Vec<_> = cells.iter().map(|cell| Sample::truth((*cell)?)).collect();
            if !truths.contains(&Some(false)) {
                return refuse(ONE_CLASS.into());
            }
            return Ok(Self { truths, ..label });
        }
        if let ([(first, a), (second, b)], true) = (&values[..], is_table(sample)) {
            let is_negation = |word: &str, other: &str| {
                let (word, other) = (word.to_lowercase(), other.to_lowercase());
                let first_word = word.split(|letter: char| !letter.is_alphabetic()).next();
                NEGATIVE_WORDS.contains(&first_word.filter(|it| !it.is_empty()).unwrap_or(&word))
                    || word.starts_with('<')
                    || ["no", "not", "non", "un"]
                        .iter()
                        .any(|start| word == format!("{start}{other}"))
            };
            let sure = match (numbers.as_deref(), is_negation(a, b), is_negation(b, a)) {
                (Some([x, y]), ..) => Some((if x > y { a } else { b }, "the higher")),
                (_, true, false) => Some((b, "the affirmative")),
                (_, false, true) => Some((a, "the affirmative")),
                _ => None,
            };
            let positive = sure.map_or(if first < second { a } else { b }, |(value, _)| value);
            match sure {
                Some((_, why)) => tracing::info!(
                    "{positive:?}, {why} label, counts as 1; --positive chooses another"
                ),
                None => tracing::warn!(
                    "it is unsure which label is the positive one: {positive:?}, the rarer, counts as 1. If that is wrong, the scores rank backwards; --positive chooses another"
                ),
            }
            return binary(vec![positive.to_string()]);
        }
        if numbers.is_some_and(|numbers| {
            numbers.len() > MOST_NUMBERED_CLASSES
                || numbers.iter().any(|number| number.fract() != 0.0)
        }) {
            let mut all: Vec<f64> =
                cells.iter().flatten().filter_map(|cell| sample.number(cell)).collect();
            all.sort_by(f64::total_cmp);
            return with(Kind::Regression, &|cell| sample.number(cell) > Some(all[all.len() / 2]));
        }
        let is_numeric = |(_, cell): &&(usize, &str)| sample.number(cell).is_some();
        if values.len() > MOST_NUMBERED_CLASSES
            && 2 * values.iter().filter(is_numeric).count() > values.len()
        {
            let (_, odd) = values.iter().find(|value| !is_numeric(value)).unwrap_or(&values[0]);
            return refuse(format!(
                "holds numbers, but also {odd:.60?}; correct that cell or leave it empty"
            ));
        }
        if values.len() > MOST_CLASSES {
            return refuse(format!(
                "has {} different values, too many to be classes; choose another --label",
                values.len()
            ));
        }
        values.sort_by(|a, b| {
            sample.number(a.1).unwrap_or(0.0).total_cmp(&sample.number(b.1).unwrap_or(0.0))
        });
        if let Some((_, rare)) = values.iter().find(|(count, _)| *count <= 2) {
            tracing::warn!(
                "the class {rare:.60?} hardly occurs in the sample. If it is a stray cell, correct it or give --positive. If it is real, rarer ones may be missing from data.classes, and would stop the job"
            );
        }
        let commonest = values.iter().max().map(|(_, cell)| Sample::class(cell));
        let classes = values.iter().map(|(_, cell)| cell.to_string()).collect();
        with(Kind::Multiclass { classes }, &|cell| Some(Sample::class(cell)) == commonest)
    }
}
