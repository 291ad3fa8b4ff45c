//! A data set's rows as batches, for a program that runs steps on them itself.

use std::sync::Arc;

use oarlock_data::{Cursor, LanePlan, LaneReader};

use super::{Batch, Dataset};
use crate::Result;

/// See [`Dataset::batches`]. It ends at the first error, and a bad row is one.
pub struct Batches {
    rows: Arc<oarlock_data::Dataset>,
    reader: Option<LaneReader>,
}

impl Dataset {
    /// One pass, unshuffled, over share number `part` of `parts`. Together the shares hold each
    /// row once.
    pub fn batches(&self, batch_size: usize, part: u32, parts: u32) -> Batches {
        let plan = LanePlan {
            lane: part,
            lanes: parts,
            batch_size,
            seed: self.options.seed,
            shuffle: false,
            skip_bad_rows: false,
        };
        let reader = LaneReader::new(self.rows.clone(), plan, Cursor::default());
        Batches { rows: self.rows.clone(), reader: Some(reader) }
    }
}

impl Iterator for Batches {
    type Item = Result<Batch>;

    fn next(&mut self) -> Option<Self::Item> {
        let (mut reader, mut read) = (self.reader.take()?, oarlock_data::Batch::default());
        if let Err(error) = reader.read(&mut read) {
            return Some(Err(error.into()));
        }
        (read.rows > 0).then(|| {
            self.reader = Some(reader);
            Ok(Batch::of(&self.rows, read))
        })
    }
}

impl Batch {
    /// How many rows it holds.
    pub fn rows(&self) -> usize {
        self.rows
    }
}
