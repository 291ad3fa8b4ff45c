use std::ops::Range;

use parking_lot::Mutex;

use crate::hash::{PARTITIONS, mix, partition_of};

/// The fewest keys that repay waking another thread.
pub(crate) const KEYS_PER_THREAD: usize = 2048;

/// The threads that a server spreads large pulls and updates over: the caller's, and a pool's.
///
/// Work is split by key or by weight, never within one, so results do not depend on the count.
#[derive(Default)]
pub struct Workers(Option<rayon::ThreadPool>);

impl Workers {
    /// With one thread, or if threads cannot be made, work runs on the caller's.
    pub fn new(threads: usize) -> Self {
        let builder = rayon::ThreadPoolBuilder::new().thread_name(|at| format!("apply-{at}"));
        Self((threads > 1).then(|| builder.num_threads(threads - 1).build().ok()).flatten())
    }

    /// Into how many parts to cut `items`, given the fewest that repay waking a thread.
    pub(crate) fn parts(&self, items: usize, least: usize) -> usize {
        self.0.as_ref().map_or(1, |pool| (items / least).clamp(1, pool.current_num_threads() + 1))
    }

    /// How many partitions each thread takes, for this many keys. It is a power of two, so that
    /// keys which are grouped for many threads are also grouped for fewer.
    pub(crate) fn partitions_per_part(&self, keys: usize) -> usize {
        PARTITIONS / self.parts(keys, KEYS_PER_THREAD).next_power_of_two().min(PARTITIONS)
    }

    /// Cuts keys that are in order of partition into one run for each `per_part` partitions.
    pub(crate) fn runs(keys: &[u64], per_part: usize) -> impl Iterator<Item = Range<usize>> {
        (1..=PARTITIONS / per_part).scan(0, move |start, part| {
            let is_before = |&key: &u64| partition_of(mix(key)) < part * per_part;
            let end = *start + keys[*start..].partition_point(is_before);
            Some(std::mem::replace(start, end)..end)
        })
    }

    /// Runs `work` on every part. The error is that of the first part that failed.
    pub fn try_each<T: Send, E: Send>(
        &self,
        parts: impl ExactSizeIterator<Item = T>,
        work: impl Fn(T) -> Result<(), E> + Sync,
    ) -> Result<(), E> {
        let Some(pool) = self.0.as_ref().filter(|_| parts.len() > 1) else {
            return parts.into_iter().try_for_each(work);
        };
        let helpers = pool.current_num_threads().min(parts.len() - 1);
        let parts = Mutex::new(Vec::from_iter(parts).into_iter().enumerate());
        let failures = Mutex::new(Vec::new());
        let take_turns = || {
            for (at, part) in std::iter::from_fn(|| parts.lock().next()) {
                work(part).unwrap_or_else(|error| failures.lock().push((at, error)));
            }
        };
        // A caller that slept meanwhile would have to be woken, and so would one more thread.
        pool.in_place_scope(|scope| {
            (0..helpers).for_each(|_| scope.spawn(|_| take_turns()));
            take_turns();
        });
        failures.into_inner().into_iter().min_by_key(|it| it.0).map_or(Ok(()), |it| Err(it.1))
    }
}

#[test]
fn every_part_is_done_once_and_the_first_failure_is_given() {
    for workers in [2, 3, 8].map(Workers::new) {
        let mut parts = [0; 100];
        let outcome = workers.try_each(parts.iter_mut().enumerate(), |(at, part)| {
            *part += 1;
            if at % 30 == 29 { Err(at) } else { Ok(()) }
        });
        assert_eq!((outcome, parts), (Err(29), [1; 100]));
    }
}
