//! The job's lists of columns, checked against each other and against a header.

use std::collections::HashMap;
use std::sync::Once;

use super::CsvOptions;
use super::derived::MAX_VECTOR_WIDTH;
use super::feature::{Feature, FeatureKind};
use super::head::{Head, RowKind};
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
        if options.labels.iter().any(|label| label.trim_ascii().is_empty()) {
            return Err(DataError::setting("label", "is empty; name the column to predict"));
        }
        let widths = 1..=MAX_VECTOR_WIDTH;
        if let Some((name, width)) = options.vectors.iter().find(|(_, it)| !widths.contains(it)) {
            let problem = format!("gives `{name}` {width} numbers; give 1 to {MAX_VECTOR_WIDTH}");
            return Err(DataError::setting("vectors", problem));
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
        let mut layout = Layout::from_header(head, &wanted);
        // An object's field may be rare, but a label may not.
        let is_object = head.kind == RowKind::Object;
        let listed = listed_names(self.options).filter(|(key, _)| !is_object || *key != "label");
        for (key, name) in listed.clone().filter(|(key, _)| is_object && *key != "ignore") {
            if let Err(absence) = ColumnIndex::in_file(&layout.names, &head.path).require(name) {
                tracing::warn!(
                    "going by its first rows, {absence}; unless it comes later, correct `data.{key}`"
                );
            }
        }
        layout.provide(head, listed.map(|(_, name)| name));
        // Only a job that names such a column has it, so that its inputs depend on no path.
        let (mut names, mut derived) = (layout.names.clone(), layout.width..layout.names.len());
        let is_listed = |cell: usize| self.listed.contains_key(&fold(&layout.names[cell]));
        let vectors = Vec::from_iter(derived.clone().filter(|&cell| is_listed(cell)));
        for cell in layout.own_cells(&vectors).into_iter().chain(derived.clone()) {
            if !is_listed(cell) {
                names[cell].clear();
            }
        }
        if self.options.sparse.is_none()
            && let Some(cell) = derived.find(|&cell| layout.is_partition(cell) && !is_listed(cell))
        {
            static NOTE: Once = Once::new();
            NOTE.call_once(|| tracing::warn!(
                "the folders' names give the column `{}`, which is not used; list it in `data.sparse` or `data.ignore`",
                layout.names[cell]
            ));
        }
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
            Some(&("vectors", name)) => {
                let mut widths = self.options.vectors.iter();
                let (_, &width) = widths.find(|(other, _)| other.trim_ascii() == name)?;
                (name, FeatureKind::Vector { items: vec![Numeric::fit(Vec::new()); width] })
            }
            Some(&("times", name)) => (name, FeatureKind::Time),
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

fn listed_names(options: &CsvOptions) -> impl Iterator<Item = (&'static str, &String)> + Clone {
    let lists = [
        ("label", &options.labels[..]),
        ("dense", &options.dense),
        ("times", &options.times),
        ("sparse", options.sparse.as_deref().unwrap_or_default()),
        ("ignore", &options.ignore),
    ];
    let named =
        lists.into_iter().flat_map(|(key, names)| names.iter().map(move |name| (key, name)));
    named.chain(options.vectors.keys().map(|name| ("vectors", name)))
}
