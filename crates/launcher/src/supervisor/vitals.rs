//! What is known of one start of one process.

use std::time::{Duration, Instant};

/// A shorter silence cannot be told from the launcher's own unevenness.
const MIN_TIMEOUT: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(super) struct Vitals {
    /// When it last beat, and the timeout that it gave.
    pub last_beat: Option<(Instant, Duration)>,
    /// Since when a signal such as SIGSTOP has held it.
    pub stopped_since: Option<Instant>,
    pub has_finished: bool,
    /// Whether it has said that the job goes on without it.
    pub is_drained: bool,
    /// Whether a resize has asked it to go.
    pub is_dismissed: bool,
    /// When the launcher sent it SIGKILL.
    pub killed_at: Option<Instant>,
    pub is_frozen: bool,
}

impl Vitals {
    /// The timeout that it has overrun, if any. Until its first beat it may be slow to start, or a
    /// program that never beats, so only being stopped counts against it.
    pub fn overrun(&self, peers_timeout: Option<Duration>, now: Instant) -> Option<Duration> {
        let (since, timeout) = self.last_beat.or(self.stopped_since.zip(peers_timeout))?;
        Some(timeout.max(MIN_TIMEOUT)).filter(|&timeout| now - since >= timeout)
    }

    /// Since when it has not beaten, looking no further back than `start`.
    pub fn silent_since(&self, start: Instant) -> Instant {
        self.last_beat.map_or(start, |(beat, _)| beat.max(start))
    }
}
