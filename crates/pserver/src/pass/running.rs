//! A pass in one group, on its primary.

use std::time::Duration;

use oarlock_table::Workers;
use oarlock_wire::proto::begin_pass::Rule;
use oarlock_wire::proto::{
    self, BeginPass, Exchange, Fence, Forward, OpenStep, Outcome, PassId, Position, Report, Vitals,
};
use oarlock_wire::{Failure, MAX_IN_FLIGHT, Message, PeerId};

use super::answers::{Answers, Current, Overwritten};
use super::lane::{Arrival, Lane, arrival};
use super::merge::Merge;
use super::push::{Push, Span, Update};
use super::rates;
use super::report::Reporter;
use super::step::Step;
use super::workplace::{Place, Workplace};
use crate::service::Actions;
use crate::store::Store;
use crate::sums::{Floats, TableSum};
use crate::weights::Gradient;

pub(crate) struct Pass {
    pub id: Option<PassId>,
    /// `None` in a test pass, which changes nothing that a standby needs.
    origin: Option<PassId>,
    place: Place,
    rule: Rule,
    depth: u32,
    adapts_rates: bool,
    lanes: Vec<Lane>,
    /// The lanes that have batches left to send, and to apply.
    open: usize,
    unfinished: usize,
    next: Next,
    sums: Vec<TableSum>,
    answers: Answers,
    gate: Gate,
    clock: Clock,
    /// In group 0.
    reporter: Option<Reporter>,
    checkpoint_every_steps: Option<u64>,
    /// Under a memory limit, what may be on its way here.
    max_bytes_in_flight: Option<usize>,
    dense_len: usize,
    staleness: Vitals,
}

/// The update that is being gathered.
enum Next {
    Step(Step),
    Merge(Merge),
}

enum Gate {
    Open,
    /// Nothing is applied, and pulls wait.
    Paused,
    /// With how many lanes are below their limits.
    CatchingUp {
        limits: Vec<u64>,
        behind: usize,
    },
}

#[derive(Clone, Copy)]
struct Clock {
    /// Of the whole job.
    steps: u64,
    step_offset: i64,
    /// The pass's updates, and the batches in them.
    updates: u64,
    version: u64,
    concurrency: u64,
}

impl Pass {
    pub(super) fn new(begin: &BeginPass, place: Place, work: &Workplace) -> Self {
        let (plan, workers, is_first) = (work.store.weights.plan(), work.workers, place.group == 0);
        let (rule, lanes) =
            (begin.rule(), Vec::from_iter(begin.lanes.iter().copied().map(Lane::new)));
        let open = lanes.iter().filter(|lane| !lane.applied.is_finished).count();
        let keeps = rule == Rule::Step && !place.is_alone;
        Self {
            id: begin.pass,
            origin: begin.origin,
            rule,
            depth: begin.depth,
            adapts_rates: begin.adapts_rates && rule != Rule::Trade,
            open,
            unfinished: open,
            next: match rule {
                Rule::Step => Next::Step(Step::new(&lanes, workers)),
                _ => Next::Merge(Merge::new(&lanes, begin.depth)),
            },
            sums: plan
                .tables
                .iter()
                .map(|table| TableSum::new(workers, table.push_width()))
                .collect(),
            answers: Answers::new(begin.pass, place.group, lanes.len(), keeps),
            lanes,
            gate: Gate::Open,
            clock: Clock {
                steps: begin.steps,
                step_offset: begin.step_offset,
                updates: 0,
                version: 0,
                concurrency: 1,
            },
            reporter: is_first.then(|| Reporter::new(begin.trains)),
            checkpoint_every_steps: begin.checkpoint_every_steps.filter(|&it| it > 0 && is_first),
            max_bytes_in_flight: work.store.budget.as_ref().map(|it| it.limit.in_flight as usize),
            dense_len: plan.len_of(&place.shares),
            staleness: Vitals::default(),
            place,
        }
    }

    /// What its standby knew of the updates before its first.
    pub(super) fn inherit(&mut self, total: Outcome, overwritten: Option<Overwritten>) {
        self.reporter.iter_mut().for_each(|reporter| reporter.total = total.clone());
        self.answers.inherit(overwritten);
    }

    pub(super) fn resume(&mut self, id: Option<PassId>) {
        (self.id, self.gate) = (id, Gate::Open);
        self.lanes.iter_mut().for_each(|lane| lane.lease = 0);
        self.answers.resume(id);
        self.reporter.iter_mut().for_each(Reporter::resume);
        // Trainers number their pushes anew, so none of these may be confirmed.
        if let Next::Merge(merge) = &mut self.next {
            merge.forget_senders();
        }
    }

    /// Only records what a trainer has sent. [`advance`](Self::advance) acts on it.
    pub fn take(
        &mut self,
        from: PeerId,
        exchange: Exchange,
        work: &mut Workplace,
    ) -> Result<(), Failure> {
        let encoding = exchange.encoding();
        if let Some(push) = exchange.push {
            self.take_push(from, push, work)
                .map_err(|why| Failure::other(format!("refused a push: {why}")))?;
        }
        for pull in exchange.pulls {
            let refusal = |why| Failure::other(format!("refused a pull: {why}"));
            let lane = self
                .lanes
                .get_mut(pull.lane as usize)
                .ok_or_else(|| refusal("its lane does not exist".into()))?;
            if pull.lease == lane.lease {
                work.store.check_pull(&pull.keys).map_err(refusal)?;
                let mut current =
                    self.clock.current(self.rule, &self.place, work.store, work.workers);
                self.answers.take((from, pull, encoding), lane, &mut current, work.out)?;
            }
        }
        self.answers.send(work.out);
        Ok(())
    }

    /// Gives how far each lane has been applied.
    pub fn pause(&mut self, work: &mut Workplace) -> Result<Vec<Position>, Failure> {
        // An update that is half gathered cannot be taken apart again.
        self.gate = Gate::Paused;
        while matches!(self.next, Next::Merge(_)) && self.apply_next(true, work)? {}
        Ok(self.lanes.iter().map(|lane| lane.applied).collect())
    }

    /// Applies each lane's batches up to its limit, and no more.
    pub fn catch_up(&mut self, limits: Vec<u64>) {
        let lanes = self.lanes.iter().zip(&limits);
        let behind = lanes.filter(|(lane, limit)| lane.applied.batches < **limit).count();
        self.open_gate(Gate::CatchingUp { limits, behind });
    }

    pub fn open(&mut self) {
        self.open_gate(Gate::Open);
    }

    pub fn has_caught_up(&self) -> bool {
        matches!(self.gate, Gate::CatchingUp { behind: 0, .. })
    }

    pub fn is_done(&self) -> bool {
        self.unfinished == 0
    }

    /// Applies every update that is whole, and then answers the pulls that waited for them.
    pub fn advance(&mut self, work: &mut Workplace) -> Result<(), Failure> {
        // In sync, no trainer may begin a step until the standby has the one before. The other
        // groups are then never further ahead of it than their kept answers reach.
        let (group, is_strict) = (self.place.group, self.rule == Rule::Step);
        while !matches!(self.gate, Gate::Paused | Gate::CatchingUp { behind: 0, .. })
            && !work.streams.is_behind(group, is_strict)
            && self.apply_next(matches!(self.gate, Gate::CatchingUp { .. }), work)?
        {}
        self.sums.iter_mut().try_for_each(|sum| sum.compact(work.workers))?;
        if !matches!(self.gate, Gate::Paused) && !work.streams.is_behind(group, is_strict) {
            let end = self.window_end();
            let mut current = self.clock.current(self.rule, &self.place, work.store, work.workers);
            self.answers.answer_due(
                &mut self.lanes,
                (end, self.gate.limits()),
                &mut current,
                work.out,
            )?;
        }
        self.answers.send(work.out);
        self.note_memory(work.store);
        Ok(())
    }

    pub fn fetch_ahead(&mut self, store: &mut Store, workers: &Workers) -> Result<(), Failure> {
        self.answers.fetch_ahead(store, workers)
    }

    pub fn report_if_due(&mut self, now: Duration, out: &mut Actions) {
        if self.reporter.as_ref().is_some_and(|reporter| reporter.is_due(now)) {
            self.report(false, now, out);
        }
    }

    /// How many of the lane's batches have been.
    pub fn applied(&self, lane: u32) -> u64 {
        self.lanes.get(lane as usize).map_or(0, |lane| lane.applied.batches)
    }

    pub fn forget(&mut self, trainer: PeerId) {
        self.answers.forget(trainer);
    }

    pub fn take_vitals(&mut self) -> Vitals {
        let step = match &self.next {
            Next::Step(step) => Some(OpenStep {
                batches: self
                    .lanes
                    .iter()
                    .map(|lane| lane.applied.batches)
                    .fold(0, u64::saturating_add),
                awaited_lane: step.summed as u32,
            }),
            Next::Merge(_) => None,
        };
        Vitals { step, ..std::mem::take(&mut self.staleness) }
    }

    fn take_push(
        &mut self,
        from: PeerId,
        push: proto::Push,
        work: &mut Workplace,
    ) -> Result<(), String> {
        match arrival(&self.lanes, &push.spans)? {
            Arrival::Repeated if self.rule == Rule::Trade => {
                self.answers.confirm(from, push.number)
            }
            Arrival::Repeated | Arrival::Stale => {}
            Arrival::New => {
                let model = (work.store.weights.plan(), self.dense_len);
                return self.add(Push::admit(from, push, model, work.workers)?, work);
            }
        }
        Ok(())
    }

    fn add(&mut self, mut push: Push, work: &mut Workplace) -> Result<(), String> {
        let is_too_far = |span: &Span| {
            span.first - self.lanes[span.lane].applied.batches >= MAX_IN_FLIGHT as u64
        };
        match &self.next {
            Next::Step(step) => step.check(&push)?,
            Next::Merge(_) if push.spans.iter().any(is_too_far) => {
                return Err(format!("its lane already has {MAX_IN_FLIGHT} pushes waiting"));
            }
            Next::Merge(_) => {}
        }
        for span in &mut push.spans {
            self.lanes[span.lane].receive(span);
            self.open -= usize::from(span.end.is_finished);
        }
        let (rows, dense) = push.bytes();
        work.store.note_message(rows + dense);
        self.reporter.iter_mut().for_each(|reporter| reporter.has_news = true);
        // An empty batch may belong to the step before, as standbys hear of it only when the epoch ends.
        if push.spans.iter().any(|span| span.examples > 0) {
            self.answers.drop_earlier_step();
        }
        match &mut self.next {
            Next::Step(step) => step.add(push, work.workers),
            Next::Merge(merge) => merge.add(push),
        }
        Ok(())
    }

    /// Gives whether there was an update to apply. Outside sync, `at_once` waits for no more pushes.
    fn apply_next(&mut self, at_once: bool, work: &mut Workplace) -> Result<bool, Failure> {
        let update = match &mut self.next {
            Next::Step(step) => {
                step.sum_rows(&self.lanes, &mut self.sums);
                step.take()
            }
            Next::Merge(merge) => {
                merge.sum(&self.lanes, self.gate.limits(), &mut self.sums, work.workers, work.now);
                merge.take(self.open, at_once, work.now)
            }
        };
        let Some(mut update) = update else { return Ok(false) };
        self.answers.end_step(&mut self.clock.current(
            self.rule,
            &self.place,
            work.store,
            work.workers,
        ));
        let (steps_before, learns) = (self.clock.steps, update.dense.is_some());
        let forward = self.optimize(&mut update, work)?;
        self.count(update, learns);
        if let Some(forward) = forward {
            let total = self.reporter.as_ref().map(|reporter| reporter.total.clone());
            let forward = Forward { steps: self.clock.steps, total, ..forward };
            work.streams.forward(forward, work.store, work.out);
        }
        if let Next::Step(step) = &mut self.next {
            step.begin(&self.lanes, work.workers);
        }
        let is_due = self
            .checkpoint_every_steps
            .is_some_and(|every| self.clock.steps / every > steps_before / every);
        if is_due && matches!(self.gate, Gate::Open) {
            self.gate = Gate::Paused;
            self.report(true, work.now, work.out);
        }
        Ok(true)
    }

    /// Gives what other holders of the group need of it, if there are any.
    fn optimize(
        &mut self,
        update: &mut Update,
        work: &mut Workplace,
    ) -> Result<Option<Forward>, Failure> {
        let (origin, group) = (self.origin, self.place.group);
        let mut forward = (origin.is_some() && work.streams.wants_updates(group)).then(|| {
            let lanes = update.spans.iter().map(|span| (span.lane as u32, span.end)).collect();
            Forward { origin, group, lanes, ..Forward::default() }
        });
        if let Some(dense) = update.dense.take() {
            let examples = update.spans.iter().map(|span| span.examples as f64).sum::<f64>();
            self.sums.iter_mut().try_for_each(|sum| sum.compact(work.workers))?;
            self.note_memory(work.store);
            let adaptation = self.adaptation(update, examples);
            let tables = self
                .sums
                .iter_mut()
                .map(|sum| sum.total(work.workers))
                .collect::<Result<Vec<_>, _>>()?;
            let rate_factor = update.spans.iter().find_map(|span| span.rate_factor).unwrap_or(1.0);
            let rate_factor = rate_factor * adaptation;
            let gradient = Gradient::mean_of(dense.get(), &tables, examples);
            let Clock { steps, step_offset, .. } = self.clock;
            let gradient =
                Gradient { rate_factor, step_offset, gives_records: forward.is_some(), ..gradient };
            let rows = work.store.optimize(work.workers, &self.place.shares, gradient, steps)?;
            work.pauses.note_update(work.now);
            if let Some(forward) = &mut forward {
                (forward.dense, forward.examples) = (Some(Floats::into_bytes(dense)), examples);
                (forward.rows, forward.rate_factor) = (rows, rate_factor);
            }
        }
        self.sums.iter_mut().for_each(TableSum::clear);
        Ok(forward)
    }

    /// What the learning rates are multiplied by for this update, of so many examples.
    fn adaptation(&self, update: &Update, examples: f64) -> f32 {
        if !self.adapts_rates {
            return 1.0;
        }
        let Clock { steps, updates, .. } = self.clock;
        let counted = |span: &Span| {
            let pulled_at = self.lanes[span.lane].pulled_at.front();
            let staleness =
                pulled_at.filter(|_| self.rule != Rule::Step).map_or(0, |it| updates - it);
            span.examples as f64 * rates::for_staleness(staleness)
        };
        let freshness = update.spans.iter().map(counted).sum::<f64>() / examples.max(1.0);
        // In async a step is a batch, and an update may be several.
        (freshness * rates::for_size(examples, steps as f64 / update.steps.max(1) as f64)) as f32
    }

    fn count(&mut self, update: Update, learns: bool) {
        let clock = &mut self.clock;
        clock.version +=
            update.spans.iter().filter(|span| learns && span.examples > 0).count() as u64;
        for span in update.spans {
            self.lanes[span.lane].apply(&span, (clock.updates, clock.version), &mut self.staleness);
            self.unfinished -= usize::from(span.end.is_finished);
            if let Gate::CatchingUp { limits, behind, .. } = &mut self.gate {
                *behind -=
                    usize::from((span.first + 1..=span.end.batches).contains(&limits[span.lane]));
            }
            self.answers.wake(span.lane);
            self.reporter
                .iter_mut()
                .zip(span.outcome)
                .for_each(|(reporter, outcome)| reporter.add(outcome));
        }
        (clock.steps, clock.updates) =
            (clock.steps.saturating_add(update.steps), clock.updates + u64::from(learns));
        for (from, number) in update.pushes.into_iter().filter(|_| self.rule == Rule::Trade) {
            self.answers.confirm(from, number);
        }
    }

    /// Gives how far those lanes' pushes have arrived.
    pub fn fence(&mut self, fence: &Fence) -> Vec<Position> {
        let mut received = Vec::new();
        for number in fence.lanes.iter().map(|&lane| lane as usize) {
            let Some(lane) = self.lanes.get_mut(number) else { break };
            lane.lease = fence.lease;
            lane.pulled_at.truncate((lane.received.batches - lane.applied.batches) as usize);
            lane.hints.clear();
            self.answers.drop_lane(number);
            received.push(lane.received);
        }
        if let (Rule::Merge, Next::Merge(merge)) = (self.rule, &mut self.next) {
            (merge.batches_per_update, self.clock.concurrency) =
                (fence.batches_per_update.into(), fence.concurrency.max(1).into());
        }
        self.reporter.iter_mut().for_each(|reporter| reporter.has_news = true);
        received
    }

    fn open_gate(&mut self, gate: Gate) {
        self.gate = gate;
        (0..self.lanes.len()).for_each(|lane| self.answers.wake(lane));
    }

    pub fn report(&mut self, has_paused: bool, now: Duration, out: &mut Actions) {
        if let Some(reporter) = &mut self.reporter {
            let report = reporter.take(&self.lanes, self.depth, now);
            out.report(Message::Report(Report {
                pass: self.id,
                steps: self.clock.steps,
                has_paused,
                earlier_seconds: (now - self.place.began_at).as_secs_f64(),
                ..report
            }));
        }
    }

    /// In sync under a memory limit, only so many lanes past the first that is missing get their
    /// rows. That bounds the gradients which can be on their way, or wait for an earlier lane.
    fn window_end(&self) -> usize {
        let (Next::Step(step), Some(bytes)) = (&self.next, self.max_bytes_in_flight) else {
            return usize::MAX;
        };
        let per_lane = self.answers.most_bytes + 4 * self.dense_len;
        step.summed + (bytes / per_lane.max(1)).max(1)
    }

    fn note_memory(&self, store: &mut Store) {
        if self.max_bytes_in_flight.is_some() {
            let gathered = match &self.next {
                Next::Step(step) => step.bytes(),
                Next::Merge(merge) => merge.bytes(),
            };
            // An update also copies its sums, to make their mean.
            store.note_held(
                gathered
                    + self.answers.bytes()
                    + self.sums.iter().map(TableSum::bytes).sum::<usize>() * 3 / 2,
            );
        }
    }
}

impl Gate {
    fn limits(&self) -> Option<&[u64]> {
        if let Self::CatchingUp { limits, .. } = self { Some(limits) } else { None }
    }
}

impl Clock {
    fn current<'a>(
        self,
        rule: Rule,
        place: &'a Place,
        store: &'a mut Store,
        workers: &'a Workers,
    ) -> Current<'a> {
        let Self { steps, updates, version, concurrency, .. } = self;
        let rate_factors = (rule == Rule::Trade).then(|| store.weights.plan().rate_factors(steps));
        Current {
            store,
            workers,
            shares: &place.shares,
            updates,
            version,
            concurrency,
            rate_factors,
        }
    }
}
