//! Finds a sort key among others. They are spread evenly, so a few guesses reach it.

use std::sync::Arc;

use super::block::MappedBlock;
use crate::saved::{Row, SavedError};

/// After this many guesses the keys are evidently not even, and the search goes on by halves.
const GUESSES: usize = 10;

/// `key_at` ascends over `0..len`, and stays within `bounds`.
#[inline]
pub(super) fn find(
    wanted: u64,
    len: usize,
    (mut least, mut most): (u64, u64),
    key_at: impl Fn(usize) -> u64,
) -> Option<usize> {
    let (mut start, mut end, mut guesses) = (0, len, 0);
    while start < end {
        let share = match guesses {
            ..GUESSES => wanted.saturating_sub(least) as f32 / most.saturating_sub(least) as f32,
            _ => 0.5,
        };
        let at = start + ((share * (end - start) as f32) as usize).min(end - start - 1);
        match key_at(at) {
            key if key == wanted => return Some(at),
            key if key < wanted => (start, least) = (at + 1, key),
            key => (end, most) = (at, key),
        }
        guesses += 1;
    }
    None
}

/// Blocks are chosen by first keys that may not have been checked yet. So an absence is believed
/// only once the blocks on both sides of the key have passed their checks.
#[inline]
pub(super) fn find_in_run(
    run: &[Arc<MappedBlock>],
    wanted: u64,
) -> Result<Option<Row<'_>>, SavedError> {
    let after = run.partition_point(|block| block.first <= wanted);
    if let Some(block) = run[..after].last() {
        block.verify()?;
        let bounds = (block.first, run.get(after).map_or(u64::MAX, |next| next.first));
        if let Some(record) = find(wanted, block.records, bounds, |at| block.sort_key(at)) {
            return Ok(Some(block.row(record)));
        }
    }
    run.get(after).map_or(Ok(()), |next| next.verify()).map(|()| None)
}

#[test]
fn keys_are_found_however_they_are_spread() {
    let even = (0..5000).map(|key| crate::sort_key(key) & !1).collect();
    let bunched = (0..5000).map(|key| 2 * key).chain([u64::MAX - 1]).collect();
    for mut keys in [vec![], vec![0], even, bunched] {
        keys.sort_unstable();
        let search = |wanted| find(wanted, keys.len(), (0, u64::MAX), |at| keys[at]);
        assert_eq!(search(7), None);
        for (at, &key) in keys.iter().enumerate() {
            assert_eq!((search(key), search(key + 1)), (Some(at), None));
        }
    }
}
