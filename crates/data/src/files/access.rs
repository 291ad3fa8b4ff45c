//! How files are reached, wherever they are.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::hdfs::Hdfs;
use super::patterns;
use crate::DataError;

pub type Reader = Box<dyn Read + Send>;

#[derive(Clone)]
pub struct Access {
    /// The most bytes of temporary disk space for input that cannot be read in place.
    pub cache_limit: u64,
    /// A shell command that turns each file into the text to read.
    pub pipe_command: Option<String>,
    /// Shell commands that list a `hdfs:` path and print a file. The path is their last argument.
    pub hdfs_list: String,
    pub hdfs_cat: String,
    /// Where commands run, if not in the working directory.
    pub command_folder: Option<PathBuf>,
    /// How long a command may be silent.
    pub timeout: Duration,
    /// Asked now and then, since opening may take long.
    pub is_interrupted: fn() -> bool,
    /// Serves `s3://` paths. It is passed in, so that this crate has no network code.
    pub s3: Option<Arc<dyn Store>>,
}

/// Files that are not on this machine. Every call must have a deadline.
pub trait Store: Send + Sync {
    /// The files that a file, a folder or a glob names, without those that are hidden.
    fn list(&self, pattern: &str) -> io::Result<Vec<String>>;
    fn read(&self, file: &str) -> io::Result<Reader>;
}

#[derive(Clone, Copy)]
enum Scheme {
    Hdfs,
    S3,
}

impl Default for Access {
    fn default() -> Access {
        Access {
            cache_limit: 64 << 30,
            pipe_command: None,
            hdfs_list: "hadoop fs -ls".into(),
            hdfs_cat: "hadoop fs -cat".into(),
            command_folder: None,
            timeout: Duration::from_secs(600),
            is_interrupted: || false,
            s3: None,
        }
    }
}

impl Access {
    /// The files that `patterns` name, with each one's sorted. Every pattern must name a file.
    pub(crate) fn resolve(&self, patterns: &[PathBuf]) -> Result<Vec<PathBuf>, DataError> {
        let mut files = Vec::new();
        for pattern in patterns {
            let mut found = match self.with_store(pattern, |store, url| store.list(url)) {
                Some(urls) => urls?.into_iter().map(PathBuf::from).collect(),
                None => patterns::expand(pattern)?,
            };
            if found.is_empty() {
                return Err(DataError::NoFiles { pattern: pattern.clone() });
            }
            found.sort();
            files.append(&mut found);
        }
        Ok(files)
    }

    /// The file's bytes as they are stored.
    pub(super) fn read(&self, path: &Path) -> Result<Reader, DataError> {
        self.with_store(path, |store, url| store.read(url))
            .unwrap_or_else(|| Ok(Box::new(File::open(path).map_err(DataError::io(path))?)))
    }

    /// `None` for a path on this machine.
    fn with_store<T>(
        &self,
        path: &Path,
        call: impl FnOnce(&dyn Store, &str) -> io::Result<T>,
    ) -> Option<Result<T, DataError>> {
        let url = path.to_str()?;
        let result = match (scheme(url)?, &self.s3) {
            (Scheme::Hdfs, _) => call(&Hdfs(self), url),
            (Scheme::S3, Some(store)) => call(store.as_ref(), url),
            (Scheme::S3, None) => Err(io::Error::other("this reader has no S3 client")),
        };
        Some(result.map_err(DataError::io(path)))
    }
}

/// Whether `path` names something that is not on this machine.
pub fn is_remote(path: &Path) -> bool {
    path.to_str().and_then(scheme).is_some()
}

fn scheme(path: &str) -> Option<Scheme> {
    match path.split_once(':')? {
        ("hdfs" | "afs" | "viewfs", _) => Some(Scheme::Hdfs),
        ("s3" | "s3a", rest) if rest.starts_with("//") => Some(Scheme::S3),
        _ => None,
    }
}
