//! From paths and globs to text, which is read at any offset or else streamed.

mod access;
mod command;
mod hdfs;
mod messages;
mod patterns;
mod pipe;
mod reach;
mod source;
mod spool;
mod stream;
mod streamed;
mod tfrecord;

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_64_with_seed;

pub use self::access::{Access, Encoding, Store, is_remote};
pub use self::messages::{Breaks, Messages};
use self::patterns::Listed;
pub use self::patterns::{check_not_a_table_log, is_hidden_from};
pub(crate) use self::source::{Form, OpenSource, Remark, Source};
pub(crate) use self::spool::Spool;
pub(crate) use self::streamed::Streamed;
use crate::DataError;
use crate::text::is_topic;

/// So many files can be shared among lanes and mixed as they are. Fewer need to be read at any offset.
const LEAST_STREAMED_FILES: usize = 16;

/// The files of a data set, in order. A clone shares whatever has been unpacked.
#[derive(Clone, Debug)]
pub struct Files {
    /// Empty if they are streamed.
    pub(crate) sources: Vec<Source>,
    pub(crate) spool: Arc<Mutex<Spool>>,
    pub(crate) streamed: Option<Arc<Streamed>>,
}

/// One file's text, to be read from its start.
pub(crate) struct Text<'a> {
    pub path: PathBuf,
    pub reader: Box<dyn Read + Send + 'a>,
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
    /// Whatever is not plain text or Parquet, on this machine or S3, cannot be read at an offset.
    /// A few such files are turned into text now, in an unlinked temporary file, if they fit there.
    /// Otherwise all the files are streamed.
    pub fn open_with(patterns: &[PathBuf], access: &Access) -> Result<Files, DataError> {
        if let Some(topic) = patterns.iter().find(|path| is_topic(path)) {
            return Err(DataError::Topic {
                topic: topic.clone(),
                way_out: "only `data.train` takes one",
            });
        }
        let listed = access.listed(patterns)?;
        // A pipe cannot be read again in the next epoch.
        let may_stream = !listed.iter().any(|file| pipe::is_pipe(&file.path));
        let mut in_place = Vec::new();
        let (mut others, mut other_bytes) = (0, 0u64);
        for files in listed.chunks(LEAST_STREAMED_FILES) {
            let found = Source::in_place(files, access)?;
            for (file, _) in files.iter().zip(&found).filter(|(_, source)| source.is_none()) {
                others += 1;
                other_bytes = other_bytes.saturating_add(file.size.unwrap_or_default());
            }
            // A command may well print less than it is given.
            let is_too_large = other_bytes > access.cache_limit && access.pipe_command.is_none();
            if may_stream
                && (others >= LEAST_STREAMED_FILES && !access.prefers_cache || is_too_large)
            {
                return Files::streamed(listed, access);
            }
            in_place.extend(found);
        }
        match Files::with_cache(&listed, in_place, access) {
            Err(DataError::CacheLimit { .. }) if may_stream => Files::streamed(listed, access),
            opened => opened,
        }
    }

    fn with_cache(
        listed: &[Listed],
        in_place: Vec<Option<Source>>,
        access: &Access,
    ) -> Result<Files, DataError> {
        let mut spool = Spool::new(access);
        let sources = listed.iter().zip(in_place).map(|(file, source)| {
            spool.check_interruption()?;
            let unpack = || {
                let Text { path, reader, is_parquet } = file.text(access)?;
                Source::spooled(&path, reader, is_parquet, &mut spool)
            };
            source.map_or_else(unpack, Ok)
        });
        let sources = sources.collect::<Result<_, _>>()?;
        Ok(Files { sources, spool: Arc::new(spool.into()), streamed: None })
    }

    fn streamed(listed: Vec<Listed>, access: &Access) -> Result<Files, DataError> {
        Ok(Files { streamed: Some(Streamed::new(listed, access)?.into()), ..Files::none() })
    }

    pub(crate) fn none() -> Files {
        let spool = Arc::new(Spool::new(&Access::default()).into());
        Files { sources: Vec::new(), spool, streamed: None }
    }

    pub fn is_streamed(&self) -> bool {
        self.streamed.is_some()
    }

    /// The same files with none streamed, so that their rows have the order of plain text.
    pub fn cached(self, access: &Access) -> Result<Files, DataError> {
        let Some(Streamed { files, .. }) = self.streamed.as_deref() else { return Ok(self) };
        Files::with_cache(files, Source::in_place(files, access)?, access)
    }

    /// Files that a sample can be drawn from: these or, if they are streamed, some beginnings.
    pub(crate) fn sampled(&self) -> Files {
        match &self.streamed {
            Some(all) => Files { sources: all.sample.clone(), streamed: None, ..self.clone() },
            None => self.clone(),
        }
    }

    /// About how many rows all the files have, if [`sampled`](Self::sampled) has so many.
    pub(crate) fn scaled(&self, rows: u64) -> u64 {
        self.streamed
            .as_ref()
            .map_or(rows, |streamed| (rows as f64 * streamed.scale).round() as u64)
    }

    pub(crate) fn len(&self) -> usize {
        self.streamed.as_ref().map_or(self.sources.len(), |streamed| streamed.files.len())
    }

    pub(crate) fn path(&self, file: usize) -> &Path {
        self.streamed.as_ref().map_or_else(|| &self.sources[file].path, |all| &all.files[file].path)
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
        match &self.streamed {
            Some(streamed) => Box::new((0..self.len()).map(|file| streamed.text(file))),
            None => Box::new(self.sources.iter().map(Source::text)),
        }
    }

    pub(crate) fn total_bytes(&self) -> u64 {
        self.sources.iter().map(|source| source.len).fold(0, u64::saturating_add)
    }

    pub(crate) fn fingerprint(&self) -> u64 {
        let sizes = self.streamed.iter().flat_map(|streamed| &streamed.files);
        let sizes = sizes.map(|file| file.size.unwrap_or_default());
        let digests = self.sampled().sources.into_iter().map(|source| source.digest).chain(sizes);
        digests.fold(0, |hash, digest| xxh3_64_with_seed(&digest.to_le_bytes(), hash))
    }
}

/// What [`Files::texts`] would give, without unpacking more than is read. `way_out` says how the
/// job can do without this look at the data.
pub(crate) fn peek<'a>(
    patterns: &[PathBuf],
    access: &'a Access,
    way_out: &'static str,
) -> Result<Texts<'a>, DataError> {
    if let Some(topic) = patterns.iter().find(|path| is_topic(path)) {
        return Err(DataError::Topic { topic: topic.clone(), way_out });
    }
    Ok(Box::new(access.listed(patterns)?.into_iter().map(move |file| {
        if pipe::is_pipe(&file.path) {
            let problem = format!("can be read only once, so it cannot give the inputs; {way_out}");
            return Err(DataError::unreadable(&file.path, problem));
        }
        file.text(access)
    })))
}

impl Text<'_> {
    /// For the formats that are not tables.
    pub fn refuse_parquet(self) -> Result<Self, DataError> {
        if self.is_parquet { Err(DataError::not_a_table(&self.path)) } else { Ok(self) }
    }
}
