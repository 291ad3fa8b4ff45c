//! Decides when checkpoints are due, and sees one checkpoint or model at a time onto the disk.

use std::time::Duration;

use oarlock_table::saved::{Manifest, ParameterInfo, PartInfo};
use oarlock_wire::Message;
use oarlock_wire::proto::write_part::Kind;
use oarlock_wire::proto::{PartWritten, WritePart};

use crate::blueprint::Blueprint;
use crate::disk::{DiskJob, Job};
use crate::{CheckpointPolicy, ServerConfig};

/// A full checkpoint follows this many, or once the increments outweigh their base.
const LONGEST_CHAIN: usize = 8;

/// The newest checkpoint and those that it builds on.
#[derive(Debug, Clone)]
pub(crate) struct Chain {
    pub newest: String,
    /// In bytes, the base first.
    pub sizes: Vec<u64>,
}

pub(super) struct Saver {
    policy: CheckpointPolicy,
    blueprint: Blueprint,
    parameters: Vec<ParameterInfo>,
    generation: u64,
    saves: u64,
    chain: Option<Chain>,
    /// The time and step of the last cut.
    last_cut: (Duration, u64),
    /// Whether anything has been committed since then.
    pub is_dirty: bool,
    current: Option<Save>,
}

struct Save {
    name: String,
    kind: Kind,
    parts: Vec<Option<PartInfo>>,
    /// Taken when the parts are complete.
    attachment: Option<serde_json::Value>,
}

impl Saver {
    pub fn new(config: &ServerConfig, blueprint: &Blueprint) -> Self {
        Self {
            policy: config.checkpoints,
            blueprint: blueprint.clone(),
            parameters: config.parameters.clone(),
            generation: 0,
            saves: 0,
            chain: None,
            last_cut: (Duration::ZERO, 0),
            is_dirty: false,
            current: None,
        }
    }

    pub fn begin_generation(&mut self, generation: u64, chain: Option<Chain>) {
        (self.generation, self.saves, self.chain, self.is_dirty, self.current) =
            (generation, 0, chain, false, None);
    }

    pub fn begin_pass(&mut self, now: Duration, steps: u64) {
        self.last_cut = (now, steps);
    }

    pub fn is_busy(&self) -> bool {
        self.current.is_some()
    }

    pub fn is_due(&self, now: Duration, steps: u64) -> bool {
        let (then, steps_then) = self.last_cut;
        now - then >= self.policy.every
            || self.policy.every_steps.is_some_and(|every| steps / every > steps_then / every)
    }

    /// The order that makes every server take its part of a checkpoint.
    pub fn begin_checkpoint(
        &mut self,
        now: Duration,
        steps: u64,
        cut: serde_json::Value,
    ) -> Message {
        let has_room = |chain: &Chain| {
            chain.sizes.len() < LONGEST_CHAIN
                && chain.sizes.iter().skip(1).sum::<u64>() < chain.sizes[0]
        };
        let kind =
            if self.chain.as_ref().is_some_and(has_room) { Kind::Incremental } else { Kind::Full };
        (self.last_cut, self.is_dirty) = ((now, steps), false);
        self.begin(&format!("step-{steps}"), kind, cut)
    }

    pub fn begin_model(&mut self, attachment: serde_json::Value) -> Message {
        self.begin("model", Kind::Model, attachment)
    }

    fn begin(&mut self, label: &str, kind: Kind, attachment: serde_json::Value) -> Message {
        self.saves += 1;
        let name = format!("{:06}-{:08}-{label}", self.generation, self.saves);
        self.current = Some(Save {
            name: name.clone(),
            kind,
            parts: vec![None; self.blueprint.servers],
            attachment: Some(attachment),
        });
        Message::WritePart(WritePart { name, kind: kind.into() })
    }

    /// The job that writes the manifest, once the last part is in.
    pub fn part_written(
        &mut self,
        server: usize,
        part: &PartWritten,
        restarts: u64,
    ) -> Option<DiskJob> {
        let save = self.current.as_mut().filter(|save| save.name == part.name)?;
        save.parts[server] = Some(PartInfo { bytes: part.bytes, checksum: part.checksum });
        let is_model = save.kind == Kind::Model;
        let manifest = Manifest {
            parts: save.parts.iter().copied().collect::<Option<_>>()?,
            parent: self
                .chain
                .as_ref()
                .filter(|_| save.kind == Kind::Incremental)
                .map(|chain| chain.newest.clone()),
            tables: self.blueprint.table_infos(!is_model),
            parameters: self.parameters.clone(),
            attachment: save.attachment.take()?,
        };
        Some(DiskJob(Job::Publish { name: save.name.clone(), is_model, manifest, restarts }))
    }

    /// Returns whether it was the model that was awaited.
    pub fn published(&mut self, name: &str, is_whole: bool) -> bool {
        let Some(save) = self.current.take_if(|save| save.name == name) else { return false };
        let mut sizes = match save.kind {
            Kind::Model => return true,
            Kind::Full => Vec::new(),
            Kind::Incremental => self.chain.take().map_or_else(Vec::new, |chain| chain.sizes),
        };
        sizes.push(save.parts.iter().flatten().fold(0, |sum, part| part.bytes.saturating_add(sum)));
        self.chain = is_whole.then_some(Chain { newest: save.name, sizes });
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
