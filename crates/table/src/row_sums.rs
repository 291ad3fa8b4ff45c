//! Sums several batches' gradients for one table by key, in the order in which they are given.

use std::ops::Range;

use crate::key_index::KeyIndex;
use crate::sparse::{Counts, NO_ROW};
use crate::workers::Workers;

#[derive(Clone, Copy, Default)]
pub struct RowGradients<'a> {
    /// Distinct, and in order of partition.
    pub keys: &'a [u64],
    pub counts: &'a [Counts],
    /// A row of floats for each key.
    pub values: &'a [f32],
    /// Those of the keys' pull, or none.
    pub hints: &'a [u32],
}

/// One key occurs over 2^32 times.
#[derive(Debug)]
pub struct TooManyShows;

pub struct RowSums {
    width: usize,
    /// How many partitions each part is for. A thread takes whole parts.
    per_part: usize,
    parts: Vec<Part>,
    /// The parts' sums, one after another.
    whole: (Vec<u64>, Vec<Counts>, Vec<f32>, Vec<u32>),
}

#[derive(Default)]
struct Part {
    index: KeyIndex,
    numbers: Vec<u32>,
    counts: Vec<Counts>,
    values: Vec<f32>,
    hints: Vec<u32>,
}

impl RowGradients<'_> {
    fn part(self, keys: Range<usize>, width: usize) -> Self {
        Self {
            values: &self.values[keys.start * width..keys.end * width],
            hints: self.hints.get(keys.clone()).unwrap_or_default(),
            counts: &self.counts[keys.clone()],
            keys: &self.keys[keys],
        }
    }
}

impl RowSums {
    pub fn new(workers: &Workers, width: usize) -> Self {
        let per_part = workers.partitions_per_part(usize::MAX);
        let parts = Workers::runs(&[], per_part).map(|_| Part::default()).collect();
        Self { width, per_part, parts, whole: Default::default() }
    }

    pub fn add(&mut self, workers: &Workers, batches: &[RowGradients]) -> Result<(), TooManyShows> {
        let (width, keys) = (self.width, batches.iter().map(|batch| batch.keys.len()).sum());
        let runs =
            batches.iter().map(|batch| Vec::from_iter(Workers::runs(batch.keys, self.per_part)));
        let runs = Vec::from_iter(runs);
        let together = workers.partitions_per_part(keys) / self.per_part;
        workers.try_each(self.parts.chunks_mut(together).enumerate(), |(thread, parts)| {
            for (at, part) in (thread * together..).zip(parts) {
                for (batch, runs) in batches.iter().zip(&runs) {
                    part.add(width, batch.part(runs[at].clone(), width))?;
                }
            }
            Ok(())
        })
    }

    pub fn sums(&mut self, workers: &Workers) -> RowGradients<'_> {
        if self.parts.iter().any(|part| !part.hints.is_empty()) {
            self.parts.iter_mut().for_each(|part| part.hints.resize(part.counts.len(), NO_ROW));
        }
        if let [Part { index, counts, values, hints, .. }] = &self.parts[..] {
            return RowGradients { keys: index.keys(), counts, values, hints };
        }
        let ((keys, counts, values, hints), parts) = (&mut self.whole, &self.parts);
        workers.concat(parts.iter().map(|part| part.index.keys()), keys);
        workers.concat(parts.iter().map(|part| &part.counts[..]), counts);
        workers.concat(parts.iter().map(|part| &part.values[..]), values);
        workers.concat(parts.iter().map(|part| &part.hints[..]), hints);
        RowGradients { keys, counts, values, hints }
    }

    /// Keeps its memory.
    pub fn clear(&mut self) {
        for part in &mut self.parts {
            part.index.clear();
            part.counts.clear();
            part.values.clear();
            part.hints.clear();
        }
    }

    /// The memory that it takes by the time that its sums have been read.
    pub fn bytes(&self) -> usize {
        let copies = if self.parts.len() > 1 { 2 } else { 1 };
        let of =
            |part: &Part| part.index.bytes() + copies * part.counts.len() * (8 + 4 * self.width);
        self.parts.iter().map(of).sum()
    }
}

impl Part {
    fn add(
        &mut self,
        width: usize,
        RowGradients { keys, counts, values, hints }: RowGradients,
    ) -> Result<(), TooManyShows> {
        self.numbers.clear();
        self.index.number_all(keys, &mut self.numbers);
        self.counts.resize(self.index.keys().len(), Counts::default());
        if !hints.is_empty() {
            self.hints.resize(self.index.keys().len(), NO_ROW);
        }
        self.numbers.iter().zip(hints).for_each(|(&at, &hint)| self.hints[at as usize] = hint);
        // Adding to negative zero changes no bit, so one batch's sums are its own gradients.
        self.values.resize(self.index.keys().len() * width, -0.0);
        for ((&number, counts), row) in
            self.numbers.iter().zip(counts).zip(values.chunks_exact(width))
        {
            let total = &mut self.counts[number as usize];
            *total = total.checked_add(*counts).ok_or(TooManyShows)?;
            let sums = &mut self.values[number as usize * width..][..width];
            sums.iter_mut().zip(row).for_each(|(sum, value)| *sum += value);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::shard_map::ShardMap;

    #[test]
    fn the_sums_have_the_same_bits_on_any_number_of_threads() {
        let batch = |batch: u64| {
            let keys =
                ShardMap::even(1).route(&Vec::from_iter(3000 * batch..3000 * batch + 9000)).keys;
            let values = Vec::from_iter(keys.iter().map(|&key| ((key + batch) as f32).sin()));
            (keys, vec![Counts { show: 1, click: 0 }; 9000], values)
        };
        let (batches, mut expected) = ([0, 1, 2].map(batch), BTreeMap::new());
        for (key, value) in batches.iter().flat_map(|batch| batch.0.iter().zip(&batch.2)) {
            let (shows, sum) = expected.entry(*key).or_insert((0, 0.0));
            (*shows, *sum) = (*shows + 1, *sum + value);
        }
        for workers in [1, 2, 3, 8].map(Workers::new) {
            let mut sums = RowSums::new(&workers, 1);
            let batches = batches.each_ref().map(|(keys, counts, values)| RowGradients {
                keys,
                counts,
                values,
                hints: &[],
            });
            batches.chunks(2).for_each(|some| sums.add(&workers, some).unwrap());
            let RowGradients { keys, counts, values, .. } = sums.sums(&workers);
            let rows = counts.iter().zip(values).map(|(counts, value)| (counts.show, *value));
            assert_eq!(keys.len(), expected.len());
            assert_eq!(BTreeMap::from_iter(keys.iter().copied().zip(rows)), expected);
        }
    }
}
