//! The heavy work that a session hands out, to be done outside its lock.

use std::sync::Arc;
use std::time::Instant;

use oarlock_compute::{Communicator, Executor, Feed};
use oarlock_data::{Cursor, LaneReader};
use oarlock_table::KeyIndex;
use oarlock_wire::Failure;
use oarlock_wire::proto::{self, Deal, GpuUse, Outcome, Scores, Skipped, Tensor, Update};
use oarlock_wire::tensor::to_bytes;

use crate::communicator::{DenseMessage, GeoCommunicator, GradientCommunicator, LocalCopy};
use crate::effort::{add_gpu_use, gpu_use};
use crate::feed::FedBatch;
use crate::heter::{Interruption, Routes};
use crate::prepared::{Fed, Prepared};
use crate::scoring;
use crate::work::{Exchange, Work};

pub struct Task {
    pub(crate) deal: Deal,
    pub(crate) lane: u32,
    pub(crate) work: Arc<Work>,
    pub(crate) prepared: Box<Prepared>,
    pub(crate) job: Job,
}

pub(crate) enum Job {
    /// Read the lane's next batch and deduplicate its keys.
    Prepare(Box<LaneReader>),
    /// The same, for a batch that was fed.
    Take(Arc<FedBatch>),
    Compute(Weights),
}

pub(crate) enum Weights {
    /// By server.
    Pulled {
        rows: Vec<Vec<Tensor>>,
        dense: Vec<DenseMessage>,
    },
    Local {
        copy: Arc<LocalCopy>,
        places: Vec<Vec<u32>>,
    },
}

pub struct Finished {
    pub(crate) deal: Deal,
    pub(crate) lane: u32,
    pub(crate) work: Arc<Work>,
    pub(crate) prepared: Box<Prepared>,
    pub(crate) result: Result<Product, Failure>,
}

pub(crate) enum Product {
    Prepared(Reader),
    Computed(Computed),
}

pub(crate) enum Reader {
    Files(Box<LaneReader>),
    Fed,
}

pub(crate) struct Computed {
    pub outcome: Outcome,
    /// One for each server, or none if there is nothing to send.
    pub updates: Vec<Update>,
    pub fetched: Vec<Vec<f32>>,
}

/// What one compute thread keeps between tasks.
#[derive(Default)]
pub struct Worker {
    index: KeyIndex,
    executor: Option<(Arc<Work>, Executor)>,
    loaded_dense: Vec<u64>,
    routes: Option<Routes>,
}

impl Worker {
    pub(crate) fn new(routes: Option<Routes>) -> Self {
        Self { routes, ..Self::default() }
    }

    pub fn run(&mut self, Task { deal, lane, work, mut prepared, job }: Task) -> Finished {
        prepared.lane = lane;
        let start = Instant::now();
        let mut result = match job {
            Job::Prepare(mut reader) => prepared
                .read(&work, &mut reader, &mut self.index)
                .map(|()| Product::Prepared(Reader::Files(reader))),
            Job::Take(fed) => {
                prepared.batch.clone_from(&fed.batch);
                prepared.next = fed.next;
                prepared.number_keys(&work, &mut self.index);
                Ok(Product::Prepared(Reader::Fed))
            }
            Job::Compute(weights) => self
                .compute(&work, &prepared, &weights)
                .map(Product::Computed)
                .map_err(|failure| match work.source {
                    Some(_) => {
                        failure.at(format_args!("in lane {lane}, epoch {}", prepared.epoch + 1))
                    }
                    None => failure.at(format_args!("in fed batch {}", prepared.next.row)),
                }),
        };
        let seconds = start.elapsed().as_secs_f32();
        match &mut result {
            Ok(Product::Computed(Computed { outcome, .. })) => {
                (outcome.reading_seconds, outcome.computing_seconds) =
                    (prepared.reading_seconds, seconds)
            }
            _ => prepared.reading_seconds = seconds,
        }
        Finished { deal, lane, work, prepared, result }
    }

    pub(crate) fn compute(
        &mut self,
        work: &Arc<Work>,
        prepared: &Prepared,
        weights: &Weights,
    ) -> Result<Computed, Failure> {
        let (batch, Cursor { epoch, window, row }) = (&prepared.batch, prepared.next);
        let skipped = batch.bad_row.iter().map(|example| Skipped {
            epoch: prepared.epoch,
            rows: batch.skipped,
            example: example.clone(),
        });
        let mut outcome = Outcome {
            cursors: vec![proto::Cursor { epoch, window, row }],
            skipped: skipped.collect(),
            ..Outcome::default()
        };
        if batch.rows == 0 {
            return Ok(Computed {
                outcome,
                updates: Vec::new(),
                fetched: vec![Vec::new(); work.fetch.len()],
            });
        }

        if self.executor.take_if(|(planned, _)| !Arc::ptr_eq(planned, work)).is_some() {
            self.loaded_dense.clear();
        }
        let (_, executor) =
            self.executor.get_or_insert_with(|| (work.clone(), Executor::new(work.plan.clone())));
        let (feed, trains) = (Fed(work, prepared), work.exchange != Exchange::Nothing);
        let updates = match weights {
            Weights::Pulled { rows, dense } => {
                let mut communicator =
                    GradientCommunicator::new(work, prepared, rows, dense, &mut self.loaded_dense);
                outcome.gpus = execute(executor, &feed, &mut communicator, self.routes.as_mut())?;
                if trains { communicator.into_updates() } else { Vec::new() }
            }
            Weights::Local { copy, places } => {
                let mut communicator = GeoCommunicator { work, prepared, copy, places };
                outcome.gpus = execute(executor, &feed, &mut communicator, self.routes.as_mut())?;
                Vec::new()
            }
        };

        let (program, fetch) =
            (&work.plan.program, |name: &str| executor.fetch(&feed, name).unwrap_or_default());
        let groups = if trains { Vec::new() } else { scoring::groups(&feed) };
        let tasks =
            scoring::outputs(executor, &feed, &groups).filter(|rows| !rows.labels.is_empty());
        let scores = tasks.map(|rows| Scores {
            predictions: to_bytes(rows.predictions.to_vec()),
            labels: to_bytes(rows.labels.to_vec()),
            weights: to_bytes(if trains { Vec::new() } else { rows.weights.to_vec() }),
            groups: to_bytes(rows.groups.to_vec()),
        });
        outcome.scores =
            scores.take(if trains { work.scores_in_training } else { usize::MAX }).collect();
        outcome.batches = 1;
        outcome.loss_sum = program
            .loss
            .iter()
            .flat_map(|loss| fetch(loss))
            .map(|&loss| f64::from(loss) * batch.rows as f64)
            .sum();
        let fetched = work.fetch.iter().map(|name| fetch(name).to_vec()).collect();
        Ok(Computed { outcome, updates, fetched })
    }
}

/// Runs the program on one batch, with its heter stages if it has any. Gives the GPUs that it used.
fn execute(
    executor: &mut Executor,
    feed: &Fed,
    communicator: &mut impl Communicator,
    routes: Option<&mut Routes>,
) -> Result<Vec<GpuUse>, Failure> {
    let Some(routes) = routes else {
        executor.run(feed, communicator).map_err(Failure::other)?;
        return Ok(Vec::from_iter(gpu_use(executor)));
    };
    let (mut from, mut received, mut gpus) = (0, Vec::new(), Vec::new());
    while let Some(handover) =
        executor.advance(from, &received, feed, communicator).map_err(Failure::other)?
    {
        if std::mem::replace(&mut from, handover.next) == 0 {
            routes.begin_batch();
        }
        let parameter = |name: &str| executor.fetch(feed, name).unwrap_or_default();
        match routes.exchange(handover, feed.rows(), parameter) {
            Ok(answer) => {
                received = answer.tensors;
                answer.gpu.into_iter().for_each(|gpu| add_gpu_use(&mut gpus, gpu));
            }
            Err(Interruption::Lost) => from = 0,
            Err(Interruption::Failed(failure)) => return Err(failure),
        }
    }
    gpu_use(executor).into_iter().for_each(|gpu| add_gpu_use(&mut gpus, gpu));
    Ok(gpus)
}
