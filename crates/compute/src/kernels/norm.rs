//! Layer, batch and data norm. Tensors are seen as rows as wide as their last axis.

use multiversion::multiversion;

use super::elementwise::zip_with;
use super::math::{map, sum_columns};

#[multiversion(targets("x86_64+avx2"))]
pub(super) fn layer_norm(x: &[f32], width: usize, epsilon: f32, out: &mut [f32]) {
    for (x, out) in x.chunks_exact(width).zip(out.chunks_exact_mut(width)) {
        let (mean, scale) = mean_and_scale(x, epsilon);
        map(x, out, |x| (x - mean) * scale);
    }
}

#[multiversion(targets("x86_64+avx2"))]
pub(super) fn layer_norm_grad(
    x: &[f32],
    y: &[f32],
    dy: &[f32],
    width: usize,
    epsilon: f32,
    out: &mut [f32],
) {
    let rows = x.chunks_exact(width).zip(y.chunks_exact(width)).zip(dy.chunks_exact(width));
    for (((x, y), dy), out) in rows.zip(out.chunks_exact_mut(width)) {
        let (_, scale) = mean_and_scale(x, epsilon);
        let (shift, tilt) = (mean_of(y, dy, |_, dy| dy), mean_of(y, dy, |y, dy| y * dy));
        zip_with(y, dy, out, |y, dy| (dy - shift - y * tilt) * scale);
    }
}

/// Each column's mean, variance and unbiased variance, as three rows.
#[multiversion(targets("x86_64+avx2"))]
pub(super) fn moments(x: &[f32], out: &mut [f32]) {
    let [means, variances, unbiased] = thirds(out);
    let count = (x.len() / means.len()) as f32;
    sum_columns(x, x, means, |x, _| x);
    means.iter_mut().for_each(|sum| *sum /= count);
    sum_squared_distances(x, means, variances);
    map(variances, unbiased, |sum| sum / (count - 1.0).max(1.0));
    variances.iter_mut().for_each(|sum| *sum /= count);
}

/// Each column's count, sum and sum of `(x - mean)² + epsilon`, as three rows.
#[multiversion(targets("x86_64+avx2"))]
pub(super) fn data_summary(x: &[f32], means: &[f32], epsilon: f32, out: &mut [f32]) {
    let ([counts, sums, squares], count) = (thirds(out), (x.len() / means.len()) as f32);
    counts.fill(count);
    sum_columns(x, x, sums, |x, _| x);
    sum_squared_distances(x, means, squares);
    squares.iter_mut().for_each(|sum| *sum += count * epsilon);
}

/// `1 / sqrt(variance + epsilon)` for each column.
pub(super) fn scales<'a>(variances: &[f32], epsilon: f32, scratch: &'a mut Vec<f32>) -> &'a [f32] {
    scratch.clear();
    scratch.extend(variances.iter().map(|variance| 1.0 / (variance + epsilon).sqrt()));
    scratch
}

#[multiversion(targets("x86_64+avx2"))]
pub(super) fn normalize(x: &[f32], means: &[f32], scales: &[f32], out: &mut [f32]) {
    by_column(x, means, scales, out, |x, mean, scale| (x - mean) * scale);
}

#[multiversion(targets("x86_64+avx2"))]
pub(super) fn affine(x: &[f32], gains: &[f32], biases: &[f32], out: &mut [f32]) {
    by_column(x, gains, biases, out, |x, gain, bias| x * gain + bias);
}

#[multiversion(targets("x86_64+avx2"))]
pub(super) fn scale_columns(x: &[f32], scales: &[f32], out: &mut [f32]) {
    by_column(x, scales, scales, out, |x, scale, _| x * scale);
}

#[multiversion(targets("x86_64+avx2"))]
pub(super) fn column_dots(a: &[f32], b: &[f32], out: &mut [f32]) {
    sum_columns(a, b, out, |a, b| a * b);
}

/// Includes what flows through the batch's mean and variance.
#[multiversion(targets("x86_64+avx2"))]
pub(super) fn batch_norm_grad(
    y: &[f32],
    dy: &[f32],
    variances: &[f32],
    epsilon: f32,
    scratch: &mut Vec<f32>,
    out: &mut [f32],
) {
    let width = variances.len();
    scratch.resize(3 * width, 0.0);
    let ([scales, shifts, tilts], share) = (thirds(scratch), 1.0 / (y.len() / width) as f32);
    map(variances, scales, |variance| 1.0 / (variance + epsilon).sqrt());
    sum_columns(y, dy, shifts, |_, dy| dy * share);
    sum_columns(y, dy, tilts, |y, dy| y * dy * share);
    for ((y, dy), out) in
        y.chunks_exact(width).zip(dy.chunks_exact(width)).zip(out.chunks_exact_mut(width))
    {
        let columns = scales.iter().zip(&*shifts).zip(&*tilts);
        for (((out, y), dy), ((scale, shift), tilt)) in out.iter_mut().zip(y).zip(dy).zip(columns) {
            *out = (dy - shift - y * tilt) * scale;
        }
    }
}

#[inline(always)]
fn mean_and_scale(row: &[f32], epsilon: f32) -> (f32, f32) {
    let mean = mean_of(row, row, |x, _| x);
    (mean, 1.0 / (mean_of(row, row, |x, _| (x - mean) * (x - mean)) + epsilon).sqrt())
}

/// Keeps eight sums, which the compiler may not reorder one sum into.
#[inline(always)]
fn mean_of(a: &[f32], b: &[f32], term: impl Fn(f32, f32) -> f32) -> f32 {
    let ((a_vectors, a_rest), (b_vectors, b_rest)) = (a.as_chunks::<8>(), b.as_chunks::<8>());
    let mut sums = [0.0; 8];
    for (a, b) in a_vectors.iter().zip(b_vectors) {
        sums = std::array::from_fn(|lane| sums[lane] + term(a[lane], b[lane]));
    }
    let rest = a_rest.iter().zip(b_rest).map(|(&a, &b)| term(a, b));
    sums.into_iter().chain(rest).sum::<f32>() / a.len() as f32
}

#[inline(always)]
fn sum_squared_distances(x: &[f32], means: &[f32], out: &mut [f32]) {
    out.fill(0.0);
    for row in x.chunks_exact(means.len()) {
        for ((out, x), mean) in out.iter_mut().zip(row).zip(means) {
            *out += (x - mean) * (x - mean);
        }
    }
}

#[inline(always)]
fn by_column(
    x: &[f32],
    a: &[f32],
    b: &[f32],
    out: &mut [f32],
    function: impl Fn(f32, f32, f32) -> f32,
) {
    for (x, out) in x.chunks_exact(a.len()).zip(out.chunks_exact_mut(a.len())) {
        for (((out, &x), &a), &b) in out.iter_mut().zip(x).zip(a).zip(b) {
            *out = function(x, a, b);
        }
    }
}

fn thirds(values: &mut [f32]) -> [&mut [f32]; 3] {
    let (first, rest) = values.split_at_mut(values.len() / 3);
    let (second, third) = rest.split_at_mut(first.len());
    [first, second, third]
}
