use std::ops::Range;

use rayon::prelude::*;

use crate::hash::{PARTITIONS, mix, partition_of};

/// The fewest keys that repay waking another thread.
pub(crate) const KEYS_PER_THREAD: usize = 2048;

/// The threads that a server spreads large pulls and updates over.
///
/// Work is split by key or by weight, never within one, so results do not depend on the count.
#[derive(Default)]
pub struct Workers(Option<rayon::ThreadPool>);

impl Workers {
    /// With one thread, or if threads cannot be made, work runs on the caller's.
    pub fn new(threads: usize) -> Self {
        let builder = rayon::ThreadPoolBuilder::new()
            .num_threads(threads)
            .thread_name(|at| format!("apply-{at}"));
        Self((threads > 1).then(|| builder.build().ok()).flatten())
    }

    /// Into how many parts to cut `items`, given the fewest that repay waking a thread.
    pub(crate) fn parts(&self, items: usize, least: usize) -> usize {
        self.0.as_ref().map_or(1, |pool| (items / least).clamp(1, pool.current_num_threads()))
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
        match &self.0 {
            Some(pool) if parts.len() > 1 => {
                let parts: Vec<T> = parts.collect();
                let results: Vec<_> = pool.install(|| parts.into_par_iter().map(&work).collect());
                results.into_iter().collect()
            }
            _ => parts.into_iter().try_for_each(work),
        }
    }
}
