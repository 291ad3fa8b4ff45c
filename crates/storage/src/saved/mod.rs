//! The files of models and checkpoints, as `docs/format.md` describes them.
//!
//! A saved folder holds one part file from each server and a manifest, written last.

mod block;
mod compact;
mod compaction;
mod contents;
mod conversion;
mod install;
mod manifest;
mod mapped;
mod published;
mod reader;
mod restore;
mod row_writer;
mod selection;
mod snapshot;
mod writer;

use std::path::{Path, PathBuf};

pub use block::{Block, PartInfo};
pub use compact::Compact;
pub use compaction::Kept;
pub use contents::{Contents, TableTotals};
pub use manifest::{Manifest, ParameterInfo};
pub use mapped::{Mapped, Rows, Share};
pub use oarlock_table::{Head, Managed, Row, SavedError, SnapshotKind, Stage, TableInfo};
pub use published::{Version, Versions};
pub use reader::Saved;
pub use restore::Held;
pub use row_writer::RowWriter;
pub use selection::{Conversion, Destination, Selection, Weights};
pub use snapshot::Snapshot;
pub use writer::PartWriter;

/// Whether it can be the name of a checkpoint or a version, and so reaches no other folder.
pub fn is_plain(name: &str) -> bool {
    (1..=100).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
}

fn part_path(folder: &Path, server: usize) -> PathBuf {
    folder.join(format!("part-{server:04}.bin"))
}
