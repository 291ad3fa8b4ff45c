//! A primary's sessions with the servers that get its updates: its standbys, and during a move,
//! those that are to hold its shards.

use std::collections::BTreeMap;
use std::time::Duration;

use oarlock_table::ShardSet;
use oarlock_wire::proto::hello::Kind;
use oarlock_wire::proto::{Copy, Forward, Hello, Records, ShardMap, Unreachable};
use oarlock_wire::{Connection, Message, Received};

use crate::events::{Effect, Event, LinkId};
use crate::service::Actions;
use crate::store::Store;

/// The messages that one server may be behind before updates wait for it.
const MAX_LAG: u64 = 12;
/// Likewise before the snapshot does, which so leaves room for updates.
const MAX_SNAPSHOT_LAG: u64 = 4;

pub(crate) struct Streams {
    hello: Hello,
    /// How long one may be without a link before the coordinator is told.
    patience: Duration,
    map_version: u64,
    /// By group.
    standbys: BTreeMap<u32, usize>,
    /// The version of the map that is being moved to, and the shards that each server needs for it.
    copies: (u64, BTreeMap<usize, ShardSet>),
    addresses: BTreeMap<u32, String>,
    streams: BTreeMap<usize, Stream>,
}

#[derive(Default)]
struct Stream {
    connection: Connection,
    session: u64,
    /// The numbers of its last update, and of its last piece of a copy.
    update: u64,
    copy: u64,
    down_since: Option<Duration>,
    /// The other server has lost what it was sent, so this can carry nothing more.
    is_broken: bool,
    /// The map under which the coordinator was last told of its trouble.
    reported: u64,
}

impl Streams {
    pub fn new(hello: &Hello, patience: Duration) -> Self {
        Self {
            hello: Hello { kind: Kind::Primary.into(), ..hello.clone() },
            patience,
            map_version: 0,
            standbys: BTreeMap::new(),
            copies: Default::default(),
            addresses: BTreeMap::new(),
            streams: BTreeMap::new(),
        }
    }

    /// Ends any copy, and the sessions that this map has no use for.
    pub fn follow(&mut self, map: &ShardMap, out: &mut Actions) {
        let own = (0..).zip(&map.groups).filter(|(_, group)| group.primary == self.hello.index);
        self.standbys = own.filter_map(|(at, group)| Some((at, group.standby? as usize))).collect();
        (self.map_version, self.addresses, self.copies) =
            (map.version, map.addresses(), Default::default());
        let is_unused =
            |server: &usize, _: &mut Stream| !self.standbys.values().any(|it| it == server);
        for (server, _) in self.streams.extract_if(.., is_unused) {
            out.effect(Effect::Close(LinkId::Stream(server)));
        }
    }

    /// From now on, each of these servers gets the rows of its shards whenever they change.
    pub fn begin_copies(&mut self, target: &ShardMap, shards: BTreeMap<usize, ShardSet>) {
        self.addresses.extend(target.addresses());
        self.copies = (target.version, shards);
    }

    pub fn wants_updates(&self, group: u32) -> bool {
        self.standbys.contains_key(&group) || !self.copies.1.is_empty()
    }

    pub fn forward(&mut self, update: Forward, store: &Store, out: &mut Actions) {
        self.copy(&update.rows, false, store, out);
        if let Some(&standby) = self.standbys.get(&update.group) {
            let stream = self.send(standby, Message::Forward(update.into()), out);
            stream.update = stream.connection.channel.sent();
        }
    }

    /// Sends each server that is to hold more its own part of these rows.
    pub fn copy(&mut self, rows: &[Records], is_snapshot: bool, store: &Store, out: &mut Actions) {
        let parts = self.copies.1.iter().map(|(&to, shards)| (to, store.select(rows, shards)));
        for (server, rows) in Vec::from_iter(parts.filter(|(_, rows)| !rows.is_empty())) {
            let copy = Copy { version: self.copies.0, rows, is_snapshot, ..Copy::default() };
            let stream = self.send(server, Message::Copy(copy), out);
            let last = if is_snapshot { &mut stream.copy } else { &mut stream.update };
            *last = stream.connection.channel.sent();
        }
    }

    pub fn hand_over(&mut self, server: usize, copy: Copy, out: &mut Actions) {
        let stream = self.send(server, Message::Copy(copy), out);
        stream.copy = stream.connection.channel.sent();
    }

    /// Whether updates must wait. If `is_strict`, they do until the group's standby has the last.
    pub fn is_behind(&self, group: u32, is_strict: bool) -> bool {
        let standby = self.standbys.get(&group).and_then(|server| self.streams.get(server));
        self.lag() >= MAX_LAG || (is_strict && standby.is_some_and(|it| it.lacks(it.update)))
    }

    pub fn has_room_for_snapshot(&self) -> bool {
        self.lag() < MAX_SNAPSHOT_LAG
    }

    pub fn have_updates_arrived(&self) -> bool {
        !self.streams.values().any(|stream| stream.lacks(stream.update))
    }

    pub fn have_copies_arrived(&self) -> bool {
        !self.streams.values().any(|stream| stream.lacks(stream.copy))
    }

    pub fn on_event(&mut self, server: usize, event: Event, now: Duration, out: &mut Actions) {
        let link = LinkId::Stream(server);
        let Some(stream) = self.streams.get_mut(&server).filter(|it| !it.is_broken) else { return };
        match event {
            Event::Message(_, message) => {
                let send = |reply| out.effect(Effect::Send(link, reply));
                if let Received::Forgotten | Received::Message(Message::Failure(_)) =
                    stream.connection.receive(message, send)
                {
                    (stream.is_broken, stream.down_since) = (true, Some(now));
                    out.effect(Effect::Close(link));
                }
            }
            Event::Closed(..) => {
                stream.connection.on_closed();
                self.dial(server, out);
            }
            _ => {}
        }
    }

    pub fn tick(&mut self, now: Duration, out: &mut Actions) {
        let map_version = self.map_version.max(self.copies.0);
        for (&server, stream) in &mut self.streams {
            if stream.connection.is_open() && !stream.is_broken {
                stream.down_since = None;
                continue;
            }
            // If that server has died, the coordinator finds out sooner by itself.
            let patience = if stream.is_broken { self.patience / 10 } else { self.patience };
            if now - *stream.down_since.get_or_insert(now) > patience
                && std::mem::replace(&mut stream.reported, map_version) != map_version
            {
                out.report(Message::Unreachable(Unreachable {
                    map_version,
                    server: server as u32,
                }));
            }
        }
    }

    fn lag(&self) -> u64 {
        let channels = self.streams.values().map(|stream| &stream.connection.channel);
        channels.map(|channel| channel.sent() - channel.acknowledged()).max().unwrap_or(0)
    }

    fn send(&mut self, server: usize, message: Message, out: &mut Actions) -> &mut Stream {
        if !self.streams.contains_key(&server) {
            self.hello.session += 1;
            self.streams
                .insert(server, Stream { session: self.hello.session, ..Stream::default() });
            self.dial(server, out);
        }
        let stream = self.streams.entry(server).or_default();
        let message = stream.connection.send_asking(message);
        message.into_iter().for_each(|it| out.effect(Effect::Send(LinkId::Stream(server), it)));
        stream
    }

    fn dial(&mut self, server: usize, out: &mut Actions) {
        let (link, address) = (LinkId::Stream(server), self.addresses.get(&(server as u32)));
        let Some((stream, address)) = self.streams.get_mut(&server).zip(address) else { return };
        out.effect(Effect::Dial(link, address.clone()));
        let hello = Hello { session: stream.session, ..self.hello.clone() };
        out.effect(Effect::Send(link, stream.connection.greet(&hello)));
    }
}

impl Stream {
    fn lacks(&self, number: u64) -> bool {
        self.connection.channel.acknowledged() < number
    }
}
