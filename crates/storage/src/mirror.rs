//! Keeps a copy of `published` in the place that `publish_to` names.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread::{self, JoinHandle};

use oarlock_wire::Failure;
use parking_lot::Mutex;

use crate::folders::{cannot, failure, write};
use crate::saved::{Manifest, Version, Versions};
use crate::store;

/// Uploads on a thread of its own, so that training need not wait.
pub struct Mirror {
    /// One request stands for any number, as each copies all that is missing.
    requests: SyncSender<()>,
    thread: JoinHandle<()>,
    failure: Arc<Mutex<Option<Failure>>>,
}

/// A place that cannot be reached shows now, rather than after the first pass.
pub fn check(place: &Path) -> Result<(), Failure> {
    Versions::read(place).map(drop).map_err(|error| complaint(place, failure(error)))
}

impl Mirror {
    /// Of the versions in `folder`. It begins with those that an earlier run did not copy.
    pub fn start(folder: PathBuf, place: PathBuf) -> Result<Self, Failure> {
        let ((requests, inbox), failure) = (sync_channel(1), Arc::<Mutex<_>>::default());
        let outcome = failure.clone();
        let run = move || {
            for () in inbox {
                let failure = update(&folder, &place).err().map(|it| complaint(&place, it));
                failure.iter().for_each(|failure| tracing::warn!("{failure}"));
                *outcome.lock() = failure;
            }
        };
        let thread = thread::Builder::new().name("mirror".into()).spawn(run);
        let mirror = Self { requests, thread: thread.map_err(Failure::other)?, failure };
        mirror.request().map(|()| mirror)
    }

    /// Has it catch up. Fails if its last try has: the store has then been waited for already.
    pub fn request(&self) -> Result<(), Failure> {
        self.failure.lock().clone().map_or(Ok(()), |it| Err(Failure::permanent(it)))?;
        self.requests.try_send(()).ok();
        Ok(())
    }

    /// Returns once it has caught up.
    pub fn finish(self) -> Result<(), Failure> {
        drop(self.requests);
        self.thread.join().map_err(|_| Failure::other("internal error: an upload panicked"))?;
        self.failure.lock().take().map_or(Ok(()), Err)
    }
}

/// Makes `place` hold the versions of `folder`. It lists each only once it is whole.
fn update(folder: &Path, place: &Path) -> Result<(), Failure> {
    loop {
        let index = Versions::read(folder).map_err(failure)?;
        let copied = if index.versions.is_empty() { Ok(()) } else { copy(folder, &index, place) };
        // A version may have been retired while it was being copied.
        let oldest = || Versions::read(folder).map(|now| now.versions.into_iter().next());
        if copied.is_ok() || oldest().map_err(failure)?.as_ref() == index.versions.first() {
            return copied;
        }
    }
}

fn copy(folder: &Path, index: &Versions, place: &Path) -> Result<(), Failure> {
    let there = Versions::read(place).map_err(failure)?.versions;
    // What this job has retired is older than all that it keeps.
    let is_foreign = |version: &&Version| {
        !index.versions.contains(version)
            && index.versions.first().is_some_and(|first| version.name >= first.name)
    };
    if let Some(Version { name, .. }) = there.iter().find(is_foreign) {
        return Err(Failure::permanent(format!(
            "it holds {name}, which this `output` did not publish; choose another folder"
        )));
    }
    let remove = |version: &Version| {
        let copy = place.join(&version.name);
        store::of(&copy).remove(&copy).map_err(cannot("remove", &copy))
    };
    for version in index.versions.iter().filter(|version| !there.contains(version)) {
        remove(version)?;
        let (from, to) = (folder.join(&version.name), place.join(&version.name));
        Manifest::read(&from).and_then(|manifest| manifest.copy(&from, &to)).map_err(failure)?;
    }
    index.write(place).map_err(failure)?;
    for (name, lines) in index.donefiles(place.to_string_lossy().trim_end_matches('/')) {
        write(&place.join(name), lines.as_bytes())?;
    }
    there.iter().filter(|version| !index.versions.contains(version)).try_for_each(remove)
}

fn complaint(place: &Path, failure: Failure) -> Failure {
    failure.at(format_args!("cannot publish to {} (`publish_to`)", place.display()))
}
