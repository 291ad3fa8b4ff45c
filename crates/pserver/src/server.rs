//! Runs a [`Node`] for real: one thread for its events, one for the coordinator's files, and one for
//! each part that it saves, so that a write which never returns holds up no later one.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use oarlock_status::{Figure, Placement, Status, resident_bytes};
use oarlock_wire::proto::Vitals;
use oarlock_wire::{Acceptor, Dialer, Failure, Inbox, Message, Outbox, Poller};
use parking_lot::Mutex;

use crate::disk::{Disk, DiskJob};
use crate::events::{Effect, Event, LinkId};
use crate::intake::{Backlog, Intake, intake};
use crate::memory::table_figures;
use crate::node::Node;

const TICK: Duration = Duration::from_millis(100);
const MEASURE_EVERY: Duration = Duration::from_millis(500);
/// Hours of metrics.
const MAX_DISK_JOBS: usize = 4096;
/// How long a server that has ended waits for its disk.
const LAST_WRITES: Duration = Duration::from_secs(60);

pub struct Server {
    handle: ServerHandle,
    thread: JoinHandle<Result<(), Failure>>,
}

/// Lets the rest of the process reach a running server. It is also what accepts links.
#[derive(Clone)]
pub struct ServerHandle(Arc<Shared>);

struct Shared {
    inputs: Intake<Input>,
    next_link: AtomicU64,
    is_started: AtomicBool,
    is_finished: AtomicBool,
    is_drained: AtomicBool,
    progress: AtomicU64,
    shown: Mutex<Shown>,
}

/// As last measured, so that whoever looks never waits for the server.
#[derive(Default)]
struct Shown {
    status: Option<Status>,
    vitals: Vitals,
    busy: Duration,
    figures: Vec<Figure>,
    is_measured: bool,
}

#[allow(clippy::large_enum_variant, reason = "nearly all are events")]
enum Input {
    Accepted(LinkId, Box<dyn Outbox>),
    Event(Event),
    /// Of the link that was dialled with this number.
    Dialled(u64, Event),
    Abandon,
}

/// With the number of its dial, unless it was accepted.
struct LinkInbox(ServerHandle, LinkId, Option<u64>);

impl Server {
    /// `dialer` reaches the other servers.
    pub fn start(
        (node, disk): (Node, Disk),
        dialer: Option<Arc<dyn Dialer>>,
    ) -> Result<Self, Failure> {
        let (inputs, receiver) = intake().map_err(Failure::other)?;
        let handle = ServerHandle(Arc::new(Shared {
            inputs,
            next_link: AtomicU64::new(0),
            is_started: AtomicBool::new(false),
            is_finished: AtomicBool::new(false),
            is_drained: AtomicBool::new(false),
            progress: AtomicU64::new(0),
            shown: Mutex::default(),
        }));
        let ((jobs, queue), (is_working, has_ended)) =
            (mpsc::sync_channel(MAX_DISK_JOBS), mpsc::sync_channel::<()>(0));
        let (own, writer) = (handle.clone(), handle.clone());
        let write = move || {
            writer.work_disk(disk, queue);
            drop(is_working);
        };
        thread::Builder::new().name("disk".into()).spawn(write).map_err(Failure::other)?;
        let thread = thread::Builder::new().name("server".into()).spawn(move || {
            let result = own.work_node(node, receiver, dialer.as_deref(), jobs);
            // Nothing is ever sent, so this ends with the disk's thread.
            let _ = has_ended.recv_timeout(LAST_WRITES);
            result
        });
        Ok(Self { handle, thread: thread.map_err(Failure::other)? })
    }

    pub fn handle(&self) -> ServerHandle {
        self.handle.clone()
    }

    /// Whether [`wait`](Self::wait) would return at once.
    pub fn has_ended(&self) -> bool {
        self.thread.is_finished()
    }

    /// Blocks until the job ends for this server.
    pub fn wait(self) -> Result<(), Failure> {
        self.thread
            .join()
            .unwrap_or_else(|_| Err(Failure::other("internal error: the server's thread panicked")))
    }
}

impl ServerHandle {
    pub fn gathered(&self, result: Result<(), Failure>) {
        self.post(Input::Event(Event::Gathered(result)));
    }

    /// The server ends once others hold its shards, or else after a checkpoint.
    pub fn terminate(&self) {
        self.post(Input::Event(Event::Terminate));
    }

    /// Ends the server at once, as a crash would.
    pub fn abandon(&self) {
        self.post(Input::Abandon);
    }

    pub fn is_started(&self) -> bool {
        self.0.is_started.load(Relaxed)
    }

    pub fn is_finished(&self) -> bool {
        self.0.is_finished.load(Relaxed)
    }

    /// Whether the job goes on without this server.
    pub fn is_drained(&self) -> bool {
        self.0.is_drained.load(Relaxed)
    }

    /// `None` until the server has first been looked at.
    pub fn is_coordinating(&self) -> Option<bool> {
        let shown = self.0.shown.lock();
        shown.is_measured.then(|| shown.status.is_some())
    }

    /// Who holds what, on the coordinator.
    pub fn placement(&self) -> Option<Placement> {
        Some(self.0.shown.lock().status.as_ref()?.placement.clone())
    }

    /// Examples applied so far, on the coordinator.
    pub fn progress(&self) -> u64 {
        self.0.progress.load(Relaxed)
    }

    /// On the coordinator.
    pub fn status(&self) -> Option<Status> {
        self.0.shown.lock().status.clone()
    }

    pub fn figures(&self) -> Vec<Figure> {
        let Shown { vitals, busy, figures, .. } = &*self.0.shown.lock();
        let busy = Figure::Counter("server_busy_seconds", "Its time at work", busy.as_secs_f64());
        let common = table_figures((vitals.rows, vitals.table_bytes)).into_iter().chain([busy]);
        common.chain(figures.iter().cloned()).collect()
    }

    /// `busy` is the time at work since the last call.
    fn measure(&self, node: &mut Node, busy: Duration, now: Duration) {
        let resident_bytes = resident_bytes().unwrap_or(0);
        let vitals =
            Vitals { resident_bytes, busy_seconds: busy.as_secs_f32(), ..node.take_vitals() };
        self.post(Input::Event(Event::Vitals(vitals)));
        let (status, shown) = (node.status(now), &mut *self.0.shown.lock());
        *shown = Shown {
            status,
            vitals,
            busy: shown.busy + busy,
            figures: node.figures(),
            is_measured: true,
        };
    }

    fn post(&self, input: Input) {
        self.0.inputs.post(input, 0);
    }

    fn work_disk(&self, mut disk: Disk, jobs: Receiver<DiskJob>) {
        jobs.into_iter()
            .filter_map(|job| disk.run(job))
            .for_each(|event| self.post(Input::Event(Event::Disk(event))));
    }

    fn spawn_part_writer(&self) -> Option<SyncSender<DiskJob>> {
        let ((jobs, queue), own) = (mpsc::sync_channel(MAX_DISK_JOBS), self.clone());
        let write = move || own.work_disk(Disk::new(None), queue);
        thread::Builder::new().name("part".into()).spawn(write).ok().map(|_| jobs)
    }

    fn work_node(
        &self,
        mut node: Node,
        mut inputs: Backlog<Input>,
        dialer: Option<&dyn Dialer>,
        disk: SyncSender<DiskJob>,
    ) -> Result<(), Failure> {
        let (start, mut links) = (Instant::now(), HashMap::<LinkId, Box<dyn Outbox>>::new());
        let (mut dialled, mut part) = (HashMap::<LinkId, u64>::new(), None);
        let (mut busy, mut measure_at, mut dials) = (Duration::ZERO, Duration::ZERO, 0);
        let mut patience = Duration::ZERO;
        loop {
            let input = inputs.next_within(std::mem::replace(&mut patience, TICK));
            let event = match input {
                Some(Input::Abandon) => {
                    return Err(Failure::interrupted("the server was abandoned"));
                }
                Some(Input::Accepted(link, outbox)) => {
                    links.insert(link, outbox);
                    continue;
                }
                Some(Input::Event(event)) => event,
                Some(Input::Dialled(number, event)) => match event {
                    Event::Message(link, _) | Event::Closed(link, _) | Event::Refused(link)
                        if dialled.get(&link) == Some(&number) =>
                    {
                        event
                    }
                    _ => Event::Tick,
                },
                None => Event::Tick,
            };
            match &event {
                Event::Closed(link, _) => drop(links.remove(link)),
                // What a refused peer had already sent.
                Event::Message(link, _) if !links.contains_key(link) => continue,
                _ => {}
            }
            // A direct client may look at the metrics as soon as it has its answer.
            let mut must_measure = matches!(event, Event::Message(_, Message::Ask(_)));
            let (mut exit, began) = (None, start.elapsed());
            node.handle(event, began, |effect| match effect {
                Effect::Send(link, message) => {
                    links.get(&link).map_or((), |outbox| outbox.send(message))
                }
                Effect::Close(link) => drop((links.remove(&link), dialled.remove(&link))),
                Effect::Dial(link, address) => {
                    dials += 1;
                    dialled.insert(link, dials);
                    let inbox = Box::new(LinkInbox(self.clone(), link, Some(dials)));
                    let dial = |(dialer, server): (&dyn Dialer, _)| {
                        (link, dialer.dial_at(server, &address, inbox))
                    };
                    links.extend(dialer.zip(link.server()).map(dial));
                }
                Effect::Disk(job) => {
                    if matches!(job, DiskJob::BeginPart { .. }) {
                        (must_measure, part) = (true, self.spawn_part_writer());
                    }
                    let queue =
                        if let DiskJob::Output(_) = job { Some(&disk) } else { part.as_ref() };
                    if queue.is_none_or(|queue| queue.try_send(job).is_err()) {
                        exit = Some(Err(Failure::other("writes to `output` no longer finish")));
                    }
                }
                Effect::Drained => self.0.is_drained.store(true, Relaxed),
                Effect::Finished => self.0.is_finished.store(true, Relaxed),
                Effect::Exit(result) => exit = Some(result),
            });
            let now = start.elapsed();
            busy += now - began;
            // Also at each save, so that the report has a job's last figures.
            if now >= measure_at || must_measure {
                self.measure(&mut node, std::mem::take(&mut busy), now);
                measure_at = now + MEASURE_EVERY;
            }
            let (is_started, examples) = node.progress();
            self.0.is_started.store(is_started, Relaxed);
            self.0.progress.store(examples, Relaxed);
            if let Some(result) = exit {
                return result;
            }
        }
    }
}

impl Acceptor for ServerHandle {
    fn accept(&self, outbox: Box<dyn Outbox>) -> Box<dyn Inbox> {
        let link = LinkId::Accepted(self.0.next_link.fetch_add(1, Relaxed));
        self.post(Input::Accepted(link, outbox));
        Box::new(LinkInbox(self.clone(), link, None))
    }
}

impl LinkInbox {
    fn post(&self, event: Event, bytes: usize) {
        let input = match self.2 {
            Some(number) => Input::Dialled(number, event),
            None => Input::Event(event),
        };
        self.0.0.inputs.post(input, bytes);
    }
}

impl Inbox for LinkInbox {
    fn deliver(&self, message: Message) {
        let bytes = message.encoded_len();
        self.post(Event::Message(self.1, message), bytes);
    }

    fn closed(&self, reason: &str) {
        self.post(Event::Closed(self.1, reason.to_owned()), 0);
    }

    fn refused(&self) {
        self.post(Event::Refused(self.1), 0);
    }

    fn is_full(&self) -> bool {
        self.0.0.inputs.is_full()
    }

    fn poller(&self) -> Option<&Poller> {
        Some(&self.0.0.inputs.poller)
    }
}
