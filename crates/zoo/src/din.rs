//! DIN (Zhou et al., 2018): each history is pooled by how much its items bear on the candidate.

use oarlock_graph::{Activation::Identity, Builder, Var};

use super::{Built, Design, Inputs, deep};

pub(super) fn logits(
    net: &mut Builder,
    inputs: &Inputs,
    design: &Design,
    attention: &[usize],
) -> Built {
    let tables = inputs.look_up(net)?;
    let mut parts = Vec::from_iter(tables.iter().filter_map(|rows| rows.pooled));
    for (embedded, rows) in inputs.embedded.iter().zip(&tables) {
        for (sequence, &(history, mask)) in embedded.sequences.iter().zip(&rows.sequences) {
            let candidate = inputs.candidate(net, &tables, embedded, sequence)?;
            let name = format!("attention.{}", sequence.name);
            let scores = score(net, &name, history, candidate, attention)?;
            let shares = net.masked_softmax(scores, mask)?;
            let shares = net.reshape(shares, &[1, sequence.max_len])?;
            let interest = net.matmul(shares, history)?;
            let interest = net.reshape(interest, &[embedded.dim])?;
            parts.extend([interest, net.mul(interest, candidate)?]);
        }
    }
    let x = net.concat(&[&parts[..], &inputs.dense].concat(), 1)?;
    deep(net, inputs, design, x)
}

/// One number for each place of `history`, from its item, the candidate and their product.
fn score(net: &mut Builder, name: &str, history: Var, candidate: Var, sizes: &[usize]) -> Built {
    let candidate = net.stack(&[candidate], 1)?;
    let products = net.mul(history, candidate)?;
    let x = net.concat(&[history, products], 2)?;
    // The candidate's part of the first layer is the same at every place, so it is computed once.
    let own = net.fc(&format!("{name}.fc0"), x, sizes[0], Identity)?;
    let shared = net.fc(&format!("{name}.candidate"), candidate, sizes[0], Identity)?;
    let mut x = net.add(own, shared)?;
    for (layer, &size) in sizes[1..].iter().chain(&[1]).enumerate() {
        x = net.prelu(&format!("{name}.fc{layer}"), x)?;
        x = net.fc(&format!("{name}.fc{}", layer + 1), x, size, Identity)?;
    }
    net.reshape(x, &net.dims(x)?[..1])
}
