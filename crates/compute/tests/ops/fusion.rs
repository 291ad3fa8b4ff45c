//! Fused programs give the values and gradients of the ops that they replace.

use oarlock_graph::{
    Activation, Builder, Device, Initializer, Lookup, OpKind, Optimizer, PassDriver, Pooling,
    Program, Programs, Training, Var, inference_program,
};

use crate::support::{Built, DIM, PADDING_ID, for_training, parameter, prepare};

type Model<'a> = &'a dyn Fn(&mut Builder, Var) -> Built;

fn sgd() -> Training {
    Training::new(Optimizer::sgd(0.1), Optimizer::sgd(0.1))
}

/// The model over an input of six floats, with its output and a loss.
fn build(model: Model) -> (Builder, Var) {
    let mut net = Builder::new(1);
    let x = net.dense("x", 6).unwrap();
    let y = model(&mut net, x).unwrap();
    net.output("y", y, None).unwrap();
    // Every place gets a gradient of its own.
    let dims = net.dims(y).unwrap();
    let weighted = parameter(&mut net, "mix", &dims).and_then(|mix| net.mul(y, mix));
    let loss = weighted.and_then(|weighted| net.sum(weighted)).unwrap();
    (net, loss)
}

/// The output and then all gradients.
fn train(origin: &Programs) -> Vec<f32> {
    let (mut executor, batch, mut store) = for_training(origin);
    executor.run(&batch, &mut store).unwrap();
    [executor.fetch(&batch, &origin.main.outputs[0].var).unwrap(), &store.gradients].concat()
}

fn count(program: &Program, name: &str) -> usize {
    program.ops().iter().filter(|op| op.kind.name() == name).count()
}

/// Gives the fused forward program.
#[track_caller]
fn compare(model: Model) -> Program {
    let [fused, plain] =
        [PassDriver::default(), PassDriver::without("fuse_ops_pass")].map(|driver| {
            let (net, loss) = build(model);
            train(&driver.minimize(net, loss, &sgd()).unwrap())
        });
    let is_close = fused.iter().zip(&plain).all(|(a, b)| (a - b).abs() <= 1e-5 * (1.0 + b.abs()));
    assert!(is_close && fused.len() == plain.len(), "{fused:?} against {plain:?}");
    let (net, loss) = build(model);
    PassDriver::default().model(&net, loss).unwrap().programs.main
}

fn product(net: &mut Builder, x: Var, size: usize) -> Built {
    let inputs = *net.dims(x)?.last().unwrap();
    let weight = parameter(net, "w", &[inputs, size])?;
    net.matmul(x, weight)
}

fn biased(net: &mut Builder, x: Var, size: usize, bias: &[usize]) -> Built {
    let (product, bias) = (product(net, x, size)?, parameter(net, "b", bias)?);
    net.add(product, bias)
}

/// Summed, padded and averaged, and summed again.
fn lookups(net: &mut Builder) -> [Var; 3] {
    let table = net.table("table", DIM, Initializer::constant(0.0)).unwrap();
    let [a, b] = ["first", "second"].map(|name| Lookup::from(net.ids(name).unwrap()));
    [a, b.padding_id(PADDING_ID).pooling(Pooling::Mean), b]
        .map(|slot| net.embedding(table, [slot]).unwrap())
}

#[test]
fn a_product_takes_in_its_bias_and_activation() {
    let activations: [(Model, _); 4] = [
        (&|_, x| Ok(x), Activation::Identity),
        (&Builder::relu, Activation::Relu),
        (&Builder::sigmoid, Activation::Sigmoid),
        (&Builder::tanh, Activation::Tanh),
    ];
    for (activate, activation) in activations {
        for (dims, size, bias) in [(&[6][..], 5, &[5][..]), (&[2, 3], 5, &[1, 5]), (&[6], 1, &[1])]
        {
            let fused = compare(&|net, x| {
                let y = net.reshape(x, dims).and_then(|x| biased(net, x, size, bias))?;
                activate(net, y)
            });
            assert!(fused.ops().iter().any(|op| op.kind == OpKind::Fc { activation }), "{fused}");
            assert_eq!(count(&fused, "matmul") + count(&fused, "add"), 0);
        }
    }
    let bias_first = compare(&|net, x| {
        let (product, bias) = (product(net, x, 5)?, parameter(net, "b", &[5])?);
        net.add(bias, product)
    });
    assert_eq!(count(&bias_first, "fc"), 1);
}

#[test]
fn what_is_no_bias_or_has_other_readers_or_another_device_stays() {
    let models: [Model; 5] = [
        &|net, x| biased(net, x, 5, &[1]),
        &|net, x| net.reshape(x, &[2, 3]).and_then(|x| biased(net, x, 2, &[2, 1])),
        &|net, x| net.reshape(x, &[2, 3]).and_then(|x| biased(net, x, 2, &[2, 2])),
        &|net, x| {
            let (product, bias) = (product(net, x, 5)?, parameter(net, "b", &[5])?);
            net.add(product, bias).and_then(|sum| net.mul(sum, product))
        },
        &|net, x| {
            let (product, bias) = (product(net, x, 5)?, parameter(net, "b", &[5])?);
            net.device_guard(Device::Heter(1), |net| net.add(product, bias))
        },
    ];
    for model in models {
        assert_eq!(count(&compare(model), "fc"), 0);
    }
    let twice = compare(&|net, x| {
        let y = biased(net, x, 5, &[5]).and_then(|y| net.tanh(y))?;
        net.sigmoid(y)
    });
    assert_eq!((count(&twice, "fc"), count(&twice, "sigmoid")), (1, 1));
}

#[test]
fn lookups_that_lie_side_by_side_become_one() {
    let models: [(Model, usize); 6] = [
        (
            &|net, _| {
                let rows = lookups(net);
                net.concat(&rows, 1)
            },
            1,
        ),
        (
            &|net, _| {
                let rows = lookups(net);
                net.stack(&rows, 1)
            },
            1,
        ),
        (
            &|net, _| {
                let rows = lookups(net);
                net.stack(&rows, 2)
            },
            3,
        ),
        (
            &|net, x| {
                let [a, b, c] = lookups(net);
                net.concat(&[a, b, x, c], 1)
            },
            2,
        ),
        (
            &|net, _| {
                let [a, b, c] = lookups(net);
                net.concat(&[a, b], 1).and_then(|both| net.concat(&[both, c], 1))
            },
            1,
        ),
        (
            &|net, _| {
                let [a, b, c] = lookups(net);
                net.stop_gradient(b).and_then(|b| net.concat(&[a, b, c], 1))
            },
            3,
        ),
    ];
    for (model, embeddings) in models {
        assert_eq!(count(&compare(model), "embedding"), embeddings);
    }
}

#[test]
fn a_fetched_variable_keeps_its_value_and_changes_no_gradient() {
    let built = || {
        let mut net = Builder::new(1);
        let rows = lookups(&mut net);
        let joined = net.concat(&rows, 1).unwrap();
        let (product, bias) =
            (product(&mut net, joined, 5).unwrap(), parameter(&mut net, "b", &[5]));
        let sum = net.add(product, bias.unwrap()).unwrap();
        let y = net.tanh(sum).unwrap();
        net.output("y", y, None).unwrap();
        let loss = net.sum(y).unwrap();
        (net, loss, [rows[1], product, sum, y])
    };
    let [origin, plain] =
        [PassDriver::default(), PassDriver::without("fuse_ops_pass")].map(|driver| {
            let (net, loss, _) = built();
            driver.minimize(net, loss, &sgd()).unwrap()
        });
    let (net, loss, fetch) = built();
    let (step, names) = origin.training_step(net, loss, &fetch, &sgd()).unwrap();
    assert_eq!(train(&step), train(&origin));

    let (net, _, fetch) = built();
    let (inference, _) = origin.inference_step(net, &fetch, 1).unwrap();
    let [wanted, in_training, in_inference] =
        [for_training(&plain), for_training(&step), prepare(&origin, inference)].map(
            |(mut executor, batch, mut store)| {
                executor.run(&batch, &mut store).unwrap();
                Vec::from_iter(
                    names.iter().map(|name| executor.fetch(&batch, name).unwrap().to_vec()),
                )
            },
        );
    assert_eq!([&in_training, &in_inference], [&wanted; 2]);
}

#[test]
fn inference_fuses_what_only_the_loss_kept_apart() {
    let mut net = Builder::new(1);
    let (x, label) = (net.dense("x", 6).unwrap(), net.label("label").unwrap());
    let logit = biased(&mut net, x, 1, &[1]).unwrap();
    net.sigmoid(logit).and_then(|chance| net.output("y", chance, None)).unwrap();
    let loss = net.logit_loss(logit, label).and_then(|losses| net.mean(losses)).unwrap();
    let origin = Programs::minimize_with(net, loss, &sgd()).unwrap();
    let program = inference_program(&origin, 1).unwrap();
    assert_eq!((count(&origin.main, "sigmoid"), count(&program, "sigmoid")), (1, 0));
    let (mut executor, batch, mut store) = prepare(&origin, program);
    executor.run(&batch, &mut store).unwrap();
    assert_eq!(executor.fetch(&batch, &origin.main.outputs[0].var).unwrap(), &train(&origin)[..3]);
}
