//! Kernels that find places along an axis, and take the values there.

use multiversion::multiversion;

use super::embedding::add_scaled;

/// Gives the first that is no place in an axis of `len`.
#[multiversion(targets("x86_64+avx2"))]
pub(crate) fn check_indices(indices: &[f32], len: usize) -> Result<(), f32> {
    let is_place = |index: f32| (index >= 0.0) & (index < len as f32) & (index.trunc() == index);
    // No early exit, so that the loop is vectorised.
    if indices.iter().fold(true, |all, &index| all & is_place(index)) {
        return Ok(());
    }
    indices.iter().copied().find(|&index| !is_place(index)).map_or(Ok(()), Err)
}

/// `x` is seen as `[outer, len, inner]`, and the checked `indices` as `[outer, _]`.
pub(super) fn take(x: &[f32], indices: &[f32], len: usize, inner: usize, out: &mut [f32]) {
    let count = indices.len() / (x.len() / (len * inner));
    let parts = x.chunks_exact(len * inner).zip(indices.chunks_exact(count));
    for ((x, indices), out) in parts.zip(out.chunks_exact_mut(count * inner)) {
        if inner == 1 {
            out.iter_mut().zip(indices).for_each(|(out, &index)| *out = x[index as usize]);
            continue;
        }
        for (out, &index) in out.chunks_exact_mut(inner).zip(indices) {
            out.copy_from_slice(&x[index as usize * inner..][..inner]);
        }
    }
}

/// Adds to `out`, the gradient of `x`. On a GPU, indices are checked only later.
#[multiversion(targets("x86_64+avx2"))]
pub(super) fn take_grad(dy: &[f32], indices: &[f32], len: usize, inner: usize, out: &mut [f32]) {
    let count = indices.len() / (out.len() / (len * inner));
    let parts = dy.chunks_exact(count * inner).zip(indices.chunks_exact(count));
    for ((dy, indices), out) in parts.zip(out.chunks_exact_mut(len * inner)) {
        for (dy, &index) in dy.chunks_exact(inner).zip(indices) {
            add_scaled(dy, 1.0, &mut out[(index as usize).min(len - 1) * inner..][..inner]);
        }
    }
}

/// Fills `out`, whose rows are `count` wide. A NaN counts as largest, so that it is not hidden.
#[multiversion(targets("x86_64+avx2"))]
pub(super) fn top_k(x: &[f32], count: usize, out: &mut [f32]) {
    let (len, mut order) = (x.len() / (out.len() / count), Vec::new());
    for (x, out) in x.chunks_exact(len).zip(out.chunks_exact_mut(count)) {
        let keys = (0..).zip(x).map(|(at, &value)| u64::from(rank(value)) << 32 | at);
        if let [out] = out {
            *out = keys.min().unwrap_or(0) as u32 as f32;
            continue;
        }
        order.clear();
        order.extend(keys);
        order.select_nth_unstable(count - 1);
        order[..count].sort_unstable();
        out.iter_mut().zip(&order).for_each(|(out, &key)| *out = key as u32 as f32);
    }
}

/// Lower for larger values.
#[inline(always)]
fn rank(value: f32) -> u32 {
    // Adding zero makes the two zeros one.
    let bits = (value + 0.0).to_bits();
    let flipped = if bits >> 31 == 0 { !bits & 0x7fff_ffff } else { bits };
    if value.is_nan() { 0 } else { flipped }
}

/// Fills `out`, whose rows are `count` wide. Fails with the number in a row that has another.
pub(super) fn nonzero(x: &[f32], count: usize, out: &mut [f32]) -> Result<(), usize> {
    let len = x.len() / (out.len() / count);
    for (x, out) in x.chunks_exact(len).zip(out.chunks_exact_mut(count)) {
        let places = (0..len).filter(|&at| x[at] != 0.0);
        match places.clone().count() {
            found if found != count => return Err(found),
            _ => out.iter_mut().zip(places).for_each(|(out, at)| *out = at as f32),
        }
    }
    Ok(())
}

#[test]
fn the_largest_come_first_and_the_earliest_of_equals() {
    let (x, mut out) = ([-0.0, -2.0, 3.0, 0.0, -1.0, 3.0], [0.0; 6]);
    top_k(&x, 6, &mut out);
    assert_eq!(out, [2.0, 5.0, 0.0, 3.0, 4.0, 1.0]);
    top_k(&x, 1, &mut out[..3]);
    assert_eq!(out[..3], [0.0, 0.0, 1.0]);
}
