//! The right to change `output`: its lock, and the generation in `run.json`.

use std::hash::{BuildHasher, RandomState};

use oarlock_storage::store::{self, Lock};
use oarlock_storage::{Folders, cannot, read};
use oarlock_wire::Failure;
use serde::{Deserialize, Serialize};

const RECORD: &str = "run.json";
/// The former holder may write `run.json` once more before it notices.
const TAKE_OVER_TRIES: usize = 3;

pub struct Hold {
    folders: Folders,
    lock: Option<Box<dyn Lock>>,
    /// As this process last read or wrote it under the lock.
    pub(super) record: Record,
}

/// `run.json`
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Record {
    pub run: u64,
    pub generation: u64,
    pub restarts: u64,
    #[serde(default)]
    pub rollbacks: u64,
}

/// After a lost answer, S3's client takes finding its own bytes for success. So no two writes may
/// have the same.
#[derive(Serialize)]
struct Written {
    #[serde(flatten)]
    record: Record,
    nonce: u32,
}

/// Of `run.json`, if it is there.
type Text = Option<Vec<u8>>;

impl Hold {
    pub fn new(folders: Folders) -> Self {
        Self { folders, lock: None, record: Record::default() }
    }

    pub fn is_acquired(&self) -> bool {
        self.lock.is_some()
    }

    /// Peers that worked on the run in `output` have left its holder, which is dead or frozen. So
    /// on their word the lock is taken at once.
    pub fn acquire(&mut self, peer_runs: &[u64]) -> Result<(), Failure> {
        let mut is_successor = false;
        if !peer_runs.is_empty() {
            let (record, text) = self.read()?;
            if text.is_none() && self.folders.checkpoints()?.is_empty() {
                return Err(self.emptied());
            }
            is_successor = peer_runs.contains(&record.run);
        }
        self.lock = Some(self.folders.lock(is_successor)?);
        self.record = self.read()?.0;
        Ok(())
    }

    /// Takes the lock at once, even from a holder that lives, unless the job has gone past
    /// `generation`. Of several servers that try, the first to raise that wins.
    pub fn take_over(&mut self, peer_runs: &[u64], generation: u64) -> Result<(), Failure> {
        for _ in 0..TAKE_OVER_TRIES {
            let (record, text) = self.read()?;
            if text.is_none() {
                return Err(self.emptied());
            }
            if (record.run != 0 && !peer_runs.contains(&record.run))
                || record.generation > generation
            {
                break;
            }
            if self.swap(text, Record { generation: generation + 1, ..record })? {
                self.lock = Some(self.folders.lock(true)?);
                return Ok(());
            }
        }
        Err(self.taken_over())
    }

    pub fn release(&mut self) {
        self.lock = None;
    }

    pub fn check(&self) -> Result<(), Failure> {
        self.read_own().map(drop)
    }

    pub fn is_taken_over(&self) -> bool {
        self.is_acquired() && self.check() == Err(self.taken_over())
    }

    pub(super) fn write(&mut self, record: Record) -> Result<(), Failure> {
        let text = self.read_own()?;
        self.swap(text, record)?.then_some(()).ok_or_else(|| self.taken_over())
    }

    /// A lock on a network file system can expire under a frozen process; the generation cannot.
    fn read_own(&self) -> Result<Text, Failure> {
        let is_held = self.lock.as_ref().map_or(Ok(false), |lock| lock.is_held());
        let is_held = is_held.map_err(cannot("check the lock on", self.folders.output()))?;
        match self.read()? {
            (_, None) if self.record.generation > 0 && self.folders.checkpoints()?.is_empty() => {
                Err(self.emptied())
            }
            (record, text) if is_held && record.generation <= self.record.generation => Ok(text),
            _ => Err(self.taken_over()),
        }
    }

    fn read(&self) -> Result<(Record, Text), Failure> {
        let path = self.folders.entry(RECORD);
        let text = read(&path)?;
        let record = text.as_deref().map_or(Ok(Record::default()), serde_json::from_slice);
        let record = record.unwrap_or_else(|error| {
            // The checkpoints' names give the generation, so only the counts are lost.
            tracing::warn!("{} is damaged ({error}); going on without it", path.display());
            Record::default()
        });
        Ok((record, text))
    }

    /// Gives whether `run.json` still had this `text`.
    fn swap(&mut self, text: Text, record: Record) -> Result<bool, Failure> {
        let path = self.folders.entry(RECORD);
        let nonce = RandomState::new().hash_one(()) as u32;
        let json = serde_json::to_vec(&Written { record, nonce }).map_err(Failure::other)?;
        let swapped = store::of(&path).swap(&path, text.as_deref(), &json);
        let is_done = swapped.map_err(cannot("write", &path))?;
        if is_done {
            self.record = record;
        }
        Ok(is_done)
    }

    pub fn taken_over(&self) -> Failure {
        let output = self.folders.output().display();
        Failure::other(format!("{output} was taken over by a newer coordinator or another job"))
    }

    fn emptied(&self) -> Failure {
        Failure::usage(format!(
            "the job has been running, but {} is now empty; keep `output` where it outlasts a server, in S3 or a shared folder. To start from nothing, stop all of the job's processes first",
            self.folders.output().display()
        ))
    }
}

pub(super) fn generation_of(checkpoint: &str) -> Option<u64> {
    checkpoint.split('-').next()?.parse().ok()
}
