//! Expands folders and globs.

use std::fs;
use std::path::{Path, PathBuf};

use crate::DataError;

/// The files on this machine that `pattern` names.
pub(super) fn expand(pattern: &Path) -> Result<Vec<PathBuf>, DataError> {
    let mut files = Vec::new();
    for path in if pattern.exists() { vec![pattern.to_owned()] } else { glob_matches(pattern)? } {
        add_files(path, &mut files)?;
    }
    Ok(files)
}

fn glob_matches(pattern: &Path) -> Result<Vec<PathBuf>, DataError> {
    let refuse = |reason| DataError::BadPattern { pattern: pattern.to_owned(), reason };
    let text = pattern.to_str().ok_or_else(|| refuse("it is not UTF-8"))?;
    // Folders that exist are taken literally: the job may live in one called `runs [old]`.
    let folder = pattern.ancestors().find(|path| path.is_dir()).and_then(Path::to_str);
    let (folder, rest) = text.split_at(folder.map_or(0, str::len));
    let matches = glob::glob(&(glob::Pattern::escape(folder) + rest));

    let mut paths = Vec::new();
    for found in matches.map_err(|error| refuse(error.msg))? {
        let path = found.map_err(|error| DataError::Io {
            path: error.path().to_owned(),
            cause: error.into(),
        })?;
        if !is_hidden_from(text, &path.to_string_lossy()) {
            paths.push(path);
        }
    }
    // `**` matches both a folder and its contents, which must not be read twice.
    paths.sort();
    paths.dedup_by(|later, earlier| later.starts_with(earlier));
    Ok(paths)
}

fn add_files(path: PathBuf, files: &mut Vec<PathBuf>) -> Result<(), DataError> {
    if !path.is_dir() {
        files.push(path);
        return Ok(());
    }
    for entry in fs::read_dir(&path).map_err(DataError::io(&path))? {
        let child = entry.map_err(DataError::io(&path))?.path();
        if !child.file_name().is_some_and(|name| is_hidden(name.as_encoded_bytes())) {
            add_files(child, files)?;
        }
    }
    Ok(())
}

/// Whether `path` goes through a hidden name that `pattern` does not ask for, by spelling it or a
/// glob such as `_*`.
pub fn is_hidden_from(pattern: &str, path: &str) -> bool {
    let asks_for = |name: &str| {
        pattern.split('/').any(|part| match part.split_once(['*', '?', '[', '{']) {
            Some((start, _)) => !start.is_empty() && name.starts_with(start),
            None => part == name,
        })
    };
    path.split('/').any(|name| is_hidden(name.as_bytes()) && !asks_for(name))
}

/// Covers the `_SUCCESS`, `_temporary` and `.crc` that Hadoop and Spark leave beside data.
fn is_hidden(name: &[u8]) -> bool {
    matches!(name, [b'.' | b'_', ..])
}
