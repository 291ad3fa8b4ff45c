//! Trains a model of your own on multislot files, alone or on a cluster:
//!
//!     cargo build --release --example own_model
//!     oarlock launch --server-num 2 --trainer-num 2 target/release/examples/own_model TRAIN TEST OUTPUT
//!
//! Each line holds a click, a user and any number of items: `1 0  1 17  2 901 902`.

use oarlock::data::{DataOptions, Dataset, Format, Slot};
use oarlock::fleet::{self, DistributedStrategy, FleetOptions, RoleMaker, TrainOptions};
use oarlock::graph::{Activation, Builder, Initializer, Lookup, Optimizer, Pooling};
use oarlock::{Error, ErrorKind, Result};

fn main() -> std::process::ExitCode {
    oarlock::run_main(|| match &std::env::args().collect::<Vec<_>>()[..] {
        [_, train, test, output] => run(train, test, output),
        _ => Err(Error::new(ErrorKind::Usage, "usage: own_model TRAIN TEST OUTPUT")),
    })
}

fn run(train: &str, test: &str, output: &str) -> Result<()> {
    let mut net = Builder::new(1);
    let (click, user, items) = (net.label("click")?, net.ids("user")?, net.ids("items")?);
    let table = net.table("embedding", 8, Initializer::uniform(0.01))?;
    let items = Lookup::from(items).pooling(Pooling::Mean);
    let pooled = net.embedding(table, [user.into(), items])?;
    let hidden = net.fc("hidden", pooled, 32, Activation::Relu)?;
    let probability = net.fc("head", hidden, 1, Activation::Sigmoid)?;
    net.output("click", probability, Some(click))?;
    let losses = net.log_loss(probability, click)?;
    let loss = net.mean(losses)?;

    let mut fleet = fleet::init(RoleMaker::from_env()?, FleetOptions::new(output))?;
    fleet
        .distributed_optimizer(Optimizer::adam(0.003), DistributedStrategy::a_sync())
        .sparse_optimizer(Optimizer::adagrad(0.05))
        .minimize(net, loss)?;
    if fleet.is_heter_worker() {
        return fleet.run_heter_worker();
    }
    if fleet.is_server() {
        fleet.init_server()?;
        return fleet.run_server();
    }

    fleet.init_worker()?;
    let slots = [Slot::label("click"), Slot::sparse("user"), Slot::sparse("items")];
    let train = Dataset::open(&Format::multislot(slots), [train], DataOptions::default())?;
    let test = train.with_files([test])?;
    let mut options = TrainOptions::default();
    options.epochs = 2;
    fleet.train_from_dataset(&train, &options)?;
    fleet.save(&train)?;
    println!("test AUC {:.4}", fleet.evaluate(&test)?.score.auc.unwrap_or(0.5));
    fleet.stop_worker().map(drop)
}
