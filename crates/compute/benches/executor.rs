//! One thread's forward and backward pass over the two benchmark models, and their matrix products
//! alone. `scripts/bench products` sets the second beside oneDNN.

use std::hint::black_box;
use std::sync::Arc;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use multiversion::multiversion;
use multiversion::target::target_cfg_f;
use ndarray::Array2;
use oarlock_compute::{
    Communicator, Epilogue, Executor, Feed, Instructions, Multiplier, Packed, Plan, Precision,
    Product, RowIndex, Target,
};
use oarlock_graph::{
    Activation, Builder, GraphError, Initializer, Layout, Mode, Optimizer, Programs, Rule,
    trainer_programs,
};

const BATCH: usize = 512;
const SLOTS: usize = 26;
const KEYS: usize = 5000;
/// Each with its dense inputs and hidden layers.
const MODELS: [(&str, usize, &[usize]); 2] =
    [("light", 0, &[64, 32]), ("dnn", 13, &[400, 400, 400])];

struct Batch {
    floats: Vec<Vec<f32>>,
    offsets: Vec<u32>,
    rows: Vec<u32>,
}

impl Feed for Batch {
    fn rows(&self) -> usize {
        BATCH
    }
    fn floats(&self, input: usize) -> &[f32] {
        &self.floats[input]
    }
    fn distinct_keys(&self, _: usize) -> usize {
        KEYS
    }
    fn row_index(&self, _: usize, lookup: usize) -> RowIndex<'_> {
        RowIndex { offsets: &self.offsets, rows: &self.rows[lookup * BATCH..], weights: &[] }
    }
}

/// Gives weights once, and drops the gradients.
struct Weights;

impl Communicator for Weights {
    fn recv(&mut self, weights: &mut [f32]) -> bool {
        let is_first = weights[0] == 0.0;
        if is_first {
            weights
                .iter_mut()
                .enumerate()
                .for_each(|(at, weight)| *weight = 0.05 * (at as f32).cos());
        }
        is_first
    }
    fn pull_sparse(&mut self, _: usize, rows: &mut [f32]) {
        self.recv(rows);
    }
    fn send(&mut self, _: Target, gradient: &[f32]) {
        black_box(gradient);
    }
    fn update(&mut self, _: Target, _: Rule, _: &[f32]) {}
}

fn plan(dense: usize, hidden: &[usize]) -> Result<Plan, GraphError> {
    let mut net = Builder::new(1);
    let (click, table) =
        (net.label("click")?, net.table("embedding", 8, Initializer::uniform(0.01))?);
    let slots: Vec<_> =
        (0..SLOTS).map(|slot| net.ids(&format!("C{slot}"))).collect::<Result<_, _>>()?;
    let mut parts = vec![net.embedding(table, slots)?];
    parts.extend((dense > 0).then(|| net.dense("dense", dense)).transpose()?);
    let mut x = net.concat(&parts, 1)?;
    for (layer, &size) in hidden.iter().enumerate() {
        x = net.fc(&format!("fc{layer}"), x, size, Activation::Relu)?;
    }
    let logit = net.fc("head", x, 1, Activation::Identity)?;
    let losses = net.logit_loss(logit, click)?;
    let loss = net.mean(losses)?;
    let origin = Programs::minimize(net, loss, Optimizer::sgd(0.1), Optimizer::sgd(0.1))?;
    let layout = Layout { mode: Mode::Sync, servers: 1, trainers: 1, server_threads: 1 };
    Ok(Plan::start(trainer_programs(&origin, layout)?.programs).unwrap())
}

fn executor(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("executor");
    group.throughput(Throughput::Elements(BATCH as u64));
    for (name, dense, hidden) in MODELS {
        let plan = Arc::new(plan(dense, hidden).unwrap());
        let batch = Batch {
            floats: plan
                .inputs
                .iter()
                .map(|input| (0..BATCH * input.width).map(|at| (at % 2) as f32).collect())
                .collect(),
            offsets: (0..=BATCH as u32).collect(),
            rows: (0..SLOTS * BATCH).map(|at| (at * 7919 % KEYS) as u32).collect(),
        };
        let mut executor = Executor::new(plan);
        group.bench_function(name, |bencher| {
            bencher.iter(|| executor.run(&batch, &mut Weights).unwrap())
        });
    }
}

/// The three products of each layer, with its weights packed anew for each batch.
fn products(criterion: &mut Criterion) {
    // Of the hidden layers' values, and of their gradients, one in so many is not zero.
    let cases =
        [("f32", Precision::F32, 1), ("relu", Precision::F32, 4), ("bf16", Precision::Bf16, 1)];
    for (title, precision, one_in) in cases {
        let mut group = criterion.benchmark_group(title);
        group.throughput(Throughput::Elements(BATCH as u64));
        let mut multiplier = Multiplier::new(Instructions::chosen().unwrap(), precision);
        for (name, dense, hidden) in MODELS {
            let sizes = [&[8 * SLOTS + dense], hidden, &[1]].concat();
            let values = |layer: usize| {
                let hash = |at: usize| (at * at).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40;
                let value = |at| f32::from(layer == 0 || hash(at) % one_in == 0) * 0.01;
                Array2::from_shape_fn((BATCH, sizes[layer]), |(row, at)| {
                    value(row * sizes[layer] + at)
                })
            };
            let mut layers = Vec::from_iter(sizes.windows(2).enumerate().map(|(layer, sides)| {
                let given = [
                    values(layer),
                    Array2::from_elem((sides[0], sides[1]), 0.01),
                    values(layer + 1),
                ];
                let results = given.each_ref().map(|it| vec![0.0; it.len()]);
                (given, results, <[Packed; 2]>::default())
            }));
            group.bench_function(name, |bencher| {
                bencher.iter(|| {
                    for ([x, weight, dy], [dx, dw, y], [forward, backward]) in &mut layers {
                        let (x, weight, dy) = (x.view(), weight.view(), dy.view());
                        for (a, b, mut kept, out) in [
                            (x, weight, Some(forward), y),
                            (dy, weight.t(), Some(backward), dx),
                            (x.t(), dy, None, dw),
                        ] {
                            kept.iter_mut().for_each(|kept| kept.forget());
                            let epilogue = Epilogue::default();
                            multiplier.multiply(
                                Product { a: a.into(), b: b.into(), kept, epilogue },
                                out,
                            );
                        }
                    }
                });
            });
        }
    }
}

/// A million fused multiply-adds on registers: the most that a core can do in f32.
fn peak(criterion: &mut Criterion) {
    #[multiversion(targets("x86_64+avx512f", "x86_64+avx2+fma"))]
    fn run(factor: f32) {
        const SUMS: usize = if target_cfg_f!(target_feature = "avx512f") { 160 } else { 80 };
        let mut sums = black_box([1.0_f32; SUMS]);
        for _ in 0..1_000_000 / SUMS {
            sums.iter_mut().for_each(|sum| *sum = sum.mul_add(factor, factor));
        }
        black_box(sums);
    }
    criterion.bench_function("peak", |bencher| bencher.iter(|| run(black_box(0.5))));
}

criterion_group!(benches, executor, products, peak);
criterion_main!(benches);
