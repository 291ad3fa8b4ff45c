//! One server process as a state machine: checks who is talking, and routes what they say to the
//! host or, on server 0, the coordinator.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use oarlock_graph::Mode;
use oarlock_status::Status;
use oarlock_wire::proto::hello::Kind;
use oarlock_wire::proto::{Hello, Leaving, Vitals, Welcome};
use oarlock_wire::{Failure, Message, RELEASE};

use crate::ServerConfig;
use crate::coordinator::Coordinator;
use crate::disk::{DiskEvent, DiskJob, Outcome};
use crate::host::Host;
use crate::weights::ServerPlan;

/// How long a server that has ended waits for its peers to hear of it and hang up.
const LINGER: Duration = Duration::from_secs(3);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum LinkId {
    /// To the coordinator; on server 0, between its host and its coordinator.
    Uplink,
    Accepted(u64),
}

#[derive(Debug)]
pub enum Event {
    Message(LinkId, Message),
    Closed(LinkId, String),
    Disk(DiskEvent),
    /// The start-up barrier has passed, or has failed.
    Gathered(Result<(), Failure>),
    /// The process was told to terminate.
    Terminate,
    /// What the process has measured of itself, for the coordinator to show.
    Vitals(Vitals),
    /// No other event is waiting, or a tenth of a second has passed.
    Tick,
}

#[derive(Debug)]
pub enum Effect {
    Send(LinkId, Message),
    Close(LinkId),
    /// Open `LinkId::Uplink` anew.
    DialCoordinator,
    Disk(DiskJob),
    /// The job is complete and its results are on disk.
    Finished,
    Exit(Result<(), Failure>),
}

#[derive(Default)]
pub(crate) struct Effects(VecDeque<Effect>);

impl Effects {
    pub fn push(&mut self, effect: Effect) {
        self.0.push_back(effect);
    }

    pub fn send(&mut self, to: LinkId, message: Message) {
        self.push(Effect::Send(to, message));
    }

    /// From the host to the coordinator.
    pub fn report(&mut self, message: Message) {
        self.send(LinkId::Uplink, message);
    }

    pub fn refuse(&mut self, link: LinkId, failure: Failure) {
        self.send(link, Message::Failure(failure));
        self.push(Effect::Close(link));
    }
}

pub struct Node {
    /// What this server says to the coordinator, and expects of its own peers.
    hello: Hello,
    recovery_timeout: Duration,
    host: Host,
    coordinator: Option<Coordinator>,
    /// The links that have said hello, and whose each is.
    peers: BTreeMap<LinkId, Kind>,
    mode: Mode,
    /// Since when this server has been without its coordinator.
    alone_since: Option<Duration>,
    is_started: bool,
    is_leaving: bool,
    /// How the job ended here, and when to stop waiting for peers to hang up.
    end: Option<(Result<(), Failure>, Duration)>,
    out: Effects,
}

impl Node {
    /// Times given to this node count from its making.
    pub fn new(config: &ServerConfig) -> Result<Self, Failure> {
        let blueprint = ServerPlan::compile(&config.programs, &config.parameters)?;
        let hello = Hello {
            release: RELEASE.into(),
            kind: Kind::Server.into(),
            index: blueprint.server as u32,
            servers: blueprint.servers as u32,
            program: config.agreement.clone(),
            incarnation: config.incarnation,
            ..Hello::default()
        };
        let coordinator = (blueprint.server == 0).then(|| Coordinator::new(config, &blueprint));
        let mut node = Self {
            hello,
            mode: blueprint.mode,
            recovery_timeout: config.recovery_timeout,
            host: Host::new(blueprint, config.clone()),
            coordinator,
            peers: BTreeMap::new(),
            alone_since: None,
            is_started: false,
            is_leaving: false,
            end: None,
            out: Effects::default(),
        };
        if node.coordinator.is_none() {
            node.dial(Duration::ZERO);
        }
        Ok(node)
    }

    /// Effects go to `emit` as they arise, so that a reply need not wait for the next one's work.
    pub fn handle(&mut self, event: Event, now: Duration, mut emit: impl FnMut(Effect)) {
        let mut outcome =
            if self.end.is_some() { self.linger(event) } else { self.route(event, now) };
        loop {
            if let Err(failure) = std::mem::replace(&mut outcome, Ok(())) {
                self.fail(failure, now);
            }
            match self.out.0.pop_front() {
                Some(Effect::Send(LinkId::Uplink, message)) if self.coordinator.is_some() => {
                    if self.end.is_none() {
                        outcome = self.on_own_message(message, now);
                    }
                }
                Some(effect) => {
                    if let Effect::Close(link) = effect {
                        outcome = self.on_closed(link, "it was refused", now);
                    }
                    emit(effect);
                }
                None => break,
            }
        }
        if let Some((result, deadline)) = &self.end
            && (self.peers.is_empty() || now >= *deadline)
        {
            emit(Effect::Exit(result.clone()));
        }
    }

    /// Whether the start-up barrier no longer matters to this process.
    pub fn is_started(&self) -> bool {
        self.coordinator.as_ref().map_or(self.is_started, Coordinator::is_started)
    }

    /// Examples committed so far, on server 0.
    pub fn progress(&self) -> u64 {
        self.coordinator.as_ref().map_or(0, Coordinator::examples)
    }

    /// On server 0.
    pub fn status(&self, now: Duration) -> Option<Status> {
        self.coordinator.as_ref().map(|coordinator| coordinator.status(now))
    }

    /// The part of them that the node knows.
    pub fn take_vitals(&mut self) -> Vitals {
        self.host.take_vitals()
    }

    fn route(&mut self, event: Event, now: Duration) -> Result<(), Failure> {
        match event {
            Event::Message(LinkId::Uplink, message) => self.on_order(message, now)?,
            Event::Message(link, message) => self.on_request(link, message, now)?,
            Event::Closed(LinkId::Uplink, _) if self.is_leaving => self.leave(false, now),
            Event::Closed(LinkId::Uplink, reason) => {
                if self.alone_since.is_none() {
                    tracing::warn!("lost server 0: {reason}; waiting for it to come back");
                }
                self.host.stand_by();
                self.dial(now);
            }
            Event::Closed(link, reason) => self.on_closed(link, &reason, now)?,
            Event::Disk(DiskEvent(Outcome::BlockWritten(name))) => self
                .host
                .block_written(&name, &mut self.out)
                .map_err(|failure| self.here(failure))?,
            Event::Disk(DiskEvent(Outcome::PartWritten(name, written))) => {
                if self.host.is_writing(&name) {
                    self.out.report(Message::PartWritten(
                        written.map_err(|failure| self.here(failure))?,
                    ));
                }
            }
            Event::Disk(DiskEvent(outcome)) => {
                self.coordinate(|coordinator, out| coordinator.on_disk(outcome, now, out))?
            }
            Event::Gathered(result) => {
                self.coordinate(|coordinator, _| coordinator.on_gathered(result))?
            }
            Event::Terminate if self.alone_since.is_some() => self.leave(false, now),
            Event::Terminate => {
                self.is_leaving = true;
                self.out.report(Message::Leaving(Leaving::default()));
            }
            Event::Vitals(_) if self.alone_since.is_some() => {}
            Event::Vitals(vitals) => self.out.report(Message::Vitals(vitals)),
            Event::Tick => {
                self.host.take_staged().into_iter().for_each(|staged| self.out.report(staged));
                if self.alone_since.is_some_and(|since| now - since > self.recovery_timeout) {
                    return Err(Failure::unanswered("server 0", self.recovery_timeout));
                }
            }
        }
        self.coordinate(|coordinator, out| coordinator.advance(now, out))
    }

    fn on_own_message(&mut self, message: Message, now: Duration) -> Result<(), Failure> {
        match message {
            Message::Load(_)
            | Message::Fence(_)
            | Message::Commit(_)
            | Message::Edit(_)
            | Message::WritePart(_)
            | Message::Release(_) => self.on_order(message, now),
            report => self.coordinate(|coordinator, out| {
                coordinator.on_message(LinkId::Uplink, report, now, out)?;
                coordinator.advance(now, out)
            }),
        }
    }

    fn on_order(&mut self, message: Message, now: Duration) -> Result<(), Failure> {
        match message {
            Message::Welcome(welcome) => {
                (self.alone_since, self.hello.is_rejoining) = (None, true);
                self.is_started |= welcome.is_started;
            }
            // Being refused is no reason to end the trainers' part in the job.
            Message::Failure(failure) if self.alone_since.is_some() => {
                self.end = Some((Err(failure), now))
            }
            Message::Failure(failure) => return Err(failure),
            Message::Release(release) => self.leave(release.is_finished, now),
            order => {
                if let Message::Load(load) = &order {
                    (self.hello.run, self.is_started) = (load.run, true);
                }
                self.host.order(order, &mut self.out).map_err(|failure| self.here(failure))?;
            }
        }
        Ok(())
    }

    fn on_request(&mut self, link: LinkId, message: Message, now: Duration) -> Result<(), Failure> {
        let refusal = match (self.peers.get(&link), message) {
            (None, Message::Hello(hello)) => {
                self.greet(link, &hello, now).err().map(Failure::usage)
            }
            (None, Message::AskMode(_)) => {
                let welcome = Welcome { mode: self.mode.name().into(), ..Welcome::default() };
                self.out.send(link, Message::Welcome(welcome));
                None
            }
            (None, _) => Some(Failure::other("a link must begin with a hello")),
            (Some(_), Message::Hello(_)) => None,
            (Some(Kind::Trainer), Message::Pull(pull)) if pull.is_peek => {
                self.coordinator.iter_mut().for_each(Coordinator::on_peek);
                return self
                    .host
                    .peek(link, pull, &mut self.out)
                    .map_err(|failure| self.here(failure));
            }
            // Any other trainer would send the same batch, so these two refusals end the job.
            (Some(Kind::Trainer), Message::Pull(pull)) => {
                return self
                    .host
                    .pull(link, pull, &mut self.out)
                    .map_err(|failure| self.here(failure));
            }
            (Some(Kind::Trainer), Message::Push(push)) => {
                return self
                    .host
                    .push(link, push)
                    .map_err(|why| self.here(Failure::other(format!("refused a push: {why}"))));
            }
            (Some(_), message) if self.coordinator.is_some() => {
                return self.coordinate(|coordinator, out| {
                    coordinator.on_message(link, message, now, out)
                });
            }
            (Some(_), _) => Some(Failure::other("that message is for server 0")),
        };
        if let Some(refusal) = refusal {
            let refusal = self.here(refusal);
            tracing::warn!("{refusal}");
            self.out.refuse(link, refusal);
        }
        Ok(())
    }

    fn greet(&mut self, link: LinkId, hello: &Hello, now: Duration) -> Result<(), String> {
        let own = &self.hello;
        let (refused, is_server) = (format!("refused {hello}"), hello.kind() == Kind::Server);
        hello.check(&own.program, "the servers'").map_err(|why| format!("{refused}: {why}"))?;
        if hello.servers != own.servers
            || (is_server && (own.index != 0 || !(1..own.servers).contains(&hello.index)))
        {
            return Err(format!(
                "{refused}: PADDLE_PSERVERS_IP_PORT_LIST must list the same {} servers in the same order everywhere",
                own.servers
            ));
        }
        let welcome = match &mut self.coordinator {
            Some(coordinator) => coordinator
                .join(link, hello, now, &mut self.out)
                .map_err(|why| format!("{refused}: {why}"))?,
            None => Welcome::default(),
        };
        self.peers.insert(link, hello.kind());
        // Ahead of anything that joining has set off.
        self.out.0.push_front(Effect::Send(link, Message::Welcome(welcome)));
        Ok(())
    }

    fn on_closed(&mut self, link: LinkId, reason: &str, now: Duration) -> Result<(), Failure> {
        if self.peers.remove(&link).is_none() || self.end.is_some() {
            return Ok(());
        }
        self.coordinate(|coordinator, out| {
            coordinator.on_closed(link, reason, now);
            coordinator.advance(now, out)
        })
    }

    fn coordinate(
        &mut self,
        act: impl FnOnce(&mut Coordinator, &mut Effects) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        self.coordinator.as_mut().map_or(Ok(()), |coordinator| act(coordinator, &mut self.out))
    }

    fn dial(&mut self, now: Duration) {
        self.alone_since.get_or_insert(now);
        self.out.push(Effect::DialCoordinator);
        self.out.report(Message::Hello(self.hello.clone()));
    }

    fn leave(&mut self, is_finished: bool, now: Duration) {
        if is_finished {
            self.out.push(Effect::Finished);
        }
        let result = if is_finished {
            Ok(())
        } else {
            Err(Failure::interrupted("stopped before the end; run the job again to resume it"))
        };
        self.end = Some((result, now));
    }

    /// Tells every peer, so that each process ends with the first cause.
    fn fail(&mut self, failure: Failure, now: Duration) {
        if self.end.is_some() {
            return;
        }
        self.host.stand_by();
        if self.coordinator.is_none() && self.alone_since.is_none() {
            self.peers.insert(LinkId::Uplink, Kind::Server);
        }
        self.peers.keys().for_each(|&link| self.out.send(link, Message::Failure(failure.clone())));
        self.end = Some((Err(failure), now + LINGER));
    }

    fn linger(&mut self, event: Event) -> Result<(), Failure> {
        match (event, &self.end) {
            (Event::Closed(link, _), _) | (Event::Message(link, Message::Failure(_)), _) => {
                self.peers.remove(&link);
            }
            (
                Event::Message(link, Message::Hello(_) | Message::AskMode(_)),
                Some((Err(failure), _)),
            ) if !self.is_leaving => {
                self.peers.insert(link, Kind::Trainer);
                self.out.send(link, Message::Failure(failure.clone()));
            }
            _ => {}
        }
        Ok(())
    }

    fn here(&self, failure: Failure) -> Failure {
        failure.at(format_args!("server {}", self.hello.index))
    }
}
