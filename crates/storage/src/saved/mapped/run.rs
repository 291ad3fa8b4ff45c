//! The sorted blocks of one part, table and stage.

use super::Share;
use super::block::MappedBlock;
use super::directory::Stretches;
use crate::saved::SavedError;

#[derive(Default)]
pub(super) struct Run {
    blocks: Vec<MappedBlock>,
    /// Their first sort keys.
    firsts: Vec<u64>,
    /// All blocks but the last are of one size, so these nearly match them.
    stretches: Stretches,
}

impl Run {
    pub fn push(&mut self, block: MappedBlock) {
        self.firsts.push(block.place.first);
        self.stretches = Stretches::new(self.firsts[0], block.place.first, self.blocks.len());
        self.blocks.push(block);
    }

    pub fn is_empty(&self) -> bool {
        self.blocks.is_empty()
    }

    /// From the one that would have this sort key on.
    #[inline(always)]
    pub fn blocks_from(&self, key: u64) -> &[MappedBlock] {
        let guess = self.stretches.of(key);
        match self.firsts.get(guess..) {
            Some(&[first, next, ..]) if (first..next).contains(&key) => &self.blocks[guess..],
            _ => &self.blocks[self.firsts.partition_point(|&it| it <= key).saturating_sub(1)..],
        }
    }

    /// Checks the blocks that a share's keys could lead to.
    pub fn verify(&self, share: Share) -> Result<(), SavedError> {
        for (at, block) in self.blocks.iter().enumerate() {
            // A block also vouches for where the one before it ends.
            let (from, to) = (self.firsts[at.saturating_sub(1)], self.firsts.get(at + 1));
            if share == Share::WHOLE || share.overlaps(from, to.copied().unwrap_or(u64::MAX)) {
                block.directory()?;
            }
        }
        Ok(())
    }
}
