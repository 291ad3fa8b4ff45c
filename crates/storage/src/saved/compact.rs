//! Records for serving alone: a key and its weights in fewer bits, with no counters.

use std::io;

use half::{bf16, f16};
use oarlock_table::{Stage, TableInfo};
use oarlock_wire::proto;
use serde::{Deserialize, Serialize};

pub(super) const KEY_BYTES: usize = 8;

/// How a weight is written.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Compact {
    /// In half precision.
    F16,
    /// As a multiple, from -127 to 127, of a step that each row has of its own.
    Int8,
}

impl Compact {
    #[doc(hidden)]
    pub fn of(message: proto::Compact) -> Option<Self> {
        [Self::F16, Self::Int8].into_iter().find(|it| it.message() == message)
    }

    #[doc(hidden)]
    pub fn message(self) -> proto::Compact {
        match self {
            Self::F16 => proto::Compact::F16,
            Self::Int8 => proto::Compact::Int8,
        }
    }

    pub(super) fn record_bytes(self, weights: usize) -> usize {
        match (self, weights) {
            (Self::Int8, 2..) => KEY_BYTES + 2 + weights,
            _ => KEY_BYTES + 2 * weights,
        }
    }

    /// Fails for a weight that is too large for it.
    pub(super) fn encode(self, key: u64, weights: &[f32], out: &mut Vec<u8>) -> io::Result<()> {
        out.extend(key.to_le_bytes());
        let largest = weights.iter().fold(0.0_f32, |most, weight| most.max(weight.abs()));
        let limit = if self == Self::F16 { f16::MAX.to_f32() } else { bf16::MAX.to_f32() };
        if largest > limit {
            let problem =
                format!("key {key} has a weight of {largest:e}, which {self:?} cannot hold");
            return Err(io::Error::new(io::ErrorKind::InvalidData, problem));
        }
        match (self, weights) {
            (Self::F16, _) => {
                out.extend(weights.iter().flat_map(|&it| f16::from_f32(it).to_le_bytes()))
            }
            (Self::Int8, []) => {}
            (Self::Int8, &[only]) => out.extend(bf16::from_f32(only).to_le_bytes()),
            (Self::Int8, _) => {
                // Rounded up, so that the largest weight stays in range.
                let step = bf16::from_bits((largest / 127.0).to_bits().div_ceil(1 << 16) as u16);
                out.extend(step.to_le_bytes());
                let multiple = |weight: &f32| (weight / step.to_f32()).round() as i8;
                out.extend(weights.iter().map(|weight| multiple(weight).cast_unsigned()));
            }
        }
        Ok(())
    }

    /// Sets `out` to the weights of a record that has so many.
    #[inline]
    pub(super) fn decode(self, record: &[u8], out: &mut [f32]) {
        match (self, &record[KEY_BYTES..], out) {
            (Self::F16, halves, out) => (out.iter_mut().zip(halves.as_chunks().0))
                .for_each(|(out, &half)| *out = f16::from_le_bytes(half).to_f32()),
            (Self::Int8, &[low, high], [only]) => *only = bf16::from_le_bytes([low, high]).to_f32(),
            (Self::Int8, &[low, high, ref multiples @ ..], out) => {
                let step = bf16::from_le_bytes([low, high]).to_f32();
                (out.iter_mut().zip(multiples))
                    .for_each(|(out, multiple)| *out = f32::from(multiple.cast_signed()) * step);
            }
            _ => {}
        }
    }

    /// The same records as a model's block holds them.
    pub(super) fn pack(self, info: &TableInfo, stage: Stage, block: &[u8]) -> io::Result<Vec<u8>> {
        let (floats, mut out) = (bytemuck::pod_collect_to_vec(block), Vec::new());
        info.rows(stage, &floats)
            .try_for_each(|row| self.encode(row.head.key, row.floats, &mut out))?;
        Ok(padded(out))
    }

    /// The inverse, with counters of zero.
    pub(super) fn unpack(self, info: &TableInfo, stage: Stage, block: &[u8]) -> Vec<f32> {
        let (weights, words) = (info.weights(stage), info.record_bytes(stage) / 4);
        let records = block.chunks_exact(self.record_bytes(weights));
        let mut floats = vec![0.0; records.len() * words];
        for (record, out) in records.zip(floats.chunks_exact_mut(words)) {
            // Either kind of head begins with the key.
            bytemuck::cast_slice_mut(out)[..KEY_BYTES].copy_from_slice(&record[..KEY_BYTES]);
            self.decode(record, &mut out[words - weights..]);
        }
        floats
    }
}

/// A block is whole words long, and no record is as short as the padding.
pub(super) fn padded(mut records: Vec<u8>) -> Vec<u8> {
    records.resize(records.len().next_multiple_of(4), 0);
    records
}

#[test]
fn a_weight_is_off_by_at_most_half_a_step() {
    let random = |seed: u64| (oarlock_table::mix(seed) >> 40) as f32 / (1 << 23) as f32 - 1.0;
    for (seed, dim) in (0..2000).zip([0, 1, 2, 3, 9].into_iter().cycle()) {
        let size = [0.0, 1e-30, 1e-3, 1.0, 6e4][seed as usize / 5 % 5];
        let weights = Vec::from_iter((0..dim).map(|at| size * random(16 * seed + at)));
        let largest = weights.iter().fold(0.0_f32, |most, it| most.max(it.abs()));
        for (compact, error) in
            [(Compact::F16, largest / 2048.0 + 6e-8), (Compact::Int8, largest / 250.0)]
        {
            let (mut record, mut read) = (Vec::new(), vec![f32::NAN; weights.len()]);
            compact.encode(seed, &weights, &mut record).unwrap();
            compact.decode(&record, &mut read);
            assert_eq!(record.len(), compact.record_bytes(weights.len()));
            assert!(
                read.iter().zip(&weights).all(|(a, b)| (a - b).abs() <= error),
                "{read:?} {weights:?}"
            );
        }
    }
    assert!(Compact::F16.encode(1, &[7e4], &mut Vec::new()).is_err());
}
