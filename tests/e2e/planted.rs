//! Generated data with one pattern planted, which the model that is made for it must find.

use std::path::Path;

use rand::rngs::SmallRng;
use rand::seq::index::sample_array;
use rand::{Rng, SeedableRng};
use serde_json::Value;

use crate::support::{OARLOCK, Running, Sandbox};

/// `data` ends the `[data]` section, and `header` begins both files.
fn generate(
    data: &str,
    header: &str,
    rows: usize,
    mut row: impl FnMut(&mut SmallRng) -> String,
) -> Sandbox {
    let (sandbox, mut random) = (Sandbox::empty(), SmallRng::seed_from_u64(1));
    for (file, rows) in [("train", rows), ("test", 2000)] {
        let lines: String = (0..rows).map(|_| row(&mut random) + "\n").collect();
        sandbox.write(file, header.to_owned() + &lines);
    }
    let job = "output = 'out'\n[train]\nthreads = 1\nlanes = 1\nbatch_size = 64\n[data]\ntrain = 'train'\ntest = 'test'";
    sandbox.write("job.toml", format!("{job}\n{data}"));
    sandbox
}

fn auc(sandbox: &Sandbox, kind: &str, settings: &str) -> f64 {
    let summary =
        sandbox.train((0, 0), &format!("model.kind={kind} output={kind} {settings}")).json();
    println!("{kind}: AUC {}", summary["test"]["auc"]);
    summary["test"]["auc"].as_f64().unwrap()
}

fn joined(items: impl IntoIterator<Item = impl ToString>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

fn table(text: &str) -> Vec<Vec<f64>> {
    text.lines().map(|line| line.split('\t').map(|cell| cell.parse().unwrap()).collect()).collect()
}

/// The history holds a liked or a disliked item from each of some genres, and the label is the
/// verdict on the one whose genre is the candidate's.
#[test]
fn din_beats_pooling_where_the_matching_item_decides() {
    let slots = "format = 'multislot'\nslots = [{ name = 'click', kind = 'label' }, { name = 'item', kind = 'sparse' }, \
        { name = 'history', kind = 'sparse', pooling = 'none', max_len = 10 }]";
    let sandbox = generate(slots, "", 30_000, |random| {
        let len = random.random_range(5..=10);
        let history = sample_array::<_, 10>(random, 30)
            .unwrap()
            .map(|genre| 2 * genre + random.random_range(0..2));
        let matching = history[random.random_range(0..len)];
        format!(
            "1 {} 1 {} {len} {}",
            matching % 2,
            100 + matching / 2,
            joined(&history[..len], " ")
        )
    });
    let din = auc(&sandbox, "din", "");
    sandbox.write("job.toml", sandbox.read("job.toml").replace("'none', max_len = 10", "'sum'"));
    assert!(din > 0.95 && din > auc(&sandbox, "dnn", "") + 0.05);
}

#[test]
fn din_finds_the_candidate_in_a_csv_history_that_shares_its_keys() {
    let columns = "format = 'csv'\nlabel = 'seen'\nseparators.history = '|'\nshared_keys.history = 'Item'\n\
        sparse = ['hour', 'item', { name = 'history', pooling = 'none', max_len = 6, candidate = 'item' }]";
    let sandbox = generate(columns, "seen,hour,item,history\n", 15_000, |random| {
        let (items, at) = (sample_array::<_, 12>(random, 40).unwrap(), random.random_range(0..12));
        format!(
            "{},{},{},{}",
            at < 6,
            random.random_range(0..24),
            items[at],
            joined(&items[..6], "|")
        )
    });
    assert!(auc(&sandbox, "din", "") > 0.9);
    assert_eq!(sandbox.inspect("din/model")["tables"][0]["rows"], 24 + 40);
    for (setting, words) in
        [("hours", "`hours`, which is not one of the sparse"), ("history", "none of its own")]
    {
        sandbox.train((0, 0), &format!("data.shared_keys.history={setting}")).exits(2, words);
    }
}

/// No value says anything of the label by itself.
#[test]
fn dcn_v2_and_dlrm_beat_lr_on_interactions() {
    let sandbox =
        generate("format = 'csv'\nlabel = 'click'", "click,a,b,c,d\n", 20_000, |random| {
            let [a, b, c, d] = [(); 4].map(|()| random.random_range(0..20));
            let chance = 0.05 + 0.6 * f64::from((a + b) % 2) + 0.3 * f64::from((c + d) % 2);
            format!("{},{a},{b},{c},{d}", random.random_bool(chance))
        });
    assert!(auc(&sandbox, "lr", "") < 0.55);
    // With no hidden layers, only the crosses and the dot products can learn it.
    for kind in ["dcn_v2", "dlrm"] {
        assert!(auc(&sandbox, kind, "model.hidden=[] train.epochs=2") > 0.75, "{kind}");
    }
}

/// Even pages are clicked more often, and the first two of every four convert more often.
#[test]
fn esmm_recovers_the_conversion_rate_of_clicks_and_reports_every_task() {
    let columns =
        "format = 'csv'\nlabel = ['click', 'outcome']\npositive.outcome = ['sold', 'rented']";
    let rates = |page: usize| ([0.7, 0.3][page % 2], [0.6, 0.2][page / 2]);
    let sandbox = generate(columns, "page,click,outcome\n", 20_000, |random| {
        let page = random.random_range(0..4);
        let click = random.random_bool(rates(page).0);
        let converts = click && random.random_bool(rates(page).1);
        format!("{page},{click},{}", if converts { ["sold", "rented"][page % 2] } else { "left" })
    });
    let test = sandbox.train((0, 0), "model.kind=esmm").json()["test"].clone();
    assert_eq!(sandbox.run("eval out/model test").json(), test);
    for label in ["click", "outcome"] {
        let figure = |figure: &Value| figure.as_f64().unwrap();
        assert!(
            (figure(&test["losses"][label]) - figure(&test["tasks"][label]["log_loss"])).abs()
                < 1e-5
        );
    }

    sandbox.write("pages", "page\n0\n1\n2\n3\n");
    let rows = table(&sandbox.run("predict out/model pages").succeeds().stdout);
    assert_eq!(rows.len(), 4);
    for (page, row) in rows.iter().enumerate() {
        let [click, conversion, given_click] = row[..] else { panic!("{row:?}") };
        assert!(
            (click - rates(page).0).abs() < 0.07 && (given_click - rates(page).1).abs() < 0.07,
            "{rows:?}"
        );
        assert!((conversion - click * given_click).abs() < 1e-6);
    }
    sandbox
        .train((0, 0), "output=other data.positive.page=1")
        .exits(2, "`page`, which is not in `data.label`");
    sandbox
        .train((0, 0), "output=other data.positive.outcome=won")
        .exits(2, "matches none|`outcome`");
}

/// Users choose within one of ten tastes, which no category gives away.
#[test]
fn the_two_tower_example_retrieves_items_of_a_users_taste() {
    let line = |item: usize| format!("item:{item} category:{} share:0.01", 1000 + item / 10);
    let history = |items: [usize; 3]| joined(items.map(|item| format!("history:{item}")), " ");
    let sandbox = generate("", "", 10_000, |random| {
        let taste = random.random_range(0..10);
        let [item, earlier @ ..] = [(); 4].map(|()| 10 * random.random_range(0..10) + taste);
        format!("{} {}", history(earlier), line(item))
    });
    sandbox.write("items", joined((0..100).map(line), "\n"));
    sandbox.write(
        "users",
        joined((0..10).map(|taste| history([taste, taste + 30, taste + 70]) + " share:1"), "\n"),
    );
    let mut command = sandbox.command(OARLOCK, "launch --server-num 2 --trainer-num 2");
    command.arg(Path::new(OARLOCK).with_file_name("examples").join("two_tower"));
    Running::start(command.args(["train", "items", "out"])).wait().succeeds();

    let mut items = table(&sandbox.read("out/items.tsv"));
    let users = table(&sandbox.run("predict out/model users").succeeds().stdout);
    assert_eq!((items.len(), items[0].len(), users.len()), (100, 17, 10));
    for (taste, user) in users.iter().enumerate() {
        let score = |item: &[f64]| item[1..].iter().zip(user).map(|(a, b)| a * b).sum::<f64>();
        items.sort_by(|a, b| score(b).total_cmp(&score(a)));
        assert!(items[..10].iter().all(|item| item[0] as usize % 10 == taste), "taste {taste}");
    }
}
