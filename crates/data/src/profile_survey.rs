//! Looks at a sample of the training rows, to make their profiles.

use std::sync::Arc;

use crate::{
    Batch, Column, Cursor, DataError, Dataset, Features, InputKind, LanePlan, LaneReader, Profile,
};

const SAMPLED_ROWS: usize = 8192;
/// Far beyond what a network's first steps, or a row's factor, can take.
const LARGEST_DENSE: f32 = 1e4;
const LARGEST_FACTOR: f32 = 1e3;

impl Features {
    /// Notes what a sample of the training rows is like, and warns of values that are too large.
    pub fn fit_profiles(&mut self, training: &Arc<Dataset>, seed: u64) -> Result<(), DataError> {
        let (batch_size, shuffle, skip_bad_rows) = (SAMPLED_ROWS, true, true);
        let plan = LanePlan { lane: 0, lanes: 1, batch_size, seed, shuffle, skip_bad_rows };
        let mut batch = Batch::default();
        LaneReader::new(training.sampled(), plan, Cursor::default()).read(&mut batch)?;
        let mut profiles = Vec::new();
        for (input, column) in training.inputs().iter().zip(&batch.columns) {
            let (values, limit) = match (column, input.kind) {
                (Column::Floats(values), InputKind::Dense { .. }) => (&values[..], LARGEST_DENSE),
                _ => (column.weights(), LARGEST_FACTOR),
            };
            if let Some(value) = values.iter().find(|value| value.abs() > limit) {
                tracing::warn!(
                    "`{}` holds values such as {value:e}, which are used unscaled and may ruin the \
                     model; scale them to about 1, as with a logarithm",
                    input.name
                );
            }
            if input.kind == InputKind::Sparse && batch.rows > 0 {
                let mut keys = Vec::new();
                let missing = column.present_keys(self.missing_key(&input.name), 1, &mut keys);
                keys.sort_unstable();
                let single = keys.chunk_by(|a, b| a == b).filter(|run| run.len() == 1).count();
                let share =
                    |count: usize, of: usize| (1e3 * count as f32 / of.max(1) as f32).round() / 1e3;
                let (missing, unseen) = (share(missing, batch.rows), share(single, keys.len()));
                profiles.push(Profile { name: input.name.clone(), missing, unseen });
            }
        }
        self.saved.profiles = profiles;
        Ok(())
    }
}
