//! What each format version saved must open for ever, so the files in `tests/fixtures` never change.

use std::path::Path;

use serde_json::Value;

use crate::support::Sandbox;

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
        let sandbox = Sandbox::empty();
        copy(
            &Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name),
            &sandbox,
            ".",
        );
        check(&sandbox);
    }
}

/// Another processor rounds matrix products differently.
#[track_caller]
fn assert_predicts(sandbox: &Sandbox, recorded: &str) {
    let numbers = |text: String| {
        text.split_whitespace().map(|number| number.parse().unwrap()).collect::<Vec<f64>>()
    };
    let (found, wanted) = (
        numbers(sandbox.run("predict out/model test.txt").succeeds().stdout),
        numbers(sandbox.read(recorded)),
    );
    assert!(!wanted.is_empty() && found.len() == wanted.len());
    assert!(
        found.iter().zip(&wanted).all(|(a, b)| (a - b).abs() < 1e-4),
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
