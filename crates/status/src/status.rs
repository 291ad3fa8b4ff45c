//! A job at one moment. Its serde form is `/status.json`, whose keys only ever grow.

use std::fmt;

use oarlock_metrics::{Curves, Summary};
use serde::{Deserialize, Serialize};

use crate::Point;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    pub output: String,
    pub phase: Phase,
    /// One sentence on what the job waits for, or spends its time on.
    pub verdict: String,
    /// As `summary.json` would be now.
    pub summary: Summary,
    pub epoch: u32,
    pub epochs: u32,
    /// An estimate of the examples at the end, or 0.
    pub expected_examples: u64,
    pub curve: Vec<Point>,
    /// The first output's AUC at each validation, by step.
    pub validation_auc: Vec<(u64, f64)>,
    pub processes: Vec<Process>,
    pub lanes: Vec<Lane>,
    pub staleness: Staleness,
    /// The messages of its topic that the job has yet to train on.
    pub lag: Option<u64>,
    /// The newest that this coordinator has written, oldest first.
    pub checkpoints: Vec<Checkpoint>,
    /// Its attempts at a checkpoint or a model that have failed or stalled.
    pub failed_saves: u64,
    pub placement: Placement,
    /// Of all trainers' threads: in the last seconds of training, or once finished, in all of it.
    pub time: Option<Shares>,
    pub plots: Vec<Plots>,
}

/// Who holds the shards.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Placement {
    /// The index of the server that it runs on.
    pub coordinator: u32,
    pub generation: u64,
    /// The servers that hold any.
    pub holders: Vec<u32>,
    pub replicas: u32,
    pub shards: u32,
    pub shards_with_one_holder: u32,
    /// Those that are being copied to another server.
    pub shards_moving: u32,
    /// Whether every holder is here with its weights, and whether no move is due either.
    pub is_running: bool,
    pub is_settled: bool,
    /// Those that are here, and whether their program counts on there being so many.
    pub trainers: u32,
    pub has_fixed_trainers: bool,
    /// Of one copy of all rows in memory, and the most that a server has room for.
    pub table_bytes: u64,
    pub room_bytes: Option<u64>,
    /// Why a move that is due cannot be made.
    pub refusal: Option<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    #[default]
    Starting,
    Loading,
    Training,
    Scoring,
    Saving,
    /// The trainers run their own code, or wait for data.
    Idle,
    Finished,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Process {
    pub role: Role,
    pub index: u32,
    pub state: State,
    /// For a silent one, for how long.
    pub silent_seconds: Option<f64>,

    // A trainer's.
    pub threads: Option<u32>,
    pub examples_per_second: Option<f64>,
    pub time: Option<Shares>,
    /// The share of the time in which a sync step waited for it alone.
    pub holding_up: Option<f64>,

    // A server's.
    pub primary_shards: Option<u32>,
    pub standby_shards: Option<u32>,
    /// Those in memory.
    pub rows: Option<u64>,
    pub table_bytes: Option<u64>,
    pub resident_bytes: Option<u64>,
    /// The share of the time in which it was at work.
    pub busy: Option<f64>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    #[default]
    Server,
    Trainer,
    HeterWorker,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    /// Not started yet, or lost.
    #[default]
    Missing,
    /// Connected, but it has sent nothing for a while although it has work.
    Silent,
    Working,
    Idle,
    Finished,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Lane {
    pub trainer: Option<u32>,
    /// Counted from 1.
    pub epoch: u32,
    pub is_finished: bool,
    /// Since the servers last took the pass up.
    pub batches: u64,
    /// Its cursor: the window of the epoch that it reads, and the rows that it has taken from it.
    pub window: u64,
    pub row: u64,
}

/// How many updates came between a batch's pull and its own.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Staleness {
    pub mean: f64,
    pub max: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Checkpoint {
    pub name: String,
    pub bytes: u64,
    pub is_incremental: bool,
    pub writing_seconds: f64,
    pub age_seconds: f64,
}

/// The first three add up to 1.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Shares {
    pub reading: f64,
    pub waiting: f64,
    pub computing: f64,
    /// The part of `computing` in which threads waited for a GPU.
    pub gpu: f64,
}

/// Of one output, on the test or validation data.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Plots {
    pub data: String,
    pub task: String,
    #[serde(flatten)]
    pub curves: Curves,
}

impl Shares {
    /// From seconds of work, out of `available` seconds of threads.
    pub fn of(reading: f64, computing: f64, gpu: f64, available: f64) -> Option<Self> {
        let whole = available.max(reading + computing);
        let (reading, computing) = (reading / whole, computing / whole);
        (whole > 0.0).then(|| Self {
            reading,
            computing,
            gpu: (gpu / whole).min(computing),
            waiting: (1.0 - reading - computing).max(0.0),
        })
    }
}

impl Status {
    pub(crate) fn of_role(&self, role: Role) -> impl Iterator<Item = &Process> {
        self.processes.iter().filter(move |process| process.role == role)
    }
}

impl fmt::Display for Process {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let role = match self.role {
            Role::Server => "server",
            Role::Trainer => "trainer",
            Role::HeterWorker => "heter worker",
        };
        write!(f, "{role} {}", self.index)
    }
}
