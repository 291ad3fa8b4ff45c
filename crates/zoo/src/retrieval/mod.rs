//! Two towers (Yi et al., 2019): a row's columns make a query, which is to lie near its item's vector.

mod sasrec;

use oarlock_graph::{Activation::Identity, Builder, ITEM_TABLE, Initializer, Lookup, Var};

use crate::{Attention, Built, Design, Inputs};

const ITEM_RANGE: f32 = 0.1;
/// Before any training, each item of a history counts this much less than the next, as a logarithm.
const DECAY: f32 = 0.5;
/// Added to a logit, it leaves that choice out of a softmax.
const HIDDEN: f32 = -1e4;

/// A history, with its items at the start of `[batch, places]` and padding after them.
struct History {
    pub rows: Var,
    pub mask: Var,
    /// 1 for the latest item, 2 for the one before it, and 0 for padding.
    pub ages: Var,
}

/// Adds the query as the output, and gives the loss.
pub(super) fn loss(
    net: &mut Builder,
    inputs: &Inputs,
    design: &Design,
    temperature: f32,
    attention: Option<Attention>,
) -> Built {
    let (dim, (name, item)) = (inputs.item_dim, &inputs.labels[0]);
    let table = net.table(ITEM_TABLE, dim, Initializer::uniform(ITEM_RANGE))?;
    let mut terms = Vec::new();
    if let Some((ids, places)) = inputs.history {
        let (rows, mask) = net.sequence(table, Lookup::from(ids), places)?;
        let history = History::new(net, rows, mask)?;
        terms.push(history.pool(net)?);
        terms.extend(attention.map(|it| sasrec::latest(net, &history, design, it)).transpose()?);
    }
    let has_columns = !(inputs.dense.is_empty() && inputs.embedded.is_empty());
    if has_columns || !design.hidden.is_empty() {
        let mut parts = Vec::from_iter(has_columns.then(|| inputs.flatten(net)).transpose()?);
        parts.extend(terms.iter().filter(|_| !design.hidden.is_empty()));
        let x = net.concat(&parts, 1)?;
        let x = design.layers.stack(net, "fc", x, &design.hidden)?;
        terms.push(net.fc("head", x, dim, Identity)?);
    }
    let query = terms[1..].iter().try_fold(terms[0], |sum, &term| net.add(sum, term))?;
    let query = net.dropout(query, design.layers.dropout)?;
    let query = unit(net, query)?;
    net.output_query(name, query, *item)?;

    let [own, drawn] = [0, 1].map(|at| net.embedding(table, [Lookup::from(inputs.candidates[at])]));
    let vectors = net.concat(&[own?, drawn?], 0).and_then(|vectors| unit(net, vectors))?;
    let (query, vectors) =
        (net.scale(query, 1.0 / temperature, 0.0)?, net.transpose(vectors, 0, 1)?);
    let scores = net.matmul(query, vectors)?;
    let losses = sampled_softmax(net, scores, *item, inputs.candidates[2])?;
    let weighted = inputs.weight.map_or(Ok(losses), |weight| net.mul(losses, weight))?;
    net.mean(weighted)
}

/// `scores` are of each row against all rows' own items, and then against their sampled ones.
///
/// Each other candidate is divided by how often it is expected among them. Their sum then estimates
/// that over the whole catalogue, and a popular item is not punished for coming often.
fn sampled_softmax(net: &mut Builder, scores: Var, item: Var, sampling: Var) -> Built {
    let [own_count, drawn_count, drawn] = [0, 1, 2].map(|at| net.slice(sampling, 1, at..at + 1));
    let [log_counts, items] = [[own_count?, drawn_count?], [item, drawn?]]
        .map(|parts| net.concat(&parts, 0).and_then(|all| net.transpose(all, 0, 1)));
    let axes = net.shape(scores)?;
    let rows = net.arange(axes[0]).and_then(|rows| net.reshape_to(rows, &[axes[0], 1.into()]))?;
    let is_own = net.arange(axes[1]).and_then(|columns| net.equal(rows, columns))?;
    // A row's item is no negative of its own when it comes again.
    let (is_same, if_same) = (net.equal(item, items?)?, net.scale(is_own, -HIDDEN, HIDDEN)?);
    let corrections = net.scale(log_counts?, -1.0, 0.0)?;
    let offsets = net.select(is_same, if_same, corrections)?;
    let logits = net.add(scores, offsets)?;
    net.softmax_cross_entropy(logits, rows)
}

impl History {
    fn new(net: &mut Builder, rows: Var, mask: Var) -> Result<Self, oarlock_graph::GraphError> {
        let places = net.dims(mask)?[0];
        let is_later = (0..places * places).map(|at| f32::from(at / places >= at % places));
        let later = net.values(&[places, places], &Vec::from_iter(is_later))?;
        Ok(Self { rows, mask, ages: net.matmul(mask, later)? })
    }

    /// The mean of the rows, with a learnt weight for each age.
    fn pool(&self, net: &mut Builder) -> Built {
        let [places, dim] = net.dims(self.rows)?[..] else { unreachable!("a sequence has places") };
        let learnt = net.parameter("history.ages", &[places + 1], Initializer::constant(0.0))?;
        let learnt = net.take(learnt, 0, self.ages)?;
        let logits = net.scale(self.ages, -DECAY, 0.0).and_then(|start| net.add(start, learnt))?;
        let shares = net.masked_softmax(logits, self.mask)?;
        let shares = net.reshape(shares, &[1, places])?;
        net.matmul(shares, self.rows).and_then(|pooled| net.reshape(pooled, &[dim]))
    }
}

/// Scales each run of the last axis to a length of 1.
fn unit(net: &mut Builder, x: Var) -> Built {
    let mut axes = net.shape(x)?;
    let last = axes.len() - 1;
    axes[last] = 1.into();
    let squares = net.mul(x, x).and_then(|squares| net.reduce_sum(squares, last))?;
    let length = net.scale(squares, 1.0, 1e-12).and_then(|squares| net.sqrt(squares))?;
    let length = net.reshape_to(length, &axes)?;
    net.div(x, length)
}
