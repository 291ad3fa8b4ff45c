//! A trainer's side of the protocol.
//!
//! It keeps nothing that the job needs. With each new shard map it drops its lanes, and is given
//! them again. When a server that it needs stays out of reach, or has become another process, it
//! begins new sessions and repeats its calls, as a restarted trainer would.

mod messages;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use oarlock_data::Batch;
use oarlock_table::ShardMap;
use oarlock_wire::proto::call::Request;
use oarlock_wire::proto::{
    self, Export, Exported, Goodbye, Hello, Proposal, Released, Stall, Standing,
};
use oarlock_wire::{Failure, Message, RELEASE, redial_grace};

use crate::calls::Calls;
use crate::feed::{FedOutcome, Feed};
use crate::links::{Effect, Links};
use crate::lookup::Lookup;
use crate::schedule::Schedule;
use crate::stall::StallWatch;
use crate::task::{Finished, Task, Ticket};
use crate::work::Work;

#[derive(Debug, Clone)]
pub struct TrainerConfig {
    pub index: usize,
    /// Of the servers that it was told of.
    pub addresses: Vec<String>,
    /// How many the job began with, among which its programs share the dense weights out.
    pub shares: usize,
    pub threads: usize,
    /// What every server must agree with: the text of the user's program and strategy.
    pub agreement: String,
    /// Differs between trainers whose results may differ.
    pub arithmetic: String,
    /// Differs for each process, and is larger for one that started later.
    pub incarnation: u64,
    /// `None` if the server is in this process.
    pub timeouts: Option<Timeouts>,
    /// Whether calls wait for it, and for trainer 0, however long their own code takes.
    pub keeps_in_step: bool,
}

#[derive(Debug, Clone, Copy)]
pub struct Timeouts {
    /// The silence after which a peer counts as lost.
    pub silence: Duration,
    /// How long to wait for a server to start or come back.
    pub recovery: Duration,
}

pub struct Session {
    links: Links,
    timeouts: Option<Timeouts>,
    /// Since when some server has yet to welcome the present sessions.
    waiting_since: Option<Duration>,
    shards: Arc<ShardMap>,
    /// Whether a server has said, in these sessions, that it coordinates.
    has_coordinator: bool,
    /// What that has said of the job.
    is_started: bool,
    pub(crate) is_finished: bool,
    pub(crate) data_rules: Option<oarlock_wire::proto::DataRules>,
    calls: Calls,
    schedule: Option<Schedule>,
    /// Lanes to hand back, each set once the servers have all that was sent before its mark.
    releasing: VecDeque<(Vec<(usize, u64)>, Released)>,
    /// While the newest call is a fed pass.
    feed: Option<Feed>,
    lookup: Option<Lookup>,
    /// Numbers lookups and the messages that arrive.
    counter: u64,
    stall: StallWatch,
    end: End,
}

#[derive(PartialEq)]
enum End {
    None,
    HandingOver,
    /// The coordinator closes the link once it has heard.
    SayingGoodbye,
    Left,
    /// With whether the coordinator may not yet have heard of this trainer's own failure.
    Failed(Failure, bool),
}

impl Session {
    /// Times given to this session count from its making.
    pub fn new(config: TrainerConfig) -> Self {
        let hello = Hello {
            release: RELEASE.into(),
            index: config.index as u32,
            servers: config.shares as u32,
            program: config.agreement,
            arithmetic: config.arithmetic,
            threads: config.threads as u32,
            incarnation: config.incarnation,
            keeps_in_step: config.keeps_in_step,
            ..Hello::default()
        };
        let mut session = Self {
            links: Links::new(hello, config.addresses),
            timeouts: config.timeouts,
            waiting_since: None,
            shards: ShardMap::even(config.shares).into(),
            has_coordinator: false,
            is_started: false,
            is_finished: false,
            data_rules: None,
            calls: Calls::default(),
            schedule: None,
            releasing: VecDeque::new(),
            feed: None,
            lookup: None,
            counter: 0,
            stall: StallWatch::default(),
            end: End::None,
        };
        session.start_over(Duration::ZERO);
        session
    }

    /// Makes the next call. A pass comes with its work.
    pub fn call(&mut self, request: Request, work: Option<Arc<Work>>) {
        let is_fed = matches!(&request, Request::Pass(pass) if pass.is_fed);
        let call = self.calls.add(request, work);
        self.feed = is_fed.then(|| Feed::new(call, self.timeouts.is_some()));
        self.advance();
    }

    /// Adds a batch to a fed pass, once the last one has an [`outcome`](Self::outcome). `None` ends the lane.
    pub fn feed(&mut self, work: Arc<Work>, batch: Option<Batch>) {
        let untrained = self.feed.as_mut().and_then(|feed| feed.add(work, batch));
        self.schedule.iter_mut().for_each(|schedule| schedule.fed.extend(untrained.clone()));
    }

    pub fn outcome(&self) -> Option<&FedOutcome> {
        self.feed.as_ref()?.outcome.as_ref()
    }

    /// Asks for a save of the weights, as they are after all that this trainer has done.
    pub fn export(&mut self, export: Export) {
        self.calls.export(Export { fed: self.feed.as_ref().and_then(Feed::count), ..export });
        self.advance();
    }

    pub fn exported(&self) -> Option<Exported> {
        self.calls.exported
    }

    /// Asks for the weights, as they are after all that this trainer has done.
    pub fn begin_lookup(&mut self, lookup: Lookup) {
        self.lookup = Some(lookup);
        self.advance();
    }

    /// Gives the lookup back once every server has answered it.
    pub fn take_lookup(&mut self) -> Option<Lookup> {
        self.lookup.take_if(|lookup| lookup.is_answered())
    }

    /// Proposes the next call of an online job. With no request, it only asks where the job stands.
    pub fn propose(
        &mut self,
        proposal: Proposal,
        request: Option<Request>,
        work: Option<Arc<Work>>,
    ) {
        self.calls.propose(proposal, request, work);
        self.advance();
    }

    /// Comes with the result of a proposal, unless the job has finished.
    pub fn standing(&self) -> Option<&Standing> {
        self.calls.result.as_ref()?.standing.as_ref()
    }

    pub fn result(&self) -> Option<&str> {
        self.calls.result.as_ref().map(|done| done.result.as_str())
    }

    /// Whether the job is known to have a training pass after the newest call.
    pub fn training_follows(&self) -> bool {
        self.calls.result.as_ref().is_some_and(|done| done.training_follows)
    }

    /// Why this trainer must stop, and whether the coordinator is past hearing of it.
    pub fn failure(&self) -> Option<(&Failure, bool)> {
        if let End::Failed(failure, is_reporting) = &self.end {
            Some((failure, !is_reporting))
        } else {
            None
        }
    }

    /// Pushes what it has begun, and then leaves the job to the other trainers.
    pub fn leave(&mut self) {
        if self.end == End::None {
            self.end = End::HandingOver;
            self.schedule
                .iter_mut()
                .for_each(|schedule| schedule.revoke(&schedule.lanes(), &mut self.links));
            self.advance();
        }
    }

    /// Whether it has begun to leave, by its own wish or at the job's end, and is not done.
    pub fn is_leaving(&self) -> bool {
        matches!(self.end, End::HandingOver | End::SayingGoodbye)
    }

    pub fn give_up_leaving(&mut self) {
        if self.is_leaving() {
            (self.end, self.schedule) = (End::Left, None);
        }
    }

    pub fn has_met_coordinator(&self) -> bool {
        self.links.hello.is_rejoining
    }

    /// The coordinator's address, unless that is server 0.
    pub fn successor(&self) -> Option<String> {
        (self.links.coordinator != 0).then(|| self.links.coordinator_address().into())
    }

    pub fn is_connected(&self) -> bool {
        self.waiting_since.is_none()
    }

    /// Whether the start-up barrier no longer matters to this process.
    pub fn is_started(&self) -> bool {
        self.is_started
    }

    pub fn take_effects(&mut self) -> Vec<Effect> {
        std::mem::take(&mut self.links.effects)
    }

    /// Whether a thread that asked for a task would get one, or would set off pulls.
    pub fn has_task(&self) -> bool {
        self.schedule.as_ref().is_some_and(Schedule::has_job)
    }

    /// It may have effects, also when it gives none.
    pub fn next_task(&mut self) -> Option<Task> {
        let schedule = self.schedule.as_mut()?;
        let (lane, lease, job) = schedule.next_job(&mut self.links)?;
        let number = self.stall.begin(job.doing(), lane);
        Some(Task {
            ticket: Ticket {
                number,
                session: self.links.hello.session,
                pass: schedule.pass,
                lane,
                lease,
            },
            job,
        })
    }

    pub fn finish_task(&mut self, Finished { ticket, product }: Finished) {
        self.stall.finish(ticket.number);
        let is_current = |schedule: &&mut Schedule| {
            (schedule.pass, self.links.hello.session) == (ticket.pass, ticket.session)
        };
        if let Some(schedule) = self.schedule.as_mut().filter(is_current)
            && let Err(failure) = schedule.finish(
                (ticket.lane, ticket.lease),
                product,
                self.feed.as_mut(),
                &mut self.links,
            )
        {
            self.fail(failure);
        }
        self.advance();
    }

    /// Stops this trainer, and has the coordinator stop the job with the same message.
    pub fn fail(&mut self, failure: Failure) {
        if matches!(self.end, End::None | End::HandingOver) {
            let place = format_args!("trainer {}", self.links.hello.index);
            let reported =
                if self.timeouts.is_some() { failure.clone().at(place) } else { failure.clone() };
            self.links.send_to_coordinator(Message::Failure(reported));
            (self.end, self.schedule) =
                (End::Failed(failure, self.links.reaches_coordinator()), None);
        }
    }

    pub fn tick(&mut self, now: Duration) {
        let Some(Timeouts { silence, recovery }) =
            self.timeouts.filter(|_| matches!(self.end, End::None | End::HandingOver))
        else {
            return self.links.tick(now);
        };
        self.links.tick(now);
        if let Some(server) = self.links.lost(redial_grace(silence), now) {
            self.lose(server, now);
        }
        if self.stall.tick(silence, now) {
            self.report_stall();
        }
        if self.waiting_since.is_some_and(|since| now - since > recovery) {
            let servers = self.links.unwelcomed().map(|server| format!("server {server}"));
            let servers = servers.reduce(|all, next| format!("{all}, {next}"));
            self.fail(Failure::unanswered(servers.unwrap_or("the coordinator".into()), recovery));
        }
    }

    /// Sends whatever has become possible.
    fn advance(&mut self) {
        if let Some(schedule) =
            self.schedule.as_mut().filter(|schedule| !schedule.drained.is_empty())
        {
            let released =
                Released { pass: schedule.pass, leases: std::mem::take(&mut schedule.drained) };
            self.releasing.push_back((self.links.ask_for_acknowledgements(), released));
        }
        while let Some((_, released)) =
            self.releasing.pop_front_if(|(mark, _)| self.links.have_arrived(mark))
        {
            // A trainer that is leaving would only be given them again.
            if self.end == End::None {
                self.links.send_to_coordinator(Message::Released(released));
            }
        }
        let has_handed_over =
            self.releasing.is_empty() && !self.schedule.as_ref().is_some_and(Schedule::has_lanes);
        match self.end {
            End::None if !self.calls.is_over() => {}
            End::None | End::HandingOver if has_handed_over => {
                self.links.send_to_coordinator(Message::Goodbye(Goodbye {}));
                return self.end =
                    if self.links.reaches_coordinator() { End::SayingGoodbye } else { End::Left };
            }
            _ => return,
        }
        // Calls wait for every server's welcome, so that lanes go only to trainers that can serve them.
        if self.is_connected() {
            self.calls.send(&mut self.links);
            self.send_lookup();
        }
    }

    fn send_lookup(&mut self) {
        let Some(lookup) = self.lookup.as_mut().filter(|lookup| lookup.asked.is_none()) else {
            return;
        };
        let mut request = proto::Lookup::default();
        if !self.calls.is_between_calls() {
            let Some((schedule, after)) =
                self.schedule.as_ref().and_then(|it| Some((it, it.after_fed()?)))
            else {
                return;
            };
            (request.pass, (request.lane, request.after)) = (schedule.pass, after);
        }
        self.counter += 1;
        lookup.ask(
            &proto::Lookup { number: self.counter, ..request },
            &self.shards,
            &mut self.links,
        );
    }

    fn report_stall(&mut self) {
        if !self.stall.cause.is_empty() {
            tracing::warn!(
                "trainer {} makes no progress: {}",
                self.links.hello.index,
                self.stall.cause
            );
        }
        self.links.send_to_coordinator(Message::Stall(Stall { cause: self.stall.cause.clone() }));
    }

    fn lose(&mut self, server: usize, now: Duration) {
        if self.end == End::HandingOver {
            return self.end = End::Left;
        }
        if self.is_connected() {
            let reason = self.links.reason(server).unwrap_or("it no longer knows this trainer");
            tracing::warn!("lost server {server}: {reason}; waiting for it to come back");
        }
        self.start_over(now);
    }

    fn start_over(&mut self, now: Duration) {
        self.waiting_since.get_or_insert(now);
        (self.schedule, self.has_coordinator) = (None, false);
        self.forget_lanes();
        self.links.begin();
    }

    /// What was asked for under them will never come.
    fn forget_lanes(&mut self) {
        self.releasing.clear();
        self.feed.iter_mut().for_each(Feed::forget_lane);
        self.lookup
            .iter_mut()
            .filter(|lookup| !lookup.is_answered())
            .for_each(|lookup| lookup.asked = None);
    }

    fn stop(&mut self, failure: Failure) {
        (self.end, self.schedule) = (End::Failed(failure, false), None);
    }
}
