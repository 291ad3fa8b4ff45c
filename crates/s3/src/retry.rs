//! Gives each try of a request a deadline, and tries again until the process's patience is spent.

use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind};
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::RwLock;

use crate::bucket::Bucket;
use crate::fault::Fault;

/// Outside a job; and for a server that has never answered, whose address may be wrong.
const SHORT_PATIENCE: Duration = Duration::from_secs(60);
/// It doubles after each try that runs into it, so a slow link gets there in the end.
const FIRST_SILENCE: Duration = Duration::from_secs(10);
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
const WARN_AFTER: Duration = Duration::from_secs(1);
const WARN_EVERY: Duration = Duration::from_secs(10);

/// How the whole process waits for its store.
#[derive(Clone, Copy)]
pub struct Patience {
    /// How long a request is tried for: the job's recovery timeout.
    pub limit: Duration,
    /// Asked between tries, on the thread that makes them.
    pub is_interrupted: fn() -> bool,
}

static PATIENCE: RwLock<Option<Patience>> = RwLock::new(None);

impl Patience {
    pub fn set(self) {
        *PATIENCE.write() = Some(self);
    }

    /// `None` in a process that runs no job.
    pub fn get() -> Option<Self> {
        *PATIENCE.read()
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Policy {
    pub longest_silence: Duration,
    pub repeats: bool,
}

pub(crate) struct Try<'a> {
    bucket: &'a Bucket,
    silence: Duration,
}

impl Try<'_> {
    pub fn wait<T>(
        &self,
        answer: impl Future<Output = object_store::Result<T>>,
    ) -> Result<T, Fault> {
        self.wait_longer(Duration::ZERO, answer)
    }

    /// For a request that is silent while its bytes move.
    pub fn wait_longer<T>(
        &self,
        extra: Duration,
        answer: impl Future<Output = object_store::Result<T>>,
    ) -> Result<T, Fault> {
        let limit = self.silence + extra;
        let answer =
            self.bucket.runtime.block_on(async { tokio::time::timeout(limit, answer).await });
        answer.map_err(|_| Fault::Silent(limit))?.map_err(Fault::Client)
    }
}

impl Policy {
    /// A try that failed may have taken effect, so `request` must be safe to repeat.
    pub fn retry<T>(
        self,
        bucket: &Bucket,
        mut request: impl FnMut(&Try) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let (began, patience) = (Instant::now(), Patience::get());
        let limit = patience.map_or(SHORT_PATIENCE, |patience| patience.limit);
        // Half of a short patience, so that one stalled try does not use it all.
        let first = FIRST_SILENCE.min(WARN_AFTER.max(limit / 2));
        let (mut silence, mut pause) = (first.min(self.longest_silence), FIRST_PAUSE);
        loop {
            let fault = match request(&Try { bucket, silence }) {
                Err(fault) if self.repeats && fault.may_pass() => fault,
                outcome => return outcome,
            };
            let waited = began.elapsed();
            let is_unknown = !bucket.has_answered.load(Relaxed);
            let left = if is_unknown {
                let left = SHORT_PATIENCE.saturating_sub(bucket.opened.elapsed());
                left.min(limit.saturating_sub(waited))
            } else {
                limit.saturating_sub(waited)
            };
            if left.is_zero() || patience.is_some_and(|patience| (patience.is_interrupted)()) {
                let advice = match patience {
                    _ if is_unknown => "it has never answered, so check AWS_ENDPOINT_URL",
                    Some(_) => "cluster.recovery_timeout_seconds allows more",
                    None => "try again once it is back",
                };
                let server = &bucket.server;
                let message = format!("gave up on {server} after {waited:.0?}: {fault}; {advice}");
                return Err(Fault::Final(io::Error::new(ErrorKind::TimedOut, message)));
            }
            if waited >= WARN_AFTER {
                warn(bucket, &fault, left);
            }
            if matches!(fault, Fault::Silent(_)) {
                silence *= 2;
            }
            silence = silence.min(self.longest_silence).min(left.max(first));
            // Spread out, so that a job's processes do not all come back at once.
            let share = 50 + (RandomState::new().hash_one(began) % 50) as u32;
            thread::sleep((pause * share / 100).min(left));
            pause = LONGEST_PAUSE.min(2 * pause);
        }
    }
}

fn warn(bucket: &Bucket, fault: &Fault, left: Duration) {
    let mut warned_at = bucket.warned_at.lock();
    if warned_at.is_none_or(|then| then.elapsed() >= WARN_EVERY) {
        *warned_at = Some(Instant::now());
        let (server, seconds) = (&bucket.server, left.as_secs());
        tracing::warn!("waiting up to {seconds} s more for {server}: {fault}");
    }
}
