//! What makes a model better or explains it: times, groups, refitting, segments and tuning.

use std::fmt::Write;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use serde_json::{Value, json};

use crate::support::Sandbox;

const ROWS: usize = 4000;

/// The label follows the hour in the north, and nothing in the south. Each user has 8 rows.
fn visits() -> Sandbox {
    let (sandbox, mut random) = (Sandbox::empty(), SmallRng::seed_from_u64(1));
    let mut text = String::from("at,user,region,noise,label\n");
    for row in 0..ROWS {
        let (hour, is_north) = (random.random_range(0..24), random.random_bool(0.5));
        let chance = if is_north { [0.05, 0.9][hour % 2] } else { 0.3 };
        let (day, region) = (1 + row / 200, if is_north { "north" } else { "south" });
        let (noise, label) = (random.random::<f32>(), u8::from(random.random_bool(chance)));
        let user = row % (ROWS / 8);
        writeln!(text, "2026-03-{day:02} {hour:02}:00,u{user},{region},{noise},{label}").unwrap();
    }
    sandbox.write("visits.csv", text);
    sandbox.run("init visits.csv").succeeds();
    sandbox
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is no number"))
}

#[test]
fn a_time_decides_validation_and_is_found_to_matter() {
    let sandbox = visits();
    let job: Value = toml::from_str(&sandbox.read("job.toml")).unwrap();
    let data = &job["data"];
    assert_eq!((&data["validation"]["time"], &data["times"]), (&json!("at"), &json!(["at"])));
    let settings = "output=out data.test=visits.csv report.by=region report.importance=true";
    sandbox.train((1, 2), settings).succeeds();
    let report = sandbox.run("eval out/model visits.csv --by region --importance").json();
    let (segments, importance) = (&report["segments"], &report["importance"]);
    assert!(number(&segments["north"]["auc"]) > 0.85 && number(&segments["south"]["auc"]) < 0.75);
    let examples = ["north", "south"].map(|it| number(&segments[it]["examples"]));
    assert_eq!(examples.iter().sum::<f64>(), ROWS as f64);
    assert!(
        number(&importance["at"]) > 0.1 && number(&importance["noise"]).abs() < 0.03,
        "{report}"
    );
    assert!(number(&report["normalized_entropy"]) < 0.9 && number(&report["auprc"]) > 0.6);
    let test = &sandbox.json("out/summary.json")["test"];
    assert_eq!((&test["segments"], &test["importance"]), (segments, importance));
    sandbox.run("eval out/model visits.csv --by noise").exits(2, "over 1000 values");

    let predict = |at: &str| {
        sandbox.write("one.csv", format!("at,user,region,noise\n{at},u1,north,0.5\n"));
        sandbox.run("predict out/model one.csv")
    };
    assert_eq!(predict("2026-03-02 09:00").succeeds().stdout, predict("1772442000").stdout);
    predict("1970-01-02").succeeds();
    for at in ["46083.375", "20260302"] {
        predict(at).exits(1, "one.csv:2|column `at`|count of days");
    }
}

#[test]
fn a_refit_takes_every_row_and_is_not_repeated() {
    let sandbox = visits();
    let summary = sandbox.train((0, 0), "output=out train.epochs=2").json();
    let (held_out, best) =
        (number(&summary["validation"]["examples"]), number(&summary["saved_epoch"]));
    assert_eq!(number(&summary["examples"]), 2.0 * (ROWS as f64 - held_out) + best * ROWS as f64);
    let digest = sandbox.digest("out");
    for (shape, output) in [((0, 0), "out"), ((2, 2), "cluster")] {
        sandbox.train(shape, &format!("output={output} train.epochs=2")).succeeds();
        assert_eq!(sandbox.digest(output), digest);
    }
}

#[test]
fn a_group_is_held_out_whole() {
    let sandbox = visits();
    for seed in 1..=3 {
        let settings = format!("data.validation=0.2 data.group=user train.epochs=1 seed={seed}");
        let summary = sandbox.train((0, 0), &format!("{settings} output=out{seed}")).json();
        let held_out = number(&summary["validation"]["examples"]);
        assert!(held_out % 8.0 == 0.0 && (500.0..1100.0).contains(&held_out), "{held_out}");
    }
}

#[test]
fn many_lanes_get_smaller_batches_unless_a_size_is_given() {
    let sandbox = visits();
    for (setting, size) in
        [("train.lanes=4", 16), ("train.lanes=8", 4), ("train.lanes=8 train.batch_size=32", 32)]
    {
        sandbox.train((0, 0), &format!("{setting} train.epochs=1 output=out{size}")).succeeds();
        let job: Value = toml::from_str(&sandbox.read(&format!("out{size}/job.toml"))).unwrap();
        assert_eq!(job["train"]["batch_size"], size);
    }
}

#[test]
fn a_run_keeps_its_default_batch_size_on_other_lanes() {
    let sandbox = visits();
    for (epochs, lanes) in [(1, 4), (2, 16), (3, 16)] {
        let settings = format!("train.epochs={epochs} train.lanes={lanes}");
        sandbox.train((0, 0), &format!("output=out train.early_stopping=0 {settings}")).succeeds();
        let job: Value = toml::from_str(&sandbox.read("out/job.toml")).unwrap();
        assert_eq!(
            (&job["train"]["batch_size"], &job["train"]["lanes"]),
            (&json!(16), &json!(lanes))
        );
    }
}

#[test]
fn tuning_writes_a_job_that_scores_as_its_best_trial_did() {
    let sandbox = visits();
    let poor = "--set optimizer.sparse.learning_rate=0.002 --set train.epochs=2";
    let log = sandbox.run(&format!("tune job.toml --trials 6 {poor}")).succeeds().stderr;
    let scores = log.lines().filter_map(|line| line.strip_prefix("trial ")?.split(' ').nth(1));
    let scores = Vec::from_iter(scores.map(|score| score.parse::<f64>().unwrap()));
    let best = scores.iter().copied().fold(0.0, f64::max);
    assert!(scores.len() == 6 && best > scores[0], "{log}");
    let summary = sandbox.run("train job-tuned.toml").json();
    assert!((number(&summary["validation"]["auc"]) - best).abs() < 1e-4, "{summary}");
    sandbox.run("tune job.toml").exits(2, "it exists");
    sandbox
        .run("tune job.toml --out b.toml --set data.validation=[] --set train.early_stopping=0")
        .exits(2, "data.validation");
}

#[test]
fn a_calibrated_model_predicts_its_training_rows_mean_on_any_cluster() {
    let sandbox = Sandbox::new(&[2000]);
    let settings = "data.test=part-0 optimizer.dense.learning_rate=0.05";
    let tested = |shape, output: &str, more: &str| {
        let test =
            sandbox.train(shape, &format!("{settings} output={output} {more}")).json()["test"]
                .clone();
        assert_eq!(test, sandbox.run(&format!("eval {output}/model part-0")).json());
        ((number(&test["predicted_mean"]) / number(&test["actual_mean"]) - 1.0).abs(), test)
    };
    let (plain, calibrated) =
        (tested((0, 0), "plain", ""), tested((0, 0), "out", "train.calibrate=true"));
    assert!(plain.0 > 0.005 && calibrated.0 < 0.001, "{plain:?} {calibrated:?}");
    assert!((number(&plain.1["auc"]) - number(&calibrated.1["auc"])).abs() < 1e-4);
    assert_eq!(tested((2, 2), "cluster", "train.calibrate=true"), calibrated);
}

#[test]
fn adapted_rates_change_only_large_updates_and_keep_one_digest() {
    let sandbox = Sandbox::new(&[9000]);
    let digest = |shape, output: &str, settings: &str| {
        sandbox.train(shape, &format!("train.epochs=3 output={output} {settings}")).succeeds();
        sandbox.digest(output)
    };
    assert_eq!(
        digest((0, 0), "a", "train.batch_size=512"),
        digest((0, 0), "b", "train.batch_size=512 train.adapt_rates=true")
    );
    let adapted = digest((0, 0), "c", "train.batch_size=2048 train.adapt_rates=true");
    assert_ne!(digest((0, 0), "d", "train.batch_size=2048"), adapted);
    assert_eq!(digest((2, 3), "e", "train.batch_size=2048 train.adapt_rates=true"), adapted);
}
