//! `s3://` paths for the data crate, which itself has no network code.

use std::io::{self, ErrorKind};
use std::sync::Arc;

use glob::{MatchOptions, Pattern, PatternError};
use oarlock_data::{Object, Store, check_not_a_table_log, is_hidden_from};
use oarlock_s3::S3;

const WITHIN_A_FOLDER: MatchOptions = MatchOptions {
    case_sensitive: true,
    require_literal_separator: true,
    require_literal_leading_dot: false,
};

pub(super) struct S3Data(pub S3);

#[derive(Debug)]
struct S3Object(oarlock_s3::Object);

impl Store for S3Data {
    fn list(&self, pattern: &str) -> io::Result<Vec<(String, u64)>> {
        let (_, key) = oarlock_s3::split(pattern)?;
        let selection =
            Selection::new(key).map_err(|error| io::Error::new(ErrorKind::InvalidInput, error))?;
        // A single object needs no permission to list.
        let head = selection.may_be_one_object().then(|| self.0.head(pattern)).transpose();
        let denial = match head {
            Ok(Some(Some(object))) => return Ok(vec![(pattern.to_owned(), object.size)]),
            // Without an object there, a policy for one prefix may deny rather than find none.
            Err(error) if error.kind() != ErrorKind::PermissionDenied => return Err(error),
            other => other.err(),
        };
        let root = pattern[..pattern.len() - key.len()].trim_end_matches('/');
        let (mut files, mut refusal) = (Vec::new(), Ok(()));
        let unreadable =
            self.0.list_readable(&format!("{root}/{}", selection.folder), |key, size| {
                if refusal.is_ok() && selection.reaches(key) {
                    refusal = check_not_a_table_log(key);
                }
                // Consoles and Hadoop mark folders with empty objects.
                if size > 0 && selection.takes(key) {
                    files.push((format!("{root}/{key}"), size));
                }
            })?;
        refusal?;
        for key in unreadable.iter().filter(|key| selection.reaches(key)) {
            tracing::warn!(
                "{root}/{key} is left out, with any others below its `//`, as such a key cannot be read; rename it"
            );
        }
        match denial.filter(|_| files.is_empty()) {
            Some(denial) if self.is_listed(pattern)? => Err(denial),
            _ => Ok(files),
        }
    }

    fn open(&self, file: &str) -> io::Result<Arc<dyn Object>> {
        Ok(Arc::new(S3Object(self.0.open(file)?)))
    }
}

impl S3Data {
    /// Whether its folder shows an object of this name.
    fn is_listed(&self, url: &str) -> io::Result<bool> {
        let (folder, name) = url.rsplit_once('/').unwrap_or_default();
        Ok(self.0.children(folder)?.iter().any(|child| child == name))
    }
}

impl Object for S3Object {
    fn size(&self) -> u64 {
        self.0.size()
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.0.read_at(offset, buffer)
    }
}

/// Which keys a file, a folder or a glob names.
struct Selection<'a> {
    key: &'a str,
    /// Holds every match.
    folder: &'a str,
    glob: Option<Pattern>,
}

impl<'a> Selection<'a> {
    fn new(key: &'a str) -> Result<Selection<'a>, PatternError> {
        let whole = key.trim_end_matches('/');
        let Some(wildcard) = whole.find(['*', '?', '[']) else {
            return Ok(Selection { key, folder: whole, glob: None });
        };
        let folder = &whole[..whole[..wildcard].rfind('/').unwrap_or(0)];
        Ok(Selection { key, folder, glob: Some(Pattern::new(whole)?) })
    }

    fn may_be_one_object(&self) -> bool {
        self.glob.is_none() && !self.folder.is_empty() && !self.key.ends_with('/')
    }

    /// Whether a key in `folder` lies in or beside what is taken, going by its first name there.
    fn reaches(&self, key: &str) -> bool {
        let first = |path: &str| {
            let below = path.get(self.folder.len()..).unwrap_or_default().trim_start_matches('/');
            below.split('/').next().unwrap_or_default().to_owned()
        };
        let (wanted, name) = (first(self.key), first(key));
        wanted.is_empty()
            || name.starts_with(['_', '.'])
            || Pattern::new(&wanted).is_ok_and(|wanted| wanted.matches(&name))
    }

    /// For a key in `folder`. A glob that matches a folder takes what is in it.
    fn takes(&self, key: &str) -> bool {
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
