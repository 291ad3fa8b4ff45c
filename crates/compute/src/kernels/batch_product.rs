//! One small matrix product for each example. Packing such a product would take longer than
//! computing it, so these run in register tiles. An example's result depends on no other.

use multiversion::multiversion;

/// Columns in a tile: one vector.
const LANES: usize = 8;

/// `[m, k]` times `[k, n]`, where a transposed side is stored the other way round.
#[derive(Clone, Copy)]
pub(super) struct Product {
    pub m: usize,
    pub k: usize,
    pub n: usize,
    pub transpose_a: bool,
    pub transpose_b: bool,
}

pub(super) fn multiply(
    product: Product,
    a: &[f32],
    b: &[f32],
    scratch: &mut Vec<f32>,
    out: &mut [f32],
) {
    let Product { m, k, n, transpose_a, transpose_b } = product;
    // A column is stored as a row is, and a row fills the tiles.
    if n == 1 && m > 1 {
        let turned =
            Product { m: n, k, n: m, transpose_a: !transpose_b, transpose_b: !transpose_a };
        return multiply(turned, b, a, scratch, out);
    }
    scratch.clear();
    scratch.resize(k * n.next_multiple_of(LANES), 0.0);
    multiply_each(product, a, b, scratch, out);
}

#[multiversion(targets("x86_64+avx2"))]
fn multiply_each(product: Product, a: &[f32], b: &[f32], packed: &mut [f32], out: &mut [f32]) {
    let Product { m, k, n, transpose_a, transpose_b } = product;
    let (a_steps, width) = (if transpose_a { (1, m) } else { (k, 1) }, n.next_multiple_of(LANES));
    let examples = a.chunks_exact(m * k).zip(b.chunks_exact(k * n));
    for ((a, b), out) in examples.zip(out.chunks_exact_mut(m * n)) {
        let b = if width == n && !transpose_b {
            b
        } else {
            pack(b, product, packed);
            &*packed
        };
        let b = Panel { vectors: b.as_chunks().0, across: width / LANES };
        for (block, out) in out.chunks_mut(4 * n).enumerate() {
            let a = &a[4 * block * a_steps.0..];
            if out.len() == 4 * n {
                tiles::<4>(a, a_steps, b, out);
                continue;
            }
            for (row, out) in out.chunks_exact_mut(n).enumerate() {
                tiles::<1>(&a[row * a_steps.0..], a_steps, b, out);
            }
        }
    }
}

/// A matrix whose rows are `across` whole vectors.
#[derive(Clone, Copy)]
struct Panel<'a> {
    vectors: &'a [[f32; LANES]],
    across: usize,
}

#[inline(always)]
fn pack(b: &[f32], Product { k, n, transpose_b, .. }: Product, packed: &mut [f32]) {
    for (inner, row) in packed.chunks_exact_mut(n.next_multiple_of(LANES)).enumerate() {
        if transpose_b {
            row.iter_mut().zip(b.chunks_exact(k)).for_each(|(to, column)| *to = column[inner]);
        } else {
            row[..n].copy_from_slice(&b[inner * n..][..n]);
        }
    }
}

/// `ROWS` whole rows of the result. `steps` lead to the next row and the next column of `a`.
#[inline(always)]
fn tiles<const ROWS: usize>(a: &[f32], steps: (usize, usize), b: Panel, out: &mut [f32]) {
    let n = out.len() / ROWS;
    for tile in 0..b.across {
        let mut sums = [[0.0; LANES]; ROWS];
        for (inner, vectors) in b.vectors.chunks_exact(b.across).enumerate() {
            let vector = vectors[tile];
            for (row, sums) in sums.iter_mut().enumerate() {
                let factor = a[row * steps.0 + inner * steps.1];
                *sums = std::array::from_fn(|lane| sums[lane] + factor * vector[lane]);
            }
        }
        for (row, sums) in sums.into_iter().enumerate() {
            let out = &mut out[row * n..][..n][tile * LANES..];
            match out.first_chunk_mut() {
                Some(whole) => *whole = sums,
                None => out.iter_mut().zip(sums).for_each(|(out, sum)| *out = sum),
            }
        }
    }
}

#[test]
fn every_shape_and_layout_gives_the_plain_sums() {
    let values =
        |len: usize, salt| Vec::from_iter((0..len).map(|at| ((at * 7 + salt) % 11) as f32 - 5.0));
    for (m, k, n) in [(1, 1, 1), (1, 5, 16), (9, 3, 1), (4, 1, 8), (7, 6, 19)] {
        for (transpose_a, transpose_b) in
            [(false, false), (false, true), (true, false), (true, true)]
        {
            let (a, b, mut out) =
                (values(2 * m * k, 1), values(2 * k * n, 2), vec![0.0; 2 * m * n]);
            multiply(
                Product { m, k, n, transpose_a, transpose_b },
                &a,
                &b,
                &mut Vec::new(),
                &mut out,
            );
            for (at, found) in out.into_iter().enumerate() {
                let (example, row, column) = (at / (m * n), at / n % m, at % n);
                let term = |inner| {
                    a[example * m * k + if transpose_a { inner * m + row } else { row * k + inner }]
                        * b[example * k * n
                            + if transpose_b { column * k + inner } else { inner * n + column }]
                };
                assert_eq!(found, (0..k).map(term).sum::<f32>(), "{m} x {k} x {n}");
            }
        }
    }
}
