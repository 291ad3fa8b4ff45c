//! Flat arrays as message bytes, without a copy wherever the layout allows.

use std::borrow::Cow;
use std::sync::{Arc, Weak};

use bytemuck::Pod;
use bytes::Bytes;
use half::f16;
use half::slice::HalfFloatSliceExt;
use multiversion::multiversion;
use parking_lot::Mutex;

use crate::proto::Tensor;
use crate::proto::tensor::Encoding;

struct Owner<T>(Vec<T>);

impl<T: Pod> AsRef<[u8]> for Owner<T> {
    fn as_ref(&self) -> &[u8] {
        bytemuck::cast_slice(&self.0)
    }
}

pub fn to_bytes<T: Pod + Send>(values: Vec<T>) -> Bytes {
    if values.is_empty() { Bytes::new() } else { Bytes::from_owner(Owner(values)) }
}

/// Large buffers that come back when their message is dropped. Fresh ones would cost a page fault
/// for every 4 KiB. It holds as many as have ever been in use at once.
#[derive(Default)]
pub struct Buffers(Arc<Mutex<Vec<Vec<f32>>>>);

struct Lent(Owner<f32>, Weak<Mutex<Vec<Vec<f32>>>>);

impl Buffers {
    /// With whatever it held last.
    pub fn take(&self) -> Vec<f32> {
        self.0.lock().pop().unwrap_or_default()
    }

    /// As [`to_bytes`], for a buffer that was taken here.
    pub fn lend(&self, values: Vec<f32>) -> Bytes {
        if values.is_empty() {
            return Bytes::new();
        }
        Bytes::from_owner(Lent(Owner(values), Arc::downgrade(&self.0)))
    }
}

impl AsRef<[u8]> for Lent {
    fn as_ref(&self) -> &[u8] {
        self.0.as_ref()
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        if let Some(buffers) = self.1.upgrade() {
            buffers.lock().push(std::mem::take(&mut self.0.0));
        }
    }
}

/// Copies only if the bytes are not aligned. `None` if they are not a whole number of values.
pub fn from_bytes<T: Pod>(bytes: &[u8]) -> Option<Cow<'_, [T]>> {
    if !bytes.len().is_multiple_of(size_of::<T>()) {
        return None;
    }
    Some(
        bytemuck::try_cast_slice(bytes)
            .map_or_else(|_| Cow::Owned(bytemuck::pod_collect_to_vec(bytes)), Cow::Borrowed),
    )
}

impl Tensor {
    /// Weights suit `F16`, which saturates at 65504. Gradients need the range of `Bf16`.
    pub fn encode(values: Vec<f32>, encoding: Encoding) -> Self {
        let values = match encoding {
            Encoding::F32 => to_bytes(values),
            Encoding::F16 => to_bytes(to_f16(values)),
            Encoding::Bf16 => to_bytes(to_bf16(&values)),
        };
        Self { encoding: encoding.into(), values }
    }

    /// `None` if the bytes are not a whole number of values of a known encoding.
    pub fn floats(&self) -> Option<usize> {
        let size = if Encoding::try_from(self.encoding).ok()? == Encoding::F32 { 4 } else { 2 };
        self.values.len().is_multiple_of(size).then_some(self.values.len() / size)
    }

    pub fn decode(&self) -> Option<Cow<'_, [f32]>> {
        let floats = self.floats()?;
        if self.encoding() == Encoding::F32 {
            return from_bytes(&self.values);
        }
        let mut values = vec![0.0; floats];
        self.decode_into(&mut values);
        Some(Cow::Owned(values))
    }

    /// `out` must be [`floats`](Self::floats) long.
    pub fn decode_into(&self, out: &mut [f32]) {
        match self.encoding() {
            Encoding::F32 => bytemuck::cast_slice_mut(out).copy_from_slice(&self.values),
            Encoding::F16 => {
                from_bytes::<f16>(&self.values).unwrap_or_default().convert_to_f32_slice(out)
            }
            Encoding::Bf16 => from_bf16(&self.values, out),
        }
    }
}

fn to_f16(mut values: Vec<f32>) -> Vec<f16> {
    let most = f16::MAX.to_f32();
    values.iter_mut().for_each(|value| *value = value.clamp(-most, most));
    let mut halves = vec![f16::ZERO; values.len()];
    halves.convert_from_f32_slice(&values);
    halves
}

/// Rounds finite values to the nearest, ties to even. `half` does this one value at a time.
#[multiversion(targets("x86_64+avx2"))]
fn to_bf16(values: &[f32]) -> Vec<u16> {
    values
        .iter()
        .map(|value| {
            (value.to_bits().wrapping_add(0x7fff + (value.to_bits() >> 16 & 1)) >> 16) as u16
        })
        .collect()
}

#[multiversion(targets("x86_64+avx2"))]
fn from_bf16(bytes: &[u8], out: &mut [f32]) {
    for (out, half) in out.iter_mut().zip(bytes.as_chunks().0) {
        *out = f32::from_bits(u32::from(u16::from_le_bytes(*half)) << 16);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_encoding_rounds_as_its_format_does_at_any_alignment() {
        let values = vec![0.0, -1.0, 0.012_345, 1.003_906_3, 1.011_718_8, 3e-9, 1e6];
        let expected = |encoding, value: f32| match encoding {
            Encoding::F32 => value,
            Encoding::F16 => f16::from_f32(value.min(65504.0)).to_f32(),
            Encoding::Bf16 => half::bf16::from_f32(value).to_f32(),
        };
        for encoding in [Encoding::F32, Encoding::F16, Encoding::Bf16] {
            for shift in 0..4 {
                let mut tensor = Tensor::encode(values.clone(), encoding);
                tensor.values =
                    Bytes::from([&vec![0; shift], &tensor.values[..]].concat()).slice(shift..);
                assert!(
                    tensor
                        .decode()
                        .unwrap()
                        .iter()
                        .copied()
                        .eq(values.iter().map(|&value| expected(encoding, value)))
                );
            }
        }
    }

    #[test]
    fn a_ragged_or_unknown_tensor_does_not_decode() {
        assert_eq!(Tensor { encoding: 0, values: Bytes::from_static(&[0; 6]) }.decode(), None);
        assert_eq!(Tensor { encoding: 9, values: Bytes::from_static(&[0; 4]) }.decode(), None);
    }
}
