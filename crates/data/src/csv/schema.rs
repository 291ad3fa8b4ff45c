//! Decides which columns become which inputs.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::CsvOptions;
use super::cells::is_missing;
use super::head::Head;
use super::layout::Layout;
use super::names::{ColumnIndex, fold};
use super::numeric::Numeric;
use crate::{DataError, Input, InputKind, files};

/// The input that holds all the scaled numbers.
const DENSE_INPUT: &str = "dense";

/// Saved with the model.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct CsvSchema {
    pub(super) labels: Vec<String>,
    pub(super) positive: Vec<String>,
    pub(super) columns: Option<Vec<String>>,
    pub(super) delimiter: Option<char>,
    pub(super) features: Vec<Feature>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Feature {
    pub name: String,
    #[serde(flatten)]
    pub kind: FeatureKind,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub(super) enum FeatureKind {
    Category,
    Number(Numeric),
}

impl CsvSchema {
    /// The schema with nothing fitted. Looks at the files only if their header decides the inputs.
    pub fn peek(options: &CsvOptions, patterns: &[PathBuf]) -> Result<CsvSchema, DataError> {
        CsvSchema::unfitted(options, || {
            first_with_text(files::resolve(patterns)?.iter().map(|path| Head::of_path(path)))
        })
    }

    pub fn inputs(&self) -> Vec<Input> {
        let is_number = |feature: &&Feature| matches!(feature.kind, FeatureKind::Number(_));
        let width = self.features.iter().filter(is_number).count();
        let labels = self.labels.iter().map(|name| Input::new(name, InputKind::Label));
        let dense = (width > 0).then(|| Input::new(DENSE_INPUT, InputKind::Dense { width }));
        let sparse =
            self.features.iter().map(|feature| Input::new(&feature.name, InputKind::Sparse));
        labels.chain(dense).chain(sparse).collect()
    }

    /// Holds for a schema that was just made and for one read back from a model.
    pub fn check(&self) -> Result<(), DataError> {
        check_delimiter(self.delimiter)?;
        if self.features.is_empty() {
            let problem = "and `data.dense` leave no column to learn from; name at least one";
            return Err(DataError::setting("sparse", problem));
        }
        if let Some(value) = self.positive.iter().find(|value| is_missing(value.trim().as_bytes()))
        {
            let problem = format!("holds `{value}`, which stands for a missing label; remove it");
            return Err(DataError::setting("positive", problem));
        }
        for Feature { name, kind } in &self.features {
            if matches!(kind, FeatureKind::Number(numeric) if !numeric.is_sound()) {
                let problem = format!("has damaged scaling or buckets for `{name}`");
                return Err(DataError::setting("dense", problem));
            }
        }
        let mut names = HashSet::new();
        match self.inputs().into_iter().find_map(|input| names.replace(input.name)) {
            Some(name) => Err(DataError::setting(
                "dense",
                format!("makes an input named `{name}`, and so does a column; rename or ignore it"),
            )),
            None => Ok(()),
        }
    }

    pub(super) fn unfitted(
        options: &CsvOptions,
        first_head: impl FnOnce() -> Result<Option<Head>, DataError>,
    ) -> Result<CsvSchema, DataError> {
        check_delimiter(options.delimiter)?;
        let roles = Roles::new(options)?;
        let names = match (&options.columns, &options.sparse) {
            (Some(columns), _) => {
                roles.check_against(&ColumnIndex::in_settings(columns))?;
                columns.clone()
            }
            (None, Some(sparse)) => options.dense.iter().chain(sparse).cloned().collect(),
            (None, None) => {
                let problem = "holds only empty files, so no header names the columns";
                let head = first_head()?.ok_or_else(|| DataError::setting("train", problem))?;
                roles.header_names(&head)?
            }
        };
        let features: Vec<_> = names.iter().filter_map(|name| roles.feature(name)).collect();
        if let Some(columns) = &options.columns {
            let used = options.labels.iter().chain(features.iter().map(|feature| &feature.name));
            ColumnIndex::in_settings(columns).find_all(used)?;
        }
        let schema = CsvSchema {
            labels: options.labels.iter().map(|name| name.trim_ascii().to_owned()).collect(),
            positive: options.positive.clone(),
            columns: options.columns.clone(),
            delimiter: options.delimiter,
            features,
        };
        schema.check().map(|()| schema)
    }
}

/// Which of the job's lists names each column.
pub(super) struct Roles<'a> {
    options: &'a CsvOptions,
    /// From the folded name to the list's key and the job's spelling.
    listed: HashMap<String, (&'static str, &'a str)>,
}

impl<'a> Roles<'a> {
    pub fn new(options: &'a CsvOptions) -> Result<Self, DataError> {
        if options.labels.is_empty() {
            return Err(DataError::setting("label", "is missing; name the column to predict"));
        }
        let mut listed = HashMap::new();
        for (key, name) in listed_names(options) {
            if let Some((earlier, _)) = listed.insert(fold(name), (key, name.trim_ascii())) {
                let problem = format!("names `{name}`, which is already in `data.{earlier}`");
                return Err(DataError::setting(key, problem + "; list each column once"));
            }
        }
        Ok(Roles { options, listed })
    }

    /// The names in the header, which must include all that the job lists.
    pub fn header_names(&self, head: &Head) -> Result<Vec<String>, DataError> {
        let wanted = self.listed.keys().cloned().collect();
        let names = Layout::from_header(head, &wanted, self.options.delimiter).names;
        let index = ColumnIndex::in_file(&names, head);
        self.check_against(&index)?;
        index.find_all(names.iter().filter(|name| self.feature(name).is_some()))?;
        Ok(names)
    }

    fn check_against(&self, columns: &ColumnIndex<'_>) -> Result<(), DataError> {
        listed_names(self.options).try_for_each(|(_, name)| columns.require(name).map(drop))
    }

    fn feature(&self, column: &str) -> Option<Feature> {
        let (name, kind) = match self.listed.get(&fold(column)) {
            Some(&("dense", name)) => (name, FeatureKind::Number(Numeric::fit(Vec::new()))),
            Some(&("sparse", name)) => (name, FeatureKind::Category),
            // A column without a name is a data frame's row number or a trailing delimiter.
            None if self.options.sparse.is_none() && !column.trim_ascii().is_empty() => {
                (column.trim_ascii(), FeatureKind::Category)
            }
            _ => return None,
        };
        Some(Feature { name: name.to_owned(), kind })
    }
}

pub(super) fn first_with_text(
    mut heads: impl Iterator<Item = Result<Head, DataError>>,
) -> Result<Option<Head>, DataError> {
    heads.find(|head| !head.as_ref().is_ok_and(|head| head.lines.is_empty())).transpose()
}

fn listed_names(options: &CsvOptions) -> impl Iterator<Item = (&'static str, &String)> {
    let lists = [
        ("label", &options.labels[..]),
        ("dense", &options.dense),
        ("sparse", options.sparse.as_deref().unwrap_or_default()),
        ("ignore", &options.ignore),
    ];
    lists.into_iter().flat_map(|(key, names)| names.iter().map(move |name| (key, name)))
}

fn check_delimiter(delimiter: Option<char>) -> Result<(), DataError> {
    match delimiter {
        Some(bad @ ('"' | '\n' | '\r' | '\u{80}'..)) => Err(DataError::setting(
            "delimiter",
            format!("is {bad:?}; use an ASCII character other than a quote or a line ending"),
        )),
        _ => Ok(()),
    }
}
