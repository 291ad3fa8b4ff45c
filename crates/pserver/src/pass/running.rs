use std::time::Duration;

use oarlock_table::Workers;
use oarlock_wire::proto::begin_pass::Rule;
use oarlock_wire::proto::{
    self, BeginPass, CaughtUp, Exchange, Fence, Fenced, PassDone, PassId, Paused, Report, Vitals,
};
use oarlock_wire::{Failure, MAX_IN_FLIGHT, MAX_LANES, Message, PeerId};

use super::answers::{Answers, Current};
use super::lane::{Arrival, Lane, arrival};
use super::merge::Merge;
use super::push::{Push, Span, Update};
use super::report::Reporter;
use super::step::Step;
use crate::service::Actions;
use crate::store::Store;
use crate::sums::TableSum;
use crate::weights::{Gradient, ServerPlan};

pub(crate) struct Pass {
    pub id: Option<PassId>,
    rule: Rule,
    depth: u32,
    lanes: Vec<Lane>,
    /// The lanes that have batches left to send, and to apply.
    open: usize,
    unfinished: usize,
    is_done: bool,
    next: Next,
    sums: Vec<TableSum>,
    answers: Answers,
    gate: Gate,
    clock: Clock,
    /// On server 0.
    reporter: Option<Reporter>,
    checkpoint_every_steps: Option<u64>,
    /// Under a memory limit, what may be on its way here.
    max_bytes_in_flight: Option<usize>,
    dense_bytes: usize,
    staleness: Vitals,
}

/// What the pass works with during one event.
pub(crate) struct Workplace<'a> {
    pub store: &'a mut Store,
    pub workers: &'a Workers,
    pub now: Duration,
    pub out: &'a mut Actions,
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
    /// With the number of the order, and how many lanes are below their limits.
    CatchingUp {
        limits: Vec<u64>,
        number: u64,
        behind: usize,
    },
}

#[derive(Clone, Copy)]
struct Clock {
    /// Of the whole job.
    steps: u64,
    /// The pass's updates, and the batches in them.
    updates: u64,
    version: u64,
    concurrency: u64,
}

impl Pass {
    pub fn new(
        begin: BeginPass,
        plan: &ServerPlan,
        workers: &Workers,
        max_bytes_in_flight: Option<u64>,
    ) -> Result<Self, Failure> {
        if !(1..=MAX_LANES as usize).contains(&begin.lanes.len()) {
            return Err(Failure::other(
                "the coordinator began a pass with an impossible number of lanes",
            ));
        }
        let (rule, lanes) =
            (begin.rule(), Vec::from_iter(begin.lanes.iter().copied().map(Lane::new)));
        let open = lanes.iter().filter(|lane| !lane.applied.is_finished).count();
        Ok(Self {
            id: begin.pass,
            rule,
            depth: begin.depth,
            open,
            unfinished: open,
            is_done: false,
            next: match rule {
                Rule::Step => Next::Step(Step::new(&lanes, workers)),
                _ => Next::Merge(Merge::new(&lanes, begin.depth)),
            },
            sums: plan
                .tables
                .iter()
                .map(|table| TableSum::new(workers, table.push_width()))
                .collect(),
            answers: Answers::new(begin.pass, lanes.len(), rule == Rule::Step && plan.servers > 1),
            lanes,
            gate: Gate::Open,
            clock: Clock { steps: begin.steps, updates: 0, version: 0, concurrency: 1 },
            reporter: (plan.server == 0).then(|| Reporter::new(begin.trains)),
            checkpoint_every_steps: begin
                .checkpoint_every_steps
                .filter(|&steps| steps > 0 && plan.server == 0),
            max_bytes_in_flight: max_bytes_in_flight.map(|bytes| bytes as usize),
            dense_bytes: 4 * plan.dense_len(),
            staleness: Vitals::default(),
        })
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
                let mut current = self.clock.current(self.rule, work.store, work.workers);
                self.answers.take((from, pull, encoding), lane, &mut current, work.out)?;
            }
        }
        self.answers.send(work.out);
        Ok(())
    }

    pub fn obey(&mut self, order: Message, work: &mut Workplace) -> Result<(), Failure> {
        match order {
            Message::Fence(fence) if fence.pass == self.id => self.fence(fence, work.out),
            Message::Pause(pause) if pause.pass == self.id => {
                // An update that is half gathered cannot be taken apart again.
                self.gate = Gate::Paused;
                while matches!(self.next, Next::Merge(_)) && self.apply_next(true, work)? {}
                self.report(false, work.now, work.out);
                let applied = self.lanes.iter().map(|lane| lane.applied).collect();
                work.out.report(Message::Paused(Paused {
                    pass: self.id,
                    number: pause.number,
                    applied,
                }));
            }
            Message::CatchUp(order)
                if order.pass == self.id && order.batches.len() == self.lanes.len() =>
            {
                let behind = self
                    .lanes
                    .iter()
                    .zip(&order.batches)
                    .filter(|(lane, limit)| lane.applied.batches < **limit)
                    .count();
                self.open_gate(Gate::CatchingUp {
                    limits: order.batches,
                    number: order.number,
                    behind,
                });
                self.report_if_caught_up(work);
            }
            Message::Resume(resume) if resume.pass == self.id => self.open_gate(Gate::Open),
            _ => {}
        }
        Ok(())
    }

    /// Applies every update that is whole, and then answers the pulls that waited for them.
    pub fn advance(&mut self, work: &mut Workplace) -> Result<(), Failure> {
        while !matches!(self.gate, Gate::Paused | Gate::CatchingUp { behind: 0, .. })
            && self.apply_next(matches!(self.gate, Gate::CatchingUp { .. }), work)?
        {
            self.report_if_caught_up(work);
        }
        self.sums.iter_mut().try_for_each(|sum| sum.compact(work.workers))?;
        if !matches!(self.gate, Gate::Paused) {
            let (end, mut current) =
                (self.window_end(), self.clock.current(self.rule, work.store, work.workers));
            self.answers.answer_due(
                &mut self.lanes,
                (end, self.gate.limits()),
                &mut current,
                work.out,
            )?;
        }
        self.answers.send(work.out);
        self.note_memory(work.store);
        if self.unfinished == 0 && !std::mem::replace(&mut self.is_done, true) {
            self.report(false, work.now, work.out);
            work.out.report(Message::PassDone(PassDone { pass: self.id }));
        }
        Ok(())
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

    pub fn take_staleness(&mut self) -> Vitals {
        std::mem::take(&mut self.staleness)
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
                return self
                    .add(Push::admit(from, push, work.store.weights.plan(), work.workers)?, work);
            }
        }
        Ok(())
    }

    fn add(&mut self, push: Push, work: &mut Workplace) -> Result<(), String> {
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
        for span in &push.spans {
            self.lanes[span.lane].received = span.end;
            self.open -= usize::from(span.end.is_finished);
        }
        let (rows, dense) = push.bytes();
        work.store.note_message(rows + dense);
        self.reporter.iter_mut().for_each(|reporter| reporter.has_news = true);
        self.answers.drop_earlier_step();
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
        let Some(update) = update else { return Ok(false) };
        self.answers.end_step(&mut self.clock.current(self.rule, work.store, work.workers));
        self.optimize(&update, work)?;
        let steps_before = self.clock.steps;
        self.count(update);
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

    fn optimize(&mut self, update: &Update, work: &mut Workplace) -> Result<(), Failure> {
        if let Some(dense) = &update.dense {
            let examples = update.spans.iter().map(|span| span.examples as f64).sum::<f64>();
            self.sums.iter_mut().try_for_each(|sum| sum.compact(work.workers))?;
            self.note_memory(work.store);
            let tables = self
                .sums
                .iter_mut()
                .map(|sum| sum.total(work.workers))
                .collect::<Result<Vec<_>, _>>()?;
            let gradient = Gradient {
                dense: dense.get(),
                tables: &tables,
                scale: (1.0 / examples) as f32,
                examples: examples as f32,
            };
            work.store.optimize(work.workers, gradient, self.clock.steps)?;
        }
        self.sums.iter_mut().for_each(TableSum::clear);
        Ok(())
    }

    fn count(&mut self, update: Update) {
        let (clock, learns) = (&mut self.clock, update.dense.is_some());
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

    fn fence(&mut self, fence: Fence, out: &mut Actions) {
        let mut received = Vec::new();
        for number in fence.lanes.iter().map(|&lane| lane as usize) {
            let Some(lane) = self.lanes.get_mut(number) else { break };
            lane.lease = fence.lease;
            lane.pulled_at.truncate((lane.received.batches - lane.applied.batches) as usize);
            self.answers.drop_lane(number);
            received.push(lane.received);
        }
        if let (Rule::Merge, Next::Merge(merge)) = (self.rule, &mut self.next) {
            (merge.batches_per_update, self.clock.concurrency) =
                (fence.batches_per_update.into(), fence.concurrency.max(1).into());
        }
        self.reporter.iter_mut().for_each(|reporter| reporter.has_news = true);
        out.report(Message::Fenced(Fenced { pass: self.id, lease: fence.lease, received }));
    }

    fn open_gate(&mut self, gate: Gate) {
        self.gate = gate;
        (0..self.lanes.len()).for_each(|lane| self.answers.wake(lane));
    }

    fn report_if_caught_up(&mut self, work: &mut Workplace) {
        if let Gate::CatchingUp { behind: 0, number, .. } = self.gate {
            self.report(false, work.now, work.out);
            work.out.report(Message::CaughtUp(CaughtUp { pass: self.id, number }));
        }
    }

    fn report(&mut self, has_paused: bool, now: Duration, out: &mut Actions) {
        if let Some(reporter) = &mut self.reporter {
            let report = reporter.take(&self.lanes, self.depth, now);
            out.report(Message::Report(Report {
                pass: self.id,
                steps: self.clock.steps,
                has_paused,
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
        let per_lane = self.answers.most_bytes + self.dense_bytes;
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
    fn current<'a>(self, rule: Rule, store: &'a mut Store, workers: &'a Workers) -> Current<'a> {
        let Self { steps, updates, version, concurrency } = self;
        let rate_factors = (rule == Rule::Trade).then(|| store.weights.plan().rate_factors(steps));
        Current { store, workers, updates, version, concurrency, rate_factors }
    }
}
