//! Gives shards other holders while training goes on: to replace a lost copy, to use a new server,
//! or to drain one. The steps are in `Move`, in the wire's schema.

use std::collections::BTreeSet;
use std::time::Duration;

use bytesize::ByteSize;
use oarlock_table::SHARDS;
use oarlock_wire::Message;
use oarlock_wire::proto::r#move::Step;
use oarlock_wire::proto::{self, Moved, ShardMap};

use crate::effects::Effects;
use crate::members::Members;
use crate::placement;
use crate::watch::Watch;

/// Servers that come or go together are given this long to do so, and take one move.
const SETTLING: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(crate) struct Mover {
    current: Option<Move>,
    /// The servers' last change that a map has been looked for since, with the map's version then.
    planned: Option<(Duration, u64)>,
    not_before: Duration,
    /// Why the servers that are to hold the shards cannot.
    pub refusal: Option<String>,
}

struct Move {
    target: ShardMap,
    /// The holders under either map.
    servers: BTreeSet<usize>,
    /// The shards that get a new holder.
    shards: usize,
    step: Step,
    awaited: BTreeSet<usize>,
    /// Those that have yet to be told to copy.
    queued: Vec<usize>,
}

impl Mover {
    /// The map to move to, if the present one is not the best for the servers that are staying.
    pub fn plan(
        &mut self,
        members: &Members,
        (watch, replicas): (&Watch, usize),
        now: Duration,
    ) -> Option<ShardMap> {
        let change = Some((members.changed_at, members.map.version));
        if self.current.is_some()
            || self.planned == change
            || now < self.not_before.max(members.changed_at + SETTLING)
        {
            return None;
        }
        (self.planned, self.refusal) = (change, None);
        let holders = members.staying();
        if holders.is_empty() || placement::groups(&holders, replicas) == members.map.groups {
            return None;
        }
        let target = placement::balanced(&members.map, 0, holders, replicas);
        let most = placement::loads(&target).values().map(|[one, other]| one + other).max();
        let (bytes, room) = watch.usage(&members.map);
        let needed = bytes / SHARDS as u64 * u64::from(most.unwrap_or(0));
        let Some(room) = room.filter(|&room| needed > room) else { return Some(target) };
        let refusal = self.refusal.insert(format!(
            "on {} servers, one would hold about {} of rows, and `memory_limit` or its machine leaves it room for {}",
            target.groups.len(),
            ByteSize(needed),
            ByteSize(room)
        ));
        tracing::warn!("no shards are moved: {refusal}");
        None
    }

    pub fn begin(&mut self, target: ShardMap, probe: u64, members: &Members, out: &mut Effects) {
        let (shards, servers) =
            (placement::shards_to_copy(&members.map, &target), target.groups.len());
        members.note(
            format!("copying {shards} of {SHARDS} shards, to hold them on {servers} servers"),
            out,
        );
        let servers = BTreeSet::from_iter(members.map.servers().chain(target.servers()));
        for &server in &servers {
            let order = proto::Move {
                version: target.version,
                step: Step::Prepare.into(),
                map: Some(target.clone()),
                probe,
                is_holder: members.map.holds(server),
            };
            members.to_each([server], &Message::Move(order), out);
        }
        let (step, awaited) = (Step::Prepare, servers.clone());
        self.current = Some(Move { target, servers, shards, step, awaited, queued: Vec::new() });
    }

    /// Gives whether it was awaited.
    pub fn on_moved(&mut self, server: usize, moved: Moved) -> bool {
        let is_it = |it: &&mut Move| (it.target.version, it.step) == (moved.version, moved.step());
        self.current.as_mut().filter(is_it).is_some_and(|it| it.awaited.remove(&server))
    }

    /// Gives the new map once the servers are to switch to it. A server that reads a snapshot can move
    /// no rows out of memory, so under a limit they copy `one_by_one`, and none receives meanwhile.
    pub fn advance(
        &mut self,
        members: &Members,
        (is_level, one_by_one): (bool, bool),
        out: &mut Effects,
    ) -> Option<ShardMap> {
        let current = self.current.as_mut().filter(|it| it.awaited.is_empty())?;
        if current.step == Step::Prepare {
            (current.step, current.queued) = (Step::Copy, members.map.servers().collect());
        }
        match current.step {
            Step::Copy if !current.queued.is_empty() => {
                let first = if one_by_one { current.queued.len() - 1 } else { 0 };
                current.awaited.extend(current.queued.drain(first..));
            }
            Step::Copy if !is_level => return None,
            Step::Copy => {
                (current.step, current.awaited) = (Step::HandOver, members.map.servers().collect())
            }
            Step::HandOver => {
                (current.step, current.awaited) = (Step::Switch, current.servers.clone());
                return Some(current.target.clone());
            }
            _ => {
                self.current = None;
                return None;
            }
        }
        members.to_each(current.awaited.iter().copied(), &current.order(current.step), out);
        None
    }

    /// Another is planned, though not before this time.
    pub fn abandon(&mut self, members: &Members, not_before: Duration, out: &mut Effects) {
        if let Some(current) = self.current.take() {
            members.to_each(current.servers.iter().copied(), &current.order(Step::Abandon), out);
        }
        (self.planned, self.not_before) = (None, not_before);
    }

    /// The map that is being moved to, until the switch.
    pub fn target(&self) -> Option<&ShardMap> {
        self.current.as_ref().filter(|it| it.step != Step::Switch).map(|it| &it.target)
    }

    /// Shards whose new holders may not know yet that they are, and so could not take over.
    pub fn unconfirmed_shards(&self) -> usize {
        self.current.as_ref().filter(|it| it.step == Step::Switch).map_or(0, |it| it.shards)
    }

    /// Servers read one snapshot at a time, and no row may change but by training.
    pub fn is_busy(&self) -> bool {
        self.target().is_some()
    }

    pub fn involves(&self, server: usize) -> bool {
        self.current.as_ref().is_some_and(|it| it.servers.contains(&server))
    }

    pub fn wants_level(&self) -> bool {
        let is_copied = |it: &Move| it.awaited.is_empty() && it.queued.is_empty();
        self.current
            .as_ref()
            .is_some_and(|it| it.step == Step::HandOver || (it.step == Step::Copy && is_copied(it)))
    }

    /// Whether the map is as it is going to stay, for the servers that are here.
    pub fn is_settled(&self, members: &Members) -> bool {
        self.current.is_none() && self.planned == Some((members.changed_at, members.map.version))
    }

    pub fn awaited(&self) -> impl Iterator<Item = usize> {
        self.current.iter().flat_map(|it| it.awaited.iter().copied())
    }
}

impl Move {
    fn order(&self, step: Step) -> Message {
        let version = self.target.version;
        Message::Move(proto::Move { version, step: step.into(), ..proto::Move::default() })
    }
}
