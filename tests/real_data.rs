//! The example jobs on the UCI data. Run by name, with the data where the job files expect it or
//! in the folder that `OARLOCK_DATA` names: `cargo test --test real_data`.

#[allow(dead_code, unused_imports)]
#[path = "e2e/support/mod.rs"]
mod support;

use std::path::{Path, PathBuf};

use support::{MODES, Sandbox};

fn reaches(job: &str, test_file: &str, examples: u64, least_auc: f64) {
    let examples_folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples");
    let data = std::env::var_os("OARLOCK_DATA").map_or(examples_folder.join("data"), PathBuf::from);
    let data = data
        .canonicalize()
        .expect("the data is missing; the job files in examples/ say where to get it");
    let sandbox = Sandbox::empty();
    sandbox.write("job.toml", std::fs::read(examples_folder.join(job)).unwrap());
    std::os::unix::fs::symlink(data, sandbox.path("data")).unwrap();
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
