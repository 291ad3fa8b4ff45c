//! What all processes must agree on.

use std::time::Duration;

/// All processes of a job run one release, so the protocol is free to change between releases.
pub const RELEASE: &str = env!("CARGO_PKG_VERSION");
/// What a direct client gives as its program.
pub const DIRECT_PROGRAM: &str = "a direct client";
/// The longest message, which bounds the dense weights that one server can hold.
pub const MAX_MESSAGE_BYTES: usize = 1 << 31;
/// A longer message is cut into frames of this size, which its receiver must join in new memory.
pub const PIECE_BYTES: usize = 4 << 20;
/// The most keys of one table in one pull or push.
pub const MAX_KEYS: usize = 1 << 24;
pub const MAX_BATCH_ROWS: usize = 1 << 20;
pub const MAX_LANES: u32 = 4096;
/// As many as there are shards. A server's index is below it.
pub const MAX_SERVERS: u32 = 4096;
/// The most pulls, and the most pushes, that one lane may have waiting on a server.
pub const MAX_IN_FLIGHT: usize = 128;
/// A peer that answers pings is busy rather than lost, and gets at least this long for its work.
pub const LEAST_FOR_WORK: Duration = Duration::from_secs(1800);

/// How long a broken link has to be dialled again before its peer counts as lost. Pings notice a
/// silence within nine tenths of `timeout`, and this is the rest.
pub fn redial_grace(timeout: Duration) -> Duration {
    timeout / 10
}

/// Async spreads the batches that may be in flight over about three updates, so that gradients are
/// no older on a large cluster than on a small one. Dozens of updates from one stale model
/// overshoot, and ruin it. Each of `threads` has up to `depth` batches in flight.
pub fn batches_per_update(threads: u32, depth: u32) -> u32 {
    (threads.saturating_mul(depth) / 3).max(1)
}
