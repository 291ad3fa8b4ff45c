//! Writes a compact copy of a model.

use std::path::Path;

use oarlock_table::sort_key;

use super::block::RECORDS;
use super::compact::{KEY_BYTES, padded};
use super::{Block, Compact, Head, Manifest, PartWriter, Row, Saved, SavedError, Share, Stage};

const BLOCK_BYTES: usize = 512 << 10;
/// An export sorts the rows of about so many saved bytes at a time.
const BYTES_AT_ONCE: u64 = 2 << 30;

/// Of one table in an export.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Kept {
    pub rows: u64,
    /// Rows that were shown too seldom.
    pub dropped: u64,
}

impl Saved {
    /// Writes this model, with all that it builds on, to an empty folder. Leaves out the rows with
    /// fewer than `least_shows`. Gives each table's counts.
    pub fn write_compact(
        &self,
        folder: &Path,
        compact: Compact,
        least_shows: f64,
    ) -> Result<Vec<Kept>, SavedError> {
        let (manifest, mut part) = (self.manifest(), PartWriter::create(folder, 0)?);
        for index in 0..manifest.parameters.len() {
            part.write_parameter(index, &self.parameter(index)?)?;
        }
        let rounds = self.bytes().div_ceil(BYTES_AT_ONCE).clamp(1, u16::MAX.into()) as u16;
        let mut counts = vec![Kept::default(); manifest.tables.len()];
        for ((table, info), kept) in manifest.tables.iter().enumerate().zip(&mut counts) {
            for share in (0..rounds).map(|index| Share { index, count: rounds }) {
                let (mut records, mut encoded) = ([const { Vec::new() }; 3], Ok(()));
                self.for_each_row(table, |Row { head: Head { key, show, .. }, stage, floats }| {
                    if stage == Stage::Bare || !share.has(key) || encoded.is_err() {
                    } else if show < least_shows {
                        kept.dropped += 1;
                    } else {
                        kept.rows += 1;
                        encoded = compact.encode(key, floats, &mut records[stage as usize]);
                    }
                })?;
                encoded.map_err(SavedError::io("compact", self.folder()))?;
                for (stage, records) in Stage::ALL.into_iter().zip(records) {
                    let len = compact.record_bytes(info.weights(stage));
                    let mut records = Vec::from_iter(records.chunks_exact(len));
                    records.sort_by_cached_key(|it| {
                        sort_key(bytemuck::pod_read_unaligned(&it[..KEY_BYTES]))
                    });
                    for records in records.chunks(BLOCK_BYTES / len) {
                        let (index, plane) = (table as u32, RECORDS[stage as usize]);
                        part.write(&Block {
                            index,
                            plane,
                            offset: 0,
                            bytes: padded(records.concat()),
                        })?;
                    }
                }
            }
        }
        let manifest = Manifest {
            parent: None,
            parts: vec![part.finish()?],
            shards: Vec::new(),
            is_sorted: true,
            compact: Some(compact),
            ..manifest.clone()
        };
        manifest.write(folder).map(|()| counts)
    }
}
