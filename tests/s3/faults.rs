//! A server that stumbles, stays away, or lacks what a job needs.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use rustix::process::Signal;

use crate::minio::{Server, run, start};
use crate::proxy::{self, Fate};
use crate::support::{Sandbox, await_that};

const BUSY: Fate = Fate::Answered("503 Service Unavailable");
const TRAIN: &str = "train job.toml --set output=s3://logs/out";
/// Its checkpoints take several parts of an upload, and its model two.
const WIDE: &str = "model.hidden=[1500,1500]";

#[test]
fn busy_answers_and_a_stalled_read_of_data_are_outlasted() {
    let sandbox = Sandbox::new(&[500]);
    let server = Server::start(&sandbox);
    assert!(server.put(&sandbox, "/clicks", "--upload-file part-0"));
    let (mut began, stalls) = (None, Arc::new(AtomicUsize::new(0)));
    let reads = stalls.clone();
    let endpoint = proxy::start(&server.endpoint, move |request| {
        if began.get_or_insert_with(Instant::now).elapsed() < Duration::from_secs(3) {
            BUSY
        } else if request.starts_with("GET /logs/clicks") && reads.fetch_add(1, SeqCst) == 0 {
            Fate::Stalls
        } else {
            Fate::Passes
        }
    });
    run(&sandbox, &endpoint, "train job.toml --set data.train=s3://logs/clicks", &[])
        .exits(0, "waiting up to|503");
    assert!(stalls.load(SeqCst) > 1);
    assert_eq!(sandbox.digest("out"), sandbox.undisturbed_digest(""));
}

#[test]
fn every_write_may_lose_its_answer() {
    let sandbox = Sandbox::new(&[50]);
    let server = Server::start(&sandbox);
    let mut spoiled = BTreeSet::new();
    let endpoint = proxy::start(&server.endpoint, move |request| {
        let line = request.lines().next().unwrap();
        let is_write = !line.starts_with("GET") && !line.starts_with("HEAD");
        if is_write && spoiled.insert(line.to_owned()) {
            Fate::LosesItsAnswer
        } else {
            Fate::Passes
        }
    });
    run(&sandbox, &endpoint, &format!("{TRAIN} --set {WIDE}"), &[]).succeeds();
    let model = run(&sandbox, &server.endpoint, "inspect s3://logs/out/model", &[]).json();
    assert_eq!(model["digest"], sandbox.undisturbed_digest(WIDE));
}

#[test]
fn an_upload_that_a_kill_abandoned_is_aborted_by_the_next_run() {
    let sandbox = Sandbox::new(&[50]);
    let server = Server::start(&sandbox);
    let has_stalled = Arc::new(AtomicBool::new(false));
    let stalls = has_stalled.clone();
    let endpoint = proxy::start(&server.endpoint, move |request| {
        let is_second = request.contains("partNumber=2");
        stalls.fetch_or(is_second, SeqCst);
        if is_second { Fate::Stalls } else { Fate::Passes }
    });
    let line = format!("{TRAIN} --set {WIDE}");
    let job = start(&sandbox, &endpoint, &line, &[]);
    await_that("an upload's second part", || has_stalled.load(SeqCst));
    job.signal(Signal::KILL);
    job.wait();
    assert_eq!(server.uploads(&sandbox).len(), 1);

    run(&sandbox, &server.endpoint, &line, &[]).exits(0, "is alive|has no manifest");
    assert_eq!(server.uploads(&sandbox), [""; 0]);
    let keys = server.keys(&sandbox);
    let is_left =
        |key: &&String| ["/000001-", ".upload", ".partial"].iter().any(|part| key.contains(part));
    assert_eq!(keys.iter().find(is_left), None);
}

#[test]
fn an_outage_ends_a_job_only_at_the_recovery_timeout() {
    let sandbox = Sandbox::new(&[500]);
    let server = Server::start(&sandbox);
    let endpoint = proxy::start(&server.endpoint, |_| BUSY);
    let line = format!("{TRAIN} --fresh --set cluster.recovery_timeout_seconds=3");
    let began = Instant::now();
    run(&sandbox, &endpoint, &line, &[]).exits(1, "recovery_timeout_seconds");
    assert!(began.elapsed() >= Duration::from_secs(3));
}

#[test]
fn a_server_without_conditional_writes_is_refused_by_name() {
    let sandbox = Sandbox::new(&[50]);
    let server = Server::start(&sandbox);
    for (header, status) in [
        ("If-None-Match", "200 OK"),
        ("If-Match", "200 OK"),
        ("If-None-Match", "501 Not Implemented"),
    ] {
        let endpoint = proxy::start(&server.endpoint, move |request| {
            let is_conditional = request.contains(&format!("\n{}:", header.to_lowercase()));
            if is_conditional { Fate::Answered(status) } else { Fate::Passes }
        });
        run(&sandbox, &endpoint, TRAIN, &[])
            .exits(2, &format!("{endpoint} does not support conditional writes ({header})"));
        assert_eq!(server.keys(&sandbox), [""; 0]);
    }
}
