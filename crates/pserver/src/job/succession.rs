//! How a server finds the coordinator. When that is lost, it looks for the next, and may become it.

use std::time::Duration;

use oarlock_coordinator::Coordinator;
use oarlock_wire::proto::hello::Kind;
use oarlock_wire::proto::{Hello, Leaving, Release, Welcome};
use oarlock_wire::{Failure, Message, Received, redial_grace};

use super::{Job, leave, misplaced};
use crate::disk::DiskJob;
use crate::events::{Effect, Event};
use crate::service::{Action, Actions};
use crate::uplink::Uplink;

/// How long a server that has just started waits for server 0, before it asks all the others too.
const FIRST_WAIT: Duration = Duration::from_millis(500);

/// A time without a coordinator.
pub(super) struct Absence {
    /// Where it was last, or is first looked for.
    server: usize,
    reason: String,
    since: Duration,
    /// From then on it counts as lost.
    lost_at: Duration,
    has_warned: bool,
}

impl Job {
    pub(super) fn seek_first_coordinator(&mut self, out: &mut Actions) {
        if self.hello.index == 0 {
            self.take_role(Duration::ZERO, out);
        } else {
            let (reason, since) = Default::default();
            self.absence =
                Some(Absence { server: 0, reason, since, lost_at: FIRST_WAIT, has_warned: true });
            self.attach(0, out);
        }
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
        let own = self.greeting();
        let mut coordinator = Coordinator::new(self.config.clone(), &own, self.outdated, now);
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
        if let Some((release, outdated)) = self.coordinator.take().map(|(it, _)| it.resign()) {
            self.outdated = outdated;
            out.effect(Effect::Disk(DiskJob::Output(release)));
        }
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
    pub(super) fn is_candidate(&self) -> bool {
        let map = self.host.state().and_then(|state| state.map.as_ref());
        let is_first = self.hello.index == 0 || map.is_some_and(|map| !map.holds(0));
        self.can_fail_over() || (is_first && !self.is_leaving)
    }

    /// Looks for the coordinator while it has none, or for a better one while there may be one.
    pub(super) fn steer(&mut self, now: Duration, out: &mut Actions) {
        let own = self.hello.index as usize;
        let rank =
            self.coordinator.as_ref().and_then(|(it, _)| it.may_give_way().then(|| it.rank()));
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

    pub(super) fn on_uplink(
        &mut self,
        event: Event,
        now: Duration,
        out: &mut Actions,
    ) -> Result<(), Failure> {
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
                self.search.on_follower(server, out);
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

    /// Ends a wait for the coordinator that has lasted too long, or else goes on looking.
    pub(super) fn check_absence(
        &mut self,
        now: Duration,
        out: &mut Actions,
    ) -> Result<(), Failure> {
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
}
