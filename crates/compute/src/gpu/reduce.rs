//! Sums and maxima along an axis. No thread waits for another, so the order is always the same.

use super::count::Count;
use super::steps::Lowering;
use super::trace::value::{Float, Uint, Value};
use super::trace::{Mutable, Tensor, repeat};

/// Threads that keep a large GPU busy.
const BUSY: usize = 1 << 17;
/// The fewest terms that repay a second launch.
const LEAST_TO_SPLIT: usize = 128;

/// A tensor seen as `[outer, count, inner]`, to be reduced over its middle axis.
#[derive(Clone, Copy)]
pub(super) struct Axis {
    pub outer: Count,
    pub count: Count,
    pub inner: Count,
}

impl Axis {
    /// Gives a value for each row of a tensor with rows this wide.
    pub fn of_rows(len: Count, width: usize) -> Self {
        Self { outer: len / width, count: width.into(), inner: 1.into() }
    }

    /// Gives a value for each of its columns.
    pub fn of_columns(len: Count, width: usize) -> Self {
        Self { outer: 1.into(), count: len / width, inner: width.into() }
    }

    /// The position in the tensor of term `along` of result `at`.
    fn element(self, at: Uint, along: Uint) -> Uint {
        (at / self.inner * self.count + along) * self.inner + at % self.inner
    }
}

/// A starting value, and how a term joins the total.
pub(super) struct Fold<T>(fn() -> T, fn(T, T) -> T);

pub(super) const SUM: Fold<Float> = Fold(|| 0.0.into(), |total, term| total + term);
const MAX: Fold<Float> = Fold(|| f32::MIN.into(), |total, term| total.max(term));
const UINT_SUM: Fold<Uint> = Fold(|| 0.into(), |total, term| total + term);

impl<T: Value> Fold<T> {
    /// In one thread, in order.
    pub fn over(&self, start: Uint, end: Uint, step: usize, term: impl FnOnce(Uint) -> T) -> T {
        let total = Mutable::new(self.0());
        repeat(start, end, step, |along| total.set(self.1(total.get(), term(along))));
        total.get()
    }
}

impl Lowering<'_> {
    /// `term` is given each position of the tensor.
    pub fn sum(&mut self, axis: Axis, term: impl Fn(Uint) -> Float) -> Tensor {
        self.fold(&SUM, axis, &|at, along| term(axis.element(at, along)))
    }

    pub fn max(&mut self, axis: Axis, term: impl Fn(Uint) -> Float) -> Tensor {
        self.fold(&MAX, axis, &|at, along| term(axis.element(at, along)))
    }

    /// `term` is given the position of a result, and the term's number. If results are few, several
    /// threads take turns at the terms of each, and their totals are folded in turn.
    pub fn fold<T: Value>(
        &mut self,
        fold: &Fold<T>,
        axis: Axis,
        term: &dyn Fn(Uint, Uint) -> T,
    ) -> Tensor {
        let Axis { outer, count, inner } = axis;
        let len = outer * inner;
        let parts = (count.typical() / 16).min(BUSY / len.typical());
        if count.typical() < LEAST_TO_SPLIT || parts < 4 {
            return self
                .map(len, |at| fold.over(0.into(), count.into(), 1, |along| term(at, along)));
        }
        let totals = self.map(len * parts, |at| {
            let result = at / inner / parts * inner + at % inner;
            fold.over(at / inner % parts, count.into(), parts, |along| term(result, along))
        });
        let axis = Axis { count: parts.into(), ..axis };
        self.fold(fold, axis, &|at, along| totals.load(axis.element(at, along)))
    }

    /// The Euclidean norm of tensors with rows of these widths. The order of a table's rows depends
    /// on the number of servers, so the rows' shares are added exactly, a byte at a time.
    pub fn norm(&mut self, tensors: &[(Tensor, usize)]) -> Tensor {
        const BYTES: usize = 6;
        let mut norm = self.map(1, |_| Float::from(0.0));
        for &(x, width) in tensors {
            let largest = self.max(Axis::of_columns(x.len, 1), |at| x.at(at).abs());
            let scale = || largest.at(0).max(f32::MIN_POSITIVE);
            let squares = |at| (x.at(at) / scale()).square() / width as f32;
            let shares = self.sum(Axis::of_rows(x.len, width), squares);
            let unit = |byte: Uint| ((byte * 8 + 127) << 23).as_float_bits();
            let digits = Axis { outer: 1.into(), count: shares.len, inner: BYTES.into() };
            let sums = self.fold(&UINT_SUM, digits, &|byte, row| {
                let shifted = shares.at(row) * unit(byte);
                (shifted - (shifted * (1.0 / 256.0)).trunc() * 256.0).uint()
            });
            norm = self.map(1, |_| {
                let term = |byte| sums.uint(byte).float() / unit(byte);
                let total = SUM.over(0.into(), BYTES.into(), 1, term) * width as f32;
                let (before, own) = (norm.at(0), scale() * total.sqrt());
                let larger = before.max(own).max(f32::MIN_POSITIVE);
                larger * ((before / larger).square() + (own / larger).square()).sqrt()
            });
        }
        norm
    }
}
