use std::sync::Arc;

use oarlock_data::*;
use proptest::collection::vec;
use proptest::prelude::*;

use crate::support::*;

const SHUFFLED: LanePlan = LanePlan { shuffle: true, ..SKIPPING };

/// Files whose good rows hold the ids 0, 1, 2... Line lengths vary the chunking.
#[derive(Debug)]
struct Numbered {
    texts: Vec<Vec<u8>>,
    good: u64,
    bad: u64,
}

fn numbered() -> impl Strategy<Value = Numbered> {
    let padding = prop_oneof![20 => 0..20usize, 1 => 0..9000usize];
    let ending = prop::sample::select(vec!["\n", "\r\n", "\n\n", "\n \r\n"]);
    let line = (padding, ending, prop::bool::weighted(0.1));
    vec((vec(line, 0..80), any::<[bool; 3]>()), 1..5).prop_map(|files| {
        let mut data = Numbered { texts: Vec::new(), good: 0, bad: 0 };
        for (lines, [bom, unterminated, compressed]) in files {
            let mut text = String::from(if bom { "\u{feff}" } else { "" });
            for (padding, ending, bad) in lines {
                let count = if bad { 2 } else { 1 };
                text += &format!("{count} {}{}{ending}", data.good, " ".repeat(padding));
                *if bad { &mut data.bad } else { &mut data.good } += 1;
            }
            let text = if unterminated { text.trim_end() } else { &text };
            data.texts.push(if compressed { gzip(text) } else { text.into() });
        }
        data
    })
}

fn ids(batches: &[(Cursor, Batch)]) -> Vec<u64> {
    batches.iter().flat_map(|(_, batch)| keys(batch, 0)).copied().collect()
}

fn counting(rows: u64, padding: usize) -> (Data, Arc<Dataset>) {
    let padding = " ".repeat(padding);
    let data = Data::new(&[(0..rows).map(|id| format!("1 {id}{padding}\n")).collect::<String>()]);
    let dataset = data.open(&ids_only()).unwrap();
    (data, dataset)
}

proptest! {
    #![proptest_config(seeded(48))]

    #[test]
    fn every_row_appears_once_an_epoch(
        numbered in numbered(), lanes in 1..40u32, batch_size in 1..9usize,
        seed: u64, shuffle: bool, epoch in 0..3u32,
    ) {
        let data = Data::new(&numbered.texts);
        let dataset = data.open(&ids_only()).unwrap();
        let (mut seen, mut skipped) = (Vec::new(), 0);
        for lane in 0..lanes {
            let plan = LanePlan { lane, lanes, batch_size, seed, shuffle, skip_bad_rows: true };
            let batches = rest_of_epoch(&dataset, plan, Cursor { epoch, ..Cursor::default() });
            prop_assert!(batches.iter().rev().skip(2).all(|(_, batch)| batch.rows == batch_size));
            skipped += batches.iter().map(|(_, batch)| batch.skipped).sum::<u64>();
            seen.extend(ids(&batches));
        }
        seen.sort_unstable();
        prop_assert_eq!((seen, skipped), ((0..numbered.good).collect(), numbered.bad));
        prop_assert_eq!(dataset.estimated_rows(), numbered.good + numbered.bad);
    }

    #[test]
    fn one_lane_without_shuffle_keeps_file_order(numbered in numbered()) {
        let data = Data::new(&numbered.texts);
        let batch = first_batch(data.open(&ids_only()).unwrap(), SKIPPING).unwrap();
        prop_assert!(keys(&batch, 0).iter().copied().eq(0..numbered.good));
    }

    #[test]
    fn any_cursor_resumes_the_same_batches(
        numbered in numbered(), lanes in 1..4u32, batch_size in 1..30usize, seed: u64,
        place: prop::sample::Index,
    ) {
        let data = Data::new(&numbered.texts);
        let dataset = data.open(&ids_only()).unwrap();
        let plan = LanePlan { lane: lanes - 1, lanes, batch_size, seed, ..SHUFFLED };
        let whole = rest_of_epoch(&dataset, plan, Cursor::default());
        let rest = &whole[place.index(whole.len())..];
        prop_assert_eq!(&rest_of_epoch(&dataset, plan, rest[0].0), rest);
    }
}

#[test]
fn batches_and_cursors_run_across_windows() {
    let (_data, dataset) = counting(20_000, 500);
    assert!((19_800..20_200).contains(&dataset.estimated_rows()));
    let plan = LanePlan { batch_size: 3000, ..SHUFFLED };
    let whole = rest_of_epoch(&dataset, plan, Cursor::default());
    assert_eq!(whole.last().unwrap().0.window, 3);
    for (index, (cursor, _)) in whole.iter().enumerate() {
        assert_eq!(rest_of_epoch(&dataset, plan, *cursor), whole[index..]);
    }
    for (_, batch) in &whole[..whole.len() - 1] {
        let early = keys(batch, 0).iter().filter(|&&id| id < 10_000).count();
        assert!((40..60).contains(&(100 * early / batch.rows)), "a sorted file is well mixed");
    }
    let mut seen = ids(&whole);
    seen.sort_unstable();
    assert!(seen.into_iter().eq(0..20_000));
    assert!(ids(&rest_of_epoch(&dataset, IN_ORDER, Cursor::default())).into_iter().eq(0..20_000));
}

#[test]
fn a_small_file_spreads_over_lanes() {
    let (_data, dataset) = counting(400, 30);
    for lane in 0..4 {
        let batch = first_batch(dataset.clone(), LanePlan { lane, lanes: 4, ..SHUFFLED }).unwrap();
        assert!((80..120).contains(&batch.rows), "{}", batch.rows);
    }
}

#[test]
fn the_order_is_frozen_and_follows_seed_and_epoch() {
    let (_data, dataset) = counting(20, 12);
    let order = |seed, epoch| {
        let plan = LanePlan { lane: 1, lanes: 2, seed, ..SHUFFLED };
        ids(&rest_of_epoch(&dataset, plan, Cursor { epoch, ..Cursor::default() }))
    };
    assert_eq!(order(1, 0), [15, 11, 17, 7, 13, 12, 5, 0, 10, 6]);
    assert_ne!(order(1, 0), order(1, 1));
    assert_ne!(order(1, 0), order(2, 0));
}

#[test]
fn an_impossible_plan_is_refused() {
    let (_data, dataset) = counting(1, 0);
    for plan in [LanePlan { lanes: 0, ..IN_ORDER }, LanePlan { batch_size: 0, ..IN_ORDER }] {
        assert_bad_setting(first_batch(dataset.clone(), plan), "must be at least 1");
    }
}

#[test]
fn readers_and_data_cross_threads() {
    fn check<T: Send + Sync>() {}
    check::<(Files, Dataset, LaneReader, DataError)>();
}
