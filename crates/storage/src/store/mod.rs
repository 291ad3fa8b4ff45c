//! Where files are kept: in a folder, or in S3 if their path is `s3://BUCKET/KEY`.

mod bucket;
mod folder;
mod lease;

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

pub(crate) use bucket::with_manifests;
pub use folder::sync_folder;
pub use oarlock_s3::Patience;

/// Makes its folder count as whole. So it is the last file to come, and the first to go.
pub(crate) const MANIFEST: &str = "manifest.json";

pub trait Store: Sync {
    /// Of a file.
    fn stat(&self, file: &Path) -> io::Result<Option<Stat>>;
    /// Of a file or a folder.
    fn exists(&self, path: &Path) -> io::Result<bool>;
    /// The names in a folder, which may be absent.
    fn list(&self, folder: &Path) -> io::Result<Vec<String>>;
    /// A small file, if it is there.
    fn read(&self, file: &Path) -> io::Result<Option<Vec<u8>>>;
    fn open(&self, file: &Path) -> io::Result<Box<dyn Reader>>;
    /// On this machine's disk: the file itself, or a nameless copy.
    fn fetch(&self, file: &Path) -> io::Result<File>;

    /// A file of any size, with its folder.
    fn create(&self, file: &Path) -> io::Result<Box<dyn Writer>>;
    /// Replaces a small file so that a crash leaves either its old contents or the new.
    fn write(&self, file: &Path, bytes: &[u8]) -> io::Result<()>;
    /// Like `write`, but only if the file still holds `old`. Gives whether it did.
    fn swap(&self, file: &Path, old: Option<&[u8]>, new: &[u8]) -> io::Result<bool>;
    /// In S3 this writes the whole file again.
    fn append(&self, file: &Path, bytes: &[u8]) -> io::Result<()>;
    /// Moves a file or folder, and gives whether there was one. In S3 this copies every byte.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<bool>;
    /// A file or folder, which may be absent, and the unfinished uploads in it.
    fn remove(&self, path: &Path) -> io::Result<()>;

    /// `None` if a live process holds it, unless it is taken `by_force`.
    fn lock(&self, file: &Path, by_force: bool) -> io::Result<Option<Box<dyn Lock>>>;
}

pub trait Reader: Read + Seek {}

impl<T: Read + Seek> Reader for T {}

pub trait Writer: Write + Send {
    /// Returns once the file would survive a crash.
    fn finish(self: Box<Self>) -> io::Result<()>;
}

/// Given up when it is dropped, or when its process ends.
pub trait Lock: Send {
    /// False once another process has taken it.
    fn is_held(&self) -> io::Result<bool>;
}

#[derive(Debug, Clone, PartialEq)]
pub struct Stat {
    pub len: u64,
    pub modified: SystemTime,
    /// Tells a file from one that replaced it in the same moment.
    tag: String,
}

pub fn of(path: &Path) -> &'static dyn Store {
    if is_s3(path) { &bucket::Bucket } else { &folder::Folder }
}

/// Also with one slash, as Python's `Path` leaves it, so that it is refused and becomes no folder.
pub fn is_s3(path: &Path) -> bool {
    path.to_str().is_some_and(|path| path.starts_with("s3:/") || path.starts_with("s3a:/"))
}

pub fn absolute(path: &Path) -> io::Result<PathBuf> {
    if is_s3(path) { Ok(path.into()) } else { std::path::absolute(path) }
}

/// Copies a file, also from one store to the other.
pub(crate) fn copy(from: &Path, to: &Path) -> io::Result<()> {
    if is_s3(from) && is_s3(to) {
        return bucket::copy(from, to);
    }
    let (mut source, mut target) = (of(from).open(from)?, of(to).create(to)?);
    io::copy(&mut source, &mut target)?;
    target.finish()
}

/// For a name that no other process chooses.
fn unique() -> io::Result<String> {
    Ok(format!("{:016x}", getrandom::u64().map_err(io::Error::other)?))
}
