use rayon::prelude::*;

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
