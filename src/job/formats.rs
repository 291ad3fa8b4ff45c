//! `data.format`, and the keys that belong to each format.

use oarlock_data::MAX_FIELDS;
use toml::Value;

use super::columns::{self, Embeddings};
use super::section::Section;
use crate::Result;
use crate::data::{Csv, Format};

type ReadFormat = fn(&mut Section, &mut Embeddings) -> Result<Format>;

const FORMATS: [(&str, ReadFormat); 7] = [
    ("multislot", |section, embeddings| columns::slots(section, embeddings).map(Format::multislot)),
    ("slot", |section, embeddings| {
        Ok(Format::slot(columns::slots(section, embeddings)?, section.flag("reversed")?))
    }),
    ("libsvm", |section, _| section.within("fields", 1..=MAX_FIELDS).map(Format::libsvm)),
    ("libffm", |section, _| section.within("fields", 1..=MAX_FIELDS).map(Format::libffm)),
    ("csv", csv),
    ("parquet", |section, embeddings| table(section, embeddings).map(Format::parquet)),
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
    let table = table(section, embeddings)?;
    Ok(Format::csv(Csv {
        columns: section.texts("columns")?,
        delimiter: section.take("delimiter", "one character", one_character)?,
        multiline: section.flag("multiline")?,
        ..table
    }))
}

fn table(section: &mut Section, embeddings: &mut Embeddings) -> Result<Csv> {
    let labels = section.texts("label")?;
    let by_column = |value: &Value| {
        let entries = value.as_table()?.iter();
        entries.map(|(name, value)| Some((name.clone(), one_character(value)?))).collect()
    };
    let wanted = "a table with one character for each column, such as { tags = \"|\" }";
    Ok(Csv {
        labels: section.required("label", labels)?,
        positive: section.texts("positive")?.unwrap_or_default(),
        dense: section.texts("dense")?.unwrap_or_default(),
        sparse: columns::sparse_columns(section, embeddings)?,
        ignore: section.texts("ignore")?.unwrap_or_default(),
        separators: section.take("separators", wanted, by_column)?.unwrap_or_default(),
        ..Csv::default()
    })
}

fn one_character(value: &Value) -> Option<char> {
    match value.as_str()? {
        // What a shell makes of `--set data.delimiter='\t'`.
        "\\t" => Some('\t'),
        text => text.parse().ok(),
    }
}
