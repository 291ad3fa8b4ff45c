//! The GPU against the CPU. These need a GPU or a software Vulkan driver, and fail without one.

use std::collections::BTreeMap;
use std::sync::Arc;

use oarlock_compute::{
    Choice, Communicator, ComputeError, Device, Executor, Feed, PADDING, Plan, Precision, RowIndex,
    Target,
};
use oarlock_graph::Activation::{Identity, Relu, Tanh};
use oarlock_graph::{
    Builder, DType, GradientClip, Initializer, Lookup, Optimizer, Pooling, Program, Programs, Rule,
    Training, Var, inference_program,
};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::support::{Built, PADDING_ID, minimize, parameter, training_program};

/// In [0, 1).
fn uniform(at: usize, salt: usize) -> f32 {
    (xxh3_64_with_seed(&at.to_le_bytes(), salt as u64) >> 40) as f32 / (1 << 24) as f32
}

/// In ±[0.3, 1].
fn signed(at: usize, salt: usize) -> f32 {
    (0.3 + 0.7 * uniform(at, salt)) * if uniform(at, salt + 1000) < 0.5 { -1.0 } else { 1.0 }
}

fn gpu(precision: Precision) -> Device {
    Device::gpu(Choice::Rank(0), precision).unwrap()
}

/// Bags of up to five ids, of which a few are very common. Padded lookups have weights.
struct Batch {
    rows: usize,
    keys: usize,
    floats: Vec<Vec<f32>>,
    lookups: Vec<(Vec<u32>, Vec<u32>, Vec<f32>)>,
}

impl Batch {
    fn new(plan: &Plan, rows: usize, is_reversed: bool) -> Self {
        let keys = rows + 2;
        let floats = plan.inputs.iter().enumerate().map(|(salt, input)| {
            Vec::from_iter((0..rows * input.width).map(|at| match input.dtype {
                DType::Int => uniform(at, salt).round(),
                _ => signed(at, salt),
            }))
        });
        let lookup = |(salt, &(_, padding)): (usize, &(usize, Option<u64>))| {
            let mut offsets = vec![0];
            (0..rows)
                .for_each(|row| offsets.push(offsets[row] + (uniform(row, salt) * 6.0) as u32));
            let ids = 0..offsets[rows] as usize;
            let row = |at| match (uniform(at, salt + 50).powi(4) * keys as f32) as u32 {
                _ if padding.is_some() && uniform(at, salt + 70) < 0.2 => PADDING,
                row if is_reversed => keys as u32 - 1 - row,
                row => row,
            };
            let weights = ids.clone().filter(|_| padding.is_some()).map(|at| signed(at, salt));
            (offsets, ids.map(row).collect(), weights.collect())
        };
        let lookups = plan.tables.iter().flat_map(|table| table.lookups.iter().enumerate());
        Self { rows, keys, floats: floats.collect(), lookups: lookups.map(lookup).collect() }
    }
}

impl Feed for Batch {
    fn rows(&self) -> usize {
        self.rows
    }
    fn floats(&self, input: usize) -> &[f32] {
        &self.floats[input]
    }
    fn distinct_keys(&self, _: usize) -> usize {
        self.keys
    }
    fn row_index(&self, _: usize, lookup: usize) -> RowIndex<'_> {
        let (offsets, rows, weights) = &self.lookups[lookup];
        RowIndex { offsets, rows, weights }
    }
    fn batch_hash(&self) -> u64 {
        0x9e37_79b9_7f4a_7c15_u64.wrapping_mul(self.rows as u64)
    }
}

type Values = BTreeMap<String, Vec<f32>>;

struct Runner {
    executor: Executor,
    servers: Servers,
}

struct Servers {
    plan: Arc<Plan>,
    weights: Vec<f32>,
    are_weights_new: bool,
    /// Numbers the table's rows from the last, as another number of servers might.
    is_reversed: bool,
}

impl Communicator for Servers {
    fn recv(&mut self, weights: &mut [f32]) -> bool {
        weights.copy_from_slice(&self.weights);
        self.are_weights_new
    }
    fn pull_sparse(&mut self, table: usize, rows: &mut [f32]) {
        let dim = self.plan.tables[table].dim;
        let mut rows = Vec::from_iter(rows.chunks_mut(dim));
        if self.is_reversed {
            rows.reverse();
        }
        rows.into_iter().flatten().enumerate().for_each(|(at, value)| *value = signed(at, 7));
    }
    fn send(&mut self, _: Target, _: &[f32]) {}
    fn update(&mut self, _: Target, _: Rule, _: &[f32]) {}
}

impl Runner {
    fn new(origin: &Programs, program: Program, device: &Device) -> Self {
        let names = Vec::from_iter(program.vars.keys().cloned());
        let mut plan = crate::support::plan(origin, program);
        plan.move_to(device, &names).unwrap();
        let plan = Arc::new(plan);
        let weights = plan.parameters.iter().flat_map(|(name, range)| {
            let is_statistic = origin.main.rule_of(name).unwrap().is_running();
            // Smaller in wide layers, whose sums would saturate.
            let scale = (1e3 / range.len() as f32).powf(0.35).min(1.0);
            let value =
                move |at| if is_statistic { signed(at, 9).abs() } else { signed(at, 9) * scale };
            range.clone().map(value)
        });
        let (executor, weights) = (Executor::new(plan.clone()), weights.collect());
        Self {
            executor,
            servers: Servers { plan, weights, are_weights_new: true, is_reversed: false },
        }
    }

    fn training(origin: &Programs, device: &Device) -> Self {
        Self::new(origin, training_program(origin), device)
    }

    /// Every variable's value.
    fn run(&mut self, rows: usize) -> Result<Values, ComputeError> {
        let plan = self.servers.plan.clone();
        let batch = Batch::new(&plan, rows, self.servers.is_reversed);
        self.executor.run(&batch, &mut self.servers)?;
        let value =
            |name: &String| Some((name.clone(), self.executor.fetch(&batch, name)?.to_vec()));
        Ok(plan.program.vars.keys().filter_map(value).collect())
    }
}

/// The largest difference in any variable, as a share of that variable's largest value.
fn worst(found: &Values, wanted: &Values) -> (f32, String) {
    assert!(found.keys().eq(wanted.keys()), "{:?}", found.keys());
    let errors = wanted.iter().map(|(name, wanted)| {
        assert_eq!(found[name].len(), wanted.len(), "{name}");
        // Some gradients are zero but for rounding.
        let largest = wanted.iter().fold(0.01, |largest, value| value.abs().max(largest));
        let errors = found[name].iter().zip(wanted).map(|(a, b)| ((a - b) / largest).abs());
        (errors.max_by(f32::total_cmp).unwrap_or(0.0), name.clone())
    });
    errors.max_by(|a, b| a.0.total_cmp(&b.0)).unwrap()
}

/// Compares every value and gradient, in training and in inference, on batches that grow and shrink.
#[track_caller]
pub fn compare(name: &str, origin: &Programs) {
    let inference =
        (!origin.main.outputs.is_empty()).then(|| inference_program(origin, 1).unwrap());
    for program in [training_program(origin)].into_iter().chain(inference) {
        let [mut on_cpu, mut on_gpu] = [Device::default(), gpu(Precision::F32)]
            .map(|device| Runner::new(origin, program.clone(), &device));
        for rows in [5, 301, 1] {
            let (error, variable) = worst(&on_gpu.run(rows).unwrap(), &on_cpu.run(rows).unwrap());
            assert!(error < 3e-4, "{name}, {rows} rows: `{variable}` is off by {error}\n{program}");
        }
    }
}

/// Fits what `model` gives to a second input, so that no gradient is trivial.
fn fitted(width: usize, model: impl Fn(&mut Builder, Var) -> Built) -> (Builder, Var) {
    let mut net = Builder::new(1);
    let (x, gain) =
        (net.dense("x", width).unwrap(), parameter(&mut net, "gain", &[width]).unwrap());
    let result = net.mul(x, gain).and_then(|x| model(&mut net, x)).unwrap();
    net.output("result", result, None).unwrap();
    let dims = net.dims(result).unwrap();
    let target = net.dense("target", dims.iter().product()).unwrap();
    let errors = net.reshape(target, &dims).and_then(|target| net.squared_error(result, target));
    let loss = net.sum(errors.unwrap()).unwrap();
    (net, loss)
}

fn program(width: usize, model: impl Fn(&mut Builder, Var) -> Built) -> Programs {
    let (net, loss) = fitted(width, model);
    minimize(net, loss)
}

fn layers(sizes: &[usize]) -> Programs {
    program(sizes[0], |net, x| {
        (1..sizes.len()).try_fold(x, |x, at| net.fc(&format!("fc{at}"), x, sizes[at], Tanh))
    })
}

fn lookups(net: &mut Builder, x: Var) -> Built {
    let table = net.table("table", 5, Initializer::constant(0.0))?;
    let (plain, padded) =
        (net.ids("plain")?, Lookup::from(net.ids("padded")?).padding_id(PADDING_ID));
    let pooled = net.embedding(table, [plain.into(), padded.pooling(Pooling::Mean)])?;
    let sequence = net.sequence(table, padded, 3).and_then(|(rows, _)| net.reshape(rows, &[15]))?;
    net.concat(&[pooled, sequence, x], 1).and_then(|all| net.fc("fc", all, 3, Tanh))
}

fn clipped(clip: GradientClip, frozen: &[&str]) -> Programs {
    let (net, loss) = fitted(4, lookups);
    let training = Training {
        clip: Some(clip),
        no_grad_set: frozen.iter().map(|name| name.to_string()).collect(),
        ..Training::new(Optimizer::sgd(0.1), Optimizer::sgd(0.1))
    };
    Programs::minimize_with(net, loss, &training).unwrap()
}

#[test]
fn products_of_every_form_agree() {
    compare("large and small tiles, and narrow results", &layers(&[301, 517, 67, 1, 49, 7]));
    let origin =
        program(3 * 50, |net, x| net.reshape(x, &[3, 50]).and_then(|x| net.fc("fc", x, 65, Tanh)));
    compare("rows within an example", &origin);
    let origin = program(50 * 60, |net, x| {
        let (a, b) = (parameter(net, "a", &[50, 600])?, parameter(net, "b", &[600, 60])?);
        let product = net.matmul(a, b).and_then(|product| net.reshape(product, &[50 * 60]))?;
        net.mul(x, product)
    });
    compare("two parameters", &origin);
}

#[test]
fn long_rows_agree() {
    for norm in [Builder::layer_norm, Builder::batch_norm, Builder::data_norm] {
        compare("norm", &program(333, |net, x| net.tanh(x).and_then(|x| norm(net, "norm", x))));
    }
    compare("softmax", &program(700, Builder::softmax));
    compare(
        "transpose",
        &program(120, |net, x| net.reshape(x, &[2, 3, 4, 5]).and_then(|x| net.transpose(x, 1, 3))),
    );
}

#[test]
fn functions_agree_at_their_edges() {
    // A factor on `x` itself would magnify the last bit of its gradient.
    let stretched = |net: &mut Builder, x| {
        let offset = net.dense("offset", 6).and_then(|offset| net.scale(offset, 200.0, 0.0))?;
        net.add(x, offset)
    };
    for function in [Builder::tanh, Builder::sigmoid, Builder::softmax] {
        compare(
            "saturated",
            &program(6, |net, x| stretched(net, x).and_then(|x| function(net, x))),
        );
    }
    for exponent in [-3.0, -2.0, 4.0, 5.0] {
        compare("a negative base", &program(6, |net, x| net.pow(x, exponent)));
    }
    compare("no bound", &program(6, |net, x| net.clip(x, f32::NEG_INFINITY, 0.1)));
    compare(
        "whole numbers",
        &program(6, |net, x| {
            let whole = net.scale(x, 3.0, 0.0).and_then(|x| net.cast(x, DType::Int))?;
            let one = net.constant(1.0)?;
            net.equal(whole, one).and_then(|is_one| net.mul(is_one, x))
        }),
    );
}

#[test]
fn clipped_and_frozen_gradients_agree() {
    for clip in [GradientClip::Value(0.5), GradientClip::Norm(0.5), GradientClip::GlobalNorm(0.5)] {
        compare("clip", &clipped(clip, &[]));
    }
    compare("frozen", &clipped(GradientClip::GlobalNorm(1e9), &["table", "gain"]));
}

#[test]
fn the_order_of_a_tables_rows_changes_no_bit() {
    let origin = clipped(GradientClip::GlobalNorm(0.5), &[]);
    let mut runner = Runner::training(&origin, &gpu(Precision::F32));
    let forwards = runner.run(2000).unwrap();
    runner.servers.is_reversed = true;
    let backwards = runner.run(2000).unwrap();
    assert_eq!(forwards["fc.w@grad"], backwards["fc.w@grad"]);
    assert!(forwards["table@grad"].chunks(5).eq(backwards["table@grad"].chunks(5).rev()));
}

#[test]
fn a_rows_score_does_not_depend_on_its_batch() {
    let origin = layers(&[301, 200, 64, 1]);
    let scores = |rows| {
        let mut runner =
            Runner::new(&origin, inference_program(&origin, 1).unwrap(), &gpu(Precision::F32));
        runner.run(rows).unwrap().remove(&origin.main.outputs[0].var).unwrap()
    };
    assert_eq!(scores(300)[..3], scores(3));
}

#[test]
fn bf16_rounds_both_sides_to_the_nearest() {
    let origin = program(70, |net, x| net.fc("fc", x, 50, Identity));
    let values = Runner::training(&origin, &gpu(Precision::Bf16)).run(9).unwrap();
    let fc = origin.main.ops().iter().find(|op| op.kind.name() == "fc").unwrap();
    let [x, weights, bias] = [0, 1, 2].map(|input| &values[&fc.inputs[input]]);
    let round = |value: f32| half::bf16::from_f32(value).to_f32();
    for (at, found) in values[&fc.outputs[0]].iter().enumerate() {
        let terms = (0..70).map(|k| round(x[at / 50 * 70 + k]) * round(weights[k * 50 + at % 50]));
        assert!((terms.sum::<f32>() + bias[at % 50] - found).abs() < 1e-5, "{at}");
    }
}

#[test]
fn bf16_is_near_f32_and_repeats_itself() {
    let origin = layers(&[301, 130, 67, 1]);
    let [mut exact, mut rounded] =
        [Device::default(), gpu(Precision::Bf16)].map(|device| Runner::training(&origin, &device));
    for rows in [301, 7] {
        let found = rounded.run(rows).unwrap();
        // A single sum can come near zero, and so be far off by this measure.
        let many = |mut values: Values| {
            values.retain(|_, values| values.len() > 1);
            values
        };
        let (error, variable) = worst(&many(found.clone()), &many(exact.run(rows).unwrap()));
        assert!((5e-4..0.1).contains(&error), "`{variable}` is off by {error}");
        assert!(found == rounded.run(rows).unwrap());
    }
}

#[test]
fn weights_go_to_the_device_only_when_they_change() {
    let origin = layers(&[4, 3]);
    let (loss, mut runner) =
        (origin.main.loss.as_ref().unwrap(), Runner::training(&origin, &gpu(Precision::F32)));
    let first = runner.run(5).unwrap();
    runner.servers.weights.reverse();
    runner.servers.are_weights_new = false;
    assert_eq!(runner.run(5).unwrap()[loss], first[loss]);
    runner.servers.are_weights_new = true;
    assert_ne!(runner.run(5).unwrap()[loss], first[loss]);
}

#[test]
fn faults_are_named_as_on_the_cpu() {
    type Model = fn(&mut Builder, Var) -> Built;
    let models: [Model; 4] = [
        |net, x| net.log(x).and_then(|x| net.fc("fc", x, 3, Relu)),
        |net, x| net.sqrt(x).and_then(|x| net.tanh(x)).and_then(|x| net.clip(x, 0.0, 1.0)),
        |net, x| net.log(x).and_then(|x| net.fc("fc", x, 64, Identity)),
        |net, x| {
            let class = net.slice(x, 1, 0..1).and_then(|x| net.scale(x, 0.0, 7.0))?;
            net.cast(class, DType::Int).and_then(|class| net.softmax_cross_entropy(x, class))
        },
    ];
    for origin in models.map(|model| program(6, model)) {
        let errors = [Device::default(), gpu(Precision::F32), gpu(Precision::Bf16)]
            .map(|device| Runner::training(&origin, &device).run(9).unwrap_err().to_string());
        assert!(errors[0] == errors[1] && errors[0] == errors[2], "{errors:?}");
    }
}

#[test]
fn a_batch_that_does_not_fit_is_refused_and_the_next_one_runs() {
    let mut net = Builder::new(1);
    let x = net.dense("x", 1).and_then(|x| net.fc("fc", x, 1 << 16, Identity)).unwrap();
    let loss = net.mean(x).unwrap();
    let mut runner = Runner::training(&minimize(net, loss), &gpu(Precision::F32));
    let before = runner.run(2).unwrap();
    let error = runner.run(1 << 16).unwrap_err().to_string();
    assert!(error.contains("has no memory for `fc") && error.contains("batch_size"), "{error}");
    runner.servers.are_weights_new = false;
    assert!(runner.run(2).unwrap() == before);
}
