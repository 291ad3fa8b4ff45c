use crate::GraphError;

/// Bounds the batches that a trainer holds in memory and the pulls that wait on a server.
pub const MAX_STALENESS: u32 = 64;

/// The `k_steps` of a geo job that `auto` chose.
pub const AUTO_K_STEPS: u32 = 800;

/// How trainers share their updates, in Paddle's terms. The default is sync.
///
/// | `a_sync` | `k_steps` | Mode |
/// |---|---|---|
/// | false | 0 | sync |
/// | true | 0 | async |
/// | true | above 0 | geo |
/// | any | below 0 | auto |
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct DistributedStrategy {
    /// Whether trainers go on without waiting for each other.
    pub a_sync: bool,
    /// Batches that a geo trainer computes between two trades with the servers.
    pub k_steps: i64,
    /// In async, how many of a lane's earlier batches a batch's weights may lack; in geo, how many
    /// batches ahead a lane fetches rows.
    pub max_staleness: u32,
    /// With `a_sync`, and `k_steps` 0: each trainer's lanes take their steps together.
    pub half_async: bool,
    /// Whether a job's first start waits for all of its processes. Default: true.
    pub launch_barrier: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Sync,
    HalfAsync,
    Async { max_staleness: u32 },
    Geo { k_steps: u32, max_staleness: u32 },
}

impl Default for DistributedStrategy {
    fn default() -> Self {
        Self::sync()
    }
}

impl DistributedStrategy {
    /// Every step takes one batch from each lane. The model is the same on any cluster.
    pub fn sync() -> Self {
        Self {
            a_sync: false,
            k_steps: 0,
            max_staleness: 1,
            half_async: false,
            launch_barrier: true,
        }
    }

    /// Servers apply batches as they arrive: one by one, or with many lanes a few together.
    pub fn a_sync() -> Self {
        Self { a_sync: true, ..Self::sync() }
    }

    /// A step takes one batch from each of one trainer's lanes. Trainers do not wait for each other.
    pub fn half_async() -> Self {
        Self { half_async: true, ..Self::a_sync() }
    }

    /// Geo if the optimizers are plain SGD and the model fits in memory, and otherwise async.
    /// Server 0 decides for the whole job.
    pub fn auto() -> Self {
        Self { k_steps: -1, ..Self::a_sync() }
    }

    /// Trainers update their own copy, and trade changes every `k_steps` batches.
    pub fn geo(k_steps: u32) -> Self {
        Self { k_steps: k_steps.into(), ..Self::a_sync() }
    }
}

impl Mode {
    /// For `auto`, the mode that it falls back on.
    pub fn of(strategy: &DistributedStrategy) -> Result<Self, GraphError> {
        let &DistributedStrategy { a_sync, k_steps, max_staleness, half_async, .. } = strategy;
        if max_staleness > MAX_STALENESS {
            let problem = format!("is {max_staleness}; the most is {MAX_STALENESS}");
            return Err(GraphError::setting("max_staleness", problem));
        }
        match (a_sync, u32::try_from(k_steps)) {
            (true, Ok(0)) if half_async => Ok(Self::HalfAsync),
            _ if half_async => {
                Err(GraphError::setting("half_async", "needs `a_sync`, and `k_steps` 0"))
            }
            _ if k_steps < 0 => Ok(Self::Async { max_staleness }),
            (false, Ok(0)) => Ok(Self::Sync),
            (true, Ok(0)) => Ok(Self::Async { max_staleness }),
            (true, Ok(k_steps)) => Ok(Self::Geo { k_steps, max_staleness }),
            (false, Ok(_)) => {
                let problem =
                    format!("is {k_steps}, which needs `a_sync`; set that for geo, or 0 for sync");
                Err(GraphError::setting("k_steps", problem))
            }
            (_, Err(_)) => {
                let problem =
                    format!("is {k_steps}; use 0 for sync and async, or 1 to {} for geo", u32::MAX);
                Err(GraphError::setting("k_steps", problem))
            }
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Sync => "sync",
            Self::HalfAsync => "half_async",
            Self::Async { .. } => "async",
            Self::Geo { .. } => "geo",
        }
    }

    pub fn is_geo(self) -> bool {
        matches!(self, Self::Geo { .. })
    }
}
