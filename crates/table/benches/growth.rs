//! Grows one table to 100 million rows, which takes 6 GiB, and reports its rates, stalls and memory
//! on the way. Then shows how evenly keys fall to servers. Linux only.

mod keys;

use std::collections::HashSet;
use std::hint::black_box;
use std::time::{Duration, Instant};

use oarlock_storage::saved::{Snapshot, SnapshotKind};
use oarlock_table::{SparseTable, Workers, server_of};
use xxhash_rust::xxh3::xxh3_64;

use self::keys::{DIM, Pusher, table, zipf};

const KEYS: u64 = 5000;

fn main() {
    let (mut table, pusher, mut rows) = (table(), Pusher::new(KEYS as usize), 0);
    println!(
        "| Rows | Insert, M/s | Pull, M/s | Push, M/s | Longest push, ms | Peak bytes a row | Snapshot pause, ms |"
    );
    for target in [1_000_000, 10_000_000, 100_000_000] {
        let new =
            (rows / KEYS..target / KEYS).map(|batch| (batch * KEYS..(batch + 1) * KEYS).collect());
        let (insert, stall) = measure(new, |keys| pusher.push(&mut table, keys));
        rows = target;
        let known = || {
            (0..1000).map(|batch| {
                (0..KEYS).map(|at| xxh3_64(&(batch * KEYS + at).to_le_bytes()) % rows).collect()
            })
        };
        let mut out = vec![0.0; KEYS as usize * DIM];
        let (pull, _) = measure(known(), |keys| {
            table.pull(&Workers::default(), keys, DIM, black_box(&mut out)).unwrap();
        });
        let (push, _) = measure(known(), |keys| pusher.push(&mut table, keys));
        let pause = longest_snapshot_step(&mut table).as_secs_f64() * 1e3;
        let (stall, bytes) = (stall.as_secs_f64() * 1e3, peak_bytes() / rows as f64);
        println!(
            "| {rows} | {insert:.1} | {pull:.1} | {push:.1} | {stall:.1} | {bytes:.1} | {pause:.1} |"
        );
    }

    let drawn: HashSet<u64> = (0..10_000_000).map(|at| zipf(at, 1 << 32)).collect();
    let patterns: [(&str, Vec<u64>); 3] = [
        ("sequential", (0..5_000_000).collect()),
        ("strided", (0..5_000_000).map(|at| at << 32).collect()),
        ("Zipf", drawn.into_iter().collect()),
    ];
    for (name, keys) in patterns {
        let spreads = [2, 3, 8, 100]
            .map(|servers| format!("{:.2}% on {servers}", 100.0 * spread(&keys, servers)));
        println!("{name} keys, the server furthest from the mean: {}", spreads.join(", "));
    }
}

/// Millions of keys a second, and the longest batch.
fn measure(
    batches: impl Iterator<Item = Vec<u64>>,
    mut work: impl FnMut(&[u64]),
) -> (f64, Duration) {
    let times: Vec<Duration> = batches.map(|keys| timed(|| work(&keys)).0).collect();
    let seconds = times.iter().sum::<Duration>().as_secs_f64();
    (times.len() as f64 * KEYS as f64 / seconds / 1e6, times.into_iter().max().unwrap_or_default())
}

/// A server answers nothing while it begins a snapshot, or copies one block of it.
fn longest_snapshot_step(table: &mut SparseTable) -> Duration {
    let tables = std::slice::from_mut(table);
    let (mut longest, mut snapshot) =
        timed(|| Snapshot::begin(SnapshotKind::Full, &[], tables).unwrap());
    while let (time, Some(_)) = timed(|| snapshot.next_block(tables).unwrap()) {
        longest = longest.max(time);
    }
    longest
}

fn timed<T>(work: impl FnOnce() -> T) -> (Duration, T) {
    let start = Instant::now();
    let result = work();
    (start.elapsed(), result)
}

fn peak_bytes() -> f64 {
    let status = std::fs::read_to_string("/proc/self/status").expect("this benchmark needs Linux");
    let line = status.lines().find(|line| line.starts_with("VmHWM")).unwrap();
    1024.0 * line.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap()
}

fn spread(keys: &[u64], servers: usize) -> f64 {
    let mut rows = vec![0.0_f64; servers];
    keys.iter().for_each(|&key| rows[server_of(key, servers)] += 1.0);
    rows.iter()
        .map(|rows| (rows * servers as f64 / keys.len() as f64 - 1.0).abs())
        .fold(0.0, f64::max)
}
