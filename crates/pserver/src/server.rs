//! Runs a [`Node`] for real: one thread for its events, and one for its disk.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use oarlock_status::{Figure, Status, resident_bytes};
use oarlock_wire::proto::Vitals;
use oarlock_wire::{Acceptor, Dialer, Failure, Inbox, Message, Outbox};
use parking_lot::Mutex;

use crate::intake::{Backlog, Intake, intake};
use crate::memory::table_figures;
use crate::{Disk, DiskJob, Effect, Event, LinkId, Node, ServerConfig};

const TICK: Duration = Duration::from_millis(100);
/// Under load, staged pushes are still reported after this many events.
const EVENTS_PER_TICK: usize = 16;
const MEASURE_EVERY: Duration = Duration::from_millis(500);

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
    progress: AtomicU64,
    shown: Mutex<Shown>,
}

/// As last measured, so that whoever looks never waits for the server.
#[derive(Default)]
struct Shown {
    status: Option<Status>,
    vitals: Vitals,
    busy: Duration,
}

#[allow(clippy::large_enum_variant, reason = "nearly all are events")]
enum Input {
    Accepted(LinkId, Box<dyn Outbox>),
    Event(Event),
    Abandon,
}

struct LinkInbox(ServerHandle, LinkId);

impl Server {
    /// `dialer` reaches server 0, and is not used by it.
    pub fn start(config: &ServerConfig, dialer: Option<Arc<dyn Dialer>>) -> Result<Self, Failure> {
        let (inputs, receiver) = intake();
        let handle = ServerHandle(Arc::new(Shared {
            inputs,
            next_link: AtomicU64::new(0),
            is_started: AtomicBool::new(false),
            is_finished: AtomicBool::new(false),
            progress: AtomicU64::new(0),
            shown: Mutex::default(),
        }));
        let (node, disk, own) = (Node::new(config)?, Disk::new(config), handle.clone());
        let thread = thread::Builder::new().name("server".into()).spawn(move || {
            thread::scope(|scope| {
                // The host bounds the blocks in this queue; other jobs are few.
                let (jobs, queue) = mpsc::channel();
                let writer = thread::Builder::new()
                    .name("disk".into())
                    .spawn_scoped(scope, || own.work_disk(disk, queue));
                writer.map_err(Failure::other)?;
                own.work_node(node, receiver, dialer.as_deref(), &jobs)
            })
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

    /// Asks for a checkpoint, after which the server ends.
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

    /// Examples committed so far, on server 0.
    pub fn progress(&self) -> u64 {
        self.0.progress.load(Relaxed)
    }

    /// On server 0.
    pub fn status(&self) -> Option<Status> {
        self.0.shown.lock().status.clone()
    }

    pub fn figures(&self) -> [Figure; 3] {
        let Shown { vitals, busy, .. } = *self.0.shown.lock();
        let [rows, bytes] = table_figures((vitals.rows, vitals.table_bytes));
        [
            rows,
            bytes,
            Figure::Counter("server_busy_seconds", "Its time at work", busy.as_secs_f64()),
        ]
    }

    /// `busy` is the time at work since the last call.
    fn measure(&self, node: &mut Node, busy: Duration, now: Duration) {
        let resident_bytes = resident_bytes().unwrap_or(0);
        let vitals =
            Vitals { resident_bytes, busy_seconds: busy.as_secs_f32(), ..node.take_vitals() };
        self.post(Input::Event(Event::Vitals(vitals)));
        let (status, shown) = (node.status(now), &mut *self.0.shown.lock());
        *shown = Shown { status, vitals, busy: shown.busy + busy };
    }

    fn post(&self, input: Input) {
        self.0.inputs.post(input);
    }

    fn work_disk(&self, mut disk: Disk, jobs: Receiver<DiskJob>) {
        jobs.into_iter()
            .filter_map(|job| disk.run(job))
            .for_each(|event| self.post(Input::Event(Event::Disk(event))));
    }

    fn work_node(
        &self,
        mut node: Node,
        inputs: Backlog<Input>,
        dialer: Option<&dyn Dialer>,
        disk: &Sender<DiskJob>,
    ) -> Result<(), Failure> {
        let (start, mut links) = (Instant::now(), HashMap::<LinkId, Box<dyn Outbox>>::new());
        // Events handled since the last tick; one is due at the start.
        let mut handled = EVENTS_PER_TICK;
        let (mut busy, mut measure_at) = (Duration::ZERO, Duration::ZERO);
        loop {
            let input = match handled {
                0 => inputs.next_within(TICK),
                EVENTS_PER_TICK => None,
                _ => inputs.next_waiting(),
            };
            handled = if input.is_some() { handled + 1 } else { 0 };
            let event = match input {
                Some(Input::Abandon) => {
                    return Err(Failure::interrupted("the server was abandoned"));
                }
                Some(Input::Accepted(link, outbox)) => {
                    links.insert(link, outbox);
                    continue;
                }
                Some(Input::Event(event)) => event,
                None => Event::Tick,
            };
            match &event {
                Event::Closed(link, _) => drop(links.remove(link)),
                // What a refused peer had already sent.
                Event::Message(link, _) if !links.contains_key(link) => continue,
                _ => {}
            }
            let (mut exit, began, mut has_saved) = (None, start.elapsed(), false);
            node.handle(event, began, |effect| match effect {
                Effect::Send(link, message) => {
                    links.get(&link).map_or((), |outbox| outbox.send(message))
                }
                Effect::Close(link) => drop(links.remove(&link)),
                Effect::DialCoordinator => {
                    links.extend(dialer.map(|dialer| {
                        (
                            LinkId::Uplink,
                            dialer.dial(0, Box::new(LinkInbox(self.clone(), LinkId::Uplink))),
                        )
                    }));
                }
                Effect::Disk(job) => {
                    has_saved |= job.begins_part();
                    if disk.send(job).is_err() {
                        exit =
                            Some(Err(Failure::other("internal error: the disk thread panicked")));
                    }
                }
                Effect::Finished => self.0.is_finished.store(true, Relaxed),
                Effect::Exit(result) => exit = Some(result),
            });
            let now = start.elapsed();
            busy += now - began;
            // Also at each save, so that the report has a job's last figures.
            if now >= measure_at || has_saved {
                self.measure(&mut node, std::mem::take(&mut busy), now);
                measure_at = now + MEASURE_EVERY;
            }
            self.0.is_started.store(node.is_started(), Relaxed);
            self.0.progress.store(node.progress(), Relaxed);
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
        Box::new(LinkInbox(self.clone(), link))
    }
}

impl Inbox for LinkInbox {
    fn deliver(&self, message: Message) {
        self.0.post(Input::Event(Event::Message(self.1, message)));
    }

    fn closed(&self, reason: &str) {
        self.0.post(Input::Event(Event::Closed(self.1, reason.to_owned())));
    }

    fn is_full(&self) -> bool {
        self.0.0.inputs.is_full()
    }
}
