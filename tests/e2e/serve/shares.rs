//! Fronts, and the holders that they gather rows from.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rustix::process::Signal;
use serde_json::json;

use super::Server;
use super::cases::case;
use crate::support::{OARLOCK, Sandbox, await_that, free_port};

fn start(sandbox: &Sandbox, model: &str, port: u16, flags: &str) -> Server {
    Server::of(
        &mut sandbox.command(OARLOCK, &format!("serve {model} --listen 127.0.0.1:{port} {flags}")),
    )
}

fn front(sandbox: &Sandbox, model: &str, ports: &[u16]) -> Server {
    // The names must be looked up while its one thread waits for them.
    let addresses = Vec::from_iter(ports.iter().map(|port| format!("localhost:{port}")));
    start(sandbox, model, 0, &format!("--threads 1 --holders {}", addresses.join(",")))
}

fn await_readiness(server: &Server, words: &str) {
    await_that(words, || server.call("GET /readyz", "", "").1.to_string().contains(words));
}

#[test]
fn three_shares_give_the_scores_of_one_process() {
    let ((sandbox, rows), ports) = (case("csv"), [(); 3].map(|()| free_port()));
    sandbox.train((2, 1), "").succeeds();
    let (request, front) = (json!({ "rows": rows }), front(&sandbox, "out/model", &ports));
    let holder = |at: usize, count| {
        start(&sandbox, "out/model", ports[at], &format!("--share {at}/{count}"))
    };
    await_readiness(&front, "no holder answers");
    let (first, _second, wrong) = (holder(0, 3), holder(1, 3), holder(2, 4));
    await_readiness(&front, "give all the same count");
    drop(wrong);
    await_readiness(&front, "no holder has share 2/3");
    let third = holder(2, 3);
    await_readiness(&front, "model_version");
    assert_eq!(front.predict(&request), Server::start(&sandbox, "out/model", "").predict(&request));
    assert_eq!(first.call("POST /predict", "", "{}").0, 404);
    assert_eq!(first.call("POST /rows", "", "{}\n").0, 400);
    drop(third);
    let (status, answer) = front.call("POST /predict", "", &request.to_string());
    assert!(status == 503 && answer.to_string().contains("share 2/3"), "{answer}");
    await_readiness(&front, "no holder has share 2/3");
    sandbox.run("serve out/model --share 3/3").exits(2, "INDEX/COUNT");
}

#[test]
fn no_request_fails_or_mixes_versions_while_holders_die_and_freeze() {
    let (sandbox, ports) = (Sandbox::new(&[200; 4]), [(); 4].map(|()| free_port()));
    for part in 0..4 {
        let folder = format!("days/20260301/{:02}00", 6 * part);
        sandbox.write(&format!("{folder}/part"), sandbox.read(&format!("part-{part}")));
        sandbox.write(&format!("{folder}/_SUCCESS"), "");
    }
    sandbox
        .train(
            (2, 1),
            "data.train=days online={start_day=20260301,end_day=20260301,split_interval=360}",
        )
        .succeeds();
    let versions =
        sandbox.json("out/published/versions.json")["versions"].as_array().unwrap().clone();
    let rows = (0..20).map(|id| json!({ "price": [0.5, 1], "C1": id, "C2": 100 + id, "C3": [] }));
    let request = json!({ "rows": Vec::from_iter(rows) });
    let expected = Vec::from_iter(versions.iter().map(|version| {
        let folder = format!("out/published/{}", version["name"].as_str().unwrap());
        Server::start(&sandbox, &folder, "").predict(&request)
    }));
    let list = |count: usize| {
        sandbox.write("next", json!({ "versions": versions[..count] }).to_string());
        std::fs::rename(sandbox.path("next"), sandbox.path("out/published/versions.json")).unwrap();
    };
    list(1);
    let holder =
        |at: usize| start(&sandbox, "out/published", ports[at], &format!("--share {}/2", at % 2));
    let (mut holders, front) = ([0, 1, 2, 3].map(holder), front(&sandbox, "out/published", &ports));
    let publish = |count: usize| {
        list(count);
        front.await_version(versions[count - 1]["name"].as_str().unwrap());
    };
    publish(1);
    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let start = std::time::Instant::now();
            while !is_done.load(Relaxed) && start.elapsed().as_secs() < 120 {
                assert!(expected.contains(&front.predict(&request)));
            }
        });
        holders[0].process.signal(Signal::KILL);
        publish(2);
        holders[0] = holder(0);
        holders[1].process.signal(Signal::STOP);
        publish(3);
        holders[2].process.signal(Signal::KILL);
        publish(4);
        is_done.store(true, Relaxed);
    });
    assert_eq!(front.predict(&request), expected[3]);
}
