//! Results are written in a hidden folder, and moved to their places only once they are whole.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use oarlock_storage::store::{is_s3, sync_folder};
use oarlock_wire::Failure;
use tempfile::TempDir;

/// Removed when it is dropped.
pub struct Draft {
    folder: TempDir,
    beside: PathBuf,
}

impl Draft {
    /// For `targets` in one folder, of which none may hold anything yet.
    pub fn of(targets: &[&Path]) -> Result<Self, Failure> {
        for target in targets {
            if is_s3(target) {
                let target = target.display();
                return Err(Failure::usage(format!(
                    "this command cannot write to {target}; give a local path, and upload the result"
                )));
            }
            if target.file_name().is_none() {
                let target = target.display();
                return Err(Failure::usage(format!(
                    "`{target}` has no name of its own; give a new one"
                )));
            }
            let is_empty = target.read_dir().is_ok_and(|mut entries| entries.next().is_none());
            if target.symlink_metadata().is_ok() && !is_empty {
                let target = target.display();
                return Err(Failure::usage(format!(
                    "{target} exists; remove it, or give another name"
                )));
            }
        }
        let beside = Path::new(".").join(targets[0].parent().unwrap_or(Path::new("")));
        let make = |()| tempfile::Builder::new().prefix(".partial-").tempdir_in(&beside);
        let folder = fs::create_dir_all(&beside).and_then(make);
        Ok(Self { folder: folder.map_err(cannot("create", targets[0]))?, beside })
    }

    /// Where to write `target` for now.
    pub fn path(&self, target: &Path) -> PathBuf {
        self.folder.path().join(target.file_name().unwrap_or_default())
    }

    pub fn place(&self, target: &Path) -> Result<(), Failure> {
        fs::rename(self.path(target), target).map_err(cannot("create", target))?;
        sync_folder(&self.beside).map_err(cannot("sync", &self.beside))
    }
}

/// For `map_err`.
pub(crate) fn cannot(action: &'static str, path: &Path) -> impl Fn(io::Error) -> Failure {
    move |error| Failure::other(format!("cannot {action} {}: {error}", path.display()))
}
