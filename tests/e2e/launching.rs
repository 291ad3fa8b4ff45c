use std::net::TcpListener;
use std::path::Path;

use rustix::process::Signal;
use serde_json::json;

use crate::support::{OARLOCK, Running, Sandbox, await_that, cluster, free_port, is_alive};

const LONG: &str = "train.epochs=100000 checkpoint.every_steps=20";

#[test]
fn processes_start_in_any_order_and_their_ports_serve_again_at_once() {
    let (sandbox, vars) = (Sandbox::new(&[200]), cluster(2, 2));
    for (run, order) in [[3, 2, 1, 0], [0, 2, 3, 1]].into_iter().enumerate() {
        let start = |member: usize| {
            std::thread::sleep(std::time::Duration::from_millis(100));
            sandbox.start_member(&vars[member], &format!("output={run}"))
        };
        order.map(start).into_iter().for_each(|process| drop(process.wait().succeeds()));
    }
    assert_eq!(sandbox.digest("0"), sandbox.digest("1"));
}

#[test]
fn nothing_outlives_the_launcher_however_it_ends() {
    for (signal, code) in [(Signal::INT, 130), (Signal::TERM, 143), (Signal::KILL, 137)] {
        let sandbox = Sandbox::new(&[500]);
        let launcher = sandbox.start_job((2, 2), LONG);
        sandbox.await_new_checkpoint();
        launcher.signal(signal);
        launcher.wait().exits(code, "");
        await_that("the cluster to end", || !sandbox.pids().into_iter().any(is_alive));
        assert!(!sandbox.path("out/summary.json").exists());
    }
}

#[test]
fn the_launcher_shows_the_failing_process_and_passes_its_code_on() {
    let sandbox = Sandbox::new(&[10]);
    sandbox.train((2, 2), "train.epoch=1").exits(2, "did you mean `train.epochs`?");
    sandbox.train((2, 2), "data.train=absent").exits(2, "no data file matches");
    assert!(!sandbox.pids().into_iter().any(is_alive));
    sandbox.run("launch --server-num 1 --trainer-num 1 job.toml --frehs").exits(2, "--fresh");
}

#[test]
fn a_port_in_use_is_named() {
    let (sandbox, vars) = (Sandbox::new(&[10]), cluster(1, 1));
    let endpoint = &vars[0]["PADDLE_PSERVERS_IP_PORT_LIST"];
    let _holder = TcpListener::bind(endpoint).unwrap();
    sandbox.start_member(&vars[0], "").wait().exits(2, &format!("cannot listen on {endpoint}"));
}

#[test]
fn the_shell_launcher_runs_a_job() {
    let sandbox = Sandbox::new(&[200]);
    let mut command =
        sandbox.command(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/launch.sh"), "1 2 job.toml");
    Running::start(command.env("OARLOCK", OARLOCK).env("BASE_PORT", free_port().to_string()))
        .wait()
        .succeeds();
    assert_eq!(sandbox.digest("out"), sandbox.undisturbed_digest(""));
}

#[test]
fn the_example_program_runs_under_the_launcher() {
    let sandbox = Sandbox::empty();
    sandbox.write(
        "rows",
        (0..4000)
            .map(|row| format!("1 {} 1 {} 2 {} 99\n", row % 2, row % 7, 10 + row % 4))
            .collect::<String>(),
    );
    let example = Path::new(OARLOCK).with_file_name("examples").join("own_model");
    assert!(
        example.exists(),
        "run `cargo build --example own_model` first, as a plain `cargo test` does"
    );
    let mut command = sandbox.command(OARLOCK, "launch --server-num 2 --trainer-num 2");
    let done = Running::start(command.arg(example).args(["rows", "rows", "out"])).wait().succeeds();
    assert_eq!(done.stdout, "test AUC 1.0000\n");
    assert_eq!(sandbox.run("eval out/model rows").json()["auc"], 1.0);
}

#[test]
fn each_machine_starts_its_share_of_the_lists() {
    let sandbox = Sandbox::new(&[200]);
    let list = || format!("127.0.0.1:{},127.0.0.2:{}", free_port(), free_port());
    let lists = format!("--servers {} --workers {} --heter_workers {}", list(), list(), list());
    let machines = [1, 2].map(|machine| {
        let own = format!("--host 127.0.0.{machine} --log_dir log-{machine}");
        sandbox.start(&format!("launch {lists} {own} --run_mode ps-heter job.toml"))
    });
    machines.into_iter().for_each(|machine| drop(machine.wait().succeeds()));
    assert_eq!(sandbox.digest("out"), sandbox.undisturbed_digest(""));
    for (role, log) in [("servers", "server"), ("trainers", "worker"), ("heter_workers", "heter")] {
        assert_eq!(sandbox.json("log-2/pids.json")[role].as_array().unwrap().len(), 1);
        assert!(sandbox.path(&format!("log-2/{log}log.0")).exists());
    }
}

#[test]
fn heter_workers_are_told_their_stages() {
    let sandbox = Sandbox::empty();
    let mut command = sandbox.command(OARLOCK, "launch --worker_num 2 --heter_worker_num 2;1");
    Running::start(command.args([OARLOCK, "role"]).env("PADDLE_NNODES", "")).wait().succeeds();
    let [trainer, second, last] =
        ["workerlog.1", "heterlog.1", "heterlog.2"].map(|log| sandbox.json(&format!("log/{log}")));
    assert_eq!(last["heter"]["stage_sizes"], json!([2, 2, 1]));
    assert_eq!((&last["index"], &last["heter"]["stage_id"]), (&json!(4), &json!(3)));
    assert_eq!(second["heter"]["previous"], trainer["trainer_endpoints"]);
    assert_eq!(second["heter"]["next"], json!([last["current_endpoint"]]));
    assert_eq!(last["heter"]["previous"], trainer["heter"]["next"]);
}

#[test]
fn gpus_go_to_the_workers_of_gpu_stages_and_then_to_the_trainers() {
    let sandbox = Sandbox::empty();
    sandbox.write("show", "echo $CUDA_VISIBLE_DEVICES $FLAGS_selected_gpus $HETER_DEVICE_TYPE");
    let launch = |gpus: &str| {
        let flags = "--worker_num 2 --heter_worker_num 1;2 --heter_devices cpu;gpu";
        let mut command =
            sandbox.command(OARLOCK, &format!("launch {flags} --gpus {gpus} sh show"));
        Running::start(command.env("CUDA_VISIBLE_DEVICES", "4,5,6")).wait()
    };
    launch("6,4,5").succeeds();
    let logs =
        ["serverlog.0", "heterlog.0", "heterlog.1", "heterlog.2", "workerlog.0", "workerlog.1"];
    assert_eq!(
        logs.map(|log| sandbox.read(&format!("log/{log}")).trim().to_owned()),
        ["4,5,6", "4,5,6 cpu", "6 0 gpu", "4 0 gpu", "5 0 cpu", "6 0 cpu"]
    );
    launch("4,0").exits(2, "CUDA_VISIBLE_DEVICES|choose among those");
    sandbox.run("launch --heter_worker_num 1 --gpus 3 sh show").succeeds();
    assert_eq!(sandbox.read("log/heterlog.0").trim(), "3 0 gpu");
    sandbox
        .run("launch --heter_worker_num 1 --heter_devices cpu --gpus 3 job.toml")
        .exits(2, "no gpu stage");
}

#[test]
fn paddle_flags_that_cannot_be_honoured_are_refused() {
    let sandbox = Sandbox::empty();
    for (flags, words) in [
        ("", "--server-num and --trainer-num"),
        ("--server_num 1 --xpus 0,1", "CPUs and GPUs only"),
        ("--server_num 1 --gpus 0,x", "--gpus"),
        ("--server_num 1 --run_mode collective", "parameter-server jobs"),
        ("--server_num 1 --coordinator_num 1", "federated"),
        ("--server_num 1 --nnodes 2:4", "elastic"),
        ("--server_num 1 --nnodes 2", "--master"),
        ("--server_num 1 --nnodes 2 --master 127.0.0.1:1 --rank 2", "--rank is 2"),
        ("--server_num 1 --master etcd://127.0.0.1:1", "--master"),
        ("--heter_worker_num 1 --heter_devices xpu", "use cpu or gpu"),
        ("--heter_worker_num 1;1 --heter_devices cpu", "one item for each stage"),
        ("--heter_worker_num 1;0", "--heter-worker-num is 0"),
        ("--servers 127.0.0.1:0", "--servers|port"),
        ("--servers 127.0.0.1:1 --server_num 2", "count is 2"),
        ("--servers 127.0.0.1:1 --workers 127.0.0.1:1", "listed twice"),
        ("--servers 192.0.2.1:1 --workers 192.0.2.1:2", "--host"),
        ("--servers 127.0.0.1:1,192.0.2.1:1", "every role needs one"),
    ] {
        sandbox.run(&format!("launch {flags} true")).exits(2, words);
    }
}
