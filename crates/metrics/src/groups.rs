//! The AUC within each group, such as one user's rows.

use crate::ranking::{Bucket, auc, merge};

/// Holds every row up to a limit. Beyond it, it keeps whole groups, chosen by a hash of their keys.
#[derive(Debug, Clone)]
pub(crate) struct Groups {
    rows: Vec<(u64, Bucket)>,
    most_rows: usize,
    /// A group is kept if its hash begins with this many zeros.
    halvings: u32,
}

impl Groups {
    pub fn new(most_rows: usize) -> Self {
        Self { rows: Vec::new(), most_rows, halvings: 0 }
    }

    pub fn add(&mut self, group: u64, row: Bucket) {
        // Integer ids are their own keys, so they need mixing. The step is one to one.
        let hash = group.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        if hash.leading_zeros() >= self.halvings {
            self.rows.push((hash, row));
        }
        while self.rows.len() > self.most_rows {
            self.halvings += 1;
            self.rows.retain(|(hash, _)| hash.leading_zeros() >= self.halvings);
        }
    }

    /// The mean AUC, weighted by rows, of the groups that hold both classes, and their number.
    pub fn auc(&mut self) -> (Option<f64>, u64) {
        self.rows.sort_unstable_by_key(|(hash, _)| *hash);
        let (mut sum, mut total, mut groups, mut buckets) = (0.0, 0.0, 0, Vec::new());
        for group in self.rows.chunk_by(|a, b| a.0 == b.0) {
            buckets.clear();
            buckets.extend(group.iter().map(|(_, bucket)| *bucket));
            merge(&mut buckets);
            if let Some(auc) = auc(&buckets) {
                let weight: f64 = buckets.iter().map(Bucket::weight).sum();
                (sum, total, groups) = (sum + weight * auc, total + weight, groups + 1);
            }
        }
        ((groups > 0).then(|| sum / total), groups)
    }
}
