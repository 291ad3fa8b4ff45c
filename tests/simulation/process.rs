//! One simulated process, and a step of its own work.

use std::collections::{BTreeMap, VecDeque};
use std::path::Path;
use std::time::Duration;

use oarlock_pserver::{Disk, DiskJob, Event, LinkId, Node};
use oarlock_trainer::{Session, Task, Worker};
use oarlock_wire::proto::Proposal;
use rand::Rng;

use crate::feeder::Feeder;
use crate::job::{Course, Job};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Place {
    Server(usize),
    Trainer(usize),
    /// Only its link to the coordinator. Its work is in `heter.rs`.
    HeterWorker,
}

pub struct Process {
    pub place: Place,
    pub born: Duration,
    pub absence: Option<Absence>,
    /// Another process has been started in its place.
    pub is_replaced: bool,
    /// The links that it has dialled. A trainer's and a heter worker's count as uplinks.
    pub dialled: BTreeMap<LinkId, u64>,
    pub role: Role,
}

/// A time for which a process is cut off from the others.
#[derive(Clone, Copy)]
pub struct Absence {
    pub since: Duration,
    pub until: Duration,
    pub is_frozen: bool,
}

pub enum Role {
    Server(Box<Server>),
    Trainer(Box<Trainer>),
    HeterWorker,
}

pub struct Server {
    pub node: Node,
    pub disk: Disk,
    pub jobs: VecDeque<DiskJob>,
    /// So many of its next parts cannot be written.
    pub bad_parts: u32,
    /// Whether its next part is never finished.
    pub stalls: bool,
    pub is_terminating: bool,
}

pub struct Trainer {
    pub session: Session,
    pub threads: Vec<(Worker, Option<Task>)>,
    /// Until then, its first thread finishes nothing.
    pub stalled_until: Duration,
    pub is_terminating: bool,
    calls: usize,
    feeder: Feeder,
}

impl Server {
    pub fn next_event(&mut self, random: &mut impl Rng) -> Event {
        let mut job = random.random_ratio(2, 3).then(|| self.jobs.pop_front()).flatten();
        if let (Some(DiskJob::BeginPart { folder, .. }), 1..) = (&mut job, self.bad_parts) {
            (*folder, self.bad_parts) =
                (Path::new("/dev/null").join("bad disk"), self.bad_parts - 1);
        }
        job.take_if(|job| matches!(job, DiskJob::FinishPart) && std::mem::take(&mut self.stalls));
        job.and_then(|job| self.disk.run(job)).map_or(Event::Tick, Event::Disk)
    }
}

impl Trainer {
    pub fn new(session: Session, workers: impl Iterator<Item = Worker>) -> Self {
        let threads = workers.map(|worker| (worker, None)).collect();
        Self {
            session,
            threads,
            stalled_until: Duration::ZERO,
            is_terminating: false,
            calls: 0,
            feeder: Feeder::default(),
        }
    }

    /// Each thread for which `finishes` says so ends its task, and takes the next.
    pub fn compute(&mut self, now: Duration, mut finishes: impl FnMut() -> bool) {
        let threads = self.threads.iter_mut().skip(usize::from(now < self.stalled_until));
        for (worker, task) in threads.filter(|_| finishes()) {
            task.take().into_iter().for_each(|task| self.session.finish_task(worker.run(task)));
            *task = self.session.next_task();
        }
    }

    /// Whether it has made its first call, and in a fed pass, trained a batch.
    pub fn has_begun(&self) -> bool {
        self.session.result().is_some() || self.session.outcome().is_some()
    }

    /// Lets the user's program go on. Gives whether that has ended.
    pub fn run_program(
        &mut self,
        job: &Job,
        (index, servers): (usize, usize),
        output: &Path,
    ) -> Result<bool, String> {
        let (session, course) = (&mut self.session, job.plan.course);
        if session.is_leaving() || self.is_terminating {
            return Ok(!session.is_leaving());
        }
        if course == Course::Fed && self.calls == 1 && !self.feeder.has_ended {
            self.feeder.go_on(job, (index, servers), output, session)?;
        } else if course == Course::Online && self.calls == 0 {
            session.propose(Proposal::default(), None, None);
            self.calls = 1;
        } else if course == Course::Online && session.result().is_some() {
            let Some(number) = session.standing().map(|standing| standing.call) else {
                return Ok(true);
            };
            let Some((request, work)) = job.call(number as usize, servers) else { return Ok(true) };
            let after = number.checked_sub(1).map(|last| last.to_string());
            session.propose(
                Proposal { number, note: number.to_string(), after, ..Proposal::default() },
                Some(request),
                work,
            );
        } else if (self.calls == 0 && session.is_connected()) || session.result().is_some() {
            let Some((request, work)) = job.call(self.calls, servers) else { return Ok(true) };
            session.call(request, work);
            self.calls += 1;
        }
        Ok(false)
    }
}
