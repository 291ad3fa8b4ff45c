//! How files are reached, wherever they are.

use std::fmt::Debug;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::hdfs::{Hdfs, is_absence};
use super::{Stored, patterns};
use crate::DataError;

pub(crate) type Reader = Box<dyn Read + Send>;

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
    fn open(&self, file: &str) -> io::Result<Arc<dyn Object>>;
}

/// A file of a [`Store`], as it was when it was opened. Several threads read it at once.
pub trait Object: Debug + Send + Sync {
    fn size(&self) -> u64;
    /// Fills `buffer`, which is not empty and ends within the file. Fails if the file has changed.
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()>;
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
    pub fn resolve(&self, patterns: &[PathBuf]) -> Result<Vec<PathBuf>, DataError> {
        let mut files = Vec::new();
        for pattern in patterns {
            let urls = |urls: io::Result<Vec<String>>| {
                urls.map(|urls| urls.into_iter().map(PathBuf::from).collect())
                    .map_err(DataError::io(pattern))
            };
            let mut found = match remote(pattern) {
                Some((Scheme::Hdfs, url)) => urls(Hdfs(self).list(url)),
                Some((Scheme::S3, url)) => urls(self.s3().and_then(|store| store.list(url))),
                None => patterns::expand(pattern),
            }?;
            if found.is_empty() {
                return Err(DataError::NoFiles { pattern: pattern.clone() });
            }
            found.sort();
            files.append(&mut found);
        }
        Ok(files)
    }

    /// Like [`resolve`](Self::resolve), for a path that may well not be there yet.
    pub fn list(&self, path: &Path) -> Result<Vec<PathBuf>, DataError> {
        match self.resolve(&[path.into()]) {
            Err(DataError::NoFiles { .. }) => Ok(Vec::new()),
            Err(DataError::Io { cause, .. }) if is_remote(path) && is_absence(path, &cause) => {
                Ok(Vec::new())
            }
            listed => listed,
        }
    }

    /// The file's bytes in order and, unless it is a pipe, at any offset.
    pub(super) fn read(&self, path: &Path) -> Result<(Reader, Option<Stored>), DataError> {
        let failed = DataError::io(path);
        Ok(match remote(path) {
            Some((Scheme::Hdfs, url)) => (Hdfs(self).read(url).map_err(failed)?, None),
            Some((Scheme::S3, url)) => {
                let object = self.s3().and_then(|store| store.open(url)).map_err(failed)?;
                let stored = Stored::remote(path, object);
                (Box::new(stored.clone().reader(0)), Some(stored))
            }
            None => {
                let file = File::open(path).map_err(failed)?;
                (Box::new(file), path.is_file().then(|| Stored::local(path)).transpose()?)
            }
        })
    }

    /// Whether looking into the file is a matter of requests, with no command to run.
    pub(super) fn is_requested(&self, path: &Path) -> bool {
        self.pipe_command.is_none() && matches!(remote(path), Some((Scheme::S3, _)))
    }

    fn s3(&self) -> io::Result<&dyn Store> {
        self.s3.as_deref().ok_or_else(|| io::Error::other("this reader has no S3 client"))
    }
}

/// Whether `path` names something that is not on this machine.
pub fn is_remote(path: &Path) -> bool {
    remote(path).is_some()
}

fn remote(path: &Path) -> Option<(Scheme, &str)> {
    let url = path.to_str()?;
    match url.split_once(':')? {
        ("hdfs" | "afs" | "viewfs", _) => Some((Scheme::Hdfs, url)),
        ("s3" | "s3a", rest) if rest.starts_with("//") => Some((Scheme::S3, url)),
        _ => None,
    }
}
