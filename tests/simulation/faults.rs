use std::time::Duration;

use oarlock_pserver::Event;
use rand::Rng;
use rand::seq::{IndexedRandom, IteratorRandom};

use crate::job::Course;
use crate::world::{Absence, Seat, World};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    DropMessages,
    RepeatMessages,
    DelayMessages,
    Partition,
    Freeze,
    /// Another process takes the seat, and the frozen one wakes later.
    FreezeAndReplace,
    Crash,
    Terminate,
    /// The job is started again on a cluster of another shape.
    CrashEverything,
    AddTrainer,
}

pub const ALL: [Fault; 10] = [
    Fault::DropMessages,
    Fault::RepeatMessages,
    Fault::DelayMessages,
    Fault::Partition,
    Fault::Freeze,
    Fault::FreezeAndReplace,
    Fault::Crash,
    Fault::Terminate,
    Fault::CrashEverything,
    Fault::AddTrainer,
];

impl World<'_> {
    pub fn inject_fault(&mut self) {
        let fault = *ALL.choose(&mut self.random).unwrap();
        if self.inject(fault).is_some() {
            self.faults.push(fault);
        }
    }

    /// `None` if there was nothing for it to strike.
    fn inject(&mut self, fault: Fault) -> Option<()> {
        let present = self
            .processes
            .iter_mut()
            .filter(|(_, process)| process.absence.is_none_or(|absence| absence.until <= self.now));
        let (&pid, process) =
            present.filter(|(_, process)| !process.is_replaced).choose(&mut self.random)?;
        let (seat, links) = (
            process.seat,
            self.links.values_mut().filter(|link| link.touches(pid) && !link.is_broken),
        );
        match fault {
            Fault::DropMessages => links.choose(&mut self.random)?.cut(),
            Fault::DelayMessages => links.choose(&mut self.random)?.slowness = 12,
            Fault::RepeatMessages => {
                for end in links.flat_map(|link| &mut link.ends) {
                    let recent = &end.delivered[end.delivered.len().saturating_sub(10)..];
                    end.inbox.extend(
                        [recent, &end.delivered]
                            .into_iter()
                            .filter_map(|old| old.choose(&mut self.random))
                            .cloned(),
                    );
                }
            }
            // A frozen server 0 holds the lock on `output`, so it must be killed to be replaced.
            Fault::FreezeAndReplace if seat == Seat::Server(0) => return None,
            Fault::Partition | Fault::Freeze | Fault::FreezeAndReplace => {
                let until = self.now + Duration::from_millis(self.random.random_range(0..10_000));
                process.absence =
                    Some(Absence { since: self.now, until, is_frozen: fault != Fault::Partition });
                process.is_replaced = fault == Fault::FreezeAndReplace;
                if process.is_replaced {
                    self.start_soon(seat);
                }
            }
            Fault::Crash => {
                links.filter(|_| self.random.random()).for_each(|link| link.cut());
                self.end(pid);
                self.start_soon(seat);
            }
            Fault::Terminate if matches!(seat, Seat::Trainer(_)) => return None,
            Fault::Terminate => self.tell_server(pid, Event::Terminate),
            Fault::CrashEverything => {
                self.processes.clear();
                self.links.clear();
                self.start_cluster();
            }
            // A second process for a seat, as a fed job has no use for another seat.
            Fault::AddTrainer if self.job.course == Course::Fed => {
                self.start_soon(Seat::Trainer(1))
            }
            Fault::AddTrainer => self.start_soon(Seat::Trainer(3 + self.faults.len())),
        }
        Some(())
    }
}
