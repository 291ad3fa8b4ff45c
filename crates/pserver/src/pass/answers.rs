//! Pulls that wait for their batches to be applied, and the replies to them.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};

use bytes::Bytes;
use oarlock_table::Workers;
use oarlock_wire::proto::pull::Dense;
use oarlock_wire::proto::tensor::Encoding;
use oarlock_wire::proto::{PassId, Pull, Records, Reply, Rows, Tensor};
use oarlock_wire::tensor::{from_bytes, to_bytes};
use oarlock_wire::{Failure, MAX_IN_FLIGHT, Message, PIECE_BYTES, PeerId};

use super::lane::Lane;
use crate::service::Actions;
use crate::store::{Incoming, Store};

/// A reply takes no more rows once it has this many bytes of them, so that most fit one frame.
const REPLY_BYTES: usize = PIECE_BYTES / 2;

pub(super) struct Answers {
    pass: Option<PassId>,
    group: u32,
    /// By lane, oldest first.
    waiting: Vec<VecDeque<Waiting>>,
    /// The lanes whose oldest pull may have become answerable, each after its place in line.
    due: BTreeSet<(usize, usize)>,
    /// Under a memory limit, the lanes whose newest pull's rows may yet have to be fetched.
    unfetched: BTreeSet<usize>,
    /// For each trainer, the version of the dense weights that it last got.
    dense_sent: BTreeMap<PeerId, u64>,
    /// Not yet sent, each with the bytes of its rows.
    replies: BTreeMap<PeerId, (Reply, usize)>,
    /// In sync on several servers. Another server may still lack a push of the step before, which a
    /// new trainer must then compute from the same weights.
    kept: Option<Kept>,
    waiting_bytes: usize,
    /// The most that one batch's rows and their gradients take, by its pull.
    pub most_bytes: usize,
}

struct Waiting {
    from: PeerId,
    pull: Pull,
    encoding: Encoding,
}

#[derive(Default)]
struct Kept {
    /// By lane, for this step and the one before, each with the bytes of its keys.
    rows: BTreeMap<usize, (usize, Vec<Tensor>)>,
    earlier_rows: BTreeMap<usize, (usize, Vec<Tensor>)>,
    earlier_dense: Option<Bytes>,
    /// In place of those two, on a standby that has taken over and never saw the pulls.
    overwritten: Option<Overwritten>,
    bytes: usize,
}

/// The weights that one step changed, as they were before it.
pub(super) struct Overwritten {
    /// By table, then by key.
    rows: Vec<HashMap<u64, Vec<f32>>>,
    dense: Bytes,
}

impl Overwritten {
    /// Just before these rows and shares change.
    pub fn by(
        changed: &[Records],
        shares: &[usize],
        store: &mut Store,
        workers: &Workers,
    ) -> Result<Self, Failure> {
        let mut rows = vec![HashMap::new(); store.weights.tables.len()];
        for records in changed {
            let Incoming { table, keys, .. } = store.read_records(records)?;
            let (before, _) = store.rows(workers, table, bytemuck::cast_slice(&keys), false)?;
            let before = before.chunks(store.weights.tables[table].spec().dim).map(Vec::from);
            rows[table].extend(keys.into_iter().zip(before));
        }
        Ok(Self { rows, dense: store.dense_bytes(workers, shares) })
    }

    fn pull(
        &self,
        keys: &[Bytes],
        encoding: Encoding,
        current: &mut Current,
    ) -> Result<Vec<Tensor>, Failure> {
        let table = |(table, (keys, before)): (usize, (&Bytes, &HashMap<u64, Vec<f32>>))| {
            let (mut rows, _) = current.store.rows(current.workers, table, keys, false)?;
            let dim = current.store.weights.tables[table].spec().dim;
            for (key, row) in from_bytes(keys).unwrap_or_default().iter().zip(rows.chunks_mut(dim))
            {
                before.get(key).into_iter().for_each(|before| row.copy_from_slice(before));
            }
            Ok(Tensor::encode(rows, encoding))
        };
        keys.iter().zip(&self.rows).enumerate().map(table).collect()
    }
}

/// The weights, as a pull finds them.
pub(super) struct Current<'a> {
    pub store: &'a mut Store,
    pub workers: &'a Workers,
    pub shares: &'a [usize],
    /// How many updates of the pass they hold, and how many batches.
    pub updates: u64,
    pub version: u64,
    /// A trainer gets new dense weights once in this many batches, or sooner if its bound demands it.
    pub concurrency: u64,
    /// Given to geo trainers, which also take the optimizer state that they add to.
    pub rate_factors: Option<[f32; 2]>,
}

impl Answers {
    pub fn new(pass: Option<PassId>, group: u32, lanes: usize, keeps: bool) -> Self {
        Self {
            pass,
            group,
            waiting: (0..lanes).map(|_| VecDeque::new()).collect(),
            due: BTreeSet::new(),
            unfetched: BTreeSet::new(),
            dense_sent: BTreeMap::new(),
            replies: BTreeMap::new(),
            kept: keeps.then(Kept::default),
            waiting_bytes: 0,
            most_bytes: 0,
        }
    }

    /// Forgets the pulls that wait, and what each trainer has.
    pub fn resume(&mut self, pass: Option<PassId>) {
        *self = Self {
            kept: self.kept.take(),
            ..Self::new(pass, self.group, self.waiting.len(), false)
        };
    }

    pub fn inherit(&mut self, overwritten: Option<Overwritten>) {
        if let Some(kept) = &mut self.kept {
            kept.overwritten = overwritten;
        }
    }

    /// Answers at once in geo, or if that batch's push is here already: another server cannot go
    /// on without its replay, so no bound on memory may hold it back. Otherwise the pull waits.
    pub fn take(
        &mut self,
        (from, mut pull, encoding): (PeerId, Pull, Encoding),
        lane: &mut Lane,
        current: &mut Current,
        out: &mut Actions,
    ) -> Result<(), Failure> {
        let (number, is_past) = (pull.lane as usize, pull.batch < lane.applied.batches);
        if is_past && self.answer_as_before((from, &pull, encoding), current, out)? {
            return Ok(());
        }
        if pull.batch < lane.received.batches || current.rate_factors.is_some() {
            return self.answer(Waiting { from, pull, encoding }, lane, current, out);
        }
        if self.waiting[number].len() >= MAX_IN_FLIGHT {
            return Err(Failure::other(format!(
                "refused a pull: its lane already has {MAX_IN_FLIGHT} waiting"
            )));
        }
        // Copies, lest they keep the push that they came with alive.
        pull.keys.iter_mut().for_each(|keys| {
            *keys = to_bytes(from_bytes::<u64>(keys).unwrap_or_default().into_owned())
        });
        self.waiting_bytes += bytes_of(&pull);
        // The rows go out, and come back as gradients with their keys and counts.
        self.most_bytes =
            self.most_bytes.max(2 * (current.store.row_bytes(&pull.keys) + bytes_of(&pull)));
        self.waiting[number].push_back(Waiting { from, pull, encoding });
        self.unfetched.extend(current.store.budget.is_some().then_some(number));
        self.wake(number);
        Ok(())
    }

    /// Readies the rows of the first pulls that still wait, as far as those may be in flight.
    pub fn fetch_ahead(&mut self, store: &mut Store, workers: &Workers) -> Result<(), Failure> {
        let mut room = store.budget.as_ref().map_or(0, |it| it.limit.in_flight as usize / 2);
        for lane in std::mem::take(&mut self.unfetched) {
            let Some(Waiting { pull, .. }) = self.waiting[lane].back() else { continue };
            let Some(left) = room.checked_sub(store.row_bytes(&pull.keys)) else { break };
            store.fetch_ahead(workers, &pull.keys)?;
            room = left;
        }
        Ok(())
    }

    /// Looks at this lane's pulls again at the next [`answer_due`](Self::answer_due).
    pub fn wake(&mut self, lane: usize) {
        if let Some(Waiting { pull, .. }) = self.waiting[lane].front() {
            // An empty batch takes no memory. After a failover, a server that is a step behind may
            // need it before any other lane can go on.
            self.due.insert((if pull.is_empty { 0 } else { lane }, lane));
        }
    }

    /// In lane order, for the lanes before `end`. With `limits`, only for batches below those.
    pub fn answer_due(
        &mut self,
        lanes: &mut [Lane],
        (end, limits): (usize, Option<&[u64]>),
        current: &mut Current,
        out: &mut Actions,
    ) -> Result<(), Failure> {
        while let Some(&(_, number)) = self.due.first().filter(|(place, _)| *place < end) {
            self.due.pop_first();
            let (lane, limit) =
                (&mut lanes[number], limits.map_or(u64::MAX, |limits| limits[number]));
            let applied = lane.applied.batches;
            while let Some(waiting) = self.waiting[number]
                .pop_front_if(|it| it.pull.after <= applied && it.pull.batch < limit)
            {
                self.waiting_bytes -= bytes_of(&waiting.pull);
                self.answer(waiting, lane, current, out)?;
            }
        }
        Ok(())
    }

    /// Tells a geo trainer that its push is in.
    pub fn confirm(&mut self, to: PeerId, push: u64) {
        self.replies.entry(to).or_default().0.applied = Some(push);
    }

    /// One message to each trainer.
    pub fn send(&mut self, out: &mut Actions) {
        while let Some((to, (reply, _))) = self.replies.pop_first() {
            out.send(to, Message::Reply(Reply { pass: self.pass, group: self.group, ..reply }));
        }
    }

    /// Call it just before a step is applied.
    pub fn end_step(&mut self, current: &mut Current) {
        if let Some(kept) = &mut self.kept {
            let dense = Some(current.store.dense_bytes(current.workers, current.shares));
            *kept = Kept {
                earlier_rows: std::mem::take(&mut kept.rows),
                earlier_dense: dense,
                ..Kept::default()
            };
        }
    }

    /// A push of examples for this step shows that every server has applied the one before.
    pub fn drop_earlier_step(&mut self) {
        if let Some(kept) = &mut self.kept {
            (kept.earlier_rows, kept.earlier_dense, kept.overwritten) = Default::default();
        }
    }

    pub fn drop_lane(&mut self, lane: usize) {
        self.waiting_bytes -=
            self.waiting[lane].drain(..).map(|waiting| bytes_of(&waiting.pull)).sum::<usize>();
    }

    pub fn forget(&mut self, trainer: PeerId) {
        self.dense_sent.remove(&trainer);
    }

    pub fn bytes(&self) -> usize {
        self.waiting_bytes + self.kept.as_ref().map_or(0, |kept| kept.bytes)
    }

    fn answer(
        &mut self,
        Waiting { from, pull, encoding }: Waiting,
        lane: &mut Lane,
        current: &mut Current,
        out: &mut Actions,
    ) -> Result<(), Failure> {
        let Current { store, workers, shares, version, rate_factors, .. } = current;
        let (tables, hints) = store.pull(workers, &pull.keys, rate_factors.is_some(), encoding)?;
        let bytes = tables.iter().map(|rows| rows.values.len()).sum::<usize>();
        if pull.batch >= lane.received.batches {
            lane.note_pull(current.updates);
            // A trade's keys are not those of its pulls.
            if rate_factors.is_none()
                && lane.hints.len() < MAX_IN_FLIGHT
                && !store.has_large_steps()
            {
                lane.hints.push_back((pull.batch, hints));
            }
            if let Some(kept) = &mut self.kept {
                kept.rows.insert(pull.lane as usize, (bytes_of(&pull), tables.clone()));
                kept.bytes += bytes;
            }
        }
        let sends_dense = match (pull.dense(), self.dense_sent.get(&from)) {
            (Dense::Never, _) => false,
            (Dense::IfStale, Some(&sent)) => {
                sent < lane.version_with(pull.after) || *version - sent >= current.concurrency
            }
            _ => true,
        };
        let (reply, reply_bytes) = self.replies.entry(from).or_default();
        if sends_dense {
            self.dense_sent.insert(from, *version);
            reply.dense = Some(store.dense_bytes(workers, shares));
            reply.rate_factors = rate_factors.map_or_else(Vec::new, Vec::from);
        }
        reply.rows.push(Rows { number: pull.number, lane: pull.lane, tables });
        *reply_bytes += bytes;
        if *reply_bytes >= REPLY_BYTES {
            self.send(out);
        }
        Ok(())
    }

    /// False if no such answer is kept, as when a restarted program feeds another batch.
    fn answer_as_before(
        &mut self,
        (to, pull, encoding): (PeerId, &Pull, Encoding),
        current: &mut Current,
        out: &mut Actions,
    ) -> Result<bool, Failure> {
        let (tables, dense) = match &self.kept {
            Some(Kept { overwritten: Some(before), .. }) => {
                (before.pull(&pull.keys, encoding, current)?, before.dense.clone())
            }
            Some(Kept { earlier_rows, earlier_dense: Some(dense), .. }) => {
                match earlier_rows.get(&(pull.lane as usize)) {
                    Some((keys, tables)) if *keys == bytes_of(pull) => {
                        (tables.clone(), dense.clone())
                    }
                    _ => return Ok(false),
                }
            }
            _ => return Ok(false),
        };
        let rows = vec![Rows { number: pull.number, lane: pull.lane, tables }];
        let (pass, group, dense) = (self.pass, self.group, Some(dense));
        // In a message of its own, since its dense weights are not those of any other rows.
        self.send(out);
        self.dense_sent.remove(&to);
        out.send(to, Message::Reply(Reply { pass, group, rows, dense, ..Reply::default() }));
        Ok(true)
    }
}

fn bytes_of(pull: &Pull) -> usize {
    pull.keys.iter().map(Bytes::len).sum()
}
