//! Moves finished parts into a folder that the user chose, and that may hold other files.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::Path;

use super::{Manifest, SavedError, part_path, sync_folder};

impl Manifest {
    /// Replaces any earlier save in `folder` by the parts in `staged`, and removes `staged`.
    pub fn install(&self, staged: &Path, folder: &Path) -> Result<(), SavedError> {
        let earlier = Self::exists_in(folder).then(|| Self::read(folder)).transpose();
        let earlier = earlier.map_err(|error| {
            let why =
                format!("{error}, or it is not Oarlock's; remove it, or choose another folder");
            SavedError::io("save to", folder)(std::io::Error::other(why))
        })?;
        fs::create_dir_all(folder).map_err(SavedError::io("create", folder))?;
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
            match fs::remove_file(&path) {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                removed => removed.map_err(SavedError::io("remove", &path))?,
            }
        }
        for server in 0..self.parts.len() {
            let part = part_path(folder, server);
            fs::rename(near(server), &part).map_err(SavedError::io("write", &part))?;
        }
        self.write(folder)?;
        fs::remove_dir(staged).map_err(SavedError::io("remove", staged))?;
        folder.parent().filter(|parent| parent.is_dir()).map_or(Ok(()), sync_folder)
    }
}

fn bring(from: &Path, to: &Path) -> Result<(), SavedError> {
    let brought = match fs::rename(from, to) {
        Err(error) if error.kind() == ErrorKind::CrossesDevices => fs::copy(from, to)
            .and_then(|_| File::open(to)?.sync_all())
            .and_then(|()| fs::remove_file(from)),
        renamed => renamed,
    };
    brought.map_err(SavedError::io("write", to))
}
