//! Checks gradients as they arrive, and sums those that make one update.

use std::borrow::Cow;

use bytes::Bytes;
use oarlock_table::{Counts, KeyIndex, Workers, all_finite};
use oarlock_wire::tensor::{from_bytes, to_bytes};
use oarlock_wire::{Failure, MAX_KEYS};

use crate::weights::{FLOATS_PER_THREAD, OVERFLOW_ADVICE};

/// A step's gradients for one table, summed by key.
#[derive(Default)]
pub(crate) struct Merged {
    index: KeyIndex,
    numbers: Vec<u32>,
    counts: Vec<Counts>,
    values: Vec<f32>,
}

impl Merged {
    pub fn sum<'a>(
        &mut self,
        dim: usize,
        updates: impl Iterator<Item = (Parts<'a>, f32)>,
    ) -> Result<Parts<'_>, Failure> {
        self.index.clear();
        self.counts.clear();
        self.values.clear();
        for ((keys, counts, values), weight) in updates {
            self.numbers.clear();
            self.index.number_all(&keys, &mut self.numbers);
            self.counts.resize(self.index.keys().len(), Counts::default());
            self.values.resize(self.index.keys().len() * dim, 0.0);
            for ((&number, counts), values) in
                self.numbers.iter().zip(&*counts).zip(values.chunks_exact(dim))
            {
                let total = &mut self.counts[number as usize];
                let too_many = || {
                    Failure::usage(
                        "one key occurs over 2^32 times in a step; use a smaller batch_size",
                    )
                };
                *total = total.checked_add(*counts).ok_or_else(too_many)?;
                add_weighted(values, weight, &mut self.values[number as usize * dim..][..dim]);
            }
        }
        Ok((self.index.keys().into(), self.counts[..].into(), self.values[..].into()))
    }
}

pub(crate) fn add_weighted(values: &[f32], weight: f32, sums: &mut [f32]) {
    sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += weight * value);
}

/// One table's keys, counts and values.
pub(crate) type Parts<'a> = (Cow<'a, [u64]>, Cow<'a, [Counts]>, Cow<'a, [f32]>);

pub(crate) fn key_count(keys: &[u8]) -> Result<usize, String> {
    if !keys.len().is_multiple_of(8) {
        return Err("its keys are not whole 64-bit numbers".into());
    }
    Some(keys.len() / 8).filter(|&count| count <= MAX_KEYS).ok_or_else(|| {
        format!("it passes the limit of {MAX_KEYS} keys a table; use a smaller batch_size")
    })
}

/// Aligns the floats if need be, and refuses any that is not finite.
pub(crate) fn admit_floats(
    workers: &Workers,
    bytes: &mut Bytes,
    target: &str,
) -> Result<(), String> {
    let values = from_bytes::<f32>(bytes).unwrap_or_default();
    let check = |part| all_finite(part).then_some(()).ok_or(());
    if workers.try_each(values.chunks(FLOATS_PER_THREAD), check).is_err() {
        return Err(format!("it holds a value for {target} that is not finite; {OVERFLOW_ADVICE}"));
    }
    if let Cow::Owned(aligned) = values {
        *bytes = to_bytes(aligned);
    }
    Ok(())
}
