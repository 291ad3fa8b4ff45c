//! Matrix products that skip the zeros of one side.
//!
//! Behind a ReLU, half or more of a layer's inputs and of its gradients are zero. Each value that is
//! not scales one row of a panel of the other side, which stays in the first cache.

use std::arch::x86_64::{__m256, _MM_HINT_T1, _mm_prefetch, _mm256_fmadd_ps, _mm256_set1_ps};
use std::cell::RefCell;

use bytemuck::Zeroable;
use ndarray::{ArrayView2, ArrayViewMut2, Axis, Slice};

/// Rows in a panel: the bits of one mask.
const DEPTH: usize = 64;
/// Vectors across a panel, at most. The other registers hold the factor and the loads.
const WIDEST: usize = 12;
/// Narrower or smaller products do not repay finding the zeros.
const LEAST_COLUMNS: usize = 48;
const LEAST_SIDE: usize = 32;
/// Floats in a cache line, and how many rows ahead those are fetched.
const LINE: usize = 16;
const AHEAD: usize = 4;
const SAMPLES: usize = 256;

#[derive(Default)]
struct Scratch {
    /// For each run of `DEPTH` along the inner axis, and then each row: which values are not zero.
    masks: Vec<u64>,
    panel: Vec<__m256>,
    sums: Vec<__m256>,
}

thread_local! {
    static SCRATCH: RefCell<Scratch> = RefCell::default();
}

/// Computes `out = a b` and gives true, if the processor allows it and a side has enough zeros. The
/// choice depends only on the operands, so a batch gives the same bits wherever it runs.
#[allow(unsafe_code)]
pub(super) fn try_multiply(
    a: ArrayView2<f32>,
    b: ArrayView2<f32>,
    out: ArrayViewMut2<f32>,
) -> bool {
    if !(is_x86_feature_detected!("avx2")
        && is_x86_feature_detected!("fma")
        && is_x86_feature_detected!("bmi1"))
    {
        return false;
    }
    // The dense kernel is twice as fast where it has wider vectors than this one.
    let densest = if is_x86_feature_detected!("avx512f") { 0.25 } else { 0.62 };
    let sides = [(a, b, false), (b.reversed_axes(), a.reversed_axes(), true)];
    let fits = sides
        .into_iter()
        .filter(|(a, b, _)| a.nrows().min(a.ncols()) >= LEAST_SIDE && b.ncols() >= LEAST_COLUMNS);
    // Turning the result round costs a little too.
    let costs = fits.filter_map(|side| {
        Some((density(side.0.to_slice_memory_order()?) + 0.05 * f32::from(side.2), side))
    });
    let Some((_, (a, b, is_turned))) =
        costs.filter(|(cost, _)| *cost <= densest).min_by(|x, y| x.0.total_cmp(&y.0))
    else {
        return false;
    };
    let out = if is_turned { out.reversed_axes() } else { out };
    // SAFETY: the processor has the features, as checked above. The gain is in docs/performance.md.
    SCRATCH.with_borrow_mut(|scratch| unsafe { multiply(a, b, out, scratch) })
}

/// The share of values that are not zero, in a sample whose stride suits no usual width.
fn density(values: &[f32]) -> f32 {
    let sample = (0..SAMPLES).map(|at| values[at * 7919 % values.len()]);
    sample.filter(|&value| value != 0.0).count() as f32 / SAMPLES as f32
}

#[target_feature(enable = "avx2,fma,bmi1")]
fn multiply(
    a: ArrayView2<f32>,
    b: ArrayView2<f32>,
    mut out: ArrayViewMut2<f32>,
    scratch: &mut Scratch,
) -> bool {
    let (Some(values), &[row_step @ 1..=isize::MAX, inner_step @ 1..=isize::MAX]) =
        (a.to_slice_memory_order(), a.strides())
    else {
        return false;
    };
    let a = Sparse { values, rows: a.nrows(), steps: (row_step as usize, inner_step as usize) };
    a.find_masks(b.nrows(), &mut scratch.masks);
    let vectors = b.ncols().div_ceil(8);
    let width = vectors.div_ceil(vectors.div_ceil(WIDEST)).max(6);
    for (b, out) in
        b.axis_chunks_iter(Axis(1), 8 * width).zip(out.axis_chunks_iter_mut(Axis(1), 8 * width))
    {
        match width {
            6 => multiply_panel::<6>(&a, b, out, scratch),
            7 => multiply_panel::<7>(&a, b, out, scratch),
            8 => multiply_panel::<8>(&a, b, out, scratch),
            9 => multiply_panel::<9>(&a, b, out, scratch),
            10 => multiply_panel::<10>(&a, b, out, scratch),
            11 => multiply_panel::<11>(&a, b, out, scratch),
            _ => multiply_panel::<WIDEST>(&a, b, out, scratch),
        }
    }
    true
}

struct Sparse<'a> {
    values: &'a [f32],
    rows: usize,
    /// From one row to the next, and along the inner axis. One of them is 1.
    steps: (usize, usize),
}

impl Sparse<'_> {
    #[target_feature(enable = "avx2,fma,bmi1")]
    fn find_masks(&self, inner: usize, masks: &mut Vec<u64>) {
        masks.clear();
        masks.resize(inner.div_ceil(DEPTH) * self.rows, 0);
        if self.steps.1 == 1 {
            for (row, values) in self.values.chunks_exact(inner).enumerate() {
                for (run, values) in values.chunks(DEPTH).enumerate() {
                    let bits = values
                        .iter()
                        .enumerate()
                        .map(|(at, &value)| u64::from(value != 0.0) << (at % DEPTH));
                    masks[run * self.rows + row] = bits.fold(0, |mask, bit| mask | bit);
                }
            }
        } else {
            for (at, values) in self.values.chunks_exact(self.rows).enumerate() {
                let masks = masks[at / DEPTH * self.rows..].iter_mut();
                masks
                    .zip(values)
                    .for_each(|(mask, &value)| *mask |= u64::from(value != 0.0) << (at % DEPTH));
            }
        }
    }
}

/// For up to `8 * WIDTH` columns. Each result is summed in the order of the inner axis.
#[target_feature(enable = "avx2,fma,bmi1")]
fn multiply_panel<const WIDTH: usize>(
    a: &Sparse,
    b: ArrayView2<f32>,
    mut out: ArrayViewMut2<f32>,
    scratch: &mut Scratch,
) {
    scratch.panel.resize(DEPTH * WIDEST, __m256::zeroed());
    scratch.sums.resize(scratch.sums.len().max(a.rows * WIDTH), __m256::zeroed());
    let (panel, sums) = (&mut scratch.panel[..DEPTH * WIDTH], &mut scratch.sums[..a.rows * WIDTH]);
    let (columns, last_run, is_row_major) =
        (Slice::from(..b.ncols()), (b.nrows() - 1) / DEPTH, out.strides()[1] == 1);
    for (run, (b, masks)) in
        b.axis_chunks_iter(Axis(0), DEPTH).zip(scratch.masks.chunks_exact(a.rows)).enumerate()
    {
        if b.strides()[1] == 1 {
            for (from, to) in b.rows().into_iter().zip(panel.as_chunks_mut::<WIDTH>().0) {
                copy(from.to_slice().unwrap_or_default(), bytemuck::cast_slice_mut(to));
            }
        } else {
            let mut packed = as_matrix(&mut panel[..b.nrows() * WIDTH], WIDTH);
            packed.slice_axis_mut(Axis(1), columns).assign(&b);
        }
        let panel = &panel.as_chunks::<WIDTH>().0[..DEPTH];
        for (row, (sums, &mask)) in
            sums.as_chunks_mut::<WIDTH>().0.iter_mut().zip(masks).enumerate()
        {
            let values = &a.values[row * a.steps.0 + run * DEPTH * a.steps.1..];
            // The processor does not foresee short runs this far apart.
            if a.steps.1 == 1 {
                prefetch(values.as_ptr().wrapping_add(AHEAD * a.steps.0), LINE, DEPTH / LINE + 1);
            } else {
                let share = DEPTH / LINE;
                prefetch(
                    values.as_ptr().wrapping_add(LINE + row % LINE * share * a.steps.1),
                    a.steps.1,
                    share,
                );
            }
            if row < DEPTH && run < last_run && b.strides()[1] == 1 {
                prefetch(
                    b.as_ptr().wrapping_offset((DEPTH + row) as isize * b.strides()[0]),
                    LINE,
                    WIDTH / 2 + 1,
                );
            }
            if run == last_run && is_row_major {
                prefetch(
                    out.as_ptr().wrapping_offset((row + AHEAD) as isize * out.strides()[0]),
                    LINE,
                    WIDTH / 2 + 1,
                );
            }
            let (mut kept, mut mask) =
                (if run == 0 { [__m256::zeroed(); WIDTH] } else { *sums }, mask);
            while mask != 0 {
                let at = mask.trailing_zeros() as usize;
                let factor = _mm256_set1_ps(values[at * a.steps.1]);
                for (sum, &vector) in kept.iter_mut().zip(&panel[at % DEPTH]) {
                    *sum = _mm256_fmadd_ps(factor, vector, *sum);
                }
                mask &= mask - 1;
            }
            if run == last_run && is_row_major {
                copy(
                    bytemuck::cast_slice(&{ kept }),
                    out.row_mut(row).into_slice().unwrap_or_default(),
                );
            } else {
                *sums = kept;
            }
        }
    }
    if !is_row_major {
        out.assign(&as_matrix(sums, WIDTH).slice_axis(Axis(1), columns));
    }
}

/// Any address will do, since nothing is read.
#[target_feature(enable = "avx2,fma,bmi1")]
fn prefetch(first: *const f32, step: usize, lines: usize) {
    for line in 0..lines {
        _mm_prefetch::<_MM_HINT_T1>(first.wrapping_add(line * step).cast());
    }
}

fn as_matrix(vectors: &mut [__m256], width: usize) -> ArrayViewMut2<'_, f32> {
    super::matrix_mut(bytemuck::cast_slice_mut(vectors), 8 * width)
}

/// As much as both hold.
fn copy(from: &[f32], to: &mut [f32]) {
    let len = from.len().min(to.len());
    to[..len].copy_from_slice(&from[..len]);
}

#[test]
fn skipping_zeros_gives_the_product_in_every_layout() {
    use ndarray::{Array2, ShapeBuilder};
    // Small whole numbers make every sum exact.
    let matrix = |shape: (usize, usize), is_turned: bool, one_in: usize| {
        Array2::from_shape_fn(shape.set_f(is_turned), |(row, column)| {
            let hash = (row * 1009 + column).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40;
            if hash.is_multiple_of(one_in) { (hash / 64 % 9 + 1) as f32 - 4.5 } else { 0.0 }
        })
    };
    for (m, k, n) in [(48, 32, 48), (50, 129, 77), (130, 64, 221), (49, 70, 96), (64, 33, 200)] {
        for case in 0..8 {
            let (sparse, dense) = if case & 4 == 0 { (9, 1) } else { (1, 9) };
            let (a, b) =
                (matrix((m, k), case & 1 == 1, sparse), matrix((k, n), case & 2 == 2, dense));
            let mut out = Array2::from_elem((m, n), f32::NAN);
            if !try_multiply(a.view(), b.view(), out.view_mut()) {
                assert!(!is_x86_feature_detected!("avx2"));
                super::multiply(a.view(), b.view(), out.view_mut());
            }
            assert!(out == a.dot(&b), "{m} x {k} x {n}, case {case}");
        }
    }
}
