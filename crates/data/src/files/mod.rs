//! From paths and globs to text that can be read at any offset.

mod access;
mod command;
mod hdfs;
mod patterns;
mod pipe;
mod reach;
mod source;
mod spool;
mod stream;

use std::io::Read;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_64_with_seed;

pub use self::access::{Access, Store, is_remote};
pub use self::patterns::is_hidden_from;
pub(crate) use self::source::{Form, OpenSource, Remark, Source};
pub(crate) use self::spool::Spool;
use self::stream::TextStream;
use crate::DataError;
use crate::stored::gather;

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
    /// Whatever is not plain text or Parquet, on this machine or S3, cannot be read at an offset, so
    /// it is turned into text now, in an unlinked temporary file.
    pub fn open_with(patterns: &[PathBuf], access: &Access) -> Result<Files, DataError> {
        let mut spool = Spool::new(access);
        let paths = access.resolve(patterns)?;
        let is_remote = paths.iter().any(|path| access.is_requested(path));
        let in_place = gather(paths.len(), is_remote, |index| match &paths[index] {
            _ if (access.is_interrupted)() => Err(DataError::Interrupted),
            path if access.is_requested(path) => Source::in_place(path, access),
            _ => Ok(None),
        })?;
        let sources = (paths.iter().zip(in_place)).map(|(path, source)| {
            spool.check_interruption()?;
            source.map_or_else(|| Source::new(path, access, &mut spool), Ok)
        });
        Ok(Files { sources: sources.collect::<Result<_, _>>()?, spool: Arc::new(spool.into()) })
    }

    pub(crate) fn none() -> Files {
        Files { sources: Vec::new(), spool: Arc::new(Spool::new(&Access::default()).into()) }
    }

    /// Whether any Parquet file is read in place, which gives the rows an order of their own.
    pub fn has_tables(&self) -> bool {
        self.sources.iter().any(|source| source.table.is_some())
    }

    /// The same files with all Parquet in the cache, so that their rows have the order of text.
    pub fn spooled(mut self) -> Result<Files, DataError> {
        for source in &mut self.sources {
            if let Some(table) = &source.table {
                *source =
                    Source::spooled(&source.path, table.text()?, true, &mut self.spool.lock())?;
            }
        }
        Ok(self)
    }

    /// If all the files are tables, which say.
    pub(crate) fn stated_rows(&self) -> Option<u64> {
        let sources = self.sources.iter().filter(|source| source.len > 0);
        sources.map(|source| Some(source.table.as_ref()?.rows())).sum()
    }

    pub(crate) fn texts(&self) -> Texts<'_> {
        Box::new(self.sources.iter().map(Source::text))
    }

    pub(crate) fn total_bytes(&self) -> u64 {
        self.sources.iter().map(|source| source.len).fold(0, u64::saturating_add)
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
    Ok(Box::new(access.resolve(patterns)?.into_iter().map(move |path| {
        if pipe::is_pipe(&path) {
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
