//! What this process's compute threads have done, for its metrics.

use oarlock_status::Figure;
use parking_lot::Mutex;

use crate::Finished;
use crate::task::Product;

#[derive(Default)]
pub struct Effort(Mutex<[f64; 3]>);

impl Effort {
    pub(crate) fn add(&self, finished: &Finished) {
        if let Ok(Product::Computed(computed)) = &finished.result {
            let (outcome, rows) = (&computed.outcome, finished.prepared.batch.rows as f64);
            let added = [rows, outcome.reading_seconds.into(), outcome.computing_seconds.into()];
            self.0.lock().iter_mut().zip(added).for_each(|(total, added)| *total += added);
        }
    }

    pub fn figures(&self) -> [Figure; 3] {
        let [examples, reading, computing] = *self.0.lock();
        [
            Figure::Counter(
                "trainer_examples",
                "Examples computed, in training and scoring",
                examples,
            ),
            Figure::Counter(
                "trainer_reading_seconds",
                "Its threads' time in reading data",
                reading,
            ),
            Figure::Counter(
                "trainer_computing_seconds",
                "Its threads' time in the model",
                computing,
            ),
        ]
    }
}
