//! The models that simulated jobs train.

use oarlock_graph::{Activation, Builder, GraphError, Initializer, Optimizer, Programs, Training};
use oarlock_storage::saved::{Mapped, Saved};

const RATE: f32 = 1.0 / 64.0;

#[derive(Clone, Copy, PartialEq)]
pub enum Model {
    Network,
    /// Every example adds the same to the gradient of its rows and of one weight, whatever those are.
    Linear,
}

impl Model {
    pub fn programs(self, is_online: bool) -> Result<Programs, GraphError> {
        let mut net = Builder::new(1);
        let (click, ids) = (net.label("click")?, net.ids("ids")?);
        let (loss, training) = if self == Self::Network {
            let table = net.table("embedding", 4, Initializer::uniform(0.1))?;
            let pooled = net.embedding(table, [ids])?;
            let hidden = net.fc("hidden", pooled, 3, Activation::Tanh)?;
            let probability = net.fc("head", hidden, 1, Activation::Sigmoid)?;
            net.output("click", probability, Some(click))?;
            let losses = net.log_loss(probability, click)?;
            (net.mean(losses)?, Training::new(Optimizer::adam(0.01), Optimizer::adagrad(0.05)))
        } else {
            let table = net.table("embedding", 1, Initializer::constant(0.0))?;
            let (pooled, bias) = (
                net.embedding(table, [ids])?,
                net.parameter("bias", &[1], Initializer::constant(0.0))?,
            );
            let sum = net.add(pooled, bias)?;
            let probability = net.sigmoid(sum)?;
            net.output("click", probability, Some(click))?;
            let losses = net.scale(sum, 1.0, 100.0)?;
            (net.sum(losses)?, Training::new(Optimizer::sgd(RATE), Optimizer::sgd(RATE)))
        };
        Programs::minimize_with(net, loss, &Training { is_online, ..training })
    }
}

/// How many examples each weight of a saved linear model has moved by, and how many it has counted.
pub fn movements(saved: &Saved, examples: u64) -> Vec<(f32, f32)> {
    let mut found = vec![(-Mapped::open(saved, None).unwrap().dense()[0] / RATE, examples as f32)];
    saved.for_each_row(0, |row| found.push((-row.floats[0] / RATE, row.head.show as f32))).unwrap();
    found
}
