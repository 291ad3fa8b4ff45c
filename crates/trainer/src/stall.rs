//! Notices a compute thread that is stuck, as in a read that never returns. The process still
//! answers pings then, so only it can tell.

use std::collections::BTreeMap;
use std::time::Duration;

/// A process that was frozen has not been stuck meanwhile, so one tick counts for this at most.
const LONGEST_TICK: Duration = Duration::from_secs(1);
/// However slow earlier tasks were.
const MOST_PATIENCE: Duration = Duration::from_secs(600);

#[derive(Default)]
pub(crate) struct StallWatch {
    /// By number: when each began, what it does, and for which lane.
    running: BTreeMap<u64, (Duration, &'static str, u32)>,
    begun: u64,
    /// Of those that have finished.
    longest: Duration,
    clock: Duration,
    ticked_at: Duration,
    /// Empty unless a task is stuck.
    pub cause: String,
}

impl StallWatch {
    /// Gives the task's number.
    pub fn begin(&mut self, doing: &'static str, lane: u32) -> u64 {
        self.begun += 1;
        self.running.insert(self.begun, (self.clock, doing, lane));
        self.begun
    }

    pub fn finish(&mut self, number: u64) {
        if let Some((since, ..)) = self.running.remove(&number) {
            self.longest = self.longest.max(self.clock - since);
        }
    }

    /// Gives whether `cause` has changed. A task is stuck after `timeout`, or after twice as long as
    /// any has taken, so that a job whose batches are slow settles down.
    pub fn tick(&mut self, timeout: Duration, now: Duration) -> bool {
        self.clock += (now - std::mem::replace(&mut self.ticked_at, now)).min(LONGEST_TICK);
        let patience = timeout.max((2 * self.longest).min(MOST_PATIENCE));
        let stuck =
            self.running.values().next().filter(|(since, ..)| self.clock - *since > patience);
        if stuck.is_some() != self.cause.is_empty() {
            return false;
        }
        let seconds = patience.as_secs_f64();
        self.cause = stuck.map_or_else(String::new, |(_, doing, lane)| {
            format!("it has been {doing} a batch of lane {lane} for over {seconds:.1} s")
        });
        true
    }
}
