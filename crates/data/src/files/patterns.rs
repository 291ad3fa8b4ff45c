//! Expands folders and globs.

use std::collections::BTreeSet;
use std::fs::{self, Metadata};
use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};

use glob::Pattern;

use crate::DataError;

/// Tables whose files are data only as far as a log says so, and the folder of that log.
const TABLE_LOGS: [(&str, &str); 2] = [("Delta Lake", "_delta_log"), ("Hudi", ".hoodie")];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Listed {
    pub path: PathBuf,
    /// A pipe has none, and a listing need not give it.
    pub size: Option<u64>,
}

/// The files on this machine that `pattern` names.
pub(super) fn expand(pattern: &Path) -> Result<Vec<Listed>, DataError> {
    let (mut files, found) = (Vec::new(), look_at(pattern)?);
    for path in if found.is_some() { vec![pattern.to_owned()] } else { glob_matches(pattern)? } {
        add_files(path, &mut files)?;
    }
    // Whoever names one file has chosen it.
    if found.is_none_or(|found| found.is_dir()) {
        let folders: BTreeSet<&Path> =
            files.iter().flat_map(|file| file.path.ancestors().skip(1)).collect();
        folders
            .into_iter()
            .try_for_each(|folder| check_not_a_table(folder).map_err(DataError::io(pattern)))?;
    }
    Ok(files)
}

/// `None` only if there is no such file. One that cannot be reached is an error.
fn look_at(path: &Path) -> Result<Option<Metadata>, DataError> {
    use ErrorKind::{InvalidFilename, NotADirectory, NotFound};
    match fs::metadata(path) {
        Err(error) if matches!(error.kind(), NotFound | NotADirectory | InvalidFilename) => {
            Ok(None)
        }
        found => found.map(Some).map_err(DataError::io(path)),
    }
}

fn glob_matches(pattern: &Path) -> Result<Vec<PathBuf>, DataError> {
    let refuse = |reason| DataError::BadPattern { pattern: pattern.to_owned(), reason };
    let text = pattern.to_str().ok_or_else(|| refuse("it is not UTF-8"))?;
    // Folders that exist are taken literally: the job may live in one called `runs [old]`.
    let folder = pattern.ancestors().find(|path| path.is_dir()).and_then(Path::to_str);
    let (folder, rest) = text.split_at(folder.map_or(0, str::len));
    let matches = glob::glob(&(Pattern::escape(folder) + rest));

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

fn add_files(path: PathBuf, files: &mut Vec<Listed>) -> Result<(), DataError> {
    let found = fs::metadata(&path).map_err(DataError::io(&path))?;
    if !found.is_dir() {
        files.push(Listed { path, size: found.is_file().then_some(found.len()) });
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

fn check_not_a_table(folder: &Path) -> io::Result<()> {
    let logs = TABLE_LOGS.iter().map(|(_, log)| folder.join(log)).filter(|log| log.is_dir());
    let is_data = folder.components().next_back() == Some(Component::Normal("data".as_ref()));
    let metadata = is_data.then(|| fs::read_dir(folder.with_file_name("metadata")).ok()).flatten();
    let metadata = metadata.into_iter().flatten().flatten().map(|entry| entry.path());
    logs.chain(metadata).try_for_each(|path| check_not_a_table_log(&path.to_string_lossy()))
}

/// Refuses a listing that shows this path, if it is in the log of a table. Such a table's folder
/// also holds the files of rows that have been deleted or rewritten.
pub fn check_not_a_table_log(path: &str) -> io::Result<()> {
    let logged = TABLE_LOGS.into_iter().find(|(_, log)| path.split('/').any(|name| name == *log));
    let is_iceberg =
        path.ends_with(".metadata.json") && path.rsplit('/').nth(1) == Some("metadata");
    let Some(kind) = logged.map(|(kind, _)| kind).or(is_iceberg.then_some("Iceberg")) else {
        return Ok(());
    };
    let problem = format!(
        "it is a table of {kind} (see {path}), whose folder also holds deleted rows; export its \
         rows as plain Parquet, or name its current files one by one"
    );
    Err(io::Error::new(ErrorKind::InvalidInput, problem))
}

/// Whether `path` goes through a hidden name that `pattern` does not ask for, by spelling it or a
/// glob such as `_*`.
pub fn is_hidden_from(pattern: &str, path: &str) -> bool {
    let asks_for = |name: &str| {
        pattern.split('/').any(|part| match part.split_once(['*', '?', '[', '{']) {
            Some((start, _)) => start.starts_with(['.', '_']) && name.starts_with(start),
            None => part == name,
        })
    };
    path.split('/').any(|name| is_hidden(name.as_bytes()) && !asks_for(name))
}

/// Covers what Hadoop, Spark, NVTabular and Windows leave beside data, and files still being copied.
fn is_hidden(name: &[u8]) -> bool {
    matches!(name, [b'.' | b'_', ..] | b"schema.pbtxt" | b"Thumbs.db" | b"desktop.ini")
        || [&b"._COPYING_"[..], b"_$folder$", b".crc"].iter().any(|end| name.ends_with(end))
}
