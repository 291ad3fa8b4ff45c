//! What this process's compute threads have done, for its metrics.

use oarlock_status::Figure;
use parking_lot::Mutex;

use crate::task::{Finished, Product};

#[derive(Default)]
pub struct Effort(Mutex<[f64; 4]>);

impl Effort {
    pub(crate) fn add(&self, finished: &Finished) {
        if let Ok(Product::Computed(computed, _)) = &finished.product {
            let (outcome, rows) = (&computed.outcome, computed.outcome.examples as f64);
            let gpu = outcome.gpus.iter().map(|gpu| f64::from(gpu.seconds)).sum();
            let added =
                [rows, outcome.reading_seconds.into(), outcome.computing_seconds.into(), gpu];
            self.0.lock().iter_mut().zip(added).for_each(|(total, added)| *total += added);
        }
    }

    pub fn figures(&self) -> [Figure; 4] {
        let [examples, reading, computing, gpu] = *self.0.lock();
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
            Figure::Counter(
                "trainer_gpu_seconds",
                "The part of that in which they waited for a GPU",
                gpu,
            ),
        ]
    }
}
