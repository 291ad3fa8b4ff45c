//! `oarlock compare`

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use oarlock_metrics::{Metric, Summary};
use oarlock_status::Table;
use serde_json::{Value, json};

use super::stdout;
use crate::{Error, Result};

/// Longer settings are cut in the table, from the first place where they differ.
const MAX_CHARS: usize = 48;

type Column = Vec<(String, Value)>;

struct Run {
    output: String,
    settings: Column,
    metrics: Column,
}

pub fn run(outputs: &[PathBuf], as_json: bool) -> Result<()> {
    let runs = outputs.iter().map(|output| Run::read(output)).collect::<Result<Vec<_>>>()?;
    let settings = rows(runs.iter().map(|run| &run.settings));
    // A fleet program's run has no job file, which does not make every setting differ.
    let known = Vec::from_iter((0..runs.len()).filter(|&at| !runs[at].settings.is_empty()));
    let differing = settings.into_iter().filter(|(key, values)| {
        key != "output" && known.iter().any(|&at| values[at] != values[known[0]])
    });
    let differing = Vec::from_iter(differing);
    if as_json {
        let each = runs.into_iter().enumerate().map(|(at, run)| {
            let settings = BTreeMap::from_iter(differing.iter().map(|(key, values)| (key, &values[at])));
            json!({ "output": run.output, "settings": settings, "metrics": Value::from_iter(run.metrics) })
        });
        return stdout::json(&Vec::from_iter(each));
    }
    let line = |name: &str, cells: Vec<String>| [vec![name.to_owned()], cells].concat();
    let mut table = Table {
        title: String::new(),
        rows: vec![line("", runs.iter().map(|run| run.output.clone()).collect())],
    };
    table.rows.extend(differing.iter().map(|(key, values)| line(key, setting_cells(values))));
    table.rows.push(Vec::new());
    for (key, values) in rows(runs.iter().map(|run| &run.metrics)) {
        table.rows.push(line(&key, values.iter().map(|value| metric_cell(&key, value)).collect()));
    }
    stdout::text(&table.to_string())
}

impl Run {
    fn read(output: &Path) -> Result<Self> {
        let read = |name| -> Result<_> {
            let text = oarlock_storage::read(&output.join(name))?.map(String::from_utf8);
            text.transpose().map_err(|error| unreadable(output, name, error))
        };
        let (job, summary) = (read("job.toml")?, read("summary.json")?);
        if job.is_none() && summary.is_none() {
            return Err(Error::usage(format!(
                "{} holds no run; give the folder that a job has as its `output`",
                output.display()
            )));
        }
        let mut run = Self {
            output: output.display().to_string(),
            settings: Vec::new(),
            metrics: Vec::new(),
        };
        if let Some(job) = job {
            flatten(
                String::new(),
                toml::from_str(&job).map_err(|error: toml::de::Error| {
                    unreadable(output, "job.toml", error.message())
                })?,
                &mut run.settings,
            );
        }
        run.metrics.push(("finished".into(), summary.is_some().into()));
        if let Some(summary) = summary {
            run.metrics.extend(metrics(
                &serde_json::from_str(&summary)
                    .map_err(|error| unreadable(output, "summary.json", error))?,
            ));
        }
        Ok(run)
    }
}

fn unreadable(output: &Path, name: &str, why: impl std::fmt::Display) -> Error {
    Error::other(format!("cannot read {}: {why}", output.join(name).display()))
}

fn flatten(key: String, value: Value, settings: &mut Column) {
    let Value::Object(table) = value else { return settings.push((key, value)) };
    for (inner, value) in table {
        flatten(if key.is_empty() { inner } else { format!("{key}.{inner}") }, value, settings);
    }
}

fn metrics(summary: &Summary) -> Column {
    let mut column = Column::new();
    for (data, report) in [("test", &summary.test), ("validation", &summary.validation)] {
        let tasks = report.iter().flat_map(|report| &report.tasks);
        for (task, score) in tasks.clone() {
            let prefix =
                if tasks.clone().count() > 1 { format!("{data}.{task}") } else { data.into() };
            column.extend(Metric::ALL.iter().filter_map(|(name, metric)| {
                Some((format!("{prefix}.{name}"), metric.of(score)?.into()))
            }));
        }
    }
    let train = summary.train;
    let totals = [
        ("examples", json!(train.examples)),
        ("examples_per_second", json!(train.examples_per_second)),
        ("train_seconds", json!(train.train_seconds)),
        ("skipped_rows", json!(train.skipped_rows)),
        ("restarts", json!(summary.restarts)),
    ];
    column.extend(totals.map(|(key, value)| (key.into(), value)));
    column
}

/// Every key that any run has, in the order of first mention, with each run's value or null.
fn rows<'a>(columns: impl ExactSizeIterator<Item = &'a Column>) -> Vec<(String, Vec<Value>)> {
    let (runs, mut rows) = (columns.len(), Vec::<(String, Vec<Value>)>::new());
    for (run, (key, value)) in
        columns.enumerate().flat_map(|(run, column)| column.iter().map(move |entry| (run, entry)))
    {
        let at = rows.iter().position(|(known, _)| known == key).unwrap_or_else(|| {
            rows.push((key.clone(), vec![Value::Null; runs]));
            rows.len() - 1
        });
        rows[at].1[run] = value.clone();
    }
    rows
}

fn setting_cells(values: &[Value]) -> Vec<String> {
    let texts = Vec::from_iter(values.iter().map(|value| Vec::from_iter(cell(value).chars())));
    let longest = texts.iter().map(Vec::len).max().unwrap_or(0);
    let shared = (0..longest)
        .take_while(|&at| texts.iter().all(|text| text.get(at) == texts[0].get(at)))
        .count();
    let start = shared.saturating_sub(MAX_CHARS / 3).min(longest.saturating_sub(MAX_CHARS));
    let cut = |text: &Vec<char>| {
        let mark = |is_cut| if is_cut { "…" } else { "" };
        let shown = String::from_iter(text.iter().skip(start).take(MAX_CHARS));
        format!("{}{shown}{}", mark(start > 0), mark(text.len() > start + MAX_CHARS))
    };
    texts.iter().map(cut).collect()
}

fn metric_cell(key: &str, value: &Value) -> String {
    let digits = match key {
        "examples_per_second" => 0,
        "train_seconds" => 1,
        _ => 4,
    };
    value
        .as_f64()
        .filter(|_| value.is_f64())
        .map_or_else(|| cell(value), |number| format!("{number:.digits$}"))
}

fn cell(value: &Value) -> String {
    match value {
        Value::Null => "–".into(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}
