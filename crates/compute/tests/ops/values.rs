//! What ops give where differences cannot tell: their values, and their forms for inference.

use oarlock_graph::{Builder, Initializer, Programs, Var, inference_program};

use crate::support::{Built, DIM, ROWS, Store, for_training, minimize, parameter, prepare, values};

const WIDTH: usize = 12;

/// `model` of an input that one parameter, `shift`, is added to.
fn program(model: impl Fn(&mut Builder, Var) -> Built) -> Programs {
    let mut net = Builder::new(1);
    let (x, shift) = (net.dense("x", WIDTH).unwrap(), parameter(&mut net, "shift", &[]).unwrap());
    let x = net.scale(shift, 0.0, 0.0).and_then(|shift| net.add(x, shift)).unwrap();
    let result = model(&mut net, x).unwrap();
    net.output("result", result, None).unwrap();
    let (result, x) = (net.sum(result).unwrap(), net.sum(x).unwrap());
    let loss = net.add(result, x).unwrap();
    minimize(net, loss)
}

fn run(origin: &Programs, trains: bool) -> (Vec<f32>, Store) {
    #[cfg(feature = "gpu")]
    crate::gpu::compare("values", origin);
    let (mut executor, batch, mut store) = match trains {
        true => for_training(origin),
        false => prepare(origin, inference_program(origin, 1).unwrap()),
    };
    executor.run(&batch, &mut store).unwrap();
    (executor.fetch(&batch, &origin.main.outputs[0].var).unwrap().to_vec(), store)
}

fn of<'a>(store: &Store, flat: &'a [f32], name: &str) -> &'a [f32] {
    &flat[store.plan.parameters.iter().find(|(own, _)| own == name).unwrap().1.clone()]
}

fn input() -> Vec<f32> {
    values(ROWS * WIDTH, 3)
}

#[track_caller]
fn assert_close(found: &[f32], wanted: impl IntoIterator<Item = f32>) {
    let wanted = Vec::from_iter(wanted);
    let is_close = found.iter().zip(&wanted).all(|(a, b)| (a - b).abs() < 1e-5);
    assert!(is_close && found.len() == wanted.len(), "{found:?} against {wanted:?}");
}

#[test]
fn every_order_of_axes_moves_each_value_to_its_place() {
    // Sides of 8 and more take the vector kernel, and axes of 1 are left out.
    for dims in [[2, 3, 2], [3, 1, 4], [9, 12, 11], [12, 17, 1]] {
        let (len, steps) = (dims.iter().product::<usize>(), [dims[1] * dims[2], dims[2], 1]);
        let places = Vec::from_iter((0..len).map(|at| at * 5 % WIDTH));
        for order in [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]] {
            let origin = program(|net, x| {
                let x = net.gather(x, 1, &places).and_then(|x| net.reshape(x, &dims))?;
                net.permute(x, &[0, order[0] + 1, order[1] + 1, order[2] + 1])
            });
            let ([_, middle, last], input) = (order.map(|axis| dims[axis]), input());
            let wanted = (0..ROWS * len).map(|at| {
                let index = [at % len / (middle * last), at / last % middle, at % last];
                let from: usize = (0..3).map(|axis| index[axis] * steps[order[axis]]).sum();
                input[at / len * WIDTH + places[from]]
            });
            assert_close(&run(&origin, false).0, wanted);
        }
    }
}

#[test]
fn functions_give_their_values() {
    let check = |model: &dyn Fn(&mut Builder, Var) -> Built, function: &dyn Fn(f32) -> f32| {
        assert_close(&run(&program(model), false).0, input().into_iter().map(function));
    };
    check(&|net, x| net.exp(x).and_then(|x| net.sqrt(x)).and_then(|x| net.log(x)), &|x| x / 2.0);
    for exponent in [-2.0, -1.5, -1.0, -0.5, 0.5, 1.0, 1.7, 2.0, 3.0] {
        let model = |net: &mut Builder, x| net.exp(x).and_then(|x| net.pow(x, exponent));
        check(&model, &|x| x.exp().powf(exponent));
    }
    check(&|net, x| net.clip(x, -0.5, f32::INFINITY), &|x| x.max(-0.5));
    let steps = |net: &mut Builder, x| {
        let (half, clipped) = (net.constant(0.5)?, net.clip(x, -0.5, 1.0)?);
        let (is_high, is_kept) = (net.greater(x, half)?, net.equal(x, clipped)?);
        net.select(is_kept, is_high, x)
    };
    check(&steps, &|x| if x < -0.5 { x } else { f32::from(x > 0.5) });
}

#[test]
fn any_two_axes_swap() {
    let (dims, x) = ([2, 3, 2], input());
    for (first, second) in [(0, 1), (0, 2), (1, 2)] {
        let model = |net: &mut Builder, x| {
            net.reshape(x, &dims).and_then(|x| net.transpose(x, first + 1, second + 1))
        };
        let (mut turned, mut steps) = (dims, [6, 2, 1]);
        turned.swap(first, second);
        steps.swap(first, second);
        let source = |at: usize| {
            let place = [
                at / turned[2] / turned[1] % turned[0],
                at / turned[2] % turned[1],
                at % turned[2],
            ];
            x[at / WIDTH * WIDTH + (0..3).map(|axis| place[axis] * steps[axis]).sum::<usize>()]
        };
        assert_close(&run(&program(model), false).0, (0..x.len()).map(source));
    }
}

#[test]
fn a_masked_softmax_of_no_ids_is_zero() {
    let origin = program(|net, x| {
        let (table, ids) = (net.table("table", DIM, Initializer::constant(0.0))?, net.ids("ids")?);
        let ((rows, mask), scores) = (net.sequence(table, ids, 2)?, net.slice(x, 1, 0..2)?);
        let (scores, none) = (net.scale(scores, 0.0, 500.0)?, net.scale(rows, 0.0, 0.0)?);
        let (shares, none) = (net.masked_softmax(scores, mask)?, net.reduce_sum(none, 2)?);
        net.add(shares, none)
    });
    assert_close(&run(&origin, true).0, [0.5, 0.5, 0.0, 0.0, 1.0, 0.0]);
}

#[test]
fn stop_gradient_keeps_the_value_and_halves_the_gradient_of_a_square() {
    let origin = program(|net, x| {
        let gain = parameter(net, "gain", &[])?;
        let (stopped, x) = (net.stop_gradient(gain)?, net.mul(x, gain)?);
        net.mul(x, stopped)
    });
    let (result, store) = run(&origin, true);
    let gain = of(&store, &store.weights, "gain")[0];
    assert_close(&result, input().iter().map(|x| x * gain * gain));
    assert_close(of(&store, &store.gradients, "gain"), [input().iter().sum::<f32>() * gain]);
    assert_eq!(run(&origin, false).0, result);
}

#[test]
fn only_training_drops_values() {
    let origin = program(|net, x| net.dropout(x, 0.5));
    let dropped = run(&origin, true).0;
    assert!(dropped.iter().zip(input()).all(|(&y, x)| y == 0.0 || y == 2.0 * x));
    assert!((8..28).contains(&dropped.iter().filter(|&&y| y == 0.0).count()));
    assert_eq!(run(&origin, false).0, input());
}

#[test]
fn data_norm_scales_by_its_summary_and_sends_the_batchs() {
    let (origin, x) = (program(|net, x| net.data_norm("norm", x)), input());
    let (result, store) = run(&origin, true);
    let names = ["norm.batch_size", "norm.batch_sum", "norm.batch_square_sum"];
    let [size, sum, squares] = names.map(|name| of(&store, &store.weights, name));
    let centred = |at: usize| x[at] - sum[at % WIDTH] / size[at % WIDTH];
    let scale = |at: usize| (size[at % WIDTH] / squares[at % WIDTH]).sqrt();
    assert_close(&result, (0..x.len()).map(|at| centred(at) * scale(at)));
    assert_eq!(run(&origin, false).0, result);

    let terms: [&dyn Fn(usize) -> f32; 3] =
        [&|_| 1.0, &|at| x[at], &|at| centred(at).powi(2) + 1e-4];
    for (name, term) in names.into_iter().zip(terms) {
        let sums = (0..WIDTH).map(|column| (column..x.len()).step_by(WIDTH).map(term).sum());
        assert_close(of(&store, &store.gradients, name), sums);
    }
}

#[test]
fn mistakes_are_refused_with_the_way_out() {
    let mut net = Builder::new(1);
    let x = net.dense("x", 6).unwrap();
    let (cube, negatives) = (net.reshape(x, &[2, 3]).unwrap(), net.sample_negatives(x, 2).unwrap());
    let refusals = [
        (net.matmul(cube, cube).err(), "columns of the first must match"),
        (net.permute(x, &[1, 1]).err(), "no order of its axes"),
        (net.split(x, 1, &[2, 2]).err(), "does not split into [2, 2]"),
        (net.gather(x, 1, &[6]).err(), "runs past the axis"),
        (net.clip(x, 1.0, 0.0).err(), "lower bound comes first"),
        (net.dropout(x, 1.0).err(), "below 1"),
        (net.sample_negatives(x, 0).err(), "a tensor holds 1 to"),
        (net.output("out", negatives, None).err(), "only training runs"),
        (net.loss("loss", x).err(), "one number for each example"),
    ];
    for (error, words) in refusals {
        assert!(error.as_ref().is_some_and(|error| error.to_string().contains(words)), "{error:?}");
    }
}
