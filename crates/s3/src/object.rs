//! One object, read by ranges.

use std::fmt;
use std::io::{self, Read, Seek, SeekFrom};
use std::sync::Arc;

use futures_util::TryStreamExt;
use object_store::{GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt};

use crate::S3;
use crate::bucket::Bucket;
use crate::fault::Fault;
use crate::retry::Try;

/// What [`Read`] fetches at once. It doubles, as many readers want only the start.
const FIRST_FETCH: usize = 256 << 10;
const LARGEST_FETCH: usize = 8 << 20;

pub struct Object {
    s3: S3,
    bucket: Arc<Bucket>,
    /// As it was when it was opened.
    meta: ObjectMeta,
    position: u64,
    fetched: Vec<u8>,
    fetched_at: u64,
}

impl S3 {
    pub fn open(self, url: &str) -> io::Result<Object> {
        let (bucket, key) = Bucket::locate(url)?;
        let meta = self.0.retry(&bucket, |attempt| attempt.wait(bucket.store.head(&key)))?;
        Ok(Object { s3: self, bucket, meta, position: 0, fetched: Vec::new(), fetched_at: 0 })
    }
}

impl Object {
    pub fn size(&self) -> u64 {
        self.meta.size
    }

    /// An answer that breaks off is resumed.
    pub fn read_at(&self, offset: u64, mut buffer: &mut [u8]) -> io::Result<()> {
        let end = offset + buffer.len() as u64;
        match self.s3.0.retry(&self.bucket, |attempt| self.fill(attempt, &mut buffer, end)) {
            Err(fault) if fault.is_absence() || fault.is_unmet_condition() => Err(changed()),
            outcome => Ok(outcome?),
        }
    }

    /// Leaves in `rest` what it has not filled, which ends at `end` in the object.
    fn fill(&self, attempt: &Try, rest: &mut &mut [u8], end: u64) -> Result<(), Fault> {
        let Object { bucket, meta, .. } = self;
        if rest.is_empty() {
            return Ok(());
        }
        let options = GetOptions {
            range: Some((end - rest.len() as u64..end).into()),
            if_match: meta.e_tag.clone(),
            ..GetOptions::default()
        };
        let answer = attempt.wait(bucket.store.get_opts(&meta.location, options))?;
        // Not every server heeds the condition.
        let is_retagged =
            answer.meta.e_tag.as_ref().zip(meta.e_tag.as_ref()).is_some_and(|(a, b)| a != b);
        if is_retagged || answer.meta.size != meta.size {
            return Err(Fault::Final(changed()));
        }
        let misfit = || {
            Fault::Final(io::Error::other("the S3 server sent another range than was asked for"))
        };
        let mut blocks = answer.into_stream();
        while let Some(block) = attempt.wait(blocks.try_next())? {
            rest.split_off_mut(..block.len()).ok_or_else(misfit)?.copy_from_slice(&block);
        }
        if rest.is_empty() { Ok(()) } else { Err(misfit()) }
    }
}

impl Read for Object {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let left = self.size().saturating_sub(self.position);
        if left == 0 {
            return Ok(0);
        }
        if !(self.fetched_at..self.fetched_at + self.fetched.len() as u64).contains(&self.position)
        {
            let mut fetched = std::mem::take(&mut self.fetched);
            let len = (2 * fetched.len()).clamp(FIRST_FETCH, LARGEST_FETCH);
            fetched.resize(left.min(len as u64) as usize, 0);
            self.read_at(self.position, &mut fetched)?;
            (self.fetched, self.fetched_at) = (fetched, self.position);
        }
        let len = (&self.fetched[(self.position - self.fetched_at) as usize..]).read(buffer)?;
        self.position += len as u64;
        Ok(len)
    }
}

impl Seek for Object {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
            SeekFrom::End(offset) => self.size().checked_add_signed(offset),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}

impl fmt::Debug for Object {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.meta.fmt(formatter)
    }
}

fn changed() -> io::Error {
    io::Error::other(
        "the object was replaced or removed while it was being read; use objects that are complete",
    )
}
