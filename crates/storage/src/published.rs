//! Adds bases and deltas to `published`, and removes those that are no longer kept.

use std::path::{Path, PathBuf};

use crate::saved::{Manifest, Saved, Version, Versions};
use oarlock_wire::Failure;

use crate::folders::{Folders, cannot, discard, failure, list, write};
use crate::mirror::Mirror;
use crate::store;

const FOLDER: &str = "published";

#[derive(Debug, Clone, Default)]
pub struct Publishing {
    /// Each with its deltas; at least one.
    pub keep_bases: usize,
    /// Gets a copy of `published`.
    pub mirror: Option<PathBuf>,
}

impl Publishing {
    pub fn start_mirror(&self, folders: &Folders) -> Result<Option<Mirror>, Failure> {
        self.mirror.clone().map(|place| Mirror::start(folders.entry(FOLDER), place)).transpose()
    }
}

/// A version whose parts are written.
#[derive(Debug)]
pub struct Draft {
    /// Ends its name.
    pub label: String,
    pub checkpoint: String,
    /// The number of the online job's call that asked for it.
    pub call: u64,
}

impl Draft {
    /// Whether `version` is this very draft, from before a crash.
    pub fn repeats(&self, version: &Version) -> bool {
        (&version.checkpoint, version.call) == (&self.checkpoint, self.call)
    }
}

pub fn newest(folders: &Folders) -> Result<Option<Version>, Failure> {
    let advice = |error| {
        Failure::other(format!(
            "{error}; restore it, or move all of `{FOLDER}` aside to begin with a new base"
        ))
    };
    Ok(Versions::read(&folders.entry(FOLDER)).map_err(advice)?.versions.pop())
}

/// `None` if it is a delta whose parent is no longer whole. A draft that was published before a
/// crash is not published again.
pub fn publish(
    folders: &Folders,
    policy: &Publishing,
    partial: &Path,
    manifest: &Manifest,
    draft: Draft,
) -> Result<Option<Version>, Failure> {
    let folder = folders.entry(FOLDER);
    let (mut index, text) = Versions::read_with_text(&folder).map_err(failure)?;
    let newest = index.versions.last();
    let is_repeat = newest.is_some_and(|newest| draft.repeats(newest));
    let needed =
        if is_repeat { newest.map(|newest| &newest.name) } else { manifest.parent.as_ref() };
    if let Some(Err(damage)) = needed.map(|name| Saved::open(&folder.join(name))) {
        tracing::warn!("{damage}; publishing a new base");
        if manifest.parent.is_some() {
            discard(partial);
            return Ok(None);
        }
    } else if is_repeat {
        discard(partial);
        return announce(&folder, index);
    }

    let number =
        newest.and_then(|newest| newest.name.split('-').next()?.parse().ok()).unwrap_or(0_u64);
    let kind = if manifest.parent.is_some() { "delta" } else { "base" };
    let now = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    let version = Version {
        name: format!("{:08}-{}-{kind}", number.saturating_add(1), draft.label),
        parent: manifest.parent.clone(),
        time: newest.map_or(now, |newest| now.max(newest.time.saturating_add(1))),
        checkpoint: draft.checkpoint,
        call: draft.call,
    };
    folders.put_in_place(manifest, partial, &folder.join(&version.name))?;

    index.versions.push(version);
    let bases = (0..index.versions.len()).filter(|&at| index.versions[at].parent.is_none());
    let first_kept = bases.rev().nth(policy.keep_bases.saturating_sub(1)).unwrap_or(0);
    index.versions.drain(..first_kept);
    index.replace(&folder, text.as_deref()).map_err(failure)?;
    if first_kept > 0 {
        remove_before(&folder, &index.versions[0].name)?;
    }
    announce(&folder, index)
}

/// Brings all that follows from the index up to date, and gives the newest version.
fn announce(folder: &Path, mut index: Versions) -> Result<Option<Version>, Failure> {
    let place = store::absolute(folder).map_err(cannot("resolve", folder))?;
    for (name, lines) in index.donefiles(&place.to_string_lossy()) {
        write(&folder.join(name), lines.as_bytes())?;
    }
    Ok(index.versions.pop())
}

fn remove_before(folder: &Path, first_kept: &str) -> Result<(), Failure> {
    for name in list(folder)? {
        if Version::is_name(&name) && name.as_str() < first_kept {
            discard(&folder.join(name));
        }
    }
    Ok(())
}
