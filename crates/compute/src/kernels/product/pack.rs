//! Puts operands into the order and the precision in which the tiles read them.

use bytemuck::Zeroable;

use super::Matrix;
use super::simd::{LANES, Line, Simd};

/// Rows in a block: the bits of one mask.
pub(super) const DEPTH: usize = 64;
/// One more line keeps neighbouring strips out of each other's sets of the cache.
pub(super) type Strip = [Line; DEPTH + 1];

/// The right side of a product, in blocks of rows, each of which is cut into strips one line wide.
#[derive(Default)]
pub struct Packed {
    strips: Vec<Strip>,
    /// Strips in a block, or 0 if it must be packed anew.
    across: usize,
}

impl Packed {
    /// For when the matrix has changed.
    pub fn forget(&mut self) {
        self.across = 0;
    }

    pub(super) fn is_ready(&self) -> bool {
        self.across > 0
    }

    #[inline(always)]
    pub(super) fn panel<const WIDTH: usize>(&self, block: usize, first: usize) -> &[Strip; WIDTH] {
        self.strips[block * self.across + first..].first_chunk().expect("a panel is within a block")
    }

    #[inline(always)]
    pub(super) fn fill(&mut self, simd: impl Simd, b: Matrix) {
        self.across = b.columns.div_ceil(LANES);
        let len = b.rows.div_ceil(DEPTH) * self.across;
        self.strips.resize(len.max(self.strips.len()), [Line::zeroed(); DEPTH + 1]);
        for (block, strips) in self.strips[..len].chunks_exact_mut(self.across).enumerate() {
            let (top, rows) = (block * DEPTH, DEPTH.min(b.rows - block * DEPTH));
            // Left-over words beyond the last column could be subnormal, and slow.
            if !b.columns.is_multiple_of(LANES) {
                strips[self.across - 1][..rows].fill(Line::zeroed());
            }
            if b.is_transposed {
                for (strip, columns) in strips.iter_mut().zip(b.values.chunks(LANES * b.rows)) {
                    let (from, to) = (&columns[top..], bytemuck::cast_slice_mut(strip));
                    transpose(simd, (from, b.rows), (to, LANES), columns.len() / b.rows, rows);
                }
                continue;
            }
            for (at, row) in b.values[top * b.columns..].chunks(b.columns).take(DEPTH).enumerate() {
                let (lines, rest) = row.as_chunks();
                strips.iter_mut().zip(lines).for_each(|(strip, line)| strip[at].0 = *line);
                if !rest.is_empty() {
                    strips[lines.len()][at].0[..rest.len()].copy_from_slice(rest);
                }
            }
        }
    }
}

/// Writes the columns of `from` as the rows of `to`. Each comes with the step between its rows.
#[inline(always)]
pub(super) fn transpose(
    simd: impl Simd,
    (from, from_step): (&[f32], usize),
    (to, to_step): (&mut [f32], usize),
    rows: usize,
    columns: usize,
) {
    if rows < 8 || columns < 8 {
        for row in 0..rows {
            for column in 0..columns {
                to[column * to_step + row] = from[row * from_step + column];
            }
        }
        return;
    }
    // The last square of a side overlaps the one before it. A band's lines stay in the cache.
    for band in (0..rows).step_by(DEPTH) {
        for left in (0..columns).step_by(8).map(|left| left.min(columns - 8)) {
            for top in (band..rows.min(band + DEPTH)).step_by(8).map(|top| top.min(rows - 8)) {
                let from = &from[top * from_step + left..][..7 * from_step + 8];
                let mut square = [[0.0; 8]; 8];
                for (at, row) in square.iter_mut().enumerate() {
                    row.copy_from_slice(&from[at * from_step..][..8]);
                }
                let to = &mut to[left * to_step + top..][..7 * to_step + 8];
                for (at, row) in simd.transpose(square).iter().enumerate() {
                    to[at * to_step..][..8].copy_from_slice(row);
                }
            }
        }
    }
}

/// `a` in bf16, with each two columns as one column of words. An odd one is paired with zero.
#[inline(always)]
pub(super) fn pair_columns<'a>(a: Matrix, words: &'a mut Vec<f32>) -> Matrix<'a> {
    let columns = a.columns.div_ceil(2);
    let words = super::at_least(words, a.rows * columns);
    if a.is_transposed {
        for (two, words) in a.values.chunks(2 * a.rows).zip(words.chunks_exact_mut(a.rows)) {
            let (first, second) = two.split_at(a.rows);
            if second.is_empty() {
                words.iter_mut().zip(first).for_each(|(word, &first)| *word = pair(first, 0.0));
            }
            for ((word, &first), &second) in words.iter_mut().zip(first).zip(second) {
                *word = pair(first, second);
            }
        }
    } else {
        for (row, words) in a.values.chunks_exact(a.columns).zip(words.chunks_exact_mut(columns)) {
            let (pairs, odd) = row.as_chunks();
            for (word, &[first, second]) in words.iter_mut().zip(pairs) {
                *word = pair(first, second);
            }
            odd.iter().for_each(|&last| words[columns - 1] = pair(last, 0.0));
        }
    }
    Matrix { values: words, columns, ..a }
}

#[inline(always)]
fn pair(first: f32, second: f32) -> f32 {
    f32::from_bits(round(first) >> 16 | round(second) & 0xffff_0000)
}

/// To the nearest bf16, in the high half. The processor's instruction flushes subnormal sums to
/// zero; with values under 2^-56 dropped there are none, so its emulation has nothing to flush.
#[inline(always)]
fn round(value: f32) -> u32 {
    const LEAST: u32 = (127 - 56) << 23;
    let (bits, size) = (value.to_bits(), value.to_bits() & 0x7fff_ffff);
    if size < LEAST {
        0
    } else if value.is_nan() {
        f32::NAN.to_bits()
    } else {
        bits.wrapping_add(0x7fff + (bits >> 16 & 1))
    }
}
