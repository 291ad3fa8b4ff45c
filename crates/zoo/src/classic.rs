//! Logistic regression, Wide & Deep and DeepFM.

use oarlock_graph::{Activation, Builder, Initializer, Var};

use super::{Built, Design, Embedded, Inputs, Kind, deep};

pub(super) fn wide_and_deep(net: &mut Builder, inputs: &Inputs, design: &Design) -> Built {
    let embedded = inputs.embed(net)?;
    let x = net.concat(&[&embedded[..], &inputs.dense].concat(), 1)?;
    let mut terms = vec![deep(net, inputs, design, x)?];
    terms.extend(inputs.weigh(net, wide_table)?);
    // One number added to every class's logit would change nothing.
    if design.kind == Kind::DeepFm && !embedded.is_empty() && inputs.head.width() == 1 {
        terms.push(factorization_machine(net, &embedded, inputs.embedded[0].dim)?);
    }
    sum(net, &terms)
}

pub(super) fn lr(net: &mut Builder, inputs: &Inputs) -> Built {
    let (tasks, zero) = (inputs.logits(), Initializer::constant(0.0));
    let mut terms = inputs.weigh(net, str::to_owned)?;
    let bias = net.parameter("linear.b", &[tasks], zero.clone())?;
    terms.push(if inputs.dense.is_empty() {
        bias
    } else {
        let dense = net.concat(&inputs.dense, 1)?;
        let weight = net.parameter("linear.w", &[net.dims(dense)?[0], tasks], zero)?;
        net.linear(dense, weight, bias, Activation::Identity)?
    });
    sum(net, &terms)
}

/// The sum of the dot products of all pairs of slots: half of (Σv)² − Σv².
fn factorization_machine(net: &mut Builder, embedded: &[Var], dim: usize) -> Built {
    let flat = net.concat(embedded, 1)?;
    let slots = net.reshape(flat, &[net.dims(flat)?[0] / dim, dim])?;
    let total = net.reduce_sum(slots, 1)?;
    let (square_of_sum, squares) = (net.mul(total, total)?, net.mul(flat, flat)?);
    let (square_of_sum, squares) = (net.reduce_sum(square_of_sum, 1)?, net.reduce_sum(squares, 1)?);
    let pairs = net.sub(square_of_sum, squares)?;
    let pairs = net.scale(pairs, 0.5, 0.0)?;
    net.reshape(pairs, &[1])
}

fn wide_table(table: &str) -> String {
    if table == Embedded::SHARED_TABLE { "wide".into() } else { format!("{table}_wide") }
}

fn sum(net: &mut Builder, terms: &[Var]) -> Built {
    terms[1..].iter().try_fold(terms[0], |sum, &term| net.add(sum, term))
}
