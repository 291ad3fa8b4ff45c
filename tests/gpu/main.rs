//! Whole jobs on a GPU, or on a software Vulkan driver. They fail without either.
//! Run with `cargo test --features gpu --test gpu`.

#[allow(dead_code, unused_imports)]
#[path = "../e2e/support/mod.rs"]
mod support;

use rustix::process::Signal;
use serde_json::Value;

use self::support::{OARLOCK, Running, Sandbox, await_that, deep, free_port, signal};

const GPU: &str = "train.device=gpu";

fn auc(summary: &Value) -> f64 {
    summary["test"]["auc"].as_f64().unwrap()
}

#[track_caller]
fn assert_is_from_a_gpu(summary: &Value) {
    assert!(summary["device"].as_str().is_some_and(|name| name.len() > 3), "{summary}");
}

fn trains_as_on_the_cpu(model: &str) {
    // A bias before a batch norm has no gradient but rounding, which Adam would blow up.
    let (sandbox, model) = (deep::sandbox(), format!("{model} optimizer.dense.epsilon=1e-4"));
    let [on_cpu, on_gpu] = ["cpu", "gpu"].map(|device| {
        sandbox.train((0, 0), &format!("{model} train.device={device} output={device}")).json()
    });
    println!("{model}: AUC {} on the CPU, {} on {}", auc(&on_cpu), auc(&on_gpu), on_gpu["device"]);
    assert_is_from_a_gpu(&on_gpu);
    assert!(auc(&on_cpu) > 0.78 && (auc(&on_cpu) - auc(&on_gpu)).abs() < 0.002);
    assert_eq!(on_gpu["examples"], 6400);
}

macro_rules! models {
    ($($kind:ident: $settings:literal),*) => {$(
        #[test]
        fn $kind() {
            trains_as_on_the_cpu(concat!("model.kind=", stringify!($kind), " ", $settings));
        }
    )*};
}
models!(lr: "", dnn: "model.hidden=[64,48]", wide_deep: "", deepfm: "", dcn_v2: "", dlrm: "",
    din: "model.activation=prelu", mmoe: "model.norm=layer", esmm: "");

#[test]
fn bf16_trains_as_well_and_repeats_itself() {
    let (sandbox, model) = (Sandbox::new(&[3000]), "model.hidden=[64,48] train.batch_size=32");
    let exact = sandbox.train((0, 0), &format!("{model} {GPU} output=exact")).json();
    let settings = format!("{model} {GPU} train.precision=bf16");
    let rounded = sandbox.train((1, 2), &settings).json();
    assert!(auc(&exact) > 0.78 && (auc(&exact) - auc(&rounded)).abs() < 0.002, "{exact} {rounded}");
    assert_ne!(sandbox.digest("out"), sandbox.digest("exact"));
    assert_eq!(sandbox.digest("out"), sandbox.undisturbed_digest(&settings));
}

/// Kills the process that `pid` finds in `pids.json`, once the job has come further.
fn kill(sandbox: &Sandbox, role: &str, index: usize) {
    let pid = || sandbox.json("log/pids.json")[role][index].as_u64().unwrap() as u32;
    sandbox.await_new_checkpoint();
    let victim = pid();
    signal(victim, Signal::KILL);
    await_that("a restart", || pid() != victim);
}

const LONG: &str = "train.epochs=10 train.batch_size=32 checkpoint.every_steps=10";

#[test]
fn sync_gives_one_digest_on_any_cluster_and_through_kills() {
    let sandbox = Sandbox::new(&[2000, 900]);
    let settings = format!("{GPU} {LONG} model.dropout=0.1 optimizer.clip.global_norm=0.1");
    let digest = sandbox.undisturbed_digest(&settings);
    sandbox.train((0, 0), &format!("{settings} train.threads=3 output=again")).succeeds();
    assert_eq!(sandbox.digest("again"), digest);

    let job = sandbox.start_job((3, 2), &settings);
    kill(&sandbox, "trainers", 1);
    kill(&sandbox, "servers", 0);
    assert_is_from_a_gpu(&job.wait().json());
    assert_eq!(sandbox.digest("out"), digest);
    sandbox.assert_counts("out", 10);
}

#[test]
fn async_and_geo_count_every_example_once_through_a_kill() {
    for mode in ["async", "geo strategy.k_steps=4"] {
        let sandbox = Sandbox::new(&[2000, 900]);
        let job = sandbox.start_job((2, 2), &format!("{GPU} {LONG} strategy.mode={mode}"));
        kill(&sandbox, "trainers", 1);
        let summary = job.wait().json();
        assert_is_from_a_gpu(&summary);
        assert!(auc(&summary) > 0.78, "{summary}");
        sandbox.assert_counts("out", 10);
    }
}

#[test]
fn a_heter_job_with_a_gpu_stage_survives_a_kill() {
    let sandbox = Sandbox::new(&[3000]);
    let settings = format!("{LONG} model.hidden=[8,4] model.dropout=0.1");
    let launch = |output: &str| {
        let flags = "--server-num 1 --trainer-num 2 --heter-worker-num 1;1 --heter-devices gpu;cpu";
        let set = settings.replace(' ', " --set ");
        sandbox.start(&format!("launch {flags} job.toml --set {set} --set output={output}"))
    };
    let job = launch("out");
    kill(&sandbox, "heter_workers", 0);
    let summary = job.wait().json();
    assert_is_from_a_gpu(&summary);
    let uses_gpu = |log: &str| sandbox.read(&format!("log/{log}")).contains("computing on GPU");
    assert_eq!(["heterlog.0", "heterlog.1", "workerlog.0"].map(uses_gpu), [true, false, false]);
    sandbox.assert_counts("out", 10);

    launch("whole").wait().succeeds();
    assert_eq!(sandbox.digest("out"), sandbox.digest("whole"));
    let on_cpu = sandbox.train((0, 0), &format!("{settings} output=cpu")).json();
    assert!((auc(&on_cpu) - auc(&summary)).abs() < 0.002);
}

#[test]
fn a_gpu_worker_in_bf16_outlives_a_trainer() {
    let sandbox = Sandbox::new(&[3000]);
    let settings = format!("{LONG} model.hidden=[64,48] train.epochs=4 train.precision=bf16");
    let flags = "--server-num 1 --trainer-num 2 --heter-worker-num 1;1 --heter-devices gpu;gpu";
    let job = sandbox
        .start(&format!("launch {flags} job.toml --set {}", settings.replace(' ', " --set ")));
    kill(&sandbox, "trainers", 1);
    assert!(auc(&job.wait().json()) > 0.78);
    sandbox.assert_counts("out", 4);
}

#[test]
fn heter_stages_change_no_bit_of_a_gpus_model() {
    let (sandbox, settings) = (deep::sandbox(), format!("model.kind=din train.epochs=1 {GPU}"));
    let flags = "--server-num 1 --trainer-num 1 --heter-worker-num 1;1";
    sandbox
        .run(&format!("launch {flags} job.toml --set {}", settings.replace(' ', " --set ")))
        .succeeds();
    assert_eq!(sandbox.digest("out"), sandbox.undisturbed_digest(&settings));
}

#[test]
fn checkpoints_and_models_move_between_the_devices() {
    let sandbox = Sandbox::new(&[1500]);
    let train = |epochs, device| {
        sandbox.train((0, 0), &format!("train.epochs={epochs} train.device={device}")).json()
    };
    assert_eq!(train(1, "cpu")["device"], "cpu");
    assert_is_from_a_gpu(&train(2, "gpu"));
    // With nothing left to train, the summary is the earlier run's.
    assert_is_from_a_gpu(&train(2, "cpu"));
    assert_eq!(train(3, "cpu")["device"], "cpu");
    sandbox.assert_counts("out", 3);
    sandbox.undisturbed_digest("train.epochs=3");

    let predictions = |model: &str, device: &str| {
        let done = sandbox.run(&format!("predict {model}/model test --device {device}"));
        let lines = done.exits(0, if device == "gpu" { "computing on GPU" } else { "" }).stdout;
        Vec::from_iter(lines.lines().map(|line| line.parse::<f32>().unwrap()))
    };
    let wanted = predictions("out", "cpu");
    for (found, tolerance) in
        [(predictions("out", "gpu"), 1e-5), (predictions("undisturbed", "cpu"), 1e-3)]
    {
        assert_eq!(found.len(), 1000);
        assert!(
            found.iter().zip(&wanted).all(|(found, wanted)| (found - wanted).abs() < tolerance)
        );
    }
    let scored = sandbox.run("eval out/model test --device gpu").json();
    assert!(
        (scored["auc"].as_f64().unwrap() - auc(&sandbox.json("out/summary.json"))).abs() < 1e-4
    );
}

#[test]
fn the_launchers_gpus_are_used_and_the_status_shows_their_share() {
    let (sandbox, address) = (Sandbox::new(&[2000]), format!("127.0.0.1:{}", free_port()));
    let visible = std::env::var("CUDA_VISIBLE_DEVICES").unwrap_or("0".into());
    let flags = format!("--server-num 1 --trainer-num 2 --gpus {visible} --status {address}");
    let job = sandbox.start(&format!("launch {flags} job.toml --set train.epochs=1000000"));
    await_that("time on the GPU", || {
        std::thread::sleep(std::time::Duration::from_millis(100));
        let status = sandbox.run(&format!("status {address} --json")).stdout;
        serde_json::from_str::<Value>(&status).unwrap_or_default()["time"]["gpu"].as_f64()
            > Some(0.0)
    });
    let text = sandbox.run(&format!("status {address}")).succeeds().stdout;
    assert!(text.contains("% on the GPU") && text.contains("Device"), "{text}");
    job.signal(Signal::TERM);
    job.wait();
    assert!(sandbox.read("out/report.html").contains("on the GPU"));
}

#[test]
fn a_gpu_that_cannot_be_had_is_an_error_and_nothing_is_trained() {
    let sandbox = Sandbox::new(&[100]);
    let no_driver =
        [("OARLOCK_GPU", "vulkan"), ("VK_DRIVER_FILES", "none"), ("VK_ICD_FILENAMES", "none")];
    for (variables, words) in [
        (&no_driver[..], "no GPU was found|driver"),
        (&[("CUDA_VISIBLE_DEVICES", "")], "CUDA_VISIBLE_DEVICES"),
        (&[("FLAGS_selected_gpus", "99")], "there is no GPU 99"),
        (&[("FLAGS_selected_gpus", "first")], "FLAGS_selected_gpus is \"first\""),
        (&[("OARLOCK_GPU", "metal")], "cuda or vulkan"),
    ] {
        let mut command = sandbox.command(OARLOCK, &format!("train job.toml --set {GPU}"));
        Running::start(command.envs(variables.iter().copied())).wait().exits(2, words);
        assert!(!sandbox.path("out").exists());
    }
}

#[test]
fn a_batch_too_large_for_the_gpu_is_an_error_with_the_way_out() {
    let sandbox = Sandbox::new(&[40_000]);
    let settings = "model.kind=dnn model.hidden=[65536] train.batch_size=40000 train.lanes=1";
    sandbox
        .train((0, 0), &format!("{GPU} {settings}"))
        .exits(1, "has no memory for|smaller batch_size");
}
