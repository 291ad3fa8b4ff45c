//! Direct clients and servers, over links that break at random.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use oarlock_graph::{Optimizer, TableOptions};
use oarlock_pserver::{Node, Server, TablesConfig};
use oarlock_trainer::{DirectClient, DirectLinks, Values};
use oarlock_wire::proto::direct::{Definition, Membership};
use oarlock_wire::{Dialer, Failure, Inbox, LocalDialer, Message, Outbox};
use parking_lot::Mutex;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

const KEYS: [u64; 12] = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, u64::MAX];
/// Long enough for every server to hold a run.
const DENSE: usize = 30_000;
const PUSHES: usize = 40;

/// Loses one message in twenty, and with it the link.
struct Flaky(Vec<LocalDialer>, Arc<Mutex<SmallRng>>);

struct Link {
    inbox: Box<dyn Inbox>,
    random: Arc<Mutex<SmallRng>>,
    is_broken: AtomicBool,
}

struct End<T>(Arc<Link>, T);

impl Link {
    fn carries(&self) -> bool {
        if self.random.lock().random_ratio(1, 20) && !self.is_broken.swap(true, Relaxed) {
            self.inbox.closed("it broke");
        }
        !self.is_broken.load(Relaxed)
    }
}

impl Dialer for Flaky {
    fn dial(&self, server: usize, inbox: Box<dyn Inbox>) -> Box<dyn Outbox> {
        let link = Arc::new(Link { inbox, random: self.1.clone(), is_broken: false.into() });
        Box::new(End(link.clone(), self.0[server].dial(0, Box::new(End(link, ())))))
    }
}

impl Outbox for End<Box<dyn Outbox>> {
    fn send(&self, message: Message) {
        if self.0.carries() {
            self.1.send(message);
        }
    }
}

impl Inbox for End<()> {
    fn deliver(&self, message: Message) {
        if self.0.carries() {
            self.0.inbox.deliver(message);
        }
    }

    fn closed(&self, _: &str) {}
}

fn servers() -> Vec<Server> {
    let read = |_: &Definition| {
        let mut options = TableOptions::default();
        (options.optimizer, options.initial_range) = (Some(Optimizer::sgd(1.0)), Some(0.0));
        Ok(options)
    };
    let start = |incarnation| {
        Server::start(
            Node::for_tables(TablesConfig { incarnation, threads: 1, memory: None, read }),
            None,
        )
    };
    (1..=3).map(|incarnation| start(incarnation).unwrap()).collect()
}

fn connect(
    servers: &[Server],
    client: u64,
    membership: Option<Membership>,
    is_interrupted: fn() -> bool,
) -> Result<DirectClient, Failure> {
    let dialers = servers.iter().map(|server| LocalDialer(Arc::new(server.handle()))).collect();
    let links = DirectLinks {
        dialer: Arc::new(Flaky(dialers, Arc::new(SmallRng::seed_from_u64(client).into()))),
        addresses: vec![String::new(); servers.len()],
        client,
        timeout: Some(Duration::from_secs(100)),
        is_interrupted,
    };
    let mut client = DirectClient::connect(links, membership)?;
    let table = |name: &str, is_sparse, len| Definition {
        name: name.into(),
        is_sparse,
        shape: vec![len as u64],
        ..Definition::default()
    };
    client.create(table("dense", false, DENSE), &[0.0; DENSE])?;
    client.create(table("rows", true, 1), &[])?;
    Ok(client)
}

/// Raises every weight by `amount`.
fn push(client: &mut DirectClient, amount: f32) -> Result<bool, Failure> {
    let values = vec![-amount; DENSE];
    let dense = Values { name: "dense", keys: None, shows: None, values: &values };
    client.push(
        &[
            dense,
            Values { name: "rows", keys: Some(&KEYS), values: &values[..KEYS.len()], ..dense },
        ],
        1.0,
    )
}

/// The value that all weights on all servers must share.
fn level(client: &mut DirectClient) -> Result<f32, Failure> {
    let pulled = client.pull(&[("dense", None), ("rows", Some(&KEYS))])?;
    let level = pulled[0].values[0];
    assert!(pulled.iter().flat_map(|table| &table.values).all(|&value| value == level));
    Ok(level)
}

#[test]
fn a_push_on_arrival_is_applied_once_however_often_it_is_sent() {
    let servers = servers();
    thread::scope(|scope| {
        for number in 1..=3 {
            let mut client = connect(&servers, number, None, || false).unwrap();
            scope.spawn(move || (0..PUSHES).for_each(|_| assert!(push(&mut client, 1.0).unwrap())));
        }
    });
    let mut client = connect(&servers, 4, None, || false).unwrap();
    assert_eq!(
        (level(&mut client).unwrap(), client.updates()),
        (3.0 * PUSHES as f32, 3 * PUSHES as u64)
    );
}

#[test]
fn every_server_applies_the_same_two_of_four_pushes() {
    static IS_OVER: AtomicBool = AtomicBool::new(false);
    let servers = servers();
    // Each worker's amount is its own, so servers that took different pushes would part.
    let work = |worker: u32| {
        let membership = Membership { worker, workers: 4, quorum: 2 };
        let mut client =
            connect(&servers, 1 + u64::from(worker), Some(membership), || IS_OVER.load(Relaxed))?;
        let (amount, mut counted) = (2.0 * 3_f32.powi(worker as i32), 0.0);
        while client.updates() < PUSHES as u64 {
            assert!(level(&mut client)? >= counted);
            counted += f32::from(push(&mut client, amount)?) * amount / 2.0;
        }
        // Wherever the others have got to, as if they were killed.
        IS_OVER.store(true, Relaxed);
        Ok::<_, Failure>(())
    };
    thread::scope(|scope| {
        for worker in 0..4 {
            scope.spawn(move || {
                work(worker).unwrap_or_else(|failure| assert_eq!(failure.message, "interrupted"))
            });
        }
    });
    let mut client = connect(&servers, 5, None, || false).unwrap();
    let (level, rounds) = (level(&mut client).unwrap(), client.updates() as f32);
    assert!(rounds >= PUSHES as f32 && (4.0 * rounds..=36.0 * rounds).contains(&level));
}
