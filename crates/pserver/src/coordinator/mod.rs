//! Server 0's second job: takes the trainers' calls in turn, deals lanes, commits pushes, and
//! brings every server back to the last checkpoint when one of them has been away.
//!
//! Events only record facts. `advance` then does whatever those facts allow.

mod advance;
mod answers;
mod cut;
mod deadlines;
mod exports;
mod generations;
mod grouping;
mod ledger;
mod members;
mod passes;
mod running;
mod saver;
mod status;
mod tally;
mod turns;
mod watch;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

pub(crate) use cut::{Cut, START_ANEW};
use oarlock_graph::Mode;
use oarlock_table::saved::Version;
use oarlock_wire::proto::hello::Kind;
use oarlock_wire::proto::{Call, Hello, Progress, Welcome};
use oarlock_wire::{Failure, Message};
pub(crate) use saver::Chain;

use self::cut::CallResult;
use self::exports::Written;
use self::members::Members;
use self::running::RunningPass;
use self::saver::Saver;
use self::turns::Journal;
use self::watch::Watch;
use crate::ServerConfig;
use crate::disk::Outcome;
use crate::node::{Effect, Effects, LinkId};
use crate::weights::ServerPlan;

pub(crate) struct Coordinator {
    mode: Mode,
    output: PathBuf,
    caches_parquet: bool,
    recovery_timeout: Duration,
    members: Members,
    saver: Saver,
    /// The newest export, which may be under way.
    written: Option<Written>,
    watch: Watch,
    stage: Stage,
    /// When the job last moved on.
    moved_at: Duration,
    /// Whether the start-up barrier has passed, in this process or before it.
    is_gathered: bool,
    /// Whether a trainer has asked for the weights, which it may do before any call.
    is_peeked_at: bool,
    /// The results of the calls that are done.
    results: Vec<CallResult>,
    /// The pass that the loaded checkpoint was in, until it is taken up.
    resume: Option<Cut>,
    /// In an online job, in place of `results`.
    journal: Option<Journal>,
    newest_version: Option<Version>,
    /// Those of the latest training pass.
    features: Option<serde_json::Value>,
    was_finished: bool,
    /// A setting that differs from the checkpoint's.
    unapplied: Option<String>,
    damaged: Vec<(String, String)>,
    /// Servers that wait for a checkpoint before they terminate.
    leaving: BTreeSet<LinkId>,
    /// What the job then fails with, if one of them is leaving because it is full.
    halt: Option<Failure>,
    tickets: u64,
    run: u64,
    generation: u64,
    lease: u64,
    restarts: u64,
}

enum Stage {
    /// Waiting for every server and a trainer's first call.
    Gathering,
    Opening,
    Loading {
        awaited: Vec<usize>,
        checkpoint: String,
    },
    /// Between two calls.
    Idle,
    Pass(Box<RunningPass>),
    SavingModel,
    /// Between two turns of an online job.
    Checkpointing,
    Finishing {
        summary: String,
    },
    Finished {
        summary: String,
    },
    Released,
}

impl Coordinator {
    pub fn new(config: &ServerConfig, blueprint: &ServerPlan) -> Self {
        Self {
            mode: blueprint.mode,
            output: config.output.clone(),
            caches_parquet: config.caches_parquet,
            recovery_timeout: config.recovery_timeout,
            members: Members::new(blueprint.servers),
            saver: Saver::new(config, blueprint),
            written: None,
            watch: Watch::default(),
            stage: Stage::Gathering,
            moved_at: Duration::ZERO,
            is_gathered: false,
            is_peeked_at: false,
            results: Vec::new(),
            resume: None,
            journal: None,
            newest_version: None,
            features: None,
            halt: None,
            was_finished: false,
            unapplied: None,
            damaged: Vec::new(),
            leaving: BTreeSet::new(),
            tickets: 0,
            run: 0,
            generation: 0,
            lease: 0,
            restarts: 0,
        }
    }

    pub fn is_started(&self) -> bool {
        self.is_gathered
    }

    pub fn examples(&self) -> u64 {
        let current = if let Stage::Pass(pass) = &self.stage {
            pass.tally.position.totals.examples
        } else {
            0
        };
        self.summary().train.examples.saturating_add(current)
    }

    pub fn join(
        &mut self,
        link: LinkId,
        hello: &Hello,
        now: Duration,
        out: &mut Effects,
    ) -> Result<Welcome, String> {
        self.members.join(link, hello, out)?;
        self.is_gathered |= hello.is_rejoining;
        if hello.kind() == Kind::Server {
            self.roll_back(now);
        }
        if self.generation > 0 {
            tracing::info!("{hello} has joined");
        }
        Ok(Welcome {
            is_started: self.is_gathered,
            is_finished: self.is_ending(),
            caches_parquet: self.caches_parquet,
            ..Welcome::default()
        })
    }

    pub fn on_peek(&mut self) {
        self.is_peeked_at = true;
    }

    pub fn on_gathered(&mut self, result: Result<(), Failure>) -> Result<(), Failure> {
        if std::mem::replace(&mut self.is_gathered, true) { Ok(()) } else { result }
    }

    pub fn on_closed(&mut self, link: LinkId, reason: &str, now: Duration) {
        let was_leaving = self.leaving.remove(&link);
        let who = if let Some(server) = self.members.server_of(link) {
            self.members.servers[server] = None;
            self.roll_back(now);
            format!("server {server}")
        } else if let Some(trainer) = self.members.trainers.remove(&link) {
            if self.members.trainers.is_empty() && !self.is_ending() {
                self.moved_at = now;
            }
            format!("trainer {}", trainer.index)
        } else if let Some((index, _)) = self.members.heters.remove(&link) {
            format!("heter worker {index}")
        } else {
            return;
        };
        if !self.is_ending() && !was_leaving && self.leaving.is_empty() {
            tracing::warn!("lost {who}: {reason}");
        }
    }

    pub fn on_message(
        &mut self,
        link: LinkId,
        message: Message,
        now: Duration,
        out: &mut Effects,
    ) -> Result<(), Failure> {
        let (server, is_bystander) = (self.members.server_of(link), self.is_bystander(link));
        match (server, message, &mut self.stage) {
            (None, Message::Call(call), _) => self.take_call(link, *call, now, out),
            (None, Message::Export(export), _) => self.members.take_export(link, export),
            (None, Message::Failure(failure), _) if is_bystander => {
                tracing::warn!("a trainer failed before it could take part: {failure}");
                out.push(Effect::Close(link));
            }
            (_, Message::Failure(failure), _) => return Err(failure),
            (Some(server), Message::Loaded(loaded), Stage::Loading { awaited, checkpoint })
                if loaded.generation == self.generation =>
            {
                awaited.retain(|&other| other != server);
                if !loaded.damage.is_empty() {
                    tracing::warn!("{}; trying an earlier checkpoint", loaded.damage);
                    self.damaged.push((checkpoint.clone(), loaded.damage));
                    self.roll_back(now);
                }
            }
            (Some(server), Message::Fenced(fenced), Stage::Pass(pass)) => {
                pass.on_fenced(server, fenced.deal, self.run, out)
            }
            (Some(server), Message::Staged(staged), Stage::Pass(pass)) => {
                pass.on_staged(server, staged, |link| {
                    let trainer = self.members.trainers.get(&link);
                    self.watch.heard_of.extend(trainer.map(|trainer| (trainer.index, now)));
                })
            }
            (
                Some(server),
                Message::PartWritten(part),
                Stage::Idle | Stage::Pass(_) | Stage::SavingModel | Stage::Checkpointing,
            ) => {
                self.restarts += std::mem::take(&mut self.members.new_restarts);
                self.saver
                    .part_written(server, &part, self.restarts)
                    .into_iter()
                    .for_each(|job| out.push(Effect::Disk(job)));
            }
            (Some(server), Message::Vitals(vitals), _) => {
                self.watch.on_vitals(server, vitals, self.training().is_some(), now)
            }
            (Some(_), Message::Leaving(leaving), _) => {
                self.leaving.insert(link);
                self.halt = self.halt.take().or(leaving.failure);
            }
            // From before the last rollback.
            (
                Some(_),
                Message::Loaded(_)
                | Message::Fenced(_)
                | Message::Staged(_)
                | Message::PartWritten(_),
                _,
            ) => {}
            _ => out.refuse(link, Failure::other("server 0 does not take that message")),
        }
        Ok(())
    }

    pub fn on_disk(
        &mut self,
        outcome: Outcome,
        now: Duration,
        out: &mut Effects,
    ) -> Result<(), Failure> {
        match (outcome, &mut self.stage) {
            (Outcome::Failed(failure), _) => return Err(failure),
            (Outcome::Opened(opened), Stage::Opening) if opened.ticket == self.tickets => {
                self.load(*opened, now, out)
            }
            (
                Outcome::Completed { name, is_whole, version },
                Stage::Idle | Stage::Pass(_) | Stage::SavingModel | Stage::Checkpointing,
            ) => self.on_saved(&name, is_whole, version, now, out),
            (Outcome::Finished, Stage::Finishing { summary }) => {
                let summary = std::mem::take(summary);
                self.enter(Stage::Finished { summary }, now);
                out.push(Effect::Finished);
            }
            _ => {}
        }
        Ok(())
    }

    fn is_ending(&self) -> bool {
        matches!(self.stage, Stage::Finishing { .. } | Stage::Finished { .. } | Stage::Released)
    }

    fn complete(&mut self, result: CallResult, now: Duration) {
        if self.journal.is_some() {
            return self.end_turn(result, now);
        }
        self.results.push(result);
        self.enter(Stage::Idle, now);
    }

    fn on_saved(
        &mut self,
        name: &str,
        is_whole: bool,
        version: Option<Version>,
        now: Duration,
        out: &mut Effects,
    ) {
        if let Some((checkpoint, cut_at)) = self.saver.describe(name, now).filter(|_| is_whole) {
            self.watch.on_checkpoint(checkpoint, cut_at);
        }
        if !self.saver.completed(name, is_whole) {
            return;
        }
        if version.is_some() || !is_whole {
            self.on_published(version, out);
        }
        // A delta without its parent is asked for again, and is then a base.
        if is_whole { self.complete(CallResult::Saved, now) } else { self.enter(Stage::Idle, now) }
    }

    fn take_call(&mut self, link: LinkId, call: Call, now: Duration, out: &mut Effects) {
        if let Err(why) = self.members.call(link, call, now) {
            tracing::warn!("{why}");
            out.refuse(link, Failure::usage(why));
        }
    }

    fn enter(&mut self, stage: Stage, now: Duration) {
        (self.stage, self.moved_at) = (stage, now);
    }

    /// Users mostly watch a trainer's log, so that is where notes go.
    fn note(&self, note: String, out: &mut Effects) {
        self.members.to_trainers(&Message::Progress(Progress { note, ..Progress::default() }), out);
    }
}
