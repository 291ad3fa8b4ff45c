//! One thread's forward and backward pass over the two benchmark models, and their matrix products
//! alone. `scripts/bench products` sets the second beside OpenBLAS.

use std::hint::black_box;
use std::sync::Arc;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use ndarray::Array2;
use oarlock_compute::{Communicator, Executor, Feed, Plan, RowIndex, Target, multiply};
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

fn dense_products(criterion: &mut Criterion) {
    products(criterion, "products", |_| 0.01);
}

/// Half of the hidden layers' values, and of their gradients, are zero.
fn products_behind_relu(criterion: &mut Criterion) {
    let hash = |at: usize| (at * at).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 63;
    products(criterion, "relu", |at| 0.01 * hash(at) as f32);
}

fn products(criterion: &mut Criterion, title: &str, hidden_value: impl Fn(usize) -> f32) {
    let mut group = criterion.benchmark_group(title);
    group.throughput(Throughput::Elements(BATCH as u64));
    for (name, dense, hidden) in MODELS {
        let sizes = [&[8 * SLOTS + dense], hidden, &[1]].concat();
        let layer = |sides: &[usize]| {
            let shapes = [(BATCH, sides[0]), (sides[0], sides[1]), (BATCH, sides[1])];
            (
                shapes.map(|shape| Array2::from_elem(shape, 0.01_f32)),
                shapes.map(Array2::<f32>::zeros),
            )
        };
        let mut layers: Vec<_> = sizes.windows(2).map(layer).collect();
        for at in 1..layers.len() {
            let values = Array2::from_shape_fn((BATCH, sizes[at]), |(row, column)| {
                hidden_value(row * sizes[at] + column)
            });
            (layers[at - 1].0[2], layers[at].0[0]) = (values.clone(), values);
        }
        group.bench_function(name, |bencher| {
            bencher.iter(|| {
                for ([x, weight, y_gradient], [x_gradient, weight_gradient, y]) in &mut layers {
                    multiply(x.view(), weight.view(), y.view_mut());
                    multiply(x.t(), y_gradient.view(), weight_gradient.view_mut());
                    multiply(y_gradient.view(), weight.t(), x_gradient.view_mut());
                }
            });
        });
    }
}

criterion_group!(benches, executor, dense_products, products_behind_relu);
criterion_main!(benches);
