//! What an online job carries from call to call. Part of the saved format.

use std::path::PathBuf;

use oarlock_data::Features;
use oarlock_kafka::{Offsets, Ranges};
use serde::{Deserialize, Serialize};

use super::gate::Pooled;

/// One call, with all that the next is worked out from.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Note {
    pub action: Action,
    /// The day, and its first minute that no pass has covered. A topic's first pass gives the day.
    pub day: String,
    pub minute: u32,
    /// Fitted on the first pass.
    pub features: Option<Features>,
    pub passes_since_publishing: u32,
    pub days_since_base: u32,
    /// Why the gate is shut, if it is.
    pub withheld: Option<String>,
    /// `online.skip`, as it was then.
    pub skip: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub topic: Option<Reached>,
}

/// How far a job is in its topic.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Reached {
    pub passes: u64,
    /// Each partition's first offset that no pass has covered.
    pub offsets: Offsets,
    /// Those that have been asked for since the last base.
    pub deltas: u32,
    /// The passes that the gate has yet to judge.
    pub unjudged: Pooled,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Action {
    /// Keeps the offsets that a topic is read from.
    Begin,
    Evaluate(Pass),
    Train(Pass),
    /// `day` is then the one that begins.
    EndDay,
    Publish {
        label: String,
        is_base: bool,
    },
    Save,
    Test,
    Stop,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Pass {
    /// `YYYYMMDD-HHMM`, or for a topic `pass-NUMBER`.
    pub label: String,
    /// Those that it has files from, as `YYYYMMDD/HHMM`.
    pub folders: Vec<String>,
    pub files: Vec<PathBuf>,
    #[serde(default, skip_serializing_if = "Ranges::is_empty")]
    pub ranges: Ranges,
    /// Of its latest message, once that is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub day: Option<String>,
}

impl Pass {
    pub fn is_of_topic(&self) -> bool {
        !self.ranges.is_empty()
    }
}
