//! Matrix products. The form of a kernel depends on the model's sizes alone, so a row's result
//! never depends on its batch.

use super::count::Count;
use super::reduce::{Axis, SUM};
use super::steps::{Lowering, Product, Products, Step};
use super::trace::value::{Float, Uint};
use super::trace::{Mutable, Shared, THREADS, Tensor, barrier, repeat, thread, when, workgroup};

/// Narrower results would leave most of a tile empty.
const LEAST_TO_TILE: usize = 48;
/// Workgroups that keep a large GPU busy.
const BUSY: usize = 256;
/// Threads along each side of a tile.
const ACROSS: usize = 16;
/// Neighbouring results that one thread holds, and reads the operands of at once.
const RUN: usize = 4;
/// Tensor cores read rows that start at multiples of 16 bytes.
const BF16_ALIGNMENT: usize = 8;

/// One side of a product, stored in rows of `width`.
#[derive(Clone, Copy)]
pub(super) struct Matrix {
    pub tensor: Tensor,
    pub width: usize,
    pub is_transposed: bool,
}

/// A side as the kernels read it: by the row or column of the result, and the term's number.
#[derive(Clone, Copy)]
struct Side {
    matrix: Matrix,
    /// Whether the terms of one result lie side by side.
    is_along_rows: bool,
    is_rounded: bool,
}

impl Side {
    /// Of results, and of terms.
    fn counts(self) -> (Count, Count) {
        let (rows, width) = (self.matrix.tensor.len / self.matrix.width, self.matrix.width.into());
        if self.is_along_rows { (rows, width) } else { (width, rows) }
    }

    fn at(self, result: Uint, term: Uint) -> Float {
        let (row, column) = if self.is_along_rows { (result, term) } else { (term, result) };
        let value = self.matrix.tensor.at(row * self.matrix.width + column);
        if self.is_rounded { (value.bf16_bits() << 16).as_float_bits() } else { value }
    }
}

/// Takes a sum and its column to the result.
pub(super) type Finish<'a> = Option<&'a dyn Fn(Float, Uint) -> Float>;

impl Lowering<'_> {
    pub fn product(&mut self, a: Matrix, b: Matrix, finish: Finish) -> Tensor {
        let is_rounded = self.products != Products::F32;
        let a = Side { matrix: a, is_along_rows: !a.is_transposed, is_rounded };
        let b = Side { matrix: b, is_along_rows: b.is_transposed, is_rounded };
        let ((m, k), n) = (a.counts(), b.counts().0.factor);
        let sums = if m.typical().min(n) < LEAST_TO_TILE {
            let axis = Axis { outer: m, count: k, inner: n.into() };
            self.fold(&SUM, axis, &|at, term| a.at(at / n, term) * b.at(at % n, term))
        } else if self.products == Products::TensorCores {
            let sides = [a, b].map(|side| self.pack(side.matrix));
            let output = self.tensor(m * n);
            self.push(Step::TensorCores(Product { m, k, n, sides, output: output.buffer }));
            output
        } else {
            let tiles = Tiles::of(m, k, n);
            let output = self.tensor(m * n * tiles.parts);
            let groups = (m, tiles.side, n.div_ceil(tiles.side) * tiles.parts);
            if tiles.parts == 1 {
                self.launch(output, groups, || tiles.multiply(a, b, finish, output));
                return output;
            }
            self.launch(output, groups, || tiles.multiply(a, b, None, output));
            let axis = Axis { outer: 1.into(), count: tiles.parts.into(), inner: m * n };
            self.sum(axis, |at| output.at(at))
        };
        finish.map_or(sums, |finish| self.map(m * n, |at| finish(sums.at(at), at % n)))
    }

    /// Two bf16 to a word, in padded rows. One copy serves the forward and the backward products.
    fn pack(&mut self, Matrix { tensor, width, is_transposed }: Matrix) -> (usize, bool, usize) {
        let (key, stride) = ((tensor.buffer, width), width.next_multiple_of(BF16_ALIGNMENT));
        if !self.packed.contains_key(&key) {
            let packed = self.map(tensor.len / width * (stride / 2), |at| {
                let (start, column) = (at / (stride / 2) * width, at % (stride / 2) * 2);
                let half = |column: Uint| {
                    column.lt(width).then(tensor.at(start + column.min(width - 1))).bf16_bits()
                };
                half(column) | half(column + 1) << 16
            });
            self.packed.insert(key, packed);
        }
        (self.packed[&key].buffer, is_transposed, stride)
    }
}

/// Each workgroup computes a square of the result from strips of the operands in shared memory.
#[derive(Clone, Copy)]
struct Tiles {
    side: usize,
    /// Terms in a strip.
    depth: usize,
    /// If tiles are few, as in a weight's gradient, the terms are cut into so many parts, each with
    /// a result of its own.
    parts: usize,
}

impl Tiles {
    fn of(m: Count, k: Count, n: usize) -> Self {
        let most_parts = if m.fixed().is_some() { (k.typical() / 256).clamp(1, 32) } else { 1 };
        let tiles = |side| m.typical().div_ceil(side) * n.div_ceil(side);
        let is_large = m.typical().min(n) > 128 && tiles(128) * most_parts >= BUSY / 2;
        let (side, depth) = if is_large { (128, 8) } else { (64, 16) };
        Self { side, depth, parts: (BUSY / tiles(side)).clamp(1, most_parts) }
    }

    fn multiply(self, a: Side, b: Side, finish: Finish, output: Tensor) {
        let Self { side, depth, parts } = self;
        let ((m, k), n) = (a.counts(), b.counts().0.factor);
        let (across, group) = (n.div_ceil(side), workgroup());
        let (corner, part) =
            ([group / across / parts * side, group % across * side], group / across % parts);
        let share = Uint::from(k).div_ceil(parts * depth) * depth;
        let (start, end) = (part * share, (part * share + share).min(k));

        // Two strips of each side, so that one is filled while the other is used. The padding
        // spreads a column over the memory's banks.
        let stride = side + RUN;
        let strips = [(); 2].map(|()| Shared::new(2 * depth * stride));
        let fetch = |first: Uint| {
            let sides = [a, b].into_iter().zip(corner).zip(strips);
            Vec::from_iter(sides.flat_map(|((from, corner), strip)| {
                (0..side * depth / THREADS).map(move |turn| {
                    // Neighbouring threads read neighbouring floats.
                    let (result, term) = match from.is_along_rows {
                        true => (thread() / depth + turn * THREADS / depth, thread() % depth),
                        false => (thread() % side, thread() / side + turn * THREADS / side),
                    };
                    let last = |count: Count| Uint::from(count) - 1;
                    let (row, at) = ((corner + result).min(last(from.counts().0)), first + term);
                    (strip, term * stride + result, at.lt(end).then(from.at(row, at.min(last(k)))))
                })
            }))
        };
        let offset = |first: Uint| first / depth % 2 * (depth * stride);
        let keep = |first: Uint, fetched: Vec<(Shared, Uint, Float)>| {
            let offset = offset(first);
            fetched.into_iter().for_each(|(strip, at, value)| strip.set(offset + at, value));
            barrier();
        };

        let each = side / ACROSS;
        let own = [thread() / ACROSS * RUN, thread() % ACROSS * RUN];
        let place = |at: usize| at / RUN * ACROSS * RUN + at % RUN;
        let sums = Vec::from_iter((0..each * each).map(|_| Mutable::new(Float::from(0.0))));
        keep(start, fetch(start));
        repeat(start, end, depth, |first| {
            let (next, starts) = (fetch(first + depth), own.map(|own| offset(first) + own));
            let mut totals = Vec::from_iter(sums.iter().map(Mutable::get));
            for term in 0..depth {
                let [rows, columns] = [0, 1].map(|side| {
                    let read = |at| strips[side].at(starts[side] + (term * stride + place(at)));
                    Vec::from_iter((0..each).map(read))
                });
                for (at, total) in totals.iter_mut().enumerate() {
                    *total = rows[at / each].mul_add(columns[at % each], *total);
                }
            }
            sums.iter().zip(totals).for_each(|(sum, total)| sum.set(total));
            keep(first + depth, next);
        });

        for (at, sum) in sums.iter().enumerate() {
            let row = corner[0] + own[0] + place(at / each);
            let column = corner[1] + own[1] + place(at % each);
            when(row.lt(m) & column.lt(n), || {
                let value = finish.map_or(sum.get(), |finish| finish(sum.get(), column));
                output.set((part * m + row) * n + column, value);
            });
        }
    }
}
