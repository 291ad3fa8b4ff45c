//! What a trainer does with each message from a server, and when a link closes.

use std::time::Duration;

use oarlock_table::ShardMap;
use oarlock_wire::proto::{self, Assign, Revoke};
use oarlock_wire::{Failure, Message, Received};

use super::{End, Session};
use crate::feed::{Feed, lost_batches};
use crate::links::Effect;
use crate::schedule::{Schedule, cursor_of};

impl Session {
    pub fn on_message(&mut self, server: usize, message: Message, now: Duration) {
        self.counter += 1;
        let (is_needed, is_coordinator) =
            (self.links.needs(server), server == self.links.coordinator);
        let outcome = match (self.links.receive(server, message), &mut self.end) {
            (Received::Message(Message::Failure(_)), End::Failed(_, is_reporting)) => {
                return *is_reporting &= !is_coordinator;
            }
            (_, End::Failed(..) | End::SayingGoodbye | End::Left) => return,
            // A server that the job has gone on without cannot end it.
            (Received::Message(Message::Failure(_)), _) if !is_needed => Ok(()),
            (Received::Message(Message::Failure(failure)), _) => return self.stop(failure),
            (Received::Forgotten, _) if !is_needed => return self.links.begin_with(server),
            (Received::Nothing, _) => Ok(()),
            (Received::Forgotten, _) => return self.lose(server, now),
            (Received::Message(message), _) => self.take(server, message, now),
        };
        outcome.unwrap_or_else(|failure| self.fail(failure));
        self.advance();
    }

    pub fn on_closed(&mut self, server: usize, reason: &str, now: Duration) {
        let is_coordinator = server == self.links.coordinator;
        match &mut self.end {
            End::Failed(_, is_reporting) => *is_reporting &= !is_coordinator,
            End::SayingGoodbye if is_coordinator => self.end = End::Left,
            End::SayingGoodbye | End::Left => {}
            _ if self.timeouts.is_none() => self.stop(Failure::other("the server has stopped")),
            _ if self.is_finished && !is_coordinator => {}
            _ => self.links.on_closed(server, reason, now),
        }
    }

    fn take(&mut self, server: usize, message: Message, now: Duration) -> Result<(), Failure> {
        let schedule = self.schedule.as_mut();
        match message {
            Message::Welcome(welcome) => {
                self.is_started |= welcome.is_started;
                self.is_finished |= welcome.is_finished;
                self.data_rules = self.data_rules.or(welcome.data_rules);
                self.links.learn(welcome.addresses, false);
                welcome.shard_map.map_or(Ok(()), |map| self.follow(server, map, now))?;
                self.note_welcomes(now);
            }
            Message::ShardMap(map) => {
                self.follow(server, map, now)?;
                self.note_welcomes(now);
            }
            Message::Reply(reply) => {
                let is_current = |it: &&mut Schedule| {
                    reply.pass == it.pass && self.links.is_primary(server, reply.group)
                };
                let schedule = schedule.filter(is_current);
                return schedule
                    .map_or(Ok(()), |it| it.on_reply(self.counter, reply, &mut self.links));
            }
            Message::Found(found) => {
                let lookup =
                    self.lookup.as_mut().filter(|_| self.links.is_primary(server, found.group));
                return lookup.map_or(Ok(()), |it| it.on_found(&self.shards, self.counter, found));
            }
            Message::Progress(progress) => self.links.effects.push(Effect::Show(progress)),
            // From a coordinator that has been replaced.
            _ if server != self.links.coordinator => {}
            Message::Assign(assign) if self.end == End::None => self.on_assign(&assign),
            Message::Assign(_) => {}
            Message::Revoke(Revoke { pass, lanes }) => {
                match schedule.filter(|schedule| pass == schedule.pass) {
                    Some(schedule) if lanes.is_empty() => {
                        schedule.clear();
                        self.forget_lanes();
                    }
                    Some(schedule) => schedule.revoke(&lanes, &mut self.links),
                    None => {}
                }
            }
            Message::Exported(exported) => self.calls.on_exported(exported),
            Message::Done(done) => {
                self.is_started = true;
                if self.calls.on_done(done) {
                    self.schedule = None;
                    self.forget_lanes();
                    self.feed.iter_mut().for_each(Feed::finish);
                }
            }
            _ => {
                return Err(Failure::other(format!(
                    "server {server} sent a message that is not for trainers"
                )));
            }
        }
        Ok(())
    }

    /// Only a server that acts as the coordinator sends a map. Of two, the one with the newer is.
    fn follow(
        &mut self,
        server: usize,
        map: proto::ShardMap,
        now: Duration,
    ) -> Result<(), Failure> {
        let is_new = !self.has_coordinator || server != self.links.coordinator;
        if is_new && self.has_coordinator && map.version <= self.shards.version {
            return Ok(());
        }
        if is_new && self.links.has_left(server) {
            self.start_over(now);
            return Ok(());
        }
        let shards = map.is_sound(self.links.hello.servers as usize).then(|| {
            let shares = (0..map.groups.len() as u32).map(|group| map.shares_of(group).into());
            ShardMap::new(map.version, shares.collect(), map.shards.clone())
        });
        let misfit = || Failure::other("a server sent a shard map that is not this job's");
        (self.shards, self.schedule) = (shards.flatten().ok_or_else(misfit)?.into(), None);
        self.forget_lanes();
        self.links.follow(server, &map, now);
        if is_new {
            self.greet_coordinator();
        }
        Ok(())
    }

    fn note_welcomes(&mut self, now: Duration) {
        let is_welcomed = self.is_finished || self.links.unwelcomed().next().is_none();
        let since = self.waiting_since.unwrap_or(now);
        self.waiting_since = (!self.has_coordinator || !is_welcomed).then_some(since);
    }

    fn on_assign(&mut self, assign: &Assign) {
        let Some((pass, work)) = self.calls.pass(assign.call) else { return };
        let (work, epochs, is_fed) = (work.clone(), pass.epochs, pass.is_fed);
        (self.links.hello.run, self.is_started) = (assign.run, true);
        if self.schedule.take_if(|schedule| schedule.pass != assign.pass).is_some() {
            self.forget_lanes();
        }
        let (shards, threads) = (self.shards.clone(), self.links.hello.threads);
        let schedule = self
            .schedule
            .get_or_insert_with(|| Schedule::new(assign, work, shards, epochs, threads));
        if let Some(grant) = assign.grants.first().filter(|_| is_fed) {
            let feed = self.feed.as_mut().filter(|feed| feed.call == assign.call as usize);
            let from = grant.from.unwrap_or_default();
            match feed.map(|feed| feed.assign(cursor_of(from))) {
                Some(Ok(untrained)) => schedule.fed = untrained,
                None if from.is_finished => {}
                Some(Err(failure)) => return self.stop(failure),
                None => return self.stop(lost_batches()),
            }
        }
        schedule.add(&assign.grants, &mut self.links);
    }

    fn greet_coordinator(&mut self) {
        (self.has_coordinator, self.links.hello.is_rejoining) = (true, true);
        self.calls.begin_session();
        if !self.stall.cause.is_empty() {
            self.report_stall();
        }
    }
}
