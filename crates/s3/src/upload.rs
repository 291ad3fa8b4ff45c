//! Streams an object of any size, holding one part of it in memory.
//!
//! S3 keeps an unfinished upload's parts, and bills for them, and not every server can list such
//! uploads by prefix. So while one is under way, the marker `KEY.upload` holds its id. Deleting
//! the marker aborts the upload, and so does the next multipart upload to that key.

use std::io::{self, Write};
use std::mem;
use std::sync::Arc;

use object_store::PutPayload;
use object_store::multipart::{MultipartStore, PartId};
use object_store::path::Path;

use crate::bucket::Bucket;
use crate::fault::found;
use crate::{COPYING_RATE, S3, SENDING_RATE, time_for};

const MARKER: &str = ".upload";
/// S3 takes 10,000 parts. They double after every thousand, which reaches its largest object.
const FIRST_PART_BYTES: usize = 8 << 20;
const PARTS_OF_ONE_SIZE: usize = 1000;

/// The object appears at [`finish`](Self::finish). Dropping it sooner aborts it.
pub struct Upload {
    s3: S3,
    url: String,
    bucket: Arc<Bucket>,
    key: Path,
    buffer: Vec<u8>,
    /// From the first part on. An object that fits in one goes in a single request.
    id: Option<String>,
    parts: Vec<PartId>,
    sent: u64,
}

impl S3 {
    pub fn upload(self, url: &str) -> io::Result<Upload> {
        let ((bucket, key), url) = (Bucket::locate(url)?, url.to_owned());
        let (buffer, parts) = Default::default();
        Ok(Upload { s3: self, url, bucket, key, buffer, id: None, parts, sent: 0 })
    }

    pub(crate) fn abort_marked(self, marker: &str) -> io::Result<()> {
        let Some(url) = marker.strip_suffix(MARKER) else { return Ok(()) };
        let Some((id, _)) = self.get(marker)? else { return Ok(()) };
        let ((bucket, key), id) = (Bucket::locate(url)?, String::from_utf8_lossy(&id).into_owned());
        found(
            self.0.retry(&bucket, |attempt| attempt.wait(bucket.store.abort_multipart(&key, &id))),
        )
        .map(drop)
    }
}

impl Upload {
    pub fn is_marker(key: &str) -> bool {
        key.ends_with(MARKER)
    }

    pub fn finish(mut self) -> io::Result<()> {
        let Some(id) = self.id.clone() else {
            return self.s3.put(&self.url, mem::take(&mut self.buffer));
        };
        self.send_part()?;
        let Self { s3, bucket, key, parts, sent, .. } = &self;
        let completed = s3.0.retry(bucket, |attempt| {
            let complete = bucket.store.complete_multipart(key, &id, parts.clone());
            attempt.wait_longer(time_for(*sent, COPYING_RATE), complete)
        });
        // The upload is also gone if an earlier try, whose answer was lost, completed it.
        if found(completed)?.is_none() && s3.head(&self.url)?.is_none_or(|meta| meta.size != *sent)
        {
            return Err(aborted());
        }
        self.id = None;
        self.s3.delete_key(&self.bucket, &Bucket::locate(&self.marker())?.1)
    }

    fn part_bytes(&self) -> usize {
        FIRST_PART_BYTES << (self.parts.len() / PARTS_OF_ONE_SIZE).min(9)
    }

    fn marker(&self) -> String {
        format!("{}{MARKER}", self.url)
    }

    fn begin(&mut self) -> io::Result<String> {
        let Self { s3, bucket, key, .. } = &*self;
        s3.abort_marked(&self.marker())?;
        let id = s3.0.retry(bucket, |attempt| attempt.wait(bucket.store.create_multipart(key)))?;
        self.id = Some(id.clone());
        self.s3.put(&self.marker(), id.clone().into())?;
        Ok(id)
    }

    fn send_part(&mut self) -> io::Result<()> {
        let id = self.id.clone().map_or_else(|| self.begin(), Ok)?;
        let (len, payload) =
            (self.buffer.len() as u64, PutPayload::from(mem::take(&mut self.buffer)));
        let Self { s3, bucket, key, parts, .. } = &*self;
        let part = s3.0.retry(bucket, |attempt| {
            let put = bucket.store.put_part(key, &id, parts.len(), payload.clone());
            attempt.wait_longer(time_for(len, SENDING_RATE), put)
        });
        self.parts.push(found(part)?.ok_or_else(aborted)?);
        self.sent += len;
        Ok(())
    }
}

impl Write for Upload {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.buffer.len() == self.part_bytes() && !bytes.is_empty() {
            self.send_part()?;
        }
        let room = self.part_bytes() - self.buffer.len();
        let taken = &bytes[..room.min(bytes.len())];
        self.buffer.reserve_exact(room);
        self.buffer.extend_from_slice(taken);
        Ok(taken.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        // If this fails, the marker stays for whoever clears its folder.
        if self.id.is_some() {
            S3::HASTY.delete(&self.marker()).ok();
        }
    }
}

fn aborted() -> io::Error {
    io::Error::other("its upload was aborted by another process")
}
