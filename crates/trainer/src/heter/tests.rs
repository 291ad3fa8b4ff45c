use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use oarlock_compute::{Device, Handover};
use oarlock_graph::{Activation, Builder, Layout, Mode, Optimizer, Programs, heter_programs};
use oarlock_wire::tensor::from_bytes;
use oarlock_wire::{Dialer, Inbox, LocalDialer, Message, Outbox};

use super::{HeterWorker, Pipeline, Routes, Stage};

/// Counts the messages that carry weights.
struct Counting<T>(T, Arc<AtomicUsize>);

impl Dialer for Counting<LocalDialer> {
    fn dial(&self, worker: usize, inbox: Box<dyn Inbox>) -> Box<dyn Outbox> {
        Box::new(Counting(self.0.dial(worker, inbox), self.1.clone()))
    }
}

impl Outbox for Counting<Box<dyn Outbox>> {
    fn send(&self, message: Message) {
        if matches!(&message, Message::Tensors(tensors) if tensors.weights.is_some()) {
            self.1.fetch_add(1, SeqCst);
        }
        self.0.send(message);
    }
}

#[test]
fn weights_cross_once_for_all_threads_and_again_if_the_worker_has_lost_them() {
    let mut net = Builder::new(1);
    let y = net.dense("x", 1).and_then(|x| net.fc("fc", x, 1, Activation::Identity)).unwrap();
    let loss = net.sum(y).unwrap();
    let origin = Programs::minimize(net, loss, Optimizer::sgd(0.1), Optimizer::sgd(0.1)).unwrap();
    let layout = Layout { mode: Mode::Sync, servers: 1, trainers: 1, server_threads: 1 };
    let programs = heter_programs(&origin, layout, 1, 1).unwrap().programs;
    let worker = Arc::new(HeterWorker::start(programs.clone(), &Device::default(), 1).unwrap());
    let crossings = Arc::new(AtomicUsize::new(0));
    let dialer = Arc::new(Counting(LocalDialer(worker), crossings.clone()));
    let stages = vec![Stage::new(vec!["worker".into()], dialer, &programs.main)];
    let pipeline = Pipeline { stages, trainer: 0, recovery_timeout: Duration::from_secs(60) };

    // The loss of x = 3, with the same value for the weight and the bias.
    let run = |routes: &mut Routes, weight: &[f32]| {
        routes.begin_batch();
        let handover = Handover { stage: 1, tensors: vec![vec![3.0]], next: 0 };
        let answer = routes.exchange(handover, 1, |_| weight).ok().unwrap();
        (from_bytes::<f32>(&answer.tensors[0]).unwrap()[0], crossings.load(SeqCst))
    };
    let [mut first, mut second] = [0, 1].map(|thread| Routes::new(pipeline.clone(), thread));
    assert_eq!(run(&mut first, &[1.0]), (4.0, 1));
    assert_eq!(run(&mut second, &[1.0]), (4.0, 1));
    assert_eq!(run(&mut second, &[2.0]), (8.0, 2));
    assert_eq!(run(&mut first, &[2.0]), (8.0, 2));

    // The worker forgets weights that no link uses, as a restarted one has.
    drop([first, second]);
    let (mut third, deadline) =
        (Routes::new(pipeline.clone(), 2), Instant::now() + pipeline.recovery_timeout);
    while run(&mut third, &[2.0]) == (8.0, 2) && Instant::now() < deadline {
        third = Routes::new(pipeline.clone(), 2);
        std::thread::sleep(Duration::from_millis(10));
    }
    assert_eq!(run(&mut third, &[2.0]), (8.0, 3));
}
