//! Which of a pass's batches to read, pull for, compute and push next.
//!
//! A push takes the pulls that it makes possible along. They go alone only if a thread would idle.

mod pulls;
mod pushes;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use oarlock_data::{Cursor, LanePlan, LaneReader};
use oarlock_table::{ShardMap, Workers};
use oarlock_wire::Failure;
use oarlock_wire::proto::begin_pass::Rule;
use oarlock_wire::proto::{Assign, Grant, PassId, Position, Span};

use crate::feed::{FedBatch, Feed};
use crate::lanes::{Action, Answer, Lane, Lanes, Queued};
use crate::links::Links;
use crate::local_steps::LocalSteps;
use crate::outgoing::Outgoing;
use crate::prepared::Prepared;
use crate::task::{Job, Product, Reader, Weights};
use crate::work::{DenseMessage, Exchange, Reading, Work};

/// The whole batches' worth of keys that a server may be given a step before it can answer.
const MOST_EARLY_PULLS: usize = 16;

pub(crate) struct Schedule {
    pub pass: Option<PassId>,
    work: Arc<Work>,
    shards: Arc<ShardMap>,
    grouping: Grouping,
    epochs: u32,
    threads: u64,
    /// Stand in for the threads that have no lane, to help the others with large dense tensors.
    workers: Arc<Workers>,
    /// Of the whole pass.
    all_lanes: u32,
    batch_size: usize,
    k_steps: Option<u32>,
    lanes: Lanes,
    /// In a fed pass, the one lane's batches that are yet to be read.
    pub fed: VecDeque<Arc<FedBatch>>,
    outgoing: Outgoing,
    /// In half-async, the empty batches that end their lanes' epochs. They wait for all the others'.
    resting: Vec<Span>,
    /// In geo, in place of `outgoing`.
    local_steps: Option<LocalSteps>,
    /// The newest that each group has sent.
    dense: Vec<DenseMessage>,
    /// How many pushes and pulls have gone out, and in geo, how many pulls each group has answered.
    pushes: u64,
    pulls: u64,
    answered: Vec<u64>,
    /// What all lanes together may have on its way to one server, and the most that one batch has.
    max_bytes_in_flight: Option<u64>,
    batch_bytes: u64,
    /// Revoked lanes with nothing left to push, each with its lease.
    pub drained: BTreeMap<u32, u64>,
    #[allow(clippy::vec_box, reason = "the boxes travel with tasks")]
    spare: Vec<Box<Prepared>>,
}

/// Which batches go in one push.
#[derive(Clone, Copy, PartialEq)]
enum Grouping {
    /// Those of a sync step that can be computed now.
    Step,
    /// The next of each of this trainer's lanes.
    EveryLane,
    /// Its threads' part of one async update.
    Threads,
}

impl Schedule {
    pub fn new(
        assign: &Assign,
        work: Arc<Work>,
        shards: Arc<ShardMap>,
        epochs: u32,
        threads: u32,
    ) -> Self {
        let grouping = match (assign.rule(), &work.exchange) {
            (Rule::Step, _) => Grouping::Step,
            (_, Exchange::Steps) => Grouping::EveryLane,
            _ => Grouping::Threads,
        };
        let (local_steps, is_sync) =
            (LocalSteps::for_work(&work, &shards, assign.k_steps), grouping == Grouping::Step);
        // Servers under a memory limit can then fetch a step's rows while the one before is computed.
        let pulls_ahead = is_sync
            && assign.max_bytes_in_flight.is_some()
            && assign.lanes as usize <= MOST_EARLY_PULLS * shards.groups();
        let depth = work.exchange.depth() + u32::from(pulls_ahead);
        let dense_lens = (0..shards.groups()).map(|group| work.dense_len(shards.shares(group)));
        let dense_bytes = 4 * dense_lens.max().unwrap_or(0);
        let tree_lanes = (grouping != Grouping::Threads).then_some(assign.lanes);
        Self {
            pass: assign.pass,
            grouping,
            epochs,
            threads: threads.max(1).into(),
            workers: Arc::default(),
            all_lanes: assign.lanes,
            batch_size: assign.batch_size as usize,
            k_steps: assign.k_steps,
            lanes: Lanes::new(depth.into(), local_steps.is_some(), is_sync),
            fed: VecDeque::new(),
            outgoing: Outgoing::new(tree_lanes, dense_bytes),
            resting: Vec::new(),
            local_steps,
            dense: vec![DenseMessage::default(); shards.groups()],
            pushes: 0,
            pulls: 0,
            answered: vec![0; shards.groups()],
            max_bytes_in_flight: assign.max_bytes_in_flight,
            batch_bytes: 0,
            drained: BTreeMap::new(),
            spare: Vec::new(),
            work,
            shards,
        }
    }

    pub fn add(&mut self, grants: &[Grant], links: &mut Links) {
        for &Grant { lane, lease, from, replay_until } in
            grants.iter().filter(|grant| grant.lane < self.all_lanes)
        {
            let from = from.unwrap_or_default();
            let reader = self.work.source.clone().map_or(Reader::Fed, |(dataset, reading)| {
                let Reading { batch_size, seed, shuffle, skip_bad_rows } = reading;
                // The coordinator can only have lowered it.
                let batch_size = self.batch_size.clamp(1, batch_size);
                let plan = LanePlan {
                    lane,
                    lanes: self.all_lanes,
                    batch_size,
                    seed,
                    shuffle,
                    skip_bad_rows,
                };
                Reader::Files(Box::new(LaneReader::new(dataset, plan, cursor_of(from))))
            });
            self.lanes.insert(
                lane,
                Lane::new(lease, (!from.is_finished).then_some(reader), from.batches, replay_until),
            );
        }
        self.on_lanes_changed(links);
    }

    /// Each of them shows in `drained` once what it has begun is pushed.
    pub fn revoke(&mut self, lanes: &[u32], links: &mut Links) {
        for &number in lanes {
            self.lanes.change(number, |lane| lane.revoke(self.local_steps.is_some()));
            self.drain_if_done(number);
        }
        self.on_lanes_changed(links);
    }

    /// Drops every lane, and all that has not been pushed.
    pub fn clear(&mut self) {
        self.lanes().into_iter().for_each(|number| self.lanes.remove(number));
        self.outgoing.clear();
        self.resting.clear();
        self.fed.clear();
        self.drained.clear();
        self.answered.fill(self.pulls);
        self.local_steps = LocalSteps::for_work(&self.work, &self.shards, self.k_steps);
    }

    pub fn lanes(&self) -> Vec<u32> {
        self.lanes.numbers()
    }

    pub fn has_lanes(&self) -> bool {
        self.lanes.iter().len() > 0
    }

    pub fn has_job(&self) -> bool {
        self.outgoing.has_addition()
            || self.lane_to_read().is_some()
            || self.lane_to_pull().is_some()
            || self.lanes.first(Action::Compute).is_some()
    }

    /// With its lane and that lane's lease. Reading comes before computing, so that a push finds
    /// its lane's next pull ready.
    pub fn next_job(&mut self, links: &mut Links) -> Option<(u32, u64, Job)> {
        let addition = self
            .outgoing
            .next_addition()
            .map(|addition| (addition.lanes.start, 0, Job::Add(addition, self.workers.clone())));
        addition.or_else(|| self.read()).or_else(|| self.compute()).or_else(|| {
            self.send(Vec::new(), links);
            self.read()
        })
    }

    /// Once all that was fed has been pushed: the lane, and the batches that a lookup must wait for.
    pub fn after_fed(&self) -> Option<(u32, u64)> {
        let (number, lane) = self.lanes.iter().next()?;
        let is_pushed = !lane.is_reading
            && lane.read == lane.computed
            && (self.fed.is_empty() || lane.reader.is_none());
        // Geo's batches wait for the next trade.
        is_pushed.then_some((number, if self.local_steps.is_some() { 0 } else { lane.computed }))
    }

    pub fn finish(
        &mut self,
        (number, lease): (u32, u64),
        product: Result<Product, Failure>,
        feed: Option<&mut Feed>,
        links: &mut Links,
    ) -> Result<(), Failure> {
        let is_held = self.lanes.get(number).is_some_and(|lane| lane.lease == lease);
        match product {
            Ok(Product::Added(addition)) => self.outgoing.finish_addition(addition),
            _ if !is_held => {}
            Ok(Product::Prepared(reader, work, prepared)) => {
                let is_last = prepared.next.epoch >= self.epochs;
                let queued = Queued {
                    work,
                    prepared,
                    pull: 0,
                    answers: Vec::new(),
                    awaited: 0,
                    places: Vec::new(),
                };
                self.lanes.change(number, |lane| {
                    if std::mem::take(&mut lane.is_reading) {
                        (lane.reader, lane.read) = ((!is_last).then_some(reader), lane.read + 1);
                        lane.queue.push_back(queued);
                    }
                });
            }
            Ok(Product::Computed(mut computed, prepared)) => {
                feed.into_iter().for_each(|feed| {
                    feed.computed(prepared.next, std::mem::take(&mut computed.fetched))
                });
                computed.outcome.trainer = links.hello.index;
                self.on_computed(number, computed, prepared.next);
                self.spare.push(prepared);
            }
            Err(failure) => return Err(failure),
        }
        self.push(links);
        Ok(())
    }

    /// How many batches may wait for a pull, and how many may be in flight. Async keeps no more
    /// on their way than its threads can use, so many lanes make its gradients no staler.
    fn window(&self) -> u64 {
        if self.grouping != Grouping::Threads || self.local_steps.is_some() {
            return u64::MAX;
        }
        let own = |bytes: u64| {
            bytes.saturating_mul(self.lanes.iter().len() as u64) / u64::from(self.all_lanes.max(1))
        };
        let fitting =
            self.max_bytes_in_flight.map_or(u64::MAX, |bytes| own(bytes) / self.batch_bytes.max(1));
        fitting.clamp(1, self.threads * u64::from(self.work.exchange.depth()))
    }

    /// A replay never waits for room, as the servers may be holding all other batches back for it.
    fn lane_to_read(&self) -> Option<u32> {
        let (lane, is_replay) = self.lanes.first(Action::Read)?;
        let has_batch = self.work.source.is_some() || !self.fed.is_empty();
        (has_batch && (is_replay || self.lanes.totals.unpulled < self.window())).then_some(lane)
    }

    fn read(&mut self) -> Option<(u32, u64, Job)> {
        let number = self.lane_to_read()?;
        let (lease, reader) = self.lanes.change(number, |lane| {
            lane.is_reading = true;
            (lane.lease, lane.reader.take())
        })?;
        let (prepared, shards) = (self.spare.pop().unwrap_or_default(), self.shards.clone());
        let job = match reader? {
            Reader::Files(reader) => {
                Job::Read { reader, work: self.work.clone(), shards, prepared }
            }
            Reader::Fed => Job::Take { fed: self.fed.pop_front()?, shards, prepared },
        };
        Some((number, lease, job))
    }

    fn compute(&mut self) -> Option<(u32, u64, Job)> {
        let (number, _) = self.lanes.first(Action::Compute)?;
        let (lease, queued) = self.lanes.change(number, |lane| {
            lane.is_computing = true;
            (lane.lease, lane.queue.pop_front())
        })?;
        let Queued { work, prepared, answers, places, .. } = queued?;
        let received = answers.into_iter().filter_map(|answer| match answer {
            Answer::Received(rows, dense) => Some((rows, dense)),
            Answer::Awaited(_) => None,
        });
        let (rows, dense) = received.unzip();
        let weights = match (&self.local_steps, self.grouping) {
            (Some(steps), _) => Weights::Local { copy: steps.copy.clone(), places },
            // A replayed batch must have the weights of its own step.
            (None, Grouping::Step) => Weights::Pulled { rows, dense },
            (None, _) => Weights::Pulled { rows, dense: self.dense.clone() },
        };
        Some((
            number,
            lease,
            Job::Compute { work, prepared, weights, workers: self.workers.clone() },
        ))
    }

    fn on_lanes_changed(&mut self, links: &mut Links) {
        // Most of a heter trainer's threads are there to wait for its stages, and have no core.
        let threads = if self.work.has_stages() { 0 } else { self.threads as usize };
        let threads = 1 + threads.saturating_sub(self.lanes.iter().len());
        if threads != self.workers.threads() {
            self.workers = Workers::new(threads).into();
        }
        match &mut self.local_steps {
            Some(steps) if steps.is_fresh() => {
                let running = self.lanes.iter().filter(|(_, lane)| lane.has_batches_to_pull());
                let share = self.lanes.iter().len() as f32 / self.all_lanes.max(1) as f32;
                steps.open(running.map(|(number, _)| number).collect(), share);
                self.lanes().into_iter().for_each(|number| {
                    _ = self.lanes.change(number, |lane| lane.is_held_back = false)
                });
            }
            Some(steps) => steps.close(),
            None => {}
        }
        self.push(links);
    }

    fn drain_if_done(&mut self, number: u32) {
        if let Some(lane) =
            self.lanes.get(number).filter(|lane| lane.is_revoked && lane.pushed == lane.pulled)
        {
            self.drained.insert(number, lane.lease);
            self.lanes.remove(number);
        }
    }
}

pub(crate) fn cursor_of(Position { epoch, window, row, .. }: Position) -> Cursor {
    Cursor { epoch, window, row }
}

pub(crate) fn misfit() -> Failure {
    Failure::other("a server sent weights that do not fit this model")
}
