//! The heter worker's side: compute threads run its stage's program for any trainer that asks.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::{self, Receiver, Sender};

use bytes::Bytes;
use oarlock_compute::{Communicator, Device, Executor, Feed, Plan, RowIndex, Target};
use oarlock_graph::{Programs, Rule};
use oarlock_wire::proto::{Tensors, Welcome};
use oarlock_wire::tensor::to_bytes;
use oarlock_wire::{Acceptor, Failure, Inbox, MAX_BATCH_ROWS, Message, Outbox};
use parking_lot::Mutex;

use super::weights::Kept;
use crate::gpu_use::gpu_use;

/// Its threads end once it and its links are dropped.
pub struct HeterWorker {
    program: Arc<str>,
    arithmetic: String,
    /// Holds at most one request for each link.
    requests: Sender<Request>,
}

type Request = (Arc<Peer>, Tensors);

/// What its threads share.
struct Stage {
    plan: Arc<Plan>,
    kept: Kept,
    /// As many as batches have ever been under way at once.
    idle: Mutex<Vec<Workspace>>,
}

struct Workspace {
    executor: Executor,
    /// The digest of the weights that it holds.
    loaded: Option<u64>,
}

/// One thread of a trainer.
struct Peer {
    /// `None` once it has been refused.
    outbox: Mutex<Option<Box<dyn Outbox>>>,
    /// Whether it has been welcomed, and has had the answer to its last request.
    may_ask: AtomicBool,
    batch: Mutex<Batch>,
}

#[derive(Default)]
struct Batch {
    /// The forward values wait here for the backward part.
    workspace: Option<Workspace>,
    /// The newest that this link has named, which it keeps alive.
    weights: Option<Arc<Bytes>>,
    rows: u32,
    /// The next part's number and first op.
    next: (u32, usize),
}

struct PeerInbox {
    peer: Arc<Peer>,
    program: Arc<str>,
    arithmetic: String,
    requests: Sender<Request>,
}

impl HeterWorker {
    pub fn start(programs: Programs, device: &Device, threads: usize) -> Result<Self, Failure> {
        let text = programs.main.to_string().into();
        let mut plan = Plan::start(programs).map_err(Failure::other)?;
        plan.move_to(device, &[]).map_err(Failure::other)?;
        let stage = Stage { plan: plan.into(), kept: Kept::default(), idle: Mutex::default() };
        let (requests, queue) = mpsc::channel();
        let shared = Arc::new((stage, Mutex::new(queue)));
        for number in 0..threads {
            let shared = shared.clone();
            crate::threads::spawn_compute_thread(number, move || shared.0.work(&shared.1))?;
        }
        Ok(Self { program: text, arithmetic: device.arithmetic(), requests })
    }
}

impl Stage {
    fn work(&self, queue: &Mutex<Receiver<Request>>) {
        loop {
            let Ok((peer, request)) = queue.lock().recv() else { return };
            match catch_unwind(AssertUnwindSafe(|| self.run(&mut peer.batch.lock(), request))) {
                Ok(Ok(answer)) => peer.answer(Message::Tensors(answer)),
                Ok(Err(failure)) => peer.refuse(failure),
                Err(_) => peer.refuse(Failure::other("internal error: a compute thread panicked")),
            }
        }
    }

    fn run(&self, batch: &mut Batch, request: Tensors) -> Result<Tensors, Failure> {
        let Tensors { part, rows, tensors, digest, weights, .. } = request;
        if part == 0 {
            self.idle.lock().extend(batch.workspace.take());
            if weights.as_ref().is_some_and(|weights| weights.len() != 4 * self.plan.weights_len())
            {
                return Err(Failure::other("it was sent weights that do not fit its stage"));
            }
            batch.weights = self.kept.get(digest, weights);
            if batch.weights.is_none() || rows == 0 {
                return Ok(Tensors {
                    lacks_weights: batch.weights.is_none(),
                    ..Tensors::default()
                });
            }
            (batch.rows, batch.next, batch.workspace) =
                (rows, (0, 0), Some(self.workspace(digest)));
        }
        let out_of_turn = || Failure::other("it was sent a part of a batch out of turn");
        let is_in_turn = (part, rows) == (batch.next.0, batch.rows)
            && (1..=MAX_BATCH_ROWS).contains(&(rows as usize));
        let Workspace { executor, loaded } =
            batch.workspace.as_mut().filter(|_| is_in_turn).ok_or_else(out_of_turn)?;
        let is_new = part == 0 && loaded.replace(digest) != Some(digest);
        let mut trainer = FromTrainer(batch.weights.as_deref().filter(|_| is_new));
        let feed = Nothing { rows: rows as usize };
        let handover = executor.advance(batch.next.1, &tensors, &feed, &mut trainer);
        let handover = handover.map_err(Failure::other)?.ok_or_else(out_of_turn)?;
        let gpu = gpu_use(executor);
        batch.next = (part + 1, handover.next);
        if handover.next == self.plan.program.ops().len() {
            self.idle.lock().extend(batch.workspace.take());
        }
        let tensors = handover.tensors.into_iter().map(to_bytes).collect();
        Ok(Tensors { part, rows, tensors, gpu, ..Tensors::default() })
    }

    /// If it can, one that already holds these weights.
    fn workspace(&self, digest: u64) -> Workspace {
        let mut idle = self.idle.lock();
        match idle.iter().position(|idle| idle.loaded == Some(digest)).or(idle.len().checked_sub(1))
        {
            Some(at) => idle.swap_remove(at),
            None => Workspace { executor: Executor::new(self.plan.clone()), loaded: None },
        }
    }
}

impl Peer {
    fn answer(&self, message: Message) {
        self.may_ask.store(true, SeqCst);
        if let Some(outbox) = &*self.outbox.lock() {
            outbox.send(message);
        }
    }

    fn refuse(&self, failure: Failure) {
        tracing::warn!("{failure}");
        if let Some(outbox) = self.outbox.lock().take() {
            outbox.send(Message::Failure(failure));
        }
    }
}

impl Acceptor for HeterWorker {
    fn accept(&self, outbox: Box<dyn Outbox>) -> Box<dyn Inbox> {
        let peer = Peer {
            outbox: Mutex::new(Some(outbox)),
            may_ask: AtomicBool::new(false),
            batch: Mutex::default(),
        };
        Box::new(PeerInbox {
            peer: Arc::new(peer),
            program: self.program.clone(),
            arithmetic: self.arithmetic.clone(),
            requests: self.requests.clone(),
        })
    }
}

impl Inbox for PeerInbox {
    fn deliver(&self, message: Message) {
        let peer = &self.peer;
        match message {
            _ if peer.outbox.lock().is_none() => {}
            Message::Hello(hello) => match hello.check(&self.program, "this stage's") {
                Ok(()) => {
                    let arithmetic = self.arithmetic.clone();
                    peer.answer(Message::Welcome(Welcome { arithmetic, ..Welcome::default() }))
                }
                Err(why) => peer.refuse(Failure::usage(format!("refused {hello}: {why}"))),
            },
            Message::Tensors(request) if peer.may_ask.swap(false, SeqCst) => {
                // The threads outlive every sender.
                let _ = self.requests.send((peer.clone(), request));
            }
            _ => peer
                .refuse(Failure::other("it takes a hello, and then one part of a batch at a time")),
        }
    }

    fn closed(&self, _: &str) {
        self.peer.outbox.lock().take();
    }
}

/// A stage's program has no inputs or tables: all but its weights comes by `heter_recv`.
struct Nothing {
    rows: usize,
}

impl Feed for Nothing {
    fn rows(&self) -> usize {
        self.rows
    }

    fn floats(&self, _: usize) -> &[f32] {
        unreachable!("a stage has no inputs")
    }

    fn distinct_keys(&self, _: usize) -> usize {
        unreachable!("a stage has no tables")
    }

    fn row_index(&self, _: usize, _: usize) -> RowIndex<'_> {
        unreachable!("a stage has no tables")
    }
}

/// The stage's weights, if they have changed.
struct FromTrainer<'a>(Option<&'a Bytes>);

impl Communicator for FromTrainer<'_> {
    fn recv(&mut self, weights: &mut [f32]) -> bool {
        self.0.inspect(|bytes| bytemuck::cast_slice_mut(weights).copy_from_slice(bytes)).is_some()
    }

    fn pull_sparse(&mut self, _: usize, _: &mut [f32]) {}

    fn send(&mut self, _: Target, _: &[f32]) {}

    fn update(&mut self, _: Target, _: Rule, _: &[f32]) {}
}
