//! One server's weights in a job. It follows the coordinator's orders, which concern generations,
//! the shard map, passes, leases and saves, and decides alone about every batch.

use std::collections::BTreeMap;
use std::time::Duration;

use oarlock_storage::saved::{SavedError, SnapshotKind};
use oarlock_storage::{Folders, failure};
use oarlock_table::{Publication, ShardSet, Workers};
use oarlock_wire::proto::r#move::Step;
use oarlock_wire::proto::tensor::Encoding;
use oarlock_wire::proto::{
    Exchange, Found, Group, Hello, JobState, Leaving, Load, Loaded, Lookup, Move, Moved,
    PartWritten, ShardMap, Vitals, WritePart, write_part,
};
use oarlock_wire::{Failure, Message, PeerId};

use crate::config::JobConfig;
use crate::disk::PartEvent;
use crate::events::Event;
use crate::loading;
use crate::memory::{Budget, release_freed_memory};
use crate::moving::Moving;
use crate::pass::{Groups, Pauses, Workplace};
use crate::saving::{Part, Saving};
use crate::service::Actions;
use crate::store::Store;
use crate::streams::Streams;

/// How long a stand-alone run's disk may be silent.
const DISK_PATIENCE: Duration = Duration::from_secs(60);

pub(crate) struct Host {
    config: JobConfig,
    workers: Workers,
    /// The newest that was sent, while this server is one of its map's holders.
    state: Option<JobState>,
    /// `None` until a generation is loaded, or a move gives it shards.
    store: Option<Store>,
    groups: Option<Groups>,
    pauses: Pauses,
    streams: Streams,
    moving: Option<Moving>,
    /// By trainer and group. A trainer waits for one at a time.
    lookups: BTreeMap<(PeerId, u32), Lookup>,
    saving: Saving,
    /// The part that is being written, and when the disk last spoke of it.
    writing: Option<(WritePart, Duration)>,
    /// How often the disk has stalled since a save was whole. Each time doubles the patience with it.
    stalls: u32,
    /// Whether the coordinator has been told that the rows do not fit.
    is_full: bool,
    /// Whether rows may have come into memory since it last [settled](Self::settle).
    has_grown: bool,
}

/// Borrows only the fields that a [`Workplace`] has, or returns if there are no weights.
macro_rules! workplace {
    ($host:ident, $now:ident, $out:ident) => {{
        let Some(store) = &mut $host.store else { return Ok(()) };
        let (workers, streams, pauses) = (&$host.workers, &mut $host.streams, &mut $host.pauses);
        Workplace { store, workers, streams, pauses, now: $now, out: &mut *$out }
    }};
}

impl Host {
    /// With 0 `threads` it uses all cores.
    pub fn new(hello: &Hello, threads: usize, config: JobConfig) -> Self {
        let threads = match threads {
            0 => std::thread::available_parallelism().map_or(1, usize::from),
            threads => threads,
        };
        Self {
            workers: Workers::new(threads),
            state: None,
            store: None,
            groups: None,
            pauses: Pauses::default(),
            streams: Streams::new(hello, config.timeout.unwrap_or_default()),
            moving: None,
            lookups: BTreeMap::new(),
            saving: Saving::default(),
            writing: None,
            stalls: 0,
            is_full: false,
            has_grown: false,
            config,
        }
    }

    pub fn state(&self) -> Option<&JobState> {
        self.state.as_ref()
    }

    /// Whether that server may send its updates here.
    pub fn hears_from(&self, server: usize) -> bool {
        let is_its = |group: &Group| {
            (group.primary as usize, group.standby) == (server, Some(self.config.index as u32))
        };
        self.moving.is_some()
            || map_of(&self.state).is_some_and(|map| map.groups.iter().any(is_its))
    }

    pub fn on_new_coordinator(&mut self) {
        self.is_full = false;
    }

    pub fn exchange(
        &mut self,
        from: PeerId,
        exchange: Exchange,
        now: Duration,
        out: &mut Actions,
    ) -> Result<(), Failure> {
        // Otherwise its trainer has been, or will be, given another map and other lanes.
        if let Some((groups, map)) = self.groups.as_mut().zip(map_of(&self.state))
            && exchange.map_version == map.version
        {
            groups.take(from, exchange, &mut workplace!(self, now, out))?;
        }
        self.work(now, out)
    }

    pub fn look_up(
        &mut self,
        from: PeerId,
        lookup: Lookup,
        now: Duration,
        out: &mut Actions,
    ) -> Result<(), Failure> {
        self.lookups.retain(|(peer, _), other| *peer != from || other.number == lookup.number);
        if lookup.group < oarlock_wire::MAX_SERVERS {
            self.lookups.insert((from, lookup.group), lookup);
        }
        self.work(now, out)
    }

    /// What another server's stream has brought.
    pub fn on_stream(
        &mut self,
        from: usize,
        message: Message,
        now: Duration,
        out: &mut Actions,
    ) -> Result<(), Failure> {
        let work = &mut workplace!(self, now, out);
        match (message, &mut self.groups, &self.moving) {
            (Message::Forward(update), Some(groups), _) => groups.follow(from, *update, work)?,
            (Message::Copy(copy), _, Some(moving)) => moving.take(copy, work)?,
            _ => {}
        }
        self.has_grown = true;
        Ok(())
    }

    /// Of this server's own stream to another.
    pub fn on_stream_event(
        &mut self,
        server: usize,
        event: Event,
        now: Duration,
        out: &mut Actions,
    ) -> Result<(), Failure> {
        self.streams.on_event(server, event, now, out);
        self.work(now, out)
    }

    pub fn obey(
        &mut self,
        order: Message,
        now: Duration,
        out: &mut Actions,
    ) -> Result<(), Failure> {
        match order {
            Message::Load(load) => self.load(load, out)?,
            Message::JobState(state) => self.adopt(*state, now, out)?,
            Message::Move(order) => self.take_step(order, now, out)?,
            Message::WritePart(part) => self.write_part(part, now, out)?,
            order => {
                // Without weights the checkpoint was damaged, and another generation follows.
                let work = &mut workplace!(self, now, out);
                let Some(map) = map_of(&self.state) else { return Ok(()) };
                match (order, &mut self.groups) {
                    (Message::BeginPass(begin), Some(groups))
                        if begin.origin.is_some() && groups.origin() == begin.origin =>
                    {
                        groups.resume(begin.pass)
                    }
                    (Message::BeginPass(begin), groups) => {
                        *groups = Some(Groups::new(begin, self.config.index, map, work)?)
                    }
                    (order, Some(groups)) => groups.obey(order, work)?,
                    (_, None) => {}
                }
            }
        }
        self.work(now, out)
    }

    pub fn on_disk(
        &mut self,
        event: PartEvent,
        now: Duration,
        out: &mut Actions,
    ) -> Result<(), Failure> {
        let writing = self.writing.as_mut().filter(|_| self.saving.is_current(&event));
        let Some((store, (_, heard_at))) = self.store.as_mut().zip(writing) else { return Ok(()) };
        *heard_at = now;
        let is_the_disks = event.1.is_err();
        match self.saving.on_disk(store, event, out) {
            Ok(None) => {}
            Ok(Some(part)) => self.report_part(Ok((part.bytes, part.checksum)), out),
            Err(failure) if is_the_disks => self.report_part(Err(failure), out),
            Err(failure) => return Err(failure),
        }
        self.work(now, out)
    }

    pub fn tick(&mut self, now: Duration, out: &mut Actions) -> Result<(), Failure> {
        self.groups.iter_mut().for_each(|groups| groups.report_if_due(now, out));
        self.streams.tick(now, out);
        if let Some((_, heard_at)) = &self.writing {
            let patience = self.config.timeout.unwrap_or(DISK_PATIENCE);
            let patience = patience.saturating_mul(1 << self.stalls.min(8));
            if now - *heard_at > patience.saturating_add(self.saving.time_to_finish()) {
                let (output, seconds) = (self.config.output.display(), (now - *heard_at).as_secs());
                let stall = format!("a write to {output} has not finished in {seconds} s");
                self.stalls += 1;
                self.saving.abandon(self.store.as_mut());
                self.report_part(Err(Failure::other(stall)), out);
            }
        }
        if let Some(store) = self.store.as_mut().filter(|_| !self.saving.is_reading()) {
            store.purge().map_err(failure)?;
        }
        self.work(now, out)
    }

    /// Moves rows to and from the disk. Its replies have left, so the trainers compute meanwhile.
    pub fn settle(&mut self, out: &mut Actions) -> Result<(), Failure> {
        if !std::mem::take(&mut self.has_grown) {
            return Ok(());
        }
        if let Some((groups, store)) = self.groups.as_mut().zip(self.store.as_mut()) {
            groups.fetch_ahead(store, &self.workers)?;
        }
        self.keep_within_limit(out)
    }

    pub fn forget(&mut self, peer: PeerId) {
        self.lookups.retain(|&(from, _), _| from != peer);
        self.groups.iter_mut().for_each(|groups| groups.forget(peer));
    }

    pub fn take_vitals(&mut self) -> Vitals {
        let (rows, table_bytes) = self.store.as_ref().map_or((0, 0), Store::size);
        let budget = self.store.as_ref().and_then(|store| store.budget.as_ref());
        Vitals {
            rows,
            table_bytes,
            room: budget.map_or(self.config.room, Budget::capacity),
            ..self.groups.as_mut().map(Groups::take_vitals).unwrap_or_default()
        }
    }

    /// Gives up the weights.
    pub fn stand_by(&mut self, out: &mut Actions) {
        self.saving.abandon(None);
        self.streams.follow(&ShardMap::default(), out);
        (self.state, self.store, self.groups, self.moving, self.writing) = Default::default();
        self.is_full = false;
        release_freed_memory();
    }

    /// Applies and answers all that it can.
    fn work(&mut self, now: Duration, out: &mut Actions) -> Result<(), Failure> {
        if self.moving.as_ref().is_some_and(|moving| moving.step == Some(Step::Prepare))
            && !self.store.as_ref().is_some_and(Store::is_purging)
        {
            self.hold()?;
            out.reports.extend(self.moving.as_mut().and_then(Moving::finish_step));
        }
        let work = &mut workplace!(self, now, out);
        if let Some(groups) = self.groups.as_mut().filter(|_| !self.saving.is_congested(work.store))
        {
            groups.advance(work)?;
        }
        self.moving.iter_mut().try_for_each(|moving| moving.advance(&mut self.saving, work))?;
        self.has_grown = true;
        let must_evict_first = work.store.has_large_steps();
        self.answer_lookups(out)?;
        if must_evict_first { self.keep_within_limit(out) } else { Ok(()) }
    }

    fn answer_lookups(&mut self, out: &mut Actions) -> Result<(), Failure> {
        let Some((store, map)) = self.store.as_mut().zip(map_of(&self.state)) else {
            return Ok(());
        };
        let pass = |group| self.groups.as_ref().and_then(|groups| groups.pass(group));
        // One of an older map or pass is asked for again.
        self.lookups.retain(|_, lookup| {
            let id = pass(lookup.group).and_then(|pass| pass.id);
            lookup.map_version > map.version
                || (lookup.map_version == map.version
                    && (lookup.pass.is_none() || lookup.pass == id))
        });
        let is_due = |_: &_, lookup: &mut Lookup| {
            lookup.map_version == map.version
                && lookup.after <= pass(lookup.group).map_or(0, |pass| pass.applied(lookup.lane))
        };
        for ((from, group), lookup) in self.lookups.extract_if(.., is_due) {
            store
                .check_pull(&lookup.keys)
                .map_err(|why| Failure::other(format!("refused a pull: {why}")))?;
            let (tables, _) = store.pull(&self.workers, &lookup.keys, false, Encoding::F32)?;
            let dense = store.dense_bytes(&self.workers, &map.shares_of(group));
            out.send(from, Message::Found(Found { number: lookup.number, group, tables, dense }));
        }
        Ok(())
    }

    fn keep_within_limit(&mut self, out: &mut Actions) -> Result<(), Failure> {
        let Some(store) = self.store.as_mut().filter(|_| !self.is_full) else { return Ok(()) };
        // Rows that are about to go must not push others out.
        while store.is_purging() && store.is_over_limit() && !self.saving.is_reading() {
            store.purge().map_err(failure)?;
        }
        match store.keep_within_limit(self.saving.holds_memory()) {
            Err(SavedError::NoRoom(why)) => {
                let why = format!("{why}. Running the job again resumes it from its checkpoint");
                let failure = Failure::other(why).at(format_args!("server {}", self.config.index));
                out.report(Message::Leaving(Leaving { failure: Some(failure) }));
                self.is_full = true;
                Ok(())
            }
            kept => kept.map_err(Failure::other),
        }
    }

    fn sound<'a>(&self, map: &'a Option<ShardMap>) -> Result<&'a ShardMap, Failure> {
        let map = map.as_ref().filter(|map| map.is_sound(self.config.shares));
        map.ok_or_else(|| Failure::other("the coordinator sent a shard map that is not this job's"))
    }

    fn begin_empty(
        &mut self,
        generation: u64,
        probe: u64,
        out: &mut Actions,
    ) -> Result<(), Failure> {
        self.stand_by(out);
        Folders::new(self.config.output.clone()).check_probe(probe)?;
        let store = Store::new(self.config.plan(&[])?, self.config.memory.as_ref(), generation);
        self.store.insert(store.map_err(failure)?).shards = ShardSet::of(|_| false);
        Ok(())
    }

    /// Has the store keep what the map gives this server, and what a move is to give it.
    fn hold(&mut self) -> Result<(), Failure> {
        let own = self.config.index;
        let maps =
            || map_of(&self.state).into_iter().chain(self.moving.iter().map(|it| &it.target));
        let shards = ShardSet::of(|at| maps().any(|map| map.group_of_shard(at).is_held_by(own)));
        let is_held = |&at: &usize| maps().any(|map| map.group_of_share(at).is_held_by(own));
        let plan = self.config.plan(&Vec::from_iter((0..self.config.shares).filter(is_held)))?;
        if let Some(store) = &mut self.store {
            store.hold(shards, plan);
        }
        Ok(())
    }

    /// Begins a generation: from a checkpoint, from another run's weights, or from the seed.
    fn load(&mut self, load: Load, out: &mut Actions) -> Result<(), Failure> {
        let state = *load.state.unwrap_or_default();
        let map = self.sound(&state.map)?;
        let generation = map.generation();
        self.begin_empty(generation, load.probe, out)?;
        self.streams.follow(map, out);
        self.state = Some(state);
        self.hold()?;
        let Some(store) = &mut self.store else { return Ok(()) };
        let damage = loading::fill(store, &self.config, &load.checkpoint)?;
        self.store.take_if(|_| damage.is_some());
        out.report(Message::Loaded(Loaded { generation, damage: damage.unwrap_or_default() }));
        Ok(())
    }

    /// Follows a new state of the job. With a new map, a standby may become a primary.
    fn adopt(&mut self, state: JobState, now: Duration, out: &mut Actions) -> Result<(), Failure> {
        let (own, map) = (self.config.index, self.sound(&state.map)?.clone());
        if self.moving.as_ref().is_some_and(|moving| moving.target.version == map.version) {
            out.report(Message::Moved(Moved { version: map.version, step: Step::Switch.into() }));
        }
        if !map.holds(own) || self.store.is_none() {
            self.stand_by(out);
            self.pauses.leave();
            return Ok(());
        }
        let edits = self.state.as_ref().map_or(u64::MAX, |state| state.edits);
        let edit = state.edit.clone().filter(|_| state.edits > edits);
        let is_new = map_of(&self.state).is_none_or(|old| old.version != map.version);
        let mut work = workplace!(self, now, out);
        if let Some(groups) =
            self.groups.take_if(|groups| state.pass.is_none() || groups.origin() != state.pass)
        {
            groups.finish(&mut work)?;
        }
        self.state = Some(state);
        if is_new {
            self.saving.abandon(Some(work.store));
            work.streams.follow(&map, work.out);
            (self.moving, self.writing) = (None, None);
            self.groups.iter_mut().try_for_each(|groups| groups.fail_over(own, &map, &mut work))?;
            self.hold()?;
        }
        if let Some((edit, store)) = edit.zip(self.store.as_mut()) {
            // The rest of a checkpoint that has failed on another server.
            self.saving.abandon(Some(store));
            self.writing = None;
            loading::edit(store, &self.config, &edit)?;
        }
        Ok(())
    }

    fn take_step(&mut self, order: Move, now: Duration, out: &mut Actions) -> Result<(), Failure> {
        let is_current = self.moving.as_ref().is_some_and(|it| it.target.version == order.version);
        match order.step() {
            Step::Prepare => {
                let target = self.sound(&order.map)?.clone();
                // What it has, if anything, is from before it was replaced.
                if !order.is_holder {
                    self.begin_empty(target.version, order.probe, out)?;
                    self.pauses.leave();
                }
                self.end_move(out)?;
                self.moving = Some(Moving { target, step: Some(Step::Prepare) });
            }
            Step::Abandon if is_current => self.end_move(out)?,
            step @ (Step::Copy | Step::HandOver) if is_current => {
                let Some(moving) = &mut self.moving else { return Ok(()) };
                moving.step = Some(step);
                if let Some(map) = map_of(&self.state) {
                    let (work, own) = (&mut workplace!(self, now, out), self.config.index);
                    moving.begin_step(step, (own, map), &mut self.saving, work)?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Also ends any save, which has then failed elsewhere.
    fn end_move(&mut self, out: &mut Actions) -> Result<(), Failure> {
        self.saving.abandon(self.store.as_mut());
        self.writing = None;
        self.streams.follow(map_of(&self.state).unwrap_or(&ShardMap::default()), out);
        self.moving.take().map_or(Ok(()), |_| self.hold())
    }

    fn write_part(
        &mut self,
        order: WritePart,
        now: Duration,
        out: &mut Actions,
    ) -> Result<(), Failure> {
        let Some((store, map)) = self.store.as_mut().zip(map_of(&self.state)) else {
            return Ok(());
        };
        let own = self.config.index;
        let is_own = |group: Group| group.primary as usize == own;
        let shares = (0..map.shares.len()).filter(|&share| is_own(map.group_of_share(share)));
        let part = Part {
            kind: match order.kind() {
                write_part::Kind::Model => SnapshotKind::Model,
                write_part::Kind::Base => SnapshotKind::Published(Publication::Base),
                write_part::Kind::Delta => SnapshotKind::Published(Publication::Delta),
                write_part::Kind::Full => SnapshotKind::Full,
                write_part::Kind::Incremental => SnapshotKind::Incremental,
            },
            compact: oarlock_storage::saved::Compact::of(order.compact()),
            folder: Folders::new(self.config.output.clone()).partial(&order.name)?,
            number: map.servers().take_while(|&server| server < own).count(),
            shards: ShardSet::of(|shard| is_own(map.group_of_shard(shard))),
            shares: &Vec::from_iter(shares),
        };
        self.stalls = if order.is_retry { self.stalls } else { 0 };
        self.writing = Some((order, now));
        self.saving.begin(store, part, out)
    }

    fn report_part(&mut self, outcome: Result<(u64, u64), Failure>, out: &mut Actions) {
        let Some((WritePart { name, .. }, _)) = self.writing.take() else { return };
        let (bytes, checksum) = outcome.clone().unwrap_or_default();
        let failure = outcome.err().map(|it| it.at(format_args!("server {}", self.config.index)));
        out.report(Message::PartWritten(PartWritten { name, bytes, checksum, failure }));
    }
}

fn map_of(state: &Option<JobState>) -> Option<&ShardMap> {
    state.as_ref()?.map.as_ref()
}
