//! Decides which columns become which inputs.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::CsvOptions;
use super::feature::{Feature, FeatureKind};
use super::head::Head;
use super::numeric::Numeric;
use super::roles::Roles;
use super::syntax::{Quoting, Syntax};
use crate::cell::is_missing;
use crate::files::Texts;
use crate::keys::KeyRule;
use crate::names::{ColumnIndex, fold};
use crate::{DataError, Files, Input, InputKind, Task};

/// The input that holds all the scaled numbers.
const DENSE_INPUT: &str = "dense";
/// In its place, if a column has that name.
const OTHER_DENSE_INPUT: &str = "dense(all)";
const COLUMNS: &str = "`data.columns`";

/// Saved with the model.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct CsvSchema {
    pub(super) labels: Vec<String>,
    positive: Vec<String>,
    /// By folded name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    positive_by_label: BTreeMap<String, Vec<String>>,
    pub(super) columns: Option<Vec<String>>,
    delimiter: Option<String>,
    pub(super) features: Vec<Feature>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    multiline: Option<bool>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    quoting: Option<Quoting>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) buckets: Option<usize>,
    #[serde(default, skip_serializing_if = "KeyRule::is_text")]
    pub key_rule: KeyRule,
}

impl CsvSchema {
    /// The schema with nothing fitted. Looks at the files only if their header decides the inputs.
    pub fn peek<'a>(
        options: &CsvOptions,
        not_features: &[&str],
        texts: impl FnOnce() -> Result<Texts<'a>, DataError>,
    ) -> Result<CsvSchema, DataError> {
        let roles = Roles::new(options, not_features)?;
        CsvSchema::unfitted(&roles, || Head::first(texts()?, &options.syntax()))
    }

    /// The schema with nothing fitted, checked against the header.
    pub fn of_files(
        options: &CsvOptions,
        not_features: &[&str],
        files: &Files,
    ) -> Result<CsvSchema, DataError> {
        let first_head = || Head::first(files.texts(), &options.syntax());
        let roles = Roles::new(options, not_features)?;
        let schema = CsvSchema::unfitted(&roles, first_head)?;
        // The inputs were decided without the header, which must still hold every listed name.
        if options.columns.is_none()
            && options.sparse.is_some()
            && !files.are_messages()
            && let Some(head) = first_head()?
        {
            roles.header_names(&head)?;
        }
        Ok(schema)
    }

    pub(super) fn syntax(&self) -> Syntax {
        Syntax {
            delimiter: self.delimiter.clone(),
            quoting: self.quoting,
            multiline: self.multiline,
        }
    }

    /// The key that stands for a missing value of this feature.
    pub fn missing_key(&self, name: &str) -> Option<u64> {
        Some(self.features.iter().find(|feature| feature.name == name)?.keys().missing())
    }

    /// What stands between the items of this feature's lists.
    pub fn separator(&self, name: &str) -> Option<u8> {
        let feature = self.features.iter().find(|feature| fold(&feature.name) == fold(name))?;
        feature.separator.map(|separator| separator as u8)
    }

    /// This feature's part of the dense input.
    pub fn dense_range(&self, name: &str) -> Range<usize> {
        let before = self.features.iter().take_while(|feature| feature.name != name);
        let start = before.map(|feature| feature.kind.width()).sum();
        let own = self.features.iter().find(|feature| feature.name == name);
        start..start + own.map_or(0, |feature| feature.kind.width())
    }

    pub fn adopt(&mut self, earlier: &CsvSchema) -> bool {
        let mut has_all = true;
        for feature in self.features.iter_mut().filter(|feature| feature.is_number()) {
            let same = earlier
                .features
                .iter()
                .find(|other| other.name == feature.name && other.kind.is_like(&feature.kind));
            same.into_iter().for_each(|same| feature.kind.clone_from(&same.kind));
            has_all &= same.is_some();
        }
        has_all
    }

    pub fn set_open_buckets(&mut self, is_open: bool) {
        for feature in &mut self.features {
            if let FeatureKind::Number(numeric) = &mut feature.kind {
                numeric.is_open = is_open;
            }
        }
    }

    /// Each with whether it is a number.
    pub fn feature_names(&self) -> impl Iterator<Item = (&str, bool)> {
        self.features.iter().map(|feature| (feature.name.as_str(), feature.is_number()))
    }

    pub fn inputs(&self, task: &Task) -> Vec<Input> {
        let width = self.features.iter().map(|feature| feature.kind.width()).sum();
        let mut names = self.labels.iter().chain(self.features.iter().map(|feature| &feature.name));
        let name =
            if names.any(|name| name == DENSE_INPUT) { OTHER_DENSE_INPUT } else { DENSE_INPUT };
        let labels = self.labels.iter().map(|name| Input::new(name, task.input_kind()));
        let dense = (width > 0).then(|| Input::new(name, InputKind::Dense { width }));
        let sparse =
            self.features.iter().map(|feature| Input::new(&feature.name, InputKind::Sparse));
        labels.chain(dense).chain(sparse).collect()
    }

    /// For each label, the values that mean 1.
    pub(super) fn positives(&self) -> impl Iterator<Item = &[String]> {
        let of =
            |label: &String| self.positive_by_label.get(&fold(label)).unwrap_or(&self.positive);
        self.labels.iter().map(move |label| &of(label)[..])
    }

    /// Holds for a schema that was just made and for one read back from a model.
    pub fn check(&self, task: &Task) -> Result<(), DataError> {
        if !task.is_binary() && self.positives().flatten().next().is_some() {
            return Err(DataError::setting("positive", "applies only to a binary task; remove it"));
        }
        self.syntax().check()?;
        if self.features.is_empty() {
            let problem = "and `data.dense` leave no column to learn from; name at least one";
            return Err(DataError::setting("sparse", problem));
        }
        if let Some(value) =
            self.positives().flatten().find(|value| is_missing(value.trim().as_bytes()))
        {
            let problem = format!("holds `{value}`, which stands for a missing label; remove it");
            return Err(DataError::setting("positive", problem));
        }
        for Feature { name, kind, separator, .. } in &self.features {
            if let Some(bad) = separator.filter(|separator| !separator.is_ascii()) {
                let problem = format!("gives `{name}` {bad:?}; use an ASCII character");
                return Err(DataError::setting("separators", problem));
            }
            if !kind.fits().iter().all(Numeric::is_sound) {
                let problem = format!("has damaged scaling or buckets for `{name}`");
                return Err(DataError::setting("dense", problem));
            }
        }
        let mut names = HashSet::new();
        match self.inputs(task).into_iter().find_map(|input| names.replace(input.name)) {
            Some(name) => Err(DataError::setting(
                "dense",
                format!("makes an input named `{name}`, and so does a column; rename or ignore it"),
            )),
            None => Ok(()),
        }
    }

    fn unfitted(
        roles: &Roles,
        first_head: impl FnOnce() -> Result<Option<Head>, DataError>,
    ) -> Result<CsvSchema, DataError> {
        let options = roles.options;
        options.syntax().check()?;
        let names = match (&options.columns, &options.sparse) {
            (Some(columns), _) => {
                roles.check_against(&ColumnIndex::in_list(columns, COLUMNS))?;
                columns.clone()
            }
            (None, Some(sparse)) => {
                let numbers = options.dense.iter().chain(options.vectors.keys());
                numbers.chain(sparse).chain(&options.times).cloned().collect()
            }
            (None, None) => {
                let problem = "holds only empty files, so no header names the columns";
                let head = first_head()?.ok_or_else(|| DataError::setting("train", problem))?;
                roles.header_names(&head)?
            }
        };
        let mut features: Vec<_> = names.iter().filter_map(|name| roles.feature(name)).collect();
        for (name, &separator) in &options.separators {
            category(&mut features, "separators", name)?.separator = Some(separator);
        }
        for (name, other) in &options.shared_keys {
            if options.shared_keys.keys().any(|name| fold(name) == fold(other)) {
                let problem =
                    format!("gives `{name}` the keys of `{other}`, which has none of its own");
                return Err(DataError::setting("shared_keys", problem));
            }
            let other = match options.labels.iter().find(|label| fold(label) == fold(other)) {
                Some(label) => label.trim_ascii().to_owned(),
                None => category(&mut features, "shared_keys", other)?.name.clone(),
            };
            category(&mut features, "shared_keys", name)?.keys_of = Some(other);
        }
        let is_label = |name: &str| options.labels.iter().any(|label| fold(label) == fold(name));
        if let Some(name) = options.positive_by_label.keys().find(|name| !is_label(name)) {
            return Err(DataError::setting(
                "positive",
                format!("names `{name}`, which is not in `data.label`"),
            ));
        }
        let positives = options.positive_by_label.iter();
        if let Some(columns) = &options.columns {
            let used = options.labels.iter().chain(features.iter().map(|feature| &feature.name));
            ColumnIndex::in_list(columns, COLUMNS).find_all(used)?;
        }
        Ok(CsvSchema {
            labels: options.labels.iter().map(|name| name.trim_ascii().to_owned()).collect(),
            positive: options.positive.clone(),
            positive_by_label: positives
                .map(|(name, values)| (fold(name), values.clone()))
                .collect(),
            columns: options.columns.clone(),
            delimiter: options.delimiter.clone(),
            features,
            multiline: options.multiline,
            quoting: options.quoting,
            buckets: options.buckets,
            key_rule: KeyRule::Value,
        })
    }
}

/// The sparse column that the setting `key` names.
fn category<'a>(
    features: &'a mut [Feature],
    key: &'static str,
    name: &str,
) -> Result<&'a mut Feature, DataError> {
    let mut categories =
        features.iter_mut().filter(|feature| feature.kind == FeatureKind::Category);
    let problem = || format!("names `{name}`, which is not one of the sparse columns");
    categories
        .find(|feature| fold(&feature.name) == fold(name))
        .ok_or_else(|| DataError::setting(key, problem()))
}
