//! DLRM (Naumov et al., 2019): a network over the dot products of all pairs of fields.

use oarlock_graph::Builder;

use super::{Built, Design, Inputs, deep};

/// Each slot is a field, and the dense inputs become one more through the `bottom` layers.
pub(super) fn logits(
    net: &mut Builder,
    inputs: &Inputs,
    design: &Design,
    bottom: &[usize],
) -> Built {
    let (dim, mut parts) = (inputs.embedded[0].dim, Vec::new());
    if !inputs.dense.is_empty() {
        let dense = net.concat(&inputs.dense, 1)?;
        parts.push(design.layers.stack(net, "bottom", dense, &[bottom, &[dim]].concat())?);
    }
    let embedded = inputs.embed(net)?;
    let flat = net.concat(&[&parts[..], &embedded].concat(), 1)?;
    let count = inputs.fields();
    let fields = net.reshape(flat, &[count, dim])?;

    let turned = net.transpose(fields, 1, 2)?;
    let dots = net.matmul(fields, turned)?;
    let dots = net.reshape(dots, &[count * count])?;
    let below_diagonal = Vec::from_iter((0..count).flat_map(|row| row * count..row * count + row));
    parts.push(net.gather(dots, 1, &below_diagonal)?);
    let x = net.concat(&parts, 1)?;
    deep(net, inputs, design, x)
}
