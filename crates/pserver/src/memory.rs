//! Keeps a server within its memory limit.

use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::{fs, io};

use bytesize::ByteSize;
use oarlock_status::Figure;
use oarlock_storage::saved::SavedError;
use oarlock_table::{DiskTier, SparseTable, make_room};
use oarlock_wire::Failure;

const MIB: u64 = 1 << 20;
/// The program, its threads and links, and the blocks of a save on their way to the disk.
const PROCESS_BYTES: u64 = 20 * MIB;
/// The disk tier's buffers for the files that it is writing, reading and merging.
const TIER_BYTES: u64 = 6 * MIB;
const LEAST_FOR_ROWS: u64 = MIB;
/// Weights, their state, a message of them, a mean of gradients, and a checkpoint's copy.
const DENSE_COPIES: u64 = 8;
/// Old rows that updates may set aside for a checkpoint before they wait for the disk.
const MAX_BACKLOG_BYTES: u64 = 32 * MIB;
/// Rows that leave a few at a time leave gaps in the heap, which only new rows can fill.
const MOST_FOR_GAPS: u64 = 4 * MIB;
/// How far below its room a load stays, where that may cost rows.
const MOST_EVICTED_FOR_STEPS: u64 = 64 * MIB;
/// Freed memory that a server without a limit keeps for its next messages.
const KEPT_BYTES: usize = 16 << 20;
/// Under a limit, freed memory goes back to the system once it is this fraction of that.
const RELEASES_PER_LIMIT: u64 = 32;

#[derive(Debug, Clone)]
pub struct MemoryLimit {
    pub bytes: u64,
    /// The part that trainers may have on its way to the server.
    pub in_flight: u64,
    pub overflow: Overflow,
}

/// What happens when the rows do not fit.
#[derive(Debug, Clone, PartialEq)]
pub enum Overflow {
    /// The coldest go to a folder in this one, whose name begins with the prefix.
    Disk {
        folder: PathBuf,
        prefix: String,
    },
    Evict,
    Stop,
}

/// A limit, less all that is not rows.
pub(crate) struct Budget {
    pub limit: MemoryLimit,
    for_rows: u64,
    /// The largest push, and the most that has been kept between two.
    message: u64,
    held: u64,
    /// The rows' bytes when they were last looked at, and the most that they have grown at once.
    last: u64,
    surge: u64,
    /// By rows that have left since memory last went back to the system.
    freed: Cell<u64>,
}

impl MemoryLimit {
    pub fn new(bytes: u64, overflow: Overflow) -> Self {
        Self { bytes, in_flight: bytes / 8, overflow }
    }

    /// Refuses a limit that leaves no room for rows beside this many dense weights.
    pub fn check(&self, dense_weights: usize) -> Result<(), Failure> {
        let fits = |bytes| Self { bytes, ..self.clone() }.for_rows(dense_weights) >= LEAST_FOR_ROWS;
        if fits(self.bytes) {
            return Ok(());
        }
        let least = (1..).map(|mib| mib * MIB).find(|&bytes| fits(bytes)).unwrap_or_default();
        Err(Failure::usage(format!(
            "`memory_limit` is {}, but a server of this model needs {} before it holds any rows; raise it",
            ByteSize(self.bytes),
            ByteSize(least)
        )))
    }

    fn for_rows(&self, dense_weights: usize) -> u64 {
        let tier = match self.overflow {
            // And the index of a file that is being written.
            Overflow::Disk { .. } => TIER_BYTES + self.bytes / 16,
            _ => 0,
        };
        // The allocator's gaps, and the lists that choose and sort rows.
        let slack = self.bytes / 16;
        let dense = DENSE_COPIES * 4 * dense_weights as u64;
        self.bytes.saturating_sub(PROCESS_BYTES + tier + slack + dense + self.backlog_bytes())
    }

    fn backlog_bytes(&self) -> u64 {
        MAX_BACKLOG_BYTES.min(self.bytes / 32)
    }

    /// Clears away what this server's earlier processes and generations left.
    pub(crate) fn open_tier(
        &self,
        server: usize,
        generation: u64,
    ) -> Result<Option<DiskTier>, SavedError> {
        let Overflow::Disk { folder, prefix } = &self.overflow else { return Ok(None) };
        let prefix = format!("{prefix}-server-{server}-");
        clear(folder, &prefix).map_err(SavedError::io("use the disk tier in", folder))?;
        DiskTier::open(folder.join(format!("{prefix}{generation}"))).map(Some)
    }
}

fn clear(folder: &Path, prefix: &str) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.file_name().to_str().is_some_and(|name| name.starts_with(prefix)) {
            oarlock_storage::discard(&entry.path());
        }
    }
    Ok(())
}

pub(crate) fn backlog_limit(limit: Option<&MemoryLimit>) -> usize {
    limit.map_or(MAX_BACKLOG_BYTES, MemoryLimit::backlog_bytes) as usize
}

impl Budget {
    pub fn new(limit: MemoryLimit, dense_weights: usize) -> Self {
        Self {
            for_rows: limit.for_rows(dense_weights),
            limit,
            message: 0,
            held: 0,
            last: u64::MAX,
            surge: 0,
            freed: Cell::new(0),
        }
    }

    pub fn set_dense_weights(&mut self, dense_weights: usize) {
        self.for_rows = self.limit.for_rows(dense_weights);
    }

    /// The most bytes of rows that it can keep, unless a disk tier takes the rest.
    pub fn capacity(&self) -> Option<u64> {
        (!matches!(self.limit.overflow, Overflow::Disk { .. })).then(|| self.room())
    }

    /// Rows that come in bulk say nothing of how fast training makes them.
    pub fn forget_size(&mut self) {
        self.last = u64::MAX;
    }

    pub fn note_message(&mut self, bytes: usize) {
        self.message = self.message.max(bytes as u64);
    }

    pub fn note_held(&mut self, bytes: usize) {
        self.held = self.held.max(bytes as u64);
    }

    /// For requests of any size, of which a large one must not have later ones refused.
    pub fn note_passing(&mut self, bytes: usize) {
        self.message = self.message.max(bytes as u64).min(self.for_rows / 8);
    }

    pub fn note_growth(&mut self, tables: &[SparseTable]) {
        let bytes = bytes_of(tables);
        self.surge = self.surge.max(bytes.saturating_sub(self.last));
        self.last = bytes;
    }

    /// Whether steps take so much of the limit that no memory may be spent on speed.
    pub fn has_large_steps(&self) -> bool {
        self.for_steps() > self.limit.in_flight
    }

    pub fn is_exceeded(&self, tables: &[SparseTable]) -> bool {
        bytes_of(tables) > self.room()
    }

    /// Fails with `NoRoom` if the rows do not fit and none may leave, or if one step does not fit.
    pub fn enforce(&self, tables: &mut [SparseTable]) -> Result<(), SavedError> {
        let for_gaps = match self.limit.overflow {
            Overflow::Disk { .. } => MOST_FOR_GAPS.min(self.room() / 4),
            _ => 0,
        };
        self.keep_within(self.room() - for_gaps, tables)
    }

    /// Likewise during a load. What the steps need is not known yet, so it leaves them some room.
    pub fn enforce_while_loading(&self, tables: &mut [SparseTable]) -> Result<(), SavedError> {
        let for_steps = match self.limit.overflow {
            Overflow::Disk { .. } => self.room() / 4,
            Overflow::Evict => MOST_EVICTED_FOR_STEPS.min(self.room() / 4),
            Overflow::Stop => 0,
        };
        self.keep_within(self.room() - for_steps, tables)
    }

    fn keep_within(&self, room: u64, tables: &mut [SparseTable]) -> Result<(), SavedError> {
        let (bytes, limit) = (bytes_of(tables), ByteSize(self.limit.bytes));
        // The estimate is generous, so it may eat into the slack.
        if self.for_steps() > self.for_rows + self.limit.bytes / 8 {
            return Err(SavedError::NoRoom(format!(
                "a step's messages and rows take about {}, but `memory_limit` ({limit}) leaves them {}; raise it, add servers, or lower train.batch_size or train.lanes (in geo, k_steps)",
                ByteSize(self.for_steps()),
                ByteSize(self.for_rows)
            )));
        }
        if bytes <= room {
            return Ok(());
        }
        if self.limit.overflow == Overflow::Stop {
            return Err(SavedError::NoRoom(format!(
                "its rows have reached `memory_limit` ({limit}); raise it, add servers, or set `table.when_full` to \"disk\" or \"evict\""
            )));
        }
        // With no disk tier, a checkpoint needs room in which training can go on meanwhile.
        let spare = if self.limit.overflow == Overflow::Evict { room / 5 } else { 0 };
        make_room(tables, (room - spare) as usize)?;
        self.freed.update(|freed| freed + bytes.saturating_sub(bytes_of(tables)));
        if self.freed.get() >= self.limit.bytes / RELEASES_PER_LIMIT {
            self.freed.set(0);
            release_freed_memory();
        }
        Ok(())
    }

    fn room(&self) -> u64 {
        self.for_rows.saturating_sub(self.for_steps()).max(LEAST_FOR_ROWS)
    }

    /// A push is also held as frames and as aligned copies, and its pull's answer is as large.
    fn for_steps(&self) -> u64 {
        4 * self.message + self.held + self.surge
    }
}

/// The rows in memory, and their bytes.
pub(crate) fn size_of_tables(tables: &[SparseTable]) -> (u64, u64) {
    (tables.iter().map(|table| table.rows() as u64).sum(), bytes_of(tables))
}

pub(crate) fn table_figures((rows, bytes): (u64, u64)) -> [Figure; 2] {
    [
        Figure::Gauge("server_rows", "Rows in memory", rows as f64),
        Figure::Gauge("server_table_bytes", "The memory of its tables", bytes as f64),
    ]
}

fn bytes_of(tables: &[SparseTable]) -> u64 {
    tables.iter().map(|table| table.bytes() as u64).sum()
}

/// glibc gives the top of its heap back to the system after each large message, and the next one
/// pays a page fault for every 4 KiB. It keeps twice the largest block that has been freed, so one
/// is freed here, untouched. `scripts/bench replicas` shows the gain.
pub(crate) fn keep_freed_memory() {
    drop(std::hint::black_box(Vec::<u8>::with_capacity(KEPT_BYTES / 2)));
}

// glibc keeps what is freed for the thread that first took it, so rows that move between threads
// would hold their memory twice. `scripts/bench disk` shows the peak.
#[allow(unsafe_code)]
pub(crate) fn release_freed_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    {
        // SAFETY: it takes no pointer, and only gives pages that hold no allocation back to the system.
        let trim = || _ = unsafe { libc::malloc_trim(0) };
        // If another allocator is preloaded, the first call sets up glibc's own, with no lock.
        static FIRST: std::sync::Once = std::sync::Once::new();
        FIRST.call_once(trim);
        trim();
    }
}
