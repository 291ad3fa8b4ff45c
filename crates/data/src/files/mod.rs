//! From paths and globs to text that can be read at any offset.

mod access;
mod command;
mod hdfs;
mod patterns;
mod source;
mod spool;
mod stream;

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_64_with_seed;

pub use self::access::{Access, Reader, Store, is_remote};
pub use self::patterns::is_hidden;
pub(crate) use self::source::{Form, OpenSource, Remark, Source};
pub(crate) use self::spool::Spool;
use self::stream::TextStream;
use crate::DataError;

/// The files of a data set, in order. A clone shares whatever has been unpacked.
#[derive(Clone, Debug)]
pub struct Files {
    pub(crate) sources: Vec<Source>,
    pub(crate) spool: Arc<Mutex<Spool>>,
}

/// One file's text, to be read from its start.
pub(crate) struct Text<'a> {
    pub path: PathBuf,
    pub reader: Box<dyn Read + 'a>,
    pub is_parquet: bool,
}

/// Files that are opened one by one, as far as they are needed.
pub(crate) type Texts<'a> = Box<dyn Iterator<Item = Result<Text<'a>, DataError>> + 'a>;

impl Files {
    /// [`Files::open_with`] the default [`Access`], but for its cache limit.
    pub fn open(patterns: &[PathBuf], cache_limit: u64) -> Result<Files, DataError> {
        Files::open_with(patterns, &Access { cache_limit, ..Access::default() })
    }

    /// Resolves files, folders and globs, sorting each pattern's matches.
    ///
    /// Whatever is not plain text on this machine cannot be read at an offset, so it is turned into
    /// text now, in an unlinked temporary file.
    pub fn open_with(patterns: &[PathBuf], access: &Access) -> Result<Files, DataError> {
        let mut spool = Spool::new(access);
        let paths = access.resolve(patterns)?.into_iter();
        let sources = paths.map(|path| Source::new(path, access, &mut spool));
        Ok(Files { sources: sources.collect::<Result<_, _>>()?, spool: Arc::new(spool.into()) })
    }

    pub(crate) fn texts(&self) -> Texts<'_> {
        Box::new(self.sources.iter().map(Source::text))
    }

    pub(crate) fn total_bytes(&self) -> u64 {
        self.sources.iter().map(|source| source.len).sum()
    }

    pub(crate) fn fingerprint(&self) -> u64 {
        let digests = self.sources.iter().map(|source| source.digest.to_le_bytes());
        digests.fold(0, |hash, digest| xxh3_64_with_seed(&digest, hash))
    }
}

/// What [`Files::texts`] would give, without unpacking more than is read. `way_out` says how the
/// job can do without this look at the data.
pub(crate) fn peek<'a>(
    patterns: &[PathBuf],
    access: &'a Access,
    way_out: &'static str,
) -> Result<Texts<'a>, DataError> {
    let is_pipe = |path: &Path| !is_remote(path) && path.exists() && !path.is_file();
    Ok(Box::new(access.resolve(patterns)?.into_iter().map(move |path| {
        if is_pipe(&path) {
            let problem = format!("can be read only once, so it cannot give the inputs; {way_out}");
            return Err(DataError::unreadable(&path, problem));
        }
        let TextStream { reader, is_parquet, .. } = TextStream::open(&path, access)?;
        Ok(Text { path, reader, is_parquet })
    })))
}

impl Text<'_> {
    /// For the formats that are not tables.
    pub fn refuse_parquet(self) -> Result<Self, DataError> {
        if self.is_parquet { Err(DataError::not_a_table(&self.path)) } else { Ok(self) }
    }
}
