//! One server's weights in a job. It follows the coordinator's orders, which concern generations,
//! passes, leases and saves, and decides alone about every batch.

use std::collections::BTreeMap;
use std::time::Duration;

use oarlock_storage::saved::{Destination, Saved, SavedError, SnapshotKind};
use oarlock_storage::{Folders, WarmStart, failure};
use oarlock_table::{Publication, SparseTable, Workers};
use oarlock_wire::proto::tensor::Encoding;
use oarlock_wire::proto::{
    Edit, Exchange, Found, Leaving, Load, Loaded, Lookup, PartWritten, ShardMap, Vitals, WritePart,
    edit, write_part,
};
use oarlock_wire::{Failure, Message, PeerId};

use crate::config::JobConfig;
use crate::disk::PartEvent;
use crate::memory::release_freed_memory;
use crate::pass::{Pass, Workplace};
use crate::saving::Saving;
use crate::service::Actions;
use crate::store::Store;
use crate::weights::ServerPlan;

pub(crate) struct Host {
    plan: ServerPlan,
    config: JobConfig,
    workers: Workers,
    shard_map: ShardMap,
    /// `None` until a generation is loaded.
    store: Option<Store>,
    pass: Option<Pass>,
    /// A trainer waits for one at a time.
    lookups: BTreeMap<PeerId, Lookup>,
    saving: Saving,
    part_name: String,
    /// Whether the coordinator has been told that the rows do not fit.
    is_full: bool,
}

impl Host {
    pub fn new(plan: ServerPlan, config: JobConfig) -> Self {
        let threads = match plan.threads {
            0 => std::thread::available_parallelism().map_or(1, usize::from),
            threads => threads,
        };
        Self {
            plan,
            config,
            workers: Workers::new(threads),
            shard_map: ShardMap::default(),
            store: None,
            pass: None,
            lookups: BTreeMap::new(),
            saving: Saving::default(),
            part_name: String::new(),
            is_full: false,
        }
    }

    pub fn exchange(
        &mut self,
        from: PeerId,
        exchange: Exchange,
        now: Duration,
        out: &mut Actions,
    ) -> Result<(), Failure> {
        // One of another pass is dropped: its trainer has been, or will be, given other lanes.
        let pass = self.pass.as_mut().filter(|pass| exchange.pass == pass.id);
        let (Some(store), Some(pass)) = (&mut self.store, pass) else { return Ok(()) };
        if exchange.map_version != self.shard_map.version {
            out.send(from, Message::ShardMap(self.shard_map.clone()));
            return Ok(());
        }
        pass.take(from, exchange, &mut Workplace { store, workers: &self.workers, now, out })?;
        self.work(now, out)
    }

    pub fn look_up(
        &mut self,
        from: PeerId,
        lookup: Lookup,
        now: Duration,
        out: &mut Actions,
    ) -> Result<(), Failure> {
        self.lookups.insert(from, lookup);
        self.work(now, out)
    }

    pub fn obey(
        &mut self,
        order: Message,
        now: Duration,
        out: &mut Actions,
    ) -> Result<(), Failure> {
        match (order, &mut self.store, &mut self.pass) {
            (Message::Load(load), ..) => self.load(load, out)?,
            // The checkpoint was damaged, and another generation follows.
            (_, None, _) => {}
            (Message::Edit(edit), ..) => self.edit(&edit)?,
            (Message::WritePart(part), ..) => self.write_part(part, out)?,
            (Message::BeginPass(begin), ..) => {
                let in_flight = self.config.memory.as_ref().map(|limit| limit.in_flight);
                self.pass = Some(Pass::new(begin, &self.plan, &self.workers, in_flight)?);
            }
            (order, Some(store), Some(pass)) => {
                pass.obey(order, &mut Workplace { store, workers: &self.workers, now, out })?
            }
            (_, _, None) => {}
        }
        self.work(now, out)
    }

    pub fn on_disk(
        &mut self,
        event: PartEvent,
        now: Duration,
        out: &mut Actions,
    ) -> Result<(), Failure> {
        let Some(store) = &mut self.store else { return Ok(()) };
        if let Some(part) = self.saving.on_disk(store, event, out)? {
            let name = self.part_name.clone();
            out.report(Message::PartWritten(PartWritten {
                name,
                bytes: part.bytes,
                checksum: part.checksum,
            }));
        }
        self.work(now, out)
    }

    pub fn tick(&mut self, now: Duration, out: &mut Actions) -> Result<(), Failure> {
        self.pass.iter_mut().for_each(|pass| pass.report_if_due(now, out));
        self.work(now, out)
    }

    pub fn forget(&mut self, peer: PeerId) {
        self.lookups.remove(&peer);
        self.pass.iter_mut().for_each(|pass| pass.forget(peer));
    }

    pub fn take_vitals(&mut self) -> Vitals {
        let (rows, table_bytes) = self.store.as_ref().map_or((0, 0), Store::size);
        Vitals {
            rows,
            table_bytes,
            ..self.pass.as_mut().map(Pass::take_staleness).unwrap_or_default()
        }
    }

    /// Gives up the weights, until the next generation.
    pub fn stand_by(&mut self) {
        self.saving.abandon();
        (self.pass, self.store, self.is_full) = (None, None, false);
    }

    /// Applies and answers all that it can.
    fn work(&mut self, now: Duration, out: &mut Actions) -> Result<(), Failure> {
        let Some(store) = &mut self.store else { return Ok(()) };
        if let Some(pass) = self.pass.as_mut().filter(|_| !self.saving.is_congested(store)) {
            pass.advance(&mut Workplace { store, workers: &self.workers, now, out })?;
        }
        self.answer_lookups(out)?;
        self.keep_within_limit(out)
    }

    fn answer_lookups(&mut self, out: &mut Actions) -> Result<(), Failure> {
        let (Some(store), pass) = (&mut self.store, self.pass.as_ref()) else { return Ok(()) };
        // One of an older pass is asked for again.
        self.lookups.retain(|_, lookup| {
            lookup.pass.is_none() || lookup.pass == pass.and_then(|pass| pass.id)
        });
        let is_due = |_: &PeerId, lookup: &mut Lookup| {
            lookup.after <= pass.map_or(0, |pass| pass.applied(lookup.lane))
        };
        for (from, lookup) in self.lookups.extract_if(.., is_due) {
            if lookup.map_version != self.shard_map.version {
                out.send(from, Message::ShardMap(self.shard_map.clone()));
                continue;
            }
            store
                .check_pull(&lookup.keys)
                .map_err(|why| Failure::other(format!("refused a pull: {why}")))?;
            let tables = store.pull(&self.workers, &lookup.keys, false, Encoding::F32)?;
            let dense = store.dense_bytes(&self.workers);
            out.send(from, Message::Found(Found { number: lookup.number, tables, dense }));
        }
        Ok(())
    }

    fn keep_within_limit(&mut self, out: &mut Actions) -> Result<(), Failure> {
        let Some(store) = self.store.as_mut().filter(|_| !self.is_full) else { return Ok(()) };
        match store.keep_within_limit(self.saving.holds_memory()) {
            Err(SavedError::NoRoom(why)) => {
                let why = format!("{why}. Running the job again resumes it from its checkpoint");
                let failure = Failure::other(why).at(format_args!("server {}", self.plan.server));
                out.report(Message::Leaving(Leaving { failure: Some(failure) }));
                self.is_full = true;
                Ok(())
            }
            kept => kept.map_err(Failure::other),
        }
    }

    /// Begins a generation: from a checkpoint, from another run's weights, or from the seed.
    fn load(&mut self, load: Load, out: &mut Actions) -> Result<(), Failure> {
        self.stand_by();
        release_freed_memory();
        self.shard_map = load.shard_map.unwrap_or_default();
        let (config, mut damage) = (&self.config, String::new());
        let folders = Folders::new(config.output.clone());
        folders.check_probe(load.probe)?;
        let mut store = Store::new(self.plan.clone(), config.memory.as_ref(), load.generation)
            .map_err(failure)?;
        if !load.checkpoint.is_empty() {
            let saved = Saved::open(&folders.checkpoint(&load.checkpoint)?);
            match saved.and_then(|saved| store.fill(|held| saved.restore(held))) {
                Err(error @ SavedError::Damaged { .. }) => damage = error.to_string(),
                restored => restored.map_err(failure)?,
            }
        } else if let Some(start) = config.warm_start() {
            replace(&mut store, &start, config, &[])?;
        }
        self.store = damage.is_empty().then_some(store);
        out.report(Message::Loaded(Loaded { generation: load.generation, damage }));
        Ok(())
    }

    /// Changes the weights between two passes, other than by training.
    fn edit(&mut self, edit: &Edit) -> Result<(), Failure> {
        let Some(store) = &mut self.store else { return Ok(()) };
        match edit.kind() {
            edit::Kind::Shrink => shrink(store)?,
            edit::Kind::Clear => store.reset(|_| true, |_| true).map_err(failure)?,
            edit::Kind::Load => {
                let start = self.config.start_from(edit.folder.clone().into(), "load");
                replace(store, &start, &self.config, &edit.only)?;
            }
        }
        release_freed_memory();
        Ok(())
    }

    fn write_part(&mut self, part: WritePart, out: &mut Actions) -> Result<(), Failure> {
        let Some(store) = &mut self.store else { return Ok(()) };
        let kind = match part.kind() {
            write_part::Kind::Model => SnapshotKind::Model,
            write_part::Kind::Base => SnapshotKind::Published(Publication::Base),
            write_part::Kind::Delta => SnapshotKind::Published(Publication::Delta),
            write_part::Kind::Full => SnapshotKind::Full,
            write_part::Kind::Incremental => SnapshotKind::Incremental,
            write_part::Kind::Shrunk => {
                shrink(store)?;
                release_freed_memory();
                SnapshotKind::Full
            }
        };
        let folder = Folders::new(self.config.output.clone()).partial(&part.name)?;
        self.part_name = part.name;
        self.saving.begin(store, kind, folder, out)
    }
}

fn shrink(store: &mut Store) -> Result<(), Failure> {
    store.weights.tables.iter_mut().try_for_each(SparseTable::shrink).map_err(failure)
}

/// Puts saved weights in place of those of the same names: all, or `only` these.
fn replace(
    store: &mut Store,
    start: &WarmStart,
    config: &JobConfig,
    only: &[String],
) -> Result<(), Failure> {
    let (saved, selection) =
        start.choose(&store.weights.plan().table_infos(true), &config.parameters, only)?;
    let is_in =
        |list: &[Option<Destination>], index| list.iter().flatten().any(|to| to.index == index);
    store
        .reset(
            |table| is_in(&selection.tables, table),
            |parameter| is_in(&selection.parameters, parameter),
        )
        .and_then(|()| store.fill(|held| saved.warm_start(held, &selection)))
        .map_err(Failure::other)
}
