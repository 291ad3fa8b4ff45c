//! What happens to all of a table's rows between passes: the day's shrink, and being published.

use oarlock_graph::TableOptions;

use super::SparseTable;
use super::partition::Partition;
use crate::error::SavedError;
use crate::hash::mix;
use crate::record::{Head, Stage};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Publication {
    Base,
    /// The rows that were changed or deleted since the last publication.
    Delta,
}

/// What becomes of a row, beside any change to its head.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fate {
    Stays,
    /// Only its head stays, until a delta has carried the deletion.
    LosesWeights,
    Goes,
}

/// In f32, so that a row meets a threshold exactly when it does in pslib.
#[inline(always)]
pub(super) fn score(policy: &TableOptions, show: f64, click: f64) -> f32 {
    (show - click) as f32 * policy.nonclk_coeff + click as f32 * policy.click_coeff
}

impl Publication {
    pub(super) fn takes(self, policy: &TableOptions, head: &Head, stage: Stage) -> bool {
        let is_delta = self == Self::Delta;
        if stage == Stage::Bare {
            return is_delta && head.has(Head::PUBLISHED);
        }
        // The shrink before a base has already counted the day that is beginning.
        let unseen_days = head.unseen_days.saturating_sub(u16::from(!is_delta));
        let has_gained = policy.delta_threshold.is_none_or(|least| head.delta_score >= least);
        policy.base_threshold.is_none_or(|least| score(policy, head.show, head.click) >= least)
            && policy.delta_keep_days.is_none_or(|most| unseen_days <= most)
            && (!is_delta || (head.has(Head::FRESH) && has_gained))
    }
}

impl Head {
    /// Deletes the row, though not the memory that serving has it.
    fn forget(&mut self) -> Fate {
        let is_published = self.has(Self::PUBLISHED);
        *self = Self { marks: self.marks & Self::PUBLISHED, ..Self::counted(self.key, 0, 0) };
        if is_published { Fate::LosesWeights } else { Fate::Goes }
    }
}

impl SparseTable {
    /// Ends a day: decays the counters, deletes rows by score and by age, and ages the rest. Only a
    /// full checkpoint can record this.
    pub fn shrink(&mut self) -> Result<(), SavedError> {
        let Some(policy) = self.spec.policy.clone() else { return Ok(()) };
        self.sweep(true, |head, stage| {
            head.show *= f64::from(policy.show_click_decay_rate);
            head.click *= f64::from(policy.show_click_decay_rate);
            let is_empty = stage == Stage::Bare && head.show == 0.0;
            if is_empty
                || score(&policy, head.show, head.click) < policy.delete_threshold
                || head.unseen_days > policy.delete_after_unseen_days
            {
                return head.forget();
            }
            head.unseen_days += 1;
            Fate::Stays
        })
    }

    /// Notes that this publication of the rows, as they are now, is complete.
    pub fn mark_published(&mut self, publication: Publication) -> Result<(), SavedError> {
        let Some(policy) = self.spec.policy.clone() else { return Ok(()) };
        let mark = |head: &mut Head, stage| {
            let is_taken = publication.takes(&policy, head, stage);
            if is_taken && stage != Stage::Bare {
                (head.marks, head.delta_score) = (Head::PUBLISHED, 0.0);
            } else if is_taken || publication == Publication::Base {
                head.marks &= !Head::PUBLISHED;
            }
            Fate::Stays
        };
        if publication == Publication::Base || self.cold.as_ref().is_some_and(|it| it.is_used()) {
            self.sweep(false, mark)?;
        } else {
            for rows in self.all_rows_mut() {
                for row in Vec::from_iter(rows.unpublished()) {
                    let (before, mut head) = (rows.head(row), rows.head(row));
                    mark(&mut head, rows.shape.stage);
                    if head != before {
                        rows.change(row);
                        rows.set_head(row, head);
                    }
                }
            }
        }
        self.all_rows_mut().for_each(super::Rows::forget_unpublished);
        Ok(())
    }

    fn sweep(
        &mut self,
        changes_all: bool,
        edit: impl Fn(&mut Head, Stage) -> Fate,
    ) -> Result<(), SavedError> {
        self.flush()?;
        let cold = self.cold.as_mut().filter(|cold| cold.is_used());
        // Rows in memory are then copies of the disk's, and the same edit keeps them so.
        let are_copies = cold.is_some();
        cold.map_or(Ok(()), |cold| cold.sweep(changes_all, &edit))?;
        self.partitions.iter_mut().for_each(|partition| partition.sweep(are_copies, &edit));
        self.compact();
        Ok(())
    }
}

impl Partition {
    fn sweep(&mut self, are_copies: bool, edit: impl Fn(&mut Head, Stage) -> Fate) {
        // Backwards, so that neither a row that fills a gap nor one that moves is met twice.
        for stage in Stage::ALL.into_iter().rev() {
            for row in (0..self[stage].slabs.len()).rev() {
                let before = self[stage].head(row);
                let mut head = before;
                match edit(&mut head, stage) {
                    Fate::Stays if head == before => {}
                    Fate::Stays if are_copies => self[stage].set_head(row, head),
                    Fate::Stays => self.rewrite_head((stage, row), stage, head),
                    Fate::LosesWeights if !are_copies => {
                        self.rewrite_head((stage, row), Stage::Bare, head)
                    }
                    _ => self[stage].remove(row),
                }
            }
            self[stage].slabs.trim();
        }
    }

    fn rewrite_head(&mut self, place: (Stage, u32), stage: Stage, head: Head) {
        let row = self.settle(head.key, mix(head.key), Some(place), stage);
        self[stage].change(row);
        self[stage].set_head(row, head);
    }
}
