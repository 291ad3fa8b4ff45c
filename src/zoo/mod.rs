//! The job file's models, written with the public builder alone.

mod heads;
mod inputs;

pub(crate) use heads::Head;
pub(crate) use inputs::{Embedded, Inputs};
use oarlock_graph::{Activation, Builder, GraphError, Initializer, Var};

type Built = Result<Var, GraphError>;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Lr,
    Dnn,
    WideDeep,
    DeepFm,
}

/// The first is the default.
pub(crate) const KINDS: [(&str, Kind); 4] =
    [("deepfm", Kind::DeepFm), ("lr", Kind::Lr), ("dnn", Kind::Dnn), ("wide_deep", Kind::WideDeep)];

/// Adds one output for each label, and gives the mean of their losses.
pub(crate) fn build(net: &mut Builder, inputs: &Inputs, kind: Kind, hidden: &[usize]) -> Built {
    let logits = match kind {
        Kind::Lr => lr(net, inputs)?,
        Kind::Dnn => {
            let embedded = inputs.embed(net)?;
            deep(net, inputs, &embedded, hidden)?
        }
        Kind::WideDeep | Kind::DeepFm => {
            let embedded = inputs.embed(net)?;
            let mut terms = vec![deep(net, inputs, &embedded, hidden)?];
            terms.extend(inputs.weigh(net, wide_table)?);
            // One number added to every class's logit would change nothing.
            if kind == Kind::DeepFm && !embedded.is_empty() && inputs.head.width() == 1 {
                terms.push(factorization_machine(net, &embedded, inputs.embedded[0].dim)?);
            }
            sum(net, &terms)?
        }
    };
    heads::finish(net, inputs, logits)
}

fn lr(net: &mut Builder, inputs: &Inputs) -> Built {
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

fn deep(net: &mut Builder, inputs: &Inputs, embedded: &[Var], hidden: &[usize]) -> Built {
    let mut x = net.concat(&[embedded, &inputs.dense].concat(), 1)?;
    for (layer, &size) in hidden.iter().enumerate() {
        x = net.fc(&format!("fc{layer}"), x, size, Activation::Relu)?;
    }
    net.fc("head", x, inputs.logits(), Activation::Identity)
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
