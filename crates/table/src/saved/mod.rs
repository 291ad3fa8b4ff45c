//! The files of models and checkpoints, as `docs/format.md` describes them.
//!
//! A saved folder holds one part file from each server and a manifest, written last.

mod block;
mod contents;
mod install;
mod manifest;
mod mapped;
mod published;
mod reader;
mod record;
mod restore;
mod row_writer;
mod snapshot;
mod writer;

use std::io;
use std::path::{Path, PathBuf};

pub use block::Block;
pub use contents::{Contents, TableTotals};
pub use manifest::{Managed, Manifest, ParameterInfo, PartInfo, TableInfo};
pub use mapped::Mapped;
pub use published::{Version, Versions};
pub use reader::Saved;
pub use record::{Head, Row, Stage};
pub use restore::{Destination, Held, Selection};
pub use row_writer::RowWriter;
pub use snapshot::{Snapshot, SnapshotKind};
pub use writer::{PartWriter, sync_folder, write_atomically};

#[derive(Debug, thiserror::Error)]
pub enum SavedError {
    #[error("{} is damaged: {problem}", path.display())]
    Damaged { path: PathBuf, problem: String },
    #[error("{} has format version {found}, and this Oarlock reads up to {}; upgrade it", path.display(), manifest::FORMAT_VERSION)]
    TooNew { path: PathBuf, found: u32 },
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
    fn reading(path: &Path) -> impl Fn(io::Error) -> Self {
        move |source| match source.kind() {
            io::ErrorKind::NotFound => Self::damaged(path, "it is missing"),
            io::ErrorKind::UnexpectedEof => Self::damaged(path, "it ends early"),
            _ => Self::io("read", path)(source),
        }
    }
}

/// Whether it can be the name of a checkpoint or a version, and so reaches no other folder.
pub fn is_plain(name: &str) -> bool {
    (1..=100).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
}

fn part_path(folder: &Path, server: usize) -> PathBuf {
    folder.join(format!("part-{server:04}.bin"))
}
