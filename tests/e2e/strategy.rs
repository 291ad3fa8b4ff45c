//! Auto, half-async, schedules, clipping, weight decay and frozen weights.

use serde_json::Value;

use crate::support::{MODES, Sandbox};

const SGD: &str = "optimizer.dense.kind=sgd optimizer.sparse.kind=sgd";

fn weights(sandbox: &Sandbox, output: &str, table: &str) -> Vec<f64> {
    let rows = sandbox.run(&format!("inspect {output}/model --rows {table}")).succeeds().stdout;
    let rows = rows.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    rows.flat_map(|row| serde_json::from_value::<Vec<f64>>(row["weights"].clone()).unwrap())
        .collect()
}

/// Logistic regression on one key that clicks twice in three, a row at a time. The key's weight
/// and the bias start at 0 and get the same gradient.
fn one_key() -> Sandbox {
    let sandbox = Sandbox::empty();
    sandbox.write("rows", "1 1 1 7\n1 1 1 7\n1 0 1 7\n");
    sandbox.write(
        "job.toml",
        "output = 'out'\nmodel.kind = 'lr'\ntrain = { batch_size = 1, lanes = 1, threads = 1, epochs = 2, shuffle = false }\n\
         data = { train = 'rows', format = 'multislot', slots = [{ name = 'y', kind = 'label' }, { name = 'id', kind = 'sparse' }] }",
    );
    sandbox
}

#[track_caller]
fn assert_follows(sandbox: &Sandbox, settings: &str, step: impl Fn(u32, f64, f64) -> f64) {
    sandbox.train((2, 1), &format!("{SGD} {settings}")).succeeds();
    let wanted = (0..6).fold(0.0, |w: f64, t| {
        w - 0.1 * step(t, w, 1.0 / (1.0 + (-2.0 * w).exp()) - f64::from(t % 3 < 2))
    });
    let found = weights(sandbox, "out", "embedding")[0];
    assert!((found - wanted).abs() < 1e-6, "{settings}: {found} against {wanted}");
    std::fs::remove_dir_all(sandbox.path("out")).unwrap();
}

#[test]
fn schedules_follow_the_jobs_steps_in_every_mode() {
    let (sandbox, halving) =
        (one_key(), "schedule={kind='exponential',decay_steps=1,decay_rate=0.5}");
    for mode in ["sync", "half_async", "async strategy.max_staleness=0", "geo strategy.k_steps=1"] {
        let settings =
            format!("strategy.mode={mode} optimizer.dense.{halving} optimizer.sparse.{halving}");
        assert_follows(&sandbox, &settings, |t, _, gradient| 0.5_f64.powi(t as i32) * gradient);
    }
}

#[test]
fn clipping_and_weight_decay_follow_their_formulas() {
    let sandbox = one_key();
    for mode in ["strategy.mode=sync", "strategy.mode=geo"] {
        let with = |settings: &str| format!("{mode} {settings}");
        assert_follows(&sandbox, &with("optimizer.clip.value=0.45"), |_, _, g| {
            g.clamp(-0.45, 0.45)
        });
        assert_follows(&sandbox, &with("optimizer.clip.norm=0.45"), |_, _, g| g.clamp(-0.45, 0.45));
        assert_follows(&sandbox, &with("optimizer.clip.global_norm=0.6"), |_, _, g| {
            g.signum() * g.abs().min(0.6 / 2.0_f64.sqrt())
        });
        let decay = "optimizer.dense.weight_decay=2 optimizer.sparse.weight_decay=2";
        assert_follows(&sandbox, &with(decay), |_, w, g| g + 2.0 * w);
    }
}

#[test]
fn sync_keeps_one_digest_with_all_of_them_across_shapes_and_resumes() {
    let sandbox = Sandbox::new(&[900]);
    let settings = "optimizer.clip.global_norm=0.1 optimizer.sparse.weight_decay=0.01 optimizer.no_grad_set=fc0.b \
                    optimizer.dense.schedule={kind='cosine',decay_steps=40,warmup_steps=5}";
    sandbox.train((3, 2), settings).succeeds();
    sandbox.train((2, 3), &format!("{settings} train.epochs=2")).succeeds();
    assert_eq!(
        sandbox.digest("out"),
        sandbox.undisturbed_digest(&format!("{settings} train.epochs=2"))
    );
    sandbox.train((0, 0), "train.epochs=3").exits(2, "the training of `fc0.b`");
}

#[test]
fn frozen_weights_keep_their_values_and_their_rows_are_counted() {
    let sandbox = Sandbox::new(&[300]);
    for mode in MODES {
        sandbox
            .train(
                (2, 2),
                &format!("strategy.mode={mode} output={mode} optimizer.no_grad_set=wide"),
            )
            .succeeds();
        assert!(weights(&sandbox, mode, "wide").iter().all(|&weight| weight == 0.0));
        assert!(weights(&sandbox, mode, "embedding").iter().any(|weight| weight.abs() > 0.02));
        sandbox.assert_counts(mode, 1);
    }
    sandbox.train((0, 0), "optimizer.parameter_list=['embedding','wide']").succeeds();
    assert_eq!(
        sandbox.digest("out"),
        sandbox.undisturbed_digest("optimizer.dense.learning_rate=0")
    );
}

#[test]
fn half_async_counts_every_example_and_on_one_trainer_is_sync() {
    let sandbox = Sandbox::new(&[700, 90]);
    let summary =
        sandbox.train((2, 3), "strategy.mode=half_async train.epochs=2 output=many").json();
    assert_eq!(summary["mode"], "half_async");
    sandbox.assert_counts("many", 2);
    sandbox.train((2, 1), "strategy.mode=half_async").succeeds();
    assert_eq!(sandbox.digest("out"), sandbox.undisturbed_digest(""));
}

#[test]
fn auto_chooses_geo_only_for_plain_sgd() {
    let sandbox = Sandbox::new(&[300]);
    for (settings, mode) in [(SGD, "geo"), ("optimizer.dense.kind=sgd", "async")] {
        for (shape, epochs) in [((2, 2), 1), ((0, 0), 2)] {
            let settings =
                format!("strategy.mode=auto {settings} output={mode} train.epochs={epochs}");
            assert_eq!(sandbox.train(shape, &settings).json()["mode"], mode);
            sandbox.assert_counts(mode, epochs);
        }
    }
    let explained = sandbox.run("explain job.toml --set strategy.mode=auto").succeeds().stdout;
    assert!(explained.starts_with("mode async") && explained.contains("plain SGD"));
}
