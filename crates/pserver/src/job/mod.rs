//! A server of a job: it hosts its share of the weights, and either hosts the coordinator or keeps
//! a session with it.

mod succession;

use std::collections::BTreeMap;
use std::time::Duration;

use oarlock_coordinator::{Coordinator, CoordinatorConfig, Effect as Order, Effects as Orders};
use oarlock_status::{Figure, Status};
use oarlock_wire::proto::hello::Kind;
use oarlock_wire::proto::{AskMode, Goodbye, Hello, Holder, Leaving, Release, Vitals, Welcome};
use oarlock_wire::{Failure, MAX_SERVERS, Message, PeerId, RELEASE};

use self::succession::Absence;
use crate::config::JobConfig;
use crate::disk::{DiskEvent, DiskJob};
use crate::events::{Effect, Event, LinkId};
use crate::host::Host;
use crate::search::Search;
use crate::service::{Action, Actions, Service};
use crate::uplink::Uplink;
use crate::weights::ServerPlan;

pub(crate) struct Job {
    /// What this server says to the coordinator, and expects of its own peers.
    hello: Hello,
    config: CoordinatorConfig,
    host: Host,
    /// With whether it has heard anything since it last advanced.
    coordinator: Option<(Coordinator, bool)>,
    /// From the last coordinator here, for the next.
    outdated: Option<u64>,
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
            outdated: None,
            orders: Orders::default(),
            messages: 0,
            uplink: None,
            absence: None,
            peers: BTreeMap::new(),
            is_started: false,
            is_leaving: false,
        };
        job.seek_first_coordinator(out);
        job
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
        // Generations may be numbered anew, after damage to `run.json`.
        self.outdated.take_if(|_| matches!(order, Message::Load(_)));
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
        self.check_absence(now, out)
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
                    Order::Exit(failure) => out.queue.push_back(Action::End(Err(failure))),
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
