//! A retrieval model's items with their vectors, to rank and to recommend.

use oarlock_data::{Batch, Catalogue, Features, Retrieval};
use oarlock_metrics::Scored;
use oarlock_retrieval::{Neighbour, Vectors};

/// The most items that one row can be recommended.
pub const MAX_TOP: usize = 10_000;
const ITEMS_AT_ONCE: usize = 1 << 14;

pub struct Items {
    pub task: Retrieval,
    pub vectors: Vectors,
    /// The input whose items a test does not rank.
    excluded: Option<usize>,
}

/// For each row, how many items are ahead of its own, and how many are recommended.
pub struct Ranks(Vec<f32>, Vec<f32>);

impl Items {
    /// `None` unless the task is retrieval. `pull` gives `dim` floats for each key in the items' table.
    pub fn new<E>(
        features: &Features,
        dim: usize,
        mut pull: impl FnMut(&[u64]) -> Result<Vec<f32>, E>,
    ) -> Result<Option<Self>, E> {
        let Some(task) = features.task().retrieval().cloned() else { return Ok(None) };
        let mut sums = vec![0.0; task.catalogue.len() * dim];
        for (first, sums) in (0..).step_by(ITEMS_AT_ONCE).zip(sums.chunks_mut(ITEMS_AT_ONCE * dim))
        {
            let keys = |at: usize| task.catalogue.keys(first + at as u32).map(move |key| (at, key));
            let (items, keys): (Vec<usize>, Vec<u64>) =
                (0..sums.len() / dim).flat_map(keys).unzip();
            for (item, row) in items.into_iter().zip(pull(&keys)?.chunks(dim)) {
                sums[item * dim..].iter_mut().zip(row).for_each(|(sum, value)| *sum += value);
            }
        }
        let excluded = task.history_in(&features.inputs()).filter(|_| !task.repeats);
        Ok(Some(Self { task, vectors: Vectors::new(sums, dim), excluded }))
    }

    pub fn catalogue(&self) -> &Catalogue {
        &self.task.catalogue
    }

    /// `queries` are the batch's output.
    pub fn ranks(&self, batch: &Batch, queries: Scored) -> Ranks {
        let targets = queries.labels.iter().map(|&place| (place >= 0.0).then_some(place as u32));
        let excluded = self.excluded.map_or(Vec::new(), |input| self.task.places_in(batch, input));
        let ranks = self.vectors.ranks(queries.predictions, &Vec::from_iter(targets), &excluded);
        Ranks(ranks, Vec::new()).within(self.task.top)
    }

    /// Each query's best items by name, with their scores.
    pub fn best(
        &self,
        queries: &[f32],
        top: usize,
        excluded: &[Vec<u32>],
    ) -> Vec<Vec<(&str, f32)>> {
        let named = |(place, score): Neighbour| (self.catalogue().name(place), score);
        let rows = self.vectors.nearest(queries, top, excluded).into_iter();
        rows.map(|row| row.into_iter().map(named).collect()).collect()
    }
}

impl Ranks {
    /// For recommendations of so many items.
    pub fn within(self, top: u32) -> Self {
        let tops = vec![top as f32; self.0.len()];
        Self(self.0, tops)
    }

    /// In place of the queries that they are of.
    pub fn scored<'a>(&'a self, queries: Scored<'a>) -> Scored<'a> {
        Scored { predictions: &self.0, labels: &self.1, ..queries }
    }
}
