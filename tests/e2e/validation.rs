//! Validation, early stopping, and labels and scores beyond the click.

use std::fmt::Write;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use rustix::process::Signal;
use serde_json::Value;

use crate::support::{MODES, Sandbox, signal};

/// `rare` is noise that a model learns by heart in its second epoch.
fn table(settings: &str) -> Sandbox {
    let (sandbox, mut random) = (Sandbox::empty(), SmallRng::seed_from_u64(1));
    for (file, rows) in [("train.csv", 3000), ("held.csv", 1000)] {
        let mut text = String::from("row,shop,rare,size,click,price,tier,weight\n");
        for row in 0..rows {
            let (shop, size) = (random.random_range(0..6), random.random::<f64>());
            let (click, rare) =
                (random.random_bool(0.1 + 0.7 * size), random.random_range(0..3000));
            let price = 50_000.0
                + 4000.0 * f64::from(shop)
                + 10_000.0 * size
                + 1000.0 * random.random::<f64>();
            let (tier, weight) =
                (["low", "mid", "high"][shop as usize / 2], if click { 4 } else { 1 });
            writeln!(text, "r{row},s{shop},k{rare},{size:.3},{click},{price:.0},{tier},{weight}")
                .unwrap();
        }
        sandbox.write(file, text);
    }
    let job = "output = 'out'\ntrain = { batch_size = 16, threads = 1 }\nmodel.hidden = [8]\n\
               [data]\ntrain = 'train.csv'\ntest = 'held.csv'\nformat = 'csv'\ndense = ['size']\n";
    sandbox.write("job.toml", format!("{job}{settings}"));
    sandbox
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

const OVERFITS: &str = "label = 'click'\nsparse = ['rare']\nvalidation = 'held.csv'";

#[test]
fn validation_changes_no_weight_and_is_recorded_for_each_epoch() {
    let sandbox = table("label = 'click'\nsparse = ['rare']");
    let schedule = "optimizer.dense.schedule={kind='cosine',decay_steps=100}";
    let plain = sandbox.undisturbed_digest(&format!("{schedule} train.epochs=3"));
    let settings = format!("{schedule} data.validation=held.csv");
    sandbox
        .train((2, 2), &format!("{settings} train.epochs=2"))
        .exits(0, "validation after epoch 2: auc 0.");
    let summary = sandbox.train((0, 0), &format!("{settings} train.epochs=3")).json();
    assert_eq!(sandbox.digest("out"), plain);
    assert_eq!((&summary["examples"], &summary["saved_epoch"]), (&9000.into(), &3.into()));
    assert_eq!(summary["validation"], summary["test"]);
    let lines: Vec<Value> = sandbox
        .read("out/metrics.jsonl")
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    assert!((1..=3).all(|epoch| {
        lines.iter().any(|line| line["epoch"] == epoch && line["validation"]["auc"].is_f64())
    }));

    for other in [format!("{settings} train.epochs=2"), format!("{schedule} train.epochs=4")] {
        sandbox.train((0, 0), &other).exits(2, "--fresh");
    }
    assert_eq!(sandbox.json("out/summary.json"), summary);
}

#[test]
fn early_stopping_leaves_the_best_weights_in_every_mode() {
    let sandbox = table(OVERFITS);
    for mode in MODES {
        let settings =
            format!("strategy.mode={mode} output={mode} train.epochs=30 train.early_stopping=2");
        let summary = sandbox.train((2, 2), &settings).exits(0, "stopping early").json();
        assert_eq!(number(&summary["examples"]), 3000.0 * (number(&summary["saved_epoch"]) + 2.0));
        let saved = sandbox.run(&format!("eval {mode}/model held.csv")).json();
        for part in ["validation", "test"] {
            assert!(
                (number(&saved["auc"]) - number(&summary[part]["auc"])).abs() < 1e-5,
                "{saved} {summary}"
            );
        }
        assert_eq!(
            sandbox.train((0, 0), &settings).exits(0, "nothing is trained").json()["examples"],
            summary["examples"]
        );
    }
    sandbox
        .train((0, 0), "train.early_stopping=1 train.early_stopping_metric=rmse")
        .exits(2, "no rmse|auc");
}

#[test]
fn early_stopping_survives_kills_and_resumes() {
    let (sandbox, settings) = (table(OVERFITS), "train.early_stopping=9 checkpoint.every_steps=20");
    let digest = sandbox.undisturbed_digest(&format!("{settings} train.epochs=30"));
    sandbox.train((0, 0), &format!("{settings} train.epochs=2")).succeeds();
    let job = sandbox.start_job((2, 2), &format!("{settings} train.epochs=30"));
    for victim in [0, 2, 1] {
        sandbox.await_new_checkpoint();
        signal(sandbox.pids()[victim], Signal::KILL);
    }
    let (summary, wanted) = (job.wait().json(), sandbox.json("undisturbed/summary.json"));
    for key in ["examples", "saved_epoch", "validation", "test"] {
        assert_eq!(summary[key], wanted[key]);
    }
    assert!(sandbox.digest("out") == digest && number(&summary["examples"]) < 90_000.0);
}

#[test]
fn a_regression_predicts_in_the_labels_own_units() {
    let sandbox =
        table("label = 'price'\ntask = 'regression'\nsparse = ['shop']\nvalidation = 0.1");
    let test = &sandbox.train((2, 2), "train.epochs=8 train.early_stopping=3").json()["test"];
    assert!(number(&test["rmse"]) < 800.0 && test["auc"].is_null(), "{test}");
    assert!(
        (number(&sandbox.run("eval out/model held.csv").json()["mae"]) - number(&test["mae"]))
            .abs()
            < 0.1
    );
    let predicted = sandbox.run("predict out/model held.csv").succeeds().stdout;
    assert!(
        predicted.lines().all(|line| (45_000.0..85_000.0).contains(&line.parse::<f64>().unwrap()))
    );
}

#[test]
fn classes_get_one_probability_each() {
    let sandbox = table(
        "label = 'tier'\ntask = 'multiclass'\nclasses = ['low', 'mid', 'high']\nsparse = ['shop']",
    );
    for kind in ["lr", "deepfm"] {
        assert_eq!(
            sandbox.train((0, 0), &format!("model.kind={kind} output={kind}")).json()["test"]["accuracy"],
            1.0
        );
    }
    let predicted = sandbox.run("predict deepfm/model held.csv").succeeds().stdout;
    for line in predicted.lines() {
        let shares: Vec<f64> = line.split('\t').map(|share| share.parse().unwrap()).collect();
        assert!(shares.len() == 3 && (shares.iter().sum::<f64>() - 1.0).abs() < 1e-5);
    }
}

#[test]
fn weights_move_the_predicted_rate_and_groups_get_their_own_auc() {
    let sandbox = table("label = 'click'\nsparse = ['shop']\ngroup = 'shop'");
    for (settings, rate) in [("output=plain", 0.45), ("data.weight=weight", 0.77)] {
        let test = &sandbox.train((2, 2), &format!("train.epochs=4 {settings}")).json()["test"];
        assert!(
            ["predicted_mean", "actual_mean"]
                .iter()
                .all(|key| (number(&test[key]) - rate).abs() < 0.05),
            "{test}"
        );
        assert!(
            test["groups"] == 6
                && number(&test["group_auc"]) > 0.65
                && number(&test["calibration_error"]) < 0.1,
            "{test}"
        );
    }
    let (saved, summary) =
        (sandbox.run("eval out/model held.csv").json(), sandbox.json("out/summary.json"));
    assert!((number(&saved["group_auc"]) - number(&summary["test"]["group_auc"])).abs() < 1e-4);
}

#[test]
fn a_resumed_run_takes_another_patience_but_not_other_test_files() {
    let (sandbox, run) = (table(OVERFITS), |patience: u32| {
        format!("train.epochs=30 train.early_stopping={patience}")
    });
    let first = sandbox.train((0, 0), &run(1)).json();
    for (other, words) in [
        ("data.test=train.csv", "data.test"),
        ("data.test=[]", "data.test"),
        ("optimizer.dense.beta1=0.5", "beta1"),
    ] {
        sandbox.train((0, 0), &format!("{} {other}", run(1))).exits(2, words);
    }
    let more = sandbox.train((0, 0), &run(6)).json();
    assert!(number(&more["examples"]) >= number(&first["examples"]) + 5.0 * 3000.0);

    // As if it had been stopped just before its end.
    std::fs::remove_file(sandbox.path("out/summary.json")).unwrap();
    assert_eq!(sandbox.train((2, 2), &run(2)).json()["examples"], more["examples"]);
    std::fs::rename(sandbox.path("out/model"), sandbox.path("moved")).unwrap();
    sandbox.train((0, 0), &run(6)).exits(2, "model has gone");
}

#[test]
fn validation_data_of_one_class_is_judged_by_log_loss() {
    let sandbox = table(OVERFITS);
    let held = sandbox.read("held.csv");
    sandbox.write(
        "held.csv",
        held.lines().filter(|line| !line.contains("true")).collect::<Vec<_>>().join("\n"),
    );
    sandbox
        .train((0, 0), "train.epochs=30 train.early_stopping=1")
        .exits(0, "reads as 0 in every row of the validation data|log_loss was best");
    sandbox.run("eval out/model held.csv").exits(0, "says nothing");
}
