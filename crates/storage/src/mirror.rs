//! Keeps a copy of `published` in the place that `publish_to` names.

use std::path::{Path, PathBuf};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::sync::{Arc, Weak};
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
    /// The thread stops once this is gone, as when another coordinator has taken over.
    failure: Arc<Outcome>,
}

type Outcome = Mutex<Option<Failure>>;

/// A place that cannot be reached shows now, rather than after the first pass.
pub fn check(place: &Path) -> Result<(), Failure> {
    Versions::read(place).map(drop).map_err(|error| complaint(place, failure(error)))
}

impl Mirror {
    /// Of the versions in `folder`. It begins with those that an earlier run did not copy.
    pub fn start(folder: PathBuf, place: PathBuf) -> Result<Self, Failure> {
        let ((requests, inbox), failure) = (sync_channel(1), Arc::<Mutex<_>>::default());
        let owner = Arc::downgrade(&failure);
        let run = move || {
            for () in inbox {
                let failure = update(&folder, &place, &owner).err().map(|it| complaint(&place, it));
                let Some(outcome) = owner.upgrade() else { return };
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
fn update(folder: &Path, place: &Path, owner: &Weak<Outcome>) -> Result<(), Failure> {
    loop {
        let index = Versions::read(folder).map_err(failure)?;
        let copied =
            if index.versions.is_empty() { Ok(()) } else { copy(folder, &index, place, owner) };
        let oldest = || Versions::read(folder).map(|now| now.versions.into_iter().next());
        if copied.is_ok() || oldest().map_err(failure)?.as_ref() == index.versions.first() {
            return copied;
        }
        tracing::warn!(
            "versions were retired before they had been copied to {}; raise online.keep_bases, or publish less often",
            place.display()
        );
    }
}

fn copy(
    folder: &Path,
    index: &Versions,
    place: &Path,
    owner: &Weak<Outcome>,
) -> Result<(), Failure> {
    let mut there = Versions::read(place).map_err(failure)?;
    // What this job has retired is older than all that it keeps.
    let is_foreign = |version: &&Version| {
        !index.versions.contains(version)
            && index.versions.first().is_some_and(|first| version.name >= first.name)
    };
    if let Some(Version { name, .. }) = there.versions.iter().find(is_foreign) {
        return Err(Failure::permanent(format!(
            "it holds {name}, which this `output` did not publish; choose another folder"
        )));
    }
    let check = || {
        (owner.strong_count() > 0).then_some(()).ok_or_else(|| Failure::other("it was given up"))
    };
    let remove = |version: &Version| {
        let copy = place.join(&version.name);
        check().and_then(|()| store::of(&copy).remove(&copy).map_err(cannot("remove", &copy)))
    };
    let list = |index: &Versions| check().and_then(|()| index.write(place).map_err(failure));
    let missing = Vec::from_iter(index.versions.iter().filter(|it| !there.versions.contains(it)));
    for (at, &version) in missing.iter().enumerate() {
        // So that a long round shows what it has done, and one that fails leaves nothing unlisted.
        if at > 0 {
            list(&there)?;
        }
        remove(version)?;
        let (from, to) = (folder.join(&version.name), place.join(&version.name));
        let copied = Manifest::read(&from).and_then(|manifest| manifest.copy(&from, &to));
        let is_retired = || !Manifest::exists_in(&from);
        copied.map_err(failure).inspect_err(|_| _ = is_retired().then(|| remove(version)))?;
        there.versions.push(version.clone());
    }
    list(index)?;
    for (name, lines) in index.donefiles(place.to_string_lossy().trim_end_matches('/')) {
        write(&place.join(name), lines.as_bytes())?;
    }
    there.versions.iter().filter(|version| !index.versions.contains(version)).try_for_each(remove)
}

fn complaint(place: &Path, failure: Failure) -> Failure {
    failure.at(format_args!("cannot publish to {} (`publish_to`)", place.display()))
}
