//! The loops of a product. A tile of results is summed in registers, against a panel of the packed
//! side that stays in the cache.

use std::ops::Range;

use bytemuck::{Zeroable, cast};

use super::pack::{DEPTH, Packed};
use super::simd::{LANES, Line, Simd};
use super::{Epilogue, Matrix};

/// Rows that go through all panels before the next do.
const BAND: usize = 256;
/// Blocks that a dense tile sums before its registers are put away.
const SPAN: usize = 8;
/// The most rows in a tile.
const TALLEST: usize = 8;

pub(super) struct Tiles<'a, S> {
    pub simd: S,
    pub a: Matrix<'a>,
    pub b: &'a Packed,
    pub columns: usize,
    pub epilogue: Epilogue<'a>,
    /// A band's unfinished sums in one panel.
    pub sums: &'a mut Vec<Line>,
    /// Which of a band's words are not zero, by block and then by row. All its panels share them.
    pub masks: &'a mut Vec<u64>,
    pub out: &'a mut [f32],
}

impl<S: Simd> Tiles<'_, S> {
    /// To skip its zeros, `a` must not be transposed.
    #[inline(always)]
    pub fn run(mut self, skips_zeros: bool) {
        let across = self.columns.div_ceil(LANES);
        let widest = match (skips_zeros, S::IS_WIDE) {
            (true, true) => 7,
            (true, false) => 6,
            (false, true) => 5,
            (false, false) => 1,
        };
        let len = (self.a.rows.min(BAND) + TALLEST) * widest;
        self.sums.resize(len.max(self.sums.len()), Line::zeroed());
        self.epilogue.column_sums.fill(0.0);
        let panels = across.div_ceil(widest);
        for top in (0..self.a.rows).step_by(BAND) {
            let band = top..self.a.rows.min(top + BAND);
            if skips_zeros {
                self.find_zeros(band.clone());
            }
            for panel in 0..panels {
                let (first, rows) = (panel * across / panels, band.clone());
                match (skips_zeros, (panel + 1) * across / panels - first) {
                    (true, 1) => self.sparse::<1>(rows, first),
                    (true, 2) => self.sparse::<2>(rows, first),
                    (true, 3) => self.sparse::<3>(rows, first),
                    (true, 4) => self.sparse::<4>(rows, first),
                    (true, 5) => self.sparse::<5>(rows, first),
                    (true, 7) if S::IS_WIDE => self.sparse::<7>(rows, first),
                    (true, _) => self.sparse::<6>(rows, first),
                    _ if !S::IS_WIDE => self.dense::<6, 1>(rows, first),
                    (_, 1) => self.dense::<TALLEST, 1>(rows, first),
                    (_, 2) => self.dense::<TALLEST, 2>(rows, first),
                    (_, 3) => self.dense::<TALLEST, 3>(rows, first),
                    (_, 4) => self.dense::<6, 4>(rows, first),
                    _ => self.dense::<5, 5>(rows, first),
                }
            }
        }
    }

    #[allow(unsafe_code)]
    #[inline(always)]
    fn dense<const ROWS: usize, const WIDTH: usize>(&mut self, rows: Range<usize>, first: usize) {
        let Self { simd, a, b, .. } = *self;
        assert_eq!(a.values.len(), a.rows * a.columns);
        assert!(rows.end <= a.rows);
        let (row_step, step) = if a.is_transposed { (1, a.rows) } else { (a.columns, 1) };
        let blocks = a.columns.div_ceil(DEPTH);
        for span in (0..blocks).step_by(SPAN) {
            for top in rows.clone().step_by(ROWS) {
                // A short tile computes its last row again.
                let starts: [usize; ROWS] =
                    std::array::from_fn(|row| (top + row).min(rows.end - 1) * row_step);
                let kept = &mut self.sums[(top - rows.start) * WIDTH..][..ROWS * WIDTH];
                let kept: &mut [[S::Vector; WIDTH]] = vectors::<S>(kept).as_chunks_mut().0;
                let mut sums = [[S::Vector::zeroed(); WIDTH]; ROWS];
                if span > 0 {
                    sums.copy_from_slice(kept);
                }
                for block in span..blocks.min(span + SPAN) {
                    let panel = b.panel::<WIDTH>(block, first);
                    for inner in 0..DEPTH.min(a.columns - block * DEPTH) {
                        let column = a.values.as_ptr().wrapping_add((block * DEPTH + inner) * step);
                        simd.prefetch(column.wrapping_add(starts[ROWS - 1] + 16 * step));
                        for row in 0..ROWS {
                            // SAFETY: its row and column are within `a`, whose length was checked.
                            // A check of each index would cost as many instructions as the sums.
                            let factor = cast([unsafe { *column.add(starts[row]) }; LANES]);
                            for (sum, strip) in sums[row].iter_mut().zip(panel) {
                                *sum = simd.mul_add(factor, cast(strip[inner]), *sum);
                            }
                        }
                    }
                }
                kept.copy_from_slice(&sums);
                if span + SPAN >= blocks {
                    let done = top..rows.end.min(top + ROWS);
                    self.finish::<WIDTH>(done, top - rows.start, first);
                }
            }
        }
    }

    #[inline(always)]
    fn find_zeros(&mut self, rows: Range<usize>) {
        let Self { simd, a, .. } = *self;
        let blocks = a.columns.div_ceil(DEPTH);
        self.masks.resize((blocks * rows.len()).max(self.masks.len()), 0);
        for row in rows.clone() {
            for block in 0..blocks {
                let (start, mut mask) = (row * a.columns + block * DEPTH, 0);
                for at in (0..DEPTH).step_by(LANES) {
                    mask |= u64::from(simd.nonzero(load(a.values, start + at))) << at;
                }
                let within = u64::MAX >> (DEPTH - DEPTH.min(a.columns - block * DEPTH));
                self.masks[block * rows.len() + row - rows.start] = mask & within;
            }
        }
    }

    /// Behind a ReLU, half or more of a layer's inputs and of its gradients are zero. Each value
    /// that is not scales one row of the panel.
    #[inline(always)]
    fn sparse<const WIDTH: usize>(&mut self, rows: Range<usize>, first: usize) {
        let Self { simd, a, b, .. } = *self;
        let blocks = a.columns.div_ceil(DEPTH);
        for block in 0..blocks {
            let panel = b.panel::<WIDTH>(block, first);
            for row in rows.clone() {
                let rest = &a.values[row * a.columns + block * DEPTH..];
                let last;
                let factors: &[f32; DEPTH] = if let Some(whole) = rest.first_chunk() {
                    whole
                } else {
                    last = padded(rest);
                    &last
                };
                // The processor does not foresee short runs this far apart.
                for words in factors.as_chunks::<LANES>().0 {
                    simd.prefetch(words.as_ptr().wrapping_add(3 * a.columns + LANES - 1));
                }
                let mut mask = self.masks[block * rows.len() + row - rows.start];
                let kept = vectors::<S>(&mut self.sums[(row - rows.start) * WIDTH..][..WIDTH]);
                let mut sums = [S::Vector::zeroed(); WIDTH];
                if block > 0 {
                    sums.copy_from_slice(kept);
                }
                while mask != 0 {
                    let inner = mask.trailing_zeros() as usize % DEPTH;
                    let factor = cast([factors[inner]; LANES]);
                    for (sum, strip) in sums.iter_mut().zip(panel) {
                        *sum = simd.mul_add(factor, cast(strip[inner]), *sum);
                    }
                    mask &= mask - 1;
                }
                kept.copy_from_slice(&sums);
                let done = row - rows.start;
                if block + 1 == blocks && (done % TALLEST == TALLEST - 1 || row + 1 == rows.end) {
                    self.finish::<WIDTH>(
                        row - done % TALLEST..row + 1,
                        done - done % TALLEST,
                        first,
                    );
                }
            }
        }
    }

    /// Writes the results of `rows`, whose sums are kept from row `kept` on.
    #[inline(always)]
    fn finish<const WIDTH: usize>(&mut self, rows: Range<usize>, kept: usize, first: usize) {
        let (simd, columns, out) = (self.simd, self.columns, &mut *self.out);
        let Epilogue { bias, has_relu, gate, ref mut column_sums } = self.epilogue;
        let sums = &self.sums[kept * WIDTH..].as_chunks::<WIDTH>().0[..rows.len()];
        let ahead = rows.len().max(2) * columns;
        // Not `max`, which would turn a NaN into 0 and hide it.
        let least = if has_relu { 0.0 } else { f32::NEG_INFINITY };
        for strip in 0..WIDTH {
            let left = (first + strip) * LANES;
            let (mut bias, mut total) = (load(bias, left), load(column_sums, left));
            // Skipping a zero can change only the sign of a sum of zero, which adding +0 drops.
            zip(&mut bias, [0.0; LANES], |bias, zero| bias + zero);
            for (row, sums) in rows.clone().zip(sums) {
                let (at, mut line) = (row * columns + left, sums[strip].0);
                simd.prefetch(out.as_ptr().wrapping_add(at + ahead));
                zip(
                    &mut line,
                    bias,
                    |sum, bias| if sum + bias < least { least } else { sum + bias },
                );
                if !gate.is_empty() {
                    simd.prefetch(gate.as_ptr().wrapping_add(at + ahead));
                    zip(&mut line, load(gate, at), |sum, y| if y > 0.0 { sum } else { 0.0 });
                }
                zip(&mut total, line, |total, sum| total + sum);
                store(line, &mut out[at..], columns - left);
            }
            if !column_sums.is_empty() {
                store(total, &mut column_sums[left..], columns - left);
            }
        }
    }
}

#[inline(always)]
fn vectors<S: Simd>(lines: &mut [Line]) -> &mut [S::Vector] {
    bytemuck::cast_slice_mut(lines)
}

#[inline(always)]
fn zip(line: &mut [f32; LANES], other: [f32; LANES], function: impl Fn(f32, f32) -> f32) {
    for at in 0..LANES {
        line[at] = function(line[at], other[at]);
    }
}

/// As many as there are from `at` on, and then zeros.
#[inline(always)]
fn load(from: &[f32], at: usize) -> [f32; LANES] {
    match from.get(at..) {
        Some(rest) if let Some(whole) = rest.first_chunk() => *whole,
        None | Some([]) => [0.0; LANES],
        Some(rest) => padded(rest),
    }
}

#[cold]
fn padded<const LEN: usize>(values: &[f32]) -> [f32; LEN] {
    std::array::from_fn(|at| values.get(at).copied().unwrap_or(0.0))
}

#[inline(always)]
fn store(line: [f32; LANES], to: &mut [f32], len: usize) {
    if len >= LANES {
        to[..LANES].copy_from_slice(&line);
    } else {
        to[..len].copy_from_slice(&line[..len]);
    }
}
