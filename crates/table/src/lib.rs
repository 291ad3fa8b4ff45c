//! Where weights live: sparse tables in memory and on disk, dense slices, and the rules that update
//! them. This crate knows nothing of the network, or of checkpoints' files.

#[cfg(target_endian = "big")]
compile_error!("Oarlock's files and messages are little-endian memory");

mod dense;
mod error;
mod hash;
mod init;
mod key_index;
mod planes;
mod pslib;
mod record;
mod row_sums;
mod rule;
mod scratch;
mod shard_map;
mod sparse;
mod subnormal;
mod workers;

pub use dense::{DenseBlock, DenseSlice, dense_span};
pub use error::SavedError;
pub use hash::{SHARDS, mix, server_of, shard_of_key, sort_key};
pub use init::Init;
pub use key_index::KeyIndex;
pub use record::{Head, Managed, Row, Stage, TableInfo};
pub use row_sums::{RowGradients, RowSums, TooManyShows};
pub use rule::{all_finite, scale_into, update, update_rows};
pub use scratch::ScratchFolder;
pub use shard_map::{Route, ShardMap, ShardSet};
pub use sparse::{
    Change, Counts, DiskTier, Publication, Purge, Reading, SnapshotKind, SparseTable, Spec,
    StageRecords, UpdateError, make_room, prefetch, raise_open_files_limit,
};
pub use workers::Workers;
