//! Sparse tables between Paddle's servers and Oarlock, in both directions.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::isolated;
use crate::support::Sandbox;

/// `job ARGUMENT...` runs `sparse_table.py` on two servers and a trainer. Paddle's servers never
/// exit, so each job needs namespaces of its own.
const JOB: &str = r#"
    export PADDLE_PSERVERS_IP_PORT_LIST=127.0.0.1:7001,127.0.0.1:7002 POD_IP=127.0.0.1
    export PADDLE_TRAINERS_NUM=1 PADDLE_TRAINER_ID=0 PADDLE_TRAINER_ENDPOINTS=127.0.0.1:7003
    export PADDLE_WITH_GLOO=0 FLAGS_LAUNCH_BARRIER=0 CPU_NUM=1
    member() { python3 $REPOSITORY/tests/paddle/sparse_table.py "$@"; }
    job() {
        for port in 7001 7002; do TRAINING_ROLE=PSERVER PADDLE_PORT=$port member "$@" & done
        TRAINING_ROLE=TRAINER PADDLE_PORT=7003 member "$@"
    }
"#;

fn goes_there_and_back(accessor: &str, rule: &str) {
    let sandbox = Sandbox::empty();
    isolated(&sandbox, &format!("{JOB} job {accessor} {rule} save"));
    sandbox.run(&format!("import-paddle theirs --out imported --dim 4 --rule {rule}")).succeeds();
    sandbox.run("export imported --paddle ours --server-num 2 --shard-num 5 --gzip").succeeds();
    let without_slots = "for save in theirs again; do
        gzip -dc $save/000/* | cut -d ' ' -f 1,3- | sort >$save.txt; done";
    isolated(&sandbox, &format!("{JOB} job {accessor} {rule} load\n{without_slots}"));
    assert_eq!(sandbox.read("again.txt"), sandbox.read("theirs.txt"));

    let numbers = |list: &Value| {
        Vec::from_iter(list.as_array().unwrap().iter().map(|n| n.as_f64().unwrap() as f32))
    };
    let lines = sandbox.run("inspect imported --rows embedding").succeeds().stdout;
    let rows = lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let rows = BTreeMap::from_iter(rows.map(|row| (row["key"].as_str().unwrap().to_owned(), row)));
    let narrow = rows.values().filter(|row| row["is_narrow"] == true).count();
    assert!(rows.len() == 60 && (1..60).contains(&narrow), "{lines}");
    let (trained, loaded) = (sandbox.json("save.json"), sandbox.json("load.json"));
    for (key, row) in &rows {
        let weights = numbers(&row["weights"]);
        assert_eq!(numbers(&loaded[key]), weights);
        // Paddle saves six digits.
        let is_close = |(a, b): (f32, &f32)| (a - b).abs() <= 1e-5 * a.abs();
        assert!(
            weights[0] != 0.0 && numbers(&trained[key]).into_iter().zip(&weights).all(is_close),
            "{row}"
        );
    }
}

#[test]
fn a_sparse_accessors_table_goes_there_and_back() {
    goes_there_and_back("SparseAccessor", "SparseAdaGradSGDRule");
}

#[test]
fn a_ctr_accessors_table_goes_there_and_back() {
    goes_there_and_back("CtrCommonAccessor", "SparseAdamSGDRule");
}
