//! Where things lie in `output`. Names that came over the network become paths only here.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::saved::{SavedError, is_plain};
use oarlock_wire::Failure;

pub const START_ANEW: &str =
    "choose another `output`, or pass --fresh to set the earlier run aside";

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

    /// Holds what is being written or removed, and is emptied whenever a generation begins.
    pub fn scratch(&self) -> PathBuf {
        self.entry(".partial")
    }

    /// A new place for what is set aside.
    pub fn unused_earlier(&self) -> PathBuf {
        let mut places = (1..).map(|number: u64| self.entry("earlier").join(number.to_string()));
        places.find(|place| !place.exists()).unwrap_or_default()
    }

    pub fn partial(&self, name: &str) -> Result<PathBuf, Failure> {
        Ok(self.scratch().join(plain(name)?))
    }

    pub fn checkpoint(&self, name: &str) -> Result<PathBuf, Failure> {
        Ok(self.entry("checkpoints").join(plain(name)?))
    }

    /// Held by the one process that may change what is in `output`, until it ends, however it ends.
    pub fn lock(&self) -> Result<File, Failure> {
        let (output, path) = (self.output(), self.entry(".lock"));
        let unusable =
            |error| Failure::usage(format!("cannot use {} as `output`: {error}", output.display()));
        fs::create_dir_all(output).map_err(unusable)?;
        let file = File::options().create(true).append(true).open(&path).map_err(unusable)?;
        match file.try_lock() {
            Ok(()) => Ok(file),
            Err(TryLockError::WouldBlock) => Err(Failure::usage(format!(
                "another running job is using {}; stop it, or choose another `output`",
                output.display()
            ))),
            Err(TryLockError::Error(error)) => Err(cannot("lock", &path)(error)),
        }
    }

    pub fn probe(&self, probe: u64) -> PathBuf {
        self.entry(".probe").join(format!("{probe:016x}"))
    }

    pub fn check_probe(&self, probe: u64) -> Result<(), Failure> {
        if self.probe(probe).exists() {
            return Ok(());
        }
        Err(Failure::usage(format!(
            "its `output`, {}, is not the folder that server 0 writes to; `output` must be on a file system that every server shares",
            self.output.display()
        )))
    }
}

fn plain(name: &str) -> Result<&str, Failure> {
    if is_plain(name) {
        Ok(name)
    } else {
        Err(Failure::other(format!("{name:.100?} is not the name of a checkpoint")))
    }
}

pub fn failure(error: SavedError) -> Failure {
    match error {
        SavedError::OtherModel { .. } => Failure::usage(format!("{error}; {START_ANEW}")),
        _ => Failure::other(error),
    }
}

/// For `map_err`.
pub fn cannot(action: &'static str, path: &Path) -> impl Fn(io::Error) -> Failure {
    move |error| Failure::other(SavedError::io(action, path)(error))
}

/// Moves a file or folder, making the new parent. There may be nothing to move.
pub fn move_to(from: &Path, to: &Path) -> Result<(), Failure> {
    if from.symlink_metadata().is_err() {
        return Ok(());
    }
    to.parent()
        .map_or(Ok(()), fs::create_dir_all)
        .and_then(|()| fs::rename(from, to))
        .map_err(cannot("create", to))
}

/// Leftovers cost only space, and the next generation tries again, so failing to remove them is no error.
pub fn discard(folder: &Path) {
    if let Err(error) = fs::remove_dir_all(folder)
        && error.kind() != io::ErrorKind::NotFound
    {
        tracing::warn!("cannot remove {}: {error}", folder.display());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
