use std::time::Duration;

use oarlock_pserver::Event;
use oarlock_wire::Message;
use rand::Rng;
use rand::seq::{IndexedRandom, IteratorRandom};

use crate::job::{Course, PATIENCE, TIMEOUT};
use crate::network::Blockage;
use crate::process::{Absence, Place, Role};
use crate::world::World;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    ResetLink,
    RepeatMessages,
    DelayMessages,
    Partition,
    /// One process's messages do not reach another, whose own still arrive.
    OneWayPartition,
    Freeze,
    FreezeServer0,
    StallTrainer,
    CrashTrainer,
    TerminateTrainer,
    AddTrainer,
    DiskError,
    DiskStall,
    AddServer,
    /// Another process takes its place, and the frozen one wakes later.
    FreezeAndReplace,
    Crash,
    TerminateServer,
    /// The job is started again on a cluster of another shape.
    CrashEverything,
    /// These two must end every process with the cause. The job is then started again.
    DiskStaysBad,
    ServerStaysAway,
    /// These strike only while every shard has two holders, and the server may never come back.
    CrashReplicated,
    CrashCoordinator,
    FreezeReplicated,
    DrainServer,
}

pub const ALL: &[Fault] = &[
    Fault::ResetLink,
    Fault::RepeatMessages,
    Fault::DelayMessages,
    Fault::Partition,
    Fault::OneWayPartition,
    Fault::Freeze,
    Fault::FreezeServer0,
    Fault::StallTrainer,
    Fault::CrashTrainer,
    Fault::TerminateTrainer,
    Fault::AddTrainer,
    Fault::DiskError,
    Fault::DiskStall,
    Fault::AddServer,
    Fault::FreezeAndReplace,
    Fault::Crash,
    Fault::TerminateServer,
    Fault::CrashEverything,
    Fault::DiskStaysBad,
    Fault::ServerStaysAway,
];
pub const HARMLESS_TO_SERVERS: &[Fault] = ALL.split_at(14).0;
/// With two replicas, none of these sends the servers back, in whatever order they come.
pub const COVERED_BY_REPLICAS: &[Fault] = &[
    Fault::ResetLink,
    Fault::DelayMessages,
    Fault::CrashTrainer,
    Fault::DiskError,
    Fault::AddServer,
    Fault::CrashReplicated,
    Fault::CrashCoordinator,
    Fault::FreezeReplicated,
    Fault::DrainServer,
];

impl World<'_> {
    /// Gives what it struck, if anything.
    pub fn inject(&mut self, fault: Fault) -> Option<Place> {
        let (now, is_fed) = (self.now, self.job.plan.course == Course::Fed);
        let placement = (fault >= Fault::CrashReplicated).then(|| self.replicated());
        let coordinator = placement.map_or(Some(0), |placement| placement)?;
        let is_target = |place: Place| match fault {
            Fault::CrashCoordinator => place == Place::Server(coordinator),
            _ if fault > Fault::CrashEverything => matches!(place, Place::Server(_)),
            Fault::FreezeServer0 => place == Place::Server(0),
            Fault::StallTrainer | Fault::CrashTrainer | Fault::TerminateTrainer => {
                matches!(place, Place::Trainer(_))
            }
            Fault::TerminateServer | Fault::DiskError | Fault::DiskStall => {
                matches!(place, Place::Server(_))
            }
            // A frozen server 0 holds the lock on `output`, so it must be killed to be replaced.
            Fault::FreezeAndReplace => place != Place::Server(0),
            _ => true,
        };
        let present = self.processes.iter_mut().filter(|(_, process)| {
            process.absence.is_none_or(|absence| absence.until <= now)
                && !process.is_replaced
                && is_target(process.place)
        });
        let (&pid, process) = present.choose(&mut self.random)?;
        let (place, until) = (process.place, now + (2 * TIMEOUT).mul_f64(self.random.random()));
        let links = self.links.values_mut().filter(|link| link.touches(pid) && !link.is_broken);
        match (fault, &mut process.role) {
            (Fault::ResetLink, _) => links.choose(&mut self.random)?.reset(),
            (Fault::DelayMessages, _) => links.choose(&mut self.random)?.slowness = 12,
            (Fault::RepeatMessages, _) => {
                for end in links.flat_map(|link| &mut link.ends) {
                    let old = end.delivered.choose(&mut self.random);
                    end.inbox
                        .extend(old.filter(|old| matches!(old, Message::Sequenced(_))).cloned());
                }
            }
            (Fault::OneWayPartition, _) => {
                let ends = &links.choose(&mut self.random)?.ends;
                let to = ends.iter().filter_map(|end| end.process).find(|&other| other != pid)?;
                self.blockages.push(Blockage { from: pid, to, since: now, until });
            }
            (
                Fault::Partition
                | Fault::Freeze
                | Fault::FreezeServer0
                | Fault::FreezeAndReplace
                | Fault::FreezeReplicated,
                _,
            ) => {
                process.absence =
                    Some(Absence { since: now, until, is_frozen: fault != Fault::Partition });
                process.is_replaced = fault == Fault::FreezeAndReplace;
                if process.is_replaced {
                    self.start_soon(place);
                }
            }
            (Fault::StallTrainer, Role::Trainer(trainer)) => {
                trainer.stalled_until = until + TIMEOUT / 2
            }
            (Fault::TerminateTrainer, Role::Trainer(trainer)) => {
                trainer.is_terminating = true;
                self.tell_trainer(pid, |session, _| session.leave());
            }
            (Fault::TerminateServer | Fault::DrainServer, Role::Server(server)) => {
                server.is_terminating = true;
                self.tell_server(pid, Event::Terminate)
            }
            (Fault::Crash | Fault::CrashTrainer, _) => {
                links.filter(|_| self.random.random()).for_each(|link| link.reset());
                self.end(pid);
                self.start_soon(place);
            }
            (Fault::CrashReplicated | Fault::CrashCoordinator, _) => {
                links.filter(|_| self.random.random()).for_each(|link| link.reset());
                self.end(pid);
                if self.random.random_ratio(2, 3) {
                    self.start_soon(place);
                }
            }
            (Fault::AddServer, _) => {
                self.addresses.push(None);
                self.start_soon(Place::Server(self.addresses.len() - 1));
            }
            (Fault::CrashEverything, _) => self.start_cluster(),
            // A second process for a lane, as a fed job has no use for another trainer.
            (Fault::AddTrainer, _) => {
                self.start_soon(Place::Trainer(if is_fed { 1 } else { 3 + self.faults.len() }))
            }
            (Fault::DiskError, Role::Server(server)) => server.bad_parts += 2,
            (Fault::DiskStall, Role::Server(server)) => server.stalls = true,
            (Fault::DiskStaysBad, Role::Server(server)) => server.bad_parts = u32::MAX / 2,
            (Fault::ServerStaysAway, _) => {
                self.end(pid);
                self.expect_failure(
                    format!("server {}", index_of(place)),
                    PATIENCE + Duration::from_secs(60),
                );
            }
            _ => return None,
        }
        Some(place)
    }

    /// The coordinator's index, if the job could now lose any one server.
    fn replicated(&self) -> Option<usize> {
        let (_, placement) = self.placement()?;
        let is_well = |&server: &u32| {
            let process = self.addresses[server as usize].map(|pid| &self.processes[&pid]);
            process.is_some_and(|it| {
                it.absence.is_none_or(|absence| absence.until + 2 * TIMEOUT < self.now)
            })
        };
        let stays = |&&server: &&u32| {
            let role = self.addresses[server as usize].map(|pid| &self.processes[&pid].role);
            matches!(role, Some(Role::Server(server)) if !server.is_terminating)
        };
        // A standby can take over only under a state that has reached it.
        let is_state = |message: &Message| {
            let Message::Sequenced(sent) = message else { return false };
            matches!(
                sent.message.as_ref().and_then(|it| it.body.as_ref()),
                Some(Message::JobState(_))
            )
        };
        let mut ends = self.links.values().flat_map(|link| &link.ends);
        (placement.is_running
            && !ends.any(|end| end.inbox.iter().any(is_state))
            && placement.holders.iter().filter(stays).count() > 1
            && placement.shards_with_one_holder == 0
            && placement.holders.iter().all(is_well))
        .then_some(placement.coordinator as usize)
    }
}

fn index_of(place: Place) -> usize {
    if let Place::Server(index) = place { index } else { 0 }
}
