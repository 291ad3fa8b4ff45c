//! One object, read by ranges.

use std::sync::Arc;
use std::{fmt, io};

use futures_util::TryStreamExt;
use oarlock_data::Object;
use object_store::path::Path;
use object_store::{GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt};

use crate::{Bucket, failure};

pub(crate) struct S3Object {
    bucket: Arc<Bucket>,
    /// As it was when it was opened.
    meta: ObjectMeta,
}

impl S3Object {
    pub fn open(bucket: Arc<Bucket>, path: Path) -> io::Result<S3Object> {
        let meta = bucket.wait(bucket.store.head(&path))?.map_err(failure)?;
        Ok(S3Object { bucket, meta })
    }
}

impl Object for S3Object {
    fn size(&self) -> u64 {
        self.meta.size
    }

    /// The client retries a failed request, and resumes an answer that breaks off.
    fn read_at(&self, offset: u64, mut buffer: &mut [u8]) -> io::Result<()> {
        let S3Object { bucket, meta } = self;
        let options = GetOptions {
            range: Some((offset..offset + buffer.len() as u64).into()),
            if_match: meta.e_tag.clone(),
            ..GetOptions::default()
        };
        let answer = match bucket.wait(bucket.store.get_opts(&meta.location, options))? {
            Err(
                object_store::Error::Precondition { .. } | object_store::Error::NotFound { .. },
            ) => {
                return Err(changed());
            }
            answer => answer.map_err(failure)?,
        };
        // Not every server heeds the condition.
        let is_retagged =
            answer.meta.e_tag.as_ref().zip(meta.e_tag.as_ref()).is_some_and(|(a, b)| a != b);
        if is_retagged || answer.meta.size != meta.size {
            return Err(changed());
        }
        let misfit = || io::Error::other("the S3 server sent another range than was asked for");
        let mut blocks = answer.into_stream();
        while let Some(block) = bucket.wait(blocks.try_next())?.map_err(failure)? {
            buffer.split_off_mut(..block.len()).ok_or_else(misfit)?.copy_from_slice(&block);
        }
        if buffer.is_empty() { Ok(()) } else { Err(misfit()) }
    }
}

impl fmt::Debug for S3Object {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.meta.fmt(formatter)
    }
}

fn changed() -> io::Error {
    io::Error::other(
        "the object was replaced or removed while it was being read; use objects that are complete",
    )
}
