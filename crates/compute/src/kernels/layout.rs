//! Kernels that move or sum values along an axis, with tensors seen as rows of a given width.

use multiversion::multiversion;

use super::product::transpose_matrix;

/// Copies each row of `x` into the wider rows of `out`, at `start`.
pub(super) fn place(x: &[f32], width: usize, out: &mut [f32], out_width: usize, start: usize) {
    for (row, out) in x.chunks_exact(width).zip(out.chunks_exact_mut(out_width)) {
        out[start..start + width].copy_from_slice(row);
    }
}

/// Copies the part of each row of `x` that begins at `start` into the narrower rows of `out`.
pub(super) fn take(x: &[f32], width: usize, start: usize, out: &mut [f32], out_width: usize) {
    for (row, out) in x.chunks_exact(width).zip(out.chunks_exact_mut(out_width)) {
        out.copy_from_slice(&row[start..start + out_width]);
    }
}

/// Sums `x`, seen as `[_, count, inner]`, over its middle axis.
#[multiversion(targets("x86_64+avx2"))]
pub(super) fn reduce(x: &[f32], count: usize, inner: usize, mean: bool, out: &mut [f32]) {
    let divisor = if mean { count as f32 } else { 1.0 };
    for (block, out) in x.chunks_exact(count * inner).zip(out.chunks_exact_mut(inner)) {
        if let [out] = out {
            *out = (block.iter().map(|&x| f64::from(x)).sum::<f64>() / f64::from(divisor)) as f32;
            continue;
        }
        out.fill(0.0);
        for row in block.chunks_exact(inner) {
            out.iter_mut().zip(row).for_each(|(out, x)| *out += x);
        }
        out.iter_mut().for_each(|out| *out /= divisor);
    }
}

/// Repeats `x` along the middle axis of `out`, seen as `[_, count, inner]`.
#[multiversion(targets("x86_64+avx2"))]
pub(super) fn expand(x: &[f32], count: usize, inner: usize, mean: bool, out: &mut [f32]) {
    let factor = if mean { 1.0 / count as f32 } else { 1.0 };
    for (row, block) in x.chunks_exact(inner).zip(out.chunks_exact_mut(count * inner)) {
        if let [x] = row {
            block.fill(x * factor);
            continue;
        }
        for out in block.chunks_exact_mut(inner) {
            out.iter_mut().zip(row).for_each(|(out, x)| *out = x * factor);
        }
    }
}

/// Swaps the second and fourth axes of `x`, seen as `[_, first, between, second, inner]`.
pub(super) fn transpose(x: &[f32], [first, between, second, inner]: [usize; 4], out: &mut [f32]) {
    let block = first * between * second * inner;
    for (x, out) in x.chunks_exact(block).zip(out.chunks_exact_mut(block)) {
        for middle in 0..between {
            let (x, out) = (&x[middle * second * inner..], &mut out[middle * first * inner..]);
            if inner == 1 {
                transpose_matrix((x, between * second), (out, between * first), first, second);
                continue;
            }
            for (column, out) in out.chunks_mut(between * first * inner).enumerate() {
                let starts = (0..first).map(|row| (row * between * second + column) * inner);
                copy_runs(x, starts, inner, &mut out[..first * inner]);
            }
        }
    }
}

/// Fills `out` with the runs of `len` values of `x` that begin at `starts`.
#[inline(always)]
fn copy_runs(x: &[f32], starts: impl Iterator<Item = usize>, len: usize, out: &mut [f32]) {
    // A copy of a fixed size needs no call, and the next run overwrites its excess.
    const SHORT: usize = 16;
    for (run, start) in starts.enumerate() {
        let (x, out) = (&x[start..], &mut out[run * len..]);
        match (x.first_chunk::<SHORT>(), out.first_chunk_mut()) {
            (Some(x), Some(out)) if len <= SHORT => *out = *x,
            _ => out[..len].copy_from_slice(&x[..len]),
        }
    }
}

/// From each row of `x`, copies the runs of `inner` values with these numbers.
pub(super) fn gather(x: &[f32], width: usize, indices: &[usize], inner: usize, out: &mut [f32]) {
    for (row, out) in x.chunks_exact(width).zip(out.chunks_exact_mut(indices.len() * inner)) {
        if inner == 1 {
            out.iter_mut().zip(indices).for_each(|(out, &index)| *out = row[index]);
        } else {
            copy_runs(row, indices.iter().map(|index| index * inner), inner, out);
        }
    }
}

/// Undoes `gather`, adding up the runs that it took more than once.
pub(super) fn scatter_add(
    x: &[f32],
    indices: &[usize],
    inner: usize,
    out: &mut [f32],
    out_width: usize,
) {
    out.fill(0.0);
    for (row, out) in x.chunks_exact(indices.len() * inner).zip(out.chunks_exact_mut(out_width)) {
        if inner == 1 {
            row.iter().zip(indices).for_each(|(x, &index)| out[index] += x);
            continue;
        }
        for (run, index) in row.chunks_exact(inner).zip(indices) {
            super::embedding::add_scaled(run, 1.0, &mut out[index * inner..][..inner]);
        }
    }
}
