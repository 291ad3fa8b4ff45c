//! The day and pass loop.

use std::fmt::Write;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use rustix::process::Signal;
use serde_json::Value;

use crate::support::{Sandbox, await_that, signal};

const ROWS: u64 = 300;
const TIMES: [&str; 2] = ["0000", "1200"];

/// Two passes a day, from the first of January.
pub fn online_job() -> Sandbox {
    let sandbox = Sandbox::new(&[]);
    let job = sandbox.read("job.toml").replace("[\"part-*\"]", "\"days\"");
    let online = "[online]\nstart_day = 20250101\nsplit_interval = 720\ndata_sleep_second = 0.01\n[table]\ndelete_after_unseen_days = 1\n";
    sandbox.write("job.toml", job + online);
    std::fs::create_dir(sandbox.path("days")).unwrap();
    sandbox
}

/// The third slot's ids are the day's own.
pub fn deliver(sandbox: &Sandbox, day: u64, time: &str, is_flipped: bool) {
    let (mut random, mut text) =
        (SmallRng::seed_from_u64(day * 10_000 + time.parse::<u64>().unwrap()), String::new());
    for _ in 0..ROWS {
        let (user, item, fresh) = (
            random.random_range(0..20),
            random.random_range(100..130),
            day * 1000 + random.random_range(0..200),
        );
        let click = random.random_bool(0.05 + 0.8 * f64::from(user % 2)) != is_flipped;
        writeln!(text, "1 {} 2 0.5 1 1 {user} 1 {item} 1 {fresh}", u8::from(click)).unwrap();
    }
    let folder = format!("days/202501{day:02}/{time}");
    sandbox.write(&format!("{folder}/part-0"), text);
    sandbox.write(&format!("{folder}/_SUCCESS"), "");
}

pub fn deliver_days(sandbox: &Sandbox, days: impl Iterator<Item = u64>) {
    days.for_each(|day| TIMES.iter().for_each(|time| deliver(sandbox, day, time, false)));
}

/// Without their numbers and years.
fn versions(sandbox: &Sandbox, output: &str) -> Vec<String> {
    names(sandbox, output).iter().map(|name| name[13..].to_owned()).collect()
}

pub fn names(sandbox: &Sandbox, output: &str) -> Vec<String> {
    let index: Value =
        serde_json::from_str(&sandbox.read(&format!("{output}/published/versions.json")))
            .unwrap_or_default();
    index["versions"]
        .as_array()
        .into_iter()
        .flatten()
        .map(|version| version["name"].as_str().unwrap().into())
        .collect()
}

fn newest(sandbox: &Sandbox, output: &str) -> String {
    format!("{output}/published/{}", names(sandbox, output).pop().unwrap())
}

fn events(sandbox: &Sandbox, kind: &str) -> Vec<String> {
    let lines = sandbox.read("out/metrics.jsonl");
    lines
        .lines()
        .filter_map(|line| {
            Some(serde_json::from_str::<Value>(line).unwrap()[kind].as_str()?.to_owned())
        })
        .collect()
}

#[test]
fn thirty_days_of_new_ids_level_off_and_deltas_add_up_to_a_fresh_base() {
    let sandbox = online_job();
    deliver_days(&sandbox, 1..=30);
    let summary = sandbox.train((0, 0), "online.end_day=20250130 online.keep_days=12").json();
    assert_eq!(summary["examples"], 60 * ROWS);
    assert!(
        summary["validation"]["auc"].as_f64().unwrap() > 0.8 && summary["test"]["examples"] == 1000
    );
    assert_eq!(events(&sandbox, "pass").len(), 60);
    assert_eq!(
        versions(&sandbox, "out"),
        ["0129-base", "0129-0000-delta", "0130-base", "0130-0000-delta", "0131-base"]
    );
    assert_eq!(sandbox.path("out/published").read_dir().unwrap().count(), 5 + 3);
    assert_eq!(
        (
            sandbox.read("out/published/base_donefile.txt").lines().count(),
            sandbox.read("out/published/patch_donefile.txt").lines().count()
        ),
        (3, 2)
    );
    let daily = sandbox.read("out/donefile.txt");
    let rows = daily.lines().map(|line| {
        sandbox.inspect(line.split('\t').nth(2).unwrap())["tables"][0]["rows"].as_u64().unwrap()
    });
    assert!(rows.map(|rows| (400..=450).contains(&rows)).eq([true; 12]));

    sandbox
        .train((2, 2), "online.end_day=20250130 online.base_every_days=100 output=deltas")
        .succeeds();
    assert_eq!(
        versions(&sandbox, "deltas").iter().filter(|name| name.ends_with("delta")).count(),
        59
    );
    let scores = |model: &str| sandbox.run(&format!("predict {model} days")).succeeds().stdout;
    let (base, chain) = (newest(&sandbox, "out"), newest(&sandbox, "deltas"));
    assert!(scores(&base) == scores(&chain));
    assert_eq!(sandbox.inspect(&base)["digest"], sandbox.inspect(&chain)["digest"]);
}

#[test]
fn the_loop_waits_for_markers_and_loses_nothing_to_kills() {
    let sandbox = online_job();
    let settings = "online.end_day=20250104 online.base_every_days=2 checkpoint.every_steps=2";
    deliver_days(&sandbox, 1..=1);
    sandbox.write("days/20250102/0000/part-0", "1 half-written");
    let job = sandbox.start_job((2, 2), settings);
    job.await_log("waiting for");
    for (day, victim) in [(2, 1), (3, 2), (4, 0)] {
        await_that("a day's end", || {
            sandbox.read("out/donefile.txt").lines().count() == day as usize - 1
        });
        deliver_days(&sandbox, day..=day);
        sandbox.await_new_checkpoint();
        signal(sandbox.pids()[victim], Signal::KILL);
    }
    job.wait().succeeds();
    assert_eq!(sandbox.json("out/summary.json")["examples"], 8 * ROWS);
    assert_eq!(sandbox.digest("out"), sandbox.undisturbed_digest(settings));
    assert_eq!(names(&sandbox, "out"), names(&sandbox, "undisturbed"));
    assert_eq!(sandbox.inspect(&newest(&sandbox, "out"))["digest"], sandbox.digest("out"));

    // Old data may go, and a later end continues the job until it is stopped.
    std::fs::remove_dir_all(sandbox.path("days/20250104")).unwrap();
    sandbox.train((0, 0), settings).exits(0, "already holds this job");
    sandbox.train((0, 0), &format!("{settings} seed=2")).exits(2, "with other settings");
    deliver(&sandbox, 5, "0000", false);
    let job = sandbox.start_job((0, 0), "online.base_every_days=2");
    job.await_log("20250105/1200/_SUCCESS");
    job.signal(Signal::TERM);
    job.wait().exits(143, "");
    assert_eq!(versions(&sandbox, "out").pop().unwrap(), "0105-0000-delta");
}

#[test]
fn a_late_folder_is_awaited_or_skipped_or_fails_the_job() {
    let sandbox = online_job();
    deliver(&sandbox, 1, "1200", false);
    let settings = "online.end_day=20250101 online.late_after_seconds=0.05";
    sandbox
        .train((0, 0), &format!("{settings} online.late=fail"))
        .exits(1, "20250101/0000/_SUCCESS has not come|online.skip");
    assert_eq!(
        sandbox
            .train((0, 0), &format!("{settings} online.late=skip"))
            .exits(0, "skipping 20250101/0000")
            .json()["examples"],
        ROWS
    );
    assert_eq!(events(&sandbox, "skipped"), ["20250101/0000"]);

    let job = sandbox.start_job((0, 0), &format!("{settings} output=waits"));
    job.await_log("still waiting");
    deliver(&sandbox, 1, "0000", false);
    assert_eq!(job.wait().json()["examples"], 2 * ROWS);

    let job = sandbox.start_job(
        (0, 0),
        "online.start_day=29990101 online.late=skip online.late_after_seconds=0.001 output=future",
    );
    job.await_log("waiting for");
    sandbox.write("days/29990101/0000/_SUCCESS", "");
    job.await_log("29990101/1200/_SUCCESS");
    assert!(job.stderr().contains("holds no data") && !job.stderr().contains("is late"));
}

#[test]
fn the_gate_withholds_a_bad_pass_and_going_back_undoes_it() {
    let sandbox = online_job();
    deliver_days(&sandbox, 1..=4);
    deliver(&sandbox, 3, "0000", true);
    let settings = "online.end_day=20250104 online.min_auc=0.7 online.base_every_days=9 optimizer.dense.learning_rate=0.01";
    sandbox
        .train((0, 0), settings)
        .exits(0, "not publishing 20250103-0000, as pass 20250103-0000 had an AUC of 0.");
    assert!(events(&sandbox, "withheld").contains(&"20250103-0000".into()));
    let before = versions(&sandbox, "out");
    assert!(!before.contains(&"0103-0000-delta".into()));
    assert_eq!(sandbox.inspect(&newest(&sandbox, "out"))["digest"], sandbox.digest("out"));

    sandbox
        .run("go-back out 20240101")
        .exits(2, "no daily checkpoint for 20240101|it has 20250102, 20250103");
    sandbox.run("go-back out 20250103").succeeds();
    let settings = format!("{settings} online.skip=20250103/0000");
    assert_eq!(sandbox.train((2, 1), &settings).succeeds().stderr.matches("published").count(), 4);
    assert_eq!(
        versions(&sandbox, "out")[before.len()..],
        ["0103-base", "0104-delta", "0104-0000-delta", "0105-delta"]
    );
    assert_eq!(sandbox.digest("out"), sandbox.undisturbed_digest(&settings));
    assert_eq!(sandbox.inspect(&newest(&sandbox, "out"))["digest"], sandbox.digest("out"));

    sandbox
        .train((0, 0), "online.end_day=20250101 online.calibration_tolerance=0 output=strict")
        .exits(0, "beyond online.calibration_tolerance");
    assert!(names(&sandbox, "strict").is_empty());
}

#[test]
fn a_damaged_version_is_followed_by_a_base() {
    let sandbox = online_job();
    deliver_days(&sandbox, 1..=2);
    let settings = "online.base_every_days=9 strategy.mode=async";
    sandbox.train((0, 0), &format!("{settings} online.end_day=20250101")).succeeds();
    std::fs::remove_dir_all(sandbox.path("out/published").join(&names(&sandbox, "out")[0]))
        .unwrap();
    sandbox
        .train((0, 0), &format!("{settings} online.end_day=20250102"))
        .exits(0, "publishing a new base");
    assert_eq!(sandbox.inspect(&newest(&sandbox, "out"))["digest"], sandbox.digest("out"));
}

#[test]
fn mistakes_in_online_settings_name_their_place() {
    let sandbox = online_job();
    for (settings, words) in [
        ("online.start_day=20250230", "`online.start_day` is \"20250230\""),
        ("online.end_day=2024-12-31", "is before `start_day`"),
        ("online.split_interval=7", "must divide"),
        ("online.skip=20250101/0100", "720 minutes apart"),
        ("online.publish_to=there", "must be s3://"),
        ("online.publish_to=s3://bucket/models", "no S3 credentials"),
        ("data.validation=0.1", "no `data.validation`"),
        ("data.train=test", "is not a folder"),
        ("data.test=absent", "absent"),
    ] {
        sandbox.train((0, 0), settings).exits(2, words);
    }
}

#[test]
fn a_tiny_first_pass_waits_for_the_next_before_features_are_fitted() {
    let sandbox = Sandbox::empty();
    let rows = |count: u64| {
        (0..count).fold("y,x\n".to_owned(), |text, row| {
            format!("{text}{},{}\n", row % 50 / 25, 1000 + row % 50)
        })
    };
    for (time, count) in [("0000", 0), ("0600", 1), ("1200", 1500), ("1800", 500)] {
        sandbox.write(&format!("days/20250101/{time}/part.csv"), rows(count));
        sandbox.write(&format!("days/20250101/{time}/_SUCCESS"), "");
    }
    let data = "train = 'days'\nformat = 'csv'\nlabel = 'y'\ndense = ['x']";
    sandbox.write("job.toml", format!("output = 'out'\n[data]\n{data}\n[online]\nstart_day = 20250101\nend_day = 20250101\nsplit_interval = 360"));
    let summary = sandbox.train((0, 0), "").json();
    assert!(
        summary["examples"] == 2001 && summary["validation"]["auc"].as_f64().unwrap() > 0.95,
        "{summary}"
    );
    assert_eq!(events(&sandbox, "pass"), ["20250101-0000", "20250101-1800"]);
}

#[test]
fn data_that_is_passed_over_and_settings_that_come_too_late_are_pointed_out() {
    let sandbox = online_job();
    deliver_days(&sandbox, 1..=2);
    deliver(&sandbox, 1, "0400", false);
    sandbox
        .train(
            (0, 0),
            "online.end_day=20250101 table.accessor=pslib optimizer.sparse.learning_rate=0.1",
        )
        .exits(0, "skipping 20250101/0400|split_interval");
    assert!(sandbox.read("out/job.toml").contains("kind = \"pslib_adagrad\""));
    sandbox.write("job.toml", sandbox.read("out/job.toml"));
    assert!(
        !sandbox.train((0, 0), "").exits(0, "already holds this job").stderr.contains("published")
    );
    sandbox.train((0, 0), "online.min_auc=0.1").exits(2, "online.min_auc was not set");
    sandbox
        .train((0, 0), "online.end_day=20250102 online.skip=20250101/1200")
        .exits(0, "already past|go-back");
}
