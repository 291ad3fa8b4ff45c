//! Moments of a succession that are too brief for the simulation to meet often.

use std::path::Path;

use oarlock_wire::proto::JobState;

use super::*;
use crate::output::Output;
use crate::state::CheckpointState;

const RUN: u64 = 7;
const NOW: Duration = Duration::ZERO;
/// Of server 0, which began the first generation.
const FIRST: Rank = Rank { map_version: 1 << 32 | 1, is_running: true };

/// Three servers, each shard on two.
fn config(folder: &Path) -> CoordinatorConfig {
    let (addresses, timeout) = (vec![String::new(); 3], Duration::from_secs(10));
    let base = CoordinatorConfig::for_tests(folder, RUN);
    let recovery_timeout = 10 * timeout;
    CoordinatorConfig { addresses, shares: 3, replicas: 2, timeout, recovery_timeout, ..base }
}

/// From a server that has the first generation's weights.
fn hello(index: u32) -> Hello {
    let holders = (0..3).map(|at| (at, Holder { address: String::new(), incarnation: 1 }));
    let state = JobState {
        map: Some(placement::even(FIRST.map_version, holders.collect(), 3, 2)),
        progress: serde_json::to_string(&CheckpointState::default()).unwrap(),
        ..JobState::default()
    };
    let (kind, state) = (Kind::Server.into(), Some(state.into()));
    Hello { kind, index, state, incarnation: 1, run: RUN, is_rejoining: true, ..Hello::default() }
}

fn at_generation(folder: &Path, generation: u64) -> Output {
    let record = format!(r#"{{"run": {RUN}, "generation": {generation}, "restarts": 0}}"#);
    std::fs::write(folder.join("run.json"), record).unwrap();
    Output::new(config(folder))
}

fn join(coordinator: &mut Coordinator, peer: u64, hello: &Hello) {
    coordinator.join(PeerId(peer), hello, NOW, &mut Effects::default()).unwrap();
}

/// On server 1, with server 2 beside it.
fn successor(folder: &Path, outdated: Option<u64>) -> Coordinator {
    let mut coordinator = Coordinator::new(config(folder), &hello(1), outdated, NOW);
    coordinator.on_gone(0, NOW);
    join(&mut coordinator, 1, &hello(2));
    coordinator
}

/// On server 0, which holds every shard. Server 1 has come and gone.
fn sole_holder(folder: &Path) -> Coordinator {
    let mut own = hello(0);
    let holders = [(0, Holder { address: String::new(), incarnation: 1 })];
    own.state.as_mut().unwrap().map =
        Some(placement::even(FIRST.map_version, holders.into(), 3, 1));
    let mut coordinator = Coordinator::new(config(folder), &own, None, NOW);
    join(&mut coordinator, 1, &Hello { state: None, ..hello(1) });
    coordinator.on_closed(PeerId(1), None, NOW);
    coordinator
}

fn next_open(coordinator: &mut Coordinator) -> Option<OutputJob> {
    open_at(coordinator, NOW)
}

fn open_at(coordinator: &mut Coordinator, now: Duration) -> Option<OutputJob> {
    let mut out = Effects::default();
    coordinator.advance(now, &mut out).unwrap();
    out.0.into_iter().find_map(|effect| match effect {
        Effect::Disk(job @ OutputJob(Job::Open(_))) => Some(job),
        _ => None,
    })
}

fn answer(coordinator: &mut Coordinator, output: &mut Output, job: OutputJob) {
    coordinator.on_disk(output.run(job).unwrap(), NOW, &mut Effects::default()).unwrap();
}

#[test]
fn a_server_does_not_try_an_outdated_generation_again_in_its_next_turn() {
    let folder = tempfile::tempdir().unwrap();
    let (mut output, mut first) = (at_generation(folder.path(), 2), successor(folder.path(), None));
    let open = next_open(&mut first).unwrap();
    answer(&mut first, &mut output, open);
    assert!(first.may_give_way());

    let mut second = successor(folder.path(), first.resign().1);
    assert!(next_open(&mut second).is_none() && !second.rank().is_running);
}

#[test]
fn a_failover_that_is_interrupted_while_it_opens_keeps_its_claim() {
    let folder = tempfile::tempdir().unwrap();
    let mut output = at_generation(folder.path(), 1);
    let mut coordinator = successor(folder.path(), None);
    let open = next_open(&mut coordinator).unwrap();
    join(&mut coordinator, 2, &Hello { incarnation: 2, state: None, ..hello(2) });
    assert!(!coordinator.may_give_way());
    answer(&mut coordinator, &mut output, open);
    assert!(coordinator.rank().order(1) > FIRST.order(0));

    join(&mut coordinator, 3, &hello(0));
    let open = next_open(&mut coordinator).unwrap();
    answer(&mut coordinator, &mut output, open);
    assert!(matches!(coordinator.stage, Stage::Idle) && coordinator.job.generation.rollbacks == 0);
}

#[test]
fn an_outdated_sole_holder_lets_its_trainers_and_heter_workers_go() {
    let folder = tempfile::tempdir().unwrap();
    let (mut output, mut coordinator) =
        (at_generation(folder.path(), 2), sole_holder(folder.path()));
    let workers = [(PeerId(2), Kind::Trainer), (PeerId(3), Kind::Heter)];
    for (peer, kind) in workers {
        join(&mut coordinator, peer.0, &Hello { kind: kind.into(), state: None, ..hello(0) });
    }
    let (open, mut out) = (next_open(&mut coordinator).unwrap(), Effects::default());
    coordinator.on_disk(output.run(open).unwrap(), NOW, &mut out).unwrap();
    let closed = out.0.into_iter().filter_map(|effect| match effect {
        Effect::Close(peer, _) => Some(peer),
        _ => None,
    });
    assert_eq!(Vec::from_iter(closed), workers.map(|it| it.0));
}

#[test]
fn after_a_long_partition_an_outdated_sole_holder_leaves_time_to_find_its_successor() {
    let folder = tempfile::tempdir().unwrap();
    let (mut output, mut coordinator) =
        (at_generation(folder.path(), 2), sole_holder(folder.path()));
    let open = next_open(&mut coordinator).unwrap();
    answer(&mut coordinator, &mut output, open);
    let timeout = coordinator.job.config.timeout;
    let healed = 3 * timeout;
    assert!(open_at(&mut coordinator, healed).is_none());

    let restarted = Hello { incarnation: 2, state: None, ..hello(1) };
    coordinator.join(PeerId(2), &restarted, healed, &mut Effects::default()).unwrap();
    assert!(open_at(&mut coordinator, healed).is_none());
    assert!(open_at(&mut coordinator, healed + timeout).is_some());
}

#[test]
fn a_server_that_keeps_restarting_holds_an_outdated_coordinator_up_only_for_a_while() {
    let folder = tempfile::tempdir().unwrap();
    let (mut output, mut coordinator) =
        (at_generation(folder.path(), 2), sole_holder(folder.path()));
    let open = next_open(&mut coordinator).unwrap();
    answer(&mut coordinator, &mut output, open);
    join(&mut coordinator, 2, &Hello { kind: Kind::Trainer.into(), state: None, ..hello(0) });
    let CoordinatorConfig { timeout, recovery_timeout, .. } = coordinator.job.config;
    let opens = |incarnation: u32| {
        let now = incarnation * timeout / 2;
        let restarted = Hello { incarnation: incarnation.into(), state: None, ..hello(1) };
        let peer = PeerId((incarnation + 1).into());
        coordinator.join(peer, &restarted, now, &mut Effects::default()).unwrap();
        open_at(&mut coordinator, now).map(|_| now)
    };
    assert_eq!((2..100).find_map(opens), Some(recovery_timeout + timeout));
}
