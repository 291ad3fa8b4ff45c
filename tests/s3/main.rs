//! `s3://` paths, against MinIO on loopback. Run by name, with `minio` on the `PATH` or in `MINIO`:
//! `cargo test --test s3`. This file has the tests of input and publishing.

mod faults;
mod minio;
mod output;
mod proxy;
#[allow(dead_code, unused_imports)]
#[path = "../e2e/support/mod.rs"]
mod support;

use std::net::TcpListener;

use minio::{Server, run, start};
use support::{Sandbox, free_port};

#[test]
fn objects_train_and_predict_as_files_do() {
    let sandbox = Sandbox::new(&[3000, 500]);
    let server = Server::start(&sandbox);
    assert!(sandbox.command("gzip", "--keep part-1").status().unwrap().success());
    sandbox.write("t.parquet", include_bytes!("../fixtures/v1/parquet/train.parquet"));
    for (key, file) in [
        ("/clicks/a%20b", "part-0"),
        ("/clicks/day-2/part.gz", "part-1.gz"),
        ("/clicks/_SUCCESS", "job.toml"),
        ("/clicks-old", "job.toml"),
        ("/test", "test"),
        ("/table/t.parquet", "t.parquet"),
    ] {
        assert!(server.put(&sandbox, key, &format!("--upload-file {file}")), "{key}");
    }
    let oarlock = |line: &str| run(&sandbox, &server.endpoint, line, &[]);
    let expected = sandbox.undisturbed_digest("data.train=['part-0','part-1']");
    for (output, program, files) in [
        ("folder", "train", "s3://logs/clicks"),
        ("glob", "launch --server-num 2 --trainer-num 2", "s3://logs/click?/*"),
    ] {
        oarlock(&format!("{program} job.toml --set data.train={files} --set output={output}"))
            .succeeds();
        assert_eq!(sandbox.digest(output), expected);
    }
    let predict = |file: &str| oarlock(&format!("predict glob/model {file}")).succeeds().stdout;
    assert_eq!(predict("s3://logs/test"), predict("test"));

    oarlock("train job.toml --set data.train=s3://logs/test --set data.cache_limit=1").succeeds();

    let job = "[data]\ntrain = 't.parquet'\nformat = 'parquet'\nlabel = 'bought'\ncache_limit = 1";
    sandbox.write("table.toml", job);
    oarlock("train table.toml --set output=near").succeeds();
    oarlock("train table.toml --set output=far --set data.train=s3://logs/table/").succeeds();
    assert_eq!(sandbox.digest("far"), sandbox.digest("near"));

    let train = |files: &str| format!("train job.toml --set data.train={files}");
    assert!(server.put(&sandbox, "/delta/_delta_log/0.json", "--upload-file test"));
    oarlock(&train("s3://logs/delta/")).exits(2, "Delta Lake");
    oarlock(&train("s3://logs/none-*")).exits(2, "no data file matches `s3://logs/none-*`");
    oarlock(&train("s3://absent/clicks")).exits(1, "cannot read s3://absent/clicks|NoSuchBucket");
    let wrong = [("AWS_SECRET_ACCESS_KEY", "a-wrong-secret")];
    let refused = run(&sandbox, &server.endpoint, &train("s3://logs/test"), &wrong);
    assert!(!refused.exits(1, "SignatureDoesNotMatch|credentials").stderr.contains("wrong-secret"));
}

#[test]
fn an_online_job_reads_from_a_bucket_and_publishes_to_one() {
    let sandbox = Sandbox::new(&[300]);
    let server = Server::start(&sandbox);
    sandbox.write("empty", "");
    // Enough rows for an upload in parts.
    let rows = (0..3000).map(|row| {
        (0..40).fold(format!("1 {} 2 0 0 1 1 1 2 40", row % 2), |line, at| {
            format!("{line} {}", 1000 + 40 * row + at)
        }) + "\n"
    });
    sandbox.write("large", rows.collect::<String>());
    for (day, file) in [(1, "part-0"), (2, "part-0"), (3, "large")] {
        for (name, file) in [("part", file), ("_SUCCESS", "empty")] {
            assert!(server.put(
                &sandbox,
                &format!("/days/2025010{day}/0000/{name}"),
                &format!("--upload-file {file}")
            ));
        }
    }
    let job = sandbox.read("job.toml").replace("part-*", "s3://logs/days");
    let online = "start_day = 20250101\nsplit_interval = 720\nlate = 'skip'\nlate_after_seconds = 0.001\ndata_sleep_second = 0.01\nkeep_bases = 2";
    sandbox.write("job.toml", format!("{job}[online]\n{online}\npublish_to = 's3://logs/models'"));
    let train = |settings: &str| {
        run(
            &sandbox,
            &server.endpoint,
            &format!("train job.toml --set online.end_day={settings}"),
            &[],
        )
    };
    assert_eq!(train("20250103").json()["examples"], 3600);

    let get = |key: &str| {
        server.put(
            &sandbox,
            &format!("/models/{key}"),
            &format!("--create-dirs --output copy/{key}"),
        )
    };
    assert!(
        get("versions.json")
            && get("base_donefile.txt")
            && !get("00000002-20250102-base/manifest.json")
    );
    assert_eq!(sandbox.read("copy/versions.json"), sandbox.read("out/published/versions.json"));
    assert!(
        sandbox.read("copy/base_donefile.txt").contains("s3://logs/models/00000006-20250104-base")
    );
    for name in ["00000004-20250103-base", "00000005-20250103-0000-delta"] {
        assert!(get(&format!("{name}/manifest.json")) && get(&format!("{name}/part-0000.bin")));
    }
    assert!(
        sandbox.path("copy/00000005-20250103-0000-delta/part-0000.bin").metadata().unwrap().len()
            > 5 << 20
    );
    assert_eq!(
        sandbox.inspect("copy/00000005-20250103-0000-delta")["digest"],
        sandbox.digest("out")
    );
    train("20250101 --set output=other").exits(1, "which this `output` did not publish");
}

#[test]
fn an_object_that_is_replaced_during_a_job_stops_it() {
    let sandbox = Sandbox::new(&[500]);
    let server = Server::start(&sandbox);
    assert!(server.put(&sandbox, "/clicks", "--upload-file part-0"));
    let line = "train job.toml --set data.train=s3://logs/clicks --set train.epochs=1000000 \
                --set checkpoint.every_steps=10";
    let job = start(&sandbox, &server.endpoint, line, &[]);
    sandbox.await_new_checkpoint();
    sandbox.write("same-size", sandbox.read("part-0").replace("1 0 2 ", "1 1 2 "));
    assert!(server.put(&sandbox, "/clicks", "--upload-file same-size"));
    job.wait().exits(1, "s3://logs/clicks|replaced or removed");
}

#[test]
fn an_absent_or_silent_server_and_bad_settings_are_explained() {
    let sandbox = Sandbox::new(&[]);
    let line =
        "train job.toml --set data.train=s3://logs/clicks --set cluster.recovery_timeout_seconds=3";
    let closed = format!("http://127.0.0.1:{}", free_port());
    run(&sandbox, &closed, line, &[]).exits(1, "refused|AWS_ENDPOINT_URL");
    run(&sandbox, "127.0.0.1:1", line, &[]).exits(2, "write it as https://HOST:PORT");
    run(&sandbox, &closed, line, &[("AWS_ACCESS_KEY_ID", "key\n")]).exits(2, "AWS_ACCESS_KEY_ID");

    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let silent = format!("http://{}", listener.local_addr().unwrap());
    let impatient = format!("{line} --set data.timeout_seconds=0.5");
    run(&sandbox, &silent, &impatient, &[]).exits(1, "silent for 0.5 s");
}
