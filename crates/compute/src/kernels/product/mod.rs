//! Matrix products. Each result is one chain of fused multiply-adds along the inner axis, so its
//! bits depend on neither the width of the vectors, nor the tiles, nor the other rows. A sum of
//! just two terms is not fused.

mod instructions;
mod pack;
mod simd;
#[cfg(test)]
mod tests;
mod tiles;
mod two_terms;

use ndarray::ArrayView2;

pub use self::instructions::Instructions;
use self::instructions::{Set, has_two_wide_multipliers};
pub use self::pack::Packed;
use self::pack::{pair_columns, transpose};
use self::simd::{Emulated, LANES, Line, Portable, Simd};
use self::tiles::Tiles;
use crate::Precision;

/// Narrower or smaller products do not repay finding the zeros.
const LEAST_COLUMNS: usize = 64;
const LEAST_DEPTH: usize = 16;
const SAMPLES: usize = 256;

#[derive(Clone, Copy)]
pub struct Matrix<'a> {
    values: &'a [f32],
    rows: usize,
    columns: usize,
    /// Whether it is stored column by column.
    is_transposed: bool,
}

/// The view must be of a whole array, or of its transpose, with at least one value.
impl<'a> From<ArrayView2<'a, f32>> for Matrix<'a> {
    fn from(view: ArrayView2<'a, f32>) -> Self {
        let ((rows, columns), is_transposed) = (view.dim(), !view.is_standard_layout());
        let values = view.to_slice_memory_order().expect("a matrix has no gaps");
        Self { values, rows, columns, is_transposed }
    }
}

impl<'a> Matrix<'a> {
    fn new(values: &'a [f32], columns: usize) -> Self {
        Self { values, rows: values.len() / columns, columns, is_transposed: false }
    }

    fn transposed(self) -> Self {
        Self { rows: self.columns, columns: self.rows, is_transposed: !self.is_transposed, ..self }
    }

    /// The share of words that are not zero, in a sample whose stride suits no usual width.
    fn density(self) -> f32 {
        let (stride, mut at, mut count) = (7919 % self.values.len(), 0, 0);
        for _ in 0..SAMPLES {
            count += usize::from(self.values[at].to_bits() != 0);
            at += stride;
            at -= if at >= self.values.len() { self.values.len() } else { 0 };
        }
        count as f32 / SAMPLES as f32
    }
}

/// What is done to each result before it is written, in this order. An empty slice does nothing.
#[derive(Default)]
pub struct Epilogue<'a> {
    pub bias: &'a [f32],
    pub has_relu: bool,
    /// The outputs of a ReLU, of which the results are the gradient: only where it is above zero
    /// do they pass.
    pub gate: &'a [f32],
    /// Takes each column's sum, which is the gradient of a bias.
    pub column_sums: &'a mut [f32],
}

/// `a b`, and what follows.
pub struct Product<'a> {
    pub a: Matrix<'a>,
    pub b: Matrix<'a>,
    /// Where `b` stays packed from call to call, if it is weights.
    pub kept: Option<&'a mut Packed>,
    pub epilogue: Epilogue<'a>,
}

/// Multiplies on the calling thread, in buffers that it reuses.
pub struct Multiplier {
    instructions: Instructions,
    precision: Precision,
    /// Each side in bf16.
    pairs: [Vec<f32>; 2],
    /// The result of a product that is computed as its transpose.
    turned: Vec<f32>,
    scratch: Scratch,
}

#[derive(Default)]
struct Scratch {
    packed: Packed,
    /// The left side row by row.
    rows: Vec<f32>,
    sums: Vec<Line>,
    masks: Vec<u64>,
}

impl Multiplier {
    pub fn new(instructions: Instructions, precision: Precision) -> Self {
        let (pairs, turned, scratch) = Default::default();
        Self { instructions, precision, pairs, turned, scratch }
    }

    #[allow(unsafe_code)]
    pub fn multiply(&mut self, product: Product, out: &mut [f32]) {
        let Product { a, b, .. } = product;
        assert_eq!((a.columns, out.len()), (b.rows, a.rows * b.columns));
        match (self.instructions.set(), self.precision) {
            // SAFETY: `Instructions` holds only a set that the processor has.
            #[cfg(target_arch = "x86_64")]
            (Set::Avx2, _) => unsafe { self.with_avx2(product, out) },
            // SAFETY: as above.
            #[cfg(target_arch = "x86_64")]
            (Set::Avx512Bf16, Precision::Bf16) => unsafe { self.with_bf16(product, out) },
            // SAFETY: as above, and the second set includes the first.
            #[cfg(target_arch = "x86_64")]
            (Set::Avx512 | Set::Avx512Bf16, _) => unsafe { self.with_avx512(product, out) },
            (Set::Portable, _) => self.with(Portable, product, out),
            #[cfg(not(target_arch = "x86_64"))]
            _ => unreachable!("only x86 has the other sets"),
        }
    }

    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2,fma,bmi1")]
    fn with_avx2(&mut self, product: Product, out: &mut [f32]) {
        self.with(simd::Avx2::new(), product, out);
    }

    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx512f,avx512vl,avx512bw,bmi1")]
    fn with_avx512(&mut self, product: Product, out: &mut [f32]) {
        self.with(simd::Avx512::new(), product, out);
    }

    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx512f,avx512vl,avx512bw,bmi1,avx512bf16")]
    fn with_bf16(&mut self, product: Product, out: &mut [f32]) {
        self.in_pairs(simd::Avx512::with_bf16(), product, out);
    }

    #[inline(always)]
    fn with(&mut self, simd: impl Simd, product: Product, out: &mut [f32]) {
        match self.precision {
            Precision::F32 if product.a.columns == 2 => {
                two_terms::multiply(product, &mut self.turned, out);
            }
            Precision::F32 => self.scratch.multiply(simd, product, &mut self.turned, out),
            Precision::Bf16 => self.in_pairs(Emulated(simd), product, out),
        }
    }

    #[inline(always)]
    fn in_pairs(&mut self, simd: impl Simd, product: Product, out: &mut [f32]) {
        let [a, b] = &mut self.pairs;
        let a = pair_columns(product.a, a);
        let b = match &product.kept {
            Some(kept) if kept.is_ready() => product.b,
            _ => pair_columns(product.b.transposed(), b).transposed(),
        };
        self.scratch.multiply(simd, Product { a, b, ..product }, &mut self.turned, out);
    }
}

impl Scratch {
    #[inline(always)]
    fn multiply<S: Simd>(
        &mut self,
        simd: S,
        Product { a, b, kept, epilogue }: Product,
        turned: &mut Vec<f32>,
        out: &mut [f32],
    ) {
        // Time for each term, where a dense tile takes 1. A row's few sums cannot keep two wide
        // multipliers busy.
        let slope = if S::IS_WIDE && has_two_wide_multipliers() { 1.8 } else { 1.2 };
        let cost_of_skipping = |a: Matrix, columns: usize| {
            if columns < LEAST_COLUMNS || a.columns < LEAST_DEPTH {
                return f32::INFINITY;
            }
            let turning = if a.is_transposed { 0.05 + 32.0 / columns as f32 } else { 0.0 };
            0.25 + turning + slope * (5.0 / columns.div_ceil(LANES) as f32).max(1.0) * a.density()
        };
        let Epilogue { bias, has_relu, gate, column_sums } = &epilogue;
        let is_bare = bias.len() + gate.len() + column_sums.len() == 0 && !has_relu;
        let straight = cost_of_skipping(a, b.columns);
        let round = match kept {
            None if is_bare => cost_of_skipping(b.transposed(), a.rows) + 0.05,
            _ => f32::INFINITY,
        };
        let (turns, skips_zeros) = (round < straight.min(1.0), round.min(straight) < 1.0);
        let (mut a, b) = if turns { (b.transposed(), a.transposed()) } else { (a, b) };

        let packed = kept.unwrap_or_else(|| {
            self.packed.forget();
            &mut self.packed
        });
        if !packed.is_ready() {
            packed.fill(simd, b);
        }
        if skips_zeros && a.is_transposed {
            let rows = at_least(&mut self.rows, a.values.len());
            transpose(simd, (a.values, a.rows), (rows, a.columns), a.columns, a.rows);
            a = Matrix::new(rows, a.columns);
        }
        let results = if turns { at_least(turned, out.len()) } else { &mut *out };
        let (columns, sums, masks) = (b.columns, &mut self.sums, &mut self.masks);
        Tiles { simd, a, b: packed, columns, epilogue, sums, masks, out: results }.run(skips_zeros);
        if turns {
            transpose(simd, (turned, b.columns), (out, a.rows), a.rows, b.columns);
        }
    }
}

/// Each side comes with the distance between its rows.
#[allow(unsafe_code)]
pub(super) fn transpose_matrix(
    from: (&[f32], usize),
    to: (&mut [f32], usize),
    rows: usize,
    columns: usize,
) {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
        #[target_feature(enable = "avx2,fma")]
        fn with_avx2(from: (&[f32], usize), to: (&mut [f32], usize), rows: usize, columns: usize) {
            transpose(simd::Avx2::new(), from, to, rows, columns);
        }
        // SAFETY: the processor has these. The compiler does not find their shuffles by itself.
        return unsafe { with_avx2(from, to, rows, columns) };
    }
    transpose(Portable, from, to, rows, columns);
}

/// The start of a buffer that only grows, so that it is seldom cleared.
fn at_least(buffer: &mut Vec<f32>, len: usize) -> &mut [f32] {
    buffer.resize(len.max(buffer.len()), 0.0);
    &mut buffer[..len]
}
