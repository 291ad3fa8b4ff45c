//! ESMM (Ma et al., 2018): P(conversion) = P(click) × P(conversion | click). Both labels are learnt
//! from all rows, so the second factor is not biased towards the rows that were clicked.

use oarlock_graph::{Activation::Identity, Builder, Var};

use super::{Built, Design, Inputs, heads};

/// Keeps `exp` of two logits' sum within an f32.
const MOST_LOGIT: f32 = 40.0;

/// Adds the outputs, and gives the loss. The first label is the click.
pub(super) fn loss(net: &mut Builder, inputs: &Inputs, design: &Design) -> Built {
    let x = inputs.flatten(net)?;
    let [click, given_click] = [0, 1].map(|task| {
        let top = design.layers.stack(net, &format!("tower{task}.fc"), x, &design.hidden)?;
        net.fc(&format!("tower{task}.head"), top, 1, Identity)
    });
    let (click, given_click) = (click?, given_click?);
    let conversion = logit_of_product(net, click, given_click)?;
    let logits = net.concat(&[click, conversion], 1)?;
    let loss = heads::finish(net, inputs, design, logits)?;

    let name = format!("{}_given_{}", inputs.labels[1].0, inputs.labels[0].0);
    let probability = net.sigmoid(given_click)?;
    net.output(&name, probability, None).map(|()| loss)
}

/// The logit of σ(a) σ(b), which is −ln(e⁻ᵃ + e⁻ᵇ + e⁻ᵃ e⁻ᵇ). Unlike the product itself, it keeps
/// its precision for rare conversions.
fn logit_of_product(net: &mut Builder, a: Var, b: Var) -> Built {
    let [a, b] = [a, b].map(|logit| {
        let bounded = net.clip(logit, -MOST_LOGIT, MOST_LOGIT)?;
        net.scale(bounded, -1.0, 0.0).and_then(|negated| net.exp(negated))
    });
    let (a, b) = (a?, b?);
    let (sum, product) = (net.add(a, b)?, net.mul(a, b)?);
    let odds_against = net.add(sum, product)?;
    net.log(odds_against).and_then(|log| net.scale(log, -1.0, 0.0))
}
