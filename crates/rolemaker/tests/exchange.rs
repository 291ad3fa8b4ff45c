//! The peer exchange, among threads that each play one node.

use std::thread;
use std::time::Duration;

use oarlock_rolemaker::{ExchangeError, KvServer, PeerExchange, Ports, Roster};
use tokio::net::TcpListener;
use tokio::runtime::Runtime;

const PATIENT: Duration = Duration::from_secs(120);

struct Master(Ports);

impl Master {
    fn new() -> Master {
        Master(Ports::claim(1).unwrap())
    }

    fn endpoint(&self) -> String {
        format!("127.0.0.1:{}", self.0.numbers[0])
    }

    /// A store that outlives the nodes.
    fn serve(&self, store: KvServer) -> Runtime {
        let runtime = Runtime::new().unwrap();
        let listener = runtime.block_on(TcpListener::bind(self.endpoint())).unwrap();
        runtime.spawn(store.serve(listener));
        runtime
    }

    fn node(&self, nodes: usize, (servers, trainers): (usize, usize)) -> PeerExchange {
        let (master, job_id) = (self.endpoint(), "a job/1".to_owned());
        PeerExchange { master, job_id, nodes, rank: None, host: None, servers, trainers }
    }
}

fn meet<const N: usize>(nodes: &[PeerExchange; N]) -> [Result<Roster, ExchangeError>; N] {
    let start = |node: PeerExchange| thread::spawn(move || node.join(None, PATIENT));
    nodes.clone().map(start).map(|node| node.join().unwrap())
}

fn refusal(outcome: Result<Roster, ExchangeError>) -> String {
    outcome.err().unwrap().to_string()
}

#[test]
fn nodes_agree_and_each_finds_its_place_again() {
    let master = Master::new();
    let nodes = [(1, 0), (2, 1), (0, 1), (0, 1)].map(|counts| master.node(4, counts));
    let mut rosters = Vec::from(meet(&nodes).map(Result::unwrap));
    let view = |roster: &Roster| {
        let lists = (roster.servers.clone(), roster.trainers.clone());
        (lists, roster.own_servers.clone(), roster.own_trainers.clone())
    };
    let before: Vec<_> = rosters.iter().map(view).collect();
    assert!(before.iter().all(|each| each.0 == before[0].0));
    let mut trainers: Vec<_> = before.iter().flat_map(|each| each.2.clone()).collect();
    trainers.sort();
    assert_eq!((before[0].0.0.len(), trainers), (3, vec![0, 1, 2]));

    // One of them hosts the store.
    for (node, before) in nodes.iter().zip(before) {
        rosters.remove(0);
        rosters.push(node.join(None, PATIENT).unwrap());
        assert_eq!(view(&rosters[3]), before);
    }
}

#[test]
fn only_a_trainer_may_come_back_at_another_address() {
    let master = Master::new();
    let _store = master.serve(KvServer::prefix());
    let nodes = [(1, 0), (0, 1), (0, 2)].map(|counts| master.node(3, counts));
    let [server, trainer, _witness] = meet(&nodes).map(Result::unwrap);
    let moved = |node: &PeerExchange| {
        PeerExchange { host: Some("127.0.0.2".into()), ..node.clone() }.join(None, PATIENT)
    };
    let place = trainer.own_trainers.clone();
    drop((server, trainer));
    let trainer = moved(&nodes[1]).unwrap();
    assert_eq!(trainer.own_trainers, place);
    assert_eq!(moved(&nodes[1]).unwrap().own_trainers, 3..4, "a newcomer is one more");
    assert!(refusal(moved(&nodes[0])).contains("a restarted server needs its old address"));
}

#[test]
fn ranks_decide_the_order_and_an_earlier_run_is_forgotten() {
    let master = Master::new();
    let _store = master.serve(KvServer::prefix());
    let earlier = master.node(2, (3, 3)).join(None, Duration::from_millis(1));
    assert!(refusal(earlier).contains("waiting for 1 of 2 nodes (1 are here: "));
    let ranked = |rank| PeerExchange { rank: Some(rank), ..master.node(2, (1, 1)) };
    let rosters = meet(&[ranked(1), ranked(0)]).map(Result::unwrap);
    assert_eq!(rosters.map(|roster| roster.own_servers.clone()), [1..2, 0..1]);
}

#[test]
fn nodes_that_make_no_job_are_told_why() {
    let master = Master::new();
    let store = master.serve(KvServer::prefix());
    let trainer = master.node(2, (0, 1));
    let [first, second] = meet(&[trainer.clone(), trainer.clone()]).map(refusal);
    assert!(first.contains("0 servers and 2 trainers") && first == second, "{first}");
    let same_rank =
        PeerExchange { rank: Some(0), job_id: "other".into(), ..master.node(2, (1, 1)) };
    assert!(meet(&[same_rank.clone(), same_rank]).map(refusal)[0].contains("ranks are [0, 0]"));

    drop(store);
    let _store = master.serve(KvServer::prefix().with_token(Some("sesame")));
    assert!(refusal(trainer.join(Some("barley"), PATIENT)).contains("OARLOCK_TOKEN"));
}
