//! The job file's models, written with the public builder alone.

mod classic;
mod dcn_v2;
mod din;
mod dlrm;
mod esmm;
mod heads;
mod inputs;
mod layers;
mod mmoe;
mod retrieval;

use std::collections::BTreeMap;

pub use inputs::{Embedded, Head, Inputs, Sequence};
pub use layers::{Layers, Norm};
use oarlock_graph::{Activation, Builder, GraphError, Var};

type Built = Result<Var, GraphError>;

/// A model's settings, apart from its tables.
#[derive(Debug, Clone, PartialEq)]
pub struct Design {
    pub kind: Kind,
    pub hidden: Vec<usize>,
    pub layers: Layers,
    /// Whether the dense inputs pass through `data_norm`.
    pub data_norm: bool,
    /// By label; 1 for those that it leaves out.
    pub loss_weights: BTreeMap<String, f32>,
}

/// With the settings that only this kind has.
#[derive(Debug, Clone, PartialEq)]
pub enum Kind {
    Lr,
    Dnn,
    WideDeep,
    DeepFm,
    DcnV2 {
        layers: usize,
        rank: Option<usize>,
    },
    Dlrm {
        bottom: Vec<usize>,
    },
    Din {
        attention: Vec<usize>,
    },
    Mmoe {
        experts: usize,
        tower: Vec<usize>,
    },
    Esmm,
    /// With no `attention`, two towers. With it, SASRec.
    Retrieval {
        temperature: f32,
        attention: Option<Attention>,
    },
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Attention {
    pub layers: usize,
    pub heads: usize,
}

/// Adds one output for each label, and gives the mean of their losses.
pub fn build(net: &mut Builder, mut inputs: Inputs, design: &Design) -> Built {
    if design.data_norm {
        let dense = net.concat(&inputs.dense, 1)?;
        inputs.dense = vec![net.data_norm("data_norm", dense)?];
    }
    let inputs = &inputs;
    let logits = match &design.kind {
        Kind::Lr => classic::lr(net, inputs),
        Kind::Dnn => inputs.flatten(net).and_then(|x| deep(net, inputs, design, x)),
        Kind::WideDeep | Kind::DeepFm => classic::wide_and_deep(net, inputs, design),
        Kind::DcnV2 { layers, rank } => dcn_v2::logits(net, inputs, design, *layers, *rank),
        Kind::Dlrm { bottom } => dlrm::logits(net, inputs, design, bottom),
        Kind::Din { attention } => din::logits(net, inputs, design, attention),
        Kind::Mmoe { experts, tower } => mmoe::logits(net, inputs, design, *experts, tower),
        &Kind::Retrieval { temperature, attention } => {
            return retrieval::loss(net, inputs, design, temperature, attention);
        }
        Kind::Esmm => return esmm::loss(net, inputs, design),
    }?;
    heads::finish(net, inputs, design, logits)
}

/// The hidden layers over `x`, and the logits.
fn deep(net: &mut Builder, inputs: &Inputs, design: &Design, x: Var) -> Built {
    let x = design.layers.stack(net, "fc", x, &design.hidden)?;
    net.fc("head", x, inputs.logits(), Activation::Identity)
}
