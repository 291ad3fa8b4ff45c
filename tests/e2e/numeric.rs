//! Five steps of each optimizer against values recorded from PaddlePaddle 2.6.2.

use std::path::Path;

use oarlock::data::{DataOptions, Dataset, Format, Slot};
use oarlock::fleet::{self, DistributedStrategy, FleetOptions, RoleMaker, TrainOptions};
use oarlock::graph::{Activation, Builder, DType, Initializer, Lookup, Optimizer, Var};
use oarlock::{Model, Result};
use oarlock_storage::saved::{Held, Saved};
use oarlock_table::{DenseSlice, Init, SparseTable, Spec, Workers};
use serde_json::Value;

use crate::support::{Sandbox, Vars, cluster};

fn flat(value: &Value) -> Vec<f32> {
    value.as_array().map_or_else(
        || vec![value.as_f64().unwrap() as f32],
        |items| items.iter().flat_map(flat).collect(),
    )
}

fn size(value: &Value) -> usize {
    value.as_u64().unwrap_or(0) as usize
}

fn network(model: &Value) -> Result<(Builder, Var)> {
    let (mut net, start) =
        (Builder::new(1), |name: &str| Initializer::values(flat(&model["init"][name])));
    let layer = |net: &mut Builder, x, suffix: &str, outputs, activation| {
        let (w, b) = (format!("w{suffix}"), format!("b{suffix}"));
        let weight = net.parameter(&w, &[net.dims(x)?[0], outputs], start(&w))?;
        let bias = net.parameter(&b, &[outputs], start(&b))?;
        net.linear(x, weight, bias, activation)
    };
    let (label, x) = (net.label("label")?, net.dense("x", size(&model["input_dim"]))?);
    let last =
        if model["output"] == "sigmoid" { Activation::Sigmoid } else { Activation::Identity };
    let prediction = if model["kind"] == "fc" {
        layer(&mut net, x, "", 1, last)?
    } else {
        let table = net.table("emb", size(&model["emb_dim"]), start("emb"))?;
        let slots = [net.ids("0")?, net.ids("1")?].map(Lookup::from);
        let pooled = net.embedding(
            table,
            slots.map(|slot| model["padding_id"].as_u64().map_or(slot, |id| slot.padding_id(id))),
        )?;
        let joined = net.concat(&[pooled, x], 1)?;
        let hidden = layer(&mut net, joined, "1", size(&model["hidden"]), Activation::Relu)?;
        layer(&mut net, hidden, "2", 1, last)?
    };
    net.output("prediction", prediction, None)?;
    let label = net.cast(label, DType::F32)?;
    let losses = net.log_loss(prediction, label)?;
    let loss = if model["reduction"] == "sum" { net.sum(losses)? } else { net.mean(losses)? };
    Ok((net, loss))
}

fn optimizer(settings: &Value) -> Optimizer {
    let make = match settings["type"].as_str().unwrap() {
        "sgd" => Optimizer::sgd,
        "momentum" => Optimizer::momentum,
        // Paddle's operator keeps an accumulator for each weight of a row too.
        "adagrad" => Optimizer::std_adagrad,
        "adam" => Optimizer::adam,
        _ => Optimizer::rmsprop,
    };
    settings.as_object().unwrap().iter().fold(make(0.0), |optimizer, (name, value)| match value {
        Value::Bool(flag) => optimizer.with_flag(name, *flag).unwrap(),
        Value::Number(_) => optimizer.with(name, flat(value)[0]).unwrap(),
        _ => optimizer,
    })
}

fn lines(batch: &Value) -> String {
    let slot = |value: &Value| {
        flat(value)
            .iter()
            .fold(flat(value).len().to_string(), |text, value| format!("{text} {value}"))
    };
    let line = |row: usize| {
        let ids = batch["ids"][row].as_array().into_iter().flatten();
        [&batch["label"][row], &batch["x"][row]]
            .into_iter()
            .chain(ids)
            .map(slot)
            .collect::<Vec<_>>()
            .join(" ")
            + "\n"
    };
    (0..flat(&batch["label"]).len()).map(line).collect()
}

/// One process's part. The trainer gives the predictions before the first step.
fn play(sandbox: &Sandbox, vars: &Vars, model: &Value, case: &Value) -> Result<Vec<f32>> {
    let mut fleet =
        fleet::init(RoleMaker::from_vars(vars.clone())?, FleetOptions::new(sandbox.path("out")))?;
    let (net, loss) = network(model)?;
    fleet
        .distributed_optimizer(optimizer(&case["optimizer"]), DistributedStrategy::sync())
        .minimize(net, loss)?;
    let mut predictions = Vec::new();
    if fleet.is_server() {
        fleet.init_server()?;
        return fleet.run_server().map(|()| predictions);
    }
    fleet.init_worker()?;
    let sparse = (0..size(&model["slots"])).map(|slot| Slot::sparse(&slot.to_string()));
    let format = Format::multislot(
        [Slot::label("label"), Slot::dense("x", size(&model["input_dim"]))]
            .into_iter()
            .chain(sparse),
    );
    let (first, mut options) = (
        Dataset::open(&format, [sandbox.path("0")], DataOptions::default())?,
        TrainOptions::default(),
    );
    (options.lanes, options.shuffle) = (Some(1), false);
    fleet.save(&first)?;
    Model::open(sandbox.path("out/model"))?.predict([sandbox.path("0")], |row| {
        predictions.extend(row);
        Ok(())
    })?;
    for batch in 0..5 {
        fleet
            .train_from_dataset(&first.with_files([sandbox.path(&batch.to_string())])?, &options)?;
    }
    fleet.save(&first)?;
    fleet.stop_worker().map(|_| predictions)
}

fn saved_weights(folder: &Path, vocabulary: u64) -> Vec<(String, Vec<f32>)> {
    let (saved, zeros) = (Saved::open(folder).unwrap(), Init::zeros());
    let manifest = saved.manifest();
    let mut dense: Vec<_> = (0..)
        .zip(&manifest.parameters)
        .map(|(at, info)| DenseSlice::new(at, 0, info.len, &zeros, None))
        .collect();
    let mut tables: Vec<_> = manifest
        .tables
        .iter()
        .map(|info| {
            SparseTable::new(Spec::new(
                info.dim,
                Optimizer::sgd(0.0).into(),
                info.init.clone(),
                None,
            ))
        })
        .collect();
    saved.restore(Held::whole(&mut dense, &mut tables)).unwrap();
    let rows = tables.iter_mut().map(|table| {
        let (keys, dim) = (Vec::from_iter(0..vocabulary), table.spec().dim);
        let mut rows = vec![0.0; keys.len() * dim];
        table.pull(&Workers::default(), &keys, dim, &mut rows).unwrap();
        ("emb".to_owned(), rows)
    });
    manifest
        .parameters
        .iter()
        .zip(dense)
        .map(|(info, slice)| (info.name.clone(), slice.weights))
        .chain(rows)
        .collect()
}

fn check_cases(members: impl Fn() -> Vec<Vars>) {
    let file: Value = serde_json::from_str(include_str!("../cases/numeric-cases.json")).unwrap();
    // The others move rows that a batch does not touch, which a sparse table never does.
    let cases: Vec<_> = file["cases"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|case| case["holds_for_touched_rows_only"] != false)
        .collect();
    assert_eq!(cases.len(), 28);
    for case in cases {
        let (sandbox, model) = (Sandbox::empty(), &file["models"][case["model"].as_str().unwrap()]);
        (0..5).for_each(|batch| sandbox.write(&batch.to_string(), lines(&model["batches"][batch])));
        let (members, sandbox) = (members(), &sandbox);
        let predictions: Vec<f32> = std::thread::scope(|scope| {
            let threads: Vec<_> = members
                .iter()
                .map(|vars| scope.spawn(move || play(sandbox, vars, model, case).unwrap()))
                .collect();
            threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
        });
        let check = |what: &str, found: &[f32], wanted: &Value| {
            let (wanted, tolerance) = (flat(wanted), flat(&file["abs_tolerance"])[0]);
            let is_close = found.len() == wanted.len()
                && found.iter().zip(&wanted).all(|(a, b)| (a - b).abs() <= tolerance);
            assert!(is_close, "{}, {what}: {found:?} against {wanted:?}", case["name"]);
        };
        check("predictions", &predictions, &case["first_predictions"]);
        let losses: Vec<f32> = sandbox
            .read("out/metrics.jsonl")
            .lines()
            .flat_map(|line| flat(&line.parse::<Value>().unwrap()["loss"]))
            .collect();
        check("losses", &losses, &case["losses"]);
        let weights = saved_weights(&sandbox.path("out/model"), size(&model["vocab"]) as u64);
        assert_eq!(weights.len(), case["final"].as_object().unwrap().len());
        weights.iter().for_each(|(name, found)| check(name, found, &case["final"][name]));
    }
}

#[test]
fn paddles_numbers_come_out_stand_alone() {
    check_cases(|| vec![Vars::new()]);
}

#[test]
fn paddles_numbers_come_out_through_servers() {
    check_cases(|| cluster(2, 1));
}
