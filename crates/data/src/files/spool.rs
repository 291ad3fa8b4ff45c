//! A bounded cache for input that cannot be read at an offset.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use crate::stored::Stored;
use crate::{Access, DataError};

/// One unlinked file for all the inputs: it takes one descriptor, and no kill can leave it behind.
#[derive(Debug)]
pub(crate) struct Spool {
    file: Option<Arc<File>>,
    len: u64,
    limit: u64,
    is_interrupted: fn() -> bool,
}

impl Spool {
    pub(super) fn new(access: &Access) -> Spool {
        Spool {
            file: None,
            len: 0,
            limit: access.cache_limit,
            is_interrupted: access.is_interrupted,
        }
    }

    /// A temporary file that holds `reader` and nothing else.
    pub(super) fn whole_file(
        path: &Path,
        reader: impl Read,
        access: &Access,
    ) -> Result<Stored, DataError> {
        Ok(Spool::new(access).append(path, reader)?.0)
    }

    pub(crate) fn check_interruption(&self) -> Result<(), DataError> {
        if (self.is_interrupted)() { Err(DataError::Interrupted) } else { Ok(()) }
    }

    /// Copies `reader` in, and says where it begins.
    pub(super) fn append(
        &mut self,
        path: &Path,
        mut reader: impl Read,
    ) -> Result<(Stored, u64), DataError> {
        let file = match &mut self.file {
            Some(file) => file,
            empty => empty.insert(Arc::new(tempfile::tempfile().map_err(cannot_write(path))?)),
        }
        .clone();
        let start = self.len;
        let mut buffer = vec![0; 256 << 10];
        loop {
            self.check_interruption()?;
            let count = match reader.read(&mut buffer) {
                Ok(0) => return Ok((Stored::spooled(path, file, self.len), start)),
                Ok(count) => count,
                Err(cause) if cause.kind() == ErrorKind::Interrupted => continue,
                Err(cause) => return Err(DataError::io(path)(cause)),
            };
            if self.len + count as u64 > self.limit {
                return Err(DataError::CacheLimit { path: path.to_owned(), limit: self.limit });
            }
            file.write_all_at(&buffer[..count], self.len).map_err(cannot_write(path))?;
            self.len += count as u64;
        }
    }
}

pub(super) fn cannot_write(path: &Path) -> impl Fn(io::Error) -> DataError {
    |cause| DataError::Spool { path: path.to_owned(), folder: std::env::temp_dir(), cause }
}
