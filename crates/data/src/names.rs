//! Matching column names.

use std::collections::HashMap;
use std::path::Path;

use crate::error::{excerpt, listing};
use crate::{DataError, number};

/// Finds columns by name, and explains a failure.
pub(crate) struct ColumnIndex<'a> {
    names: &'a [String],
    /// `None` for a name that occurs twice.
    positions: HashMap<String, Option<usize>>,
    origin: Origin<'a>,
}

#[derive(Clone, Copy)]
enum Origin<'a> {
    File(&'a Path),
    /// As messages name it.
    List(&'static str),
}

impl<'a> ColumnIndex<'a> {
    pub fn in_list(names: &'a [String], place: &'static str) -> Self {
        Self::new(names, Origin::List(place))
    }

    pub fn in_file(names: &'a [String], path: &'a Path) -> Self {
        Self::new(names, Origin::File(path))
    }

    fn new(names: &'a [String], origin: Origin<'a>) -> Self {
        let mut positions = HashMap::new();
        for (index, name) in names.iter().enumerate() {
            positions.entry(fold(name)).and_modify(|first| *first = None).or_insert(Some(index));
        }
        ColumnIndex { names, positions, origin }
    }

    pub fn find_all<'n>(
        &self,
        names: impl IntoIterator<Item = &'n String>,
    ) -> Result<Vec<usize>, DataError> {
        let find = |name: &String| {
            let twice = || format!("has two columns named `{name}`; rename one");
            self.require(name)?.ok_or_else(|| match self.origin {
                Origin::File(path) => DataError::unreadable(path, twice()),
                Origin::List(place) => DataError::Repeated { place, name: name.clone() },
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
        let place = match self.origin {
            Origin::File(path) => {
                if self.names.iter().any(|name| is_number(name.as_bytes())) {
                    hint += " (if the file has no header, name its columns in `data.columns`)";
                }
                path.display().to_string()
            }
            Origin::List(place) => place.to_owned(),
        };
        Err(DataError::UnknownColumn { place, name: name.to_owned(), hint })
    }
}

/// The form in which column names are compared.
pub(crate) fn fold(name: &str) -> String {
    name.trim_ascii().to_ascii_lowercase()
}

/// A number suggests that its line is a row, and neither a header nor a title.
pub(crate) fn is_number(text: &[u8]) -> bool {
    number::finite_f32(text).is_some()
}
