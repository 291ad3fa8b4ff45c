//! A server whose model changes under it.

use std::collections::BTreeMap;
use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};

use super::cases::{case, predictions};
use super::client::{Server, by_row};
use crate::online::{deliver_days, names, online_job};
use crate::support::{Sandbox, await_that};

/// Three days' bases and deltas in `out/published`, and a request with ids of every day.
fn published() -> (Sandbox, Vec<String>, Value) {
    let sandbox = online_job();
    deliver_days(&sandbox, 1..=3);
    sandbox
        .train((2, 1), "online.end_day=20250103 online.base_every_days=2 online.keep_bases=9")
        .succeeds();
    let ids = || (0..90).map(|at| (at % 20, 100 + at % 30, 1000 * (1 + at % 3) + at));
    let line = |(user, item, fresh)| format!("1 0 2 0.5 1 1 {user} 1 {item} 1 {fresh}\n");
    sandbox.write("test", ids().map(line).collect::<String>());
    let rows = Vec::from_iter(
        ids().map(|(user, item, fresh)| json!({ "C1": user, "C2": item, "C3": fresh })),
    );
    let names = names(&sandbox, "out");
    fs::rename(sandbox.path("out/published/versions.json"), sandbox.path("all.json")).unwrap();
    (sandbox, names, json!({ "context": { "price": [0.5, 1] }, "rows": rows }))
}

/// Makes the index list the first versions.
fn list(sandbox: &Sandbox, count: usize) {
    let mut index = sandbox.json("all.json");
    index["versions"].as_array_mut().unwrap().truncate(count);
    sandbox.write("next.json", index.to_string());
    fs::rename(sandbox.path("next.json"), sandbox.path("out/published/versions.json")).unwrap();
}

/// Doing it again undoes it.
fn flip_last_byte(sandbox: &Sandbox, folder: &str) {
    let name = format!("{folder}/part-0000.bin");
    let mut bytes = fs::read(sandbox.path(&name)).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    sandbox.write(&name, bytes);
}

struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

#[test]
fn every_answer_is_wholly_of_the_version_that_it_names() {
    let (sandbox, names, request) = published();
    let expected = BTreeMap::from_iter(
        names
            .iter()
            .map(|name| (name.as_str(), predictions(&sandbox, &format!("out/published/{name}")))),
    );
    let server = Server::start(&sandbox, "out/published", "");
    let pinned = Server::start(&sandbox, &format!("out/published/{}", names[1]), "");
    assert_eq!(server.call("GET /readyz", "", "").0, 503);
    assert_eq!(server.call("POST /predict", "", &request.to_string()).0, 503);
    list(&sandbox, 1);
    server.await_version(&names[0]);
    let check = |server: &Server| {
        let answer = server.predict(&request);
        let version = answer["model_version"].as_str().unwrap();
        assert!(by_row(&[&answer["scores"]]) == expected[version], "{version}");
        version.to_owned()
    };
    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let _done = SetOnDrop(&is_done);
        scope.spawn(|| {
            while !is_done.load(Ordering::Relaxed) {
                check(&server);
            }
        });
        // One at a time, back as `go-back` goes, and then many at once.
        for count in (2..=names.len()).chain([1, names.len()]) {
            list(&sandbox, count);
            server.await_version(&names[count - 1]);
            assert_eq!(check(&server), names[count - 1]);
        }
    });
    assert_eq!(check(&pinned), names[1]);
    assert!(predictions(&sandbox, "out/published") == expected[names.last().unwrap().as_str()]);
    assert_eq!(
        sandbox.inspect("out/published"),
        sandbox.inspect(&format!("out/published/{}", names.last().unwrap()))
    );
}

#[test]
fn a_damaged_version_or_a_vanished_folder_leaves_the_old_one_serving() {
    let (sandbox, names, request) = published();
    list(&sandbox, 1);
    let server = Server::start(&sandbox, "out/published", "");
    let before = server.predict(&request);
    let second = format!("out/published/{}", names[1]);
    flip_last_byte(&sandbox, &second);
    list(&sandbox, 3);
    server.process.await_log(&format!("{second}/part-0000.bin is damaged"));
    assert_eq!(server.predict(&request), before);
    assert_eq!(Server::start(&sandbox, "out/published", "").predict(&request), before);

    fs::rename(sandbox.path("out"), sandbox.path("away")).unwrap();
    server.process.await_log("holds no model now");
    assert_eq!(server.predict(&request), before);
    fs::rename(sandbox.path("away"), sandbox.path("out")).unwrap();
    flip_last_byte(&sandbox, &second);
    server.await_version(&names[2]);

    fs::remove_dir_all(sandbox.path(&format!("out/published/{}", names[2]))).unwrap();
    server.process.await_log("manifest.json is damaged: it is missing");
    assert_eq!(server.predict(&request)["model_version"], names[2]);
}

#[test]
fn a_model_folder_is_withdrawn_if_damaged_and_taken_up_when_replaced() {
    let (sandbox, rows) = case("libsvm");
    sandbox.train((0, 0), "").succeeds();
    flip_last_byte(&sandbox, "out/model");
    let (server, request) = (Server::start(&sandbox, "out/model", ""), json!({ "rows": rows }));
    assert!(server.call("POST /predict", "", &request.to_string()).0 >= 500);
    server.process.await_log("no longer served");
    await_that("a failing probe", || server.call("GET /readyz", "", "").0 == 503);

    let mut version = Value::Null;
    for epochs in [2, 3] {
        sandbox.train((0, 0), &format!("train.epochs={epochs}")).succeeds();
        let current = || server.call("GET /readyz", "", "").1["model_version"].clone();
        await_that("the new model", || current() != version);
        version = current();
        assert!(
            by_row(&[&server.predict(&request)["scores"]]) == predictions(&sandbox, "out/model")
        );
    }
}
