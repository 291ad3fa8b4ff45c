//! The model that the manual writes with the builder.

use oarlock::data::{DataOptions, Dataset, Format, Slot};
use oarlock::fleet::{self, DistributedStrategy, FleetOptions, RoleMaker, TrainOptions};
use oarlock::graph::{Activation, Builder, Initializer, Optimizer, Var};
use oarlock::{Model, Result};

use crate::support::Sandbox;

fn model() -> Result<(Builder, Var)> {
    let mut net = Builder::new(1);
    let (item, history) = (net.ids("item")?, net.ids("history")?);
    let table = net.table("items", 16, Initializer::uniform(0.01))?;
    let item = net.embedding(table, [item])?; // [batch, 16]
    let (history, mask) = net.sequence(table, history, 50)?; // [batch, 50, 16], [batch, 50]

    let (query, mask) = (net.stack(&[item], 1)?, net.stack(&[mask], 1)?);
    let keys = net.transpose(history, 1, 2)?;
    let scores = net.matmul(query, keys)?; // [batch, 1, 50]
    let shares = net.masked_softmax(scores, mask)?;
    let interest = net.matmul(shares, history)?;
    let interest = net.reshape(interest, &[16])?;
    let x = net.concat(&[item, interest], 1)?;
    let x = net.fc("hidden", x, 64, Activation::Relu)?;
    let x = net.dropout(x, 0.1)?;

    let mut loss = net.constant(0.0)?;
    for (name, weight) in [("click", 1.0), ("buy", 2.0)] {
        let (label, logit) = (net.label(name)?, net.fc(name, x, 1, Activation::Identity)?);
        let probability = net.sigmoid(logit)?;
        net.output(name, probability, Some(label))?;
        let losses = net.logit_loss(logit, label)?;
        let part = net.loss(name, losses)?;
        let part = net.scale(part, weight, 0.0)?;
        loss = net.add(loss, part)?;
    }
    Ok((net, loss))
}

#[test]
fn the_manual_shows_this_model() {
    let manual = include_str!("../../docs/models.md");
    let shown = manual.split("```rust\n").nth(1).unwrap().split("```").next().unwrap();
    let squeezed = |text: &str| text.split_whitespace().collect::<String>();
    assert!(squeezed(include_str!("own_model.rs")).contains(&squeezed(shown)));
}

#[test]
fn it_trains_and_reports_each_label_and_loss() -> Result<()> {
    let sandbox = Sandbox::empty();
    let row =
        |at: usize| format!("1 {} 1 {} 1 {} 2 {} 99\n", at % 2, at % 3 / 2, at % 4, 10 + at % 3);
    sandbox.write("rows", (0..3000).map(row).collect::<String>());
    let slots =
        [Slot::label("click"), Slot::label("buy"), Slot::sparse("item"), Slot::sparse("history")];
    let data =
        Dataset::open(&Format::multislot(slots), [sandbox.path("rows")], DataOptions::default())?;

    let ((net, loss), options) = (model()?, FleetOptions::new(sandbox.path("out")));
    let mut fleet = fleet::init(RoleMaker::stand_alone(), options)?;
    fleet
        .distributed_optimizer(Optimizer::adam(0.02), DistributedStrategy::sync())
        .minimize(net, loss)?;
    fleet.init_worker()?;
    fleet.train_from_dataset(&data, &TrainOptions::default())?;
    fleet.save(&data)?;
    let report = fleet.evaluate(&data)?;
    fleet.stop_worker()?;
    for name in ["click", "buy"] {
        assert!(report.tasks[name].auc == Some(1.0) && report.losses[name] < 0.1, "{report:?}");
        assert_eq!(sandbox.json("out/summary.json")["test"]["losses"][name], report.losses[name]);
    }
    assert_eq!(Model::open(sandbox.path("out/model"))?.evaluate([sandbox.path("rows")])?, report);
    Ok(())
}
