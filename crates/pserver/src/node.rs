//! One server process as a state machine: keeps its peers' sessions, gives what they say to its
//! service, and sees that all of them hear how it ends.

use std::time::Duration;

use oarlock_coordinator::Output;
use oarlock_status::{Figure, Status};
use oarlock_wire::proto::{Hello, Vitals};
use oarlock_wire::{ACKNOWLEDGE_EVERY, Failure, Message, PeerId, redial_grace};

use crate::config::{JobConfig, TablesConfig};
use crate::direct::DirectService;
use crate::disk::Disk;
use crate::events::{Effect, Event, LinkId};
use crate::job::Job;
use crate::peers::{Greeting, Peers};
use crate::service::{Action, Actions, Service};

/// How long a server that has ended waits for its peers to hear of it and hang up.
const LINGER: Duration = Duration::from_secs(3);
/// How often to look at the time, however busy the server is.
const TICK: Duration = Duration::from_millis(25);

pub struct Node {
    service: Box<dyn Service>,
    peers: Peers,
    /// How long a session without a link is kept.
    grace: Duration,
    next_tick: Duration,
    next_acknowledgement: Duration,
    end: Option<End>,
    out: Actions,
}

struct End {
    result: Result<(), Failure>,
    deadline: Duration,
    tells_peers: bool,
    /// Whether the coordinator may yet have to hear of it.
    is_reporting: bool,
}

type Emit<'a> = &'a mut dyn FnMut(Effect);

impl Node {
    /// With what does its work on the disk. Times given to it count from its making.
    pub fn for_job(config: &JobConfig) -> Result<(Self, Disk), Failure> {
        let plan = config.plan(&[])?;
        let disk = Disk::new(Some(Output::new(config.coordinator(&plan))));
        let (grace, mut out) =
            (redial_grace(config.timeout.unwrap_or_default()), Actions::default());
        let job = Job::new(config, plan, &mut out);
        Ok((Self { grace, out, ..Self::new(Box::new(job)) }, disk))
    }

    pub fn for_tables(config: TablesConfig) -> (Self, Disk) {
        (Self::new(Box::new(DirectService::new(config))), Disk::new(None))
    }

    fn new(service: Box<dyn Service>) -> Self {
        Self {
            service,
            peers: Peers::default(),
            grace: Duration::ZERO,
            next_tick: Duration::ZERO,
            next_acknowledgement: Duration::ZERO,
            end: None,
            out: Actions::default(),
        }
    }

    pub fn handle(&mut self, event: Event, now: Duration, mut emit: impl FnMut(Effect)) {
        // Before the event, so that reports show the state that the time was spent in.
        if self.end.is_none() && now >= self.next_tick {
            self.next_tick = now + TICK;
            let outcome = self.tick(now, &mut emit);
            self.carry_out(outcome, now, &mut emit);
        }
        if self.end.is_some() {
            self.linger(event, now, &mut emit);
        } else if !matches!(event, Event::Tick) {
            let outcome = self.route(event, now, &mut emit);
            self.carry_out(outcome, now, &mut emit);
        }
        if let Some(End { result, deadline, tells_peers, is_reporting }) = &self.end
            && (now >= *deadline || (!is_reporting && (!tells_peers || self.peers.is_empty())))
        {
            emit(Effect::Exit(result.clone()));
        }
    }

    /// Whether the start-up barrier no longer matters to this process, and on the coordinator the
    /// examples applied so far.
    pub fn progress(&self) -> (bool, u64) {
        self.service.progress()
    }

    /// On the coordinator.
    pub fn status(&self, now: Duration) -> Option<Status> {
        self.service.status(now)
    }

    /// The part of them that the node knows.
    pub fn take_vitals(&mut self) -> Vitals {
        self.service.take_vitals()
    }

    /// Beside those of every server.
    pub fn figures(&self) -> Vec<Figure> {
        self.service.figures()
    }

    fn tick(&mut self, now: Duration, emit: Emit) -> Result<(), Failure> {
        let expired = now.checked_sub(self.grace).map(|time| self.peers.interrupted_before(time));
        for (peer, reason) in expired.unwrap_or_default() {
            if !self.service.on_interruption(peer, Some(&reason), now) {
                self.close(peer, Some(&reason), None, now, emit);
            }
        }
        if now >= self.next_acknowledgement {
            self.next_acknowledgement = now + ACKNOWLEDGE_EVERY;
            self.peers.acknowledge(emit);
        }
        self.service.on_event(Event::Tick, now, &mut self.out)
    }

    fn route(&mut self, event: Event, now: Duration, emit: Emit) -> Result<(), Failure> {
        match event {
            Event::Message(link @ LinkId::Accepted(_), message) => match self.peers.on(link) {
                Some(peer) => return self.on_message(peer, message, now, emit),
                None => self.on_greeting(link, message, now, emit),
            },
            Event::Closed(link @ LinkId::Accepted(_), reason) => {
                match (self.peers.on(link), self.peers.on_closed(link, &reason, now)) {
                    (_, Some(peer)) => self.close(peer, Some(&reason), None, now, emit),
                    (Some(peer), None) => self.service.on_link(peer, false, now, &mut self.out),
                    (None, None) => {}
                }
            }
            event => return self.service.on_event(event, now, &mut self.out),
        }
        Ok(())
    }

    fn on_message(
        &mut self,
        peer: PeerId,
        message: Message,
        now: Duration,
        emit: Emit,
    ) -> Result<(), Failure> {
        match self.peers.receive(peer, message, emit) {
            Ok(None) => {}
            Ok(Some(Message::Goodbye(_))) => self.close(peer, None, None, now, emit),
            Ok(Some(message)) => return self.service.on_message(peer, message, now, &mut self.out),
            Err(why) => self.close(peer, Some(why), Some(Failure::other(why)), now, emit),
        }
        Ok(())
    }

    fn on_greeting(&mut self, link: LinkId, message: Message, now: Duration, emit: Emit) {
        let outcome = match message {
            Message::Hello(hello) => self.greet(link, &hello, now, emit),
            Message::AskMode(question) => {
                let mode = self.service.mode(question, &mut self.out);
                mode.map(|mode| emit(Effect::Send(link, Message::Welcome(mode))))
            }
            _ => Err(Failure::other("a link must begin with a hello")),
        };
        if let Err(refusal) = outcome {
            tracing::warn!("{refusal}");
            emit(Effect::Send(link, Message::Failure(refusal)));
            emit(Effect::Close(link));
        }
    }

    fn greet(
        &mut self,
        link: LinkId,
        hello: &Hello,
        now: Duration,
        emit: Emit,
    ) -> Result<(), Failure> {
        match self.peers.greet(link, hello, emit) {
            Greeting::Answered => {}
            Greeting::Resumed(peer) => {
                tracing::debug!("{hello} has dialled again");
                self.service.on_interruption(peer, None, now);
                self.service.on_link(peer, true, now, &mut self.out);
            }
            Greeting::New => {
                for (old, reason) in self.peers.replaced_by(hello) {
                    self.close(old, Some(&reason), None, now, emit);
                }
                let peer = self.peers.new_id();
                let welcome = self.service.join(peer, hello, now, &mut self.out)?;
                self.peers.add(peer, link, hello, welcome, emit);
            }
        }
        Ok(())
    }

    fn close(
        &mut self,
        peer: PeerId,
        reason: Option<&str>,
        failure: Option<Failure>,
        now: Duration,
        emit: Emit,
    ) {
        if self.peers.remove(peer, failure, emit) && self.end.is_none() {
            self.service.on_closed(peer, reason, now);
        }
    }

    fn carry_out(&mut self, mut outcome: Result<(), Failure>, now: Duration, emit: Emit) {
        loop {
            if let Err(failure) = std::mem::replace(&mut outcome, Ok(())) {
                self.finish(Err(failure), true, now, emit);
            }
            if self.out.queue.is_empty() && self.end.is_none() {
                outcome = self.service.settle(now, &mut self.out);
            }
            match self.out.queue.pop_front() {
                Some(Action::Send(peer, message)) => {
                    if let Err(why) = self.peers.send(peer, message, emit) {
                        self.close(peer, Some(why), None, now, emit);
                    }
                }
                Some(Action::Close(peer, failure)) => {
                    self.close(peer, Some("it was refused"), failure, now, emit)
                }
                Some(Action::Effect(effect)) => emit(effect),
                Some(Action::End(result)) => self.finish(result, false, now, emit),
                None if outcome.is_ok() => return,
                None => {}
            }
        }
    }

    /// Peers that are told then end too, so that each process ends with the first cause.
    fn finish(
        &mut self,
        result: Result<(), Failure>,
        tells_peers: bool,
        now: Duration,
        emit: Emit,
    ) {
        if self.end.is_some() {
            return;
        }
        let told = if tells_peers { result.clone() } else { Ok(()) };
        self.peers.drop_primaries(emit);
        told.as_ref().err().iter().for_each(|failure| self.peers.tell_all(failure, emit));
        let is_reporting = self.service.on_end(&told, &mut self.out);
        for (peer, _) in self.peers.interrupted_before(now) {
            self.peers.remove(peer, None, emit);
        }
        self.end = Some(End { result, deadline: now + LINGER, tells_peers, is_reporting });
    }

    fn linger(&mut self, event: Event, now: Duration, emit: Emit) {
        let Some(end) = &mut self.end else { return };
        match event {
            Event::Closed(LinkId::Uplink(_), _)
            | Event::Message(LinkId::Uplink(_), Message::Failure(_)) => end.is_reporting = false,
            Event::Closed(link, _) => self
                .peers
                .on(link)
                .into_iter()
                .for_each(|peer| self.close(peer, None, None, now, emit)),
            Event::Message(link @ LinkId::Accepted(_), Message::Hello(_) | Message::AskMode(_))
                if end.tells_peers =>
            {
                let Err(failure) = &end.result else { return };
                self.peers.await_hang_up(link);
                emit(Effect::Send(link, Message::Failure(failure.clone())));
            }
            _ => {}
        }
    }
}
