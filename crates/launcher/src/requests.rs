//! How `oarlock resize` reaches a launcher: through files in its log folder, so that only those who
//! may write there can resize the job.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{io, thread};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::member::MAX_PER_ROLE;

/// The launcher holds the first for as long as it runs, and a request's sender the second.
const LAUNCHER_LOCK: &str = ".launcher.lock";
const SENDER_LOCK: &str = ".resize.lock";
const REQUEST: &str = ".resize.request";
const ANSWER: &str = ".resize.answer";
const POLL: Duration = Duration::from_millis(25);

/// The size that a running job is to have. `None` leaves a role as it is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Resize {
    /// How many servers.
    pub servers: Option<usize>,
    /// How many trainers.
    pub trainers: Option<usize>,
}

/// Why a job does not have the size that was asked for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
pub enum ResizeError {
    /// Nothing was changed.
    #[error("{0}")]
    Refused(String),
    /// It was begun, and did not finish.
    #[error("{0}")]
    Failed(String),
}

pub(crate) type Answer = Result<(), ResizeError>;

impl Resize {
    /// Asks the launcher that has this log folder, and waits until it is done, or until
    /// `is_interrupted`. The launcher keeps the deadline.
    pub fn request(self, log_dir: &Path, is_interrupted: impl Fn() -> bool) -> Answer {
        self.check()?;
        let folder = log_dir.display();
        let refused =
            |error: io::Error| ResizeError::Refused(format!("cannot use {folder}: {error}"));
        let has_launcher = || {
            let lock = File::open(log_dir.join(LAUNCHER_LOCK));
            lock.is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
        };
        if !has_launcher() {
            return Err(ResizeError::Refused(format!(
                "no `oarlock launch` is running with --log-dir {folder}; give the folder that has its pids.json"
            )));
        }
        let lock = File::create(log_dir.join(SENDER_LOCK)).map_err(refused)?;
        if lock.try_lock().is_err() {
            return Err(ResizeError::Refused("another resize is under way; wait for it".into()));
        }
        let ticket = getrandom::u64().map_err(|error| refused(io::Error::other(error)))?;
        put(&log_dir.join(REQUEST), &(ticket, self)).map_err(refused)?;
        loop {
            let has_ended = !has_launcher();
            match take::<(u64, Answer)>(&log_dir.join(ANSWER)) {
                Some((answered, answer)) if answered == ticket => return answer,
                _ if has_ended => {
                    return Err(ResizeError::Failed("the job ended before it was resized".into()));
                }
                _ if is_interrupted() => {
                    return Err(ResizeError::Failed("interrupted; the resize goes on".into()));
                }
                _ => thread::sleep(POLL),
            }
        }
    }

    pub(crate) fn check(self) -> Answer {
        if self == Self::default() {
            return Err(ResizeError::Refused("give --server-num, --trainer-num or both".into()));
        }
        for (flag, count) in [("--server-num", self.servers), ("--trainer-num", self.trainers)] {
            if let Some(count) = count.filter(|count| !(1..=MAX_PER_ROLE).contains(count)) {
                let why = format!("{flag} is {count}; it must be from 1 to {MAX_PER_ROLE}");
                return Err(ResizeError::Refused(why));
            }
        }
        Ok(())
    }
}

/// The launcher's end.
pub(crate) struct Requests {
    folder: PathBuf,
    _lock: File,
}

impl Requests {
    /// `None` if another launcher has the folder, or its file system has no locks.
    pub fn open(folder: &Path) -> Option<Self> {
        let lock = File::create(folder.join(LAUNCHER_LOCK)).ok()?;
        // A sender that is looking for a launcher holds it for a moment.
        (0..10).find(|_| lock.try_lock().inspect_err(|_| thread::sleep(POLL / 10)).is_ok())?;
        fs::remove_file(folder.join(REQUEST)).ok();
        Some(Self { folder: folder.into(), _lock: lock })
    }

    /// With the ticket that its answer must carry.
    pub fn next(&self) -> Option<(u64, Resize)> {
        take(&self.folder.join(REQUEST))
    }

    pub fn answer(&self, ticket: u64, answer: &Answer) -> io::Result<()> {
        put(&self.folder.join(ANSWER), &(ticket, answer))
    }
}

fn put(path: &Path, value: &impl Serialize) -> io::Result<()> {
    let draft = path.with_added_extension("draft");
    fs::write(&draft, serde_json::to_vec(value)?)?;
    fs::rename(draft, path)
}

fn take<T: DeserializeOwned>(path: &Path) -> Option<T> {
    let bytes = fs::read(path).ok()?;
    fs::remove_file(path).ok()?;
    serde_json::from_slice(&bytes).ok()
}
