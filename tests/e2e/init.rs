//! `oarlock init` writes a job that trains as it stands.

use std::fmt::Write;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use serde_json::{Value, json};

use crate::support::Sandbox;

fn orders() -> Sandbox {
    let (sandbox, mut random) = (Sandbox::empty(), SmallRng::seed_from_u64(1));
    let mut text = String::from(
        "n;order;day;user_id;big;amount;\"ci\"\"ty\n#\";tags;shop;minutes;tier;outcome\n",
    );
    for row in 0..1500 {
        let (user, amount, tags) =
            (random.random_range(0..40), random.random::<f64>(), random.random_range(0..64));
        let is_bought = random.random_bool(0.03 + 0.2 * amount + 0.3 * f64::from(user % 2));
        let tags: Vec<String> =
            (0..6).filter(|tag| tags >> tag & 1 == 1).map(|tag| format!("t{tag}")).collect();
        let minutes = random.random_range(0..10) + 8 * u32::from(is_bought);
        let outcome = if row == 7 {
            ""
        } else if is_bought {
            "Bought"
        } else {
            "left"
        };
        writeln!(
            text,
            "{row};o{:x};2026-01-{:02};{user};{};{};c{};{};ours;{minutes};{};{outcome}",
            random.random::<u64>(),
            1 + row / 50,
            u64::MAX - row % 9,
            format!("{amount:.4}").replace('.', ","),
            row % 5,
            tags.join("|"),
            ["a", "b", "c"][user as usize % 3],
        )
        .unwrap();
    }
    sandbox.write("data/orders.csv", text);
    sandbox
}

fn data_of(sandbox: &Sandbox, job: &str) -> Value {
    toml::from_str::<Value>(&sandbox.read(job)).unwrap()["data"].clone()
}

#[test]
fn every_column_is_placed_and_a_leak_is_pointed_out() {
    let sandbox = orders();
    let done = sandbox
        .run("init data/orders.csv --label OUTCOME --time day --out jobs/a.toml")
        .exits(0, "`minutes` predicts the label suspiciously");
    assert!(
        done.stdout == sandbox.read("jobs/a.toml")
            && done.stderr.matches("suspiciously").count() == 1
    );
    let data = data_of(&sandbox, "jobs/a.toml");
    assert_eq!(data["dense"], json!(["amount", "minutes"]));
    assert_eq!(data["sparse"], json!(["user_id", "big", "ci\"ty\n#", "tags", "tier"]));
    assert_eq!(data["ignore"], json!(["n", "order", "shop"]));
    assert_eq!(data["times"], json!(["day"]));
    assert_eq!(
        (&data["positive"], &data["separators"]),
        (&json!(["Bought"]), &json!({ "tags": "|" }))
    );
    let summary = sandbox.run("train jobs/a.toml").json();
    assert!(
        summary["validation"]["auc"].as_f64() > Some(0.9)
            && summary["validation"]["examples"] == 150,
        "{summary}"
    );

    let predicted =
        sandbox.run("predict jobs/runs/a/model data/orders.csv --id n").succeeds().stdout;
    assert!(
        predicted
            .lines()
            .map(|line| line.split_once('\t').unwrap().0)
            .eq((0..1500).map(|row| row.to_string()))
    );
    sandbox.run("init data/orders.csv --label outcome --out jobs/a.toml").exits(2, "it exists");
}

#[test]
fn the_label_decides_the_task_and_mistakes_are_named() {
    let sandbox = orders();
    for (label, task, score) in
        [("amount", "regression", "rmse"), ("tier", "multiclass", "accuracy")]
    {
        sandbox.run(&format!("init data --label {label} --out {label}.toml")).succeeds();
        assert_eq!(data_of(&sandbox, &format!("{label}.toml"))["task"], task);
        assert!(
            sandbox.run(&format!("train {label}.toml --set train.epochs=1")).json()["validation"]
                [score]
                .is_f64()
        );
    }
    for (flags, words) in [
        ("--label outcom", "not a column|outcome (left)"),
        ("--label shop", "only one class"),
        ("--label order", "too many to be classes"),
        ("--label outcome --positive nothing", "only one class"),
        ("--label outcome --time tier", "--time is `tier`"),
    ] {
        sandbox.run(&format!("init data {flags}")).exits(2, words);
        assert!(!sandbox.path("job.toml").exists());
    }
}

#[test]
fn classes_that_a_float_cannot_tell_apart_are_all_listed() {
    let (sandbox, classes) = (Sandbox::empty(), [1, 2, 3].map(|last| 10_u64.pow(17) + last));
    let rows = (0..60).map(|row| format!("k{},{}\n", row % 7, classes[row % 3]));
    sandbox.write("data", format!("shop,item\n{}", String::from_iter(rows)));
    sandbox.run("init data --label item").succeeds();
    let listed = format!("classes = {:?}", classes.map(|class| class.to_string()));
    assert!(sandbox.read("job.toml").contains(&listed));
}

#[test]
fn every_text_format_is_recognised() {
    type Line = fn(u32, u32, f32) -> String;
    let formats: [(&str, Line); 7] = [
        ("csv", |y, id, x| format!("k{id}, {x}, {y}")),
        ("multislot", |y, id, x| format!("1 {y} 2 {x} 0.5 1 {id}")),
        ("slot", |y, id, x| format!("click:{y} price:{x} 1:{id}")),
        ("slot", |y, id, x| format!("{y}:click {x}:price {id}:user")),
        ("libsvm", |y, id, x| format!("{} {id}:1 99:{x}", 2 * y as i32 - 1)),
        ("libffm", |y, id, x| format!("{y} 0:{id}:1 1:99:{x}")),
        ("criteo", |y, id, _| {
            format!("{y}{}{}", "\t3".repeat(13), format!("\t{id:08x}").repeat(26))
        }),
    ];
    for (format, line) in formats {
        let (sandbox, mut random) = (Sandbox::empty(), SmallRng::seed_from_u64(1));
        let ids = std::iter::repeat_with(|| (random.random_range(2..22), random.random()));
        sandbox.write(
            "rows",
            ids.take(1000).map(|(id, x)| line(id % 2, id, x) + "\n").collect::<String>(),
        );
        sandbox.run("init rows --label click").succeeds();
        assert_eq!(data_of(&sandbox, "job.toml")["format"], format);
        assert!(
            sandbox.run("train job.toml").json()["validation"]["auc"].as_f64() > Some(0.99),
            "{format}"
        );
    }
}

#[test]
fn odd_cells_are_pointed_out_and_change_no_columns_meaning() {
    let sandbox = Sandbox::empty();
    let line = |row: u32| {
        let (x, y) = (f64::from(row * 37 % 1009) / 7.0, ["Y", "yes", "N", "1"][row as usize % 4]);
        let (gappy, spoilt) =
            if row == 9 { ("nan".into(), "inf".into()) } else { (x.to_string(), x.to_string()) };
        format!(
            "{gappy},{spoilt},\"${},{:03}.50\",{}/{}/2024,d{},{y}\n",
            row % 9 + 1,
            row,
            row % 12 + 1,
            row % 28 + 1,
            row % 3
        )
    };
    let rows: String = (0..600).map(line).collect();
    sandbox.write(
        "rows.csv",
        format!("gappy,spoilt,money,day,dense,y\n{rows}1,1,1,1/1/2025,d0,450\n"),
    );
    sandbox
        .run("init rows.csv --label y")
        .exits(0, "`spoilt` is left out|`money` is left out|1 of 601");
    let data = data_of(&sandbox, "job.toml");
    assert_eq!((&data["dense"], &data["sparse"]), (&json!(["gappy"]), &json!(["dense"])));
    assert!(data["positive"].is_null() && data["task"].is_null());
    assert!(sandbox.run("train job.toml").json()["validation"]["actual_mean"].as_f64() > Some(0.5));

    sandbox.write("twice.csv", "x,X,y\n1,2,0\n2,1,1\n");
    sandbox.run("init twice.csv --label y --out twice.toml").exits(2, "two columns are named");
}
