//! Kernels that move or sum values along an axis, with tensors seen as rows of a given width.

use multiversion::multiversion;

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
        for (run, out) in out.chunks_exact_mut(first * inner).enumerate() {
            let start = (run % between * second + run / between) * inner;
            let from = x[start..].chunks(between * second * inner);
            if inner == 1 {
                out.iter_mut().zip(from).for_each(|(out, from)| *out = from[0]);
            } else {
                out.chunks_exact_mut(inner)
                    .zip(from)
                    .for_each(|(out, from)| out.copy_from_slice(&from[..inner]));
            }
        }
    }
}

/// From each row of `x`, copies the runs of `inner` values with these numbers.
pub(super) fn gather(x: &[f32], width: usize, indices: &[usize], inner: usize, out: &mut [f32]) {
    for (row, out) in x.chunks_exact(width).zip(out.chunks_exact_mut(indices.len() * inner)) {
        if inner == 1 {
            out.iter_mut().zip(indices).for_each(|(out, &index)| *out = row[index]);
            continue;
        }
        for (out, index) in out.chunks_exact_mut(inner).zip(indices) {
            out.copy_from_slice(&row[index * inner..][..inner]);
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
