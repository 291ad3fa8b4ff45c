//! Moves finished parts into a folder that the user chose, and that may hold other files.

use std::io::{self, ErrorKind};
use std::path::Path;

use super::{Manifest, SavedError, part_path};
use crate::store;

impl Manifest {
    /// Replaces any earlier save in `folder` by the parts in `staged`, and removes `staged`.
    pub fn install(&self, staged: &Path, folder: &Path) -> Result<(), SavedError> {
        let earlier = Self::exists_in(folder).then(|| Self::read(folder)).transpose();
        let earlier = earlier.map_err(|error| match error {
            SavedError::Io { .. } => error,
            _ => SavedError::io("save to", folder)(io::Error::other(format!(
                "{error}, or it is not Oarlock's; remove it, or choose another folder"
            ))),
        })?;
        // All that is slow or may fill the disk comes while the earlier save is still whole.
        let near = |server| part_path(folder, server).with_extension("new");
        for server in 0..self.parts.len() {
            bring(&part_path(staged, server), &near(server))?;
        }
        let stale = earlier.iter().flat_map(|earlier| {
            let parts =
                (self.parts.len()..earlier.parts.len()).map(|server| part_path(folder, server));
            [Self::path_in(folder)].into_iter().chain(parts)
        });
        for path in stale {
            store::of(&path).remove(&path).map_err(SavedError::io("remove", &path))?;
        }
        for server in 0..self.parts.len() {
            bring(&near(server), &part_path(folder, server))?;
        }
        self.write(folder)?;
        store::of(staged).remove(staged).map_err(SavedError::io("remove", staged))
    }

    /// Copies the save in `from`, which this describes, to an empty folder.
    pub(crate) fn copy(&self, from: &Path, to: &Path) -> Result<(), SavedError> {
        let parts = (0..self.parts.len()).map(|at| (part_path(from, at), part_path(to, at)));
        parts.chain([(Self::path_in(from), Self::path_in(to))]).try_for_each(|(from, to)| {
            store::copy(&from, &to).map_err(SavedError::io("write", &to))
        })
    }
}

fn bring(from: &Path, to: &Path) -> Result<(), SavedError> {
    let renamed = if store::is_s3(from) == store::is_s3(to) {
        store::of(from).rename(from, to)
    } else {
        Err(ErrorKind::CrossesDevices.into())
    };
    let brought = match renamed {
        Ok(true) => Ok(()),
        Ok(false) => return Err(SavedError::damaged(from, "it is missing")),
        Err(error) if error.kind() == ErrorKind::CrossesDevices => {
            store::copy(from, to).and_then(|()| store::of(from).remove(from))
        }
        Err(error) => Err(error),
    };
    brought.map_err(SavedError::io("write", to))
}
