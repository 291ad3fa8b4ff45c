//! What each format version saved must open for ever, so the files in `tests/fixtures` never change.

use std::path::Path;

use serde_json::Value;

use crate::support::{Sandbox, cluster};

fn copy(from: &Path, sandbox: &Sandbox, name: &str) {
    if from.is_file() {
        return sandbox.write(name, std::fs::read(from).unwrap());
    }
    for entry in from.read_dir().unwrap().map(Result::unwrap) {
        copy(&entry.path(), sandbox, &format!("{name}/{}", entry.file_name().display()));
    }
}

fn each_fixture(check: impl Fn(&Sandbox)) {
    for name in ["v1/csv", "v1/multislot", "v1/regression", "v1/libffm", "v1/slot"] {
        check(&fixture(name));
    }
}

pub fn fixture(name: &str) -> Sandbox {
    let sandbox = Sandbox::empty();
    copy(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name), &sandbox, ".");
    sandbox
}

/// The releases that recorded them rounded matrix products differently.
#[track_caller]
fn assert_predicts(sandbox: &Sandbox, recorded: &str) {
    assert_predicts_within(1e-4, sandbox, "out/model", recorded);
}

#[track_caller]
fn assert_predicts_within(error: f64, sandbox: &Sandbox, model: &str, recorded: &str) {
    let numbers = |text: String| {
        text.split_whitespace().map(|number| number.parse().unwrap()).collect::<Vec<f64>>()
    };
    let (found, wanted) = (
        numbers(sandbox.run(&format!("predict {model} test.txt")).succeeds().stdout),
        numbers(sandbox.read(recorded)),
    );
    assert!(!wanted.is_empty() && found.len() == wanted.len());
    assert!(
        found.iter().zip(&wanted).all(|(a, b)| (a - b).abs() < error),
        "{found:?} against {wanted:?}"
    );
}

#[test]
fn saved_models_and_checkpoints_open_whole() {
    each_fixture(|sandbox| {
        let recorded: Value = sandbox.json("inspect.json");
        for folder in ["out/model", sandbox.checkpoints().last().unwrap()] {
            let found = sandbox.inspect(folder);
            assert_eq!(
                (&found["digest"], &found["tables"]),
                (&recorded["digest"], &recorded["tables"])
            );
        }
        assert_predicts(sandbox, "predictions.txt");
    });
}

#[test]
fn saved_checkpoints_resume() {
    each_fixture(|sandbox| {
        sandbox.train((0, 0), "train.epochs=3").exits(0, "resuming from checkpoint");
        assert_predicts(sandbox, "predictions-after-3-epochs.txt");
    });
}

/// The checkpoint is from the middle of an epoch, in the order that the cache gave the rows.
#[test]
fn a_run_that_cached_its_parquet_goes_on_in_that_order() {
    let [alone, on_a_cluster] = [(0, 0), (2, 2)].map(|shape| {
        let sandbox = fixture("v1/parquet");
        sandbox.train(shape, "train.epochs=2").exits(0, "resuming from checkpoint");
        sandbox.train(shape, "").exits(0, "resuming from checkpoint");
        let (found, unbroken) = (sandbox.json("out/summary.json"), sandbox.json("summary.json"));
        assert_eq!(found["examples"], unbroken["examples"]);
        assert_eq!(found["validation"]["examples"], unbroken["validation"]["examples"]);
        assert_predicts(&sandbox, "predictions-after-3-epochs.txt");
        sandbox.digest("out")
    });
    assert_eq!(alone, on_a_cluster);
}

#[test]
fn a_new_run_on_parquet_needs_no_cache_and_resumes_on_any_cluster() {
    let sandbox = fixture("v1/parquet");
    let anew = "train job.toml --fresh --set data.cache_limit=1 --set train.epochs=1";
    sandbox.run(anew).succeeds();
    sandbox.train((2, 2), "data.cache_limit=1").exits(0, "resuming from checkpoint");
    assert_eq!(sandbox.digest("out"), sandbox.undisturbed_digest("data.cache_limit=1"));
}

#[test]
fn a_trainer_that_cannot_see_the_output_learns_the_order_from_server_0() {
    let (sandbox, vars) = (fixture("v1/parquet"), cluster(1, 1));
    let server = sandbox.start_member(&vars[0], "");
    sandbox.start_member(&vars[1], "output=elsewhere").wait().succeeds();
    server.wait().succeeds();
    assert_predicts(&sandbox, "predictions-after-3-epochs.txt");
}

/// Managed tables with rows of every stage, a journal, and deltas that hold deletions.
#[test]
fn a_saved_online_job_opens_and_goes_on() {
    let sandbox = fixture("v2/online");
    let recorded = sandbox.json("inspect.json");
    for folder in ["out/model", "out/published", sandbox.checkpoints().last().unwrap()] {
        assert_eq!(sandbox.inspect(folder)["digest"], recorded["digest"]);
    }
    assert_eq!(sandbox.inspect(sandbox.checkpoints().last().unwrap()), recorded);
    assert_predicts(&sandbox, "predictions.txt");
    sandbox
        .train((0, 0), "online.end_day=20250103")
        .exits(0, "resuming from checkpoint|20250104-delta");
    // Before a batch norm, a bias's gradient is only rounding, which Adam makes whole steps of.
    assert_predicts_within(5e-4, &sandbox, "out/model", "predictions-after-3-days.txt");
    assert_eq!(sandbox.inspect("out/published")["digest"], sandbox.digest("out"));
}

/// Its manifests say which part holds each shard, as the job had grown from two servers to three.
#[test]
fn a_job_whose_shards_had_moved_opens_and_goes_on() {
    for shape in [(0, 0), (2, 1)] {
        let sandbox = fixture("v3/moved");
        for folder in ["out/model", sandbox.checkpoints().last().unwrap()] {
            assert_eq!(sandbox.inspect(folder)["digest"], sandbox.json("inspect.json")["digest"]);
        }
        assert_predicts(&sandbox, "predictions.txt");
        sandbox.train(shape, "train.epochs=601").exits(0, "resuming from checkpoint");
        assert_predicts(&sandbox, "predictions-after-601-epochs.txt");
    }
}

/// The checkpoint is from the middle of an epoch of 16 cached archives, which hold both `7` and `7.0`.
#[test]
fn a_run_keeps_the_order_and_the_keys_that_it_began_with() {
    for shape in [(0, 0), (2, 2)] {
        let sandbox = fixture("v2/archives");
        sandbox.train(shape, "train.epochs=2").exits(0, "resuming from checkpoint");
        sandbox.train(shape, "").exits(0, "resuming from checkpoint");
        assert_eq!(
            sandbox.json("out/summary.json")["examples"],
            sandbox.json("summary.json")["examples"]
        );
        assert_predicts(&sandbox, "predictions.txt");
    }
}

#[test]
fn a_run_keeps_the_keys_of_the_model_that_it_starts_from() {
    let sandbox = fixture("v2/archives");
    sandbox.write("two.csv", "item,member\n3,true\n3.0,true");
    let are_alike = |model: &str| {
        let scores = sandbox.run(&format!("predict {model} two.csv")).succeeds().stdout;
        scores.lines().next() == scores.lines().last()
    };
    sandbox.train((0, 0), "output=new").succeeds();
    sandbox.train((1, 2), "output=warm train.init_from=model train.epochs=1").succeeds();
    sandbox.train((0, 0), "output=warm train.init_from=model").exits(0, "resuming");
    assert_eq!(["model", "warm/model", "new/model"].map(are_alike), [false, false, true]);
}

/// A base in int8 with a delta in f16, open buckets, and a checkpoint that holds a topic's offsets.
#[test]
fn a_job_on_a_topic_opens_and_goes_on() {
    let (sandbox, broker) = (fixture("v4/topic"), crate::kafka::Broker::new(1));
    assert_eq!(sandbox.inspect("out/published"), sandbox.json("inspect.json"));
    assert_predicts_within(1e-4, &sandbox, "out/published", "predictions.txt");
    broker.send(0, sandbox.read("messages.txt").lines());
    assert_eq!(sandbox.train((0, 0), &broker.setting()).json()["examples"], 1400);
    assert_predicts(&sandbox, "predictions-after-all.txt");
}
