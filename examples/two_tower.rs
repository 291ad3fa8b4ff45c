//! Trains a two-tower retrieval model with sampled negatives, and exports its item vectors:
//!
//!     cargo build --release --example two_tower
//!     target/release/examples/two_tower TRAIN ITEMS OUTPUT
//!
//! It runs under `oarlock launch` as well. Both files are in the slot format. TRAIN has a line for
//! each item that a user chose, with that item's share of all the choices:
//!
//!     history:17 history:40 item:901 category:100003 share:0.002
//!
//! ITEMS has a line for each item to export: `item:901 category:100003 share:0.002`.
//! `OUTPUT/items.tsv` then holds each one's id and vector. `oarlock predict OUTPUT/model FILE` gives
//! the user's vector and the item's for any line, and the best items for a user are those with the
//! largest dot products.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use oarlock::data::{DataOptions, Dataset, Format, Slot};
use oarlock::fleet::{self, DistributedStrategy, FleetOptions, RoleMaker, TrainOptions};
use oarlock::graph::{
    Activation, Builder, GraphError, Initializer, Lookup, Optimizer, Pooling, Var,
};
use oarlock::{Error, ErrorKind, Model, Result};

const DIM: usize = 16;
const NEGATIVES: usize = 32;
/// Cosines are divided by this, so that a softmax over them can be sharp.
const TEMPERATURE: f32 = 0.1;

type Built = std::result::Result<Var, GraphError>;

fn main() -> std::process::ExitCode {
    oarlock::run_main(|| match &std::env::args().collect::<Vec<_>>()[..] {
        [_, train, items, output] => run(train, items, output),
        _ => Err(Error::new(ErrorKind::Usage, "usage: two_tower TRAIN ITEMS OUTPUT")),
    })
}

fn model(net: &mut Builder) -> Built {
    let table = net.table("embedding", DIM, Initializer::uniform(0.05))?;
    let history = Lookup::from(net.ids("history")?).pooling(Pooling::Mean);
    let item = [net.ids("item")?, net.ids("category")?];
    let (user, item) = (net.embedding(table, [history])?, net.embedding(table, item)?);
    let (user, item) = (tower(net, "user", user)?, tower(net, "item", item)?);
    net.output("user", user, None)?;
    net.output("item", item, None)?;

    // Negatives are other rows' items, so they are drawn by popularity. Taking the logarithm of each
    // one's share off its logit undoes that bias.
    let share = net.dense("share", 1)?;
    let log_share = net.clip(share, 1e-9, 1.0).and_then(|share| net.log(share))?;
    let chosen = net.concat(&[item, log_share], 1)?;
    let candidates = [net.stack(&[chosen], 1)?, net.sample_negatives(chosen, NEGATIVES)?];
    let candidates = net.concat(&candidates, 1)?;
    let parts = net.split(candidates, 2, &[DIM, 1])?;

    let user = net.scale(user, 1.0 / TEMPERATURE, 0.0)?;
    let user = net.reshape(user, &[DIM, 1])?;
    let logits = net.matmul(parts[0], user)?;
    let logits = net.sub(logits, parts[1])?;
    let logits = net.reshape(logits, &[1 + NEGATIVES])?;
    // The chosen item is class 0 in every row.
    let class = net.scale(share, 0.0, 0.0)?;
    let losses = net.softmax_cross_entropy(logits, class)?;
    net.mean(losses)
}

/// Gives vectors of length 1.
fn tower(net: &mut Builder, name: &str, x: Var) -> Built {
    let x = net.fc(&format!("{name}.hidden"), x, 64, Activation::Relu)?;
    let x = net.fc(&format!("{name}.vector"), x, DIM, Activation::Identity)?;
    let squares = net.pow(x, 2.0)?;
    let total = net.reduce_sum(squares, 1).and_then(|total| net.reshape(total, &[1]))?;
    let length = net.scale(total, 1.0, 1e-6).and_then(|total| net.sqrt(total))?;
    net.div(x, length)
}

fn run(train: &str, items: &str, output: &str) -> Result<()> {
    let mut net = Builder::new(1);
    let loss = model(&mut net)?;
    let mut fleet = fleet::init(RoleMaker::from_env()?, FleetOptions::new(output))?;
    fleet
        .distributed_optimizer(Optimizer::adam(0.003), DistributedStrategy::sync())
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
    let slots = ["history", "item", "category"].map(Slot::sparse);
    let format = Format::slot(slots.into_iter().chain([Slot::dense("share", 1)]), Some(false));
    let train = Dataset::open(&format, [train], DataOptions::default())?;
    let mut options = TrainOptions::default();
    (options.epochs, options.batch_size) = (3, Some(128));
    fleet.train_from_dataset(&train, &options)?;
    fleet.save(&train)?;
    fleet.stop_worker()?;
    if fleet.is_first_worker() { export(items, Path::new(output)) } else { Ok(()) }
}

fn export(items: &str, output: &Path) -> Result<()> {
    let path = output.join("items.tsv");
    let unwritten = |error| Error::new(ErrorKind::Other, format!("{}: {error}", path.display()));
    let mut file = BufWriter::new(File::create(&path).map_err(unwritten)?);
    Model::open(output.join("model"))?.predict_with_ids([items], "item", |id, outputs| {
        let vector: String = outputs[DIM..].iter().map(|value| format!("\t{value}")).collect();
        writeln!(file, "{id}{vector}").map_err(unwritten)
    })?;
    file.flush().map_err(unwritten)
}
