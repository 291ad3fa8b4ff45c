//! The disk tier: an embedded store for the rows that do not fit in memory. It is scratch space;
//! only checkpoints outlive a process.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use fjall::compaction::Leveled;
use fjall::config::{
    BlockSizePolicy, BloomConstructionPolicy, FilterPolicy, FilterPolicyEntry, PartitioningPolicy,
    PinningPolicy, RestartIntervalPolicy,
};
use fjall::{Database, Keyspace, KeyspaceCreateOptions};

use super::life::Fate;
use super::rows::Rows;
use super::slabs::prefetch;
use crate::error::SavedError;
use crate::hash::{mix, sort_key};
use crate::record::{Head, Row, Stage};

/// A value is a checkpoint's record behind one word: the period of its last change, and its stage.
const STAGE_BITS: u32 = 2;
/// With this many files unmerged, writing waits for the store, though only so long.
const MOST_UNMERGED: usize = 64;
const LONGEST_WAIT: Duration = Duration::from_secs(10);
/// The filter takes this fraction of the memory that its table keeps at the first overflow.
const FILTER_SHARE: usize = 4;
/// The store's own count. Each level that holds rows costs every read a look, so they grow steeply.
const LEVELS: usize = 7;
const LEVEL_RATIO: f32 = 20.0;

/// One server's store, which its tables share. Its folder goes when they do.
#[derive(Clone)]
pub struct DiskTier {
    database: Database,
    folder: Arc<Path>,
    keyspaces: Arc<AtomicU64>,
    /// About what one overflow writes; the first level holds four.
    file_bytes: u64,
}

/// One table's rows on disk. A row may also be in memory, and that copy is then the newer.
pub(super) struct ColdRows {
    tier: DiskTier,
    keyspace: Keyspace,
    /// A Bloom filter of one word a key, which spares new keys a search of the disk.
    filter: Vec<u64>,
    /// Checkpoints begun so far, plus one. Rows unchanged since the last have a lower one.
    period: u32,
}

type Write<'a> = dyn FnMut(u64, &[u8]) -> Result<(), SavedError> + 'a;

/// Rows on their way to disk, which must come in order.
pub(super) struct Batch<'a> {
    write: &'a mut Write<'a>,
    period: u32,
    value: Vec<u8>,
}

/// The rows as they were when it was made.
pub(super) struct Scan {
    entries: fjall::Iter,
    tier: DiskTier,
    period: u32,
}

impl DiskTier {
    /// `folder` must be empty or absent.
    pub fn open(folder: PathBuf, cache_bytes: u64) -> Result<Self, SavedError> {
        let builder = Database::builder(&folder).cache_size(cache_bytes).worker_threads(1);
        let database = builder.manual_journal_persist(true).temporary(true).open();
        let database = database.map_err(|error| failure(&folder, error))?;
        Ok(Self {
            database,
            folder: folder.into(),
            keyspaces: Arc::default(),
            file_bytes: cache_bytes.clamp(1 << 20, 256 << 20),
        })
    }

    fn new_keyspace(&self) -> Result<Keyspace, SavedError> {
        // Nothing that grows with the table is pinned in memory, or has to be read whole. The last
        // level's filter would not fit in the cache, and ours stands in for it.
        let options = || {
            let mut filters =
                [FilterPolicyEntry::Bloom(BloomConstructionPolicy::BitsPerKey(10.0)); LEVELS];
            filters[LEVELS - 1] = FilterPolicyEntry::None;
            let merging = Leveled::default()
                .with_table_target_size(self.file_bytes)
                .with_level_ratio_policy(vec![LEVEL_RATIO]);
            KeyspaceCreateOptions::default()
                .index_block_pinning_policy(PinningPolicy::all(false))
                .filter_block_pinning_policy(PinningPolicy::all(false))
                .index_block_partitioning_policy(PartitioningPolicy::all(true))
                .filter_block_partitioning_policy(PartitioningPolicy::all(true))
                .filter_policy(FilterPolicy::new(filters))
                .data_block_size_policy(BlockSizePolicy::all(2048))
                .data_block_restart_interval_policy(RestartIntervalPolicy::all(4))
                .compaction_strategy(Arc::new(merging))
                .max_memtable_size(1 << 18)
        };
        let name = self.keyspaces.fetch_add(1, Relaxed).to_string();
        self.database.keyspace(&name, options).map_err(self.failed())
    }

    fn failed(&self) -> impl Fn(fjall::Error) -> SavedError {
        |error| failure(&self.folder, error)
    }
}

fn failure(folder: &Path, error: fjall::Error) -> SavedError {
    let source = match error {
        fjall::Error::Io(error) | fjall::Error::Storage(fjall::LsmError::Io(error)) => error,
        fjall::Error::Poisoned => io::Error::other("merging its files failed; is the disk full?"),
        error => io::Error::other(error),
    };
    SavedError::io("use the disk tier in", folder)(source)
}

impl ColdRows {
    pub fn discard(self) -> Result<(), SavedError> {
        self.tier.database.delete_keyspace(self.keyspace).map_err(self.tier.failed())
    }

    pub fn new(tier: &DiskTier) -> Result<Self, SavedError> {
        Ok(Self {
            tier: tier.clone(),
            keyspace: tier.new_keyspace()?,
            filter: Vec::new(),
            period: 1,
        })
    }

    pub fn bytes(&self) -> usize {
        8 * self.filter.len()
    }

    pub fn is_used(&self) -> bool {
        !self.filter.is_empty()
    }

    pub fn begin_use(&mut self, table_bytes: usize) {
        if !self.is_used() {
            self.filter = vec![0; (table_bytes / FILTER_SHARE / 8).max(1)];
        }
    }

    pub fn prefetch(&self, hash: u64) {
        prefetch(&self.filter[filter_bits(&self.filter, hash).0]);
    }

    pub fn get<'a>(
        &self,
        key: u64,
        hash: u64,
        is_managed: bool,
        words: &'a mut Vec<f32>,
    ) -> Result<Option<Row<'a>>, SavedError> {
        let (word, bits) = filter_bits(&self.filter, hash);
        if self.filter[word] & bits != bits {
            return Ok(None);
        }
        let value = self.keyspace.get(disk_key(key)).map_err(self.tier.failed())?;
        let Some(value) = value else { return Ok(None) };
        let (_, stage, record) = split(&value);
        words.resize(record.len() / 4, 0.0);
        bytemuck::cast_slice_mut(words).copy_from_slice(record);
        Ok(Some(Row::decode(is_managed, stage, words)))
    }

    pub fn remove(&self, key: u64) -> Result<(), SavedError> {
        if self.is_used() {
            self.keyspace.remove(disk_key(key)).map_err(self.tier.failed())
        } else {
            Ok(())
        }
    }

    /// Writes one sorted file, past the store's log and its buffers.
    pub fn write(
        &mut self,
        fill: impl FnOnce(&mut Batch) -> Result<(), SavedError>,
    ) -> Result<(), SavedError> {
        let deadline = Instant::now() + LONGEST_WAIT;
        while self.keyspace.l0_table_count() > MOST_UNMERGED && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(5));
        }
        let failed = self.tier.failed();
        let mut file = self.keyspace.start_ingestion().map_err(&failed)?;
        let mut write = |key: u64, value: &[u8]| {
            let (word, bits) = filter_bits(&self.filter, mix(key));
            self.filter[word] |= bits;
            file.write(disk_key(key), value).map_err(&failed)
        };
        fill(&mut Batch { write: &mut write, period: self.period, value: Vec::new() })?;
        file.finish().map_err(failed)
    }

    /// A checkpoint's scan also begins the next period.
    pub fn scan(&mut self, is_checkpoint: bool) -> Scan {
        let scan =
            Scan { entries: self.keyspace.iter(), tier: self.tier.clone(), period: self.period };
        self.period += u32::from(is_checkpoint);
        scan
    }

    /// Edits every row of a managed table. If `changes_all`, they move to new files, which frees
    /// the room of old copies; only then may a row go.
    pub fn sweep(
        &mut self,
        changes_all: bool,
        edit: impl Fn(&mut Head, Stage) -> Fate,
    ) -> Result<(), SavedError> {
        let mut scan = self.scan(false);
        let mut old = None;
        if changes_all {
            old = Some(std::mem::replace(&mut self.keyspace, self.tier.new_keyspace()?));
            self.filter.fill(0);
        }
        self.write(|batch| {
            while let Some(written) = scan.next(|_, stage, record| {
                let (before, floats) = record.split_at(size_of::<Head>());
                let mut head: Head = bytemuck::pod_read_unaligned(before);
                let (stage, floats) = match edit(&mut head, stage) {
                    Fate::Stays if !changes_all && bytemuck::bytes_of(&head) == before => {
                        return Ok(());
                    }
                    Fate::Stays => (stage, floats),
                    Fate::LosesWeights => (Stage::Bare, &[][..]),
                    Fate::Goes => return Ok(()),
                };
                batch.add_with(head.key, stage, true, |value| {
                    value.extend_from_slice(bytemuck::bytes_of(&head));
                    value.extend_from_slice(floats);
                })
            })? {
                written?;
            }
            Ok(())
        })?;
        drop(scan);
        old.map_or(Ok(()), |old| {
            self.tier.database.delete_keyspace(old).map_err(self.tier.failed())
        })
    }
}

impl Batch<'_> {
    pub fn add(&mut self, rows: &Rows, row: u32) -> Result<(), SavedError> {
        let record = |value: &mut Vec<u8>| rows.write_record(row, true, value);
        self.add_with(rows.slabs.key(row), rows.shape.stage, rows.is_changed(row), record)
    }

    fn add_with(
        &mut self,
        key: u64,
        stage: Stage,
        is_changed: bool,
        record: impl FnOnce(&mut Vec<u8>),
    ) -> Result<(), SavedError> {
        let period = if is_changed { self.period } else { 0 };
        self.value.clear();
        self.value.extend((period << STAGE_BITS | stage as u32).to_le_bytes());
        record(&mut self.value);
        (self.write)(key, &self.value)
    }
}

impl Scan {
    /// Shows the next row: whether it changed since the checkpoint before, its stage, its record.
    pub fn next<T>(
        &mut self,
        visit: impl FnOnce(bool, Stage, &[u8]) -> T,
    ) -> Result<Option<T>, SavedError> {
        let Some(entry) = self.entries.next() else { return Ok(None) };
        let value = entry.value().map_err(self.tier.failed())?;
        let (period, stage, record) = split(&value);
        Ok(Some(visit(period == self.period, stage, record)))
    }
}

fn disk_key(key: u64) -> [u8; 8] {
    sort_key(key).to_be_bytes()
}

/// The store checks what it reads, so a value is one that was written here.
fn split(value: &[u8]) -> (u32, Stage, &[u8]) {
    let tag: u32 = bytemuck::pod_read_unaligned(&value[..4]);
    (tag >> STAGE_BITS, Stage::ALL[(tag % (1 << STAGE_BITS)) as usize], &value[4..])
}

/// Words follow the order of the keys, so that a sorted batch fills them one after another.
fn filter_bits(filter: &[u64], hash: u64) -> (usize, u64) {
    let word = (u128::from(crate::hash::below_shard(hash)) * filter.len() as u128) >> 64;
    (
        word as usize,
        [0, 6, 12, 18].into_iter().fold(0, |bits, shift| bits | 1 << (hash >> shift & 63)),
    )
}
