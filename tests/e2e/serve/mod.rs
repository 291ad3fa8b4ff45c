//! `oarlock serve`: its scores, and what it refuses.

mod cases;
mod client;
mod shares;
mod swapping;

use std::io::Read;

use rustix::process::Signal;
use serde_json::{Value, json};

use self::cases::{FORMATS, case, predictions};
pub use self::client::Server;
use self::client::{by_row, finish};
use crate::fixtures::fixture;
use crate::support::Sandbox;

fn served(format: &str, token: &str) -> (Sandbox, Vec<Value>, Server) {
    let (sandbox, rows) = case(format);
    sandbox.train((0, 0), "").succeeds();
    let server = Server::start(&sandbox, "out/model", token);
    (sandbox, rows, server)
}

#[test]
fn every_format_scores_as_predict_does_in_any_batch() {
    for format in FORMATS {
        let (sandbox, rows, server) = served(format, "");
        let expected = predictions(&sandbox, "out/model");
        for range in [0..rows.len(), 7..8, 400..500, 0..0] {
            let answer = server.predict(&json!({ "rows": rows[range.clone()] }));
            let outputs = match &answer["outputs"] {
                named if format.ends_with("slot") => vec![&named["click"], &named["buy"]],
                named => named.as_object().unwrap().values().collect(),
            };
            assert!(by_row(&outputs) == expected[range], "{format}");
            assert_eq!(&answer["scores"], outputs[0]);
        }
    }
}

#[test]
fn the_context_fills_what_a_row_does_not_give() {
    let (_sandbox, rows, server) = served("csv", "");
    let (mut other, context) = (rows[0].clone(), &rows[0]);
    other["city"] = Value::Null;
    let whole = server.predict(&json!({ "rows": [context, other] }));
    assert_eq!(
        server.predict(&json!({ "rows": [{}, { "CITY": null }], "context": context })),
        whole
    );
    assert_ne!(whole["scores"][0], whole["scores"][1]);
}

#[test]
fn a_parquet_model_and_a_format_1_model_serve() {
    for (name, file) in [("v1/csv", "test.txt"), ("v1/parquet", "test.parquet")] {
        let sandbox = fixture(name);
        if name == "v1/parquet" {
            sandbox.train((0, 0), "output=new").succeeds();
        }
        let model = if name == "v1/csv" { "out/model" } else { "new/model" };
        let text = sandbox.read("test.txt");
        let mut lines = text.lines().map(|line| line.split(','));
        let header = lines.next().unwrap();
        let rows = Vec::from_iter(lines.map(|cells| Value::from_iter(header.clone().zip(cells))));
        std::fs::copy(sandbox.path(file), sandbox.path("test")).unwrap();
        let answer = Server::start(&sandbox, model, "").predict(&json!({ "rows": rows }));
        assert_eq!(by_row(&[&answer["scores"]]), predictions(&sandbox, model));
    }
}

#[test]
fn a_bad_value_is_a_400_that_names_its_row_and_column() {
    let faults: [(&str, &[_]); 5] = [
        (
            "csv",
            &[
                ("age", r#""old""#, "a finite number, found `old`"),
                ("age", "1e39", "a finite number"),
                ("age", "[1, 2]", "one number"),
                ("age", "NaN", "expected value"),
                ("tags", "[[1]]", "a list of them"),
                ("tags", r#""\ud800""#, "whole characters"),
                ("tags", r#"1, "TAGS": 2"#, "twice"),
            ],
        ),
        (
            "multislot",
            &[
                ("user", "-1.5", "an id"),
                ("user", "1e19", "an id"),
                ("user", "18446744073709551616", "an id"),
                ("user", r#""1 1""#, "an id"),
                ("price", "[1]", "a list of 2 numbers"),
                ("price", "null", "a list of 2 numbers"),
            ],
        ),
        ("criteo", &[("I3", "true", "a finite number"), ("C2", r#""a\tb""#, "no tab")]),
        ("libsvm", &[("field1", "[1, 2]", "one id")]),
        ("libffm", &[("field0", r#""1:1 1:2:1""#, "id:value")]),
    ];
    for (format, faults) in faults {
        let (_sandbox, rows, server) = served(format, "");
        for (column, value, words) in faults {
            let body =
                format!(r#"{{"context": {}, "rows": [{{}}, {{"{column}": {value}}}]}}"#, rows[1]);
            let (status, answer) = server.call("POST /predict", "", &body);
            let error = answer["error"].as_str().unwrap();
            let is_named =
                error.contains(&format!("row 1: column `{column}`")) && error.contains(words);
            assert!(status == 400 && is_named, "{value}: {answer}");
        }
    }
}

#[test]
fn requests_beyond_the_limits_or_of_another_shape_are_refused() {
    let (_sandbox, rows, server) = served("multislot", "");
    let with = |context: &Value, count| {
        json!({ "context": context, "rows": vec![json!({}); count] }).to_string()
    };
    let mut long = rows[1].clone();
    long["history"] = vec![1; 100_000].into();
    for (line, body, status, words) in [
        ("POST /predict", "".into(), 400, "cannot read the body"),
        ("POST /predict", "[]".into(), 400, "\"rows\""),
        ("POST /predict", "{}".into(), 400, "missing field `rows`"),
        ("POST /predict", r#"{"rows": [], "contxt": {}}"#.into(), 400, "found `contxt`"),
        ("POST /predict", r#"{"rows": [{}, 3]}"#.into(), 400, "row 1 to be an object"),
        (
            "POST /predict",
            r#"{"rows": [{"prize": 1}]}"#.into(),
            400,
            "row 0: column `price` is in neither",
        ),
        ("POST /predict", with(&rows[1], 10_001), 400, "10000 rows"),
        ("POST /predict", with(&long, 100), 400, "row 41: with `context`"),
        ("GET /predict", "".into(), 405, "use POST"),
        ("GET /other", "".into(), 404, "the routes are"),
    ] {
        let (found, answer) = server.call(line, "", &body);
        assert!(found == status && answer["error"].as_str().unwrap().contains(words), "{answer}");
    }
    let oversized = server.begin("POST /predict", "Expect: 100-continue\r\n", (16 << 20) + 1);
    assert_eq!(finish(oversized, "").0, 413);
    assert_eq!(server.call("POST /predict", "", &with(&rows[1], 10_000)).0, 200);
}

#[test]
fn the_token_guards_all_but_the_probes() {
    let (_sandbox, _, server) = served("libsvm", "secret");
    let status = |header| server.call("POST /predict", header, r#"{"rows": []}"#).0;
    assert_eq!(
        ["", "Authorization: Bearer secre\r\n", "Authorization: Bearer secret\r\n"].map(status),
        [401, 401, 200]
    );
    assert_eq!(server.call("GET /healthz", "", ""), (200, json!({ "status": "ok" })));
    assert_eq!(server.call("GET /readyz", "", ""), (200, json!({ "status": "ready" })));
}

#[test]
fn sigterm_lets_a_request_finish() {
    let (_sandbox, rows, server) = served("libsvm", "");
    let body = json!({ "rows": rows }).to_string();
    let mut stream = server.begin("POST /predict", "Expect: 100-continue\r\n", body.len());
    stream.read_exact(&mut [0; "HTTP/1.1 100 Continue\r\n\r\n".len()]).unwrap();
    server.process.signal(Signal::TERM);
    server.process.await_log("stopping");
    assert_eq!(finish(stream, &body).0, 200);
    server.process.wait().succeeds();
}

#[test]
fn what_cannot_be_served_is_refused_at_the_start() {
    let (sandbox, _) = case("libsvm");
    sandbox.train((0, 0), "").succeeds();
    let serve = |model: &str| sandbox.run(&format!("serve {model} --listen 127.0.0.1:0"));
    serve("out").exits(2, "is a job's output");
    serve("nowhere").exits(2, "holds no model");
    serve(&sandbox.checkpoints()[0]).exits(2, "is a checkpoint");
    sandbox.run("serve out/model --listen 8080").exits(2, "cannot listen on 8080");
    sandbox.write("out/model/part-0000.bin", "");
    serve("out/model").exits(1, "part-0000.bin is damaged");
}

#[test]
fn idle_connections_beyond_the_limit_of_open_files_give_way() {
    let sandbox = Sandbox::new(&[100]);
    sandbox.train((0, 0), "").succeeds();
    let line = format!(
        "ulimit -n 200; exec {} serve out/model --listen 127.0.0.1:0",
        crate::support::OARLOCK
    );
    let server = Server::of(sandbox.command("sh", "-c").arg(line));
    let connect = |_| std::net::TcpStream::connect(&server.address).unwrap();
    let mut idle = Vec::from_iter((0..300).map(connect));
    assert_eq!(server.call("GET /healthz", "", "").0, 200);
    server.process.await_log("limit of open files");
    assert_eq!(idle[0].read(&mut [0]).unwrap(), 0, "the quietest was closed");
}
