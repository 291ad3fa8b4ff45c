//! Products whose inner axis is two long.
//!
//! The gradients of a two-way softmax are opposite, and cancel where two columns of weights are
//! equal. A fused sum would leave its rounding error there, which Adam makes a whole step of.

use super::{Epilogue, Matrix, Product, at_least};

fn get(matrix: Matrix, row: usize, column: usize) -> f32 {
    let Matrix { values, rows, columns, is_transposed } = matrix;
    values[if is_transposed { column * rows + row } else { row * columns + column }]
}

#[inline(always)]
pub(super) fn multiply(product: Product, buffer: &mut Vec<f32>, out: &mut [f32]) {
    let Product { a, b, epilogue: Epilogue { bias, has_relu, gate, column_sums }, .. } = product;
    let (upper, lower) = at_least(buffer, 2 * b.columns).split_at_mut(b.columns);
    for (column, (upper, lower)) in upper.iter_mut().zip(&mut *lower).enumerate() {
        (*upper, *lower) = (get(b, 0, column), get(b, 1, column));
    }
    column_sums.fill(0.0);
    for (row, out) in out.chunks_exact_mut(b.columns).enumerate() {
        let (left, right) = (get(a, row, 0), get(a, row, 1));
        for (sum, (upper, lower)) in out.iter_mut().zip(upper.iter().zip(&*lower)) {
            *sum = left * upper + right * lower + 0.0;
        }
        out.iter_mut().zip(bias).for_each(|(sum, bias)| *sum += bias);
        if has_relu {
            out.iter_mut().for_each(|sum| *sum = if *sum < 0.0 { 0.0 } else { *sum });
        }
        for (sum, &y) in out.iter_mut().zip(gate.get(row * b.columns..).unwrap_or_default()) {
            *sum = if y > 0.0 { *sum } else { 0.0 };
        }
        column_sums.iter_mut().zip(&*out).for_each(|(total, sum)| *total += sum);
    }
}
