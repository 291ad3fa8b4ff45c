//! The job file's text. Names from the data go in as TOML strings, and notes stay on their line.

use std::path::{Path, PathBuf};

use oarlock_data::{Detected, Dialect, is_remote};

use super::column::{Column, LARGEST_UNSCALED, Role};
use super::label::{History, Kind};
use super::recipe::{self, LEAST_FOR_VALIDATION};
use super::{InitOptions, Survey, is_table};
use crate::{Error, Result};

pub(super) fn write(survey: &Survey, files: &[PathBuf], options: &InitOptions) -> Result<String> {
    let (rows, stem) = (survey.sample.estimated_rows, options.path.file_stem().unwrap_or_default());
    let files: Vec<String> =
        files.iter().map(|file| from_job(file, &options.path)).collect::<Result<_>>()?;
    let mut lines = vec![
        format!(
            "# Written by `oarlock init` from {} of about {rows} rows.",
            survey.sample.rows.len()
        ),
        format!("output = {}", quoted(&format!("runs/{}", stem.to_string_lossy()))),
        "\n[data]".into(),
        format!("train = {}", list(&files)),
    ];
    lines.extend(format(survey));
    lines.extend(options.encoding.iter().map(|label| format!("encoding = {}", quoted(label))));
    lines.extend(label(survey));
    let validates = rows >= LEAST_FOR_VALIDATION || survey.time.is_some();
    let fraction = recipe::validation_fraction(&survey.label.kind, rows);
    lines.push(match survey.time {
        Some(time) => format!(
            "validation = {{ fraction = {fraction}, time = {} }}  # the latest rows",
            quoted(&survey.sample.columns[time])
        ),
        None if validates => {
            format!("validation = {fraction}  # random rows, held out and scored after each epoch")
        }
        None => "# There are too few rows to hold any out for validation.".into(),
    });
    lines.push("# test = [\"more-data\"]  # scored with the saved model".into());
    lines.extend(bad_rows(survey));
    lines.extend(columns(survey));

    lines.extend(recipe::sections(&survey.label.kind, rows, validates.then_some(fraction)));
    Ok(lines.join("\n") + "\n")
}

fn format(Survey { sample, .. }: &Survey) -> Vec<String> {
    let (name, note) = match sample.format {
        Detected::Csv { .. } => (
            "csv",
            format!("cells are parted by {:?}, which is detected in each file", sample.delimiter),
        ),
        Detected::Parquet => ("parquet", String::new()),
        Detected::MultiSlot => ("multislot", String::new()),
        Detected::Slot { .. } => ("slot", String::new()),
        Detected::Criteo => ("criteo", "a label, 13 integers and 26 categories".into()),
        Detected::JsonLines if sample.is_tfrecord => ("tfrecord", String::new()),
        Detected::JsonLines => ("jsonl", String::new()),
        Detected::Vw => ("vw", "Vowpal Wabbit's text".into()),
        Detected::Libsvm(Dialect::Libsvm) => ("libsvm", "every feature is used".into()),
        Detected::Libsvm(Dialect::Libffm) => ("libffm", "every field is used".into()),
    };
    let mut lines = vec![commented(format!("format = \"{name}\""), &note)];
    match sample.format {
        Detected::Slot { reversed } => lines.push(format!("reversed = {reversed}")),
        Detected::Csv { has_header: false, .. } => {
            lines.push(format!("columns = {}  # there is no header", {
                let own = (0..sample.columns.len()).filter(|at| !sample.partitions.contains(at));
                list(&Vec::from_iter(own.map(|at| sample.columns[at].clone())))
            }))
        }
        _ => {}
    }
    if sample.is_unquoted {
        let found = "some quotes are not closed, so all are taken for plain text";
        tracing::warn!("{found}, as data.quoting says");
        lines.push(commented("quoting = \"none\"".into(), found));
    }
    if sample.has_weights {
        lines.push("weight = \"weight\"  # written beside the label".into());
    }
    if f64::from(sample.largest_value.abs()) > LARGEST_UNSCALED {
        let found = format!(
            "values reach {:e}, and are used unscaled; scale them to about 1",
            sample.largest_value
        );
        tracing::warn!("{found}");
        lines.push(format!("# WARNING: {found}."));
    }
    lines
}

fn label(Survey { sample, label, .. }: &Survey) -> Vec<String> {
    let mut lines = Vec::from_iter(
        is_table(sample).then(|| format!("label = {}", quoted(&sample.columns[label.column]))),
    );
    let count = |truth| label.truths.iter().filter(|found| **found == Some(truth)).count() as f64;
    let share = format!("{:.2}% of the rows", 100.0 * count(true) / (count(true) + count(false)));
    match &label.kind {
        Kind::Binary { positive } if positive.is_empty() => {
            lines.push(format!("# The label is 1 in {share}."))
        }
        Kind::Binary { positive } => {
            lines.push(format!("positive = {}  # {share}", list(positive)))
        }
        Kind::Retrieval(history) => {
            lines.push("task = \"retrieval\"".into());
            if let Some(History { column, repeats, unasked }) = history {
                lines.push(format!(
                    "history = {}  # oldest first",
                    quoted(&sample.columns[*column])
                ));
                lines.push(format!(
                    "repeats = {repeats}  # whether an item of the history may come again"
                ));
                lines.extend(unasked.map(|_| {
                    "learn_history = true  # its items have no rows of their own, so ask for them too".into()
                }));
            } else {
                lines.push("# No list of earlier items was found. If a column has them, name it in `history`.".into());
            }
        }
        Kind::Regression => lines.push("task = \"regression\"".into()),
        Kind::Multiclass { classes } => {
            lines.push(
                "task = \"multiclass\"  # for a quantity, \"regression\" without `classes`".into(),
            );
            lines.push(format!("classes = {}  # all that the sample holds", list(classes)));
        }
    }
    lines
}

fn bad_rows(Survey { sample, label, .. }: &Survey) -> Option<String> {
    let bad = sample.bad_rows + label.truths.iter().filter(|truth| truth.is_none()).count() as u64;
    let drawn = sample.bad_rows + sample.rows.len() as u64;
    (bad > 0).then(|| {
        let found =
            format!("{bad} of {drawn} sampled rows do not fit the columns or have no usable label");
        tracing::warn!("{found}; data.max_bad_rows lets the job skip and count them");
        // Room for them to fall unevenly between training and validation.
        let (expected, rows) =
            (bad as f64 * sample.estimated_rows as f64 / drawn as f64, sample.estimated_rows);
        format!(
            "max_bad_rows = {}  # {found}",
            if drawn >= rows { bad } else { (2.0 * expected).ceil() as u64 + 10 }
        )
    })
}

fn columns(Survey { sample, columns, time, .. }: &Survey) -> Vec<String> {
    let named = || sample.columns.iter().zip(columns);
    let entry = |text: String, column: &Column| {
        let warning = column
            .warning
            .iter()
            .map(|warning| format!("  # WARNING: the next one {}.\n", one_line(warning)));
        warning.collect::<String>() + &commented(format!("  {text},"), &column.note)
    };
    let block = |head: &str, entries: Vec<String>| {
        [vec![head.to_owned()], entries, vec!["]".into()]].concat()
    };
    if matches!(sample.format, Detected::MultiSlot | Detected::Slot { .. }) {
        let slots = named().map(|(name, column)| {
            let kind = match column.role {
                Role::Label => "\"label\"".into(),
                Role::Dense { width } | Role::Vector { width } => {
                    format!("\"dense\", width = {width}")
                }
                Role::Sparse { .. } => "\"sparse\"".into(),
                Role::Ignore | Role::Time | Role::OfItem => "\"ignore\"".to_owned(),
            };
            entry(format!("{{ name = {}, kind = {kind} }}", quoted(name)), column)
        });
        return block("\nslots = [", slots.collect());
    }
    let entries = |is_listed: fn(Role) -> bool| {
        let listed = named().filter(|(name, column)| !name.is_empty() && is_listed(column.role));
        listed.map(|(name, column)| entry(quoted(name), column)).collect()
    };
    if sample.format == Detected::Vw {
        let used = block("\nnamespaces = [", entries(|role| matches!(role, Role::Sparse { .. })));
        return [used, block("# Left out.\nignore = [", entries(|role| role == Role::Ignore))]
            .concat();
    }
    if !is_table(sample) {
        return Vec::new();
    }
    let if_any = |head, entries: Vec<String>| {
        if entries.is_empty() { entries } else { block(head, entries) }
    };
    let has_numbers = columns.iter().any(|it| matches!(it.role, Role::Dense { .. }));
    let vectors = named().filter_map(|(name, column)| match column.role {
        Role::Vector { width } => Some(format!("{} = {width}", quoted(name))),
        _ => None,
    });
    let vectors = vectors.collect::<Vec<_>>().join(", ");
    let separators = named().filter_map(|(name, column)| match column.role {
        Role::Sparse { separator: Some(separator) } => {
            Some(format!("{} = {}", quoted(name), quoted(&separator.to_string())))
        }
        _ => None,
    });
    let separators = separators.collect::<Vec<_>>().join(", ");
    [
        block(
            "\n# Numbers: scaled, and also bucketed. To drop a column, delete its line.\ndense = [",
            entries(|role| matches!(role, Role::Dense { .. })),
        ),
        Vec::from_iter((time.is_some() && has_numbers).then(|| {
            format!(
                "buckets = {}  # finer ones would let it learn the past by heart",
                recipe::BUCKETS
            )
        })),
        block(
            "# Categories and ids.\nsparse = [",
            entries(|role| matches!(role, Role::Sparse { .. })),
        ),
        if_any(
            "# Their hour and day of the week are used.\ntimes = [",
            entries(|role| role == Role::Time),
        ),
        if_any(
            "# These describe the label's item.\nitem_columns = [",
            entries(|role| role == Role::OfItem),
        ),
        block("# Left out.\nignore = [", entries(|role| role == Role::Ignore)),
        Vec::from_iter(
            (!vectors.is_empty())
                .then(|| format!("vectors = {{ {vectors} }}  # lists of so many numbers")),
        ),
        Vec::from_iter(
            (!separators.is_empty())
                .then(|| format!("separators = {{ {separators} }}  # these hold lists")),
        ),
    ]
    .concat()
}

/// A job's paths count from its own folder.
fn from_job(file: &Path, job: &Path) -> Result<String> {
    let path = if is_remote(file) {
        file.to_owned()
    } else {
        let (file, job) = (std::path::absolute(file)?, std::path::absolute(job)?);
        let inside = job.parent().and_then(|folder| file.strip_prefix(folder).ok());
        inside.filter(|inside| !inside.as_os_str().is_empty()).unwrap_or(&file).to_owned()
    };
    path.into_os_string().into_string().map_err(|path| {
        Error::usage(format!("a job file cannot name {path:?}, which is not UTF-8; rename it"))
    })
}

fn commented(line: String, note: &str) -> String {
    if note.is_empty() { line } else { format!("{line:<24}  # {}", one_line(note)) }
}

fn one_line(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// A JSON string is a TOML one, but for the delete character.
fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string().replace('\x7f', "\\u007f")
}

fn list(texts: &[String]) -> String {
    format!("[{}]", texts.iter().map(|text| quoted(text)).collect::<Vec<_>>().join(", "))
}
