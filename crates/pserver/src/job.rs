//! A server of a job: it hosts its share of the weights, and either hosts the coordinator or keeps
//! a session with it. When that is lost, it looks for the next, and may become it.

use std::collections::BTreeMap;
use std::time::Duration;

use oarlock_coordinator::{Coordinator, CoordinatorConfig, Effect as Order, Effects as Orders};
use oarlock_status::{Figure, Status};
use oarlock_wire::proto::hello::Kind;
use oarlock_wire::proto::{AskMode, Goodbye, Hello, Holder, Leaving, Release, Vitals, Welcome};
use oarlock_wire::{Failure, MAX_SERVERS, Message, PeerId, RELEASE, Received, redial_grace};

use crate::config::JobConfig;
use crate::disk::{DiskEvent, DiskJob};
use crate::events::{Effect, Event, LinkId};
use crate::host::Host;
use crate::search::Search;
use crate::service::{Action, Actions, Service};
use crate::uplink::Uplink;
use crate::weights::ServerPlan;

/// How long a server that has just started waits for server 0, before it asks all the others too.
const FIRST_WAIT: Duration = Duration::from_millis(500);

pub(crate) struct Job {
    /// What this server says to the coordinator, and expects of its own peers.
    hello: Hello,
    config: CoordinatorConfig,
    host: Host,
    /// With whether it has heard anything since it last advanced.
    coordinator: Option<(Coordinator, bool)>,
    orders: Orders,
    /// To the coordinator, and from it.
    messages: u64,
    uplink: Option<Uplink>,
    absence: Option<Absence>,
    search: Search,
    /// What each peer said of itself, for a coordinator that starts here later.
    peers: BTreeMap<PeerId, Hello>,
    is_started: bool,
    is_leaving: bool,
}

/// A time without a coordinator.
struct Absence {
    /// Where it was last, or is first looked for.
    server: usize,
    reason: String,
    since: Duration,
    /// From then on it counts as lost.
    lost_at: Duration,
    has_warned: bool,
}

impl Job {
    pub fn new(config: &JobConfig, plan: ServerPlan, out: &mut Actions) -> Self {
        let hello = Hello {
            release: RELEASE.into(),
            kind: Kind::Server.into(),
            index: config.index as u32,
            servers: config.shares as u32,
            program: config.agreement.clone(),
            incarnation: config.incarnation,
            address: config.addresses.get(config.index).cloned().unwrap_or_default(),
            ..Hello::default()
        };
        let mut job = Self {
            config: config.coordinator(&plan),
            host: Host::new(&hello, plan.threads, config.clone()),
            search: Search::new(&hello, &config.addresses),
            hello,
            coordinator: None,
            orders: Orders::default(),
            messages: 0,
            uplink: None,
            absence: None,
            peers: BTreeMap::new(),
            is_started: false,
            is_leaving: false,
        };
        if config.index == 0 {
            job.take_role(Duration::ZERO, out);
        } else {
            let (reason, since) = Default::default();
            job.absence =
                Some(Absence { server: 0, reason, since, lost_at: FIRST_WAIT, has_warned: true });
            job.attach(0, out);
        }
        job
    }

    /// With the state that a coordinator may go on from.
    fn greeting(&mut self) -> Hello {
        self.hello.session += 1;
        Hello { state: self.host.state().cloned().map(Box::new), ..self.hello.clone() }
    }

    /// Begins a session with the coordinator there, in place of any other.
    fn attach(&mut self, server: usize, out: &mut Actions) {
        self.detach(out);
        let address = self.search.addresses.get(&(server as u32)).cloned().unwrap_or_default();
        self.uplink = Some(Uplink::open(server, address, self.greeting(), out));
    }

    fn detach(&mut self, out: &mut Actions) {
        self.uplink.take().into_iter().for_each(|uplink| uplink.close(out));
        out.reports.clear();
        self.host.on_new_coordinator();
        if self.is_leaving {
            out.report(Message::Leaving(Leaving::default()));
        }
    }

    fn take_role(&mut self, now: Duration, out: &mut Actions) {
        self.detach(out);
        let mut coordinator = Coordinator::new(self.config.clone(), &self.greeting(), now);
        if let Some(absence) = self.absence.take() {
            tracing::info!("server {} is gone, so this one is to coordinate", absence.server);
            coordinator.on_gone(absence.server, now);
        }
        for (&peer, hello) in self.peers.iter().filter(|(_, it)| it.kind() != Kind::Primary) {
            let join = || coordinator.join(peer, hello, now, &mut self.orders).ok()?.shard_map;
            match (hello.kind() == Kind::Trainer).then(join).flatten() {
                Some(map) => out.send(peer, Message::ShardMap(map)),
                None => out.queue.push_back(Action::Close(peer, None)),
            }
        }
        self.coordinator = Some((coordinator, true));
    }

    fn give_way(&mut self, server: usize, now: Duration, out: &mut Actions) {
        tracing::info!("server {server} coordinates this job");
        let release = self.coordinator.take().map(|(coordinator, _)| coordinator.resign());
        release.into_iter().for_each(|job| out.effect(Effect::Disk(DiskJob::Output(job))));
        self.orders.0.clear();
        let followers = self.peers.iter().filter(|(_, hello)| hello.kind() != Kind::Primary);
        out.queue.extend(followers.map(|(&peer, _)| Action::Close(peer, None)));
        self.lose(server, "", now);
        self.absence.iter_mut().for_each(|absence| absence.has_warned = true);
        self.attach(server, out);
    }

    fn lose(&mut self, server: usize, reason: &str, now: Duration) {
        let (reason, lost_at) = (reason.into(), now + redial_grace(self.config.timeout));
        self.absence.get_or_insert(Absence {
            server,
            reason,
            since: now,
            lost_at,
            has_warned: false,
        });
    }

    /// No more time is given to its link.
    fn lose_now(&mut self, server: usize, reason: &str, now: Duration) {
        self.lose(server, reason, now);
        self.absence.iter_mut().for_each(|absence| absence.lost_at = absence.lost_at.min(now));
    }

    /// Whether the job can go on without the weights of the server that last coordinated.
    fn can_fail_over(&self) -> bool {
        let last = self.absence.as_ref().map(|it| it.server);
        let last = last.or(self.uplink.as_ref().map(|it| it.server));
        let map = self.host.state().filter(|it| it.is_loaded()).and_then(|it| it.map.as_ref());
        map.is_some_and(|map| map.groups.iter().all(|it| it.holders().any(|it| Some(it) != last)))
    }

    /// If the servers must go back, server 0 takes the role, unless the job has left it behind.
    fn is_candidate(&self) -> bool {
        let map = self.host.state().and_then(|state| state.map.as_ref());
        let is_first = self.hello.index == 0 || map.is_some_and(|map| !map.holds(0));
        self.can_fail_over() || (is_first && !self.is_leaving)
    }

    /// Looks for the coordinator while it has none, or for a better one while servers stay away.
    fn steer(&mut self, now: Duration, out: &mut Actions) {
        let own = self.hello.index as usize;
        let rank =
            self.coordinator.as_ref().and_then(|(it, _)| it.lacks_servers().then(|| it.rank()));
        let lost = self.absence.as_mut().filter(|absence| now >= absence.lost_at);
        if rank.is_none() && lost.is_none() {
            return self.search.stop(out);
        }
        let lost = lost.map(|Absence { server, reason, has_warned, .. }| {
            if !std::mem::replace(has_warned, true) {
                tracing::warn!(
                    "lost server {server}: {reason}; waiting for it, or for another to coordinate"
                );
            }
            *server
        });
        self.search.ask(now, out);
        match (self.search.best(), rank, lost) {
            (Some((server, better)), Some(rank), _) if better.order(server) > rank.order(own) => {
                self.give_way(server, now, out)
            }
            (Some((server, _)), None, _)
                if self.uplink.as_ref().is_none_or(|uplink| uplink.server != server) =>
            {
                self.attach(server, out)
            }
            (None, _, Some(lost))
                if self.is_candidate() && self.search.is_first(lost, self.config.timeout, now) =>
            {
                self.take_role(now, out)
            }
            _ => {}
        }
    }

    fn on_uplink(&mut self, event: Event, now: Duration, out: &mut Actions) -> Result<(), Failure> {
        let Some(uplink) = &mut self.uplink else { return Ok(()) };
        let (server, was_open) = (uplink.server, uplink.connection.is_open());
        let received = match event {
            Event::Message(_, message) => uplink.receive(message, out),
            Event::Closed(_, reason) => {
                uplink.dial(out);
                self.lose(server, &reason, now);
                Received::Nothing
            }
            _ if self.hello.is_rejoining => {
                self.lose_now(server, "its process has ended", now);
                Received::Nothing
            }
            _ => Received::Nothing,
        };
        match received {
            Received::Forgotten => {
                self.lose_now(server, "it no longer knows this server", now);
                self.attach(server, out);
            }
            Received::Message(Message::Welcome(welcome)) if welcome.server as usize != server => {
                return Err(self.here(misplaced(self.hello.servers)));
            }
            Received::Message(Message::Welcome(Welcome { rank: None, .. })) => {
                self.lose_now(server, "it no longer coordinates", now);
                self.detach(out);
            }
            // Being refused is no reason to end the trainers' part in the job.
            Received::Message(Message::Failure(failure)) if !was_open => {
                out.queue.push_back(Action::End(Err(failure)))
            }
            Received::Message(order) => self.obey(order, now, out)?,
            Received::Nothing => {}
        }
        self.absence.take_if(|_| self.uplink.as_ref().is_some_and(|it| it.connection.is_open()));
        self.steer(now, out);
        Ok(())
    }

    fn obey(&mut self, order: Message, now: Duration, out: &mut Actions) -> Result<(), Failure> {
        let state = match &order {
            Message::Load(load) => load.state.as_ref(),
            Message::JobState(state) => Some(state),
            _ => None,
        };
        if let Some(state) = state {
            (self.hello.run, self.hello.is_rejoining, self.is_started) = (state.run, true, true);
            self.search.addresses.extend(state.map.iter().flat_map(|map| map.addresses()));
        }
        let changes_sources = state.is_some() || matches!(order, Message::Move(_));
        match order {
            Message::Welcome(welcome) => {
                self.hello.is_rejoining = true;
                self.is_started |= welcome.is_started;
            }
            Message::Failure(failure) => return Err(failure),
            Message::Release(release) => leave(release, out),
            order => self.host.obey(order, now, out).map_err(|failure| self.here(failure))?,
        }
        // A primary that has been replaced must get no acknowledgement, or it would go on.
        for (&peer, hello) in self.peers.iter().filter(|_| changes_sources) {
            if hello.kind() == Kind::Primary && !self.host.hears_from(hello.index as usize) {
                out.queue.push_back(Action::Close(peer, None));
            }
        }
        Ok(())
    }

    fn tick(&mut self, now: Duration, out: &mut Actions) -> Result<(), Failure> {
        self.host.tick(now, out).map_err(|failure| self.here(failure))?;
        self.coordinate(|_, _| Ok(()))?;
        self.uplink.iter_mut().for_each(|uplink| uplink.tick(now, out));
        let patience = self.config.recovery_timeout;
        match &self.absence {
            Some(Absence { server, since, .. }) if now - *since > patience => {
                return Err(Failure::unanswered(format_args!("server {server}"), patience));
            }
            // A successor may yet drain it.
            Some(absence)
                if self.is_leaving
                    && now
                        > absence.lost_at + self.config.timeout * self.can_fail_over().into() =>
            {
                leave(Release::default(), out)
            }
            _ => self.steer(now, out),
        }
        Ok(())
    }

    fn coordinate(
        &mut self,
        act: impl FnOnce(&mut Coordinator, &mut Orders) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let Some((coordinator, has_news)) = &mut self.coordinator else { return Ok(()) };
        *has_news = true;
        act(coordinator, &mut self.orders)
    }

    /// What any process that dials this server is told.
    fn introduction(&self) -> Welcome {
        Welcome {
            server: self.hello.index,
            rank: self.coordinator.as_ref().map(|(coordinator, _)| coordinator.rank()),
            is_candidate: self.is_candidate(),
            addresses: self.search.addresses.clone(),
            ..Welcome::default()
        }
    }

    fn here(&self, failure: Failure) -> Failure {
        failure.at(format_args!("server {}", self.hello.index))
    }
}

impl Service for Job {
    fn join(
        &mut self,
        peer: PeerId,
        hello: &Hello,
        now: Duration,
        _: &mut Actions,
    ) -> Result<Welcome, Failure> {
        let (own, kind) = (&self.hello, hello.kind());
        let is_misplaced =
            kind == Kind::Server && (hello.index == own.index || hello.index >= MAX_SERVERS);
        let welcome =
            hello.check(&own.program, "the servers'").and_then(|()| match &mut self.coordinator {
                _ if hello.servers != own.servers || is_misplaced => {
                    Err(misplaced(own.servers).message)
                }
                _ if kind == Kind::Primary && !self.host.hears_from(hello.index as usize) => {
                    Err("it is the primary of nothing that this server holds".into())
                }
                Some((coordinator, has_news)) if kind != Kind::Primary => {
                    *has_news = true;
                    coordinator.join(peer, hello, now, &mut self.orders)
                }
                _ => Ok(Welcome::default()),
            });
        let Welcome { is_started, is_finished, data_rules, shard_map, .. } =
            welcome.map_err(|why| self.here(Failure::usage(format!("refused {hello}: {why}"))))?;
        if kind == Kind::Server {
            self.search.addresses.insert(hello.index, hello.address.clone());
        }
        self.peers.insert(peer, Hello { program: String::new(), state: None, ..hello.clone() });
        Ok(Welcome { is_started, is_finished, data_rules, shard_map, ..self.introduction() })
    }

    fn on_message(
        &mut self,
        from: PeerId,
        message: Message,
        now: Duration,
        out: &mut Actions,
    ) -> Result<(), Failure> {
        let primary = self.peers.get(&from).filter(|hello| hello.kind() == Kind::Primary);
        // Any other trainer would send the same batch, so the host's refusals end the job.
        let outcome = match (primary, message) {
            (Some(hello), message) => self.host.on_stream(hello.index as usize, message, now, out),
            (_, Message::Exchange(exchange)) => self.host.exchange(from, exchange, now, out),
            (_, Message::Lookup(lookup)) => {
                self.coordinator.iter_mut().for_each(|(coordinator, _)| coordinator.on_lookup(now));
                self.host.look_up(from, lookup, now, out)
            }
            (_, Message::Replacement(newest)) => {
                if newest.address == self.hello.address
                    && newest.incarnation > self.hello.incarnation
                {
                    let failure = self.here(Failure::other("a newer process has taken its place"));
                    out.queue.push_back(Action::End(Err(failure)));
                }
                Ok(())
            }
            (_, message) => {
                self.messages += 1;
                return self.coordinate(|coordinator, orders| {
                    coordinator.on_message(from, message, now, orders)
                });
            }
        };
        outcome.map_err(|failure| self.here(failure))
    }

    fn on_closed(&mut self, peer: PeerId, reason: Option<&str>, now: Duration) {
        self.peers.remove(&peer);
        self.host.forget(peer);
        if let Some((coordinator, has_news)) = &mut self.coordinator {
            coordinator.on_closed(peer, reason, now);
            *has_news = true;
        }
    }

    fn on_event(&mut self, event: Event, now: Duration, out: &mut Actions) -> Result<(), Failure> {
        match event {
            Event::Message(link, _) | Event::Closed(link, _) | Event::Refused(link) => match link {
                LinkId::Uplink(_) => return self.on_uplink(event, now, out),
                LinkId::Stream(server) => {
                    let outcome = self.host.on_stream_event(server, event, now, out);
                    return outcome.map_err(|failure| self.here(failure));
                }
                LinkId::Probe(server) => {
                    let is_gone = matches!(event, Event::Refused(_));
                    self.search.on_event(server, event, now, out);
                    if let Some((coordinator, has_news)) = &mut self.coordinator
                        && is_gone
                    {
                        coordinator.on_gone(server, now);
                        *has_news = true;
                    }
                    self.steer(now, out);
                }
                LinkId::Accepted(_) => {}
            },
            Event::Disk(DiskEvent::Output(event)) => {
                return self
                    .coordinate(|coordinator, orders| coordinator.on_disk(event, now, orders));
            }
            Event::Disk(DiskEvent::Part(event)) => {
                return self.host.on_disk(event, now, out).map_err(|failure| self.here(failure));
            }
            Event::Gathered(result) => {
                return self.coordinate(|coordinator, _| coordinator.on_gathered(result));
            }
            Event::Terminate if self.coordinator.is_none() && !self.hello.is_rejoining => {
                leave(Release::default(), out)
            }
            Event::Terminate => {
                self.is_leaving = true;
                out.report(Message::Leaving(Leaving::default()));
            }
            Event::Vitals(_) if self.absence.is_some() => {}
            Event::Vitals(vitals) => out.report(Message::Vitals(vitals)),
            Event::Tick => return self.tick(now, out),
        }
        Ok(())
    }

    /// Carries messages between the host and the coordinator. It returns whenever there is
    /// something to send, so that other servers need not wait for this one's work.
    fn settle(&mut self, now: Duration, out: &mut Actions) -> Result<(), Failure> {
        while out.queue.is_empty() {
            self.host.settle(out).map_err(|failure| self.here(failure))?;
            if let Some(order) = self.orders.0.pop_front() {
                self.messages += u64::from(matches!(order, Order::Send(..)));
                match order {
                    Order::Send(PeerId::OWN, message) => self.obey(message, now, out)?,
                    Order::Send(peer, message) => out.send(peer, message),
                    Order::Close(peer, failure) => {
                        out.queue.push_back(Action::Close(peer, failure))
                    }
                    Order::Disk(job) => out.effect(Effect::Disk(DiskJob::Output(job))),
                    Order::Finished => out.effect(Effect::Finished),
                }
                continue;
            }
            match (out.reports.pop_front(), &mut self.coordinator, &mut self.uplink) {
                (Some(report), Some((coordinator, has_news)), _) => {
                    (*has_news, self.messages) = (true, self.messages + 1);
                    coordinator.on_message(PeerId::OWN, report, now, &mut self.orders)?;
                }
                (Some(_), _, Some(uplink)) if uplink.connection.channel.is_overflowing() => {
                    return Err(Failure::other("the coordinator does not read its messages"));
                }
                (Some(report), _, Some(uplink)) => _ = uplink.send(report, out),
                (Some(_), ..) => {}
                (None, Some((coordinator, has_news @ true)), _) => {
                    *has_news = false;
                    coordinator.advance(now, &mut self.orders)?;
                }
                (None, ..) => break,
            }
        }
        Ok(())
    }

    fn on_link(&mut self, peer: PeerId, is_up: bool, now: Duration, out: &mut Actions) {
        self.coordinator.iter_mut().for_each(|(coordinator, _)| coordinator.on_link(peer, is_up));
        self.steer(now, out);
    }

    /// A server that holds weights is waited for, as only a new process in its place means that
    /// they are lost.
    fn on_interruption(&mut self, peer: PeerId, reason: Option<&str>, now: Duration) -> bool {
        match (self.peers.get(&peer), &mut self.coordinator) {
            (Some(hello), _) if hello.kind() == Kind::Primary => true,
            (_, Some((coordinator, _))) => coordinator.on_interruption(peer, reason, now),
            _ => false,
        }
    }

    fn on_end(&mut self, result: &Result<(), Failure>, out: &mut Actions) -> bool {
        let last = result.clone().map_or_else(Message::Failure, |()| Message::Goodbye(Goodbye {}));
        if result.is_err() {
            self.host.stand_by(out);
        }
        self.uplink.as_mut().is_some_and(|uplink| uplink.send(last, out))
    }

    fn mode(&mut self, question: AskMode, out: &mut Actions) -> Result<Welcome, Failure> {
        let map = self.host.state().and_then(|state| state.map.as_ref());
        let is_new =
            |asker: &Holder| map.is_some_and(|map| map.holders.values().all(|it| it != asker));
        if let Some((uplink, asker)) = self.uplink.as_mut().zip(question.asker.filter(is_new)) {
            uplink.note_server(asker, out);
        }
        Ok(Welcome { mode: self.config.mode.name().into(), ..self.introduction() })
    }

    fn take_vitals(&mut self) -> Vitals {
        self.host.take_vitals()
    }

    fn figures(&self) -> Vec<Figure> {
        let messages = Figure::Counter(
            "coordinator_messages",
            "To the coordinator, and from it",
            self.messages as f64,
        );
        Vec::from_iter(self.coordinator.is_some().then_some(messages))
    }

    fn status(&self, now: Duration) -> Option<Status> {
        self.coordinator.as_ref().map(|(coordinator, _)| coordinator.status(now))
    }

    fn progress(&self) -> (bool, u64) {
        let of = |(coordinator, _): &(Coordinator, _)| {
            (coordinator.is_started(), coordinator.examples())
        };
        self.coordinator.as_ref().map_or((self.is_started, 0), of)
    }
}

fn misplaced(servers: u32) -> Failure {
    Failure::usage(format!(
        "PADDLE_PSERVERS_IP_PORT_LIST must list the same {servers} servers in the same order everywhere; a process that was given more or fewer, to join a job that has been resized, needs OARLOCK_FIRST_SERVERS={servers}"
    ))
}

fn leave(release: Release, out: &mut Actions) {
    let result = if release.is_finished {
        out.effect(Effect::Finished);
        Ok(())
    } else if release.is_drained {
        out.effect(Effect::Drained);
        Err(Failure::interrupted("stopped; the other servers hold its shards, and the job goes on"))
    } else {
        Err(Failure::interrupted("stopped before the end; run the job again to resume it"))
    };
    out.queue.push_back(Action::End(result));
}
