//! DCN V2 (Wang et al., 2021), with the cross network beside the deep one.

use oarlock_graph::{Activation::Identity, Builder};

use super::{Built, Design, Inputs};

/// Each layer raises the degree of the crosses by one: `x ← x₀ ⊙ (x W + b) + x`. With a `rank`, W is
/// the product of two thin matrices.
pub(super) fn logits(
    net: &mut Builder,
    inputs: &Inputs,
    design: &Design,
    layers: usize,
    rank: Option<usize>,
) -> Built {
    let first = inputs.flatten(net)?;
    let (width, mut crossed) = (net.dims(first)?[0], first);
    for layer in 0..layers {
        let thin = match rank {
            Some(rank) => net.fc(&format!("cross{layer}.down"), crossed, rank, Identity)?,
            None => crossed,
        };
        let mixed = net.fc(&format!("cross{layer}"), thin, width, Identity)?;
        let products = net.mul(first, mixed)?;
        crossed = net.add(products, crossed)?;
    }
    let deep = design.layers.stack(net, "fc", first, &design.hidden)?;
    let both = net.concat(&[crossed, deep], 1)?;
    net.fc("head", both, inputs.logits(), Identity)
}
