//! A server of a job: it hosts its share of the weights, and either hosts the coordinator or keeps
//! a session with it.

use std::time::Duration;

use oarlock_coordinator::{Coordinator, Effect as Order, Effects as Orders};
use oarlock_graph::Mode;
use oarlock_status::{Figure, Status};
use oarlock_wire::proto::hello::Kind;
use oarlock_wire::proto::{Goodbye, Hello, Leaving, Vitals, Welcome};
use oarlock_wire::{
    ACKNOWLEDGE_EVERY, Connection, Failure, Message, PeerId, RELEASE, Received, redial_grace,
};

use crate::config::JobConfig;
use crate::disk::{DiskEvent, DiskJob};
use crate::events::{Effect, Event, LinkId};
use crate::host::Host;
use crate::service::{Action, Actions, Service};
use crate::weights::ServerPlan;

pub(crate) struct Job {
    /// What this server says to the coordinator, and expects of its own peers.
    hello: Hello,
    mode: Mode,
    host: Host,
    /// On server 0, with whether it has heard anything since it last advanced.
    coordinator: Option<(Coordinator, bool)>,
    orders: Orders,
    /// To the coordinator, and from it.
    messages: u64,
    uplink: Uplink,
    is_started: bool,
    is_leaving: bool,
}

/// The session with server 0, on any other.
#[derive(Default)]
struct Uplink {
    connection: Connection,
    grace: Duration,
    recovery_timeout: Duration,
    /// Since when it has been without a link that was welcomed, and whether the log has said so.
    alone_since: Option<(Duration, bool)>,
    reason: String,
    next_acknowledgement: Duration,
}

impl Job {
    pub fn new(config: &JobConfig, plan: ServerPlan, out: &mut Actions) -> Self {
        let hello = Hello {
            release: RELEASE.into(),
            kind: Kind::Server.into(),
            index: plan.server as u32,
            servers: plan.servers as u32,
            program: config.agreement.clone(),
            incarnation: config.incarnation,
            session: 1,
            ..Hello::default()
        };
        let uplink = Uplink {
            grace: redial_grace(config.timeout.unwrap_or_default()),
            recovery_timeout: config.recovery_timeout,
            ..Uplink::default()
        };
        let mut job = Self {
            hello,
            mode: plan.mode,
            coordinator: config.coordinator(&plan).map(|config| (Coordinator::new(config), false)),
            host: Host::new(plan, config.clone()),
            orders: Orders::default(),
            messages: 0,
            uplink,
            is_started: false,
            is_leaving: false,
        };
        if job.coordinator.is_none() {
            job.uplink.alone_since = Some((Duration::ZERO, true));
            job.dial(out);
        }
        job
    }

    fn dial(&mut self, out: &mut Actions) {
        out.effect(Effect::DialCoordinator);
        out.effect(Effect::Send(LinkId::Uplink, self.uplink.connection.greet(&self.hello)));
    }

    fn on_uplink(
        &mut self,
        message: Message,
        now: Duration,
        out: &mut Actions,
    ) -> Result<(), Failure> {
        let was_open = self.uplink.connection.is_open();
        let received = self
            .uplink
            .connection
            .receive(message, |reply| out.effect(Effect::Send(LinkId::Uplink, reply)));
        self.uplink.alone_since.take_if(|_| self.uplink.connection.is_open());
        match received {
            Received::Nothing => {}
            Received::Forgotten if self.is_leaving => leave(false, out),
            // A new generation will follow.
            Received::Forgotten => {
                self.uplink.warn();
                self.host.stand_by();
                (self.uplink.connection, self.hello.session) =
                    (Connection::default(), self.hello.session + 1);
                self.dial(out);
            }
            // Being refused is no reason to end the trainers' part in the job.
            Received::Message(Message::Failure(failure)) if !was_open => {
                out.queue.push_back(Action::End(Err(failure)))
            }
            Received::Message(order) => return self.obey(order, now, out),
        }
        Ok(())
    }

    fn obey(&mut self, order: Message, now: Duration, out: &mut Actions) -> Result<(), Failure> {
        match order {
            Message::Welcome(welcome) => {
                self.hello.is_rejoining = true;
                self.is_started |= welcome.is_started;
            }
            Message::Failure(failure) => return Err(failure),
            Message::Release(release) => leave(release.is_finished, out),
            order => {
                if let Message::Load(load) = &order {
                    (self.hello.run, self.is_started) = (load.run, true);
                }
                self.host.obey(order, now, out).map_err(|failure| self.here(failure))?;
            }
        }
        Ok(())
    }

    fn tick(&mut self, now: Duration, out: &mut Actions) -> Result<(), Failure> {
        self.host.tick(now, out).map_err(|failure| self.here(failure))?;
        self.coordinate(|_, _| Ok(()))?;
        let uplink = &mut self.uplink;
        if now >= uplink.next_acknowledgement {
            uplink.next_acknowledgement = now + ACKNOWLEDGE_EVERY;
            let overdue = uplink.connection.overdue_acknowledgement();
            overdue
                .into_iter()
                .for_each(|message| out.effect(Effect::Send(LinkId::Uplink, message)));
        }
        match uplink.alone_since.map(|(since, _)| now - since) {
            Some(time) if time > uplink.recovery_timeout => {
                return Err(Failure::unanswered("server 0", uplink.recovery_timeout));
            }
            Some(time) if time > uplink.grace && self.is_leaving => leave(false, out),
            Some(time) if time > uplink.grace => uplink.warn(),
            _ => {}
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
        let own = &self.hello;
        let is_misplaced = hello.kind() == Kind::Server
            && (own.index != 0 || !(1..own.servers).contains(&hello.index));
        let welcome = hello.check(&own.program, "the servers'").and_then(|()| match &mut self.coordinator {
            _ if hello.servers != own.servers || is_misplaced => Err(format!(
                "PADDLE_PSERVERS_IP_PORT_LIST must list the same {} servers in the same order everywhere",
                own.servers
            )),
            Some((coordinator, has_news)) => {
                *has_news = true;
                coordinator.join(peer, hello, now, &mut self.orders)
            }
            None => Ok(Welcome::default()),
        });
        welcome.map_err(|why| self.here(Failure::usage(format!("refused {hello}: {why}"))))
    }

    fn on_message(
        &mut self,
        from: PeerId,
        message: Message,
        now: Duration,
        out: &mut Actions,
    ) -> Result<(), Failure> {
        // Any other trainer would send the same batch, so the host's refusals end the job.
        let outcome = match message {
            Message::Exchange(exchange) => self.host.exchange(from, exchange, now, out),
            Message::Lookup(lookup) => {
                self.coordinator.iter_mut().for_each(|(coordinator, _)| coordinator.on_lookup(now));
                self.host.look_up(from, lookup, now, out)
            }
            message if self.coordinator.is_some() => {
                self.messages += 1;
                return self.coordinate(|coordinator, orders| {
                    coordinator.on_message(from, message, now, orders)
                });
            }
            _ => {
                let refusal = self.here(Failure::other("that message is for server 0"));
                out.queue.push_back(Action::Close(from, Some(refusal)));
                Ok(())
            }
        };
        outcome.map_err(|failure| self.here(failure))
    }

    fn on_closed(&mut self, peer: PeerId, reason: Option<&str>, now: Duration) {
        self.host.forget(peer);
        if let Some((coordinator, has_news)) = &mut self.coordinator {
            coordinator.on_closed(peer, reason, now);
            *has_news = true;
        }
    }

    fn on_event(&mut self, event: Event, now: Duration, out: &mut Actions) -> Result<(), Failure> {
        match event {
            Event::Message(_, message) => return self.on_uplink(message, now, out),
            Event::Closed(_, reason) => {
                self.uplink.connection.on_closed();
                if self.uplink.alone_since.is_none() {
                    (self.uplink.alone_since, self.uplink.reason) = (Some((now, false)), reason);
                }
                self.dial(out);
            }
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
            Event::Terminate
                if self.coordinator.is_none() && !self.uplink.connection.was_welcomed() =>
            {
                leave(false, out)
            }
            Event::Terminate => {
                self.is_leaving = true;
                out.report(Message::Leaving(Leaving::default()));
            }
            Event::Vitals(_) if self.uplink.alone_since.is_some() => {}
            Event::Vitals(vitals) => out.report(Message::Vitals(vitals)),
            Event::Tick => return self.tick(now, out),
        }
        Ok(())
    }

    /// Carries messages between the host and the coordinator. It returns whenever there is
    /// something to send, so that other servers need not wait for this one's work.
    fn settle(&mut self, now: Duration, out: &mut Actions) -> Result<(), Failure> {
        while out.queue.is_empty() {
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
            match (out.reports.pop_front(), &mut self.coordinator) {
                (Some(report), Some((coordinator, has_news))) => {
                    (*has_news, self.messages) = (true, self.messages + 1);
                    coordinator.on_message(PeerId::OWN, report, now, &mut self.orders)?;
                }
                (Some(_), None) if self.uplink.connection.channel.is_overflowing() => {
                    return Err(Failure::other("server 0 does not read its messages"));
                }
                (Some(report), None) => {
                    let message = self.uplink.connection.send(report);
                    message
                        .into_iter()
                        .for_each(|message| out.effect(Effect::Send(LinkId::Uplink, message)));
                }
                (None, Some((coordinator, has_news @ true))) => {
                    *has_news = false;
                    coordinator.advance(now, &mut self.orders)?;
                }
                (None, _) => break,
            }
        }
        Ok(())
    }

    /// Another server is waited for, as only a new process in its place means that weights are lost.
    fn on_interruption(&mut self, peer: PeerId, reason: Option<&str>) -> bool {
        self.coordinator
            .as_mut()
            .is_some_and(|(coordinator, _)| coordinator.on_interruption(peer, reason))
    }

    fn on_end(&mut self, result: &Result<(), Failure>, out: &mut Actions) -> bool {
        let last = result.clone().map_or_else(Message::Failure, |()| Message::Goodbye(Goodbye {}));
        if result.is_err() {
            self.host.stand_by();
        }
        let sent = self.uplink.connection.send(last);
        sent.map(|message| out.effect(Effect::Send(LinkId::Uplink, message))).is_some()
    }

    fn mode(&self) -> Result<Welcome, Failure> {
        Ok(Welcome { mode: self.mode.name().into(), ..Welcome::default() })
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
        self.coordinator.iter().map(|_| messages).collect()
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

impl Uplink {
    fn warn(&mut self) {
        if let Some((_, has_warned @ false)) = &mut self.alone_since {
            *has_warned = true;
            tracing::warn!("lost server 0: {}; waiting for it to come back", self.reason);
        }
    }
}

fn leave(is_finished: bool, out: &mut Actions) {
    let result = if is_finished {
        out.effect(Effect::Finished);
        Ok(())
    } else {
        Err(Failure::interrupted("stopped before the end; run the job again to resume it"))
    };
    out.queue.push_back(Action::End(result));
}
