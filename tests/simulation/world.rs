//! The processes of one run, and a scheduler that moves them in a random order.

use std::collections::BTreeMap;
use std::time::Duration;

use oarlock_metrics::Summary;
use oarlock_pserver::{Effect, Event, LinkId, Node};
use oarlock_status::{Figure, Placement};
use oarlock_storage::saved::{Saved, Versions};
use oarlock_trainer::{Effect as TrainerEffect, Session, Worker};
use oarlock_wire::proto::failure::Kind;
use oarlock_wire::{Failure, Message};
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use tempfile::TempDir;

use crate::faults::Fault;
use crate::job::{Course, Job, Outcome, TIMEOUT};
use crate::network::{Arrival, Blockage, CLIENT, Link, Pid, SERVER, garble};
use crate::process::{Place, Process, Role, Server, Trainer};

const TICK: Duration = Duration::from_millis(50);
/// Far beyond any run that makes progress.
const MOST_TICKS: u64 = 60_000;
const LOCKED: &str = "another running job is using";

pub struct World<'a> {
    pub job: &'a Job,
    pub random: SmallRng,
    pub now: Duration,
    ticks: u64,
    pub processes: BTreeMap<Pid, Process>,
    pub links: BTreeMap<u64, Link>,
    pub blockages: Vec<Blockage>,
    /// The process that answers at each server's address.
    pub addresses: Vec<Option<Pid>>,
    /// How many servers the cluster began with.
    first_servers: usize,
    /// Processes to start, each with its time.
    pub starts: Vec<(Duration, Place)>,
    pub faults: Vec<Fault>,
    /// Of which kinds, and how many.
    wanted_faults: (&'static [Fault], u64),
    /// While the job is to fail: what it must name, and the time by which it must have ended.
    failing: Option<(String, Duration)>,
    failures: Vec<String>,
    manner: Manner,
    numbers: u64,
    /// The coordinator that has finished the job.
    finisher: Option<Pid>,
    output: TempDir,
}

#[derive(Clone, Copy, PartialEq)]
enum Manner {
    Usual,
    /// Garbled messages may fail or stall the job, so such a run just ends then.
    Garbled,
    /// Trainers' programs go no further once they have begun.
    Idle,
    /// Links deliver all that they hold, and a task takes this many ticks.
    Steady(u64),
}

/// Where there is a file system in memory, syncing costs nothing.
pub fn scratch_folder() -> TempDir {
    tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap()
}

impl<'a> World<'a> {
    pub fn new(job: &'a Job, seed: u64, kinds: &'static [Fault], faults: u64) -> Self {
        let mut world = Self {
            job,
            random: SmallRng::seed_from_u64(seed),
            now: Duration::ZERO,
            ticks: 0,
            processes: BTreeMap::new(),
            links: BTreeMap::new(),
            blockages: Vec::new(),
            addresses: Vec::new(),
            starts: Vec::new(),
            faults: Vec::new(),
            wanted_faults: (kinds, faults),
            failing: None,
            failures: Vec::new(),
            manner: Manner::Usual,
            numbers: 0,
            finisher: None,
            first_servers: 0,
            output: scratch_folder(),
        };
        world.start_cluster();
        world
    }

    pub fn run(mut self) -> Outcome {
        while self.finisher.is_none_or(|pid| self.processes.contains_key(&pid)) {
            self.tick(TICK);
        }
        let (output, published) = (self.output.path(), self.output.path().join("published"));
        let summary: Summary =
            serde_json::from_slice(&std::fs::read(output.join("summary.json")).unwrap()).unwrap();
        let read = |folder: std::path::PathBuf| Saved::open(&folder).unwrap().contents().unwrap();
        let versions = Versions::read(&published).unwrap().versions.into_iter();
        Outcome {
            contents: read(output.join("model")),
            movements: crate::model::movements(
                &Saved::open(&output.join("model")).unwrap(),
                summary.train.examples,
            ),
            exported: Some(output.join("exported")).filter(|folder| folder.exists()).map(read),
            published: versions
                .map(|version| (version.name.clone(), read(published.join(version.name))))
                .collect(),
            summary,
            faults: self.faults,
        }
    }

    /// Changes a byte in one message in thirty. Returns whether a process refused one.
    pub fn run_garbled(mut self) -> bool {
        self.manner = Manner::Garbled;
        while self.finisher.is_none() && self.failures.is_empty() && self.now < 2 * TIMEOUT {
            self.tick(TICK);
        }
        !self.failures.is_empty()
    }

    /// Gives the failure that ends it.
    pub fn run_idle(mut self) -> String {
        self.manner = Manner::Idle;
        while self.failures.is_empty() {
            self.tick(if self.now < 6 * TIMEOUT { TICK } else { Duration::from_secs(600) });
        }
        assert!(self.now > Duration::from_secs(24 * 3600));
        self.failures.remove(0)
    }

    /// Once training is under way: the examples and the coordinator's messages in a second.
    pub fn measure(&mut self, ticks_per_task: u64) -> (f64, f64) {
        self.manner = Manner::Steady(ticks_per_task);
        while self.counters().0 < 800.0 {
            self.tick(TICK);
        }
        let (before, seconds) = (self.counters(), 3);
        (0..seconds * 20).for_each(|_| self.tick(TICK));
        let after = self.counters();
        ((after.0 - before.0) / f64::from(seconds), (after.1 - before.1) / f64::from(seconds))
    }

    fn counters(&self) -> (f64, f64) {
        let Some(Role::Server(server)) = self.addresses[0].map(|pid| &self.processes[&pid].role)
        else {
            return (0.0, 0.0);
        };
        let [Figure::Counter("coordinator_messages", _, messages)] = server.node.figures()[..]
        else {
            panic!()
        };
        (server.node.progress().1 as f64, messages)
    }

    fn tick(&mut self, time: Duration) {
        (self.now, self.ticks) = (self.now + time, self.ticks + 1);
        assert!(self.ticks < MOST_TICKS, "the job hangs after {:?}", self.faults);
        let (kinds, wanted) = self.wanted_faults;
        if let Some((cause, deadline)) = &self.failing {
            // Standbys may have taken over, and over slow links the job can take longer than that.
            let goes_on = || {
                cause.starts_with("server") && self.placement().is_some_and(|it| it.1.is_running)
            };
            assert!(
                self.now < *deadline || goes_on(),
                "no failure named {cause} after {:?}: {:?}",
                self.faults,
                self.failures
            );
            // As a launcher would, once the job has ended.
            if self.finisher.is_some() {
                self.failing = None;
            } else if self.failures.iter().any(|failure| failure.contains(cause)) {
                self.start_cluster();
            }
        } else if self.finisher.is_none()
            && (self.faults.len() as u64) < wanted
            && self.random.random_ratio(1, 40)
        {
            let fault = *kinds.choose(&mut self.random).unwrap();
            if let Some(place) = self.inject(fault) {
                println!("{:?}: {fault:?} of {place:?}", self.now);
                self.faults.push(fault);
            }
        }
        while let Some(at) = self.starts.iter().position(|(time, _)| *time <= self.now) {
            let (_, place) = self.starts.remove(at);
            self.start(place);
        }
        self.links.retain(|_, link| !link.is_over());
        self.blockages.retain(|blockage| self.now < blockage.until);
        for round in 0..2 {
            Vec::from_iter(self.links.keys().copied())
                .into_iter()
                .for_each(|link| self.move_link(link));
            Vec::from_iter(self.processes.keys().copied())
                .into_iter()
                .for_each(|pid| self.move_process(pid, round));
        }
    }

    /// In place of all that is running, of a random shape, and in a random order.
    pub fn start_cluster(&mut self) {
        (self.processes, self.links, self.starts, self.failing, self.failures) = Default::default();
        let most_servers = if self.random.random_ratio(1, 8) { 16 } else { 3 };
        let servers = self.random.random_range(1..=most_servers);
        let trainers =
            if self.job.plan.course == Course::Fed { 2 } else { self.random.random_range(1..=3) };
        let (servers, trainers) = self.job.plan.shape.unwrap_or((servers, trainers));
        let servers = if self.job.plan.shape.is_none() {
            servers + self.job.plan.replicas - 1
        } else {
            servers
        };
        (self.addresses, self.first_servers) = (vec![None; servers], servers);
        let heter = self.job.plan.has_heter_worker.then_some(Place::HeterWorker);
        let places = (0..servers).map(Place::Server).chain((0..trainers).map(Place::Trainer));
        places.chain(heter).for_each(|place| self.start_soon(place));
    }

    pub fn start_soon(&mut self, place: Place) {
        self.starts.push((self.now + TICK * self.random.random_range(0..20), place));
    }

    /// Ends a process. What it has sent still arrives.
    pub fn end(&mut self, pid: Pid) -> Process {
        let ends = self.links.values_mut().flat_map(|link| &mut link.ends);
        ends.filter(|end| end.process == Some(pid)).for_each(|end| end.is_closed = true);
        self.addresses.iter_mut().for_each(|address| _ = address.take_if(|holder| *holder == pid));
        self.processes.remove(&pid).unwrap()
    }

    /// As the coordinator of the newest generation sees it, with that coordinator.
    pub fn placement(&self) -> Option<(Pid, Placement)> {
        let of = |(&pid, process): (&Pid, &Process)| match &process.role {
            Role::Server(server) => {
                Some((pid, server.node.status(self.now - process.born)?.placement))
            }
            _ => None,
        };
        self.processes.iter().filter_map(of).max_by_key(|(_, it)| (it.generation, it.is_running))
    }

    pub fn expect_failure(&mut self, cause: String, within: Duration) {
        self.failing.get_or_insert((cause, self.now + within));
    }

    pub fn tell_server(&mut self, pid: Pid, event: Event) {
        let Some(Process { born, role: Role::Server(server), .. }) = self.processes.get_mut(&pid)
        else {
            return;
        };
        let mut effects = Vec::new();
        server.node.handle(event, self.now - *born, |effect| effects.push(effect));
        for effect in effects {
            match effect {
                Effect::Send(LinkId::Accepted(link), message) => self.send(link, SERVER, message),
                Effect::Send(link, message) => self.send_as_client(pid, link, message),
                Effect::Close(LinkId::Accepted(link)) => {
                    self.links.entry(link).and_modify(|link| link.ends[SERVER].is_closed = true);
                }
                Effect::Close(link) => self.hang_up(pid, link),
                Effect::Dial(link, _) => self.dial(pid, link),
                Effect::Disk(job) => {
                    if let Role::Server(server) = &mut self.processes.get_mut(&pid).unwrap().role {
                        server.jobs.push_back(job);
                    }
                }
                Effect::Finished => _ = self.finisher.get_or_insert(pid),
                Effect::Drained => {}
                Effect::Exit(result) => self.exit(pid, result),
            }
        }
    }

    pub fn tell_trainer(&mut self, pid: Pid, tell: impl FnOnce(&mut Session, Duration)) {
        let Some(Process { born, role: Role::Trainer(trainer), .. }) = self.processes.get_mut(&pid)
        else {
            return;
        };
        tell(&mut trainer.session, self.now - *born);
        let failure = trainer.session.failure().map(|(failure, _)| failure.clone());
        for effect in trainer.session.take_effects() {
            match effect {
                TrainerEffect::Dial(server, _) => self.dial(pid, LinkId::Uplink(server)),
                TrainerEffect::Send(server, message) => {
                    self.send_as_client(pid, LinkId::Uplink(server), message)
                }
                TrainerEffect::Show(_) => {}
            }
        }
        failure.into_iter().for_each(|failure| self.exit(pid, Err(failure)));
    }

    fn exit(&mut self, pid: Pid, result: Result<(), Failure>) {
        let Process { place, is_replaced, .. } = self.end(pid);
        match result {
            Ok(()) => {}
            Err(failure)
                if failure.message.contains("bad disk")
                    || failure.message.contains("has not finished in") =>
            {
                self.failing = Some(("bad disk".into(), self.now + TIMEOUT));
                self.failures.push(format!("bad disk: {failure}"));
            }
            Err(_) if is_replaced => {}
            // One that was replaced has woken and taken `output`, and must be killed.
            Err(failure)
                if failure.message.contains(LOCKED)
                    && self.processes.values().any(|it| it.is_replaced) =>
            {
                self.expect_failure(LOCKED.into(), TIMEOUT);
                self.failures.push(failure.message);
            }
            Err(failure) if failure.kind() == Kind::Interrupted => self.start_soon(place),
            Err(failure) => {
                let is_expected = self.failing.is_some() || self.manner != Manner::Usual;
                assert!(is_expected, "{place:?} failed after {:?}: {failure}", self.faults);
                self.failures.push(failure.message);
            }
        }
    }

    fn start(&mut self, place: Place) {
        self.numbers += 1;
        let (pid, servers) = (self.numbers, (self.first_servers, self.addresses.len()));
        let role = match place {
            Place::Server(index) => {
                self.addresses[index] = Some(pid);
                let (node, disk) =
                    Node::for_job(&self.job.server(index, servers, pid, self.output.path()))
                        .unwrap();
                Role::Server(
                    Server {
                        node,
                        disk,
                        jobs: Default::default(),
                        bad_parts: 0,
                        stalls: false,
                        is_terminating: false,
                    }
                    .into(),
                )
            }
            Place::Trainer(index) => {
                let threads =
                    if self.job.plan.shape.is_some() { 1 } else { self.random.random_range(1..=3) };
                let (session, pipeline) = (
                    Session::new(self.job.trainer(index, servers, threads, pid)),
                    self.job.pipeline(servers.0, pid),
                );
                Role::Trainer(
                    Trainer::new(
                        session,
                        (0..threads).map(|thread| Worker::new(pipeline.as_ref(), thread)),
                    )
                    .into(),
                )
            }
            Place::HeterWorker => Role::HeterWorker,
        };
        let (born, dialled) = (self.now, BTreeMap::new());
        self.processes
            .insert(pid, Process { place, born, absence: None, is_replaced: false, dialled, role });
        self.tell_server(pid, Event::Gathered(Ok(())));
        self.tell_trainer(pid, |_, _| {});
        if place == Place::HeterWorker {
            self.greet_as_heter_worker(pid, 0);
        }
    }

    /// In place of any other link.
    fn greet_as_heter_worker(&mut self, pid: Pid, server: usize) {
        let (link, old) = (
            LinkId::Uplink(server % self.addresses.len()),
            self.processes[&pid].dialled.keys().next().copied(),
        );
        old.into_iter().for_each(|old| self.hang_up(pid, old));
        self.dial(pid, link);
        self.send_as_client(pid, link, self.job.heter_hello(self.first_servers, pid));
    }

    fn move_link(&mut self, number: u64) {
        let Some(link) = self.links.get_mut(&number) else { return };
        let is_quiet = link.is_connected()
            && !link.is_broken
            && link.ends.iter().all(|end| end.inbox.is_empty());
        if is_quiet && matches!(self.manner, Manner::Steady(_)) {
            return;
        }
        let listener = self.addresses.get(link.address).copied().flatten();
        let ends = [link.ends[CLIENT].process, link.ends[SERVER].process.or(listener)];
        let absences = ends.map(|pid| {
            self.processes.get(&pid?)?.absence.filter(|absence| self.now < absence.until)
        });
        let blockages = [SERVER, CLIENT].map(|from| {
            self.blockages
                .iter()
                .find(|it| (Some(it.from), Some(it.to)) == (ends[from], ends[1 - from]))
        });
        // Pings need both ways, and so does a new connection.
        let silences = absences
            .iter()
            .flatten()
            .map(|it| it.since)
            .chain(blockages.iter().flatten().map(|it| it.since));
        match silences.min() {
            Some(since) if link.is_connected() && self.now - since > TIMEOUT * 9 / 10 => {
                link.reset()
            }
            Some(_) if !link.is_connected() || absences.iter().any(Option::is_some) => return,
            Some(_) => {}
            None if ends[SERVER].is_none() && !link.is_over() && self.random.random_ratio(1, 3) => {
                let id = link.id;
                return self.deliver(ends[CLIENT].unwrap(), id, Arrival::Refused);
            }
            None => link.ends[SERVER].process = ends[SERVER].filter(|_| !link.is_over()),
        }
        let is_blocked = blockages.map(|blockage| blockage.is_some());
        for at in [SERVER, CLIENT] {
            while let Some(link) = self.links.get_mut(&number).filter(|link| link.is_connected()) {
                let is_steady = matches!(self.manner, Manner::Steady(_));
                let is_held = (is_blocked[at] && !link.is_broken)
                    || absences[at].is_some_and(|it| it.is_frozen);
                if is_held || !(is_steady || self.random.random_ratio(1, link.slowness)) {
                    break;
                }
                let (Some(pid), id, Some(arrival)) =
                    (link.ends[at].process, link.id, link.receive(at, !is_steady))
                else {
                    break;
                };
                self.deliver(
                    pid,
                    if at == SERVER { LinkId::Accepted(number) } else { id },
                    arrival,
                );
                if !is_steady && self.random.random() {
                    break;
                }
            }
        }
    }

    fn deliver(&mut self, pid: Pid, link: LinkId, arrival: Arrival) {
        let server = link.server().unwrap_or(0);
        match (self.processes[&pid].place, arrival) {
            (Place::Server(_), Arrival::Message(message)) => {
                self.tell_server(pid, Event::Message(link, *message))
            }
            (Place::Server(_), Arrival::Closed) => {
                self.tell_server(pid, Event::Closed(link, String::new()))
            }
            (Place::Trainer(_), Arrival::Message(message)) => {
                self.tell_trainer(pid, |session, now| session.on_message(server, *message, now))
            }
            (Place::Trainer(_), Arrival::Closed) => {
                self.tell_trainer(pid, |session, now| session.on_closed(server, "", now))
            }
            (Place::Server(_), Arrival::Refused) => self.tell_server(pid, Event::Refused(link)),
            (Place::Trainer(_), Arrival::Refused) => {}
            (Place::HeterWorker, Arrival::Closed | Arrival::Refused) => {
                self.greet_as_heter_worker(pid, server + 1)
            }
            (Place::HeterWorker, Arrival::Message(message)) => match *message {
                Message::Welcome(welcome) if welcome.rank.is_none() => {
                    self.greet_as_heter_worker(pid, server + 1)
                }
                Message::Release(_) => self.exit(pid, Ok(())),
                Message::Failure(failure) => self.exit(pid, Err(failure)),
                _ => {}
            },
        }
    }

    fn move_process(&mut self, pid: Pid, round: u64) {
        let Some(process) = self.processes.get_mut(&pid) else { return };
        if process.absence.is_some_and(|absence| absence.is_frozen && self.now < absence.until) {
            return;
        }
        match (&mut process.role, process.place) {
            (Role::Server(server), _) => {
                let event = server.next_event(&mut self.random);
                let vitals =
                    ((self.ticks % 10, round) == (0, 0)).then(|| server.node.take_vitals());
                self.tell_server(pid, event);
                vitals.into_iter().for_each(|it| self.tell_server(pid, Event::Vitals(it)));
            }
            (Role::Trainer(trainer), Place::Trainer(index)) => {
                trainer.compute(self.now, || match self.manner {
                    Manner::Steady(ticks) => round == 0 && (self.ticks + pid).is_multiple_of(ticks),
                    _ => self.random.random_ratio(3, 4),
                });
                let is_idle = self.manner == Manner::Idle && trainer.has_begun();
                let place = (index, self.first_servers);
                match if is_idle {
                    Ok(false)
                } else {
                    trainer.run_program(self.job, place, self.output.path())
                } {
                    Ok(false) => self.tell_trainer(pid, |session, now| session.tick(now)),
                    Ok(true) if trainer.is_terminating => {
                        self.exit(pid, Err(Failure::interrupted("")))
                    }
                    Ok(true) => self.exit(pid, Ok(())),
                    Err(problem) => self.exit(pid, Err(Failure::other(problem))),
                }
            }
            _ => {}
        }
    }

    /// Replaces any link of the process that has this id.
    fn dial(&mut self, pid: Pid, id: LinkId) {
        self.hang_up(pid, id);
        self.numbers += 1;
        self.processes.get_mut(&pid).unwrap().dialled.insert(id, self.numbers);
        let slowness = [1, 1, 1, 2, 4][self.random.random_range(0..5)];
        self.links.insert(self.numbers, Link::new(pid, id, slowness));
    }

    fn hang_up(&mut self, pid: Pid, id: LinkId) {
        let old = self.processes.get_mut(&pid).unwrap().dialled.remove(&id);
        if let Some(old) = old.and_then(|old| self.links.get_mut(&old)) {
            old.ends[CLIENT].is_closed = true;
        }
    }

    fn send_as_client(&mut self, pid: Pid, id: LinkId, message: Message) {
        if let Some(&link) = self.processes[&pid].dialled.get(&id) {
            self.send(link, CLIENT, message);
        }
    }

    fn send(&mut self, link: u64, from: usize, mut message: Message) {
        if self.manner == Manner::Garbled && self.random.random_ratio(1, 30) {
            message = garble(message, self.output.path(), &mut self.random);
        }
        if let Some(link) = self.links.get_mut(&link) {
            link.send(from, message);
        }
    }
}
