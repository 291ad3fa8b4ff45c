//! Jobs whose `output` is in a bucket, and the commands that read it there.

use std::net::TcpStream;
use std::path::Path;

use oarlock_coordinator::Hold;
use oarlock_storage::saved::Saved;
use oarlock_storage::store;
use rustix::process::Signal;
use serde_json::Value;

use crate::minio::{Server, command, run, start};
use crate::support::{Running, Sandbox, await_that, free_port};

const JOB: &str = "job.toml --set output=s3://logs/out";

#[test]
fn a_job_resumes_from_a_bucket_on_another_shape_and_its_model_is_read_there() {
    let sandbox = Sandbox::new(&[1000]);
    let server = Server::start(&sandbox);
    let oarlock = |line: &str| run(&sandbox, &server.endpoint, line, &[]);
    let digest = |folder: &str| oarlock(&format!("inspect {folder}")).json()["digest"].clone();
    let launch = |servers: usize, more: &str| {
        oarlock(&format!("launch --server-num {servers} --trainer-num 2 {JOB} {more}"))
    };
    launch(3, "--set checkpoint.every_steps=4").succeeds();
    let resumed =
        launch(2, "--set train.epochs=2 --set table.memory_limit=1GiB").exits(0, "resuming");
    assert!(!resumed.stderr.contains("is alive"), "the first run kept its lock");
    let expected = sandbox.undisturbed_digest("train.epochs=2");
    assert_eq!(digest("s3://logs/out/model/"), expected);
    assert!(!sandbox.path("s3:").exists());

    let keys = server.keys(&sandbox);
    let beside_checkpoints = keys.iter().filter_map(|key| key.strip_prefix("out/"));
    let beside_checkpoints = beside_checkpoints
        .filter(|key| !key.starts_with("checkpoints/") && !key.starts_with("tensorboard/"));
    assert_eq!(
        Vec::from_iter(beside_checkpoints).join(" "),
        ".lock job.toml metrics.jsonl model/manifest.json model/part-0000.bin model/part-0001.bin \
         report.html run.json summary.json"
    );
    let newest = keys.iter().rfind(|key| key.starts_with("out/checkpoints/")).unwrap();
    assert_eq!(digest(&format!("s3://logs/{}", newest.rsplit_once('/').unwrap().0)), expected);

    for read in ["predict MODEL test", "eval MODEL test", "inspect MODEL --rows wide"] {
        let [far, near] = ["s3://logs/out/model", "undisturbed/model"].map(|model| {
            let text = oarlock(&read.replace("MODEL", model)).succeeds().stdout;
            std::collections::BTreeSet::from_iter(text.lines().map(str::to_owned))
        });
        assert_eq!(far, near);
    }
    assert!(
        oarlock("compare s3://logs/out undisturbed").succeeds().stdout.contains("s3://logs/out")
    );
    for (output, from) in [("far", "s3://logs/out/model"), ("near", "undisturbed/model")] {
        oarlock(&format!("train job.toml --set output={output} --set train.init_from={from}"))
            .succeeds();
    }
    assert_eq!(sandbox.digest("far"), sandbox.digest("near"));

    oarlock(&format!("train {JOB} --fresh")).exits(0, "s3://logs/out/earlier/1");
    assert_eq!(digest("s3://logs/out/earlier/1/model"), expected);
    assert_ne!(digest("s3://logs/out/model"), expected);

    oarlock("predict s3://logs/out test").exits(2, "is a job's output");
    oarlock("inspect s3://logs/none").exits(2, "holds no model");
    oarlock("inspect s3://absent/model").exits(1, "NoSuchBucket");
    oarlock("train job.toml --set output=s3://absent/out").exits(2, "NoSuchBucket");
    oarlock(&format!("train {JOB} --set train.init_from=s3://logs/out/model")).exits(2, "lies in");
    oarlock("export s3://logs/out/model --onnx s3://logs/m.onnx").exits(2, "give a local path");
    oarlock("export s3://logs/out/model --onnx m.onnx").succeeds();
}

#[test]
fn a_damaged_object_is_named_and_an_earlier_checkpoint_is_used() {
    let sandbox = Sandbox::new(&[300]);
    let server = Server::start(&sandbox);
    let oarlock = |line: &str| run(&sandbox, &server.endpoint, line, &[]);
    let train = |epochs: u32| oarlock(&format!("train {JOB} --set train.epochs={epochs}"));
    (1..=2).for_each(|epochs| drop(train(epochs).succeeds()));
    let part = server.keys(&sandbox).into_iter().rfind(|key| key.contains("-step-")).unwrap();
    assert!(server.put(&sandbox, &format!("/{part}"), "--output copy"));
    let mut bytes = std::fs::read(sandbox.path("copy")).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    sandbox.write("copy", bytes);
    assert!(server.put(&sandbox, &format!("/{part}"), "--upload-file copy"));

    train(3).exits(0, &format!("s3://logs/{part} is damaged"));
    let model = oarlock("inspect s3://logs/out/model").json();
    assert_eq!(model["digest"], sandbox.undisturbed_digest("train.epochs=3"));
    assert!(server.keys(&sandbox).contains(&part.replace("checkpoints", "damaged")));
}

#[test]
fn an_online_job_in_a_bucket_is_followed_by_serve_and_goes_back() {
    let sandbox = Sandbox::new(&[200]);
    let server = Server::start(&sandbox);
    for day in 1..=3 {
        sandbox.write(&format!("days/2025010{day}/0000/part"), sandbox.read("part-0"));
        sandbox.write(&format!("days/2025010{day}/0000/_SUCCESS"), "");
    }
    let job = sandbox.read("job.toml").replace("part-*", "days");
    let online = "start_day = 20250101\nsplit_interval = 1440\npublish_to = 's3://logs/copy'";
    sandbox.write("job.toml", format!("{job}[online]\n{online}"));
    let oarlock = |line: &str| run(&sandbox, &server.endpoint, line, &[]);
    let digest = |folder: &str| oarlock(&format!("inspect {folder}")).json()["digest"].clone();
    let train = |day: u32| oarlock(&format!("train {JOB} --set online.end_day=2025010{day}"));

    let address = format!("127.0.0.1:{}", free_port());
    let line = format!("serve s3://logs/out/published --listen {address}");
    let serve = start(&sandbox, &server.endpoint, &line, &[]);
    await_that("serve to listen", || TcpStream::connect(&address).is_ok());
    train(3).succeeds();
    let index = server.ask(&sandbox, "/out/published/versions.json", "").unwrap();
    let index: Value = serde_json::from_str(&index).unwrap();
    let newest = index["versions"].as_array().unwrap().last().unwrap()["name"].as_str().unwrap();
    serve.await_log(&format!("serving {newest}"));
    let ready = format!("--silent --fail --max-time 30 http://{address}/readyz");
    assert!(sandbox.command("curl", &ready).output().unwrap().status.success());
    let expected = digest("s3://logs/out/model");
    assert_eq!(
        [digest("s3://logs/out/published"), digest("s3://logs/copy")],
        [expected.clone(), expected.clone()]
    );
    let donefile = server.ask(&sandbox, "/out/donefile.txt", "").unwrap();
    assert!(donefile.contains("\ts3://logs/out/checkpoints/"), "{donefile}");

    oarlock("go-back s3://logs/out 20250103").exits(0, "s3://logs/out/earlier/1");
    oarlock("inspect s3://logs/out/model").exits(2, "holds no model");
    train(3).exits(0, "day-20250103");
    assert_eq!(digest("s3://logs/out/model"), expected);
}

#[test]
fn a_save_to_a_chosen_place_passes_between_disk_and_buckets() {
    let sandbox = Sandbox::new(&[50]);
    if in_a_process_with_the_variables(&sandbox).is_none() {
        return;
    }
    // Each part is over one piece of an upload.
    sandbox.train((2, 1), "model.hidden=[2200,2200]").succeeds();
    let mut from = sandbox.path("out/model");
    let saved = Saved::open(&from).unwrap();
    let contents = saved.contents().unwrap();
    for to in ["s3://logs/a", "s3://logs/b", "s3://logs-2/c", sandbox.path("d").to_str().unwrap()] {
        let (to, notes) = (Path::new(to), Path::new(to).join("notes"));
        store::of(to).append(&notes, b"mine").unwrap();
        saved.manifest().install(&from, to).unwrap();
        assert_eq!(Saved::open(to).unwrap().contents().unwrap(), contents);
        let mut names = store::of(to).list(to).unwrap();
        names.sort();
        assert_eq!(names, ["manifest.json", "notes", "part-0000.bin", "part-0001.bin"]);
        assert!(!store::of(&from).exists(&from).unwrap());
        from = to.into();
    }
}

#[test]
fn a_successor_takes_a_frozen_job_s_lock_and_keeps_other_jobs_out() {
    let sandbox = Sandbox::new(&[300]);
    let Some(endpoint) = in_a_process_with_the_variables(&sandbox) else { return };
    let output = Path::new("s3://logs/out");
    let checkpoints = || oarlock_storage::Folders::new(output.into()).checkpoints().unwrap();
    let stranger = || run(&sandbox, &endpoint, &format!("train {JOB} --fresh"), &[]);
    let line = format!("train {JOB} --set train.epochs=100000 --set checkpoint.every_seconds=0.5");
    let first = start(&sandbox, &endpoint, &line, &[]);
    await_that("a checkpoint", || !checkpoints().is_empty());
    stranger().exits(2, "another running job");

    first.signal(Signal::STOP);
    let record = store::of(output).read(&output.join("run.json")).unwrap().unwrap();
    let run = serde_json::from_slice::<Value>(&record).unwrap()["run"].as_u64().unwrap();
    let hold = || Hold::new(oarlock_storage::Folders::new(output.into()));
    let mut successor = hold();
    successor.take_over(&[run], 1).unwrap();
    assert!(hold().take_over(&[run], 1).is_err());
    first.signal(Signal::CONT);
    first.wait().exits(1, "taken over");
    stranger().exits(2, "another running job");
    assert!(!successor.is_taken_over());

    let mut third = hold();
    third.take_over(&[run], 2).unwrap();
    assert!(successor.is_taken_over());
    drop((third, successor));
    stranger().succeeds();
}

/// The client reads its variables from the process. So this starts a server, runs the calling test
/// again with them, and gives `None` once that has passed. In that process it gives the endpoint.
fn in_a_process_with_the_variables(sandbox: &Sandbox) -> Option<String> {
    if let Ok(endpoint) = std::env::var("OARLOCK_TEST_ENDPOINT") {
        return Some(endpoint);
    }
    let (server, program) = (Server::start(sandbox), std::env::current_exe().unwrap());
    assert!(server.put(sandbox, "-2", "-X PUT"));
    let line = format!("--exact {} --nocapture", std::thread::current().name().unwrap());
    let mut again = command(sandbox, &server.endpoint, program.to_str().unwrap(), &line);
    let done = Running::start(again.env("OARLOCK_TEST_ENDPOINT", &server.endpoint)).wait();
    assert!(done.succeeds().stdout.contains("1 passed"));
    None
}
