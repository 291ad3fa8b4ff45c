//! From paths and globs to text that can be read at any offset.

mod encoding;
mod patterns;
mod source;
mod spool;

use std::path::PathBuf;

use xxhash_rust::xxh3::xxh3_64_with_seed;

pub(crate) use self::encoding::stream_text;
pub(crate) use self::patterns::resolve;
pub(crate) use self::source::{OpenSource, Source};
use self::spool::Spool;
use crate::DataError;

/// The files of a data set, in order.
#[derive(Clone, Debug)]
pub struct Files {
    pub(crate) sources: Vec<Source>,
}

impl Files {
    /// Resolves files, folders and globs, sorting each pattern's matches.
    ///
    /// Archives and pipes cannot be read at an offset, so they are copied now to an unlinked
    /// temporary file of at most `cache_limit_bytes`.
    pub fn open(patterns: &[PathBuf], cache_limit_bytes: u64) -> Result<Files, DataError> {
        let mut spool = Spool::new(cache_limit_bytes);
        let sources = resolve(patterns)?.into_iter().map(|path| Source::new(path, &mut spool));
        Ok(Files { sources: sources.collect::<Result<_, _>>()? })
    }

    pub(crate) fn total_bytes(&self) -> u64 {
        self.sources.iter().map(|source| source.len).sum()
    }

    pub(crate) fn fingerprint(&self) -> u64 {
        let digests = self.sources.iter().map(|source| source.digest.to_le_bytes());
        digests.fold(0, |hash, digest| xxh3_64_with_seed(&digest, hash))
    }
}
