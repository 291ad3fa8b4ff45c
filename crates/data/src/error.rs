//! What can go wrong, and the helpers that word it.

use std::io;
use std::path::{Path, PathBuf};

use crate::text::{MAX_LINE_BYTES, before_line};

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum DataError {
    #[error("no data file matches `{pattern}`; check the path")]
    NoFiles { pattern: PathBuf },
    #[error("`{pattern}` is not a valid glob: {reason}")]
    BadPattern { pattern: PathBuf, reason: &'static str },
    #[error("{topic} is a topic, and cannot be looked through as a file can; {way_out}")]
    Topic { topic: PathBuf, way_out: &'static str },
    #[error("`data.{key}` {problem}")]
    Setting { key: &'static str, problem: String },
    #[error(
        "cannot read lane {lane} of {lanes} in batches of {batch_size}; lanes count from 0, and \
         `train.lanes` and `train.batch_size` must be at least 1"
    )]
    Plan { lane: u32, lanes: u32, batch_size: usize },
    #[error("{place} has no column `{name}`; {hint}")]
    UnknownColumn { place: String, name: String, hint: String },
    #[error("{place} has two columns named `{name}`; rename one")]
    Repeated { place: &'static str, name: String },
    #[error(
        "{path}: the unpacked data is larger than `data.cache_limit` ({limit} bytes); raise it, \
         with TMPDIR on a disk that has the room, or use plain text or Parquet on a disk or S3, \
         which is read in place"
    )]
    CacheLimit { path: PathBuf, limit: u64 },
    #[error("{path}: cannot unpack into {folder}: {cause}; set TMPDIR to a folder with room")]
    Spool { path: PathBuf, folder: PathBuf, cause: io::Error },
    #[error("{path}: the {kind} archive is truncated or damaged ({cause}); copy it again")]
    Archive { path: PathBuf, kind: &'static str, cause: io::Error },
    #[error("{path}: the Parquet file is truncated or damaged ({cause}); copy it again")]
    Parquet { path: PathBuf, cause: String },
    #[error("{path} {problem}")]
    Unreadable { path: PathBuf, problem: String },
    #[error("{path}{}{line}: {problem}", before_line(path))]
    BadRow { path: PathBuf, line: u64, problem: String },
    #[error(
        "{path}:{line}: the line is longer than the limit of {} MiB; is this a text file with one \
         row a line?",
        MAX_LINE_BYTES >> 20
    )]
    LongLine { path: PathBuf, line: u64 },
    #[error(
        "{path} changed size while it was being read, from {was} to {now} bytes; use files that \
         are complete"
    )]
    Changed { path: PathBuf, was: u64, now: u64 },
    #[error(
        "the label `{label}` has only one class: it reads as {value} in all {rows} training rows, \
         so there is nothing to learn; check the label's settings and the files in `data.train`"
    )]
    OneClass { label: String, value: f32, rows: u64 },
    #[error("stopped while the data was being opened; run the job again to go on")]
    Interrupted,
    #[error("cannot read {path}: {cause}")]
    Io { path: PathBuf, cause: io::Error },
}

impl DataError {
    /// True for a mistake in the job's settings, false for bad contents and failed I/O.
    pub fn is_usage(&self) -> bool {
        matches!(
            self,
            Self::NoFiles { .. }
                | Self::BadPattern { .. }
                | Self::Topic { .. }
                | Self::Setting { .. }
                | Self::Plan { .. }
                | Self::UnknownColumn { .. }
                | Self::Repeated { .. }
                | Self::CacheLimit { .. }
        ) || matches!(self, Self::Io { cause, .. } if cause.kind() == io::ErrorKind::InvalidInput)
    }

    pub(crate) fn setting(key: &'static str, problem: impl Into<String>) -> Self {
        Self::Setting { key, problem: problem.into() }
    }

    pub(crate) fn unreadable(path: &Path, problem: impl Into<String>) -> Self {
        Self::Unreadable { path: path.to_owned(), problem: problem.into() }
    }

    pub(crate) fn not_a_table(path: &Path) -> Self {
        Self::unreadable(path, "is a Parquet file, which needs `data.format = \"parquet\"`")
    }

    /// A stream's error may hold one of these already.
    pub(crate) fn io(path: &Path) -> impl Fn(io::Error) -> Self {
        |error| error.downcast().unwrap_or_else(|cause| Self::Io { path: path.to_owned(), cause })
    }
}

/// Text from a file, made short and safe to print.
pub(crate) fn excerpt(text: &[u8]) -> String {
    const SHOWN_BYTES: usize = 60;
    let mut shown = String::from("`");
    for character in String::from_utf8_lossy(&text[..text.len().min(SHOWN_BYTES)]).chars() {
        if character.is_control() {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown + if text.len() > SHOWN_BYTES { "...`" } else { "`" }
}

/// Excerpts of the first few items, joined by commas.
pub(crate) fn listing(items: impl IntoIterator<Item = impl AsRef<[u8]>>) -> String {
    let mut items = items.into_iter();
    let mut shown: Vec<_> = items.by_ref().take(20).map(|item| excerpt(item.as_ref())).collect();
    shown.extend(items.next().map(|_| "...".to_owned()));
    shown.join(", ")
}
