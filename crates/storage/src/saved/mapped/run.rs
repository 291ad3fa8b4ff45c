//! The sorted blocks of one part, table and stage.

use super::Share;
use super::block::MappedBlock;
use super::directory::Stretches;
use crate::saved::SavedError;

/// So many that a block seldom begins within one.
const STRETCHES_PER_BLOCK: usize = 16;

pub(super) struct Run {
    blocks: Vec<MappedBlock>,
    /// Their first sort keys.
    firsts: Vec<u64>,
    stretches: Stretches,
    /// For each stretch, the last block that begins before it, or the first.
    guesses: Vec<u32>,
}

impl Run {
    pub fn new(blocks: Vec<MappedBlock>) -> Self {
        let firsts = Vec::from_iter(blocks.iter().map(|block| block.place.first));
        let count = STRETCHES_PER_BLOCK * blocks.len();
        let stretches = Stretches::new(0, u64::MAX, count);
        let guess = |stretch| {
            firsts.partition_point(|&it| stretches.of(it) < stretch).saturating_sub(1) as u32
        };
        Self { guesses: (0..count).map(guess).collect(), blocks, firsts, stretches }
    }

    pub fn is_empty(&self) -> bool {
        self.blocks.is_empty()
    }

    /// From the one that would have this sort key on.
    #[inline(always)]
    pub fn blocks_from(&self, key: u64) -> &[MappedBlock] {
        let guess = self.guesses.get(self.stretches.of(key)).map_or(0, |&guess| guess as usize);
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
