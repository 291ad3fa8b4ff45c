//! The deep models on clusters, with dropout and every kind of norm on.

use rustix::process::Signal;

use crate::support::deep::{JOB, sandbox};
use crate::support::{MODES, Sandbox, await_that, signal};

fn trains_alike_everywhere(model: &str) {
    let sandbox = sandbox();
    for mode in MODES {
        // Outside sync the result depends on timing, and a short run has too wide a spread.
        let (epochs, slack) = if mode == "sync" { (2, 0.0) } else { (4, 0.08) };
        let settings = format!("{model} strategy.mode={mode} train.epochs={epochs} output={mode}");
        let summary = sandbox.train((2, 2), &format!("{settings} train.adapt_rates=true")).json();
        let test = &summary["test"];
        assert_eq!(summary["examples"], 3200 * epochs);
        for (task, most_loss) in [("click", 0.6), ("buy", 0.5)] {
            let [auc, loss] =
                ["auc", "log_loss"].map(|key| test["tasks"][task][key].as_f64().unwrap());
            assert!(auc > 0.78 - slack && loss < most_loss + slack, "{summary}");
        }
        // Other batches, in one process.
        assert_eq!(&sandbox.run(&format!("eval {mode}/model test")).json(), test);
    }

    let settings = format!("{model} train.epochs=8 checkpoint.every_steps=15");
    let (digest, launcher) =
        (sandbox.undisturbed_digest(&settings), sandbox.start_job((3, 2), &settings));
    for victim in [4, 1] {
        sandbox.await_new_checkpoint();
        let pid = sandbox.pids()[victim];
        signal(pid, Signal::KILL);
        await_that("a restart", || sandbox.pids()[victim] != pid);
    }
    assert!(launcher.wait().json()["restarts"].as_u64() >= Some(1));
    assert_eq!(sandbox.digest("out"), digest);
}

#[test]
fn dcn_v2() {
    trains_alike_everywhere("model.kind=dcn_v2");
}

#[test]
fn dlrm() {
    trains_alike_everywhere("model.kind=dlrm");
}

#[test]
fn din() {
    trains_alike_everywhere("model.kind=din model.activation=prelu");
}

#[test]
fn mmoe() {
    trains_alike_everywhere("model.kind=mmoe model.norm=layer");
}

#[test]
fn esmm() {
    trains_alike_everywhere("model.kind=esmm");
}

#[test]
fn heter_workers_change_no_bit_and_dropout_changes_the_model() {
    let (sandbox, settings) = (sandbox(), "model.kind=din train.epochs=1");
    let cluster = "launch --server-num 2 --trainer-num 2 --heter-worker-num 1;1 job.toml";
    sandbox.run(&format!("{cluster} --set model.kind=din --set train.epochs=1")).succeeds();
    assert_eq!(sandbox.digest("out"), sandbox.undisturbed_digest(settings));
    sandbox.train((0, 0), &format!("{settings} model.dropout=0 output=plain")).succeeds();
    assert_ne!(sandbox.digest("out"), sandbox.digest("plain"));
}

/// With a learning rate of 0, the statistics are all that can change a prediction.
#[test]
fn statistics_run_whatever_the_optimizer_does_unless_they_are_frozen() {
    let sandbox = sandbox();
    let still = "model.kind=dnn model.data_norm=false model.hidden=[4] train.epochs=1 optimizer.sparse.learning_rate=0 \
        optimizer.dense.learning_rate=0";
    let predictions = |output: &str, settings: &str| {
        sandbox.train((0, 0), &format!("{still} {settings} output={output}")).succeeds();
        sandbox.run(&format!("predict {output}/model test")).succeeds().stdout
    };
    let plain = predictions("plain", "");
    let hindered = "optimizer.clip.value=1e-6 optimizer.dense.weight_decay=0.5 optimizer.parameter_list=['head.b'] \
        optimizer.dense.schedule={kind='exponential',decay_steps=1,decay_rate=0.5}";
    assert_eq!(predictions("hindered", hindered), plain);
    assert_ne!(predictions("frozen", "optimizer.no_grad_set=['fc0.mean','fc0.variance']"), plain);
}

#[test]
fn every_kind_takes_a_sequence() {
    let sandbox = sandbox();
    for kind in ["lr", "dnn", "wide_deep", "deepfm"] {
        let done =
            sandbox.train((0, 0), &format!("model.kind={kind} model.experts=2 output={kind}"));
        let summary =
            done.exits(0, "`model.experts` has no effect|`candidate` has no effect").json();
        assert!(summary["test"]["auc"].as_f64() > Some(0.78), "{summary}");
    }
}

#[test]
fn a_model_that_does_not_fit_the_data_is_refused() {
    let sandbox = sandbox();
    let sequence = r#", pooling = "none", max_len = 2, candidate = "C2""#;
    for (old, new, settings, words) in [
        (sequence, "", "model.kind=din", "din attends over a history"),
        (", max_len = 2", "", "", "needs a `max_len`"),
        (r#"pooling = "none", "#, "", "", "max_len` needs `pooling"),
        (r#""C2""#, r#""history""#, "model.kind=din", "must be a sparse slot that is pooled"),
        ("max_len = 2", "max_len = 2, dim = 3", "model.kind=din", "put them in one `table`"),
        (
            r#"candidate = "C2""#,
            r#"table = "own""#,
            "model.kind=din",
            "nothing to compare `history` with",
        ),
        ("max_len = 2", "max_len = 2, dim = 3", "model.kind=dlrm", "the same `dim`"),
        ("max_len = 2", "max_len = 2000", "model.kind=dlrm", "the data has 2003"),
        (
            r#""buy", kind = "label""#,
            r#""buy", kind = "ignore""#,
            "model.kind=esmm",
            "two binary labels",
        ),
        (r#"kind = "dense""#, r#"kind = "ignore""#, "", "`model.data_norm` is for dense inputs"),
        ("", "", "model.loss_weights.sale=2", "the labels are click, buy"),
        ("", "", "model.loss_weights={click=0,buy=0}", "leaves nothing to train"),
        ("", "", "model.dropout=1", "below 1"),
        ("", "", "model.kind=din model.attention_hidden=[]", "a list of 1 to"),
    ] {
        sandbox.write("job.toml", JOB.replace(old, new));
        sandbox.train((0, 0), settings).exits(2, words);
    }
}

#[test]
fn the_example_jobs_train_on_the_data_that_the_manual_describes() {
    let sandbox = Sandbox::empty();
    let row = |at: usize| {
        format!("1 {0} 13{1}{2} 2 8 9 1 {0}\n", at % 2, " 0.5".repeat(13), " 1 7".repeat(26))
    };
    ["part-0.txt", "test.txt"].iter().for_each(|file| sandbox.write(file, row(0) + &row(1)));
    for kind in ["dcn_v2", "dlrm", "din", "mmoe", "esmm"] {
        let path = format!("{}/examples/models/{kind}.toml", env!("CARGO_MANIFEST_DIR"));
        let job = std::fs::read_to_string(path).unwrap();
        assert!(
            include_str!("../../docs/models.md").contains(&job[job.find("[model]").unwrap()..]),
            "{kind}"
        );
        sandbox.write("job.toml", job);
        assert_eq!(sandbox.train((0, 0), "").json()["test"]["examples"], 2);
    }
}
