//! A bounded cache for input that cannot be read at an offset.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use super::encoding::TextStream;
use crate::DataError;

/// One unlinked file for all the inputs: it takes one descriptor, and no kill can leave it behind.
pub(super) struct Spool {
    file: Option<Arc<File>>,
    len: u64,
    limit: u64,
}

impl Spool {
    pub fn new(limit: u64) -> Spool {
        Spool { file: None, len: 0, limit }
    }

    /// Copies `stream` in, and says where it lies.
    pub fn append(
        &mut self,
        path: &Path,
        mut stream: TextStream,
    ) -> Result<(Arc<File>, Range<u64>), DataError> {
        let cannot_write =
            |cause| DataError::Spool { path: path.to_owned(), folder: std::env::temp_dir(), cause };
        let file = match &mut self.file {
            Some(file) => file,
            empty => empty.insert(Arc::new(tempfile::tempfile().map_err(cannot_write)?)),
        };
        let start = self.len;
        let mut buffer = vec![0; 256 << 10];
        loop {
            let count = match stream.reader.read(&mut buffer) {
                Ok(0) => return Ok((file.clone(), start..self.len)),
                Ok(count) => count,
                Err(cause) if cause.kind() == ErrorKind::Interrupted => continue,
                Err(cause) => return Err(stream.error(path, cause)),
            };
            if self.len + count as u64 > self.limit {
                return Err(DataError::CacheLimit { path: path.to_owned(), limit: self.limit });
            }
            file.write_all_at(&buffer[..count], self.len).map_err(cannot_write)?;
            self.len += count as u64;
        }
    }
}
