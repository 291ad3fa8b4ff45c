//! SASRec (Kang and McAuley, 2018): blocks of self-attention, in which each item of a history looks
//! at those before it. Only the latest place's result is wanted, so the last block computes no other.

use oarlock_graph::Activation::{Identity, Relu};
use oarlock_graph::{Builder, Initializer, Var};

use super::{HIDDEN, History};
use crate::{Attention, Built, Design};

/// What the blocks add to the query. It starts small, beside the history's mean.
const FIRST_GAIN: f32 = 0.01;

pub(super) fn latest(
    net: &mut Builder,
    history: &History,
    design: &Design,
    Attention { layers, heads }: Attention,
) -> Built {
    let [places, dim] = net.dims(history.rows)?[..] else { unreachable!("a sequence has places") };
    let by_age = net.parameter("attention.ages", &[places + 1, dim], Initializer::constant(0.0))?;
    let mut x = net.take(by_age, 0, history.ages).and_then(|ages| net.add(history.rows, ages))?;
    let is_later = (0..places * places).map(|at| f32::from(at % places > at / places) * HIDDEN);
    let causal = net.values(&[places, places], &Vec::from_iter(is_later))?;
    let (name, dropout) = (|layer: usize| format!("attention{layer}"), design.layers.dropout);
    for layer in 0..layers - 1 {
        x = block(net, &name(layer), (x, None), (heads, causal), dropout)?;
    }
    let is_latest = net.constant(1.0).and_then(|one| net.equal(history.ages, one))?;
    let is_latest = net.reshape(is_latest, &[1, places])?;
    let padding = net.scale(history.mask, -HIDDEN, HIDDEN)?;
    let padding = net.reshape(padding, &[1, 1, places])?;
    let x = block(net, &name(layers - 1), (x, Some(is_latest)), (heads, padding), dropout)?;
    let gain = net.parameter("attention.gain", &[dim], Initializer::constant(FIRST_GAIN))?;
    net.reshape(x, &[dim]).and_then(|x| net.mul(x, gain))
}

/// Gives every place of `x`, or the one that `only` marks. `bias` hides keys.
fn block(
    net: &mut Builder,
    name: &str,
    (x, only): (Var, Option<Var>),
    (heads, bias): (usize, Var),
    dropout: f32,
) -> Built {
    let (dim, normal) = (net.dims(x)?[1], net.layer_norm(&format!("{name}.in"), x)?);
    let [own, asking] = [x, normal].map(|x| only.map_or(Ok(x), |only| net.matmul(only, x)));
    let [queries, keys, values] = [("queries", asking?), ("keys", normal), ("values", normal)]
        .map(|(part, x)| net.fc(&format!("{name}.{part}"), x, dim, Identity));
    let heard = net.attention([queries?, keys?, values?], heads, Some(bias), dropout)?;
    let x = net.add(own?, heard)?;
    let normal = net.layer_norm(&format!("{name}.out"), x)?;
    let hidden = net.fc(&format!("{name}.fc0"), normal, dim, Relu)?;
    let hidden = net.dropout(hidden, dropout)?;
    net.fc(&format!("{name}.fc1"), hidden, dim, Identity).and_then(|change| net.add(x, change))
}
