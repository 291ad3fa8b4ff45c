//! Decides when checkpoints are due, and sees one checkpoint or model at a time onto the disk.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use oarlock_status::Checkpoint;
use oarlock_storage::checkpoints::{Chain, DAY};
use oarlock_storage::published::Draft;
use oarlock_storage::saved::{self, Manifest, PartInfo};
use oarlock_wire::proto::failure::Kind::{Permanent, Usage};
use oarlock_wire::proto::write_part::Kind;
use oarlock_wire::proto::{Compact, Export, PartWritten, ShardMap, WritePart};
use oarlock_wire::{Failure, Message};

use crate::config::CoordinatorConfig;
use crate::effects::{Job, Target};

/// A full checkpoint follows this many, or once the increments outweigh their base.
const LONGEST_CHAIN: usize = 8;
/// Short passes each end in a checkpoint, and should seldom pay for the rows that they left alone.
const LONGEST_CHAIN_OF_SHORT_PASSES: usize = 64;
/// A program's own deltas become a base after this many, as each must be read to open the last.
const MOST_DELTAS: usize = 1000;
/// After a save has failed. It doubles with each further failure.
const FIRST_BACKOFF: Duration = Duration::from_millis(250);

pub(crate) struct Saver {
    config: CoordinatorConfig,
    generation: u64,
    saves: u64,
    chain: Option<Chain>,
    /// Whether the rows' marks say what has changed since the newest of those.
    may_extend: bool,
    /// The last base that a program has exported, and the deltas after it.
    published: Vec<PathBuf>,
    /// The servers that write parts, and each shard's part unless they take turns.
    layout: (Vec<usize>, Vec<u32>),
    /// The time and step of the last checkpoint, or of the start of the pass if that is later.
    last_checkpoint: (Duration, u64),
    begun_at: Duration,
    /// Whether anything has been applied since then.
    pub is_dirty: bool,
    /// A checkpoint is due, however recent the last.
    pub is_urgent: bool,
    pub has_short_passes: bool,
    /// The day that the next checkpoint is to be kept for.
    pub day: Option<String>,
    current: Option<Save>,
    /// While saves fail: since when, and how many have.
    failing: Option<(Duration, u32)>,
    retry_at: Option<Duration>,
    /// All that have.
    pub failures: u64,
}

struct Save {
    name: String,
    kind: Kind,
    compact: Compact,
    parent: Option<String>,
    /// By server.
    parts: BTreeMap<usize, Option<PartInfo>>,
    /// When the last of them came, and whether the log has said that the manifest is slow.
    written_at: Option<(Duration, bool)>,
    purpose: Purpose,
    /// Taken when the parts are complete.
    contents: Option<(Target, serde_json::Value)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Checkpoint,
    Export,
    /// A call awaits it.
    Model,
}

impl Save {
    fn bytes(&self) -> u64 {
        self.parts.values().flatten().fold(0, |sum, part| part.bytes.saturating_add(sum))
    }
}

impl Saver {
    pub fn new(config: CoordinatorConfig) -> Self {
        Self {
            config,
            generation: 0,
            saves: 0,
            chain: None,
            may_extend: false,
            published: Vec::new(),
            layout: Default::default(),
            last_checkpoint: (Duration::ZERO, 0),
            begun_at: Duration::ZERO,
            is_dirty: false,
            is_urgent: false,
            has_short_passes: false,
            day: None,
            current: None,
            failing: None,
            retry_at: None,
            failures: 0,
        }
    }

    pub fn begin_generation(&mut self, generation: u64, chain: Option<Chain>) {
        (self.generation, self.saves, self.chain, self.is_dirty, self.current) =
            (generation, 0, chain, false, None);
        (self.may_extend, self.day) = (true, None);
        self.forget_published();
    }

    pub fn follow(&mut self, map: &ShardMap) {
        let servers = Vec::from_iter(map.servers());
        let part =
            |shard| servers.partition_point(|&it| it < map.group_of_shard(shard).primary as usize);
        let is_even = (0..map.shards.len()).all(|shard| part(shard) == shard % servers.len());
        let shards = (0..map.shards.len()).filter(|_| !is_even).map(|it| part(it) as u32).collect();
        self.layout = (servers, shards);
        self.forget_published();
    }

    pub fn begin_pass(&mut self, now: Duration, steps: u64) {
        self.last_checkpoint = (now, steps);
    }

    pub fn takes_increments(&self) -> bool {
        self.config.takes_increments
    }

    pub fn is_busy(&self) -> bool {
        self.current.is_some() || self.retry_at.is_some()
    }

    /// Fails once a checkpoint's manifest has been stuck for too long. Nothing can be tried again
    /// then, since all of the coordinator's writes wait behind it.
    pub fn tick(&mut self, now: Duration) -> Result<(), Failure> {
        self.retry_at.take_if(|at| now >= *at);
        let checkpoint = self.current.as_mut().filter(|save| save.purpose == Purpose::Checkpoint);
        let Some(Save { name, written_at: Some((since, has_warned)), .. }) = checkpoint else {
            return Ok(());
        };
        let CoordinatorConfig { timeout, recovery_timeout, output, is_stand_alone, .. } =
            &self.config;
        let (waited, patience) =
            (now - *since, if *is_stand_alone { recovery_timeout } else { timeout });
        let stall = || {
            let (output, seconds) = (output.display(), waited.as_secs());
            format!(
                "putting checkpoint {name} in place in {output} has not finished in {seconds} s"
            )
        };
        if waited > *patience && !std::mem::replace(has_warned, true) {
            tracing::warn!("{}", stall());
            self.failures += 1;
        }
        if waited > *patience + *recovery_timeout { Err(Failure::other(stall())) } else { Ok(()) }
    }

    /// Gives up the save of this name, to be begun again later. Gives whether a call awaited it, if
    /// it was under way. It fails if that is no use, or once saves have been failing for too long.
    pub fn on_failure(
        &mut self,
        name: &str,
        failure: Failure,
        now: Duration,
    ) -> Result<Option<bool>, Failure> {
        let Some(save) = self.current.take_if(|save| save.name == name) else { return Ok(None) };
        if save.purpose == Purpose::Export || matches!(failure.kind(), Usage | Permanent) {
            return Err(failure);
        }
        let ((since, attempts), limit) =
            (self.failing.get_or_insert((now, 0)), self.config.recovery_timeout);
        if now - *since >= limit {
            let seconds = limit.as_secs_f64();
            return Err(Failure::other(format!(
                "nothing could be saved for cluster.recovery_timeout_seconds ({seconds}): {failure}"
            )));
        }
        let backoff = (FIRST_BACKOFF * (1 << (*attempts).min(16))).min(limit / 10);
        tracing::warn!("{name} was not saved: {failure}; trying again in {backoff:.1?}");
        (*attempts, self.failures, self.retry_at) =
            (*attempts + 1, self.failures + 1, Some(now + backoff));
        if save.purpose == Purpose::Checkpoint {
            (self.is_dirty, self.is_urgent, self.may_extend) = (true, true, false);
        }
        Ok(Some(save.purpose == Purpose::Model))
    }

    pub fn is_due(&self, now: Duration, steps: u64) -> bool {
        let (then, steps_then) = self.last_checkpoint;
        self.is_urgent
            || now - then >= self.config.checkpoints.every
            || self
                .config
                .checkpoints
                .every_steps
                .is_some_and(|every| steps / every > steps_then / every)
    }

    pub fn newest_checkpoint(&self) -> Option<&str> {
        self.chain.as_ref().map(|chain| chain.newest.as_str())
    }

    /// The order that makes every server take its part of a checkpoint.
    pub fn begin_checkpoint(
        &mut self,
        now: Duration,
        steps: u64,
        state: serde_json::Value,
    ) -> Message {
        let longest =
            if self.has_short_passes { LONGEST_CHAIN_OF_SHORT_PASSES } else { LONGEST_CHAIN };
        let has_room = |chain: &&Chain| {
            self.config.takes_increments
                && self.may_extend
                && self.day.is_none()
                && (chain.has_spare || self.config.checkpoints.keep < 2)
                && chain.sizes.len() < longest
                && chain.sizes.iter().skip(1).sum::<u64>() < chain.sizes[0]
        };
        let parent = self.chain.as_ref().filter(has_room).map(|chain| chain.newest.clone());
        let kind = if parent.is_some() { Kind::Incremental } else { Kind::Full };
        (self.last_checkpoint, self.begun_at, self.is_dirty) = ((now, steps), now, false);
        (self.is_urgent, self.may_extend) = (false, true);
        let label = self.day.as_ref().map_or(format!("step-{steps}"), |day| format!("{DAY}{day}"));
        self.begin(&label, (kind, Compact::None), parent, (Target::Checkpoint, state))
    }

    pub fn begin_model(&mut self, attachment: serde_json::Value) -> Message {
        self.begin("model", (Kind::Model, Compact::None), None, (Target::Model, attachment))
    }

    pub fn begin_export(&mut self, export: &Export, attachment: serde_json::Value) -> Message {
        let (folder, mut kind, mut parent) = (PathBuf::from(&export.folder), export.kind(), None);
        // A save that replaces one of them takes away what the next would build on.
        if self.published.contains(&folder) || self.published.len() == MOST_DELTAS {
            self.published.clear();
        }
        match kind {
            Kind::Full | Kind::Incremental => (kind, self.may_extend) = (Kind::Full, false),
            Kind::Base | Kind::Delta => {
                let last = self.published.last().filter(|_| kind == Kind::Delta);
                parent = last.and_then(|last| Manifest::parent_name(&folder, last));
                if parent.is_none() {
                    (kind, self.published) = (Kind::Base, Vec::new());
                }
                self.published.push(folder.clone());
            }
            Kind::Model => {}
        }
        self.begin("export", (kind, Compact::None), parent, (Target::Folder(folder), attachment))
    }

    /// The rows' marks no longer say what has been published of them.
    pub fn forget_published(&mut self) {
        self.published.clear();
    }

    /// No update may be applied meanwhile.
    pub fn is_exporting(&self) -> bool {
        self.current.as_ref().is_some_and(|save| save.purpose == Purpose::Export)
    }

    /// The rows' marks no longer say what has changed since the last checkpoint.
    pub fn break_chain(&mut self) {
        self.may_extend = false;
    }

    pub fn begin_version(
        &mut self,
        draft: Draft,
        (parent, compact): (Option<String>, Compact),
        attachment: serde_json::Value,
    ) -> Message {
        let kind = if parent.is_some() { Kind::Delta } else { Kind::Base };
        self.begin("version", (kind, compact), parent, (Target::Version(draft), attachment))
    }

    fn begin(
        &mut self,
        label: &str,
        (kind, compact): (Kind, Compact),
        parent: Option<String>,
        contents: (Target, serde_json::Value),
    ) -> Message {
        self.saves += 1;
        let name = format!("{:06}-{:08}-{label}", self.generation, self.saves);
        let parts = self.layout.0.iter().map(|&server| (server, None)).collect();
        let purpose = match contents.0 {
            Target::Checkpoint => Purpose::Checkpoint,
            Target::Folder(_) => Purpose::Export,
            _ => Purpose::Model,
        };
        self.current = Some(Save {
            name: name.clone(),
            kind,
            compact,
            parent,
            parts,
            written_at: None,
            purpose,
            contents: Some(contents),
        });
        let (kind, compact, is_retry) = (kind.into(), compact.into(), self.failing.is_some());
        Message::WritePart(WritePart { name, kind, is_retry, compact })
    }

    /// The job that writes the manifest, once the last part is in.
    pub fn part_written(
        &mut self,
        server: usize,
        part: &PartWritten,
        restarts: u64,
        now: Duration,
    ) -> Option<Job> {
        let save = self.current.as_mut().filter(|save| save.name == part.name)?;
        *save.parts.get_mut(&server)? =
            Some(PartInfo { bytes: part.bytes, checksum: part.checksum });
        let parts = save.parts.values().copied().collect::<Option<_>>()?;
        let (target, attachment) = save.contents.take()?;
        save.written_at = Some((now, false));
        let with_state = !matches!(save.kind, Kind::Model | Kind::Base | Kind::Delta);
        let manifest = Manifest {
            parts,
            shards: self.layout.1.clone(),
            parent: save.parent.clone(),
            tables: if with_state { &self.config.tables } else { &self.config.model_tables }
                .clone(),
            parameters: self.config.parameters.clone(),
            is_sorted: !with_state,
            compact: saved::Compact::of(save.compact),
            attachment,
        };
        Some(Job::Complete { name: save.name.clone(), target, manifest: manifest.into(), restarts })
    }

    /// If `name` is the checkpoint that is being written: what it is, and when it was begun.
    pub fn describe(&self, name: &str, now: Duration) -> Option<(Checkpoint, Duration)> {
        let save = self
            .current
            .as_ref()
            .filter(|save| save.name == name && save.purpose == Purpose::Checkpoint)?;
        let checkpoint = Checkpoint {
            name: name.into(),
            bytes: save.bytes(),
            is_incremental: save.parent.is_some(),
            writing_seconds: (now - self.begun_at).as_secs_f64(),
            age_seconds: 0.0,
        };
        Some((checkpoint, self.begun_at))
    }

    /// Returns whether it was a model that was awaited.
    pub fn completed(&mut self, name: &str, is_whole: bool) -> bool {
        let Some(save) = self.current.take_if(|save| save.name == name) else { return false };
        self.failing = None;
        self.day.take_if(|_| is_whole && save.purpose == Purpose::Checkpoint);
        let has_spare =
            self.chain.as_ref().is_some_and(|chain| chain.has_spare || save.parent.is_none());
        let mut sizes = match save.kind {
            _ if save.purpose != Purpose::Checkpoint => return save.purpose == Purpose::Model,
            Kind::Incremental => self.chain.take().map_or_else(Vec::new, |chain| chain.sizes),
            _ => Vec::new(),
        };
        sizes.push(save.bytes());
        self.chain = is_whole.then_some(Chain { newest: save.name, sizes, has_spare });
        self.is_dirty |= !is_whole;
        false
    }

    /// The servers whose parts are awaited.
    pub fn awaited(&self) -> impl Iterator<Item = usize> {
        let parts = self.current.iter().flat_map(|save| &save.parts);
        parts.filter(|(_, part)| part.is_none()).map(|(&server, _)| server)
    }
}
