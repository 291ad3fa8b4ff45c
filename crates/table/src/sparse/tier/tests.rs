use std::os::unix::fs::FileExt;

use oarlock_graph::Optimizer;

use super::*;
use crate::hash::mix;
use crate::{Change, Counts, Init, SparseTable, Workers, make_room};

fn cold_rows(folder: &tempfile::TempDir, dim: usize, room: usize) -> ColdRows {
    let spec = Spec::new(dim, Optimizer::sgd(0.1).into(), Init::zeros(), None);
    let mut cold = ColdRows::new(&DiskTier::open(folder.path().join("tier")).unwrap(), &spec);
    cold.set_room(room);
    cold
}

/// Each row's shows are `value`. Unless `is_last`, the run is left open.
fn append(cold: &mut ColdRows, keys: &[u64], value: u64, is_last: bool) {
    let len = cold.lengths.0[0];
    let fill = |Batch { writer, period, .. }: &mut Batch| {
        keys.iter().try_for_each(|&key| {
            let mut record = bytemuck::bytes_of(&[key, value]).to_vec();
            record.resize(len, 0);
            writer.copy(Entry { period: *period, stage: Some(Stage::Full), record: &record })
        })
    };
    cold.append(2 * keys.len(), is_last, fill).unwrap();
}

fn sorted(keys: impl Iterator<Item = u64>) -> Vec<u64> {
    BTreeMap::from_iter(keys.map(|key| (sort_key(key), key))).into_values().collect()
}

fn get(cold: &ColdRows, keys: impl Iterator<Item = u64>) -> Result<BTreeMap<u64, u64>, SavedError> {
    let (keys, mut found) = (Vec::from_iter(keys), BTreeMap::new());
    let visit = |at: usize, row: Row| _ = found.insert(keys[at], row.head.show as u64);
    cold.get(&keys, (0..keys.len()).collect(), visit)?;
    Ok(found)
}

fn read(mut scan: Scan, only_changed: bool) -> BTreeMap<u64, u64> {
    let (mut found, mut last) = (BTreeMap::new(), None);
    let head =
        |is_changed, _, record: &[u8]| (is_changed, bytemuck::pod_read_unaligned(&record[..16]));
    while let Some((is_changed, [key, value])) = scan.next::<(_, [u64; 2])>(head).unwrap() {
        assert!(last.replace(sort_key(key)) < Some(sort_key(key)));
        found.extend((is_changed || !only_changed).then_some((key, value)));
    }
    found
}

#[test]
fn it_acts_as_a_map_through_merges_whatever_the_room_for_indexes() {
    const KEYS: u64 = 3000;
    for (dim, room) in [(8, 1 << 20), (8, 6000), (1, 1), (600, 1 << 20)] {
        let folder = tempfile::tempdir().unwrap();
        let mut cold = cold_rows(&folder, dim, room);
        let (mut wanted, mut changed, mut earlier) = (BTreeMap::new(), BTreeMap::new(), None);
        for round in 0..40 {
            let draw = |at: u64| mix(round << 32 | at) % KEYS;
            // Two rounds make a run, which is open between them.
            let is_due = |&key: &u64| sort_key(key) >> 63 == round % 2;
            let keys = sorted((1..draw(0) / 4).map(draw).filter(is_due));
            append(&mut cold, &keys, round, round % 2 == 1);
            for map in [&mut wanted, &mut changed] {
                map.extend(keys.iter().map(|&key| (key, round)));
            }
            for key in (1000..1000 + 30 * (round % 3)).map(draw) {
                cold.remove(key).unwrap();
                wanted.remove(&key);
                changed.remove(&key);
            }
            assert_eq!(get(&cold, 0..KEYS).unwrap(), wanted);
            if round % 7 == 6 {
                assert_eq!(read(cold.scan(true).unwrap(), true), std::mem::take(&mut changed));
                cold.begin_period();
                let now = (cold.scan(false).unwrap(), wanted.clone());
                earlier
                    .replace(now)
                    .into_iter()
                    .for_each(|(scan, then)| assert_eq!(read(scan, false), then));
            }
            cold.end_merge(Duration::from_secs(60 * (round % 2))).unwrap();
        }
        assert!(cold.runs.len() < 12, "{} runs", cold.runs.len());
        assert!(cold.bytes() <= (2 * room / INDEX_SHARE).max(400 * cold.runs.len()));
        drop((cold, earlier));
        assert_eq!(folder.path().read_dir().unwrap().count(), 0);
    }
}

#[test]
fn a_damaged_file_is_an_error() {
    let folder = tempfile::tempdir().unwrap();
    let mut cold = cold_rows(&folder, 8, 1 << 20);
    append(&mut cold, &sorted(1..4), 5, true);
    cold.runs[0].sorted.file.as_file().write_all_at(&[0xff], 30).unwrap();
    let errors = [get(&cold, 1..2).err(), cold.scan(false).unwrap().next(|_, _, _| ()).err()];
    for error in errors {
        assert!(error.unwrap().to_string().contains("does not hold what was written"));
    }
}

#[test]
fn a_table_that_is_not_in_use_keeps_its_index() {
    let folder = tempfile::tempdir().unwrap();
    let tier = DiskTier::open(folder.path().join("tier")).unwrap();
    let spec = Spec::new(8, Optimizer::sgd(0.1).into(), Init::zeros(), None);
    let mut tables = [0, 1].map(|_| SparseTable::limited(spec.clone(), 2 << 20, Some(&tier)));
    let (counts, values, workers) = ([Counts::default(); 5000], [0.1; 40_000], Workers::default());
    for step in 0..40 {
        let table = &mut tables[usize::from(step >= 10)];
        let keys = Vec::from_iter(step % 10 * 5000..(step % 10 + 1) * 5000);
        let change = Change { keys: &keys, counts: &counts, values: &values, ..Change::default() };
        table.apply(&workers, change).unwrap();
        make_room(&mut tables, 2 << 20).unwrap();
    }
    let cold = tables[0].cold.as_ref().unwrap();
    let may_have = |&key: &u64| cold.newest_first().any(|(_, index)| index.may_have(key));
    assert!(tables[0].rows() < 10_000 && (100_000..101_000).filter(may_have).count() < 300);
}

/// Its limit is high enough for huge pages, but it is kept to `room`. Row k's weights are all -k.
fn overflowed(folder: &tempfile::TempDir, room: usize, keys: u64) -> (SparseTable, Vec<usize>) {
    let tier = DiskTier::open(folder.path().join("tier")).unwrap();
    let spec = Spec::new(64, Optimizer::sgd(1.0).into(), Init::zeros(), None);
    let mut tables = [SparseTable::limited(spec, 128 << 20, Some(&tier))];
    let add = |first: u64| {
        let keys = &Vec::from_iter(first..first + 200);
        let values = &Vec::from_iter(keys.iter().flat_map(|&key| [key as f32; 64]));
        let change =
            Change { keys, counts: &[Counts::default(); 200], values, ..Change::default() };
        tables[0].apply(&Workers::default(), change).unwrap();
        let before = tables[0].rows();
        make_room(&mut tables, room).unwrap();
        assert!(tables[0].bytes() <= room);
        before - tables[0].rows()
    };
    let evicted = (0..keys).step_by(200).map(add).collect();
    let [table] = tables;
    (table, evicted)
}

#[test]
fn rows_leave_a_few_at_a_time_and_all_come_back() {
    let folder = tempfile::tempdir().unwrap();
    let (mut table, evicted) = overflowed(&folder, 32 << 20, 200_000);
    assert!(evicted.iter().all(|&rows| rows < table.rows() / 20));
    assert!(table.rows() < 120_000 && table.bytes() > 31 << 20);
    // So that most of its memory goes back, and the slabs that stay are moved.
    make_room(std::slice::from_mut(&mut table), 12 << 20).unwrap();
    let (keys, mut rows) = (Vec::from_iter(0..200_000), vec![0.0; 200_000 * 64]);
    table.pull(&Workers::default(), &keys, 64, &mut rows).unwrap();
    assert!(rows.chunks(64).zip(keys).all(|(row, key)| row == [-(key as f32); 64]));
}

#[test]
fn a_key_that_was_absent_is_found_once_its_row_has_come_and_left() {
    let folder = tempfile::tempdir().unwrap();
    let (mut table, _) = overflowed(&folder, 8 << 20, 40_000);
    let (keys, workers) = (&Vec::from_iter(50_000..50_200), Workers::default());
    let mut rows = vec![1.0; 200 * 64];
    table.pull(&workers, keys, 64, &mut rows).unwrap();
    let is_absent = |&&key: &&u64| table.partitions.iter().any(|it| it.absent.has(mix(key)));
    assert!(rows == [0.0; 200 * 64] && keys.iter().filter(is_absent).count() > 150);

    let (counts, values) = (&[Counts::default(); 200], &[1.0; 200 * 64]);
    table.apply(&workers, Change { keys, counts, values, ..Change::default() }).unwrap();
    make_room(std::slice::from_mut(&mut table), 0).unwrap();
    assert_eq!(table.rows(), 0);
    table.pull(&workers, keys, 64, &mut rows).unwrap();
    assert!(rows == [-1.0; 200 * 64]);
}

#[test]
fn rows_are_fetched_ahead_only_from_a_slow_disk() {
    let folder = tempfile::tempdir().unwrap();
    let (mut table, _) = overflowed(&folder, 8 << 20, 40_000);
    let (before, keys) = (table.rows(), Vec::from_iter(0..50_000));
    table.fetch_ahead(&Workers::default(), &keys).unwrap();
    assert!(table.rows() == before && before < 40_000);
    table.cold.as_ref().unwrap().reads_since_wait.store(0, Relaxed);
    table.fetch_ahead(&Workers::default(), &keys).unwrap();
    assert_eq!(table.rows(), 40_000);
}

#[test]
fn a_run_that_was_opened_for_few_rows_takes_no_multitude() {
    let folder = tempfile::tempdir().unwrap();
    let (mut cold, keys) = (cold_rows(&folder, 8, 1 << 20), sorted(0..10_000));
    append(&mut cold, &keys[..1], 1, false);
    append(&mut cold, &keys[1..], 1, false);
    let (_, index) = cold.newest_first().next().unwrap();
    assert!((10_000..11_000).filter(|&key| index.may_have(key)).count() < 50);
}
