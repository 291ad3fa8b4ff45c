//! The heter worker's side: compute threads run its stage's program for any trainer that asks.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::{self, Receiver, Sender};

use bytes::Bytes;
use oarlock_compute::{Communicator, Device, Executor, Feed, Plan, RowIndex, Target};
use oarlock_graph::{Program, Rule};
use oarlock_wire::proto::{Tensors, Welcome};
use oarlock_wire::tensor::to_bytes;
use oarlock_wire::{Acceptor, Failure, Inbox, MAX_BATCH_ROWS, Message, Outbox};
use parking_lot::Mutex;

use super::weights::Kept;
use crate::effort::gpu_use;

/// Its threads end once it and its links are dropped.
pub struct HeterWorker {
    plan: Arc<Plan>,
    program: Arc<str>,
    kept: Arc<Kept>,
    /// Holds at most one request for each link.
    requests: Sender<Request>,
}

type Request = (Arc<Peer>, Tensors);

/// One thread of a trainer.
struct Peer {
    /// `None` once it has been refused.
    outbox: Mutex<Option<Box<dyn Outbox>>>,
    /// Whether it has been welcomed, and has had the answer to its last request.
    may_ask: AtomicBool,
    batch: Mutex<Batch>,
}

/// The forward values of a batch wait here for its backward part.
struct Batch {
    executor: Executor,
    kept: Arc<Kept>,
    /// The newest that this link has named, which it keeps alive, and the digest of the executor's.
    weights: Option<Arc<Bytes>>,
    loaded: Option<u64>,
    weights_len: usize,
    rows: u32,
    /// The next part's number and first op.
    next: (u32, usize),
}

struct PeerInbox {
    peer: Arc<Peer>,
    program: Arc<str>,
    requests: Sender<Request>,
}

impl HeterWorker {
    pub fn start(program: Program, device: &Device, threads: usize) -> Result<Self, Failure> {
        let text = program.to_string().into();
        let mut plan = Plan::new(program, &[]).map_err(Failure::other)?;
        plan.move_to(device, &[]).map_err(Failure::other)?;
        let (requests, queue) = mpsc::channel();
        let queue = Arc::new(Mutex::new(queue));
        for number in 0..threads {
            let queue = queue.clone();
            crate::trainer::spawn_compute_thread(number, move || work(&queue))?;
        }
        Ok(Self { plan: plan.into(), program: text, kept: Arc::default(), requests })
    }
}

fn work(queue: &Mutex<Receiver<Request>>) {
    loop {
        let Ok((peer, request)) = queue.lock().recv() else { return };
        match catch_unwind(AssertUnwindSafe(|| peer.batch.lock().run(request))) {
            Ok(Ok(answer)) => peer.answer(Message::Tensors(answer)),
            Ok(Err(failure)) => peer.refuse(failure),
            Err(_) => peer.refuse(Failure::other("internal error: a compute thread panicked")),
        }
    }
}

impl Batch {
    fn run(&mut self, request: Tensors) -> Result<Tensors, Failure> {
        let Tensors { part, rows, tensors, digest, weights, .. } = request;
        let mut new_weights = None;
        if part == 0 {
            if weights.as_ref().is_some_and(|weights| weights.len() != 4 * self.weights_len) {
                return Err(Failure::other("it was sent weights that do not fit its stage"));
            }
            self.weights = self.kept.get(digest, weights);
            if self.weights.is_none() || rows == 0 {
                return Ok(Tensors { lacks_weights: self.weights.is_none(), ..Tensors::default() });
            }
            if self.loaded.replace(digest) != Some(digest) {
                new_weights = self.weights.as_deref();
            }
            (self.rows, self.next) = (rows, (0, 0));
        }
        let out_of_turn = || Failure::other("it was sent a part of a batch out of turn");
        if (part, rows) != (self.next.0, self.rows)
            || !(1..=MAX_BATCH_ROWS).contains(&(rows as usize))
        {
            return Err(out_of_turn());
        }
        let feed = Nothing { rows: rows as usize };
        let handover =
            self.executor.advance(self.next.1, &tensors, &feed, &mut FromTrainer(new_weights));
        let handover = handover.map_err(Failure::other)?.ok_or_else(out_of_turn)?;
        self.next = (part + 1, handover.next);
        let tensors = handover.tensors.into_iter().map(to_bytes).collect();
        Ok(Tensors { part, rows, tensors, gpu: gpu_use(&mut self.executor), ..Tensors::default() })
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
        let batch = Batch {
            executor: Executor::new(self.plan.clone()),
            kept: self.kept.clone(),
            weights: None,
            loaded: None,
            weights_len: self.plan.weights_len(),
            rows: 0,
            next: (0, 0),
        };
        let peer = Peer {
            outbox: Mutex::new(Some(outbox)),
            may_ask: AtomicBool::new(false),
            batch: Mutex::new(batch),
        };
        Box::new(PeerInbox {
            peer: Arc::new(peer),
            program: self.program.clone(),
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
                Ok(()) => peer.answer(Message::Welcome(Welcome::default())),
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
