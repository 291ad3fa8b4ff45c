//! One server's part in moving shards and dense shares to the holders that a new map gives them.

use std::collections::BTreeMap;

use oarlock_table::ShardSet;
use oarlock_wire::proto::r#move::Step;
use oarlock_wire::proto::{Copy, Group, Moved, ShardMap};
use oarlock_wire::{Failure, Message};

use crate::pass::Workplace;
use crate::saving::Saving;

/// Blocks of the snapshot that are read for one event, so that batches get their turn.
const BLOCKS_AT_ONCE: usize = 4;

pub(crate) struct Moving {
    pub target: ShardMap,
    /// The step that is under way here.
    pub step: Option<Step>,
}

impl Moving {
    /// Sends what `own` is the primary of under `map` to the servers that lack it.
    pub fn begin_step(
        &mut self,
        step: Step,
        (own, map): (usize, &ShardMap),
        saving: &mut Saving,
        work: &mut Workplace,
    ) -> Result<(), Failure> {
        self.step = Some(step);
        let lacking = |now: Group, then: Group| {
            then.holders().filter(move |&it| now.primary as usize == own && !now.is_held_by(it))
        };
        let of_shard =
            |shard| lacking(map.group_of_shard(shard), self.target.group_of_shard(shard));
        if step == Step::Copy {
            let needs = |server| ShardSet::of(|shard| of_shard(shard).any(|it| it == server));
            let needs = self.target.servers().map(|server| (server, needs(server)));
            let needs = BTreeMap::from_iter(needs.filter(|(_, it)| it.shards().next().is_some()));
            if !needs.is_empty() {
                saving.begin_copy(work.store, ShardSet::of(|shard| of_shard(shard).count() > 0))?;
            }
            work.streams.begin_copies(&self.target, needs);
        }
        for share in (0..map.shares.len()).filter(|_| step == Step::HandOver) {
            for server in lacking(map.group_of_share(share), self.target.group_of_share(share)) {
                let shares = [(share as u32, work.store.share(share))].into();
                let copy = Copy { version: self.target.version, shares, ..Copy::default() };
                work.streams.hand_over(server, copy, work.out);
            }
        }
        Ok(())
    }

    /// Sends more, and tells the coordinator once all has arrived.
    pub fn advance(&mut self, saving: &mut Saving, work: &mut Workplace) -> Result<(), Failure> {
        for _ in (0..BLOCKS_AT_ONCE).filter(|_| self.step == Some(Step::Copy)) {
            if work.streams.has_room_for_snapshot()
                && let Some(rows) = saving.next_copied(work.store)?
            {
                work.streams.copy(&rows, true, work.store, work.out);
            }
        }
        let is_done = match self.step {
            Some(Step::Copy) => !saving.is_reading(),
            step => step == Some(Step::HandOver),
        };
        if is_done && work.streams.have_copies_arrived() {
            work.out.reports.extend(self.finish_step());
        }
        Ok(())
    }

    pub fn finish_step(&mut self) -> Option<Message> {
        let step = self.step.take()?.into();
        Some(Message::Moved(Moved { version: self.target.version, step }))
    }

    pub fn take(&self, copy: Copy, work: &mut Workplace) -> Result<(), Failure> {
        if copy.version != self.target.version {
            return Ok(());
        }
        work.store.put_records(work.workers, &copy.rows, !copy.is_snapshot)?;
        copy.shares
            .iter()
            .try_for_each(|(&share, bytes)| work.store.put_share(share as usize, bytes))
    }
}
