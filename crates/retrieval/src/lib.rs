//! Finds the items whose vectors have the largest products with a query. It knows nothing of what
//! the items are, or of where the vectors come from.

mod best;
mod codes;

use std::sync::OnceLock;

use ndarray::ArrayView2;
use oarlock_compute::{Epilogue, Instructions, Multiplier, Precision, Product};

use self::best::Best;
use self::codes::Codes;

/// Items whose products with a batch of queries stay in the cache.
const ITEMS_AT_ONCE: usize = 256;
/// From so many items on, a few queries are answered from the codes. Many share one reading of the
/// vectors, which costs each no more, and is exact.
const LEAST_CODED_ITEMS: usize = 50_000;
const MOST_CODED_QUERIES: usize = 16;
/// For each item that is wanted, so many that the codes rate best are scored exactly.
const SHORTLIST: usize = 32;
/// Likewise for each excluded item. Those may be the best, and scores lie closer further down.
const SHORTLIST_PER_EXCLUDED: usize = 8;

/// Vectors of length 1, by their items' places.
pub struct Vectors {
    dim: usize,
    values: Vec<f32>,
    codes: OnceLock<Codes>,
}

/// An item's place, and its product with a query.
pub type Neighbour = (u32, f32);

impl Vectors {
    /// Scales each `dim` of `values` to a length of 1.
    pub fn new(mut values: Vec<f32>, dim: usize) -> Self {
        for vector in values.chunks_mut(dim) {
            let length = dot(vector, vector).sqrt().max(f32::MIN_POSITIVE);
            vector.iter_mut().for_each(|value| *value /= length);
        }
        Self { dim, values, codes: OnceLock::new() }
    }

    pub fn get(&self, place: u32) -> &[f32] {
        &self.values[place as usize * self.dim..][..self.dim]
    }

    /// Does now what the first single query would have to.
    pub fn prepare(&self) {
        self.codes();
    }

    /// For each query, how many items score no lower than its target, apart from those that it
    /// excludes. A target that is `None` or excluded is never found.
    pub fn ranks(
        &self,
        queries: &[f32],
        targets: &[Option<u32>],
        excluded: &[Vec<u32>],
    ) -> Vec<f32> {
        let queries_and_targets = || queries.chunks(self.dim).zip(targets);
        let bar =
            |(query, target): (_, &Option<u32>)| target.map_or(0.0, |it| dot(query, self.get(it)));
        let bars = Vec::from_iter(queries_and_targets().map(bar));
        let mut counts = vec![0; bars.len()];
        self.each_product(queries, |row, _, scores| {
            counts[row] += scores.iter().filter(|&&score| score >= bars[row]).count();
        });
        let rank = |(row, (query, target)): (usize, (_, &Option<u32>))| {
            let skipped = distinct(excluded.get(row));
            if target.is_none_or(|target| skipped.binary_search(&target).is_ok()) {
                return f32::MAX;
            }
            let ahead = skipped.iter().filter(|&&place| dot(query, self.get(place)) >= bars[row]);
            counts[row].saturating_sub(1 + ahead.count()) as f32
        };
        queries_and_targets().enumerate().map(rank).collect()
    }

    /// For each query, its `top` best items apart from those that it excludes, best first.
    pub fn nearest(
        &self,
        queries: &[f32],
        top: usize,
        excluded: &[Vec<u32>],
    ) -> Vec<Vec<Neighbour>> {
        let rows = queries.len() / self.dim;
        let mut best =
            Vec::from_iter((0..rows).map(|row| Best::new(top, distinct(excluded.get(row)))));
        match (rows <= MOST_CODED_QUERIES).then(|| self.codes()).flatten() {
            Some(codes) => {
                for (row, (query, best)) in queries.chunks(self.dim).zip(&mut best).enumerate() {
                    let excluded = distinct(excluded.get(row));
                    let len = top.max(8) * SHORTLIST + excluded.len() * SHORTLIST_PER_EXCLUDED;
                    let mut shortlist = Best::new(len, excluded);
                    codes.rate(query, &mut shortlist);
                    for (place, _) in shortlist.finish() {
                        best.add(place, &[dot(query, self.get(place))]);
                    }
                }
            }
            None => self.each_product(queries, |row, first, scores| best[row].add(first, scores)),
        }
        best.into_iter().map(Best::finish).collect()
    }

    fn codes(&self) -> Option<&Codes> {
        (self.values.len() / self.dim >= LEAST_CODED_ITEMS)
            .then(|| self.codes.get_or_init(|| Codes::new(&self.values, self.dim)))
    }

    /// Shows `visit` each query's number, and its products with some items from this place on.
    fn each_product(&self, queries: &[f32], mut visit: impl FnMut(usize, u32, &[f32])) {
        let view = |values| {
            let shape = (<[f32]>::len(values) / self.dim, self.dim);
            ArrayView2::from_shape(shape, values).expect("it is a whole number of vectors")
        };
        let instructions = Instructions::chosen().expect("a plan has been made with them");
        let (mut multiplier, mut out) = (Multiplier::new(instructions, Precision::F32), Vec::new());
        let chunks = self.values.chunks(ITEMS_AT_ONCE * self.dim).filter(|_| !queries.is_empty());
        for (first, items) in (0..).step_by(ITEMS_AT_ONCE).zip(chunks) {
            let (a, b) = (view(queries), view(items).reversed_axes());
            out.resize(a.nrows() * b.ncols(), 0.0);
            let epilogue = Epilogue::default();
            multiplier
                .multiply(Product { a: a.into(), b: b.into(), kept: None, epilogue }, &mut out);
            out.chunks(b.ncols()).enumerate().for_each(|(row, scores)| visit(row, first, scores));
        }
    }
}

/// With the bits that a matrix product gives, so that ties stay ties.
#[multiversion::multiversion(targets("x86_64+avx2+fma"))]
fn dot(a: &[f32], b: &[f32]) -> f32 {
    match (a, b) {
        ([a, c], [b, d]) => a * b + c * d,
        _ => a.iter().zip(b).fold(0.0, |sum, (a, b)| a.mul_add(*b, sum)),
    }
}

fn distinct(places: Option<&Vec<u32>>) -> Vec<u32> {
    let mut places = places.cloned().unwrap_or_default();
    places.sort_unstable();
    places.dedup();
    places
}

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    fn random(len: usize, seed: u64) -> Vec<f32> {
        let mut chance = SmallRng::seed_from_u64(seed);
        (0..len).map(|_| chance.random::<f32>() - 0.5).collect()
    }

    #[test]
    fn ranks_and_neighbours_agree_with_sorting() {
        let (vectors, queries) = (Vectors::new(random(700 * 5, 1), 5), random(3 * 5, 2));
        let excluded = vec![(0..700).step_by(3).chain([0]).collect(), vec![], vec![699]];
        let found = vectors.nearest(&queries, 20, &excluded);
        for (row, query) in queries.chunks(5).enumerate() {
            let mut all = Vec::from_iter((0..700).filter(|place| !excluded[row].contains(place)));
            all.sort_by(|&a, &b| dot(query, vectors.get(b)).total_cmp(&dot(query, vectors.get(a))));
            assert!(found[row].iter().map(|(place, _)| place).eq(&all[..20]));
            assert_eq!(vectors.ranks(query, &[Some(all[57])], &excluded[row..]), [57.0]);
        }
        assert_eq!(vectors.ranks(&queries[..10], &[Some(3), None], &excluded), [f32::MAX; 2]);
    }

    #[test]
    fn a_tie_counts_against_the_target() {
        let vectors = Vectors::new([0.3, 0.1, 0.7].repeat(40), 3);
        assert_eq!(vectors.ranks(&[0.2, 0.9, 0.4], &[Some(0)], &[]), [39.0]);
    }

    #[test]
    fn the_codes_find_nearly_all_of_the_best() {
        let (dim, rows) = (22, MOST_CODED_QUERIES + 4);
        let vectors = Vectors::new(random((LEAST_CODED_ITEMS + 5) * dim, 3), dim);
        let queries = random(rows * dim, 4);
        let exact = vectors.nearest(&queries, 10, &[]);
        assert!(vectors.codes.get().is_none());
        let found = queries.chunks(dim).zip(&exact).map(|(query, exact)| {
            let alone = vectors.nearest(query, 10, &[]).remove(0);
            alone.iter().filter(|neighbour| exact.contains(neighbour)).count()
        });
        assert!(found.sum::<usize>() >= rows * 10 * 98 / 100);
        assert!(vectors.codes.get().is_some());
    }

    #[test]
    fn the_codes_find_the_next_best_once_thousands_are_excluded() {
        let (dim, excluded) = (64, 3000);
        let vectors = Vectors::new(random(LEAST_CODED_ITEMS * dim, 5), dim);
        let queries = random((MOST_CODED_QUERIES + 1) * dim, 6);
        let exact = vectors.nearest(&queries, excluded + 10, &[]);
        for (query, exact) in queries.chunks(dim).zip(exact) {
            let best = Vec::from_iter(exact[..excluded].iter().map(|&(place, _)| place));
            assert_eq!(vectors.nearest(query, 10, &[best])[0], exact[excluded..]);
        }
    }
}
