//! The example jobs on the UCI data. Run by name, with the data where the job files expect it or
//! in the folder that `OARLOCK_DATA` names: `cargo test --test real_data`.

#[allow(dead_code, unused_imports)]
#[path = "e2e/support/mod.rs"]
mod support;

use std::path::{Path, PathBuf};

use support::{MODES, Sandbox};

fn examples_folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("examples")
}

fn with_data() -> Sandbox {
    let data =
        std::env::var_os("OARLOCK_DATA").map_or(examples_folder().join("data"), PathBuf::from);
    let data = data
        .canonicalize()
        .expect("the data is missing; the job files in examples/ say where to get it");
    let sandbox = Sandbox::empty();
    std::os::unix::fs::symlink(data, sandbox.path("data")).unwrap();
    sandbox
}

fn reaches(job: &str, test_file: &str, examples: u64, least_auc: f64) {
    let sandbox = with_data();
    sandbox.write("job.toml", std::fs::read(examples_folder().join(job)).unwrap());
    for mode in MODES {
        let test =
            sandbox.train((2, 2), &format!("strategy.mode={mode} output={mode}")).json()["test"]
                .clone();
        println!("{job}, {mode}: AUC {}", test["auc"]);
        assert!(
            test["auc"].as_f64().unwrap() >= least_auc && test["examples"] == examples,
            "{mode}: {test}"
        );
        std::fs::rename(
            sandbox.path(&format!("{mode}/model")),
            sandbox.path(&format!("moved-{mode}")),
        )
        .unwrap();
        assert_eq!(
            sandbox.run(&format!("eval moved-{mode} {test_file}")).json()["auc"],
            test["auc"]
        );
        assert_eq!(
            sandbox
                .run(&format!("predict moved-{mode} {test_file}"))
                .succeeds()
                .stdout
                .lines()
                .count() as u64,
            examples
        );
    }
}

#[test]
fn adult() {
    reaches("adult.toml", "data/adult/adult.test*", 16_281, 0.92);
}

#[test]
fn bank() {
    reaches("bank.toml", "data/bank/test.csv*", 8237, 0.775);
}

#[test]
fn mmoe_learns_two_of_adults_columns_as_well_as_a_model_of_each_alone() {
    let sandbox = with_data();
    let job = std::fs::read_to_string(examples_folder().join("adult_mmoe.toml")).unwrap();
    sandbox.write("job.toml", &job);
    let together = MODES
        .map(|mode| sandbox.train((2, 2), &format!("strategy.mode={mode} output={mode}")).json());
    for (label, other) in [("income", "marital_status"), ("marital_status", "income")] {
        let lines = job.lines().filter(|line| !line.starts_with(&format!("positive.{other}")));
        sandbox.write("job.toml", lines.collect::<Vec<_>>().join("\n"));
        let auc =
            |summary: &serde_json::Value| summary["test"]["tasks"][label]["auc"].as_f64().unwrap();
        let alone = ["mmoe", "dnn"].map(|kind| {
            let data = format!("data.label={label} data.ignore=['relationship','{other}']");
            auc(&sandbox
                .train((0, 0), &format!("{data} model.kind={kind} output={label}-{kind}"))
                .json())
        });
        let together = together.each_ref().map(auc);
        println!("{label}: AUC {together:.4?} together in {MODES:?}, {alone:.4?} alone");
        let best = alone.into_iter().fold(0.0, f64::max);
        assert!(best > 0.75 && together.iter().all(|&auc| auc > best - 0.01));
    }
}

#[test]
fn init_then_train_needs_no_edit_on_adult() {
    let sandbox = with_data();
    let done = sandbox.run("init data/adult/adult.brotli.parquet --label income").succeeds();
    let auc = sandbox.run("train job.toml").json()["validation"]["auc"].as_f64().unwrap();
    println!("init, Adult: validation AUC {auc}");
    assert!(auc >= 0.92 && !done.stderr.contains("warning"), "{}", done.stderr);
}

#[test]
fn init_warns_of_banks_duration_and_trains_well_without_it() {
    let sandbox = with_data();
    let job = sandbox
        .run("init data/bank/train.csv.gz --label y")
        .exits(0, "`duration` predicts the label")
        .stdout;
    sandbox.write(
        "job.toml",
        job.lines().filter(|line| !line.contains("\"duration\"")).collect::<Vec<_>>().join("\n"),
    );
    sandbox.run("train job.toml").succeeds();
    let auc =
        sandbox.run("eval runs/job/model data/bank/test.csv.gz").json()["auc"].as_f64().unwrap();
    println!("init, Bank: test AUC {auc}");
    assert!((0.775..0.85).contains(&auc));
}
