//! Collectives among threads that each play one process of a job.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use oarlock_rolemaker::{
    Connector, Group, KvServer, ReduceOp, Rendezvous, RendezvousError, Role, Stream,
};
use tokio::net::TcpSocket;
use tokio::runtime::Runtime;
use tokio::task::JoinHandle;

const PATIENT: Duration = Duration::from_secs(120);
const IMPATIENT: Duration = Duration::from_secs(1);

/// Two trainers and two servers.
struct Job {
    runtime: Runtime,
    store_port: u16,
    /// Bound but not listening until the store starts, so connections are refused.
    socket: Option<TcpSocket>,
}

impl Job {
    fn new() -> Job {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
        let store_port = socket.local_addr().unwrap().port();
        Job { runtime: Runtime::new().unwrap(), store_port, socket: Some(socket) }
    }

    fn start_store(&mut self) -> JoinHandle<()> {
        let _inside = self.runtime.enter();
        let listener = self.socket.take().unwrap().listen(64).unwrap();
        self.runtime.spawn(KvServer::new(Default::default()).serve(listener))
    }

    /// `rank` is the process's rank in group `all`.
    fn join(&self, rank: usize, timeout: Duration) -> Rendezvous {
        let vars = [
            ("PADDLE_PSERVERS_IP_PORT_LIST", "127.0.0.1:3,127.0.0.1:4".to_owned()),
            ("PADDLE_GLOO_HTTP_ENDPOINT", format!("127.0.0.1:{}", self.store_port)),
            ("PADDLE_TRAINERS_NUM", "2".to_owned()),
            ("TRAINING_ROLE", if rank < 2 { "TRAINER" } else { "PSERVER" }.to_owned()),
            ("PADDLE_TRAINER_ID", rank.to_string()),
            ("POD_IP", "127.0.0.1".to_owned()),
            ("PADDLE_PORT", (rank + 1).to_string()),
            ("SYS_JOB_ID", "an awkward/name?".to_owned()),
        ];
        let role = Role::from_vars(&vars.map(|(name, value)| (name.to_owned(), value)).into());
        Rendezvous::new(&role.unwrap(), self.runtime.handle().clone(), timeout).unwrap()
    }

    fn spawn<T: Send + 'static>(
        &self,
        ranks: &[usize],
        timeout: Duration,
        play: fn(usize, Rendezvous) -> T,
    ) -> Vec<thread::JoinHandle<T>> {
        let members = ranks.iter().map(|&rank| (rank, self.join(rank, timeout)));
        members.map(|(rank, member)| thread::spawn(move || play(rank, member))).collect()
    }
}

fn results<T>(threads: Vec<thread::JoinHandle<T>>) -> Vec<T> {
    threads.into_iter().map(|thread| thread.join().unwrap()).collect()
}

#[test]
fn members_may_start_before_the_store_and_go_on_for_many_rounds() {
    let mut job = Job::new();
    let members = job.spawn(&[3, 1, 2, 0], Duration::MAX, |rank, mut member| {
        let (own_group, peers) =
            if rank < 2 { (Group::Worker, 0..2) } else { (Group::Server, 2..4) };
        for round in 0..50 {
            let value = [round, rank as u8];
            let from = |rank| vec![round, rank];
            let all = member.all_gather(Group::All, &value).unwrap();
            assert_eq!(all, Vec::from_iter((0..4).map(from)));
            let own = member.all_gather(own_group, &value).unwrap();
            assert_eq!(own, Vec::from_iter(peers.clone().map(from)));
        }
    });
    thread::sleep(Duration::from_millis(100));
    job.start_store();
    results(members);
}

#[test]
fn reductions_go_in_rank_order() {
    let mut job = Job::new();
    job.start_store();
    results(job.spawn(&[0, 1, 2, 3], PATIENT, |rank, mut member| {
        let values = [[1e16, 1.0, -1e16, 1.0][rank], rank as f64];
        let mut reduce = |values: &[f64], op| member.all_reduce(Group::All, values, op).unwrap();
        assert_eq!(reduce(&values, ReduceOp::Sum), [1.0, 6.0]);
        assert_eq!(reduce(&values, ReduceOp::Max), [1e16, 3.0]);
        assert_eq!(reduce(&values, ReduceOp::Min), [-1e16, 0.0]);
        assert!(reduce(&[[0.0, f64::NAN, 1.0, 2.0][rank]], ReduceOp::Max)[0].is_nan());
    }));
}

#[test]
fn server_0_may_exit_straight_after_a_barrier() {
    let mut job = Job::new();
    let store = job.start_store();
    let others = job.spawn(&[0, 1, 3], PATIENT, |_, mut member| member.barrier(Group::All));
    // By now the others poll slowly, and would miss a store that closed at once.
    thread::sleep(Duration::from_millis(500));
    job.join(2, PATIENT).barrier(Group::All).unwrap();
    store.abort();
    results(others).into_iter().for_each(Result::unwrap);
}

#[test]
fn a_timeout_names_exactly_who_is_missing() {
    let mut job = Job::new();
    job.start_store();
    job.join(2, IMPATIENT).barrier(Group::All).unwrap_err();
    let message = job.join(0, IMPATIENT).barrier(Group::All).unwrap_err().to_string();
    assert!(message.contains("waiting for trainer 1, server 1 (barrier"), "{message}");
}

#[test]
fn a_store_that_never_starts_is_named() {
    let job = Job::new();
    let message = job.join(0, IMPATIENT).barrier(Group::Worker).unwrap_err().to_string();
    assert!(message.contains(&format!("{} cannot be reached", job.store_port)), "{message}");
}

#[test]
fn a_lost_store_does_not_use_up_the_timeout() {
    let mut job = Job::new();
    let store = job.start_store();
    let mut trainers = results(job.spawn(&[0, 1], Duration::MAX, |_, mut member| {
        member.barrier(Group::Worker).unwrap();
        member
    }));
    store.abort();
    let message = trainers[0].barrier(Group::Worker).unwrap_err().to_string();
    assert!(message.contains("lost server 0"), "{message}");
}

#[test]
fn different_calls_are_refused_on_both_sides() {
    let mut job = Job::new();
    job.start_store();
    let errors = results(job.spawn(&[0, 1], PATIENT, |rank, mut member| {
        member.all_reduce(Group::Worker, &vec![0.0; rank + 2], ReduceOp::Sum).unwrap_err()
    }));
    for message in errors.iter().map(ToString::to_string) {
        assert!(message.contains("2 values") && message.contains("3 values"), "{message}");
    }
}

#[test]
fn mistakes_are_refused_without_the_store() {
    let job = Job::new();
    let mut trainer = job.join(0, PATIENT);
    assert!(matches!(trainer.barrier(Group::Server), Err(RendezvousError::NotAMember { .. })));
    let too_large = trainer.all_gather(Group::All, &vec![0; 16 << 20]);
    assert!(matches!(too_large, Err(RendezvousError::ValueTooLarge { .. })));
}

#[test]
fn stand_alone_groups_have_one_member() {
    let runtime = Runtime::new().unwrap();
    let mut alone =
        Rendezvous::new(&Role::stand_alone(), runtime.handle().clone(), PATIENT).unwrap();
    for group in [Group::Worker, Group::Server, Group::All] {
        alone.barrier(group).unwrap();
        assert_eq!(alone.all_gather(group, b"x").unwrap(), [b"x"]);
        assert_eq!(alone.all_reduce(group, &[1.5], ReduceOp::Sum).unwrap(), [1.5]);
    }
}

/// Reaches `store` with no socket.
fn in_memory(store: KvServer, port: u16) -> Connector {
    Arc::new(move |endpoint| {
        assert_eq!(endpoint, format!("127.0.0.1:{port}"));
        let (near, far) = tokio::io::duplex(1024);
        tokio::spawn(store.clone().serve_connection(far));
        Box::pin(async { Ok(Box::new(near) as Box<dyn Stream>) })
    })
}

#[test]
fn only_the_right_token_passes_over_a_custom_connection() {
    let job = Job::new();
    let store = KvServer::new(Default::default()).with_token(Some("sesame"));
    let connector = in_memory(store, job.store_port);
    let join = |rank, token| {
        job.join(rank, Duration::MAX).with_token(token).with_connector(connector.clone())
    };
    for token in [None, Some("barley"), Some("barley\n")] {
        let error = join(0, token).barrier(Group::Worker).unwrap_err();
        assert!(error.to_string().contains("OARLOCK_TOKEN"), "{error}");
        assert!(!format!("{error} {error:?}").contains("barley"));
    }
    let members = [0, 1].map(|rank| join(rank, Some("sesame")));
    let barrier = |mut member: Rendezvous| thread::spawn(move || member.barrier(Group::Worker));
    results(members.map(barrier).into()).into_iter().for_each(Result::unwrap);
}

#[test]
fn cancelling_ends_a_collective_in_mid_request_and_all_later_ones() {
    let job = Job::new();
    let (sender, connecting) = mpsc::channel();
    let mut member = job.join(0, PATIENT).with_connector(Arc::new(move |_| {
        sender.send(()).unwrap();
        Box::pin(std::future::pending())
    }));
    let canceller = member.canceller();
    let waiter = thread::spawn(move || [Group::All, Group::Worker].map(|g| member.barrier(g)));
    connecting.recv_timeout(PATIENT).unwrap();
    canceller.clone().cancel();
    for outcome in waiter.join().unwrap() {
        assert!(matches!(outcome, Err(RendezvousError::Cancelled)), "{outcome:?}");
    }
}

#[test]
fn an_interruption_ends_a_collective_that_waits() {
    static ASKED: AtomicUsize = AtomicUsize::new(0);
    let job = Job::new();
    let mut member = job.join(0, PATIENT).with_interruption(|| ASKED.fetch_add(1, Relaxed) > 1);
    let outcome = member.barrier(Group::All);
    assert!(matches!(outcome, Err(RendezvousError::Cancelled)), "{outcome:?}");
}
