//! The lanes of one deal, and which of their batches to read, pull, compute and push next.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use oarlock_data::{Cursor, LanePlan, LaneReader};
use oarlock_wire::proto::pull::Dense;
use oarlock_wire::proto::{
    self, Applied, Deal, Grant, Outcome, Pull, Push, Rows, Span, Tensor, Update,
};
use oarlock_wire::{Failure, Message};

use crate::communicator::DenseMessage;
use crate::feed::{FedBatch, Feed};
use crate::prepared::Prepared;
use crate::round::Round;
use crate::session::Effect;
use crate::task::{Computed, Finished, Job, Product, Reader, Task, Weights};
use crate::work::{Reading, Work};

pub(crate) struct Schedule {
    pub deal: Deal,
    work: Arc<Work>,
    epochs: u32,
    lanes: BTreeMap<u32, Lane>,
    /// In a fed pass, the one lane's batches that are yet to be read.
    pub fed: VecDeque<Arc<FedBatch>>,
    /// The newest that each server has sent.
    dense: Vec<DenseMessage>,
    /// In geo, the batches since the last trade.
    round: Option<Round>,
    /// How many pulls have gone out, and how many each server has answered.
    pulls: u64,
    answered: Vec<u64>,
    #[allow(clippy::vec_box, reason = "the boxes travel with tasks")]
    spare: Vec<Box<Prepared>>,
}

struct Lane {
    /// Absent while a thread reads from it, and after the last epoch.
    reader: Option<Reader>,
    /// Batches that have been read and await their weights or a thread.
    queue: VecDeque<Queued>,
    /// How many batches have been read, and how many computed.
    read: u64,
    computed: u64,
    is_computing: bool,
}

struct Queued {
    batch: u64,
    work: Arc<Work>,
    prepared: Box<Prepared>,
    /// One for each server, once the pull has gone out.
    answers: Vec<Answer>,
    /// In geo, the keys' places in the local copy.
    places: Vec<Vec<u32>>,
}

enum Answer {
    /// With the pull's number, and the floats expected for each table.
    Awaited(u64, Vec<usize>),
    Received(Vec<Tensor>),
}

impl Schedule {
    pub fn new(grant: &Grant, deal: Deal, work: Arc<Work>, epochs: u32) -> Self {
        let lanes = grant.cursors.iter().map(|(&lane, cursor)| {
            let reader = work.source.clone().map_or(Reader::Fed, |(dataset, reading)| {
                let Reading { batch_size, seed, shuffle, skip_bad_rows } = reading;
                let plan =
                    LanePlan { lane, lanes: grant.lanes, batch_size, seed, shuffle, skip_bad_rows };
                Reader::Files(Box::new(LaneReader::new(dataset, plan, data_cursor(cursor))))
            });
            (
                lane,
                Lane {
                    reader: Some(reader),
                    queue: VecDeque::new(),
                    read: 0,
                    computed: 0,
                    is_computing: false,
                },
            )
        });
        let round = Round::for_work(&work, grant.cursors.keys().copied().collect(), grant.lanes);
        Self {
            deal,
            epochs,
            lanes: lanes.collect(),
            fed: VecDeque::new(),
            dense: vec![DenseMessage::default(); work.servers()],
            round,
            pulls: 0,
            answered: vec![0; work.servers()],
            spare: Vec::new(),
            work,
        }
    }

    /// Keeps one batch of every lane on its way, then computes, and reads further ahead only
    /// rather than idle: rows pulled early are staler when they are used.
    pub fn next_task(&mut self) -> Option<Task> {
        let staleness = self.work.exchange.staleness() as usize;
        let ahead = if staleness == 0 { 0 } else { 2 };
        self.prepare(ahead)
            .or_else(|| self.compute())
            .or_else(|| self.prepare(staleness.max(1) + 1))
    }

    fn prepare(&mut self, below: usize) -> Option<Task> {
        let open = self.lanes.iter_mut().filter(|(_, lane)| {
            lane.reader.is_some() && lane.queue.len() + usize::from(lane.is_computing) < below
        });
        let (&number, lane) = open.min_by_key(|(_, lane)| lane.read)?;
        let (work, job) = match lane
            .reader
            .take_if(|reader| matches!(reader, Reader::Files(_)) || !self.fed.is_empty())?
        {
            Reader::Files(reader) => (self.work.clone(), Job::Prepare(reader)),
            Reader::Fed => self.fed.pop_front().map(|fed| (fed.work.clone(), Job::Take(fed)))?,
        };
        Some(Task {
            deal: self.deal,
            lane: number,
            work,
            prepared: self.spare.pop().unwrap_or_default(),
            job,
        })
    }

    fn compute(&mut self) -> Option<Task> {
        let is_ready = |queued: &Queued| {
            !queued.answers.is_empty()
                && queued.answers.iter().all(|answer| matches!(answer, Answer::Received(_)))
        };
        let ready = self
            .lanes
            .iter_mut()
            .filter(|(_, lane)| !lane.is_computing && lane.queue.front().is_some_and(is_ready));
        let (&number, lane) = ready.min_by_key(|(_, lane)| lane.computed)?;
        let Queued { work, prepared, answers, places, .. } = lane.queue.pop_front()?;
        lane.is_computing = true;
        let rows = answers.into_iter().filter_map(|answer| {
            if let Answer::Received(rows) = answer { Some(rows) } else { None }
        });
        let weights = match &self.round {
            Some(round) => Weights::Local { copy: round.copy.clone(), places },
            None => Weights::Pulled { rows: rows.collect(), dense: self.dense.clone() },
        };
        Some(Task { deal: self.deal, lane: number, work, prepared, job: Job::Compute(weights) })
    }

    /// Once all that was fed has been pushed: a pull that waits until that is applied.
    pub fn pull_after_fed(&self) -> Option<Pull> {
        let mut pull = Pull { deal: Some(self.deal), ..Pull::default() };
        for (&number, lane) in &self.lanes {
            let is_reading = lane.reader.is_none() || !self.fed.is_empty();
            if is_reading || lane.read > lane.computed {
                return None;
            }
            // Geo's batches wait for the next trade.
            (pull.lane, pull.after) =
                (number, if self.round.is_some() { 0 } else { lane.computed });
        }
        Some(pull)
    }

    pub fn finish(
        &mut self,
        Finished { lane: number, work, prepared, result, .. }: Finished,
        feed: Option<&mut Feed>,
        out: &mut Vec<Effect>,
    ) -> Result<(), Failure> {
        let Some(lane) = self.lanes.get_mut(&number) else { return Ok(()) };
        match result? {
            Product::Prepared(reader) => {
                lane.reader = (prepared.next.epoch < self.epochs).then_some(reader);
                lane.queue.push_back(Queued {
                    batch: lane.read,
                    work,
                    prepared,
                    answers: Vec::new(),
                    places: Vec::new(),
                });
                lane.read += 1;
            }
            Product::Computed(Computed { outcome, updates, fetched }) => {
                if let Some(feed) = feed {
                    feed.computed(prepared.next, fetched);
                }
                let (span, examples) = (
                    Span { lane: number, first: lane.computed, end: lane.computed + 1 },
                    prepared.batch.rows as u64,
                );
                (lane.computed, lane.is_computing) = (span.end, false);
                self.spare.push(prepared);
                match &mut self.round {
                    Some(round) => round.add(span, examples, outcome),
                    None => self.push(vec![span], examples, outcome, updates, out),
                }
            }
        }
        self.exchange(out);
        Ok(())
    }

    /// `number` is higher than that of any earlier message.
    pub fn on_rows(&mut self, server: usize, number: u64, rows: Rows) -> Result<(), Failure> {
        let queued = self
            .lanes
            .get_mut(&rows.lane)
            .and_then(|lane| lane.queue.iter_mut().find(|queued| queued.batch == rows.batch));
        // Otherwise it is a repeat.
        let Some(answer @ Answer::Awaited(..)) =
            queued.and_then(|queued| queued.answers.get_mut(server))
        else {
            return Ok(());
        };
        let fits = |floats: &[usize]| {
            floats.iter().map(|&floats| Some(floats)).eq(rows.tables.iter().map(Tensor::floats))
        };
        // Geo's cache relies on rows coming in the order in which they were asked for.
        let is_in_turn = |pull: u64| self.round.is_none() || pull == self.answered[server];
        if !matches!(answer, Answer::Awaited(pull, floats) if fits(floats) && is_in_turn(*pull)) {
            return Err(misfit(server));
        }
        if let Some(bytes) = &rows.dense {
            if bytes.len() != 4 * self.work.dense_len(server) {
                return Err(misfit(server));
            }
            self.dense[server] = DenseMessage { number, bytes: bytes.clone() };
        }
        if let Some(round) = &self.round {
            rows.dense.iter().for_each(|bytes| round.copy.receive_dense(&self.work, server, bytes));
            if let Ok(factors) = rows.rate_factors[..].try_into() {
                *round.copy.rate_factors.lock() = factors;
            }
            round.copy.receive_rows(server, &rows.tables);
        }
        self.answered[server] += 1;
        *answer = Answer::Received(rows.tables);
        Ok(())
    }

    pub fn on_applied(&mut self, server: usize, applied: Applied, out: &mut Vec<Effect>) {
        self.round.iter_mut().for_each(|round| round.on_applied(server, applied.push));
        self.exchange(out);
    }

    /// Sends every pull that may go now, and in geo the delta once its round is over.
    fn exchange(&mut self, out: &mut Vec<Effect>) {
        while self.pull_next(out).is_some() {}
        if let Some((spans, examples, outcome, updates)) =
            self.round.as_mut().and_then(|round| round.trade(&self.work))
        {
            self.push(spans, examples, outcome, updates, out);
        }
    }

    fn pull_next(&mut self, out: &mut Vec<Effect>) -> Option<()> {
        let Self { deal, lanes, round, pulls, .. } = self;
        let admitted = lanes
            .iter_mut()
            .filter(|(lane, _)| round.as_ref().is_none_or(|round| round.admits(**lane)));
        let unsent = admitted.filter_map(|(&number, lane)| {
            Some((number, lane.queue.iter_mut().find(|queued| queued.answers.is_empty())?))
        });
        let (lane, queued) = unsent.min_by_key(|(_, queued)| queued.batch)?;
        let work = &queued.work;
        let mut pull = Pull {
            deal: Some(*deal),
            lane,
            batch: queued.batch,
            encoding: work.encodings.0.into(),
            ..Pull::default()
        };
        match round {
            Some(round) => {
                pull.set_dense(if round.is_fresh() { Dense::Always } else { Dense::Never });
                pull.with_state = true;
                queued.places.resize(work.plan.tables.len(), Vec::new());
            }
            None => pull.after = queued.batch.saturating_sub(work.exchange.staleness().into()),
        }
        for server in 0..work.servers() {
            let tables = work.plan.tables.iter().enumerate().map(|(table, plan)| {
                let (keys, width) = match round {
                    Some(Round { copy, .. }) => (
                        copy.admit(
                            work,
                            &queued.prepared,
                            table,
                            server,
                            &mut queued.places[table],
                        ),
                        copy.shared_width(table),
                    ),
                    None => (queued.prepared.keys(work, table).keys(server), plan.dim),
                };
                (keys.len() / 8 * width, keys)
            });
            let (floats, keys) = tables.unzip();
            queued.answers.push(Answer::Awaited(*pulls, floats));
            out.push(Effect::Send(server, Message::Pull(Pull { keys, ..pull.clone() })));
        }
        *pulls += 1;
        round.iter_mut().for_each(|round| round.begin_batch(lane, &queued.prepared, self.epochs));
        Some(())
    }

    /// Every server hears of every batch, so that all of them apply the same sequence.
    fn push(
        &self,
        spans: Vec<Span>,
        examples: u64,
        outcome: Outcome,
        updates: Vec<Update>,
        out: &mut Vec<Effect>,
    ) {
        let (mut outcome, mut updates) = (Some(outcome), updates.into_iter());
        for server in 0..self.work.servers() {
            let push = Push {
                deal: Some(self.deal),
                spans: spans.clone(),
                examples,
                update: updates.next(),
                outcome: outcome.take(),
            };
            out.push(Effect::Send(server, Message::Push(push)));
        }
    }
}

pub(crate) fn data_cursor(&proto::Cursor { epoch, window, row }: &proto::Cursor) -> Cursor {
    Cursor { epoch, window, row }
}

pub(crate) fn misfit(server: usize) -> Failure {
    Failure::other(format!("server {server} sent weights that do not fit this model"))
}
