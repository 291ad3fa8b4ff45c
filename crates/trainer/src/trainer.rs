//! Runs a [`Session`] for real: compute threads take its tasks, and links feed it messages.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use oarlock_data::Batch;
use oarlock_wire::proto::call::Request;
use oarlock_wire::proto::{Export, Exported, Pass, Progress, Proposal, Standing};
use oarlock_wire::{Dialer, Failure, Inbox, Message, Outbox, Poller};
use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::effort::Effort;
use crate::feed::FedOutcome;
use crate::heter::Pipeline;
use crate::links::Effect;
use crate::lookup::Lookup;
use crate::progress::Display;
use crate::session::{Session, TrainerConfig};
use crate::task::Worker;
use crate::threads::spawn_compute_thread;
use crate::work::Work;

const TICK: Duration = Duration::from_millis(100);
const IDLE_POLL: Duration = Duration::from_secs(1);
/// How long a failing trainer waits for the coordinator to acknowledge it.
const REPORT_TIMEOUT: Duration = Duration::from_secs(3);
/// How long one that is leaving takes to hand its lanes over. Past that, they move as if it had died.
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(3);
/// Reports that wait for the terminal; any more are dropped.
const MAX_UNSHOWN: usize = 64;

pub struct Trainer {
    shared: Arc<Shared>,
    display: Display,
    /// While a fed pass is open, its first work.
    feeding: Option<Arc<Work>>,
    /// Computes lookups, on the caller's thread.
    lookup_worker: Worker,
    /// Asked during every wait, on the waiting thread. If it says so, the trainer hands its
    /// lanes over and the wait fails.
    pub is_interrupted: fn() -> bool,
}

struct Shared {
    state: Mutex<State>,
    /// One idle compute thread waits on the poller, and the others on `has_task`.
    poller: Arc<Poller>,
    has_task: Condvar,
    has_news: Condvar,
    dialer: Arc<dyn Dialer>,
    start: Instant,
    effort: Arc<Effort>,
}

struct State {
    session: Session,
    /// For each server: how often it has been dialled, by which events of an old link are known,
    /// and the newest link.
    links: BTreeMap<usize, (u64, Option<Box<dyn Outbox>>)>,
    unshown: Vec<Progress>,
    is_polling: bool,
    is_dropped: bool,
}

struct LinkInbox {
    shared: Weak<Shared>,
    poller: Arc<Poller>,
    dial: u64,
    server: usize,
}

impl Trainer {
    /// Starts dialling the servers, and returns at once.
    pub fn start(
        config: TrainerConfig,
        dialer: Arc<dyn Dialer>,
        pipeline: Option<&Pipeline>,
    ) -> Result<Self, Failure> {
        let (threads, index) = (config.threads, config.index);
        let state = State {
            session: Session::new(config),
            links: BTreeMap::new(),
            unshown: Vec::new(),
            is_polling: false,
            is_dropped: false,
        };
        let (has_task, has_news) = (Condvar::new(), Condvar::new());
        let shared = Arc::new(Shared {
            state: Mutex::new(state),
            poller: Poller::new().map_err(Failure::other)?.into(),
            has_task,
            has_news,
            dialer,
            start: Instant::now(),
            effort: Arc::default(),
        });
        let trainer = Self {
            shared,
            display: Display::default(),
            feeding: None,
            lookup_worker: Worker::default(),
            is_interrupted: || false,
        };
        for number in 0..threads {
            let shared = trainer.shared.clone();
            let worker = Worker::new(pipeline, index * threads + number);
            spawn_compute_thread(number, move || shared.work(worker))?;
        }
        trainer.shared.carry_out(&mut trainer.shared.state.lock());
        Ok(trainer)
    }

    /// Blocks until the coordinator has welcomed this trainer, and so will not end the job without it.
    pub fn meet_coordinator(&mut self) -> Result<(), Failure> {
        self.wait(|session| session.has_met_coordinator().then_some(()))
    }

    /// Blocks until every server has welcomed this trainer.
    pub fn connect(&mut self) -> Result<(), Failure> {
        self.wait(|session| session.is_connected().then_some(()))
    }

    /// Makes a call that every trainer makes, and blocks until the job has done it. Returns JSON.
    pub fn call(&mut self, request: Request, work: Option<Work>) -> Result<String, Failure> {
        if let Some(work) = self.feeding.take() {
            self.shared.act(|session| session.feed(work, None));
            self.wait(|session| session.result().map(drop))?;
        }
        self.shared.act(|session| session.call(request, work.map(Arc::new)));
        self.wait(|session| session.result().map(str::to_owned))
    }

    /// Blocks until the servers have saved the weights, or the job is known to be past that.
    pub fn export(&mut self, export: Export) -> Result<Exported, Failure> {
        self.shared.act(|session| session.export(export));
        self.wait(|session| session.exported())
    }

    pub fn effort(&self) -> Arc<Effort> {
        self.shared.effort.clone()
    }

    pub fn is_feeding(&self) -> bool {
        self.feeding.is_some()
    }

    /// Opens a fed pass, which the next [`call`](Self::call) ends.
    pub fn begin_feeding(&mut self, pass: Pass, work: &Arc<Work>) {
        let work = self.feeding.insert(work.clone()).clone();
        self.shared.act(|session| session.call(Request::Pass(pass), Some(work)));
    }

    /// Blocks until the batch's result has been sent, or the batch is known to be trained already.
    pub fn feed(&mut self, work: &Arc<Work>, batch: Batch) -> Result<FedOutcome, Failure> {
        self.shared.act(|session| session.feed(work.clone(), Some(batch)));
        self.wait(|session| session.outcome().cloned())
    }

    /// If a fed pass is open, lets the other lanes' steps go on without this one, until all rest.
    pub fn rest(&mut self) -> Result<(), Failure> {
        let Some(work) = self.feeding.clone() else { return Ok(()) };
        self.feed(&work, work.empty_batch()).map(drop)
    }

    /// Runs `work` on the servers' weights, and sends nothing back. The inner error is only this
    /// batch's, and leaves the job as it was.
    pub fn look_up(
        &mut self,
        work: &Arc<Work>,
        batch: Batch,
    ) -> Result<Result<Vec<Vec<f32>>, Failure>, Failure> {
        let lookup = Lookup::new(work, batch);
        self.shared.act(|session| session.begin_lookup(lookup));
        Ok(self.wait(Session::take_lookup)?.compute(&mut self.lookup_worker))
    }

    /// Proposes the next call of an online job, and blocks until it is done or another stands. Gives where
    /// the job is then, or if it has finished, its summary as JSON.
    pub fn propose(
        &mut self,
        proposal: Proposal,
        request: Option<Request>,
        work: Option<Work>,
    ) -> Result<ControlFlow<String, Standing>, Failure> {
        self.shared.act(|session| session.propose(proposal, request, work.map(Arc::new)));
        self.wait(|session| match session.standing() {
            Some(standing) => Some(ControlFlow::Continue(standing.clone())),
            None => session.result().map(|summary| ControlFlow::Break(summary.into())),
        })
    }

    /// Lets time pass, but not once the job has failed.
    pub fn idle(&mut self, time: Duration) -> Result<(), Failure> {
        let start = Instant::now();
        self.wait(|_| (start.elapsed() >= time).then_some(()))
    }

    /// Ends the job with this failure, unless it has already ended.
    pub fn fail(&mut self, failure: Failure) {
        self.shared.act(|session| session.fail(failure));
        // The caller already has the failure.
        let _ = self.wait(|session| session.failure().is_none().then_some(()));
    }

    /// Whether the job is known to have a training pass after the last call.
    pub fn training_follows(&self) -> bool {
        self.shared.state.lock().session.training_follows()
    }

    /// Whether the job had finished before this trainer came.
    pub fn is_late(&self) -> bool {
        self.shared.state.lock().session.is_finished
    }

    /// How the run reads its data. Once connected.
    pub fn data_rules(&self) -> oarlock_wire::proto::DataRules {
        self.shared.state.lock().session.data_rules.unwrap_or_default()
    }

    /// Whether the job has failed, or is past its start-up barrier.
    pub fn is_past_start(&self) -> bool {
        let session = &self.shared.state.lock().session;
        session.is_started() || session.failure().is_some()
    }

    /// Tells whether the start-up barrier still matters, from any thread.
    pub fn started_probe(&self) -> impl Fn() -> bool + Send + 'static {
        let shared = Arc::downgrade(&self.shared);
        move || shared.upgrade().is_none_or(|shared| shared.state.lock().session.is_started())
    }

    /// Tells the coordinator's address once that is not server 0, from any thread.
    pub fn coordinator_probe(&self) -> impl Fn() -> Option<String> + Send + Sync + 'static {
        let shared = Arc::downgrade(&self.shared);
        move || shared.upgrade()?.state.lock().session.successor()
    }

    fn wait<T>(&mut self, check: impl Fn(&mut Session) -> Option<T>) -> Result<T, Failure> {
        let (mut state, mut deadline) = (self.shared.state.lock(), None);
        let outcome = loop {
            if MutexGuard::unlocked(&mut state, self.is_interrupted) {
                state.session.leave();
                self.shared.finish_leaving(&mut state);
                break Err(Failure::interrupted("this trainer was interrupted"));
            }
            let unshown = std::mem::take(&mut state.unshown);
            if !unshown.is_empty() {
                MutexGuard::unlocked(&mut state, || {
                    unshown.iter().for_each(|progress| self.display.show(progress))
                });
                continue;
            }
            if let Some((failure, is_heard)) = state.session.failure() {
                if is_heard
                    || Instant::now()
                        > *deadline.get_or_insert_with(|| Instant::now() + REPORT_TIMEOUT)
                {
                    break Err(failure.clone());
                }
            } else if let Some(value) = check(&mut state.session) {
                break Ok(value);
            }
            self.shared.await_news(&mut state, TICK);
            state.session.tick(self.shared.start.elapsed());
            self.shared.carry_out(&mut state);
        };
        drop(state);
        self.display.finish();
        outcome
    }
}

impl Drop for Trainer {
    fn drop(&mut self) {
        let mut state = self.shared.state.lock();
        self.shared.finish_leaving(&mut state);
        state.is_dropped = true;
        state.links.clear();
        self.shared.has_task.notify_all();
        self.shared.poller.wake();
    }
}

impl Shared {
    fn act(self: &Arc<Self>, act: impl FnOnce(&mut Session)) {
        let mut state = self.state.lock();
        act(&mut state.session);
        self.carry_out(&mut state);
        self.wake_thread();
    }

    fn wake_thread(&self) {
        if !self.has_task.notify_one() {
            self.poller.wake();
        }
    }

    /// Delivers the messages that have come, unless another thread is at that. Gives whether it was not.
    fn poll(&self, state: &mut MutexGuard<State>, timeout: Duration) -> bool {
        if std::mem::replace(&mut state.is_polling, true) {
            return false;
        }
        MutexGuard::unlocked(state, || self.poller.poll(timeout));
        state.is_polling = false;
        true
    }

    /// It also polls, as every compute thread may be stuck.
    fn await_news(&self, state: &mut MutexGuard<State>, timeout: Duration) {
        if self.has_news.wait_for(state, timeout).timed_out() && self.poll(state, Duration::ZERO) {
            self.has_task.notify_one();
        }
    }

    fn finish_leaving(self: &Arc<Self>, state: &mut MutexGuard<State>) {
        let deadline = Instant::now() + HANDOVER_TIMEOUT;
        while state.session.is_leaving() && Instant::now() < deadline {
            state.session.tick(self.start.elapsed());
            self.carry_out(state);
            self.wake_thread();
            self.await_news(state, TICK / 10);
        }
        state.session.give_up_leaving();
    }

    /// Under the lock, so that messages leave in the order in which the session made them.
    fn carry_out(self: &Arc<Self>, state: &mut State) {
        for effect in state.session.take_effects() {
            match effect {
                Effect::Dial(..) if state.is_dropped => {}
                Effect::Dial(server, address) => {
                    let (dials, link) = state.links.entry(server).or_default();
                    *dials += 1;
                    let (shared, poller) = (Arc::downgrade(self), self.poller.clone());
                    let inbox = LinkInbox { shared, poller, dial: *dials, server };
                    *link = Some(self.dialer.dial_at(server, &address, Box::new(inbox)));
                }
                Effect::Send(server, message) => {
                    let link = state.links.get(&server).and_then(|(_, link)| link.as_ref());
                    link.map_or((), |link| link.send(message))
                }
                Effect::Show(progress) => {
                    state.unshown.extend((state.unshown.len() < MAX_UNSHOWN).then_some(progress))
                }
            }
        }
    }

    fn work(self: Arc<Self>, mut worker: Worker) {
        let mut state = self.state.lock();
        while !state.is_dropped {
            let task = state.session.next_task();
            self.carry_out(&mut state);
            let Some(task) = task else {
                if !self.poll(&mut state, IDLE_POLL) {
                    self.has_task.wait(&mut state);
                }
                continue;
            };
            // Each thread that finds a task wakes the next, to take another or to poll in its place.
            if state.session.has_task() {
                self.wake_thread();
            } else if !state.is_polling && self.poller.has_links() {
                self.has_task.notify_one();
            }
            let finished = MutexGuard::unlocked(&mut state, || {
                catch_unwind(AssertUnwindSafe(|| worker.run(task)))
                    .inspect(|finished| self.effort.add(finished))
            });
            if self.poller.has_links() {
                self.poll(&mut state, Duration::ZERO);
            }
            match finished {
                Ok(finished) => state.session.finish_task(finished),
                Err(_) => {
                    state.session.fail(Failure::other("internal error: a compute thread panicked"))
                }
            }
            self.carry_out(&mut state);
            if state.session.outcome().is_some() {
                self.has_news.notify_one();
            }
        }
    }
}

impl LinkInbox {
    fn pass_on(&self, is_news: bool, event: impl FnOnce(&mut Session, Duration)) {
        let Some(shared) = self.shared.upgrade() else { return };
        let mut state = shared.state.lock();
        if state.links.get(&self.server).is_some_and(|(dials, _)| *dials == self.dial) {
            event(&mut state.session, shared.start.elapsed());
            shared.carry_out(&mut state);
            let has_task = state.session.has_task();
            drop(state);
            if has_task {
                shared.wake_thread();
            }
            if is_news {
                shared.has_news.notify_one();
            }
        }
    }
}

impl Inbox for LinkInbox {
    fn deliver(&self, message: Message) {
        let body = if let Message::Sequenced(it) = &message { it.message.as_ref() } else { None };
        let is_news = !body.is_some_and(|body| matches!(body.body, Some(Message::Reply(_))));
        self.pass_on(is_news, |session, now| session.on_message(self.server, message, now));
    }

    fn closed(&self, reason: &str) {
        self.pass_on(true, |session, now| session.on_closed(self.server, reason, now));
    }

    fn poller(&self) -> Option<&Poller> {
        Some(&self.poller)
    }
}
