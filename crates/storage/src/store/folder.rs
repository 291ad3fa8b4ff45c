//! The store on a local or mounted file system.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::{Lock, Reader, Stat, Store, Writer, unique};

/// A swap starts again when a rival's overlaps with it.
const SWAP_TRIES: usize = 100;
const LONGEST_BACKOFF: Duration = Duration::from_secs(1);

pub(super) struct Folder;

/// The lock is that on whichever file has the name, so another file under that name takes it over.
struct FileLock {
    path: PathBuf,
    inode: u64,
    _file: File,
}

impl Store for Folder {
    fn stat(&self, file: &Path) -> io::Result<Option<Stat>> {
        let Some(entry) = found(file.metadata())? else { return Ok(None) };
        Ok(Some(Stat {
            len: entry.len(),
            modified: entry.modified()?,
            tag: entry.ino().to_string(),
        }))
    }

    fn exists(&self, path: &Path) -> io::Result<bool> {
        Ok(found(path.metadata())?.is_some())
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<String>> {
        let entries = found(fs::read_dir(folder))?.into_iter().flatten();
        let names = entries.map(|entry| Ok(entry?.file_name().into_string().ok()));
        names.filter_map(Result::transpose).collect()
    }

    fn read(&self, file: &Path) -> io::Result<Option<Vec<u8>>> {
        found(fs::read(file))
    }

    fn open(&self, file: &Path) -> io::Result<Box<dyn Reader>> {
        Ok(Box::new(File::open(file)?))
    }

    fn fetch(&self, file: &Path) -> io::Result<File> {
        File::open(file)
    }

    fn create(&self, file: &Path) -> io::Result<Box<dyn Writer>> {
        fs::create_dir_all(parent(file))?;
        Ok(Box::new(File::create(file)?))
    }

    fn write(&self, file: &Path, bytes: &[u8]) -> io::Result<()> {
        let draft = Draft::write(file.with_extension("tmp"), bytes)?;
        fs::rename(&draft.0, file)?;
        sync_folder(parent(file))
    }

    /// Each writer removes all others' drafts before it compares. So one that was frozen after its
    /// own comparison has nothing left to rename, and nobody waits for it.
    fn swap(&self, file: &Path, old: Option<&[u8]>, new: &[u8]) -> io::Result<bool> {
        let folder = parent(file);
        let prefix = format!(".{}.swap-", file.file_name().unwrap_or_default().display());
        for _ in 0..SWAP_TRIES {
            let (began, own) = (Instant::now(), format!("{prefix}{}", unique()?));
            let draft = Draft::write(folder.join(&own), new)?;
            for name in self.list(folder)? {
                if name.starts_with(&prefix) && name != own {
                    found(fs::remove_file(folder.join(name)))?;
                }
            }
            if self.read(file)?.as_deref() != old {
                return Ok(false);
            }
            if found(fs::rename(&draft.0, file))?.is_some() {
                return sync_folder(folder).map(|()| true);
            }
            // Rivals that try again at once can go on removing each other's drafts in turn.
            let tries = getrandom::u32().map_err(io::Error::other)? % 8;
            std::thread::sleep((began.elapsed() * tries).min(LONGEST_BACKOFF));
        }
        Err(io::Error::other("other processes keep writing it"))
    }

    fn append(&self, file: &Path, bytes: &[u8]) -> io::Result<()> {
        fs::create_dir_all(parent(file))?;
        File::options().create(true).append(true).open(file)?.write_all(bytes)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<bool> {
        if found(from.symlink_metadata())?.is_none() {
            return Ok(false);
        }
        let folder = parent(to);
        if !folder.is_dir() {
            fs::create_dir_all(folder)?;
            sync_folder(parent(folder))?;
        }
        fs::rename(from, to)?;
        [folder, parent(from)].into_iter().try_for_each(sync_folder).map(|()| true)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        match found(path.symlink_metadata())? {
            Some(entry) if entry.is_dir() => found(fs::remove_dir_all(path)).map(drop),
            Some(_) => found(fs::remove_file(path)).map(drop),
            None => Ok(()),
        }
    }

    fn lock(&self, path: &Path, by_force: bool) -> io::Result<Option<Box<dyn Lock>>> {
        fs::create_dir_all(parent(path))?;
        let draft = by_force.then(unique).transpose()?.map(|name| Draft(path.with_extension(name)));
        let opened = draft.as_ref().map_or(path, |draft| &draft.0);
        let file = File::options().create(true).append(true).open(opened)?;
        match file.try_lock() {
            Ok(()) => draft.iter().try_for_each(|draft| fs::rename(&draft.0, path))?,
            Err(TryLockError::WouldBlock) => return Ok(None),
            Err(TryLockError::Error(error)) => return Err(error),
        }
        let lock = FileLock { path: path.into(), inode: file.metadata()?.ino(), _file: file };
        Ok(lock.is_held()?.then(|| Box::new(lock) as _))
    }
}

impl Lock for FileLock {
    fn is_held(&self) -> io::Result<bool> {
        // Opening, unlike a look at its metadata, goes past NFS's cache.
        let entry = found(File::open(&self.path).and_then(|file| file.metadata()))?;
        // Scratch file systems purge old files, which takes nothing over.
        Ok(entry.is_none_or(|entry| entry.ino() == self.inode))
    }
}

impl Writer for File {
    fn finish(self: Box<Self>) -> io::Result<()> {
        self.sync_all()
    }
}

/// A file that is removed unless it has been renamed.
struct Draft(PathBuf);

impl Draft {
    fn write(path: PathBuf, bytes: &[u8]) -> io::Result<Self> {
        let (mut file, draft) = (File::create(&path)?, Self(path));
        file.write_all(bytes).and_then(|()| file.sync_all()).map(|()| draft)
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        fs::remove_file(&self.0).ok();
    }
}

/// Makes the folder's new and renamed entries survive a crash.
pub fn sync_folder(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}

fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn found<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(None)
        }
        outcome => outcome.map(Some),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rival_swaps_lose_no_update() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("count");
        let add = || {
            let old = Folder.read(&file).unwrap();
            let new = [old.as_deref().unwrap_or_default(), b"x"].concat();
            Folder.swap(&file, old.as_deref(), &new).unwrap()
        };
        let added: usize = std::thread::scope(|scope| {
            let rivals = [(); 3].map(|()| scope.spawn(|| (0..30).filter(|_| add()).count()));
            rivals.into_iter().map(|rival| rival.join().unwrap()).sum()
        });
        assert_eq!(fs::read(&file).unwrap().len(), added);
        assert_eq!(Folder.list(folder.path()).unwrap(), ["count"]);
    }
}
