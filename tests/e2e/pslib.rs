//! pslib's accessor and rules against tables that PaddlePaddle 2.6.2 saved.

use std::collections::BTreeMap;
use std::path::Path;

use oarlock::Result;
use oarlock::data::{DataOptions, Dataset, Format, Slot};
use oarlock::fleet::{self, DistributedStrategy, FleetOptions, RoleMaker, TrainOptions};
use oarlock::graph::{Builder, Initializer, Lookup, Optimizer, TableOptions};
use oarlock_storage::saved::{Manifest, PartWriter, Saved, Snapshot, SnapshotKind, Stage};
use oarlock_table::{Change, Counts, Init, Publication, SparseTable, Spec, Workers};
use serde_json::Value;

use crate::support::Sandbox;

/// Each key's unseen days, delta score, show, click, and then its floats in Paddle's order.
type Rows = BTreeMap<u64, Vec<f32>>;

pub fn cases() -> Value {
    serde_json::from_str::<Value>(include_str!("../cases/numeric-cases.json")).unwrap()["sparse_table"].take()
}

pub fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

fn number(value: &Value) -> f32 {
    value.as_f64().unwrap() as f32
}

fn options(cases: &Value, table: &Value) -> TableOptions {
    let make = match table["rule"].as_str().unwrap() {
        "SparseNaiveSGDRule" => Optimizer::pslib_naive,
        "SparseAdaGradSGDRule" => Optimizer::pslib_adagrad,
        "StdAdaGradSGDRule" => Optimizer::pslib_std_adagrad,
        "SparseAdaGradV2SGDRule" => Optimizer::pslib_adagrad_v2,
        "SparseAdamSGDRule" => Optimizer::pslib_adam,
        _ => Optimizer::pslib_shared_adam,
    };
    // Its other settings, and the accessor's, are pslib's defaults.
    let (settings, accessor, mut options) =
        (&table["rule_params"], &cases["accessor"], TableOptions::pslib());
    let optimizer = make(number(&settings["learning_rate"]))
        .with("min_bound", number(&settings["weight_bounds"][0]));
    options.optimizer = optimizer
        .and_then(|rule| rule.with("max_bound", number(&settings["weight_bounds"][1])))
        .ok();
    options.initial_range = Some(0.0);
    options.embedx_threshold = Some(number(&table["embedx_threshold"]));
    options.base_threshold = Some(number(&accessor["base_threshold"]));
    options.delta_threshold = Some(number(&accessor["delta_threshold"]));
    options.delta_keep_days = Some(number(&accessor["delta_keep_days"]) as u16);
    options
}

pub fn recorded(save: &Value) -> Rows {
    let lines = save.as_object().unwrap().values().flat_map(list);
    let row = |line: &Value| {
        let (key, rest) = line.as_str().unwrap().split_once(' ').unwrap();
        (key.parse().unwrap(), rest.split(' ').skip(1).map(|word| word.parse().unwrap()).collect())
    };
    lines.map(row).collect()
}

pub fn read(folder: &Path) -> Rows {
    let (saved, mut rows) = (Saved::open(folder).unwrap(), Rows::new());
    let info = &saved.manifest().tables[0];
    saved
        .for_each_row(0, |row| {
            let (weights, state) =
                row.floats.split_at(if row.stage == Stage::Full { info.dim } else { 1 });
            let (embed_state, embedx_state) = state.split_at(info.managed.unwrap().narrow_state);
            let head = [
                row.head.unseen_days.into(),
                row.head.delta_score,
                row.head.show as f32,
                row.head.click as f32,
            ];
            rows.insert(
                row.head.key,
                [&head, &weights[..1], embed_state, &weights[1..], embedx_state].concat(),
            );
        })
        .unwrap();
    rows
}

fn save(table: &mut SparseTable, kind: SnapshotKind) -> Rows {
    let (folder, tables) = (tempfile::tempdir().unwrap(), std::slice::from_mut(table));
    let (mut snapshot, mut writer) = (
        Snapshot::begin(kind, &[], tables).unwrap(),
        PartWriter::create(folder.path(), 0).unwrap(),
    );
    while let Some(block) = snapshot.next_block(tables).unwrap() {
        writer.write(&block).unwrap();
    }
    let (tables, parts) =
        (vec![tables[0].spec().info("t", kind.is_checkpoint())], vec![writer.finish().unwrap()]);
    Manifest {
        parent: None,
        tables,
        parameters: Vec::new(),
        parts,
        shards: Vec::new(),
        is_sorted: false,
        compact: None,
        attachment: Value::Null,
    }
    .write(folder.path())
    .unwrap();
    read(folder.path())
}

fn train(table: &mut SparseTable, batch: &[Value]) {
    let mut sums = BTreeMap::<u64, (Counts, [f32; 3])>::new();
    for row in batch {
        // 0 is the padding id.
        for key in list(&row["ids"]).iter().map(|id| id.as_u64().unwrap()).filter(|&key| key != 0) {
            let (counts, gradient) = sums.entry(key).or_default();
            (counts.show, counts.click) =
                (counts.show + 1, counts.click + number(&row["click"]) as u32);
            gradient
                .iter_mut()
                .zip(list(&row["grad"]))
                .for_each(|(sum, g)| *sum += number(g) / batch.len() as f32);
        }
    }
    let keys: Vec<u64> = sums.keys().copied().collect();
    let (counts, values): (Vec<_>, Vec<_>) = sums.into_values().unzip();
    let change = Change {
        keys: &keys,
        counts: &counts,
        values: values.as_flattened(),
        examples: batch.len() as f32,
        ..Change::default()
    };
    table.apply(&Workers::default(), change).unwrap();
}

/// From the column `first` on.
#[track_caller]
fn assert_rows(found: &Rows, wanted: &Rows, first: usize, threshold: f32, case: &str) {
    assert!(found.keys().eq(wanted.keys()), "{case}: {found:?} against {wanted:?}");
    for (found, wanted) in found.values().zip(wanted.values()) {
        // Paddle drops the embedx of a row that has decayed below the threshold; Oarlock keeps it.
        let has_decayed =
            wanted[2].fract() != 0.0 && 0.1 * (wanted[2] - wanted[3]) + wanted[3] < threshold;
        let is_close = found.iter().zip(wanted).skip(first).all(|(a, b)| (a - b).abs() <= 2e-5);
        assert!(
            is_close && (found.len() == wanted.len() || has_decayed),
            "{case}: {found:?} against {wanted:?}"
        );
    }
}

#[test]
fn every_recorded_save_matches() {
    let cases = cases();
    for case in list(&cases["tables"]) {
        let options = options(&cases, case);
        let (rule, threshold) =
            (options.optimizer.clone().unwrap().into(), options.embedx_threshold.unwrap());
        let mut table = SparseTable::new(Spec::new(3, rule, Init::zeros(), Some(options)));
        let mut saves = list(&case["saves"]).iter().map(recorded);
        for (at, step) in list(&cases["script"]).iter().enumerate() {
            let mode = match step["op"].as_str().unwrap() {
                "train" => {
                    train(&mut table, list(&cases["batches"][number(&step["batch"]) as usize]));
                    continue;
                }
                "shrink" => {
                    table.shrink().unwrap();
                    continue;
                }
                _ => number(&step["mode"]) as u8,
            };
            let (mut found, mut wanted) =
                (save(&mut table, SnapshotKind::Full), saves.next().unwrap());
            if let 1 | 2 = mode {
                let publication = if mode == 1 { Publication::Delta } else { Publication::Base };
                let published = save(&mut table, SnapshotKind::Published(publication));
                table.mark_published(publication).unwrap();
                // Paddle zeroes a base's delta scores before it writes them.
                if mode == 2 {
                    found = save(&mut table, SnapshotKind::Full);
                }
                found.retain(|key, _| published.contains_key(key));
            }
            // Paddle ages the rows just after this save, and Oarlock in the shrink just before.
            wanted.values_mut().for_each(|row| row[0] += f32::from(mode == 3));
            assert_rows(&found, &wanted, 0, threshold, &format!("{} at step {at}", case["name"]));
        }
        assert!(saves.next().is_none());
    }
}

/// The loss is the mean of each row's pooled embedding times its `grad`.
fn train_job(sandbox: &Sandbox, options: TableOptions) -> Result<()> {
    let mut net = Builder::new(1);
    let (_, ids, gradient) = (net.label("click")?, net.ids("ids")?, net.dense("grad", 3)?);
    let table = net.table("t", 3, Initializer::uniform(1.0))?;
    let pooled = net.embedding(table, [Lookup::from(ids).padding_id(0)])?;
    let products = net.mul(pooled, gradient)?;
    let mean = net.mean(products)?;
    let loss = net.scale(mean, 3.0, 0.0)?;
    let mut fleet = fleet::init(
        RoleMaker::from_vars(BTreeMap::<String, String>::new())?,
        FleetOptions::new(sandbox.path("out")),
    )?;
    fleet
        .distributed_optimizer(Optimizer::sgd(1.0), DistributedStrategy::sync())
        .table("t", options)
        .minimize(net, loss)?;
    fleet.init_worker()?;
    let format =
        Format::multislot([Slot::label("click"), Slot::sparse("ids"), Slot::dense("grad", 3)]);
    let mut train = TrainOptions::default();
    (train.lanes, train.batch_size, train.shuffle) = (Some(1), Some(3), false);
    fleet.train_from_dataset(
        &Dataset::open(&format, [sandbox.path("rows")], DataOptions::default())?,
        &train,
    )?;
    fleet.stop_worker().map(drop)
}

#[test]
fn a_whole_job_gives_the_rules_the_gradients_that_paddle_does() {
    let cases = cases();
    let slot = |values: &Value| {
        list(values)
            .iter()
            .fold(list(values).len().to_string(), |text, value| format!("{text} {value}"))
    };
    let line =
        |row: &Value| format!("1 {} {} {}\n", row["click"], slot(&row["ids"]), slot(&row["grad"]));
    for case in list(&cases["tables"]) {
        let sandbox = Sandbox::empty();
        sandbox.write(
            "rows",
            list(&cases["batches"]).iter().flat_map(list).map(line).collect::<String>(),
        );
        train_job(&sandbox, options(&cases, case)).unwrap();
        let found = read(&sandbox.path(&sandbox.checkpoints().pop().unwrap()));
        assert_rows(&found, &recorded(&case["saves"][4]), 2, 0.0, case["name"].as_str().unwrap());
    }
}
