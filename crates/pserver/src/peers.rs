//! The sessions of the processes that have dialled this server. A session outlives its links, so a
//! connection that is reset loses nothing.

use std::collections::BTreeMap;
use std::time::Duration;

use oarlock_wire::proto::hello::Kind;
use oarlock_wire::proto::{Hello, Welcome};
use oarlock_wire::{Channel, Failure, Message, PeerId};

use crate::events::{Effect, LinkId};

#[derive(Default)]
pub(crate) struct Peers {
    peers: BTreeMap<PeerId, Peer>,
    links: BTreeMap<LinkId, PeerId>,
    /// The sessions without a link: since when, and why.
    interrupted: BTreeMap<PeerId, (Duration, String)>,
    joins: u64,
}

struct Peer {
    place: (Kind, u32),
    /// Its incarnation and session.
    identity: (u64, u64),
    dial: u64,
    welcome: Welcome,
    link: Option<LinkId>,
    /// `None` for a peer that keeps no session, and so goes with its link.
    channel: Option<Channel>,
}

pub(crate) enum Greeting {
    New,
    Resumed(PeerId),
    Answered,
}

type Emit<'a> = &'a mut dyn FnMut(Effect);

impl Peers {
    pub fn is_empty(&self) -> bool {
        self.peers.is_empty()
    }

    pub fn on(&self, link: LinkId) -> Option<PeerId> {
        self.links.get(&link).copied()
    }

    /// Gives a known session its new link.
    pub fn greet(&mut self, link: LinkId, hello: &Hello, emit: Emit) -> Greeting {
        let is_it = |peer: &Peer| {
            hello.session != 0 && (peer.place, peer.identity) == (place(hello), identity(hello))
        };
        let Some((&id, peer)) = self.peers.iter_mut().find(|(_, peer)| is_it(peer)) else {
            if !hello.resumes {
                return Greeting::New;
            }
            emit(Effect::Send(
                link,
                Message::Welcome(Welcome { is_forgotten: true, ..Welcome::default() }),
            ));
            emit(Effect::Close(link));
            return Greeting::Answered;
        };
        // A late greeting, on a link that has since been replaced.
        if hello.dial <= peer.dial {
            emit(Effect::Close(link));
            return Greeting::Answered;
        }
        peer.dial = hello.dial;
        if let Some(old) = peer.link.replace(link) {
            self.links.remove(&old);
            emit(Effect::Close(old));
        }
        self.links.insert(link, id);
        self.interrupted.remove(&id);
        // The first welcome may have been lost too.
        let welcome = if hello.resumes { Welcome::default() } else { peer.welcome.clone() };
        emit(Effect::Send(link, Message::Welcome(welcome)));
        peer.channel
            .iter_mut()
            .flat_map(Channel::resend)
            .for_each(|again| emit(Effect::Send(link, again)));
        Greeting::Resumed(id)
    }

    /// The sessions whose place `hello` takes: its process's earlier ones, and any without a link.
    /// Each comes with what became of it.
    pub fn replaced_by(&self, hello: &Hello) -> Vec<(PeerId, String)> {
        let older = self
            .peers
            .iter()
            .filter(|(_, peer)| peer.place == place(hello) && peer.identity < identity(hello));
        let replaced = older.filter_map(|(&id, peer)| match self.interrupted.get(&id) {
            Some((_, reason)) => Some((id, reason.clone())),
            None => {
                (peer.identity.0 == hello.incarnation).then(|| (id, "it has lost a server".into()))
            }
        });
        replaced.collect()
    }

    pub fn new_id(&mut self) -> PeerId {
        self.joins += 1;
        PeerId(self.joins)
    }

    pub fn add(&mut self, id: PeerId, link: LinkId, hello: &Hello, welcome: Welcome, emit: Emit) {
        emit(Effect::Send(link, Message::Welcome(welcome.clone())));
        let channel = (hello.session != 0).then(Channel::default);
        let (place, identity, dial) = (place(hello), identity(hello), hello.dial);
        self.peers.insert(id, Peer { place, identity, dial, welcome, link: Some(link), channel });
        self.links.insert(link, id);
    }

    /// Gives a message the first time that it arrives.
    pub fn receive(
        &mut self,
        id: PeerId,
        message: Message,
        emit: Emit,
    ) -> Result<Option<Message>, &'static str> {
        match (self.peers.get_mut(&id), message) {
            (
                Some(Peer { channel: Some(channel), link: Some(link), .. }),
                Message::Sequenced(message),
            ) => channel.receive(*message, |reply| emit(Effect::Send(*link, reply))),
            (Some(Peer { channel: None, .. }), message) => Ok(Some(message)),
            _ => Err("its message is part of no session"),
        }
    }

    /// Fails if the peer has stopped reading.
    pub fn send(&mut self, id: PeerId, message: Message, emit: Emit) -> Result<(), &'static str> {
        let Some(Peer { link, channel, .. }) = self.peers.get_mut(&id) else { return Ok(()) };
        let message = match channel {
            Some(channel) if channel.is_overflowing() => {
                return Err("it does not read its messages");
            }
            Some(channel) => channel.send(message),
            None => message,
        };
        link.iter().zip([message]).for_each(|(&link, message)| emit(Effect::Send(link, message)));
        Ok(())
    }

    /// Gives the peer if it goes with its link.
    pub fn on_closed(&mut self, link: LinkId, reason: &str, now: Duration) -> Option<PeerId> {
        let id = self.links.remove(&link)?;
        let peer = self.peers.get_mut(&id)?;
        peer.link = None;
        self.interrupted.insert(id, (now, reason.into()));
        peer.channel.is_none().then_some(id)
    }

    /// Gives whether the session was still here.
    pub fn remove(&mut self, id: PeerId, failure: Option<Failure>, emit: Emit) -> bool {
        self.interrupted.remove(&id);
        let Some(peer) = self.peers.remove(&id) else { return false };
        if let Some(link) = peer.link {
            self.links.remove(&link);
            failure
                .into_iter()
                .for_each(|failure| emit(Effect::Send(link, Message::Failure(failure))));
            emit(Effect::Close(link));
        }
        true
    }

    /// The sessions that have been without a link since before `time`, each with why.
    pub fn interrupted_before(&self, time: Duration) -> Vec<(PeerId, String)> {
        let old = self.interrupted.iter().filter(|(_, (since, _))| *since <= time);
        old.map(|(&id, (_, reason))| (id, reason.clone())).collect()
    }

    pub fn acknowledge(&mut self, emit: Emit) {
        for Peer { link, channel, .. } in self.peers.values_mut() {
            let overdue =
                link.and_then(|link| Some((link, channel.as_mut()?.overdue_acknowledgement()?)));
            overdue.into_iter().for_each(|(link, message)| emit(Effect::Send(link, message)));
        }
    }

    /// Counts a link that was never welcomed as a peer's, until it closes.
    pub fn await_hang_up(&mut self, link: LinkId) {
        let id = self.new_id();
        self.add(id, link, &Hello::default(), Welcome::default(), &mut |_| {});
    }

    /// Other servers' streams, which hear of the job's end from the coordinator.
    pub fn drop_primaries(&mut self, emit: Emit) {
        let primaries = self.peers.iter().filter(|(_, peer)| peer.place.0 == Kind::Primary);
        for id in Vec::from_iter(primaries.map(|(&id, _)| id)) {
            self.remove(id, None, emit);
        }
    }

    /// Outside their sessions, which end here.
    pub fn tell_all(&self, failure: &Failure, emit: Emit) {
        self.links
            .keys()
            .for_each(|&link| emit(Effect::Send(link, Message::Failure(failure.clone()))));
    }
}

fn place(hello: &Hello) -> (Kind, u32) {
    (hello.kind(), hello.index)
}

fn identity(hello: &Hello) -> (u64, u64) {
    (hello.incarnation, hello.session)
}
