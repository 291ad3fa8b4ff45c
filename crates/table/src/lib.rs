//! Where weights live: sparse tables, dense slices, the rules that update them, and the files that
//! hold models and checkpoints. This crate knows nothing of the network.

#[cfg(target_endian = "big")]
compile_error!("Oarlock's files and messages are little-endian memory");

mod dense;
mod hash;
mod init;
mod key_index;
mod pslib;
mod rule;
pub mod saved;
mod scratch;
mod sparse;
mod workers;

pub use dense::{DenseBlock, DenseSlice, dense_span};
pub use hash::{server_of, sort_key};
pub use init::Init;
pub use key_index::KeyIndex;
pub use rule::{all_finite, scale_into, update, update_rows};
pub use scratch::ScratchFolder;
pub use sparse::{Change, Counts, DiskTier, NotFinite, Publication, SparseTable, Spec, make_room};
pub use workers::Workers;
