//! Matching column names.

use std::collections::HashMap;

use super::head::Head;
use crate::error::{excerpt, listing};
use crate::{DataError, number};

/// Finds columns by name, and explains a failure.
pub(super) struct ColumnIndex<'a> {
    names: &'a [String],
    /// `None` for a name that occurs twice.
    positions: HashMap<String, Option<usize>>,
    /// Where the names come from, if not from `data.columns`.
    head: Option<&'a Head>,
}

impl<'a> ColumnIndex<'a> {
    pub fn in_settings(names: &'a [String]) -> Self {
        let mut positions = HashMap::new();
        for (index, name) in names.iter().enumerate() {
            positions.entry(fold(name)).and_modify(|first| *first = None).or_insert(Some(index));
        }
        ColumnIndex { names, positions, head: None }
    }

    pub fn in_file(names: &'a [String], head: &'a Head) -> Self {
        ColumnIndex { head: Some(head), ..ColumnIndex::in_settings(names) }
    }

    pub fn find_all<'n>(
        &self,
        names: impl IntoIterator<Item = &'n String>,
    ) -> Result<Vec<usize>, DataError> {
        let find = |name: &String| {
            let twice = || format!("has two columns named `{name}`; rename one");
            self.require(name)?.ok_or_else(|| match self.head {
                Some(head) => DataError::unreadable(&head.path, twice()),
                None => DataError::setting("columns", twice()),
            })
        };
        names.into_iter().map(find).collect()
    }

    /// Fails unless some column has this name. Gives its position if only one has.
    pub fn require(&self, name: &str) -> Result<Option<usize>, DataError> {
        let wanted = fold(name);
        if let Some(&position) = self.positions.get(&wanted) {
            return Ok(position);
        }
        let distances = self.names.iter().map(|n| (strsim::osa_distance(&fold(n), &wanted), n));
        let mut hint = match distances.min() {
            Some((distance, near))
                if distance <= wanted.len().div_ceil(3).min(wanted.len() / 2) =>
            {
                format!("did you mean {}?", excerpt(near.as_bytes()))
            }
            _ => format!("it has {}", listing(self.names)),
        };
        if self.head.is_some() && self.names.iter().any(|name| is_number(name.as_bytes())) {
            hint += " (if the file has no header, name its columns in `data.columns`)";
        }
        let place =
            self.head.map_or("`data.columns`".into(), |head| head.path.display().to_string());
        Err(DataError::UnknownColumn { place, name: name.to_owned(), hint })
    }
}

/// The form in which column names are compared.
pub(super) fn fold(name: &str) -> String {
    name.trim_ascii().to_ascii_lowercase()
}

/// A number suggests that its line is a row, and neither a header nor a title.
pub(super) fn is_number(text: &[u8]) -> bool {
    number::finite_f32(text).is_some()
}
