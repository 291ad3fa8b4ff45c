//! Rows read where they lie, against a map that the same folders were applied to.

use std::collections::BTreeMap;
use std::os::unix::fs::FileExt;
use std::path::Path;

use oarlock_graph::Distribution;
use oarlock_storage::saved::{
    Head, Managed, Manifest, Mapped, PartWriter, Row, RowWriter, Rows as _, Saved, Share, Stage,
    TableInfo,
};
use oarlock_table::{Init, server_of, sort_key};

const DIM: usize = 64;
const SERVERS: usize = 3;

/// Each key's stage, and the number of the folder that wrote it.
type Rows = BTreeMap<u64, (Stage, u32)>;

fn init() -> Init {
    Init::new(Distribution::Uniform(0.1), 1, "table")
}

fn weights(key: u64, (stage, folder): (Stage, u32)) -> Vec<f32> {
    let len = [DIM, 1, 0][stage as usize];
    vec![(key + 1) as f32 + folder as f32 / 8.0; len]
}

fn write(root: &Path, number: u32, rows: &Rows, is_sorted: bool) -> Saved {
    let (name, mut keys) =
        (|number: u32| format!("{number:04}"), Vec::from_iter(rows.keys().copied()));
    if is_sorted {
        keys.sort_by_key(|&key| sort_key(key));
    }
    let folder = root.join(name(number));
    let part = |server| {
        let mut part = PartWriter::create(&folder, server).unwrap();
        let mut writer = RowWriter::new(&mut part, 0);
        for &key in keys.iter().filter(|&&key| server_of(key, SERVERS) == server) {
            let (head, floats) = (Head::counted(key, 1, 0), &weights(key, rows[&key]));
            writer.write(Row { head, stage: rows[&key].0, floats }).unwrap();
        }
        writer.finish().and_then(|()| part.finish()).unwrap()
    };
    let managed = Some(Managed { narrow_state: 0 });
    let table = TableInfo {
        name: "table".into(),
        dim: DIM,
        state: 0,
        init: init(),
        rules: Vec::new(),
        managed,
    };
    let manifest = Manifest {
        parent: number.checked_sub(1).map(name),
        tables: vec![table],
        parameters: Vec::new(),
        parts: (0..SERVERS).map(part).collect(),
        shards: Vec::new(),
        is_sorted,
        compact: None,
        attachment: serde_json::Value::Null,
    };
    manifest.write(&folder).and_then(|()| Saved::open(&folder)).unwrap()
}

/// How many keys below `end` gave an error. All others must give their rows.
fn refusals(mapped: &Mapped, rows: &Rows, end: u64) -> usize {
    let is_refused = |&key: &u64| {
        let (mut found, mut expected) = ([f32::NAN; DIM], vec![0.0; DIM]);
        match rows.get(&key).filter(|row| row.0 != Stage::Bare) {
            Some(&row) => {
                expected.iter_mut().zip(weights(key, row)).for_each(|(out, weight)| *out = weight)
            }
            None => init().row(key, &mut expected),
        }
        mapped
            .pull(0, &[key], &mut found)
            .map(|()| assert_eq!(found[..], expected, "key {key}"))
            .is_err()
    };
    (0..end).filter(is_refused).count()
}

fn base(keys: u64) -> Rows {
    (0..keys)
        .map(|key| (key, (if key % 10 == 0 { Stage::Narrow } else { Stage::Full }, 0)))
        .collect()
}

#[test]
fn a_chain_gives_each_keys_newest_row_however_it_was_opened() {
    for is_sorted in [true, false] {
        let (root, mut rows) = (tempfile::tempdir().unwrap(), base(20_000));
        let mut mapped = Mapped::open(&write(root.path(), 0, &rows, is_sorted), None).unwrap();
        for number in 1..=12_u32 {
            let keys = (0..25_000).step_by(number as usize + 5);
            let delta = Rows::from_iter(keys.map(|key| {
                (key, (Stage::ALL[(key / 7 + u64::from(number)) as usize % 3], number))
            }));
            let saved = write(root.path(), number, &delta, is_sorted);
            rows.extend(delta);
            if number % 3 != 1 {
                mapped = Mapped::open(&saved, Some(&mapped)).unwrap();
                assert_eq!(refusals(&mapped, &rows, 26_000), 0);
                assert_eq!(refusals(&Mapped::open(&saved, None).unwrap(), &rows, 26_000), 0);
            }
        }
    }
}

#[test]
fn shares_together_give_every_row_in_a_compact_copy_too() {
    let (root, mut rows) = (tempfile::tempdir().unwrap(), base(20_000));
    write(root.path(), 0, &rows, true);
    let delta =
        Rows::from_iter((0..25_000).step_by(7).map(|key| (key, (Stage::ALL[key as usize % 3], 1))));
    let saved = write(root.path(), 1, &delta, true);
    rows.extend(delta);
    let small = root.path().join("compact");
    let kept = saved.write_compact(&small, oarlock_storage::saved::Compact::Int8, 0.0).unwrap();
    assert_eq!(kept[0].rows as usize, rows.values().filter(|row| row.0 != Stage::Bare).count());
    let (whole, small) = (Mapped::open(&saved, None).unwrap(), Saved::open(&small).unwrap());
    for (saved, error) in [(&saved, 0.0), (&small, 1.0 / 250.0)] {
        for share in (0..3).map(|index| Share { index, count: 3 }) {
            let held = Mapped::open_share(saved, None, Some(share)).unwrap();
            let keys = Vec::from_iter((0..26_000).filter(|&key| share.has(key)));
            let [found, expected] = [&held, &whole].map(|mapped| {
                let mut rows = vec![f32::NAN; keys.len() * DIM];
                mapped.pull(0, &keys, &mut rows).unwrap();
                rows
            });
            for (found, expected) in found.chunks(DIM).zip(expected.chunks(DIM)) {
                let largest = expected.iter().fold(0.0_f32, |most, it| most.max(it.abs()));
                assert!(found.iter().zip(expected).all(|(a, b)| (a - b).abs() <= error * largest));
            }
            assert_eq!(held.has(0, &keys).unwrap(), whole.has(0, &keys).unwrap());
            held.verify().unwrap();
        }
    }
}

/// Large enough to be mapped and not copied.
#[test]
fn a_large_base_refuses_just_what_damage_may_touch_and_outlives_its_files() {
    let (root, rows) = (tempfile::tempdir().unwrap(), base(260_000));
    let saved = write(root.path(), 0, &rows, true);
    assert!(saved.manifest().bytes() > 64 << 20);
    let part = std::fs::File::options()
        .read(true)
        .write(true)
        .open(saved.folder().join("part-0001.bin"))
        .unwrap();
    let mut len = [0; 8];
    part.read_exact_at(&mut len, 16).unwrap();
    // The second block's first key, which steers searches; and then a weight in it.
    let first_key = 64 + u64::from_le_bytes(len);
    for place in [first_key, first_key + 1, first_key + 2, first_key + 100] {
        let mut byte = [0];
        part.read_exact_at(&mut byte, place)
            .and_then(|()| part.write_all_at(&[!byte[0]], place))
            .unwrap();
        let mapped = Mapped::open(&saved, None).unwrap();
        assert!((1000..20_000).contains(&refusals(&mapped, &rows, 270_000)));
        assert!(mapped.verify().unwrap_err().to_string().contains("part-0001.bin is damaged"));
        part.write_all_at(&byte, place).unwrap();
    }
    let mapped = Mapped::open(&saved, None).unwrap();
    root.close().unwrap();
    assert_eq!(refusals(&mapped, &rows, 270_000), 0);
}
