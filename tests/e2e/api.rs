//! The `fleet` API when it is misused.

use oarlock::data::{DataOptions, Dataset, Format, Slot};
use oarlock::fleet::{
    self, DistributedStrategy, Fleet, FleetOptions, RoleMaker, TrainOptions, WhenFull,
};
use oarlock::graph::{Activation, Builder, Optimizer};
use oarlock::{ErrorKind, Result};

use crate::support::{Sandbox, Vars, cluster};

fn minimized(sandbox: &Sandbox, vars: &Vars) -> Result<Fleet> {
    let mut net = Builder::new(1);
    let (label, x) = (net.label("label")?, net.dense("x", 1)?);
    let probability = net.fc("fc", x, 1, Activation::Sigmoid)?;
    let losses = net.log_loss(probability, label)?;
    let loss = net.mean(losses)?;
    let mut fleet =
        fleet::init(RoleMaker::from_vars(vars.clone())?, FleetOptions::new(sandbox.path("out")))?;
    fleet
        .distributed_optimizer(Optimizer::adam(0.01), DistributedStrategy::sync())
        .minimize(net, loss)?;
    Ok(fleet)
}

#[track_caller]
fn assert_refused<T>(result: Result<T>, words: &str) {
    let error = result.err().unwrap();
    assert!(error.kind() == ErrorKind::Usage && error.to_string().contains(words), "{error:?}");
}

#[test]
fn calls_out_of_order_and_data_that_does_not_fit_are_refused() -> Result<()> {
    let sandbox = Sandbox::empty();
    sandbox.write("rows", "1 0 1 0.5\n");
    let open = |name| {
        Dataset::open(
            &Format::multislot([Slot::label("label"), Slot::dense(name, 1)]),
            [sandbox.path("rows")],
            DataOptions::default(),
        )
    };
    let (data, mut options) = (open("x")?, TrainOptions::default());
    assert_refused(
        fleet::init(RoleMaker::stand_alone(), FleetOptions::new("unused"))?.init_worker(),
        "minimize",
    );
    let mut fleet = minimized(&sandbox, &Vars::new())?;
    assert_refused(fleet.init_server(), "is_server");
    assert_refused(fleet.run_server(), "init_server");
    assert_refused(fleet.train_from_dataset(&data, &options), "init_worker");

    let worker = || {
        minimized(&sandbox, &Vars::new()).and_then(|mut fleet| fleet.init_worker().map(|()| fleet))
    };
    assert_refused(worker()?.train_from_dataset(&open("y")?, &options), "the model reads `x`");
    assert_refused(worker()?.evaluate(&data), "an output with a label");
    options.epochs = 0;
    assert_refused(worker()?.train_from_dataset(&data, &options), "`epochs` is 0");
    Ok(())
}

#[test]
fn options_of_the_memory_limit_are_refused_where_they_would_do_nothing() {
    let init = |limit, when_full, disk: Option<&str>| {
        let mut options = FleetOptions::new("unused");
        (options.memory_limit, options.when_full) = (limit, when_full);
        options.disk = disk.map(Into::into);
        fleet::init(RoleMaker::stand_alone(), options)
    };
    assert_refused(init(None, WhenFull::Disk, Some("rows")), "need a `memory_limit`");
    assert_refused(init(None, WhenFull::Evict, None), "need a `memory_limit`");
    assert_refused(init(Some(1 << 30), WhenFull::Evict, Some("rows")), "`disk` is unused");
}

#[test]
fn a_worker_that_is_dropped_early_fails_the_servers() -> Result<()> {
    let (sandbox, vars) = (Sandbox::empty(), cluster(1, 1));
    let (mut server, mut worker) = (minimized(&sandbox, &vars[0])?, minimized(&sandbox, &vars[1])?);
    server.init_server()?;
    worker.init_worker()?;
    drop(worker);
    assert!(
        server
            .run_server()
            .unwrap_err()
            .to_string()
            .contains("trainer 0: its program ended without calling `stop_worker`")
    );
    Ok(())
}
