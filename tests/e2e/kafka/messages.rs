//! What a message may hold.

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use rdkafka::producer::Producer;

use super::TO_END;
use super::broker::{Broker, WAIT, send};
use crate::support::Sandbox;

const TABLE: &str = r#"output = "out"
data = { train = "", format = "jsonl", label = "y", sparse = ["city"] }
model = { kind = "lr" }
"#;

fn table() -> Sandbox {
    let sandbox = Sandbox::empty();
    sandbox.write("job.toml", TABLE);
    sandbox
}

#[test]
fn compressed_batches_tombstones_and_transactions_leave_the_counts_right() {
    let (sandbox, broker) = (Sandbox::new(&[1000]), Broker::new(2));
    let text = sandbox.read("part-0");
    let rows = Vec::from_iter(text.lines().map(|line| (0, Some(line.as_bytes()))));
    for (rows, codec) in rows.chunks(200).zip(["gzip", "snappy", "lz4", "zstd"]) {
        let producer = broker.producer(&[("compression.codec", codec)]);
        send(&producer, 0, rows.iter().copied().chain([(0, None), (1, Some(&b""[..]))]));
    }
    // Each leaves an offset with no message, the last of them at the partition's end.
    let producer = broker.producer(&[("transactional.id", "one")]);
    producer.init_transactions(WAIT).unwrap();
    for rows in rows[800..].chunks(100) {
        producer.begin_transaction().unwrap();
        send(&producer, 0, rows.iter().copied());
        producer.commit_transaction(WAIT).unwrap();
    }
    let job = format!("{} {TO_END} online.pass_rows=101", broker.setting());
    assert_eq!(sandbox.train((1, 2), &job).json()["examples"], 1000);
    sandbox.assert_counts("out", 1);
    assert_eq!(broker.committed("oarlock-out"), 1010);
}

#[test]
fn a_bad_message_is_named_by_its_offset_and_takes_no_other_along() {
    let objects = [r#"{"y": 1, "city": "Rome"}"#, "\n{\r\n  \"Y\": 0,\n  \"other\": 1\n}\n"];
    let (two, long) = (format!("{0}\n{0}", objects[0]), "[".repeat(900_000));
    let cases: [(&str, [&str; 2], [&str; 3]); 2] = [
        ("data.format=jsonl", objects, ["y,city", &two, &long]),
        (
            "data.format=csv data.columns=['y','city']",
            ["1,Rome\r\n", "0,\"New\nYork\""],
            ["Title", "1,\"Ro", "me\"\n1,Oslo"],
        ),
    ];
    for (format, good, bad) in cases {
        let (sandbox, broker) = (table(), Broker::new(2));
        let messages = [good[0], good[1]].into_iter().map(|it| (0, it));
        let messages = messages.chain([bad[0], good[0], bad[1], good[1], bad[2]].map(|it| (1, it)));
        send(
            &broker.producer(&[]),
            0,
            [(1, None)].into_iter().chain(messages.map(|(to, it)| (to, Some(it.as_bytes())))),
        );
        let job = format!("{} {TO_END} {format} train.shuffle=false", broker.setting());
        sandbox.train((0, 0), &job).exits(1, "/clicks, partition 1, offset 1: ");
        let summary = sandbox.train((0, 0), &format!("{job} data.max_bad_rows=3")).json();
        assert_eq!([&summary["examples"], &summary["skipped_rows"]], [4, 3], "{format}");
    }
    let job = format!("{} data.format=csv", Broker::new(1).setting());
    table().train((0, 0), &job).exits(2, "data.columns|no header");
}

#[test]
fn numbers_beyond_those_of_the_first_pass_are_told_apart() {
    let (sandbox, broker, mut random) = (table(), Broker::new(1), SmallRng::seed_from_u64(1));
    let rows = Vec::from_iter((0..12_000).map(|row| {
        let degrees: f64 = random.random_range(if row < 1000 { 20.0..35.0 } else { 55.0..100.0 });
        let y =
            u8::from(random.random_bool(if (70.0..90.0).contains(&degrees) { 0.9 } else { 0.1 }));
        format!(r#"{{"y": {y}, "degrees": {degrees:.1}}}"#)
    }));
    broker.send(0, rows.iter().map(String::as_str));
    sandbox.write("summer.csv", "degrees,city\n60,\n80,\n98,\n");
    let settings =
        "online.pass_rows=1000 data.dense=['degrees'] optimizer.sparse.learning_rate=0.3";
    let scores = |output: &str, more: &str| {
        let job = format!("{} {TO_END} {settings} output={output} {more}", broker.setting());
        sandbox.train((0, 0), &job).exits(0, "no message of the first pass has a value for `city`");
        let printed = sandbox.run(&format!("predict {output}/model summer.csv")).succeeds().stdout;
        Vec::from_iter(printed.lines().map(|line| line.parse::<f64>().unwrap()))
    };
    let (open, closed) = (scores("open", ""), scores("closed", "online.open_buckets=false"));
    assert!(open[0] < 0.3 && open[1] > 0.7 && open[2] < 0.3, "{open:?}");
    assert_eq!(closed, [closed[0]; 3]);

    // A job that takes its buckets from a model needs no rows to fit them on.
    let few = Broker::new(1);
    few.send(0, rows[..50].iter().map(String::as_str));
    let warm = format!(
        "{} {settings} train.init_from=closed/model online.pass_seconds=0.1",
        few.setting()
    );
    sandbox.start_job((0, 0), &warm).await_log("published 00000001");
}
