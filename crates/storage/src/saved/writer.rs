use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use xxhash_rust::xxh3::Xxh3;

use super::block::Header;
use super::{Block, PartInfo, SavedError, part_path};

/// Writes one server's part of a saved folder.
pub struct PartWriter {
    path: PathBuf,
    file: File,
    bytes: u64,
    headers: Xxh3,
}

impl PartWriter {
    pub fn create(folder: &Path, server: usize) -> Result<Self, SavedError> {
        let path = part_path(folder, server);
        fs::create_dir_all(folder).map_err(SavedError::io("create", folder))?;
        let file = File::create(&path).map_err(SavedError::io("create", &path))?;
        Ok(Self { path, file, bytes: 0, headers: Xxh3::new() })
    }

    pub fn write(&mut self, block: &Block) -> Result<(), SavedError> {
        let Block { index, plane, offset, ref bytes } = *block;
        if bytes.is_empty() {
            return Ok(());
        }
        let mut header = Header { index, plane, offset, len: bytes.len() as u64, checksum: 0 };
        header.checksum = header.checksum_of(bytes);
        self.headers.update(bytemuck::bytes_of(&header));
        for bytes in [bytemuck::bytes_of(&header), bytes] {
            self.file.write_all(bytes).map_err(SavedError::io("write", &self.path))?;
            self.bytes += bytes.len() as u64;
        }
        Ok(())
    }

    /// Returns once the part is on the disk.
    pub fn finish(self) -> Result<PartInfo, SavedError> {
        self.file.sync_all().map_err(SavedError::io("write", &self.path))?;
        Ok(PartInfo { bytes: self.bytes, checksum: self.headers.digest() })
    }
}

/// Replaces a file so that a crash leaves either its old contents or the new.
pub fn write_atomically(path: &Path, bytes: &[u8]) -> Result<(), SavedError> {
    let temporary = path.with_extension("tmp");
    let written = File::create(&temporary)
        .and_then(|mut file| file.write_all(bytes).and_then(|()| file.sync_all()))
        .and_then(|()| fs::rename(&temporary, path));
    if written.is_err() {
        // The error that matters is the first one.
        let _ = fs::remove_file(&temporary);
    }
    written.map_err(SavedError::io("write", path))?;
    path.parent().map_or(Ok(()), sync_folder)
}

/// Makes the folder's new and renamed entries survive a crash.
pub fn sync_folder(folder: &Path) -> Result<(), SavedError> {
    File::open(folder).and_then(|folder| folder.sync_all()).map_err(SavedError::io("sync", folder))
}
