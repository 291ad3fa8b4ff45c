//! What this process's compute threads have done, for its metrics.

use oarlock_compute::Executor;
use oarlock_status::Figure;
use oarlock_wire::proto::GpuUse;
use parking_lot::Mutex;

use crate::Finished;
use crate::task::Product;

#[derive(Default)]
pub struct Effort(Mutex<[f64; 4]>);

impl Effort {
    pub(crate) fn add(&self, finished: &Finished) {
        if let Ok(Product::Computed(computed)) = &finished.result {
            let (outcome, rows) = (&computed.outcome, finished.prepared.batch.rows as f64);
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

/// Since the last call. `None` on the CPU.
pub(crate) fn gpu_use(executor: &mut Executor) -> Option<GpuUse> {
    executor
        .take_gpu_wait()
        .map(|(name, time)| GpuUse { name: name.into(), seconds: time.as_secs_f32() })
}

pub(crate) fn add_gpu_use(uses: &mut Vec<GpuUse>, added: GpuUse) {
    match uses.iter_mut().find(|known| known.name == added.name) {
        Some(known) => known.seconds += added.seconds,
        None => uses.push(added),
    }
}
