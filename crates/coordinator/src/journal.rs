//! An online job, which has no end to its calls and so cannot replay them.
//!
//! Its calls are numbered. Trainers propose the next with a note of their own, which says all that
//! they need to make it and to work out the one after. The first proposal stands. Any other, and
//! every call that is done, is answered with where the job stands now.

use std::collections::BTreeMap;

use oarlock_metrics::{Summary, TestReport, TrainReport};
use oarlock_wire::proto::{Proposal, Standing};
use serde::{Deserialize, Serialize};

use crate::settings::difference;

/// The key of the setting that names a job's topic.
pub const TOPIC: &str = "the topic in data.train";

/// All that an online job remembers of its calls. Part of the saved format.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Journal {
    /// Calls done.
    #[serde(rename = "turn")]
    pub call: u64,
    /// The notes of the call under way and of the one before.
    current: Option<String>,
    last: Option<String>,
    /// Of the last call that scored.
    pub validation: Option<TestReport>,
    pub test: Option<TestReport>,
    pub totals: TrainReport,
    pub fixed: BTreeMap<String, String>,
    pub adjustable: BTreeMap<String, String>,
    /// The version that the rows' marks refer to.
    pub published: Option<String>,
}

impl Journal {
    pub fn summary(&self) -> Summary {
        let mut summary = Summary::default();
        (summary.train, summary.validation, summary.test) =
            (self.totals, self.validation.clone(), self.test.clone());
        summary
    }

    /// A setting that the run cannot change, and that is not as in `fixed`. A job on folders may go
    /// on with a topic, though not the other way round.
    pub fn change(&self, fixed: &BTreeMap<String, String>) -> Option<String> {
        let (mut before, mut now) = (self.fixed.clone(), fixed.clone());
        if !before.contains_key(TOPIC) && now.remove(TOPIC).is_some() {
            for settings in [&mut before, &mut now] {
                settings.retain(|key, _| !key.starts_with("online."));
            }
        }
        difference(&before, &now)
    }

    /// Whether this is the call under way, or may become it. After a rollback, the same number may
    /// have another history.
    pub fn admits(&self, proposal: &Proposal) -> bool {
        (proposal.number, &proposal.after) == (self.call, &self.last)
            && self.current.as_ref().is_none_or(|note| *note == proposal.note)
    }

    /// Gives whether it is the first proposal of its call.
    pub fn take(&mut self, proposal: &Proposal) -> bool {
        self.fixed.clone_from(&proposal.fixed);
        self.adjustable.clone_from(&proposal.adjustable);
        self.current.replace(proposal.note.clone()).is_none()
    }

    pub fn end_call(&mut self) {
        (self.call, self.last) = (self.call + 1, self.current.take());
    }

    pub fn standing(&self) -> Standing {
        let validation =
            self.validation.as_ref().and_then(|report| serde_json::to_string(report).ok());
        Standing {
            call: self.call,
            current: self.current.clone(),
            last: self.last.clone(),
            validation,
        }
    }
}
