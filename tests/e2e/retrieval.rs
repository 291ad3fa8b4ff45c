//! Retrieval, from `init` to the items that a model recommends.

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use serde_json::{Value, json};

use crate::serve::Server;
use crate::support::Sandbox;

const ITEMS: usize = 200;
const SHORT: &str = "train.epochs=4 model.embedding_dim=16 model.max_len=4";

fn name(item: usize) -> String {
    format!("Ünit {:03}", item % ITEMS)
}

/// Each user goes on to one of the next three items.
fn walks() -> Sandbox {
    let (sandbox, mut random) = (Sandbox::empty(), SmallRng::seed_from_u64(1));
    let mut row = |user: usize| {
        let start = random.random_range(0..ITEMS);
        let steps = (0..4).scan(start, |at, _| {
            *at += random.random_range(1..=3);
            Some(name(*at))
        });
        let items = Vec::from_iter(steps);
        format!("u{user},{},{}\n", items[..3].join("|"), items[3])
    };
    for (file, rows) in [("train.csv", 3000), ("test.csv", 200)] {
        let rows = String::from_iter((0..rows).map(&mut row));
        sandbox.write(file, format!("user,seen,next\n{rows}"));
    }
    sandbox.run("init train.csv --label next --task retrieval").succeeds();
    sandbox
}

fn cells(text: &str, separator: char) -> Vec<Vec<&str>> {
    text.lines().map(|line| line.split(separator).collect()).collect()
}

#[test]
fn both_models_learn_and_are_the_same_on_a_cluster() {
    let sandbox = walks();
    for kind in ["two_tower", "sasrec"] {
        let train = |shape: (usize, usize)| {
            let output = format!("{kind}{}", shape.0);
            let settings = format!("{SHORT} model.kind={kind} data.test=test.csv output={output}");
            sandbox.train(shape, &settings).succeeds();
            (
                sandbox.json(&format!("{output}/summary.json"))["test"].clone(),
                sandbox.digest(&output),
            )
        };
        let (test, digest) = train((0, 0));
        assert!(test["recall"].as_f64() > Some(0.5), "chance gives 0.05: {test}");
        assert_eq!(train((2, 2)), (test, digest));
    }
}

#[test]
fn scores_recommendations_vectors_and_the_server_agree() {
    let sandbox = walks();
    sandbox.train((0, 0), &format!("{SHORT} model.kind=two_tower output=out")).succeeds();
    let test = sandbox.read("test.csv");
    let rows = &cells(&test, ',')[1..];
    let found =
        sandbox.run("recommend out/model test.csv --top 5 --exclude seen").succeeds().stdout;
    let found = cells(&found, '\t');
    let ranks = rows.iter().zip(&found).filter_map(|(row, best)| {
        assert!(best.len() == 5 && best.iter().all(|item| !row[1].contains(item)));
        best.iter().position(|item| *item == row[2])
    });
    let gains = Vec::from_iter(ranks.map(|rank| 1.0 / (rank as f64 + 2.0).log2()));
    let scores = sandbox.run("eval out/model test.csv --top 5").json();
    for (key, sum) in [("recall", gains.len() as f64), ("ndcg", gains.iter().sum())] {
        assert!((scores[key].as_f64().unwrap() - sum / 200.0).abs() < 1e-6, "{scores}");
    }

    sandbox.run("export out/model --vectors items.tsv").succeeds();
    let vectors = sandbox.read("items.tsv");
    sandbox.run("export out/model --vectors test.csv").exits(2, "test.csv exists");
    let queries = sandbox.run("predict out/model test.csv").succeeds().stdout;
    let (vectors, queries) = (cells(&vectors, '\t'), cells(&queries, '\t'));
    let unfiltered = sandbox.run("recommend out/model test.csv --top 1").succeeds().stdout;
    assert_eq!(vectors.len(), ITEMS);
    for (query, best) in queries.iter().zip(unfiltered.lines()) {
        let product = |item: &[&str]| -> f64 {
            let number = |text: &&str| text.parse::<f64>().unwrap();
            item[1..].iter().zip(query).map(|(a, b)| number(a) * number(b)).sum()
        };
        assert_eq!(
            vectors.iter().max_by(|a, b| product(a).total_cmp(&product(b))).unwrap()[0],
            best
        );
    }

    let server = Server::start(&sandbox, "out/model", "");
    let ask = |request: Value| server.call("POST /recommend", "", &request.to_string());
    let histories = Vec::from_iter(rows.iter().map(|row| json!({ "seen": row[1] })));
    let (status, answer) = ask(json!({ "rows": histories, "top": 5, "exclude": "seen" }));
    assert_eq!((status, &answer["items"]), (200, &json!(found)));
    assert_eq!(ask(json!({ "rows": [], "top": 0 })).0, 400);
    sandbox.run("recommend out/model test.csv --exclude sen").exits(2, "sen");
}

#[test]
fn init_finds_the_history_of_labels_that_are_spelled_as_floats() {
    let sandbox = Sandbox::empty();
    let row = |at: usize| format!("{}|{},{}.0\n", at % ITEMS, (at + 1) % ITEMS, (at + 2) % ITEMS);
    sandbox.write("train.csv", format!("seen,next\n{}", String::from_iter((0..1000).map(row))));
    sandbox.run("init train.csv --label next --task retrieval").succeeds();
    assert!(sandbox.read("job.toml").contains(r#"history = "seen""#));
}

#[test]
fn a_ranking_model_recommends_nothing() {
    let sandbox = Sandbox::new(&[100]);
    sandbox.train((0, 0), "").succeeds();
    sandbox.run("recommend out/model part-0.txt").exits(2, "retrieval");
}
