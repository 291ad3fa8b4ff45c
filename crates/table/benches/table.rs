//! Keys per second through deduplication, and through a table that is far larger than the cache.

mod keys;

use std::hint::black_box;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use oarlock_table::{KeyIndex, Workers};

use self::keys::{DIM, Pusher, table, zipf};

const ROWS: u64 = 4_000_000;
/// 512 examples of 26 slots.
const OCCURRENCES: u64 = 512 * 26;

fn batches() -> Vec<Vec<u64>> {
    (0..1000)
        .map(|batch| (0..OCCURRENCES).map(|at| zipf(batch * OCCURRENCES + at, ROWS)).collect())
        .collect()
}

fn deduplicate(criterion: &mut Criterion) {
    let (batches, mut index, mut numbers) = (batches(), KeyIndex::default(), Vec::new());
    let mut batches = batches[..16].iter().cycle();
    criterion.benchmark_group("keys").throughput(Throughput::Elements(OCCURRENCES)).bench_function(
        "deduplicate",
        |bencher| {
            bencher.iter(|| {
                index.clear();
                numbers.clear();
                index.number_all(batches.next().unwrap(), black_box(&mut numbers));
            });
        },
    );
}

fn pull_and_push(criterion: &mut Criterion) {
    const KEYS: usize = 5000;
    let distinct = |batch: Vec<u64>| {
        let mut index = KeyIndex::default();
        index.number_all(&batch, &mut Vec::new());
        index.keys()[..KEYS].to_vec()
    };
    let batches: Vec<Vec<u64>> = batches().into_iter().map(distinct).collect();
    let (mut table, pusher, mut rows) = (table(), Pusher::new(KEYS), vec![0.0; KEYS * DIM]);
    // In no order, as training would have met them.
    let keys: Vec<u64> = (0..ROWS).map(|at| at * 2_654_435_761 % ROWS).collect();
    keys.chunks(KEYS).for_each(|keys| pusher.push(&mut table, keys));

    let (mut group, mut batches) = (criterion.benchmark_group("table"), batches.iter().cycle());
    group.throughput(Throughput::Elements(KEYS as u64));
    group.bench_function("pull", |bencher| {
        bencher.iter(|| {
            table
                .pull(&Workers::default(), batches.next().unwrap(), DIM, black_box(&mut rows))
                .unwrap()
        });
    });
    group.bench_function("push", |bencher| {
        bencher.iter(|| pusher.push(&mut table, batches.next().unwrap()))
    });
}

criterion_group!(benches, deduplicate, pull_and_push);
criterion_main!(benches);
