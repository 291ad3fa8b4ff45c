use oarlock_graph::{Builder, GraphError, Initializer, Lookup, Var};

use super::Head;

/// Embeddings start uniform within this of zero.
const EMBEDDING_RANGE: f32 = 0.01;

/// The data's columns as a model's variables.
#[derive(Default)]
pub(crate) struct Inputs {
    pub labels: Vec<(String, Var)>,
    pub head: Head,
    pub weight: Option<Var>,
    pub dense: Vec<Var>,
    pub embedded: Vec<Embedded>,
}

/// The slots that share one table.
pub(crate) struct Embedded {
    pub table: String,
    pub dim: usize,
    pub lookups: Vec<Lookup>,
}

impl Embedded {
    pub const SHARED_TABLE: &str = "embedding";
}

impl Inputs {
    /// The size of the last layer.
    pub(super) fn logits(&self) -> usize {
        self.labels.len() * self.head.width()
    }

    /// For each table, its slots' pooled rows side by side.
    pub(super) fn embed(&self, net: &mut Builder) -> Result<Vec<Var>, GraphError> {
        let embed = |Embedded { table, dim, lookups }: &Embedded| {
            let table = net.table(table, *dim, Initializer::uniform(EMBEDDING_RANGE))?;
            net.embedding(table, lookups.iter().copied())
        };
        self.embedded.iter().map(embed).collect()
    }

    /// For each table, the sum over its slots of one weight for each key and logit.
    pub(super) fn weigh(
        &self,
        net: &mut Builder,
        name: fn(&str) -> String,
    ) -> Result<Vec<Var>, GraphError> {
        let weigh = |Embedded { table, lookups, .. }: &Embedded| {
            let table = net.table(&name(table), self.logits(), Initializer::constant(0.0))?;
            let weights = net.embedding(table, lookups.iter().copied())?;
            let weights = net.reshape(weights, &[lookups.len(), self.logits()])?;
            net.reduce_sum(weights, 1)
        };
        self.embedded.iter().map(weigh).collect()
    }
}
