//! The job's lists of columns, checked against each other and against a header.

use std::collections::HashMap;

use super::CsvOptions;
use super::feature::{Feature, FeatureKind};
use super::head::Head;
use super::layout::Layout;
use super::numeric::Numeric;
use crate::DataError;
use crate::names::{ColumnIndex, fold};

/// Which of the job's lists names each column.
pub(super) struct Roles<'a> {
    pub options: &'a CsvOptions,
    /// From the folded name to the list's key and the job's spelling.
    listed: HashMap<String, (&'static str, &'a str)>,
    not_features: &'a [&'a str],
}

impl<'a> Roles<'a> {
    pub fn new(options: &'a CsvOptions, not_features: &'a [&'a str]) -> Result<Self, DataError> {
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
        Ok(Roles { options, listed, not_features })
    }

    /// The names in the header, which must include all that the job lists.
    pub fn header_names(&self, head: &Head) -> Result<Vec<String>, DataError> {
        let wanted = self.listed.keys().cloned().collect();
        let names = Layout::from_header(head, &wanted).names;
        let index = ColumnIndex::in_file(&names, &head.path);
        self.check_against(&index)?;
        index.find_all(names.iter().filter(|name| self.feature(name).is_some()))?;
        Ok(names)
    }

    pub fn check_against(&self, columns: &ColumnIndex<'_>) -> Result<(), DataError> {
        listed_names(self.options).try_for_each(|(_, name)| columns.require(name).map(drop))
    }

    pub fn feature(&self, column: &str) -> Option<Feature> {
        let (name, kind) = match self.listed.get(&fold(column)) {
            Some(&("dense", name)) => (name, FeatureKind::Number(Numeric::fit(Vec::new()))),
            Some(&("sparse", name)) => (name, FeatureKind::Category),
            None if self.not_features.iter().any(|name| fold(name) == fold(column)) => return None,
            // A column without a name is a data frame's row number or a trailing delimiter.
            None if self.options.sparse.is_none() && !column.trim_ascii().is_empty() => {
                (column.trim_ascii(), FeatureKind::Category)
            }
            _ => return None,
        };
        Some(Feature { name: name.to_owned(), kind, separator: None, keys_of: None })
    }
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
