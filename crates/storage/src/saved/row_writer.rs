//! Writes rows that come from elsewhere than a table in memory.

use super::block::RECORDS;
use super::{Block, PartWriter, Row, SavedError, Stage};

const BLOCK_BYTES: usize = 512 * 1024;

/// Adds one managed table's records to a part, in the order given.
pub struct RowWriter<'a> {
    part: &'a mut PartWriter,
    blocks: [Block; 3],
}

impl<'a> RowWriter<'a> {
    /// `table` is its number in the manifest.
    pub fn new(part: &'a mut PartWriter, table: usize) -> Self {
        let block = |stage: Stage| Block {
            index: table as u32,
            plane: RECORDS[stage as usize],
            ..Block::default()
        };
        Self { part, blocks: Stage::ALL.map(block) }
    }

    /// The row must have all the floats that the manifest gives its stage.
    pub fn write(&mut self, row: Row) -> Result<(), SavedError> {
        let block = &mut self.blocks[row.stage as usize];
        block.bytes.extend(bytemuck::bytes_of(&row.head));
        block.bytes.extend(bytemuck::cast_slice::<_, u8>(row.floats));
        if block.bytes.len() >= BLOCK_BYTES {
            self.part.write(block)?;
            block.bytes.clear();
        }
        Ok(())
    }

    pub fn finish(self) -> Result<(), SavedError> {
        self.blocks.iter().try_for_each(|block| self.part.write(block))
    }
}
