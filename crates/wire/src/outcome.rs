//! Adds up what came of several batches, so that few messages need tell of it.

use bytes::Bytes;

use crate::proto::{GpuUse, Outcome, Scores};

impl Outcome {
    /// Takes no more scores than `room` has bytes for, and takes those bytes from it.
    pub fn add(&mut self, more: Self, room: &mut usize) {
        self.trainer = more.trainer;
        self.examples = self.examples.saturating_add(more.examples);
        self.batches = self.batches.saturating_add(more.batches);
        self.loss_sum += more.loss_sum;
        self.reading_seconds += more.reading_seconds;
        self.computing_seconds += more.computing_seconds;
        more.gpus.into_iter().for_each(|gpu| add_gpu_use(&mut self.gpus, gpu));
        for skipped in more.skipped {
            match self.skipped.iter_mut().find(|known| known.epoch == skipped.epoch) {
                Some(known) => known.rows = known.rows.saturating_add(skipped.rows),
                None => self.skipped.push(skipped),
            }
        }
        for scores in more.scores {
            let Scores { predictions, labels, weights, groups, .. } = &scores;
            let bytes = predictions.len() + labels.len() + weights.len() + groups.len();
            self.scores.extend((*room > 0).then_some(scores));
            *room = room.saturating_sub(bytes);
        }
    }

    /// With copies of its scores, lest they keep the whole message that they came in alive.
    pub fn detached(mut self) -> Self {
        for Scores { predictions, labels, weights, groups, .. } in &mut self.scores {
            for part in [predictions, labels, weights, groups] {
                *part = Bytes::copy_from_slice(part);
            }
        }
        self
    }
}

pub fn add_gpu_use(uses: &mut Vec<GpuUse>, added: GpuUse) {
    match uses.iter_mut().find(|known| known.name == added.name) {
        Some(known) => known.seconds += added.seconds,
        None => uses.push(added),
    }
}
