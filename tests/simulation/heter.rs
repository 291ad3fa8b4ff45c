//! A real heter worker, over links that break at random. A batch waits for it, so runs still replay.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use oarlock_compute::Device;
use oarlock_graph::Programs;
use oarlock_trainer::{HeterWorker, Pipeline, Stage};
use oarlock_wire::{Dialer, Inbox, LocalDialer, Message, Outbox};
use parking_lot::Mutex;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

/// Loses one message in twenty, and with it the link.
struct Flaky(LocalDialer, Arc<Mutex<SmallRng>>);

struct Link {
    inbox: Box<dyn Inbox>,
    is_broken: AtomicBool,
}

struct Sender(Arc<Link>, Box<dyn Outbox>, Arc<Mutex<SmallRng>>);

struct Receiver(Arc<Link>);

pub fn pipeline(programs: Programs, seed: u64) -> Pipeline {
    let worker = Arc::new(HeterWorker::start(programs.clone(), &Device::default(), 1).unwrap());
    let dialer = Flaky(LocalDialer(worker), Arc::new(SmallRng::seed_from_u64(seed).into()));
    let stages = vec![Stage::new(vec!["worker".into()], Arc::new(dialer), &programs.main)];
    Pipeline { stages, trainer: 0, recovery_timeout: Duration::from_secs(600) }
}

impl Dialer for Flaky {
    fn dial(&self, worker: usize, inbox: Box<dyn Inbox>) -> Box<dyn Outbox> {
        let link = Arc::new(Link { inbox, is_broken: false.into() });
        Box::new(Sender(
            link.clone(),
            self.0.dial(worker, Box::new(Receiver(link))),
            self.1.clone(),
        ))
    }
}

impl Outbox for Sender {
    fn send(&self, message: Message) {
        if self.2.lock().random_ratio(1, 20) && !self.0.is_broken.swap(true, Relaxed) {
            self.0.inbox.closed("it broke");
        }
        if !self.0.is_broken.load(Relaxed) {
            self.1.send(message);
        }
    }
}

impl Inbox for Receiver {
    fn deliver(&self, message: Message) {
        self.0.inbox.deliver(message);
    }

    fn closed(&self, _: &str) {}
}
