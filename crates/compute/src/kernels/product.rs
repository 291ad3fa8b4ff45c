use ndarray::{Array2, ArrayView2, ArrayViewMut2, Axis, Slice};

/// Like [`multiply`], with each row's result the same whatever the other rows. `gemm` sums in other
/// orders for products of up to 64 rows or 256 results, so those get rows of zeros.
pub(super) fn multiply_rows_alike(
    a: ArrayView2<f32>,
    b: ArrayView2<f32>,
    mut out: ArrayViewMut2<f32>,
) {
    let (least, rows) = ((256 / b.ncols()).max(64) + 1, Slice::from(..a.nrows()));
    if a.nrows() >= least {
        return multiply_dense(a, b, out);
    }
    let (mut padded, mut product) =
        (Array2::zeros((least, a.ncols())), Array2::zeros((least, b.ncols())));
    padded.slice_axis_mut(Axis(0), rows).assign(&a);
    multiply_dense(padded.view(), b, product.view_mut());
    out.assign(&product.slice_axis(Axis(0), rows));
}

/// `out = a b` on the calling thread, with vector instructions chosen at run time.
pub fn multiply(a: ArrayView2<f32>, b: ArrayView2<f32>, mut out: ArrayViewMut2<f32>) {
    #[cfg(target_arch = "x86_64")]
    if super::sparse_product::try_multiply(a, b, out.view_mut()) {
        return;
    }
    multiply_dense(a, b, out.view_mut());
}

// `gemm` has only a pointer interface, and earns it: see the matrix products in docs/performance.md.
#[allow(unsafe_code)]
fn multiply_dense(a: ArrayView2<f32>, b: ArrayView2<f32>, mut out: ArrayViewMut2<f32>) {
    let ((m, k), n) = (a.dim(), b.ncols());
    assert_eq!((k, (m, n)), (b.nrows(), out.dim()));
    let steps = |strides: &[isize]| (strides[1], strides[0]);
    let ((a_column, a_row), (b_column, b_row), (column, row)) =
        (steps(a.strides()), steps(b.strides()), steps(out.strides()));
    let (a, b, out) = (a.as_ptr(), b.as_ptr(), out.as_mut_ptr());
    // SAFETY: each pointer comes with the sides and strides of its own view, and the sides agree.
    #[rustfmt::skip]
    unsafe {
        gemm::gemm(
            m, n, k,
            out, column, row, false,
            a, a_column, a_row,
            b, b_column, b_row,
            0.0, 1.0, false, false, false, gemm::Parallelism::None,
        );
    };
}

#[test]
fn a_rows_result_does_not_depend_on_its_batch() {
    let matrix = |shape| {
        Array2::from_shape_fn(shape, |(row, column)| ((row * 31 + column * 7) as f32).sin())
    };
    for (k, n) in [(1, 1), (2, 5), (32, 1), (221, 64), (700, 1), (700, 3), (1500, 40)] {
        let (a, b, mut whole) = (matrix((512, k)), matrix((k, n)), Array2::zeros((512, n)));
        multiply_rows_alike(a.view(), b.view(), whole.view_mut());
        for rows in [0..1, 3..10, 5..69, 5..70, 101..351, 200..457, 1..512] {
            let (mut part, rows) = (Array2::zeros((rows.len(), n)), Slice::from(rows));
            multiply_rows_alike(a.slice_axis(Axis(0), rows), b.view(), part.view_mut());
            assert!(part == whole.slice_axis(Axis(0), rows), "{k} x {n}, {rows:?}");
        }
    }
}
