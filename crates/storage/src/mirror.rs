//! Keeps a copy of `published` in the place that `publish_to` names.

use std::path::Path;

use oarlock_wire::Failure;

use crate::folders::{cannot, failure, write};
use crate::saved::{Manifest, Version, Versions};
use crate::store;

/// A place that cannot be reached shows now, rather than after the first pass.
pub fn check(place: &Path) -> Result<(), Failure> {
    Versions::read(place).map(drop).map_err(|error| complaint(place, failure(error)))
}

/// Makes `place` hold these versions of `folder`. It lists each only once it is whole.
pub(crate) fn update(folder: &Path, index: &Versions, place: &Path) -> Result<(), Failure> {
    copy(folder, index, place).map_err(|failure| complaint(place, failure))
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
