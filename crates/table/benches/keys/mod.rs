//! What the table's benchmarks share.

use oarlock_graph::{Distribution, Optimizer};
use oarlock_table::{Change, Counts, Init, SparseTable, Spec, Workers};
use xxhash_rust::xxh3::xxh3_64;

pub const DIM: usize = 8;

/// With the default sparse optimizer.
pub fn table() -> SparseTable {
    SparseTable::new(Spec::new(
        DIM,
        Optimizer::adagrad(0.05).into(),
        Init::new(Distribution::Uniform(0.01), 1, "embedding"),
        None,
    ))
}

/// Draw number `at` from the keys below `keys`, where key k comes up in proportion to about 1/k.
pub fn zipf(at: u64, keys: u64) -> u64 {
    (keys as f64).powf(xxh3_64(&at.to_le_bytes()) as f64 / u64::MAX as f64) as u64 - 1
}

pub struct Pusher {
    counts: Vec<Counts>,
    gradients: Vec<f32>,
}

impl Pusher {
    pub fn new(keys: usize) -> Self {
        Self { counts: vec![Counts { show: 1, click: 0 }; keys], gradients: vec![0.01; keys * DIM] }
    }

    pub fn push(&self, table: &mut SparseTable, keys: &[u64]) {
        let change =
            Change { keys, counts: &self.counts, values: &self.gradients, ..Change::default() };
        table.apply(&Workers::default(), change).unwrap();
    }
}
