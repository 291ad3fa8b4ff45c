use std::io::Write;
use std::path::{Path, PathBuf};

use xxhash_rust::xxh3::Xxh3;

use super::block::{Header, MAX_BLOCK};
use super::{Block, Compact, PartInfo, SavedError, TableInfo, part_path};
use crate::store::{self, Writer};

/// Writes one server's part of a saved folder.
pub struct PartWriter {
    path: PathBuf,
    file: Box<dyn Writer>,
    bytes: u64,
    headers: Xxh3,
    compact: Option<(Compact, Vec<TableInfo>)>,
}

impl PartWriter {
    pub fn create(folder: &Path, server: usize) -> Result<Self, SavedError> {
        let path = part_path(folder, server);
        let file = store::of(&path).create(&path).map_err(SavedError::io("create", &path))?;
        Ok(Self { path, file, bytes: 0, headers: Xxh3::new(), compact: None })
    }

    /// Has it make the records that it is given compact, if that is given with a model's tables.
    pub fn compacting(self, compact: Option<(Compact, Vec<TableInfo>)>) -> Self {
        Self { compact, ..self }
    }

    pub fn write(&mut self, block: &Block) -> Result<(), SavedError> {
        let Block { index, plane, offset, ref bytes } = *block;
        if bytes.is_empty() {
            return Ok(());
        }
        let packed = (self.compact.as_ref().zip(block.records())).map(
            |((compact, tables), (table, stage, bytes))| compact.pack(&tables[table], stage, bytes),
        );
        let packed = packed.transpose().map_err(SavedError::io("write", &self.path))?;
        let bytes = packed.as_ref().unwrap_or(bytes);
        let mut header = Header { index, plane, offset, len: bytes.len() as u64, checksum: 0 };
        header.checksum = header.checksum_of(bytes);
        self.headers.update(bytemuck::bytes_of(&header));
        for bytes in [bytemuck::bytes_of(&header), bytes] {
            self.file.write_all(bytes).map_err(SavedError::io("write", &self.path))?;
            self.bytes += bytes.len() as u64;
        }
        Ok(())
    }

    /// Adds the weights of a parameter. Those come before any rows.
    pub fn write_parameter(&mut self, index: usize, values: &[f32]) -> Result<(), SavedError> {
        let floats = MAX_BLOCK / 4;
        (0..).step_by(floats).zip(values.chunks(floats)).try_for_each(|(offset, values)| {
            let bytes = bytemuck::cast_slice(values).to_vec();
            self.write(&Block { index: index as u32, plane: 0, offset, bytes })
        })
    }

    /// Returns once the part would survive a crash.
    pub fn finish(self) -> Result<PartInfo, SavedError> {
        self.file.finish().map_err(SavedError::io("write", &self.path))?;
        Ok(PartInfo { bytes: self.bytes, checksum: self.headers.digest() })
    }
}
