//! The lanes that a trainer holds, listed by what each can do next, so that no batch costs a scan.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use oarlock_wire::proto::Tensor;

use crate::prepared::Prepared;
use crate::task::Reader;
use crate::work::{DenseMessage, Work};

pub(crate) struct Lanes {
    lanes: BTreeMap<u32, Lane>,
    /// By [`Action`], the lanes that can take it, in the order in which they should.
    lists: [BTreeSet<(u64, u32)>; 3],
    /// How many batches a lane may have pulled for and not pushed, or in geo, not computed.
    depth: u64,
    is_geo: bool,
    /// In sync, computing in lane order lets gradients be summed as soon as they are there.
    is_in_lane_order: bool,
    pub totals: Totals,
}

#[derive(Clone, Copy)]
pub(crate) enum Action {
    Read,
    Pull,
    Compute,
}

/// Over all lanes.
#[derive(Default, Clone, Copy)]
pub(crate) struct Totals {
    /// Batches that are being read, or have been, and have no pull yet.
    pub unpulled: u64,
    /// Those that have one, and are not pushed yet.
    pub in_flight: u64,
    pub computing: u64,
    /// Lanes with batches left to push.
    pub active: u64,
}

pub(crate) struct Lane {
    pub lease: u64,
    /// Absent while a thread reads from it, and after the last epoch.
    pub reader: Option<Reader>,
    pub is_reading: bool,
    /// Batches that have been read, and await their weights or a thread.
    pub queue: VecDeque<Queued>,
    /// The numbers of its next batches to be read, pulled for, computed and pushed.
    pub read: u64,
    pub pulled: u64,
    pub computed: u64,
    pub pushed: u64,
    pub is_computing: bool,
    /// Some servers have the batches below this, so each of those must be pushed alone.
    pub replay_until: u64,
    pub is_revoked: bool,
    /// In geo, it may not pull again until the next trade is over.
    pub is_held_back: bool,
}

pub(crate) struct Queued {
    pub work: Arc<Work>,
    pub prepared: Box<Prepared>,
    /// The number of its pull, and for each server the answer, once that has gone out.
    pub pull: u64,
    pub answers: Vec<Answer>,
    pub awaited: usize,
    /// In geo, the keys' places in the local copy.
    pub places: Vec<Vec<u32>>,
}

pub(crate) enum Answer {
    /// With the floats expected for each table.
    Awaited(Vec<usize>),
    Received(Vec<Tensor>, DenseMessage),
}

impl Lanes {
    pub fn new(depth: u64, is_geo: bool, is_in_lane_order: bool) -> Self {
        let (lanes, lists, totals) = Default::default();
        Self { lanes, lists, depth, is_geo, is_in_lane_order, totals }
    }

    pub fn get(&self, number: u32) -> Option<&Lane> {
        self.lanes.get(&number)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (u32, &Lane)> {
        self.lanes.iter().map(|(&number, lane)| (number, lane))
    }

    pub fn numbers(&self) -> Vec<u32> {
        self.lanes.keys().copied().collect()
    }

    /// The lane that should do this next, and whether that is for a batch that is replayed.
    pub fn first(&self, action: Action) -> Option<(u32, bool)> {
        self.lists[action as usize].first().map(|&(order, number)| (number, order == 0))
    }

    pub fn insert(&mut self, number: u32, lane: Lane) {
        self.remove(number);
        self.lanes.insert(number, lane);
        self.list(number, true);
    }

    pub fn remove(&mut self, number: u32) {
        self.list(number, false);
        self.lanes.remove(&number);
    }

    /// The only way to change a lane, which keeps the lists right.
    pub fn change<T>(&mut self, number: u32, change: impl FnOnce(&mut Lane) -> T) -> Option<T> {
        self.list(number, false);
        let changed = self.lanes.get_mut(&number).map(change);
        self.list(number, true);
        changed
    }

    fn list(&mut self, number: u32, is_listed: bool) {
        let Some(lane) = self.lanes.get(&number) else { return };
        let done = if self.is_geo { lane.computed } else { lane.pushed };
        let is_answered = |queued: &Queued| !queued.answers.is_empty() && queued.awaited == 0;
        let batches = [
            (lane.reader.is_some() && lane.read == lane.pulled, lane.read),
            (
                lane.read > lane.pulled && lane.pulled - done < self.depth && !lane.is_held_back,
                lane.pulled,
            ),
            (!lane.is_computing && lane.queue.front().is_some_and(is_answered), lane.computed),
        ];
        for (list, (_, batch)) in self.lists.iter_mut().zip(batches).filter(|(_, (can, _))| *can) {
            let order = match (batch < lane.replay_until, self.is_in_lane_order) {
                (true, _) => 0,
                (_, true) => 1,
                _ => batch.saturating_add(1),
            };
            if is_listed {
                list.insert((order, number))
            } else {
                list.remove(&(order, number))
            };
        }
        let Totals { unpulled, in_flight, computing, active } = &mut self.totals;
        let own = [
            (unpulled, lane.read - lane.pulled + u64::from(lane.is_reading)),
            (in_flight, lane.pulled - lane.pushed),
            (computing, lane.is_computing.into()),
            (active, (lane.has_batches_to_pull() || lane.pulled > lane.pushed).into()),
        ];
        own.into_iter()
            .for_each(|(total, own)| *total = if is_listed { *total + own } else { *total - own });
    }
}

impl Lane {
    /// With no reader, it has finished.
    pub fn new(lease: u64, reader: Option<Reader>, batch: u64, replay_until: u64) -> Self {
        Self {
            lease,
            reader,
            is_reading: false,
            queue: VecDeque::new(),
            read: batch,
            pulled: batch,
            computed: batch,
            pushed: batch,
            is_computing: false,
            replay_until,
            is_revoked: false,
            is_held_back: false,
        }
    }

    pub fn has_batches_to_pull(&self) -> bool {
        self.reader.is_some() || self.is_reading || self.read > self.pulled
    }

    /// Drops the batches that it has not begun to compute, or with `keeps_pulled`, not pulled for.
    pub fn revoke(&mut self, keeps_pulled: bool) {
        let next = self.computed + u64::from(self.is_computing);
        self.pulled = if keeps_pulled { self.pulled } else { next };
        self.queue.truncate((self.pulled - next) as usize);
        (self.read, self.reader, self.is_reading, self.is_revoked) =
            (self.pulled, None, false, true);
    }
}
