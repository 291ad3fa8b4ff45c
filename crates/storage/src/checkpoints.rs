//! Finds the newest whole checkpoint, and removes those that are no longer kept.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::saved::{Saved, SavedError, is_plain, sync_folder, write_atomically};
use oarlock_wire::Failure;
use serde::de::DeserializeOwned;

use crate::folders::{Folders, START_ANEW, cannot, discard, failure, move_to};

/// Before the date, in the name of the checkpoint that a day starts from.
pub const DAY: &str = "day-";

/// The newest checkpoint and those that it builds on.
#[derive(Debug, Clone)]
pub struct Chain {
    pub newest: String,
    /// In bytes, the base first.
    pub sizes: Vec<u64>,
}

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
pub fn newest_whole<T: DeserializeOwned>(
    folders: &Folders,
    damaged: &mut Vec<(String, String)>,
) -> Result<Option<(Chain, T)>, Failure> {
    for name in list(folders)? {
        if damaged.iter().any(|(known, _)| *known == name) {
            continue;
        }
        let folder = folders.checkpoint(&name)?;
        let read = Saved::open(&folder).and_then(|saved| {
            let state = serde_json::from_value(saved.manifest().attachment.clone())
                .map_err(|error| SavedError::damaged(&folder, error))?;
            let sizes: Vec<u64> = saved.manifests().map(|manifest| manifest.bytes()).collect();
            Ok((Chain { newest: name.clone(), sizes: sizes.into_iter().rev().collect() }, state))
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

/// Those of the checkpoints in `output` that can be read, newest first.
pub fn attachments<T: DeserializeOwned>(output: &Path) -> impl Iterator<Item = T> {
    let folders = Folders::new(output.into());
    list(&folders).unwrap_or_default().into_iter().filter_map(move |name| {
        let saved = Saved::open(&folders.checkpoint(&name).ok()?).ok()?;
        serde_json::from_value(saved.manifest().attachment.clone()).ok()
    })
}

fn day_of(name: &str) -> Option<&str> {
    name.splitn(3, '-').nth(2)?.strip_prefix(DAY)
}

/// Makes the checkpoint that `day` started from a stopped job's newest. Returns where the later
/// ones went.
pub fn go_back(output: &Path, day: &str) -> Result<PathBuf, Failure> {
    let folders = Folders::new(output.into());
    let _lock = list(&folders)?.first().map(|_| folders.lock()).transpose()?;
    let names = list(&folders)?;
    let Some(at) = names.iter().position(|name| day_of(name) == Some(day)) else {
        let days: Vec<&str> = names.iter().rev().filter_map(|name| day_of(name)).collect();
        let kept = if days.is_empty() {
            "an online job keeps one for each day after its first, and --fresh starts it anew"
                .into()
        } else {
            format!("it has {}", days.join(", "))
        };
        return Err(Failure::usage(format!(
            "{} has no daily checkpoint for {day:.40}; {kept}",
            output.display()
        )));
    };
    Saved::open(&folders.checkpoint(&names[at])?)
        .and_then(|saved| saved.contents())
        .map_err(failure)?;
    let aside = folders.unused_earlier();
    // Newest first, so that what is left is whole at every moment.
    ["summary.json", "model"]
        .into_iter()
        .try_for_each(|name| move_to(&folders.entry(name), &aside.join(name)))?;
    for name in &names[..at] {
        move_to(&folders.checkpoint(name)?, &aside.join("checkpoints").join(name))?;
    }
    sync_folder(&folders.entry("checkpoints")).map_err(failure)?;
    write_donefile(&folders)?;
    Ok(aside)
}

/// Paddle's `donefile.txt`, for the daily checkpoints: day, key, path, pass and 0.
pub fn write_donefile(folders: &Folders) -> Result<(), Failure> {
    let mut lines = String::new();
    for name in list(folders)?.iter().rev() {
        let (Some(day), folder) = (day_of(name), folders.checkpoint(name)?) else { continue };
        let written = folder
            .metadata()
            .and_then(|entry| entry.modified())
            .map_err(cannot("read", &folder))?;
        let key = written.duration_since(std::time::UNIX_EPOCH).unwrap_or_default().as_secs();
        let path = std::path::absolute(&folder).map_err(cannot("resolve", &folder))?;
        lines += &format!(
            "{day}\t{key}\t{}\t-1\t0\n",
            path.to_string_lossy().replace(['\t', '\n'], " ")
        );
    }
    if lines.is_empty() {
        return Ok(());
    }
    write_atomically(&folders.entry("donefile.txt"), lines.as_bytes()).map_err(failure)
}

/// Keeps the newest checkpoints, the newest daily ones, and all that those build on.
pub fn prune(folders: &Folders, keep: usize, keep_days: usize) -> Result<(), Failure> {
    let (mut needed, mut kept, mut days) = (BTreeSet::new(), 0, 0);
    // Newest first, so that what is left is whole at every moment.
    for name in list(folders)? {
        let folder = folders.checkpoint(&name)?;
        let is_daily = day_of(&name).is_some();
        days += usize::from(is_daily);
        if kept < keep || (is_daily && days <= keep_days) {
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
