//! Gives the `parquet` crate a file's bytes, in few reads.

use std::io::{self, Read};

use bytes::{Buf, Bytes};
use parking_lot::Mutex;
use parquet::errors::{ParquetError, Result};
use parquet::file::reader::{ChunkReader, Length};

use super::guard::inconsistent;
use crate::DataError;
use crate::stored::Stored;

/// How much more than is wanted to read, for the header that follows and often its page.
const LOCAL_READ_AHEAD: u64 = 4 << 10;
const REMOTE_READ_AHEAD: u64 = 256 << 10;

/// Keeps the block that it read last, so each column needs its own.
pub(super) struct Blocks {
    stored: Stored,
    /// Where reading ahead stops being of use.
    end: u64,
    block: Mutex<(u64, Bytes)>,
    /// The Arrow reader keeps only an error's words.
    failure: Mutex<Option<DataError>>,
}

impl Blocks {
    pub fn new(stored: &Stored, end: u64) -> Blocks {
        let (block, failure) = Default::default();
        Blocks { stored: stored.clone(), end: end.min(stored.len), block, failure }
    }

    /// What is to blame for `error`: a read that failed, if any did.
    pub fn blame(&self, error: impl Into<ParquetError>) -> ParquetError {
        let failure = self.failure.lock().take();
        failure.map_or_else(|| error.into(), |failure| ParquetError::External(failure.into()))
    }

    /// At least `count` bytes from `start` on.
    fn at_least(&self, start: u64, count: u64) -> Result<Bytes> {
        let end = start.checked_add(count).filter(|&end| end <= self.stored.len);
        let end = end.ok_or_else(|| inconsistent("a part of it lies past its end"))?;
        let (offset, block) = &mut *self.block.lock();
        if start < *offset || end > *offset + block.len() as u64 {
            let ahead = if self.stored.is_remote() { REMOTE_READ_AHEAD } else { LOCAL_READ_AHEAD };
            let read = self.stored.read(start..self.end.min(end + ahead).max(end));
            let keep = |error: DataError| {
                let told = ParquetError::General(error.to_string());
                *self.failure.lock() = Some(error);
                told
            };
            (*offset, *block) = (start, read.map_err(keep)?);
        }
        Ok(block.slice((start - *offset) as usize..))
    }
}

impl Length for Blocks {
    fn len(&self) -> u64 {
        self.stored.len
    }
}

impl ChunkReader for Blocks {
    type T = io::Chain<bytes::buf::Reader<Bytes>, Box<dyn Read>>;

    fn get_read(&self, start: u64) -> Result<Self::T> {
        let held = self.at_least(start, u64::from(start != self.stored.len))?;
        let rest = self.stored.clone().reader(start + held.len() as u64);
        Ok(Read::chain(held.reader(), Box::new(rest)))
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes> {
        Ok(self.at_least(start, length as u64)?.slice(..length))
    }
}
