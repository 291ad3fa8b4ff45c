//! The hidden layers that all deep models share.

use oarlock_graph::{Activation, Builder, Var};

use super::Built;

/// What follows each hidden layer's matrix product, in the order of the fields.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Layers {
    pub norm: Option<Norm>,
    /// In place of ReLU.
    pub prelu: bool,
    pub dropout: f32,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Norm {
    Layer,
    Batch,
}

impl Layers {
    /// One layer for each of `sizes`, named `PREFIX0`, `PREFIX1` and so on.
    pub(super) fn stack(self, net: &mut Builder, prefix: &str, x: Var, sizes: &[usize]) -> Built {
        let mut layers = sizes.iter().enumerate();
        layers.try_fold(x, |x, (at, &size)| self.layer(net, &format!("{prefix}{at}"), x, size))
    }

    fn layer(self, net: &mut Builder, name: &str, x: Var, size: usize) -> Built {
        let is_fused = self.norm.is_none() && !self.prelu;
        let x =
            net.fc(name, x, size, if is_fused { Activation::Relu } else { Activation::Identity })?;
        let x = match self.norm {
            Some(Norm::Layer) => net.layer_norm(name, x)?,
            Some(Norm::Batch) => net.batch_norm(name, x)?,
            None => x,
        };
        let x = match self.prelu {
            true => net.prelu(name, x)?,
            false if is_fused => x,
            false => net.relu(x)?,
        };
        net.dropout(x, self.dropout)
    }
}
