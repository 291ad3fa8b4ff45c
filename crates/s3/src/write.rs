//! What publishing needs: small objects whole, and files of any size in parts.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use futures_util::TryStreamExt;
use object_store::{MultipartUpload, ObjectStore, ObjectStoreExt};

use crate::{Bucket, S3, failure, parse};

/// S3's smallest part, and nearly its most parts.
const PART_BYTES: u64 = 5 << 20;
const MOST_PARTS: u64 = 9000;
const LARGEST_SMALL_OBJECT: u64 = 64 << 20;

impl S3 {
    /// A small object, if there is one.
    pub fn get(&self, url: &str) -> io::Result<Option<Vec<u8>>> {
        let (bucket, key) = self.locate(url)?;
        match bucket.wait(bucket.store.get(&parse(key)?))? {
            Ok(object) if object.meta.size > LARGEST_SMALL_OBJECT => {
                Err(io::Error::other(format!("{url} is too large")))
            }
            Ok(object) => Ok(Some(bucket.wait(object.bytes())?.map_err(failure)?.into())),
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            Err(error) => Err(failure(error)),
        }
    }

    pub fn put(&self, url: &str, bytes: Vec<u8>) -> io::Result<()> {
        let (bucket, key) = self.locate(url)?;
        bucket.wait(bucket.store.put(&parse(key)?, bytes.into()))?.map(drop).map_err(failure)
    }

    /// The object appears only once it is whole.
    pub fn upload(&self, file: &Path, url: &str) -> io::Result<()> {
        let len = file.metadata()?.len();
        if len <= PART_BYTES {
            return self.put(url, std::fs::read(file)?);
        }
        let (bucket, key) = self.locate(url)?;
        let mut upload = bucket.wait(bucket.store.put_multipart(&parse(key)?))?.map_err(failure)?;
        let sent =
            bucket.send_parts(file, PART_BYTES.max(len.div_ceil(MOST_PARTS)), upload.as_mut());
        if sent.is_err() {
            // The error that matters is the first one.
            let _ = bucket.wait(upload.abort());
        }
        sent
    }

    pub fn remove_folder(&self, url: &str) -> io::Result<()> {
        let (bucket, key) = self.locate(url)?;
        let objects: Vec<_> =
            bucket.wait(bucket.store.list(Some(&parse(key)?)).try_collect())?.map_err(failure)?;
        objects.iter().try_for_each(|object| {
            bucket.wait(bucket.store.delete(&object.location))?.map_err(failure)
        })
    }
}

impl Bucket {
    fn send_parts(
        &self,
        file: &Path,
        part_bytes: u64,
        upload: &mut dyn MultipartUpload,
    ) -> io::Result<()> {
        let file = File::open(file)?;
        loop {
            let mut part = Vec::with_capacity(part_bytes as usize);
            if (&file).take(part_bytes).read_to_end(&mut part)? == 0 {
                return self.wait(upload.complete())?.map(drop).map_err(failure);
            }
            self.wait(upload.put_part(part.into()))?.map_err(failure)?;
        }
    }
}
