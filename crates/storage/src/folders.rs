//! Where things lie in `output`. Names that came over the network become paths only here.

use std::io;
use std::path::{Path, PathBuf};

use crate::saved::{Manifest, Saved, SavedError, is_plain};
use crate::store::{self, Lock};
use oarlock_wire::Failure;

pub const START_ANEW: &str =
    "choose another `output`, or pass --fresh to set the earlier run aside";

/// Holds what is being written or removed.
const SCRATCH: &str = ".partial";

#[derive(Debug, Clone)]
pub struct Folders {
    output: PathBuf,
}

impl Folders {
    pub fn new(output: PathBuf) -> Self {
        Self { output }
    }

    pub fn output(&self) -> &Path {
        &self.output
    }

    pub fn entry(&self, name: &'static str) -> PathBuf {
        self.output.join(name)
    }

    /// A new place for what is set aside.
    pub fn unused_earlier(&self) -> Result<PathBuf, Failure> {
        let (folder, mut number) = (self.entry("earlier"), 1_u64);
        let used = list(&folder)?;
        while used.contains(&number.to_string()) {
            number += 1;
        }
        Ok(folder.join(number.to_string()))
    }

    /// Where servers write the parts of the save `name`. S3 cannot rename, so there a checkpoint's
    /// parts go straight to its own folder, which counts only once it has its manifest.
    pub fn partial(&self, name: &str) -> Result<PathBuf, Failure> {
        let is_checkpoint = matches!(name.split('-').nth(2), Some("step" | "day"));
        if is_checkpoint && store::is_s3(&self.output) {
            return self.checkpoint(name);
        }
        Ok(self.entry(SCRATCH).join(plain(name)?))
    }

    pub fn checkpoint(&self, name: &str) -> Result<PathBuf, Failure> {
        Ok(self.entry("checkpoints").join(plain(name)?))
    }

    /// The names of the finished checkpoints, newest first.
    pub fn checkpoints(&self) -> Result<Vec<String>, Failure> {
        Ok(self.begun_checkpoints()?.0)
    }

    /// Held by the one process that may change what is in `output`, until it ends, however it ends.
    /// Only a process of the same job may take it `by_force`.
    pub fn lock(&self, by_force: bool) -> Result<Box<dyn Lock>, Failure> {
        let (output, path) = (self.output.display(), self.entry(".lock"));
        let lock = store::of(&path).lock(&path, by_force).map_err(|error| {
            let message = format!("cannot use {output} as `output`: {error}");
            let may_pass = error.kind() == io::ErrorKind::TimedOut;
            if may_pass { Failure::other(message) } else { Failure::usage(message) }
        })?;
        lock.ok_or_else(|| {
            Failure::usage(format!(
                "another running job is using {output}; stop it, or choose another `output`"
            ))
        })
    }

    /// Adds the manifest to a folder of finished parts, and only then puts it in `target`'s place.
    pub fn put_in_place(
        &self,
        manifest: &Manifest,
        partial: &Path,
        target: &Path,
    ) -> Result<(), Failure> {
        manifest.write(partial).map_err(failure)?;
        // A successor clears them away, and what is in place may by now be its work.
        manifest.check_parts(partial).map_err(failure)?;
        if partial == target { Ok(()) } else { self.replace(partial, target) }
    }

    /// So that no part of it is ever taken for the whole.
    pub(crate) fn remove(&self, folder: &Path) -> Result<(), Failure> {
        self.withdraw(folder)?.iter().for_each(|old| discard(old));
        Ok(())
    }

    /// Finishes replacing the model, if a kill or a fault came between the old one and the new.
    pub fn recover_model(&self) -> Result<(), Failure> {
        let (model, mut names) = (self.entry("model"), list(&self.entry(SCRATCH))?);
        names.retain(|name| name.ends_with("-model") && is_numbered(name));
        if names.is_empty() || exists(&Manifest::path_in(&model))? {
            return Ok(());
        }
        names.sort();
        for name in names.iter().rev() {
            match Saved::open(&self.partial(name)?) {
                Ok(saved) => return self.replace(saved.folder(), &model),
                Err(SavedError::Damaged { .. }) => {}
                Err(error) => return Err(failure(error)),
            }
        }
        Ok(())
    }

    /// Clears away the saves that were never finished, with their uploads: all, or those `before` one.
    pub fn sweep(&self, before: Option<&str>) -> Result<(), Failure> {
        self.recover_model()?;
        let is_past = |name: &String| before.is_none_or(|before| name.as_str() < before);
        let scratch = self.entry(SCRATCH);
        if before.is_none() {
            discard(&scratch);
        } else {
            list(&scratch)?
                .into_iter()
                .filter(is_past)
                .for_each(|name| discard(&scratch.join(name)));
        }
        for name in self.begun_checkpoints()?.1.into_iter().filter(is_past) {
            tracing::info!("removing checkpoint {name}, which has no manifest");
            discard(&self.checkpoint(&name)?);
        }
        Ok(())
    }

    /// The finished and the unfinished, newest first.
    fn begun_checkpoints(&self) -> Result<(Vec<String>, Vec<String>), Failure> {
        let folder = self.entry("checkpoints");
        let mut names = list(&folder)?;
        names.retain(|name| is_plain(name) && is_numbered(name));
        names.sort_by(|a, b| b.cmp(a));
        if !store::is_s3(&folder) {
            return Ok((names, Vec::new()));
        }
        let finished = store::with_manifests(&folder).map_err(cannot("list", &folder))?;
        Ok(names.into_iter().partition(|name| finished.contains(name)))
    }

    fn replace(&self, from: &Path, to: &Path) -> Result<(), Failure> {
        let old = self.withdraw(to)?;
        if !store::of(from).rename(from, to).map_err(cannot("create", to))? {
            return Err(failure(SavedError::damaged(from, "it is missing")));
        }
        old.iter().for_each(|old| discard(old));
        Ok(())
    }

    /// Takes a folder away in one step. Gives what is left to discard.
    fn withdraw(&self, folder: &Path) -> Result<Option<PathBuf>, Failure> {
        if store::is_s3(folder) {
            return store::of(folder)
                .remove(folder)
                .map(|()| None)
                .map_err(cannot("remove", folder));
        }
        // Not its own name, which a server that was given up for lost may yet write to.
        let name = format!("old-{}", folder.file_name().unwrap_or_default().display());
        let old = self.entry(SCRATCH).join(name);
        discard(&old);
        move_to(folder, &old).map(|()| Some(old))
    }
}

fn is_numbered(name: &str) -> bool {
    name.starts_with(|first: char| first.is_ascii_digit())
}

fn plain(name: &str) -> Result<&str, Failure> {
    if is_plain(name) {
        Ok(name)
    } else {
        Err(Failure::other(format!("{name:.100?} is not the name of a checkpoint")))
    }
}

pub fn failure(error: SavedError) -> Failure {
    match &error {
        // The S3 client's settings, or a path that it cannot take.
        SavedError::Io { source, .. }
            if source.kind() == io::ErrorKind::InvalidInput && source.raw_os_error().is_none() =>
        {
            Failure::usage(error)
        }
        SavedError::OtherModel { .. } => Failure::usage(format!("{error}; {START_ANEW}")),
        _ => Failure::other(error),
    }
}

/// For `map_err`.
pub fn cannot(action: &'static str, path: &Path) -> impl Fn(io::Error) -> Failure {
    move |error| failure(SavedError::io(action, path)(error))
}

/// Of a file or a folder.
pub fn exists(path: &Path) -> Result<bool, Failure> {
    store::of(path).exists(path).map_err(cannot("read", path))
}

pub(crate) fn list(folder: &Path) -> Result<Vec<String>, Failure> {
    store::of(folder).list(folder).map_err(cannot("list", folder))
}

/// A small file, if it is there.
pub fn read(file: &Path) -> Result<Option<Vec<u8>>, Failure> {
    store::of(file).read(file).map_err(cannot("read", file))
}

/// Replaces a small file so that a crash leaves either its old contents or the new.
pub fn write(file: &Path, bytes: &[u8]) -> Result<(), Failure> {
    store::of(file).write(file, bytes).map_err(cannot("write", file))
}

/// Moves a file or folder, making the new parent. There may be nothing to move.
pub fn move_to(from: &Path, to: &Path) -> Result<(), Failure> {
    store::of(from).rename(from, to).map(drop).map_err(cannot("create", to))
}

/// Leftovers cost only space, and the next generation tries again, so failing to remove them is no error.
pub fn discard(folder: &Path) {
    if let Err(error) = store::of(folder).remove(folder) {
        tracing::warn!("cannot remove {}: {error}", folder.display());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn in_s3_only_a_checkpoint_is_written_in_its_place() {
        let partial = |name| Folders::new("s3://b/out".into()).partial(name).unwrap();
        assert_eq!(partial("1-2-step-9").to_str(), Some("s3://b/out/checkpoints/1-2-step-9"));
        assert_eq!(partial("1-3-model").to_str(), Some("s3://b/out/.partial/1-3-model"));
    }

    #[test]
    fn no_name_reaches_outside_the_output() {
        let folders = Folders::new("out".into());
        assert_eq!(
            folders.checkpoint("000001-00000002").unwrap(),
            Path::new("out/checkpoints/000001-00000002")
        );
        for name in ["", "..", "../x", "/etc", "a/b", "a\\b", "."] {
            assert!(folders.checkpoint(name).is_err() && folders.partial(name).is_err(), "{name}");
        }
    }
}
