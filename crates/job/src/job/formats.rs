//! `data.format`, and the keys that belong to each format.

use std::collections::BTreeMap;

use oarlock_data::MAX_FIELDS;
use toml::Value;

use super::columns::{self, Embeddings};
use super::section::{Section, list_of, text_of};
use crate::Result;
use crate::data::{Csv, Format, Quoting};

type ReadFormat = fn(&mut Section, &mut Embeddings) -> Result<Format>;

const FORMATS: [(&str, ReadFormat); 10] = [
    ("multislot", |section, embeddings| columns::slots(section, embeddings).map(Format::multislot)),
    ("slot", |section, embeddings| {
        Ok(Format::slot(columns::slots(section, embeddings)?, section.flag("reversed")?))
    }),
    ("libsvm", |section, _| section.within("fields", 1..=MAX_FIELDS).map(Format::libsvm)),
    ("libffm", |section, _| section.within("fields", 1..=MAX_FIELDS).map(Format::libffm)),
    ("csv", csv),
    ("parquet", |section, embeddings| table(section, embeddings).map(Format::parquet)),
    ("jsonl", |section, embeddings| table(section, embeddings).map(Format::jsonl)),
    ("tfrecord", |section, embeddings| table(section, embeddings).map(Format::tfrecord)),
    ("vw", |section, _| {
        Ok(Format::vw(section.texts("namespaces")?, section.texts("ignore")?.unwrap_or_default()))
    }),
    ("criteo", |_, _| Ok(Format::criteo())),
];

/// The format and its name.
pub(super) fn read(
    section: &mut Section,
    embeddings: &mut Embeddings,
) -> Result<(&'static str, Format)> {
    let chosen = section.choice("format", &FORMATS)?;
    let (name, read) = section.required("format", chosen)?;
    Ok((name, read(section, embeddings)?))
}

fn csv(section: &mut Section, embeddings: &mut Embeddings) -> Result<Format> {
    let mut csv = table(section, embeddings)?;
    csv.columns = section.texts("columns")?;
    csv.long_delimiter = section.take("delimiter", "text, such as \",\" or \"::\"", characters)?;
    let ways =
        [("double", Quoting::Double), ("backslash", Quoting::Backslash), ("none", Quoting::None)];
    csv.quoting = section.choice("quoting", &ways)?.map(|(_, quoting)| quoting);
    csv.multiline = section.flag("multiline")?;
    Ok(Format::csv(csv))
}

fn table(section: &mut Section, embeddings: &mut Embeddings) -> Result<Csv> {
    let labels = section.texts("label")?;
    let mut csv = Csv::default();
    if section.peek("positive").is_some_and(Value::is_table) {
        let wanted = "a table with the values of each label, such as { bought = [\"yes\"] }";
        let lists = by_column(|values| list_of(values, text_of));
        csv.positive_by_label = section.take("positive", wanted, lists)?.unwrap_or_default();
    } else {
        csv.positive = section.texts("positive")?.unwrap_or_default();
    }
    let wanted = "a table with another column for each column, such as { history = \"item\" }";
    csv.shared_keys = section.take("shared_keys", wanted, by_column(text_of))?.unwrap_or_default();
    let wanted = "a table with one character for each column, such as { tags = \"|\" }";
    csv.labels = section.required("label", labels)?;
    csv.dense = section.texts("dense")?.unwrap_or_default();
    csv.buckets = section.within("buckets", 1..=1000)?;
    if csv.dense.is_empty() {
        section.is_moot("buckets", "no `dense` column", csv.buckets.take().is_some());
    }
    csv.times = section.texts("times")?.unwrap_or_default();
    csv.sparse = columns::sparse_columns(section, embeddings)?;
    csv.ignore = section.texts("ignore")?.unwrap_or_default();
    csv.separators =
        section.take("separators", wanted, by_column(one_character))?.unwrap_or_default();
    let wanted = "a table with a count of numbers for each column, such as { embedding = 64 }";
    let widths = by_column(|width| width.as_integer()?.try_into().ok());
    csv.vectors = section.take("vectors", wanted, widths)?.unwrap_or_default();
    Ok(csv)
}

fn by_column<T>(
    convert: fn(&Value) -> Option<T>,
) -> impl Fn(&Value) -> Option<BTreeMap<String, T>> {
    move |table| {
        let entries = table.as_table()?.iter();
        entries.map(|(name, value)| Some((name.clone(), convert(value)?))).collect()
    }
}

fn one_character(value: &Value) -> Option<char> {
    characters(value)?.parse().ok()
}

fn characters(value: &Value) -> Option<String> {
    match value.as_str()? {
        // What a shell makes of `--set data.delimiter='\t'`.
        "\\t" => Some("\t".into()),
        "\\x01" | "\\001" => Some("\x01".into()),
        text => Some(text.into()),
    }
}
