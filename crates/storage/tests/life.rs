//! Rows from admission to deletion, in memory and with most of them on disk.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use oarlock_graph::{Distribution, Optimizer, TableOptions};
use oarlock_storage::saved::{
    Head, Held, Manifest, PartWriter, Saved, Snapshot, SnapshotKind, Stage,
};
use oarlock_table::{
    Change, Counts, DiskTier, Init, Publication, SparseTable, Spec, Workers, make_room, sort_key,
};
use xxhash_rust::xxh3::xxh3_64;

const DIM: usize = 3;
const ROOM: usize = 900_000;

type Rows = BTreeMap<u64, (Head, Stage, Vec<f32>)>;

fn spec(policy: Option<TableOptions>) -> Spec {
    let rule = policy
        .as_ref()
        .and_then(|policy| policy.optimizer.clone())
        .unwrap_or(Optimizer::adagrad(0.1));
    Spec::new(DIM, rule.into(), Init::new(Distribution::Uniform(0.1), 1, "t"), policy)
}

fn options(edit: impl FnOnce(&mut TableOptions)) -> Option<TableOptions> {
    let mut options = TableOptions::default();
    edit(&mut options);
    Some(options)
}

/// A table, with the folders that it has saved.
struct Run {
    tables: [SparseTable; 1],
    is_limited: bool,
    folder: tempfile::TempDir,
    saves: u32,
    /// The newest checkpoint, and the newest publication.
    newest: [Option<String>; 2],
}

impl Run {
    fn new(spec: &Spec, is_limited: bool, has_disk: bool) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let tables = [Self::table(spec, is_limited, has_disk.then(|| folder.path().join("disk")))];
        Self { tables, is_limited, folder, saves: 0, newest: [None, None] }
    }

    fn table(spec: &Spec, is_limited: bool, disk: Option<PathBuf>) -> SparseTable {
        let tier = disk.map(|folder| DiskTier::open(folder).unwrap());
        if is_limited {
            SparseTable::limited(spec.clone(), ROOM, tier.as_ref())
        } else {
            SparseTable::new(spec.clone())
        }
    }

    fn push(&mut self, keys: &[u64], step: u64) -> Vec<f32> {
        let (workers, [table]) = (Workers::default(), &mut self.tables);
        let counts: Vec<_> = keys
            .iter()
            .map(|key| Counts {
                show: 1 + (key % 2) as u32,
                click: u32::from((key + step).is_multiple_of(5)),
            })
            .collect();
        let mut pulled = vec![0.0; keys.len() * DIM];
        table.pull(&workers, keys, DIM, &mut pulled).unwrap();
        let values: Vec<f32> = pulled.iter().map(|weight| weight - 0.3).collect();
        table
            .apply(
                &workers,
                Change {
                    keys,
                    counts: &counts,
                    values: &values,
                    is_delta: false,
                    hints: &[],
                    examples: 4.0,
                    step,
                    gives_records: false,
                },
            )
            .unwrap();
        pulled
    }

    fn keep_within_limit(tables: &mut [SparseTable]) {
        make_room(tables, ROOM).unwrap();
    }

    fn step(&mut self, step: u64) -> Vec<f32> {
        let pulled = self.push(&keys_of(step), step);
        if self.is_limited {
            Self::keep_within_limit(&mut self.tables);
            assert!(self.tables[0].bytes() <= ROOM);
        }
        pulled
    }

    /// Any `meanwhile` step runs after the snapshot has begun.
    fn save(&mut self, kind: SnapshotKind, meanwhile: Option<u64>) -> PathBuf {
        self.saves += 1;
        let name = format!("{:03}", self.saves);
        let folder = self.folder.path().join(&name);
        let mut snapshot = Snapshot::begin(kind, &[], &mut self.tables).unwrap();
        meanwhile.into_iter().for_each(|step| drop(self.push(&keys_of(step), step)));
        let mut writer = PartWriter::create(&folder, 0).unwrap();
        while let Some(block) = snapshot.next_block(&mut self.tables).unwrap() {
            writer.write(&block).unwrap();
        }
        let parent = match kind {
            SnapshotKind::Model => None,
            _ => self.newest[usize::from(!kind.is_checkpoint())].replace(name),
        };
        let builds = [SnapshotKind::Incremental, SnapshotKind::Published(Publication::Delta)]
            .contains(&kind);
        let (tables, parts) = (
            vec![self.tables[0].spec().info("t", kind.is_checkpoint())],
            vec![writer.finish().unwrap()],
        );
        let (parent, is_sorted) = (parent.filter(|_| builds), !kind.is_checkpoint());
        Manifest {
            parent,
            tables,
            parameters: Vec::new(),
            parts,
            shards: Vec::new(),
            is_sorted,
            compact: None,
            attachment: Default::default(),
        }
        .write(&folder)
        .unwrap();
        if let SnapshotKind::Published(publication) = kind {
            self.tables[0].mark_published(publication).unwrap();
        }
        folder
    }

    fn restart(&mut self) {
        let disk = self.is_limited.then(|| self.folder.path().join(format!("disk-{}", self.saves)));
        self.tables = [Self::table(self.tables[0].spec(), self.is_limited, disk)];
        let make_room = &|tables: &mut [SparseTable]| {
            if self.is_limited {
                Self::keep_within_limit(tables);
            }
            Ok(())
        };
        let saved =
            Saved::open(&self.folder.path().join(self.newest[0].as_ref().unwrap())).unwrap();
        saved.restore(Held { make_room, ..Held::whole(&mut [], &mut self.tables) }).unwrap();
    }

    fn assert_serving_is_current(&mut self, publication: Publication) {
        let digest = |folder: PathBuf| Saved::open(&folder).unwrap().contents().unwrap().digest;
        assert_eq!(
            digest(self.save(SnapshotKind::Published(publication), None)),
            digest(self.save(SnapshotKind::Model, None))
        );
    }
}

/// Skewed, and drifting so that old keys fall out of use.
fn keys_of(step: u64) -> Vec<u64> {
    let draw = |at: u64| {
        200_000_f64.powf(xxh3_64(&(step << 20 | at).to_le_bytes()) as f64 / u64::MAX as f64) as u64
    };
    let mut keys: Vec<u64> = (0..4000).map(|at| draw(at) + step / 10 * 3000 * (at % 2)).collect();
    keys.sort();
    keys.dedup();
    keys
}

fn read(folder: &Path) -> Rows {
    let mut rows = Rows::new();
    let saved = Saved::open(folder).unwrap();
    saved
        .for_each_row(0, |row| {
            assert!(rows.insert(row.head.key, (row.head, row.stage, row.floats.to_vec())).is_none())
        })
        .unwrap();
    rows
}

#[test]
fn the_disk_tier_changes_nothing_through_checkpoints_restarts_shrinks_and_deltas() {
    let everything = options(|options| {
        *options = TableOptions::pslib();
        (options.admit_after, options.admit_probability, options.half_precision) = (2, 0.9, true);
        (options.embedx_threshold, options.delete_threshold, options.delete_after_unseen_days) =
            (Some(1.0), 0.15, 1);
    });
    for policy in [None, options(|options| options.delete_after_unseen_days = 1), everything] {
        let (is_managed, spec) = (policy.is_some(), spec(policy));
        let mut runs = [Run::new(&spec, false, false), Run::new(&spec, true, true)];
        let mut has_spilled = false;
        for step in (0..120).step_by(2) {
            let [free, limited] = runs.each_mut().map(|run| run.step(step));
            assert!(free == limited, "step {step}");
            has_spilled |= runs[1].tables[0].rows() < runs[0].tables[0].rows() / 2;
            if step % 10 > 0 {
                continue;
            }
            let ends_day = is_managed && step % 30 == 20;
            let [free, limited] = runs.each_mut().map(|run| {
                if ends_day {
                    run.tables[0].shrink().unwrap();
                }
                let kind = if ends_day || step == 0 {
                    SnapshotKind::Full
                } else {
                    SnapshotKind::Incremental
                };
                let checkpoint = run.save(kind, Some(step + 1));
                if step == 70 && run.is_limited {
                    run.restart();
                    run.push(&keys_of(step + 1), step + 1);
                }
                if is_managed {
                    run.assert_serving_is_current(if step == 0 {
                        Publication::Base
                    } else {
                        Publication::Delta
                    });
                }
                read(&checkpoint)
            });
            assert!(free == limited, "step {step}");
        }
        assert!(has_spilled);
    }
}

#[test]
fn eviction_keeps_the_rows_in_use() {
    let mut run = Run::new(&spec(options(|_| {})), true, false);
    for step in 0..60 {
        run.step(step);
    }
    let rows = read(&run.save(SnapshotKind::Model, None));
    let seen: std::collections::BTreeSet<u64> = (0..60).flat_map(keys_of).collect();
    assert!(rows.len() < seen.len() / 2);
    assert!((1..=20).all(|key| rows[&key].0.show == 60.0 * (1 + key % 2) as f64));
}

#[test]
fn a_key_is_admitted_by_its_count_or_by_chance() {
    let keys: Vec<u64> = (0..20_000).map(|key| 2 * key).collect();
    let admitted = |policy, steps| {
        let mut run = Run::new(&spec(policy), false, false);
        (0..steps).for_each(|step| drop(run.push(&keys, step)));
        read(&run.save(SnapshotKind::Model, None))
    };
    let by_count = || options(|options| options.admit_after = 3);
    assert!(admitted(by_count(), 2).is_empty());
    assert!(admitted(by_count(), 3).values().map(|(head, ..)| head.show).eq([3.0; 20_000]));
    for (steps, share) in [(1, 0.2), (3, 0.488)] {
        let rows = admitted(options(|options| options.admit_probability = 0.2), steps).len();
        assert!((rows as f64 / 20_000.0 - share).abs() < 0.015, "{rows}");
    }
}

#[test]
fn narrow_and_half_rows_take_less_memory_and_a_model_is_sorted() {
    let keys: Vec<u64> = (0..400_000).collect();
    let bytes = |policy| {
        let spec = Spec::new(16, Optimizer::adagrad(0.1).into(), Init::zeros(), policy);
        let mut table = SparseTable::limited(spec, ROOM, None);
        let (counts, values) =
            (vec![Counts { show: 1, click: 0 }; keys.len()], vec![0.1; 16 * keys.len()]);
        table
            .apply(
                &Workers::default(),
                Change { keys: &keys, counts: &counts, values: &values, ..Change::default() },
            )
            .unwrap();
        table.bytes() as f64
    };
    let full = bytes(options(|_| {}));
    assert!(bytes(options(|options| options.half_precision = true)) < 0.75 * full);
    assert!(bytes(options(|options| options.embedx_threshold = Some(5.0))) < 0.5 * full);

    let (mut run, mut order) = (Run::new(&spec(None), false, false), Vec::new());
    run.push(&keys[..50_000], 0);
    Saved::open(&run.save(SnapshotKind::Model, None))
        .unwrap()
        .for_each_row(0, |row| order.push(sort_key(row.head.key)))
        .unwrap();
    assert!(order.len() == 50_000 && order.is_sorted());
}
