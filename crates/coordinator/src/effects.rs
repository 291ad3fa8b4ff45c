//! What the coordinator asks of its server and of the disk, and what the disk answers.

use std::collections::{BTreeMap, VecDeque};
use std::path::PathBuf;

use oarlock_status::{Curve, Status};
use oarlock_storage::checkpoints::Chain;
use oarlock_storage::published::Draft;
use oarlock_storage::saved::{Manifest, Version};
use oarlock_wire::proto::Pass;
use oarlock_wire::{Failure, Message, PeerId};

use crate::state::CheckpointState;

#[derive(Debug)]
pub enum Effect {
    Send(PeerId, Message),
    /// Ends a session, and with a failure tells its peer why.
    Close(PeerId, Option<Failure>),
    Disk(OutputJob),
    /// The job is complete and its results are on disk.
    Finished,
    /// Ends this process alone. Its peers are not told, as they may go on under another server.
    Exit(Failure),
}

#[derive(Default)]
pub struct Effects(pub VecDeque<Effect>);

impl Effects {
    pub(crate) fn send(&mut self, to: PeerId, message: Message) {
        self.0.push_back(Effect::Send(to, message));
    }

    pub(crate) fn close(&mut self, peer: PeerId, failure: Option<Failure>) {
        self.0.push_back(Effect::Close(peer, failure));
    }

    pub(crate) fn disk(&mut self, job: Job) {
        self.0.push_back(Effect::Disk(OutputJob(job)));
    }
}

#[derive(Debug)]
pub struct OutputJob(pub(crate) Job);

#[derive(Debug)]
pub struct OutputEvent(pub(crate) Outcome);

#[derive(Debug)]
pub(crate) enum Job {
    Open(Box<OpenRequest>),
    SetAsideDamaged(Vec<String>),
    BeginTraining {
        job_file: String,
    },
    RecordMetrics(serde_json::Value),
    Report(Box<Status>),
    Complete {
        name: String,
        target: Target,
        manifest: Box<Manifest>,
        restarts: u64,
    },
    /// Clears away a save that has failed.
    Discard(String),
    /// Gives the lock up, as another server coordinates.
    Resign,
    Finish {
        summary: String,
        has_model: bool,
    },
}

/// What a folder of finished parts becomes.
#[derive(Debug)]
pub(crate) enum Target {
    Checkpoint,
    Model,
    /// One of the user's choice.
    Folder(PathBuf),
    Version(Draft),
}

#[derive(Debug)]
pub(crate) enum Outcome {
    Opened(Box<Opened>),
    /// An increment or a delta is not whole if what it builds on has gone.
    Completed {
        name: String,
        is_whole: bool,
        version: Option<Version>,
    },
    /// It may be tried again.
    NotSaved {
        name: String,
        failure: Failure,
    },
    Finished,
    /// Another coordinator has begun a generation. The ticket is that of a request to open.
    TakenOver(Failure, Option<u64>),
    Failed(Failure),
}

#[derive(Debug)]
pub(crate) struct OpenRequest {
    pub ticket: u64,
    /// The passes that trainers have asked for so far, by call.
    pub passes: Vec<Option<Pass>>,
    /// The fixed settings of an online job.
    pub online: Option<BTreeMap<String, String>>,
    /// Runs that the other processes have worked on.
    pub peer_runs: Vec<u64>,
    /// Checkpoints known to be damaged, each with its fault.
    pub damaged: Vec<(String, String)>,
    /// Processes that have come back since this one last recorded any.
    pub new_restarts: u64,
    /// Whether the servers give up weights that they had loaded.
    pub goes_back: bool,
    /// In a failover they keep those of this generation, unless another has been begun since.
    pub keeps: Option<u64>,
}

#[derive(Debug)]
pub(crate) struct Opened {
    pub ticket: u64,
    pub run: u64,
    pub generation: u64,
    pub probe: u64,
    pub restarts: u64,
    pub rollbacks: u64,
    pub was_finished: bool,
    pub checkpoint: Option<(Chain, CheckpointState)>,
    pub damaged: Vec<(String, String)>,
    pub newest_version: Option<Version>,
    /// What a run without a checkpoint takes from another, and the steps that have trained that.
    pub warm_start: Option<(String, u64)>,
    pub curve: Curve,
}
