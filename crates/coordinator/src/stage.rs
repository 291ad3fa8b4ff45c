use std::cmp::Ordering;
use std::collections::BTreeSet;

use oarlock_wire::proto::ShardMap;

use crate::calls::Caller;
use crate::history::History;
use crate::pass::RunningPass;

/// What the job as a whole is doing.
pub(crate) enum Stage {
    /// Waiting for a holder of every shard with its weights, or else for every server.
    Gathering,
    /// With the map that the servers are to go on under, if they keep their weights.
    Opening {
        failover: Option<Box<ShardMap>>,
    },
    Loading {
        awaited: BTreeSet<usize>,
    },
    /// Between two calls.
    Idle,
    Pass(Box<RunningPass>),
    SavingModel,
    /// Between two calls of an online job.
    Checkpointing,
    Finishing {
        summary: String,
    },
    Finished {
        summary: String,
    },
    Released,
}

impl Stage {
    pub fn is_ending(&self) -> bool {
        matches!(self, Self::Finishing { .. } | Self::Finished { .. } | Self::Released)
    }

    /// Whether the servers hold weights that the job is working on.
    pub fn is_loaded(&self) -> bool {
        matches!(self, Self::Idle | Self::Pass(_) | Self::SavingModel | Self::Checkpointing)
    }

    pub fn summary(&self) -> Option<&str> {
        if let Self::Finished { summary } = self { Some(summary) } else { None }
    }

    /// Where the job is, against a place in a trainer's program: after its calls so far, or after
    /// `fed` batches of the last.
    pub fn place(&self, history: &History, caller: &Caller, fed: Option<u64>) -> Ordering {
        let done = history.call();
        match (self, fed) {
            _ if self.is_ending() => Ordering::Greater,
            _ if !self.is_loaded() => Ordering::Less,
            (Self::Idle, None) if !history.is_resuming() => done.cmp(&caller.made),
            (Self::Pass(pass), Some(fed)) if done + 1 == caller.made => {
                let cursor = pass.cursor(caller.index as usize).unwrap_or_default();
                (cursor.epoch, cursor.row).cmp(&(0, fed))
            }
            _ if done < caller.made => Ordering::Less,
            _ => Ordering::Greater,
        }
    }

    pub fn training(&self) -> Option<&RunningPass> {
        match self {
            Self::Pass(pass) if pass.tally.pass.trains => Some(pass),
            _ => None,
        }
    }
}
