//! Shows that every server has the same `output`: the coordinator leaves a file, and all look for it.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, thread};

use oarlock_wire::Failure;

use crate::folders::{Folders, cannot, discard};
use crate::store::{self, Patience};

const FOLDER: &str = ".probe";
/// By default NFS believes for up to a minute that a file is absent.
const NETWORK_WAIT: Duration = Duration::from_secs(65);
const LOCAL_WAIT: Duration = Duration::from_secs(5);
const PAUSE: Duration = Duration::from_millis(200);
/// As `statfs` numbers them: NFS, CIFS, SMB2, FUSE, Ceph, Lustre and 9P.
const NETWORK_KINDS: [u32; 7] =
    [0x6969, 0xff53_4d42, 0xfe53_4d42, 0x6573_5546, 0x00c3_6400, 0x0bd0_0bd0, 0x0102_1997];

impl Folders {
    pub fn leave_probe(&self, probe: u64) -> Result<(), Failure> {
        let path = self.probe(probe);
        let created = store::of(&path).create(&path);
        created.and_then(|file| file.finish()).map_err(cannot("create", &path))
    }

    pub fn remove_probes(&self) {
        discard(&self.entry(FOLDER));
    }

    pub fn check_probe(&self, probe: u64) -> Result<(), Failure> {
        let (path, output) = (self.probe(probe), self.output().display());
        let is_there = || store::of(&path).stat(&path).map(|file| file.is_some());
        if store::is_s3(&path) {
            return is_there().map_err(cannot("read", &path))?.then_some(()).ok_or_else(|| {
                Failure::usage(format!(
                    "its `output`, {output}, is not the place that server 0 writes to; give every server the same `output` and AWS_ENDPOINT_URL"
                ))
            });
        }
        let (began, mut looks) = (Instant::now(), 0);
        while !is_there().unwrap_or(false) {
            let wait = wait_for(&path);
            if began.elapsed() >= wait {
                return Err(Failure::usage(format!(
                    "its `output`, {output}, is not the folder that server 0 writes to; `output` must be in S3, or on a file system that every server shares"
                )));
            }
            if looks == 1 {
                tracing::warn!(
                    "waiting up to {wait:?} to see in {output} what server 0 wrote there"
                );
            }
            thread::sleep(PAUSE * looks.min(1));
            forget_absences(&path);
            looks += 1;
        }
        Ok(())
    }

    fn probe(&self, probe: u64) -> PathBuf {
        self.entry(FOLDER).join(format!("{probe:016x}"))
    }
}

/// Opening a folder makes an NFS client ask whether it has changed, and drop what it knew if so.
fn forget_absences(path: &Path) {
    let path = std::path::absolute(path).unwrap_or_default();
    for folder in Vec::from_iter(path.ancestors().skip(1)).into_iter().rev() {
        fs::read_dir(folder).map(|mut entries| entries.next()).ok();
    }
}

/// Well within the time that the coordinator waits for this server.
fn wait_for(path: &Path) -> Duration {
    let path = std::path::absolute(path).unwrap_or_default();
    let system = path.ancestors().find_map(|folder| rustix::fs::statfs(folder).ok());
    let is_network = system.is_some_and(|system| NETWORK_KINDS.contains(&(system.f_type as u32)));
    let limit = Patience::get().map_or(Duration::ZERO, |patience| patience.limit / 2);
    limit.min(if is_network { NETWORK_WAIT } else { LOCAL_WAIT })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_probe_that_shows_late_is_waited_for_and_one_that_never_does_is_refused() {
        Patience { limit: Duration::from_secs(6), is_interrupted: || false }.set();
        let folder = tempfile::tempdir().unwrap();
        let folders = Folders::new(folder.path().join("out"));
        thread::scope(|scope| {
            let check = scope.spawn(|| folders.check_probe(1));
            thread::sleep(2 * PAUSE);
            folders.leave_probe(1).unwrap();
            assert_eq!(check.join().unwrap(), Ok(()));
        });
        assert!(folders.check_probe(2).unwrap_err().message.contains("every server shares"));
    }
}
