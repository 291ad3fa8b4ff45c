//! The clock of the launcher's deadlines.

use std::time::{Duration, Instant};

use crate::signals::TICK;

/// Runs only while the launcher does. Time for which it was suspended or starved is held against
/// nobody, since its processes may have had no more chance to run.
pub(crate) struct WakingClock {
    last_read: Instant,
    now: Instant,
}

const LONGEST_STEP: Duration = TICK.saturating_mul(2);

impl WakingClock {
    pub fn start() -> WakingClock {
        let now = Instant::now();
        WakingClock { last_read: now, now }
    }

    /// Must be read every tick to keep time.
    pub fn read(&mut self) -> Instant {
        let previous = std::mem::replace(&mut self.last_read, Instant::now());
        self.now += (self.last_read - previous).min(LONGEST_STEP);
        self.now
    }
}
