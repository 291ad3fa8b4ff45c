//! What can go wrong with rows on a disk: in the disk tier, or in saved files.

use std::io;
use std::path::{Path, PathBuf};

#[derive(Debug, thiserror::Error)]
pub enum SavedError {
    #[error("{} is damaged: {problem}", path.display())]
    Damaged { path: PathBuf, problem: String },
    #[error("{} has format version {found}, and this Oarlock reads up to {newest}; upgrade it", path.display())]
    TooNew { path: PathBuf, found: u32, newest: u32 },
    #[error("{} holds another model: {difference}", path.display())]
    OtherModel { path: PathBuf, difference: String },
    #[error("{0}")]
    NoRoom(String),
    #[error("cannot {action} {}: {source}", path.display())]
    Io { action: &'static str, path: PathBuf, source: io::Error },
}

impl SavedError {
    pub fn damaged(path: &Path, problem: impl ToString) -> Self {
        Self::Damaged { path: path.to_owned(), problem: problem.to_string() }
    }

    /// For `map_err`.
    pub fn io(action: &'static str, path: &Path) -> impl Fn(io::Error) -> Self {
        move |source| Self::Io { action, path: path.to_owned(), source }
    }

    /// Whether the fault lies in this folder.
    pub fn concerns(&self, folder: &Path) -> bool {
        match self {
            Self::Damaged { path, .. }
            | Self::TooNew { path, .. }
            | Self::OtherModel { path, .. }
            | Self::Io { path, .. } => path.starts_with(folder),
            Self::NoRoom(_) => false,
        }
    }

    /// Like `io`, for a file that a manifest promises: its absence is damage.
    pub fn reading(path: &Path) -> impl Fn(io::Error) -> Self {
        move |source| match source.kind() {
            io::ErrorKind::NotFound => Self::damaged(path, "it is missing"),
            io::ErrorKind::UnexpectedEof => Self::damaged(path, "it ends early"),
            _ => Self::io("read", path)(source),
        }
    }
}
