//! Direct clients on real servers, whose links break and which crash. A server acts as soon as a
//! message is sent to it, so a seed replays.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use oarlock_graph::{Optimizer, TableOptions};
use oarlock_pserver::{Disk, Effect, Event, LinkId, Node, TablesConfig};
use oarlock_trainer::{DirectClient, DirectLinks, Values};
use oarlock_wire::proto::direct::Definition;
use oarlock_wire::{Dialer, Failure, Inbox, Message, Outbox};
use parking_lot::Mutex;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

const KEYS: [u64; 6] = [0, 1, 2, 3, 4, u64::MAX];
const DENSE: usize = 3;

#[derive(Clone)]
struct Cluster(Arc<Mutex<State>>);

struct State {
    servers: Vec<(Node, Disk)>,
    /// Each with its server.
    links: BTreeMap<u64, (usize, Box<dyn Inbox>)>,
    numbers: u64,
    random: SmallRng,
}

struct Link(Cluster, u64);

impl State {
    fn start_server(&mut self) -> (Node, Disk) {
        self.numbers += 1;
        let read = |_: &Definition| {
            let mut options = TableOptions::default();
            (options.optimizer, options.initial_range) = (Some(Optimizer::sgd(1.0)), Some(0.0));
            Ok(options)
        };
        Node::for_tables(TablesConfig { incarnation: self.numbers, threads: 1, memory: None, read })
    }

    fn crash(&mut self, server: usize) {
        self.servers[server] = self.start_server();
        self.links
            .extract_if(.., |_, link| link.0 == server)
            .for_each(|(_, (_, inbox))| inbox.closed("it crashed"));
    }

    /// Loses one message in twenty, and with it the link.
    fn carries(&mut self, link: u64, events: &mut VecDeque<Event>) -> bool {
        if self.random.random_ratio(1, 20)
            && let Some((_, inbox)) = self.links.remove(&link)
        {
            inbox.closed("it broke");
            events.push_back(Event::Closed(LinkId::Accepted(link), String::new()));
        }
        self.links.contains_key(&link)
    }
}

impl Dialer for Cluster {
    fn dial(&self, server: usize, inbox: Box<dyn Inbox>) -> Box<dyn Outbox> {
        let state = &mut *self.0.lock();
        state.numbers += 1;
        state.links.insert(state.numbers, (server, inbox));
        Box::new(Link(self.clone(), state.numbers))
    }
}

impl Outbox for Link {
    fn send(&self, message: Message) {
        let (state, mut events) = (&mut *self.0.0.lock(), VecDeque::new());
        let Some(&(server, _)) = state.links.get(&self.1) else { return };
        if state.carries(self.1, &mut events) {
            events.push_back(Event::Message(LinkId::Accepted(self.1), message));
        }
        while let Some(event) = events.pop_front() {
            let mut effects = Vec::new();
            state.servers[server].0.handle(event, Duration::ZERO, |effect| effects.push(effect));
            for effect in effects {
                match effect {
                    Effect::Disk(job) => {
                        events.extend(state.servers[server].1.run(job).map(Event::Disk))
                    }
                    Effect::Send(LinkId::Accepted(link), message)
                        if state.carries(link, &mut events) =>
                    {
                        state.links[&link].1.deliver(message)
                    }
                    _ => {}
                }
            }
        }
    }
}

/// Raises every weight by 1.
fn push(client: &mut DirectClient) -> Result<bool, Failure> {
    let dense = Values { name: "dense", keys: None, shows: None, values: &[-1.0; DENSE] };
    client.push(
        &[dense, Values { name: "rows", keys: Some(&KEYS), values: &[-1.0; KEYS.len()], ..dense }],
        1.0,
    )
}

#[test]
fn direct_pushes_count_once_and_a_lost_server_is_never_silent() {
    for seed in crate::seeds().step_by(4) {
        println!("seed {seed}");
        let (mut random, folder) = (SmallRng::seed_from_u64(seed), crate::world::scratch_folder());
        let mut state = State {
            servers: Vec::new(),
            links: BTreeMap::new(),
            numbers: 0,
            random: random.clone(),
        };
        let servers = random.random_range(1..=16);
        state.servers = (0..servers).map(|_| state.start_server()).collect();
        let (cluster, folder) = (Cluster(Arc::new(state.into())), folder.path().to_str().unwrap());
        let mut clients = [1, 2, 3].map(|client| {
            let (dialer, addresses) = (Arc::new(cluster.clone()), vec![String::new(); servers]);
            let timeout = Some(Duration::from_secs(60));
            let links =
                DirectLinks { dialer, addresses, client, timeout, is_interrupted: || false };
            let mut client = DirectClient::connect(links, None).unwrap();
            let table = |name: &str, is_sparse, len| Definition {
                name: name.into(),
                is_sparse,
                shape: vec![len],
                ..Definition::default()
            };
            client.create(table("dense", false, DENSE as u64), &[0.0; DENSE]).unwrap();
            client.create(table("rows", true, 1), &[]).unwrap();
            client
        });
        clients[0].save(folder).unwrap();
        let (mut level, mut saved) = (0.0, 0.0);
        for _ in 0..30 {
            let client = &mut clients[random.random_range(0..3)];
            match random.random_range(0..10) {
                0 => saved = client.save(folder).map(|()| level).unwrap(),
                1 => {
                    cluster.0.lock().crash(random.random_range(0..servers));
                    assert!(push(client).unwrap_err().message.contains("was restarted"));
                    level = client.load(folder).map(|()| saved).unwrap();
                }
                _ => level += f32::from(push(client).unwrap()),
            }
            let pulled = client.pull(&[("dense", None), ("rows", Some(&KEYS))]).unwrap();
            assert!(pulled.iter().flat_map(|table| &table.values).all(|&value| value == level));
        }
    }
}
