use std::convert::Infallible;
use std::ops::Range;
use std::sync::OnceLock;

use parking_lot::Mutex;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::hash::{PARTITIONS, mix, partition_of};
use crate::rule::all_finite;

/// The fewest keys that repay waking another thread.
pub(crate) const KEYS_PER_THREAD: usize = 2048;
/// A pass over memory is shared out in runs of this many bytes, if it has more than a few.
const RUN_BYTES: usize = 128 << 10;
const FEW_RUNS: usize = 4;

/// The threads that large pulls, updates and copies are spread over: the caller's, and a pool's.
///
/// Work is split by key or by weight, never within one, so results do not depend on the count.
#[derive(Default)]
pub struct Workers {
    helpers: usize,
    /// Started by the first work that is large enough.
    pool: OnceLock<Option<ThreadPool>>,
}

impl Workers {
    /// With one thread, or if threads cannot be made, work runs on the caller's.
    pub fn new(threads: usize) -> Self {
        Self { helpers: threads.saturating_sub(1), pool: OnceLock::new() }
    }

    pub fn threads(&self) -> usize {
        self.helpers + 1
    }

    /// Into how many parts to cut `items`, given the fewest that repay waking a thread.
    pub(crate) fn parts(&self, items: usize, least: usize) -> usize {
        (items / least).clamp(1, self.threads())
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
        let helpers = self.helpers.min(parts.len().saturating_sub(1));
        let Some(pool) = (helpers > 0).then(|| self.pool()).flatten() else {
            return parts.into_iter().try_for_each(work);
        };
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

    /// Runs `work` on matching runs of the two slices of each pair, which have one length.
    pub fn zip<'a, T: Send + Sync + 'a>(
        &self,
        pairs: impl IntoIterator<Item = (&'a mut [T], &'a [T])>,
        work: impl Fn(&mut [T], &[T]) + Sync,
    ) {
        if self.helpers == 0 {
            return pairs.into_iter().for_each(|(to, from)| work(to, from));
        }
        let (len, mut total, mut runs) = (RUN_BYTES / size_of::<T>(), 0, Vec::new());
        for (to, from) in pairs {
            total += from.len();
            runs.extend(to.chunks_mut(len).zip(from.chunks(len)));
        }
        let Ok(()) = self.for_bytes(total * size_of::<T>()).try_each(runs.into_iter(), |run| {
            work(run.0, run.1);
            Ok::<(), Infallible>(())
        });
    }

    /// Makes `whole` the parts, one after another.
    pub fn concat<'a, T: Copy + Default + Send + Sync + 'a>(
        &self,
        parts: impl Iterator<Item = &'a [T]> + Clone,
        whole: &mut Vec<T>,
    ) {
        whole.resize(parts.clone().map(<[T]>::len).sum(), T::default());
        let mut rest = &mut whole[..];
        let pairs = parts.filter_map(|part| Some((rest.split_off_mut(..part.len())?, part)));
        self.zip(pairs, <[T]>::copy_from_slice);
    }

    /// Both must have one length.
    pub fn add(&self, sums: &mut [f32], values: &[f32]) {
        self.zip([(sums, values)], |sums, values| {
            sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += value)
        });
    }

    pub fn all_finite(&self, values: &[f32]) -> bool {
        let (workers, runs) = (self.for_bytes(size_of_val(values)), values.chunks(RUN_BYTES / 4));
        workers.try_each(runs, |run| all_finite(run).then_some(()).ok_or(())).is_ok()
    }

    /// The caller's thread alone, unless a pass over so much memory repays waking others.
    pub fn for_bytes(&self, bytes: usize) -> &Self {
        static ALONE: Workers = Workers { helpers: 0, pool: OnceLock::new() };
        if bytes > FEW_RUNS * RUN_BYTES { self } else { &ALONE }
    }

    fn pool(&self) -> Option<&ThreadPool> {
        let builder = || ThreadPoolBuilder::new().thread_name(|at| format!("helper-{at}"));
        self.pool.get_or_init(|| builder().num_threads(self.helpers).build().ok()).as_ref()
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

#[test]
fn passes_over_memory_reach_every_value_on_any_number_of_threads() {
    let values = Vec::from_iter((0..300_007).map(|at| at as f32));
    for workers in [1, 2, 8].map(Workers::new) {
        for len in [300_007, 5, 0] {
            let (values, mut whole) = (&values[..len], vec![-1.0; 1000]);
            workers.concat(values.chunks(70_001), &mut whole);
            assert!(whole == values);
            workers.add(&mut whole, values);
            assert!(whole.iter().zip(values).all(|(sum, value)| *sum == 2.0 * value));
            assert!(workers.all_finite(&whole));
            whole.push(f32::NAN);
            assert!(!workers.all_finite(&whole));
        }
    }
}
