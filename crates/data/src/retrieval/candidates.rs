//! Gives a batch the items that its queries are trained against: each row's own, and one drawn evenly.

use super::{Catalogue, Retrieval};
use crate::random::derive_seed;
use crate::{Batch, Column, Input};

pub(crate) struct Candidates {
    catalogue: Catalogue,
    /// The inputs of the label and, if its items are asked for too, of the history.
    label: usize,
    learnt_history: Option<usize>,
    all_counts: f64,
}

impl Candidates {
    /// `None` until the catalogue has been found.
    pub fn new(task: &Retrieval, inputs: &[Input]) -> Option<Candidates> {
        let all_counts = task.catalogue.0.counts.iter().sum::<u64>().max(1) as f64;
        let label = inputs.iter().position(|input| input.kind.is_label())?;
        let learnt_history = task.history_in(inputs).filter(|_| task.learns_history);
        let catalogue = Some(task.catalogue.clone()).filter(|it| !it.is_empty())?;
        Some(Candidates { catalogue, label, learnt_history, all_counts })
    }

    /// Fills the batch's last three columns.
    pub fn add(&self, batch: &mut Batch, seed: u64) {
        let (rows, items) = (batch.rows, self.catalogue.len() as u64);
        let mut labels = std::mem::take(batch.columns[self.label].floats_mut());
        if let Some(history) = self.learnt_history {
            self.cut(&mut batch.columns[history], &mut labels, derive_seed(seed, u64::MAX));
        }
        let [.., positives, negatives, sampling] = &mut batch.columns[..] else { return };
        for (row, &label) in (0..).zip(&labels) {
            let (own, drawn) = (label as u32, (derive_seed(seed, row) % items) as u32);
            for (column, place) in [(&mut *positives, own), (&mut *negatives, drawn)] {
                column.ids_mut().1.extend(self.catalogue.keys(place));
                column.end_row();
            }
            // How often an item is expected among the batch's candidates.
            let log_count = |place: u32| {
                let count = self.catalogue.0.counts.get(place as usize).copied().unwrap_or(0);
                libm::log(rows as f64 * (count as f64 / self.all_counts + 1.0 / items as f64))
                    as f32
            };
            sampling.floats_mut().extend([log_count(own), log_count(drawn), drawn as f32]);
        }
        *batch.columns[self.label].floats_mut() = labels;
    }

    /// Ends each history at a random place, and asks for the item that came there.
    fn cut(&self, history: &mut Column, labels: &mut [f32], seed: u64) {
        let (offsets, keys) = history.ids_mut();
        let (mut start, mut kept) = (0, 0);
        for (row, (end, label)) in (0..).zip(offsets[1..].iter_mut().zip(labels)) {
            let own = std::mem::replace(&mut start, *end as usize)..*end as usize;
            let len = 1 + (derive_seed(seed, row) % own.len().max(1) as u64) as usize;
            let next = keys[own.clone()].get(len).and_then(|&key| self.catalogue.place(key));
            let len = next.map_or(own.len(), |_| len);
            *label = next.map_or(*label, |place| place as f32);
            keys.copy_within(own.start..own.start + len, kept);
            kept += len;
            *end = kept as u32;
        }
        keys.truncate(kept);
    }
}
