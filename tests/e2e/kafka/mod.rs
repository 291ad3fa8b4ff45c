//! Training from a Kafka topic.

mod broker;
mod messages;
mod security;

use rustix::process::Signal;
use serde_json::Value;

pub use self::broker::Broker;
use self::broker::send;
use crate::support::{MODES, Sandbox, await_that, free_port, signal};

const TO_END: &str = "online.stop_at_end=true";

fn lines_with(sandbox: &Sandbox, key: &str) -> Vec<Value> {
    let text = sandbox.read("out/metrics.jsonl");
    let lines = text.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    lines.filter(|line| line.get(key).is_some()).collect()
}

fn versions(sandbox: &Sandbox) -> Vec<String> {
    let index = sandbox.json("out/published/versions.json");
    let names = index["versions"].as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap());
    names.map(|name| name[9..].to_owned()).collect()
}

#[test]
fn every_message_counts_once_through_kills_and_a_replay_gives_the_digest() {
    for (mode, replicas) in MODES.into_iter().zip([1, 2, 1]) {
        let (sandbox, broker) = (Sandbox::new(&[6000]), Broker::new(4));
        let (text, topic) = (sandbox.read("part-0"), broker.setting());
        let (rows, job) = (Vec::from_iter(text.lines()), format!("{topic} strategy.mode={mode}"));
        let live = format!(
            "{job} online.pass_rows=250 online.pass_seconds=0.1 cluster.replicas={replicas}"
        );
        let launcher = sandbox.start_job((2, 2), &live);
        // A trainer, each server, and then the brokers' connections.
        for (rows, victim) in rows[..5000].chunks(1250).zip([Some(3), Some(1), Some(0), None]) {
            let passes = lines_with(&sandbox, "trains_on").len();
            broker.send(0, rows.iter().copied());
            await_that("a pass", || lines_with(&sandbox, "trains_on").len() > passes + 1);
            match victim.map(|victim| (victim, sandbox.pids()[victim])) {
                Some((victim, pid)) => {
                    signal(pid, Signal::KILL);
                    await_that("a restart", || sandbox.pids()[victim] != pid);
                }
                None => broker.break_connections(),
            }
        }
        await_that("the commits", || broker.committed("oarlock-out") == 5000);
        broker.send(0, rows[5000..].iter().copied());
        launcher.signal(Signal::TERM);
        launcher.wait();

        let summary = sandbox.train((3, 1), &format!("{job} {TO_END}")).json();
        assert_eq!((&summary["examples"], broker.committed("oarlock-out")), (&6000.into(), 6000));
        sandbox.assert_counts("out", 1);
        assert_eq!(sandbox.inspect("out/published")["digest"], sandbox.digest("out"));
        if mode == "sync" {
            let replay = format!("{job} online.replay=out/metrics.jsonl");
            assert_eq!(sandbox.undisturbed_digest(&replay), sandbox.digest("out"));
        }
    }
}

#[test]
fn days_end_by_the_messages_times_and_deltas_give_way_to_bases() {
    let (sandbox, broker) = (Sandbox::new(&[1200]), Broker::new(1));
    let text = sandbox.read("part-0");
    let rows = Vec::from_iter(text.lines());
    broker.send(0, rows[..1000].iter().copied());
    broker.send(1, rows[1000..].iter().copied());
    let settings =
        "online.pass_rows=200 online.max_deltas=2 online.compact=int8 online.keep_bases=2";
    let job = format!("{} {TO_END} {settings}", broker.setting());
    sandbox.train((2, 1), &job).succeeds();
    let expected =
        ["pass-00000003-base", "pass-00000004-delta", "pass-00000005-delta", "20260302-base"];
    assert_eq!(versions(&sandbox), expected);
    assert!(sandbox.checkpoints().iter().any(|name| name.ends_with("day-20260302")));
    let auc =
        |model| sandbox.run(&format!("eval out/{model} test")).json()["auc"].as_f64().unwrap();
    assert!((auc("published") - auc("model")).abs() < 0.003);
    assert_ne!(sandbox.inspect("out/published")["digest"], sandbox.digest("out"));

    let digest = sandbox.digest("out");
    sandbox.run("go-back out 20260302").succeeds();
    assert_eq!(sandbox.train((0, 0), &job).json()["examples"], 1200);
    assert_eq!(sandbox.digest("out"), digest);
}

#[test]
fn the_gate_pools_short_passes() {
    let (sandbox, broker) = (Sandbox::new(&[2500]), Broker::new(1));
    broker.send(0, sandbox.read("part-0").lines());
    let settings = "online.pass_rows=250 online.min_auc=0.6 optimizer.dense.learning_rate=0.02";
    sandbox.train((0, 0), &format!("{} {TO_END} {settings}", broker.setting())).succeeds();
    let withheld = lines_with(&sandbox, "withheld");
    assert!(withheld[..3].iter().all(|line| line["reason"].to_string().contains("1000 rows")));
    assert_eq!(versions(&sandbox).len() + withheld.len(), 10);
    assert_eq!(versions(&sandbox).last().unwrap(), "pass-00000010-delta");
}

#[test]
fn a_job_on_folders_goes_on_with_a_topic_that_gains_partitions() {
    let (sandbox, [one, more]) = (Sandbox::new(&[600, 300, 300]), [1, 3].map(Broker::new));
    sandbox.write("days/20260228/0000/part", sandbox.read("part-0"));
    sandbox.write("days/20260228/0000/_SUCCESS", "");
    let folders =
        "data.train=days online={start_day=20260228,end_day=20260228,split_interval=1440}";
    sandbox
        .train((0, 0), &format!("{folders} table.show_click_decay_rate=1 table.delete_threshold=0"))
        .succeeds();
    let job = |broker: &Broker| {
        format!(
            "{} {TO_END} table.show_click_decay_rate=1 table.delete_threshold=0",
            broker.setting()
        )
    };
    // Only the topic's name is kept, so other brokers can stand for the same ones later.
    let [first, second] = ["part-1", "part-2"].map(|file| sandbox.read(file));
    for broker in [&one, &more] {
        send(&broker.producer(&[]), 0, first.lines().map(|it| (0, Some(it.as_bytes()))));
    }
    send(&more.producer(&[]), 0, second.lines().map(|it| (2, Some(it.as_bytes()))));
    assert_eq!(sandbox.train((0, 0), &job(&one)).json()["examples"], 900);
    assert_eq!(sandbox.train((1, 2), &job(&more)).json()["examples"], 1200);
    sandbox.assert_counts("out", 1);
    sandbox
        .train((0, 0), &job(&Broker::new(3)))
        .exits(1, "ends at offset 0, and the job has come to 300");
    sandbox.train((0, 0), folders).exits(2, "which a run cannot change");
}

#[test]
fn messages_lost_to_retention_stop_the_job_unless_it_may_skip_them() {
    let (sandbox, broker) = (Sandbox::new(&[300]), Broker::new(1));
    let (text, job) = (sandbox.read("part-0"), format!("{} {TO_END}", broker.setting()));
    broker.send(0, text.lines());
    sandbox.train((0, 0), &job).succeeds();
    // The mock keeps 5 MiB of a partition.
    let padded = Vec::from_iter(text.lines().map(|line| format!("{line}{}", " ".repeat(30_000))));
    broker.send(0, padded.iter().map(String::as_str));
    sandbox
        .train((0, 0), &job)
        .exits(1, "offsets 300 to |of partition 0|retention|online.skip_lost");
    let examples =
        sandbox.train((0, 0), &format!("{job} online.skip_lost=true")).json()["examples"].clone();
    let first = lines_with(&sandbox, "trains_on")[1]["offsets"]["0"][0].as_u64().unwrap();
    assert!(first > 300 && examples == 900 - first);
    assert_eq!(lines_with(&sandbox, "skipped").len(), 1);
}

#[test]
fn a_job_may_start_at_the_end_and_shows_its_lag() {
    let (sandbox, broker, port) = (Sandbox::new(&[500]), Broker::new(2), free_port());
    let text = sandbox.read("part-0");
    broker.send(0, text.lines().take(430));
    let settings =
        format!("--set {} --set online.start=latest --set online.pass_rows=100", broker.setting());
    let _job = sandbox.start(&format!(
        "train job.toml --status 127.0.0.1:{port} {settings} --set online.pass_seconds=1000"
    ));
    let status = || {
        serde_json::from_str::<Value>(
            &sandbox.run(&format!("status 127.0.0.1:{port} --json")).stdout,
        )
        .unwrap_or_default()
    };
    await_that("a look at the topic", || status()["lag"] == 0);
    broker.send(0, text.lines().skip(430));
    await_that("the lag", || status()["lag"] == 70);
    broker.send(0, text.lines().take(50));
    await_that("a pass", || status()["lag"] == 20 && status()["summary"]["examples"] == 100);
    assert!(sandbox.run(&format!("status 127.0.0.1:{port}")).stdout.contains("20 messages"));
}

#[test]
fn a_start_at_the_end_outlives_a_restart_and_a_future_one_is_awaited() {
    let (sandbox, broker) = (Sandbox::new(&[300]), Broker::new(2));
    let (text, job) = (sandbox.read("part-0"), format!("{} {TO_END}", broker.setting()));
    broker.send(0, text.lines().take(100));
    sandbox.train((0, 0), &format!("{job} online.start=latest")).exits(1, "has no rows");
    broker.send(0, text.lines().skip(100));
    assert_eq!(
        sandbox.train((1, 1), &format!("{job} online.start=latest")).json()["examples"],
        200
    );
    sandbox
        .start_job((0, 0), &format!("{job} online.start=2999-01-01 output=later"))
        .await_log("waiting for 2999");
}

#[test]
fn mistakes_in_a_topics_settings_are_named() {
    let (sandbox, broker) = (Sandbox::new(&[10]), Broker::new(1));
    let topic = broker.setting();
    for (settings, words) in [
        ("online.start_day=20260301", "online.start_day|does not apply to a topic"),
        ("online.start=soon", "online.start|earliest"),
        ("online.pass_rows=0", "online.pass_rows"),
        ("data.pipe_command=cat", "not for a topic"),
        ("data.train=kafka://user:secret@localhost/clicks", "kafka://HOST:PORT/TOPIC"),
        ("data.train=. online={start_day=20260301,pass_rows=5}", "does not apply to folders"),
        ("online.kafka_config=absent", "cannot read|online.kafka_config"),
        ("online.replay=job.toml", "records no pass"),
    ] {
        let done = sandbox.train((0, 0), &format!("{topic} {settings}")).exits(2, words);
        assert!(!done.stderr.contains("secret"));
    }
    for (line, words) in [
        ("sasl.pasword=secret", "`sasl.pasword`"),
        ("isolation.level=read_uncommitted", "client.properties:2|must stay"),
        ("topic.auto.offset.reset=earliest", "client.properties:2|must stay"),
        ("auto.commit.enable=true", "client.properties:2|must stay"),
        ("secret", "client.properties:2: expected KEY=VALUE"),
        (
            "security.protocol=sasl_ssl\nsasl.mechanism=SCRAM-SHA-512",
            "sasl.username and sasl.password",
        ),
        ("security.protocol=ssl\nssl.ca.location=absent.pem", "ssl.ca.location"),
    ] {
        sandbox.write("client.properties", format!("# A comment\n{line}"));
        let done = sandbox.train((0, 0), &format!("{topic} online.kafka_config=client.properties"));
        assert!(!done.exits(2, words).stderr.contains("secret"));
    }
    sandbox.train((0, 0), &format!("{topic} {TO_END}")).exits(1, "has no rows to train on");
    let missing = rdkafka::types::RDKafkaRespErr::RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART;
    broker.cluster.topic_error(broker::TOPIC, missing).unwrap();
    sandbox.train((0, 0), &topic).exits(2, "does not exist");
    let nobody =
        format!("data.train=kafka://127.0.0.1:{}/clicks data.timeout_seconds=1", free_port());
    sandbox
        .train((0, 0), &nobody)
        .exits(1, "cannot read kafka://|Connection refused|data.timeout_seconds");
}
