//! Blocking requests to S3, each with a deadline and tried again while the server is away.
//! This crate knows nothing of what the objects hold.

mod bucket;
mod conditions;
mod fault;
mod object;
mod retry;
mod transport;
mod upload;

use std::io;
use std::time::{Duration, SystemTime};

use object_store::list::{PaginatedListOptions, PaginatedListStore};
use object_store::path::Path;
use object_store::{ListResult, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode, PutPayload};

use self::bucket::Bucket;
pub use self::bucket::split;
use self::fault::{Fault, found};
pub use self::object::Object;
pub use self::retry::Patience;
use self::retry::Policy;
pub use self::upload::Upload;

/// What S3 copies in one request.
const LARGEST_COPY: u64 = 5 << 30;
const LARGEST_SMALL_OBJECT: u64 = 256 << 20;
/// The slowest that a first try allows for, in bytes a second.
const SENDING_RATE: u64 = 1 << 20;
const COPYING_RATE: u64 = 16 << 20;

/// Takes its endpoint, region and credentials from the `AWS_*` variables. It starts nothing until
/// it is used, and must not be called from async code.
#[derive(Debug, Clone, Copy)]
pub struct S3(Policy);

#[derive(Debug, Clone)]
pub struct Meta {
    pub size: u64,
    pub modified: SystemTime,
    /// Changes with the contents.
    pub tag: String,
}

impl S3 {
    pub const PATIENT: S3 = S3::new(Duration::from_secs(600));
    /// One short try, for what is repeated anyway or may be left undone.
    pub const HASTY: S3 = S3(Policy { longest_silence: Duration::from_secs(3), repeats: false });

    /// No try waits for a silent server for longer than `longest_silence`.
    pub const fn new(longest_silence: Duration) -> S3 {
        S3(Policy { longest_silence, repeats: true })
    }

    pub fn head(self, url: &str) -> io::Result<Option<Meta>> {
        let (bucket, key) = Bucket::locate(url)?;
        let meta = found(self.0.retry(&bucket, |attempt| attempt.wait(bucket.store.head(&key))))?;
        Ok(meta.map(Meta::of))
    }

    /// A small object, if there is one.
    pub fn get(self, url: &str) -> io::Result<Option<(Vec<u8>, Meta)>> {
        let (bucket, key) = Bucket::locate(url)?;
        found(self.0.retry(&bucket, |attempt| {
            let answer = attempt.wait(bucket.store.get(&key))?;
            let meta = Meta::of(answer.meta.clone());
            if meta.size > LARGEST_SMALL_OBJECT {
                return Err(Fault::Final(io::Error::other(format!("{url} is too large"))));
            }
            Ok((
                attempt.wait_longer(time_for(meta.size, SENDING_RATE), answer.bytes())?.into(),
                meta,
            ))
        }))
    }

    pub fn put(self, url: &str, bytes: Vec<u8>) -> io::Result<()> {
        let (bucket, key) = Bucket::locate(url)?;
        Ok(self.send(&bucket, &key, bytes, PutMode::Overwrite).map(drop)?)
    }

    /// Visits every object under `folder`, by its whole key.
    pub fn list(self, folder: &str, mut visit: impl FnMut(&str, u64)) -> io::Result<()> {
        self.pages(folder, false, |page| {
            page.objects.iter().for_each(|object| visit(object.location.as_ref(), object.size))
        })
    }

    /// Like [`list`](Self::list), and passes over keys that the client cannot name, such as those
    /// with `//`. Gives the first of each run of them.
    pub fn list_readable(
        self,
        folder: &str,
        mut visit: impl FnMut(&str, u64),
    ) -> io::Result<Vec<String>> {
        let (bucket, key) = Bucket::locate(folder)?;
        let prefix = (!key.as_ref().is_empty()).then(|| format!("{key}/"));
        let (mut options, mut unreadable) = (PaginatedListOptions::default(), Vec::new());
        loop {
            let page = self.0.retry(&bucket, |attempt| {
                attempt.wait(bucket.store.list_paginated(prefix.as_deref(), options.clone()))
            });
            // One such key spoils its page, so the pages shrink until they end before it.
            match page.map_err(|fault| fault.unreadable_key().ok_or(fault)) {
                Ok(page) => {
                    page.result.objects.iter().for_each(|it| visit(it.location.as_ref(), it.size));
                    options.page_token = page.page_token.filter(|token| !token.is_empty());
                    if options.page_token.is_none() {
                        return Ok(unreadable);
                    }
                }
                Err(Ok(key)) if options.max_keys == Some(1) => {
                    let past = key.find("//").map(|at| format!("{}{}", &key[..at + 2], char::MAX));
                    let offset = Some(past.unwrap_or(key.clone()));
                    if offset <= options.offset {
                        return Err(io::Error::other(format!(
                            "the server lists {key:?} again and again"
                        )));
                    }
                    options = PaginatedListOptions { offset, ..Default::default() };
                    unreadable.push(key);
                }
                Err(Ok(_)) => options.max_keys = Some(options.max_keys.unwrap_or(1024) / 4),
                Err(Err(fault)) => return Err(fault.into()),
            }
        }
    }

    /// The names of the objects and folders that lie directly in `folder`.
    pub fn children(self, folder: &str) -> io::Result<Vec<String>> {
        let mut names = Vec::new();
        self.pages(folder, true, |page| {
            let objects = page.objects.iter().map(|object| &object.location);
            let keys = page.common_prefixes.iter().chain(objects);
            names.extend(keys.filter_map(Path::filename).map(str::to_owned));
        })?;
        Ok(names)
    }

    /// There may be no such object. If it is an [`Upload`]'s marker, that upload is aborted.
    pub fn delete(self, url: &str) -> io::Result<()> {
        self.abort_marked(url)?;
        let (bucket, key) = Bucket::locate(url)?;
        self.delete_key(&bucket, &key)
    }

    /// The copy appears only once it is whole.
    pub fn copy(self, from: &str, to: &str) -> io::Result<()> {
        let (mut source, (bucket, target)) = (self.open(from)?, Bucket::locate(to)?);
        if source.size() > LARGEST_COPY || split(from)?.0 != split(to)?.0 {
            let mut upload = self.upload(to)?;
            io::copy(&mut source, &mut upload)?;
            return upload.finish();
        }
        let (key, time) = (Bucket::locate(from)?.1, time_for(source.size(), COPYING_RATE));
        Ok(self.0.retry(&bucket, |attempt| {
            attempt.wait_longer(time, bucket.store.copy(&key, &target))
        })?)
    }

    fn delete_key(self, bucket: &Bucket, key: &Path) -> io::Result<()> {
        found(self.0.retry(bucket, |attempt| attempt.wait(bucket.store.delete(key)))).map(drop)
    }

    /// Gives the new tag.
    fn send(
        self,
        bucket: &Bucket,
        key: &Path,
        bytes: Vec<u8>,
        mode: PutMode,
    ) -> Result<Option<String>, Fault> {
        let (time, payload) = (time_for(bytes.len() as u64, SENDING_RATE), PutPayload::from(bytes));
        self.0.retry(bucket, |attempt| {
            let put = bucket.store.put_opts(key, payload.clone(), mode.clone().into());
            Ok(attempt.wait_longer(time, put)?.e_tag)
        })
    }

    fn pages(
        self,
        folder: &str,
        is_flat: bool,
        mut visit: impl FnMut(ListResult),
    ) -> io::Result<()> {
        let (bucket, key) = Bucket::locate(folder)?;
        let prefix = (!key.as_ref().is_empty()).then(|| format!("{key}/"));
        let mut options =
            PaginatedListOptions { delimiter: is_flat.then(|| "/".into()), ..Default::default() };
        loop {
            let page = self.0.retry(&bucket, |attempt| {
                attempt.wait(bucket.store.list_paginated(prefix.as_deref(), options.clone()))
            })?;
            visit(page.result);
            options.page_token = page.page_token.filter(|token| !token.is_empty());
            if options.page_token.is_none() {
                return Ok(());
            }
        }
    }
}

impl Meta {
    fn of(meta: ObjectMeta) -> Self {
        let tag = meta.e_tag.unwrap_or_default();
        Self { size: meta.size, modified: meta.last_modified.into(), tag }
    }
}

fn time_for(bytes: u64, rate: u64) -> Duration {
    Duration::from_secs(bytes / rate)
}
