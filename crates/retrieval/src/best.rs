//! Keeps the best of many scores.

use crate::Neighbour;

pub(crate) struct Best {
    wanted: usize,
    /// In order.
    excluded: Vec<u32>,
    /// Up to twice as many as are wanted, none below `bar`.
    found: Vec<Neighbour>,
    pub bar: f32,
}

impl Best {
    pub fn new(wanted: usize, excluded: Vec<u32>) -> Self {
        Self { wanted, excluded, found: Vec::new(), bar: f32::NEG_INFINITY }
    }

    /// The scores of the items from this place on.
    #[inline]
    pub fn add(&mut self, first: u32, scores: &[f32]) {
        for (place, &score) in (first..).zip(scores) {
            if score >= self.bar && self.excluded.binary_search(&place).is_err() {
                self.found.push((place, score));
                if self.found.len() > 2 * self.wanted {
                    self.bar = self.found.select_nth_unstable_by(self.wanted, by_score).1.1;
                    self.found.truncate(self.wanted);
                }
            }
        }
    }

    /// Best first. Of equal ones, the earlier place.
    pub fn finish(mut self) -> Vec<Neighbour> {
        self.found.sort_unstable_by(by_score);
        self.found.truncate(self.wanted);
        self.found
    }
}

fn by_score(a: &Neighbour, b: &Neighbour) -> std::cmp::Ordering {
    b.1.total_cmp(&a.1).then(a.0.cmp(&b.0))
}
