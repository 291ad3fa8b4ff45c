//! Tables' options, the memory limit and warm starts, in whole jobs.

use std::fmt::Write;

use rustix::process::Signal;
use serde_json::json;

use crate::support::{MODES, Sandbox, signal};

/// Leaves a server about a megabyte for rows.
const TIGHT: &str = "table.memory_limit=35MiB";
const TIGHT_WITHOUT_DISK: &str = "table.memory_limit=24MiB";

/// With some 60,000 keys, which take several times that.
fn many_keys() -> Sandbox {
    let (sandbox, mut text) = (Sandbox::new(&[]), String::new());
    for row in 0..6000_u64 {
        let rare: String =
            (0..12).map(|at| format!(" {}", 1000 + (row * 12 + at) * 7919 % 60_013)).collect();
        writeln!(
            text,
            "1 {} 2 0.5 1 1 {} 1 {} 12{rare}",
            u64::from(row % 20 % 2 == 1 && row % 7 > 0),
            row % 20,
            100 + row % 30
        )
        .unwrap();
    }
    sandbox.write("part-0", text);
    sandbox
}

#[test]
fn the_disk_tier_keeps_the_digest_through_a_kill_and_resharding() {
    let sandbox = many_keys();
    let managed = "table.accessor=pslib table.embedx_threshold=0.3 table.admit_probability=0.8 tables.wide.half_precision=true";
    for (output, options) in [("plain", ""), ("out", managed)] {
        let settings = format!("{options} train.batch_size=64 checkpoint.every_steps=15");
        let free = format!("{settings} output={output}-free train.epochs=3");
        sandbox.train((0, 0), &free).succeeds();
        let limited = format!("{settings} {TIGHT} output={output} table.disk=ssd");
        let job = sandbox.start_job((2, 1), &format!("{limited} train.epochs=2"));
        if output == "out" {
            sandbox.await_new_checkpoint();
            sandbox.await_new_checkpoint();
            signal(sandbox.pids()[1], Signal::KILL);
        }
        job.wait().succeeds();
        sandbox.train((0, 0), &format!("{limited} train.epochs=3")).succeeds();
        assert_eq!(
            sandbox.inspect(&format!("{output}/model")),
            sandbox.inspect(&format!("{output}-free/model"))
        );
        assert_eq!(sandbox.path("ssd").read_dir().unwrap().count(), 0);
    }
}

#[test]
fn without_a_disk_a_full_server_evicts_or_stops_with_a_checkpoint() {
    let sandbox = many_keys();
    let settings = "train.batch_size=64 train.epochs=2";
    let digest = sandbox.undisturbed_digest(settings);
    let stopping = format!("{settings} {TIGHT_WITHOUT_DISK} table.when_full=stop");
    sandbox
        .train((0, 0), &stopping)
        .exits(1, "server 0: its rows have reached `memory_limit`|resume");
    assert_eq!(sandbox.checkpoints().len(), 1);
    sandbox.train((0, 0), &stopping).exits(1, "its rows have reached `memory_limit`");
    sandbox.train((0, 0), &format!("{settings} {TIGHT}")).exits(0, "resuming from checkpoint");
    assert_eq!(sandbox.digest("out"), digest);

    let evicting = format!(
        "{settings} {TIGHT_WITHOUT_DISK} table.when_full=evict checkpoint.every_steps=20 output=evicted"
    );
    sandbox.train((0, 0), &evicting).succeeds();
    let rows = sandbox.run("inspect evicted/model --rows embedding").succeeds().stdout;
    assert!((0..20).all(|user| rows.contains(&format!("{{\"key\":\"{user}\",\"show\":600,"))));
    assert!(sandbox.inspect("evicted/model")["tables"][0]["rows"].as_u64().unwrap() < 20_000);
    let large = format!("{TIGHT} train.batch_size=1500 model.embedding_dim=16 output=large");
    sandbox.train((0, 0), &large).exits(1, "a step's messages and rows take|train.batch_size");
    sandbox
        .train((0, 0), "table.memory_limit=8MiB output=tiny")
        .exits(2, "`memory_limit` is 8.0 MiB|needs 3");
}

#[test]
fn admission_and_half_precision_learn_in_every_mode_and_sync_keeps_one_digest() {
    let sandbox = Sandbox::new(&[3000]);
    let options = "table.admit_after=5 table.half_precision=true tables.wide.optimizer.kind=ftrl tables.wide.half_precision=false train.epochs=3";
    for mode in MODES {
        let summary =
            sandbox.train((2, 2), &format!("{options} strategy.mode={mode} output={mode}"));
        summary.succeeds();
        assert!(
            sandbox.json(&format!("{mode}/summary.json"))["test"]["auc"].as_f64().unwrap() > 0.8,
            "{mode}"
        );
        sandbox.assert_counts(mode, 3);
    }
    assert_eq!(sandbox.undisturbed_digest(options), sandbox.digest("sync"));

    sandbox.train((0, 0), "table.admit_after=130").succeeds();
    let frequent = sandbox.counts.values().filter(|(shows, _)| *shows >= 130).count();
    let table = &sandbox.inspect(&sandbox.checkpoints().pop().unwrap())["tables"][0];
    assert_eq!(
        (&table["rows"], &table["candidates"]),
        (&json!(frequent), &json!(sandbox.counts.len() - frequent))
    );
}

#[test]
fn a_table_with_its_own_accessor_keeps_the_other_shared_options() {
    let settings = "--set table.admit_after=3 --set tables.wide.accessor=pslib";
    let text = Sandbox::new(&[100]).run(&format!("explain job.toml {settings}")).succeeds().stdout;
    let policy = text.lines().find(|line| line.contains("embedx_threshold 10")).unwrap();
    assert!(policy.contains("admit_after 3"), "{policy}");
}

#[test]
fn the_resolved_job_continues_a_table_that_an_online_key_made_managed() {
    let sandbox = Sandbox::new(&[100]);
    sandbox.train((0, 0), "table.delete_threshold=1").succeeds();
    assert_eq!(sandbox.run("train out/job.toml --set train.epochs=2").json()["examples"], 200);
}

#[test]
fn mistakes_in_table_options_name_their_place() {
    let sandbox = Sandbox::new(&[100]);
    for (settings, words) in [
        ("table.admit_probability=1.5", "`table.admit_probability` is 1.5"),
        ("tables.wide.admit_aftr=2", "did you mean `tables.wide.admit_after`"),
        ("tables.wid.admit_after=2", "names `wid`|embedding, wide"),
        ("tables.wide.memory_limit=1GiB", "does not apply to one table"),
        ("tables.wide.optimizer.schedule={kind='constant'}", "set it on the sparse optimizer"),
        ("table.when_full=evict", "needs `table.memory_limit`"),
        ("table.memory_limit=lots", "a size, such as"),
        ("table.accessor=pslib strategy.mode=geo", "is not for geo"),
        ("table.embed_optimizer.kind=sgd", "needs `embedx_threshold`"),
        (
            "table.optimizer.kind=pslib_adam table.optimizer.weight_decay=0.1",
            "is not a setting of pslib_adam",
        ),
    ] {
        sandbox.train((0, 0), settings).exits(2, words);
    }
    sandbox.train((0, 0), "").succeeds();
    sandbox
        .train((0, 0), "table.admit_after=2 train.epochs=2")
        .exits(2, "table `embedding` was not set");
}

#[test]
fn a_warm_start_keeps_old_rows_under_a_new_network_and_says_what_it_took() {
    let sandbox = Sandbox::new(&[2000]);
    sandbox.train((2, 1), "").succeeds();
    let rows = |model: &str| {
        let rows = sandbox.run(&format!("inspect {model} --rows embedding")).succeeds().stdout;
        rows.lines().map(str::to_owned).collect::<std::collections::BTreeSet<_>>()
    };
    // One slot fewer, and only new keys.
    sandbox.write("new", "1 1 2 0.5 1 1 7000 1 7001\n1 0 2 0.5 1 1 7002 1 7001\n");
    sandbox.write("job.toml", sandbox.read("job.toml").replace("count = 3", "count = 2"));
    let settings = "data.train=new data.test=new model.hidden=[8,6]";
    for (start, output, shape) in
        [("out/model".into(), "a", (0, 0)), (sandbox.checkpoints().pop().unwrap(), "b", (3, 1))]
    {
        sandbox
            .train(shape, &format!("{settings} train.init_from={start} output={output}"))
            .exits(0, "loaded table embedding, table wide");
        let (old, new) = (rows("out/model"), rows(&format!("{output}/model")));
        assert!(new.is_superset(&old) && new.len() == old.len() + 3);
        let report = sandbox.json(&format!("{output}/init_from.json"));
        let count = |kind: &str, fate: &str| report[kind][fate].as_array().unwrap().len();
        assert!(
            ["loaded", "initialised", "dropped"].iter().all(|fate| count("parameters", fate) > 0),
            "{report}"
        );
        assert_eq!(count("tables", "with_optimizer_state"), if output == "b" { 2 } else { 0 });
    }
    let refused = |extra: &str| sandbox.train((0, 0), &format!("{settings} output=c {extra}"));
    refused("train.init_from=out/model model.embedding_dim=5")
        .exits(2, "table `embedding` has rows of 4");
    refused("train.init_from=out").exits(2, "holds no model or checkpoint");
    refused("train.init_from=out/model output=out").exits(2, "lies in `output`");
}

#[test]
fn a_warm_start_keeps_the_scaling_and_buckets_that_its_weights_were_trained_with() {
    let sandbox = Sandbox::empty();
    let rows = |scale: u64| {
        (0..500).fold("y,x,c\n".to_owned(), |text, row| {
            format!("{text}{},{},{}\n", row % 50 / 25, row % 50 * scale, row % 3)
        })
    };
    sandbox.write("old.csv", rows(1));
    sandbox.write("new.csv", rows(100));
    sandbox.write("job.toml", "output = 'out'\n[data]\ntrain = 'old.csv'\nformat = 'csv'\nlabel = 'y'\ndense = ['x']\n[model]\nhidden = [4]");
    sandbox.train((0, 0), "").succeeds();
    let predictions =
        |output: &str| sandbox.run(&format!("predict {output}/model old.csv")).succeeds().stdout;
    let frozen =
        "data.train=new.csv optimizer.dense.learning_rate=0 optimizer.sparse.learning_rate=0";
    for (start, output) in [("out/model".into(), "a"), (sandbox.checkpoints().pop().unwrap(), "b")]
    {
        sandbox
            .train((0, 0), &format!("{frozen} train.init_from={start} output={output}"))
            .succeeds();
        assert!(predictions(output) == predictions("out"));
    }
    let before = predictions("out");
    std::fs::remove_dir_all(sandbox.path("out")).unwrap();
    sandbox
        .train((0, 0), &format!("{frozen} train.init_from=out/model output=a train.epochs=2"))
        .succeeds();
    assert!(predictions("a") == before);
}
