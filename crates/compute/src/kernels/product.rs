use ndarray::{ArrayView2, ArrayViewMut2};

/// `out = a b` on the calling thread, with vector instructions chosen at run time.
// `gemm` has only a pointer interface, and earns it: see the matrix products in docs/performance.md.
#[allow(unsafe_code)]
pub fn multiply(a: ArrayView2<f32>, b: ArrayView2<f32>, mut out: ArrayViewMut2<f32>) {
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
