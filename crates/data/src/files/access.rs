//! The settings by which files are reached, and the paths that they apply to.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use crate::{DataError, Object};

pub(crate) type Reader = Box<dyn Read + Send>;

#[derive(Clone)]
pub struct Access {
    /// The most bytes of temporary disk space for input that cannot be read in place.
    pub cache_limit: u64,
    /// Whether even many files go to the cache, as long as they fit.
    pub prefers_cache: bool,
    /// A shell command that turns each file into the text to read.
    pub pipe_command: Option<String>,
    /// Of text, if it is not UTF-8. A byte-order mark overrides it.
    pub encoding: Option<Encoding>,
    /// Shell commands that list a `hdfs:` path and print a file. The path is their last argument.
    pub hdfs_list: String,
    pub hdfs_cat: String,
    /// Where commands run, if not in the working directory.
    pub command_folder: Option<PathBuf>,
    /// How long a command or a pipe may be silent.
    pub timeout: Duration,
    /// Asked now and then, since opening may take long.
    pub is_interrupted: fn() -> bool,
    /// Serves `s3://` paths. It is passed in, so that this crate has no network code.
    pub s3: Option<Arc<dyn Store>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Encoding(pub(super) &'static encoding_rs::Encoding);

impl Encoding {
    pub fn named(label: &str) -> Result<Encoding, DataError> {
        let found = encoding_rs::Encoding::for_label_no_replacement(label.as_bytes());
        found.map(Encoding).ok_or_else(|| {
            let problem = format!(
                "is {label:.60?}; give a WHATWG label, such as gbk, big5, shift_jis, euc-kr or windows-1251"
            );
            DataError::setting("encoding", problem)
        })
    }

    pub fn name(self) -> &'static str {
        self.0.name()
    }
}

/// Files that are not on this machine. Every call must have a deadline.
pub trait Store: Send + Sync {
    /// The files that a file, a folder or a glob names, with their sizes, and without those that
    /// are hidden.
    fn list(&self, pattern: &str) -> io::Result<Vec<(String, u64)>>;
    fn open(&self, file: &str) -> io::Result<Arc<dyn Object>>;
}

#[derive(Clone, Copy)]
pub(super) enum Scheme {
    Hdfs,
    S3,
}

impl Default for Access {
    fn default() -> Access {
        Access {
            cache_limit: 64 << 30,
            prefers_cache: false,
            pipe_command: None,
            encoding: None,
            hdfs_list: "hadoop fs -ls".into(),
            hdfs_cat: "hadoop fs -cat".into(),
            command_folder: None,
            timeout: Duration::from_secs(600),
            is_interrupted: || false,
            s3: None,
        }
    }
}

/// Whether `path` names something that is not on this machine.
pub fn is_remote(path: &Path) -> bool {
    remote(path).is_some()
}

pub(super) fn remote(path: &Path) -> Option<(Scheme, &str)> {
    let url = path.to_str()?;
    match url.split_once(':')? {
        ("hdfs" | "afs" | "viewfs", _) => Some((Scheme::Hdfs, url)),
        ("s3" | "s3a", rest) if rest.starts_with("//") => Some((Scheme::S3, url)),
        _ => None,
    }
}
