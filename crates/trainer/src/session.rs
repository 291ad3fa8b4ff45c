//! A trainer's side of the protocol.
//!
//! It keeps nothing that the job needs. When any link breaks it drops its lanes, dials every
//! server again and repeats its calls, exactly as a restarted process would.

use std::sync::Arc;
use std::time::Duration;

use oarlock_data::Batch;
use oarlock_wire::proto::call::Request;
use oarlock_wire::proto::{
    Call, Deal, Done, Export, Exported, Grant, Hello, Progress, Pull, Standing, Turn,
};
use oarlock_wire::{Failure, Message, RELEASE};

use crate::feed::{Feed, lost_batches};
use crate::peek::Peek;
use crate::schedule::{Schedule, data_cursor};
use crate::{Fate, Finished, Task, Work};

#[derive(Debug, Clone)]
pub struct TrainerConfig {
    pub index: usize,
    pub servers: usize,
    pub threads: usize,
    /// What every server must agree with: the text of the user's program and strategy.
    pub agreement: String,
    /// Differs for each process, and is larger for one that started later.
    pub incarnation: u64,
    /// How long to wait for a server to start or come back. `None` if it is in this process.
    pub recovery_timeout: Option<Duration>,
    /// Whether calls wait for it, and for trainer 0, however long their own code takes.
    pub keeps_in_step: bool,
}

#[derive(Debug)]
pub enum Effect {
    /// Close every link, and dial every server. Events of the old links must not be passed on.
    Redial,
    Send(usize, Message),
    Show(Progress),
}

pub struct Session {
    hello: Hello,
    recovery_timeout: Option<Duration>,
    /// The servers that have yet to welcome the present links, and since when any has been awaited.
    awaited: Vec<usize>,
    waiting_since: Option<Duration>,
    is_started: bool,
    pub(crate) caches_parquet: bool,
    /// Earlier passes are kept because a rollback can return to one.
    calls: Vec<(Option<Request>, Option<Arc<Work>>)>,
    /// In an online job only the newest call is kept, and this many came before it.
    turn: Option<(Turn, u32)>,
    sent_calls: usize,
    /// The result of the newest call.
    result: Option<Done>,
    schedule: Option<Schedule>,
    /// While the newest call is a fed pass.
    feed: Option<Feed>,
    peek: Option<Peek>,
    peeks: u64,
    /// The newest, and its answer.
    export: (Export, Option<Exported>),
    /// Of the present links.
    newest_deal: Option<Deal>,
    messages: u64,
    failure: Option<Failure>,
    /// Whether the coordinator may not yet have heard of this trainer's own failure.
    is_reporting: bool,
    effects: Vec<Effect>,
}

impl Session {
    /// Times given to this session count from its making.
    pub fn new(config: TrainerConfig) -> Self {
        let hello = Hello {
            release: RELEASE.into(),
            index: config.index as u32,
            servers: config.servers as u32,
            program: config.agreement,
            threads: config.threads as u32,
            incarnation: config.incarnation,
            keeps_in_step: config.keeps_in_step,
            ..Hello::default()
        };
        let mut session = Self {
            hello,
            recovery_timeout: config.recovery_timeout,
            awaited: Vec::new(),
            waiting_since: None,
            is_started: false,
            caches_parquet: false,
            calls: Vec::new(),
            turn: None,
            sent_calls: 0,
            result: None,
            schedule: None,
            feed: None,
            peek: None,
            peeks: 0,
            export: (Export::default(), Some(Exported::default())),
            newest_deal: None,
            messages: 0,
            failure: None,
            is_reporting: false,
            effects: Vec::new(),
        };
        session.redial(Duration::ZERO);
        session
    }

    /// Makes the next call. A pass comes with its work.
    pub fn call(&mut self, request: Request, work: Option<Arc<Work>>) {
        let is_fed = matches!(&request, Request::Pass(pass) if pass.is_fed);
        self.feed = is_fed.then(|| Feed::new(self.calls.len(), self.recovery_timeout.is_some()));
        self.calls.push((Some(request), work));
        self.result = None;
        self.send_calls();
    }

    /// Adds a batch to a fed pass, once the last one has a [`fate`](Self::fate). `None` ends the lane.
    pub fn feed(&mut self, work: Arc<Work>, batch: Option<Batch>) {
        let untrained = self.feed.as_mut().and_then(|feed| feed.add(work, batch));
        if let Some(schedule) = &mut self.schedule {
            schedule.fed.extend(untrained);
        }
    }

    pub fn fate(&self) -> Option<&Fate> {
        self.feed.as_ref()?.fate.as_ref()
    }

    /// Asks for a save of the weights, as they are after all that this trainer has done.
    pub fn export(&mut self, export: Export) {
        let fed = self.feed.as_ref().and_then(Feed::count);
        self.export = (Export { number: self.export.0.number + 1, fed, ..export }, None);
        self.send_calls();
    }

    pub fn exported(&self) -> Option<Exported> {
        self.export.1
    }

    /// Asks for the weights, as they are after all that this trainer has done.
    pub fn begin_peek(&mut self, peek: Peek) {
        self.peek = Some(peek);
        self.send_peek();
    }

    /// Gives the peek back once every server has answered it.
    pub fn take_peek(&mut self) -> Option<Peek> {
        self.peek.take_if(|peek| peek.is_answered())
    }

    /// Proposes a turn of an online job. With no request, it only asks where the job stands.
    pub fn propose(&mut self, turn: Turn, request: Option<Request>, work: Option<Arc<Work>>) {
        self.turn = Some((turn, self.turn.as_ref().map_or(0, |(_, before)| before + 1)));
        (self.calls, self.sent_calls, self.result) = (vec![(request, work)], 0, None);
        self.send_calls();
    }

    /// Comes with the result of a proposal, unless the job has finished.
    pub fn standing(&self) -> Option<&Standing> {
        self.result.as_ref()?.standing.as_ref()
    }

    pub fn result(&self) -> Option<&str> {
        self.result.as_ref().map(|done| done.result.as_str())
    }

    /// Whether the job is known to have a training pass after the newest call.
    pub fn training_follows(&self) -> bool {
        self.result.as_ref().is_some_and(|done| done.training_follows)
    }

    /// Why this trainer must stop, and whether the coordinator is past hearing of it.
    pub fn failure(&self) -> Option<(&Failure, bool)> {
        self.failure.as_ref().map(|failure| (failure, !self.is_reporting))
    }

    pub fn has_met_coordinator(&self) -> bool {
        self.hello.is_rejoining
    }

    pub fn is_connected(&self) -> bool {
        self.awaited.is_empty()
    }

    /// Whether the start-up barrier no longer matters to this process.
    pub fn is_started(&self) -> bool {
        self.is_started
    }

    pub fn take_effects(&mut self) -> Vec<Effect> {
        std::mem::take(&mut self.effects)
    }

    pub fn next_task(&mut self) -> Option<Task> {
        self.schedule.as_mut()?.next_task()
    }

    pub fn finish_task(&mut self, finished: Finished) {
        let schedule = self.schedule.as_mut().filter(|schedule| schedule.deal == finished.deal);
        let (feed, out) = (self.feed.as_mut(), &mut self.effects);
        if let Some(Err(failure)) = schedule.map(|schedule| schedule.finish(finished, feed, out)) {
            self.fail(failure);
        }
        self.send_peek();
    }

    /// Stops this trainer, and has the coordinator stop the job with the same message.
    pub fn fail(&mut self, failure: Failure) {
        if self.failure.is_none() {
            let place = format_args!("trainer {}", self.hello.index);
            let reported = if self.recovery_timeout.is_some() {
                failure.clone().at(place)
            } else {
                failure.clone()
            };
            self.effects.push(Effect::Send(0, Message::Failure(reported)));
            self.is_reporting = !self.awaited.contains(&0);
            self.stop(failure);
        }
    }

    pub fn on_message(&mut self, server: usize, message: Message) {
        self.messages += 1;
        let schedule = self.schedule.as_mut();
        match message {
            Message::Failure(failure) => {
                self.is_reporting &= server != 0;
                self.stop(failure);
            }
            _ if self.failure.is_some() => {}
            Message::Welcome(welcome) => {
                self.awaited.retain(|&other| other != server && !welcome.is_finished);
                self.hello.is_rejoining |= server == 0;
                self.is_started |= welcome.is_started;
                self.caches_parquet |= welcome.caches_parquet;
                self.send_calls();
            }
            Message::Rows(rows) if rows.is_peek => {
                let peek = self.peek.as_mut();
                if let Some(Err(failure)) =
                    peek.map(|peek| peek.on_rows(server, self.messages, rows))
                {
                    self.fail(failure);
                }
            }
            Message::Rows(rows) => {
                let schedule = schedule.filter(|schedule| rows.deal == Some(schedule.deal));
                if let Some(Err(failure)) =
                    schedule.map(|schedule| schedule.on_rows(server, self.messages, rows))
                {
                    self.fail(failure);
                }
            }
            Message::Applied(applied) => {
                if let Some(schedule) =
                    schedule.filter(|schedule| applied.deal == Some(schedule.deal))
                {
                    schedule.on_applied(server, applied, &mut self.effects);
                }
            }
            Message::Exported(exported) if exported.number == self.export.0.number => {
                self.export.1 = Some(exported)
            }
            Message::Exported(_) => {}
            Message::Grant(grant) => self.on_grant(&grant),
            Message::Done(done) => {
                self.is_started = true;
                if done.index as usize + 1 == self.first_index() as usize + self.calls.len() {
                    self.drop_deal();
                    self.result = Some(done);
                    self.feed.iter_mut().for_each(Feed::finish);
                }
            }
            Message::Progress(progress) => self.effects.push(Effect::Show(progress)),
            _ => self.fail(Failure::other(format!(
                "server {server} sent a message that is not for trainers"
            ))),
        }
        self.send_peek();
    }

    pub fn on_closed(&mut self, server: usize, reason: &str, now: Duration) {
        if self.failure.is_some() {
            self.is_reporting &= server != 0;
        } else if self.recovery_timeout.is_none() {
            self.stop(Failure::other("the server has stopped"));
        } else if !self.is_over() {
            if self.waiting_since.is_none() {
                tracing::warn!("lost server {server}: {reason}; waiting for it to come back");
            }
            self.redial(now);
        }
    }

    pub fn tick(&mut self, now: Duration) {
        let waited = self
            .waiting_since
            .zip(self.recovery_timeout)
            .filter(|(since, timeout)| now - *since > *timeout);
        if let Some((_, timeout)) = waited {
            let servers: Vec<String> =
                self.awaited.iter().map(|server| format!("server {server}")).collect();
            self.fail(Failure::unanswered(servers.join(", "), timeout));
        }
    }

    fn on_grant(&mut self, grant: &Grant) {
        let order = |deal: Deal| (deal.generation, deal.lease);
        let is_new = grant.deal.map(order) > self.newest_deal.map(order);
        if let (Some(deal), Some((Some(Request::Pass(pass)), Some(work)))) =
            (grant.deal.filter(|_| is_new), self.calls.get(grant.call as usize))
        {
            let (mut schedule, is_fed) =
                (Schedule::new(grant, deal, work.clone(), pass.epochs), pass.is_fed);
            (self.hello.run, self.is_started, self.newest_deal) = (grant.run, true, Some(deal));
            self.drop_deal();
            if is_fed {
                let feed = self.feed.as_mut().filter(|feed| feed.call == grant.call as usize);
                let cursor = grant.cursors.values().next().map(data_cursor);
                match feed.map_or_else(|| Err(lost_batches()), |feed| feed.deal(cursor)) {
                    Ok(untrained) => schedule.fed = untrained,
                    Err(failure) => return self.stop(failure),
                }
            }
            self.schedule = Some(schedule);
        }
    }

    /// What was asked for under the deal before will never come.
    fn drop_deal(&mut self) {
        self.schedule = None;
        self.feed.iter_mut().for_each(Feed::forget_deal);
        self.peek.iter_mut().for_each(|peek| peek.asked = None);
    }

    fn send_peek(&mut self) {
        let is_ready = self.is_connected() && self.failure.is_none();
        let Some(peek) = self.peek.as_mut().filter(|peek| is_ready && peek.asked.is_none()) else {
            return;
        };
        let when = match &self.schedule {
            _ if self.calls.is_empty() || self.result.is_some() => Some(Pull::default()),
            schedule => schedule.as_ref().and_then(Schedule::pull_after_fed),
        };
        if let Some(when) = when {
            self.peeks += 1;
            peek.ask(self.peeks, &when, &mut self.effects);
        }
    }

    fn redial(&mut self, now: Duration) {
        self.waiting_since.get_or_insert(now);
        self.newest_deal = None;
        self.drop_deal();
        (self.awaited, self.sent_calls) = ((0..self.hello.servers as usize).collect(), 0);
        self.effects.push(Effect::Redial);
        self.effects.extend(
            self.awaited
                .iter()
                .map(|&server| Effect::Send(server, Message::Hello(self.hello.clone()))),
        );
    }

    /// Calls wait for every server's welcome, so that lanes go only to trainers that can serve them.
    fn send_calls(&mut self) {
        if self.is_connected() {
            self.waiting_since = None;
            let turn = self.turn.as_ref().map(|(turn, _)| turn);
            let unsent = (self.first_index()..)
                .zip(&self.calls)
                .skip(std::mem::replace(&mut self.sent_calls, self.calls.len()));
            self.effects.extend(unsent.map(|(index, (request, _))| {
                Effect::Send(
                    0,
                    Message::Call(
                        Call { index, request: request.clone(), turn: turn.cloned() }.into(),
                    ),
                )
            }));
            if let (export, None) = &self.export {
                self.effects.push(Effect::Send(0, Message::Export(export.clone())));
            }
        }
    }

    fn stop(&mut self, failure: Failure) {
        self.failure.get_or_insert(failure);
        self.schedule = None;
    }

    fn is_over(&self) -> bool {
        let is_last =
            self.turn.is_some() || matches!(self.calls.last(), Some((Some(Request::Stop(_)), _)));
        is_last && self.result.is_some() && self.standing().is_none()
    }

    fn first_index(&self) -> u32 {
        self.turn.as_ref().map_or(0, |(_, before)| *before)
    }
}
