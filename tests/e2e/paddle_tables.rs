//! `import-paddle` and `export --paddle`, on tables that PaddlePaddle 2.6.2 saved.

use std::collections::BTreeMap;
use std::fs;
use std::io::{Read, Write};

use flate2::Compression;
use flate2::read::MultiGzDecoder;
use flate2::write::GzEncoder;
use serde_json::{Value, json};

use crate::pslib::{cases, list, read, recorded};
use crate::support::Sandbox;

const ADAGRAD: &str = "--dim 3 --rule adagrad";

fn gzip(text: &str) -> Vec<u8> {
    let mut packer = GzEncoder::new(Vec::new(), Compression::fast());
    packer.write_all(text.as_bytes()).and_then(|()| packer.finish()).unwrap()
}

/// Each file's lines, in order of their text.
fn files(save: &Value) -> BTreeMap<String, Vec<String>> {
    let sorted = |lines: &Value| {
        let mut lines =
            Vec::from_iter(list(lines).iter().map(|line| line.as_str().unwrap().to_owned()));
        lines.sort();
        lines
    };
    save.as_object().unwrap().iter().map(|(name, lines)| (name.clone(), sorted(lines))).collect()
}

fn lay_out(sandbox: &Sandbox, folder: &str, save: &Value) {
    for (name, lines) in files(save) {
        let text = lines.iter().fold(String::new(), |text, line| text + line + "\n");
        sandbox.write(
            &format!("{folder}/{name}"),
            if name.ends_with(".gz") { gzip(&text) } else { text.into() },
        );
    }
}

/// A table's folder in the form of a recorded save.
fn gather(sandbox: &Sandbox, folder: &str) -> Value {
    let file = |entry: std::io::Result<fs::DirEntry>| {
        let (path, mut text) = (entry.unwrap().path(), String::new());
        match path.extension() {
            Some(_) => drop(
                MultiGzDecoder::new(fs::File::open(&path).unwrap())
                    .read_to_string(&mut text)
                    .unwrap(),
            ),
            None => text = fs::read_to_string(&path).unwrap(),
        }
        (path.file_name().unwrap().display().to_string(), Value::from_iter(text.lines()))
    };
    sandbox.path(folder).read_dir().unwrap().map(file).collect()
}

/// Each file's keys.
fn placement(save: &Value) -> Vec<(String, Vec<String>)> {
    let keys = |lines: Vec<String>| {
        lines.iter().map(|line| line.split(' ').next().unwrap().into()).collect()
    };
    files(save).into_iter().map(|(name, lines)| (name, keys(lines))).collect()
}

#[test]
fn every_recorded_save_imports_and_exports_with_equal_rows() {
    for table in list(&cases()["tables"]) {
        for save in list(&table["saves"]) {
            let (sandbox, rule) = (Sandbox::empty(), table["rule"].as_str().unwrap());
            lay_out(&sandbox, "save/000", save);
            sandbox.write("save/001/part-000", "0.5 0 0\n-1 0 0\n");
            let report =
                sandbox.run(&format!("import-paddle save --out ours --dim 3 --rule {rule}")).json();
            assert_eq!(report["tables"][0]["rows"], recorded(save).len());
            assert_eq!(report["parameters"][0]["len"], 2);
            assert_eq!(read(&sandbox.path("ours")), recorded(save));

            let gzip = if save.get("part-000-00000").is_some() { "" } else { "--gzip" };
            sandbox
                .run(&format!("export ours --paddle back --server-num 2 --shard-num 3 {gzip}"))
                .succeeds();
            let back = gather(&sandbox, "back/000");
            assert_eq!((recorded(&back), placement(&back)), (recorded(save), placement(save)));
        }
    }
}

#[test]
fn a_job_starts_from_imported_tables_and_its_own_go_back() {
    let sandbox = Sandbox::new(&[300]);
    sandbox.write(
        "save/000/part-000-00000",
        "5000 7 2 0.5 12 4 0.1 0.3 -0.2 0.4 0.5 0.25\n5001 7 0 0 1 0 0.75 0.5\n",
    );
    sandbox.write("save/002/part-000-00000", "5000 7 0 0 3 1 0.5\n");
    // Another model's dense weights do not keep the tables from being used.
    sandbox.write("save/001/part-000", "0.5 0 0\n");
    let tables = "--table 0=embedding --table 2=wide,dim=1,rule=naive";
    sandbox
        .run(&format!("import-paddle save --out ours --dim 4 --rule adagrad {tables}"))
        .succeeds();
    let rows = |folder: &str| {
        let lines = sandbox.run(&format!("inspect {folder} --rows embedding")).succeeds().stdout;
        let rows = lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        Vec::from_iter(
            rows.filter(|row| row["key"] == "5000").map(|row| json!([row["show"], row["weights"]])),
        )
    };
    assert_eq!(rows("ours"), [json!([12, [0.1, -0.2, 0.4, 0.5]])]);
    sandbox.run("predict ours test").exits(2, "only tables");

    sandbox.train((2, 1), "train.init_from=ours table.accessor=pslib").succeeds();
    assert_eq!(
        sandbox.json("out/init_from.json")["tables"]["with_optimizer_state"],
        json!(["embedding"])
    );
    assert_eq!(rows("out/model"), rows("ours"));
    let checkpoint = sandbox.checkpoints().pop().unwrap();
    for (at, (from, floats)) in [
        (checkpoint.clone(), vec![0.1, 0.3, -0.2, 0.4, 0.5, 0.25]),
        ("out/model".into(), vec![0.1, 0.0, -0.2, 0.4, 0.5, 0.0]),
        (
            checkpoint + " --rule shared_adam",
            vec![0.1, 0.0, 0.0, 0.9, 0.999, -0.2, 0.4, 0.5, 0.0, 0.0, 0.9, 0.999],
        ),
    ]
    .into_iter()
    .enumerate()
    {
        sandbox.run(&format!("export {from} --paddle back{at} --shard-num 2")).succeeds();
        assert_eq!(recorded(&gather(&sandbox, &format!("back{at}/000")))[&5000][4..], floats);
    }
}

#[test]
fn faulty_files_are_named_and_leave_nothing_behind() {
    let line = |key| format!("{key} 0 0 1 1 1 0.5 0.25 1 2 3\n");
    let refused = |files: &[(&str, Vec<u8>)], flags: &str, code, words| {
        let sandbox = Sandbox::empty();
        files.iter().for_each(|(name, bytes)| sandbox.write(&format!("save/{name}"), bytes));
        sandbox.run(&format!("import-paddle save --out made/ours {flags}")).exits(code, words);
        assert_eq!(sandbox.path("made").read_dir().into_iter().flatten().count(), 0);
        sandbox
    };
    let only = |text: String| [("000/part-000-00000", text.into_bytes())];
    refused(
        &only(line(1)),
        "--dim 9 --rule adagrad",
        1,
        "00000:1: expected 17 fields|--dim 3 --rule adagrad",
    );
    refused(&only(line(1) + "2 0 0 1"), ADAGRAD, 1, "00000:2:|cut short");
    refused(&only(line(1).replace("0.25", "nan")), ADAGRAD, 1, "field 8|`nan`");
    refused(
        &only(line(1).replace(" 0 0 ", " 0 0.5 ")),
        ADAGRAD,
        1,
        "unseen_days|CtrCommonAccessor",
    );
    refused(&only(line(-1)), ADAGRAD, 1, "a key");
    refused(&only(line(1) + &line(1)), ADAGRAD, 1, "two rows");
    refused(&[("000/part-000-00000.gz", gzip(&line(1))[..25].into())], ADAGRAD, 1, "cannot unpack");
    refused(&[("part-000-00000", vec![]), ("part-000-00000.gz", vec![])], ADAGRAD, 1, "same shard");
    refused(
        &[("part-000-00000", line(3).into()), ("part-000-00001", vec![])],
        ADAGRAD,
        1,
        "only these 2 shards",
    );
    refused(
        &[("000/part-000-00000", vec![]), ("001/part-000-00000", vec![])],
        ADAGRAD,
        2,
        "[0, 1]|--table",
    );
    refused(&[("notes", vec![])], ADAGRAD, 2, "no sparse table");
    refused(&only(line(1)), "--dim 3 --rule ftrl", 2, "shared_adam");

    let sandbox =
        refused(&[("000/part-000-00001", line(1).into())], ADAGRAD, 1, "shard 0|--partial");
    let partial = format!("import-paddle save --out ours --partial {ADAGRAD}");
    assert_eq!(sandbox.run(&partial).json()["tables"][0]["rows"], 1);
    sandbox.run(&partial).exits(2, "ours exists");
    sandbox.run("export ours --paddle save").exits(2, "save exists");
}
