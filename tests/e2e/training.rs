use serde_json::json;

use crate::support::{MODES, Sandbox};

#[test]
fn sync_gives_one_digest_on_any_cluster() {
    let sandbox = Sandbox::new(&[700, 30, 1300]);
    // Wide enough that the servers slice a parameter, and that their threads share it out.
    let settings = "train.epochs=2 model.hidden=[300,300]";
    let digest = sandbox.undisturbed_digest(settings);
    for (shape, threads) in [((1, 2), 1), ((3, 3), 2), ((0, 0), 3)] {
        let output = format!("on-{}", shape.0);
        sandbox.train(shape, &format!("{settings} output={output} train.threads={threads} cluster.server_threads={threads}")).succeeds();
        assert_eq!(sandbox.digest(&output), digest, "{shape:?}");
    }
    sandbox.train((0, 0), &format!("{settings} seed=2")).succeeds();
    assert_ne!(sandbox.digest("out"), digest);
}

#[test]
fn every_mode_learns_and_counts_each_occurrence_once() {
    let sandbox = Sandbox::new(&[2000, 1001]);
    for mode in MODES {
        let summary = sandbox
            .train(
                (2, 2),
                &format!("strategy.mode={mode} strategy.k_steps=7 train.epochs=2 output={mode}"),
            )
            .json();
        assert_eq!(summary, sandbox.json(&format!("{mode}/summary.json")));
        assert_eq!(
            (&summary["mode"], &summary["examples"], &summary["restarts"]),
            (&json!(mode), &json!(6002), &json!(0))
        );
        assert!(
            summary["test"]["auc"].as_f64().unwrap() > 0.8 && summary["test"]["examples"] == 1000,
            "{summary}"
        );
        sandbox.assert_counts(mode, 2);
    }
}

#[test]
fn async_learns_with_many_batches_in_flight_and_counts_each_as_a_step() {
    let sandbox = Sandbox::new(&[64 * 16 * 8]);
    for (lanes, staleness) in [(64, 1), (4, 31), (160, 1)] {
        let settings = format!(
            "strategy.mode=async train.lanes={lanes} strategy.max_staleness={staleness} train.epochs=3 output={lanes} \
             model.hidden=[32,32] optimizer.dense.kind=sgd optimizer.dense.learning_rate=0.5"
        );
        let summary = sandbox.train((2, 2), &settings).json();
        assert!(summary["test"]["auc"].as_f64().unwrap() > 0.78, "{summary}");
        // A lane's last batch may be short.
        let batches = 3 * 64 * 8..=3 * (64 * 8 + lanes);
        assert!(batches.contains(&summary["steps"].as_u64().unwrap()), "{summary}");
        sandbox.assert_counts(&lanes.to_string(), 3);
    }
}

#[test]
fn every_model_and_optimizer_learns() {
    let sandbox = Sandbox::new(&[3000]);
    let models = ["lr", "dnn", "wide_deep", "deepfm"].map(|kind| format!("model.kind={kind}"));
    let dense = ["sgd", "momentum", "adagrad", "rmsprop"]
        .map(|kind| format!("optimizer.dense.kind={kind}"));
    let sparse = ["sgd", "momentum", "adam", "rmsprop", "ftrl", "std_adagrad"];
    let sparse = sparse
        .map(|kind| MODES.map(|mode| format!("optimizer.sparse.kind={kind} strategy.mode={mode}")));
    let half =
        ["sync", "async"].map(|mode| format!("strategy.half_precision=true strategy.mode={mode}"));
    for (number, settings) in
        [&models[..], &dense, sparse.as_flattened(), &half].concat().iter().enumerate()
    {
        let summary =
            sandbox.train((0, 0), &format!("{settings} train.epochs=3 output={number}")).json();
        assert!(summary["test"]["auc"].as_f64().unwrap() > 0.78, "{settings}: {summary}");
    }
}

#[test]
fn files_of_any_length_finish_with_more_trainers_than_lanes_and_more_servers_than_tensors() {
    for rows in [&[0][..], &[16], &[7 * 16], &[100 * 16], &[0, 16, 7 * 16, 100 * 16]] {
        let sandbox = Sandbox::new(rows);
        for mode in MODES {
            let settings =
                format!("strategy.mode={mode} output={mode} train.lanes=2 model.hidden=[]");
            let summary = sandbox.train((3, 3), &settings).exits(0, "").json();
            assert_eq!(summary["examples"], rows.iter().sum::<usize>());
            sandbox.assert_counts(mode, 1);
        }
    }
}

#[test]
fn a_dense_tensor_of_100_megabytes_transfers() {
    let sandbox = Sandbox::new(&[4]);
    let settings = "model.hidden=[5000,5000] train.lanes=1 train.batch_size=2 data.test=[] optimizer.dense.kind=sgd";
    sandbox.train((1, 1), settings).succeeds();
    assert_eq!(sandbox.digest("out"), sandbox.undisturbed_digest(settings));
}

#[test]
fn slots_choose_their_tables_and_each_label_gets_an_output() {
    let sandbox = Sandbox::empty();
    let line = |row: u32| {
        format!(
            "1 {} 1 {} 2 {} 0 1 {} 1 7\n",
            row % 2,
            u32::from(row.is_multiple_of(5)),
            10 + row % 2,
            20 + row % 5
        )
    };
    sandbox.write("rows", (0..2000).map(line).collect::<String>());
    let job = r#"
        output = "out"
        model.kind = "wide_deep"
        [data]
        train = "rows"
        test = "rows"
        format = "multislot"
        click = "buy"
        slots = [
          { name = "click", kind = "label" },
          { name = "buy", kind = "label" },
          { name = "seen", kind = "sparse", table = "items", dim = 3, pooling = "mean", padding_id = 0 },
          { name = "", kind = "sparse", count = 2, first = 5 },
        ]"#;
    sandbox.write("job.toml", job);
    let test = &sandbox.train((0, 0), "").json()["test"];
    assert_eq!(
        (&test["tasks"]["click"]["auc"], &test["tasks"]["buy"]["auc"]),
        (&json!(1.0), &json!(1.0))
    );
    let table = |name, rows, dim, slots: u32| json!({ "name": name, "rows": rows, "dim": dim, "shows": 2000 * slots, "clicks": 400 * slots });
    let tables = [
        table("embedding", 6, 8, 2),
        table("items", 2, 3, 1),
        table("items_wide", 2, 2, 1),
        table("wide", 6, 2, 2),
    ];
    assert_eq!(sandbox.inspect("out/model")["tables"], json!(tables));
    assert!(
        sandbox
            .run("predict out/model rows")
            .succeeds()
            .stdout
            .lines()
            .all(|line| line.split('\t').count() == 2)
    );
}
