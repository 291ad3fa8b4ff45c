//! What the labels of a data set are like.

use std::sync::Arc;

use crate::dataset::SAMPLE_ROWS;
use crate::{Batch, Column, Cursor, DataError, Dataset, LabelScale, LanePlan, LaneReader};

const BATCH_SIZE: usize = 256;

/// The mean and spread of each label, over a bounded sample.
pub(crate) fn scales(dataset: Arc<Dataset>, seed: u64) -> Result<Vec<LabelScale>, DataError> {
    let mut samples = vec![Vec::new(); label_places(&dataset).len()];
    scan(&dataset, seed, true, |labels| {
        samples.iter_mut().zip(labels).for_each(|(sample, labels)| sample.extend(*labels));
        samples.iter().any(|sample| sample.len() < SAMPLE_ROWS)
    })?;
    let scale = |sample: &mut Vec<f32>| {
        // Sorted, so that the sums do not depend on how the rows were laid out.
        sample.sort_unstable_by(f32::total_cmp);
        let values = || sample.iter().map(|&value| f64::from(value));
        let count = sample.len().max(1) as f64;
        let mean = values().sum::<f64>() / count;
        let spread = (values().map(|value| (value - mean).powi(2)).sum::<f64>() / count).sqrt();
        LabelScale { mean, spread: if spread > 0.0 { spread } else { 1.0 } }
    };
    Ok(samples.iter_mut().map(scale).collect())
}

impl Dataset {
    /// Fails if a label has one value in all the rows. It reads until each has shown two, which is
    /// usually in the first batch.
    pub fn check_labels_vary(self: &Arc<Self>, skip_bad_rows: bool) -> Result<(), DataError> {
        match self.sampled().scan_labels(skip_bad_rows) {
            Err(DataError::OneClass { .. }) if self.files.is_streamed() => {
                self.scan_labels(skip_bad_rows)
            }
            scanned => scanned,
        }
    }

    fn scan_labels(self: &Arc<Self>, skip_bad_rows: bool) -> Result<(), DataError> {
        let places = label_places(self);
        let (mut firsts, mut varies) = (vec![None; places.len()], vec![false; places.len()]);
        let mut rows = 0;
        let scanned = scan(self, 0, skip_bad_rows, |labels| {
            for ((first, varies), labels) in firsts.iter_mut().zip(&mut varies).zip(labels) {
                *varies |= labels.iter().any(|label| *first.get_or_insert(*label) != *label);
            }
            rows += labels.first().map_or(0, |labels| labels.len() as u64);
            varies.contains(&false)
        });
        match scanned {
            // Training reports it, and it may well be the cause.
            Err(DataError::BadRow { .. }) => return Ok(()),
            scanned => scanned?,
        }
        match (0..places.len()).find_map(|at| Some((at, firsts[at].filter(|_| !varies[at])?))) {
            Some((at, value)) => Err(DataError::OneClass {
                label: self.inputs()[places[at]].name.clone(),
                value,
                rows,
            }),
            None => Ok(()),
        }
    }
}

fn label_places(dataset: &Dataset) -> Vec<usize> {
    let inputs = dataset.inputs();
    (0..inputs.len()).filter(|&place| inputs[place].kind.is_label()).collect()
}

/// Gives `visit` the label columns of shuffled batches, for as long as it returns true.
fn scan(
    dataset: &Arc<Dataset>,
    seed: u64,
    skip_bad_rows: bool,
    mut visit: impl FnMut(&[&[f32]]) -> bool,
) -> Result<(), DataError> {
    let plan =
        LanePlan { lane: 0, lanes: 1, batch_size: BATCH_SIZE, seed, shuffle: true, skip_bad_rows };
    let mut reader = LaneReader::new(dataset.clone(), plan, Cursor::default());
    let (places, mut batch) = (label_places(dataset), Batch::default());
    loop {
        reader.read(&mut batch)?;
        let labels = places.iter().filter_map(|&place| match &batch.columns[place] {
            Column::Floats(values) => Some(&values[..]),
            Column::Ids { .. } => None,
        });
        if batch.rows == 0 || !visit(&labels.collect::<Vec<_>>()) {
            return Ok(());
        }
    }
}
