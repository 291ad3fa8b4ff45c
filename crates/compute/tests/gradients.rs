//! Every op's gradient against central differences, through the same programs that trainers run.

use std::collections::BTreeSet;
use std::sync::Arc;

use oarlock_compute::{Communicator, Executor, Feed, PADDING, Plan, RowIndex, Target};
use oarlock_graph::{
    Activation, Builder, DType, GraphError, Initializer, Layout, Lookup, Mode, Optimizer, Pooling,
    Programs, Rule, Var, trainer_programs,
};

const ROWS: usize = 3;
const DIM: usize = 4;
const KEYS: usize = 5;
const PADDING_ID: u64 = 0;

type Built = Result<Var, GraphError>;

/// Values in ±[0.3, 1], clear of the ReLU's corner and of division by zero.
fn values(len: usize, salt: usize) -> Vec<f32> {
    let value = |at: usize| {
        (0.3 + 0.7 * ((at * 37 + salt * 11) % 41) as f32 / 41.0)
            * if (at * 7 + salt) % 5 < 2 { -1.0 } else { 1.0 }
    };
    (0..len).map(value).collect()
}

struct Batch(Vec<Vec<f32>>, Arc<Plan>);

impl Feed for Batch {
    fn rows(&self) -> usize {
        ROWS
    }
    fn floats(&self, input: usize) -> &[f32] {
        &self.0[input]
    }
    fn distinct_keys(&self, _: usize) -> usize {
        KEYS
    }
    fn row_index(&self, table: usize, lookup: usize) -> RowIndex<'_> {
        match self.1.tables[table].lookups[lookup].1 {
            Some(_) => RowIndex {
                offsets: &[0, 3, 4, 6],
                rows: &[1, PADDING, 2, PADDING, 4, 4],
                weights: &[0.5, 9.0, -2.0, 9.0, 1.5, 0.25],
            },
            None => RowIndex { offsets: &[0, 3, 3, 4], rows: &[0, 3, 3, 1], weights: &[] },
        }
    }
}

/// Dense weights followed by the table's rows, and their gradients.
struct Store {
    plan: Arc<Plan>,
    weights: Vec<f32>,
    gradients: Vec<f32>,
}

impl Communicator for Store {
    fn recv(&mut self, weights: &mut [f32]) {
        weights.copy_from_slice(&self.weights[..weights.len()]);
    }
    fn pull_sparse(&mut self, _: usize, rows: &mut [f32]) {
        rows.copy_from_slice(&self.weights[self.plan.weights_len()..]);
    }
    fn send(&mut self, target: Target, gradient: &[f32]) {
        let start = match target {
            Target::Parameter(parameter) => self.plan.parameters[parameter].1.start,
            Target::Table(_) => self.plan.weights_len(),
        };
        self.gradients[start..start + gradient.len()].copy_from_slice(gradient);
    }
    fn update(&mut self, _: Target, _: Rule, _: &[f32]) {
        unreachable!("sync trainers have no update ops");
    }
}

fn prepare(net: Builder, loss: Var) -> (Executor, Batch, Store) {
    let origin = Programs::minimize(net, loss, Optimizer::sgd(0.1), Optimizer::sgd(0.1)).unwrap();
    let layout = Layout { mode: Mode::Sync, servers: 1, trainers: 1, server_threads: 1 };
    let plan = Arc::new(
        Plan::new(trainer_programs(&origin, layout).unwrap().programs.main, &origin.main.tables())
            .unwrap(),
    );
    let inputs = plan.inputs.iter().map(|input| match input.dtype {
        DType::Int => vec![1.0, 0.0, 1.0],
        _ => values(ROWS * input.width, 3),
    });
    let len = plan.weights_len() + plan.tables.len() * KEYS * DIM;
    let store =
        Store { plan: plan.clone(), weights: values(len, 1), gradients: vec![f32::NAN; len] };
    (Executor::new(plan.clone()), Batch(inputs.collect(), plan), store)
}

/// Checks the gradient of the mean square of what `model` gives, and returns the ops that ran.
fn check(name: &str, model: impl Fn(&mut Builder, Var) -> Built) -> Vec<&'static str> {
    let mut net = Builder::new(1);
    let (data, gain) = (net.dense("x", 6).unwrap(), parameter(&mut net, "gain", &[6]).unwrap());
    let x = net.mul(data, gain).unwrap();
    let result = model(&mut net, x).unwrap();
    let squares = net.mul(result, result).unwrap();
    let loss = net.mean(squares).unwrap();

    let (mut executor, batch, mut store) = prepare(net, loss);
    let plan = store.plan.clone();
    let mut loss_at = |store: &mut Store| {
        executor.run(&batch, store).unwrap();
        executor.fetch(&batch, plan.program.loss.as_ref().unwrap()).unwrap()[0]
    };
    loss_at(&mut store);
    let gradients = store.gradients.clone();
    let largest = gradients.iter().fold(0.0, |largest, gradient| gradient.abs().max(largest));
    assert!(largest > 0.0, "{name}: nothing to compare");
    for (at, gradient) in gradients.into_iter().enumerate() {
        let (weight, step) = (store.weights[at], 2e-3);
        store.weights[at] = weight + step;
        let above = loss_at(&mut store);
        store.weights[at] = weight - step;
        let difference = (above - loss_at(&mut store)) / (2.0 * step);
        store.weights[at] = weight;
        assert!(
            (gradient - difference).abs() < 0.003 * largest,
            "{name}, weight {at}: {gradient} against {difference}"
        );
    }
    plan.program.ops().iter().map(|op| op.kind.name()).collect()
}

fn parameter(net: &mut Builder, name: &str, dims: &[usize]) -> Built {
    net.parameter(name, dims, Initializer::constant(0.0))
}

fn against_label(
    net: &mut Builder,
    x: Var,
    size: usize,
    activation: Activation,
    loss: fn(&mut Builder, Var, Var) -> Built,
) -> Built {
    let (label, small) = (net.label("y")?, net.scale(x, 0.3, 0.0)?);
    let prediction = net.fc("head", small, size, activation)?;
    loss(net, prediction, label)
}

fn embeddings(net: &mut Builder, x: Var) -> Built {
    let table = net.table("table", DIM, Initializer::constant(0.0))?;
    let (plain, padded) =
        (net.ids("plain")?, Lookup::from(net.ids("padded")?).padding_id(PADDING_ID));
    let sums = net.embedding(table, [plain.into(), padded])?;
    let means = net.embedding(
        table,
        [padded.pooling(Pooling::Mean), Lookup::from(plain).pooling(Pooling::Mean)],
    )?;
    net.concat(&[sums, x, means], 1)
}

#[test]
fn every_gradient_matches_finite_differences() {
    let mut ran = BTreeSet::new();
    let mut check =
        |name: &str, model: &dyn Fn(&mut Builder, Var) -> Built| ran.extend(check(name, model));
    for activation in
        [Activation::Identity, Activation::Relu, Activation::Sigmoid, Activation::Tanh]
    {
        check("fc", &|net, x| net.fc("fc", x, 5, activation));
    }
    for unary in [
        Builder::relu,
        Builder::sigmoid,
        Builder::tanh,
        Builder::softmax,
        Builder::sum,
        Builder::mean,
    ] {
        check("unary", &unary);
    }
    for binary in [Builder::add, Builder::sub, Builder::mul, Builder::div] {
        for dims in [&[][..], &[3], &[2, 1], &[2, 3], &[1, 1, 3]] {
            for flipped in [false, true] {
                check(&format!("broadcast {dims:?}"), &|net, x| {
                    let (x, other) = (net.reshape(x, &[2, 3])?, parameter(net, "other", dims)?);
                    if flipped { binary(net, other, x) } else { binary(net, x, other) }
                });
            }
        }
    }
    for axis in 0..3 {
        for reduce in [Builder::reduce_sum, Builder::reduce_mean] {
            check("reduce", &|net, x| net.reshape(x, &[2, 3]).and_then(|x| reduce(net, x, axis)));
        }
    }
    for axis in 1..3 {
        check("slice and concat", &|net, x| {
            let x = net.reshape(x, &[2, 3])?;
            let part = net.slice(x, axis, 1..2)?;
            net.concat(&[part, x, part], axis)
        });
    }
    check("rank-3 matmul", &|net, x| {
        let (x, matrix) = (net.reshape(x, &[2, 3])?, parameter(net, "matrix", &[3, 4])?);
        net.matmul(x, matrix)
    });
    check("parameters that share a gradient", &|net, x| {
        let (a, b) = (parameter(net, "a", &[6])?, parameter(net, "b", &[6])?);
        net.add(a, b).and_then(|sum| net.mul(sum, x))
    });
    check("cast", &|net, x| {
        let label = net.label("y")?;
        let (label, x) = (net.cast(label, DType::F32)?, net.cast(x, DType::F32)?);
        net.mul(x, label)
    });
    check("embedding", &embeddings);
    check("log_loss", &|net, x| against_label(net, x, 1, Activation::Sigmoid, Builder::log_loss));
    check("logit_loss", &|net, x| {
        against_label(net, x, 1, Activation::Identity, Builder::logit_loss)
    });
    check("cross-entropy", &|net, x| {
        against_label(net, x, 4, Activation::Identity, Builder::softmax_cross_entropy)
    });
    check("squared_error", &|net, x| {
        let (a, b) = (net.slice(x, 1, 0..3)?, net.slice(x, 1, 3..6)?);
        net.squared_error(a, b)
    });
    let expected = "activation_grad add cast concat data div embedding embedding_grad expand fc log_loss logit_loss \
        loss_grad matmul mul one pad pull_sparse push_sparse recv reduce_mean reduce_sum relu reshape scale send \
        send_barrier sigmoid slice softmax softmax_cross_entropy softmax_grad squared_error sub tanh";
    assert_eq!(ran, expected.split_whitespace().collect());
}

fn failure(size: usize, loss: fn(&mut Builder, Var, Var) -> Built) -> String {
    let mut net = Builder::new(1);
    let x = net.dense("x", 6).unwrap();
    let losses = against_label(&mut net, x, size, Activation::Identity, loss).unwrap();
    let loss = net.mean(losses).unwrap();
    let (mut executor, batch, mut store) = prepare(net, loss);
    store.weights.iter_mut().for_each(|weight| *weight *= 50.0);
    let error = executor.run(&batch, &mut store).unwrap_err();
    assert!(store.gradients.iter().all(|gradient| gradient.is_nan()), "a gradient was sent");
    error.to_string()
}

#[test]
fn a_value_that_is_not_finite_is_traced_to_its_op_and_never_sent() {
    let message = failure(1, Builder::log_loss);
    assert!(message.contains("= log_loss(fc@") && message.contains("apply a sigmoid"), "{message}");
}

#[test]
fn a_class_out_of_range_is_named() {
    let message = failure(1, Builder::softmax_cross_entropy);
    assert!(
        message.contains("the class 1, but classes are whole numbers from 0 to 0"),
        "{message}"
    );
}
