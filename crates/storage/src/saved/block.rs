use std::path::Path;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::{SavedError, Stage};

/// The plane of a dense block that holds the state shared by a whole parameter.
pub(super) const SCALARS: u32 = u32::MAX - 1;
/// The planes of blocks of table records, by stage.
pub(super) const RECORDS: [u32; 3] = [u32::MAX, u32::MAX - 2, u32::MAX - 3];
/// Writers stay within this, so a reader need never allocate more on a file's word.
pub(super) const MAX_BLOCK: usize = 4 << 20;

/// A run of one table's records, or of one plane of one dense parameter.
#[derive(Debug, Default)]
pub struct Block {
    /// The table's or the parameter's number in the manifest.
    pub(super) index: u32,
    /// 0 for dense weights, then their state planes; or `SCALARS` or `RECORDS`.
    pub(super) plane: u32,
    /// The first element, in a dense plane.
    pub(super) offset: u64,
    pub(super) bytes: Vec<u8>,
}

/// What stands before each block in a part file.
#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(super) struct Header {
    pub index: u32,
    pub plane: u32,
    pub offset: u64,
    pub len: u64,
    pub checksum: u64,
}

impl Header {
    /// `None` for a block of dense floats.
    pub fn stage(&self) -> Option<Stage> {
        Stage::ALL.into_iter().find(|&stage| RECORDS[stage as usize] == self.plane)
    }

    /// Covers the other fields as well as the block's bytes.
    pub fn checksum_of(&self, bytes: &[u8]) -> u64 {
        xxh3_64_with_seed(bytes, xxh3_64(&bytemuck::bytes_of(self)[..24]))
    }
}

#[cold]
pub(super) fn bad_block(path: &Path, position: u64) -> SavedError {
    SavedError::damaged(path, format!("the block at byte {position} fails its check"))
}

/// What the manifest says of one part.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct PartInfo {
    pub bytes: u64,
    /// Of the part's block headers, which hold the blocks' own checksums.
    pub checksum: u64,
}
