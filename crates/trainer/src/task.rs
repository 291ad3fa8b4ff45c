//! The heavy work that a session hands out, to be done outside its lock.

use std::sync::Arc;
use std::time::Instant;

use oarlock_compute::{Communicator, Executor, Feed};
use oarlock_data::LaneReader;
use oarlock_table::{KeyIndex, ShardMap, Workers};
use oarlock_wire::proto::{GpuUse, Outcome, PassId, Scores, Skipped, Tensor};
use oarlock_wire::tensor::to_bytes;
use oarlock_wire::{Failure, add_gpu_use};

use crate::communicator::{GeoCommunicator, GradientCommunicator, Gradients, LocalCopy};
use crate::feed::FedBatch;
use crate::gpu_use::gpu_use;
use crate::heter::{Interruption, Pipeline, Routes};
use crate::outgoing::Addition;
use crate::prepared::{Fed, Prepared};
use crate::scoring;
use crate::work::{DenseMessage, Exchange, Work};

pub struct Task {
    pub(crate) ticket: Ticket,
    pub(crate) job: Job,
}

/// Tells whether a task's result is still wanted.
#[derive(Clone, Copy)]
pub(crate) struct Ticket {
    pub number: u64,
    pub session: u64,
    pub pass: Option<PassId>,
    pub lane: u32,
    pub lease: u64,
}

pub(crate) enum Job {
    /// Read the lane's next batch into `prepared`, and deduplicate its keys.
    Read {
        reader: Box<LaneReader>,
        work: Arc<Work>,
        shards: Arc<ShardMap>,
        prepared: Box<Prepared>,
    },
    /// The same, for a batch that was fed.
    Take {
        fed: Arc<FedBatch>,
        shards: Arc<ShardMap>,
        prepared: Box<Prepared>,
    },
    Compute {
        work: Arc<Work>,
        prepared: Box<Prepared>,
        weights: Weights,
        workers: Arc<Workers>,
    },
    Add(Addition, Arc<Workers>),
}

impl Job {
    pub fn doing(&self) -> &'static str {
        match self {
            Self::Read { .. } | Self::Take { .. } => "reading",
            Self::Compute { .. } | Self::Add(..) => "computing",
        }
    }
}

pub(crate) enum Weights {
    /// By group.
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
    pub(crate) ticket: Ticket,
    pub(crate) product: Result<Product, Failure>,
}

pub(crate) enum Product {
    Prepared(Reader, Arc<Work>, Box<Prepared>),
    Computed(Computed, Box<Prepared>),
    Added(Addition),
}

pub(crate) enum Reader {
    Files(Box<LaneReader>),
    Fed,
}

pub(crate) struct Computed {
    pub outcome: Outcome,
    /// `None` if there is nothing to send.
    pub gradients: Option<Gradients>,
    pub fetched: Vec<Vec<f32>>,
    pub rate_factor: Option<f32>,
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
    /// `thread` numbers it within the job, so that threads prefer different heter workers.
    pub fn new(pipeline: Option<&Pipeline>, thread: usize) -> Self {
        Self {
            routes: pipeline.map(|pipeline| Routes::new(pipeline.clone(), thread)),
            ..Self::default()
        }
    }

    pub fn run(&mut self, Task { ticket, job }: Task) -> Finished {
        let (start, lane) = (Instant::now(), ticket.lane);
        let mut product = match job {
            Job::Read { mut reader, work, shards, mut prepared } => prepared
                .read(&work, &mut reader, &shards, &mut self.index)
                .map(|()| Product::Prepared(Reader::Files(reader), work, prepared)),
            Job::Take { fed, shards, mut prepared } => {
                prepared.batch.clone_from(&fed.batch);
                prepared.next = fed.next;
                prepared.number_keys(&fed.work, Some(&shards), &mut self.index);
                Ok(Product::Prepared(Reader::Fed, fed.work.clone(), prepared))
            }
            Job::Compute { work, prepared, weights, workers } => match self
                .compute(&work, &prepared, &weights, &workers)
            {
                Ok(computed) => Ok(Product::Computed(computed, prepared)),
                Err(failure) if work.source.is_some() => {
                    Err(failure.at(format_args!("in lane {lane}, epoch {}", prepared.epoch + 1)))
                }
                Err(failure) => Err(failure.at(format_args!("in fed batch {}", prepared.next.row))),
            },
            Job::Add(mut addition, workers) => {
                addition
                    .other
                    .take()
                    .into_iter()
                    .for_each(|other| addition.sum.add(other, &workers));
                Ok(Product::Added(addition))
            }
        };
        let seconds = start.elapsed().as_secs_f32();
        match &mut product {
            Ok(Product::Prepared(.., prepared)) => {
                (prepared.lane, prepared.reading_seconds) = (lane, seconds)
            }
            Ok(Product::Computed(Computed { outcome, .. }, prepared)) => {
                (outcome.reading_seconds, outcome.computing_seconds) =
                    (prepared.reading_seconds, seconds)
            }
            _ => {}
        }
        Finished { ticket, product }
    }

    pub(crate) fn compute(
        &mut self,
        work: &Arc<Work>,
        prepared: &Prepared,
        weights: &Weights,
        workers: &Workers,
    ) -> Result<Computed, Failure> {
        let batch = &prepared.batch;
        let skipped = batch.bad_row.iter().map(|example| Skipped {
            epoch: prepared.epoch,
            rows: batch.skipped,
            example: example.clone(),
        });
        let mut outcome = Outcome {
            examples: batch.rows as u64,
            skipped: skipped.collect(),
            ..Outcome::default()
        };
        if batch.rows == 0 {
            return Ok(Computed {
                outcome,
                gradients: None,
                fetched: vec![Vec::new(); work.fetch.len()],
                rate_factor: None,
            });
        }

        if self.executor.take_if(|(planned, _)| !Arc::ptr_eq(planned, work)).is_some() {
            self.loaded_dense.clear();
        }
        let (_, executor) =
            self.executor.get_or_insert_with(|| (work.clone(), Executor::new(work.plan.clone())));
        let (feed, trains) = (Fed(work, prepared), work.exchange != Exchange::Nothing);
        let gradients = match weights {
            Weights::Pulled { rows, dense } => {
                let loaded = &mut self.loaded_dense;
                let mut communicator =
                    GradientCommunicator::new(work, prepared, rows, dense, loaded, workers);
                outcome.gpus = execute(executor, &feed, &mut communicator, self.routes.as_mut())?;
                trains.then(|| communicator.into_gradients())
            }
            Weights::Local { copy, places } => {
                let mut communicator = GeoCommunicator { work, prepared, copy, places };
                outcome.gpus = execute(executor, &feed, &mut communicator, self.routes.as_mut())?;
                None
            }
        };

        let (program, fetch) =
            (&work.plan.program, |name: &str| executor.fetch(&feed, name).unwrap_or_default());
        let groups = if trains { Vec::new() } else { scoring::groups(&feed) };
        let tasks =
            scoring::outputs(executor, &feed, &groups).filter(|rows| !rows.labels.is_empty());
        let ranks = work.items.as_ref().zip(scoring::outputs(executor, &feed, &[]).next());
        let ranks = ranks.map(|(items, queries)| items.ranks(batch, queries));
        let tasks = tasks.map(|rows| ranks.as_ref().map_or(rows, |ranks| ranks.scored(rows)));
        let scores = (0..).zip(tasks).map(|(task, rows)| Scores {
            task,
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
        let mut fetched = work.fetch.iter().map(|name| fetch(name).to_vec()).collect();
        if let Some(observer) = &work.observer {
            observer(batch, std::mem::take(&mut fetched))?;
        }
        // In geo this process has applied it.
        let annealing = prepared.annealing.filter(|_| gradients.is_some());
        let rate_factor = work.rate_factor.lock().into_iter().chain(annealing).reduce(|a, b| a * b);
        Ok(Computed { outcome, gradients, fetched, rate_factor })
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
