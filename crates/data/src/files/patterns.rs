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
        if !is_hidden(&path) || is_hidden(pattern) {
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
        if !is_hidden(&child) {
            add_files(child, files)?;
        }
    }
    Ok(())
}

/// Covers the `_SUCCESS` and `.crc` files that Hadoop and Spark leave beside data.
pub fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| matches!(name.as_encoded_bytes(), [b'.' | b'_', ..]))
}
