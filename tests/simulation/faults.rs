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
    /// Another process takes its place, and the frozen one wakes later.
    FreezeAndReplace,
    Crash,
    TerminateServer,
    /// The job is started again on a cluster of another shape.
    CrashEverything,
    /// These two must end every process with the cause. The job is then started again.
    DiskError,
    ServerStaysAway,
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
    Fault::FreezeAndReplace,
    Fault::Crash,
    Fault::TerminateServer,
    Fault::CrashEverything,
    Fault::DiskError,
    Fault::ServerStaysAway,
];
pub const HARMLESS_TO_SERVERS: &[Fault] = ALL.split_at(11).0;

impl World<'_> {
    /// `None` if there was nothing for it to strike.
    pub fn inject(&mut self, fault: Fault) -> Option<()> {
        let (now, is_fed) = (self.now, self.job.plan.course == Course::Fed);
        let is_target = |place: Place| match fault {
            Fault::FreezeServer0 => place == Place::Server(0),
            Fault::StallTrainer | Fault::CrashTrainer | Fault::TerminateTrainer => {
                matches!(place, Place::Trainer(_))
            }
            Fault::TerminateServer | Fault::DiskError | Fault::ServerStaysAway => {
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
                Fault::Partition | Fault::Freeze | Fault::FreezeServer0 | Fault::FreezeAndReplace,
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
            (Fault::TerminateServer, _) => self.tell_server(pid, Event::Terminate),
            (Fault::Crash | Fault::CrashTrainer, _) => {
                links.filter(|_| self.random.random()).for_each(|link| link.reset());
                self.end(pid);
                self.start_soon(place);
            }
            (Fault::CrashEverything, _) => self.start_cluster(),
            // A second process for a lane, as a fed job has no use for another trainer.
            (Fault::AddTrainer, _) => {
                self.start_soon(Place::Trainer(if is_fed { 1 } else { 3 + self.faults.len() }))
            }
            (Fault::DiskError, Role::Server(server)) => server.has_bad_disk = true,
            (Fault::ServerStaysAway, _) => {
                self.end(pid);
                self.expect_failure(
                    format!("server {}", index_of(place)),
                    PATIENCE + Duration::from_secs(60),
                );
            }
            _ => return None,
        }
        Some(())
    }
}

fn index_of(place: Place) -> usize {
    if let Place::Server(index) = place { index } else { 0 }
}
