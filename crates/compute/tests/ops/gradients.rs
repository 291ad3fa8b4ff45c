//! Every op's gradient against central differences, and with the `gpu` feature against a GPU's.

use std::collections::BTreeSet;

use oarlock_graph::{Activation, Builder, DType, Dim, Initializer, Lookup, Pooling, Var, Window};

use crate::support::{Built, DIM, PADDING_ID, Store, for_training, minimize, parameter};

/// Checks the gradient of the mean square of what `model` gives, and returns the ops that ran.
fn check(name: &str, model: impl Fn(&mut Builder, Var) -> Built) -> Vec<&'static str> {
    let mut net = Builder::new(1);
    let (data, gain) = (net.dense("x", 6).unwrap(), parameter(&mut net, "gain", &[6]).unwrap());
    let x = net.mul(data, gain).unwrap();
    let result = model(&mut net, x).unwrap();
    let squares = net.mul(result, result).unwrap();
    let loss = net.mean(squares).unwrap();

    let origin = minimize(net, loss);
    #[cfg(feature = "gpu")]
    crate::gpu::compare(name, &origin);
    let (mut executor, batch, mut store) = for_training(&origin);
    let plan = store.plan.clone();
    let mut loss_at = |store: &mut Store| {
        executor.run(&batch, store).unwrap();
        executor.fetch(&batch, plan.program.loss.as_ref().unwrap()).unwrap()[0]
    };
    loss_at(&mut store);
    let mut gradients = Vec::from_iter(store.gradients.iter().copied().enumerate());
    gradients.retain(|(at, _)| !store.statistics.iter().any(|range| range.contains(at)));
    let largest = gradients.iter().fold(0.0, |largest, (_, gradient)| gradient.abs().max(largest));
    assert!(largest > 0.0, "{name}: nothing to compare");
    for (at, gradient) in gradients {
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

/// Checks `model` on `[batch, 2, 3]`, with a weight for each of its results: the mean square of a
/// normalised tensor alone would be constant.
fn check_weighted(name: &str, model: impl Fn(&mut Builder, Var) -> Built) -> Vec<&'static str> {
    check(name, |net, x| {
        let x = net.reshape(x, &[2, 3])?;
        let result = model(net, x)?;
        let weights = parameter(net, "weights", &net.dims(result)?)?;
        let shifted = net.scale(result, 1.0, 0.3)?;
        net.mul(shifted, weights)
    })
}

#[test]
fn the_gradients_of_functions_match_finite_differences() {
    let positive = |net: &mut Builder, x| net.mul(x, x).and_then(|x| net.scale(x, 1.0, 0.5));
    for function in [Builder::exp, Builder::log, Builder::sqrt] {
        check_weighted("function", |net, x| positive(net, x).and_then(|x| function(net, x)));
    }
    for exponent in [-2.0, -1.5, -1.0, -0.5, 0.0, 0.5, 1.0, 1.7, 2.0, 3.0] {
        check_weighted("pow", |net, x| positive(net, x).and_then(|x| net.pow(x, exponent)));
    }
    check_weighted("clip", |net, x| net.clip(x, -0.33, 0.42));
    check_weighted("prelu", |net, x| net.prelu("prelu", x));
    check_weighted("where, by a comparison", |net, x| {
        let (zero, other) = (net.constant(0.0)?, parameter(net, "other", &[3])?);
        let is_positive = net.greater(x, zero)?;
        net.select(is_positive, x, other)
    });
    check("where, by a label", |net, x| {
        let (label, other) = (net.label("y")?, net.exp(x)?);
        net.select(label, other, x)
    });
}

#[test]
fn the_gradients_of_layouts_and_products_match_finite_differences() {
    check_weighted("transpose", |net, x| net.transpose(x, 2, 1));
    check_weighted("split and stack", |net, x| {
        let parts = net.split(x, 2, &[1, 1, 1])?;
        net.stack(&[parts[2], parts[0]], 1)
    });
    for axis in 1..3 {
        check_weighted("gather", |net, x| net.gather(x, axis, &[1, 0, 1]));
    }
    for (turns_a, turns_b) in [(false, false), (false, true), (true, false), (true, true)] {
        let ran = check_weighted("batched matmul", |net, a| {
            let b = net.tanh(a).and_then(|b| net.gather(b, 1, &[0, 1, 1, 0, 1]))?;
            let (a, b) = (net.reshape(a, &[3, 2])?, net.reshape(b, &[5, 3])?);
            let a = if turns_a { net.transpose(a, 1, 2) } else { net.reshape(a, &[2, 3]) }?;
            let b = if turns_b { net.transpose(b, 1, 2) } else { net.reshape(b, &[3, 5]) }?;
            net.matmul(a, b)
        });
        assert!(ran.contains(&"batch_matmul") && !ran.contains(&"transpose"), "{ran:?}");
    }
}

#[test]
fn the_gradients_of_ops_along_the_batch_match_finite_differences() {
    let times = |count: usize| Dim::ROWS.times(count.into()).unwrap();
    check("rows by rows", |net, x| net.transpose(x, 0, 1).and_then(|xt| net.matmul(x, xt)));
    check("regrouped", |net, x| {
        net.reshape_to(x, &[times(3), 2.into()]).and_then(|x| net.softmax(x))
    });
    check("joined and cut", |net, x| {
        let both = net.exp(x).and_then(|exp| net.concat(&[x, exp], 0))?;
        let part = net.narrow(both, 0, 1.into()..Dim::ROWS.plus(1.into()).unwrap())?;
        net.mul(part, x)
    });
    check("earlier rows", |net, x| {
        let scores = net.einsum("ak,bk->ab", &[x, x])?;
        net.tril(scores, -1)
    });
}

#[test]
fn the_gradients_of_computed_places_match_finite_differences() {
    check_weighted("take", |net, x| {
        let (rows, label) = (parameter(net, "rows", &[4, 3])?, net.label("y")?);
        net.take(rows, 0, label).and_then(|taken| net.mul(taken, x))
    });
    for axis in 1..3 {
        check_weighted("top k", |net, x| Ok(net.top_k(x, axis, 2)?.0));
        check_weighted("max", |net, x| net.reduce_max(x, axis));
        check_weighted("prod", |net, x| net.reduce_prod(x, axis));
    }
    check_weighted("masked select", |net, x| {
        let mask = net.values(&[2, 3], &[1.0, 0.0, 1.0, 0.0, 1.0, 1.0])?;
        net.masked_select(x, mask, 2)
    });
    check_weighted("masks", |net, x| {
        let lengths = net.label("y")?;
        let (mask, upper) = (net.sequence_mask(lengths, 3)?, net.triu(x, 1)?);
        net.mul(x, mask).and_then(|x| net.add(x, upper))
    });
    check_weighted("log1p", |net, x| net.mul(x, x).and_then(|x| net.log1p(x)));
    check_weighted("draws", |net, x| {
        let drawn =
            net.values(&[3], &[1.0, 2.0, 3.0]).and_then(|it| net.multinomial(it, 2, false))?;
        net.take(x, 2, drawn)
    });
}

#[test]
fn the_gradients_of_composed_layers_match_finite_differences() {
    let windows = [Window::new(2).same_padding(), Window::new(2).stride(2).padding(1, 0)];
    check_weighted("conv", |net, x| {
        let (x, kernel) = (net.reshape(x, &[2, 3, 1])?, parameter(net, "kernel", &[2, 2, 1, 3])?);
        net.conv(x, kernel, &windows)
    });
    for pool in [Builder::max_pool, Builder::mean_pool] {
        check_weighted("pool", |net, x| {
            net.reshape(x, &[2, 3, 1]).and_then(|x| pool(net, x, &windows))
        });
    }
    for layer in [Builder::gru, Builder::lstm] {
        check_weighted("recurrent", |net, x| layer(net, "layer", x, 2));
    }
    check_weighted("heads", |net, x| {
        let (x, keys) = (net.reshape(x, &[3, 2])?, net.transpose(x, 1, 2)?);
        net.attention([x, keys, x], 2, None, 0.0)
    });
}

#[test]
fn the_gradients_of_norms_and_draws_match_finite_differences() {
    for norm in [Builder::layer_norm, Builder::batch_norm, Builder::data_norm] {
        check_weighted("norm", |net, x| norm(net, "norm", x));
        check_weighted("wide norm", |net, x| {
            let x = net.fc("wide", x, 11, Activation::Identity)?;
            norm(net, "norm", x)
        });
    }
    check_weighted("dropout", |net, x| net.dropout(x, 0.4));
    check_weighted("sampled negatives", |net, x| net.sample_negatives(x, 4));
}

#[test]
fn the_gradients_of_attention_over_sequences_match_finite_differences() {
    for max_len in [2, 4] {
        check("attention", |net, x| {
            let table = net.table("table", DIM, Initializer::constant(0.0))?;
            let (plain, padded) = (net.ids("plain")?, net.ids("padded")?);
            let mut parts = vec![net.embedding(table, [plain])?];
            for slot in [plain.into(), Lookup::from(padded).padding_id(PADDING_ID)] {
                let (rows, mask) = net.sequence(table, slot, max_len)?;
                let query = net.slice(x, 1, 0..DIM).and_then(|x| net.reshape(x, &[DIM, 1]))?;
                let scores = net.matmul(rows, query).and_then(|x| net.reshape(x, &[max_len]))?;
                let shares = net.masked_softmax(scores, mask)?;
                let shares = net.reshape(shares, &[1, max_len])?;
                parts.push(net.matmul(shares, rows).and_then(|x| net.reshape(x, &[DIM]))?);
            }
            net.concat(&parts, 1)
        });
    }
}

fn failure(size: usize, loss: fn(&mut Builder, Var, Var) -> Built) -> String {
    let mut net = Builder::new(1);
    let x = net.dense("x", 6).unwrap();
    let losses = against_label(&mut net, x, size, Activation::Identity, loss).unwrap();
    let loss = net.mean(losses).unwrap();
    let (mut executor, batch, mut store) = for_training(&minimize(net, loss));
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
fn a_function_outside_its_range_is_named() {
    let message = failure(1, |net, x, _| net.scale(x, 0.0, -1.0).and_then(|x| net.log(x)));
    assert!(message.contains("= log(scale@") && message.contains("`clip`"), "{message}");
}

#[test]
fn a_class_out_of_range_is_named() {
    let message = failure(1, Builder::softmax_cross_entropy);
    assert!(
        message.contains("the class 1, but classes are whole numbers from 0 to 0"),
        "{message}"
    );
}
