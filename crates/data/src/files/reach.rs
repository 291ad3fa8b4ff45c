//! Lists and opens files, wherever they are.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use super::access::{Access, Reader, Scheme, Store, is_remote, remote};
use super::hdfs::{self, Hdfs, is_absence};
use super::patterns::{self, Listed};
use super::pipe::{Pipe, is_pipe};
use crate::DataError;
use crate::stored::Stored;

impl Access {
    /// The files that `patterns` name, with each one's sorted. Every pattern must name a file.
    pub fn resolve(&self, patterns: &[PathBuf]) -> Result<Vec<PathBuf>, DataError> {
        Ok(self.listed(patterns)?.into_iter().map(|file| file.path).collect())
    }

    pub(super) fn listed(&self, patterns: &[PathBuf]) -> Result<Vec<Listed>, DataError> {
        let (mut files, mut hdfs) = (Vec::new(), Hdfs::new(self, patterns));
        for pattern in patterns {
            let listed = |(url, size): (String, u64)| Listed { path: url.into(), size: Some(size) };
            let mut found = match remote(pattern) {
                Some((Scheme::Hdfs, url)) => hdfs.list(url).map_err(DataError::io(pattern))?,
                Some((Scheme::S3, url)) => {
                    let urls = self.s3().and_then(|store| store.list(url));
                    urls.map_err(DataError::io(pattern))?.into_iter().map(listed).collect()
                }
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
            Some((Scheme::Hdfs, url)) => (hdfs::read(self, url).map_err(failed)?, None),
            Some((Scheme::S3, url)) => {
                let object = self.s3().and_then(|store| store.open(url)).map_err(failed)?;
                let stored = Stored::remote(path, object);
                (Box::new(stored.clone().reader(0)), Some(stored))
            }
            None if is_pipe(path) => {
                let path = path.to_owned();
                (Box::new(Pipe::start(|| File::open(path), self).map_err(failed)?), None)
            }
            None => (Box::new(File::open(path).map_err(failed)?), Some(Stored::local(path)?)),
        })
    }

    /// Whether its bytes can be had at any offset, with no command to run.
    pub(super) fn may_read_in_place(&self, path: &Path) -> bool {
        self.pipe_command.is_none()
            && !is_pipe(path)
            && !matches!(remote(path), Some((Scheme::Hdfs, _)))
    }

    fn s3(&self) -> io::Result<&dyn Store> {
        self.s3.as_deref().ok_or_else(|| io::Error::other("this reader has no S3 client"))
    }
}
