//! Which pushes make one update.

use oarlock_graph::Mode;
use oarlock_wire::proto::Pass;

/// Async spreads the batches that may be in flight over about this many updates, so that gradients
/// are no older on a large cluster than on a small one. Dozens of updates from one stale model
/// overshoot, and ruin it.
const UPDATES_IN_FLIGHT: usize = 3;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Grouping {
    /// Each push, as soon as every server has it.
    Alone,
    /// The next batch of every open lane.
    AllLanes,
    /// The next batch of each of one trainer's lanes.
    ByTrainer,
    /// The oldest that are ready, from any lanes, when each may have `depth` batches in flight.
    AsReady { depth: usize },
}

impl Grouping {
    pub fn of(mode: Mode, pass: &Pass) -> Self {
        match mode {
            _ if !pass.trains => Self::Alone,
            Mode::Sync => Self::AllLanes,
            Mode::HalfAsync => Self::ByTrainer,
            // A program that feeds batches may pause after any, so no other batch may wait for it.
            Mode::Async { max_staleness } if !pass.is_fed => {
                Self::AsReady { depth: max_staleness as usize + 1 }
            }
            Mode::Async { .. } | Mode::Geo { .. } => Self::Alone,
        }
    }

    /// How many pushes make a full update.
    pub fn size(self, lanes: usize, trainers: usize) -> usize {
        match self {
            Self::Alone => 1,
            Self::AllLanes => lanes,
            Self::ByTrainer => lanes.div_ceil(trainers.max(1)),
            Self::AsReady { depth } => (lanes * depth / UPDATES_IN_FLIGHT).max(1),
        }
    }

    /// How many of its pushes an update may wait for from one lane.
    pub fn depth(self) -> usize {
        if let Self::AsReady { depth } = self { depth } else { 1 }
    }

    /// Whether an update is one of the job's `steps`, rather than each of its batches.
    pub fn is_one_step(self) -> bool {
        matches!(self, Self::AllLanes | Self::ByTrainer)
    }
}
