//! One server's side of the protocol. Pushes are only staged until the coordinator commits them,
//! so every server applies the same updates in the same order, and any point in that order is a
//! consistent cut.

use std::collections::{BTreeMap, VecDeque};
use std::path::PathBuf;

use oarlock_table::Workers;
use oarlock_table::saved::{Saved, SavedError, Snapshot, SnapshotKind};
use oarlock_wire::proto::pull::Dense;
use oarlock_wire::proto::write_part::Kind;
use oarlock_wire::proto::{
    Applied, Commit, Deal, Fence, Fenced, Load, Loaded, Pull, Push, Rows, Staged, WritePart,
};
use oarlock_wire::{Failure, MAX_IN_FLIGHT, MAX_LANES, Message};

use crate::blueprint::Blueprint;
use crate::disk::{self, DiskJob, Folders};
use crate::node::{Effect, Effects, LinkId};
use crate::store::Store;

/// Blocks on their way to the disk at once.
const BLOCKS_IN_FLIGHT: usize = 4;
/// Old rows that updates may set aside for a snapshot before they wait for the disk.
const MAX_BACKLOG_BYTES: usize = 32 << 20;

pub(crate) struct Host {
    blueprint: Blueprint,
    folders: Folders,
    workers: Workers,
    generation: u64,
    /// `None` until a generation is loaded.
    store: Option<Store>,
    round: Option<Round>,
    /// The coordinator's orders, which wait here while a snapshot's backlog is too large.
    orders: VecDeque<Message>,
    writing: Option<Writing>,
    /// Names sort by age.
    last_part: String,
}

/// Everything that belongs to one deal of the lanes.
struct Round {
    deal: Deal,
    /// For each lane, how many batches have been pulled for, applied, and staged or applied.
    pulled: Vec<u64>,
    applied: Vec<u64>,
    received: Vec<u64>,
    staged: BTreeMap<(u32, u64), (LinkId, Push)>,
    unreported: Vec<Push>,
    parked: Vec<VecDeque<(LinkId, Pull)>>,
    /// The job's steps, and the updates of this deal.
    job_steps: u64,
    steps: u64,
    /// For each trainer, `steps` and `applied` as they were when it last got the dense weights.
    dense_sent: BTreeMap<LinkId, (u64, Vec<u64>)>,
}

struct Writing {
    snapshot: Snapshot,
    in_flight: usize,
}

impl Host {
    pub fn new(blueprint: Blueprint, output: PathBuf) -> Self {
        let threads = match blueprint.threads {
            0 => std::thread::available_parallelism().map_or(1, usize::from),
            threads => threads,
        };
        Self {
            blueprint,
            folders: Folders::new(output),
            workers: Workers::new(threads),
            generation: 0,
            store: None,
            round: None,
            orders: VecDeque::new(),
            writing: None,
            last_part: String::new(),
        }
    }

    /// A repeated pull is dropped, and so is a stale one: its trainer has been, or will be, dealt other lanes.
    pub fn pull(&mut self, from: LinkId, pull: Pull, out: &mut Effects) -> Result<(), String> {
        let (Some(store), Some(round)) =
            (&self.store, self.round.as_mut().filter(|round| pull.deal == Some(round.deal)))
        else {
            return Ok(());
        };
        store.check_pull(&pull)?;
        let lane = pull.lane as usize;
        let parked = round.parked.get_mut(lane).ok_or("its lane does not exist")?;
        if pull.batch < round.pulled[lane] {
            return Ok(());
        }
        round.pulled[lane] = pull.batch.saturating_add(1);
        if parked.len() >= MAX_IN_FLIGHT {
            return Err(format!("its lane already has {MAX_IN_FLIGHT} pulls waiting"));
        }
        parked.push_back((from, pull));
        self.answer_pulls(lane, out);
        Ok(())
    }

    pub fn push(&mut self, from: LinkId, mut push: Push) -> Result<(), String> {
        let (Some(store), Some(round)) =
            (&self.store, self.round.as_mut().filter(|round| push.deal == Some(round.deal)))
        else {
            return Ok(());
        };
        let first = *push.spans.first().ok_or("it names no batch")?;
        if round.received.get(first.lane as usize).is_some_and(|&received| first.end <= received) {
            return Ok(());
        }
        let is_next = |lane: u32, batch| round.received.get(lane as usize) == Some(&batch);
        if !push.spans.is_sorted_by(|a, b| a.lane < b.lane)
            || !push
                .spans
                .iter()
                .all(|span| span.first < span.end && is_next(span.lane, span.first))
        {
            return Err("it does not hold its lanes' next batches".into());
        }
        if round.staged.range((first.lane, 0)..=(first.lane, u64::MAX)).count() >= MAX_IN_FLIGHT {
            return Err(format!("its lane already has {MAX_IN_FLIGHT} pushes waiting"));
        }
        if let Some(update) = &mut push.update {
            if push.examples == 0 {
                return Err("it has an update but no examples".into());
            }
            store.admit(update)?;
        }
        push.spans.iter().for_each(|span| round.received[span.lane as usize] = span.end);
        let report = Push {
            spans: push.spans.clone(),
            examples: push.examples,
            outcome: push.outcome.take(),
            ..Push::default()
        };
        round.unreported.push(report);
        round.staged.insert((first.lane, first.first), (from, push));
        Ok(())
    }

    /// One report of all that was staged since the last, so that a busy server sends few.
    pub fn take_staged(&mut self) -> Option<Message> {
        let round = self.round.as_mut().filter(|round| !round.unreported.is_empty())?;
        Some(Message::Staged(Staged {
            deal: Some(round.deal),
            pushes: std::mem::take(&mut round.unreported),
        }))
    }

    pub fn order(&mut self, order: Message, out: &mut Effects) -> Result<(), Failure> {
        if let Message::Load(load) = &order {
            return self.load(load, out);
        }
        self.orders.push_back(order);
        self.obey(out)
    }

    /// The link to the coordinator broke, so a new generation will follow.
    pub fn stand_by(&mut self) {
        (self.round, self.writing, self.store) = (None, None, None);
        (self.generation, self.last_part) = (0, String::new());
        self.orders.clear();
    }

    pub fn is_writing(&self, name: &str) -> bool {
        self.store.is_some() && self.last_part == name
    }

    pub fn block_written(&mut self, name: &str, out: &mut Effects) -> Result<(), Failure> {
        if let Some(writing) = self.writing.as_mut().filter(|_| self.last_part == name) {
            writing.in_flight -= 1;
            self.write_blocks(out);
        }
        self.obey(out)
    }

    fn obey(&mut self, out: &mut Effects) -> Result<(), Failure> {
        while !self.is_congested()
            && let Some(order) = self.orders.pop_front()
        {
            match order {
                Message::Fence(fence) => self.fence(fence, out),
                Message::Commit(commit) => self.commit(commit, out)?,
                Message::WritePart(part) => self.write_part(part, out)?,
                _ => {
                    return Err(Failure::other(
                        "the coordinator sent a message that is not for servers",
                    ));
                }
            }
        }
        Ok(())
    }

    fn is_congested(&self) -> bool {
        self.writing.is_some()
            && self
                .store
                .as_ref()
                .is_some_and(|store| Snapshot::backlog(&store.tables) > MAX_BACKLOG_BYTES)
    }

    fn load(&mut self, load: &Load, out: &mut Effects) -> Result<(), Failure> {
        if load.generation <= self.generation {
            return Ok(());
        }
        self.stand_by();
        self.generation = load.generation;
        let Blueprint { server, servers, .. } = self.blueprint;
        self.folders.check_probe(load.probe)?;
        let mut store = Store::new(self.blueprint.clone());
        let restored = match load.checkpoint.as_str() {
            "" => Ok(()),
            name => Saved::open(&self.folders.checkpoint(name)?).and_then(|saved| {
                saved.restore(server, servers, &mut store.dense, &mut store.tables)
            }),
        };
        let damage = match restored {
            Ok(()) => String::new(),
            Err(damage @ SavedError::Damaged { .. }) => damage.to_string(),
            Err(error) => return Err(disk::failure(error)),
        };
        self.store = damage.is_empty().then_some(store);
        out.report(Message::Loaded(Loaded { generation: load.generation, damage }));
        Ok(())
    }

    fn fence(&mut self, Fence { deal, lanes, steps }: Fence, out: &mut Effects) {
        let is_newer = |deal: &Deal| {
            deal.generation == self.generation
                && self.round.as_ref().is_none_or(|round| deal.lease > round.deal.lease)
        };
        let Some(deal) = deal.filter(is_newer) else { return };
        let lanes = lanes.min(MAX_LANES) as usize;
        self.round = Some(Round {
            deal,
            pulled: vec![0; lanes],
            applied: vec![0; lanes],
            received: vec![0; lanes],
            staged: BTreeMap::new(),
            unreported: Vec::new(),
            parked: vec![VecDeque::new(); lanes],
            job_steps: steps,
            steps: 0,
            dense_sent: BTreeMap::new(),
        });
        out.report(Message::Fenced(Fenced { deal: Some(deal) }));
    }

    fn commit(&mut self, commit: Commit, out: &mut Effects) -> Result<(), Failure> {
        let (Some(store), Some(round)) =
            (&mut self.store, self.round.as_mut().filter(|round| commit.deal == Some(round.deal)))
        else {
            return Ok(());
        };
        let mut lanes = Vec::new();
        for step in commit.steps {
            let mut pushes = Vec::new();
            // A push that is no longer staged was committed by an earlier copy of this message.
            for (id, (from, push)) in step
                .pushes
                .iter()
                .filter_map(|id| Some((id, round.staged.remove(&(id.lane, id.batch))?)))
            {
                push.spans.iter().for_each(|span| round.applied[span.lane as usize] = span.end);
                lanes.extend(push.spans.iter().map(|span| span.lane as usize));
                pushes.push(push);
                if self.blueprint.mode.is_geo() {
                    out.send(
                        from,
                        Message::Applied(Applied { deal: commit.deal, push: Some(*id) }),
                    );
                }
            }
            round.steps += u64::from(pushes.iter().any(|push| push.update.is_some()));
            store.apply(&self.workers, &pushes, round.job_steps)?;
            round.job_steps = step.steps.max(round.job_steps);
        }
        lanes.into_iter().for_each(|lane| self.answer_pulls(lane, out));
        Ok(())
    }

    fn answer_pulls(&mut self, lane: usize, out: &mut Effects) {
        let (Some(store), Some(round)) = (&mut self.store, &mut self.round) else { return };
        while round.parked[lane].front().is_some_and(|(_, pull)| pull.after <= round.applied[lane])
            && let Some((from, pull)) = round.parked[lane].pop_front()
        {
            let wants_dense = match (pull.dense(), round.dense_sent.get(&from)) {
                (Dense::Never, _) => false,
                (Dense::IfStale, Some((steps, applied))) => {
                    // Once in as many updates as there are lanes, and whenever the bound demands it.
                    round.steps > *steps
                        && (applied[lane] < pull.after
                            || round.steps - steps >= applied.len() as u64)
                }
                _ => true,
            };
            if wants_dense {
                round.dense_sent.insert(from, (round.steps, round.applied.clone()));
            }
            let factors = (wants_dense && pull.with_state)
                .then(|| self.blueprint.rate_factors(round.job_steps));
            let (tables, dense) =
                (store.pull(&self.workers, &pull), wants_dense.then(|| store.dense_bytes()));
            out.send(
                from,
                Message::Rows(Rows {
                    deal: pull.deal,
                    lane: pull.lane,
                    batch: pull.batch,
                    tables,
                    dense,
                    rate_factors: factors.map_or_else(Vec::new, Vec::from),
                }),
            );
        }
    }

    fn write_part(&mut self, part: WritePart, out: &mut Effects) -> Result<(), Failure> {
        let Some(store) = self.store.as_mut().filter(|_| part.name > self.last_part) else {
            return Ok(());
        };
        let kind = match part.kind() {
            Kind::Model => SnapshotKind::Model,
            Kind::Full => SnapshotKind::Full,
            Kind::Incremental => SnapshotKind::Incremental,
        };
        let folder = self.folders.partial(&part.name)?;
        self.writing = Some(Writing {
            snapshot: Snapshot::begin(kind, &store.dense, &mut store.tables),
            in_flight: 0,
        });
        self.last_part.clone_from(&part.name);
        out.push(Effect::Disk(DiskJob::begin_part(part.name, folder, self.blueprint.server)));
        self.write_blocks(out);
        Ok(())
    }

    fn write_blocks(&mut self, out: &mut Effects) {
        let (Some(store), Some(writing)) = (&mut self.store, &mut self.writing) else { return };
        while writing.in_flight < BLOCKS_IN_FLIGHT {
            let Some(block) = writing.snapshot.next_block(&mut store.tables) else {
                self.writing = None;
                return out.push(Effect::Disk(DiskJob::finish_part()));
            };
            writing.in_flight += 1;
            out.push(Effect::Disk(DiskJob::write_block(block)));
        }
    }
}
