//! Finds the newest whole checkpoint, and removes those that are no longer kept.

use std::collections::BTreeSet;
use std::path::Path;
use std::{fs, io};

use oarlock_table::saved::{Saved, SavedError};
use oarlock_wire::Failure;

use super::folders::{cannot, discard, is_plain, move_to};
use super::{Folders, failure};
use crate::coordinator::{Chain, Cut, START_ANEW};

/// Newest first.
fn list(folders: &Folders) -> Result<Vec<String>, Failure> {
    let folder = folders.entry("checkpoints");
    let entries = match fs::read_dir(&folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries
            .and_then(Iterator::collect::<io::Result<Vec<_>>>)
            .map_err(cannot("list", &folder))?,
    };
    let is_ours =
        |name: &String| is_plain(name) && name.starts_with(|first: char| first.is_ascii_digit());
    let mut names: Vec<String> = entries
        .into_iter()
        .filter_map(|entry| entry.file_name().into_string().ok())
        .filter(is_ours)
        .collect();
    names.sort_by(|a, b| b.cmp(a));
    Ok(names)
}

/// Passes over the `damaged` checkpoints, each listed with its fault, and adds those that it finds.
/// If there are checkpoints and none is whole, starting again from nothing is the user's decision.
pub(super) fn newest_whole(
    folders: &Folders,
    damaged: &mut Vec<(String, String)>,
) -> Result<Option<(Chain, Cut)>, Failure> {
    for name in list(folders)? {
        if damaged.iter().any(|(known, _)| *known == name) {
            continue;
        }
        let folder = folders.checkpoint(&name)?;
        let read = Saved::open(&folder).and_then(|saved| {
            let cut = serde_json::from_value(saved.manifest().attachment.clone())
                .map_err(|error| SavedError::damaged(&folder, error))?;
            let sizes: Vec<u64> = saved.manifests().map(|manifest| manifest.bytes()).collect();
            Ok((Chain { newest: name.clone(), sizes: sizes.into_iter().rev().collect() }, cut))
        });
        match read {
            Ok(found) => return Ok(Some(found)),
            Err(damage @ SavedError::Damaged { .. }) => {
                tracing::warn!("{damage}; trying an earlier checkpoint");
                damaged.push((name, damage.to_string()));
            }
            Err(error) => return Err(failure(error)),
        }
    }
    match damaged.last() {
        Some((_, fault)) => Err(Failure::other(format!(
            "no checkpoint is whole: {fault}. Restore that file, or {START_ANEW}"
        ))),
        None => Ok(None),
    }
}

/// A setting that the newest readable checkpoint in `output` fixed for its run.
pub fn saved_setting(output: &Path, key: &str) -> Option<String> {
    let folders = Folders::new(output.into());
    list(&folders).ok()?.iter().find_map(|name| {
        let saved = Saved::open(&folders.checkpoint(name).ok()?).ok()?;
        serde_json::from_value::<Cut>(saved.manifest().attachment.clone()).ok()?.fixed.remove(key)
    })
}

/// Keeps the newest `keep` checkpoints and all that they build on.
pub(super) fn prune(folders: &Folders, keep: usize) -> Result<(), Failure> {
    let (mut needed, mut kept) = (BTreeSet::new(), 0);
    // Newest first, so that what is left is whole at every moment.
    for name in list(folders)? {
        let folder = folders.checkpoint(&name)?;
        if kept < keep {
            // One that does not open is left for the user to see, and does not count as kept.
            if let Ok(saved) = Saved::open(&folder) {
                needed.extend(saved.manifests().filter_map(|manifest| manifest.parent.clone()));
                kept += 1;
            }
        } else if !needed.contains(&name) {
            // Not its own name, which a server that was given up for lost may yet write to.
            let doomed = folders.partial(&format!("old-{name}"))?;
            move_to(&folder, &doomed)?;
            discard(&doomed);
        }
    }
    Ok(())
}
