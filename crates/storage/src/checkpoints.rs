//! Finds the newest whole checkpoint, and removes those that are no longer kept.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::saved::{Manifest, Saved, SavedError};
use oarlock_wire::Failure;
use serde::de::DeserializeOwned;

use crate::folders::{Folders, START_ANEW, cannot, failure, move_to, write};
use crate::store;

/// Before the date, in the name of the checkpoint that a day starts from.
pub const DAY: &str = "day-";

/// The newest checkpoint and those that it builds on.
#[derive(Debug, Clone)]
pub struct Chain {
    pub newest: String,
    /// In bytes, the base first.
    pub sizes: Vec<u64>,
    /// Whether an earlier checkpoint shares no file with these.
    pub has_spare: bool,
}

/// Passes over the `damaged` checkpoints, each listed with its fault, and adds those that it finds.
/// If there are checkpoints and none is whole, starting again from nothing is the user's decision.
pub fn newest_whole<T: DeserializeOwned>(
    folders: &Folders,
    damaged: &mut Vec<(String, String)>,
) -> Result<Option<(Chain, T)>, Failure> {
    let mut names = folders.checkpoints()?;
    names.retain(|name| damaged.iter().all(|(known, _)| known != name));
    let oldest = names.last().map(|name| folders.checkpoint(name)).transpose()?;
    for name in names {
        let folder = folders.checkpoint(&name)?;
        let read = Saved::open(&folder).and_then(|saved| {
            let state = serde_json::from_value(saved.manifest().attachment.clone())
                .map_err(|error| SavedError::damaged(&folder, error))?;
            let sizes: Vec<u64> = saved.manifests().map(|manifest| manifest.bytes()).collect();
            let sizes = sizes.into_iter().rev().collect();
            let has_spare = oldest.as_deref() != Some(saved.base());
            Ok((Chain { newest: name.clone(), sizes, has_spare }, state))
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
    folders.checkpoints().unwrap_or_default().into_iter().filter_map(move |name| {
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
    let _lock = folders.checkpoints()?.first().map(|_| folders.lock(false)).transpose()?;
    let names = folders.checkpoints()?;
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
    let aside = folders.unused_earlier()?;
    // Newest first, so that what is left is whole at every moment.
    ["summary.json", "model"]
        .into_iter()
        .try_for_each(|name| move_to(&folders.entry(name), &aside.join(name)))?;
    for name in &names[..at] {
        move_to(&folders.checkpoint(name)?, &aside.join("checkpoints").join(name))?;
    }
    write_donefile(&folders)?;
    Ok(aside)
}

/// Paddle's `donefile.txt`, for the daily checkpoints: day, key, path, pass and 0.
pub fn write_donefile(folders: &Folders) -> Result<(), Failure> {
    let mut lines = String::new();
    for name in folders.checkpoints()?.iter().rev() {
        let (Some(day), folder) = (day_of(name), folders.checkpoint(name)?) else { continue };
        let manifest = store::of(&folder).stat(&Manifest::path_in(&folder));
        let Some(manifest) = manifest.map_err(cannot("read", &folder))? else { continue };
        let key =
            manifest.modified.duration_since(std::time::UNIX_EPOCH).unwrap_or_default().as_secs();
        let path = store::absolute(&folder).map_err(cannot("resolve", &folder))?;
        lines += &format!(
            "{day}\t{key}\t{}\t-1\t0\n",
            path.to_string_lossy().replace(['\t', '\n'], " ")
        );
    }
    if lines.is_empty() {
        return Ok(());
    }
    write(&folders.entry("donefile.txt"), lines.as_bytes())
}

/// Keeps the newest checkpoints, the newest daily ones, and all that those build on. If more than
/// one is to be kept and all have one base, the full checkpoint before that base is kept too.
pub fn prune(folders: &Folders, keep: usize, keep_days: usize) -> Result<(), Failure> {
    let names = folders.checkpoints()?;
    if names.len() <= keep {
        return Ok(());
    }
    let (mut needed, mut bases, mut kept, mut days) = (BTreeSet::new(), BTreeSet::new(), 0, 0);
    // Newest first, so that what is left is whole at every moment.
    for name in names {
        let folder = folders.checkpoint(&name)?;
        let is_daily = day_of(&name).is_some();
        days += usize::from(is_daily);
        let is_wanted = kept < keep || (is_daily && days <= keep_days);
        if !is_wanted && needed.contains(&name) {
            continue;
        }
        // An increment is no spare, and to open one reads its whole chain.
        let is_increment = || Manifest::read(&folder).is_ok_and(|it| it.parent.is_some());
        let may_be_spare = || keep > 1 && bases.len() < 2 && !is_increment();
        match (is_wanted || may_be_spare()).then(|| Saved::open(&folder)) {
            Some(Ok(saved)) => {
                needed.extend(saved.manifests().filter_map(|manifest| manifest.parent.clone()));
                bases.insert(saved.base().to_owned());
                kept += 1;
            }
            Some(Err(error @ SavedError::Io { .. })) => {
                tracing::warn!("{error}; keeping all earlier checkpoints, as it may build on them");
                break;
            }
            // One that does not open is left for the user to see, and does not count as kept.
            Some(Err(_)) if is_wanted => {}
            _ => folders.remove(&folder)?,
        }
    }
    Ok(())
}
