//! Writes a job file from a sample of the data.

mod column;
mod ids;
mod label;
mod leaks;
mod lists;
mod recipe;
mod retrieval;
mod signal;
mod text;
mod times;

use std::collections::HashSet;
use std::path::PathBuf;

use oarlock_data::{Detected, Sample};

use self::column::{Column, Role};
use self::label::{Kind, Label};
use crate::data::{DataOptions, open_files};
use crate::{Error, Job, Result};

/// What [`Job::suggest`] cannot tell from the data.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct InitOptions {
    /// The column to predict, by name or by its number from 1.
    pub label: String,
    /// Where the job file will lie, which its paths are written for. Default `job.toml`.
    pub path: PathBuf,
    /// Validates on the latest rows by this column. By default, by one that holds the rows' times,
    /// or if there is none, on random rows.
    pub time: Option<String>,
    /// The label values that mean 1. By default the higher of two numbers, or the rarer of two words.
    pub positive: Vec<String>,
    /// That of the files, if it is not UTF-8.
    pub encoding: Option<String>,
    /// Whether the label is a column of items to find.
    pub retrieval: bool,
}

impl InitOptions {
    /// The defaults, with this `label`.
    pub fn new(label: impl Into<String>) -> Self {
        Self {
            label: label.into(),
            path: "job.toml".into(),
            time: None,
            positive: Vec::new(),
            encoding: None,
            retrieval: false,
        }
    }
}

/// All that the job's text is made from.
struct Survey {
    sample: Sample,
    label: Label,
    /// In the order of the sample's.
    columns: Vec<Column>,
    /// The column that validation goes by.
    time: Option<usize>,
}

impl Job {
    /// The text of a commented job file that trains on `files` as it stands, as `oarlock init`
    /// writes it. Doubts about the data are logged as warnings, and noted in the text.
    pub fn suggest(
        files: impl IntoIterator<Item = impl Into<PathBuf>>,
        options: &InitOptions,
    ) -> Result<String> {
        let (files, mut data): (Vec<PathBuf>, _) =
            (files.into_iter().map(Into::into).collect(), DataOptions::default());
        data.encoding.clone_from(&options.encoding);
        let opened = open_files(&files, &data)?;
        let mut sample = Sample::draw(&opened, Some(&options.label), data.seed)?;
        if sample.rows.is_empty() {
            return Err(Error::usage(
                "the files hold no row that fits their format; see docs/data.md for each format",
            ));
        }
        let mut names = HashSet::new();
        if let Some(name) = sample.columns.iter().find(|name| {
            is_table(&sample) && !name.is_empty() && !names.insert(name.to_ascii_lowercase())
        }) {
            return Err(Error::usage(format!(
                "two columns are named {name:?}, as case makes no difference; rename one"
            )));
        }
        let at = find_label(&mut sample, &options.label)?;
        let time = options.time.as_deref().map(|name| find_time(&sample, name, at)).transpose()?;
        let mut label = match options.retrieval {
            true => Label::of_items(&sample, at, &options.positive)?,
            false => Label::read(&sample, at, &options.positive)?,
        };
        let mut columns: Vec<Column> = (0..sample.columns.len())
            .map(|column| Column::judge(&sample, column, &label))
            .collect();
        if let Some(time) = time.filter(|&time| columns[time].role != Role::Time) {
            columns[time] = Column::left_out("validation goes by it");
        }
        // Holding out the latest rows takes a sample from all over the files.
        let can_split =
            sample.estimated_rows >= recipe::LEAST_FOR_VALIDATION && !opened.is_streamed();
        let times = (0..columns.len()).filter(|&at| can_split && columns[at].role == Role::Time);
        let time = time.or_else(|| times::of_rows(&sample, times));
        for (_, column) in (columns.iter_mut().enumerate())
            .filter(|&(other, _)| other != at && times::have_year_last(&sample, other))
        {
            column.warning = Some(
                "holds dates with the year last, which give no weekday and cannot order the rows for validation. Save them like 2024-01-31".into(),
            );
        }
        if let Kind::Retrieval(found) = &mut label.kind {
            *found = retrieval::survey(&sample, at, &mut columns);
        } else if sample.rows.len() >= column::LEAST_ROWS {
            leaks::warn(&mut columns, matches!(label.kind, Kind::Binary { .. }));
        }
        for (name, column) in sample.columns.iter().zip(&columns) {
            column
                .warning
                .iter()
                .for_each(|warning| tracing::warn!("`{}` {warning}", name.escape_debug()));
        }
        let has_columns =
            !matches!(sample.format, Detected::Criteo | Detected::Libsvm(_) | Detected::Vw);
        if has_columns
            && columns
                .iter()
                .all(|column| matches!(column.role, Role::Label | Role::Ignore | Role::OfItem))
        {
            return Err(Error::usage(format!(
                "no column can serve as a feature: beside the label there are only row ids and constants. The columns are {}",
                listing(&sample)
            )));
        }
        text::write(&Survey { sample, label, columns, time }, &files, options)
    }
}

/// In a format without names, a label that names no column goes to the only 0/1 column.
fn find_label(sample: &mut Sample, name: &str) -> Result<usize> {
    let is_nameless = match sample.format {
        Detected::Criteo | Detected::Libsvm(_) | Detected::Vw => return Ok(0),
        Detected::MultiSlot | Detected::Csv { has_header: false, .. } => true,
        _ => false,
    };
    let unknown = match find(sample, "--label", name) {
        Err(unknown)
            if is_nameless && name.parse::<usize>().is_err() && !name.trim().is_empty() =>
        {
            unknown
        }
        found => return found,
    };
    let is_binary = |&at: &usize| {
        let truths: Option<Vec<bool>> =
            sample.rows.iter().map(|row| Sample::truth(&row[at])).collect();
        truths.is_some_and(|truths| truths.contains(&true) && truths.contains(&false))
    };
    let [at] = (0..sample.columns.len()).filter(is_binary).collect::<Vec<_>>()[..] else {
        return Err(unknown);
    };
    tracing::info!(
        "the columns have no names, so `{name}` is column {}, the only one of 0s and 1s",
        at + 1
    );
    sample.columns[at] = name.into();
    Ok(at)
}

fn find_time(sample: &Sample, name: &str, label: usize) -> Result<usize> {
    let at = find(sample, "--time", name)?;
    match sample.rows.iter().map(|row| &row[at]).find(|cell| sample.time(cell).is_none()) {
        _ if at == label => {
            Err(Error::usage("--time names the label; give the column that holds each row's time"))
        }
        Some(cell) => Err(Error::usage(format!(
            "--time is `{name}`, which holds {cell:.60?}; it must hold numbers, or times with the year first"
        ))),
        None => Ok(at),
    }
}

fn find(sample: &Sample, flag: &str, name: &str) -> Result<usize> {
    let named = sample
        .columns
        .iter()
        .position(|column| !column.is_empty() && column.eq_ignore_ascii_case(name.trim()));
    let numbered = || {
        name.parse::<usize>()
            .ok()?
            .checked_sub(1)
            .filter(|&at| sample.columns.get(at).is_some_and(|name| !name.is_empty()))
    };
    named.or_else(numbered).ok_or_else(|| {
        Error::usage(format!(
            "{flag} is `{name}`, which is not a column; give the name or number of one of {}",
            listing(sample)
        ))
    })
}

fn listing(sample: &Sample) -> String {
    let shown = sample.columns.iter().zip(&sample.rows[0]).take(100);
    shown
        .map(|(name, cell)| {
            format!("{} ({:.20})", name.escape_debug(), cell.escape_debug().to_string())
        })
        .collect::<Vec<_>>()
        .join(", ")
}

/// Whether cells are text under a header, rather than a slot's numbers.
fn is_table(sample: &Sample) -> bool {
    matches!(sample.format, Detected::Csv { .. } | Detected::Parquet | Detected::JsonLines)
}
