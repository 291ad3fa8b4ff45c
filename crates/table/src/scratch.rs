//! A folder for the disk tier of a server that has no `output`, and so no name to come back under.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use tempfile::TempDir;

const PREFIX: &str = "oarlock-rows-";
/// Locked for as long as the folder's process lives.
const HOLD: &str = "hold";

/// Removed when it is dropped or, if its process is killed, when another is made beside it.
pub struct ScratchFolder {
    folder: TempDir,
    _hold: File,
}

impl ScratchFolder {
    pub fn new(parent: &Path) -> io::Result<Self> {
        fs::create_dir_all(parent)?;
        remove_abandoned(parent);
        let private = Permissions::from_mode(0o700);
        let folder =
            tempfile::Builder::new().prefix(PREFIX).permissions(private).tempdir_in(parent)?;
        // It gets its name only once it is locked, so a live folder never looks abandoned.
        let unnamed = folder.path().join(HOLD).with_extension("new");
        let hold = File::create(&unnamed)?;
        if hold.try_lock().is_ok() {
            fs::rename(unnamed, folder.path().join(HOLD))?;
        }
        Ok(Self { folder, _hold: hold })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }
}

/// Passes over what it cannot remove, such as another user's.
fn remove_abandoned(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let hold = entry.path().join(HOLD);
        if entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes())
            && hold.is_file()
            && let Ok(hold) = File::options().write(true).open(hold)
            && hold.try_lock().is_ok()
        {
            fs::remove_dir_all(entry.path()).ok();
        }
    }
}

#[test]
fn only_the_folders_of_dead_processes_are_removed() {
    let parent = tempfile::tempdir().unwrap();
    let [live, killed] = [(); 2].map(|()| ScratchFolder::new(parent.path()).unwrap());
    let ScratchFolder { folder, _hold: hold } = killed;
    let (killed, foreign) = (folder.keep(), parent.path().join(format!("{PREFIX}notes")));
    drop(hold);
    fs::create_dir(&foreign).unwrap();

    let _next = ScratchFolder::new(parent.path()).unwrap();
    assert_eq!([live.path(), &killed, &foreign].map(Path::exists), [true, false, true]);
}
