//! The processes of one run, and a scheduler that moves them in a random order.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use oarlock_metrics::Summary;
use oarlock_pserver::{Disk, DiskJob, Effect, Event, LinkId, Node};
use oarlock_table::saved::{Contents, Saved, Versions};
use oarlock_trainer::{Effect as TrainerEffect, Session, Task, Worker};
use oarlock_wire::Message;
use oarlock_wire::proto::Turn;
use oarlock_wire::proto::failure::Kind;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use tempfile::TempDir;

use crate::faults::Fault;
use crate::feeder::Feeder;
use crate::job::{Course, Job};
use crate::network::{Arrival, CLIENT, Link, Pid, SERVER, garble};

const TICK: Duration = Duration::from_millis(50);
const TIMEOUT: Duration = Duration::from_secs(5);
/// Far beyond any run that makes progress.
const DEADLINE: Duration = Duration::from_secs(1500);

pub struct World<'a> {
    pub job: &'a Job,
    pub random: SmallRng,
    pub now: Duration,
    pub processes: BTreeMap<Pid, Process>,
    pub links: BTreeMap<u64, Link>,
    /// The process that answers at each server's address.
    pub addresses: Vec<Option<Pid>>,
    /// Processes to start, each with its time.
    pub starts: Vec<(Duration, Seat)>,
    pub faults: Vec<Fault>,
    faults_wanted: u64,
    /// Garbled messages may fail or stall the job, so such a run just ends then.
    garbles: bool,
    has_failed: bool,
    numbers: u64,
    is_finished: bool,
    output: TempDir,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Seat {
    Server(usize),
    Trainer(usize),
}

pub struct Process {
    pub seat: Seat,
    born: Duration,
    pub absence: Option<Absence>,
    /// Another process has been started in its seat.
    pub is_replaced: bool,
    /// The links that it has dialled, by server.
    dialled: Vec<u64>,
    role: Role,
}

/// A time for which a process is cut off from the others.
#[derive(Clone, Copy)]
pub struct Absence {
    pub since: Duration,
    pub until: Duration,
    pub is_frozen: bool,
}

enum Role {
    Server {
        node: Box<Node>,
        disk: Box<Disk>,
        jobs: VecDeque<DiskJob>,
    },
    Trainer {
        session: Box<Session>,
        calls: usize,
        feeder: Feeder,
        threads: Vec<(Worker, Option<Task>)>,
    },
}

pub struct Outcome {
    pub contents: Contents,
    pub exported: Option<Contents>,
    pub published: Vec<(String, Contents)>,
    pub summary: Summary,
    pub faults: Vec<Fault>,
}

impl<'a> World<'a> {
    pub fn new(job: &'a Job, seed: u64, faults: u64) -> Self {
        // Where there is a file system in memory, syncing costs nothing.
        let output = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
        let mut world = Self {
            job,
            random: SmallRng::seed_from_u64(seed),
            now: Duration::ZERO,
            processes: BTreeMap::new(),
            links: BTreeMap::new(),
            addresses: Vec::new(),
            starts: Vec::new(),
            faults: Vec::new(),
            faults_wanted: faults,
            garbles: false,
            has_failed: false,
            numbers: 0,
            is_finished: false,
            output,
        };
        world.start_cluster();
        world
    }

    pub fn run(mut self) -> Outcome {
        while !self.is_finished || self.addresses[0].is_some() {
            self.tick();
        }
        let summary = serde_json::from_slice(
            &std::fs::read(self.output.path().join("summary.json")).unwrap(),
        )
        .unwrap();
        let (output, folder) = (self.output.path(), self.output.path().join("published"));
        let read = |folder: std::path::PathBuf| Saved::open(&folder).unwrap().contents().unwrap();
        let versions = Versions::read(&folder).unwrap().versions.into_iter();
        let published = versions
            .map(|version| (version.name.clone(), read(folder.join(version.name))))
            .collect();
        let exported = Some(output.join("exported")).filter(|folder| folder.exists()).map(read);
        Outcome {
            contents: read(output.join("model")),
            exported,
            published,
            summary,
            faults: self.faults,
        }
    }

    /// Changes a byte in one message in thirty. Returns whether a process refused one.
    pub fn run_garbled(mut self) -> bool {
        self.garbles = true;
        while !self.is_finished && !self.has_failed && self.now < 4 * TIMEOUT {
            self.tick();
        }
        self.has_failed
    }

    fn tick(&mut self) {
        self.now += TICK;
        assert!(self.now < DEADLINE, "the job hangs after {:?}", self.faults);
        if !self.is_finished
            && (self.faults.len() as u64) < self.faults_wanted
            && self.random.random_ratio(1, 50)
        {
            self.inject_fault();
        }
        while let Some(at) = self.starts.iter().position(|(time, _)| *time <= self.now) {
            let (_, seat) = self.starts.remove(at);
            self.start(seat);
        }
        self.links.retain(|_, link| !link.is_over());
        for _ in 0..2 {
            Vec::from_iter(self.links.keys().copied())
                .into_iter()
                .for_each(|link| self.move_link(link));
            Vec::from_iter(self.processes.keys().copied())
                .into_iter()
                .for_each(|pid| self.move_process(pid));
        }
    }

    /// Of a random shape, and in a random order.
    pub fn start_cluster(&mut self) {
        self.addresses = vec![None; self.random.random_range(1..=3)];
        self.starts.clear();
        let trainers =
            if self.job.course == Course::Fed { 2 } else { self.random.random_range(1..=3) };
        let trainers = (0..trainers).map(Seat::Trainer);
        (0..self.addresses.len())
            .map(Seat::Server)
            .chain(trainers)
            .for_each(|seat| self.start_soon(seat));
    }

    pub fn start_soon(&mut self, seat: Seat) {
        self.starts.push((self.now + TICK * self.random.random_range(0..20), seat));
    }

    /// Ends a process. What it has sent still arrives.
    pub fn end(&mut self, pid: Pid) -> Process {
        let ends = self.links.values_mut().flat_map(|link| &mut link.ends);
        ends.filter(|end| end.process == Some(pid)).for_each(|end| end.is_closed = true);
        self.addresses.iter_mut().for_each(|address| _ = address.take_if(|holder| *holder == pid));
        self.processes.remove(&pid).unwrap()
    }

    pub fn tell_server(&mut self, pid: Pid, event: Event) {
        let Some(Process { born, role: Role::Server { node, .. }, .. }) =
            self.processes.get_mut(&pid)
        else {
            return;
        };
        let mut effects = Vec::new();
        node.handle(event, self.now - *born, |effect| effects.push(effect));
        for effect in effects {
            match effect {
                Effect::Send(LinkId::Uplink, message) => self.send_as_client(pid, 0, message),
                Effect::Send(LinkId::Accepted(link), message) => self.send(link, SERVER, message),
                Effect::Close(LinkId::Accepted(link)) => self
                    .links
                    .get_mut(&link)
                    .into_iter()
                    .for_each(|link| link.ends[SERVER].is_closed = true),
                Effect::Close(LinkId::Uplink) => unreachable!("no server refuses its coordinator"),
                Effect::DialCoordinator => self.dial(pid, 1),
                Effect::Disk(job) => {
                    if let Role::Server { jobs, .. } =
                        &mut self.processes.get_mut(&pid).unwrap().role
                    {
                        jobs.push_back(job);
                    }
                }
                Effect::Finished => self.is_finished = true,
                Effect::Exit(result) => match (self.end(pid), result) {
                    (Process { is_replaced: true, .. }, _) | (_, Ok(())) => {}
                    (process, Err(failure)) if failure.kind() == Kind::Interrupted => {
                        self.start_soon(process.seat)
                    }
                    _ if self.garbles => self.has_failed = true,
                    (process, Err(failure)) => {
                        panic!("{:?} failed after {:?}: {failure}", process.seat, self.faults)
                    }
                },
            }
        }
    }

    fn start(&mut self, seat: Seat) {
        self.numbers += 1;
        let (pid, servers) = (self.numbers, self.addresses.len());
        let role = match seat {
            Seat::Server(index) => {
                self.addresses[index] = Some(pid);
                let config = self.job.server(index, servers, pid, self.output.path());
                Role::Server {
                    node: Node::new(&config).unwrap().into(),
                    disk: Disk::new(&config).into(),
                    jobs: VecDeque::new(),
                }
            }
            Seat::Trainer(index) => {
                let threads = self.random.random_range(1..=2);
                let session = Session::new(self.job.trainer(index, servers, threads, pid)).into();
                Role::Trainer {
                    session,
                    calls: 0,
                    feeder: Feeder::default(),
                    threads: (0..threads).map(|_| Default::default()).collect(),
                }
            }
        };
        self.processes.insert(
            pid,
            Process {
                seat,
                born: self.now,
                absence: None,
                is_replaced: false,
                dialled: Vec::new(),
                role,
            },
        );
        self.tell_server(pid, Event::Gathered(Ok(())));
        self.tell_trainer(pid, |_, _| {});
    }

    fn move_link(&mut self, number: u64) {
        let link = self.links.get_mut(&number).unwrap();
        let absence = |pid: Option<Pid>| {
            self.processes.get(&pid?)?.absence.filter(|absence| self.now < absence.until)
        };
        let peer =
            link.ends[SERVER].process.or(self.addresses.get(link.address).copied().flatten());
        let absences = [absence(link.ends[CLIENT].process), absence(peer)];
        let silence = absences.iter().flatten().map(|absence| self.now - absence.since).max();
        match silence {
            Some(silence) if link.is_connected() && silence > TIMEOUT => link.cut(),
            Some(_) => return,
            None => link.ends[SERVER].process = peer.filter(|_| !link.is_over()),
        }
        for at in [SERVER, CLIENT] {
            let link = self.links.get_mut(&number).unwrap();
            if !link.is_connected()
                || absences[at].is_some_and(|absence| absence.is_frozen)
                || !self.random.random_ratio(1, link.slowness)
            {
                continue;
            }
            let (Some(pid), address, Some(arrival)) =
                (link.ends[at].process, link.address, link.receive(at))
            else {
                continue;
            };
            let id = if at == SERVER { LinkId::Accepted(number) } else { LinkId::Uplink };
            match (self.processes[&pid].seat, arrival) {
                (Seat::Server(_), Arrival::Message(message)) => {
                    self.tell_server(pid, Event::Message(id, *message))
                }
                (Seat::Server(_), Arrival::Closed) => {
                    self.tell_server(pid, Event::Closed(id, String::new()))
                }
                (_, Arrival::Message(message)) => {
                    self.tell_trainer(pid, |session, _| session.on_message(address, *message))
                }
                (_, Arrival::Closed) => {
                    self.tell_trainer(pid, |session, now| session.on_closed(address, "", now))
                }
            }
        }
    }

    fn move_process(&mut self, pid: Pid) {
        let process = self.processes.get_mut(&pid).unwrap();
        if process.absence.is_some_and(|absence| absence.is_frozen && self.now < absence.until) {
            return;
        }
        match &mut process.role {
            Role::Server { disk, jobs, .. } => {
                let job = self.random.random_ratio(2, 3).then(|| jobs.pop_front()).flatten();
                let event = job.and_then(|job| disk.run(job)).map_or(Event::Tick, Event::Disk);
                self.tell_server(pid, event);
            }
            Role::Trainer { session, calls, feeder, threads } => {
                for (worker, task) in threads.iter_mut().filter(|_| self.random.random_ratio(3, 4))
                {
                    task.take().into_iter().for_each(|task| session.finish_task(worker.run(task)));
                    *task = session.next_task();
                }
                if let Seat::Trainer(index) = process.seat
                    && self.job.course == Course::Fed
                    && *calls == 1
                    && !feeder.has_ended
                {
                    let fed = feeder.go_on(
                        self.job,
                        (index, self.addresses.len()),
                        self.output.path(),
                        session,
                    );
                    assert!(self.garbles || fed.is_ok(), "{fed:?} after {:?}", self.faults);
                    self.has_failed |= fed.is_err();
                } else if self.job.course == Course::Online && *calls == 0 {
                    session.propose(Turn::default(), None, None);
                    *calls = 1;
                } else if self.job.course == Course::Online && session.result().is_some() {
                    let turn = session.standing().map(|standing| standing.turn);
                    let call =
                        turn.and_then(|turn| self.job.call(turn as usize, self.addresses.len()));
                    let (Some(number), Some((request, work))) = (turn, call) else {
                        return drop(self.end(pid));
                    };
                    session.propose(
                        Turn {
                            number,
                            note: number.to_string(),
                            after: number.checked_sub(1).map(|last| last.to_string()),
                            ..Turn::default()
                        },
                        Some(request),
                        work,
                    );
                } else if (*calls == 0 && session.is_connected()) || session.result().is_some() {
                    let Some((request, work)) = self.job.call(*calls, self.addresses.len()) else {
                        return drop(self.end(pid));
                    };
                    session.call(request, work);
                    *calls += 1;
                }
                self.tell_trainer(pid, |session, now| session.tick(now));
            }
        }
    }

    fn tell_trainer(&mut self, pid: Pid, tell: impl FnOnce(&mut Session, Duration)) {
        let Some(Process { born, role: Role::Trainer { session, .. }, .. }) =
            self.processes.get_mut(&pid)
        else {
            return;
        };
        tell(session, self.now - *born);
        self.has_failed |= session.failure().is_some();
        assert!(
            self.garbles || !self.has_failed,
            "{:?} after {:?}",
            session.failure(),
            self.faults
        );
        for effect in session.take_effects() {
            match effect {
                TrainerEffect::Redial => self.dial(pid, self.addresses.len()),
                TrainerEffect::Send(server, message) => self.send_as_client(pid, server, message),
                TrainerEffect::Show(_) => {}
            }
        }
    }

    /// Replaces the process's links with new ones to the first `servers` servers.
    fn dial(&mut self, pid: Pid, servers: usize) {
        let dialled = &mut self.processes.get_mut(&pid).unwrap().dialled;
        for old in dialled.drain(..) {
            self.links
                .get_mut(&old)
                .into_iter()
                .for_each(|link| link.ends[CLIENT].is_closed = true);
        }
        for address in 0..servers {
            self.numbers += 1;
            let slowness = [1, 1, 1, 2, 4][self.random.random_range(0..5)];
            self.links.insert(self.numbers, Link::new(pid, address, slowness));
            dialled.push(self.numbers);
        }
    }

    fn send_as_client(&mut self, pid: Pid, server: usize, message: Message) {
        self.send(self.processes[&pid].dialled[server], CLIENT, message);
    }

    fn send(&mut self, link: u64, from: usize, mut message: Message) {
        if self.garbles && self.random.random_ratio(1, 30) {
            message = garble(message, self.output.path(), &mut self.random);
        }
        if let Some(link) = self.links.get_mut(&link) {
            link.send(from, message);
        }
    }
}
