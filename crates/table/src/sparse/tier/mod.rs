//! The disk tier, for the rows that do not fit in memory. It is scratch space; only checkpoints
//! outlive a process.
//!
//! Rows leave memory by the million and in order, and nothing need survive a crash. So a table's
//! rows are a few sorted files, called runs, with no log. A general store costs several times as
//! much for each row, which `scripts/bench disk` shows.

mod index;
mod merge;
mod run;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::RecvTimeoutError;
use std::time::Duration;
use std::{fs, io};

use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use self::index::Index;
use self::merge::{Merge, Merged, Merger};
use self::run::{Entry, Lengths, Run, Sorted, Writer};
use super::Spec;
use super::life::Fate;
use super::rows::Rows;
use crate::error::SavedError;
use crate::hash::sort_key;
use crate::record::{Head, Row, Stage};

/// The fewest runs that are worth a merge.
const FEWEST_MERGED: usize = 5;
/// With this many runs, writing waits for the merge, though only so long.
const MOST_RUNS: usize = 24;
const LONGEST_WAIT: Duration = Duration::from_secs(10);
/// Indexes may take this fraction of a table's memory, and as much again while they are merged.
const INDEX_SHARE: usize = 6;
const MOST_DELETIONS_IN_MEMORY: usize = 16 * 1024;
/// After a read has waited for the disk, that counts as slow until so many others have not.
const READS_TO_BE_FAST: usize = 1 << 16;

/// One server's folder, which its tables share. It goes when they do.
#[derive(Clone)]
pub struct DiskTier {
    folder: Arc<Folder>,
    merger: Merger,
}

struct Folder(PathBuf);

/// One table's rows on disk. A row may also be in memory, and that copy is then the newer.
pub(super) struct ColdRows {
    /// Oldest first. A key's newest entry counts.
    runs: Vec<Run>,
    /// A still newer one, which later partitions' rows may yet join.
    open: Option<Batch>,
    reads_since_wait: AtomicUsize,
    /// Keys that are deleted, and not yet in a run, by their sort key.
    deletions: BTreeMap<u64, u64>,
    merge: Option<Merge>,
    lengths: Lengths,
    is_managed: bool,
    /// The most for all runs' indexes, or 0 until the table first overflows.
    index_bytes: usize,
    /// Checkpoints begun so far, plus one. Rows unchanged since the last have a lower one.
    period: u32,
    tier: DiskTier,
}

/// Rows on their way to disk, which must come in order.
pub(super) struct Batch {
    writer: Writer,
    period: u32,
    /// The rows and the bytes that its index was made for.
    room: (usize, usize),
}

/// The rows as they were when it was made.
pub(super) struct Scan {
    entries: Merged,
    period: u32,
    folder: Arc<Folder>,
}

/// As far as the process may. Gives the limit then.
pub fn raise_open_files_limit() -> u64 {
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).ok();
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}

impl DiskTier {
    /// `folder` must be empty or absent.
    pub fn open(folder: PathBuf) -> Result<Self, SavedError> {
        // Each table keeps several files open, and the usual soft limit is 1,024.
        raise_open_files_limit();
        let folder = Arc::new(Folder(folder));
        let merger = fs::create_dir_all(&folder.0).and_then(|()| Merger::start());
        Ok(Self { merger: merger.map_err(folder.failed())?, folder })
    }
}

impl Folder {
    fn failed(&self) -> impl Fn(io::Error) -> SavedError {
        |error| {
            let error = match Errno::from_io_error(&error) {
                Some(Errno::MFILE) => io::Error::other(format!("{error}; raise `ulimit -Hn`")),
                _ => error,
            };
            SavedError::io("use the disk tier in", &self.0)(error)
        }
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        // What is left goes when the next server starts.
        fs::remove_dir_all(&self.0).ok();
    }
}

impl ColdRows {
    pub fn new(tier: &DiskTier, spec: &Spec) -> Self {
        Self {
            runs: Vec::new(),
            open: None,
            reads_since_wait: READS_TO_BE_FAST.into(),
            deletions: BTreeMap::new(),
            merge: None,
            lengths: Lengths(Stage::ALL.map(|stage| spec.info("", true).record_bytes(stage))),
            is_managed: spec.policy.is_some(),
            index_bytes: 0,
            period: 1,
            tier: tier.clone(),
        }
    }

    /// With room for the index that a merge makes.
    pub fn bytes(&self) -> usize {
        2 * self.runs.iter().map(|run| run.index.bytes()).sum::<usize>()
    }

    pub fn is_used(&self) -> bool {
        self.index_bytes > 0
    }

    /// With rows that several runs hold counted as often.
    pub fn entries(&self) -> usize {
        self.newest_first().map(|(sorted, _)| sorted.entries).sum()
    }

    /// Whether its files have lately been missing from the page cache.
    pub fn is_slow(&self) -> bool {
        self.reads_since_wait.load(Relaxed) < READS_TO_BE_FAST
    }

    /// At each overflow, with the table's share of the memory.
    pub fn set_room(&mut self, table_bytes: usize) {
        self.index_bytes = (table_bytes / INDEX_SHARE).max(1);
    }

    /// Of the keys at the positions `wanted`, shows each that has a row: its position, and the row.
    /// Gives the positions of those that it has no entry for.
    pub fn get(
        &self,
        keys: &[u64],
        mut wanted: Vec<usize>,
        mut visit: impl FnMut(usize, Row),
    ) -> Result<Vec<usize>, SavedError> {
        wanted.retain(|&at| !self.deletions.contains_key(&sort_key(keys[at])));
        let mut buffer = Vec::new();
        let search = self.newest_first().try_for_each(|(sorted, index)| {
            let mut sought = index.take_located(keys, &mut wanted);
            self.reads_since_wait.fetch_add(sought.len(), Relaxed);
            // By the second turn, the disk has been working on all that are left at once.
            for waits in [false, true] {
                for (at, blocks) in std::mem::take(&mut sought) {
                    let Some(read) = sorted.read(blocks.clone(), waits, &mut buffer)? else {
                        self.reads_since_wait.store(0, Relaxed);
                        sought.push((at, blocks));
                        continue;
                    };
                    match run::find(read, self.lengths, keys[at])? {
                        Some(Entry { stage: Some(stage), record, .. }) => {
                            let record = bytemuck::cast_slice(record);
                            visit(at, Row::decode(self.is_managed, stage, record))
                        }
                        Some(_) => {}
                        None => wanted.push(at),
                    }
                }
            }
            Ok(())
        });
        search.map(|()| wanted).map_err(self.tier.folder.failed())
    }

    pub fn remove(&mut self, key: u64) -> Result<(), SavedError> {
        if self.newest_first().any(|(_, index)| index.may_have(key)) {
            self.deletions.insert(sort_key(key), key);
        }
        if self.deletions.len() < MOST_DELETIONS_IN_MEMORY {
            Ok(())
        } else {
            self.write(0, |_| Ok(()))
        }
    }

    /// Adds one run, of at most so many rows.
    pub fn write(
        &mut self,
        rows: usize,
        fill: impl FnOnce(&mut Batch) -> io::Result<()>,
    ) -> Result<(), SavedError> {
        self.close().map_err(self.tier.folder.failed())?;
        self.append(rows, true, fill)
    }

    /// Adds rows that follow those of the last call, unless that one `is_last`. A run begins with
    /// room for so many rows.
    pub fn append(
        &mut self,
        rows: usize,
        is_last: bool,
        fill: impl FnOnce(&mut Batch) -> io::Result<()>,
    ) -> Result<(), SavedError> {
        let append = || {
            let is_outgrown = |it: &Batch| rows > 2 * it.room.0 || self.index_bytes > 2 * it.room.1;
            // These rows must be newer than the deletions.
            if !self.deletions.is_empty() || self.open.as_ref().is_some_and(is_outgrown) {
                self.close()?;
                self.tidy()?;
            }
            let batch = self.open.take().map_or_else(|| self.batch(rows), Ok)?;
            let batch = self.open.insert(batch);
            fill(batch)?;
            if is_last { self.close().and_then(|()| self.tidy()) } else { batch.writer.flush() }
        };
        append().map_err(self.tier.folder.failed())
    }

    /// Takes the result of a merge that has ended, so that reads look at fewer runs.
    pub fn poll(&mut self) -> Result<(), SavedError> {
        let polled = self.end_merge(Duration::ZERO).and_then(|has_ended| match has_ended {
            true => self.tidy(),
            false => Ok(()),
        });
        polled.map_err(self.tier.folder.failed())
    }

    /// If `only_changed`, it may pass over rows that have not changed in this period.
    pub fn scan(&mut self, only_changed: bool) -> Result<Scan, SavedError> {
        self.close().map_err(self.tier.folder.failed())?;
        let is_old = |run: &&Run| only_changed && run.sorted.newest_period < self.period;
        let runs = &self.runs[self.runs.iter().take_while(is_old).count()..];
        let (entries, folder) = (Merged::new(runs, self.lengths), self.tier.folder.clone());
        Ok(Scan { entries, period: self.period, folder })
    }

    /// Once a checkpoint has its scan.
    pub fn begin_period(&mut self) {
        self.period += 1;
    }

    /// Edits every row of a managed table. If `changes_all`, they move to one new run, which frees
    /// the room of old copies; only then may a row go.
    pub fn sweep(
        &mut self,
        changes_all: bool,
        edit: impl Fn(&mut Head, Stage) -> Fate,
    ) -> Result<(), SavedError> {
        let (mut entries, rows) = (self.scan(false)?.entries, self.entries());
        self.merge.take_if(|_| changes_all);
        let edited = self.new_run(rows, |Batch { writer, period, .. }| {
            while let Some(Entry { stage, record, .. }) = entries.next()? {
                let Some(stage) = stage else { continue };
                let (before, floats) = record.split_at(size_of::<Head>());
                let mut head: Head = bytemuck::pod_read_unaligned(before);
                let (stage, floats) = match edit(&mut head, stage) {
                    Fate::Stays if !changes_all && bytemuck::bytes_of(&head) == before => continue,
                    Fate::Stays => (stage, floats),
                    Fate::LosesWeights => (Stage::Bare, &[][..]),
                    Fate::Goes => continue,
                };
                writer.add(head.key, (*period, Some(stage)), |record| {
                    record.extend_from_slice(bytemuck::bytes_of(&head));
                    record.extend_from_slice(floats);
                })?;
            }
            Ok(())
        });
        let swept = edited.and_then(|run| {
            self.runs.retain(|_| !changes_all);
            self.runs.extend(run);
            self.tidy()
        });
        swept.map_err(self.tier.folder.failed())
    }

    fn writer(&self, entries: usize) -> io::Result<Writer> {
        Writer::new(&self.tier.folder.0, Index::new(entries, self.index_bytes))
    }

    fn batch(&self, entries: usize) -> io::Result<Batch> {
        let room = (entries, self.index_bytes);
        Ok(Batch { writer: self.writer(entries)?, period: self.period, room })
    }

    fn newest_first(&self) -> impl Iterator<Item = (&Sorted, &Index)> {
        let open = self.open.iter().map(|batch| (&batch.writer.sorted, &batch.writer.index));
        open.chain(self.runs.iter().rev().map(|run| (&*run.sorted, &run.index)))
    }

    fn new_run(
        &self,
        entries: usize,
        fill: impl FnOnce(&mut Batch) -> io::Result<()>,
    ) -> io::Result<Option<Run>> {
        let mut batch = self.batch(entries)?;
        fill(&mut batch)?;
        batch.writer.finish()
    }

    /// Ends the open run, and writes the deletions after it.
    fn close(&mut self) -> io::Result<()> {
        if let Some(batch) = self.open.take() {
            self.runs.extend(batch.writer.finish()?);
        }
        if !self.deletions.is_empty() {
            let run = self.new_run(self.deletions.len(), |batch| {
                self.deletions.values().try_for_each(|key| {
                    batch.writer.copy(Entry { period: 0, stage: None, record: &key.to_le_bytes() })
                })
            })?;
            self.runs.extend(run);
            self.deletions.clear();
        }
        Ok(())
    }

    /// Keeps the runs few, and their indexes within their share.
    fn tidy(&mut self) -> io::Result<()> {
        self.end_merge(if self.runs.len() > MOST_RUNS { LONGEST_WAIT } else { Duration::ZERO })?;
        // The largest gives up the most for each read that it adds.
        while self.bytes() > 2 * self.index_bytes
            && let Some(run) = self.runs.iter_mut().max_by_key(|run| run.index.bytes())
            && run.index.shrink()
        {}
        // A run joins the newer ones once they are as large, so a row is merged about once each
        // time that the table doubles.
        let (mut first, mut newer) = (self.runs.len(), 0);
        for run in self.runs.iter().rev() {
            if run.sorted.bytes > newer && self.runs.len() - first >= FEWEST_MERGED - 1 {
                break;
            }
            (first, newer) = (first - 1, newer + run.sorted.bytes);
        }
        if self.merge.is_none() && self.runs.len() - first >= FEWEST_MERGED {
            let writer =
                self.writer(self.runs[first..].iter().map(|it| it.sorted.entries).sum())?;
            let runs = (&self.runs[..], first..self.runs.len());
            self.merge = self.tier.merger.merge(runs, self.lengths, writer);
        }
        Ok(())
    }

    /// Gives whether a merge has ended within this time.
    fn end_merge(&mut self, patience: Duration) -> io::Result<bool> {
        let Some(mut merge) = self.merge.take() else { return Ok(false) };
        match merge.wait(patience) {
            Ok(run) => drop(self.runs.splice(merge.runs, run?)),
            Err(RecvTimeoutError::Timeout) => self.merge = Some(merge),
            Err(RecvTimeoutError::Disconnected) => {
                return Err(io::Error::other("merging has failed"));
            }
        }
        Ok(self.merge.is_none())
    }
}

impl Batch {
    #[inline]
    pub fn add(&mut self, rows: &Rows, row: u32) -> io::Result<()> {
        let period = if rows.is_changed(row) { self.period } else { 0 };
        let record = |record: &mut Vec<u8>| rows.write_record(row, true, record);
        self.writer.add(rows.slabs.key(row), (period, Some(rows.shape.stage)), record)
    }
}

impl Scan {
    /// Shows the next row: whether it changed since the checkpoint before, its stage, its record.
    #[inline]
    pub fn next<T>(
        &mut self,
        visit: impl FnOnce(bool, Stage, &[u8]) -> T,
    ) -> Result<Option<T>, SavedError> {
        while let Some(entry) = self.entries.next().map_err(self.folder.failed())? {
            if let Some(stage) = entry.stage {
                return Ok(Some(visit(entry.period == self.period, stage, entry.record)));
            }
        }
        Ok(None)
    }
}
