use std::net::TcpListener;
use std::path::Path;

use rustix::process::Signal;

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
