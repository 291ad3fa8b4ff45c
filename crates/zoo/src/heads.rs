//! What a model's last layer means for each kind of label: its outputs, and their loss.

use oarlock_graph::{Builder, DType, Var};

use super::{Built, Design, Head, Inputs, Kind};

/// Adds one output for each label, and gives the mean of their losses, each times its row's weight.
pub(super) fn finish(net: &mut Builder, inputs: &Inputs, design: &Design, logits: Var) -> Built {
    let (width, is_alone) = (inputs.head.width(), inputs.labels.len() == 1);
    let mut losses = Vec::new();
    for (at, &(ref name, label)) in inputs.labels.iter().enumerate() {
        let own =
            if is_alone { logits } else { net.slice(logits, 1, at * width..(at + 1) * width)? };
        let loss = match inputs.head {
            Head::Binary => {
                let probability = net.sigmoid(own)?;
                net.output(name, probability, Some(label))?;
                let label = net.cast(label, DType::F32)?;
                net.logit_loss(own, label)?
            }
            Head::Regression => {
                let estimate = net.unstandardize(own, label)?;
                net.output_estimate(name, estimate, label)?;
                let target = net.standardize(label)?;
                net.squared_error(own, target)?
            }
            Head::Multiclass { .. } => {
                let probabilities = net.softmax(own)?;
                net.output_classes(name, probabilities, label)?;
                net.softmax_cross_entropy(own, label)?
            }
        };
        if matches!(design.kind, Kind::Mmoe { .. } | Kind::Esmm) {
            net.loss(name, loss)?;
        }
        let weight = design.loss_weights.get(name);
        losses.push(weight.map_or(Ok(loss), |&weight| net.scale(loss, weight, 0.0))?);
    }
    let losses = net.concat(&losses, 1)?;
    let weighted = inputs.weight.map_or(Ok(losses), |weight| net.mul(losses, weight))?;
    net.mean(weighted)
}
