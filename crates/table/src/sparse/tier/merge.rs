//! Reads several runs as one, and makes one run of them on a thread of its own.

use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use super::run::{Entry, Lengths, Run, Sorted, Writer, next_block};
use crate::hash::sort_key;

const READ_BYTES: usize = 64 << 10;
/// A table has one merge at a time, and one that finds no room here asks again later.
const MOST_QUEUED: usize = 16;

/// Each key's newest entry, in order.
pub(super) struct Merged {
    /// Newest first, and without those that have ended.
    cursors: Vec<Cursor>,
    lengths: Lengths,
    /// The sort key that was given last.
    last: Option<u64>,
}

struct Cursor {
    sorted: Arc<Sorted>,
    buffer: Vec<u8>,
    /// Where in the file the buffer begins.
    offset: u64,
    /// What is left of the present block, in the buffer.
    entries: Range<usize>,
    /// Of the first of those.
    order: u64,
}

impl Merged {
    /// `runs` are oldest first.
    pub fn new(runs: &[Run], lengths: Lengths) -> Self {
        let cursor = |run: &Run| Cursor {
            sorted: run.sorted.clone(),
            buffer: Vec::new(),
            offset: 0,
            entries: 0..0,
            order: 0,
        };
        Self { cursors: runs.iter().rev().map(cursor).collect(), lengths, last: None }
    }

    #[inline]
    pub fn next(&mut self) -> io::Result<Option<Entry<'_>>> {
        let (mut at, mut first) = (0, None);
        while let Some(cursor) = self.cursors.get_mut(at) {
            if self.last.is_none_or(|last| last == cursor.order) && !cursor.advance(self.lengths)? {
                self.cursors.remove(at);
                continue;
            }
            if first.is_none_or(|(_, order)| cursor.order < order) {
                first = Some((at, cursor.order));
            }
            at += 1;
        }
        self.last = first.map(|(_, order)| order);
        Ok(first.map(|(at, _)| self.cursors[at].entry(self.lengths)))
    }
}

impl Cursor {
    #[inline(always)]
    fn entry(&self, lengths: Lengths) -> Entry<'_> {
        lengths.first(&self.buffer[self.entries.clone()])
    }

    /// Gives whether there is another entry.
    #[inline(always)]
    fn advance(&mut self, lengths: Lengths) -> io::Result<bool> {
        if !self.entries.is_empty() {
            self.entries.start += self.entry(lengths).bytes();
        }
        if self.entries.is_empty() && !self.next_block(lengths)? {
            return Ok(false);
        }
        self.order = sort_key(self.entry(lengths).key());
        Ok(true)
    }

    fn next_block(&mut self, lengths: Lengths) -> io::Result<bool> {
        let (mut start, longest) = (self.entries.end, lengths.block_bytes());
        let left = self.sorted.bytes - self.offset - start as u64;
        if left == 0 {
            return Ok(false);
        }
        if ((self.buffer.len() - start) as u64) < left.min(longest as u64) {
            self.offset += std::mem::take(&mut start) as u64;
            self.buffer.resize(left.min((READ_BYTES + longest) as u64) as usize, 0);
            self.sorted.file.as_file().read_exact_at(&mut self.buffer, self.offset)?;
        }
        let (entries, rest) = next_block(&self.buffer[start..])?;
        let end = self.buffer.len() - rest.len();
        self.entries = end - entries.len()..end;
        Ok(true)
    }
}

/// The one thread that merges for all of a server's tables. It ends with the last of these.
#[derive(Clone)]
pub(super) struct Merger(SyncSender<Job>);

struct Job {
    entries: Merged,
    writer: Writer,
    keeps_deletions: bool,
    is_wanted: Weak<()>,
    done: SyncSender<io::Result<Option<Run>>>,
}

/// A merge under way. Dropping it stops that.
pub(super) struct Merge {
    /// Those that it replaces.
    pub runs: Range<usize>,
    /// Behind a lock only so that threads can share the table.
    done: Mutex<Receiver<io::Result<Option<Run>>>>,
    _is_wanted: Arc<()>,
}

impl Merge {
    pub fn wait(
        &mut self,
        patience: Duration,
    ) -> Result<io::Result<Option<Run>>, RecvTimeoutError> {
        self.done.get_mut().recv_timeout(patience)
    }
}

impl Merger {
    pub fn start() -> io::Result<Self> {
        let (jobs, queue) = sync_channel(MOST_QUEUED);
        let work = move || {
            for job @ Job { .. } in queue {
                job.done.clone().send(job.run()).ok();
            }
        };
        std::thread::Builder::new().name("tier-merge".into()).spawn(work)?;
        Ok(Self(jobs))
    }

    /// Merges `all[runs]`. `None` if its queue is full.
    pub fn merge(
        &self,
        (all, runs): (&[Run], Range<usize>),
        lengths: Lengths,
        writer: Writer,
    ) -> Option<Merge> {
        let (entries, (done, result)) = (Merged::new(&all[runs.clone()], lengths), sync_channel(1));
        let (wish, keeps_deletions) = (Arc::new(()), runs.start > 0);
        let job = Job { entries, writer, keeps_deletions, is_wanted: Arc::downgrade(&wish), done };
        self.0.try_send(job).ok()?;
        Some(Merge { runs, done: result.into(), _is_wanted: wish })
    }
}

impl Job {
    fn run(mut self) -> io::Result<Option<Run>> {
        while let Some(entry) = self.entries.next()? {
            if self.is_wanted.strong_count() == 0 {
                return Ok(None);
            }
            if self.keeps_deletions || entry.stage.is_some() {
                self.writer.copy(entry)?;
            }
        }
        self.writer.finish()
    }
}
