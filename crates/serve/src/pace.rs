//! Tells which requests are short enough to be computed on their connection's thread. Handing one
//! to another thread and back wakes two threads, but a long one would hold up probes.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

const SHORT: Duration = Duration::from_millis(1);

/// Of one version, whose first requests may have to wait for its files.
#[derive(Default)]
pub(crate) struct Pace {
    /// The longest body that the latest request's speed would have made short.
    short_bytes: AtomicU64,
}

impl Pace {
    pub fn is_short(&self, bytes: usize) -> bool {
        (bytes as u64) < self.short_bytes.load(Ordering::Relaxed)
    }

    pub fn note(&self, bytes: usize, time: Duration) {
        let short_bytes = bytes as f64 * SHORT.div_duration_f64(time);
        self.short_bytes
            .store(if time < SHORT { short_bytes as u64 } else { 0 }, Ordering::Relaxed);
    }
}

#[test]
fn only_a_short_request_vouches_for_others() {
    let pace = Pace::default();
    assert!(!pace.is_short(0));
    pace.note(1000, SHORT / 4);
    assert_eq!([3900, 4100].map(|bytes| pace.is_short(bytes)), [true, false]);
    pace.note(1_000_000, 2 * SHORT);
    assert!(!pace.is_short(1));
}
