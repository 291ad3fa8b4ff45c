//! A store that is a shared folder, with a file for each key.
//!
//! Files outlive their run, and nothing in one says which run wrote it. So a process that starts
//! [`forget`](Folder::forget)s the keys that it is about to trust, and their owners, if alive, put
//! back those that they [`keep`](Folder::keep).

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, thread};

use bytes::Bytes;
use parking_lot::Mutex;

use super::{KvError, MAX_VALUE_BYTES};

const RESTORE_EVERY: Duration = Duration::from_millis(100);

/// Clones share what they keep.
#[derive(Clone)]
pub(crate) struct Folder {
    root: PathBuf,
    kept: Arc<Mutex<HashMap<PathBuf, Bytes>>>,
}

impl Folder {
    pub fn new(root: PathBuf) -> Folder {
        Folder { root, kept: Arc::default() }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn get(&self, key: &str) -> Result<Option<Bytes>, KvError> {
        let (path, mut value) = (self.path_of(key), Vec::new());
        let file = fs::File::open(&path);
        match file.and_then(|file| file.take(MAX_VALUE_BYTES as u64).read_to_end(&mut value)) {
            Ok(_) => Ok(Some(value.into())),
            Err(error) if is_absent(&error) => Ok(None),
            Err(error) => Err(unusable(&path, &error)),
        }
    }

    pub fn put(&self, key: &str, value: &[u8]) -> Result<(), KvError> {
        let path = self.path_of(key);
        replace(&path, value).map_err(|error| unusable(&path, &error))
    }

    /// Like `put`, and puts the value back whenever it vanishes, for as long as this lives.
    pub fn keep(&self, key: &str, value: Bytes) -> Result<(), KvError> {
        let mut kept = self.kept.lock();
        self.put(key, &value)?;
        if kept.is_empty() {
            let kept = Arc::downgrade(&self.kept);
            let keeper = thread::Builder::new().name("store".into()).spawn(move || {
                while kept.upgrade().map(|kept| restore(&kept.lock())).is_some() {
                    thread::sleep(RESTORE_EVERY);
                }
            });
            keeper.map_err(|error| unusable(&self.root, &error))?;
        }
        kept.insert(self.path_of(key), value);
        Ok(())
    }

    pub fn forget(&self, key: &str) -> Result<(), KvError> {
        let path = self.path_of(key);
        let failure = fs::remove_file(&path).err().filter(|error| !is_absent(error));
        failure.map_or(Ok(()), |error| Err(unusable(&path, &error)))
    }

    /// Puts back now whatever has vanished, for a caller that may be about to exit.
    pub fn restore(&self) {
        restore(&self.kept.lock());
    }

    fn path_of(&self, key: &str) -> PathBuf {
        self.root.join(key.trim_start_matches('/'))
    }
}

fn restore(kept: &HashMap<PathBuf, Bytes>) {
    // A folder that has gone altogether was cleared on purpose.
    let is_lost = |path: &Path| !path.exists() && path.parent().is_some_and(Path::exists);
    for (path, value) in kept.iter().filter(|(path, _)| is_lost(path)) {
        // The peer that waits for it has a deadline, and names this process.
        replace(path, value).ok();
    }
}

/// In one step, so that no reader sees half a value.
fn replace(path: &Path, value: &[u8]) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    let draft = path.with_file_name(format!(".{:x}", RandomState::new().hash_one(path)));
    fs::write(&draft, value)?;
    fs::rename(&draft, path)
}

fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::StaleNetworkFileHandle)
}

fn unusable(path: &Path, error: &io::Error) -> KvError {
    KvError::Unusable(format!("{}: {error}", path.display()))
}
