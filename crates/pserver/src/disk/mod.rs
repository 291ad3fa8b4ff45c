//! All of a server's writing, as jobs that run one after another away from the training.

mod checkpoints;
mod folders;
mod published;
mod records;
mod run;

use std::path::PathBuf;

pub(crate) use checkpoints::DAY;
pub use checkpoints::{began_caching_parquet, go_back, saved_features, saved_setting};
pub(crate) use folders::{Folders, discard};
use oarlock_status::Status;
use oarlock_table::saved::{Block, Manifest, PartWriter, SavedError, Version};
use oarlock_wire::Failure;
use oarlock_wire::proto::PartWritten;
pub(crate) use published::Draft;
pub use published::Mirror;
pub(crate) use run::{OpenRequest, Opened};

use self::run::Run;
use crate::ServerConfig;

pub struct Disk {
    run: Run,
    /// The part being written. After an error, the rest of its blocks are dropped.
    part: Option<(String, PartWriter)>,
}

#[derive(Debug)]
pub struct DiskJob(pub(crate) Job);

#[derive(Debug)]
pub struct DiskEvent(pub(crate) Outcome);

#[derive(Debug)]
pub(crate) enum Job {
    BeginPart { name: String, folder: PathBuf, server: usize },
    WriteBlock(Block),
    FinishPart,

    // The rest are the coordinator's.
    Open(Box<OpenRequest>),
    SetAsideDamaged(Vec<String>),
    BeginTraining { job_file: String },
    RecordMetrics(serde_json::Value),
    Report(Box<Status>),
    Complete { name: String, target: Target, manifest: Box<Manifest>, restarts: u64 },
    Finish { summary: String, has_model: bool },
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
    BlockWritten(String),
    PartWritten(String, Result<PartWritten, Failure>),
    Opened(Box<Opened>),
    /// An increment or a delta is not whole if what it builds on has gone.
    Completed {
        name: String,
        is_whole: bool,
        version: Option<Version>,
    },
    Finished,
    Failed(Failure),
}

impl DiskJob {
    pub(crate) fn begin_part(name: String, folder: PathBuf, server: usize) -> Self {
        Self(Job::BeginPart { name, folder, server })
    }

    pub(crate) fn begins_part(&self) -> bool {
        matches!(self.0, Job::BeginPart { .. })
    }

    pub(crate) fn write_block(block: Block) -> Self {
        Self(Job::WriteBlock(block))
    }

    pub(crate) fn finish_part() -> Self {
        Self(Job::FinishPart)
    }
}

impl Disk {
    pub fn new(config: &ServerConfig) -> Self {
        Self { run: Run::new(config.clone()), part: None }
    }

    pub fn run(&mut self, DiskJob(job): DiskJob) -> Option<DiskEvent> {
        let part_failed = |name, error| Ok(Some(Outcome::PartWritten(name, Err(failure(error)))));
        let outcome = match job {
            Job::BeginPart { name, folder, server } => {
                self.part = None;
                match PartWriter::create(&folder, server) {
                    Ok(writer) => {
                        self.part = Some((name, writer));
                        Ok(None)
                    }
                    Err(error) => part_failed(name, error),
                }
            }
            Job::WriteBlock(block) => {
                let (name, mut writer) = self.part.take()?;
                match writer.write(&block) {
                    Ok(()) => {
                        Ok(Some(Outcome::BlockWritten(self.part.insert((name, writer)).0.clone())))
                    }
                    Err(error) => part_failed(name, error),
                }
            }
            Job::FinishPart => {
                let (name, writer) = self.part.take()?;
                let written = writer.finish().map(|info| PartWritten {
                    name: name.clone(),
                    bytes: info.bytes,
                    checksum: info.checksum,
                });
                Ok(Some(Outcome::PartWritten(name, written.map_err(failure))))
            }
            Job::Open(request) => {
                self.run.open(&request).map(|opened| Some(Outcome::Opened(opened.into())))
            }
            Job::SetAsideDamaged(names) => self.run.set_aside_damaged(&names).map(|()| None),
            Job::BeginTraining { job_file } => self.run.begin_training(&job_file).map(|()| None),
            Job::RecordMetrics(line) => self.run.records.add(&line).map(|()| None),
            Job::Report(status) => {
                self.run.records.report(&status);
                Ok(None)
            }
            Job::Complete { name, target, manifest, restarts } => {
                self.run.complete(name, target, &manifest, restarts).map(Some)
            }
            Job::Finish { summary, has_model } => {
                self.run.finish(&summary, has_model).map(|()| Some(Outcome::Finished))
            }
        };
        outcome.unwrap_or_else(|failure| Some(Outcome::Failed(failure))).map(DiskEvent)
    }
}

pub(crate) fn failure(error: SavedError) -> Failure {
    match error {
        SavedError::OtherModel { .. } => {
            Failure::usage(format!("{error}; {}", crate::coordinator::START_ANEW))
        }
        _ => Failure::other(error),
    }
}
