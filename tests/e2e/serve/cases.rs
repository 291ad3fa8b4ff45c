//! For each data format, a job and the same rows as a file and as JSON.

use serde_json::{Value, json};

use crate::support::Sandbox;

/// More than one batch.
const ROWS: u64 = 600;
const SMALL: &str = "model.embedding_dim = 4\nmodel.hidden = [8]\ntrain.batch_size = 32";
const SLOTS: &str = r#"slots = [
  { name = "click", kind = "label" },
  { name = "note", kind = "ignore" },
  { name = "price", kind = "dense", width = 2 },
  { name = "user", kind = "sparse" },
  { name = "item", kind = "sparse", pooling = "mean", padding_id = 0 },
  { name = "history", kind = "sparse", pooling = "none", max_len = 2, padding_id = 0, candidate = "item" },
  { name = "buy", kind = "label" },
]"#;
const COLUMNS: &str = r#"format = "csv"
label = "y"
dense = ["age"]
weight = "w"
separators = { tags = "|" }
crosses = [["City", "tags"], ["City", "age"]]"#;

pub const FORMATS: [&str; 7] =
    ["multislot", "slot", "csv", "regression", "criteo", "libsvm", "libffm"];

/// From its number, a row as a line and as JSON.
type MakeRow = fn(u64) -> (String, Value);

/// Writes `job.toml`, `train`, and `test`, which has keys that `train` lacks. Gives its rows.
pub fn case(format: &str) -> (Sandbox, Vec<Value>) {
    let (data, header, row): (String, _, MakeRow) = match format {
        "multislot" => (format!("format = 'multislot'\n{SLOTS}"), "", multislot),
        "slot" => (format!("format = 'slot'\nreversed = true\n{SLOTS}"), "", slot),
        "csv" => (format!("{COLUMNS}\ngroup = 'id'"), "y,w,id,City,age,tags,member\n", csv),
        "regression" => {
            (format!("{COLUMNS}\ntask = 'regression'"), "y,w,id,City,age,tags,member\n", csv)
        }
        "criteo" => ("format = 'criteo'".into(), "", criteo),
        "libsvm" => ("format = 'libsvm'".into(), "", libsvm),
        _ => ("format = 'libffm'\ntask = 'multiclass'\nclasses = 3".into(), "", libffm),
    };
    let sandbox = Sandbox::empty();
    sandbox
        .write("job.toml", format!("output = 'out'\n{SMALL}\n[data]\ntrain = 'train'\n{data}\n"));
    let text = |rows| (0..rows).fold(header.to_owned(), |text, at| text + &row(at).0 + "\n");
    sandbox.write("train", text(ROWS / 2));
    sandbox.write("test", text(ROWS));
    (sandbox, (0..ROWS).map(|at| row(at).1).collect())
}

/// What `predict` prints, row by row.
pub fn predictions(sandbox: &Sandbox, model: &str) -> Vec<Vec<f32>> {
    let text = sandbox.run(&format!("predict {model} test")).succeeds().stdout;
    text.lines()
        .map(|line| line.split('\t').map(|value| value.parse().unwrap()).collect())
        .collect()
}

fn slots(at: u64) -> Value {
    let ids = |count, step| Vec::from_iter((0..count).map(|n| (at + n * step) % 7));
    json!({
        "click": at % 2, "note": "x", "price": [at as f64 / 500.0, -1.5e-3], "user": u64::MAX - at / 3,
        "item": ids(at % 3, 2), "history": ids(at % 5, 3), "buy": u8::from(at % 4 == 1),
    })
}

/// Each slot's name and values, in line order.
fn values(row: &Value) -> impl Iterator<Item = (&'static str, Vec<Value>)> {
    let names = ["click", "note", "price", "user", "item", "history", "buy"].into_iter();
    names.map(|name| (name, row[name].as_array().cloned().unwrap_or(vec![row[name].clone()])))
}

fn multislot(at: u64) -> (String, Value) {
    let mut row = slots(at);
    let words = values(&row).flat_map(|(_, values)| [vec![values.len().into()], values].concat());
    let line = Vec::from_iter(words.map(|word| word.to_string())).join(" ");
    if at.is_multiple_of(3) {
        (row["user"], row["item"]) = (row["user"].to_string().into(), Value::Null);
    }
    (line, row)
}

fn slot(at: u64) -> (String, Value) {
    let mut row = slots(at);
    let tokens = values(&row)
        .flat_map(|(name, values)| values.into_iter().map(move |value| format!("{value}:{name} ")));
    let line = tokens.collect();
    row.as_object_mut().unwrap().retain(|_, value| *value != json!([]));
    (line, row)
}

fn csv(at: u64) -> (String, Value) {
    let pick = |choices: &[(&'static str, Value)]| choices[at as usize % choices.len()].clone();
    let city = pick(&[
        ("Zürich", json!(" Zürich")),
        (r#""a, ""b""""#, json!("a, \"b\"")),
        ("NA", Value::Null),
        ("17", json!(17.0)),
        ("-0.25", json!(-0.25)),
    ]);
    let tags = pick(&[
        ("a|b", json!(["a", null, "b"])),
        ("b|7", json!("b|7")),
        ("", json!([])),
        ("7", json!(7)),
    ]);
    let (id, age) = ((1 << 60) + at / 3, (at % 7 != 3).then_some(at as f64 / 8.0));
    let (age_text, member) = (age.map_or("".into(), |age| age.to_string()), at.is_multiple_of(3));
    let line = format!("{},2,{id},{},{age_text},{},{member}", at % 2, city.0, tags.0);
    (
        line,
        json!({ "id": id, "city": city.1, "age": age, "tags": tags.1, "member": member, "other": {} }),
    )
}

fn criteo(at: u64) -> (String, Value) {
    let (mut line, mut row) = ((at % 2).to_string(), json!({}));
    let counts = (1..=13).map(|n| (format!("I{n}"), json!((at * n % 50) as i64 - 2)));
    let categories = (1..=26).map(|n| (format!("C{n}"), json!(format!("{:08x}", at / n))));
    for (place, (name, value)) in (at..).zip(counts.chain(categories)) {
        let value = Some(value).filter(|_| place % 9 != 0);
        line +=
            &format!("\t{}", value.as_ref().map_or("".into(), Value::to_string).trim_matches('"'));
        row[name] = value.into();
    }
    (line, row)
}

fn libsvm(at: u64) -> (String, Value) {
    let pair = format!("{}:0.{at}", 1000 + at % 9);
    (format!("{} {}:1 {pair}", at % 2, at / 3), json!({ "field0": at / 3, "field1": pair }))
}

fn libffm(at: u64) -> (String, Value) {
    let line = format!("{} 0:{}:1 0:5:0.5", at % 3, at / 3);
    match at % 2 {
        0 => (line, json!({ "field0": [at / 3, "5:0.5"] })),
        _ => (line + " 1:9:2", json!({ "field0": [at / 3, "5:0.5"], "field1": "9:2" })),
    }
}
