//! One key's record in a saved table.

use serde::{Deserialize, Serialize};

use crate::init::Init;

/// Key, show and click as u64, before the floats of a plain table's record.
const PLAIN_HEAD: usize = 24;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Row<'a> {
    pub head: Head,
    pub stage: Stage,
    /// The weights that this stage has, followed in a checkpoint by the optimizer state.
    pub floats: &'a [f32],
}

/// How much of a row there is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Full,
    /// Only the first weight; the others are zero.
    Narrow,
    /// No weights: a key that is being counted, or one that was deleted.
    Bare,
}

/// What a managed table's rows start with, in memory and in files.
#[derive(Debug, Clone, Copy, PartialEq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Head {
    pub key: u64,
    /// Whole numbers, unless they have decayed.
    pub show: f64,
    pub click: f64,
    /// The score gained since the row was last published.
    pub delta_score: f32,
    pub unseen_days: u16,
    pub marks: u16,
}

impl Head {
    /// Serving holds some version of the row.
    pub(crate) const PUBLISHED: u16 = 1;
    /// Its weights have changed since it was last published.
    pub(crate) const FRESH: u16 = 2;

    pub fn counted(key: u64, show: u64, click: u64) -> Self {
        Self {
            key,
            show: show as f64,
            click: click as f64,
            delta_score: 0.0,
            unseen_days: 0,
            marks: 0,
        }
    }

    pub(crate) fn has(&self, mark: u16) -> bool {
        self.marks & mark != 0
    }
}

impl Stage {
    pub const ALL: [Self; 3] = [Self::Full, Self::Narrow, Self::Bare];
}

impl<'a> Row<'a> {
    /// `record` is one whole record's words.
    pub fn decode(is_managed: bool, stage: Stage, record: &'a [f32]) -> Self {
        let (head, floats) = record.split_at(head_bytes(is_managed) / 4);
        let head = if is_managed {
            bytemuck::pod_read_unaligned(bytemuck::cast_slice(head))
        } else {
            let [key, show, click]: [u64; 3] =
                bytemuck::pod_read_unaligned(bytemuck::cast_slice(head));
            Head::counted(key, show, click)
        };
        Self { head, stage, floats }
    }

    /// Sets `out`, one table row wide, to the weights. Not for a bare row.
    pub fn fill(&self, out: &mut [f32]) {
        let weights = if self.stage == Stage::Full { out.len() } else { 1 };
        out[..weights].copy_from_slice(&self.floats[..weights]);
        out[weights..].fill(0.0);
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TableInfo {
    pub name: String,
    pub dim: usize,
    /// Floats of optimizer state in each record.
    pub state: usize,
    pub init: Init,
    /// The rule that the state is for; before it, any that the first weight has to itself.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rules: Vec<String>,
    /// If its records start with a [`Head`], and may be of any stage.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub managed: Option<Managed>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Managed {
    /// Floats of the state that belong to the first weight, and come first.
    pub narrow_state: usize,
}

impl TableInfo {
    /// What a folder must share with the one that it builds on.
    pub fn layout(&self) -> impl PartialEq {
        (&self.name, self.dim, self.state, &self.init, self.managed)
    }

    pub fn weights(&self, stage: Stage) -> usize {
        match stage {
            Stage::Full => self.dim,
            Stage::Narrow => 1,
            Stage::Bare => 0,
        }
    }

    pub fn record_bytes(&self, stage: Stage) -> usize {
        let state = match stage {
            Stage::Full => self.state,
            Stage::Narrow => self.managed.map_or(0, |managed| managed.narrow_state),
            Stage::Bare => 0,
        };
        head_bytes(self.managed.is_some()) + 4 * (self.weights(stage) + state)
    }

    /// The records of a block that has been checked.
    pub fn rows<'a>(
        &self,
        stage: Stage,
        block: &'a [f32],
    ) -> impl Iterator<Item = Row<'a>> + use<'a> {
        let is_managed = self.managed.is_some();
        block
            .chunks_exact(self.record_bytes(stage) / 4)
            .map(move |record| Row::decode(is_managed, stage, record))
    }
}

fn head_bytes(is_managed: bool) -> usize {
    if is_managed { size_of::<Head>() } else { PLAIN_HEAD }
}
