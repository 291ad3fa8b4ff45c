//! The trainer's side: each compute thread keeps a link to one worker of every stage.

use std::sync::Arc;
use std::time::{Duration, Instant};

use oarlock_compute::Handover;
use oarlock_graph::{Program, VarKind};
use oarlock_wire::proto::{Hello, Tensors, hello};
use oarlock_wire::tensor::to_bytes;
use oarlock_wire::{
    Arithmetics, Dialer, Failure, LEAST_FOR_WORK, Mailbox, Message, Outbox, RELEASE,
};
use parking_lot::Mutex;

use super::weights::StageWeights;

/// How long a worker may take to answer before the stage's next one is dialled as well.
const PATIENCE: Duration = Duration::from_millis(200);

/// How a trainer reaches the heter workers.
#[derive(Clone)]
pub struct Pipeline {
    pub stages: Vec<Stage>,
    pub trainer: usize,
    pub recovery_timeout: Duration,
}

#[derive(Clone)]
pub struct Stage {
    endpoints: Vec<String>,
    dialer: Arc<dyn Dialer>,
    /// The text of the program that its workers must run, and that program's parameters.
    program: String,
    parameters: Vec<String>,
    /// For each worker, the digest of the weights that this trainer last sent it.
    sent: Arc<[Mutex<Option<u64>>]>,
    /// Of its workers.
    arithmetics: Arc<Mutex<Arithmetics>>,
}

pub(crate) enum Interruption {
    /// The batch must start again.
    Lost,
    Failed(Failure),
}

/// One compute thread's links.
pub(crate) struct Routes {
    pipeline: Pipeline,
    /// Numbers the thread within the job, so that threads prefer different workers.
    thread: usize,
    routes: Vec<Route>,
}

#[derive(Default)]
struct Route {
    mailbox: Mailbox,
    /// The preferred worker first. All but the last are still being dialled once one has answered.
    links: Vec<Link>,
    /// How many exchanges of the present batch have been made.
    part: u32,
}

struct Link {
    worker: usize,
    number: u64,
    outbox: Box<dyn Outbox>,
    is_welcomed: bool,
}

impl Stage {
    pub fn new(endpoints: Vec<String>, dialer: Arc<dyn Dialer>, program: &Program) -> Self {
        Self {
            sent: endpoints.iter().map(|_| Mutex::default()).collect(),
            arithmetics: Arc::default(),
            endpoints,
            dialer,
            program: program.to_string(),
            parameters: program.vars_of(VarKind::Parameter).map(|(name, _)| name.clone()).collect(),
        }
    }
}

impl Pipeline {
    /// Waits until every worker has accepted this trainer's program, or until `is_moot`.
    pub fn meet_all(&self, is_moot: impl Fn() -> bool) -> Result<(), Failure> {
        let deadline = Instant::now() + self.recovery_timeout;
        for (at, stage) in self.stages.iter().enumerate() {
            let mut route = Route::default();
            (0..stage.endpoints.len()).for_each(|worker| route.dial(self, stage, worker));
            while route.links.iter().any(|link| !link.is_welcomed) && !is_moot() {
                route.read(self, stage, Instant::now() + PATIENCE)?;
                if Instant::now() > deadline {
                    return Err(route.absent(self, at));
                }
            }
        }
        Ok(())
    }
}

impl Routes {
    pub fn new(pipeline: Pipeline, thread: usize) -> Self {
        let routes = pipeline.stages.iter().map(|_| Route::default()).collect();
        Self { pipeline, thread, routes }
    }

    pub fn begin_batch(&mut self) {
        self.routes.iter_mut().for_each(|route| route.part = 0);
    }

    /// Has a worker run its stage's next part of the batch, and gives its answer. `parameter` gives
    /// the batch's weights by name.
    pub fn exchange<'a>(
        &mut self,
        handover: Handover,
        rows: usize,
        parameter: impl Fn(&str) -> &'a [f32],
    ) -> Result<Tensors, Interruption> {
        let at = handover.stage - 1;
        let part = self.routes[at].part;
        if part == 0 {
            self.choose(at).map_err(Interruption::Failed)?;
        }
        let (pipeline, route) = (&self.pipeline, &mut self.routes[at]);
        let stage = &pipeline.stages[at];
        let tensors = handover.tensors.into_iter().map(to_bytes).collect();
        let request = Tensors { part, rows: rows as u32, tensors, ..Tensors::default() };
        route.part += 1;
        if part > 0 {
            return route.ask(pipeline, stage, request);
        }

        let weights =
            StageWeights::new(stage.parameters.iter().map(|name| parameter(name)).collect());
        let digest = weights.digest;
        // Held until the worker has them, so that the other threads need not send them too.
        let mut sent = stage.sent[route.links.last().ok_or(Interruption::Lost)?.worker].lock();
        if *sent != Some(digest) {
            let only_weights =
                Tensors { digest, weights: Some(weights.bytes()), ..Tensors::default() };
            route.ask(pipeline, stage, only_weights)?;
            *sent = Some(digest);
        }
        drop(sent);
        match route.ask(pipeline, stage, Tensors { digest, ..request.clone() })? {
            Tensors { lacks_weights: true, .. } => route.ask(
                pipeline,
                stage,
                Tensors { digest, weights: Some(weights.bytes()), ..request },
            ),
            answer => Ok(answer),
        }
    }

    /// Leaves last the most preferred worker that answers, so that one that comes back gets its
    /// batches again.
    fn choose(&mut self, at: usize) -> Result<(), Failure> {
        let (pipeline, route) = (&self.pipeline, &mut self.routes[at]);
        let (stage, start) = (&pipeline.stages[at], Instant::now());
        let mut widen_at = if route.links.is_empty() { start } else { start + PATIENCE };
        loop {
            if let Some(best) = route.links.iter().position(|link| link.is_welcomed) {
                route.links.truncate(best + 1);
                return Ok(());
            }
            if start.elapsed() > pipeline.recovery_timeout {
                return Err(route.absent(pipeline, at));
            }
            if Instant::now() >= widen_at {
                widen_at += PATIENCE;
                if route.links.len() < stage.endpoints.len() {
                    route.dial(
                        pipeline,
                        stage,
                        (self.thread + route.links.len()) % stage.endpoints.len(),
                    );
                }
            }
            route.read(pipeline, stage, widen_at)?;
        }
    }
}

impl Route {
    /// Of the chosen worker.
    fn ask(
        &mut self,
        pipeline: &Pipeline,
        stage: &Stage,
        request: Tensors,
    ) -> Result<Tensors, Interruption> {
        let link = self.links.last().ok_or(Interruption::Lost)?;
        let (number, endpoint) = (link.number, &stage.endpoints[link.worker]);
        link.outbox.send(Message::Tensors(request));
        let deadline = Instant::now() + pipeline.recovery_timeout.max(LEAST_FOR_WORK);
        while self.links.last().is_some_and(|link| link.number == number) {
            if let Some(answer) =
                self.read(pipeline, stage, deadline).map_err(Interruption::Failed)?
            {
                return Ok(answer);
            }
            if Instant::now() >= deadline {
                let failure = format!(
                    "heter worker {endpoint} did not finish a batch within cluster.recovery_timeout_seconds"
                );
                return Err(Interruption::Failed(Failure::other(failure)));
            }
        }
        Err(Interruption::Lost)
    }

    fn dial(&mut self, pipeline: &Pipeline, stage: &Stage, worker: usize) {
        let hello = Hello {
            release: RELEASE.into(),
            kind: hello::Kind::Trainer.into(),
            index: pipeline.trainer as u32,
            program: stage.program.clone(),
            ..Hello::default()
        };
        let (number, outbox) = self.mailbox.dial(&*stage.dialer, worker, Message::Hello(hello));
        self.links.push(Link { worker, number, outbox, is_welcomed: false });
    }

    /// Takes one piece of mail, if any comes in time. A link that has closed is dialled again.
    fn read(
        &mut self,
        pipeline: &Pipeline,
        stage: &Stage,
        deadline: Instant,
    ) -> Result<Option<Tensors>, Failure> {
        let Some((number, mail)) = self.mailbox.next(deadline) else { return Ok(None) };
        let Some(at) = self.links.iter().position(|link| link.number == number) else {
            return Ok(None);
        };
        let (link, worker) = (&self.links[at], self.links[at].worker);
        let name = format_args!("heter worker {}", stage.endpoints[worker]);
        match mail {
            Ok(Message::Welcome(welcome)) => {
                stage.arithmetics.lock().compare(name, &welcome.arithmetic);
                self.links[at].is_welcomed = true
            }
            Ok(Message::Tensors(answer)) => return Ok(Some(answer)),
            Ok(Message::Failure(failure)) => return Err(failure.at(name)),
            Ok(_) => {
                return Err(Failure::other("it sent a message that is not for trainers").at(name));
            }
            Err(reason) => {
                if link.is_welcomed && self.part > 0 {
                    tracing::warn!(
                        "lost {name}: {reason}; its batches go to another, or wait for it"
                    );
                }
                self.dial(pipeline, stage, worker);
                self.links.swap_remove(at);
            }
        }
        Ok(None)
    }

    fn absent(&self, pipeline: &Pipeline, at: usize) -> Failure {
        let absent = self.links.iter().filter(|link| !link.is_welcomed);
        let absent: Vec<&str> =
            absent.map(|link| pipeline.stages[at].endpoints[link.worker].as_str()).collect();
        Failure::unanswered(
            format_args!("heter worker {}", absent.join(", ")),
            pipeline.recovery_timeout,
        )
    }
}
