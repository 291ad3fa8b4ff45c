//! Files that are read in order, with no copy.

use std::sync::Arc;

use oarlock_data::*;
use proptest::prelude::*;

use crate::support::*;

/// Each row's label is its number. Some rows take two lines.
fn parts(files: usize, rows: usize) -> Vec<String> {
    let row = |id: usize| match id % 50 {
        0 => format!("{id},\"two\nlines\"\n"),
        _ => format!("{id},{}\n", "x".repeat(id * id % 2000)),
    };
    let part = |file: usize| (file * rows..(file + 1) * rows).map(row).collect::<String>();
    (0..files).map(|file| format!("y,a\n{}", part(file))).collect()
}

fn open(data: &Data, access: &Access) -> Arc<Dataset> {
    let mut recipe = Recipe::from(Format::Csv(table()));
    recipe.extras.task = Task::Regression;
    let files = Files::open_with(&[data.path("")], access).unwrap();
    let features = recipe.fit(&files, 1).unwrap();
    Dataset::new(files, &features, Labels::Required).unwrap().into()
}

fn no_cache() -> Access {
    Access { cache_limit: 0, ..Access::default() }
}

proptest! {
    #![proptest_config(seeded(12))]

    #[test]
    fn lanes_read_each_row_once_and_go_on_from_any_cursor(
        files in 1..20usize, lanes in 1..7u32, shuffle: bool, seed: u64,
    ) {
        let rows = 6000 / files;
        let data = Data::new(&Vec::from_iter(parts(files, rows).iter().map(zstd)));
        let (dataset, mut seen) = (open(&data, &no_cache()), Vec::new());
        prop_assert!(dataset.is_streamed());
        prop_assert!(dataset.estimated_rows().abs_diff(6000) < 600);
        for lane in 0..lanes {
            let plan = LanePlan { lane, lanes, batch_size: 300, seed, shuffle, ..IN_ORDER };
            let batches = rest_of_epoch(&dataset, plan, Cursor::default());
            let later = &batches[seed as usize % batches.len()..];
            prop_assert_eq!(later, rest_of_epoch(&dataset, plan, later[0].0));
            seen.extend(batches.iter().flat_map(|(_, batch)| floats(batch, 0)).map(|&id| id as usize));
        }
        seen.sort();
        prop_assert!(seen.into_iter().eq(0..files * rows));
    }
}

#[test]
fn one_lane_in_order_reads_what_plain_files_hold() {
    let texts = parts(20, 60);
    let read = |dataset| first_batch(dataset, IN_ORDER).unwrap();
    let archives = Data::new(&Vec::from_iter(texts.iter().map(gzip)));
    let (many, plain) =
        (open(&archives, &Access::default()), open(&Data::new(&texts), &Access::default()));
    let cached = open(&archives, &Access { prefers_cache: true, ..Access::default() });
    assert_eq!([&many, &plain, &cached].map(|it| it.is_streamed()), [true, false, false]);
    assert_eq!(read(many), read(plain));
}

#[test]
fn a_lane_opens_only_its_own_files() {
    let (data, log) = (Data::new(&parts(64, 3)), Data::new(&[""]));
    let pipe_command = Some(format!("echo >> {}; cat", log.path("part-0").display()));
    let dataset = open(&data, &Access { pipe_command, ..no_cache() });
    let runs = || std::fs::read(log.path("part-0")).unwrap().len();
    let before = runs();
    rest_of_epoch(&dataset, LanePlan { lanes: 16, shuffle: true, ..IN_ORDER }, Cursor::default());
    assert_eq!((before < 24, runs() - before), (true, 4));
}

#[test]
fn a_fault_in_any_file_is_named_when_a_lane_comes_to_it() {
    let with = |last: Vec<u8>| {
        let mut files = Vec::from_iter(parts(39, 60).iter().map(gzip));
        files.push(last);
        first_batch(open(&Data::new(&files), &no_cache()), IN_ORDER)
    };
    let text = &parts(1, 60)[0];
    assert_bad_data(with(gzip(format!("{text}ten,x\n"))), "part-39:64: column `y`");
    assert_bad_setting(with(gzip("y,b\n1,2")), "part-39 has no column `a`");
    let mut cut = gzip(text);
    cut.truncate(cut.len() - 9);
    assert_bad_data(with(cut), "part-39: the gzip archive is truncated");
}
