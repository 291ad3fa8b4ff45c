//! The data formats and sources, from a job file to a model.

use std::fmt::Write;

use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use rustix::process::Signal;

use crate::support::{Sandbox, await_that, is_alive};

const IN_ORDER: &str = "train.lanes=1 train.shuffle=false";
const SLOTS: &str =
    r#"slots = [{ name = "y", kind = "label" }, { name = "", kind = "sparse", count = 2 }]"#;

/// A label that follows the first of two ids, but for one row in five.
fn rows(count: usize) -> Vec<(u8, u64, u64)> {
    let mut random = SmallRng::seed_from_u64(count as u64);
    let row = |_| {
        let user = random.random_range(0..40);
        (u8::from((user % 2 == 0) ^ random.random_bool(0.2)), user, random.random_range(100..120))
    };
    (0..count).map(row).collect()
}

fn text(rows: &[(u8, u64, u64)], line: impl Fn(u8, u64, u64) -> String) -> String {
    rows.iter().map(|&(y, user, item)| line(y, user, item) + "\n").collect()
}

fn write_job(sandbox: &Sandbox, data: &str) {
    sandbox.write("job.toml", format!("output = 'out'\n[data]\ntrain = 'train'\n{data}\n"));
}

#[test]
fn every_format_of_ids_trains_the_same_model() {
    let (sandbox, rows) = (Sandbox::empty(), rows(600));
    let multislot = text(&rows, |y, user, item| format!("1 {y} 1 {user} 1 {item}"));
    sandbox.write("convert.sh", "awk '{ print 1, $1, 1, $2, 1, $3 }'");
    sandbox.write("remote/part", &multislot);
    let hdfs = "hdfs = { list = 'echo', cat = 'f() { cat \"remote${1#hdfs:}\"; }; f' }";
    let jobs = [
        (format!("format = 'multislot'\n{SLOTS}"), multislot, ""),
        (format!("format = 'multislot'\n{SLOTS}\n{hdfs}"), String::new(), "data.train=hdfs:/part"),
        (
            format!("format = 'multislot'\n{SLOTS}\npipe_command = 'sh convert.sh'"),
            text(&rows, |y, user, item| format!("{y} {user} {item}")),
            "",
        ),
        (
            format!("format = 'slot'\n{SLOTS}"),
            text(&rows, |y, user, item| format!("{item}:2 {y}:y {user}:1")),
            "",
        ),
        (
            "format = 'libsvm'".into(),
            text(&rows, |y, user, item| format!("{y} {user}:1 {item}:1")),
            "",
        ),
        (
            "format = 'libffm'".into(),
            text(&rows, |y, user, item| format!("{y} 1:{item}:1 0:{user}:1")),
            "",
        ),
    ];
    let mut digests = Vec::new();
    for (index, (data, text, settings)) in jobs.into_iter().enumerate() {
        write_job(&sandbox, &data);
        sandbox.write("train", text);
        // Servers work out the inputs for themselves.
        let shape = if data.contains("lib") { (2, 1) } else { (0, 0) };
        sandbox.train(shape, &format!("{IN_ORDER} {settings} output=out{index}")).succeeds();
        digests.push(sandbox.digest(&format!("out{index}")));
    }
    assert_eq!(digests, vec![digests[0].clone(); 6]);
}

#[test]
fn a_feature_s_value_scales_its_part_in_the_score() {
    let sandbox = Sandbox::empty();
    write_job(&sandbox, "format = 'libsvm'");
    // Only the value's sign tells the label.
    sandbox.write("train", "+1 7:0.5\n-1 7:-0.5\n".repeat(500));
    sandbox.write("rows", "7:0\n7:0.5\n7:1\n");
    sandbox.train((0, 0), "model.kind=lr").succeeds();
    let scores = sandbox.run("predict out/model rows").succeeds().stdout;
    let logit = |line: &str| line.parse::<f64>().map(|score| (score / (1.0 - score)).ln()).unwrap();
    let logits: Vec<f64> = scores.lines().map(logit).collect();
    let (half, whole) = (logits[1] - logits[0], logits[2] - logits[0]);
    assert!(half > 0.01 && (whole / half - 2.0).abs() < 0.01, "{logits:?}");
}

#[test]
fn a_sorted_file_trains_as_well_as_a_shuffled_one() {
    let sandbox = Sandbox::empty();
    write_job(&sandbox, "test = 'test'\nformat = 'csv'\nlabel = 'y'\nignore = 'note'");
    // The notes make the file several windows long, so that it is never all in memory.
    let write = |name: &str, rows: &[(u8, u64, u64)]| {
        let mut csv = String::from("y,user,item,note\n");
        rows.iter()
            .for_each(|(y, user, item)| writeln!(csv, "{y},{user},{item},{:800}", "").unwrap());
        sandbox.write(name, csv);
    };
    write("test", &rows(2000));
    let mut train = rows(20_000);
    let loss = |train: &[_], settings: &str| {
        write("train", train);
        let settings = format!("train.lanes=1 train.batch_size=64 {settings}");
        sandbox.train((0, 0), &settings).json()["test"]["log_loss"].as_f64().unwrap()
    };
    train.sort_by_key(|&(y, ..)| y);
    let (sorted, unmixed) =
        (loss(&train, "output=a"), loss(&train, "output=b train.shuffle=false"));
    train.shuffle(&mut SmallRng::seed_from_u64(1));
    let shuffled = loss(&train, "output=c");
    assert!(sorted < shuffled + 0.02 && unmixed > shuffled + 0.2, "{sorted} {shuffled} {unmixed}");
}

#[test]
fn input_that_cannot_train_is_explained() {
    let sandbox = Sandbox::empty();
    write_job(&sandbox, &format!("format = 'slot'\n{SLOTS}"));
    sandbox.write("train", "y:0 1:5 3:6\n".repeat(20));
    sandbox.train((0, 0), "").exits(1, "are not used: `3`|of `data.slots`: `2`|only one class");
    sandbox.train((0, 0), "data.pipe_command=./absent").exits(1, "exit status 127|./absent");
    sandbox.train((0, 0), "data.fields=3").exits(2, "does not apply to format slot");
    for output in ["hdfs://runs/a", "gs://runs/a", "s3:/runs/a"] {
        sandbox.train((0, 0), &format!("output={output}")).exits(2, "or s3://BUCKET/FOLDER");
    }
    let sandbox = Sandbox::new(&[50]);
    sandbox.train((0, 0), "output=s3://runs/a").exits(2, "no S3 credentials");
    sandbox.run("inspect s3://runs/a/model").exits(2, "no S3 credentials");
}

#[test]
fn ids_written_as_floats_get_a_warning_from_a_model_that_keys_by_text() {
    let sandbox = crate::fixtures::fixture("v2/archives");
    sandbox.write("rows", "item,member\n,true\n3.0,true\n");
    sandbox.run("predict model rows").exits(0, "holds `3.0`|is not the category `3`");
}

#[test]
fn a_signal_stops_a_job_that_is_still_opening_its_data() {
    let sandbox = Sandbox::new(&[200]);
    let slow = "[data]\npipe_command = 'echo $$ > pid; exec sleep 600'";
    sandbox.write("slow.toml", sandbox.read("job.toml").replace("[data]", slow));
    let job = sandbox.start("train slow.toml");
    await_that("the command to start", || sandbox.read("pid").ends_with('\n'));
    job.signal(Signal::TERM);
    job.wait().exits(143, "");
    assert!(!is_alive(sandbox.read("pid").trim().parse().unwrap()));
    sandbox.train((0, 0), "").succeeds();
}
