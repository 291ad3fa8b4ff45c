//! Tables against a plain map, through growth, snapshots, files and resharding.

use std::collections::BTreeMap;
use std::path::Path;

use oarlock_graph::{Distribution, Optimizer};
use oarlock_storage::saved::{
    Held, Manifest, PartWriter, Saved, SavedError, Snapshot, SnapshotKind,
};
use oarlock_table::{Change, Counts, Init, SparseTable, Spec, UpdateError, Workers, server_of};

/// Each key's shows, and its one weight.
type Rows = BTreeMap<u64, (u64, f32)>;

fn init() -> Init {
    Init::new(Distribution::Constant(0.5), 1, "t")
}

fn table() -> SparseTable {
    SparseTable::new(Spec::new(1, Optimizer::sgd(1.0).into(), init(), None))
}

fn push(table: &mut SparseTable, rows: &mut Rows, keys: impl Iterator<Item = u64>, show: u32) {
    let keys: Vec<u64> = keys.collect();
    let (counts, values): (Vec<_>, Vec<_>) =
        keys.iter().map(|&key| (Counts { show, click: 0 }, (key % 7) as f32)).unzip();
    table
        .apply(
            &Workers::new(3),
            Change { keys: &keys, counts: &counts, values: &values, ..Change::default() },
        )
        .unwrap();
    for (key, gradient) in keys.into_iter().zip(values) {
        let (shows, weight) = rows.entry(key).or_insert((0, 0.5));
        (*shows, *weight) = (*shows + u64::from(show), *weight - gradient);
    }
}

/// Calls `meanwhile` after the snapshot has begun, and after each block.
fn save(
    table: &mut SparseTable,
    folder: &Path,
    parent: Option<&str>,
    mut meanwhile: impl FnMut(&mut SparseTable),
) {
    let (kind, tables) = (
        parent.map_or(SnapshotKind::Full, |_| SnapshotKind::Incremental),
        std::slice::from_mut(table),
    );
    let (mut snapshot, mut writer) =
        (Snapshot::begin(kind, &[], tables).unwrap(), PartWriter::create(folder, 0).unwrap());
    meanwhile(&mut tables[0]);
    while let Some(block) = snapshot.next_block(tables).unwrap() {
        writer.write(&block).unwrap();
        meanwhile(&mut tables[0]);
    }
    let tables = vec![tables[0].spec().info("t", true)];
    let (parent, parts) = (parent.map(Into::into), vec![writer.finish().unwrap()]);
    Manifest {
        parent,
        tables,
        parameters: Vec::new(),
        parts,
        shards: Vec::new(),
        is_sorted: false,
        compact: None,
        attachment: Default::default(),
    }
    .write(folder)
    .unwrap();
}

fn read(folder: &Path) -> Rows {
    let mut rows = Rows::new();
    Saved::open(folder)
        .unwrap()
        .for_each_row(0, |row| {
            assert!(rows.insert(row.head.key, (row.head.show as u64, row.floats[0])).is_none())
        })
        .unwrap();
    rows
}

#[test]
fn no_two_keys_share_a_row_and_a_pull_creates_none() {
    let (mut table, mut rows) = (table(), Rows::new());
    for stride in [1, 1 << 32, u64::MAX, 4096] {
        push(&mut table, &mut rows, (0..50_000_u64).map(|at| at.wrapping_mul(stride)), 1);
    }
    let keys: Vec<u64> = rows.keys().copied().chain([1 << 63]).collect();
    let mut weights = vec![0.0; keys.len()];
    table.pull(&Workers::new(2), &keys, 1, &mut weights).unwrap();
    assert!(weights.into_iter().eq(rows.values().map(|(_, weight)| *weight).chain([0.5])));
    assert_eq!(table.rows(), rows.len());
}

#[test]
fn a_snapshot_holds_its_moment_while_updates_go_on_and_an_increment_holds_the_rest() {
    let (folder, mut table, mut rows) = (tempfile::tempdir().unwrap(), table(), Rows::new());
    let [full, next] = ["1", "2"].map(|name| folder.path().join(name));
    push(&mut table, &mut rows, 0..100_000, 1);
    let (before, mut round) = (rows.clone(), 0);
    save(&mut table, &full, None, |table| {
        round += 1;
        push(table, &mut rows, (round..120_000).step_by(97), 1);
    });
    assert!(round > 3 && read(&full) == before);
    save(&mut table, &next, Some("1"), |_| {});
    assert!(read(&next) == rows);
    let saved = Saved::open(&next).unwrap();
    assert!(saved.manifest().bytes() < Saved::open(&full).unwrap().manifest().bytes() / 5);

    for server in 0..3 {
        let mut tables = [self::table()];
        saved
            .restore(Held {
                shards: oarlock_table::ShardSet::even(server, 3),
                ..Held::whole(&mut [], &mut tables)
            })
            .unwrap();
        save(&mut tables[0], &folder.path().join("shard"), None, |_| {});
        assert!(
            read(&folder.path().join("shard"))
                .iter()
                .eq(rows.iter().filter(|(key, _)| server_of(**key, 3) == server))
        );
    }
}

#[test]
fn counters_stay_exact_past_32_bits_and_through_a_file() {
    let (folder, mut first, mut rows) = (tempfile::tempdir().unwrap(), table(), Rows::new());
    (0..3).for_each(|_| push(&mut first, &mut rows, 0..2, u32::MAX));
    save(&mut first, folder.path(), None, |_| {});
    let mut second = [table()];
    Saved::open(folder.path()).unwrap().restore(Held::whole(&mut [], &mut second)).unwrap();
    push(&mut second[0], &mut rows, 1..3, 5);
    save(&mut second[0], folder.path(), None, |_| {});
    assert_eq!(read(folder.path()), rows);
}

#[test]
fn an_overflow_names_its_key() {
    let change = Change {
        keys: &[9, 9],
        counts: &[Counts::default(); 2],
        values: &[f32::MAX; 2],
        ..Change::default()
    };
    assert!(matches!(table().apply(&Workers::default(), change), Err(UpdateError::NotFinite(9))));
}

#[test]
fn a_flipped_bit_anywhere_is_damage_to_its_file() {
    let (folder, mut table) = (tempfile::tempdir().unwrap(), table());
    push(&mut table, &mut Rows::new(), 0..3, 1);
    save(&mut table, folder.path(), None, |_| {});
    for file in ["manifest.json", "part-0000.bin"].map(|name| folder.path().join(name)) {
        let whole = std::fs::read(&file).unwrap();
        for at in 0..whole.len() {
            let mut bytes = whole.clone();
            bytes[at] ^= 1 << (at % 8);
            std::fs::write(&file, bytes).unwrap();
            let outcome = Saved::open(folder.path()).and_then(|saved| saved.contents());
            assert!(
                matches!(&outcome, Err(SavedError::Damaged { path, .. }) if *path == file),
                "byte {at}: {outcome:?}"
            );
        }
        std::fs::write(&file, whole).unwrap();
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_save_is_installed_on_another_file_system() {
    let (here, there) = (tempfile::tempdir().unwrap(), tempfile::tempdir_in("/dev/shm").unwrap());
    let (staged, mut table, mut rows) = (here.path().join("staged"), table(), Rows::new());
    push(&mut table, &mut rows, 0..100, 1);
    save(&mut table, &staged, None, |_| {});
    let manifest = Manifest::read(&staged).unwrap();
    std::fs::remove_file(Manifest::path_in(&staged)).unwrap();

    manifest.install(&staged, there.path()).unwrap();
    assert_eq!(read(there.path()), rows);
    assert!(!staged.exists());
}
