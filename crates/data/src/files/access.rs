//! The settings by which files are reached, and the paths that they apply to.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use crate::Object;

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
    /// How long a command or a pipe may be silent.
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

#[derive(Clone, Copy)]
pub(super) enum Scheme {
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
