//! Which keys a file, a folder or a glob names.

use glob::{MatchOptions, Pattern, PatternError};
use oarlock_data::is_hidden_from;

const WITHIN_A_FOLDER: MatchOptions = MatchOptions {
    case_sensitive: true,
    require_literal_separator: true,
    require_literal_leading_dot: false,
};

pub(crate) struct Selection<'a> {
    key: &'a str,
    /// Holds every match.
    pub folder: &'a str,
    glob: Option<Pattern>,
}

impl<'a> Selection<'a> {
    pub fn new(key: &'a str) -> Result<Selection<'a>, PatternError> {
        let whole = key.trim_end_matches('/');
        let Some(wildcard) = whole.find(['*', '?', '[']) else {
            return Ok(Selection { key, folder: whole, glob: None });
        };
        let folder = &whole[..whole[..wildcard].rfind('/').unwrap_or(0)];
        Ok(Selection { key, folder, glob: Some(Pattern::new(whole)?) })
    }

    pub fn may_be_one_object(&self) -> bool {
        self.glob.is_none() && !self.folder.is_empty() && !self.key.ends_with('/')
    }

    /// For a key in `folder`. A glob that matches a folder takes what is in it.
    pub fn takes(&self, key: &str) -> bool {
        if is_hidden_from(self.key, key) {
            return false;
        }
        let mut ends = key.match_indices('/').map(|(end, _)| end).chain([key.len()]);
        (self.glob.as_ref())
            .is_none_or(|glob| ends.any(|end| glob.matches_with(&key[..end], WITHIN_A_FOLDER)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn globs_and_folders_take_what_they_would_on_disk() {
        let keys = ["log/a.gz", "log/_SUCCESS", "log/day=1/b.gz", "log/_temporary/c.gz"];
        for (pattern, folder, expected) in [
            ("log/", "log", &["log/a.gz", "log/day=1/b.gz"][..]),
            ("log/*.gz", "log", &["log/a.gz"]),
            ("log/day=*", "log", &["log/day=1/b.gz"]),
            ("*/_temporary/*", "", &["log/_temporary/c.gz"]),
            ("**/*.gz", "", &["log/a.gz", "log/day=1/b.gz"]),
        ] {
            let selection = Selection::new(pattern).unwrap();
            let taken: Vec<_> = keys.into_iter().filter(|key| selection.takes(key)).collect();
            assert_eq!((selection.folder, &taken[..]), (folder, expected));
        }
    }
}
