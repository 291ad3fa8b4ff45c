//! All of a server's writing, as jobs that run one after another away from the training.

use std::path::PathBuf;

use oarlock_coordinator::{Output, OutputEvent, OutputJob};
use oarlock_storage::failure;
use oarlock_storage::saved::{Block, Compact, PartInfo, PartWriter, TableInfo};
use oarlock_wire::Failure;

pub struct Disk {
    /// On server 0 of a job.
    output: Option<Output>,
    /// The number and writer of the part being written. After an error, its other blocks are dropped.
    part: Option<(u64, PartWriter)>,
}

#[derive(Debug)]
pub enum DiskJob {
    BeginPart {
        number: u64,
        folder: PathBuf,
        server: usize,
        compact: Option<(Compact, Vec<TableInfo>)>,
    },
    WriteBlock(Block),
    FinishPart,
    Output(OutputJob),
}

#[derive(Debug)]
pub enum DiskEvent {
    Part(PartEvent),
    Output(OutputEvent),
}

/// Of the part with this number: `None` after each block, and then what was written.
#[derive(Debug)]
pub struct PartEvent(pub(crate) u64, pub(crate) Result<Option<PartInfo>, Failure>);

impl Disk {
    pub(crate) fn new(output: Option<Output>) -> Self {
        Self { output, part: None }
    }

    pub fn run(&mut self, job: DiskJob) -> Option<DiskEvent> {
        let (number, outcome) = match job {
            DiskJob::Output(job) => return self.output.as_mut()?.run(job).map(DiskEvent::Output),
            DiskJob::BeginPart { number, folder, server, compact } => {
                self.part = None;
                let created = PartWriter::create(&folder, server).map(|it| it.compacting(compact));
                (number, Err(created.map(|writer| self.part = Some((number, writer))).err()?))
            }
            DiskJob::WriteBlock(block) => {
                let (number, mut writer) = self.part.take()?;
                let written = writer.write(&block);
                self.part = written.is_ok().then_some((number, writer));
                (number, written.map(|()| None))
            }
            DiskJob::FinishPart => {
                let (number, writer) = self.part.take()?;
                (number, writer.finish().map(Some))
            }
        };
        Some(DiskEvent::Part(PartEvent(number, outcome.map_err(failure))))
    }
}
