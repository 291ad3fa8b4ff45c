//! Checks gradients as they arrive, and sums those that make one update.

use std::borrow::Cow;

use bytes::Bytes;
use oarlock_table::{Counts, RowGradients, RowSums, TooManyShows, Workers};
use oarlock_wire::proto::TableUpdate;
use oarlock_wire::tensor::{from_bytes, to_bytes};
use oarlock_wire::{Failure, MAX_KEYS};

use crate::weights::OVERFLOW_ADVICE;

/// Floats that have been checked, and can be read in place.
pub(crate) enum Floats {
    Shared(Bytes),
    Owned(Vec<f32>),
}

impl Floats {
    /// Refuses any that is not finite. Copies them only if they are not aligned.
    pub fn admit(
        workers: &Workers,
        bytes: Bytes,
        target: &dyn Fn() -> String,
    ) -> Result<Self, String> {
        let floats = match from_bytes(&bytes) {
            Some(Cow::Borrowed(_)) => Self::Shared(bytes),
            copied => Self::Owned(copied.unwrap_or_default().into_owned()),
        };
        floats.check(workers, target)
    }

    pub fn get(&self) -> &[f32] {
        match self {
            Self::Shared(bytes) => bytemuck::try_cast_slice(bytes).unwrap_or_default(),
            Self::Owned(values) => values,
        }
    }

    pub fn into_bytes(self) -> Bytes {
        match self {
            Self::Shared(bytes) => bytes,
            Self::Owned(values) => to_bytes(values),
        }
    }

    /// Both must have one length.
    pub fn add(self, other: Self, workers: &Workers) -> Self {
        let (mut sums, other) = match (self, other) {
            (Self::Owned(sums), other) | (other, Self::Owned(sums)) => (sums, other),
            (one, other) => {
                let mut copy = Vec::new();
                workers.concat([one.get()].into_iter(), &mut copy);
                (copy, other)
            }
        };
        workers.add(&mut sums, other.get());
        Self::Owned(sums)
    }

    fn check(self, workers: &Workers, target: &dyn Fn() -> String) -> Result<Self, String> {
        workers.all_finite(self.get()).then_some(self).ok_or_else(|| {
            format!("it holds a value for {} that is not finite; {OVERFLOW_ADVICE}", target())
        })
    }
}

/// One batch's gradients for one table, checked.
pub(crate) struct Rows {
    keys: Bytes,
    counts: Bytes,
    values: Floats,
    /// From the pull of these keys, if it is remembered.
    pub hints: Vec<u32>,
}

impl Rows {
    /// The table takes `width` floats for each key.
    pub fn admit(
        workers: &Workers,
        update: TableUpdate,
        name: &str,
        width: usize,
    ) -> Result<Self, String> {
        let (keys, values) = (key_count(&update.keys)?, update.values.unwrap_or_default());
        if update.counts.len() != keys * size_of::<Counts>()
            || values.floats() != Some(keys * width)
        {
            return Err(format!(
                "table `{name}` takes two counts and {width} floats for each of its {keys} keys"
            ));
        }
        let values = match values.decode() {
            Some(Cow::Owned(decoded)) => Floats::Owned(decoded),
            _ => Floats::Shared(values.values),
        };
        let values = values.check(workers, &|| format!("table `{name}`"))?;
        Ok(Self {
            keys: aligned::<u64>(update.keys),
            counts: aligned::<Counts>(update.counts),
            values,
            hints: Vec::new(),
        })
    }

    pub fn get(&self) -> RowGradients<'_> {
        let keys = bytemuck::try_cast_slice(&self.keys).unwrap_or_default();
        let counts = bytemuck::try_cast_slice(&self.counts).unwrap_or_default();
        RowGradients { keys, counts, values: self.values.get(), hints: &self.hints }
    }

    pub fn bytes(&self) -> usize {
        self.keys.len() + self.counts.len() + size_of_val(self.values.get())
    }
}

/// One table's gradients for the next update, summed in the order in which they were added.
pub(crate) struct TableSum {
    sums: RowSums,
    has_sums: bool,
    /// Not summed yet. An update of one batch never is.
    waiting: Vec<Rows>,
}

impl TableSum {
    pub fn new(workers: &Workers, width: usize) -> Self {
        Self { sums: RowSums::new(workers, width), has_sums: false, waiting: Vec::new() }
    }

    pub fn add(&mut self, rows: Rows) {
        self.waiting.push(rows);
    }

    /// Sums what waits, so that the messages which brought it can be freed.
    pub fn compact(&mut self, workers: &Workers) -> Result<(), Failure> {
        if self.waiting.len() > usize::from(!self.has_sums) {
            let batches = Vec::from_iter(self.waiting.iter().map(Rows::get));
            self.sums.add(workers, &batches).map_err(|TooManyShows| {
                Failure::usage("one key occurs over 2^32 times in a step; use a smaller batch_size")
            })?;
            self.has_sums = true;
            self.waiting.clear();
        }
        Ok(())
    }

    pub fn total(&mut self, workers: &Workers) -> Result<RowGradients<'_>, Failure> {
        self.compact(workers)?;
        Ok(self.waiting.first().map_or_else(|| self.sums.sums(workers), Rows::get))
    }

    pub fn clear(&mut self) {
        self.waiting.clear();
        if std::mem::take(&mut self.has_sums) {
            self.sums.clear();
        }
    }

    pub fn bytes(&self) -> usize {
        self.sums.bytes() + self.waiting.iter().map(Rows::bytes).sum::<usize>()
    }
}

pub(crate) fn key_count(keys: &[u8]) -> Result<usize, String> {
    if !keys.len().is_multiple_of(8) {
        return Err("its keys are not whole 64-bit numbers".into());
    }
    Some(keys.len() / 8).filter(|&count| count <= MAX_KEYS).ok_or_else(|| {
        format!("it passes the limit of {MAX_KEYS} keys a table; use a smaller batch_size")
    })
}

fn aligned<T: bytemuck::Pod + Send>(bytes: Bytes) -> Bytes {
    match from_bytes::<T>(&bytes) {
        Some(Cow::Owned(copied)) => to_bytes(copied),
        _ => bytes,
    }
}
