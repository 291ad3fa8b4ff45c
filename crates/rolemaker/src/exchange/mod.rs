//! The peer exchange of Paddle's launcher: nodes that know only a master's address learn the
//! whole cluster from a prefix store there.
//!
//! Paddle's nodes do this once. Ours go on offering the agreed list, and hosting the store if it
//! is theirs to host, so that a node that is restarted finds its old place.

mod board;
mod roster;

use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use tokio::sync::oneshot;
use tokio::time::sleep;

use self::board::Board;
use self::roster::Node;
pub use self::roster::Roster;
use crate::kv::KvError;
use crate::{Ports, endpoint};

const POLL_PAUSE: Duration = Duration::from_millis(100);
const KEEP_PAUSE: Duration = Duration::from_millis(500);
const REPORT_EVERY: Duration = Duration::from_secs(10);
/// Beyond this many, a message counts nodes instead of naming them.
const MAX_NAMED: usize = 16;

/// One node's part in a peer exchange.
#[derive(Clone, Debug)]
pub struct PeerExchange {
    /// The store's `host:port`. A node on that machine hosts it, unless it already answers.
    pub master: String,
    /// Keeps apart the jobs that share a store.
    pub job_id: String,
    /// How many nodes the job has.
    pub nodes: usize,
    /// This node's position. Without ranks, the store's host is first and the rest go by name.
    pub rank: Option<usize>,
    /// How peers reach this node, if the user has said.
    pub host: Option<String>,
    /// How many servers this node runs.
    pub servers: usize,
    /// How many trainers this node runs.
    pub trainers: usize,
}

/// Why a node did not learn its cluster.
#[derive(Debug, thiserror::Error)]
pub enum ExchangeError {
    /// The nodes' settings do not make one job.
    #[error("{0}")]
    Mismatch(String),
    /// The master or some nodes did not come in time.
    #[error("gave up after {waited:.0?} waiting for {awaited}; check that every node was started")]
    TimedOut { awaited: String, waited: Duration },
    /// This machine lacks something.
    #[error("cannot take part in the peer exchange: {0}")]
    System(#[from] std::io::Error),
}

/// A node's state between two looks at the store.
struct Seeker {
    exchange: PeerExchange,
    board: Board,
    ports: Vec<u16>,
    /// Known once the master's name resolves.
    own: Option<Node>,
}

enum Outcome {
    Complete(Vec<Node>, Node),
    Awaiting(String),
}

impl PeerExchange {
    /// The job id of a job that gives none.
    pub const DEFAULT_JOB_ID: &str = "default";

    /// Blocks until every node is known. Keep the result while the job runs.
    pub fn join(&self, token: Option<&str>, timeout: Duration) -> Result<Roster, ExchangeError> {
        self.join_unless(|| false, token, timeout)
    }

    /// Like [`join`](Self::join), but gives up once `is_interrupted` says so.
    pub fn join_unless(
        &self,
        is_interrupted: fn() -> bool,
        token: Option<&str>,
        timeout: Duration,
    ) -> Result<Roster, ExchangeError> {
        // The same on every start, so that a restarted server listens where its peers expect it.
        let seed = format!("{} {} {} {:?}", self.job_id, self.servers, self.trainers, self.rank);
        let seed = format!("{seed} {}", self.master.rsplit(':').next().unwrap_or_default());
        let ports = Ports::claim_same_as_before(&seed, self.servers + self.trainers)?;
        let board = Board::new(&self.master, &self.job_id, token);
        let mut seeker =
            Seeker { exchange: self.clone(), board, ports: ports.numbers.clone(), own: None };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (found, finding) = mpsc::sync_channel(1);
        let (keeper, mut dropped) = oneshot::channel::<()>();
        thread::Builder::new().name("exchange".into()).spawn(move || {
            runtime.block_on(async {
                let outcome = tokio::select! {
                    _ = &mut dropped => return,
                    outcome = seeker.seek(timeout) => outcome,
                };
                let nodes = outcome.as_ref().ok().map(|(nodes, _)| nodes.clone());
                found.send(outcome).ok();
                let Some(nodes) = nodes else { return };
                tokio::select! {
                    _ = dropped => {}
                    () = seeker.keep(&nodes) => {}
                }
            })
        })?;
        let (nodes, own) = loop {
            match finding.recv_timeout(POLL_PAUSE) {
                Err(mpsc::RecvTimeoutError::Timeout) if !is_interrupted() => {}
                found => break found.map_err(std::io::Error::other)??,
            }
        };
        Roster::new(nodes, &own, ports, keeper).map_err(ExchangeError::Mismatch)
    }
}

impl Seeker {
    async fn seek(&mut self, timeout: Duration) -> Result<(Vec<Node>, Node), ExchangeError> {
        let (started, master) = (Instant::now(), self.exchange.master.clone());
        let mut last_report = started;
        loop {
            let awaited = match self.look().await {
                Ok(Ok(Outcome::Complete(nodes, own))) => return Ok((nodes, own)),
                Ok(Ok(Outcome::Awaiting(nodes))) => nodes,
                Ok(Err(mismatch)) => return Err(ExchangeError::Mismatch(mismatch)),
                Err(KvError::NoReply(reason)) => format!("the master at {master} ({reason})"),
                Err(refusal) => return Err(ExchangeError::Mismatch(self.board.explain(refusal))),
            };
            let waited = started.elapsed();
            if waited >= timeout {
                return Err(ExchangeError::TimedOut { awaited, waited });
            }
            if last_report.elapsed() >= REPORT_EVERY {
                tracing::info!("waiting for {awaited}: {waited:.0?} of at most {timeout:.0?}");
                last_report = Instant::now();
            }
            sleep(POLL_PAUSE).await;
        }
    }

    /// The inner error is a mismatch between the nodes.
    async fn look(&mut self) -> Result<Result<Outcome, String>, KvError> {
        let own = match self.own.clone() {
            Some(own) => own,
            None => {
                self.board.forget_what_may_be_stale().await?;
                let own = Node::new(&self.exchange, &self.advertised_host().await?, &self.ports);
                self.own.insert(own).clone()
            }
        };
        if let Some(agreed) = self.board.agreed().await? {
            return Ok(Ok(Outcome::Complete(agreed, own)));
        }
        self.board.post(&own).await?;
        let nodes = self.board.listing().await?;
        let wanted = self.exchange.nodes;
        let names: Vec<_> = nodes.iter().take(MAX_NAMED).map(|node| node.name.as_str()).collect();
        let here = format!("{} are here: {}", nodes.len(), names.join(", "));
        Ok(match wanted.checked_sub(nodes.len()) {
            Some(0) => roster::in_order(nodes).map(|nodes| Outcome::Complete(nodes, own)),
            Some(missing) => Ok(Outcome::Awaiting(format!("{missing} of {wanted} nodes ({here})"))),
            None => Err(format!(
                "the job has {wanted} nodes, but {here}; give every node the same PADDLE_NNODES \
                 (--nnodes), and each job its own PADDLE_JOB_ID (--job-id)"
            )),
        })
    }

    async fn keep(&mut self, nodes: &[Node]) {
        loop {
            // The master may be restarting; it is asked again soon.
            if let Ok(None) = self.board.agreed().await {
                self.board.offer(nodes).await.ok();
            }
            sleep(KEEP_PAUSE).await;
        }
    }

    async fn advertised_host(&self) -> Result<String, KvError> {
        let PeerExchange { host, job_id, master, .. } = &self.exchange;
        // Kubeflow gives each pod a service of its own name, which outlasts the pod's address.
        let pod = Some(endpoint::host_name())
            .filter(|name| name.starts_with(&format!("{job_id}-")))
            .and_then(|name| endpoint::parse_host(&name));
        match host.clone().or(pod) {
            Some(host) => Ok(host),
            None => endpoint::own_address_towards(master)
                .await
                .map_err(|error| KvError::NoReply(error.to_string())),
        }
    }
}
