//! Files as people save them, from `init` to a prediction.

use rustix::process::Signal;

use crate::support::{Sandbox, await_that, signal};

/// A header, and a line for each of 2,000 rows that `line` makes of an item and its label.
fn table(header: &str, line: impl Fn(u64, u64, u8) -> String) -> Sandbox {
    let sandbox = Sandbox::empty();
    let rows = (0..2000u64).map(|row| {
        let bits = row.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let item = (bits >> 40) % 300;
        line(row, item, u8::from((item * 7 % 3 == 0) != ((bits >> 20) % 4 == 0))) + "\n"
    });
    sandbox.write("data", format!("{header}\n{}", rows.collect::<String>()));
    sandbox
}

/// Gives the job's text, and what `init` logged.
fn init(sandbox: &Sandbox) -> (String, String) {
    let done = sandbox.run("init data").succeeds();
    sandbox.run("train job.toml --set train.epochs=1").succeeds();
    (done.stdout, done.stderr)
}

#[test]
fn init_knows_ids_lists_vectors_and_gaps() {
    let header = "itemid,isbn13,history,tags,embedding,dense,ctr@7d,label";
    let sandbox = table(header, |row, item, label| {
        let price = if row % 3 == 0 { "None".into() } else { format!("{}.5", row % 700) };
        let (a, b, code) = (item % 17, row % 13, 9_780_000_000_000 + item * 7919);
        format!(
            "{item},{code},\"[{a}, {b}]\",t{a}^t{b},[0.{a} 0.{b} 1],{price},0.{b},0.{}",
            1 + 8 * label
        )
    });
    let job: toml::Table = init(&sandbox).0.parse().unwrap();
    let expected: toml::Table = toml::toml! {
        positive = ["0.9"]
        dense = ["dense", "ctr@7d"]
        sparse = ["itemid", "isbn13", "history", "tags"]
        vectors = { embedding = 3 }
        separators = { tags = "^" }
    };
    expected.iter().for_each(|(key, value)| assert_eq!(&job["data"][key], value));
}

#[test]
fn init_says_where_it_is_unsure() {
    let sandbox = table("shelf,price,label", |row, _, label| {
        let price = if row % 2 == 0 { "unknown".into() } else { format!("{row}.5") };
        format!("{},{price},{}", row * 7919 % 100_003, ["left", "right"][usize::from(label)])
    });
    let log = init(&sandbox).1;
    for words in ["`shelf` is taken for a quantity", "`price` is left out", "unsure which label"] {
        assert!(log.contains(words), "{log}");
    }
}

#[test]
fn init_doubts_amounts_and_gaps_and_quotes_rather_than_misreading_them() {
    let sandbox = table("tags;money;mass;grouped;label", |row, item, label| {
        let label = if row % 40 == 0 { "<NA>".into() } else { label.to_string() };
        let grouped =
            if row % 2 == 0 { format!("{item}") } else { format!("{}.{item:03}", 1 + row % 9) };
        format!(
            "a{}\x02b{};${},{item:03};{item}.5 kg;{grouped};{label}",
            item % 9,
            row % 7,
            1 + row % 50
        )
    });
    let (job, log) = init(&sandbox);
    assert!(job.contains("= \"\\u0002\"") && !job.contains("multiclass"), "{job}");
    for words in ["`money` is left out", "`mass` is left out", "read as a fraction", "50 of 2000"] {
        assert!(log.contains(words), "{log}");
    }
    sandbox.write("ragged", "a,b,y\n1,\"x,1\n2\n3\n4,z\",0\n5,w,1\n6,v,0\n");
    sandbox
        .run("init ragged --label y --out r.toml")
        .exits(0, "ragged:2: a quote makes one row of 4");
}

#[test]
fn init_finds_a_field_that_comes_late() {
    let sandbox = table("{\"label\": 0, \"a\": \"x\"}", |row, item, label| {
        format!(
            r#"{{"label": {label}, "{}": "v{}"}}"#,
            if row < 1999 { "a" } else { "b" },
            item % 9
        )
    });
    assert!(init(&sandbox).0.contains("  \"b\","));
}

#[test]
fn init_reads_each_format_of_rows() {
    let objects =
        table("", |_, item, label| format!(r#"{{"u": {{"id": {item}}}, "label": {label}}}"#));
    let vw =
        table("", |row, item, label| format!("{label} {} |item i{item} |n a:5e6", 1 + row % 2));
    let libsvm = table("", |row, item, label| format!("{label}:{} {item}:1", 1 + row % 2));
    assert!(init(&objects).0.contains("format = \"jsonl\""));
    let (job, log) = init(&vw);
    assert!(
        job.contains("format = \"vw\"") && job.contains("weight = ") && log.contains("unscaled")
    );
    assert!(init(&libsvm).0.contains("weight = "));
}

#[test]
fn prediction_warns_of_columns_that_are_unlike_training_s() {
    let sandbox =
        table("item_id,city,label", |row, item, label| format!("{item},c{},{label}", row % 5));
    init(&sandbox);
    let calm = sandbox.run("eval runs/job/model data").succeeds().stderr;
    assert!(!calm.contains("warning"), "{calm}");
    let rows = (0..100).map(|row| format!("00{row},\n"));
    sandbox.write("other", format!("item_id,city\n{}", rows.collect::<String>()));
    sandbox.run("predict runs/job/model other").exits(
        0,
        "`item_id` has 100% values that the model has never seen|`city` is missing in 100%|`city`: 0.0% unseen, 100.0% missing",
    );
}

#[test]
fn text_that_is_not_utf8_is_named_until_its_encoding_is() {
    let sandbox = table("city,label", |_, item, label| format!("c{item},{label}"));
    let (mut gbk, text) = (sandbox.read("data").into_bytes(), sandbox.read("data"));
    gbk.extend(b"\xb1\xb1\xbe\xa9,1\n");
    sandbox.write("data", gbk);
    sandbox.write("utf8", text + "北京,1\n");
    sandbox
        .run("init data --out other.toml")
        .exits(0, "data:2002: the line is not UTF-8|data.encoding");
    sandbox.run("init data --encoding gbk").succeeds();
    sandbox.run("train job.toml").succeeds();
    let predict =
        |rest: &str| sandbox.run(&format!("predict runs/job/model {rest}")).succeeds().stdout;
    assert_eq!(predict("data"), predict("utf8 --encoding utf-8"));
}

#[test]
fn an_overflow_names_the_value() {
    let sandbox = Sandbox::new(&[300]);
    sandbox.write("part-0", sandbox.read("part-0") + &"1 1 2 3e38 -3e38 1 1 1 2 1 3\n".repeat(10));
    sandbox.train((0, 0), "").exits(1, "not finite|holds|3e38");
}

#[test]
fn many_archives_train_with_no_cache_to_one_digest() {
    let sandbox = Sandbox::new(&[40; 24]);
    let parts = Vec::from_iter((0..24).map(|part| format!("part-{part}")));
    assert!(sandbox.command("gzip", &parts.join(" ")).status().unwrap().success());
    let job = "data.cache_limit=1 train.epochs=60 checkpoint.every_steps=50";
    let launcher = sandbox.start_job((2, 3), job);
    await_that("a checkpoint", || !sandbox.checkpoints().is_empty());
    let pids = sandbox.pids();
    [pids[1], pids[3]].into_iter().for_each(|pid| signal(pid, Signal::KILL));
    assert_eq!(launcher.wait().succeeds().json()["examples"], 60 * 40 * 24);
    assert_eq!(sandbox.digest("out"), sandbox.undisturbed_digest(job));
}
