use std::os::unix::fs::FileExt;

use oarlock_graph::Optimizer;

use super::*;
use crate::Init;
use crate::hash::mix;

fn cold_rows(folder: &tempfile::TempDir, dim: usize, room: usize) -> ColdRows {
    let spec = Spec::new(dim, Optimizer::sgd(0.1).into(), Init::zeros(), None);
    let mut cold = ColdRows::new(&DiskTier::open(folder.path().join("tier")).unwrap(), &spec);
    cold.set_room(room);
    cold
}

/// Each row's shows are `value`.
fn write(cold: &mut ColdRows, keys: &[u64], value: u64) {
    let (mut keys, len) = (keys.to_vec(), cold.lengths.0[0]);
    keys.sort_by_key(|&key| sort_key(key));
    keys.dedup();
    let fill = |Batch { writer, period }: &mut Batch| {
        keys.iter().try_for_each(|&key| {
            let mut record = bytemuck::bytes_of(&[key, value]).to_vec();
            record.resize(len, 0);
            writer.copy(Entry { period: *period, stage: Some(Stage::Full), record: &record })
        })
    };
    cold.write(keys.len(), fill).unwrap();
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
            let keys = Vec::from_iter((1..draw(0) / 8).map(draw));
            write(&mut cold, &keys, round);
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
    write(&mut cold, &[1, 2, 3], 5);
    cold.runs[0].sorted.file.as_file().write_all_at(&[0xff], 30).unwrap();
    let errors = [get(&cold, 1..2).err(), cold.scan(false).unwrap().next(|_, _, _| ()).err()];
    for error in errors {
        assert!(error.unwrap().to_string().contains("does not hold what was written"));
    }
}

#[test]
fn a_table_that_is_not_in_use_keeps_its_index() {
    use crate::{Change, Counts, SparseTable, Workers, make_room};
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
    let runs = &tables[0].cold.as_ref().unwrap().runs;
    let may_have = |&key: &u64| runs.iter().any(|run| run.index.may_have(key));
    assert!(tables[0].rows() < 10_000 && (100_000..101_000).filter(may_have).count() < 300);
}
