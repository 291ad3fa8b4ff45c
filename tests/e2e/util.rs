//! The `fleet` utilities, with a thread for each process.

use std::thread;

use oarlock::fleet::{
    self, DistributedStrategy, Fleet, FleetOptions, ReduceOp, RoleMaker, UserDefinedRole, World,
    metrics,
};
use oarlock::graph::{Activation, Builder, Optimizer};
use oarlock::{ErrorKind, Result};

use crate::support::{Sandbox, free_port};

fn minimize(fleet: &mut Fleet, strategy: DistributedStrategy) -> Result<()> {
    let mut net = Builder::new(1);
    let (label, x) = (net.label("label")?, net.dense("x", 1)?);
    let probability = net.fc("fc", x, 1, Activation::Sigmoid)?;
    let losses = net.log_loss(probability, label)?;
    let loss = net.mean(losses)?;
    fleet.distributed_optimizer(Optimizer::sgd(0.1), strategy).minimize(net, loss)
}

/// Plays these roles of a job with one server and two workers.
fn play(roles: &[UserDefinedRole], script: impl Fn(Fleet) -> Result<()> + Sync) {
    let (sandbox, server) = (Sandbox::empty(), format!("127.0.0.1:{}", free_port()));
    thread::scope(|scope| {
        for mut role in roles.iter().cloned() {
            (role.server_endpoints, role.worker_num) = (vec![server.clone()], 2);
            let mut options = FleetOptions::new(sandbox.path("out"));
            options.recovery_timeout = std::time::Duration::from_secs(100);
            let fleet = fleet::init(RoleMaker::user_defined(&role).unwrap(), options).unwrap();
            scope.spawn(|| script(fleet).unwrap());
        }
    });
}

#[test]
fn collectives_and_metrics_cover_the_job_before_and_after_it_starts() {
    let roles =
        [UserDefinedRole::worker(0), UserDefinedRole::worker(1), UserDefinedRole::server(0)];
    play(&roles, |mut fleet| {
        let rank = if fleet.is_server() { 2.0 } else { fleet.worker_index() as f64 };
        assert_eq!(fleet.all_gather(rank, World::All)?, [0.0, 1.0, 2.0]);
        assert_eq!((fleet.server_endpoints().len(), fleet.worker_endpoints().len()), (1, 0));
        minimize(&mut fleet, DistributedStrategy::sync())?;
        if fleet.is_server() {
            assert_eq!(fleet.barrier_worker().unwrap_err().kind(), ErrorKind::Usage);
            assert_eq!(fleet.get_file_shard(&[1]).unwrap_err().kind(), ErrorKind::Usage);
            fleet.init_server()?;
            fleet.barrier(World::Server)?;
            return fleet.run_server();
        }
        fleet.init_worker()?;
        fleet.barrier_worker()?;
        let (own, fleet) = (fleet.worker_index(), &mut fleet);
        assert_eq!(fleet.get_file_shard(&[1, 2, 3, 4, 5])?, [&[1, 2, 3][..], &[4, 5]][own]);
        assert_eq!(fleet.get_file_shard(&[1])?.len(), 1 - own);
        assert_eq!(metrics::sum(fleet, &[rank, 2.0])?, [1.0, 4.0]);
        assert_eq!([metrics::min(fleet, &[rank])?, metrics::max(fleet, &[rank])?], [[0.0], [1.0]]);
        let (error, examples) = [(2.0, 1), (14.0, 3)][own];
        assert_eq!(metrics::mae(fleet, error, examples)?, 4.0);
        assert_eq!(metrics::rmse(fleet, error, examples)?, 2.0);
        assert_eq!(metrics::acc(fleet, 1, examples)?, 0.5);
        let (positives, negatives) = [([0, 1, 0], [1, 0, 0]), ([0, 0, 1], [0, 1, 0])][own];
        assert_eq!(metrics::auc(fleet, &positives, &negatives)?, 0.875);
        fleet.stop_worker().map(drop)
    });
}

#[test]
fn a_strategy_without_the_launch_barrier_waits_for_no_second_worker() {
    play(&[UserDefinedRole::worker(1), UserDefinedRole::server(0)], |mut fleet| {
        let mut strategy = DistributedStrategy::sync();
        strategy.launch_barrier = false;
        minimize(&mut fleet, strategy)?;
        if fleet.is_server() {
            return fleet.init_server().and_then(|()| fleet.run_server());
        }
        fleet.init_worker()?;
        assert_eq!(fleet.stop_worker()?.train.examples, 0);
        Ok(())
    });
}

#[test]
fn a_stand_alone_process_is_every_world() -> Result<()> {
    let fleet = &mut fleet::init(RoleMaker::stand_alone(), FleetOptions::new("unused"))?;
    fleet.barrier(World::Server)?;
    assert_eq!(fleet.all_reduce(&[1.5], ReduceOp::Sum, World::All)?, [1.5]);
    assert_eq!(fleet.all_gather(2.0, World::Worker)?, [2.0]);
    assert_eq!(fleet.get_file_shard(&["a", "b"])?, ["a", "b"]);
    assert_eq!(metrics::auc(fleet, &[0, 0], &[1, 2])?, 0.5);
    assert!(metrics::mse(fleet, 0.0, 0)?.is_nan());
    assert_eq!(metrics::auc(fleet, &[0], &[]).unwrap_err().kind(), ErrorKind::Usage);
    Ok(())
}
