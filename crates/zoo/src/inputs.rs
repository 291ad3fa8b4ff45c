use oarlock_graph::{Builder, GraphError, Initializer, Lookup, Var};

use super::Built;

/// Embeddings start uniform within this of zero.
const EMBEDDING_RANGE: f32 = 0.01;

/// The data's columns as a model's variables.
#[derive(Default)]
pub struct Inputs {
    pub labels: Vec<(String, Var)>,
    pub head: Head,
    pub weight: Option<Var>,
    pub dense: Vec<Var>,
    pub embedded: Vec<Embedded>,
    /// For retrieval: each row's own item and a sampled one, and how they were sampled.
    pub candidates: Vec<Var>,
    /// The width of the items' vectors, and the earlier items with the most that count.
    pub item_dim: usize,
    pub history: Option<(Var, usize)>,
}

/// The slots that share one table.
pub struct Embedded {
    pub table: String,
    pub dim: usize,
    pub pooled: Vec<(String, Lookup)>,
    pub sequences: Vec<Sequence>,
}

/// A slot that is not pooled.
pub struct Sequence {
    pub name: String,
    pub lookup: Lookup,
    pub max_len: usize,
    /// The pooled slot that attention compares it with. By default, the sum of its table's.
    pub candidate: Option<String>,
}

/// What one table gives for a batch.
pub(super) struct Rows {
    /// The pooled slots side by side.
    pub pooled: Option<Var>,
    /// Each sequence's rows and mask.
    pub sequences: Vec<(Var, Var)>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Head {
    #[default]
    Binary,
    /// Learnt in standard units, and given back in the label's own.
    Regression,
    Multiclass {
        classes: usize,
    },
}

impl Head {
    /// Numbers that the last layer gives for each label.
    pub(super) fn width(self) -> usize {
        if let Self::Multiclass { classes } = self { classes } else { 1 }
    }
}

impl Embedded {
    pub const SHARED_TABLE: &str = "embedding";

    /// The rows that an example reads, with one for each place of a sequence.
    fn fields(&self) -> usize {
        self.pooled.len() + self.sequences.iter().map(|sequence| sequence.max_len).sum::<usize>()
    }

    fn look_up(
        &self,
        net: &mut Builder,
        name: &str,
        dim: usize,
        start: Initializer,
    ) -> Result<Rows, GraphError> {
        let table = net.table(name, dim, start)?;
        let lookups = self.pooled.iter().map(|(_, lookup)| *lookup);
        let pooled =
            (!self.pooled.is_empty()).then(|| net.embedding(table, lookups)).transpose()?;
        let sequences =
            self.sequences.iter().map(|slot| net.sequence(table, slot.lookup, slot.max_len));
        Ok(Rows { pooled, sequences: sequences.collect::<Result<_, _>>()? })
    }
}

impl Rows {
    /// All fields side by side.
    fn flatten(&self, net: &mut Builder) -> Built {
        let mut parts = Vec::from_iter(self.pooled);
        for &(rows, _) in &self.sequences {
            parts.push(net.reshape(rows, &[net.dims(rows)?.iter().product()])?);
        }
        net.concat(&parts, 1)
    }
}

impl Inputs {
    /// The size of the last layer.
    pub(super) fn logits(&self) -> usize {
        self.labels.len() * self.head.width()
    }

    /// The fields of all tables, and one for the dense inputs if there are any.
    pub fn fields(&self) -> usize {
        self.embedded.iter().map(Embedded::fields).sum::<usize>() + self.dense.len().min(1)
    }

    /// The number of a pooled slot's table, and its place among that table's pooled slots.
    pub fn find_pooled(&self, slot: &str) -> Option<(usize, usize)> {
        self.embedded.iter().enumerate().find_map(|(table, embedded)| {
            Some((table, embedded.pooled.iter().position(|(name, _)| name == slot)?))
        })
    }

    pub(super) fn look_up(&self, net: &mut Builder) -> Result<Vec<Rows>, GraphError> {
        let start = || Initializer::uniform(EMBEDDING_RANGE);
        self.embedded.iter().map(|each| each.look_up(net, &each.table, each.dim, start())).collect()
    }

    /// For each table, its fields side by side.
    pub(super) fn embed(&self, net: &mut Builder) -> Result<Vec<Var>, GraphError> {
        self.look_up(net)?.iter().map(|rows| rows.flatten(net)).collect()
    }

    /// Every field and dense input side by side.
    pub(super) fn flatten(&self, net: &mut Builder) -> Built {
        let embedded = self.embed(net)?;
        net.concat(&[&embedded[..], &self.dense].concat(), 1)
    }

    /// For each table, the sum over its fields of one weight for each key and logit.
    pub(super) fn weigh(
        &self,
        net: &mut Builder,
        name: fn(&str) -> String,
    ) -> Result<Vec<Var>, GraphError> {
        let weigh = |each: &Embedded| {
            let rows =
                each.look_up(net, &name(&each.table), self.logits(), Initializer::constant(0.0))?;
            let weights = rows.flatten(net)?;
            let weights = net.reshape(weights, &[each.fields(), self.logits()])?;
            net.reduce_sum(weights, 1)
        };
        self.embedded.iter().map(weigh).collect()
    }

    /// The row that attention compares a sequence of `own` with. `tables` is from `look_up`.
    pub(super) fn candidate(
        &self,
        net: &mut Builder,
        tables: &[Rows],
        own: &Embedded,
        sequence: &Sequence,
    ) -> Built {
        let first = sequence.candidate.as_ref().or(own.pooled.first().map(|(name, _)| name));
        let found = first.and_then(|name| self.find_pooled(name));
        let (pooled, at) = found
            .and_then(|(table, at)| Some((tables[table].pooled?, at)))
            .expect("the job has checked each sequence's candidate");
        let count = if sequence.candidate.is_some() { 1 } else { own.pooled.len() };
        let slots = net.slice(pooled, 1, at * own.dim..(at + count) * own.dim)?;
        let slots = net.reshape(slots, &[count, own.dim])?;
        net.reduce_sum(slots, 1)
    }
}
