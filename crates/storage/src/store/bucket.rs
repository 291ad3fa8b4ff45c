//! The store in S3, where a folder is only the start of its files' keys.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::path::Path;

use oarlock_s3::{S3, Upload};

use super::lease::Lease;
use super::{Lock, MANIFEST, Reader, Stat, Store, Writer, unique};

const S3: S3 = S3::PATIENT;

pub(super) struct Bucket;

impl Store for Bucket {
    fn stat(&self, file: &Path) -> io::Result<Option<Stat>> {
        let meta = S3.head(url(file))?;
        Ok(meta.map(|meta| Stat { len: meta.size, modified: meta.modified, tag: meta.tag }))
    }

    fn exists(&self, path: &Path) -> io::Result<bool> {
        Ok(self.stat(path)?.is_some() || !self.list(path)?.is_empty())
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<String>> {
        S3.children(url(folder))
    }

    fn read(&self, file: &Path) -> io::Result<Option<Vec<u8>>> {
        Ok(S3.get(url(file))?.map(|(bytes, _)| bytes))
    }

    fn open(&self, file: &Path) -> io::Result<Box<dyn Reader>> {
        Ok(Box::new(S3.open(url(file))?))
    }

    fn fetch(&self, file: &Path) -> io::Result<File> {
        let no_room = |error| {
            let folder = std::env::temp_dir();
            let advice = "set TMPDIR to a folder with room for the model";
            io::Error::other(format!("cannot copy it to {}: {error}; {advice}", folder.display()))
        };
        let (mut object, mut copy) = (S3.open(url(file))?, tempfile::tempfile().map_err(no_room)?);
        io::copy(&mut object, &mut copy)
            .map_err(|error| if error.raw_os_error().is_some() { no_room(error) } else { error })?;
        copy.rewind().map(|()| copy)
    }

    fn create(&self, file: &Path) -> io::Result<Box<dyn Writer>> {
        Ok(Box::new(S3.upload(url(file))?))
    }

    fn write(&self, file: &Path, bytes: &[u8]) -> io::Result<()> {
        S3.put(url(file), bytes.to_vec())
    }

    fn swap(&self, file: &Path, old: Option<&[u8]>, new: &[u8]) -> io::Result<bool> {
        S3.swap(url(file), old, new)
    }

    fn append(&self, file: &Path, bytes: &[u8]) -> io::Result<()> {
        let mut upload = S3.upload(url(file))?;
        match S3.open(url(file)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            earlier => drop(io::copy(&mut earlier?, &mut upload)?),
        }
        upload.write_all(bytes)?;
        upload.finish()
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<bool> {
        let (from, to, endings) = (url(from), url(to), endings(from)?);
        for ending in endings.iter().filter(|ending| !Upload::is_marker(ending)) {
            S3.copy(&format!("{from}{ending}"), &format!("{to}{ending}"))?;
        }
        delete(from, &endings).map(|()| !endings.is_empty())
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        delete(url(path), &endings(path)?)
    }

    fn lock(&self, file: &Path, by_force: bool) -> io::Result<Option<Box<dyn Lock>>> {
        let holder = unique()?;
        S3.check_conditions(url(&file.with_file_name(".probe").join(&holder)))?;
        Ok(Lease::take(url(file), holder, by_force)?.map(|lease| Box::new(lease) as _))
    }
}

impl Writer for Upload {
    fn finish(self: Box<Self>) -> io::Result<()> {
        Upload::finish(*self)
    }
}

pub(super) fn copy(from: &Path, to: &Path) -> io::Result<()> {
    S3.copy(url(from), url(to))
}

/// The names of the folders in `folder` that have a manifest, from one listing.
pub(crate) fn with_manifests(folder: &Path) -> io::Result<BTreeSet<String>> {
    let name = |ending: &String| Some(ending.strip_suffix(MANIFEST)?.trim_matches('/').to_owned());
    Ok(endings(folder)?.iter().filter_map(name).collect())
}

/// What follows `path` in the keys of its objects: nothing, if it is a file. Manifests come last,
/// the oldest first, so that whatever has one is whole at every moment.
fn endings(path: &Path) -> io::Result<Vec<String>> {
    let (start, mut endings) = (oarlock_s3::split(url(path))?.1, Vec::new());
    S3.list(url(path), |key, _| endings.extend(key.strip_prefix(start).map(str::to_owned)))?;
    if endings.is_empty() && S3.head(url(path))?.is_some() {
        endings.push(String::new());
    }
    endings.sort_by_cached_key(|ending| (ending.ends_with(MANIFEST), ending.clone()));
    Ok(endings)
}

fn delete(start: &str, endings: &[String]) -> io::Result<()> {
    endings.iter().rev().try_for_each(|ending| S3.delete(&format!("{start}{ending}")))
}

fn url(path: &Path) -> &str {
    path.to_str().unwrap_or_default().trim_end_matches('/')
}
