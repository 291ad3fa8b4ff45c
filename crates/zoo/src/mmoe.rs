//! MMoE (Ma et al., 2018): the tasks share experts, and each mixes them by a gate of its own.

use oarlock_graph::{Activation::Identity, Builder};

use super::{Built, Design, Inputs};

pub(super) fn logits(
    net: &mut Builder,
    inputs: &Inputs,
    design: &Design,
    experts: usize,
    tower: &[usize],
) -> Built {
    let (x, tasks) = (inputs.flatten(net)?, inputs.labels.len());
    let expert = |at| design.layers.stack(net, &format!("expert{at}.fc"), x, &design.hidden);
    let opinions = (0..experts).map(expert).collect::<Result<Vec<_>, _>>()?;
    let opinions = net.stack(&opinions, 1)?;
    let gates = net.fc("gates", x, tasks * experts, Identity)?;
    let gates = net.reshape(gates, &[tasks, experts])?;
    let gates = net.softmax(gates)?;
    let mixtures = net.matmul(gates, opinions)?;

    let mut logits = Vec::new();
    for (task, mixture) in net.split(mixtures, 1, &vec![1; tasks])?.into_iter().enumerate() {
        let mixture = net.reshape(mixture, &net.dims(mixture)?[1..])?;
        let top = design.layers.stack(net, &format!("tower{task}.fc"), mixture, tower)?;
        logits.push(net.fc(&format!("tower{task}.head"), top, inputs.head.width(), Identity)?);
    }
    net.concat(&logits, 1)
}
