//! Feed and fetch, and the calls that save, load and thin out weights, with a thread for each process.

use std::thread;

use oarlock::data::{Batch, DataOptions, Dataset, Format, Slot};
use oarlock::fleet::{self, DistributedStrategy, Fleet, FleetOptions, RoleMaker, TrainOptions};
use oarlock::graph::{Activation, Builder, Initializer, Optimizer, TableOptions, Var};
use oarlock::{ErrorKind, Model, Result};

use crate::support::{Sandbox, Vars, cluster};

struct Net {
    builder: Builder,
    weight: Var,
    probability: Var,
    loss: Var,
}

fn net() -> Result<Net> {
    let mut builder = Builder::new(1);
    let (click, ids) = (builder.label("click")?, builder.ids("ids")?);
    let table = builder.table("rows", 2, Initializer::uniform(0.1))?;
    let pooled = builder.embedding(table, [ids])?;
    let weight = builder.parameter("w", &[2, 1], Initializer::values(vec![0.5, -0.5]))?;
    let bias = builder.parameter("b", &[1], Initializer::constant(0.0))?;
    let probability = builder.linear(pooled, weight, bias, Activation::Sigmoid)?;
    builder.output("click", probability, Some(click))?;
    let losses = builder.log_loss(probability, click)?;
    let loss = builder.mean(losses)?;
    Ok(Net { builder, weight, probability, loss })
}

/// Odd keys are clicked.
fn batch(keys: std::ops::Range<u64>) -> Batch {
    let rows = keys.clone().count();
    let clicks = keys.clone().map(|key| (key % 2) as f32).collect();
    Batch::new(rows).floats("click", clicks).ids("ids", (0..=rows as u32).collect(), keys.collect())
}

fn format() -> Format {
    Format::multislot([Slot::label("click"), Slot::sparse("ids")])
}

/// Runs `script` on every worker of a job of this shape; no servers is stand-alone.
fn play(
    sandbox: &Sandbox,
    (output, strategy): (&str, DistributedStrategy),
    (servers, workers): (usize, usize),
    script: impl Fn(&mut Fleet) -> Result<()> + Sync,
) {
    let member = |vars: Vars| {
        let mut options = FleetOptions::new(sandbox.path(output));
        options.keep_in_step = true;
        let mut fleet = fleet::init(RoleMaker::from_vars(vars)?, options)?;
        let (Net { builder, loss, .. }, mut table) = (net()?, TableOptions::default());
        table.delete_threshold = 0.5;
        let optimizer = fleet.distributed_optimizer(Optimizer::adam(0.05), strategy.clone());
        optimizer.tables(table).minimize(builder, loss)?;
        if fleet.is_server() {
            return fleet.init_server().and_then(|()| fleet.run_server());
        }
        fleet.init_worker()?;
        script(&mut fleet)?;
        fleet.stop_worker().map(drop)
    };
    let members = if servers == 0 { vec![Vars::new()] } else { cluster(servers, workers) };
    thread::scope(|scope| {
        members.into_iter().for_each(|vars| drop(scope.spawn(|| member(vars).unwrap())))
    });
}

/// Gives each batch's loss.
fn train(fleet: &mut Fleet, batches: impl Iterator<Item = Batch>) -> Result<Vec<f32>> {
    let Net { builder, loss, .. } = net()?;
    let step = fleet.training_step(builder, loss, &[loss])?;
    batches.map(|batch| Ok(fleet.run(&step, batch)?[0][0])).collect()
}

fn repeated(times: usize) -> impl Iterator<Item = Batch> {
    std::iter::repeat_n(batch(0..8), times)
}

/// The scores of keys 0 to 3, and the dense weights.
fn look(fleet: &mut Fleet) -> Result<Vec<Vec<f32>>> {
    let Net { builder, probability, weight, .. } = net()?;
    let step = fleet.inference_step(builder, &[probability, weight])?;
    fleet.run(&step, batch(0..4))
}

#[test]
fn fed_batches_give_the_model_that_the_same_rows_in_a_file_do() {
    let (sandbox, sync) = (Sandbox::empty(), DistributedStrategy::sync);
    sandbox.write("rows", String::from_iter((0..24).map(|key| format!("1 {} 1 {key}\n", key % 2))));
    play(&sandbox, ("file", sync()), (0, 1), |fleet| {
        let data = Dataset::open(&format(), [sandbox.path("rows")], DataOptions::default())?;
        let mut options = TrainOptions::default();
        (options.batch_size, options.lanes, options.shuffle) = (Some(8), Some(1), false);
        (0..2).try_for_each(|epoch| fleet.train_epoch(&data, &options, epoch).map(drop))?;
        fleet.save(&data)
    });
    // The second run finds its batches trained.
    for _ in 0..2 {
        play(&sandbox, ("fed", sync()), (2, 1), |fleet| {
            train(fleet, (0..6).map(|at| batch(at % 3 * 8..at % 3 * 8 + 8)))?;
            fleet.export(net()?.builder, &format(), sandbox.path("exported/model"))
        });
        assert_eq!(sandbox.digest("exported"), sandbox.digest("file"));
        assert_eq!(sandbox.json("fed/summary.json")["examples"], 48);
    }
    let report =
        Model::open(sandbox.path("exported/model")).unwrap().evaluate([sandbox.path("rows")]);
    assert_eq!(report.unwrap().score.auc, Some(1.0));
}

#[test]
fn workers_may_feed_unequal_shares_and_look_or_save_alone_in_every_mode() {
    let sandbox = Sandbox::empty();
    let modes =
        [DistributedStrategy::sync(), DistributedStrategy::a_sync(), DistributedStrategy::geo(3)];
    for (at, strategy) in modes.into_iter().enumerate() {
        let output = format!("out{at}");
        play(&sandbox, (&output, strategy), (2, 2), |fleet| {
            let is_first = fleet.is_first_worker();
            if is_first {
                assert_eq!(look(fleet)?[1], [0.5, -0.5]);
            }
            for _ in 0..2 {
                train(fleet, repeated(if is_first { 20 } else { 3 }))?;
                fleet.barrier_worker()?;
            }
            if is_first {
                let scores = &look(fleet)?[0];
                assert!(scores[0] < 0.2 && scores[1] > 0.8, "{scores:?}");
                fleet.export(net()?.builder, &format(), sandbox.path("alone"))?;
            }
            Ok(())
        });
        assert!(sandbox.inspect("alone")["tables"][0]["shows"].as_u64() >= Some(2 * 20 * 8));
        std::fs::remove_dir_all(sandbox.path("alone")).unwrap();
        assert_eq!(sandbox.json(&format!("{output}/summary.json"))["examples"], 2 * 23 * 8);
    }
}

#[test]
fn weights_can_be_saved_cleared_loaded_and_shrunk() {
    let sandbox = Sandbox::empty();
    std::fs::create_dir(sandbox.path("kept")).unwrap();
    sandbox.write("kept/notes.txt", "mine");
    play(&sandbox, ("out", DistributedStrategy::sync()), (2, 1), |fleet| {
        let start = look(fleet)?;
        train(fleet, repeated(1))?;
        fleet.save_checkpoint(sandbox.path("kept"))?;
        train(fleet, repeated(1))?;
        fleet.save_checkpoint(sandbox.path("kept"))?;
        let (saved, losses) = (look(fleet)?, train(fleet, repeated(3))?);
        train(fleet, [batch(50..60)].into_iter())?;
        fleet.load(sandbox.path("kept"), None)?;
        assert_eq!((look(fleet)?, train(fleet, repeated(3))?), (saved.clone(), losses));

        fleet.clear()?;
        assert_eq!(look(fleet)?, start);
        fleet.load(sandbox.path("kept"), Some(&["w"]))?;
        assert_eq!(look(fleet)?[1], saved[1]);
        train(fleet, repeated(1))?;
        fleet.shrink()?;
        fleet.export(net()?.builder, &format(), sandbox.path("shrunk"))
    });
    assert_eq!(sandbox.read("kept/notes.txt"), "mine");
    assert_eq!(sandbox.inspect("kept")["tables"][0]["shows"], 16);
    assert_eq!(sandbox.inspect("shrunk")["tables"][0]["rows"], 4);
}

#[test]
fn a_bad_batch_or_step_is_refused_and_the_job_goes_on() {
    let sandbox = Sandbox::empty();
    play(&sandbox, ("out", DistributedStrategy::sync()), (0, 1), |fleet| {
        let bad = [
            (Batch::new(1).floats("click", vec![0.0]), "`ids`, which the batch lacks"),
            (batch(0..2).floats("click", vec![0.0]), "has 1 numbers"),
            (batch(0..2).floats("click", vec![0.0, f32::NAN]), "NaN in row 1"),
            (batch(0..2).ids("ids", vec![0, 3, 2], vec![1, 2]), "offsets that rise"),
            (batch(0..2).floats("ids", vec![1.0, 2.0]), "reads it as ids"),
        ];
        for (batch, words) in bad {
            let error = train(fleet, [batch].into_iter()).unwrap_err();
            assert!(
                error.kind() == ErrorKind::Usage && error.to_string().contains(words),
                "{error}"
            );
        }
        let mut other = Builder::new(1);
        let weight = other.parameter("w", &[3], Initializer::constant(0.0))?;
        let error = fleet.inference_step(other, &[weight]).err().unwrap();
        assert!(error.to_string().contains("has shape [3] here"), "{error}");
        train(fleet, repeated(1)).map(drop)
    });
    assert_eq!(sandbox.json("out/summary.json")["examples"], 8);
}
