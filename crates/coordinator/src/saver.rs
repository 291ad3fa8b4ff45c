//! Decides when checkpoints are due, and sees one checkpoint or model at a time onto the disk.

use std::time::Duration;

use oarlock_status::Checkpoint;
use oarlock_storage::checkpoints::{Chain, DAY};
use oarlock_storage::published::Draft;
use oarlock_storage::saved::{Manifest, PartInfo};
use oarlock_wire::Message;
use oarlock_wire::proto::write_part::Kind;
use oarlock_wire::proto::{Export, PartWritten, WritePart};

use crate::config::CoordinatorConfig;
use crate::effects::{Job, Target};

/// A full checkpoint follows this many, or once the increments outweigh their base.
const LONGEST_CHAIN: usize = 8;

pub(crate) struct Saver {
    config: CoordinatorConfig,
    generation: u64,
    saves: u64,
    chain: Option<Chain>,
    /// The time and step of the last checkpoint, or of the start of the pass if that is later.
    last_checkpoint: (Duration, u64),
    begun_at: Duration,
    /// Whether anything has been applied since then.
    pub is_dirty: bool,
    current: Option<Save>,
}

struct Save {
    name: String,
    kind: Kind,
    parent: Option<String>,
    parts: Vec<Option<PartInfo>>,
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
        self.parts.iter().flatten().fold(0, |sum, part| part.bytes.saturating_add(sum))
    }
}

impl Saver {
    pub fn new(config: CoordinatorConfig) -> Self {
        Self {
            config,
            generation: 0,
            saves: 0,
            chain: None,
            last_checkpoint: (Duration::ZERO, 0),
            begun_at: Duration::ZERO,
            is_dirty: false,
            current: None,
        }
    }

    pub fn begin_generation(&mut self, generation: u64, chain: Option<Chain>) {
        (self.generation, self.saves, self.chain, self.is_dirty, self.current) =
            (generation, 0, chain, false, None);
    }

    pub fn begin_pass(&mut self, now: Duration, steps: u64) {
        self.last_checkpoint = (now, steps);
    }

    pub fn takes_increments(&self) -> bool {
        self.config.takes_increments
    }

    pub fn is_busy(&self) -> bool {
        self.current.is_some()
    }

    pub fn is_due(&self, now: Duration, steps: u64) -> bool {
        let (then, steps_then) = self.last_checkpoint;
        now - then >= self.config.checkpoints.every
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
        let has_room = |chain: &&Chain| {
            self.config.takes_increments
                && (chain.has_spare || self.config.checkpoints.keep < 2)
                && chain.sizes.len() < LONGEST_CHAIN
                && chain.sizes.iter().skip(1).sum::<u64>() < chain.sizes[0]
        };
        let parent = self.chain.as_ref().filter(has_room).map(|chain| chain.newest.clone());
        let kind = if parent.is_some() { Kind::Incremental } else { Kind::Full };
        (self.last_checkpoint, self.begun_at, self.is_dirty) = ((now, steps), now, false);
        self.begin(&format!("step-{steps}"), kind, parent, (Target::Checkpoint, state))
    }

    /// The shrink at a day's end, and the checkpoint that `day` starts from.
    pub fn begin_day(&mut self, now: Duration, day: &str, state: serde_json::Value) -> Message {
        (self.begun_at, self.is_dirty) = (now, false);
        self.begin(&format!("{DAY}{day}"), Kind::Shrunk, None, (Target::Checkpoint, state))
    }

    pub fn begin_model(&mut self, attachment: serde_json::Value) -> Message {
        self.begin("model", Kind::Model, None, (Target::Model, attachment))
    }

    pub fn begin_export(&mut self, export: &Export, attachment: serde_json::Value) -> Message {
        if export.with_state {
            self.break_chain();
        }
        let kind = if export.with_state { Kind::Full } else { Kind::Model };
        self.begin("export", kind, None, (Target::Folder(export.folder.clone().into()), attachment))
    }

    /// No update may be applied meanwhile.
    pub fn is_exporting(&self) -> bool {
        self.current.as_ref().is_some_and(|save| save.purpose == Purpose::Export)
    }

    /// The rows' marks no longer say what has changed since the last checkpoint.
    pub fn break_chain(&mut self) {
        self.chain = None;
    }

    pub fn begin_version(
        &mut self,
        draft: Draft,
        parent: Option<String>,
        attachment: serde_json::Value,
    ) -> Message {
        let kind = if parent.is_some() { Kind::Delta } else { Kind::Base };
        self.begin("version", kind, parent, (Target::Version(draft), attachment))
    }

    fn begin(
        &mut self,
        label: &str,
        kind: Kind,
        parent: Option<String>,
        contents: (Target, serde_json::Value),
    ) -> Message {
        self.saves += 1;
        let name = format!("{:06}-{:08}-{label}", self.generation, self.saves);
        let parts = vec![None; self.config.servers];
        let purpose = match contents.0 {
            Target::Checkpoint => Purpose::Checkpoint,
            Target::Folder(_) => Purpose::Export,
            _ => Purpose::Model,
        };
        self.current = Some(Save {
            name: name.clone(),
            kind,
            parent,
            parts,
            purpose,
            contents: Some(contents),
        });
        Message::WritePart(WritePart { name, kind: kind.into() })
    }

    /// The job that writes the manifest, once the last part is in.
    pub fn part_written(
        &mut self,
        server: usize,
        part: &PartWritten,
        restarts: u64,
    ) -> Option<Job> {
        let save = self.current.as_mut().filter(|save| save.name == part.name)?;
        save.parts[server] = Some(PartInfo { bytes: part.bytes, checksum: part.checksum });
        let parts = save.parts.iter().copied().collect::<Option<_>>()?;
        let (target, attachment) = save.contents.take()?;
        let with_state = !matches!(save.kind, Kind::Model | Kind::Base | Kind::Delta);
        let manifest = Manifest {
            parts,
            parent: save.parent.clone(),
            tables: if with_state { &self.config.tables } else { &self.config.model_tables }
                .clone(),
            parameters: self.config.parameters.clone(),
            is_sorted: !with_state,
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
        self.current
            .iter()
            .flat_map(|save| (0..save.parts.len()).filter(|&server| save.parts[server].is_none()))
    }
}
