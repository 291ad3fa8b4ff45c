//! The status, the metrics, JSON logs and `compare`.

use std::io::{Read, Write};
use std::net::TcpStream;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{OARLOCK, Running, Sandbox, await_that, free_port, signal};

const ENDLESS: &str = "job.toml --set train.epochs=1000000 --set checkpoint.every_steps=200";

/// The code and the body, or 0 if nothing listens.
fn get(address: &str, path: &str, authorization: &str) -> (u16, String) {
    let Ok(mut stream) = TcpStream::connect(address) else { return (0, String::new()) };
    write!(stream, "GET {path} HTTP/1.1\r\nHost: test\r\nAuthorization: {authorization}\r\n\r\n")
        .unwrap();
    let mut answer = String::new();
    stream.read_to_string(&mut answer).unwrap();
    (answer[9..12].parse().unwrap(), answer.split_once("\r\n\r\n").unwrap().1.into())
}

#[track_caller]
fn await_status(address: &str, what: &str, is_so: impl Fn(&Value) -> bool) -> Value {
    let mut status = Value::Null;
    await_that(what, || {
        std::thread::sleep(std::time::Duration::from_millis(50));
        status = serde_json::from_str(&get(address, "/status.json", "").1).unwrap_or_default();
        is_so(&status)
    });
    status
}

fn says(words: &str) -> impl Fn(&Value) -> bool {
    move |status| status["verdict"].as_str().is_some_and(|verdict| verdict.contains(words))
}

fn figure(metrics: &str, name: &str) -> f64 {
    let value = metrics.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
    value.map_or(0.0, |value| value.parse().unwrap())
}

#[test]
fn a_cluster_shows_every_process_and_names_the_one_that_holds_it_up() {
    let (sandbox, address) = (Sandbox::new(&[2000]), format!("127.0.0.1:{}", free_port()));
    let flags = format!("--server-num 2 --trainer-num 2 --status {address} --metrics 127.0.0.1:0");
    let job = sandbox.start(&format!("launch {flags} {ENDLESS} --set cluster.timeout_seconds=100"));
    let status = await_status(&address, "all to work", |status| {
        let is_measured = |at: usize, key: &str| status["processes"][at][key].as_f64() > Some(0.0);
        is_measured(1, "rows")
            && is_measured(2, "examples_per_second")
            && is_measured(3, "examples_per_second")
            && status["checkpoints"][0].is_object()
            && status["curve"][0].is_object()
    });
    let processes = status["processes"].as_array().unwrap();
    let rows: u64 = processes[..2].iter().map(|server| server["rows"].as_u64().unwrap()).sum();
    assert_eq!((processes.len(), rows), (4, 2 * sandbox.counts.len() as u64));
    assert_eq!(
        (status["lanes"].as_array().unwrap().len(), &status["staleness"]["max"]),
        (4, &json!(0))
    );
    let text = sandbox.run(&format!("status {address}")).succeeds().stdout;
    assert!(
        ["server 1", "trainer 1", "lane 3", "-step-", "waiting for servers"]
            .iter()
            .all(|words| text.contains(words)),
        "{text}"
    );
    assert_eq!(
        sandbox.run(&format!("status http://{address}/ --json")).json()["summary"]["mode"],
        "sync"
    );

    let targets = sandbox.json("log/targets.json");
    let names = [
        "job_examples",
        "server_rows",
        "trainer_examples_total",
        "trainer_computing_seconds_total",
    ];
    for (target, name) in targets.as_array().unwrap().iter().zip(names) {
        let address = target["targets"][0].as_str().unwrap();
        assert_eq!(get(address, "/healthz", ""), (200, "ok\n".into()));
        assert!(
            figure(&get(address, "/metrics", "").1, &format!("oarlock_{name}")) > 0.0,
            "{name}"
        );
    }
    sandbox
        .run(&format!("status {}", targets[1]["targets"][0].as_str().unwrap()))
        .exits(1, "only the coordinator");

    let pids = sandbox.pids();
    for (pid, words) in [
        (pids[3], "trainer 1 is holding up the step, and"),
        (pids[1], "server 1 is holding up the step, and"),
    ] {
        signal(pid, Signal::STOP);
        await_status(&address, words, says(words));
        signal(pid, Signal::CONT);
    }

    // Server 0's successor takes the port, and the curve so far.
    signal(pids[0], Signal::KILL);
    let later = await_status(&address, "the restart", |status| {
        status["summary"]["restarts"].as_u64() > Some(0) && status["curve"][0].is_object()
    });
    assert_eq!(later["curve"][0], status["curve"][0]);
    job.signal(Signal::TERM);
    job.wait();
    sandbox.run(&format!("status {address}")).exits(1, "is the job running");
}

#[test]
fn async_shows_its_staleness_and_all_but_the_health_check_need_the_token() {
    let (sandbox, address) = (Sandbox::new(&[2000]), format!("127.0.0.1:{}", free_port()));
    let with_token =
        |line: &str| Running::start(sandbox.command(OARLOCK, line).env("OARLOCK_TOKEN", "secret"));
    let job = with_token(&format!("train {ENDLESS} --set strategy.mode=async --status {address}"));
    job.await_log(&format!("status at http://{address}/"));
    assert_eq!(get(&address, "/healthz", "").0, 200);
    // "anyone:secret" and "anyone:other"
    for (authorization, code) in [
        ("", 401),
        ("Bearer other", 401),
        ("Basic YW55b25lOm90aGVy", 401),
        ("Bearer secret", 200),
        ("Basic YW55b25lOnNlY3JldA==", 200),
    ] {
        ["/", "/status.json", "/metrics"]
            .iter()
            .for_each(|path| assert_eq!(get(&address, path, authorization).0, code));
    }
    await_that("stale batches", || {
        figure(&get(&address, "/metrics", "Bearer secret").1, "oarlock_job_staleness") > 0.0
    });
    sandbox.run(&format!("status {address}")).exits(1, "OARLOCK_TOKEN");
    with_token(&format!("status {address}")).wait().succeeds();
    sandbox
        .run(&format!("train job.toml --set output=other --status {address}"))
        .exits(2, "cannot listen|--status");
    sandbox.run("train job.toml --status 8000").exits(2, "HOST:PORT");
    job.signal(Signal::INT);
    job.wait();
    assert!(sandbox.read("out/report.html").contains("training, async"));
}

#[test]
fn a_frozen_async_trainer_is_named_although_its_batches_wait_and_the_speed_falls() {
    let (sandbox, address) = (Sandbox::new(&[20_000]), format!("127.0.0.1:{}", free_port()));
    let settings = "--set cluster.timeout_seconds=100 --set strategy.mode=async --set strategy.max_staleness=63";
    let shape = "--server-num 1 --trainer-num 1";
    let job = sandbox.start(&format!("launch {shape} --status {address} {ENDLESS} {settings}"));
    await_status(&address, "progress", |status| status["curve"][0].is_object());
    let speed = || figure(&get(&address, "/metrics", "").1, "oarlock_job_examples_per_second");
    let (before, trainer) = (speed(), sandbox.pids()[1]);
    signal(trainer, Signal::STOP);
    await_status(&address, "the silence", says("trainer 0 has sent nothing"));
    await_that("the speed to fall", || speed() < before / 2.0);
    signal(trainer, Signal::CONT);
    job.signal(Signal::TERM);
    job.wait();
}

#[test]
fn on_request_every_line_of_the_log_is_json() {
    let sandbox = Sandbox::new(&[500]);
    let lines = |log: &str| {
        Vec::from_iter(log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()))
    };
    let launched = sandbox.run(
        "launch --log-format json --status 127.0.0.1:0 --server-num 1 --trainer-num 1 job.toml",
    );
    let log = lines(&launched.succeeds().stderr);
    assert!(
        log.iter().any(|line| line["process"] == "trainer 0"
            && line["examples"] == 500
            && line["loss"].is_f64()),
        "{log:?}"
    );
    assert_eq!(lines(&sandbox.read("log/serverlog.0"))[0]["level"], "info");

    let with_format = |format| {
        Running::start(
            sandbox.command(OARLOCK, "train absent.toml").env("OARLOCK_LOG_FORMAT", format),
        )
        .wait()
    };
    assert_eq!(lines(&with_format("json").exits(2, "absent.toml").stderr)[0]["level"], "error");
    with_format("xml").exits(2, "OARLOCK_LOG_FORMAT|text or json");
}

#[test]
fn compare_shows_only_the_settings_that_differ() {
    let sandbox = Sandbox::new(&[500]);
    let first = sandbox.train((0, 0), "output=a").json();
    sandbox.train((0, 0), "output=b seed=2 model.hidden=[4,4]").succeeds();
    sandbox.write("unfinished/job.toml", sandbox.read("a/job.toml"));
    let runs = sandbox.run("compare a b unfinished --json").json();
    assert_eq!(runs[1]["settings"], json!({ "seed": 2, "model.hidden": [4, 4] }));
    assert_eq!(
        (&runs[0]["metrics"]["test.auc"], &runs[2]["metrics"]),
        (&first["test"]["auc"], &json!({ "finished": false }))
    );

    let text = sandbox.run("compare a b").succeeds().stdout;
    let lines =
        Vec::from_iter(text.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ")));
    assert_eq!(lines[..3], ["a b", "model.hidden [8] [4,4]", "seed 1 2"]);
    assert!(text.contains(&format!("{:.4}", first["test"]["auc"].as_f64().unwrap())));
    sandbox.run("compare a a/model").exits(2, "a/model holds no run");
    sandbox.write("b/summary.json", "{");
    sandbox.run("compare a b").exits(1, "b/summary.json");
}
