//! One part of a table, with its rows at each stage of their life.

use std::ops::{Index, IndexMut};

use super::absent::AbsentKeys;
use super::rows::Rows;
use crate::hash::sort_key;
use crate::record::Stage;

/// Sorted rows lie all over memory, so each is fetched this many rows before it is written.
pub(super) const ROWS_AHEAD: usize = 12;

/// A key is in one stage at most. A plain table has only full rows.
pub(super) struct Partition {
    pub full: Rows,
    pub narrow: Rows,
    pub bare: Rows,
    pub absent: AbsentKeys,
}

/// Where a row is in its partition.
pub(super) type Place = (Stage, u32);

impl Partition {
    #[inline(always)]
    pub fn find(&self, key: u64, hash: u64, guess: Option<u32>) -> Option<Place> {
        match self.full.slabs.find(key, hash, guess) {
            Some(row) => Some((Stage::Full, row)),
            None => self.find_lesser(key, hash),
        }
    }

    /// Among the rows that are not full.
    #[inline(always)]
    pub fn find_lesser(&self, key: u64, hash: u64) -> Option<Place> {
        if !self.full.shape.is_managed {
            return None;
        }
        let narrow = self.narrow.slabs.find(key, hash, None).map(|row| (Stage::Narrow, row));
        narrow.or_else(|| Some((Stage::Bare, self.bare.slabs.find(key, hash, None)?)))
    }

    /// The key's row in `stage`, which it is moved to or made in. A new row's words are unset.
    #[inline(always)]
    pub fn settle(&mut self, key: u64, hash: u64, found: Option<Place>, stage: Stage) -> u32 {
        match found {
            Some((was, row)) if was == stage => row,
            _ => {
                found.into_iter().for_each(|(was, row)| self[was].remove(row));
                self[stage].insert(key, hash)
            }
        }
    }

    /// The rows that `takes`, in the order of sorted files and of the disk tier.
    pub fn sorted(&self, mut takes: impl FnMut(&Rows, u32) -> bool) -> Vec<(u64, Place)> {
        let all = |rows: &Rows| (0..rows.slabs.len()).filter(|&row| takes(rows, row)).collect();
        self.sorted_among(all)
    }

    /// Likewise the rows that `chosen` gives of each stage.
    pub fn sorted_among(&self, mut chosen: impl FnMut(&Rows) -> Vec<u32>) -> Vec<(u64, Place)> {
        let mut places = Vec::new();
        for stage in Stage::ALL {
            let (rows, taken) = (&self[stage], chosen(&self[stage]).into_iter());
            places.extend(taken.map(|row| (sort_key(rows.slabs.key(row)), (stage, row))));
        }
        places.sort_unstable_by_key(|&(order, _)| order);
        places
    }

    pub fn rows(&self) -> usize {
        self.stages().iter().map(|rows| rows.slabs.len() as usize).sum()
    }

    pub fn stages(&self) -> [&Rows; 3] {
        [&self.full, &self.narrow, &self.bare]
    }

    pub fn stages_mut(&mut self) -> [&mut Rows; 3] {
        [&mut self.full, &mut self.narrow, &mut self.bare]
    }
}

impl Index<Stage> for Partition {
    type Output = Rows;

    #[inline(always)]
    fn index(&self, stage: Stage) -> &Rows {
        self.stages()[stage as usize]
    }
}

impl IndexMut<Stage> for Partition {
    #[inline(always)]
    fn index_mut(&mut self, stage: Stage) -> &mut Rows {
        match stage {
            Stage::Full => &mut self.full,
            Stage::Narrow => &mut self.narrow,
            Stage::Bare => &mut self.bare,
        }
    }
}
