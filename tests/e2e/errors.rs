use crate::support::{MODES, Sandbox, cluster, with};

#[test]
fn a_mistake_in_the_job_names_its_key_and_starts_nothing() {
    let sandbox = Sandbox::new(&[10]);
    for (settings, words) in [
        ("train.epoch=2", "--set: `train.epoch`|did you mean `train.epochs`?"),
        ("epochs=2", "did you mean `train.epochs`?"),
        ("train.epochs=0", "`train.epochs` is 0|from 1"),
        ("train.batch_size=many", "`train.batch_size` is \"many\""),
        ("train.lanes=99999999999", "`train.lanes`"),
        ("strategy.mode=asyn", "did you mean \"async\"?"),
        ("strategy.mode=geo strategy.half_precision=true", "half_precision"),
        ("model.hidden=[0]", "`model.hidden`"),
        ("model.hidden=[16000,16000,16000]", "dense weights"),
        ("optimizer.dense.kind=ftrl", "`optimizer.dense.kind`"),
        ("optimizer.sparse.lr=1", "did you mean `learning_rate`?"),
        ("optimizer.dense.beta1=1", "`optimizer.dense.beta1` is 1"),
        ("optimizer.dense.learning_rate=nan", "`optimizer.dense.learning_rate`"),
        (
            "optimizer.dense.schedule={kind='cosine'}",
            "`optimizer.dense.schedule.decay_steps` is required",
        ),
        (
            "optimizer.dense.schedule={kind='noam',decay_steps=1,power=2}",
            "does not apply to a noam",
        ),
        (
            "optimizer.dense.schedule={kind='exponential',decay_steps=1,decay_rate=2}",
            "schedule.decay_rate` is 2",
        ),
        ("optimizer.sparse={kind='ftrl',schedule={warmup_steps=5}}", "is not for ftrl"),
        ("optimizer.clip={value=1,norm=1}", "`optimizer.clip.norm` does not apply"),
        ("optimizer.no_grad_set=fc0", "names `fc0`|fc0.w"),
        ("optimizer.parameter_list=[]", "leaves nothing to train"),
        ("cluster.timeout_seconds=inf", "`cluster.timeout_seconds`"),
        ("cluster.tls.key=k", "`cluster.tls.authority` is required"),
        ("data.label=x", "`data.label` does not apply to format multislot"),
        ("data.click=x", "`data.click`"),
        ("data.slots=[{name='a',kind='label',dim=2}]", "`data.slots[0].dim` does not apply"),
        ("data.slots=[{name='a',kind='label'}]", "dense or sparse"),
        ("data.train=nothing*", "no data file matches"),
        ("data.test=nothing", "no data file matches"),
        ("output.x=1", "--set output.x=1"),
        ("seed", "KEY=VALUE"),
    ] {
        sandbox.train((0, 0), settings).exits(2, words);
        assert!(!sandbox.path("out").exists(), "{settings}");
    }
    sandbox.write("job.toml", "output = \"out\"\n[data\n");
    sandbox.train((0, 0), "").exits(2, "job.toml: line 2");
    sandbox.run("train absent.toml").exits(2, "absent.toml");
    sandbox.run("predict absent test").exits(2, "absent holds no model");
}

#[test]
fn a_setting_without_effect_is_pointed_out() {
    let words =
        "`strategy.k_steps` has no effect with mode sync|`model.hidden` has no effect|only 1 lanes";
    Sandbox::new(&[10])
        .train((0, 0), "strategy.k_steps=5 model.kind=lr train.lanes=1 train.threads=2")
        .exits(0, words);
}

#[test]
fn a_bad_row_gives_file_line_and_slot_or_is_skipped_and_counted() {
    let sandbox = Sandbox::new(&[300]);
    sandbox.write("part-0", sandbox.read("part-0") + "1 0 2 0.5 1 1 3 1 abc 0\n");
    for shape in [(0, 0), (2, 2)] {
        let done = sandbox.train(shape, "").exits(1, "part-0:301|`C2`|abc");
        assert!(
            !done.stderr.contains("starting it again")
                && !sandbox.path("out/summary.json").exists()
        );
    }
    let summary = sandbox.train((2, 2), "data.max_bad_rows=1 train.epochs=2").json();
    assert!(summary["examples"] == 600 && summary["skipped_rows"] == 2, "{summary}");
    sandbox.assert_counts("out", 2);
    sandbox
        .train((0, 0), "data.max_bad_rows=0.001 output=strict")
        .exits(1, "data.max_bad_rows|part-0:301");
}

#[test]
fn a_value_that_is_not_finite_stops_the_job_and_reaches_no_checkpoint() {
    let sandbox = Sandbox::new(&[2000]);
    for mode in MODES {
        let optimizers = "optimizer.dense={kind='sgd',learning_rate=1e30} optimizer.sparse={kind='sgd',learning_rate=1e30}";
        sandbox
            .train((2, 2), &format!("strategy.mode={mode} {optimizers} checkpoint.every_steps=1"))
            .exits(1, "not finite|`|learning rate");
        for checkpoint in sandbox.checkpoints() {
            assert!(
                !sandbox
                    .run(&format!("inspect {checkpoint} --rows embedding"))
                    .succeeds()
                    .stdout
                    .contains("null")
            );
        }
        std::fs::remove_dir_all(sandbox.path("out")).unwrap();
    }
}

#[test]
fn a_trainer_with_another_program_is_refused_and_the_job_goes_on() {
    let (sandbox, vars) = (Sandbox::new(&[100]), cluster(1, 1));
    let server = sandbox.start_member(&vars[0], "");
    sandbox
        .start_member(&vars[1], "model.embedding_dim=5")
        .wait()
        .exits(2, "program differs|[5]|[4]");
    sandbox
        .start_member(&with(&vars[1], "TRAINING_ROLE", "WORKER"), "")
        .wait()
        .exits(2, "TRAINING_ROLE");
    sandbox.start_member(&vars[1], "").wait().succeeds();
    server.wait().succeeds();
}

#[test]
fn every_wait_ends_and_names_who_is_missing() {
    let (sandbox, settings) = (Sandbox::new(&[100]), "cluster.recovery_timeout_seconds=1");
    let vars = cluster(2, 2);
    sandbox.start_member(&vars[2], settings).wait().exits(1, "server 0, server 1 did not answer");
    sandbox.start_member(&vars[1], settings).wait().exits(1, "server 0 did not answer");
    sandbox.start_member(&vars[0], settings).wait().exits(1, "trainer|server 1");
}

#[test]
fn a_device_or_precision_that_cannot_be_had_is_refused() {
    let sandbox = Sandbox::new(&[100]);
    sandbox.train((0, 0), "train.device=tpu").exits(2, "train.device|cpu, gpu, or gpu:N");
    sandbox.train((0, 0), "train.precision=f8").exits(2, "train.precision|bf16");
    let cause = if cfg!(feature = "gpu") { "GPU" } else { "--features gpu" };
    sandbox
        .train((1, 1), "train.device=gpu:999")
        .exits(2, &format!("cannot compute on a GPU|{cause}"));
    assert!(sandbox.checkpoints().is_empty());
    assert_eq!(sandbox.train((0, 0), "").json()["device"], "cpu");
    sandbox.run("eval out/model test --device gpu:999").exits(2, "cannot compute on a GPU");
}
